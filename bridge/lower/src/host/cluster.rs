//! Lowers one launch of a cluster to a module of its own.

use tpubridge_cluster::{Cluster, Plan};
use tpubridge_diagnostic::{Result, bail, ensure, error};
use tpubridge_hlo::{Entry, Id, Literal, Shape, Tensor};
use tpubridge_proto::v1;

use super::type_of;
use crate::constants::NotKnown;
use crate::executor::{Environment, Executor};
use crate::op::{Lowered, Op};
use crate::value::{Cell, Value};

/// A lowered cluster, and how the host calls it.
pub struct Launch {
    pub cluster: v1::Cluster,
    /// One for each of `cluster.args`.
    pub operands: Vec<Operand>,
}

/// What the host passes for one argument: one value for each replica, or one for all.
pub struct Operand {
    pub tensors: Vec<Id>,
    /// For a variable, the host's cells that `tensors` were read from.
    pub cells: Vec<Cell>,
}

/// Inside a cluster, a parameter's compile-time value is that of the host's operands.
struct InCluster<'a> {
    host: &'a Executor<'a>,
    operands: std::cell::RefCell<Vec<(Id, Vec<Id>)>>,
}

impl Environment for InCluster<'_> {
    fn value_of(&self, _: &Executor, parameter: Tensor) -> Result<Literal, NotKnown> {
        let operands = self.operands.borrow();
        let tensors =
            operands.iter().filter(|each| each.0 == parameter.id()).flat_map(|each| &each.1);
        let values: Result<Vec<Literal>, NotKnown> =
            tensors.map(|&id| self.host.demand(self.host.hlo.tensor(id))).collect();
        let mut values = values?;
        values.dedup();
        let differs =
            NotKnown { reason: "this differs from one replica to another", ..NotKnown::default() };
        values.pop().filter(|_| values.is_empty()).ok_or(differs)
    }

    fn launch(&self, _: &Op) -> Lowered {
        bail!(InvalidCluster, "a cluster can't hold another")
    }
}

/// `None` if it has faults, which are then among the host's.
pub fn lower(op: &Op, plan: &Plan) -> Result<Option<Launch>> {
    let (host, spec) = (op.executor, &plan.clusters[op.attr::<usize>("cluster")?]);
    let environment = InCluster { host, operands: Default::default() };
    let device = Executor::new(host.library, &environment, host.loop_bounds, host.faults);
    let mut boundary = Boundary {
        host,
        device: &device,
        spec,
        entry: Entry { name: spec.name.clone(), ..Entry::default() },
        launch: Launch {
            cluster: v1::Cluster {
                name: spec.name.clone(),
                num_replicas: spec.num_replicas as i32,
                num_cores_per_replica: spec.num_cores_per_replica as i32,
                ..v1::Cluster::default()
            },
            operands: Vec::new(),
        },
        variables: Vec::new(),
    };
    let mut rest = op.values;
    let mut args = Vec::new();
    for arg in &spec.args {
        let operands;
        (operands, rest) = rest.split_at(if arg.per_replica { spec.num_replicas } else { 1 });
        args.push(boundary.argument(arg, operands)?);
    }
    let params = boundary.entry.params.iter().map(|param| param.value);
    environment.operands.replace(
        params.zip(boundary.launch.operands.iter().map(|each| each.tensors.clone())).collect(),
    );

    let token = device.load(Executor::TOKEN);
    let results = device.call(&spec.body, &args, None)?;
    let written = boundary.variables.iter().map(|&(_, cell)| device.load(cell));
    results.iter().cloned().chain(written).for_each(|value| device.need(&value));
    let faults = device.faults_since(0);
    if !faults.is_empty() {
        faults.into_iter().for_each(|fault| host.need(&Value::Opaque(fault)));
        return Ok(None);
    }
    match device.load(Executor::TOKEN) {
        Value::Tensor(last) if Value::Tensor(last) != token => boundary.entry.effects.push(last),
        _ => {}
    }
    boundary.finish(&results).map(Some)
}

struct Boundary<'a> {
    host: &'a Executor<'a>,
    device: &'a Executor<'a>,
    spec: &'a Cluster,
    entry: Entry,
    launch: Launch,
    /// Each variable's position among the parameters, and its cell in the cluster.
    variables: Vec<(usize, Cell)>,
}

impl Boundary<'_> {
    /// What the cluster's body sees of one argument.
    fn argument(&mut self, arg: &tpubridge_cluster::Arg, operands: &[Value]) -> Result<Value> {
        let (host, hlo) = (self.host, &self.device.hlo);
        let cells: Vec<Cell> = operands
            .iter()
            .filter_map(|each| if let Value::Handle(cell) = each { Some(*cell) } else { None })
            .collect();
        // Two handles of one variable must see each other's writes.
        let same = |&&(position, _): &&(usize, Cell)| self.launch.operands[position].cells == cells;
        if let Some(&(_, cell)) = self.variables.iter().find(same) {
            return Ok(Value::Handle(cell));
        }
        let contents = if cells.is_empty() {
            operands.to_vec()
        } else {
            cells.iter().map(|&cell| host.load(cell)).collect()
        };
        let mut tensors = Vec::new();
        for content in contents {
            match content {
                Value::Tensor(id) => tensors.push(host.hlo.tensor(id)),
                Value::Opaque(_) => return Ok(content),
                other => bail!(
                    Unsupported,
                    "`{}` enters the cluster as {}",
                    arg.name,
                    other.describe(&host.hlo)
                ),
            }
        }
        let first = tensors[0];
        if let Some(other) = tensors.iter().find(|other| other.shape() != first.shape()) {
            bail!(
                InvalidCluster,
                "`{}` is {first} on one replica and {other} on another",
                arg.name
            );
        }
        let movable = cells.is_empty() && !arg.per_replica && first.count() > 0;
        if let Some(value) = movable.then(|| first.constant()).flatten() {
            return Ok(hlo.on_behalf_of(&arg.name, "Const", || hlo.constant(value)).into());
        }

        let parameter =
            hlo.on_behalf_of(&arg.name, "_Arg", || hlo.parameter(first.shape().clone()));
        let kind = match () {
            () if !cells.is_empty() => v1::ArgumentKind::Variable,
            () if arg.guaranteed_constant => v1::ArgumentKind::GuaranteedConstant,
            () => v1::ArgumentKind::Parameter,
        };
        let position = self.entry.params.len();
        self.entry.params.push(parameter.id().into());
        self.launch
            .operands
            .push(Operand { tensors: tensors.iter().map(|each| each.id()).collect(), cells });
        self.launch.cluster.args.push(v1::Argument {
            name: arg.name.clone(),
            kind: kind.into(),
            r#type: type_of(first),
            ..Default::default()
        });
        if kind != v1::ArgumentKind::Variable {
            return Ok(parameter.into());
        }
        let cell = self.device.new_cell(parameter.into());
        self.variables.push((position, cell));
        Ok(Value::Handle(cell))
    }

    fn finish(mut self, results: &[Value]) -> Result<Launch> {
        let hlo = &self.device.hlo;
        for (position, (result, name)) in results.iter().zip(&self.spec.result_names).enumerate() {
            let (data, sizes) = result.parts(hlo).ok_or_else(|| {
                error!(
                    Unsupported,
                    "`{name}` can't leave the cluster: it is {}",
                    result.describe(hlo)
                )
                .help("fetch a tensor, such as a variable's read or a list's stack")
            })?;
            ensure!(matches!(data.shape(), Shape::Array(..)), Internal, "`{name}` is {data}");
            let dynamic = sizes
                .iter()
                .enumerate()
                .filter_map(|(axis, size)| Some((position, axis, (*size)?.id())));
            self.entry.dynamic_sizes.extend(dynamic.clone());
            self.entry.results.push(data.id());
            self.launch.cluster.results.push(v1::Output {
                name: name.clone(),
                r#type: type_of(data),
                dynamic_dimensions: dynamic.map(|(_, axis, _)| axis as i32).collect(),
                ..Default::default()
            });
        }
        for &(position, cell) in &self.variables {
            match self.device.load(cell) {
                Value::Tensor(new) if new != self.entry.params[position].value => {
                    self.launch.cluster.args[position].updated = true;
                    self.entry.aliases.push((self.entry.results.len(), position));
                    self.entry.results.push(new);
                }
                _ => {}
            }
        }
        self.launch.cluster.hlo =
            hlo.emit(&self.entry).map_err(|fault| error!(Internal, "{fault}"))?.into();
        Ok(self.launch)
    }
}

/// The outputs of a launch that has faults.
pub fn failed(op: &Op, plan: &Plan) -> Lowered {
    let spec = &plan.clusters[op.attr::<usize>("cluster")?];
    let fault = op.executor.faults.borrow_mut().add(None, op.executor.faults_since(0));
    Ok(vec![Value::Opaque(fault); spec.result_names.len() * spec.num_replicas].into())
}

impl Launch {
    /// Writes the updated variables on the host, and returns the launch's outputs. `output` gives
    /// one replica's value of the executable's output at a position.
    pub fn complete(&self, op: &Op, mut output: impl FnMut(usize, usize) -> Value) -> Lowered {
        let (results, replicas) = (self.cluster.results.len(), self.cluster.num_replicas as usize);
        let updated = self.operands.iter().zip(&self.cluster.args).filter(|(_, arg)| arg.updated);
        for (offset, (operand, _)) in updated.enumerate() {
            // A variable that all replicas share has one cell, and keeps the first one's update.
            for (replica, &cell) in operand.cells.iter().enumerate() {
                op.executor.store(cell, output(replica, results + offset));
            }
        }
        let all =
            (0..results).flat_map(|position| (0..replicas).map(move |replica| (replica, position)));
        Ok(all.map(|(replica, position)| output(replica, position)).collect::<Vec<_>>().into())
    }
}
