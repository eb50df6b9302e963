//! Writes MLIR's functions as `FunctionDef`s.
//!
//! A function's arguments are `arg0`... and its results `result0`... A node is named for its op and
//! its line, such as `MatMul_12`. In bytecode, the op's number stands for its line.

mod attrs;
mod device;
mod executor;
mod node;
mod order;
mod regions;
pub mod types;

use std::mem::take;

use device::Placement;
use order::Order;
use rustc_hash::{FxHashMap, FxHashSet};
use tpubridge_diagnostic::{Diagnostic, Result, bail, ensure, error};
use tpubridge_mlir::{Attribute, Block, Dictionary, Module, Operation, ValueId};
use tpubridge_proto::tensorflow::function_def::ArgAttrs;
use tpubridge_proto::tensorflow::{FunctionDef, FunctionDefLibrary, NodeDef, OpDef};
use tpubridge_proto::v1::File;
use types::Type;

use super::site;
use crate::limits::Expansion;
use crate::read::Model;
use crate::signature::ArgDef;
use crate::{Attr, Attrs, marks};

pub fn module(file: &File, module: &Module) -> Result<Model> {
    let (mut functions, mut globals) = (Vec::new(), FxHashMap::default());
    let mut pending: Vec<&Operation> = module.ops.iter().rev().collect();
    while let Some(op) = pending.pop() {
        let name = op.attributes.string("sym_name").unwrap_or_default();
        match &*op.name {
            "builtin.module" => pending.extend(op.regions.iter().flat_map(|body| &body.ops).rev()),
            "func.func" => functions.extend(op.regions.first().map(|body| (name, op, body))),
            "tf_saved_model.global_tensor" => {
                globals.extend(op.attributes.get("value").map(|value| (name, value)))
            }
            other if other.starts_with("tf_saved_model.") => {}
            other => {
                return Err(error!(BadFile, "`{other}` is outside any function")
                    .at_line(site(file, op.offset))
                    .help("put the ops in `func.func @main`"));
            }
        }
    }
    let mut shared = Shared {
        file,
        model: Model::default(),
        functions: Vec::new(),
        names: Names::default(),
        expansion: Expansion::default(),
    };
    for &(name, op, _) in &functions {
        if shared.names.claim(name) != name {
            return Err(error!(BadFile, "two functions are named `@{name}`")
                .at_line(site(file, op.offset))
                .help("give a file that holds one module"));
        }
    }
    let called: FxHashSet<&str> = module.referenced.iter().map(|name| &**name).collect();
    for (name, op, body) in functions {
        let mut builder = Builder::new(&mut shared, name);
        for (arg, ty) in &body.args {
            // Only a caller could pass one variable as two arguments.
            let root = (!called.contains(name)).then(|| format!("arg{}", builder.params.len()));
            builder.add_param(*arg, Type::of(ty), root);
        }
        let results = builder.block(body).map_err(|error| builder.locate(error, op.offset))?;
        let mut function = builder.finish(name, results)?;
        function.attr.extend(attrs::marks(&op.attributes).0);
        for (position, attributes) in (0..).zip(op.attributes.list("arg_attrs")) {
            if let (Attribute::Dictionary(attributes), Some(arg)) =
                (attributes, function.arg_attr.get_mut(&position))
            {
                arg.attr.extend(arg_marks(attributes, &globals).0);
            }
        }
        let exported =
            op.attributes.list("tf_saved_model.exported_names").first().and_then(Attribute::as_str);
        shared.model.aliases.extend(exported.map(|alias| (name.to_owned(), alias.to_owned())));
        shared.functions.push(function);
    }
    ensure!(!shared.functions.is_empty(), BadFile, "the module has no function");
    shared.model.graph.library =
        Some(FunctionDefLibrary { function: shared.functions, gradient: Vec::new() });
    Ok(shared.model)
}

fn arg_marks(attributes: &Dictionary, globals: &FxHashMap<&str, &Attribute>) -> Attrs {
    let mut attrs = attrs::marks(attributes);
    if let Some(Attribute::Symbol(global)) = attributes.get("tf_saved_model.bound_input")
        && let Some(value @ Attr::Tensor(_)) =
            globals.get(&**global).and_then(|value| attrs::convert(value, ""))
    {
        attrs.set(marks::INITIAL_VALUE, value);
    }
    attrs
}

/// What the functions of a module build together.
struct Shared<'a> {
    file: &'a File,
    model: Model,
    functions: Vec<FunctionDef>,
    names: Names,
    expansion: Expansion,
}

/// The names of nodes, functions and clusters, each with the number of its next variant.
#[derive(Default)]
struct Names(FxHashMap<String, usize>);

impl Names {
    fn claim(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while self.0.contains_key(&name) {
            let variants = self.0.entry(wanted.to_owned()).or_default();
            *variants += 1;
            name = format!("{wanted}_{variants}");
        }
        self.0.insert(name.clone(), 0);
        name
    }
}

#[derive(Clone)]
struct Tensor {
    node: String,
    index: usize,
    ty: Type,
    /// For a handle: what tells its variable from all others, if that is known.
    root: Option<String>,
}

/// What an SSA name stands for.
#[derive(Clone)]
enum Value {
    Tensor(Tensor),
    /// The node that finishes an op.
    Control(String),
    /// The position of a `NextIteration` node that still lacks its input.
    BackEdge(usize),
}

/// Builds one function.
struct Builder<'s, 'a> {
    shared: &'s mut Shared<'a>,
    /// The module's function that this is, or is a region of.
    owner: &'a str,
    params: Vec<Tensor>,
    nodes: Vec<NodeDef>,
    values: FxHashMap<ValueId, Value>,
    order: Order,
    /// Nodes that every new node waits for.
    controls: Vec<String>,
    placement: Placement,
    /// The function has a `tf_executor.graph`, where every edge is spelled out.
    has_graph: bool,
}

impl<'s, 'a> Builder<'s, 'a> {
    fn new(shared: &'s mut Shared<'a>, owner: &'a str) -> Self {
        let (params, nodes, values, order, controls, placement, has_graph) = Default::default();
        Builder { shared, owner, params, nodes, values, order, controls, placement, has_graph }
    }

    fn add_param(&mut self, id: ValueId, ty: Type, root: Option<String>) {
        let param = Tensor { node: format!("arg{}", self.params.len()), index: 0, ty, root };
        self.values.insert(id, Value::Tensor(param.clone()));
        self.params.push(param);
    }

    fn locate(&self, error: Diagnostic, offset: usize) -> Diagnostic {
        if error.file.is_some() { error } else { error.at_line(site(self.shared.file, offset)) }
    }

    fn value(&self, id: ValueId) -> Result<Value> {
        let value = self.values.get(&id).cloned();
        value.ok_or_else(|| error!(BadFile, "an operand comes from outside the function"))
    }

    fn operands(&self, op: &Operation) -> Result<Vec<Value>> {
        op.operands.iter().map(|&operand| self.value(operand)).collect()
    }

    /// Converts the ops of a block, and returns the operands of the op that ends it.
    fn block(&mut self, block: &Block) -> Result<Vec<Value>> {
        let mut returned = Vec::new();
        for (position, op) in block.ops.iter().enumerate() {
            let done = match &*op.name {
                "func.return" | "std.return" | "tf.Yield" | "tf_device.return"
                | "tf_executor.fetch" | "tf_executor.yield" => {
                    match position + 1 == block.ops.len() {
                        true => self.operands(op).map(|values| returned = values),
                        false => {
                            Err(error!(BadFile, "`{}` must be the last op of its block", op.name))
                        }
                    }
                }
                _ => self.op(op).and_then(|values| self.name_results(op, values)),
            };
            done.map_err(|error| self.locate(error, op.offset))?;
        }
        Ok(returned)
    }

    fn name_results(&mut self, op: &Operation, values: Vec<Value>) -> Result<()> {
        let (named, count) = (op.results.len(), values.len());
        ensure!(
            named == count || named == 0,
            BadFile,
            "the op has {count} results, but {named} are named"
        );
        self.values.extend(op.results.clone().zip(values));
        Ok(())
    }

    fn op(&mut self, op: &Operation) -> Result<Vec<Value>> {
        let (dialect, name) = op.name.split_once('.').unwrap_or(("", &op.name));
        let results = match (dialect, name) {
            ("tf_executor", _) => return self.executor_op(op, name),
            ("tf_device", _) => self.device_op(op, name)?,
            ("tf", "IfRegion" | "CaseRegion") => self.branch(op)?,
            ("tf", "WhileRegion") => self.while_loop(op)?,
            ("tf", "LegacyCall") => self.call(op, "f")?,
            ("func" | "std", "call") => self.call(op, "callee")?,
            ("arith" | "std", "constant") => self.plain_op(op, "Const")?,
            ("tensor", "cast") => self.plain_op(op, "Identity")?,
            ("tf", _) => self.plain_op(op, name)?,
            _ => self.plain_op(op, &op.name)?,
        };
        Ok(results.into_iter().map(Value::Tensor).collect())
    }

    fn finish(mut self, name: &str, results: Vec<Value>) -> Result<FunctionDef> {
        self.complete_clusters();
        let mut function = FunctionDef::default();
        let mut signature = OpDef { name: name.to_owned(), ..OpDef::default() };
        let arg = |name, ty: &Type| ArgDef { name, r#type: ty.dtype.into(), ..ArgDef::default() };
        for (position, param) in (0..).zip(take(&mut self.params)) {
            function.arg_attr.insert(position, ArgAttrs { attr: attrs::of_param(&param.ty).0 });
            signature.input_arg.push(arg(param.node, &param.ty));
        }
        for (position, result) in tensors(results)?.iter().enumerate() {
            function.ret.insert(format!("result{position}"), result.name());
            signature.output_arg.push(arg(format!("result{position}"), &result.ty));
        }
        function.control_ret =
            self.order.writes().into_iter().map(|node| (node.clone(), node)).collect();
        let mut attrs = Attrs::default();
        attrs.set(marks::EXPLICIT_EFFECTS, Attr::B(true));
        Ok(FunctionDef {
            signature: Some(signature),
            node_def: self.nodes,
            attr: attrs.0,
            ..function
        })
    }
}

impl Tensor {
    fn name(&self) -> String {
        format!("{}:{}", self.node, self.index)
    }
}

fn tensors(values: Vec<Value>) -> Result<Vec<Tensor>> {
    let tensor = |value| match value {
        Value::Tensor(tensor) => Ok(tensor),
        _ => bail!(BadFile, "a control or a token stands where a tensor must"),
    };
    values.into_iter().map(tensor).collect()
}

/// The regions of an op that must have `N`.
fn regions<const N: usize>(op: &Operation) -> Result<&[Block; N]> {
    op.regions[..].try_into().map_err(|_| error!(BadFile, "`{}` must have {N} regions", op.name))
}
