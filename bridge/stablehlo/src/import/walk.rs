//! Visits ops in order, hands each to its family, and checks what comes back.

use std::cell::OnceCell;
use std::mem::{replace, take};

use rustc_hash::FxHashMap;
use tpubridge_diagnostic::{Result, bail, ensure, error};
use tpubridge_hlo::{Builder, Computation, Dtype, Literal, Shape, Tensor};
use tpubridge_mlir::{Block, Operation, Type, ValueId};

use super::manual::ManualAxes;
use super::places::Caller;
use super::step::{Results, Step};
use super::types::{admits, dtype_of};
use super::{Call, Surroundings};
use crate::read::{Function, Module};

/// The most ops visited plus instructions built, with every call inlined.
const MAX_WORK: usize = 1 << 23;
/// The most calls and regions within each other.
const MAX_DEPTH: usize = 500;

pub struct Importer<'m, 'b> {
    pub hlo: &'b Builder,
    pub module: &'m Module,
    pub call: Call<'m>,
    pub surroundings: &'m dyn Surroundings<'b>,
    /// It follows every effect so far, and so keeps them alive. `None` where there can be none.
    pub token: Option<Tensor<'b>>,
    /// Whether ops are going to a loop, a branch or a reducer.
    pub is_nested: bool,
    pub manual: ManualAxes<'m>,
    /// The module's own number of cores, once an op has depended on it.
    pub written_for: OnceCell<Option<i64>>,
    /// A function that is called twice holds its weights once.
    pub constants: FxHashMap<(*const Literal, Vec<i64>), Tensor<'b>>,
    functions: FxHashMap<&'m str, &'m Function>,
    frame: Frame<'m, 'b>,
    work: usize,
    depth: usize,
    /// Kept for its memory.
    name: String,
}

/// One call of a function.
#[derive(Default)]
struct Frame<'m, 'b> {
    values: Vec<Option<Tensor<'b>>>,
    /// Values below this lie outside the reducer that is being built.
    first_own: ValueId,
    caller: Caller<'m>,
}

impl<'m, 'b> Importer<'m, 'b> {
    pub fn new(
        hlo: &'b Builder,
        module: &'m Module,
        call: Call<'m>,
        surroundings: &'m dyn Surroundings<'b>,
    ) -> Self {
        Importer {
            hlo,
            module,
            call,
            surroundings,
            token: None,
            is_nested: false,
            manual: ManualAxes { names: Vec::new(), cores: 1 },
            written_for: OnceCell::new(),
            constants: FxHashMap::default(),
            functions: module.functions.iter().map(|each| (&*each.name, each)).collect(),
            frame: Frame::default(),
            work: 0,
            depth: 0,
            name: String::new(),
        }
    }

    pub fn function(&self, name: &str) -> Result<&'m Function> {
        self.functions
            .get(name)
            .copied()
            .ok_or_else(|| error!(InvalidNode, "the module has no function `@{name}`"))
    }

    /// Builds `function` in place. `call` is the op that calls it, if any does.
    pub fn inline(
        &mut self,
        function: &'m Function,
        args: &[Tensor<'b>],
        call: Option<&Operation>,
    ) -> Results<'b> {
        let caller = match call {
            Some(call) => self.frame.caller.through(self.module, call),
            None => Caller::outermost(self.call.scope),
        };
        self.work += function.value_count / 16;
        let frame = Frame { values: vec![None; function.value_count], first_own: 0, caller };
        let args = self.with_shardings(args, &function.arg_attributes)?;
        let outer = replace(&mut self.frame, frame);
        let results = self.block(&function.body, &args);
        self.frame = outer;
        let results = results?;
        check("result", function.result_types.iter(), &results)?;
        self.with_shardings(&results, &function.result_attributes)
    }

    /// Builds the ops of `block` in place, and returns what it returns.
    pub fn block(&mut self, block: &'m Block, args: &[Tensor<'b>]) -> Results<'b> {
        if self.depth == MAX_DEPTH {
            return Err(error!(
                LimitExceeded,
                "calls and regions nest past the limit of {MAX_DEPTH} levels"
            )
            .help("XLA has no recursion: write it as a loop"));
        }
        check("argument", block.args.iter().map(|(_, ty)| ty), args)?;
        for (&(value, _), &arg) in block.args.iter().zip(args) {
            self.frame.values[value] = Some(arg);
        }
        let Some((end, ops)) = block.ops.split_last() else { bail!(Internal, "a block is empty") };
        self.depth += 1;
        for op in ops {
            self.visit(op).map_err(|error| self.frame.caller.locate(self.module, op, error))?;
        }
        self.depth -= 1;
        self.operands(end)
    }

    fn operands(&self, op: &Operation) -> Results<'b> {
        let value = |&id: &ValueId| match self.frame.values[id] {
            Some(value) if id >= self.frame.first_own => Ok(value),
            Some(outer) => {
                Ok(self.hlo.constant(self.surroundings.constant(outer, "a reducer's outer value")?))
            }
            None => bail!(Internal, "an operand has no value"),
        };
        op.operands.iter().map(value).collect()
    }

    fn visit(&mut self, op: &'m Operation) -> Result<()> {
        self.work += 1;
        ensure!(
            self.work + self.hlo.size() <= MAX_WORK,
            LimitExceeded,
            "with its calls inlined, the module has more than {MAX_WORK} ops and instructions"
        );
        let (hlo, operands, mut origin) = (self.hlo, self.operands(op)?, take(&mut self.name));
        let (dialect, name) = op.name.split_once('.').unwrap_or_default();
        let step = Step { op, name, operands: &operands, attributes: &op.attributes };
        self.frame.caller.name(self.module, op, &mut origin);
        let results = hlo.on_behalf_of(&origin, &op.name, || {
            let results = self.dispatch(dialect, op, step)?;
            self.with_own_shardings(step, results)
        });
        self.name = origin;
        // A broken shape rule comes first, as all that followed it worked on a placeholder.
        if let Some(rule) = hlo.take_error() {
            bail!(InvalidNode, "{rule}");
        }
        let results = results?;
        check("result", op.result_types.iter(), &results)?;
        for (value, result) in op.results.clone().zip(results) {
            self.frame.values[value] = Some(result);
        }
        Ok(())
    }

    /// Each family gives `None` for an op that is not its own.
    fn dispatch(&mut self, dialect: &str, op: &'m Operation, step: Step<'_, 'b>) -> Results<'b> {
        if dialect == "sdy" {
            return self.shardy(op, step);
        }
        if step.name == "custom_call" {
            return self.custom_call(step);
        }
        if let Some(results) = self.control(op, step)? {
            return Ok(results);
        }
        if let Some(results) = self.transfer(step)? {
            return Ok(results);
        }
        step.require_arrays()?;
        if dialect == "chlo" {
            return self.chlo(step);
        }
        for family in [Self::elementwise, Self::layout, Self::product] {
            if let Some(result) = family(self, step)? {
                return Ok(vec![result]);
            }
        }
        for family in [Self::reduction, Self::collective] {
            if let Some(results) = family(self, op, step)? {
                return Ok(results);
            }
        }
        for family in [Self::normalization, Self::random] {
            if let Some(results) = family(self, step)? {
                return Ok(results);
            }
        }
        Err(error!(Unsupported, "`{}` is not supported", op.name)
            .help("write this step with other ops"))
    }

    /// A computation with parameters of these shapes, which `build` fills.
    pub fn computation(
        &mut self,
        shapes: impl IntoIterator<Item = Shape>,
        build: impl FnOnce(&mut Self, &[Tensor<'b>]) -> Results<'b>,
    ) -> Result<Computation> {
        let (hlo, region) = (self.hlo, self.hlo.new_region());
        let outer = (self.token, replace(&mut self.is_nested, true));
        let computation = hlo.within(region, || {
            let params: Vec<Tensor> = shapes.into_iter().map(|each| hlo.parameter(each)).collect();
            Ok(hlo.close(region, &params, &build(self, &params)?))
        });
        (self.token, self.is_nested) = outer;
        computation
    }

    /// A region that is a function of scalars, such as a reducer.
    pub fn scalar_region(&mut self, block: &'m Block) -> Result<Computation> {
        let first_own = block.args.first().map_or(0, |&(value, _)| value);
        let outer = replace(&mut self.frame.first_own, first_own);
        let computation = self.on_scalars(block, |importer, params| importer.block(block, params));
        self.frame.first_own = outer;
        computation
    }

    /// As [`Importer::scalar_region`], for a function that `step` names.
    pub fn scalar_function(&mut self, function: &'m Function, step: Step) -> Result<Computation> {
        self.on_scalars(&function.body, |importer, params| {
            importer.inline(function, params, Some(step.op))
        })
    }

    fn on_scalars(
        &mut self,
        block: &Block,
        build: impl FnOnce(&mut Self, &[Tensor<'b>]) -> Results<'b>,
    ) -> Result<Computation> {
        let shapes = argument_dtypes(block)?.into_iter().map(|dtype| Shape::array(dtype, &[]));
        self.computation(shapes, |importer, params| {
            importer.token = None;
            build(importer, params)
        })
    }

    /// The values of an operand that must be known by now, such as a shape.
    pub fn integers(&self, operand: Tensor<'b>, what: &str) -> Result<Vec<i64>> {
        let is_short = operand.count() <= 2 * Builder::MAX_RANK as i64;
        require!(operand.dtype().is_integer() && is_short, "`{what}` can't be {operand}");
        Ok(self.surroundings.constant(operand, what)?.to_i64s())
    }

    pub fn integer(&self, operand: Tensor<'b>, what: &str) -> Result<i64> {
        require!(operand.count() == 1, "`{what}` must be a scalar, but it is {operand}");
        Ok(self.integers(operand, what)?[0])
    }
}

pub fn argument_dtypes(block: &Block) -> Result<Vec<Dtype>> {
    block.args.iter().map(|(_, ty)| dtype_of(ty)).collect()
}

/// Checks values against their declared types.
fn check<'t>(
    what: &str,
    types: impl ExactSizeIterator<Item = &'t Type>,
    values: &[Tensor],
) -> Result<()> {
    let (declared, count) = (types.len(), values.len());
    require!(declared == count, "the {what}s number {count}, but {declared} are declared");
    for (index, (ty, value)) in types.zip(values).enumerate() {
        if !admits(ty, value.shape()) {
            if ty.as_tensor().is_some() {
                dtype_of(ty)?;
            }
            bail!(InvalidNode, "{what} {index} is declared as `{ty}`, but is {value}");
        }
    }
    Ok(())
}
