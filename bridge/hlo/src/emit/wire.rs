//! Encodes instructions. `HloInstructionProto` has dozens of fields, which take far longer to fill
//! and visit than the few that most instructions set, so those few are written by hand.

use std::fmt::Write;

use prost::Message;
use prost::encoding::{encoded_len_varint, int64, message};
use rustc_hash::FxHashMap;
use tpubridge_proto::wire::field_header;
use tpubridge_proto::xla::{HloInstructionProto, ShapeProto};

use crate::{Origin, Shape};

const COMPUTATION_INSTRUCTIONS: u32 = 2;
const NAME: u32 = 1;
const OPCODE: u32 = 2;
const SHAPE: u32 = 3;
const METADATA: u32 = 7;
const ID: u32 = 35;
const OPERAND_IDS: u32 = 36;
const METADATA_OP_TYPE: u32 = 1;
const METADATA_OP_NAME: u32 = 2;

/// An instruction's shape, in either form.
#[derive(Clone, Copy)]
pub enum ShapeOf<'b, 'p> {
    Value(&'b Shape),
    Proto(&'p ShapeProto),
}

pub struct Fields<'b, 'f> {
    pub opcode: &'f str,
    pub shape: ShapeOf<'b, 'f>,
    pub operands: &'f [i64],
    pub origin: Option<&'f Origin>,
    /// Any others. Its name, shape, id and operands are unset.
    pub attributes: Option<&'f HloInstructionProto>,
}

#[derive(Default)]
pub struct Encoder<'b> {
    /// A module has few shapes, so each is encoded once.
    shapes: FxHashMap<&'b Shape, Vec<u8>>,
    name: String,
    instruction: Vec<u8>,
}

impl<'b> Encoder<'b> {
    /// Appends an instruction to a serialized `HloComputationProto`.
    pub fn append(&mut self, id: i64, fields: Fields<'b, '_>, computation: &mut Vec<u8>) {
        let out = &mut self.instruction;
        out.clear();
        self.name.clear();
        _ = write!(self.name, "{}.{id}", fields.opcode);
        text(NAME, &self.name, out);
        if fields.attributes.is_none_or(|attributes| attributes.opcode.is_empty()) {
            text(OPCODE, fields.opcode, out);
        }
        match fields.shape {
            ShapeOf::Proto(shape) => message::encode(SHAPE, shape, out),
            ShapeOf::Value(shape) => {
                let encode = || shape.to_proto().encode_to_vec();
                delimited(SHAPE, self.shapes.entry(shape).or_insert_with(encode), out);
            }
        }
        if let Some(Origin { name, op }) = fields.origin {
            let length = |text: &str| 1 + encoded_len_varint(text.len() as u64) + text.len();
            field_header(METADATA, length(op) + length(name), out);
            text(METADATA_OP_TYPE, op, out);
            text(METADATA_OP_NAME, name, out);
        }
        int64::encode(ID, &id, out);
        int64::encode_packed(OPERAND_IDS, fields.operands, out);
        // A literal may be huge, so it goes straight to its place.
        let (large, small) = match fields.attributes {
            Some(attributes) if attributes.literal.is_some() => (Some(attributes), None),
            attributes => (None, attributes),
        };
        small.inspect(|attributes| attributes.encode_raw(out));
        field_header(
            COMPUTATION_INSTRUCTIONS,
            out.len() + large.map_or(0, Message::encoded_len),
            computation,
        );
        computation.extend_from_slice(out);
        large.inspect(|attributes| attributes.encode_raw(computation));
    }
}

fn text(field: u32, value: &str, out: &mut Vec<u8>) {
    delimited(field, value.as_bytes(), out);
}

fn delimited(field: u32, value: &[u8], out: &mut Vec<u8>) {
    field_header(field, value.len(), out);
    out.extend_from_slice(value);
}

#[cfg(test)]
mod tests {
    use tpubridge_proto::xla::{HloComputationProto, OpMetadata};

    use super::*;
    use crate::Dtype;

    #[test]
    fn the_fields_written_by_hand_are_the_schemas() {
        let (shape, origin) =
            (Shape::array(Dtype::F32, &[2, 3]), Origin { name: "n".repeat(200), op: "Op".into() });
        let attributes = HloInstructionProto { dimensions: vec![1, 0], ..Default::default() };
        let fields = Fields {
            opcode: "transpose",
            shape: ShapeOf::Value(&shape),
            operands: &[300],
            origin: Some(&origin),
            attributes: Some(&attributes),
        };
        let mut bytes = Vec::new();
        Encoder::default().append(301, fields, &mut bytes);
        let wanted = HloInstructionProto {
            name: "transpose.301".into(),
            opcode: "transpose".into(),
            shape: Some(shape.to_proto()),
            metadata: Some(OpMetadata { op_type: origin.op, op_name: origin.name }),
            id: 301,
            operand_ids: vec![300],
            ..attributes
        };
        assert_eq!(HloComputationProto::decode(&bytes[..]).unwrap().instructions, [wanted]);
    }
}
