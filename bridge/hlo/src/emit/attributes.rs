//! How XLA spells each kind of instruction.

use tpubridge_proto::xla::hlo_instruction_proto::SliceDimensions;
use tpubridge_proto::xla::padding_config::PaddingConfigDimension;
use tpubridge_proto::xla::{HloInstructionProto, LiteralProto, PaddingConfig};

use crate::instruction::{Instruction, Op};
use crate::ops::to_i64s;
use crate::shape::array_proto;
use crate::{Dtype, Literal, Shape};

/// The opcode, and any attributes; `None` for a value that nothing computes.
pub(super) fn of(instruction: &Instruction) -> Option<(&str, Option<Box<HloInstructionProto>>)> {
    let bare = match &instruction.op {
        Op::Other(attributes, _) => return Some((&attributes.opcode, Some(attributes.clone()))),
        Op::Unary(op) => op.name(),
        Op::Binary(op) => op.name(),
        Op::Select => "select",
        Op::Convert => "convert",
        Op::Bitcast => "bitcast-convert",
        Op::Reshape => "reshape",
        Op::DynamicUpdateSlice => "dynamic-update-slice",
        Op::Tuple => "tuple",
        Op::While { .. } => "while",
        Op::Conditional(_) => "conditional",
        _ => {
            let mut attributes = Box::default();
            return Some((fill(instruction, &mut attributes)?, Some(attributes)));
        }
    };
    Some((bare, None))
}

/// Sets the attributes of an instruction that has some, and returns its opcode.
fn fill(instruction: &Instruction, proto: &mut HloInstructionProto) -> Option<&'static str> {
    let mut along = |opcode, axes: &[usize]| {
        proto.dimensions = to_i64s(axes);
        opcode
    };
    Some(match &instruction.op {
        Op::Iota(axis) => along("iota", &[*axis]),
        Op::Concatenate(axis) => along("concatenate", &[*axis]),
        Op::Broadcast(axes) => along("broadcast", axes),
        Op::Transpose(axes) => along("transpose", axes),
        Op::Reverse(axes) => along("reverse", axes),
        Op::Reduce(axes, _) => along("reduce", axes),
        Op::Constant(literal) => {
            proto.literal = Some(Box::new(literal_proto(literal)));
            "constant"
        }
        Op::Compare { direction, total_order } => {
            proto.comparison_direction = direction.name().to_owned();
            proto.comparison_type = if *total_order { "TOTALORDER" } else { "" }.to_owned();
            "compare"
        }
        Op::Slice(ranges) => {
            let range =
                |&[start, limit, stride]: &[i64; 3]| SliceDimensions { start, limit, stride };
            proto.slice_dimensions = ranges.iter().map(range).collect();
            "slice"
        }
        Op::Pad(padding) => {
            let dimensions = padding.iter().map(|each| PaddingConfigDimension {
                edge_padding_low: each.low,
                edge_padding_high: each.high,
                interior_padding: each.interior,
            });
            proto.padding_config = Some(PaddingConfig { dimensions: dimensions.collect() });
            "pad"
        }
        Op::DynamicSlice => {
            let Shape::Array(_, sizes) = &instruction.shape else { return None };
            proto.dynamic_slice_sizes = sizes.clone();
            "dynamic-slice"
        }
        Op::Element(index) => {
            proto.tuple_index = *index as i64;
            "get-tuple-element"
        }
        _ => return None,
    })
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
