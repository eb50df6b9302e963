!t = tensor<2xf32>
!flags = tensor<3xi1>
!v = tensor<!tf_type.resource<!t>>

func.func @main(%v: !v, %x: !t, %p: tensor<i1>) -> (!t, !t, tensor<2x!tf_type.string>, !flags, !flags) {
  %all = "tf.Const"() {value = dense<true> : !flags} : () -> !flags
  %first = "tf.Const"() {value = dense<[true, false, false]> : !flags} : () -> !flags
  %words = "tf.Const"() {value = dense<["a", "b"]> : tensor<2x!tf_type.string>} : () -> tensor<2x!tf_type.string>
  %c = "tf.Const"() {value = dense<[1.5, -2.0]> : !t} : () -> !t
  %0 = tf_executor.graph {
    %no, %yes, %switched = tf_executor.Switch %x, %p : !t
    %y, %which, %merged = tf_executor.Merge %no, %yes : !t
    %done = tf_executor.island(%merged) wraps "tf.AssignVariableOp"(%v, %y) : (!v, !t) -> ()
    tf_executor.fetch %y, %done : !t, !tf_executor.control
  }
  %1:2 = tf_device.replicate([%0, %c] as %own: !t, %x as %same: !t) {n = 2 : i32} {
    %2 = "tf.IfRegion"(%p) ({
      "tf.Yield"(%own) : (!t) -> ()
    }, {
      %3 = func.call @leaky(%same) : (!t) -> !t
      "tf.Yield"(%3) : (!t) -> ()
    }) {is_stateless = true} : (tensor<i1>) -> !t
    tf_device.return %2 : !t
  }
  return %1#0, %1#1, %words, %all, %first : !t, !t, tensor<2x!tf_type.string>, !flags, !flags
}

func.func private @leaky(%x: !t) -> !t {
  %0 = "tf.EnsureShape"(%x) {shape = #tf_type.shape<?>} : (!t) -> !t
  %1 = "tf.LeakyRelu"(%0) {alpha = 0.3 : f32} : (!t) -> !t
  return %1 : !t
}
