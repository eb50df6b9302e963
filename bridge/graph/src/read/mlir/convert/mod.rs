//! Writes MLIR's functions as `FunctionDef`s.
//!
//! A function's arguments are `arg0`... and its results `result0`... A node is named for its op and
//! its line, such as `MatMul_12`.

mod attrs;
mod device;
mod executor;
mod node;
mod order;
mod regions;

use std::mem::take;

use device::Placement;
use order::Order;
use rustc_hash::{FxHashMap, FxHashSet};
use tpubridge_diagnostic::{Diagnostic, Result, bail, ensure, error};
use tpubridge_proto::tensorflow::function_def::ArgAttrs;
use tpubridge_proto::tensorflow::{FunctionDef, FunctionDefLibrary, NodeDef, OpDef};
use tpubridge_proto::v1::File;

use super::syntax::{Attribute, Block, Dictionary, Module, Op, Type, Use};
use crate::limits::Expansion;
use crate::read::Model;
use crate::read::site::site;
use crate::signature::ArgDef;
use crate::{Attr, Attrs, marks};

pub fn module(file: &File, module: &Module) -> Result<Model> {
    let (mut functions, mut globals) = (Vec::new(), FxHashMap::default());
    let mut pending: Vec<&Op> = module.ops.iter().rev().collect();
    while let Some(op) = pending.pop() {
        let name = op.attributes.string("sym_name").unwrap_or_default();
        match op.name.as_str() {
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
    let called: FxHashSet<&str> = module.referenced.iter().map(String::as_str).collect();
    for (name, op, body) in functions {
        let mut builder = Builder::new(&mut shared, name);
        for (arg, ty) in &body.args {
            // Only a caller could pass one variable as two arguments.
            let root = (!called.contains(name)).then(|| format!("arg{}", builder.params.len()));
            builder.add_param(arg, 0, ty.clone(), root);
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
    if let Some(Attribute::Function(global, _)) = attributes.get("tf_saved_model.bound_input")
        && let Some(Attribute::Tensor(value)) = globals.get(global.as_str())
    {
        attrs.set(marks::INITIAL_VALUE, Attr::Tensor(value.clone()));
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
    values: FxHashMap<(&'a str, usize), Value>,
    /// The keys of `values` in the order of their definition, to drop at the end of their region.
    defined: Vec<(&'a str, usize)>,
    order: Order,
    /// Nodes that every new node waits for.
    controls: Vec<String>,
    placement: Placement,
    /// The function has a `tf_executor.graph`, where every edge is spelled out.
    has_graph: bool,
}

impl<'s, 'a> Builder<'s, 'a> {
    fn new(shared: &'s mut Shared<'a>, owner: &'a str) -> Self {
        let (params, nodes, values, defined, order, controls, placement, has_graph) =
            Default::default();
        Builder {
            shared,
            owner,
            params,
            nodes,
            values,
            defined,
            order,
            controls,
            placement,
            has_graph,
        }
    }

    fn add_param(&mut self, name: &'a str, index: usize, ty: Type, root: Option<String>) {
        let param = Tensor { node: format!("arg{}", self.params.len()), index: 0, ty, root };
        self.values.insert((name, index), Value::Tensor(param.clone()));
        self.params.push(param);
    }

    fn locate(&self, error: Diagnostic, offset: usize) -> Diagnostic {
        if error.file.is_some() { error } else { error.at_line(site(self.shared.file, offset)) }
    }

    fn define(&mut self, name: &'a str, index: usize, value: Value) -> Result<()> {
        self.defined.push((name, index));
        let is_new = self.values.insert((name, index), value).is_none();
        ensure!(is_new, BadFile, "`{name}` is defined twice");
        Ok(())
    }

    fn value(&self, Use { offset, name, index }: Use<'a>) -> Result<Value> {
        self.values.get(&(name, index)).cloned().ok_or_else(|| {
            let spelled = if index == 0 { name.to_owned() } else { format!("{name}#{index}") };
            let known = self.values.keys().map(|&(known, _)| known).filter(|&known| known != name);
            self.locate(
                error!(BadFile, "`{spelled}` is not defined here").suggest(name, known),
                offset,
            )
        })
    }

    fn operands(&self, op: &Op<'a>) -> Result<Vec<Value>> {
        op.operands.iter().map(|&operand| self.value(operand)).collect()
    }

    /// Converts the ops of a block, and returns the operands of the op that ends it.
    fn block(&mut self, block: &Block<'a>) -> Result<Vec<Value>> {
        let outer = self.defined.len();
        let mut returned = Vec::new();
        for (position, op) in block.ops.iter().enumerate() {
            let done = match op.name.as_str() {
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
        for key in self.defined.split_off(outer) {
            self.values.remove(&key);
        }
        Ok(returned)
    }

    fn name_results(&mut self, op: &Op<'a>, values: Vec<Value>) -> Result<()> {
        let (named, count) =
            (op.results.iter().map(|&(_, count)| count).sum::<usize>(), values.len());
        ensure!(
            named == count || named == 0,
            BadFile,
            "the op has {count} results, but {named} are named"
        );
        let keys =
            op.results.iter().flat_map(|&(name, count)| (0..count).map(move |index| (name, index)));
        keys.zip(values).try_for_each(|((name, index), value)| self.define(name, index, value))
    }

    fn op(&mut self, op: &Op<'a>) -> Result<Vec<Value>> {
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
fn regions<'o, 'a, const N: usize>(op: &'o Op<'a>) -> Result<&'o [Block<'a>; N]> {
    op.regions[..].try_into().map_err(|_| error!(BadFile, "`{}` must have {N} regions", op.name))
}
