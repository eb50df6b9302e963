//! Finds each variable's key in the checkpoint, by following the model's own restore op.
//!
//! Keys need not be node names: a `Saver` can rename them, and TensorFlow 2 uses object paths.

use rustc_hash::FxHashMap;
use tpubridge_diagnostic::{Result, bail};
use tpubridge_proto::names::split_tensor_name;
use tpubridge_proto::tensorflow::TensorProto;

use crate::import::Importer;
use crate::read::Model;
use crate::{Fact, Function, FunctionRef, Graph, Library, Output};

#[derive(Default)]
pub struct Restores {
    /// By variable: its key, and which slice of that tensor it is.
    pub variables: FxHashMap<String, (String, String)>,
    /// The name of each saved table, and the keys of its keys and of its values.
    pub tables: Vec<(String, [String; 2])>,
}

pub fn trace(mut model: Model) -> Result<Restores> {
    let mut restores = Restores::default();
    let Some(restore_op) = model.restore_op.take() else { return Ok(restores) };
    let mut importer = Importer::default();
    importer.take_functions(&mut model)?;
    let mut draft = importer.draft_graph(model.graph.node)?;
    let root = draft.function.graph.names().get(split_tensor_name(&restore_op).0).copied();
    draft.function.effects.extend(root);
    importer.check(&mut draft)?;
    if let Some(fault) = importer.faults.finish().into_iter().next() {
        return Err(fault.note("this is in the part of the model that restores its variables"));
    }
    draft.function.prune();
    visit(&draft.function, &[], &importer.library, &mut restores)?;
    Ok(restores)
}

/// `args` names the variable that each parameter is, if any. The importer bounds the recursion.
fn visit(
    function: &Function,
    args: &[Option<String>],
    library: &Library,
    restores: &mut Restores,
) -> Result<()> {
    let graph = &function.graph;
    let variable = |handle: Output| {
        let source = origin(graph, handle).node;
        // Pruning numbers the parameters first.
        let passed = args.get(source.index()).cloned().flatten();
        let is_declared =
            graph[source].is(Fact::Variable) || graph[source].op.contains("HashTable");
        passed.or_else(|| is_declared.then(|| graph[source].variable_name()))
    };
    for node in &graph.nodes {
        match node.op.as_str() {
            _ if node.is(Fact::Call) => {
                let callee = library.get(&node.attr::<FunctionRef>("f")?.name)?;
                let args: Vec<_> = node.inputs.iter().map(|&input| variable(input)).collect();
                visit(callee, &args, library, restores)?;
            }
            "Assign" | "AssignVariableOp" => {
                let Some(name) = variable(node.inputs[0]) else { continue };
                let value = origin(graph, node.inputs[1]);
                let restore = &graph[value.node];
                if restore.op == "RestoreV2" {
                    let string =
                        |position: usize| string_at(graph, restore.inputs[position], value.index);
                    restores.variables.insert(name, (string(1)?, string(2)?));
                }
            }
            "LookupTableImport" | "LookupTableImportV2" => {
                let saved = [1, 2].map(|position| origin(graph, node.inputs[position]));
                if let Some(name) = variable(node.inputs[0])
                    && saved.iter().all(|part| graph[part.node].op == "RestoreV2")
                {
                    let key =
                        |part: Output| string_at(graph, graph[part.node].inputs[1], part.index);
                    restores.tables.push((name, [key(saved[0])?, key(saved[1])?]));
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// The tensor that `tensor` is a copy of.
fn origin(graph: &Graph, mut tensor: Output) -> Output {
    while matches!(graph[tensor.node].op.as_str(), "Identity" | "RefIdentity") {
        tensor = graph[tensor.node].inputs[0];
    }
    tensor
}

fn string_at(graph: &Graph, list: Output, index: u32) -> Result<String> {
    let node = &graph[origin(graph, list).node];
    if node.op != "Const" {
        bail!(Unsupported, "`{}` computes the checkpoint's keys at run time", node.name);
    }
    // As in any constant, the last listed element repeats.
    let strings = &node.attr::<&TensorProto>("value")?.string_val;
    let string = strings.get(index as usize).or(strings.last());
    Ok(string.map(|bytes| String::from_utf8_lossy(bytes).into_owned()).unwrap_or_default())
}
