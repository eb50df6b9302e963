//! Builds `main`. No tuple is left in it: an instruction stands for the list of its arrays and
//! tokens, and each computation becomes a region of its caller.

use std::collections::BTreeMap;
use std::mem::{replace, take};
use std::ops::Range;

use rustc_hash::FxHashMap;
use tpubridge_diagnostic::{NodeSite, Result};
use tpubridge_hlo::{self as hlo, ClosedComputation, Instruction, Operation as Hlo, Shape};
use tpubridge_mlir::{
    Attribute, Block, Dictionary, Locations, Operation, TensorType, Type, ValueId,
};
use tpubridge_tensor::Dtype;

use super::{Description, NAME, Version, sharding};
use crate::read::attributes::{Normalizer, sorted};
use crate::read::{TOKEN, schema};

/// The arrays and tokens of one instruction.
pub type Values = Vec<ValueId>;

pub type Attributes = Vec<(&'static str, Attribute)>;

pub struct Writer<'m> {
    pub module: &'m hlo::Module<'m>,
    /// The newest version that may be needed, where an older form exists.
    pub target: Version,
    pub is_partitioned: bool,
    /// Those of the block that is being built.
    pub ops: Vec<Operation>,
    /// By value.
    types: Vec<Type>,
    locations: Locations,
    /// That of the instruction that is being written.
    location: Option<usize>,
    normalizer: Normalizer,
    /// Whether `maximum` and `minimum` must each stay one op.
    pub keeps_plain: bool,
    /// The functions that custom calls name, by their computations.
    private: BTreeMap<usize, Operation>,
}

pub fn tensor(dtype: Dtype, dims: &[i64]) -> Type {
    Type::Tensor(TensorType::new(Some(dims.to_vec()), Type::Number(dtype)))
}

/// The types of a shape's arrays and tokens.
pub fn leaves(shape: &Shape) -> Vec<Type> {
    match shape {
        Shape::Array(dtype, dims) => vec![tensor(*dtype, dims)],
        Shape::Tuple(items) => items.iter().flat_map(leaves).collect(),
        Shape::Token => vec![Type::from_name(TOKEN)],
    }
}

fn leaf_count(shape: &Shape) -> usize {
    if let Shape::Tuple(items) = shape { items.iter().map(leaf_count).sum() } else { 1 }
}

/// Where each element of a tuple lies among its arrays and tokens.
fn spans(tuple: &Shape) -> Vec<Range<usize>> {
    let Shape::Tuple(items) = tuple else { unreachable!("{tuple} has no elements") };
    let span = |end: &mut usize, item| Some(replace(end, *end + leaf_count(item))..*end);
    items.iter().scan(0, span).collect()
}

/// `main` and the functions that its custom calls name, with the locations of their ops.
pub fn all(
    module: &hlo::Module,
    description: &Description,
    target: Version,
) -> Result<(Vec<Operation>, Locations)> {
    let (ops, types, locations, location, normalizer, keeps_plain, private) = Default::default();
    let mut writer = Writer {
        module,
        target,
        is_partitioned: description.cores_per_replica > 1,
        ops,
        types,
        locations,
        location,
        normalizer,
        keeps_plain,
        private,
    };
    let interface = module.interface;
    let described = |name: &str, sharding: Option<&hlo::OpSharding>| {
        let mut attributes = Dictionary(vec![(NAME.into(), Attribute::string(name))]);
        attributes.0.extend(sharding.map(sharding::attribute));
        attributes
    };
    let named = description.argument_names.iter().zip(&interface.params);
    let mut arguments = Vec::from_iter(named.map(|(name, param)| {
        let mut attributes = described(name, param.sharding.as_ref());
        if param.same_on_all_replicas {
            attributes.push("mhlo.is_same_data_across_replicas", Attribute::Bool(true));
        }
        attributes
    }));
    for &(result, param) in &interface.aliases {
        arguments[param].push("tf.aliasing_output", Attribute::Integer(result as i64, Dtype::S32));
    }
    let named = description.result_names.iter().enumerate();
    let results = named.map(|(at, name)| described(name, interface.result_shardings.get(at)));
    let edges = [arguments, results.collect()];
    let main = writer.function(module.computations.len() - 1, "main", "public", edges)?;
    Ok(([main].into_iter().chain(writer.private.into_values()).collect(), writer.locations))
}

impl Writer<'_> {
    pub fn type_of(&self, value: ValueId) -> Type {
        self.types[value].clone()
    }

    fn types_of(&self, values: &[ValueId]) -> Vec<Type> {
        values.iter().map(|&value| self.type_of(value)).collect()
    }

    fn define(&mut self, types: &[Type]) -> Range<ValueId> {
        self.types.extend_from_slice(types);
        self.types.len() - types.len()..self.types.len()
    }

    /// Adds the op `stablehlo.{name}`. The attributes that are left out get their defaults.
    pub fn add(
        &mut self,
        name: &str,
        operands: &[ValueId],
        result_types: Vec<Type>,
        attributes: Attributes,
        regions: Vec<Block>,
    ) -> Result<Values> {
        let schema = schema::lookup(&format!("stablehlo.{name}")).expect("the table has the op");
        let attributes = attributes.into_iter().map(|(name, value)| (name.into(), value));
        let mut op = Operation {
            name: schema.name.clone(),
            operands: operands.to_vec(),
            results: self.define(&result_types),
            result_types,
            attributes: Dictionary(attributes.collect()),
            regions,
            location: self.location,
            ..Operation::default()
        };
        self.normalizer.normalize(&mut op, schema)?;
        let results = op.results.clone().collect();
        self.ops.push(op);
        Ok(results)
    }

    /// As [`Writer::add`], for an op with one result and no region.
    pub fn value(
        &mut self,
        name: &str,
        operands: &[ValueId],
        ty: Type,
        attributes: Attributes,
    ) -> Result<ValueId> {
        Ok(self.add(name, operands, vec![ty], attributes, Vec::new())?[0])
    }

    /// A block with arguments of these types, which returns what `build` makes of them.
    pub fn region(
        &mut self,
        types: Vec<Type>,
        build: impl FnOnce(&mut Self, Values) -> Result<Values>,
    ) -> Result<Block> {
        let (args, outer, location) = (self.define(&types), take(&mut self.ops), self.location);
        let results = build(self, args.clone().collect())?;
        self.location = location;
        self.add("return", &results, Vec::new(), Vec::new(), Vec::new())?;
        Ok(Block { args: args.zip(types).collect(), ops: replace(&mut self.ops, outer) })
    }

    /// A `func.func`. `edges` are the attributes of its arguments and of its results, if any.
    fn function(
        &mut self,
        computation: usize,
        name: &str,
        visibility: &str,
        edges: [Vec<Dictionary>; 2],
    ) -> Result<Operation> {
        let body = self.function_region(computation)?;
        let returned = body.ops.last().map_or(&[][..], |end| &end.operands);
        let from = body.args.iter().map(|(_, ty)| ty.clone()).collect();
        let [arguments, results] = edges.map(|all| {
            let all = all.into_iter().map(|own| Attribute::Dictionary(sorted(own).into()));
            Attribute::List(all.collect())
        });
        let ty = Type::Function(from, self.types_of(returned).into());
        let attributes = Dictionary(vec![
            ("arg_attrs".into(), arguments),
            ("function_type".into(), Attribute::Type(ty)),
            ("res_attrs".into(), results),
            ("sym_name".into(), Attribute::string(name)),
            ("sym_visibility".into(), Attribute::string(visibility)),
        ]);
        let (name, regions) = ("func.func".into(), vec![body]);
        Ok(Operation { name, attributes, regions, ..Operation::default() })
    }

    /// The name of the function that the computation is.
    pub fn private_function(&mut self, computation: usize) -> Result<String> {
        let (name, kept_plain) =
            (format!("function_{computation}"), replace(&mut self.keeps_plain, true));
        if !self.private.contains_key(&computation) {
            let function = self.function(computation, &name, "private", Default::default())?;
            self.private.insert(computation, function);
        }
        self.keeps_plain = kept_plain;
        Ok(name)
    }

    /// The region of a computation whose parameters are not tuples.
    pub fn function_region(&mut self, computation: usize) -> Result<Block> {
        let computation = &self.module.computations[computation];
        let types = computation.parameters().flat_map(|each| leaves(&each.shape)).collect();
        self.region(types, |writer, args| {
            writer.inline(computation, args.into_iter().map(|arg| vec![arg]).collect())
        })
    }

    /// Adds a computation's instructions. `values` starts as those of its parameters.
    fn inline(
        &mut self,
        computation: &ClosedComputation,
        mut values: Vec<Values>,
    ) -> Result<Values> {
        let (outer, all, mut tuples) =
            (self.location, &computation.instructions, FxHashMap::default());
        for instruction in &all[values.len()..] {
            if let (&Hlo::Element(index), &[tuple]) =
                (&*instruction.operation, &instruction.operands[..])
            {
                let spans = tuples.entry(tuple).or_insert_with(|| spans(&all[tuple].shape));
                values.push(values[tuple][spans[index].clone()].to_vec());
                continue;
            }
            let name = instruction.origin.map(|origin| &*origin.name).filter(|own| !own.is_empty());
            if name.is_none() || name != self.locations.names(self.location).next() {
                self.location = name.map(|name| self.locations.add_name(name)).or(outer);
            }
            let before = self.ops.len();
            let results = self.instruction(instruction, all, &values);
            values.push(results.map_err(|problem| match instruction.origin {
                Some(hlo::Origin { name, op }) => problem.at(NodeSite {
                    name: name.clone(),
                    op: op.clone(),
                    ..Default::default()
                }),
                None => problem,
            })?);
            if let (Some(own), Some(op)) = (&instruction.sharding, self.ops[before..].last_mut()) {
                op.attributes.0.push(sharding::attribute(own));
                op.attributes = sorted(take(&mut op.attributes));
            }
        }
        Ok(values.swap_remove(computation.root))
    }

    /// Operands that the body only passes on are used from outside, where constants stay visible.
    pub fn while_loop(&mut self, instruction: &Instruction, start: &[ValueId]) -> Result<Values> {
        let [body, condition] = [0, 1].map(|at| &self.module.computations[instruction.called[at]]);
        let mut carried = Vec::new();
        for (index, &result) in body.instructions[body.root].operands.iter().enumerate() {
            let Instruction { operation, operands, shape, .. } = &body.instructions[result];
            let stays =
                matches!(**operation, Hlo::Element(own) if own == index) && operands == &[0];
            carried.extend(std::iter::repeat_n(!stays, leaf_count(shape)));
        }
        if !carried.contains(&true) {
            carried.fill(true);
        }
        let carried = Vec::from_iter((0..carried.len()).filter(|&place| carried[place]));
        let picked = |state: &[ValueId]| Vec::from_iter(carried.iter().map(|&place| state[place]));
        let merged = |own: Values| {
            let mut state = start.to_vec();
            carried.iter().zip(own).for_each(|(&place, value)| state[place] = value);
            state
        };
        let types = self.types_of(&picked(start));
        let regions = vec![
            self.region(types.clone(), |writer, args| {
                writer.inline(condition, vec![merged(args)])
            })?,
            self.region(types.clone(), |writer, args| {
                Ok(picked(&writer.inline(body, vec![merged(args)])?))
            })?,
        ];
        self.add("while", &picked(start), types, Vec::new(), regions).map(merged)
    }

    /// `operands` are the selector, and then the tuple of each branch.
    pub fn conditional(
        &mut self,
        instruction: &Instruction,
        operands: &[&Values],
    ) -> Result<Values> {
        let mut regions = Vec::new();
        for (&branch, &outer) in instruction.called.iter().zip(&operands[1..]) {
            let branch = &self.module.computations[branch];
            regions
                .push(self.region(Vec::new(), |own, _| own.inline(branch, vec![outer.clone()]))?);
        }
        let is_if = self.types[operands[0][0]] == tensor(Dtype::Pred, &[]);
        let name = if is_if { "if" } else { "case" };
        self.add(name, operands[0], leaves(&instruction.shape), Vec::new(), regions)
    }
}
