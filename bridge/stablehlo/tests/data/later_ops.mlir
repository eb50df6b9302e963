// What came after StableHLO 1.0.0, and Shardy.
!m = tensor<4x4xf32>
!v = tensor<4xf32>

sdy.mesh @grid = <["a"=4, "b"=2], device_ids=[7, 6, 5, 4, 3, 2, 1, 0]>

func.func @main(%m: !m {sdy.sharding = #sdy.sharding<@grid, [{"a":(1)2, ?}p1, {}], replicated={"b"}>}, %at: tensor<4x1xi32>, %image: tensor<1x4x1xf32>, %pad: tensor<1x2xi32>) -> !m {
  %small = stablehlo.constant dense<[0.5, -6.0]> : tensor<2xf4E2M1FN>
  %two = stablehlo.constant dense<[1, 3]> : tensor<2xui2>
  %0 = stablehlo.tan %m : !m
  %1 = stablehlo.exponential %m {result_accuracy = #stablehlo.result_accuracy<atol = 1.0e-03, ulps = 2, mode = #stablehlo.result_accuracy_mode<TOLERANCE>>} : !m
  %2 = stablehlo.dot_general %m, %m, contracting_dims = [1] x [0], algorithm = <lhs_precision_type = tf32, rhs_precision_type = tf32, accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 3, allow_imprecise_accumulation = false> : (!m, !m) -> !m
  %3 = "stablehlo.gather"(%m, %at) {dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [0], start_index_map = [1], index_vector_dim = 1>, slice_sizes = array<i64: 1, 1>} : (!m, tensor<4x1xi32>) -> !v
  %4 = stablehlo.composite "own.same" %m {composite_attributes = {k = 2 : i64, scale = 0.5 : f16}, decomposition = @same, version = 1 : i32} : (!m) -> !m
  %5 = stablehlo.custom_call @typed(%m) {api_version = 4 : i32, backend_config = {mode = 76 : ui8, sizes = array<i64: 1, 2>}} : (!m) -> !m
  %6:2 = "stablehlo.all_gather"(%m, %3) {all_gather_dim = 0 : i64, replica_groups = dense<[[0], [1]]> : tensor<2x1xi64>} : (!m, !v) -> (!m, !v)
  %7 = "stablehlo.dynamic_conv"(%image, %image, %pad) {dimension_numbers = #stablehlo.conv<[b, 0, f]x[o, 0, i]->[b, 0, f]>, batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x4x1xf32>, tensor<1x4x1xf32>, tensor<1x2xi32>) -> tensor<1x?x1xf32>
  %8 = "stablehlo.async_start"(%m) ({
  ^bb0(%x: !m):
    %y = "stablehlo.collective_broadcast"(%x) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (!m) -> !m
    stablehlo.return %y : !m
  }) : (!m) -> !stablehlo.future<!m>
  %9 = "stablehlo.async_done"(%8) : (!stablehlo.future<!m>) -> !m
  %10 = sdy.sharding_constraint %0 <mesh<["c"=8]>, [{?}, {}], unreduced={"c"}> : !m
  %11 = sdy.reshard %1 <@grid, [{"b", "a":(2)2}, {}]> : !m
  sdy.sharding_group %11 group_id=3 : !m
  %12 = sdy.propagation_barrier %11 allowed_direction=BACKWARD : !m
  %13 = sdy.named_computation<"inner">(%12) out_shardings=[<@grid, [{"a"}, {}]>] (%x: !m) {
    %y = stablehlo.negate %x {sdy.sharding = #sdy.sharding_per_value<[<@grid, [{}, {"b"}]>]>} : !m
    sdy.return %y : !m
  } : (!m) -> !m
  return %13 : !m
}

func.func private @same(%m: !m) -> !m {
  return %m : !m
}
