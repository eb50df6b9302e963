//! Turns TensorFlow 1 control flow into `While`, `If` and `Case`.
//!
//! The outermost loops of a function are cut out into functions of their own, which get the same
//! treatment. What is left has no cycles, and its conditionals go from the innermost outward.

mod conditionals;
mod liveness;
mod loops;

use tpubridge_diagnostic::{Diagnostic, Result, ensure, error};
use tpubridge_graph::{BoundGraph, Fact, Function, Library, Node};

/// The deepest nesting of loops, and of conditionals, in one function.
const MAX_NESTING: usize = 100;

pub fn functionalize(program: &mut BoundGraph) -> Result<()> {
    let library = &mut program.library;
    let old_style = library.functions.iter().filter(|(_, function)| is_old_style(function));
    for name in old_style.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        // An empty function keeps the name taken meanwhile.
        let mut function =
            library.functions.insert(name.clone(), Function::default()).unwrap_or_default();
        convert(&mut function, library, false, 0)?;
        library.functions.insert(name, function);
    }
    convert(&mut program.entry, library, false, 0)
}

/// The op's type without the prefix of its form for reference variables.
fn plain_op(node: &Node) -> &str {
    node.op.strip_prefix("Ref").unwrap_or(&node.op)
}

fn is_old_style(function: &Function) -> bool {
    let mut nodes = function.graph.nodes.iter();
    nodes.any(|node| node.is(Fact::Switch) || matches!(plain_op(node), "Merge" | "Exit"))
}

fn convert(
    function: &mut Function,
    library: &mut Library,
    is_loop_body: bool,
    depth: usize,
) -> Result<()> {
    if !is_old_style(function) {
        return Ok(());
    }
    ensure!(
        depth < MAX_NESTING,
        LimitExceeded,
        "loops nest deeper than the limit of {MAX_NESTING}"
    );
    let mut adopt = |mut part: Function, is_loop_body: bool| {
        part.prune();
        convert(&mut part, library, is_loop_body, depth + 1)?;
        Ok(library.add(part))
    };
    loops::convert(function, &mut adopt)?;
    conditionals::convert(function, is_loop_body, &mut adopt)
}

/// Converts a function that was cut out, adds it to the library, and returns its name. The flag says
/// that it is a loop's body.
type Adopt<'a> = &'a mut dyn FnMut(Function, bool) -> Result<String>;

fn unstructured(node: &Node, cause: &str) -> Diagnostic {
    error!(Unsupported, "this control flow has no functional form: {cause}").at(node).help(
        "build it with tf.cond or tf.while_loop, and feed and fetch only tensors outside them",
    )
}
