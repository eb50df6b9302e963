//! Ops that only TPU programs have: collectives, shardings and exchanges with the host.

mod collective;
mod host_call;
pub mod sharding;
pub mod transfer;

use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    register!(ops, collective, sharding, transfer);
    ops.add(tpubridge_cluster::HOST_CALL, host_call::host_call).takes_any_value();
    ops.add("TPUPartitionedCall", partitioned_call).takes_any_value();
    ops.add("TPUOrdinalSelector", |op| Ok(op.hlo().vector(Dtype::S32, [0]).into()))
        .limits("always picks core 0");
    ops.add("BatchFunction", |op| Ok(op.call(op.function_attr("f")?, op.values)?.into()))
        .takes_any_value()
        .limits("is a plain call, for the batch size that is fed");
}

/// The last input picks the core to serve from, which is the runtime's business.
fn partitioned_call(op: &Op) -> Lowered {
    Ok(op.call(op.function_attr("f")?, op.value_list("args")?)?.into())
}

/// The numbers of replicas, and of cores in each. The host counts as one of one.
fn replicas_and_cores(op: &Op) -> (usize, usize) {
    let cluster = op.cluster();
    cluster.map_or((1, 1), |each| (each.spec.num_replicas, each.spec.num_cores_per_replica))
}
