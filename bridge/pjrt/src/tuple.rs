//! Passing a long list of arguments as one tuple.
//!
//! A TPU's launch has room for a limited number of buffers, so JAX gives a program with very many
//! parameters a single one that holds them all. PJRT still takes the arguments one by one, and packs
//! them itself. This happens at the compile, so a lowered program suits every target.

use std::mem::take;

use tpubridge_proto::xla::{
    HloInstructionProto, HloModuleProto, OpSharding, ParameterReplication, PrimitiveType,
    ShapeProto, op_sharding,
};

/// The most arguments that a TPU takes apart. The figure is JAX's.
pub const MAX_SEPARATE_ARGUMENTS: usize = 2000;

/// Makes each parameter of the entry computation an element of one new parameter.
pub fn tuple_parameters(module: &mut HloModuleProto) {
    let ids = module.computations.iter().flat_map(|each| &each.instructions).map(|each| each.id);
    let id = 1 + ids.chain(module.computations.iter().map(|each| each.id)).max().unwrap_or(0);
    let entry_id = module.entry_computation_id;
    let Some(entry) = module.computations.iter_mut().find(|each| each.id == entry_id) else {
        return;
    };
    let mut parameters: Vec<_> =
        entry.instructions.iter_mut().filter(|each| each.opcode == "parameter").collect();
    parameters.sort_by_key(|each| each.parameter_number);

    let is_sharded = parameters.iter().any(|each| each.sharding.is_some());
    let (mut shapes, mut shardings, mut replicated) = (Vec::new(), Vec::new(), Vec::new());
    for parameter in parameters {
        shapes.extend(parameter.shape.clone());
        shardings.push(parameter.sharding.clone().unwrap_or_default());
        let replication = parameter.parameter_replication.take();
        replicated.push(replication.is_some_and(|each| each.replicated_at_leaf_buffers == [true]));
        parameter.opcode = "get-tuple-element".to_owned();
        parameter.tuple_index = take(&mut parameter.parameter_number);
        parameter.operand_ids = vec![id];
    }
    let (name, element_type) = (format!("arguments.{id}"), PrimitiveType::Tuple.into());
    let shape = ShapeProto { element_type, tuple_shapes: shapes, ..Default::default() };
    for signature in entry.program_shape.iter_mut().chain(&mut module.host_program_shape) {
        (signature.parameters, signature.parameter_names) =
            (vec![shape.clone()], vec![name.clone()]);
    }
    let tuple = HloInstructionProto {
        id,
        name,
        opcode: "parameter".to_owned(),
        shape: Some(shape),
        sharding: is_sharded.then(|| OpSharding {
            r#type: op_sharding::Type::Tuple.into(),
            tuple_shardings: shardings,
            ..Default::default()
        }),
        parameter_replication: (replicated.contains(&true))
            .then_some(ParameterReplication { replicated_at_leaf_buffers: replicated }),
        ..Default::default()
    };
    entry.instructions.insert(0, tuple);
    for alias in module.input_output_alias.iter_mut().flat_map(|each| &mut each.entries) {
        alias.parameter_shape_index = vec![take(&mut alias.parameter_number)];
    }
}
