//! The `tf_executor` dialect: a dataflow graph, where only edges order ops and only what the
//! fetch needs is run.

use std::mem::{replace, take};

use tpubridge_diagnostic::{Result, bail, ensure};
use tpubridge_mlir::Operation;

use super::order::Order;
use super::types::Type;
use super::{Builder, Tensor, Value, attrs, regions, tensors};
use crate::DataType;
use crate::limits::MAX_BRANCHES;

impl Builder<'_, '_> {
    pub(super) fn executor_op(&mut self, op: &Operation, name: &str) -> Result<Vec<Value>> {
        let (mut data, mut controls) = (Vec::new(), Vec::new());
        for value in self.operands(op)? {
            match value {
                Value::Control(node) => controls.push(node),
                other => data.push(other),
            }
        }
        controls.extend(self.controls.clone());
        let outer = replace(&mut self.controls, controls);
        let results = match name {
            "graph" => self.graph(op),
            "island" => self.island(op),
            "NextIteration.Source" => Ok(self.back_edge_source(op)),
            "NextIteration.Sink" => self.back_edge_sink(data),
            "SwitchN" => self.control_flow(op, "_SwitchN", data),
            _ => self.control_flow(op, name, data),
        };
        self.controls = outer;
        results
    }

    fn graph(&mut self, op: &Operation) -> Result<Vec<Value>> {
        let [body] = regions(op)?;
        self.has_graph = true;
        let earlier = take(&mut self.order).all();
        let earlier = self.join(op, earlier);
        self.controls.extend(earlier.clone());
        let (mut results, mut ends) = (Vec::new(), Vec::from_iter(earlier));
        for value in self.block(body)? {
            match &value {
                Value::Control(node) => ends.push(node.clone()),
                Value::Tensor(tensor) => {
                    ends.push(tensor.node.clone());
                    results.push(value);
                }
                Value::BackEdge(_) => bail!(BadFile, "a token can't be fetched"),
            }
        }
        self.order = Order::after(self.join(op, ends));
        Ok(results)
    }

    /// An island runs its ops in order, once all its operands are there, and ends as a whole.
    fn island(&mut self, op: &Operation) -> Result<Vec<Value>> {
        let [body] = regions(op)?;
        let mut start = None;
        if body.ops.len() > 2 {
            let controls = take(&mut self.controls);
            self.controls = self.join(op, controls).into_iter().collect();
            let captured = self.captures(op).into_iter().map(|each| self.value(each));
            let captured = tensors(captured.collect::<Result<_>>()?)?;
            start = self.join(op, captured.into_iter().map(|tensor| tensor.node).collect());
        }
        self.order = Order::after(start.clone());
        let first = self.nodes.len();
        let mut results = tensors(self.block(body)?)?;
        let mut accesses = take(&mut self.order).all();
        accesses.retain(|node| Some(node) != start.as_ref());

        let end = match &self.nodes[first..] {
            [only] if results.iter().all(|result| result.node == only.name) => only.name.clone(),
            _ => {
                let done = self.join(op, accesses);
                self.controls.extend(done);
                if !self.controls.is_empty() {
                    results = results.into_iter().map(|result| self.identity(op, result)).collect();
                }
                let inputs = results.iter().map(|result| format!("^{}", result.node)).collect();
                self.add_node(op, "NoOp", Default::default(), inputs)
            }
        };
        Ok(results.into_iter().map(Value::Tensor).chain([Value::Control(end)]).collect())
    }

    /// MLIR splits `NextIteration` in two, so that its graphs have no cycles.
    fn back_edge_source(&mut self, op: &Operation) -> Vec<Value> {
        let ty = op.result_types.first().map(Type::of).unwrap_or_default();
        let mut attrs = attrs::marks(&op.attributes);
        attrs.set_type("T", ty.dtype);
        self.controls.clear();
        let node = self.add_node(op, "NextIteration", attrs, Vec::new());
        let value = Value::Tensor(Tensor { node: node.clone(), index: 0, ty, root: None });
        vec![value, Value::BackEdge(self.nodes.len() - 1), Value::Control(node)]
    }

    fn back_edge_sink(&mut self, operands: Vec<Value>) -> Result<Vec<Value>> {
        let [Value::BackEdge(source), Value::Tensor(value)] = &operands[..] else {
            bail!(BadFile, "a Sink takes the token of its Source, and a tensor");
        };
        let controls = self.controls.iter().map(|node| format!("^{node}"));
        self.nodes[*source].input.extend([value.name()].into_iter().chain(controls));
        Ok(Vec::new())
    }

    fn control_flow(&mut self, op: &Operation, name: &str, data: Vec<Value>) -> Result<Vec<Value>> {
        let operands = tensors(data)?;
        let ty = operands.first().map(|first| first.ty.clone()).unwrap_or_default();
        let types = match name {
            "Enter" | "Exit" | "LoopCond" => vec![ty],
            "Switch" => vec![ty; 2],
            "_SwitchN" => {
                let count = op.attributes.count("num_outs").unwrap_or_default();
                ensure!(
                    count <= MAX_BRANCHES,
                    LimitExceeded,
                    "the op is past the limit of {MAX_BRANCHES} branches"
                );
                self.shared.expansion.add(count)?;
                vec![ty; count]
            }
            "Merge" => vec![ty, Type { dtype: DataType::DtInt32, ..Type::default() }],
            "ControlTrigger" => Vec::new(),
            _ => bail!(Unsupported, "`{}` is not an op of TensorFlow's dialects", op.name),
        };
        let mut attrs = attrs::of_op(name, &op.attributes);
        attrs::derive(&mut attrs, name, &op.attributes, &operands, &types);
        attrs.remove("_output_shapes");
        let node = self.add_node(op, name, attrs, operands.iter().map(Tensor::name).collect());
        let result =
            |(index, ty)| Value::Tensor(Tensor { node: node.clone(), index, ty, root: None });
        Ok(types
            .into_iter()
            .enumerate()
            .map(result)
            .chain([Value::Control(node.clone())])
            .collect())
    }
}
