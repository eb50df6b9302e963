// Two cores. The strings are `OpSharding` messages: split by rows, whole, and split by columns.
#rows = "\08\03\1A\02\02\01\22\02\00\01"
#whole = ""
#columns = "\08\03\1A\02\01\02\22\02\00\01"
!t = tensor<4x4xf32>

func.func @main(%x: !t, %w: !t, %z: !t) -> (!t, !t, !t) {
  %0:2 = "tf_device.cluster_func"(%x, %w) {
    func = @layer, _replication_info = "outlined", num_cores_per_replica = 2 : i64, use_spmd_for_xla_partitioning = true,
    input_sharding_configuration = [#rows, #whole], output_sharding_configuration = [#rows, #columns]
  } : (!t, !t) -> (!t, !t)
  // Here an argument and a result take their shardings from ops that are a few steps away.
  %1 = "tf_device.cluster"() ({
    %2 = "tf.Identity"(%z) : (!t) -> !t
    %3 = "tf.Cast"(%2) : (!t) -> tensor<4x4xbf16>
    %4 = "tf.XlaSharding"(%3) {sharding = #columns, _XlaSharding = #columns} : (tensor<4x4xbf16>) -> tensor<4x4xbf16>
    %5 = "tf.Cast"(%4) : (tensor<4x4xbf16>) -> !t
    %6 = "tf.MatMul"(%5, %w) : (!t, !t) -> !t
    %7 = "tf.XlaSharding"(%6) {sharding = #rows, _XlaSharding = #rows} : (!t) -> !t
    %8 = "tf.Tanh"(%7) : (!t) -> !t
    %9 = "tf.Identity"(%8) : (!t) -> !t
    tf_device.return %9 : !t
  }) {_replication_info = "inferred", num_cores_per_replica = 2 : i64, use_spmd_for_xla_partitioning = true} : () -> !t
  return %0#0, %0#1, %1 : !t, !t, !t
}

func.func private @layer(%x: !t, %w: !t) -> (!t, !t) {
  %0 = "tf.MatMul"(%x, %w) : (!t, !t) -> !t
  %1 = "tf.XlaSharding"(%0) {sharding = #columns, _XlaSharding = #columns} : (!t) -> !t
  %2 = "tf.Softmax"(%1) : (!t) -> !t
  return %2, %1 : !t, !t
}
