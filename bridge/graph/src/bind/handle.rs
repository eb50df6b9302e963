//! Finds what a bare resource handle holds, from the nodes that use it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::inputs::declared;
use crate::{DataType, Fact, Function, FunctionRef, Library, Node, NodeId, Output, PartialShape};

/// For each tensor, the nodes that read it and at which input.
type Readers = FxHashMap<Output, Vec<(NodeId, usize)>>;

pub struct Handles<'a> {
    entry: &'a Function,
    library: &'a Library,
    /// By function, built when a search first gets there.
    readers: FxHashMap<&'a str, Readers>,
}

impl<'a> Handles<'a> {
    pub fn new(entry: &'a Function, library: &'a Library) -> Self {
        Handles { entry, library, readers: FxHashMap::default() }
    }

    /// The type and shape behind the handle, as far as the graph records them. `None` if nothing
    /// uses it as a variable.
    pub fn held_by(&mut self, source: NodeId) -> Option<(Option<DataType>, PartialShape)> {
        let mut found: Option<(Option<DataType>, PartialShape)> = None;
        let mut pending = vec![(self.entry, source.output(0))];
        let mut seen = FxHashSet::default();
        while let Some((function, handle)) = pending.pop() {
            if !seen.insert((function.name.as_str(), handle)) {
                continue;
            }
            let graph = &function.graph;
            let mut facts = Vec::new();
            if let Ok((_, dtype @ Some(_), shape)) = declared(&graph[handle.node])
                && graph[handle.node].op == "_Arg"
            {
                facts.push((dtype, shape));
            }
            let readers = self.readers.entry(&function.name).or_insert_with(|| readers(function));
            for &(id, position) in readers.get(&handle).into_iter().flatten() {
                let node = &graph[id];
                facts.extend(use_as_variable(node));
                let keeps_position = node.is(Fact::Identity) || node.is(Fact::Loop);
                if keeps_position || matches!(node.op.as_str(), "Enter" | "TPUReplicatedInput") {
                    pending.push((function, id.output(if keeps_position { position } else { 0 })));
                }
                let leading = node.first_argument().unwrap_or(0);
                let param = |callee: FunctionRef| {
                    let callee = self.library.functions.get(&callee.name)?;
                    Some((callee, callee.params.get(position.checked_sub(leading)?)?.output(0)))
                };
                pending.extend(node.attrs.functions().filter_map(param));
            }
            for (dtype, shape) in facts {
                let (known, known_shape) = found.get_or_insert_default();
                *known = known.or(dtype);
                *known_shape = known_shape.merge(&shape).unwrap_or(shape);
                if known.is_some() && known_shape.known().is_some() {
                    return found;
                }
            }
        }
        found
    }
}

fn readers(function: &Function) -> Readers {
    let mut readers = Readers::default();
    for id in function.graph.ids() {
        for (position, &input) in function.graph[id].inputs.iter().enumerate() {
            readers.entry(input).or_default().push((id, position));
        }
    }
    readers
}

/// What `node` tells about its handle, if it is an op on variables.
fn use_as_variable(node: &Node) -> Option<(Option<DataType>, PartialShape)> {
    let op = node.op.as_str();
    if op == "ReadVariableOp" {
        return Some((node.attr("dtype").ok(), node.first_shape("_output_shapes")));
    }
    let dtype = node.attr("dtype").ok().filter(|_| op.ends_with("VariableOp"));
    node.is(Fact::UsesVariable).then_some((dtype, PartialShape(None)))
}
