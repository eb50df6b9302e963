module {
  func.func @main(%arg0: tensor<4x4xf32> {mhlo.sharding = "{replicated}"}, %arg1: tensor<f32>, %arg2: tensor<i32>, %arg3: tensor<1x4x4x2xf32>, %arg4: tensor<?x4xf32, #stablehlo.bounds<8, ?>>) -> (tensor<4x4xf32> {jax.result_info = "y"}) {
    %c = stablehlo.constant dense<[true, false, true, true, false, false, false, false, true]> : tensor<9xi1>
    %c_0 = stablehlo.constant dense<true> : tensor<9xi1>
    %c_1 = stablehlo.constant dense<[-8, 7, -1]> : tensor<3xi4>
    %cst = stablehlo.constant dense<[1.015630e-01, -4.480000e+02, 0x7F]> : tensor<3xf8E4M3FN>
    %cst_2 = stablehlo.constant dense<[1.000980e-01, 0xFF80, 1.010190e-39]> : tensor<3xbf16>
    %c_3 = stablehlo.constant dense<18446744073709551615> : tensor<2xui64>
    %cst_4 = stablehlo.constant dense<> : tensor<0x2xf32>
    %cst_5 = stablehlo.constant dense<(1.500000e+00,-0.000000e+00)> : tensor<4xcomplex<f32>>
    %c_6 = stablehlo.constant dense<[4, 2]> : tensor<2xi64>
    %0 = stablehlo.compare LT, %arg1, %arg1, TOTALORDER : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %1 = stablehlo.compare EQ, %arg2, %arg2 : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %2 = stablehlo.select %0, %arg0, %arg0 : tensor<i1>, tensor<4x4xf32>
    %3 = stablehlo.complex %arg1, %arg1 : tensor<complex<f32>>
    %4 = stablehlo.clamp %arg1, %arg0, %arg1 : (tensor<f32>, tensor<4x4xf32>, tensor<f32>) -> tensor<4x4xf32>
    %5 = stablehlo.exponential %4 {mhlo.frontend_attributes = {note = "a\22b"}} : tensor<4x4xf32>
    %6 = stablehlo.reduce_precision %arg0, format = e5m10 : tensor<4x4xf32>
    %7 = stablehlo.iota dim = 1 : tensor<4x4xf32>
    %8 = stablehlo.broadcast %arg1, sizes = [4, 4] : (tensor<f32>) -> tensor<4x4xf32>
    %9 = stablehlo.broadcast_in_dim %arg1, dims = [] : (tensor<f32>) -> tensor<4x4xf32>
    %10 = stablehlo.concatenate %arg0, %arg0, dim = 0 : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<8x4xf32>
    %11 = stablehlo.dynamic_slice %arg0, %arg2, %arg2, sizes = [2, 2] : (tensor<4x4xf32>, tensor<i32>, tensor<i32>) -> tensor<2x2xf32>
    %12 = stablehlo.pad %arg0, %arg1, low = [-1, 0], high = [1, 0], interior = [0, 0] : (tensor<4x4xf32>, tensor<f32>) -> tensor<4x4xf32>
    %13 = stablehlo.reverse %arg0, dims = [1] : tensor<4x4xf32>
    %14 = stablehlo.slice %arg0 [0:4:2, 1:3] : (tensor<4x4xf32>) -> tensor<2x2xf32>
    %15 = stablehlo.transpose %arg0, dims = [1, 0] : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %16 = stablehlo.get_dimension_size %arg4, dim = 0 : (tensor<?x4xf32, #stablehlo.bounds<8, ?>>) -> tensor<i32>
    %17 = stablehlo.dynamic_iota %c_6, dim = 0 : (tensor<2xi64>) -> tensor<?x?xf32>
    %18 = stablehlo.dynamic_broadcast_in_dim %arg1, %c_6, dims = [] : (tensor<f32>, tensor<2xi64>) -> tensor<?x?xf32>
    %19 = stablehlo.dot %arg0, %arg0 : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    %20 = stablehlo.dot_general %arg0, %arg0, batching_dims = [0] x [1], contracting_dims = [1] x [0], precision = [HIGH, HIGHEST] : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4xf32>
    %21 = stablehlo.einsum %arg0, %arg0, config = "ab,bc->ac" : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    %22 = stablehlo.convolution(%arg3, %arg3) dim_numbers = [b, 0, 1, f]x[o, 1, 0, i]->[f, 0, 1, b], window = {stride = [2, 1], pad = [[1, 1], [0, 1]], reverse = [true, false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x4x4x2xf32>, tensor<1x4x4x2xf32>) -> tensor<1x2x2x1xf32>
    %23 = stablehlo.cholesky %arg0, lower = true : tensor<4x4xf32>
    %24 = "stablehlo.triangular_solve"(%arg0, %arg0) <{left_side = true, lower = false, transpose_a = #stablehlo<transpose ADJOINT>, unit_diagonal = false}> : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    %25 = stablehlo.fft %cst_5, type = IFFT, length = [4] : (tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>>
    %26 = stablehlo.rng %arg1, %arg1, %c_6, distribution = NORMAL : (tensor<f32>, tensor<f32>, tensor<2xi64>) -> tensor<4x2xf32>
    %output_state, %output = stablehlo.rng_bit_generator %c_3, algorithm = THREE_FRY : (tensor<2xui64>) -> (tensor<2xui64>, tensor<3xui32>)
    %27 = stablehlo.reduce(%arg0 init: %arg1) applies stablehlo.add across dimensions = [0, 1] : (tensor<4x4xf32>, tensor<f32>) -> tensor<f32>
    %28:2 = stablehlo.reduce(%arg1 init: %arg1), (%arg2 init: %arg2) across dimensions = [] : (tensor<f32>, tensor<i32>, tensor<f32>, tensor<i32>) -> (tensor<f32>, tensor<i32>)
     reducer(%arg5: tensor<f32>, %arg7: tensor<f32>) (%arg6: tensor<i32>, %arg8: tensor<i32>)  {
      stablehlo.return %arg7, %arg6 : tensor<f32>, tensor<i32>
    }
    %29 = "stablehlo.reduce_window"(%arg0, %arg1) <{window_dimensions = array<i64: 2, 2>}> ({
    ^bb0(%arg5: tensor<f32>, %arg6: tensor<f32>):
      %48 = stablehlo.maximum %arg5, %arg6 : tensor<f32>
      stablehlo.return %48 : tensor<f32>
    }) : (tensor<4x4xf32>, tensor<f32>) -> tensor<3x3xf32>
    %30 = "stablehlo.gather"(%arg0, %c_6) <{dimension_numbers = #stablehlo.gather<offset_dims = [0], collapsed_slice_dims = [0], start_index_map = [0, 1]>, slice_sizes = array<i64: 1, 4>}> : (tensor<4x4xf32>, tensor<2xi64>) -> tensor<4xf32>
    %31 = "stablehlo.scatter"(%arg0, %c_6, %arg1) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0, 1], scatter_dims_to_operand_dims = [0, 1]>, unique_indices = true}> ({
    ^bb0(%arg5: tensor<f32>, %arg6: tensor<f32>):
      %48 = stablehlo.maximum %arg5, %arg6 : tensor<f32>
      stablehlo.return %48 : tensor<f32>
    }) : (tensor<4x4xf32>, tensor<2xi64>, tensor<f32>) -> tensor<4x4xf32>
    %32 = "stablehlo.sort"(%arg0) ({
    ^bb0(%arg5: tensor<f32>, %arg6: tensor<f32>):
      stablehlo.return %0 : tensor<i1>
    }) : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %33:2 = stablehlo.while(%iterArg = %arg2, %iterArg_7 = %arg0) : tensor<i32>, tensor<4x4xf32> attributes {mhlo.sharding = "{manual}"}
    cond {
      stablehlo.return %1 : tensor<i1>
    } do {
      stablehlo.return %iterArg, %iterArg_7 : tensor<i32>, tensor<4x4xf32>
    }
    %34 = "stablehlo.case"(%arg2) ({
      stablehlo.return %arg0 : tensor<4x4xf32>
    }, {
      stablehlo.return %2 : tensor<4x4xf32>
    }) : (tensor<i32>) -> tensor<4x4xf32>
    %35:2 = stablehlo.optimization_barrier %arg0, %arg2 : tensor<4x4xf32>, tensor<i32>
    %36 = stablehlo.tuple %arg0, %arg2 : tuple<tensor<4x4xf32>, tensor<i32>>
    %37 = stablehlo.get_tuple_element %36[1] : (tuple<tensor<4x4xf32>, tensor<i32>>) -> tensor<i32>
    %38 = stablehlo.custom_call @target(%arg0) {backend_config = "\00\FF", called_computations = [@same], extra = -3 : i8, operand_layouts = [dense<[0, 1]> : tensor<2xindex>], output_operand_aliases = [#stablehlo.output_operand_alias<output_tuple_indices = [], operand_index = 0, operand_tuple_indices = []>], result_layouts = [dense<[0, 1]> : tensor<2xindex>]} : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %39 = stablehlo.replica_id : tensor<ui32>
    %40 = "stablehlo.all_reduce"(%arg0) <{channel_handle = #stablehlo.channel_handle<handle = 5, type = 1>, replica_groups = dense<[[0, 2], [1, 3]]> : tensor<2x2xi64>, use_global_device_ids}> ({
    ^bb0(%arg5: tensor<f32>, %arg6: tensor<f32>):
      %48 = stablehlo.maximum %arg5, %arg6 : tensor<f32>
      stablehlo.return %48 : tensor<f32>
    }) : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %41 = "stablehlo.collective_permute"(%arg0) <{source_target_pairs = dense<0> : tensor<1x2xi64>}> : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %42 = stablehlo.create_token : !stablehlo.token
    %43 = "stablehlo.send"(%arg0, %42) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 2>, is_host_transfer = true}> : (tensor<4x4xf32>, !stablehlo.token) -> !stablehlo.token
    %44:2 = "stablehlo.infeed"(%43) <{infeed_config = ""}> : (!stablehlo.token) -> (tensor<4x4xf32>, !stablehlo.token)
    %45 = stablehlo.after_all %42, %44#1 : !stablehlo.token
    %46 = "stablehlo.batch_norm_inference"(%arg0, %20, %20, %20, %20) <{epsilon = 1.000000e-03 : f32, feature_index = 1 : i64}> : (tensor<4x4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4x4xf32>
    %47 = call @same(%5) : (tensor<4x4xf32>) -> tensor<4x4xf32>
    return %47 : tensor<4x4xf32>
  }
  func.func private @same(%arg0: tensor<4x4xf32>) -> tensor<4x4xf32> {
    return %arg0 : tensor<4x4xf32>
  }
}
