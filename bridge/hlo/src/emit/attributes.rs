//! How XLA spells each kind of instruction.

use tpubridge_proto::xla::hlo_instruction_proto::SliceDimensions;
use tpubridge_proto::xla::padding_config::PaddingConfigDimension;
use tpubridge_proto::xla::{HloInstructionProto, LiteralProto, PaddingConfig};

use crate::instruction::{Instruction, Op};
use crate::ops::to_i64s;
use crate::shape::array_proto;
use crate::{Dtype, Literal, Shape};

type Attributes = Option<Box<HloInstructionProto>>;

/// The opcode, and any attributes; `None` for a value that nothing computes.
pub(super) fn of(instruction: &Instruction) -> Option<(&str, Attributes)> {
    let along = |axes: &[usize]| with(|proto| proto.dimensions = to_i64s(axes));
    Some(match &instruction.op {
        Op::Invalid | Op::Parameter | Op::Within(..) => return None,
        Op::Other(attributes, _) => (&attributes.opcode, Some(attributes.clone())),
        Op::Unary(op) => (op.name(), None),
        Op::Binary(op) => (op.name(), None),
        Op::Select => ("select", None),
        Op::Convert => ("convert", None),
        Op::Bitcast => ("bitcast-convert", None),
        Op::Reshape => ("reshape", None),
        Op::DynamicUpdateSlice => ("dynamic-update-slice", None),
        Op::Tuple => ("tuple", None),
        Op::While { .. } => ("while", None),
        Op::Conditional(_) => ("conditional", None),
        Op::Iota(axis) => ("iota", along(&[*axis])),
        Op::Concatenate(axis) => ("concatenate", along(&[*axis])),
        Op::Broadcast(axes) => ("broadcast", along(axes)),
        Op::Transpose(axes) => ("transpose", along(axes)),
        Op::Reverse(axes) => ("reverse", along(axes)),
        Op::Reduce(axes, _) => ("reduce", along(axes)),
        Op::Element(at) => ("get-tuple-element", with(|proto| proto.tuple_index = *at as i64)),
        Op::Constant(literal) => {
            ("constant", with(|proto| proto.literal = Some(Box::new(literal_proto(literal)))))
        }
        Op::Compare { direction, total_order } => {
            let attributes = with(|proto| {
                proto.comparison_direction = direction.name().to_owned();
                proto.comparison_type = if *total_order { "TOTALORDER" } else { "" }.to_owned();
            });
            ("compare", attributes)
        }
        Op::Slice(ranges) => {
            let range =
                |&[start, limit, stride]: &[i64; 3]| SliceDimensions { start, limit, stride };
            ("slice", with(|proto| proto.slice_dimensions = ranges.iter().map(range).collect()))
        }
        Op::Pad(padding) => {
            let dimensions = padding.iter().map(|each| PaddingConfigDimension {
                edge_padding_low: each.low,
                edge_padding_high: each.high,
                interior_padding: each.interior,
            });
            let config = PaddingConfig { dimensions: dimensions.collect() };
            ("pad", with(|proto| proto.padding_config = Some(config)))
        }
        Op::DynamicSlice => {
            let Shape::Array(_, sizes) = &instruction.shape else { return None };
            ("dynamic-slice", with(|proto| proto.dynamic_slice_sizes = sizes.clone()))
        }
    })
}

/// The message is large, so it is filled in place.
fn with(fill: impl FnOnce(&mut HloInstructionProto)) -> Attributes {
    let mut attributes = Box::default();
    fill(&mut attributes);
    Some(attributes)
}

fn literal_proto(literal: &Literal) -> LiteralProto {
    let shape = Some(array_proto(literal.dtype(), literal.dims()));
    let mut proto = LiteralProto { shape, ..LiteralProto::default() };
    let (bytes, whole) = (literal.bytes().clone(), literal.iter().map(|value| value.to_i128()));
    match literal.dtype() {
        Dtype::S32 => proto.s32s = whole.map(|value| value as i32).collect(),
        Dtype::S64 => proto.s64s = whole.map(|value| value as i64).collect(),
        Dtype::U32 => proto.u32s = whole.map(|value| value as u32).collect(),
        Dtype::U64 => proto.u64s = whole.map(|value| value as u64).collect(),
        Dtype::Pred => proto.preds = whole.map(|value| value as u8).collect(),
        Dtype::S8 => proto.s8s = bytes,
        Dtype::S16 => proto.s16s = bytes,
        Dtype::U8 => proto.u8s = bytes,
        Dtype::U16 => proto.u16s = bytes,
        Dtype::F16 => proto.f16s = bytes,
        Dtype::BF16 => proto.bf16s = bytes,
        Dtype::F32 => proto.f32s = bytes,
        Dtype::F64 => proto.f64s = bytes,
        Dtype::C64 => proto.c64s = bytes,
        Dtype::C128 => proto.c128s = bytes,
    }
    proto
}
