//! Small clusters, written out by hand so that these tests don't rest on the HLO builder.

use prost::Message;
use tpubridge_proto::{v1, xla::*};

pub fn array(element: PrimitiveType, dims: &[i64]) -> ShapeProto {
    ShapeProto {
        element_type: element.into(),
        dimensions: dims.to_vec(),
        is_dynamic_dimension: vec![false; dims.len()],
        layout: Some(LayoutProto {
            minor_to_major: (0..dims.len() as i64).rev().collect(),
            ..Default::default()
        }),
        ..Default::default()
    }
}

/// An instruction from the node `node{id}`. Ids count from 1, and parameters come first.
pub fn instruction(
    id: i64,
    opcode: &str,
    shape: &ShapeProto,
    operands: &[i64],
) -> HloInstructionProto {
    HloInstructionProto {
        id,
        name: format!("{opcode}.{id}"),
        opcode: opcode.to_owned(),
        shape: Some(shape.clone()),
        operand_ids: operands.to_vec(),
        parameter_number: if opcode == "parameter" { id - 1 } else { 0 },
        metadata: Some(OpMetadata { op_type: "Op".to_owned(), op_name: format!("node{id}") }),
        ..Default::default()
    }
}

/// A cluster whose result is the last instruction.
pub fn cluster(replicas: i32, mut instructions: Vec<HloInstructionProto>) -> v1::Cluster {
    let last = instructions.last().unwrap();
    let result = ShapeProto {
        element_type: PrimitiveType::Tuple.into(),
        tuple_shapes: vec![last.shape.clone().unwrap()],
        ..Default::default()
    };
    let root_id = last.id + 1;
    instructions.push(instruction(root_id, "tuple", &result, &[last.id]));
    let parameters = || instructions.iter().filter(|each| each.opcode == "parameter");
    let signature = ProgramShapeProto {
        parameters: parameters().map(|each| each.shape.clone().unwrap()).collect(),
        parameter_names: parameters().map(|each| each.name.clone()).collect(),
        result: Some(result),
    };
    let args = parameters()
        .map(|each| v1::Argument { name: each.name.clone(), ..Default::default() })
        .collect();
    let entry = HloComputationProto {
        name: "main".to_owned(),
        id: 100,
        root_id,
        instructions,
        program_shape: Some(signature.clone()),
        ..Default::default()
    };
    let module = HloModuleProto {
        name: "test".to_owned(),
        entry_computation_name: entry.name.clone(),
        entry_computation_id: entry.id,
        computations: vec![entry],
        host_program_shape: Some(signature),
        ..Default::default()
    };
    v1::Cluster {
        name: "test".to_owned(),
        num_replicas: replicas,
        num_cores_per_replica: 1,
        args,
        hlo: module.encode_to_vec().into(),
        ..Default::default()
    }
}

/// `opcode(x, y)` on two float32 arguments.
pub fn binary(replicas: i32, opcode: &str, dims: &[i64]) -> v1::Cluster {
    let shape = array(PrimitiveType::F32, dims);
    let parameter = |id| instruction(id, "parameter", &shape, &[]);
    cluster(replicas, vec![parameter(1), parameter(2), instruction(3, opcode, &shape, &[1, 2])])
}
