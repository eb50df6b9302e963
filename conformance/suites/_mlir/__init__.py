"""What the cases of `mlir.py` share, and those whose text is typed."""
