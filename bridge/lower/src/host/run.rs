//! Runs a plan on a [`Device`].
//!
//! Host ops are lowered as usual, and wait in the builder until a launch, a predicate or an output
//! needs their values. Just that part is then compiled and run.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tpubridge_cluster::{LAUNCH, Plan};
use tpubridge_diagnostic::{Diagnostics, Result, ensure, error};
use tpubridge_graph::{Function, Input};
use tpubridge_hlo::{Builder, Entry, Id, Literal, Shape, Tensor};
use tpubridge_proto::v1;

use super::{Device, bind_inputs, call_entry, cluster};
use crate::constants::NotKnown;
use crate::executor::{Environment, Executor};
use crate::op::{Lowered, Op};
use crate::value::Value;

struct Running<'a> {
    plan: &'a Plan,
    device: RefCell<&'a mut dyn Device>,
    /// Values of the host's builder that have been given or computed.
    known: RefCell<FxHashMap<Id, Literal>>,
    /// The size of the host's builder when it last ran.
    settled: Cell<usize>,
    launching: RefCell<FxHashMap<String, bool>>,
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
            let entry = Entry { name: "host".to_owned(), params, results, ..Entry::default() };
            let module = v1::Cluster {
                name: entry.name.clone(),
                num_replicas: 1,
                num_cores_per_replica: 1,
                hlo: hlo.emit(&entry).map_err(|fault| error!(Internal, "{fault}"))?.into(),
                ..Default::default()
            };
            let outputs = self.device.borrow_mut().execute(&module, vec![args])?;
            known.extend(entry.results.into_iter().zip(outputs.into_iter().flatten()));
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
}

impl Environment for Running<'_> {
    fn value_of(&self, _: &Executor, parameter: Tensor) -> Result<Literal, NotKnown> {
        self.known.borrow().get(&parameter.id()).cloned().ok_or_else(NotKnown::default)
    }

    fn launch(&self, op: &Op) -> Lowered {
        let launch = cluster::lower(op, self.plan)?;
        let Some(launch) = launch.filter(|_| op.executor.faults_since(0).is_empty()) else {
            return cluster::failed(op, self.plan);
        };
        let all: Vec<Id> =
            launch.operands.iter().flat_map(|operand| operand.tensors.clone()).collect();
        self.compute(op.hlo(), &all)?;
        let args = (0..launch.cluster.num_replicas as usize).map(|replica| {
            let own = launch
                .operands
                .iter()
                .map(|operand| operand.tensors[replica % operand.tensors.len()]);
            self.compute(op.hlo(), &own.collect::<Vec<Id>>())
        });
        let args = args.collect::<Result<Vec<_>>>()?;
        let outputs = self.device.borrow_mut().execute(&launch.cluster, args)?;
        launch.complete(op, |replica, position| {
            self.given(op.hlo(), outputs[replica][position].clone()).into()
        })
    }

    fn steps_through(&self, function: &Function) -> bool {
        if let Some(&launches) = self.launching.borrow().get(&function.name) {
            return launches;
        }
        let launches = function.graph.nodes.iter().any(|node| {
            let mut called = node
                .attrs
                .functions()
                .filter_map(|each| self.plan.host.library.functions.get(&each.name));
            node.op == LAUNCH || called.any(|called| self.steps_through(called))
        });
        self.launching.borrow_mut().insert(function.name.clone(), launches);
        launches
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
    let (known, settled, launching) = Default::default();
    let environment = Running { plan, device: RefCell::new(device), known, settled, launching };
    let (program, faults) = (&plan.host, RefCell::default());
    let executor = Executor::new(&program.library, &environment, loop_bounds, &faults);
    let (args, params) = bind_inputs(&executor, program);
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
    let results = call_entry(&executor, program, &args)?;

    let mut named: Vec<(String, Value)> =
        program.output_names.iter().cloned().zip(results).collect();
    for ((input, arg), param) in program.inputs.iter().zip(&args).zip(params) {
        if let (&Value::Handle(cell), Some(old)) = (arg, param) {
            let new = executor.load(cell);
            executor.need(&new);
            named.extend((new != Value::Tensor(old)).then(|| (input.name.clone(), new)));
        }
    }
    executor.check()?;
    let values = environment.values(&executor.hlo, &named)?;
    Ok(named.into_iter().map(|(name, _)| name).zip(values).collect())
}
