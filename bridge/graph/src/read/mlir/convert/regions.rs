//! Branches and loops whose bodies are regions. Each region becomes a function, and the values
//! that it uses from outside become further arguments.

use rustc_hash::FxHashSet;
use tpubridge_diagnostic::{Result, ensure};
use tpubridge_mlir::{Attribute, Block, Operation, ValueId};

use super::node::stateless_form;
use super::types::Type;
use super::{Builder, Tensor, Value, attrs, regions, tensors};
use crate::Attr;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Branch,
    Condition,
    Body,
}

impl Builder<'_, '_> {
    pub(super) fn branch(&mut self, op: &Operation) -> Result<Vec<Tensor>> {
        let (uses, operands) = self.with_captures(op)?;
        let mut attrs = attrs::marks(&op.attributes);
        let name = if &*op.name == "tf.IfRegion" {
            for (role, region) in ["then_branch", "else_branch"].into_iter().zip(regions::<2>(op)?)
            {
                attrs.set_function(role, &self.outline(op, region, &uses, Role::Branch)?);
            }
            "If"
        } else {
            let mut branches = Vec::new();
            for region in &op.regions {
                let function = self.outline(op, region, &uses, Role::Branch)?;
                branches.push(Attribute::Symbol(function.into()));
            }
            let branches = attrs::convert(&Attribute::List(branches.into()), "");
            attrs.set("branches", branches.unwrap_or(Attr::List(Box::default())));
            "Case"
        };
        self.emit(op, &stateless_form(op, name), attrs, &operands, &Type::of_results(op))
    }

    pub(super) fn while_loop(&mut self, op: &Operation) -> Result<Vec<Tensor>> {
        let [condition, body] = regions(op)?;
        let (uses, operands) = self.with_captures(op)?;
        let mut attrs = attrs::of_op("While", &op.attributes);
        attrs.remove("output_shapes");
        attrs.set_function("cond", &self.outline(op, condition, &uses, Role::Condition)?);
        attrs.set_function("body", &self.outline(op, body, &uses, Role::Body)?);
        let carried = op.operands.len();
        ensure!(op.result_types.len() == carried, BadFile, "a loop has a result for each operand");
        let captured = operands[carried..].iter().map(|capture| capture.ty.clone());
        let types: Vec<Type> = op.result_types.iter().map(Type::of).chain(captured).collect();
        let mut results = self.emit(op, &stateless_form(op, "While"), attrs, &operands, &types)?;
        results.truncate(carried);
        Ok(results)
    }

    /// The values from here that the op's regions use, and the op's operands followed by those.
    fn with_captures(&self, op: &Operation) -> Result<(Vec<ValueId>, Vec<Tensor>)> {
        let uses = self.captures(op);
        let values = op.operands.iter().chain(&uses).map(|&each| self.value(each));
        let operands = tensors(values.collect::<Result<_>>()?)?;
        Ok((uses, operands))
    }

    pub(super) fn captures(&self, op: &Operation) -> Vec<ValueId> {
        let (mut uses, mut seen) = (Vec::new(), FxHashSet::default());
        let mut pending: Vec<&Block> = op.regions.iter().collect();
        while let Some(block) = pending.pop() {
            pending.extend(block.ops.iter().flat_map(|inner| &inner.regions));
            uses.extend(
                block
                    .ops
                    .iter()
                    .flat_map(|inner| &inner.operands)
                    .filter(|&each| self.values.contains_key(each) && seen.insert(each)),
            );
        }
        uses
    }

    fn outline(
        &mut self,
        op: &Operation,
        region: &Block,
        uses: &[ValueId],
        role: Role,
    ) -> Result<String> {
        self.shared.expansion.add(uses.len())?;
        let captures = tensors(uses.iter().map(|&each| self.value(each)).collect::<Result<_>>()?)?;
        let placement = self.placement.inside_region(op);
        let mut inner = Builder { placement, ..Builder::new(self.shared, self.owner) };
        for (id, ty) in &region.args {
            inner.add_param(*id, Type::of(ty), None);
        }
        for (each, capture) in uses.iter().zip(captures) {
            inner.add_param(*each, capture.ty, capture.root);
        }
        let mut results = inner.block(region)?;
        let (own, captured) = inner.params.split_at(region.args.len());
        if role == Role::Condition && results.len() > 1 {
            let passed = tensors(results.split_off(1))?;
            ensure!(
                passed.iter().map(Tensor::name).eq(own.iter().map(Tensor::name)),
                Unsupported,
                "this loop's condition changes the values that it passes to the body"
            );
        }
        if role == Role::Body {
            results.extend(captured.iter().cloned().map(Value::Tensor));
        }
        let part = match role {
            Role::Branch => "branch",
            Role::Condition => "cond",
            Role::Body => "body",
        };
        let name = inner.shared.names.claim(&format!("{}_{part}_{}", inner.owner, op.line));
        let function = inner.finish(&name, results)?;
        self.shared.functions.push(function);
        Ok(name)
    }
}
