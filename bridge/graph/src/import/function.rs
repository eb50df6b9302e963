//! The file's functions, and their bodies as drafts.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::mem::take;
use std::ops::Range;

use prost::Message;
use rustc_hash::FxHashMap;
use tpubridge_diagnostic::{Result, ensure, error};
use tpubridge_proto::tensorflow::function_def::ArgAttrs;
use tpubridge_proto::tensorflow::{AttrEntry, FunctionDef, NameAttrList, OpDef};

use super::draft::{Draft, Flaw};
use crate::attr::{data_type, functions_mut, is_of_kind};
use crate::ir::missing_function;
use crate::limits::{Expansion, MAX_ARITY, MAX_ATTRIBUTES};
use crate::marks::EXPLICIT_EFFECTS;
use crate::read::DeferredFunction;
use crate::signature::{self, ArgDef};
use crate::{Attr, Attrs, DataType, Graph, Node, NodeId, Output, PartialShape};

/// Stands in for a call while edges are resolved, which needs the callee's names for its outputs.
const PENDING_CALL: &str = "_PendingCall";

#[derive(Default)]
pub(super) struct Sources {
    by_name: FxHashMap<String, Entry>,
    expansion: Expansion,
}

/// A function of the file, and what is decoded of it.
struct Entry {
    deferred: Option<DeferredFunction>,
    /// A failure is kept too, or else each caller would decode the function again.
    source: OnceCell<Result<Source>>,
}

#[derive(PartialEq)]
struct Source {
    signature: OpDef,
    body: FunctionDef,
}

impl From<FunctionDef> for Source {
    fn from(mut body: FunctionDef) -> Source {
        Source { signature: body.signature.take().unwrap_or_default(), body }
    }
}

impl Source {
    /// Writers put a map's entries in any order.
    fn sort_attributes(&mut self) {
        let args = self.body.arg_attr.values_mut().map(|arg| &mut arg.attr);
        let nodes = self.body.node_def.iter_mut().map(|node| &mut node.attr);
        for attrs in args.chain(nodes).chain([&mut self.body.attr]) {
            attrs.sort_by(|a, b| a.key.cmp(&b.key));
        }
    }
}

impl Sources {
    /// A function may come twice, as it does in merged graphs, but not in two versions.
    pub fn add(&mut self, body: FunctionDef) -> Result<()> {
        let mut source = Source::from(body);
        let name = source.signature.name.clone();
        if !self.contains(&name) {
            self.by_name.insert(name, Entry { deferred: None, source: Ok(source).into() });
            return Ok(());
        }
        let earlier = self.get_mut(&name)?;
        earlier.sort_attributes();
        source.sort_attributes();
        match *earlier == source {
            true => Ok(()),
            false => Err(error!(InvalidGraph, "two different functions are named `{name}`")
                .help("rename one of them")),
        }
    }

    /// As [`add`](Sources::add), but it is decoded when it is first asked for.
    pub fn defer(&mut self, function: DeferredFunction) -> Result<()> {
        if self.contains(&function.name) {
            return self.add(function.decode()?);
        }
        let name = function.name.clone();
        self.by_name.insert(name, Entry { deferred: Some(function), source: OnceCell::new() });
        Ok(())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    fn get(&self, name: &str) -> Result<&Source> {
        let entry = self.by_name.get(name).ok_or_else(|| missing_function(name))?;
        let decode = || entry.deferred.as_ref().ok_or_else(|| missing_function(name))?.decode();
        entry.source.get_or_init(|| decode().map(Source::from)).as_ref().map_err(Clone::clone)
    }

    fn get_mut(&mut self, name: &str) -> Result<&mut Source> {
        self.get(name)?;
        let source = self.by_name.get_mut(name).and_then(|entry| entry.source.get_mut());
        source.and_then(|source| source.as_mut().ok()).ok_or_else(|| missing_function(name))
    }

    /// A node that holds the value of each attribute that `function`'s definition declares.
    pub fn instantiation(&self, function: &str, given: &[AttrEntry]) -> Result<Node> {
        let mut node = Node::default();
        let declared = &self.get(function)?.signature.attr;
        ensure!(
            declared.len() <= MAX_ATTRIBUTES,
            LimitExceeded,
            "the function `{function}` is past the limit of attributes"
        );
        let given = Attrs(if declared.is_empty() { Vec::new() } else { given.to_vec() });
        for attr in declared {
            let (name, kind) = (&attr.name, &attr.r#type);
            // A function that stands for one of TensorFlow's ops also has that op's defaults.
            let value = (given.get(name))
                .or_else(|| attr.default_value.as_ref()?.value.as_ref())
                .or_else(|| signature::lookup(function)?.default(name))
                .filter(|value| is_of_kind(value, kind))
                .ok_or_else(|| {
                    error!(InvalidNode, "`{function}` needs the attribute `{name}`, of kind {kind}")
                })?;
            node.attrs.set(name, value.clone());
        }
        Ok(node)
    }

    /// If `node`'s op is a function, gives it a call's attributes. [`Sources::finish_call`] ends
    /// the change.
    pub fn start_call(&self, node: &mut Node) -> Result<()> {
        if !self.contains(&node.op) {
            return Ok(());
        }
        let signature = &self.get(&node.op)?.signature;
        let instantiation = self.instantiation(&node.op, &node.attrs.0)?;
        let inputs = self.boundary(&instantiation, &signature.input_arg)?;
        let outputs = self.boundary(&instantiation, &signature.output_arg)?;
        node.attrs.keep_marks();
        node.attrs.set_types("Tin", inputs);
        node.attrs.set_types("Tout", outputs);
        let name = std::mem::replace(&mut node.op, PENDING_CALL.to_owned());
        node.attrs.set("f", Attr::Func(NameAttrList { name, attr: instantiation.attrs.0 }));
        Ok(())
    }

    /// The type of each tensor that `args` stand for.
    fn boundary(&self, instantiation: &Node, args: &[ArgDef]) -> Result<Vec<DataType>> {
        self.expansion.add(args.len())?;
        let count = args.iter().map(|arg| instantiation.arg_len(arg)).sum::<Result<usize>>()?;
        ensure!(
            count <= MAX_ARITY,
            LimitExceeded,
            "a function is past the limit of {MAX_ARITY} arguments"
        );
        self.expansion.add(count.saturating_sub(args.len()))?;
        let types = instantiation.arg_types(args)?;
        Ok(types.into_iter().map(|dtype| data_type(dtype.into()).unwrap_or_default()).collect())
    }

    pub fn finish_call(node: &mut Node) {
        if node.op == PENDING_CALL {
            node.op = "StatefulPartitionedCall".to_owned();
        }
    }

    pub fn result_names(&self, function: &str, instantiation: &Node) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for arg in &self.get(function)?.signature.output_arg {
            names.extend(element_names(arg, instantiation.arg_len(arg)?));
            ensure!(names.len() <= MAX_ARITY, LimitExceeded, "`{function}` has too many results");
        }
        Ok(names)
    }

    /// Drafts a function. One that is not generic has one instance, so its nodes are moved out.
    pub fn take(&mut self, name: &str, instantiation: &Node) -> Result<Draft> {
        let source = self.get(name)?;
        if !source.signature.attr.is_empty() {
            // Tensors' bytes are shared, but all else is copied for each instance.
            self.expansion.add(source.body.encoded_len() / 64)?;
            return self.copy(name, instantiation);
        }
        // What can fail for the whole function is tried while the body is still there.
        self.boundary(instantiation, &source.signature.input_arg)?;
        self.boundary(instantiation, &source.signature.output_arg)?;
        let body = take(&mut self.get_mut(name)?.body);
        self.draft(name, body, instantiation)
    }

    pub fn copy(&self, name: &str, instantiation: &Node) -> Result<Draft> {
        self.draft(name, self.get(name)?.body.clone(), instantiation)
    }

    fn draft(&self, name: &str, mut body: FunctionDef, instantiation: &Node) -> Result<Draft> {
        let signature = &self.get(name)?.signature;
        let result_types = self.boundary(instantiation, &signature.output_arg)?;
        let mut draft = Draft::default();
        let types = self.boundary(instantiation, &signature.input_arg)?;
        let params =
            add_params(&mut draft, signature, types, take(&mut body.arg_attr), instantiation)?;
        if !signature.attr.is_empty() {
            body.node_def.iter_mut().for_each(|node| substitute(&mut node.attr, instantiation));
        }
        let first_node = draft.function.graph.nodes.len();
        let mut written = draft.add_nodes(body.node_def, self);
        let graph = &mut draft.function.graph;

        // The results go through a node, so that they are resolved and checked as any input is.
        let mut sink = Node::new(format!("{name}:return"), "IdentityN", Vec::new());
        sink.attrs.set_types("T", result_types.iter().copied());
        let sink = graph.add(sink);
        let returned = |arg: &ArgDef| body.ret.get(&arg.name).unwrap_or(&arg.name).clone();
        let controls = body.control_ret.values().map(|node| format!("^{node}"));
        written.push((sink, signature.output_arg.iter().map(returned).chain(controls).collect()));

        draft.connect(&written, |names, graph, input, edges| {
            self.resolve(&params, names, graph, input, edges)
        });
        draft.function.graph.nodes.iter_mut().for_each(Sources::finish_call);
        for id in draft.function.graph.ids().skip(first_node) {
            if draft.function.graph[id].op == "_Arg" {
                let stray = error!(InvalidNode, "a function's signature gives its arguments");
                draft.flaw(id, stray.help("remove this node"));
            }
        }

        let function = &mut draft.function;
        (function.name, function.attrs) = (name.to_owned(), Attrs(body.attr));
        let runs_all = function.attrs.get(EXPLICIT_EFFECTS).is_none();
        function.attrs.remove(EXPLICIT_EFFECTS);
        function.effects = take(&mut function.graph[sink].controls);
        function.effects.sort();
        let mut listed = vec![false; function.graph.nodes.len()];
        let graph = &function.graph;
        function.effects.extend(graph.ids().filter(|&id| runs_all && graph[id].has_side_effect()));
        function.effects.retain(|id| !std::mem::replace(&mut listed[id.index()], true));
        let is_sound = !draft.flaws.contains_key(&sink)
            && super::validate::node(&function.graph, sink).is_ok();
        function.results = match is_sound {
            true => function.graph[sink].inputs.clone(),
            false => (0..result_types.len()).map(|index| sink.output(index)).collect(),
        };
        function.effects.extend((!is_sound).then_some(sink));
        Ok(draft)
    }

    /// Inside a function a tensor is `argument`, `argument:k`, `node:output` or `node:output:k`,
    /// where a form with no `k` is a whole list. `node:k` counts over all outputs, as in a graph.
    fn resolve(
        &self,
        params: &FxHashMap<&str, Vec<NodeId>>,
        names: &FxHashMap<&str, NodeId>,
        graph: &Graph,
        input: &str,
        edges: &mut Vec<Output>,
    ) -> Result<(), Flaw> {
        let no_output = || Flaw::Other(error!(InvalidGraph, "the input `{input}` does not exist"));
        let (name, rest) = input.split_once(':').unwrap_or((input, ""));
        if let Some(list) = params.get(name) {
            let chosen = match rest.parse::<usize>() {
                Ok(index) => std::slice::from_ref(list.get(index).ok_or_else(no_output)?),
                Err(_) => list,
            };
            self.expansion.add(chosen.len()).map_err(Flaw::Other)?;
            edges.extend(chosen.iter().map(|param| param.output(0)));
        } else {
            let node = *names.get(name).ok_or_else(|| Flaw::MissingInput(name.to_owned()))?;
            let (output, index) = match (rest.split_once(':'), rest.parse::<u32>()) {
                (Some((output, index)), _) => (output, index.parse::<u32>().ok()),
                (None, Ok(index)) => ("", Some(index)),
                (None, Err(_)) => (rest, rest.is_empty().then_some(0)),
            };
            let range = self.output_range(&graph[node], output).ok_or_else(no_output)?;
            match (range, index) {
                (Some(range), None) => {
                    self.expansion.add(range.len()).map_err(Flaw::Other)?;
                    edges.extend(range.map(|index| node.output(index)));
                }
                (Some(mut range), Some(index)) => {
                    edges.push(node.output(range.nth(index as usize).ok_or_else(no_output)?));
                }
                (None, index) => edges.push(Output { node, index: index.unwrap_or(0) }),
            }
        }
        if edges.len() > MAX_ARITY {
            edges.clear();
            let many = error!(LimitExceeded, "the node is past the limit of {MAX_ARITY} inputs");
            return Err(Flaw::Other(many));
        }
        Ok(())
    }

    /// The outputs that `node`'s output argument `name` stands for. The inner `None` is for a node
    /// whose outputs can't be told, which is a fault of that node and not of its readers.
    fn output_range(&self, node: &Node, name: &str) -> Option<Option<Range<usize>>> {
        let find = |node: &Node, args: &[ArgDef], position: usize| {
            let next = |last: Range<usize>, arg| Some(last.end..last.end + node.arg_len(arg).ok()?);
            args[..=position].iter().try_fold(0..0, next)
        };
        let position = |args: &[ArgDef]| args.iter().position(|arg| arg.name == name);
        if name.is_empty() {
            return Some(None);
        }
        if node.op == PENDING_CALL {
            let callee: &NameAttrList = node.attr("f").ok()?;
            let args = &self.get(&callee.name).ok()?.signature.output_arg;
            // The graph may have been written for the op that the function stands for.
            let position = position(args)
                .or_else(|| position(signature::lookup(&callee.name)?.outputs()))
                .filter(|&position| position < args.len())?;
            let instantiation = Node { attrs: Attrs(callee.attr.clone()), ..Node::default() };
            return Some(find(&instantiation, args, position));
        }
        let Some(signature) = node.signature() else { return Some(None) };
        Some(find(node, signature.outputs(), position(signature.outputs())?))
    }
}

fn element_names(arg: &ArgDef, count: usize) -> impl Iterator<Item = String> {
    let is_list = !arg.number_attr.is_empty() || !arg.type_list_attr.is_empty();
    (0..count).map(move |k| if is_list { format!("{}_{k}", arg.name) } else { arg.name.clone() })
}

/// Adds an `_Arg` for each tensor of each argument, and returns them by the argument's name.
fn add_params<'a>(
    draft: &mut Draft,
    signature: &'a OpDef,
    types: Vec<DataType>,
    mut arg_attrs: BTreeMap<u32, ArgAttrs>,
    instantiation: &Node,
) -> Result<FxHashMap<&'a str, Vec<NodeId>>> {
    let mut types = types.into_iter();
    let (function, mut by_name) = (&mut draft.function, FxHashMap::default());
    for (position, arg) in (0..).zip(&signature.input_arg) {
        let mut marks = Attrs(arg_attrs.remove(&position).unwrap_or_default().attr);
        marks.0.truncate(MAX_ATTRIBUTES);
        if let [held] = &arg.handle_data[..] {
            marks.set_types("_handle_dtypes", [held.dtype()]);
            let shape = held.shape.as_ref().map(PartialShape::from).unwrap_or_default();
            marks.set_shapes("_handle_shapes", &[shape]);
        }
        let first = function.params.len();
        for (name, dtype) in element_names(arg, instantiation.arg_len(arg)?).zip(&mut types) {
            let mut param = Node::param(name, function.params.len(), dtype);
            param.attrs.0.splice(..0, take(&mut marks.0));
            function.params.push(function.graph.add(param));
        }
        by_name.insert(arg.name.as_str(), function.params[first..].to_vec());
    }
    Ok(by_name)
}

/// Replaces each `$name` by the instantiation's value. The decoder bounds the nesting.
fn substitute(attrs: &mut [AttrEntry], instantiation: &Node) {
    for entry in attrs {
        functions_mut(entry)
            .iter_mut()
            .for_each(|inner| substitute(&mut inner.attr, instantiation));
        let Some(value) = entry.value.as_mut().and_then(|value| value.value.as_mut()) else {
            continue;
        };
        if let Attr::Placeholder(name) = value
            && let Some(given) = instantiation.attrs.get(name)
        {
            *value = given.clone();
        }
    }
}
