//! Custom calls, in the forms that JAX's own exports have.

use std::collections::BTreeMap;

use tpubridge_diagnostic::{Result, ensure};
use tpubridge_hlo::{Alias, CustomCall, Instruction, Shape};
use tpubridge_mlir::{Attribute, Type, ValueId};

use super::function::{Attributes, Values, Writer, leaves};
use super::ops::attributes;
use crate::read;

/// The call by which an op of XLA's own travels in StableHLO.
pub fn xla_op(target: &str) -> Attributes {
    vec![
        ("call_target_name", Attribute::string(target)),
        ("mhlo.attributes", Attribute::dictionary([])),
        ("mhlo.version", Attribute::integer(1)),
    ]
}

pub fn frontend_attributes(all: &BTreeMap<String, String>) -> (&'static str, Attribute) {
    let entries = all.iter().map(|(key, value)| (&**key, Attribute::string(value)));
    ("mhlo.frontend_attributes", Attribute::dictionary(entries))
}

/// Whether it holds only numbers, strings and tensors.
fn is_data(value: &Attribute) -> bool {
    match value {
        Attribute::List(items) => items.iter().all(is_data),
        Attribute::Dictionary(entries) => entries.0.iter().all(|(_, value)| is_data(value)),
        Attribute::Dense(ty, _) => matches!(ty.element, Type::Number(_)),
        Attribute::Type(_)
        | Attribute::Symbol(_)
        | Attribute::Strings(..)
        | Attribute::Named(..) => false,
        _ => true,
    }
}

fn alias(alias: &Alias) -> Attribute {
    Attribute::dictionary(attributes![
        operand_index: alias.operand,
        operand_tuple_indices: alias.operand_path,
        output_tuple_indices: alias.result_path,
    ])
}

impl Writer<'_> {
    pub fn custom_call(
        &mut self,
        call: &CustomCall,
        instruction: &Instruction,
        all: &[Instruction],
        operands: &[ValueId],
    ) -> Result<Values> {
        let (target, is_tuple) = (&call.target, |shape: &Shape| matches!(shape, Shape::Tuple(_)));
        // XLA makes a tuple of the results unless there is just one.
        let is_flat = !instruction.operands.iter().any(|&at| is_tuple(&all[at].shape))
            && !matches!(&*instruction.shape, Shape::Tuple(own) if own.len() == 1 || own.iter().any(is_tuple));
        ensure!(
            is_flat,
            Unsupported,
            "the custom call `{target}` has tuples, which are not written"
        );

        let called = instruction.called.iter().map(|&each| self.private_function(each));
        let called = called.collect::<Result<Vec<String>>>()?;
        let mut attributes = attributes![
            call_target_name: target.as_str(),
            has_side_effect: call.has_side_effect,
            called_computations: Vec::from_iter(called.iter().map(String::as_str)),
            output_operand_aliases: Vec::from_iter(call.aliases.iter().map(alias)),
        ];
        if call.api_version == CustomCall::TYPED_FFI {
            let config =
                read::attribute(if call.config.is_empty() { b"{}" } else { &call.config })?;
            ensure!(
                is_data(&config),
                Unsupported,
                "the settings of the custom call `{target}` are not plain data"
            );
            attributes.push(("mhlo.backend_config", config));
        } else {
            let config = Attribute::String(call.config.clone());
            attributes.extend(attributes![api_version: call.api_version, backend_config: config]);
        }
        if let Some(own) = &call.layouts {
            attributes
                .extend(attributes![operand_layouts: own.operands, result_layouts: own.results]);
        }
        attributes
            .extend((!call.attributes.is_empty()).then(|| frontend_attributes(&call.attributes)));
        self.add("custom_call", operands, leaves(&instruction.shape), attributes, Vec::new())
    }
}
