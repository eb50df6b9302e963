//! The environment in which a cluster's body is lowered.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use tpubridge_cluster::{Cluster, HOST_CALL, Sharding, pinned_core};
use tpubridge_diagnostic::{Result, bail, error};
use tpubridge_hlo::{Id, Literal, Tensor};
use tpubridge_proto::tensorflow::TensorProto;
use tpubridge_proto::v1;

use super::Host;
use crate::constants::NotKnown;
use crate::executor::{Environment, Executor};
use crate::faults::Fault;
use crate::op::{Lowered, Op};
use crate::ops::tpu::sharding::annotate;
use crate::value::Value;

pub struct InCluster<'a> {
    pub spec: &'a Cluster,
    pub host: &'a Host<'a>,
    /// Each sharding in the body, with the shape of a tensor that has it.
    pub annotated: RefCell<FxHashSet<(Sharding, Vec<i64>)>>,
    /// The group assignment behind each key that `CollectiveAssignGroupV2` has made.
    pub groups_by_key: RefCell<FxHashMap<Id, Id>>,
    host_executor: &'a Executor<'a>,
    /// The host's tensors behind each parameter that they are the whole of.
    pub(super) operands: RefCell<FxHashMap<Id, Vec<Id>>>,
    /// The names of the values that only the host has, and that the body hands to host calls.
    host_values: RefCell<FxHashMap<Fault, String>>,
    /// Those of them that host calls have returned, oldest first.
    kept: RefCell<Vec<Fault>>,
    pub(super) host_operands: RefCell<BTreeMap<String, v1::HostTensors>>,
    in_host_call: Cell<bool>,
    channels: Cell<i64>,
    host_calls: Cell<usize>,
}

impl<'a> InCluster<'a> {
    pub(super) fn new(spec: &'a Cluster, host: &'a Host, host_executor: &'a Executor<'a>) -> Self {
        let (annotated, groups_by_key, operands, host_values, host_operands) = Default::default();
        let (kept, in_host_call, channels, host_calls) = Default::default();
        InCluster {
            spec,
            host,
            annotated,
            groups_by_key,
            host_executor,
            operands,
            host_values,
            kept,
            host_operands,
            in_host_call,
            channels,
            host_calls,
        }
    }

    /// Channels count from 1.
    pub fn new_channel(&self) -> i64 {
        self.channels.update(|count| count + 1);
        self.channels.get()
    }

    pub fn new_host_call(&self) -> usize {
        self.host_calls.replace(self.host_calls.get() + 1)
    }

    /// Runs `lower`, whose ops are the host's.
    pub fn as_host<R>(&self, lower: impl FnOnce() -> R) -> R {
        self.in_host_call.set(true);
        let result = lower();
        self.in_host_call.set(false);
        result
    }

    /// The name under which the host has this opaque value, if it does.
    pub fn host_value(&self, fault: Fault) -> Option<String> {
        self.host_values.borrow().get(&fault).cloned()
    }

    pub fn keep_on_host(&self, fault: Fault, name: &str) {
        if let Entry::Vacant(entry) = self.host_values.borrow_mut().entry(fault) {
            entry.insert(name.to_owned());
            self.kept.borrow_mut().push(fault);
        }
    }

    /// Notes that an opaque value is one that the host has from the start.
    pub(super) fn add_host_operand(&self, fault: Fault, source: v1::HostTensors) {
        let mut operands = self.host_operands.borrow_mut();
        let name = format!("operand_{}", operands.len());
        self.host_values.borrow_mut().insert(fault, name.clone());
        operands.insert(name, source);
    }

    /// A transfer names each of the host's values once and for all. So none may be replaced from
    /// one trip of a loop to the next, or leave the loop or branch in which it was made.
    fn check_host_values(&self, op: &Op, outputs: &[Value], kept_before: usize) -> Result<()> {
        for fault in self.kept.borrow_mut().drain(kept_before..) {
            self.host_values.borrow_mut().remove(&fault);
        }
        let replaced =
            |(before, after): (&Value, &Value)| before != after && after.fault().is_some();
        let loops = op.name().ends_with("While") && !self.spec.host_ops.is_empty();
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

    /// Applies the sharding that a node has from its attributes or its device.
    fn annotate_outputs(&self, op: &Op, outputs: &mut [Value]) -> Result<()> {
        let cores = self.spec.num_cores_per_replica;
        let name = op.name();
        if cores == 1 || name == HOST_CALL || name == "XlaSharding" || name.starts_with("XlaSpmd") {
            return Ok(());
        }
        let mut shardings = Sharding::of_outputs(op.node, cores)?;
        if let Some(core) = pinned_core(op.node) {
            shardings.resize(outputs.len(), Sharding::OnCore(core));
        }
        for (output, sharding) in outputs.iter_mut().zip(&shardings) {
            *output = annotate(op, output, sharding)?;
        }
        Ok(())
    }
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

    fn execute(&self, op: &Op) -> Result<Vec<Value>, Fault> {
        if self.in_host_call.get() {
            return self.host.execute(op);
        }
        let kept_before = self.kept.borrow().len();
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
        self.annotate_outputs(op, &mut outputs).map_err(|problem| op.fail(problem))?;
        Ok(outputs)
    }

    fn cluster(&self) -> Option<&InCluster<'_>> {
        (!self.in_host_call.get()).then_some(self)
    }
}
