func.func @main() -> tensor<3xi16> {
  %0 = call @weights() : () -> tensor<3xi16>
  return %0 : tensor<3xi16>
}

func.func private @weights() -> tensor<3xi16> {
  %0 = arith.constant dense_resource<blob> : tensor<3xi16>
  return %0 : tensor<3xi16>
}

{-# dialect_resources: { builtin: { blob: "0x400000000100FEFF0300" } } #-}
