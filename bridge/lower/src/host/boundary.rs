//! Lowers one launch of a cluster to a module of its own, and describes how to call it.

use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use tpubridge_cluster::{Annotation, Arg, Cluster, Plan, Sharding};
use tpubridge_diagnostic::{Result, bail, ensure, error};
use tpubridge_graph::{DataType, PartialShape};
use tpubridge_hlo::{Entry, Parameter, Shape, Tensor};
use tpubridge_proto::tensorflow::tpu::{TpuCompileMetadataProto, tpu_compile_metadata_proto as tf};
use tpubridge_proto::v1::{self, ArgumentKind};

use super::{Host, InCluster, describe_sharding, type_of};
use crate::executor::{Executor, Record};
use crate::op::{Lowered, Op};
use crate::value::{Cell, Value};

pub fn spec_of<'p>(op: &Op, plan: &'p Plan) -> Result<&'p Cluster> {
    let spec = plan.clusters.get(op.attr::<usize>("cluster")?);
    spec.ok_or_else(|| error!(InvalidNode, "{} is an op of tpubridge's own", op.name()))
}

/// `None` if it has faults, which are then among the host's.
pub fn lower(op: &Op, spec: &Cluster, host: &Host) -> Result<Option<v1::Cluster>> {
    let outer = op.executor;
    let environment = InCluster::new(spec, host, outer);
    let device = Executor::new(outer.library, &environment, outer.loop_bounds, outer.faults);
    let mut boundary = Boundary {
        outer,
        device: &device,
        environment: &environment,
        spec,
        params: Vec::new(),
        by_cell: FxHashMap::default(),
    };
    let operands = spec.operands_by_arg(op.values).into_iter();
    let operands = operands.zip(spec.operands_by_arg(&spec.launch.operands));
    let args = spec.args.iter().zip(operands).map(|(arg, (values, names))| {
        boundary.argument(arg, values, names).map_err(|problem| {
            problem.note(format!("it is an argument of the cluster `{}`", spec.name))
        })
    });
    let args = args.collect::<Result<Vec<Value>>>()?;

    let token = device.load(Executor::TOKEN);
    let results = device.call(&spec.body, &args, None)?;
    let written = boundary.params.iter().filter_map(|param| Some(device.load(param.variable?)));
    results.iter().cloned().chain(written).for_each(|value| device.need(&value));
    let faults = device.faults_since(0);
    if !faults.is_empty() {
        faults.into_iter().for_each(|fault| outer.need(&Value::Opaque(fault)));
        return Ok(None);
    }
    let effect = match device.load(Executor::TOKEN) {
        Value::Tensor(last) if Value::Tensor(last) != token => Some(last),
        _ => None,
    };
    let name =
        if spec.options.module_name.is_empty() { &spec.name } else { &spec.options.module_name };
    let entry =
        Entry { name: name.clone(), effects: effect.into_iter().collect(), ..Entry::default() };
    boundary.finish(entry, &results).map(Some)
}

/// The outputs of a launch that has faults.
pub fn failed(op: &Op) -> Lowered {
    let fault = op.executor.faults.borrow_mut().add(None, op.executor.faults_since(0));
    Ok(vec![Value::Opaque(fault); op.attr::<Vec<DataType>>("Tout")?.len()].into())
}

struct Boundary<'a> {
    outer: &'a Executor<'a>,
    device: &'a Executor<'a>,
    environment: &'a InCluster<'a>,
    spec: &'a Cluster,
    params: Vec<Param<'a>>,
    /// The parameters that each of the host's variables is behind.
    by_cell: FxHashMap<Cell, Vec<usize>>,
}

struct Param<'a> {
    arg: &'a Arg,
    name: String,
    value: Tensor<'a>,
    host_tensors: Vec<String>,
    /// For a variable: the host's cells, and its own in the cluster.
    cells: Vec<Cell>,
    variable: Option<Cell>,
}

impl<'a> Boundary<'a> {
    /// What the cluster's body sees of one argument.
    fn argument(&mut self, arg: &'a Arg, operands: &[Value], names: &[String]) -> Result<Value> {
        let (outer, hlo, spec) = (self.outer, &self.device.hlo, self.spec);
        let count =
            spec.num_replicas * if arg.partitioned { spec.num_cores_per_replica } else { 1 };
        let host_tensors: Vec<String> = names.iter().cycle().take(count).cloned().collect();
        let cell = |value: &Value| if let Value::Handle(cell) = value { Some(*cell) } else { None };
        let cells: Vec<Cell> = operands.iter().cycle().take(count).filter_map(cell).collect();

        // Two handles of one variable must see each other's writes.
        let earlier = cells.first().and_then(|cell| self.by_cell.get(cell)).into_iter().flatten();
        let mut earlier = earlier.map(|&position| &self.params[position]);
        if let Some(same) =
            earlier.find(|param| param.cells == cells).and_then(|same| same.variable)
        {
            return Ok(Value::Handle(same));
        }

        let mut tensors = Vec::new();
        for operand in operands {
            match cell(operand).map_or_else(|| operand.clone(), |cell| outer.load(cell)) {
                Value::Tensor(id) => tensors.push(outer.hlo.tensor(id)),
                Value::Opaque(fault) => {
                    let source = v1::HostTensors { tensors: host_tensors, ..Default::default() };
                    self.environment.add_host_operand(fault, source);
                    return Ok(Value::Opaque(fault));
                }
                other => {
                    let what = other.describe(&outer.hlo);
                    return Err(error!(Unsupported, "`{}` enters a cluster as {what}", arg.name)
                        .help("give it a static shape on the host, as `maximum_shapes` does"));
                }
            }
        }
        let first = tensors[0];
        if let Some(at) = tensors.iter().position(|other| other.shape() != first.shape()) {
            return Err(error!(InvalidCluster, "the operands of `{}` differ in shape", arg.name)
                .note(format!("`{}` is {first}, and `{}` is {}", names[0], names[at], tensors[at]))
                .help("give every replica the same shape, or pad them with `maximum_shapes`"));
        }
        let mut dims = first.dims().to_vec();
        let sharding = arg.sharding.as_ref().filter(|_| arg.partitioned);
        if let Some(Annotation { sharding, site, .. }) = sharding {
            sharding.check_rank(&dims).map_err(|problem| problem.at(site.clone()))?;
            dims.iter_mut()
                .zip(sharding.tiles())
                .for_each(|(size, tiles)| *size = size.saturating_mul(*tiles));
        } else if cells.is_empty()
            && !spec.fixed_boundary
            && first.count() > 0
            && let Some(value) = first.constant()
            && tensors[1..].iter().all(|other| other.constant().as_ref() == Some(&value))
        {
            return Ok(hlo.on_behalf_of(&arg.name, "Const", || hlo.constant(value)).into());
        }

        let variable_names = self.environment.host.variable_names.borrow();
        let own_name = cells.first().filter(|&first| cells.iter().all(|cell| cell == first));
        let name = own_name.and_then(|cell| variable_names.get(cell)).unwrap_or(&arg.name);
        let value =
            hlo.on_behalf_of(name, "_Arg", || hlo.parameter(Shape::array(first.dtype(), &dims)));
        if let Some(rule) = hlo.take_error() {
            bail!(LimitExceeded, "{rule}");
        }
        let wholes = (dims == first.dims()).then(|| tensors.iter().map(|each| each.id()).collect());
        self.environment.operands.borrow_mut().insert(value.id(), wholes);
        for cell in cells.iter().collect::<FxHashSet<_>>() {
            self.by_cell.entry(*cell).or_default().push(self.params.len());
        }
        let variable = (!cells.is_empty()).then(|| self.device.new_cell(value.into()));
        self.params.push(Param {
            arg,
            name: name.to_owned(),
            value,
            host_tensors,
            cells,
            variable,
        });
        Ok(variable.map_or(value.into(), Value::Handle))
    }

    /// The sharding of the argument or result `name`.
    fn sharding(&self, name: &str, found: Option<&Annotation>, dims: &[i64]) -> Result<Sharding> {
        let annotated = self.environment.annotated.borrow();
        let applies = |found: &&Annotation| {
            !found.if_same_shape || annotated.contains(&(found.sharding.clone(), dims.to_vec()))
        };
        let Some(Annotation { sharding, site, .. }) = found.filter(applies) else {
            let several = self.spec.num_cores_per_replica > 1;
            return Ok(if several {
                self.spec.default_sharding.clone()
            } else {
                Sharding::Replicated
            });
        };
        let manual = error!(InvalidCluster, "a manual sharding can't be on a cluster's edge")
            .help("keep it between `auto_to_manual_spmd_partition` and its inverse");
        let checked = if sharding.is_manual() { Err(manual) } else { sharding.check_rank(dims) };
        checked.map_err(|problem| {
            problem.at(site.clone()).note(format!("`{name}` takes this sharding"))
        })?;
        Ok(if self.spec.num_cores_per_replica > 1 {
            sharding.clone()
        } else {
            Sharding::Replicated
        })
    }

    fn finish(&self, mut entry: Entry, results: &[Value]) -> Result<v1::Cluster> {
        let spec = self.spec;
        let cores = spec.num_cores_per_replica;
        let mut metadata = TpuCompileMetadataProto {
            args: Vec::new(),
            retvals: Vec::new(),
            num_replicas: spec.num_replicas as i32,
            num_cores_per_replica: cores as i32,
            use_spmd_for_xla_partitioning: cores > 1,
            device_assignment: spec.devices.to_proto(cores),
            ..spec.options.clone()
        };
        let results = results.iter().enumerate();
        let results = results
            .map(|(position, value)| self.result(position, value, &mut entry, &mut metadata));
        let results = results.collect::<Result<_>>()?;
        let args = self.params.iter().map(|param| self.parameter(param, &mut entry, &mut metadata));
        let args = args.collect::<Result<_>>()?;
        if cores == 1 {
            entry.result_shardings.clear();
        }

        let transfer =
            |record| if let Record::Transfer(transfer) = record { Some(*transfer) } else { None };
        let host_transfers: Vec<_> =
            self.device.records.take().into_iter().filter_map(transfer).collect();
        let read: FxHashSet<&String> =
            host_transfers.iter().flat_map(|each| &each.function_args).collect();
        let mut host_operands = self.environment.host_operands.take();
        host_operands.retain(|name, _| read.contains(name));
        Ok(v1::Cluster {
            name: spec.name.clone(),
            num_replicas: metadata.num_replicas,
            num_cores_per_replica: metadata.num_cores_per_replica,
            args,
            results,
            hlo: self.device.hlo.emit(&entry).map_err(|fault| error!(Internal, "{fault}"))?.into(),
            mesh_shape: spec.devices.mesh_shape.clone(),
            device_coordinates: spec.devices.coordinates.clone(),
            device_ids: spec.devices.ids.clone(),
            compile_metadata: metadata.encode_to_vec().into(),
            launch_node: spec.launch.node.clone(),
            launch_function: spec.launch.function.clone(),
            host_transfers,
            host_ops: spec.host_ops.clone(),
            host_operands,
        })
    }

    fn result(
        &self,
        position: usize,
        value: &Value,
        entry: &mut Entry,
        metadata: &mut TpuCompileMetadataProto,
    ) -> Result<v1::Output> {
        let (hlo, spec) = (&self.device.hlo, self.spec);
        let name = &spec.result_names[position];
        let (data, sizes) = value.parts(hlo).ok_or_else(|| {
            error!(Unsupported, "`{name}` can't leave the cluster: it is {}", value.describe(hlo))
                .help("fetch a tensor, such as a variable's read or a list's stack")
        })?;
        ensure!(matches!(data.shape(), Shape::Array(..)), Internal, "`{name}` is {data}");
        let dynamic = sizes
            .iter()
            .enumerate()
            .filter_map(|(axis, size)| Some((position, axis, (*size)?.id())));
        // Shards of a run-time size could not be told from their padding.
        let found =
            spec.result_shardings[position].as_ref().filter(|_| matches!(value, Value::Tensor(_)));
        let sharding = self.sharding(name, found, data.dims())?;

        entry.dynamic_sizes.extend(dynamic.clone());
        entry.results.push(data.id());
        entry.result_shardings.push(sharding.to_proto());
        metadata.retvals.push(tf::Retval { sharding: Some(sharding.to_proto()) });
        let outputs = position * spec.num_replicas..(position + 1) * spec.num_replicas;
        Ok(v1::Output {
            name: name.clone(),
            r#type: type_of(data),
            tiles: sharding.tiles().to_vec(),
            dynamic_dimensions: dynamic.map(|(_, axis, _)| axis as i32).collect(),
            sharding: Some(describe_sharding(&sharding, data.dims())),
            host_tensors: outputs.map(|index| format!("{}:{index}", spec.launch.node)).collect(),
        })
    }

    fn parameter(
        &self,
        param: &Param,
        entry: &mut Entry,
        metadata: &mut TpuCompileMetadataProto,
    ) -> Result<v1::Argument> {
        let (Param { arg, name, value, .. }, spec) = (param, self.spec);
        let position = entry.params.len();
        let sharding = self.sharding(name, arg.sharding.as_ref(), value.dims())?;
        entry.params.push(Parameter {
            value: value.id(),
            sharding: (spec.num_cores_per_replica > 1).then(|| sharding.to_proto()),
            same_on_all_replicas: spec.num_replicas > 1 && arg.same_across_replicas,
        });

        let mut aliased_output = None;
        if let Some(Value::Tensor(new)) = param.variable.map(|cell| self.device.load(cell))
            && new != value.id()
        {
            let mut sharers = param.cells.iter().flat_map(|cell| &self.by_cell[cell]);
            if let Some(&other) = sharers.find(|&&other| other != position) {
                let other = &self.params[other].name;
                return Err(error!(
                    InvalidCluster,
                    "`{name}` is written, and shares a variable with `{other}`"
                )
                .help("let each variable enter the cluster in one way: replicated, or directly"));
            }
            aliased_output = Some(entry.results.len() as i32);
            entry.aliases.push((entry.results.len(), position));
            entry.results.push(new);
            entry.result_shardings.push(sharding.to_proto());
        }

        let (kind, tensorflow_kind) = match param.variable {
            Some(_) => (ArgumentKind::Variable, tf::arg::Kind::Variable),
            None if arg.guaranteed_constant => {
                (ArgumentKind::GuaranteedConstant, tf::arg::Kind::GuaranteedConstant)
            }
            None => (ArgumentKind::Parameter, tf::arg::Kind::Parameter),
        };
        metadata.args.push(tf::Arg {
            name: name.clone(),
            kind: tensorflow_kind.into(),
            dtype: value.dtype().to_tensorflow().into(),
            shape: Some(PartialShape(Some(value.dims().to_vec())).to_proto()),
            sharding: Some(sharding.to_proto()),
            is_same_data_across_replicas: arg.same_across_replicas,
            ..tf::Arg::default()
        });
        Ok(v1::Argument {
            name: name.clone(),
            kind: kind.into(),
            r#type: type_of(*value),
            updated: aliased_output.is_some(),
            tiles: sharding.tiles().to_vec(),
            sharding: Some(describe_sharding(&sharding, value.dims())),
            host_tensors: param.host_tensors.clone(),
            partitioned: arg.partitioned,
            same_across_replicas: arg.same_across_replicas,
            aliased_output,
        })
    }
}
