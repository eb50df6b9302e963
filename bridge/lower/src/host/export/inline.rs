//! Puts clusters in the place of their launches.
//!
//! Every replica runs the whole module, on the same arguments. At a launch it picks its own
//! operands, and afterwards it collects the results of all. So each ends with what `run` returns.

use std::cell::{Cell, RefCell};

use rustc_hash::{FxHashMap, FxHashSet};
use tpubridge_cluster::{Annotation, Cluster, Plan, Sharding};
use tpubridge_diagnostic::{Diagnostic, Result, Setting, error, help};
use tpubridge_hlo::{Channel, Dtype, Id, OpSharding, ReplicaGroups, Tensor};
use tpubridge_proto::v1;

use crate::executor::{ClusterState, Lowered, Op};
use crate::host::launch::{Launch, content};
use crate::host::packed::{PackedVariables, devices_of};
use crate::value::{self, Value};

pub struct Clusters<'a> {
    pub replicas: usize,
    pub cores_per_replica: usize,
    pub packed: PackedVariables,
    states: Vec<ClusterState<'a>>,
    /// The cluster whose body is being lowered.
    inside: Cell<Option<usize>>,
    /// How the tensors that enter a cluster or leave one lie among its cores.
    shardings: RefCell<FxHashMap<Id, Sharding>>,
}

fn counts(spec: &Cluster) -> (usize, usize) {
    (spec.num_replicas, spec.num_cores_per_replica)
}

fn refusal(spec: &Cluster, why: String) -> Diagnostic {
    error!(Unsupported, "the cluster `{}` can't be exported with its host: {why}", spec.name)
        .help(help!["take each cluster by itself, as ", Setting::Lower, " does"])
}

impl<'a> Clusters<'a> {
    pub fn of(plan: &'a Plan) -> Result<Clusters<'a>> {
        let mut spread = plan.clusters.iter().filter(|spec| counts(spec) != (1, 1));
        let first = spread.next();
        let (replicas, cores_per_replica) = first.map_or((1, 1), counts);
        if let Some(other) = spread.find(|spec| counts(spec) != (replicas, cores_per_replica)) {
            return Err(refusal(
                other,
                "another has other numbers of replicas or cores".to_owned(),
            ));
        }
        let used = plan.clusters.iter().flat_map(|spec| {
            devices_of(&spec.devices.names, spec.num_replicas * spec.num_cores_per_replica)
        });
        let states = plan.clusters.iter().map(|spec| ClusterState::new(spec, true, None)).collect();
        let (packed, (inside, shardings)) = (PackedVariables::new(used, true), Default::default());
        Ok(Clusters { replicas, cores_per_replica, packed, states, inside, shardings })
    }

    pub fn is_inside(&self) -> bool {
        self.inside.get().is_some()
    }

    /// A cluster of one core, in a module of more, is lowered as the host's ops are.
    pub fn current(&self) -> Option<&ClusterState<'a>> {
        let state = &self.states[self.inside.get()?];
        let spans_module = counts(state.spec) == (self.replicas, self.cores_per_replica);
        (spans_module && !state.in_host_call.get()).then_some(state)
    }

    /// That of an argument or a result of the module; `None` if a replica has one core.
    pub fn sharding_of(&self, value: Id) -> Option<OpSharding> {
        let sharding = self.shardings.borrow().get(&value).cloned().unwrap_or_default();
        (self.cores_per_replica > 1).then(|| sharding.to_proto())
    }

    pub fn launch(&self, op: &Op, index: usize) -> Lowered {
        let (state, executor) = (&self.states[index], op.executor);
        let spec = state.spec;
        if let Some(arg) = spec.args.iter().find(|arg| arg.partitioned) {
            return Err(refusal(spec, format!("the host has `{}` as shards", arg.name)));
        }
        let operands = self.operands(op, spec);
        // A variable that differs between replicas gets a cell for the cluster's time.
        let mut own_cells: Vec<(value::Cell, &[Value], Value)> = Vec::new();
        let mut args = Vec::new();
        for operands in &operands {
            let earlier = own_cells.iter().find(|(_, own, _)| own == operands);
            args.push(match (earlier, &operands[0]) {
                (Some(&(cell, ..)), _) => Value::Handle(cell),
                (_, Value::Handle(_)) if spec.num_replicas > 1 => {
                    let start = own_operand(op, spec, operands)?;
                    let cell = executor.new_cell(start.clone());
                    own_cells.push((cell, operands, start));
                    Value::Handle(cell)
                }
                (_, first @ Value::Handle(_)) => first.clone(),
                _ => own_operand(op, spec, operands)?,
            });
        }
        let starts = Vec::from_iter(args.iter().map(|arg| content(executor, arg)));
        self.inside.set(Some(index));
        let results = executor.call(&spec.body, &args, None);
        self.inside.set(None);
        let results = results?;

        for ((arg, value), start) in spec.args.iter().zip(&args).zip(&starts) {
            self.place(op, state, start, arg.sharding.as_ref());
            self.place(op, state, &content(executor, value), arg.sharding.as_ref());
        }
        for (cell, operands, start) in &own_cells {
            let (end, mut stored) = (executor.load(*cell), FxHashSet::default());
            if end == *start {
                continue;
            }
            if own_cells.iter().any(|(other, theirs, _)| {
                other != cell && theirs.iter().any(|each| operands.contains(each))
            }) {
                return Err(refusal(
                    spec,
                    "a variable that it writes enters it in two ways".to_owned(),
                ));
            }
            // A variable that several replicas share keeps the first one's update.
            for (handle, update) in operands.iter().zip(of_each_replica(op, spec, end)?) {
                if let &Value::Handle(cell) = handle
                    && stored.insert(cell)
                {
                    executor.store(cell, update);
                }
            }
        }
        let mut outputs = Vec::new();
        for (result, sharding) in results.into_iter().zip(&spec.result_shardings) {
            for output in of_each_replica(op, spec, result)? {
                self.place(op, state, &output, sharding.as_ref());
                outputs.push(output);
            }
        }
        Ok(outputs.into())
    }

    /// For each argument, the operand of each replica.
    fn operands(&self, op: &Op, spec: &Cluster) -> Vec<Vec<Value>> {
        let each =
            |given: &[Value]| given.iter().cycle().take(spec.num_replicas).cloned().collect();
        let operands = spec.operands_by_arg(op.values).into_iter().map(each).collect();
        let mut launch = Launch { cluster: &v1::Cluster::default(), operands };
        let count = spec.num_replicas * spec.num_cores_per_replica;
        self.packed.unpack(&mut launch, &devices_of(&spec.devices.names, count));
        launch.operands
    }

    /// Notes the sharding that a cluster's edge gives to `value`. The first one stays.
    fn place(&self, op: &Op, state: &ClusterState, value: &Value, found: Option<&Annotation>) {
        let (&Value::Tensor(id), Some(Annotation { sharding, if_same_shape, .. })) = (value, found)
        else {
            return;
        };
        let dims = op.hlo().tensor(id).dims();
        let applies =
            !if_same_shape || state.annotated.borrow().contains(&(sharding.clone(), dims.to_vec()));
        if applies && !sharding.is_manual() && sharding.check_rank(dims).is_ok() {
            self.shardings.borrow_mut().entry(id).or_insert_with(|| sharding.clone());
        }
    }
}

/// Of a tensor or a variable for each replica, the value of the one that runs.
fn own_operand(op: &Op, spec: &Cluster, operands: &[Value]) -> Result<Value> {
    let (hlo, values) =
        (op.hlo(), Vec::from_iter(operands.iter().map(|own| content(op.executor, own))));
    let opaque = values.iter().find(|value| value.fault().is_some());
    if let Some(value) =
        opaque.or(values.first().filter(|&first| values.iter().all(|own| own == first)))
    {
        return Ok(value.clone());
    }
    let whole =
        |value: &Value| if let &Value::Tensor(id) = value { Some(hlo.tensor(id)) } else { None };
    let tensors: Option<Vec<Tensor>> = values.iter().map(whole).collect();
    let tensors = tensors.filter(|all| all.iter().all(|each| each.shape() == all[0].shape()));
    let tensors = tensors
        .ok_or_else(|| refusal(spec, "an operand has no one shape on all replicas".to_owned()))?;
    if let Some(value) = tensors[0].constant()
        && tensors.iter().all(|other| other.constant().as_ref() == Some(&value))
    {
        return Ok(tensors[0].into());
    }
    let replica = hlo.replica_id().convert(Dtype::S32);
    let others = tensors[1..].iter().zip(1_i64..);
    Ok(others.fold(tensors[0], |rest, (&own, index)| replica.eq(index).select(own, rest)).into())
}

/// What each replica has as `value`.
fn of_each_replica(op: &Op, spec: &Cluster, value: Value) -> Result<Vec<Value>> {
    let size = spec.num_replicas;
    // Compile metadata describes one replica's program, whose results are each replica's own.
    if size == 1 || spec.fixed_boundary || value.fault().is_some() {
        return Ok(vec![value; size]);
    }
    let Value::Tensor(id) = value else {
        return Err(refusal(spec, format!("its replicas return {}", value.describe(op.hlo()))));
    };
    let (own, groups) =
        (op.hlo().tensor(id), ReplicaGroups { replicas: (0..size as i64).collect(), size });
    let all = own.insert_axis(0).all_gather(&groups, 0, Channel::default());
    Ok((0..size as i64).map(|replica| all.at(0, replica).into()).collect())
}
