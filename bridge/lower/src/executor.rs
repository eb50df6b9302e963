//! Walks a function and lowers its nodes into one HLO builder.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tpubridge_diagnostic::{Code, Diagnostic, Diagnostics, Result, bail, ensure, error, nearest};
use tpubridge_graph::{DataType, Function, INVALID, Library, Node};
use tpubridge_hlo::{Builder, Dtype, Literal, Tensor};
use tpubridge_proto::v1;

use crate::constants::NotKnown;
use crate::faults::{Fault, Faults};
use crate::host::InCluster;
use crate::op::{Lowered, Op};
use crate::value::{Cell, Value};
use crate::{dynamic, registry};

/// The most nodes lowered plus instructions built for one module. Loops are lowered more than
/// once, and every pass counts.
const MAX_WORK: usize = 1 << 23;

/// Where the graph runs: in a cluster, or on the host.
pub trait Environment {
    /// The compile-time value of one of the module's parameters.
    fn value_of(&self, executor: &Executor, parameter: Tensor) -> Result<Literal, NotKnown>;

    /// Lowers a node that launches a cluster.
    fn launch(&self, op: &Op) -> Lowered;

    /// Lowers one node.
    fn execute(&self, op: &Op) -> Result<Vec<Value>, Fault>;

    /// The cluster whose cores run the node; `None` on the host.
    fn cluster(&self) -> Option<&InCluster<'_>> {
        None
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
    Cluster(Box<v1::Cluster>),
    Transfer(Box<v1::HostTransfer>),
}

pub struct Executor<'a> {
    pub hlo: Builder,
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
    pub fn need(&self, value: &Value) {
        if let &Value::Opaque(fault) = value {
            self.records.borrow_mut().push(Record::Fault(fault));
        }
    }

    /// Records an error, without stopping.
    pub fn report(&self, diagnostic: Diagnostic) {
        self.need(&self.opaque(diagnostic));
    }

    /// The faults among the records from `start` on.
    pub fn faults_since(&self, start: usize) -> Vec<Fault> {
        let fault =
            |record: &Record| if let Record::Fault(fault) = record { Some(*fault) } else { None };
        self.records.borrow()[start..].iter().filter_map(fault).collect()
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
        ensure!(
            args.len() == function.params.len(),
            InvalidNode,
            "the function `{}` takes {} arguments, but gets {}",
            function.name,
            function.params.len(),
            args.len()
        );
        let mut outputs: Vec<Option<Result<Vec<Value>, Fault>>> =
            vec![None; function.graph.nodes.len()];
        for (param, arg) in function.params.iter().zip(args) {
            outputs[param.index()] = Some(Ok(vec![arg.clone()]));
        }
        let fetch = |outputs: &[Option<Result<Vec<Value>, Fault>>],
                     output: &tpubridge_graph::Output| {
            match &outputs[output.node.index()] {
                Some(Ok(values)) if values.len() > output.index as usize => {
                    Ok(values[output.index as usize].clone())
                }
                Some(Err(fault)) => Ok(Value::Opaque(*fault)),
                _ => Err(error!(
                    InvalidGraph,
                    "there is no tensor `{}`",
                    function.graph.tensor_name(*output)
                )),
            }
        };
        for id in function.order()? {
            if outputs[id.index()].is_some() {
                continue;
            }
            self.nodes_lowered.set(self.nodes_lowered.get() + 1);
            ensure!(
                self.nodes_lowered.get() + self.hlo.size() <= MAX_WORK,
                LimitExceeded,
                "lowering this program takes more than {MAX_WORK} nodes and instructions: split it, or nest fewer loops"
            );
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
}

impl Op<'_> {
    /// The outputs, or the fault that stands for all of them.
    pub fn execute(&self) -> Result<Vec<Value>, Fault> {
        let entry = registry::lookup(self.name());
        let causes = self.opaque_inputs();
        let own = match entry {
            Some(entry) if entry.takes_any_value || causes.is_empty() => match self.guarded() {
                Ok(outputs) => return Ok(outputs),
                Err(diagnostic) => Some(diagnostic),
            },
            None if self.name() != INVALID => Some(unsupported(self.node)),
            _ => None,
        };
        let is_pure = self.node.signature().is_some_and(|signature| !signature.is_stateful());
        let can_wait = own
            .as_ref()
            .is_none_or(|own| matches!(own.code(), Code::UnsupportedOp | Code::Unsupported))
            && is_pure
            && !entry.is_some_and(|entry| entry.takes_any_value);
        let fault = self.executor.faults.borrow_mut().add(own.map(|own| self.located(own)), causes);
        if !can_wait {
            self.executor.need(&Value::Opaque(fault));
        }
        Err(fault)
    }

    /// Records an error at this node, and returns the fault that stands for its outputs.
    pub fn fail(&self, diagnostic: Diagnostic) -> Fault {
        let fault =
            self.executor.faults.borrow_mut().add(Some(self.located(diagnostic)), Vec::new());
        self.executor.need(&Value::Opaque(fault));
        fault
    }

    /// The faults of the inputs, and of the variables that they are handles of.
    pub fn opaque_inputs(&self) -> Vec<Fault> {
        let fault = |value: &Value| match *value {
            Value::Handle(cell) => self.executor.load(cell).fault(),
            _ => value.fault(),
        };
        self.values.iter().filter_map(fault).collect()
    }

    /// A broken shape rule comes first: whatever the lowering did afterwards, a panic included,
    /// it did with a placeholder.
    pub fn guarded(&self) -> Result<Vec<Value>> {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.dispatch()));
        if let Some(rule) = self.hlo().take_error() {
            bail!(InvalidNode, "{rule}");
        }
        outcome.unwrap_or_else(|_| {
            Err(error!(Internal, "the lowering of {} failed on these inputs", self.name())
                .help("check the node's inputs and attributes, and report this with the graph"))
        })
    }

    pub fn dispatch(&self) -> Result<Vec<Value>> {
        let entry = registry::lookup(self.name()).ok_or_else(|| unsupported(self.node))?;
        let outputs =
            if entry.takes_any_value { (entry.lower)(self) } else { dynamic::lower(self, entry) }?
                .0;
        let Some(types) = self.node.output_types()? else { return Ok(outputs) };
        ensure!(
            outputs.len() == types.len(),
            InvalidNode,
            "the node declares {} outputs, but has {}",
            types.len(),
            outputs.len()
        );
        for (index, (output, declared)) in outputs.iter().zip(types).enumerate() {
            let data = match output {
                &Value::Tensor(id) => id,
                Value::Padded(padded) => padded.data,
                _ => continue,
            };
            let tensor = self.hlo().tensor(data);
            ensure!(
                Dtype::from_tensorflow(declared) == Some(tensor.dtype()),
                InvalidNode,
                "output {index} is declared as {}, but is {tensor}",
                DataType::as_str_name(&declared)
            );
        }
        Ok(outputs)
    }

    /// Names this node, and adds what helps to see why it broke a rule.
    pub fn located(&self, mut diagnostic: Diagnostic) -> Diagnostic {
        const SHOWN: usize = 8;
        if diagnostic.node.is_some() {
            return diagnostic;
        }
        let about_inputs =
            matches!(diagnostic.code(), Code::InvalidNode | Code::Unsupported | Code::Internal);
        if about_inputs && !self.values.is_empty() {
            let inputs =
                self.node.inputs.iter().zip(self.values).take(SHOWN).map(|(&input, value)| {
                    format!(
                        "`{}` is {}",
                        self.function.graph.tensor_name(input),
                        value.describe(self.hlo())
                    )
                });
            diagnostic = diagnostic
                .note(format!("of its inputs, {}", inputs.collect::<Vec<_>>().join(", ")));
        }
        match diagnostic.code() {
            _ if !diagnostic.help.is_empty() => diagnostic,
            Code::InvalidNode => diagnostic
                .help("check the shapes given with --feed or --inputs, and the node's attributes"),
            Code::Unsupported => diagnostic
                .help("see this op's limits in `tpubridge ops`, and write the step another way"),
            _ => diagnostic,
        }
        .at(self.site())
    }
}

fn unsupported(node: &Node) -> Diagnostic {
    let op = &node.op;
    if op == "XlaCallModule" {
        return error!(UnsupportedOp, "`{op}` holds a StableHLO module, which can't be read here").help(
            "compile the original function with JAX, or cut the graph there: --feed its outputs",
        );
    }
    if node.signature().is_some() {
        return error!(UnsupportedOp, "the op `{op}` can't be compiled for a TPU").help(
            "keep it on the host with --soft-placement, feed its output, or express it in supported ops with --define",
        );
    }
    let unknown = error!(UnsupportedOp, "`{op}` is not an op of TensorFlow's");
    match nearest(op, tpubridge_graph::signature::names()) {
        Some(near) => unknown.note(format!("there is an op named `{near}`")),
        None => unknown,
    }
    .help("if it is a custom op, express it in supported ops with --define")
}
