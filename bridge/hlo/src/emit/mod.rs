//! Writes a builder's live instructions as a serialized `HloModuleProto`.
//!
//! HLO computations are closed, so the outer values that a loop or branch uses become extra
//! elements of its tuple here. Ids follow the order of writing, which makes the bytes a function
//! of the program alone.

use prost::Message;
use rustc_hash::FxHashMap;
use tpubridge_proto::wire::field_header;
use tpubridge_proto::xla::hlo_input_output_alias_proto::AliasEntryProto;
use tpubridge_proto::xla::{self, HloInstructionProto, OpSharding, ShapeProto};

use crate::instruction::Op;
use crate::{Builder, Computation, Id, Region};

mod attributes;
mod liveness;
mod wire;

use liveness::Liveness;
use wire::{Encoder, Fields, ShapeOf};

/// The boundary of a module.
#[derive(Default)]
pub struct Entry {
    pub name: String,
    pub params: Vec<Parameter>,
    /// They are returned as a tuple.
    pub results: Vec<Id>,
    /// One for each result, or none.
    pub result_shardings: Vec<OpSharding>,
    /// Results with a run-time size: the result's position, the axis, and the `s32` size.
    pub dynamic_sizes: Vec<(usize, usize, Id)>,
    /// Results that reuse a parameter's buffer: the result's position, and the parameter's.
    pub aliases: Vec<(usize, usize)>,
    /// Instructions to keep although no result needs them.
    pub effects: Vec<Id>,
}

pub struct Parameter {
    /// Usually a parameter. Any other instruction is cut off from its operands.
    pub value: Id,
    pub sharding: Option<OpSharding>,
    pub same_on_all_replicas: bool,
}

impl From<Id> for Parameter {
    fn from(value: Id) -> Parameter {
        Parameter { value, sharding: None, same_on_all_replicas: false }
    }
}

impl Builder {
    /// The serialized `HloModuleProto`. An error is a fault of the caller's.
    pub fn emit(&self, entry: &Entry) -> Result<Vec<u8>, String> {
        let sizes = self.distinct_sizes(entry);
        let mut writer = Writer {
            live: self.liveness(),
            next_id: 0,
            written: FxHashMap::default(),
            encoder: Encoder::default(),
            module: Vec::new(),
        };
        let (entry_computation_id, program_shape) = writer.entry(entry, &sizes)?;
        let entries = entry.aliases.iter().map(|&(result, param)| AliasEntryProto {
            output_shape_index: vec![result as i64],
            parameter_number: param as i64,
            parameter_shape_index: Vec::new(),
            kind: xla::Kind::MayAlias.into(),
        });
        let header = xla::HloModuleProto {
            name: entry
                .name
                .chars()
                .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })
                .collect(),
            entry_computation_name: format!("main.{entry_computation_id}"),
            entry_computation_id,
            host_program_shape: Some(program_shape),
            input_output_alias: Some(xla::HloInputOutputAliasProto { entries: entries.collect() }),
            ..Default::default()
        };
        writer.module.extend(header.encode_to_vec());
        Ok(writer.module)
    }

    /// The values of `entry.dynamic_sizes`, each in a form that XLA can't merge with another's.
    /// Its CPU backend copies a result that occurs twice, and the copy loses its run-time sizes.
    fn distinct_sizes(&self, entry: &Entry) -> Vec<Id> {
        let distinct = |&(position, axis, size): &(usize, usize, Id)| {
            let beyond = self.tensor(entry.results[position]).dim(axis) + 1 + position as i64;
            (self.tensor(size) % beyond.min(i32::MAX.into())).id()
        };
        entry.dynamic_sizes.iter().map(distinct).collect()
    }
}

/// An instruction that has been written.
#[derive(Clone)]
struct Written {
    id: i64,
    shape: ShapeProto,
}

/// A computation while it is written.
#[derive(Default)]
struct Draft {
    bytes: Vec<u8>,
    ids: FxHashMap<Id, i64>,
    params: Vec<ShapeProto>,
}

struct Writer<'b> {
    live: Liveness<'b>,
    next_id: i64,
    /// Reducers are shared by their users.
    written: FxHashMap<Computation, i64>,
    encoder: Encoder<'b>,
    module: Vec<u8>,
}

const MODULE_COMPUTATIONS: u32 = 3;

impl<'b> Writer<'b> {
    fn entry(
        &mut self,
        entry: &Entry,
        sizes: &[Id],
    ) -> Result<(i64, xla::ProgramShapeProto), String> {
        let mut draft = Draft::default();
        for param in &entry.params {
            let replicated = xla::ParameterReplication { replicated_at_leaf_buffers: vec![true] };
            let attributes = HloInstructionProto {
                sharding: param.sharding.clone(),
                parameter_replication: param.same_on_all_replicas.then_some(replicated),
                metadata: self.metadata(param.value),
                ..Default::default()
            };
            let shape = self.shape(param.value);
            let id = self.parameter(&mut draft, attributes, shape);
            draft.ids.insert(self.live.real(param.value), id);
        }

        let roots: Vec<Id> =
            entry.results.iter().chain(&entry.effects).chain(sizes).copied().collect();
        let contents = self.live.walk(Region::ENTRY, &roots, &|id| draft.ids.contains_key(&id));
        draft.ids.reserve(contents.own.len());
        draft.bytes.reserve(self.likely_size(&contents.own));
        self.instructions(&mut draft, &contents.own)?;

        let mut results = self.lookup(&draft, &entry.results)?;
        for (&(position, axis, _), &size) in entry.dynamic_sizes.iter().zip(sizes) {
            let Written { id, mut shape } = results[position].clone();
            shape.is_dynamic_dimension[axis] = true;
            let attributes =
                HloInstructionProto { dimensions: vec![axis as i64], ..Default::default() };
            let operands = [id, self.id(&draft, size)?];
            let id = self.put(&mut draft, "set-dimension-size", &attributes, &shape, &operands);
            results[position] = Written { id, shape };
        }
        let sharding = (!entry.result_shardings.is_empty()).then(|| OpSharding {
            r#type: xla::op_sharding::Type::Tuple.into(),
            tuple_shardings: entry.result_shardings.clone(),
            ..Default::default()
        });
        let root = self.tuple(&mut draft, results, sharding);
        Ok(self.finish(draft, "main", root))
    }

    /// Generous, since growing the module copies it, while unused room costs only address space.
    fn likely_size(&self, instructions: &[Id]) -> usize {
        const EACH: usize = 256;
        let size = |&id: &Id| match &self.live.builder.get(id).op {
            Op::Constant(literal) => EACH + literal.bytes().len(),
            _ => EACH,
        };
        self.module.len() + instructions.iter().map(size).sum::<usize>() + (1 << 16)
    }

    /// A function of scalars: a parameter for each, and a tuple only of several results.
    fn function(&mut self, computation: Computation) -> Result<i64, String> {
        if let Some(&id) = self.written.get(&computation) {
            return Ok(id);
        }
        let (body, mut draft) = (self.live.builder.body(computation), Draft::default());
        for &param in &body.params {
            let id = self.parameter(&mut draft, Default::default(), self.shape(param));
            draft.ids.insert(param, id);
        }
        let id =
            self.complete(draft, "function", computation, &body.results, body.results.len() != 1)?;
        self.written.insert(computation, id);
        Ok(id)
    }

    /// A loop's condition or body, or a branch: one tuple parameter that holds `state`.
    fn over_tuple(
        &mut self,
        name: &str,
        computation: Computation,
        outer: &[Id],
        results: &[Id],
    ) -> Result<i64, String> {
        let state = [&self.live.builder.body(computation).params[..], outer].concat();
        let shapes: Vec<ShapeProto> = state.iter().map(|&id| self.shape(id)).collect();
        let mut draft = Draft::default();
        let tuple = self.parameter(&mut draft, Default::default(), tuple_shape(shapes.clone()));
        for (index, (value, shape)) in state.into_iter().zip(shapes).enumerate() {
            let attributes =
                HloInstructionProto { tuple_index: index as i64, ..Default::default() };
            let id = self.put(&mut draft, "get-tuple-element", &attributes, &shape, &[tuple]);
            draft.ids.insert(value, id);
        }
        self.complete(draft, name, computation, results, name != "condition")
    }

    fn complete(
        &mut self,
        mut draft: Draft,
        name: &str,
        computation: Computation,
        results: &[Id],
        as_tuple: bool,
    ) -> Result<i64, String> {
        let contents = self.live.of(computation);
        self.instructions(&mut draft, &contents.own)?;
        let mut results = self.lookup(&draft, results)?;
        let root = if as_tuple { self.tuple(&mut draft, results, None) } else { results.remove(0) };
        Ok(self.finish(draft, name, root).0)
    }

    fn instructions(&mut self, draft: &mut Draft, ids: &[Id]) -> Result<(), String> {
        for &id in ids {
            if !draft.ids.contains_key(&id) {
                let written = self.instruction(draft, id)?;
                draft.ids.insert(id, written);
            }
        }
        Ok(())
    }

    fn instruction(&mut self, draft: &mut Draft, id: Id) -> Result<i64, String> {
        let builder = self.live.builder;
        let instruction = builder.get(id);
        let origin = builder.tensor(id).origin();
        let (opcode, mut attributes) =
            attributes::of(instruction).ok_or_else(|| format!("`{}` has no value", origin.name))?;
        let (mut called, mut operands, mut state_shape) = (Vec::new(), Vec::new(), None);
        match &instruction.op {
            &Op::While { condition, body } => {
                let mut outer =
                    [&self.live.of(condition).outer[..], &self.live.of(body).outer].concat();
                outer.sort_unstable();
                outer.dedup();
                let next = [&builder.body(body).results[..], &outer].concat();
                called = vec![
                    self.over_tuple("body", body, &outer, &next)?,
                    self.over_tuple(
                        "condition",
                        condition,
                        &outer,
                        &builder.body(condition).results,
                    )?,
                ];
                let state = self.lookup(draft, &[&instruction.operands[..], &outer].concat())?;
                let state = self.tuple(draft, state, None);
                (state_shape, operands) = (Some(state.shape), vec![state.id]);
            }
            Op::Conditional(branches) => {
                operands.push(self.id(draft, instruction.operands[0])?);
                for &branch in branches {
                    let contents = self.live.of(branch);
                    let results = &builder.body(branch).results;
                    called.push(self.over_tuple("branch", branch, &contents.outer, results)?);
                    let outer = self.lookup(draft, &contents.outer)?;
                    operands.push(self.tuple(draft, outer, None).id);
                }
            }
            op => {
                for computation in op.computations() {
                    called.push(self.function(computation)?);
                }
                for &operand in &instruction.operands {
                    operands.push(self.id(draft, operand)?);
                }
            }
        }
        if !called.is_empty() {
            attributes.get_or_insert_default().called_computation_ids = called;
        }
        let shape = state_shape.as_ref().map_or(ShapeOf::Value(&instruction.shape), ShapeOf::Proto);
        let (origin, attributes) = (Some(origin), attributes.as_deref());
        Ok(self.append(draft, Fields { opcode, shape, operands: &operands, origin, attributes }))
    }

    fn id(&self, draft: &Draft, value: Id) -> Result<i64, String> {
        draft.ids.get(&self.live.real(value)).copied().ok_or_else(|| {
            let name = &self.live.builder.tensor(value).origin().name;
            format!("a value of `{name}` is used outside its computation")
        })
    }

    fn lookup(&self, draft: &Draft, values: &[Id]) -> Result<Vec<Written>, String> {
        values
            .iter()
            .map(|&value| Ok(Written { id: self.id(draft, value)?, shape: self.shape(value) }))
            .collect()
    }

    fn shape(&self, value: Id) -> ShapeProto {
        self.live.builder.get(value).shape.to_proto()
    }

    fn metadata(&self, value: Id) -> Option<xla::OpMetadata> {
        let origin = self.live.builder.tensor(value).origin();
        Some(xla::OpMetadata { op_type: origin.op.clone(), op_name: origin.name.clone() })
    }

    fn parameter(
        &mut self,
        draft: &mut Draft,
        mut attributes: HloInstructionProto,
        shape: ShapeProto,
    ) -> i64 {
        attributes.parameter_number = draft.params.len() as i64;
        let id = self.put(draft, "parameter", &attributes, &shape, &[]);
        draft.params.push(shape);
        id
    }

    fn tuple(
        &mut self,
        draft: &mut Draft,
        items: Vec<Written>,
        sharding: Option<OpSharding>,
    ) -> Written {
        let (ids, shapes): (Vec<i64>, _) =
            items.into_iter().map(|item| (item.id, item.shape)).unzip();
        let (attributes, shape) =
            (HloInstructionProto { sharding, ..Default::default() }, tuple_shape(shapes));
        Written { id: self.put(draft, "tuple", &attributes, &shape, &ids), shape }
    }

    /// Writes an instruction that the builder does not have.
    fn put(
        &mut self,
        draft: &mut Draft,
        opcode: &str,
        attributes: &HloInstructionProto,
        shape: &ShapeProto,
        operands: &[i64],
    ) -> i64 {
        let (shape, attributes) = (ShapeOf::Proto(shape), Some(attributes));
        self.append(draft, Fields { opcode, shape, operands, origin: None, attributes })
    }

    fn append(&mut self, draft: &mut Draft, fields: Fields<'b, '_>) -> i64 {
        self.next_id += 1;
        self.encoder.append(self.next_id, fields, &mut draft.bytes);
        self.next_id
    }

    fn finish(
        &mut self,
        mut draft: Draft,
        name: &str,
        root: Written,
    ) -> (i64, xla::ProgramShapeProto) {
        self.next_id += 1;
        let shape = xla::ProgramShapeProto {
            parameter_names: (0..draft.params.len()).map(|number| format!("p{number}")).collect(),
            parameters: draft.params,
            result: Some(root.shape),
        };
        let header = xla::HloComputationProto {
            name: format!("{name}.{}", self.next_id),
            id: self.next_id,
            root_id: root.id,
            program_shape: Some(shape.clone()),
            ..Default::default()
        };
        draft.bytes.extend(header.encode_to_vec());
        field_header(MODULE_COMPUTATIONS, draft.bytes.len(), &mut self.module);
        // The entry holds the weights of a frozen graph. They move in place, with no second copy.
        if draft.bytes.len() > self.module.len() {
            draft.bytes.splice(..0, self.module.drain(..));
            self.module = draft.bytes;
        } else {
            self.module.extend(draft.bytes);
        }
        (self.next_id, shape)
    }
}

fn tuple_shape(tuple_shapes: Vec<ShapeProto>) -> ShapeProto {
    ShapeProto {
        element_type: xla::PrimitiveType::Tuple.into(),
        tuple_shapes,
        ..Default::default()
    }
}
