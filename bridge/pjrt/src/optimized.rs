//! What the optimized program tells: the layouts that the compiler chose, and the largest tensors.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    fmt::Write,
    ptr,
};

use prost::{Message, bytes::Bytes};
use tpubridge_proto::{
    v1::{self, buffer::Origin},
    xla::{HloComputationProto, HloInstructionProto, HloModuleProto, PrimitiveType, ShapeProto},
};
use tpubridge_tensor::Dtype;

const BUFFERS_LISTED: usize = 20;

/// `xla.HloModuleProtoWithConfig`, without its config.
#[derive(Message)]
struct ModuleWithConfig {
    #[prost(message, optional, tag = "1")]
    module: Option<HloModuleProto>,
}

pub struct Module(HloModuleProto);

impl Module {
    pub fn decode((format, code): (String, Vec<u8>)) -> Option<Module> {
        let code = Bytes::from(code);
        match format.as_str() {
            "hlo" => HloModuleProto::decode(code).ok().map(Module),
            "hlo_with_config" => ModuleWithConfig::decode(code).ok()?.module.map(Module),
            _ => None,
        }
    }

    /// The layouts of the parameters and of the outputs.
    pub fn layouts(&self) -> (Vec<String>, Vec<String>) {
        let Some(signature) = &self.0.host_program_shape else { return Default::default() };
        let outputs = signature.result.iter().flat_map(arrays);
        (signature.parameters.iter().map(notation).collect(), outputs.map(notation).collect())
    }

    pub fn argument_sizes(&self) -> Vec<i64> {
        self.0
            .host_program_shape
            .iter()
            .flat_map(|each| &each.parameters)
            .map(padded_bytes)
            .collect()
    }

    pub fn custom_calls(&self) -> usize {
        let instructions = self.0.computations.iter().flat_map(|each| &each.instructions);
        instructions.filter(|each| each.opcode == "custom-call").count()
    }

    pub fn largest_buffers(&self, cluster: &v1::Cluster) -> Vec<v1::Buffer> {
        let entry = Entry::of(&self.0);
        let updates = entry.updates(&self.0);
        let mut tensors: Vec<_> = tensors(&self.0)
            .filter(|&(_, _, shape)| !updates.contains(&ptr::from_ref(shape)))
            .collect();
        tensors.sort_by_cached_key(|(_, _, shape)| Reverse(padded_bytes(shape)));
        tensors.truncate(BUFFERS_LISTED);

        let source = HloModuleProto::decode(cluster.hlo.clone()).unwrap_or_default();
        // A node's last instruction is the one that gives its value.
        let ids: HashMap<&str, i64> = (source.computations.iter())
            .flat_map(|computation| &computation.instructions)
            .filter_map(|instruction| Some((node_name(instruction)?, instruction.id)))
            .collect();
        let buffer = |(is_argument, instruction, shape): (bool, &HloInstructionProto, _)| {
            let original = entry.original(instruction);
            let origin = if is_argument || entry.holds(original) && original.opcode == "parameter" {
                Some(Origin::Argument(original.parameter_number as i32))
            } else {
                node_name(original).and_then(|name| find_id(&ids, name)).map(Origin::InstructionId)
            };
            v1::Buffer {
                layout: notation(shape),
                bytes: padded_bytes(shape),
                unpadded_bytes: unpadded_bytes(shape),
                origin,
            }
        };
        tensors.into_iter().map(buffer).collect()
    }
}

/// The instructions of the entry computation. Later builds of XLA put the computation in the high
/// half of an id, so only the low half is the key.
struct Entry<'a> {
    instructions: HashMap<u32, &'a HloInstructionProto>,
    root: u32,
}

impl<'a> Entry<'a> {
    fn of(module: &'a HloModuleProto) -> Entry<'a> {
        let entry = module.computations.iter().find(|each| each.id == module.entry_computation_id);
        let instructions = entry.iter().flat_map(|entry| &entry.instructions);
        Entry {
            instructions: instructions.map(|each| (each.id as u32, each)).collect(),
            root: entry.map_or(0, |entry| entry.root_id as u32),
        }
    }

    fn holds(&self, instruction: &HloInstructionProto) -> bool {
        self.instructions
            .get(&(instruction.id as u32))
            .is_some_and(|&own| ptr::eq(own, instruction))
    }

    fn operand(
        &self,
        of: &HloInstructionProto,
        position: usize,
    ) -> Option<&'a HloInstructionProto> {
        self.instructions.get(&(*of.operand_ids.get(position)? as u32)).copied()
    }

    /// The arrays that hold the new values of arguments, and so have no memory of their own.
    fn updates(&self, module: &HloModuleProto) -> HashSet<*const ShapeProto> {
        let array = |output: &[i64]| {
            let root = self.instructions.get(&self.root).filter(|root| root.opcode == "tuple")?;
            let mut value = self.operand(root, *output.first()? as usize)?;
            while value.opcode == "bitcast" {
                value = self.operand(value, 0)?;
            }
            if value.opcode != "get-tuple-element" {
                return value.shape.as_ref();
            }
            self.operand(value, 0)?.shape.as_ref()?.tuple_shapes.get(value.tuple_index as usize)
        };
        let aliases = module.input_output_alias.iter().flat_map(|each| &each.entries);
        aliases.filter_map(|alias| array(&alias.output_shape_index)).map(ptr::from_ref).collect()
    }

    /// What a copy that the compiler added is a copy of.
    fn original(&self, mut instruction: &'a HloInstructionProto) -> &'a HloInstructionProto {
        const COPIES: [&str; 5] =
            ["copy", "copy-start", "copy-done", "bitcast", "get-tuple-element"];
        while node_name(instruction).is_none()
            && COPIES.contains(&instruction.opcode.as_str())
            && self.holds(instruction)
            && let Some(source) = self.operand(instruction, 0)
        {
            instruction = source;
        }
        instruction
    }
}

pub fn node_name(instruction: &HloInstructionProto) -> Option<&str> {
    Some(instruction.metadata.as_ref()?.op_name.as_str()).filter(|name| !name.is_empty())
}

/// XLA joins the names of merged instructions with `;`, and puts `caller/` before inlined ones.
fn find_id(ids: &HashMap<&str, i64>, name: &str) -> Option<i64> {
    let name = name.split(';').next()?;
    let starts = [0].into_iter().chain(name.match_indices('/').map(|(slash, _)| slash + 1));
    starts.filter_map(|start| ids.get(&name[start..]).copied()).next()
}

/// Each array that has main memory of its own, with its instruction and whether it is an argument.
pub fn tensors(
    module: &HloModuleProto,
) -> impl Iterator<Item = (bool, &HloInstructionProto, &ShapeProto)> {
    const CONTROL_FLOW: [&str; 3] = ["while", "conditional", "call"];
    const VIEWS: [&str; 6] =
        ["parameter", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "add-dependency"];
    // The values inside fusions and reducers live in registers.
    let bodies: HashSet<i64> = (module.computations.iter())
        .flat_map(|computation| &computation.instructions)
        .filter(|instruction| CONTROL_FLOW.contains(&instruction.opcode.as_str()))
        .flat_map(|instruction| instruction.called_computation_ids.iter().copied())
        .collect();
    let is_entry =
        |computation: &HloComputationProto| computation.id == module.entry_computation_id;
    (module.computations.iter())
        .filter(move |computation| is_entry(computation) || bodies.contains(&computation.id))
        .flat_map(move |computation| {
            computation.instructions.iter().map(move |each| (is_entry(computation), each))
        })
        .filter_map(|(in_entry, instruction)| {
            let opcode = instruction.opcode.as_str();
            let is_argument = in_entry && opcode == "parameter";
            let shares = VIEWS.contains(&opcode)
                || CONTROL_FLOW.contains(&opcode)
                || opcode.ends_with("-start");
            (is_argument || !shares).then_some((is_argument, instruction))
        })
        .flat_map(|(is_argument, instruction)| {
            let shapes = instruction.shape.iter().flat_map(arrays);
            shapes.map(move |shape| (is_argument, instruction, shape))
        })
        .filter(|(_, _, shape)| shape.layout.as_ref().is_none_or(|layout| layout.memory_space == 0))
}

/// The leaves of a shape.
fn arrays(shape: &ShapeProto) -> Vec<&ShapeProto> {
    match shape.element_type() {
        PrimitiveType::Tuple => shape.tuple_shapes.iter().flat_map(arrays).collect(),
        _ => vec![shape],
    }
}

fn join(numbers: &[i64]) -> String {
    numbers.iter().map(i64::to_string).collect::<Vec<_>>().join(",")
}

/// XLA's notation, such as `bf16[4,3]{0,1:T(4,128)(2,1)}`.
pub fn notation(shape: &ShapeProto) -> String {
    let dtype = shape.element_type().as_str_name().to_lowercase();
    let mut text = format!("{dtype}[{}]", join(&shape.dimensions));
    let Some(layout) = &shape.layout else { return text };
    let mut details = String::new();
    for (index, tile) in layout.tiles.iter().enumerate() {
        let _ =
            write!(details, "{}({})", if index == 0 { "T" } else { "" }, join(&tile.dimensions));
    }
    for (letter, number) in [('E', layout.element_size_in_bits), ('S', layout.memory_space)] {
        if number != 0 {
            let _ = write!(details, "{letter}({number})");
        }
    }
    if !details.is_empty() || !layout.minor_to_major.is_empty() {
        let colon = if details.is_empty() { "" } else { ":" };
        let _ = write!(text, "{{{}{colon}{details}}}", join(&layout.minor_to_major));
    }
    text
}

fn bytes(shape: &ShapeProto, dims: &[i64]) -> i64 {
    let bits = match &shape.layout {
        Some(layout) if layout.element_size_in_bits > 0 => layout.element_size_in_bits,
        _ => Dtype::from_xla(shape.element_type()).map_or(0, |dtype| dtype.bits().into()),
    };
    dims.iter().copied().fold(bits, i64::saturating_mul) / 8
}

pub fn unpadded_bytes(shape: &ShapeProto) -> i64 {
    bytes(shape, &shape.dimensions)
}

/// A tile splits the most minor dimensions, rounding them up: `[4,3]{1,0:T(8,128)}` is stored as
/// `[1,1,8,128]`. The next tile splits that result.
fn padded_bytes(shape: &ShapeProto) -> i64 {
    let Some(layout) = &shape.layout else { return unpadded_bytes(shape) };
    let major_to_minor = layout.minor_to_major.iter().rev();
    let mut dims: Vec<i64> =
        major_to_minor.filter_map(|&axis| shape.dimensions.get(axis as usize).copied()).collect();
    for tile in &layout.tiles {
        let tile: Vec<i64> = tile.dimensions.iter().map(|&size| size.max(1)).collect();
        while dims.len() < tile.len() {
            dims.insert(0, 1);
        }
        for (size, step) in dims.iter_mut().rev().zip(tile.iter().rev()) {
            *size = (*size + step - 1) / step;
        }
        dims.extend(tile);
    }
    bytes(shape, &dims)
}
