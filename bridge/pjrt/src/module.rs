//! What an HLO module tells of memory: its largest tensors and, once it is optimized, its layouts.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::ptr;

use prost::{Message, bytes::Bytes};
use tpubridge_proto::v1;
use tpubridge_proto::v1::buffer::Origin;
use tpubridge_proto::xla::{HloComputationProto, HloInstructionProto, HloModuleProto, ShapeProto};

use crate::shape::{arrays, notation, padded_bytes, unpadded_bytes};

const BUFFERS_LISTED: usize = 20;

/// `xla.HloModuleProtoWithConfig`, without its config.
#[derive(Message)]
struct ModuleWithConfig {
    #[prost(message, optional, tag = "1")]
    module: Option<HloModuleProto>,
}

pub struct Module(pub HloModuleProto);

impl Module {
    /// The cluster's own HLO; an empty module if that is damaged.
    pub fn lowered(cluster: &v1::Cluster) -> Module {
        Module(HloModuleProto::decode(cluster.hlo.clone()).unwrap_or_default())
    }

    pub fn optimized((format, code): (String, Vec<u8>)) -> Option<Module> {
        let code = Bytes::from(code);
        match format.as_str() {
            "hlo" => HloModuleProto::decode(code).ok().map(Module),
            "hlo_with_config" => ModuleWithConfig::decode(code).ok()?.module.map(Module),
            _ => None,
        }
    }

    fn arguments(&self) -> impl Iterator<Item = &ShapeProto> {
        self.0.host_program_shape.iter().flat_map(|each| &each.parameters).flat_map(arrays)
    }

    /// The layouts of the arguments and of the outputs.
    pub fn layouts(&self) -> (Vec<String>, Vec<String>) {
        let outputs =
            self.0.host_program_shape.iter().flat_map(|each| &each.result).flat_map(arrays);
        (self.arguments().map(notation).collect(), outputs.map(notation).collect())
    }

    pub fn argument_sizes(&self) -> Vec<i64> {
        self.arguments().map(padded_bytes).collect()
    }

    pub fn custom_calls(&self) -> usize {
        let instructions = self.0.computations.iter().flat_map(|each| &each.instructions);
        instructions.filter(|each| each.opcode == "custom-call").count()
    }

    /// The largest tensors, traced to the arguments and instructions of the `lowered` module.
    pub fn largest_buffers(&self, lowered: &Module) -> Vec<v1::Buffer> {
        let entry = EntryComputation::of(&self.0);
        let updates = entry.updates(&self.0);
        let mut tensors: Vec<_> =
            tensors(&self.0).filter(|each| !updates.contains(&ptr::from_ref(each.shape))).collect();
        tensors.sort_by_cached_key(|each| Reverse(padded_bytes(each.shape)));
        tensors.truncate(BUFFERS_LISTED);

        // A node's last instruction is the one that gives its value.
        let ids: HashMap<&str, i64> = (lowered.0.computations.iter())
            .flat_map(|computation| &computation.instructions)
            .filter_map(|instruction| Some((node_name(instruction)?, instruction.id)))
            .collect();
        let buffer = |Tensor { argument, instruction, shape }| {
            let original = entry.original(instruction);
            let origin = match argument.or_else(|| entry.argument(original)) {
                Some(position) => Some(Origin::Argument(position as i32)),
                None => {
                    node_name(original).and_then(|n| find_id(&ids, n)).map(Origin::InstructionId)
                }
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
struct EntryComputation<'a> {
    instructions: HashMap<u32, &'a HloInstructionProto>,
    root: u32,
}

impl<'a> EntryComputation<'a> {
    fn of(module: &'a HloModuleProto) -> EntryComputation<'a> {
        let entry = module.computations.iter().find(|each| each.id == module.entry_computation_id);
        let instructions = entry.iter().flat_map(|entry| &entry.instructions);
        EntryComputation {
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

    /// The position of the argument that `instruction` is, in a tuple or not.
    fn argument(&self, instruction: &HloInstructionProto) -> Option<usize> {
        let is_parameter = |each: &HloInstructionProto| each.opcode == "parameter";
        if !self.holds(instruction) {
            return None;
        }
        let is_element = instruction.opcode == "get-tuple-element"
            && self.operand(instruction, 0).is_some_and(is_parameter);
        let position = instruction.parameter_number + instruction.tuple_index;
        (is_element || is_parameter(instruction)).then_some(position as usize)
    }

    /// What a copy that the compiler added is a copy of.
    fn original(&self, mut instruction: &'a HloInstructionProto) -> &'a HloInstructionProto {
        const COPIES: [&str; 5] =
            ["copy", "copy-start", "copy-done", "bitcast", "get-tuple-element"];
        while node_name(instruction).is_none()
            && COPIES.contains(&instruction.opcode.as_str())
            && self.holds(instruction)
            && self.argument(instruction).is_none()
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

pub fn site(instruction: &HloInstructionProto) -> Option<v1::NodeSite> {
    let (name, op) = (node_name(instruction)?.to_owned(), instruction.metadata.clone()?.op_type);
    Some(v1::NodeSite { name, op, ..Default::default() })
}

/// XLA joins the names of merged instructions with `;`, and puts `caller/` before inlined ones.
fn find_id(ids: &HashMap<&str, i64>, name: &str) -> Option<i64> {
    let name = name.split(';').next()?;
    let starts = [0].into_iter().chain(name.match_indices('/').map(|(slash, _)| slash + 1));
    starts.filter_map(|start| ids.get(&name[start..]).copied()).next()
}

/// An array that has main memory of its own.
pub struct Tensor<'a> {
    /// Its position, if it is an argument.
    pub argument: Option<usize>,
    pub instruction: &'a HloInstructionProto,
    pub shape: &'a ShapeProto,
}

pub fn tensors(module: &HloModuleProto) -> impl Iterator<Item = Tensor<'_>> {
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
            // A tuple of arguments is parameter 0.
            let positions = instruction.parameter_number as usize..;
            instruction.shape.iter().flat_map(arrays).zip(positions).map(move |(shape, at)| {
                Tensor { argument: is_argument.then_some(at), instruction, shape }
            })
        })
        .filter(|each| each.shape.layout.as_ref().is_none_or(|layout| layout.memory_space == 0))
}
