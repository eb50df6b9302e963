//! What the ops of one cluster share: its cores, its channels, and the values that its host keeps.

use std::cell::{Cell, RefCell};
use std::collections::hash_map::Entry;

use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use tpubridge_cluster::{Cluster, Sharding};
use tpubridge_diagnostic::Result;
use tpubridge_hlo::{CustomCall, Dtype, Id, Shape, Tensor};
use tpubridge_proto::v1;

use super::{Op, axis_in};
use crate::value::{Fault, Value};

pub struct ClusterState<'a> {
    pub spec: &'a Cluster,
    /// Whether it is lowered for one run, here and now.
    pub runs: bool,
    /// The target's, which only StableHLO modules depend on.
    pub platform: &'a str,
    pub holds_module: Cell<bool>,
    /// Each sharding in the body, with the shape of a tensor that has it.
    pub annotated: RefCell<FxHashSet<(Sharding, Vec<i64>)>>,
    /// The group assignment behind each key that `CollectiveAssignGroupV2` has made.
    pub groups_by_key: RefCell<FxHashMap<Id, Id>>,
    /// The names of the values that only the host has, and that the body hands to host calls.
    pub host_values: RefCell<FxHashMap<Fault, String>>,
    /// Those of them that host calls have returned, oldest first.
    pub kept: RefCell<Vec<Fault>>,
    pub in_host_call: Cell<bool>,
    channels: Cell<i64>,
    host_calls: Cell<usize>,
}

impl<'a> ClusterState<'a> {
    pub fn new(spec: &'a Cluster, runs: bool, platform: Option<&'a str>) -> Self {
        let (annotated, groups_by_key, host_values, kept) = Default::default();
        let (in_host_call, channels, host_calls) = Default::default();
        let platform = if runs { "cpu" } else { platform.unwrap_or("tpu") };
        Self {
            spec,
            runs,
            platform,
            holds_module: Cell::new(false),
            annotated,
            groups_by_key,
            host_values,
            kept,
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
}

impl<'a> Op<'a> {
    /// `None` on the host.
    pub fn cluster(&self) -> Option<&'a ClusterState<'a>> {
        self.executor.environment.cluster()
    }

    /// `value`, marked as lying among the cores as `sharding` says.
    pub fn annotate(&self, value: &Value, sharding: &Sharding) -> Result<Value> {
        let cluster = self.cluster().filter(|own| own.spec.num_cores_per_replica > 1);
        let (Some(cluster), Some((data, sizes))) = (cluster, value.parts(self.hlo())) else {
            return Ok(value.clone());
        };
        sharding.check_rank(data.dims())?;
        cluster.annotated.borrow_mut().insert((sharding.clone(), data.dims().to_vec()));
        let marked = self.sharding_call(CustomCall::SHARDING, data, data.dims(), sharding)?;
        Ok(Value::sized(marked, &sizes))
    }

    /// A call that only the partitioner reads, whose result has `dims` and `sharding`.
    pub fn sharding_call(
        &self,
        target: &str,
        x: Tensor,
        dims: &[i64],
        sharding: &Sharding,
    ) -> Result<Tensor<'a>> {
        // The partitioner may split these axes further, as it sees fit.
        let open: &[i64] = self.attr_or("unspecified_dims", &[][..])?;
        let open = open.iter().map(|&axis| Ok(axis_in(axis, x.rank())?.to_string()));
        let open = open.collect::<Result<Vec<_>>>()?.join(",");
        let config = if open.is_empty() { open } else { format!("unspecified_dims=[{open}]") };
        let (call, shape) = (CustomCall::new(target, config), Shape::array(x.dtype(), dims));
        Ok(self.hlo().custom_call(call, &[x], shape, Some(sharding.to_proto())))
    }
}

pub fn tensor_type(dtype: Dtype, dims: &[i64]) -> v1::TensorType {
    v1::TensorType { dtype: dtype.to_tensorflow().as_str_name().to_owned(), shape: dims.to_vec() }
}

pub fn type_of(tensor: Tensor) -> Option<v1::TensorType> {
    Some(tensor_type(tensor.dtype(), tensor.dims()))
}

pub fn describe_sharding(sharding: &Sharding, dims: &[i64]) -> v1::Sharding {
    v1::Sharding {
        op_sharding: sharding.to_proto().encode_to_vec().into(),
        text: sharding.to_string(),
        core_shape: sharding.shard_dims(dims),
    }
}
