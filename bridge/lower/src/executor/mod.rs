//! Walks a function and lowers its nodes into one HLO builder.

mod cluster;
mod constants;
mod dispatch;
mod op;
mod registry;
mod sizes;

use std::cell::RefCell;
use std::collections::BTreeMap;

pub use cluster::{ClusterState, describe_sharding, tensor_type, type_of};
pub use constants::NotKnown;
pub use op::{Lowered, Op, axis_in, xla_dtype};
pub use registry::{Lowering, OpInfo, Registry};
use tpubridge_diagnostic::{Diagnostic, Diagnostics, Result, bail, ensure, error};
use tpubridge_graph::limits::MAX_FAULTS;
use tpubridge_graph::{Function, Library, Output};
use tpubridge_hlo::{Builder, Literal, Tensor};
use tpubridge_proto::v1;

use crate::value::{Cell, Fault, Faults, Value};

/// The most nodes lowered plus instructions built for one module. Loops are lowered more than
/// once, and every pass counts.
const MAX_WORK: usize = 1 << 23;

/// A node's outputs, or the fault that stands for all of them.
pub type Outcome = Result<Vec<Value>, Fault>;

/// Where the graph runs: in a cluster, or on the host.
pub trait Environment {
    /// The compile-time value of one of the module's parameters.
    fn value_of(&self, executor: &Executor, parameter: Tensor) -> Result<Literal, NotKnown>;

    /// Lowers a node that launches a cluster.
    fn launch(&self, op: &Op) -> Lowered;

    /// Lowers one node.
    fn execute(&self, op: &Op) -> Outcome;

    /// The cluster whose cores run the node; `None` on the host.
    fn cluster(&self) -> Option<&ClusterState<'_>> {
        None
    }

    /// The platform that StableHLO modules are lowered for. The host is a CPU.
    fn platform(&self) -> &str {
        self.cluster().map_or("cpu", |cluster| cluster.platform)
    }

    /// Fresh random bits, if the program is lowered for one run and so may hold some.
    fn entropy(&self) -> Option<u32> {
        None
    }

    /// Whether control flow around `function` must be decided now, by computing its predicate.
    fn steps_through(&self, _function: &Function) -> bool {
        false
    }

    /// Computes a predicate now. It is asked for only where `steps_through` holds.
    fn observe(&self, _executor: &Executor, _predicate: Tensor) -> Result<Literal> {
        bail!(Internal, "nothing runs while a program is lowered")
    }
}

/// Something that lowering has produced beside instructions. A trial pass over a loop's body is
/// undone by dropping its records.
pub enum Record {
    Fault(Fault),
    Warning(Diagnostic),
    Cluster(Box<v1::Cluster>),
    Transfer(Box<v1::HostTransfer>),
}

pub struct Executor<'a> {
    pub hlo: Builder,
    pub ops: &'a Registry,
    pub library: &'a Library,
    pub environment: &'a dyn Environment,
    /// The request's most trips for loops, by node name.
    pub loop_bounds: &'a BTreeMap<String, i64>,
    /// The host and its clusters share them, since opaque values pass between the two.
    pub faults: &'a RefCell<Faults>,
    pub records: RefCell<Vec<Record>>,
    /// The cell of each TensorArray's gradient, by the array and the gradient's name.
    pub gradients: RefCell<Vec<(Cell, String, Cell)>>,
    cells: RefCell<Vec<Value>>,
    nodes_lowered: std::cell::Cell<usize>,
}

impl<'a> Executor<'a> {
    /// Holds the token of the latest effect.
    pub const TOKEN: Cell = Cell(0);

    pub fn new(
        ops: &'a Registry,
        library: &'a Library,
        environment: &'a dyn Environment,
        loop_bounds: &'a BTreeMap<String, i64>,
        faults: &'a RefCell<Faults>,
    ) -> Executor<'a> {
        let hlo = Builder::new();
        let cells = RefCell::new(vec![hlo.token().into()]);
        let (records, gradients, nodes_lowered) = Default::default();
        Executor {
            hlo,
            ops,
            library,
            environment,
            loop_bounds,
            faults,
            records,
            gradients,
            cells,
            nodes_lowered,
        }
    }

    pub fn new_cell(&self, content: Value) -> Cell {
        let mut cells = self.cells.borrow_mut();
        cells.push(content);
        Cell(cells.len() - 1)
    }

    pub fn load(&self, cell: Cell) -> Value {
        self.cells.borrow().get(cell.0).cloned().unwrap_or(Value::Absent)
    }

    pub fn store(&self, cell: Cell, content: Value) {
        self.cells.borrow_mut()[cell.0] = content;
    }

    /// The content of every cell.
    pub fn cells(&self) -> Vec<Value> {
        self.cells.borrow().clone()
    }

    /// Sets every cell, and returns what they held. Cells past `contents` become absent.
    pub fn replace_cells(&self, mut contents: Vec<Value>) -> Vec<Value> {
        contents.resize(self.cells.borrow().len(), Value::Absent);
        self.cells.replace(contents)
    }

    /// A value that can't be had, for the reason given. That is an error only if it is needed.
    pub fn opaque(&self, diagnostic: Diagnostic) -> Value {
        Value::Opaque(self.faults.borrow_mut().add(Some(diagnostic), Vec::new()))
    }

    /// Declares that the program can't do without `value`.
    pub fn report_if_opaque(&self, value: &Value) {
        if let &Value::Opaque(fault) = value {
            self.records.borrow_mut().push(Record::Fault(fault));
        }
    }

    /// Records an error, without stopping.
    pub fn report(&self, diagnostic: Diagnostic) {
        self.report_if_opaque(&self.opaque(diagnostic));
    }

    /// The faults among the records from `start` on.
    pub fn faults_since(&self, start: usize) -> Vec<Fault> {
        let fault =
            |record: &Record| if let Record::Fault(fault) = record { Some(*fault) } else { None };
        self.records.borrow()[start..].iter().filter_map(fault).collect()
    }

    /// The warnings so far, as many as may be shown.
    pub fn warnings(&self) -> Vec<Diagnostic> {
        let warning = |record: &Record| {
            if let Record::Warning(own) = record { Some(own.clone()) } else { None }
        };
        self.records.borrow().iter().filter_map(warning).take(MAX_FAULTS).collect()
    }

    /// Every error so far.
    pub fn check(&self) -> Result<(), Diagnostics> {
        let faults = self.faults_since(0);
        if faults.is_empty() { Ok(()) } else { Err(self.faults.borrow().diagnostics(faults)) }
    }

    /// The name that messages give a function: none, unless it is one of the library's.
    pub fn function_name<'f>(&self, function: &'f Function) -> &'f str {
        let listed = self.library.functions.get(&function.name);
        if listed.is_some_and(|listed| std::ptr::eq(listed, function)) {
            &function.name
        } else {
            ""
        }
    }

    /// Lowers the nodes of `function`. It recurses on calls, whose depth the readers limit.
    pub fn call(
        &self,
        function: &Function,
        args: &[Value],
        caller: Option<&Op>,
    ) -> Result<Vec<Value>> {
        require!(
            args.len() == function.params.len(),
            "the function `{}` takes {} arguments, but gets {}",
            function.name,
            function.params.len(),
            args.len()
        );
        let mut outputs: Vec<Option<Outcome>> = vec![None; function.graph.nodes.len()];
        for (param, arg) in function.params.iter().zip(args) {
            outputs[param.index()] = Some(Ok(vec![arg.clone()]));
        }
        let fetch = |outputs: &[Option<Outcome>], &output: &Output| {
            let value = match &outputs[output.node.index()] {
                Some(Ok(values)) => values.get(output.index as usize).cloned(),
                Some(Err(fault)) => Some(Value::Opaque(*fault)),
                None => None,
            };
            let name = || function.graph.tensor_name(output);
            value.ok_or_else(|| error!(InvalidGraph, "there is no tensor `{}`", name()))
        };
        for id in function.order()? {
            if outputs[id.index()].is_some() {
                continue;
            }
            self.nodes_lowered.set(self.nodes_lowered.get() + 1);
            self.afford(0)?;
            let node = &function.graph[id];
            let values: Result<Vec<Value>> =
                node.inputs.iter().map(|input| fetch(&outputs, input)).collect();
            let values = &values.map_err(|error| error.at(node))?;
            let op = Op { executor: self, node, values, function, caller };
            outputs[id.index()] =
                Some(self.hlo.on_behalf_of(&node.name, &node.op, || self.environment.execute(&op)));
        }
        function.results.iter().map(|result| fetch(&outputs, result)).collect()
    }

    /// Refuses a program that is past the limit of work, or would be with `more` instructions.
    pub fn afford(&self, more: usize) -> Result<()> {
        ensure!(
            self.nodes_lowered.get() + self.hlo.size() + more <= MAX_WORK,
            LimitExceeded,
            "lowering this program takes more than {MAX_WORK} nodes and instructions: split it, or nest fewer loops"
        );
        Ok(())
    }
}
