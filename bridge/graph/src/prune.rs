//! Finds and keeps the nodes that a function's results and effects need.

use crate::{Fact, Function, Graph, NodeId};

impl Function {
    /// The needed nodes, each after its predecessors except across `NextIteration`. The order
    /// follows the edges alone, so it does not depend on names or on the order of the file.
    ///
    /// Any other cycle goes to `on_cycle`: each node waits for the next, the last for the first.
    pub(crate) fn needed(&self, mut on_cycle: impl FnMut(&[NodeId])) -> Vec<NodeId> {
        const NEW: u32 = u32::MAX;
        const DONE: u32 = u32::MAX - 1;
        let graph = &self.graph;
        let mut roots: Vec<NodeId> = self.results.iter().map(|result| result.node).collect();
        roots.extend(&self.effects);
        // For a node on the path, its position there.
        let mut marks = vec![NEW; graph.nodes.len()];
        let (mut order, mut path, mut unvisited) = (Vec::new(), Vec::new(), Vec::new());
        let mut taken = 0;
        loop {
            let next = match unvisited.last_mut() {
                Some(predecessors) => Iterator::next(predecessors),
                None if taken == roots.len() => return order,
                None => {
                    taken += 1;
                    Some(roots[taken - 1])
                }
            };
            match next.map(|id| (id, marks[id.index()])) {
                Some((_, DONE)) => {}
                Some((id, NEW)) if graph[id].is(Fact::NextIteration) => {
                    roots.extend(graph[id].predecessors());
                    marks[id.index()] = DONE;
                    order.push(id);
                }
                Some((id, NEW)) => {
                    marks[id.index()] = path.len() as u32;
                    path.push(id);
                    unvisited.push(graph[id].predecessors());
                }
                Some((_, position)) => on_cycle(&path[position as usize..]),
                None => {
                    unvisited.pop();
                    if let Some(id) = path.pop() {
                        marks[id.index()] = DONE;
                        order.push(id);
                    }
                }
            }
        }
    }

    /// Drops every node that is neither needed nor a parameter, and renumbers the rest:
    /// parameters first, then each node after its predecessors. TensorFlow 1 loops survive.
    pub fn prune(&mut self) {
        let needed = self.needed(|_| {});
        let mut old = std::mem::take(&mut self.graph.nodes);
        let mut moved = vec![None; old.len()];
        let mut graph = Graph { nodes: Vec::with_capacity(self.params.len() + needed.len()) };
        for id in self.params.iter().chain(&needed) {
            let node = &mut old[id.index()];
            moved[id.index()].get_or_insert_with(|| graph.add(std::mem::take(node)));
        }
        let renumber = |id: &mut NodeId| *id = moved[id.index()].expect("a needed node is kept");
        for node in &mut graph.nodes {
            node.inputs.iter_mut().map(|input| &mut input.node).for_each(renumber);
            node.controls.iter_mut().for_each(renumber);
        }
        self.results.iter_mut().map(|result| &mut result.node).for_each(renumber);
        self.params.iter_mut().chain(&mut self.effects).for_each(renumber);
        self.graph = graph;
    }
}
