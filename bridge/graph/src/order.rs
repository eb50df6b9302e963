//! Finds the nodes that results and effects need, puts them in order, and drops the rest.

use tpubridge_diagnostic::{Diagnostic, Result, error};

use crate::{Fact, Function, Graph, Node, NodeId, Output};

impl Graph {
    /// The nodes that `roots` need, each after its predecessors. A cycle is an error.
    pub fn order(&self, roots: impl IntoIterator<Item = NodeId>) -> Result<Vec<NodeId>> {
        let mut error = None;
        let on_cycle = |cycle: &[NodeId]| _ = error.get_or_insert_with(|| self.cycle_error(cycle));
        let order = self.walk(roots.into_iter().collect(), |_| false, on_cycle);
        error.map_or(Ok(order), Err)
    }

    /// The order follows the edges alone, so it does not depend on names or on the order of the
    /// file. A node that `closes_loop` need not come after its predecessors. Any other cycle goes
    /// to `on_cycle`: each node waits for the next, the last for the first.
    fn walk(
        &self,
        mut roots: Vec<NodeId>,
        closes_loop: impl Fn(&Node) -> bool,
        mut on_cycle: impl FnMut(&[NodeId]),
    ) -> Vec<NodeId> {
        const NEW: u32 = u32::MAX;
        const DONE: u32 = u32::MAX - 1;
        // For a node on the path, its position there.
        let mut marks = vec![NEW; self.nodes.len()];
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
                Some((id, NEW)) if closes_loop(&self[id]) => {
                    roots.extend(self[id].predecessors());
                    marks[id.index()] = DONE;
                    order.push(id);
                }
                Some((id, NEW)) => {
                    marks[id.index()] = path.len() as u32;
                    path.push(id);
                    unvisited.push(self[id].predecessors());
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

    pub(crate) fn cycle_error(&self, cycle: &[NodeId]) -> Diagnostic {
        const SHOWN: usize = 12;
        let start = &self[cycle[0]];
        let mut names = vec![start.name.as_str()];
        names.extend(cycle[1..].iter().rev().take(SHOWN).map(|&id| self[id].name.as_str()));
        names.extend((cycle.len() > SHOWN + 1).then_some("..."));
        names.push(&start.name);
        error!(InvalidGraph, "the graph has a cycle: {}", names.join(" -> "))
            .at(start)
            .help("remove one of these edges, or express the repetition as a while loop")
    }
}

impl Function {
    /// The nodes of the results, and then the effects.
    pub fn roots(&self) -> Vec<NodeId> {
        self.results.iter().map(|result| result.node).chain(self.effects.iter().copied()).collect()
    }

    /// The nodes to run, each after its predecessors.
    pub fn order(&self) -> Result<Vec<NodeId>> {
        self.graph.order(self.roots())
    }

    /// As [`Function::order`], for a graph that may hold TensorFlow 1 loops.
    pub fn needed(&self, on_cycle: impl FnMut(&[NodeId])) -> Vec<NodeId> {
        self.graph.walk(self.roots(), |node| node.is(Fact::NextIteration), on_cycle)
    }

    /// Drops every node that is neither needed nor a parameter, and renumbers the rest:
    /// parameters first, then each node after its predecessors. TensorFlow 1 loops survive.
    pub fn prune(&mut self) {
        let needed = self.needed(|_| {});
        let mut old = std::mem::take(&mut self.graph.nodes);
        let mut moved = vec![None; old.len()];
        self.graph.nodes.reserve(self.params.len() + needed.len());
        for id in self.params.iter().chain(&needed) {
            let node = &mut old[id.index()];
            moved[id.index()].get_or_insert_with(|| self.graph.add(std::mem::take(node)));
        }
        let renumber = |id: NodeId| moved[id.index()].expect("a needed node is kept");
        self.params.iter_mut().for_each(|id| *id = renumber(*id));
        self.redirect(|at| Some(Output { node: renumber(at.node), ..at }), |id| Some(renumber(id)));
    }
}
