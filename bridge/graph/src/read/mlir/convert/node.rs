//! Adds nodes.

use tpubridge_diagnostic::{Result, ensure};
use tpubridge_mlir::Operation;
use tpubridge_proto::tensorflow::NodeDef;

use super::order::WORLD;
use super::types::Type;
use super::{Builder, Tensor, attrs, tensors};
use crate::{Attrs, DataType, Fact, Node, signature};

impl Builder<'_, '_> {
    /// An op that is one node, with the same operands and results.
    pub(super) fn plain_op(&mut self, op: &Operation, name: &str) -> Result<Vec<Tensor>> {
        let operands = tensors(self.operands(op)?)?;
        let is_opaque =
            |tensor: &Tensor| matches!(tensor.ty.dtype, DataType::DtResource | DataType::DtVariant);
        // MLIR casts between types that differ only in what they say about a handle's value.
        let name = if name == "Cast" && operands.first().is_some_and(is_opaque) {
            "Identity"
        } else {
            name
        };
        let name = stateless_form(op, name);
        let attrs = attrs::of_op(&name, &op.attributes);
        self.emit(op, &name, attrs, &operands, &Type::of_results(op))
    }

    /// A call of the function in the attribute `callee`.
    pub(super) fn call(&mut self, op: &Operation, callee: &str) -> Result<Vec<Tensor>> {
        let operands = tensors(self.operands(op)?)?;
        self.call_with(op, callee, attrs::marks(&op.attributes), &operands)
    }

    pub(super) fn call_with(
        &mut self,
        op: &Operation,
        callee: &str,
        mut attrs: Attrs,
        operands: &[Tensor],
    ) -> Result<Vec<Tensor>> {
        let function = op.attributes.get(callee).and_then(|callee| attrs::convert(callee, "func"));
        function.into_iter().for_each(|function| attrs.set("f", function));
        self.emit(op, "StatefulPartitionedCall", attrs, operands, &Type::of_results(op))
    }

    /// Adds a node for `op`, or for a part of it, after whatever touches the same state.
    pub(super) fn emit(
        &mut self,
        op: &Operation,
        name: &str,
        mut attrs: Attrs,
        operands: &[Tensor],
        results: &[Type],
    ) -> Result<Vec<Tensor>> {
        attrs::derive(&mut attrs, name, &op.attributes, operands, results);
        let node = Node { attrs, ..Node::new("", name, Vec::new()) };
        if let Ok(Some(outputs)) = node.output_types() {
            let (want, have) = (outputs.len(), results.len());
            ensure!(want == have, BadFile, "{name} has {want} results, but its type lists {have}");
        }
        let handles = operands.iter().filter(|each| each.ty.dtype == DataType::DtResource);
        let mut roots: Option<Vec<String>> = handles.map(|handle| handle.root.clone()).collect();
        let is_forwarder = Fact::ForwardsHandle.holds_for(name);
        let uses_handle = !is_forwarder && roots.as_ref().is_none_or(|roots| !roots.is_empty());
        // An op that TensorFlow lacks may do anything, so it is never dropped.
        let writes = node.has_side_effect()
            || signature::lookup(name).is_none()
            || uses_handle && !node.is(Fact::OnlyReads);
        if writes && (!uses_handle || node.attrs.functions().next().is_some()) {
            roots.iter_mut().for_each(|roots| roots.push(WORLD.to_owned()));
        }
        let root = match name {
            "Identity" => operands.first().and_then(|handle| handle.root.clone()),
            "VarHandleOp" if node.attr("shared_name") != Ok("") => Some(node.variable_name()),
            _ => None,
        };

        let inputs = operands.iter().map(Tensor::name).collect();
        let added = self.add_node(op, name, node.attrs, inputs);
        if writes || uses_handle {
            let waits = self.order.access(&added, roots, writes);
            let last = self.nodes.len() - 1;
            self.nodes[last].input.extend(waits.iter().map(|node| format!("^{node}")));
        }
        let result = |(index, ty): (usize, &Type)| Tensor {
            node: added.clone(),
            index,
            ty: ty.clone(),
            root: root.clone(),
        };
        Ok(results.iter().enumerate().map(result).collect())
    }

    /// Adds a node in the current place, and returns its name.
    pub(super) fn add_node(
        &mut self,
        op: &Operation,
        name: &str,
        mut attrs: Attrs,
        mut input: Vec<String>,
    ) -> String {
        let plain = name.trim_start_matches('_').replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let unique = self.shared.names.claim(&format!("{plain}_{}", op.line));
        self.shared.model.positions.nodes.insert(unique.clone(), (op.offset, op.location));
        input.extend(self.controls.iter().map(|node| format!("^{node}")));
        let device = self.placement.apply(op, &mut attrs);
        self.nodes.push(NodeDef {
            name: unique.clone(),
            op: name.to_owned(),
            input,
            device,
            attr: attrs.0,
        });
        unique
    }

    /// One node that is done when all of `nodes` are, unless there are none.
    pub(super) fn join(&mut self, op: &Operation, mut nodes: Vec<String>) -> Option<String> {
        if nodes.len() <= 1 {
            return nodes.pop();
        }
        let input = nodes.iter().map(|node| format!("^{node}")).collect();
        Some(self.add_node(op, "NoOp", Attrs::default(), input))
    }

    /// A copy of `tensor` in the current place.
    pub(super) fn identity(&mut self, op: &Operation, tensor: Tensor) -> Tensor {
        let mut attrs = Attrs::default();
        attrs.set_type("T", tensor.ty.dtype);
        Tensor {
            node: self.add_node(op, "Identity", attrs, vec![tensor.name()]),
            index: 0,
            ..tensor
        }
    }
}

/// MLIR has one op with a flag where TensorFlow has two ops.
pub fn stateless_form(op: &Operation, name: &str) -> String {
    let is_stateless =
        matches!(name, "If" | "Case" | "While") && op.attributes.is_set("is_stateless");
    format!("{}{name}", if is_stateless { "Stateless" } else { "" })
}
