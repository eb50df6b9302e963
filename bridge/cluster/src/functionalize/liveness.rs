//! Works out under which branches each node of a graph with `Switch` and `Merge` runs.
//!
//! A node runs when all of its inputs are live, so its context is the deepest of theirs: a stack of
//! decisions. A `Switch` pushes one, and a `Merge` keeps what its inputs have in common.

use rustc_hash::FxHashMap;
use tpubridge_diagnostic::Result;
use tpubridge_graph::{Attr, DataType, Function, Node, NodeId, Output};
use tpubridge_proto::tensorflow::TensorProto;

use super::{PLACEMENT, identity, is_switch, kind, placed_like, unstructured};

/// One decision. Switches on the same value make the same one, if they run in the same place.
pub struct Choice {
    pub selector: Output,
    /// The first `Switch` that makes it.
    pub switch: Node,
    pub branches: usize,
}

/// A choice, by position, and the branch taken.
pub type Branch = (usize, usize);

/// Outermost first.
type Context = Vec<Branch>;

/// A function whose outermost `Switch`es have become an `Identity` in each branch, and whose nodes
/// that can never run are gone. Each node comes after its predecessors.
#[derive(Default)]
pub struct Analysis {
    pub function: Function,
    pub choices: Vec<Choice>,
    /// The `Merge`s that end an outermost choice, with that choice. Input `i` is from branch `i`.
    pub closing: FxHashMap<NodeId, usize>,
    contexts: Vec<Context>,
    /// The choices on each value.
    choices_by_value: FxHashMap<Output, Vec<usize>>,
    /// The source of each tensor that is a mere copy.
    copies: FxHashMap<Output, Output>,
    /// The choice of each inner `Switch`.
    switches: FxHashMap<NodeId, usize>,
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

pub fn analyse(mut old: Function) -> Result<Analysis> {
    let order = old.graph.order(old.params.iter().copied().chain(old.order()?))?;
    let mut analysis = Analysis::default();
    let mut images = vec![Image::Dead; old.graph.nodes.len()];
    for id in order {
        let mut node = std::mem::take(&mut old.graph[id]);
        old.graph[id].name = node.name.clone();
        let inputs: Vec<Option<Output>> = node
            .inputs
            .iter()
            .map(|input| images[input.node.index()].output(input.index))
            .collect();
        let controls: Vec<Option<NodeId>> =
            node.controls.iter().map(|id| images[id.index()].node()).collect();
        node.inputs = inputs.iter().copied().flatten().collect();
        node.controls = controls.iter().copied().flatten().collect();
        images[id.index()] = match kind(&node) {
            "Merge" => analysis.merge(node, &inputs)?,
            // It runs whether its inputs did or not.
            "ControlTrigger" => Image::Node(analysis.add(node, Vec::new())),
            _ if inputs.contains(&None) || controls.contains(&None) => Image::Dead,
            _ => analysis.plain(node)?,
        };
    }
    let result = |result: &Output| {
        let image = images[result.node.index()].output(result.index);
        image.filter(|&image| analysis.context(image).is_empty()).ok_or_else(|| {
            unstructured(&old.graph[result.node], "this result exists in only some branches")
        })
    };
    let nodes = |ids: &[NodeId]| ids.iter().filter_map(|id| images[id.index()].node()).collect();
    let results = old.results.iter().map(result).collect::<Result<_>>()?;
    let graph = std::mem::take(&mut analysis.function.graph);
    analysis.function = Function {
        graph,
        params: nodes(&old.params),
        results,
        effects: nodes(&old.effects),
        ..old
    };
    Ok(analysis)
}

impl Analysis {
    /// The branch of an outermost choice that `id` belongs to.
    pub fn branch_of(&self, id: NodeId) -> Option<Branch> {
        self.contexts[id.index()].first().copied()
    }

    fn add(&mut self, node: Node, context: Context) -> NodeId {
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

    fn context(&self, output: Output) -> Context {
        let own = self.switches.get(&output.node).map(|&choice| (choice, output.index as usize));
        self.contexts[output.node.index()].iter().copied().chain(own).collect()
    }

    fn plain(&mut self, node: Node) -> Result<Image> {
        let controls = node.controls.iter().map(|id| self.contexts[id.index()].clone());
        let mut deepest = Context::new();
        for context in node.inputs.iter().map(|&input| self.context(input)).chain(controls) {
            match context.iter().zip(&deepest).find(|(a, b)| a != b) {
                Some((a, b)) if a.0 == b.0 => return Ok(Image::Dead),
                Some(_) => {
                    return Err(unstructured(&node, "this node reads from two unrelated branches"));
                }
                None if context.len() > deepest.len() => deepest = context,
                None => {}
            }
        }
        if is_switch(&node) {
            self.switch(node, deepest)
        } else {
            Ok(Image::Node(self.add(node, deepest)))
        }
    }

    fn choice_of(&mut self, switch: &Node) -> Result<usize> {
        let selector = self.source(switch.inputs[1]);
        let branches = if kind(switch) == "Switch" { 2 } else { switch.attr("num_outs")? };
        let same = |choice: &Choice| {
            choice.branches == branches
                && PLACEMENT.iter().all(|key| choice.switch.attrs.get(key) == switch.attrs.get(key))
        };
        let known = self.choices_by_value.entry(selector).or_default();
        Ok(known.iter().copied().find(|&choice| same(&self.choices[choice])).unwrap_or_else(|| {
            known.push(self.choices.len());
            self.choices.push(Choice { selector, switch: switch.clone(), branches });
            self.choices.len() - 1
        }))
    }

    fn switch(&mut self, mut node: Node, context: Context) -> Result<Image> {
        let choice = self.choice_of(&node)?;
        let (data, branches) = (node.inputs[0], self.choices[choice].branches);
        let decided = context.iter().find(|branch| branch.0 == choice).map(|branch| branch.1);
        // The pass over the branch must see the same selector for all Switches of one choice.
        node.controls
            .push(std::mem::replace(&mut node.inputs[1], self.choices[choice].selector).node);
        if !context.is_empty() && decided.is_none() {
            if context.len() >= super::MAX_NESTING {
                return Err(unstructured(&node, "conditionals nest too deeply"));
            }
            let (source, id) = (self.source(data), self.add(node, context));
            self.switches.insert(id, choice);
            self.copies.extend((0..branches).map(|branch| (id.output(branch), source)));
            return Ok(Image::Node(id));
        }
        let dtype: DataType = node.attr("T")?;
        let mut marker = placed_like(&node, node.name.clone(), "NoOp", Vec::new());
        marker.controls = node.predecessors().collect();
        let marker = self.add(marker, context.clone());
        let output = |branch: usize| {
            decided.is_none_or(|decided| decided == branch).then(|| {
                let mut copy =
                    identity(&node, format!("{}/output_{branch}", node.name), data, dtype);
                copy.controls.push(marker);
                self.add(
                    copy,
                    if context.is_empty() { vec![(choice, branch)] } else { context.clone() },
                )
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
        for (position, input) in
            inputs.iter().enumerate().filter_map(|(at, input)| Some((at, (*input)?)))
        {
            let (name, context) = (format!("{}/input_{position}", node.name), self.context(input));
            let mut constant = placed_like(&node, format!("{name}/position"), "Const", Vec::new());
            let value = TensorProto {
                dtype: DataType::DtInt32.into(),
                int_val: vec![position as i32],
                ..Default::default()
            };
            constant.attrs.set("value", Attr::Tensor(Box::new(value)));
            constant.attrs.set_type("dtype", DataType::DtInt32);
            constant.controls.push(self.add(identity(&node, name, input, dtype), context.clone()));
            positions.push(self.add(constant, context).output(0));
        }
        let value = self.join(&node, node.name.clone(), node.inputs.clone(), dtype)?;
        self.function.graph[value].controls = node.controls.clone();
        let position =
            self.join(&node, format!("{}/value_index", node.name), positions, DataType::DtInt32)?;
        Ok(Image::Split(value, vec![Some(value.output(0)), Some(position.output(0))]))
    }

    /// A node that gives whichever of `inputs` is live.
    fn join(
        &mut self,
        model: &Node,
        name: String,
        mut inputs: Vec<Output>,
        dtype: DataType,
    ) -> Result<NodeId> {
        let contexts: Vec<Context> = inputs.iter().map(|&input| self.context(input)).collect();
        let mut common = contexts[0].clone();
        for context in &contexts {
            common.truncate(context.iter().zip(&common).take_while(|(a, b)| a == b).count());
        }
        if let [only] = inputs[..] {
            return Ok(self.add(identity(model, name, only, dtype), common));
        }
        let ambiguous =
            || unstructured(model, "this Merge does not have just one live input in each branch");
        let mut closes = None;
        if common.is_empty() {
            let choice = contexts[0].first().ok_or_else(ambiguous)?.0;
            let mut by_branch = vec![Vec::new(); self.choices[choice].branches];
            for (input, context) in inputs.drain(..).zip(&contexts) {
                by_branch
                    [context.first().filter(|first| first.0 == choice).ok_or_else(ambiguous)?.1]
                    .push(input);
            }
            for (branch, own) in by_branch.into_iter().enumerate() {
                inputs.push(match own[..] {
                    [] => return Err(ambiguous()),
                    [only] => only,
                    _ => self.join(model, format!("{name}/branch_{branch}"), own, dtype)?.output(0),
                });
            }
            closes = Some(choice);
        }
        let mut merge = placed_like(model, name, "Merge", inputs);
        merge.attrs.set_type("T", dtype);
        merge.attrs.set_int("N", merge.inputs.len() as i64);
        let id = self.add(merge, common);
        self.closing.extend(closes.map(|choice| (id, choice)));
        Ok(id)
    }
}
