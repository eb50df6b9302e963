//! From TensorFlow's messages to the IR: edges by number, calls to functions that exist, and nodes
//! that obey their ops.
//!
//! Only what is needed is checked, and a function is imported when a needed node first names it.

mod draft;
mod faults;
mod function;
pub mod validate;

pub use draft::Draft;
pub use faults::Faults;
use function::Sources;
use prost::Message;
use rustc_hash::FxHashMap;
use tpubridge_diagnostic::{NodeSite, Result, ensure, error};
use tpubridge_proto::tensorflow::{FunctionDefLibrary, NameAttrList, NodeDef};

use crate::attr::functions_mut;
use crate::limits::{MAX_CALL_DEPTH, MAX_INSTANTIATION_BYTES, MAX_NODES};
use crate::read::Model;
use crate::{Fact, Function, Library, Node, NodeId, signature};

#[derive(Default)]
pub struct Importer {
    pub library: Library,
    pub faults: Faults,
    sources: Sources,
    gradients: FxHashMap<String, String>,
    /// By a function's name in the file and its encoded attributes.
    instances: FxHashMap<(String, Vec<u8>), Instance>,
    /// The nodes whose functions are being imported, outermost first, each with that function.
    calls: Vec<(NodeSite, String)>,
    drafted_nodes: usize,
}

#[derive(Clone)]
struct Instance {
    name: String,
    extent: Extent,
}

/// How large a function is with all of its calls inlined.
#[derive(Clone, Copy, Default)]
struct Extent {
    nodes: usize,
    depth: usize,
}

/// A callee, or why the calling node is at fault.
type Linked = Result<Extent>;

impl Importer {
    pub fn add_library(&mut self, library: FunctionDefLibrary) -> Result<()> {
        let gradients = library.gradient.into_iter();
        self.gradients.extend(gradients.map(|each| (each.function_name, each.gradient_func)));
        library.function.into_iter().try_for_each(|function| self.sources.add(function))
    }

    /// Moves the functions out of `model`, with those that it has deferred.
    pub fn take_functions(&mut self, model: &mut Model) -> Result<()> {
        self.add_library(model.graph.library.take().unwrap_or_default())?;
        model.deferred.drain(..).try_for_each(|function| self.sources.defer(function))
    }

    pub fn function_names(&self) -> impl Iterator<Item = &str> {
        self.sources.names()
    }

    /// A graph as a function with no boundary yet.
    pub fn draft_graph(&mut self, nodes: Vec<NodeDef>) -> Result<Draft> {
        self.count(nodes.len())?;
        Ok(Draft::of_graph(nodes, &self.sources))
    }

    /// A library function that is to be the program's entry, with the names of its results.
    pub fn draft_function(&mut self, name: &str) -> Result<(Draft, Vec<String>)> {
        let instantiation = self.sources.instantiation(name, &[])?;
        let result_names = self.sources.result_names(name, &instantiation)?;
        let mut draft = self.sources.copy(name, &instantiation)?;
        self.count(draft.function.graph.nodes.len())?;
        draft.function.name.clear();
        Ok((draft, result_names))
    }

    fn count(&mut self, nodes: usize) -> Result<()> {
        self.drafted_nodes += nodes;
        ensure!(
            self.drafted_nodes <= MAX_NODES,
            LimitExceeded,
            "the model is past the limit of {MAX_NODES} nodes"
        );
        Ok(())
    }

    /// Checks the nodes that `draft` needs and imports the functions that they name. A faulty node
    /// is reported and invalidated; only a limit is an error. Returns the needed nodes.
    pub fn check(&mut self, draft: &mut Draft) -> Result<Vec<NodeId>> {
        self.check_and_measure(draft).map(|(needed, _)| needed)
    }

    fn check_and_measure(&mut self, draft: &mut Draft) -> Result<(Vec<NodeId>, Extent)> {
        let needed = draft.needed();
        let mut extent = Extent { nodes: needed.len(), depth: 0 };
        for &id in &needed {
            let mut fault = draft.take_fault(id, self.faults.are_few());
            let function = &mut draft.function;
            fault = fault.or_else(|| validate::node(&function.graph, id).err());
            if fault.is_none() && function.graph[id].attrs.functions().next().is_some() {
                let name = function.name.clone();
                match self.link(&mut function.graph[id], name)? {
                    Ok(callees) => {
                        extent.nodes += callees.nodes;
                        extent.depth = extent.depth.max(callees.depth);
                        fault = validate::call(&function.graph[id], &self.library).err();
                    }
                    Err(error) => fault = Some(error),
                }
            }
            if extent.nodes > MAX_NODES {
                let site = self.site(function, id);
                return Err(error!(
                    LimitExceeded,
                    "with its calls inlined, the program is past the limit of {MAX_NODES} nodes"
                )
                .at(site)
                .help("repeat the work in a while loop, not by calls that multiply"));
            }
            if let Some(fault) = fault {
                let site = self.site(function, id);
                self.faults.report(&mut function.graph[id], fault.at(site));
            }
        }
        Ok((needed, extent))
    }

    fn site(&self, function: &Function, id: NodeId) -> NodeSite {
        let calls = self.calls.iter().rev().take_while(|_| self.faults.has_room());
        let callers = calls.map(|(site, _)| site.clone()).collect();
        NodeSite { function: function.name.clone(), callers, ..(&function.graph[id]).into() }
    }

    /// Imports each function that `node` names, and points the node at the instance.
    fn link(&mut self, node: &mut Node, function: String) -> Result<Linked> {
        let site = NodeSite { function, ..(&*node).into() };
        let is_gradient = node.op == "SymbolicGradient";
        let may_name_none = node.is(Fact::HostCompute);
        // TensorFlow's own marks can name functions that nothing runs.
        node.attrs
            .0
            .retain_mut(|entry| !entry.key.starts_with('_') || functions_mut(entry).is_empty());
        let mut total = Extent::default();
        for callee in node.attrs.0.iter_mut().flat_map(functions_mut) {
            let is_op =
                !self.sources.contains(&callee.name) && signature::lookup(&callee.name).is_some();
            if is_gradient && is_op || callee.name.is_empty() && may_name_none {
                continue;
            }
            let gradient = self.gradients.get(&callee.name).filter(|_| is_gradient);
            let mut gradient =
                gradient.map(|name| NameAttrList { name: name.clone(), attr: callee.attr.clone() });
            for each in std::iter::once(&mut *callee).chain(&mut gradient) {
                let extent = match self.instantiate(each, &site)? {
                    Ok(extent) => extent,
                    fault => return Ok(fault),
                };
                total.nodes += extent.nodes;
                total.depth = total.depth.max(extent.depth);
            }
            if let Some(gradient) = gradient {
                self.library.gradients.insert(callee.name.clone(), gradient.name);
            }
        }
        Ok(Ok(total))
    }

    /// Imports `callee` unless that is done, and renames it to its instance.
    fn instantiate(&mut self, callee: &mut NameAttrList, caller: &NodeSite) -> Result<Linked> {
        if let Some(start) = self.calls.iter().position(|(_, name)| *name == callee.name) {
            let names = self.calls[start..].iter().map(|(_, name)| name).chain([&callee.name]);
            let path = names.map(String::as_str).collect::<Vec<_>>().join(" -> ");
            return Ok(Err(error!(Unsupported, "the function `{}` calls itself", callee.name)
                .note(format!("XLA has no recursion, and the calls go {path}"))
                .help("express the repetition as a while loop")));
        }
        let instantiation = match self.sources.instantiation(&callee.name, &callee.attr) {
            Ok(instantiation) => instantiation,
            Err(fault) => return Ok(Err(fault)),
        };
        let encoded: Vec<u8> =
            instantiation.attrs.0.iter().flat_map(Message::encode_to_vec).collect();
        if encoded.len() > MAX_INSTANTIATION_BYTES {
            return Err(error!(
                LimitExceeded,
                "the attributes given to `{}` are past the limit of {MAX_INSTANTIATION_BYTES} bytes",
                callee.name
            )
            .at(caller.clone()));
        }
        let key = (callee.name.clone(), encoded);
        let known = self.instances.get(&key).cloned();
        if self.calls.len() + known.as_ref().map_or(1, |known| known.extent.depth) > MAX_CALL_DEPTH
        {
            return Err(error!(
                LimitExceeded,
                "calls, loops and branches nest past the limit of {MAX_CALL_DEPTH} levels"
            )
            .at(caller.clone()));
        }
        let instance = match known {
            Some(instance) => instance,
            None => {
                let draft = match self.sources.take(&callee.name, &instantiation) {
                    Ok(draft) => draft,
                    Err(fault) => return Ok(Err(fault)),
                };
                self.calls.push((caller.clone(), callee.name.clone()));
                let instance = self.import(draft, !key.1.is_empty())?;
                self.calls.pop();
                self.instances.entry(key).or_insert(instance).clone()
            }
        };
        callee.name = instance.name;
        Ok(Ok(instance.extent))
    }

    fn import(&mut self, mut draft: Draft, is_generic: bool) -> Result<Instance> {
        self.count(draft.function.graph.nodes.len() + 1)?;
        let (_, extent) = self.check_and_measure(&mut draft)?;
        let mut function = draft.function;
        function.prune();
        if is_generic {
            let mut names = (self.instances.len()..).map(|n| format!("{}_{n}", function.name));
            function.name = names.find(|name| !self.sources.contains(name)).unwrap_or_default();
        }
        let extent = Extent { nodes: extent.nodes + 1, depth: extent.depth + 1 };
        Ok(Instance { name: self.library.add(function), extent })
    }
}
