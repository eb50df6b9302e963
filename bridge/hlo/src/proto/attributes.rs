//! How XLA spells each kind of instruction. Our enums list their variants in XLA's order.

use tpubridge_proto::xla::hlo_instruction_proto::SliceDimensions;
use tpubridge_proto::xla::padding_config::PaddingConfigDimension;
use tpubridge_proto::xla::{self, HloInstructionProto};

use super::axes::Recast;
use super::{laid_out, shape};
use crate::{
    Channel, CustomCall, HostChannel, Instruction, Operation, Precision, ReplicaGroups, WindowDim,
};

/// The fields that few instructions have. The message is large, so it is made on first use.
#[derive(Default)]
pub(super) struct Rare(pub Option<Box<HloInstructionProto>>);

impl Rare {
    pub(super) fn set(&mut self) -> &mut HloInstructionProto {
        self.0.get_or_insert_default()
    }
}

/// Sets fields of `$rare`, and gives the opcode.
macro_rules! with {
    ($rare:ident, $opcode:expr $(, $field:ident: $value:expr)* $(,)?) => {{
        $($rare.set().$field = $value;)*
        $opcode
    }};
}

/// Returns the opcode, and sets the attributes. `all` are the instructions of its computation.
pub(super) fn spell(
    instruction: &Instruction,
    all: &[Instruction],
    rare: &mut Rare,
) -> &'static str {
    use Operation::*;
    let operand_shapes = || instruction.operands.iter().map(|&at| shape(&all[at].shape));
    match &*instruction.operation {
        Invalid | Within(..) => unreachable!("no module has one"),
        Parameter => "parameter",
        Constant(_) => "constant",
        Unary(op) => op.name(),
        Binary(op) => op.name(),
        Select => "select",
        Convert => "convert",
        Bitcast => "bitcast-convert",
        Reshape => "reshape",
        DynamicUpdateSlice => "dynamic-update-slice",
        Tuple => "tuple",
        While => "while",
        Conditional => "conditional",
        Iota(axis) => with!(rare, "iota", dimensions: vec![axis.recast()]),
        Concatenate(axis) => with!(rare, "concatenate", dimensions: vec![axis.recast()]),
        SetDimensionSize(axis) => {
            with!(rare, "set-dimension-size", dimensions: vec![axis.recast()])
        }
        Broadcast(axes) if axes.is_empty() => "broadcast",
        Broadcast(axes) => with!(rare, "broadcast", dimensions: axes.recast()),
        Transpose(axes) => with!(rare, "transpose", dimensions: axes.recast()),
        Reverse(axes) => with!(rare, "reverse", dimensions: axes.recast()),
        Reduce(axes) => with!(rare, "reduce", dimensions: axes.recast()),
        Element(index) => with!(rare, "get-tuple-element", tuple_index: index.recast()),
        DynamicSlice => {
            with!(rare, "dynamic-slice", dynamic_slice_sizes: instruction.shape.dims().to_vec())
        }
        Compare { direction, total_order } => with!(rare, "compare",
            comparison_direction: direction.name().to_owned(),
            comparison_type: if *total_order { "TOTALORDER" } else { "" }.to_owned(),
        ),
        Slice(ranges) => {
            let range =
                |&[start, limit, stride]: &[i64; 3]| SliceDimensions { start, limit, stride };
            with!(rare, "slice", slice_dimensions: ranges.iter().map(range).collect())
        }
        Pad(padding) => {
            let dimensions = padding.iter().map(|each| PaddingConfigDimension {
                edge_padding_low: each.low,
                edge_padding_high: each.high,
                interior_padding: each.interior,
            });
            with!(rare, "pad", padding_config: Some(xla::PaddingConfig { dimensions: dimensions.collect() }))
        }
        &ReducePrecision(exponent, mantissa) => {
            with!(rare, "reduce-precision", exponent_bits: exponent, mantissa_bits: mantissa)
        }
        Gather(map, sizes) => with!(rare, "gather",
            gather_dimension_numbers: Some((&**map).into()),
            gather_slice_sizes: sizes.clone(),
        ),
        Scatter(map) => with!(rare, "scatter", scatter_dimension_numbers: Some((&**map).into())),
        Dot(axes, precision) => with!(rare, "dot",
            dot_dimension_numbers: Some((&**axes).into()),
            precision_config: for_both(*precision),
        ),
        Convolution(own) => with!(rare, "convolution",
            window: window(&own.window),
            convolution_dimension_numbers: Some((&**own).into()),
            feature_group_count: own.feature_groups,
            batch_group_count: own.batch_groups,
            precision_config: for_both(own.precision),
        ),
        Fft(kind, lengths) => {
            with!(rare, "fft", fft_type: *kind as i32, fft_length: lengths.clone())
        }
        Cholesky => {
            with!(rare, "cholesky", cholesky_options: Some(xla::CholeskyOptions { lower: true }))
        }
        TriangularSolve(how) => with!(rare, "triangular-solve",
            triangular_solve_options: Some(xla::TriangularSolveOptions {
                left_side: how.left_side,
                lower: how.lower,
                unit_diagonal: how.unit_diagonal,
                transpose_a: how.transpose as i32 + 1,
            }),
        ),
        Map => with!(rare, "map", dimensions: (0..instruction.shape.dims().len() as i64).collect()),
        ReduceWindow(dims) => with!(rare, "reduce-window", window: window(dims)),
        SelectAndScatter(dims) => with!(rare, "select-and-scatter", window: window(dims)),
        Sort { axis, stable } => {
            with!(rare, "sort", dimensions: vec![axis.recast()], is_stable: *stable)
        }
        TopK(k) => with!(rare, "topk", k: *k, largest: true),
        OptimizationBarrier => "opt-barrier",
        CustomCall(call) => custom_call(call, operand_shapes(), rare),
        RngNormal => with!(rare, "rng", distribution: xla::RandomDistribution::RngNormal.into()),
        RngUniform => with!(rare, "rng", distribution: xla::RandomDistribution::RngUniform.into()),
        RngBits(algorithm) => with!(rare, "rng-bit-generator", rng_algorithm: *algorithm as i32),
        ReplicaId => "replica-id",
        PartitionId => "partition-id",
        AllReduce(own, channel) => collective("all-reduce", own, None, channel, rare),
        AllGather(own, axis, channel) => collective("all-gather", own, Some(axis), channel, rare),
        ReduceScatter(own, axis, channel) => {
            collective("reduce-scatter", own, Some(axis), channel, rare)
        }
        AllToAll(own, axis, channel) => collective("all-to-all", own, Some(axis), channel, rare),
        CollectiveBroadcast(own, channel) => {
            collective("collective-broadcast", own, None, channel, rare)
        }
        CollectivePermute(pairs, channel) => {
            let pair = |&[source, target]: &[i64; 2]| xla::SourceTarget { source, target };
            with!(rare, "collective-permute",
                source_target_pairs: pairs.iter().map(pair).collect(),
                channel_id: channel.id,
            )
        }
        AfterAll => "after-all",
        Infeed => "infeed",
        Outfeed => with!(rare, "outfeed", outfeed_shape: operand_shapes().next()),
        Send(channel) => transfer("send", channel, rare),
        SendDone(channel) => transfer("send-done", channel, rare),
        Recv(channel) => transfer("recv", channel, rare),
        RecvDone(channel) => transfer("recv-done", channel, rare),
    }
}

/// Whether the opcode is written before the shape, or else among the rare fields. No reader can
/// tell, but the bytes of a module are its digest.
#[rustfmt::skip]
pub(super) fn opcode_leads(operation: &Operation) -> bool {
    use Operation::*;
    matches!(operation, Parameter | Constant(_) | Iota(_) | Unary(_) | Binary(_) | Compare { .. }
        | Select | Convert | Bitcast | Reshape | Broadcast(_) | Transpose(_) | Reverse(_) | Slice(_)
        | Pad(_) | Concatenate(_) | DynamicSlice | DynamicUpdateSlice | SetDimensionSize(_)
        | Reduce(_) | Tuple | Element(_) | While | Conditional)
}

fn transfer(opcode: &'static str, channel: &HostChannel, rare: &mut Rare) -> &'static str {
    let proto = rare.set();
    (proto.channel_id, proto.is_host_transfer) = (channel.id, true);
    proto.frontend_attributes = Some(xla::FrontendAttributes { map: channel.attributes.clone() });
    opcode
}

fn for_both(precision: Precision) -> Option<xla::PrecisionConfig> {
    Some(xla::PrecisionConfig { operand_precision: vec![precision as i32; 2] })
}

fn collective(
    opcode: &'static str,
    groups: &ReplicaGroups,
    axis: Option<&usize>,
    channel: &Channel,
    rare: &mut Rare,
) -> &'static str {
    let group = |row: &[i64]| xla::ReplicaGroup { replica_ids: row.to_vec() };
    with!(rare, opcode,
        replica_groups: groups.rows().map(group).collect(),
        dimensions: axis.into_iter().map(Recast::recast).collect(),
        channel_id: channel.id,
        use_global_device_ids: channel.global_ids,
    )
}

fn custom_call(
    call: &CustomCall,
    operands: impl Iterator<Item = xla::ShapeProto>,
    rare: &mut Rare,
) -> &'static str {
    let layouts = call.layouts.iter().flat_map(|layouts| layouts.operands.chunks(1));
    let operands = operands.zip(layouts).map(|(shape, layout)| laid_out(shape, layout));
    let aliases = call.aliases.iter().map(|alias| xla::OutputOperandAliasing {
        output_shape_index: alias.result_path.clone(),
        operand_index: alias.operand,
        operand_shape_index: alias.operand_path.clone(),
    });
    let attributes = || xla::FrontendAttributes { map: call.attributes.clone() };
    with!(rare, "custom-call",
        custom_call_target: call.target.clone(),
        backend_config: call.config.clone(),
        custom_call_has_side_effect: call.has_side_effect,
        custom_call_api_version: call.api_version,
        constrain_layout: call.layouts.is_some(),
        operand_shapes_with_layout: operands.collect(),
        output_operand_aliasing: aliases.collect(),
        frontend_attributes: (!call.attributes.is_empty()).then(attributes),
    )
}

fn window(window: &[WindowDim]) -> Option<xla::Window> {
    let dimensions = window.iter().map(|dim| xla::WindowDimension {
        size: dim.size,
        stride: dim.stride,
        padding_low: dim.low,
        padding_high: dim.high,
        window_dilation: dim.window_dilation,
        base_dilation: dim.base_dilation,
        window_reversal: dim.reversed,
    });
    Some(xla::Window { dimensions: dimensions.collect() })
}
