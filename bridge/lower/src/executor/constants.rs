//! Inputs that an op needs at compile time, and the reason when one is not known.

use tpubridge_diagnostic::{Diagnostic, NodeSite, Result, Setting, error, help};
use tpubridge_hlo::{Literal, Obstacles, Tensor};

use super::{Executor, Op, axis_in};

/// Why a value is not known at compile time.
#[derive(Default)]
pub struct NotKnown {
    /// The nodes that it depends on, ending at the one that is unknown in itself.
    pub chain: Vec<NodeSite>,
    /// What is true of the last of them.
    pub reason: &'static str,
    /// The program's inputs whose values would make it known.
    pub inputs: Vec<String>,
}

impl NotKnown {
    fn within(obstacles: &Obstacles) -> NotKnown {
        let origins = obstacles
            .chain
            .iter()
            .map(|step| step.origin())
            .filter(|origin| !origin.name.is_empty());
        let site = |origin: &tpubridge_hlo::Origin| NodeSite {
            name: origin.name.clone(),
            op: origin.op.clone(),
            ..NodeSite::default()
        };
        let reason = match obstacles {
            Obstacles { too_costly: true, .. } => {
                "this takes more work than the limit on evaluating constants allows"
            }
            Obstacles { varies_in_loop: true, .. } => {
                "this changes from one trip of the loop to the next"
            }
            _ => "this is computed only at run time",
        };
        NotKnown { chain: origins.map(site).collect(), reason, inputs: Vec::new() }
    }

    /// Adds the chain, and the way out, to `diagnostic`.
    pub fn explain(mut self, mut diagnostic: Diagnostic) -> Diagnostic {
        const SHOWN: usize = 8;
        self.chain.dedup_by(|a, b| a.name == b.name);
        let source = self.chain.pop();
        let hidden = self.chain.len().saturating_sub(SHOWN);
        for step in self.chain.into_iter().take(SHOWN) {
            diagnostic = diagnostic.because(step, "it depends on this node");
        }
        if hidden > 0 {
            diagnostic = diagnostic.note(format!("and on {hidden} more nodes"));
        }
        if let Some(source) = source {
            diagnostic = diagnostic.because(source, self.reason);
        }
        if self.inputs.is_empty() {
            return diagnostic.help("compute it from constants and static shapes alone");
        }
        let give = format!("give the value of `{}` with ", self.inputs.join("`, `"));
        let help = help![give, Setting::Values, ", or make it a constant in the graph"];
        diagnostic.help(help).needs_inputs(self.inputs)
    }
}

impl Executor<'_> {
    /// The value of `tensor`. If that takes the values of inputs and the request has them, the
    /// program is specialized on them.
    pub fn demand(&self, tensor: Tensor) -> Result<Literal, NotKnown> {
        if let Some(value) = tensor.constant() {
            return Ok(value);
        }
        let obstacles = tensor.obstacles();
        let mut missing: Vec<NotKnown> = Vec::new();
        for &parameter in &obstacles.parameters {
            match self.environment.value_of(self, parameter) {
                Ok(value) => parameter.assume(value),
                Err(outer) => missing.push(outer),
            }
        }
        tensor.constant().ok_or_else(|| {
            let mut unknown = NotKnown::within(&tensor.obstacles());
            if missing.iter().all(|outer| !outer.inputs.is_empty()) {
                unknown.inputs = missing.iter().flat_map(|outer| outer.inputs.clone()).collect();
            }
            if let Some(outer) = missing.into_iter().next() {
                unknown.chain.extend(outer.chain);
                unknown.reason = outer.reason;
            }
            unknown
        })
    }
}

impl<'a> Op<'a> {
    /// The value of `tensor`, which `what` names in the error.
    pub fn demand(&self, tensor: Tensor, what: &str) -> Result<Literal> {
        self.executor.demand(tensor).map_err(|unknown| {
            unknown.explain(error!(NotConstant, "`{what}` must be known at compile time"))
        })
    }

    /// The greatest value that the integer `tensor` can have, failing which its exact value.
    pub fn bound(&self, tensor: Tensor, what: &str) -> Result<i64> {
        match tensor.upper_bound() {
            Some(bound) => Ok(bound),
            None => Ok(self.demand(tensor, what)?.to_i64s().into_iter().max().unwrap_or(0)),
        }
    }

    pub fn constant(&self, name: &str) -> Result<Literal> {
        self.demand(self.input(name)?, name)
    }

    pub fn const_int(&self, name: &str) -> Result<i64> {
        Ok(self.demand(self.scalar(name)?, name)?.get(0).to_i64())
    }

    /// A vector, or a scalar as a vector of one.
    pub fn const_ints(&self, name: &str) -> Result<Vec<i64>> {
        let tensor = self.input(name)?;
        require!(tensor.rank() <= 1, "`{name}` must be a vector, but it is {tensor}");
        Ok(self.demand(tensor, name)?.to_i64s())
    }

    /// A shape whose sizes are all given, and whose number of elements does not overflow.
    pub fn const_dims(&self, name: &str) -> Result<Vec<i64>> {
        let dims = self.const_ints(name)?;
        let valid = dims.len() <= tpubridge_hlo::Builder::MAX_RANK
            && tpubridge_tensor::element_count(&dims).is_some();
        require!(valid, "`{name}` is {dims:?}, which is not a valid shape");
        Ok(dims)
    }

    /// See [`axis_in`].
    pub fn const_axis(&self, name: &str, rank: usize) -> Result<usize> {
        axis_in(self.const_int(name)?, rank)
    }

    /// In the order given, repeats included.
    pub fn const_axes(&self, name: &str, rank: usize) -> Result<Vec<usize>> {
        self.const_ints(name)?.into_iter().map(|axis| axis_in(axis, rank)).collect()
    }
}
