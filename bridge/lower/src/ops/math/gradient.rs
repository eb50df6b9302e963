//! `SymbolicGradient`: the gradient of a function, or of a single op.
//!
//! A function with a gradient in the library uses that. Any other is lowered in place, and its HLO
//! is differentiated. That matches TensorFlow only for ops whose HLO has no guards or
//! approximations, so the ops on the way must be [`Fact::Differentiable`].

use tpubridge_graph::{Attrs, Fact, Function, FunctionRef, Node};

use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("SymbolicGradient", symbolic_gradient).limits(
        "without a gradient function in the library: only real arithmetic, reductions, matrix \
         products, slicing and joining, Relu and Softmax, with no calls or control flow",
    );
}

fn refusal(name: &str, op: &str) -> Diagnostic {
    error!(Unsupported, "the gradient of `{name}` ({op}) can't be derived at compile time")
        .help("build the gradient into the graph, with `tf.GradientTape` or `tf.gradients`")
}

/// The inputs are those of the function, and then a gradient for each of its results.
fn symbolic_gradient(op: &Op) -> Lowered {
    let (library, callee) = (op.executor.library, op.attr::<FunctionRef>("f")?);
    if let Some(gradient) = library.gradients.get(&callee.name) {
        return Ok(op.call(library.get(gradient)?, op.values)?.into());
    }
    let tensors = op.input_list("input")?;
    let count = op.node.output_types()?.map_or(0, |types| types.len());
    let (inputs, seeds) = tensors
        .split_at_checked(count)
        .ok_or_else(|| error!(InvalidNode, "`Tout` must have a type for each input of `f`"))?;
    let inputs: Vec<Tensor> = inputs.iter().map(|input| input.distinct()).collect();
    let args: Vec<Value> = inputs.iter().map(|&input| input.into()).collect();
    let results = match library.functions.get(&callee.name) {
        Some(function) => call_function(op, function, &args)?,
        None => call_op(op, callee, &args)?,
    };
    let (count, given) = (results.len(), seeds.len());
    require!(count == given, "`f` has {count} results, but {given} gradients are given");
    let mut outputs = Vec::new();
    for (result, &seed) in results.iter().zip(seeds) {
        op.executor.report_if_opaque(result);
        let result = op.tensor(result, "f")?;
        let fits = result.shape() == seed.shape();
        require!(fits, "the gradient {seed} does not match the result {result} of `f`");
        outputs.push((result, seed));
    }
    let gradients = op.hlo().gradients(&inputs, &outputs);
    Ok(gradients.map_err(|step| refusal(&step.origin().name, &step.origin().op))?.into())
}

/// Refuses the nodes that change a gradient and leave no trace in HLO. A nested function may have
/// a gradient of its own.
fn call_function<'a>(op: &Op<'a>, function: &'a Function, args: &[Value]) -> Result<Vec<Value>> {
    let hidden = |node: &&Node| {
        node.is(Fact::StopsGradient)
            || node.attrs.get("_gradient_op_type").is_some()
            || node.attrs.functions().next().is_some()
    };
    match function.graph.nodes.iter().find(hidden) {
        Some(node) => Err(refusal(&node.name, &node.op)),
        None => op.call(function, args),
    }
}

fn call_op(op: &Op, callee: FunctionRef, args: &[Value]) -> Result<Vec<Value>> {
    if !Fact::Differentiable.holds_for(&callee.name) {
        return Err(refusal(&op.node.name, &callee.name));
    }
    let node =
        Node { op: callee.name.clone(), attrs: Attrs(callee.attr.clone()), ..op.node.clone() };
    op.hlo().on_behalf_of(&node.name, &node.op, || op.lower_as(&node, args))
}
