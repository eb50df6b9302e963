//! Turns the needed placeholders and variables into parameters, each with a full type and shape.

use rustc_hash::{FxHashMap, FxHashSet};
use tpubridge_diagnostic::{Diagnostic, Result, Setting, error, help, nearest};
use tpubridge_proto::tensorflow::TensorProto;
use tpubridge_proto::tensorflow::tpu::tpu_compile_metadata_proto::arg::Kind;
use tpubridge_tensor::{Dtype, Literal, element_count};

use super::feeds::{Feeds, InputSlot};
use super::handle::Handles;
use super::refs;
use crate::import::Importer;
use crate::marks::{INITIAL_VALUE, SAVED_OBJECT};
use crate::{
    Constant, DataType, Fact, Function, Input, InputKind, Node, NodeId, PartialShape, Saved,
    type_name,
};

pub struct BoundInput {
    pub input: Input,
    /// Its position in the compile metadata.
    pub position: Option<usize>,
}

/// Replaces `function.params` by the inputs in use, and describes each. The `_Arg`s that the model
/// declares come first, in their own order, and the rest follow in the order of `needed`.
pub fn bind(
    function: &mut Function,
    needed: &[NodeId],
    mut feeds: Feeds,
    importer: &mut Importer,
) -> Vec<BoundInput> {
    let graph = &function.graph;
    let mut sources: Vec<NodeId> =
        needed.iter().copied().filter(|&id| graph[id].is_source()).collect();
    let described = feeds.slots.iter().filter(|(_, slot)| slot.described.is_some());
    let in_use: FxHashSet<NodeId> = sources.iter().map(|&id| feeds.first_node(id)).collect();
    let unused = described.map(|(tensor, _)| tensor.node).filter(|id| !in_use.contains(id));
    sources.extend(unused.filter(|&id| graph[id].is_source()));
    let declared: FxHashMap<NodeId, usize> = function.params.drain(..).zip(0..).collect();
    sources.sort_by_key(|id| declared.get(id).copied().unwrap_or(usize::MAX));

    let mut handles = Handles::new(function, &importer.library);
    let mut firsts = FxHashMap::default();
    let (mut repeats, mut outcomes) = (Vec::new(), Vec::new());
    for id in sources {
        let first_node = feeds.first_node(id);
        let first = *firsts.entry(first_node).or_insert(id);
        if first != id {
            repeats.push((id, first));
            continue;
        }
        let slot = feeds.slots.remove(&first_node.output(0)).unwrap_or_default();
        let unmatched = if importer.faults.are_few() { &feeds.unmatched[..] } else { &[] };
        let input = describe(&function.graph[id], &slot, unmatched, || handles.held_by(id));
        let position = slot.described.map(|(position, _)| position);
        outcomes.push((id, input.map(|input| BoundInput { input, position })));
    }

    let (mut inputs, mut ref_variables) = (Vec::new(), Vec::new());
    for (mut id, outcome) in outcomes {
        let graph = &mut function.graph;
        let bound = match outcome {
            Ok(bound) => bound,
            Err(fault) => {
                importer.faults.report(&mut graph[id], fault);
                continue;
            }
        };
        if !graph[id].controls.is_empty() {
            // A parameter can't wait, so the node that does becomes a copy of it.
            let param = graph.add(Node { controls: Vec::new(), ..graph[id].clone() });
            graph[id].name += "/ready";
            repeats.push((std::mem::replace(&mut id, param), param));
        }
        ref_variables.extend(graph[id].is(Fact::RefVariable).then_some((id, bound.input.dtype)));
        make_param(&mut graph[id], &bound.input);
        function.params.push(id);
        inputs.push(bound);
    }
    for (id, first) in repeats {
        let node = &mut function.graph[id];
        let dtype = if node.is(Fact::RefVariable) { node.attr("dtype").ok() } else { None };
        node.op = if dtype.is_some() { "RefIdentity" } else { "Identity" }.to_owned();
        node.attrs.keep_marks();
        node.attrs.set_type("T", dtype.unwrap_or(DataType::DtResource));
        node.inputs = vec![first.output(0)];
    }
    if !ref_variables.is_empty() {
        refs::rewrite(function, &ref_variables);
    }
    inputs
}

fn make_param(node: &mut Node, input: &Input) {
    node.op = "_Arg".to_owned();
    node.inputs.clear();
    node.attrs.keep_marks();
    node.attrs.remove(INITIAL_VALUE);
    let is_variable = input.kind == InputKind::Variable;
    node.attrs.set_type("T", if is_variable { DataType::DtResource } else { input.dtype });
}

/// What one party says about an input.
struct Claim {
    /// Completes "... says".
    by: &'static str,
    dtype: Option<DataType>,
    shape: PartialShape,
}

/// `elsewhere` searches the graph for what a bare handle holds.
fn describe(
    node: &Node,
    slot: &InputSlot,
    unmatched: &[&str],
    elsewhere: impl FnOnce() -> Option<(Option<DataType>, PartialShape)>,
) -> Result<Input> {
    let feed = slot.explicit.or(slot.example);
    let name =
        slot.example.or(feed).map(|feed| &feed.name).or(slot.key.as_ref()).unwrap_or(&node.name);
    let (mut kind, mut dtype, shape) = declared(node)?;
    let mut shape = shape.merge(&slot.shape).unwrap_or(shape);

    let mut claims = Vec::new();
    if let Some((position, arg)) = slot.described {
        let is_variable = kind == InputKind::Variable;
        if arg.kind() == Kind::Invalid || is_variable != (arg.kind() == Kind::Variable) {
            let (is, stated) =
                (if is_variable { "VARIABLE" } else { "PARAMETER" }, arg.kind().as_str_name());
            return Err(error!(
                InvalidMetadata,
                "`{name}` is a {is}, but the metadata says {stated}"
            )
            .help(format!("correct the kind of args[{position}]")));
        }
        let shape = arg.shape.as_ref().map_or(PartialShape(Some(Vec::new())), Into::into);
        claims.push(Claim { by: METADATA, dtype: Some(arg.dtype()), shape });
    }
    if let Some(given) = feed.and_then(|feed| feed.r#type.as_ref()) {
        let dtype = DataType::from_str_name(&given.dtype);
        if dtype.is_none() && !given.dtype.is_empty() {
            return Err(error!(
                BadRequest,
                "the feed `{name}` has the unknown type `{}`", given.dtype
            )
            .help("use TensorFlow's name for the type, such as DT_FLOAT"));
        }
        let by = if slot.explicit.is_some() { "the feed" } else { "the example input" };
        claims.push(Claim { by, dtype, shape: PartialShape(Some(given.shape.clone())) });
    }
    let mut known_by = "the model";
    for claim in &claims {
        let merged = shape.merge(&claim.shape).filter(|_| agree(dtype, claim.dtype));
        shape = merged.ok_or_else(|| contradiction(name, known_by, dtype, &shape, claim))?;
        (dtype, known_by) = (dtype.or(claim.dtype), claim.by);
    }
    if kind == InputKind::Variable && (dtype.is_none() || shape.known().is_none()) {
        match elsewhere() {
            Some((held, held_shape)) => {
                (dtype, shape) = (dtype.or(held), shape.merge(&held_shape).unwrap_or(shape));
            }
            // A handle that nothing reads as a variable: a table, a summary writer.
            None if dtype.is_none() => {
                (kind, dtype) = (InputKind::Tensor, Some(DataType::DtResource));
                shape = PartialShape(Some(Vec::new()));
            }
            None => {}
        }
    }

    let dtype = dtype.filter(|&dtype| dtype != DataType::DtInvalid);
    let has_xla_type = dtype.is_none_or(|dtype| Dtype::from_tensorflow(dtype).is_some());
    let (dtype, dims) = match (dtype, shape.known()) {
        (Some(dtype), Some(dims)) => (dtype, dims.to_vec()),
        (Some(dtype), None) if !has_xla_type => (dtype, shape.0.unwrap_or(vec![-1])),
        _ => return Err(unknown_shape(name, dtype, &shape, unmatched)),
    };
    if has_xla_type && element_count(&dims).and_then(|count| count.checked_mul(16)).is_none() {
        return Err(error!(
            LimitExceeded,
            "the input `{name}` has more elements than XLA can count"
        ));
    }
    let bytes =
        [slot.explicit, slot.example].into_iter().flatten().find_map(|feed| feed.value.clone());
    let literal = |bytes| {
        let value =
            Dtype::from_tensorflow(dtype).and_then(|xla| Literal::from_bytes(xla, &dims, bytes));
        value.ok_or_else(|| error!(BadRequest, "the value of the feed `{name}` is not of its size"))
    };
    let value = bytes.map(literal).transpose()?;
    Ok(Input { name: name.clone(), kind, dtype, dims, value, saved: saved(node)? })
}

const METADATA: &str = "the metadata";

/// What a source node says about itself. For a handle, the type and shape are the value's.
pub fn declared(node: &Node) -> Result<(InputKind, Option<DataType>, PartialShape)> {
    if node.is(Fact::Variable) {
        return Ok((InputKind::Variable, Some(node.attr("dtype")?), node.attr("shape")?));
    }
    let dtype: DataType = node.attr(if node.op == "_Arg" { "T" } else { "dtype" })?;
    if dtype == DataType::DtResource {
        let held =
            node.attr::<Vec<DataType>>("_handle_dtypes").ok().and_then(|all| all.first().copied());
        return Ok((InputKind::Variable, held, node.first_shape("_handle_shapes")));
    }
    let shape = match node.op.as_str() {
        "_Arg" => node.first_shape("_output_shapes"),
        _ => node.attr("shape")?,
    };
    Ok((InputKind::Tensor, Some(dtype), shape))
}

fn saved(node: &Node) -> Result<Option<Saved>> {
    if node.is(Fact::Variable) {
        return Ok(Some(Saved::Variable(node.variable_name())));
    }
    if let Some(tensor) = node.optional_attr::<&TensorProto>(INITIAL_VALUE)? {
        return Ok(Some(Saved::Inline(Constant::decode(tensor)?)));
    }
    Ok(node.optional_attr(SAVED_OBJECT)?.map(Saved::Object))
}

/// NumPy has no quantized types, so those agree with their integers.
fn agree(known: Option<DataType>, claimed: Option<DataType>) -> bool {
    let (Some(known), Some(claimed)) = (known, claimed) else { return true };
    let xla = Dtype::from_tensorflow;
    known == claimed || xla(known).is_some() && xla(known) == xla(claimed)
}

fn contradiction(
    name: &str,
    by: &str,
    dtype: Option<DataType>,
    shape: &PartialShape,
    claim: &Claim,
) -> Diagnostic {
    let show =
        |own: Option<DataType>, shape| format!("{}{shape}", own.map(type_name).unwrap_or_default());
    let (known, claimed) = (show(dtype, shape), show(claim.dtype, &claim.shape));
    let message = format!("{} gives `{name}` as {claimed}, but {by} has it as {known}", claim.by);
    match claim.by {
        METADATA => {
            error!(InvalidMetadata, "{message}").help("correct this argument in the metadata")
        }
        _ => error!(BadRequest, "{message}").help(format!("give an input that fits {known}")),
    }
}

fn unknown_shape(
    name: &str,
    dtype: Option<DataType>,
    shape: &PartialShape,
    unmatched: &[&str],
) -> Diagnostic {
    let dtype = type_name(dtype.unwrap_or(DataType::DtFloat));
    let sizes = shape.0.as_ref().map_or(vec![-1, -1], Clone::clone);
    let example =
        PartialShape(Some(sizes.into_iter().map(|size| if size < 0 { 8 } else { size }).collect()));
    let feed = format!(" '{name}={dtype}{example}'");
    let unknown = error!(UnknownShape, "the input `{name}` has the open shape {shape}")
        .note("XLA compiles for one size of each input")
        .help(help![
            "give it, as in ",
            Setting::Feeds,
            feed,
            ", or give examples with ",
            Setting::Examples
        ]);
    match nearest(name, unmatched.iter().copied()) {
        Some(near) => {
            unknown.note(format!("the example inputs have `{near}`, which names no node"))
        }
        None => unknown,
    }
}
