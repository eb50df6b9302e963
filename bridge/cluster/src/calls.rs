//! Walks over the functions that nodes reach.

use rustc_hash::FxHashSet;
use tpubridge_graph::{Function, Library, Node};

pub fn callees(node: &Node) -> impl Iterator<Item = &str> {
    node.attrs.functions().map(|function| function.name.as_str())
}

/// The functions that `roots` name, and those that they name in turn through the nodes that
/// `follow` accepts. Each comes after its callees. Lowering reports missing and recursive ones.
pub fn reachable<'a>(
    library: &'a Library,
    roots: impl IntoIterator<Item = &'a Node>,
    follow: impl Fn(&Node) -> bool,
) -> Vec<&'a str> {
    let mut order = Vec::new();
    // Many graphs have no function, and a look at every node's attributes is not free.
    if library.functions.is_empty() {
        return order;
    }
    let mut seen = FxHashSet::default();
    let mut stack: Vec<_> = roots.into_iter().flat_map(callees).map(|name| (name, false)).collect();
    while let Some((name, callees_done)) = stack.pop() {
        let Some(function) = library.functions.get(name) else { continue };
        if callees_done {
            order.push(name);
        } else if seen.insert(name) {
            stack.push((name, true));
            let nodes = function.graph.nodes.iter().filter(|node| follow(node));
            stack.extend(nodes.flat_map(callees).map(|name| (name, false)));
        }
    }
    order
}

/// The nodes of `functions`, and of every function that they lead to.
pub fn nodes_within<'a>(library: &'a Library, functions: &[&'a Function]) -> Vec<&'a Node> {
    let nodes = functions.iter().flat_map(|function| &function.graph.nodes);
    let called = reachable(library, nodes.clone(), |_| true);
    called.into_iter().flat_map(|name| &library.functions[name].graph.nodes).chain(nodes).collect()
}
