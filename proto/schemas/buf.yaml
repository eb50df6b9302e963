version: v2
lint:
  use: [STANDARD, COMMENTS]
  # These mirror TensorFlow's and XLA's schemas, whose names are given.
  ignore: [tensorflow, xla]
breaking:
  use: [FILE]
