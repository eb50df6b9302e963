//! XLA's messages: writes a module as an `HloModuleProto`, and prints one as text.

mod attributes;
mod axes;
mod text;
mod wire;

use prost::Message;
pub use text::to_text;
use tpubridge_proto::wire::field_header;
use tpubridge_proto::xla::hlo_input_output_alias_proto::AliasEntryProto;
use tpubridge_proto::xla::{self, LayoutProto, OpSharding, PrimitiveType, ShapeProto};

use crate::{Builder, ClosedComputation, Dtype, Instruction, Interface, Module, Operation, Shape};

const MODULE_COMPUTATIONS: u32 = 3;

impl Builder {
    /// [`Builder::finish`], and then [`Module::to_proto`].
    pub fn emit(&self, interface: &Interface) -> Result<Vec<u8>, String> {
        Ok(self.finish(interface)?.to_proto())
    }
}

impl Module<'_> {
    /// The serialized `HloModuleProto`.
    pub fn to_proto(&self) -> Vec<u8> {
        let (mut module, mut encoder) = (Vec::new(), wire::Encoder::default());
        let mut header = xla::HloComputationProto::default();
        for computation in &self.computations {
            let mut bytes = Vec::with_capacity(likely_size(computation, module.len()));
            for position in 0..computation.instructions.len() {
                encoder.append(self, computation, position, &mut bytes);
            }
            header = computation_header(computation);
            bytes.extend(header.encode_to_vec());
            field_header(MODULE_COMPUTATIONS, bytes.len(), &mut module);
            // The entry holds the weights of a frozen graph. They move in place, with no second copy.
            if bytes.len() > module.len() {
                bytes.splice(..0, module.drain(..));
                module = bytes;
            } else {
                module.extend(bytes);
            }
        }
        let entries = self.interface.aliases.iter().map(|&(result, param)| AliasEntryProto {
            output_shape_index: vec![result as i64],
            parameter_number: param as i64,
            parameter_shape_index: Vec::new(),
            kind: xla::Kind::MayAlias.into(),
        });
        let header = xla::HloModuleProto {
            name: self.interface.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"),
            entry_computation_name: header.name,
            entry_computation_id: header.id,
            host_program_shape: header.program_shape,
            input_output_alias: Some(xla::HloInputOutputAliasProto { entries: entries.collect() }),
            ..Default::default()
        };
        module.extend(header.encode_to_vec());
        module
    }
}

/// Generous, since growing the module copies it, while unused room costs only address space.
fn likely_size(computation: &ClosedComputation, written: usize) -> usize {
    const EACH: usize = 256;
    let size = |instruction: &Instruction| match &*instruction.operation {
        Operation::Constant(literal) => EACH + literal.bytes().len(),
        _ => EACH,
    };
    let rest = if computation.role == "main" { written + (1 << 16) } else { 0 };
    computation.instructions.iter().map(size).sum::<usize>() + rest
}

fn computation_header(computation: &ClosedComputation) -> xla::HloComputationProto {
    let parameters: Vec<_> = computation.parameters().map(|each| shape(&each.shape)).collect();
    xla::HloComputationProto {
        name: format!("{}.{}", computation.role, computation.id),
        id: computation.id,
        root_id: computation.instructions[computation.root].id,
        program_shape: Some(xla::ProgramShapeProto {
            parameter_names: (0..parameters.len()).map(|number| format!("p{number}")).collect(),
            parameters,
            result: Some(bounded_shape(computation, computation.root)),
        }),
        ..Default::default()
    }
}

/// The shape of an instruction, with the axes marked whose sizes are set at run time.
fn bounded_shape(computation: &ClosedComputation, position: usize) -> ShapeProto {
    let instruction = &computation.instructions[position];
    let mut operands = instruction.operands.iter().map(|&at| bounded_shape(computation, at));
    match *instruction.operation {
        Operation::Tuple => other_shape(PrimitiveType::Tuple, operands.collect()),
        Operation::SetDimensionSize(axis) => {
            let mut shape = operands.next().unwrap_or_default();
            shape.is_dynamic_dimension[axis] = true;
            shape
        }
        _ => shape(&instruction.shape),
    }
}

fn shape(own: &Shape) -> ShapeProto {
    match own {
        Shape::Array(dtype, dims) => array_shape(*dtype, dims),
        Shape::Tuple(items) => other_shape(PrimitiveType::Tuple, items.iter().map(shape).collect()),
        Shape::Token => other_shape(PrimitiveType::Token, Vec::new()),
    }
}

/// With the row-major layout. The compiler chooses the real one.
fn array_shape(dtype: Dtype, dims: &[i64]) -> ShapeProto {
    let minor_to_major = (0..dims.len() as i64).rev().collect();
    ShapeProto {
        element_type: dtype.to_xla(),
        dimensions: dims.to_vec(),
        is_dynamic_dimension: vec![false; dims.len()],
        layout: Some(LayoutProto { minor_to_major, ..LayoutProto::default() }),
        tuple_shapes: Vec::new(),
    }
}

/// An array, or a tuple of them, with the axes of each in the given order from minor to major.
fn laid_out(mut shape: ShapeProto, layouts: &[Vec<i64>]) -> ShapeProto {
    let items = shape.tuple_shapes.iter_mut().map(|item| &mut item.layout);
    for (layout, order) in items.chain([&mut shape.layout]).zip(layouts) {
        layout.iter_mut().for_each(|layout| layout.minor_to_major.clone_from(order));
    }
    shape
}

fn other_shape(kind: PrimitiveType, tuple_shapes: Vec<ShapeProto>) -> ShapeProto {
    ShapeProto { element_type: kind.into(), tuple_shapes, ..ShapeProto::default() }
}

pub(crate) fn tuple_sharding(tuple_shardings: Vec<OpSharding>) -> OpSharding {
    let r#type = xla::op_sharding::Type::Tuple.into();
    OpSharding { r#type, tuple_shardings, ..OpSharding::default() }
}
