module {
  sdy.mesh @grid = <["a"=4, "b"=2], device_ids=[7, 6, 5, 4, 3, 2, 1, 0]>
  func.func @main(%arg0: tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@grid, [{"a":(1)2, ?}p1, {}], replicated={"b"}>}, %arg1: tensor<4x1xi32>, %arg2: tensor<1x4x1xf32>, %arg3: tensor<1x2xi32>) -> tensor<4x4xf32> {
    %cst = stablehlo.constant dense<[5.000000e-01, -6.000000e+00]> : tensor<2xf4E2M1FN>
    %c = stablehlo.constant dense<[1, 3]> : tensor<2xui2>
    %0 = stablehlo.tan %arg0 : tensor<4x4xf32>
    %1 = stablehlo.exponential %arg0 {result_accuracy = #stablehlo.result_accuracy<atol = 1.000000e-03, ulps = 2, mode = #stablehlo.result_accuracy_mode<TOLERANCE>>} : tensor<4x4xf32>
    %2 = stablehlo.dot_general %arg0, %arg0, contracting_dims = [1] x [0], algorithm = <lhs_precision_type = tf32, rhs_precision_type = tf32, accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 3, allow_imprecise_accumulation = false> : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    %3 = "stablehlo.gather"(%arg0, %arg1) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [0], start_index_map = [1], index_vector_dim = 1>, slice_sizes = array<i64: 1, 1>}> : (tensor<4x4xf32>, tensor<4x1xi32>) -> tensor<4xf32>
    %4 = stablehlo.composite "own.same" %arg0 {composite_attributes = {k = 2 : i64, scale = 5.000000e-01 : f16}, decomposition = @same, version = 1 : i32} : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %5 = stablehlo.custom_call @typed(%arg0) {api_version = 4 : i32, backend_config = {mode = 76 : ui8, sizes = array<i64: 1, 2>}} : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %6:2 = "stablehlo.all_gather"(%arg0, %3) <{all_gather_dim = 0 : i64, replica_groups = dense<[[0], [1]]> : tensor<2x1xi64>}> : (tensor<4x4xf32>, tensor<4xf32>) -> (tensor<4x4xf32>, tensor<4xf32>)
    %7 = "stablehlo.dynamic_conv"(%arg2, %arg2, %arg3) <{batch_group_count = 1 : i64, dimension_numbers = #stablehlo.conv<[b, 0, f]x[o, 0, i]->[b, 0, f]>, feature_group_count = 1 : i64}> : (tensor<1x4x1xf32>, tensor<1x4x1xf32>, tensor<1x2xi32>) -> tensor<1x?x1xf32>
    %8 = "stablehlo.async_start"(%arg0) ({
    ^bb0(%arg4: tensor<4x4xf32>):
      %14 = "stablehlo.collective_broadcast"(%arg4) <{replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}> : (tensor<4x4xf32>) -> tensor<4x4xf32>
      stablehlo.return %14 : tensor<4x4xf32>
    }) : (tensor<4x4xf32>) -> !stablehlo.future<tensor<4x4xf32>>
    %9 = "stablehlo.async_done"(%8) : (!stablehlo.future<tensor<4x4xf32>>) -> tensor<4x4xf32>
    %10 = sdy.sharding_constraint %0 <mesh<["c"=8]>, [{?}, {}], unreduced={"c"}> : tensor<4x4xf32>
    %11 = sdy.reshard %1 <@grid, [{"b", "a":(2)2}, {}]> : tensor<4x4xf32>
    sdy.sharding_group %11 group_id=3 : tensor<4x4xf32>
    %12 = sdy.propagation_barrier %11 allowed_direction=BACKWARD : tensor<4x4xf32>
    %13 = sdy.named_computation<"inner">(%12) out_shardings=[<@grid, [{"a"}, {}]>] (%arg4: tensor<4x4xf32>) {
      %14 = stablehlo.negate %arg4 {sdy.sharding = #sdy.sharding_per_value<[<@grid, [{}, {"b"}]>]>} : tensor<4x4xf32>
      sdy.return %14 : tensor<4x4xf32>
    } : (tensor<4x4xf32>) -> tensor<4x4xf32>
    return %13 : tensor<4x4xf32>
  }
  func.func private @same(%arg0: tensor<4x4xf32>) -> tensor<4x4xf32> {
    return %arg0 : tensor<4x4xf32>
  }
}
