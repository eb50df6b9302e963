//! Ops that tell XLA's partitioner where a tensor lies.

use tpubridge_cluster::{Sharding, partition_sharding};
use tpubridge_hlo::CustomCall;

use super::replicas_and_cores;
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("XlaSharding", |op| {
        let all = Sharding::of_outputs(op.node, replicas_and_cores(op).1);
        let sharding = all.unwrap_or_default().pop();
        let value = op.value("input")?;
        Ok(sharding.map_or(Ok(value.clone()), |sharding| op.annotate(value, &sharding))?.into())
    })
    .takes_any_value();
    ops.add("XlaSpmdFullToShardShape", full_to_shard);
    ops.add("XlaSpmdShardToFullShape", shard_to_full);
    ops.add_each(&["TPUPartitionedOutput", "TPUPartitionedOutputV2"], partitioned_output);
}

/// The edge of a region in which each core computes on its own shard.
struct ManualEdge {
    outside: Sharding,
    inside: Sharding,
    shard_dims: Vec<i64>,
}

impl ManualEdge {
    fn of(op: &Op, whole: &[i64]) -> Result<ManualEdge> {
        let outside = Sharding::decode(op.attr("manual_sharding")?, replicas_and_cores(op).1)?;
        outside.check_rank(whole)?;
        let mut shard_dims = outside.shard_dims(whole);
        let axis = match op.attr("dim")? {
            ..0i64 => None,
            axis => Some(axis_in(axis, whole.len())?),
        };
        if let Some(axis) = axis {
            shard_dims = [&whole[..axis], &[shard_dims[axis]], &whole[axis + 1..]].concat();
        }
        Ok(ManualEdge { inside: outside.manual(axis), outside, shard_dims })
    }
}

fn full_to_shard(op: &Op) -> Lowered {
    let x = op.input("input")?;
    let ManualEdge { outside, inside, shard_dims } = ManualEdge::of(op, x.dims())?;
    if replicas_and_cores(op).1 == 1 {
        return Ok(x.into());
    }
    let x = op.sharding_call(CustomCall::SHARDING, x, x.dims(), &outside)?;
    Ok(op.sharding_call("SPMDFullToShardShape", x, &shard_dims, &inside)?.into())
}

fn shard_to_full(op: &Op) -> Lowered {
    let (x, shape): (_, PartialShape) = (op.input("input")?, op.attr("full_shape")?);
    let whole = shape.known().ok_or_else(|| error!(UnknownShape, "`full_shape` is {shape}"))?;
    let ManualEdge { outside, inside, shard_dims } = ManualEdge::of(op, whole)?;
    require!(
        x.dims() == shard_dims,
        "a shard of {shape} under {outside} is {shard_dims:?}, but the input is {x}"
    );
    if replicas_and_cores(op).1 == 1 {
        return Ok(x.into());
    }
    let x = op.sharding_call(CustomCall::SHARDING, x, x.dims(), &inside)?;
    Ok(op.sharding_call("SPMDShardToFullShape", x, whole, &outside)?.into())
}

/// On the host: output i is the shard that core i held.
fn partitioned_output(op: &Op) -> Lowered {
    let (x, cores) = (op.input("inputs")?, op.attr("num_splits")?);
    let sharding = partition_sharding(op.node, cores)?;
    sharding.check_rank(x.dims())?;
    let even = x.dims().iter().zip(sharding.tiles()).all(|(size, tiles)| size % tiles == 0);
    require!(even, "{x} does not divide into {:?} shards", sharding.tiles());
    let dims = sharding.shard_dims(x.dims());
    let shard = |starts: Vec<i64>| {
        let ranges = starts.iter().zip(&dims).map(|(&start, size)| [start, start + size, 1]);
        x.slice(&ranges.collect::<Vec<_>>())
    };
    Ok(sharding.shard_starts(x.dims(), cores).into_iter().map(shard).collect::<Vec<_>>().into())
}
