//! Lowers one launch of a cluster, on the shapes and constants that the host passes.

use rustc_hash::{FxHashMap, FxHashSet};
use tpubridge_cluster::{Annotation, Arg, Cluster, Plan};
use tpubridge_diagnostic::{Result, bail, error};
use tpubridge_graph::{DataType, Node};
use tpubridge_hlo::{Dtype, Interface, Literal, Shape, Tensor};
use tpubridge_proto::v1;

use super::launch::content;
use super::{Host, InCluster};
use crate::executor::{ClusterState, Executor, Lowered, Op};
use crate::value::{Cell, Value};

pub fn spec_of<'p>(op: &Op, plan: &'p Plan) -> Result<&'p Cluster> {
    let spec = plan.clusters.get(op.attr::<usize>("cluster")?);
    spec.ok_or_else(|| error!(InvalidNode, "{} is an op of tpubridge's own", op.name()))
}

/// `None` if it has faults, which are then among the host's.
pub fn lower(op: &Op, spec: &Cluster, host: &Host) -> Result<Option<v1::Cluster>> {
    let outer = op.executor;
    let (state, (operands, host_operands)) =
        (ClusterState::new(spec, host.runs, host.program.platform.as_deref()), Default::default());
    let environment = InCluster { state, host, host_executor: outer, operands, host_operands };
    let device =
        Executor::new(outer.ops, outer.library, &environment, outer.loop_bounds, outer.faults);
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
    results.iter().cloned().chain(written).for_each(|value| device.report_if_opaque(&value));
    let faults = device.faults_since(0);
    if !faults.is_empty() {
        faults.into_iter().for_each(|fault| outer.report_if_opaque(&Value::Opaque(fault)));
        return Ok(None);
    }
    let effect = match device.load(Executor::TOKEN) {
        Value::Tensor(last) if Value::Tensor(last) != token => Some(last),
        _ => None,
    };
    let name =
        if spec.options.module_name.is_empty() { &spec.name } else { &spec.options.module_name };
    let interface = Interface {
        name: name.clone(),
        effects: effect.into_iter().collect(),
        ..Interface::default()
    };
    boundary.finish(interface, &results).map(Some)
}

/// The outputs of a launch that has faults.
pub fn failed(op: &Op) -> Lowered {
    let fault = op.executor.faults.borrow_mut().add(None, op.executor.faults_since(0));
    Ok(vec![Value::Opaque(fault); op.attr::<Vec<DataType>>("Tout")?.len()].into())
}

pub struct Boundary<'a> {
    outer: &'a Executor<'a>,
    pub device: &'a Executor<'a>,
    pub environment: &'a InCluster<'a>,
    pub spec: &'a Cluster,
    pub params: Vec<Param<'a>>,
    /// The parameters that each of the host's variables is behind.
    pub by_cell: FxHashMap<Cell, Vec<usize>>,
}

#[derive(Clone)]
pub struct Param<'a> {
    pub arg: &'a Arg,
    pub name: String,
    pub value: Tensor<'a>,
    pub host_tensors: Vec<String>,
    /// For a variable: the host's cells, and its own in the cluster.
    pub cells: Vec<Cell>,
    pub variable: Option<Cell>,
    pub dynamic_dimensions: Vec<i32>,
    pub size_of_dimension: Option<i32>,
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
        let same =
            earlier.map(|&position| &self.params[position]).find(|param| param.cells == cells);
        if let Some(variable) = same.and_then(|same| same.variable) {
            return Ok(Value::Handle(variable));
        }
        let contents: Vec<Value> = operands.iter().map(|each| content(outer, each)).collect();
        if let Some(fault) = contents.iter().find_map(Value::fault) {
            let source = v1::HostTensors { tensors: host_tensors, ..Default::default() };
            self.environment.add_host_operand(fault, source);
            return Ok(Value::Opaque(fault));
        }
        let is_plain = cells.is_empty() && !arg.partitioned;
        let Operands { tensors, mut dims, dynamic_dimensions } =
            Operands::new(outer, &arg.name, &contents, names, is_plain)?;
        let is_whole = dynamic_dimensions.is_empty() && !arg.partitioned;
        if is_whole
            && is_plain
            && !spec.fixed_boundary
            && let Some(value) = common_constant(&tensors)
        {
            return Ok(hlo.on_behalf_of(&arg.name, "Const", || hlo.constant(value)).into());
        }
        if let Some(Annotation { sharding, site, .. }) =
            arg.sharding.as_ref().filter(|_| arg.partitioned)
        {
            sharding.check_rank(&dims).map_err(|problem| problem.at(site.clone()))?;
            for (size, &tiles) in dims.iter_mut().zip(sharding.tiles()) {
                *size = size.saturating_mul(tiles);
            }
        }

        let variable_names = self.environment.host.variable_names.borrow();
        let only_cell = cells.first().filter(|&first| cells.iter().all(|cell| cell == first));
        let name = only_cell.and_then(|cell| variable_names.get(cell)).unwrap_or(&arg.name).clone();
        let value = self.parameter_named(&name, Shape::array(tensors[0].dtype(), &dims))?;
        if is_whole {
            let tensors = tensors.iter().map(|each| each.id()).collect();
            self.environment.operands.borrow_mut().insert(value.id(), tensors);
        }
        for cell in cells.iter().collect::<FxHashSet<_>>() {
            self.by_cell.entry(*cell).or_default().push(self.params.len());
        }
        let variable = (!cells.is_empty()).then(|| self.device.new_cell(value.into()));
        let size_of_dimension = None;
        let param = Param {
            arg,
            name,
            value,
            host_tensors,
            cells,
            variable,
            dynamic_dimensions,
            size_of_dimension,
        };
        self.params.push(param.clone());

        // Each size that the host knows only at run time is a parameter of its own.
        let mut sizes = vec![None; dims.len()];
        for &axis in &param.dynamic_dimensions {
            let name = format!("{}/size_{axis}", param.name);
            let value = self.parameter_named(&name, Shape::array(Dtype::S32, &[]))?;
            sizes[axis as usize] = Some(value.known_within(0, dims[axis as usize]));
            let (dynamic_dimensions, size_of_dimension) = (Vec::new(), Some(axis));
            self.params.push(Param {
                name,
                value,
                dynamic_dimensions,
                size_of_dimension,
                ..param.clone()
            });
        }
        Ok(variable.map_or_else(|| Value::sized(value, &sizes), Value::Handle))
    }

    fn parameter_named(&self, name: &str, shape: Shape) -> Result<Tensor<'a>> {
        let hlo = &self.device.hlo;
        let value = hlo.on_behalf_of(name, "_Arg", || hlo.parameter(shape));
        if let Some(rule) = hlo.take_error() {
            bail!(LimitExceeded, "{rule}");
        }
        Ok(value)
    }
}

/// The host's tensors behind one argument, and the shape that holds any of them.
struct Operands<'a> {
    tensors: Vec<Tensor<'a>>,
    dims: Vec<i64>,
    dynamic_dimensions: Vec<i32>,
}

impl<'a> Operands<'a> {
    fn new(
        host: &'a Executor,
        arg: &str,
        values: &[Value],
        names: &[String],
        may_vary: bool,
    ) -> Result<Self> {
        let parts = values.iter().map(|value| {
            let parts =
                value.parts(&host.hlo).filter(|_| may_vary || matches!(value, Value::Tensor(_)));
            parts.ok_or_else(|| {
                error!(Unsupported, "`{arg}` enters a cluster as {}", value.describe(&host.hlo))
                    .help("pass a tensor, such as a list's stack, and give shards a static shape")
            })
        });
        let (tensors, sizes): (Vec<Tensor>, Vec<_>) = parts.collect::<Result<_>>()?;
        let first = tensors[0];
        let varies = |axis: usize| sizes.iter().any(|own| matches!(own.get(axis), Some(Some(_))));
        let varies: Vec<bool> = (0..first.rank()).map(varies).collect();
        let agrees = |other: &Tensor| {
            (other.dtype(), other.rank()) == (first.dtype(), first.rank())
                && (0..first.rank()).all(|axis| varies[axis] || other.dim(axis) == first.dim(axis))
        };
        if let Some(at) = tensors.iter().position(|other| !agrees(other)) {
            return Err(error!(InvalidCluster, "the operands of this input differ in shape")
                .at(&Node::new(arg, "TPUReplicatedInput", Vec::new()))
                .note(format!("`{}` is {first}, and `{}` is {}", names[0], names[at], tensors[at]))
                .help("give every replica the same shape, or pad them with `maximum_shapes`"));
        }
        let bound = |axis| tensors.iter().map(|each| each.dim(axis)).max().unwrap_or(0);
        let dims = (0..first.rank()).map(bound).collect();
        let dynamic_dimensions =
            (0..).zip(varies).filter_map(|(axis, varies)| varies.then_some(axis)).collect();
        Ok(Operands { tensors, dims, dynamic_dimensions })
    }
}

/// The value that all of `tensors` have at compile time, which then moves into the cluster.
fn common_constant(tensors: &[Tensor]) -> Option<Literal> {
    let value = tensors.first().filter(|first| first.count() > 0)?.constant()?;
    tensors[1..].iter().all(|other| other.constant().as_ref() == Some(&value)).then_some(value)
}
