"builtin.module"() ({
  "sdy.mesh"() <{mesh = #sdy.mesh<["a"=4, "b"=2], device_ids=[7, 6, 5, 4, 3, 2, 1, 0]>, sym_name = "grid"}> : () -> ()
  "func.func"() <{arg_attrs = [{sdy.sharding = #sdy.sharding<@grid, [{"a":(1)2, ?}p1, {}], replicated={"b"}>}, {}, {}, {}], function_type = (tensor<4x4xf32>, tensor<4x1xi32>, tensor<1x4x1xf32>, tensor<1x2xi32>) -> tensor<4x4xf32>, sym_name = "main"}> ({
  ^bb0(%arg1: tensor<4x4xf32>, %arg2: tensor<4x1xi32>, %arg3: tensor<1x4x1xf32>, %arg4: tensor<1x2xi32>):
    %0 = "stablehlo.constant"() <{value = dense<[5.000000e-01, -6.000000e+00]> : tensor<2xf4E2M1FN>}> : () -> tensor<2xf4E2M1FN>
    %1 = "stablehlo.constant"() <{value = dense<[1, 3]> : tensor<2xui2>}> : () -> tensor<2xui2>
    %2 = "stablehlo.tan"(%arg1) : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %3 = "stablehlo.exponential"(%arg1) <{result_accuracy = #stablehlo.result_accuracy<atol = 1.000000e-03, ulps = 2, mode = #stablehlo.result_accuracy_mode<TOLERANCE>>}> : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %4 = "stablehlo.dot_general"(%arg1, %arg1) <{algorithm = #stablehlo.dot_algorithm<lhs_precision_type = tf32, rhs_precision_type = tf32, accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 3, allow_imprecise_accumulation = false>, dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>}> : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    %5 = "stablehlo.gather"(%arg1, %arg2) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [0], start_index_map = [1], index_vector_dim = 1>, slice_sizes = array<i64: 1, 1>}> : (tensor<4x4xf32>, tensor<4x1xi32>) -> tensor<4xf32>
    %6 = "stablehlo.composite"(%arg1) <{composite_attributes = {k = 2 : i64, scale = 5.000000e-01 : f16}, decomposition = @same, name = "own.same", version = 1 : i32}> : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %7 = "stablehlo.custom_call"(%arg1) <{api_version = 4 : i32, backend_config = {mode = 76 : ui8, sizes = array<i64: 1, 2>}, call_target_name = "typed"}> : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %8:2 = "stablehlo.all_gather"(%arg1, %5) <{all_gather_dim = 0 : i64, replica_groups = dense<[[0], [1]]> : tensor<2x1xi64>}> : (tensor<4x4xf32>, tensor<4xf32>) -> (tensor<4x4xf32>, tensor<4xf32>)
    %9 = "stablehlo.dynamic_conv"(%arg3, %arg3, %arg4) <{batch_group_count = 1 : i64, dimension_numbers = #stablehlo.conv<[b, 0, f]x[o, 0, i]->[b, 0, f]>, feature_group_count = 1 : i64}> : (tensor<1x4x1xf32>, tensor<1x4x1xf32>, tensor<1x2xi32>) -> tensor<1x?x1xf32>
    %10 = "stablehlo.async_start"(%arg1) ({
    ^bb0(%arg6: tensor<4x4xf32>):
      %17 = "stablehlo.collective_broadcast"(%arg6) <{replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}> : (tensor<4x4xf32>) -> tensor<4x4xf32>
      "stablehlo.return"(%17) : (tensor<4x4xf32>) -> ()
    }) : (tensor<4x4xf32>) -> !stablehlo.future<tensor<4x4xf32>>
    %11 = "stablehlo.async_done"(%10) : (!stablehlo.future<tensor<4x4xf32>>) -> tensor<4x4xf32>
    %12 = "sdy.sharding_constraint"(%2) <{sharding = #sdy.sharding<mesh<["c"=8]>, [{?}, {}], unreduced={"c"}>}> : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %13 = "sdy.reshard"(%3) <{sharding = #sdy.sharding<@grid, [{"b", "a":(2)2}, {}]>}> : (tensor<4x4xf32>) -> tensor<4x4xf32>
    "sdy.sharding_group"(%13) <{group_id = 3 : i64}> : (tensor<4x4xf32>) -> ()
    %14 = "sdy.propagation_barrier"(%13) <{allowed_direction = 2 : i32}> : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %15 = "sdy.named_computation"(%14) <{name = "inner", out_shardings = #sdy.sharding_per_value<[<@grid, [{"a"}, {}]>]>}> ({
    ^bb0(%arg5: tensor<4x4xf32>):
      %16 = "stablehlo.negate"(%arg5) {sdy.sharding = #sdy.sharding_per_value<[<@grid, [{}, {"b"}]>]>} : (tensor<4x4xf32>) -> tensor<4x4xf32>
      "sdy.return"(%16) : (tensor<4x4xf32>) -> ()
    }) : (tensor<4x4xf32>) -> tensor<4x4xf32>
    "func.return"(%15) : (tensor<4x4xf32>) -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<4x4xf32>) -> tensor<4x4xf32>, sym_name = "same", sym_visibility = "private"}> ({
  ^bb0(%arg0: tensor<4x4xf32>):
    "func.return"(%arg0) : (tensor<4x4xf32>) -> ()
  }) : () -> ()
}) : () -> ()
