//! The environment in which a cluster's body is lowered.

use std::cell::RefCell;
use std::collections::BTreeMap;

use prost::Message;
use rustc_hash::FxHashMap;
use tpubridge_cluster::{HOST_CALL, Sharding, pinned_core};
use tpubridge_diagnostic::{Result, bail, error};
use tpubridge_graph::Fact;
use tpubridge_hlo::{Id, Literal, Tensor};
use tpubridge_proto::tensorflow::TensorProto;
use tpubridge_proto::v1;

use super::Host;
use crate::executor::{ClusterState, Environment, Executor, Lowered, NotKnown, Op, Outcome};
use crate::value::{Fault, Value};

pub struct InCluster<'a> {
    pub state: ClusterState<'a>,
    pub host: &'a Host<'a>,
    pub host_executor: &'a Executor<'a>,
    /// The host's tensors behind each parameter that they are the whole of.
    pub operands: RefCell<FxHashMap<Id, Vec<Id>>>,
    pub host_operands: RefCell<BTreeMap<String, v1::HostTensors>>,
}

impl InCluster<'_> {
    /// Notes that an opaque value is one that the host has from the start.
    pub(super) fn add_host_operand(&self, fault: Fault, source: v1::HostTensors) {
        let mut operands = self.host_operands.borrow_mut();
        let name = format!("operand_{}", operands.len());
        self.state.host_values.borrow_mut().insert(fault, name.clone());
        operands.insert(name, source);
    }

    /// A transfer names each of the host's values once and for all. So none may be replaced from
    /// one trip of a loop to the next, or leave the loop or branch in which it was made.
    fn check_host_values(&self, op: &Op, outputs: &[Value], kept_before: usize) -> Result<()> {
        for fault in self.state.kept.borrow_mut().drain(kept_before..) {
            self.state.host_values.borrow_mut().remove(&fault);
        }
        let replaced =
            |(before, after): (&Value, &Value)| before != after && after.fault().is_some();
        let loops = op.node.is(Fact::Loop) && !self.state.spec.host_ops.is_empty();
        if loops
            && op.executor.faults_since(0).is_empty()
            && op.values.iter().zip(outputs).any(replaced)
        {
            return Err(error!(
                Unsupported,
                "this loop carries a value that only the host can hold"
            )
            .help("put the whole loop under outside compilation, or carry only numbers"));
        }
        Ok(())
    }
}

/// Applies the sharding that a node has from its attributes or its device.
pub(super) fn annotate_outputs(op: &Op, outputs: &mut [Value]) -> Result<()> {
    let cores = op.cluster().map_or(1, |own| own.spec.num_cores_per_replica);
    if cores == 1 || op.name() == HOST_CALL || op.node.is(Fact::SetsSharding) {
        return Ok(());
    }
    let mut shardings = Sharding::of_outputs(op.node, cores)?;
    if let Some(core) = pinned_core(op.node) {
        shardings.resize(outputs.len(), Sharding::OnCore(core));
    }
    for (output, sharding) in outputs.iter_mut().zip(&shardings) {
        *output = op.annotate(output, sharding)?;
    }
    Ok(())
}

impl Environment for InCluster<'_> {
    fn entropy(&self) -> Option<u32> {
        self.host_executor.environment.entropy()
    }

    /// A parameter's compile-time value is that of the host's operands.
    fn value_of(&self, _: &Executor, parameter: Tensor) -> Result<Literal, NotKnown> {
        let unknown = |reason| NotKnown { reason, ..NotKnown::default() };
        let (host, operands) = (self.host_executor, self.operands.borrow());
        let tensors = operands.get(&parameter.id());
        let tensors = tensors.ok_or_else(|| unknown("this comes from the host at run time"))?;
        let values = tensors.iter().map(|&id| host.demand(host.hlo.tensor(id)));
        let mut values = values.collect::<Result<Vec<Literal>, NotKnown>>()?;
        values.dedup();
        let only = values.pop().filter(|_| values.is_empty());
        only.ok_or_else(|| unknown("this differs from one replica to another"))
    }

    fn launch(&self, _: &Op) -> Lowered {
        bail!(InvalidCluster, "a cluster can't hold another")
    }

    fn execute(&self, op: &Op) -> Outcome {
        if self.state.in_host_call.get() {
            return self.host.execute(op);
        }
        let kept_before = self.state.kept.borrow().len();
        let mut outputs = op.execute().inspect_err(|&fault| {
            // A string that the device can't hold may still be meant for a host call.
            if let ("Const", Ok(tensor)) = (op.name(), op.attr::<&TensorProto>("value")) {
                let constant = tensor.encode_to_vec().into();
                self.add_host_operand(fault, v1::HostTensors { constant, tensors: Vec::new() });
                let dims = self.host.stated_dims(op, 1).pop().flatten();
                self.host.opaque_dims.borrow_mut().extend(dims.map(|dims| (fault, dims)));
            }
        })?;
        if op.name() != HOST_CALL {
            self.check_host_values(op, &outputs, kept_before)
                .map_err(|problem| op.fail(problem))?;
        }
        annotate_outputs(op, &mut outputs).map_err(|problem| op.fail(problem))?;
        Ok(outputs)
    }

    fn cluster(&self) -> Option<&ClusterState<'_>> {
        (!self.state.in_host_call.get()).then_some(&self.state)
    }
}
