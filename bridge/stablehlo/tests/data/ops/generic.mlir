"builtin.module"() ({
  "func.func"() <{arg_attrs = [{mhlo.sharding = "{replicated}"}, {}, {}, {}, {}], function_type = (tensor<4x4xf32>, tensor<f32>, tensor<i32>, tensor<1x4x4x2xf32>, tensor<?x4xf32, #stablehlo.bounds<8, ?>>) -> tensor<4x4xf32>, res_attrs = [{jax.result_info = "y"}], sym_name = "main"}> ({
  ^bb0(%arg1: tensor<4x4xf32>, %arg2: tensor<f32>, %arg3: tensor<i32>, %arg4: tensor<1x4x4x2xf32>, %arg5: tensor<?x4xf32, #stablehlo.bounds<8, ?>>):
    %0 = "stablehlo.constant"() <{value = dense<[true, false, true, true, false, false, false, false, true]> : tensor<9xi1>}> : () -> tensor<9xi1>
    %1 = "stablehlo.constant"() <{value = dense<true> : tensor<9xi1>}> : () -> tensor<9xi1>
    %2 = "stablehlo.constant"() <{value = dense<[-8, 7, -1]> : tensor<3xi4>}> : () -> tensor<3xi4>
    %3 = "stablehlo.constant"() <{value = dense<[1.015630e-01, -4.480000e+02, 0x7F]> : tensor<3xf8E4M3FN>}> : () -> tensor<3xf8E4M3FN>
    %4 = "stablehlo.constant"() <{value = dense<[1.000980e-01, 0xFF80, 1.010190e-39]> : tensor<3xbf16>}> : () -> tensor<3xbf16>
    %5 = "stablehlo.constant"() <{value = dense<18446744073709551615> : tensor<2xui64>}> : () -> tensor<2xui64>
    %6 = "stablehlo.constant"() <{value = dense<> : tensor<0x2xf32>}> : () -> tensor<0x2xf32>
    %7 = "stablehlo.constant"() <{value = dense<(1.500000e+00,-0.000000e+00)> : tensor<4xcomplex<f32>>}> : () -> tensor<4xcomplex<f32>>
    %8 = "stablehlo.constant"() <{value = dense<[4, 2]> : tensor<2xi64>}> : () -> tensor<2xi64>
    %9 = "stablehlo.compare"(%arg2, %arg2) <{compare_type = #stablehlo<comparison_type TOTALORDER>, comparison_direction = #stablehlo<comparison_direction LT>}> : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %10 = "stablehlo.compare"(%arg3, %arg3) <{comparison_direction = #stablehlo<comparison_direction EQ>}> : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %11 = "stablehlo.select"(%9, %arg1, %arg1) : (tensor<i1>, tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    %12 = "stablehlo.complex"(%arg2, %arg2) : (tensor<f32>, tensor<f32>) -> tensor<complex<f32>>
    %13 = "stablehlo.clamp"(%arg2, %arg1, %arg2) : (tensor<f32>, tensor<4x4xf32>, tensor<f32>) -> tensor<4x4xf32>
    %14 = "stablehlo.exponential"(%13) {mhlo.frontend_attributes = {note = "a\22b"}} : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %15 = "stablehlo.reduce_precision"(%arg1) <{exponent_bits = 5 : i32, mantissa_bits = 10 : i32}> : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %16 = "stablehlo.iota"() <{iota_dimension = 1 : i64}> : () -> tensor<4x4xf32>
    %17 = "stablehlo.broadcast"(%arg2) <{broadcast_sizes = array<i64: 4, 4>}> : (tensor<f32>) -> tensor<4x4xf32>
    %18 = "stablehlo.broadcast_in_dim"(%arg2) <{broadcast_dimensions = array<i64>}> : (tensor<f32>) -> tensor<4x4xf32>
    %19 = "stablehlo.concatenate"(%arg1, %arg1) <{dimension = 0 : i64}> : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<8x4xf32>
    %20 = "stablehlo.dynamic_slice"(%arg1, %arg3, %arg3) <{slice_sizes = array<i64: 2, 2>}> : (tensor<4x4xf32>, tensor<i32>, tensor<i32>) -> tensor<2x2xf32>
    %21 = "stablehlo.pad"(%arg1, %arg2) <{edge_padding_high = array<i64: 1, 0>, edge_padding_low = array<i64: -1, 0>, interior_padding = array<i64: 0, 0>}> : (tensor<4x4xf32>, tensor<f32>) -> tensor<4x4xf32>
    %22 = "stablehlo.reverse"(%arg1) <{dimensions = array<i64: 1>}> : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %23 = "stablehlo.slice"(%arg1) <{limit_indices = array<i64: 4, 3>, start_indices = array<i64: 0, 1>, strides = array<i64: 2, 1>}> : (tensor<4x4xf32>) -> tensor<2x2xf32>
    %24 = "stablehlo.transpose"(%arg1) <{permutation = array<i64: 1, 0>}> : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %25 = "stablehlo.get_dimension_size"(%arg5) <{dimension = 0 : i64}> : (tensor<?x4xf32, #stablehlo.bounds<8, ?>>) -> tensor<i32>
    %26 = "stablehlo.dynamic_iota"(%8) <{iota_dimension = 0 : i64}> : (tensor<2xi64>) -> tensor<?x?xf32>
    %27 = "stablehlo.dynamic_broadcast_in_dim"(%arg2, %8) <{broadcast_dimensions = array<i64>}> : (tensor<f32>, tensor<2xi64>) -> tensor<?x?xf32>
    %28 = "stablehlo.dot"(%arg1, %arg1) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    %29 = "stablehlo.dot_general"(%arg1, %arg1) <{dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [0], rhs_batching_dimensions = [1], lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>, precision_config = [#stablehlo<precision HIGH>, #stablehlo<precision HIGHEST>]}> : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4xf32>
    %30 = "stablehlo.einsum"(%arg1, %arg1) <{einsum_config = "ab,bc->ac"}> : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    %31 = "stablehlo.convolution"(%arg4, %arg4) <{batch_group_count = 1 : i64, dimension_numbers = #stablehlo.conv<[b, 0, 1, f]x[o, 1, 0, i]->[f, 0, 1, b]>, feature_group_count = 1 : i64, padding = dense<[[1, 1], [0, 1]]> : tensor<2x2xi64>, window_reversal = array<i1: true, false>, window_strides = array<i64: 2, 1>}> : (tensor<1x4x4x2xf32>, tensor<1x4x4x2xf32>) -> tensor<1x2x2x1xf32>
    %32 = "stablehlo.cholesky"(%arg1) <{lower = true}> : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %33 = "stablehlo.triangular_solve"(%arg1, %arg1) <{left_side = true, lower = false, transpose_a = #stablehlo<transpose ADJOINT>, unit_diagonal = false}> : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    %34 = "stablehlo.fft"(%7) <{fft_length = array<i64: 4>, fft_type = #stablehlo<fft_type IFFT>}> : (tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>>
    %35 = "stablehlo.rng"(%arg2, %arg2, %8) <{rng_distribution = #stablehlo<rng_distribution NORMAL>}> : (tensor<f32>, tensor<f32>, tensor<2xi64>) -> tensor<4x2xf32>
    %36:2 = "stablehlo.rng_bit_generator"(%5) <{rng_algorithm = #stablehlo<rng_algorithm THREE_FRY>}> : (tensor<2xui64>) -> (tensor<2xui64>, tensor<3xui32>)
    %37 = "stablehlo.reduce"(%arg1, %arg2) <{dimensions = array<i64: 0, 1>}> ({
    ^bb0(%arg22: tensor<f32>, %arg23: tensor<f32>):
      %61 = "stablehlo.add"(%arg22, %arg23) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "stablehlo.return"(%61) : (tensor<f32>) -> ()
    }) : (tensor<4x4xf32>, tensor<f32>) -> tensor<f32>
    %38:2 = "stablehlo.reduce"(%arg2, %arg3, %arg2, %arg3) <{dimensions = array<i64>}> ({
    ^bb0(%arg18: tensor<f32>, %arg19: tensor<i32>, %arg20: tensor<f32>, %arg21: tensor<i32>):
      "stablehlo.return"(%arg20, %arg19) : (tensor<f32>, tensor<i32>) -> ()
    }) : (tensor<f32>, tensor<i32>, tensor<f32>, tensor<i32>) -> (tensor<f32>, tensor<i32>)
    %39 = "stablehlo.reduce_window"(%arg1, %arg2) <{window_dimensions = array<i64: 2, 2>}> ({
    ^bb0(%arg16: tensor<f32>, %arg17: tensor<f32>):
      %60 = "stablehlo.maximum"(%arg16, %arg17) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "stablehlo.return"(%60) : (tensor<f32>) -> ()
    }) : (tensor<4x4xf32>, tensor<f32>) -> tensor<3x3xf32>
    %40 = "stablehlo.gather"(%arg1, %8) <{dimension_numbers = #stablehlo.gather<offset_dims = [0], collapsed_slice_dims = [0], start_index_map = [0, 1]>, slice_sizes = array<i64: 1, 4>}> : (tensor<4x4xf32>, tensor<2xi64>) -> tensor<4xf32>
    %41 = "stablehlo.scatter"(%arg1, %8, %arg2) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0, 1], scatter_dims_to_operand_dims = [0, 1]>, unique_indices = true}> ({
    ^bb0(%arg14: tensor<f32>, %arg15: tensor<f32>):
      %59 = "stablehlo.maximum"(%arg14, %arg15) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "stablehlo.return"(%59) : (tensor<f32>) -> ()
    }) : (tensor<4x4xf32>, tensor<2xi64>, tensor<f32>) -> tensor<4x4xf32>
    %42 = "stablehlo.sort"(%arg1) ({
    ^bb0(%arg12: tensor<f32>, %arg13: tensor<f32>):
      "stablehlo.return"(%9) : (tensor<i1>) -> ()
    }) : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %43:2 = "stablehlo.while"(%arg3, %arg1) ({
    ^bb0(%arg10: tensor<i32>, %arg11: tensor<4x4xf32>):
      "stablehlo.return"(%10) : (tensor<i1>) -> ()
    }, {
    ^bb0(%arg8: tensor<i32>, %arg9: tensor<4x4xf32>):
      "stablehlo.return"(%arg8, %arg9) : (tensor<i32>, tensor<4x4xf32>) -> ()
    }) {mhlo.sharding = "{manual}"} : (tensor<i32>, tensor<4x4xf32>) -> (tensor<i32>, tensor<4x4xf32>)
    %44 = "stablehlo.case"(%arg3) ({
      "stablehlo.return"(%arg1) : (tensor<4x4xf32>) -> ()
    }, {
      "stablehlo.return"(%11) : (tensor<4x4xf32>) -> ()
    }) : (tensor<i32>) -> tensor<4x4xf32>
    %45:2 = "stablehlo.optimization_barrier"(%arg1, %arg3) : (tensor<4x4xf32>, tensor<i32>) -> (tensor<4x4xf32>, tensor<i32>)
    %46 = "stablehlo.tuple"(%arg1, %arg3) : (tensor<4x4xf32>, tensor<i32>) -> tuple<tensor<4x4xf32>, tensor<i32>>
    %47 = "stablehlo.get_tuple_element"(%46) <{index = 1 : i32}> : (tuple<tensor<4x4xf32>, tensor<i32>>) -> tensor<i32>
    %48 = "stablehlo.custom_call"(%arg1) <{backend_config = "\00\FF", call_target_name = "target", called_computations = [@same], operand_layouts = [dense<[0, 1]> : tensor<2xindex>], output_operand_aliases = [#stablehlo.output_operand_alias<output_tuple_indices = [], operand_index = 0, operand_tuple_indices = []>], result_layouts = [dense<[0, 1]> : tensor<2xindex>]}> {extra = -3 : i8} : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %49 = "stablehlo.replica_id"() : () -> tensor<ui32>
    %50 = "stablehlo.all_reduce"(%arg1) <{channel_handle = #stablehlo.channel_handle<handle = 5, type = 1>, replica_groups = dense<[[0, 2], [1, 3]]> : tensor<2x2xi64>, use_global_device_ids}> ({
    ^bb0(%arg6: tensor<f32>, %arg7: tensor<f32>):
      %58 = "stablehlo.maximum"(%arg6, %arg7) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "stablehlo.return"(%58) : (tensor<f32>) -> ()
    }) : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %51 = "stablehlo.collective_permute"(%arg1) <{source_target_pairs = dense<0> : tensor<1x2xi64>}> : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %52 = "stablehlo.create_token"() : () -> !stablehlo.token
    %53 = "stablehlo.send"(%arg1, %52) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 2>, is_host_transfer = true}> : (tensor<4x4xf32>, !stablehlo.token) -> !stablehlo.token
    %54:2 = "stablehlo.infeed"(%53) <{infeed_config = ""}> : (!stablehlo.token) -> (tensor<4x4xf32>, !stablehlo.token)
    %55 = "stablehlo.after_all"(%52, %54#1) : (!stablehlo.token, !stablehlo.token) -> !stablehlo.token
    %56 = "stablehlo.batch_norm_inference"(%arg1, %29, %29, %29, %29) <{epsilon = 1.000000e-03 : f32, feature_index = 1 : i64}> : (tensor<4x4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4x4xf32>
    %57 = "func.call"(%14) <{callee = @same}> : (tensor<4x4xf32>) -> tensor<4x4xf32>
    "func.return"(%57) : (tensor<4x4xf32>) -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<4x4xf32>) -> tensor<4x4xf32>, sym_name = "same", sym_visibility = "private"}> ({
  ^bb0(%arg0: tensor<4x4xf32>):
    "func.return"(%arg0) : (tensor<4x4xf32>) -> ()
  }) : () -> ()
}) : () -> ()
