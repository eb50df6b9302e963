// Two replicas, which sum their products.
!t = tensor<4x4xf32>

func.func @main(%a: !t, %b: !t, %w: !t) -> (!t, !t) {
  %0:2 = tf_device.replicate([%a, %b] as %own: !t, %w as %same: !t) {n = 2 : i32} {
    %1 = "tf_device.cluster"() ({
      %2 = "tf.MatMul"(%own, %same) : (!t, !t) -> !t
      %groups = "tf.Const"() {value = dense<[[0, 1]]> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
      %3 = "tf.CrossReplicaSum"(%2, %groups) : (!t, tensor<1x2xi32>) -> !t
      tf_device.return %3 : !t
    }) {_replication_info = "step"} : () -> !t
    tf_device.return %1 : !t
  }
  return %0#0, %0#1 : !t, !t
}
