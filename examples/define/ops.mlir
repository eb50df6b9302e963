// Each function stands for the op of its name. With no sizes given, it serves every shape.
!floats = tensor<*xf32>

// Mish(x) = x * tanh(softplus(x))
func.func @Mish(%x: !floats) -> !floats {
  %soft = "tf.Softplus"(%x) : (!floats) -> !floats
  %gate = "tf.Tanh"(%soft) : (!floats) -> !floats
  %y = "tf.Mul"(%x, %gate) : (!floats, !floats) -> !floats
  return %y : !floats
}
