// Products in the main function and in a called one.
!image = tensor<2x8x8x4xf32>
!rows = tensor<2x4xf32>
!square = tensor<4x4xf32>

func.func @main(%x: !image, %filter: tensor<3x3x4x4xf32>, %depth: tensor<3x3x4x1xf32>, %w: !square) -> !rows {
  %0 = "tf.Conv2D"(%x, %filter) {padding = "SAME", strides = [1, 1, 1, 1]} : (!image, tensor<3x3x4x4xf32>) -> !image
  %1 = "tf.DepthwiseConv2dNative"(%0, %depth) {padding = "SAME", strides = [1, 1, 1, 1]} : (!image, tensor<3x3x4x1xf32>) -> !image
  %2 = "tf.BatchMatMulV2"(%1, %w) : (!image, !square) -> !image
  %axes = "tf.Const"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %3 = "tf.Mean"(%2, %axes) : (!image, tensor<2xi32>) -> !rows
  %4 = call @dense(%3, %w) : (!rows, !square) -> !rows
  %5 = "tf.Einsum"(%4, %w) {equation = "ab,cb->ac"} : (!rows, !square) -> !rows
  return %5 : !rows
}

func.func private @dense(%x: !rows, %w: !square) -> !rows {
  %0 = "tf.MatMul"(%x, %w) {transpose_b = true} : (!rows, !square) -> !rows
  %bias = arith.constant dense<[0.1, -2.5e-03, 0x7F7FFFFF, 3.0]> : tensor<4xf32>
  %1 = "tf.BiasAdd"(%0, %bias) : (!rows, tensor<4xf32>) -> !rows
  %2 = "tf.LeakyRelu"(%1) {alpha = 0.3 : f32} : (!rows) -> !rows
  return %2 : !rows
}
