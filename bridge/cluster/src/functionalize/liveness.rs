//! Works out under which branch each node of a graph with `Switch` and `Merge` runs.
//!
//! A node runs when all of its inputs are live, so its context is the deepest of theirs. A `Switch`
//! goes one level deeper, and a `Merge` returns to what its inputs have in common.

use rustc_hash::FxHashMap;
use tpubridge_diagnostic::{Result, ensure, error};
use tpubridge_graph::limits::{MAX_BRANCHES, MAX_NODES};
use tpubridge_graph::marks::PLACEMENT;
use tpubridge_graph::{DataType, Fact, Function, Node, NodeId, Output};

use super::{MAX_NESTING, plain_op, unstructured};
use crate::outline::int32_constant;

/// One decision. Switches make the same one if they test one value in one context and place.
pub struct Choice {
    pub selector: Output,
    /// The first `Switch` that makes it.
    pub switch: Node,
    pub branches: usize,
    pub parent: Context,
    /// The number of choices around it.
    pub depth: usize,
}

/// A choice, by position, and the branch taken.
pub type Branch = (usize, usize);

/// The innermost branch around a node.
pub type Context = Option<Branch>;

/// A function whose `Switch`es have become an `Identity` in each branch, and whose nodes that can
/// never run are gone.
#[derive(Default)]
pub struct Analysis {
    pub function: Function,
    pub choices: Vec<Choice>,
    /// The choice that each `Merge` ends. Its input `i` is from branch `i`.
    pub closing: FxHashMap<NodeId, usize>,
    /// One for each node.
    pub contexts: Vec<Context>,
    choices_by_value: FxHashMap<(Output, Context), Vec<usize>>,
    /// The source of each tensor that is a mere copy.
    copies: FxHashMap<Output, Output>,
}

/// What a node of the old graph has become.
#[derive(Clone)]
enum Image {
    Dead,
    Node(NodeId),
    /// The node to wait for, and each output unless it is dead.
    Split(NodeId, Vec<Option<Output>>),
}

impl Image {
    fn node(&self) -> Option<NodeId> {
        match self {
            Image::Dead => None,
            Image::Node(id) | Image::Split(id, _) => Some(*id),
        }
    }

    fn output(&self, index: u32) -> Option<Output> {
        match self {
            Image::Split(_, outputs) => *outputs.get(index as usize)?,
            _ => Some(Output { node: self.node()?, index }),
        }
    }
}

/// A loop's body may return a value of one branch. TensorFlow's gradients do that for a branch
/// around the whole loop.
pub fn analyse(mut old: Function, is_loop_body: bool) -> Result<Analysis> {
    let order = old.graph.order(old.params.iter().copied().chain(old.order()?))?;
    let mut analysis = Analysis::default();
    let mut images = vec![Image::Dead; old.graph.nodes.len()];
    for id in order {
        let mut node = old.graph[id].clone();
        let live_output = |input: &Output| images[input.node.index()].output(input.index);
        let inputs: Vec<Option<Output>> = node.inputs.iter().map(live_output).collect();
        let controls: Vec<_> = node.controls.iter().map(|id| images[id.index()].node()).collect();
        node.inputs = inputs.iter().copied().flatten().collect();
        node.controls = controls.iter().copied().flatten().collect();
        images[id.index()] = match plain_op(&node) {
            "Merge" => analysis.merge(node, &inputs)?,
            // It runs whether its inputs did or not.
            "ControlTrigger" => Image::Node(analysis.add(node, None)),
            _ if inputs.contains(&None) || controls.contains(&None) => Image::Dead,
            _ => analysis.plain(node)?,
        };
    }
    let result = |result: &Output| {
        let image = images[result.node.index()].output(result.index);
        image
            .filter(|image| is_loop_body || analysis.contexts[image.node.index()].is_none())
            .ok_or_else(|| {
                unstructured(&old.graph[result.node], "this result exists in only some branches")
            })
    };
    let nodes = |ids: &[NodeId]| ids.iter().filter_map(|id| images[id.index()].node()).collect();
    old.results = old.results.iter().map(result).collect::<Result<_>>()?;
    (old.params, old.effects) = (nodes(&old.params), nodes(&old.effects));
    old.graph = std::mem::take(&mut analysis.function.graph);
    Ok(Analysis { function: old, ..analysis })
}

impl Analysis {
    pub fn add(&mut self, node: Node, context: Context) -> NodeId {
        let source =
            node.inputs.first().filter(|_| node.op == "Identity").map(|&input| self.source(input));
        let id = self.function.graph.add(node);
        self.copies.extend(source.map(|source| (id.output(0), source)));
        self.contexts.push(context);
        id
    }

    fn source(&self, output: Output) -> Output {
        self.copies.get(&output).copied().unwrap_or(output)
    }

    /// The branches around `id`, outermost first.
    fn path(&self, id: NodeId) -> Vec<Branch> {
        let outward = std::iter::successors(self.contexts[id.index()], |branch| {
            self.choices[branch.0].parent
        });
        let mut path: Vec<Branch> = outward.collect();
        path.reverse();
        path
    }

    fn plain(&mut self, node: Node) -> Result<Image> {
        let mut deepest = Vec::new();
        for path in node.predecessors().map(|id| self.path(id)) {
            match path.iter().zip(&deepest).find(|(a, b)| a != b) {
                Some((a, b)) if a.0 == b.0 => return Ok(Image::Dead),
                Some(_) => {
                    return Err(unstructured(&node, "this node reads from two unrelated branches"));
                }
                None if path.len() > deepest.len() => deepest = path,
                None => {}
            }
        }
        if node.is(Fact::Switch) {
            self.switch(node, &deepest)
        } else {
            Ok(Image::Node(self.add(node, deepest.pop())))
        }
    }

    fn switch(&mut self, node: Node, path: &[Branch]) -> Result<Image> {
        let (selector, parent) = (self.source(node.inputs[1]), path.last().copied());
        let branches = if plain_op(&node) == "Switch" { 2 } else { node.attr("num_outs")? };
        // Each branch gets a node, however few bytes have asked for it.
        if branches > MAX_BRANCHES || self.contexts.len() + branches > MAX_NODES {
            return Err(error!(
                LimitExceeded,
                "these {branches} branches are past the limit of {MAX_BRANCHES}, or take the graph past \
                 that of {MAX_NODES} nodes"
            )
            .at(&node)
            .help("correct `num_outs`, or choose among the branches in several steps"));
        }
        let is_same = |choice: &Choice| {
            (choice.selector, choice.branches) == (selector, branches)
                && PLACEMENT.iter().all(|key| choice.switch.attrs.get(key) == node.attrs.get(key))
        };
        let decided =
            path.iter().find(|branch| is_same(&self.choices[branch.0])).map(|branch| branch.1);
        let known = self.choices_by_value.entry((selector, parent)).or_default();
        let same = known.iter().copied().find(|&choice| is_same(&self.choices[choice]));
        let choice = same.unwrap_or_else(|| {
            known.push(self.choices.len());
            let (switch, depth) = (node.clone(), path.len());
            self.choices.push(Choice { selector, switch, branches, parent, depth });
            self.choices.len() - 1
        });
        ensure!(
            path.len() < MAX_NESTING,
            LimitExceeded,
            "conditionals nest deeper than the limit of {MAX_NESTING}"
        );

        let dtype: DataType = node.attr("T")?;
        let mut marker = Node::new(&node.name, "NoOp", Vec::new()).beside(&node);
        marker.controls = node.predecessors().collect();
        let marker = self.add(marker, parent);
        let output = |branch: usize| {
            decided.is_none_or(|decided| decided == branch).then(|| {
                let name = format!("{}/output_{branch}", node.name);
                let mut copy = Node::identity(name, node.inputs[0], dtype).beside(&node);
                copy.controls.push(marker);
                self.add(copy, if decided.is_some() { parent } else { Some((choice, branch)) })
                    .output(0)
            })
        };
        Ok(Image::Split(marker, (0..branches).map(output).collect()))
    }

    /// The second output, the position of the live input, is a `Merge` of constants.
    fn merge(&mut self, node: Node, inputs: &[Option<Output>]) -> Result<Image> {
        if node.inputs.is_empty() {
            return Ok(Image::Dead);
        }
        let dtype: DataType = node.attr("T")?;
        let mut positions = Vec::new();
        for (position, input) in inputs.iter().enumerate() {
            let Some(input) = *input else { continue };
            let name = format!("{}/input_{position}", node.name);
            let context = self.contexts[input.node.index()];
            let mut constant =
                int32_constant(format!("{name}/position"), position as i32).beside(&node);
            let copy = Node::identity(name, input, dtype).beside(&node);
            constant.controls.push(self.add(copy, context));
            positions.push(self.add(constant, context).output(0));
        }
        let value = self.join(&node, node.name.clone(), node.inputs.clone(), dtype)?;
        self.function.graph[value].controls = node.controls.clone();
        let position =
            self.join(&node, format!("{}/value_index", node.name), positions, DataType::DtInt32)?;
        Ok(Image::Split(value, vec![Some(value.output(0)), Some(position.output(0))]))
    }

    /// A node that gives whichever of `inputs` is live: a `Merge` for each choice between them.
    fn join(
        &mut self,
        model: &Node,
        name: String,
        inputs: Vec<Output>,
        dtype: DataType,
    ) -> Result<NodeId> {
        if let [only] = inputs[..] {
            let copy = Node::identity(name, only, dtype).beside(model);
            return Ok(self.add(copy, self.contexts[only.node.index()]));
        }
        let paths: Vec<Vec<Branch>> = inputs.iter().map(|input| self.path(input.node)).collect();
        let shared =
            |path: &Vec<Branch>| path.iter().zip(&paths[0]).take_while(|(a, b)| a == b).count();
        let depth = paths.iter().map(shared).min().unwrap_or(0);
        let ambiguous =
            || unstructured(model, "this Merge does not have just one live input in each branch");
        let choice = paths[0].get(depth).ok_or_else(ambiguous)?.0;
        let mut by_branch = vec![Vec::new(); self.choices[choice].branches];
        for (input, path) in inputs.into_iter().zip(&paths) {
            by_branch[path.get(depth).filter(|branch| branch.0 == choice).ok_or_else(ambiguous)?.1]
                .push(input);
        }
        let mut merge = Node::new(name, "Merge", Vec::new()).beside(model).typed("T", dtype);
        for (branch, own) in by_branch.into_iter().enumerate() {
            let input = match own[..] {
                [] => return Err(ambiguous()),
                [only] => only,
                _ => self
                    .join(model, format!("{}/branch_{branch}", merge.name), own, dtype)?
                    .output(0),
            };
            if self.contexts[input.node.index()] != Some((choice, branch)) {
                return Err(ambiguous());
            }
            merge.inputs.push(input);
        }
        merge.attrs.set_int("N", merge.inputs.len() as i64);
        let id = self.add(merge, self.choices[choice].parent);
        self.closing.insert(id, choice);
        Ok(id)
    }
}
