// Each pretty form, and each kind of attribute, that StableHLO 0.9.0 had.
!f = tensor<f32>
!i = tensor<i32>
!m = tensor<4x4xf32>
!image = tensor<1x4x4x2xf32>
!token = !stablehlo.token

func.func @main(%m: !m {mhlo.sharding = "{replicated}"}, %f: !f, %i: !i, %image: !image, %open: tensor<?x4xf32, #stablehlo.bounds<8, ?>>) -> (!m {jax.result_info = "y"}) {
  %bits = stablehlo.constant dense<[true, false, true, true, false, false, false, false, true]> : tensor<9xi1>
  %all = stablehlo.constant dense<true> : tensor<9xi1>
  %narrow = stablehlo.constant dense<[-8, 7, -1]> : tensor<3xi4>
  %eight = stablehlo.constant dense<[0.1, -448.0, 0x7F]> : tensor<3xf8E4M3FN>
  %half = stablehlo.constant dense<[0.1, 0xFF80, 1.0e-39]> : tensor<3xbf16>
  %wide = stablehlo.constant dense<18446744073709551615> : tensor<2xui64>
  %none = stablehlo.constant dense<> : tensor<0x2xf32>
  %z = stablehlo.constant dense<(1.5, -0.0)> : tensor<4xcomplex<f32>>
  %shape = stablehlo.constant dense<[4, 2]> : tensor<2xi64>
  %less = stablehlo.compare LT, %f, %f, TOTALORDER : (!f, !f) -> tensor<i1>
  %same = stablehlo.compare EQ, %i, %i : (!i, !i) -> tensor<i1>
  %0 = stablehlo.select %less, %m, %m : tensor<i1>, !m
  %1 = stablehlo.complex %f, %f : tensor<complex<f32>>
  %2 = stablehlo.clamp %f, %m, %f : (!f, !m, !f) -> !m
  %3 = stablehlo.exponential %2 {mhlo.frontend_attributes = {note = "a\"b"}} : !m
  %4 = stablehlo.reduce_precision %m, format = e5m10 : !m
  %5 = stablehlo.iota dim = 1 : !m
  %6 = stablehlo.broadcast %f, sizes = [4, 4] : (!f) -> !m
  %7 = stablehlo.broadcast_in_dim %f, dims = [] : (!f) -> !m
  %8 = stablehlo.concatenate %m, %m, dim = 0 : (!m, !m) -> tensor<8x4xf32>
  %9 = stablehlo.dynamic_slice %m, %i, %i, sizes = [2, 2] : (!m, !i, !i) -> tensor<2x2xf32>
  %10 = stablehlo.pad %m, %f, low = [-1, 0], high = [1, 0], interior = [0, 0] : (!m, !f) -> !m
  %11 = stablehlo.reverse %m, dims = [1] : !m
  %12 = stablehlo.slice %m [0:4:2, 1:3] : (!m) -> tensor<2x2xf32>
  %13 = stablehlo.transpose %m, dims = [1, 0] : (!m) -> !m
  %14 = stablehlo.get_dimension_size %open, dim = 0 : (tensor<?x4xf32, #stablehlo.bounds<8, ?>>) -> !i
  %15 = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<2xi64>) -> tensor<?x?xf32>
  %16 = stablehlo.dynamic_broadcast_in_dim %f, %shape, dims = [] : (!f, tensor<2xi64>) -> tensor<?x?xf32>
  %17 = stablehlo.dot %m, %m : (!m, !m) -> !m
  %18 = stablehlo.dot_general %m, %m, batching_dims = [0] x [1], contracting_dims = [1] x [0], precision = [HIGH, HIGHEST] : (!m, !m) -> tensor<4xf32>
  %19 = stablehlo.einsum %m, %m, config = "ab,bc->ac" : (!m, !m) -> !m
  %20 = stablehlo.convolution(%image, %image) dim_numbers = [b, 0, 1, f]x[o, 1, 0, i]->[f, 0, 1, b], window = {stride = [2, 1], pad = [[1, 1], [0, 1]], reverse = [true, false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (!image, !image) -> tensor<1x2x2x1xf32>
  %21 = stablehlo.cholesky %m, lower = true : !m
  %22 = "stablehlo.triangular_solve"(%m, %m) {left_side = true, lower = false, unit_diagonal = false, transpose_a = #stablehlo<transpose ADJOINT>} : (!m, !m) -> !m
  %23 = stablehlo.fft %z, type = IFFT, length = [4] : (tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>>
  %24 = stablehlo.rng %f, %f, %shape, distribution = NORMAL : (!f, !f, tensor<2xi64>) -> tensor<4x2xf32>
  %25:2 = stablehlo.rng_bit_generator %wide, algorithm = THREE_FRY : (tensor<2xui64>) -> (tensor<2xui64>, tensor<3xui32>)
  %26 = stablehlo.reduce(%m init: %f) applies stablehlo.add across dimensions = [0, 1] : (!m, !f) -> !f
  %27:2 = stablehlo.reduce(%f init: %f), (%i init: %i) across dimensions = [] : (!f, !i, !f, !i) -> (!f, !i)
    reducer(%a: !f, %b: !f) (%c: !i, %d: !i) {
    stablehlo.return %b, %c : !f, !i
  }
  %28 = "stablehlo.reduce_window"(%m, %f) ({
  ^bb0(%p: !f, %q: !f):
    %r = stablehlo.maximum %p, %q : !f
    stablehlo.return %r : !f
  }) {window_dimensions = array<i64: 2, 2>} : (!m, !f) -> tensor<3x3xf32>
  %29 = "stablehlo.gather"(%m, %shape) {dimension_numbers = #stablehlo.gather<offset_dims = [0], collapsed_slice_dims = [0], start_index_map = [0, 1]>, slice_sizes = array<i64: 1, 4>} : (!m, tensor<2xi64>) -> tensor<4xf32>
  %30 = "stablehlo.scatter"(%m, %shape, %f) ({
  ^bb0(%p: !f, %q: !f):
    %r = stablehlo.maximum %p, %q : !f
    stablehlo.return %r : !f
  }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0, 1], scatter_dims_to_operand_dims = [0, 1]>, unique_indices = true} : (!m, tensor<2xi64>, !f) -> !m
  %31 = "stablehlo.sort"(%m) ({
  ^bb0(%p: !f, %q: !f):
    stablehlo.return %less : tensor<i1>
  }) : (!m) -> !m
  %32:2 = stablehlo.while(%a = %i, %b = %m) : !i, !m attributes {mhlo.sharding = "{manual}"} cond {
    stablehlo.return %same : tensor<i1>
  } do {
    stablehlo.return %a, %b : !i, !m
  }
  %33 = "stablehlo.case"(%i) ({ stablehlo.return %m : !m }, { stablehlo.return %0 : !m }) : (!i) -> !m
  %34:2 = stablehlo.optimization_barrier %m, %i : !m, !i
  %35 = stablehlo.tuple %m, %i : tuple<!m, !i>
  %36 = stablehlo.get_tuple_element %35[1] : (tuple<!m, !i>) -> !i
  %37 = stablehlo.custom_call @target(%m) {backend_config = "\00\FF", called_computations = [@same], operand_layouts = [dense<[0, 1]> : tensor<2xindex>], result_layouts = [dense<[0, 1]> : tensor<2xindex>], output_operand_aliases = [#stablehlo.output_operand_alias<output_tuple_indices = [], operand_index = 0, operand_tuple_indices = []>], extra = -3 : i8} : (!m) -> !m
  %38 = stablehlo.replica_id : tensor<ui32>
  %39 = "stablehlo.all_reduce"(%m) ({
  ^bb0(%p: !f, %q: !f):
    %r = stablehlo.maximum %p, %q : !f
    stablehlo.return %r : !f
  }) {replica_groups = dense<[[0, 2], [1, 3]]> : tensor<2x2xi64>, channel_handle = #stablehlo.channel_handle<handle = 5, type = 1>, use_global_device_ids} : (!m) -> !m
  %40 = "stablehlo.collective_permute"(%m) {source_target_pairs = dense<0> : tensor<1x2xi64>} : (!m) -> !m
  %41 = stablehlo.create_token : !token
  %42 = "stablehlo.send"(%m, %41) {channel_handle = #stablehlo.channel_handle<handle = 1, type = 2>, is_host_transfer = true} : (!m, !token) -> !token
  %43:2 = "stablehlo.infeed"(%42) : (!token) -> (!m, !token)
  %44 = stablehlo.after_all %41, %43#1 : !token
  %45 = "stablehlo.batch_norm_inference"(%m, %18, %18, %18, %18) {epsilon = 1.0e-03 : f32, feature_index = 1 : i64} : (!m, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> !m
  %46 = call @same(%3) : (!m) -> !m
  return %46 : !m
}

func.func private @same(%m: !m) -> !m {
  return %m : !m
}
