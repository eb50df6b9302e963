//! Spells out fused and sparse products as plain ones, so that only the product is narrowed.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use tpubridge_graph::{Attr, DataType, Graph, Node, NodeId, Output};
use tpubridge_proto::tensorflow::TensorProto;

use super::{UP, cast};

pub fn unfuse(graph: &mut Graph) {
    for id in graph.ids() {
        match graph[id].op.as_str() {
            "SparseMatMul" => plain_matmul(graph, id),
            "_FusedConv2D" => _ = spell_out(graph, id, "Conv2D"),
            "_FusedMatMul" => _ = spell_out(graph, id, "MatMul"),
            _ => {}
        }
    }
}

/// Its result is float32, though either factor may be bfloat16 already.
fn plain_matmul(graph: &mut Graph, id: NodeId) {
    for (position, attr) in ["Ta", "Tb"].into_iter().enumerate() {
        if graph[id].attr(attr) == Ok(DataType::DtBfloat16) {
            graph[id].inputs[position] = cast(graph, graph[id].inputs[position], UP);
        }
        graph[id].attrs.set_type(attr, DataType::DtFloat);
    }
    graph[id].op = "MatMul".to_owned();
    graph[id].attrs.set_type("T", DataType::DtFloat);
}

/// The node stays, as an `Identity` of the last step. `None` leaves a node that is not float32, or
/// that lowering will refuse, as it is; nothing then needs the nodes that were added.
fn spell_out(graph: &mut Graph, id: NodeId, product: &str) -> Option<()> {
    let fused = graph[id].clone();
    let types = fused.arg_types(fused.signature()?.inputs()).ok()?;
    let is_plain = types.iter().all(|&dtype| dtype == DataType::DtFloat)
        && fused.attr("filter_format").unwrap_or("HWIO") == "HWIO"
        && fused.attr::<&[i64]>("padding_list").unwrap_or_default().is_empty();
    let (factors, args) = fused.inputs.split_at_checked(2).filter(|_| is_plain)?;
    let mut args = args.iter().copied();
    let mut steps = Steps { graph, fused: &fused };
    let mut x = steps.add(product, factors);
    for step in fused.attr::<Vec<&str>>("fused_ops").ok()? {
        x = match step {
            "BiasAdd" | "Add" => steps.add(step, &[x, args.next()?]),
            "Relu" | "Relu6" | "Elu" | "LeakyRelu" | "Tanh" | "Sigmoid" => steps.add(step, &[x]),
            "FusedBatchNorm" => {
                steps.add(step, &[x, args.next()?, args.next()?, args.next()?, args.next()?])
            }
            "GeluExact" | "GeluApproximate" => steps.gelu(x, step == "GeluExact"),
            _ => return None,
        };
    }
    let end = Node { op: "Identity".to_owned(), inputs: vec![x], ..fused.clone() };
    args.next().is_none().then(|| graph[id] = end)
}

struct Steps<'a> {
    graph: &'a mut Graph,
    fused: &'a Node,
}

impl Steps<'_> {
    /// A float32 node, which takes the attributes of its op from the fused node.
    fn add(&mut self, op: &str, inputs: &[Output]) -> Output {
        let mut node = Node::new(format!("{}/{op}", self.fused.name), op, inputs.to_vec());
        for own in node.signature().iter().flat_map(|signature| &signature.0.attr) {
            let value = match own.name.as_str() {
                "is_training" => Some(&Attr::B(false)),
                "alpha" => self.fused.attr_or_default("leakyrelu_alpha"),
                name => self.fused.attr_or_default(name),
            };
            value.into_iter().for_each(|value| node.attrs.set(&own.name, value.clone()));
        }
        self.graph.add(Node { controls: self.fused.controls.clone(), ..node }).output(0)
    }

    fn with_number(&mut self, op: &str, x: Output, number: f32) -> Output {
        let (dtype, float_val) = (DataType::DtFloat.into(), vec![number]);
        let value = TensorProto { dtype, float_val, ..TensorProto::default() };
        let number = self.graph.add(Node::constant(format!("{}/{number}", self.fused.name), value));
        self.add(op, &[x, number.output(0)])
    }

    /// `1 + erf(x)` would cancel for a large negative `x`, and `erfc(-x)` does not.
    fn gelu(&mut self, x: Output, is_exact: bool) -> Output {
        let gate = if is_exact {
            let scaled = self.with_number("Mul", x, -FRAC_1_SQRT_2);
            self.add("Erfc", &[scaled])
        } else {
            let cube = self.add("Square", &[x]);
            let cube = self.add("Mul", &[cube, x]);
            let cubic = self.with_number("Mul", cube, 0.044715);
            let sum = self.add("AddV2", &[x, cubic]);
            let scaled = self.with_number("Mul", sum, FRAC_2_PI.sqrt());
            let curve = self.add("Tanh", &[scaled]);
            self.with_number("AddV2", curve, 1.0)
        };
        let gated = self.add("Mul", &[x, gate]);
        self.with_number("Mul", gated, 0.5)
    }
}
