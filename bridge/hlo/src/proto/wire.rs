//! Encodes instructions. `HloInstructionProto` has dozens of fields, which take far longer to fill
//! and visit than the few that most instructions set, so those few are written by hand.

use prost::Message;
use prost::encoding::{encoded_len_varint, int64, message};
use rustc_hash::FxHashMap;
use tpubridge_proto::wire::field_header;
use tpubridge_proto::xla::{OpMetadata, ParameterReplication};

use super::attributes::{Rare, opcode_leads, spell};
use super::{array_shape, bounded_shape, laid_out, shape};
use crate::{ClosedComputation, Dtype, Literal, Module, Operation, Origin, Shape};

const COMPUTATION_INSTRUCTIONS: u32 = 2;
const NAME: u32 = 1;
const OPCODE: u32 = 2;
const SHAPE: u32 = 3;
const METADATA: u32 = 7;
const LITERAL: u32 = 8;
const ID: u32 = 35;
const OPERAND_IDS: u32 = 36;
const METADATA_OP_TYPE: u32 = 1;
const METADATA_OP_NAME: u32 = 2;
const LITERAL_SHAPE: u32 = 1;

#[derive(Default)]
pub struct Encoder<'m> {
    /// A module has few shapes, so each is encoded once.
    shapes: FxHashMap<&'m Shape, Vec<u8>>,
    name: String,
    operands: Vec<i64>,
    instruction: Vec<u8>,
}

impl<'m> Encoder<'m> {
    /// Appends the instruction at `position` to the serialized `HloComputationProto` in `bytes`.
    pub fn append(
        &mut self,
        module: &Module,
        computation: &'m ClosedComputation,
        position: usize,
        bytes: &mut Vec<u8>,
    ) {
        let (all, out, mut rare) =
            (&computation.instructions, &mut self.instruction, Rare::default());
        let (instruction, is_entry) = (&all[position], computation.role == "main");
        let (operation, opcode) = (&*instruction.operation, spell(instruction, all, &mut rare));
        out.clear();
        self.name.clear();
        self.name.extend([opcode, ".", itoa::Buffer::new().format(instruction.id)]);
        text(NAME, &self.name, out);
        match opcode_leads(operation) {
            true => text(OPCODE, opcode, out),
            false => rare.set().opcode = opcode.to_owned(),
        }
        if is_entry && instruction.origin.is_none() {
            message::encode(SHAPE, &bounded_shape(computation, position), out);
        } else if let Operation::CustomCall(call) = operation
            && let Some(layouts) = &call.layouts
        {
            message::encode(SHAPE, &laid_out(shape(&instruction.shape), &layouts.results), out);
        } else {
            let encode = || shape(&instruction.shape).encode_to_vec();
            delimited(SHAPE, self.shapes.entry(&instruction.shape).or_insert_with(encode), out);
        }
        if let Operation::Parameter = operation {
            let proto = rare.set();
            proto.parameter_number = position as i64;
            proto.metadata = (instruction.origin)
                .map(|own| OpMetadata { op_type: own.op.clone(), op_name: own.name.clone() });
            let same = is_entry && module.interface.params[position].same_on_all_replicas;
            proto.parameter_replication =
                same.then(|| ParameterReplication { replicated_at_leaf_buffers: vec![true] });
        } else if let Some(Origin { name, op }) = instruction.origin {
            let length = |text: &str| 1 + encoded_len_varint(text.len() as u64) + text.len();
            field_header(METADATA, length(op) + length(name), out);
            text(METADATA_OP_TYPE, op, out);
            text(METADATA_OP_NAME, name, out);
        }
        int64::encode(ID, &instruction.id, out);
        self.operands.clear();
        self.operands.extend(instruction.operands.iter().map(|&at| all[at].id));
        int64::encode_packed(OPERAND_IDS, &self.operands, out);

        for &called in &instruction.called {
            rare.set().called_computation_ids.push(module.computations[called].id);
        }
        if let Some(sharding) = &instruction.sharding {
            rare.set().sharding = Some((**sharding).clone());
        }
        rare.0.inspect(|proto| proto.encode_raw(out));
        // A literal may be huge, so it goes straight to its place.
        let values =
            if let Operation::Constant(value) = operation { literal(value, out) } else { &[] };
        field_header(COMPUTATION_INSTRUCTIONS, out.len() + values.len(), bytes);
        bytes.extend_from_slice(out);
        bytes.extend_from_slice(values);
    }
}

/// Writes the start of the field, and returns the bytes that must follow it.
fn literal<'l>(literal: &'l Literal, out: &mut Vec<u8>) -> &'l [u8] {
    let (field, mut start, mut rest) = (literal.dtype().literal_field(), Vec::new(), &[][..]);
    message::encode(LITERAL_SHAPE, &array_shape(literal.dtype(), literal.dims()), &mut start);
    match literal.dtype() {
        _ if literal.is_empty() => {}
        Dtype::Pred | Dtype::S32 | Dtype::S64 | Dtype::U32 | Dtype::U64 => {
            // As varints, all of these are their values' low 64 bits.
            let whole: Vec<i64> = literal.iter().map(|value| value.to_i128() as i64).collect();
            int64::encode_packed(field, &whole, &mut start);
        }
        _ => {
            rest = literal.bytes();
            field_header(field, rest.len(), &mut start);
        }
    }
    field_header(LITERAL, start.len() + rest.len(), out);
    out.extend(start);
    rest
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
    use tpubridge_proto::xla::{HloInstructionProto, HloModuleProto, LiteralProto};

    use super::*;
    use crate::{Builder, Interface};

    #[test]
    fn the_fields_written_by_hand_are_the_schemas() {
        let (hlo, name) = (Builder::new(), "n".repeat(200));
        let x = hlo.on_behalf_of(&name, "Op", || hlo.vector(Dtype::S32, [-1, 300]).reverse(&[0]));
        let bytes = hlo.emit(&Interface { results: vec![x.id()], ..Interface::default() }).unwrap();
        let written = &HloModuleProto::decode(&bytes[..]).unwrap().computations[0].instructions;
        let shape = Some(shape(x.shape()));
        let values =
            LiteralProto { shape: shape.clone(), s32s: vec![-1, 300], ..Default::default() };
        assert_eq!(written[0].literal, Some(Box::new(values)));
        let wanted = HloInstructionProto {
            name: "reverse.2".into(),
            opcode: "reverse".into(),
            shape,
            metadata: Some(OpMetadata { op_type: "Op".into(), op_name: name }),
            id: 2,
            operand_ids: vec![1],
            dimensions: vec![0],
            ..Default::default()
        };
        assert_eq!(written[1], wanted);
    }
}
