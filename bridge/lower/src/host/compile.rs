//! Lowers a plan's clusters. The host's own HLO serves only to find shapes and constants.

use std::cell::RefCell;
use std::collections::BTreeMap;

use tpubridge_cluster::Plan;
use tpubridge_diagnostic::{Diagnostics, Result};
use tpubridge_graph::DataType;
use tpubridge_hlo::{Dtype, Id, Literal, Shape, Tensor};
use tpubridge_proto::v1;

use super::{bind_inputs, call_entry, cluster, tensor_type};
use crate::constants::NotKnown;
use crate::executor::{Environment, Executor, Record};
use crate::op::{Lowered, Op};
use crate::value::Value;

/// The most elements of an input that a client is asked to send.
const MAX_SPECIALIZED: i64 = 1 << 18;

struct Compiling<'a> {
    plan: &'a Plan,
    /// The parameter behind each input.
    params: RefCell<Vec<Option<Id>>>,
    specializations: RefCell<Vec<v1::Feed>>,
}

impl Environment for Compiling<'_> {
    fn value_of(&self, _: &Executor, parameter: Tensor) -> Result<Literal, NotKnown> {
        let Some(position) = self.params.borrow().iter().position(|&id| id == Some(parameter.id()))
        else {
            return Err(NotKnown {
                reason: "this is a result of a cluster",
                ..NotKnown::default()
            });
        };
        let input = &self.plan.host.inputs[position];
        let value = input.value.clone().ok_or_else(|| NotKnown {
            reason: "this input is known only at run time",
            inputs: (parameter.count() <= MAX_SPECIALIZED)
                .then(|| input.name.clone())
                .into_iter()
                .collect(),
            ..NotKnown::default()
        })?;
        self.specializations.borrow_mut().push(v1::Feed {
            name: input.name.clone(),
            r#type: Some(tensor_type(value.dtype(), value.dims())),
            value: Some(value.bytes().clone()),
            ..v1::Feed::default()
        });
        Ok(value)
    }

    fn launch(&self, op: &Op) -> Lowered {
        let Some(launch) = cluster::lower(op, self.plan)? else {
            return cluster::failed(op, self.plan);
        };
        let (hlo, lowered) = (op.hlo(), &launch.cluster);
        let updates =
            lowered.args.iter().filter(|arg| arg.updated).map(|arg| (&arg.r#type, &[][..]));
        let results =
            lowered.results.iter().map(|result| (&result.r#type, &result.dynamic_dimensions[..]));
        let outputs: Vec<_> = results.chain(updates).collect();
        let completed = launch.complete(op, |_, position| {
            let (stated, dynamic) = outputs[position];
            let v1::TensorType { dtype, shape } = stated.clone().unwrap_or_default();
            let dtype = DataType::from_str_name(&dtype)
                .and_then(Dtype::from_tensorflow)
                .unwrap_or(Dtype::F32);
            let size = |axis: usize| {
                hlo.parameter(Shape::array(Dtype::S32, &[])).known_within(0, shape[axis])
            };
            let sizes: Vec<_> = (0..shape.len())
                .map(|axis| dynamic.contains(&(axis as i32)).then(|| size(axis)))
                .collect();
            Value::sized(hlo.parameter(Shape::array(dtype, &shape)), &sizes)
        });
        op.executor.records.borrow_mut().push(Record::Cluster(Box::new(launch.cluster)));
        completed
    }
}

/// Lowers each cluster that the plan's host graph reaches.
pub fn lower(
    plan: &Plan,
    loop_bounds: &BTreeMap<String, i64>,
) -> Result<v1::LoweredProgram, Diagnostics> {
    let environment =
        Compiling { plan, params: RefCell::default(), specializations: RefCell::default() };
    let faults = RefCell::default();
    let executor = Executor::new(&plan.host.library, &environment, loop_bounds, &faults);
    let (args, params) = bind_inputs(&executor, &plan.host);
    environment.params.replace(params);
    call_entry(&executor, &plan.host, &args)?;
    executor.check()?;

    // A cluster that is launched from several places is listed once for each different program.
    let mut clusters: Vec<v1::Cluster> = Vec::new();
    for record in executor.records.take() {
        let Record::Cluster(mut cluster) = record else { continue };
        if clusters.iter().all(|earlier| earlier.hlo != cluster.hlo) {
            let name = cluster.name.clone();
            for suffix in 1.. {
                if clusters.iter().all(|earlier| earlier.name != cluster.name) {
                    break;
                }
                cluster.name = format!("{name}.{suffix}");
            }
            clusters.push(*cluster);
        }
    }
    Ok(v1::LoweredProgram {
        clusters,
        specializations: environment.specializations.take(),
        ..Default::default()
    })
}
