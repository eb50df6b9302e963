//! The ops of the normal form.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tpubridge_mlir::Name;

/// Any number of operands, results or regions.
const N: usize = usize::MAX;

/// Names; operands, results and regions; attributes.
///
/// After an attribute, `?` says that text may leave it out, and `@2` that it also came with VHLO's
/// second version of the op. A lone `@2` is a second version with the same attributes.
type Row = (&'static str, [usize; 3], &'static str);

#[rustfmt::skip]
const STABLEHLO: &[Row] = &[
    ("abs bitcast_convert ceil convert count_leading_zeros floor imag is_finite negate not popcnt \
      real reshape round_nearest_afz round_nearest_even sign uniform_dequantize uniform_quantize", [1, 1, 0], ""),
    ("cbrt cosine exponential exponential_minus_one log log_plus_one logistic rsqrt sine sqrt tan \
      tanh", [1, 1, 0], "result_accuracy@2"),
    ("add and atan2 complex divide dynamic_reshape maximum minimum multiply or power remainder \
      shift_left shift_right_arithmetic shift_right_logical subtract xor", [2, 1, 0], ""),
    ("clamp select", [3, 1, 0], ""),
    ("compare", [2, 1, 0], "comparison_direction compare_type?"),
    ("reduce_precision", [1, 1, 0], "exponent_bits mantissa_bits"),
    ("constant", [0, 1, 0], "value"),
    ("iota", [0, 1, 0], "iota_dimension"),

    ("broadcast", [1, 1, 0], "broadcast_sizes"),
    ("broadcast_in_dim", [1, 1, 0], "broadcast_dimensions"),
    ("concatenate", [N, 1, 0], "dimension"),
    ("dynamic_slice", [N, 1, 0], "slice_sizes"),
    ("dynamic_update_slice", [N, 1, 0], ""),
    ("pad", [2, 1, 0], "edge_padding_low edge_padding_high interior_padding"),
    ("reverse", [1, 1, 0], "dimensions"),
    ("slice", [1, 1, 0], "start_indices limit_indices strides"),
    ("transpose", [1, 1, 0], "permutation"),
    ("gather", [2, 1, 0], "slice_sizes GATHER"),
    ("scatter", [N, N, 1], "update_window_dims? inserted_window_dims? scatter_dims_to_operand_dims? \
      input_batching_dims@2 scatter_indices_batching_dims@2 index_vector_dim? indices_are_sorted? unique_indices?"),
    ("torch_index_select", [2, 1, 0], "dim batch_dims"),

    ("get_dimension_size", [1, 1, 0], "dimension"),
    ("set_dimension_size", [2, 1, 0], "dimension"),
    ("dynamic_broadcast_in_dim", [2, 1, 0], "broadcast_dimensions known_expanding_dimensions? known_nonexpanding_dimensions?"),
    ("dynamic_conv", [3, 1, 0], "CONVOLUTION @2"),
    ("dynamic_gather", [3, 1, 0], "GATHER"),
    ("dynamic_iota", [1, 1, 0], "iota_dimension"),
    ("dynamic_pad", [5, 1, 0], ""),
    ("real_dynamic_slice", [4, 1, 0], ""),

    ("dot", [2, 1, 0], "precision_config?"),
    ("dot_general", [2, 1, 0], "DOT lhs_precision_type@2 rhs_precision_type@2 accumulation_type@2 \
      lhs_component_count@2 rhs_component_count@2 num_primitive_operations@2 allow_imprecise_accumulation@2"),
    ("einsum", [2, 1, 0], "einsum_config"),
    ("unary_einsum", [1, 1, 0], "einsum_config"),
    ("convolution", [2, 1, 0], "CONVOLUTION padding?"),
    ("cholesky", [1, 1, 0], "lower?"),
    ("triangular_solve", [2, 1, 0], "left_side lower unit_diagonal transpose_a"),
    ("fft", [1, 1, 0], "fft_type fft_length"),
    ("batch_norm_grad", [5, 3, 0], "epsilon feature_index"),
    ("batch_norm_inference", [5, 1, 0], "epsilon feature_index"),
    ("batch_norm_training", [3, 3, 0], "epsilon feature_index"),
    ("rng", [3, 1, 0], "rng_distribution"),
    ("rng_bit_generator", [1, 2, 0], "rng_algorithm"),

    ("map", [N, 1, 1], "dimensions"),
    ("reduce", [N, N, 1], "dimensions"),
    ("reduce_window", [N, N, 1], "window_dimensions window_strides? base_dilations? window_dilations? padding?"),
    ("select_and_scatter", [3, 1, 2], "window_dimensions? window_strides? padding?"),
    ("sort", [N, N, 1], "dimension? is_stable?"),
    ("case", [1, N, N], ""),
    ("if", [1, N, 2], ""),
    ("while", [N, N, 2], ""),
    ("return", [N, 0, 0], ""),
    ("optimization_barrier", [N, N, 0], ""),
    ("tuple after_all", [N, 1, 0], ""),
    ("get_tuple_element", [1, 1, 0], "index"),
    ("composite", [N, N, N], "name decomposition composite_attributes? version? @2"),
    ("custom_call", [N, N, 0], "call_target_name has_side_effect? backend_config? api_version? \
      called_computations? operand_layouts? result_layouts? output_operand_aliases?"),

    ("create_token partition_id replica_id", [0, 1, 0], ""),
    ("all_gather", [N, N, 0], "all_gather_dim replica_groups channel_id? use_global_device_ids? @2"),
    ("all_reduce", [N, N, 1], "replica_groups channel_id? use_global_device_ids? @2"),
    ("all_to_all", [N, N, 0], "split_dimension concat_dimension split_count replica_groups channel_id? @2"),
    ("collective_broadcast", [1, 1, 0], "replica_groups channel_id?"),
    ("collective_permute", [1, 1, 0], "source_target_pairs channel_id?"),
    ("cross-replica-sum", [1, 1, 0], "replica_groups"),
    ("reduce_scatter", [1, 1, 1], "scatter_dimension replica_groups channel_id? use_global_device_ids?"),
    ("async_start", [N, 1, 1], ""),
    ("async_done", [1, N, 0], ""),
    ("infeed", [1, N, 0], "infeed_config? layout?"),
    ("outfeed", [N, 1, 0], "outfeed_config?"),
    ("recv", [1, N, 0], "channel_id channel_type is_host_transfer? source_target_pairs@2"),
    ("send", [N, 1, 0], "channel_id channel_type is_host_transfer? source_target_pairs@2"),
];

#[rustfmt::skip]
const CHLO: &[Row] = &[
    ("_asin_acos_kernel acos acosh asin asinh atan atanh bessel_i1e conj cosh digamma erf erf_inv \
      erfc is_inf is_neg_inf is_pos_inf lgamma sinh square tan", [1, 1, 0], ""),
    ("mulhi next_after polygamma zeta", [2, 1, 0], ""),
    ("broadcast_add broadcast_and broadcast_atan2 broadcast_complex broadcast_divide \
      broadcast_maximum broadcast_minimum broadcast_multiply broadcast_next_after broadcast_or \
      broadcast_polygamma broadcast_power broadcast_remainder broadcast_shift_left \
      broadcast_shift_right_arithmetic broadcast_shift_right_logical broadcast_subtract \
      broadcast_xor broadcast_zeta", [2, 1, 0], "broadcast_dimensions?"),
    ("broadcast_compare", [2, 1, 0], "broadcast_dimensions? comparison_direction compare_type?"),
    ("broadcast_select", [3, 1, 0], ""),
    ("constant_like", [1, 1, 0], "value"),
    ("ragged_dot", [3, 1, 0], "DOT lhs_ragged_dimensions? rhs_group_dimensions?"),
    ("top_k", [1, 2, 0], "k"),
];

const SDY: &[Row] = &[
    ("reshard sharding_constraint", [1, 1, 0], "sharding"),
    ("sharding_group", [1, 0, 0], "group_id"),
    ("propagation_barrier", [1, 1, 0], "allowed_direction"),
    ("manual_computation", [N, N, 1], "in_shardings out_shardings manual_axes"),
    ("named_computation", [N, N, 1], "name in_shardings? out_shardings?"),
];

const FUNC: &[Row] = &[("call", [N, N, 0], "callee")];

/// The attributes that a word in capitals stands for.
fn group(word: &'static str) -> &'static str {
    match word {
        "DOT" => {
            "lhs_batching_dimensions? rhs_batching_dimensions? lhs_contracting_dimensions? \
             rhs_contracting_dimensions? precision_config?"
        }
        "GATHER" => {
            "offset_dims? collapsed_slice_dims? start_index_map? operand_batching_dims@2 \
             start_indices_batching_dims@2 index_vector_dim? indices_are_sorted?"
        }
        "CONVOLUTION" => {
            "input_batch_dimension input_feature_dimension input_spatial_dimensions? \
             kernel_input_feature_dimension kernel_output_feature_dimension \
             kernel_spatial_dimensions? output_batch_dimension output_feature_dimension \
             output_spatial_dimensions? window_strides? lhs_dilation? rhs_dilation? \
             window_reversal? feature_group_count batch_group_count precision_config?"
        }
        _ => word,
    }
}

pub struct Schema {
    pub name: Name,
    /// Operands, results and regions, where their number is fixed.
    pub counts: [Option<usize>; 3],
    /// Sorted by name.
    pub attributes: Vec<Declared>,
    /// VHLO's versions of the op.
    versions: u8,
}

pub struct Declared {
    pub name: Name,
    pub is_optional: bool,
    /// The first of VHLO's versions to have it.
    pub since: u8,
}

static SCHEMAS: LazyLock<FxHashMap<Name, Schema>> = LazyLock::new(|| {
    let mut schemas = FxHashMap::default();
    for (dialect, rows) in [("stablehlo", STABLEHLO), ("chlo", CHLO), ("sdy", SDY), ("func", FUNC)]
    {
        for (names, counts, words) in rows {
            let words = || words.split_whitespace().flat_map(|word| group(word).split_whitespace());
            for name in names.split_whitespace() {
                let mut attributes: Vec<Declared> =
                    words().filter(|&word| word != "@2").map(declared).collect();
                attributes.sort_by(|a, b| a.name.cmp(&b.name));
                let name = Name::from(format!("{dialect}.{name}"));
                let counts = counts.map(|count| (count != N).then_some(count));
                let versions = words().map(|word| declared(word).since).max().unwrap_or(1);
                schemas.insert(name.clone(), Schema { name, counts, attributes, versions });
            }
        }
    }
    schemas
});

fn declared(word: &str) -> Declared {
    let name = word.trim_end_matches('?').trim_end_matches("@2");
    Declared {
        name: name.into(),
        is_optional: name != word,
        since: 1 + u8::from(word.ends_with("@2")),
    }
}

/// The schema of an op under any of its names.
pub fn lookup(name: &str) -> Option<&'static Schema> {
    let twin = |dialect: &str, own: &str| SCHEMAS.get(format!("{dialect}.{own}").as_str());
    SCHEMAS.get(name).or_else(|| match name.split_once('.')? {
        ("vhlo", _) => versioned(name).map(|(schema, _)| schema),
        ("func" | "sdy", "return") => twin("stablehlo", "return"),
        ("arith" | "chlo" | "sdy", "constant") => twin("stablehlo", "constant"),
        ("mhlo", "copy") => twin("stablehlo", "convert"),
        ("mhlo", "topk") => twin("chlo", "top_k"),
        ("mhlo", own) => twin("stablehlo", own).or_else(|| twin("chlo", own)),
        _ => None,
    })
}

/// The schema and the version of an op such as `vhlo.gather_v2`.
pub fn versioned(name: &str) -> Option<(&'static Schema, u8)> {
    let (own, version) = name.strip_prefix("vhlo.")?.rsplit_once("_v")?;
    let dialect = if own == "call" { "func" } else { "stablehlo" };
    let schema = SCHEMAS.get(format!("{dialect}.{own}").as_str())?;
    Some((schema, version.parse().ok().filter(|version| (1..=schema.versions).contains(version))?))
}

pub fn names() -> impl Iterator<Item = &'static str> {
    SCHEMAS.keys().map(|name| &**name)
}
