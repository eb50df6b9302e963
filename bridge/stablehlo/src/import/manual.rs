//! Shardings on values, and the regions in which each core computes on its own shard.
//!
//! Both spellings become the custom calls that XLA's partitioner reads. With one core, shardings
//! say nothing, and are dropped.

use std::sync::Arc;

use tpubridge_diagnostic::{Result, bail, error};
use tpubridge_hlo::{CustomCall, OpSharding, Shape, Tensor};
use tpubridge_mlir::{Attribute, Dictionary, Operation};
use tpubridge_proto::xla::op_sharding::Type;

use super::sharding::{Sharding, Shardy, frontend, of_type, stated};
use super::step::{Results, Step};
use super::walk::Importer;

const TO_SHARD: &str = "SPMDFullToShardShape";
const TO_FULL: &str = "SPMDShardToFullShape";

/// The mesh axes of the manual regions around an op.
pub struct ManualAxes<'m> {
    pub names: Vec<&'m str>,
    /// How many they span.
    pub cores: usize,
}

fn is_array(value: Tensor) -> bool {
    matches!(value.shape(), Shape::Array(..))
}

fn names(list: &[Attribute]) -> Vec<&str> {
    list.iter().filter_map(Attribute::as_str).collect()
}

impl<'m, 'b> Importer<'m, 'b> {
    fn marked(
        &self,
        target: &str,
        x: Tensor<'b>,
        dims: &[i64],
        sharding: &Sharding,
    ) -> Result<Tensor<'b>> {
        let config = match &sharding.open[..] {
            [] => String::new(),
            open => format!("unspecified_dims={open:?}").replace(' ', ""),
        };
        self.marked_with(CustomCall::new(target, config), x, dims, &sharding.proto)
    }

    fn marked_with(
        &self,
        call: CustomCall,
        x: Tensor<'b>,
        dims: &[i64],
        sharding: &OpSharding,
    ) -> Result<Tensor<'b>> {
        let sharding = self.surroundings.checked_sharding(sharding, dims)?;
        Ok(self.hlo.custom_call(call, &[x], Shape::array(x.dtype(), dims), Some(sharding)))
    }

    fn constrained(
        &self,
        x: Tensor<'b>,
        sharding: impl FnOnce() -> Result<Option<Sharding>>,
    ) -> Result<Tensor<'b>> {
        if self.call.cores == 1 || !is_array(x) || self.all_manual().is_some() {
            return Ok(x);
        }
        sharding()?
            .map_or(Ok(x), |sharding| self.marked(CustomCall::SHARDING, x, x.dims(), &sharding))
    }

    /// The arguments or the results of a function.
    pub fn with_shardings(
        &self,
        values: &[Tensor<'b>],
        attributes: &[Arc<Dictionary>],
    ) -> Results<'b> {
        let one = |(at, &x): (usize, &Tensor<'b>)| {
            self.constrained(x, || {
                attributes
                    .get(at)
                    .map_or(Ok(None), |own| stated(self.module, own, 0, &self.manual.names))
            })
        };
        values.iter().enumerate().map(one).collect()
    }

    /// The results of an op.
    pub fn with_own_shardings(&self, step: Step, mut results: Vec<Tensor<'b>>) -> Results<'b> {
        if self.call.cores > 1
            && ![CustomCall::SHARDING, TO_SHARD, TO_FULL].contains(&step.word("call_target_name"))
        {
            for (index, x) in results.iter_mut().enumerate() {
                *x = self.constrained(*x, || {
                    stated(self.module, step.attributes, index, &self.manual.names)
                })?;
            }
        }
        Ok(results)
    }

    /// The sharding of every value, inside a region that leaves nothing to the partitioner.
    pub fn all_manual(&self) -> Option<OpSharding> {
        (self.manual.cores > 1 && self.manual.cores == self.call.cores)
            .then(|| of_type(Type::Manual))
    }

    /// Tells the partitioner so, for a value that may depend on none of the region's operands.
    pub fn as_manual(&self, x: Tensor<'b>) -> Tensor<'b> {
        let call = || CustomCall::new(CustomCall::SHARDING, "");
        self.all_manual()
            .map_or(x, |own| self.hlo.custom_call(call(), &[x], x.shape().clone(), Some(own)))
    }

    /// GSPMD's custom calls, and those that stand for Shardy's ops in older exports.
    pub fn sharding_call(
        &mut self,
        target: &str,
        step: Step<'_, 'b>,
    ) -> Result<Option<Vec<Tensor<'b>>>> {
        let own = || stated(self.module, step.attributes, 0, &self.manual.names);
        Ok(Some(match (target, step.operands) {
            (CustomCall::SHARDING | TO_SHARD | TO_FULL, &[x]) => {
                let is_edge = target != CustomCall::SHARDING;
                if is_edge {
                    self.require_cores()?;
                }
                if self.call.cores == 1 || !is_array(x) {
                    return Ok(Some(vec![x]));
                }
                let dims = if is_edge { step.dims(0)? } else { x.dims().to_vec() };
                vec![match (own()?, step.word("backend_config")) {
                    (None, _) => x,
                    (Some(sharding), "") => self.marked(target, x, &dims, &sharding)?,
                    (Some(sharding), config) => self.marked_with(
                        CustomCall::new(target, config.to_owned()),
                        x,
                        &dims,
                        &sharding.proto,
                    )?,
                }]
            }
            ("xla.sdy.FuncResultSharding" | "xla.sdy.PropagationBarrier", &[x]) => vec![x],
            ("xla.sdy.ShardingGroup", operands) => {
                operands.iter().copied().take(step.op.result_types.len()).collect()
            }
            ("xla.sdy.GlobalToLocalShape" | "xla.sdy.LocalToGlobalShape", operands) => {
                let enters = target == "xla.sdy.GlobalToLocalShape";
                let list = |name| {
                    frontend(step.attributes, name)?.ok_or_else(|| {
                        error!(Unsupported, "this manual region is in an early form of Shardy's")
                            .help("export the function with a newer JAX")
                    })
                };
                let shardings =
                    list(if enters { "xla.sdy.in_shardings" } else { "xla.sdy.out_shardings" })?;
                let axes = list("xla.sdy.manual_axes")?;
                self.cross(
                    operands,
                    shardings.as_list().unwrap_or_default(),
                    &names(axes.as_list().unwrap_or_default()),
                    enters,
                )?
            }
            _ => return Ok(None),
        }))
    }

    pub fn shardy(&mut self, op: &'m Operation, step: Step<'_, 'b>) -> Results<'b> {
        match (step.name, step.attributes.get("sharding")) {
            ("sharding_constraint" | "reshard", Some(own)) => {
                let sharding = || Shardy::new(self.module, own)?.constraint(&self.manual.names);
                Ok(vec![self.constrained(step.operands[0], sharding)?])
            }
            ("sharding_group", _) => Ok(Vec::new()),
            ("propagation_barrier", _) => Ok(step.operands.to_vec()),
            ("named_computation", _) => self.block(&op.regions[0], step.operands),
            ("manual_computation", _) => {
                let axes = names(op.attributes.list("manual_axes"));
                let (inputs, outputs) =
                    (op.attributes.list("in_shardings"), op.attributes.list("out_shardings"));
                let any = inputs
                    .iter()
                    .chain(outputs)
                    .map(|own| Ok(Shardy::new(self.module, own)?.span(&axes)));
                let span =
                    any.collect::<Result<Vec<i64>>>()?.into_iter().max().unwrap_or(1) as usize;
                let args = self.cross(step.operands, inputs, &axes, true)?;
                let inner = ManualAxes {
                    names: [&self.manual.names[..], &axes].concat(),
                    cores: self.manual.cores.saturating_mul(span),
                };
                let outer = std::mem::replace(&mut self.manual, inner);
                let results = self.block(&op.regions[0], &args);
                self.manual = outer;
                self.cross(&results?, outputs, &axes, false)
            }
            _ => bail!(Unsupported, "`{}` is not supported", op.name),
        }
    }

    /// Takes values into a region in which `axes` are manual, or out of it.
    fn cross(
        &self,
        values: &[Tensor<'b>],
        shardings: &[Attribute],
        axes: &[&str],
        enters: bool,
    ) -> Results<'b> {
        require!(
            values.len() == shardings.len(),
            "each value of a manual region needs one sharding"
        );
        let all_axes = [&self.manual.names[..], axes].concat();
        let one = |(&x, sharding): (&Tensor<'b>, &Attribute)| {
            let sharding = Shardy::new(self.module, sharding)?;
            // An open size enters as an operand, and must stay known.
            let is_size =
                || enters && x.rank() == 0 && x.dtype().is_integer() && x.constant().is_some();
            if !is_array(x) || sharding.span(axes) == 1 || is_size() {
                return Ok(x);
            }
            self.require_cores()?;
            let (outside, inside) =
                (sharding.within(&self.manual.names)?, sharding.within(&all_axes)?);
            let parts = sharding.parts(axes);
            let sizes = || x.dims().iter().zip(&parts);
            let fits = parts.len() == x.rank()
                && (!enters || sizes().all(|(size, parts)| size % parts == 0));
            require!(fits, "{x} does not divide into {parts:?} shards");
            let resized = |(&size, &parts): (&i64, &i64)| {
                if enters { size / parts } else { size.saturating_mul(parts) }
            };
            let dims: Vec<i64> = sizes().map(resized).collect();
            let (target, from, to) =
                if enters { (TO_SHARD, outside, inside) } else { (TO_FULL, inside, outside) };
            self.marked(target, self.marked(CustomCall::SHARDING, x, x.dims(), &from)?, &dims, &to)
        };
        values.iter().zip(shardings).map(one).collect()
    }
}
