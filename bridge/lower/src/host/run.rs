//! Runs a plan on a [`Device`].
//!
//! Host ops are lowered as usual, and wait in the builder until a launch, a predicate or an output
//! needs their values. Just that part is then compiled and run.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use rustc_hash::FxHashMap;
use tpubridge_cluster::{EXPORTED_LAUNCH, Plan};
use tpubridge_diagnostic::{Diagnostics, Result, ensure, error};
use tpubridge_graph::{BoundGraph, Function, Input};
use tpubridge_hlo::{Builder, Id, Interface, Literal, Shape, Tensor};
use tpubridge_proto::v1;

use super::launch::{Launch, inconsistent, sharding_of};
use super::packed::{DeviceName, PackedVariables, devices_of};
use super::{Device, Host, boundary};
use crate::executor::{Environment, Executor, Lowered, NotKnown, Op, Outcome};
use crate::ops::REGISTRY;
use crate::value::Value;

/// Where a run gets its clusters from.
#[derive(Clone, Copy)]
enum Clusters<'a> {
    /// Each is lowered at its launch, for the shapes that arrive.
    Planned(&'a Plan),
    Lowered(&'a [v1::Cluster]),
}

struct Running<'a> {
    clusters: Clusters<'a>,
    host: Host<'a>,
    packed: PackedVariables,
    device: RefCell<&'a mut dyn Device>,
    /// Values of the host's builder that have been given or computed.
    known: RefCell<FxHashMap<Id, Literal>>,
    /// The size of the host's builder when it last ran.
    settled: Cell<usize>,
}

impl Running<'_> {
    fn compute(&self, hlo: &Builder, wanted: &[Id]) -> Result<Vec<Literal>> {
        let mut known = self.known.borrow_mut();
        let mut results: Vec<Id> =
            wanted.iter().copied().filter(|id| !known.contains_key(id)).collect();
        if !results.is_empty() {
            // A random number that is drawn now must not be drawn again for a later reader.
            results.extend(hlo.unrepeatable(self.settled.replace(hlo.size())));
            let inputs = hlo.inputs_of(&results, &|id| known.contains_key(&id));
            let args: Option<Vec<Literal>> =
                inputs.iter().map(|id| known.get(id).cloned()).collect();
            let args =
                args.ok_or_else(|| error!(Internal, "a host op needs a value that nothing gives"))?;
            let params = inputs.into_iter().map(Into::into).collect();
            let interface =
                Interface { name: "host".to_owned(), params, results, ..Interface::default() };
            let module = v1::Cluster {
                name: interface.name.clone(),
                num_replicas: 1,
                num_cores_per_replica: 1,
                hlo: hlo.emit(&interface).map_err(|fault| error!(Internal, "{fault}"))?.into(),
                ..Default::default()
            };
            let outputs = self.device.borrow_mut().execute(&module, vec![args])?;
            known.extend(interface.results.into_iter().zip(outputs.into_iter().flatten()));
        }
        Ok(wanted.iter().map(|id| known[id].clone()).collect())
    }

    /// A tensor of the host's builder that has this value.
    fn given<'b>(&self, hlo: &'b Builder, value: Literal) -> Tensor<'b> {
        let parameter = hlo.parameter(Shape::array(value.dtype(), value.dims()));
        self.known.borrow_mut().insert(parameter.id(), value);
        parameter
    }

    /// The values of tensors, each cut to its real sizes.
    fn values(&self, hlo: &Builder, named: &[(String, Value)]) -> Result<Vec<Literal>> {
        let mut wanted = Vec::new();
        for (name, value) in named {
            let (mut data, sizes) = value.parts(hlo).ok_or_else(|| {
                error!(Unsupported, "`{name}` can't be returned: it is {}", value.describe(hlo))
            })?;
            for (axis, size) in sizes.into_iter().enumerate() {
                if let Some(size) = size {
                    data = data.slice_axis(
                        axis,
                        0,
                        self.compute(hlo, &[size.id()])?[0].get(0).to_i64(),
                    );
                }
            }
            wanted.push(data.id());
        }
        self.compute(hlo, &wanted)
    }

    /// Runs one launch on the devices of these `names`, or on the first ones.
    fn execute_launch(&self, op: &Op, mut launch: Launch, names: &[DeviceName]) -> Lowered {
        let (hlo, cluster) = (op.hlo(), launch.cluster);
        let cores = cluster.num_cores_per_replica as usize;
        let devices = devices_of(names, cluster.num_replicas as usize * cores);
        self.packed.unpack(&mut launch, &devices);
        let tensors = launch.tensors(op).ok_or_else(|| inconsistent(cluster))?;
        let mut values = self.compute(hlo, &tensors)?.into_iter();

        let mut args = vec![Vec::new(); devices.len()];
        for (arg, operands) in cluster.args.iter().zip(&launch.operands) {
            let (sharding, mut shards) = (sharding_of(cluster, &arg.sharding)?, Vec::new());
            for value in values.by_ref().take(operands.len()) {
                shards.extend(if arg.partitioned {
                    vec![value]
                } else {
                    sharding.split(&value, cores)?
                });
            }
            args.iter_mut().zip(shards).for_each(|(own, shard)| own.push(shard));
        }
        let outputs = self.device.borrow_mut().execute(cluster, args)?;
        launch.complete(op, |output, replica, core| {
            let shards = outputs.iter().skip(replica * cores).take(cores);
            let shards: Option<Vec<Literal>> =
                shards.map(|own| own.get(output.position).cloned()).collect();
            let shards = shards
                .filter(|shards| shards.len() == cores)
                .ok_or_else(|| inconsistent(cluster))?;
            let value = match core {
                Some(core) if !output.sharding.tiles().is_empty() => shards[core].clone(),
                _ => output.sharding.join(&shards, output.dims)?,
            };
            Ok(self.given(hlo, value).into())
        })
    }

    /// Runs the one of `clusters` that this node of an exported host graph stands for.
    fn launch_lowered(&self, op: &Op, clusters: &[v1::Cluster]) -> Lowered {
        let names: Vec<String> =
            op.node.inputs.iter().map(|&x| op.function.graph.tensor_name(x)).collect();
        let site = (op.executor.function_name(op.function), op.node.name.as_str());
        let own =
            clusters.iter().filter(|each| (&*each.launch_function, &*each.launch_node) == site);
        let mut launches =
            own.map(|each| Launch::new(each, op, &names)).collect::<Result<Vec<_>>>()?;
        launches.retain(|launch| launch.tensors(op).is_some());
        let refusal =
            |why| error!(Unsupported, "{why}").help("run the model itself, not its bundle");
        match (launches.pop(), launches.is_empty()) {
            (None, _) => Err(refusal("no cluster of the bundle takes the shapes that arrive here")),
            (_, false) => Err(refusal("several clusters of the bundle could run here")),
            (Some(launch), _) if !launch.cluster.host_transfers.is_empty() => {
                Err(refusal("the cluster has host transfers, which the CPU plugin can't make"))
            }
            (Some(launch), _) => self.execute_launch(op, launch, &[]),
        }
    }
}

impl Environment for Running<'_> {
    fn entropy(&self) -> Option<u32> {
        Some(RandomState::new().hash_one(()) as u32)
    }

    fn value_of(&self, _: &Executor, parameter: Tensor) -> Result<Literal, NotKnown> {
        self.known.borrow().get(&parameter.id()).cloned().ok_or_else(NotKnown::default)
    }

    fn launch(&self, op: &Op) -> Lowered {
        let plan = match self.clusters {
            Clusters::Planned(plan) => plan,
            Clusters::Lowered(clusters) => return self.launch_lowered(op, clusters),
        };
        let spec = boundary::spec_of(op, plan)?;
        let cluster = boundary::lower(op, spec, &self.host)?;
        let Some(cluster) = cluster.filter(|_| op.executor.faults_since(0).is_empty()) else {
            return boundary::failed(op);
        };
        self.execute_launch(
            op,
            Launch::new(&cluster, op, &spec.launch.operands)?,
            &spec.devices.names,
        )
    }

    fn execute(&self, op: &Op) -> Outcome {
        if op.name() == EXPORTED_LAUNCH && matches!(self.clusters, Clusters::Lowered(_)) {
            return self.launch(op).map(|outputs| outputs.0).map_err(|problem| op.fail(problem));
        }
        if self.host.launches(op.node) {
            return op.execute();
        }
        self.packed.execute(op, |op| self.host.execute(op))
    }

    fn steps_through(&self, function: &Function) -> bool {
        self.host.function_launches(&function.name)
    }

    fn observe(&self, executor: &Executor, predicate: Tensor) -> Result<Literal> {
        Ok(self.compute(&executor.hlo, &[predicate.id()])?.remove(0))
    }
}

/// Returns the plan's outputs, and then the variables that it wrote, by name.
pub fn run(
    plan: &Plan,
    loop_bounds: &BTreeMap<String, i64>,
    value_of: &mut dyn FnMut(&Input) -> Result<Literal>,
    device: &mut dyn Device,
) -> Result<Vec<(String, Literal)>, Diagnostics> {
    let used = plan.clusters.iter().flat_map(|spec| {
        devices_of(&spec.devices.names, spec.num_replicas * spec.num_cores_per_replica)
    });
    let packed = PackedVariables::new(used, true);
    run_host(&plan.host, Clusters::Planned(plan), packed, loop_bounds, value_of, device)
}

/// As [`run`], for an exported host graph and the clusters that were lowered with it.
pub fn run_lowered(
    host: &BoundGraph,
    clusters: &[v1::Cluster],
    value_of: &mut dyn FnMut(&Input) -> Result<Literal>,
    device: &mut dyn Device,
) -> Result<Vec<(String, Literal)>, Diagnostics> {
    let mut most = 0;
    for cluster in clusters {
        let (replicas, cores) = (cluster.num_replicas.into(), cluster.num_cores_per_replica.into());
        let (replicas, cores) = tpubridge_cluster::checked_counts(replicas, cores)?;
        most = most.max(replicas * cores);
    }
    let in_order = clusters.iter().all(|cluster| cluster.device_coordinates.is_empty());
    let packed = PackedVariables::new(devices_of(&[], most), in_order);
    run_host(host, Clusters::Lowered(clusters), packed, &BTreeMap::new(), value_of, device)
}

fn run_host(
    program: &BoundGraph,
    clusters: Clusters,
    packed: PackedVariables,
    loop_bounds: &BTreeMap<String, i64>,
    value_of: &mut dyn FnMut(&Input) -> Result<Literal>,
    device: &mut dyn Device,
) -> Result<Vec<(String, Literal)>, Diagnostics> {
    let (host, device) = (Host::new(program, true), RefCell::new(&mut *device as &mut dyn Device));
    let (known, settled, faults) = Default::default();
    let environment = Running { clusters, host, packed, device, known, settled };
    let executor = Executor::new(&REGISTRY, &program.library, &environment, loop_bounds, &faults);
    let (args, params) = environment.host.bind_inputs(&executor);
    environment.packed.copy(&executor, program, &args);
    for (input, param) in program.inputs.iter().zip(&params) {
        let Some(param) = param.map(|id| executor.hlo.tensor(id)) else { continue };
        let value = value_of(input)?;
        let shape = Shape::array(value.dtype(), value.dims());
        ensure!(
            &shape == param.shape(),
            BadRequest,
            "`{}` must be {param}, but its value is {shape}",
            input.name
        );
        environment.known.borrow_mut().insert(param.id(), value);
    }
    let results = executor.call(&program.entry, &args, None)?;
    results.iter().for_each(|result| executor.report_if_opaque(result));

    let mut named: Vec<(String, Value)> =
        program.output_names.iter().cloned().zip(results).collect();
    let mut variables = Vec::new();
    for ((input, arg), param) in program.inputs.iter().zip(&args).zip(params) {
        if let (&Value::Handle(cell), Some(old)) = (arg, param) {
            let new = executor.load(environment.packed.reported(cell));
            executor.report_if_opaque(&new);
            let written = new != Value::Tensor(old);
            variables.push((input, cell, environment.known.borrow()[&old].clone(), written));
            named.extend(written.then(|| (input.name.clone(), new)));
        }
    }
    executor.check()?;
    environment.packed.check_distinct(&variables)?;
    let values = environment.values(&executor.hlo, &named)?;
    Ok(named.into_iter().map(|(name, _)| name).zip(values).collect())
}
