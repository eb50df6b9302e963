//! Ops that combine or exchange values between replicas.

use rustc_hash::FxHashSet;
use tpubridge_hlo::{Channel, Computation, ReplicaGroups};

use super::replicas_and_cores;
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("CrossReplicaSum", |op| {
        Ok(all_reduce(op.input("input")?, "Add", &assigned(op)?, 0)?.into())
    });
    ops.add("XlaAllReduce", xla_all_reduce);
    ops.add("XlaReduceScatter", reduce_scatter);
    ops.add("AllToAll", all_to_all);
    ops.add("CollectivePermute", permute);
    ops.add("CollectiveAssignGroupV2", assign_group);
    ops.add("CollectiveReduceV2", collective_reduce)
        .takes_any_value()
        .limits("a group is all replicas, one replica, or comes from CollectiveAssignGroupV2");
    ops.add("XlaReplicaId", |op| Ok(op.hlo().replica_id().convert(Dtype::S32).into()));
}

fn everyone(op: &Op) -> ReplicaGroups {
    let (size, _) = replicas_and_cores(op);
    ReplicaGroups { replicas: (0..size as i64).collect(), size }
}

/// From the input `group_assignment`, which has a row for each group.
fn assigned(op: &Op) -> Result<ReplicaGroups> {
    from_rows(op, op.ranked("group_assignment", 2)?)
}

fn from_rows(op: &Op, rows: Tensor) -> Result<ReplicaGroups> {
    let everyone = everyone(op);
    if rows.count() == 0 {
        return Ok(everyone);
    }
    let replicas = op.demand(rows, "group_assignment")?.to_i64s();
    let groups = ReplicaGroups { replicas, size: rows.dim(1) as usize };
    let mut sorted = groups.replicas.clone();
    sorted.sort_unstable();
    if sorted != everyone.replicas {
        let (rows, count): (Vec<_>, _) = (groups.rows().take(16).collect(), everyone.size);
        return Err(error!(InvalidNode, "`group_assignment` is {rows:?}")
            .note(format!("`num_replicas` is {count}"))
            .help(format!("name each replica from 0 to {} exactly once", count - 1)));
    }
    Ok(groups)
}

/// Has `collective` combine the values of each group in the way named.
fn combined<'b>(
    x: Tensor<'b>,
    how: &str,
    groups: &ReplicaGroups,
    collective: impl FnOnce(Computation) -> Tensor<'b>,
) -> Result<Tensor<'b>> {
    let combine = match how {
        "Add" | "Mean" => Binary::Add,
        "Mul" => Binary::Multiply,
        "Min" => Binary::Minimum,
        "Max" => Binary::Maximum,
        _ => bail!(InvalidNode, "`{how}` is not one of Add, Mean, Mul, Min and Max"),
    };
    let combined = collective(x.builder().reducer(combine, x.dtype()));
    Ok(if how == "Mean" { combined / groups.size as i64 } else { combined })
}

fn all_reduce<'b>(
    x: Tensor<'b>,
    how: &str,
    groups: &ReplicaGroups,
    channel: i64,
) -> Result<Tensor<'b>> {
    combined(x, how, groups, |fold| {
        x.all_reduce(groups, Channel { id: channel, global_ids: false }, fold)
    })
}

fn xla_all_reduce(op: &Op) -> Lowered {
    let channel = match (op.attr("mode")?, op.cluster()) {
        ("CrossReplicaAndPartition", Some(cluster)) => cluster.new_channel(),
        ("CrossReplica" | "CrossReplicaAndPartition", _) => 0,
        (other, _) => bail!(InvalidNode, "`{other}` is not a `mode`"),
    };
    Ok(all_reduce(op.input("input")?, op.attr("reduce_op")?, &assigned(op)?, channel)?.into())
}

fn reduce_scatter(op: &Op) -> Lowered {
    let (x, groups) = (op.input("input")?, assigned(op)?);
    let axis = op.const_axis("scatter_dimension", x.rank())?;
    let scatter = |fold| x.reduce_scatter(&groups, axis, Channel::default(), fold);
    Ok(combined(x, op.attr("reduce_op")?, &groups, scatter)?.into())
}

fn all_to_all(op: &Op) -> Lowered {
    let (x, groups) = (op.input("input")?, assigned(op)?);
    let split = axis_in(op.attr("split_dimension")?, x.rank())?;
    let join = axis_in(op.attr("concat_dimension")?, x.rank())?;
    let count: i64 = op.attr("split_count")?;
    let size = groups.size as i64;
    require!(count == size, "`split_count` is {count}, but a group has {size} replicas");
    Ok(x.all_to_all(&groups, [split, join], Channel::default()).into())
}

/// A replica that is no pair's target gets zeros.
fn permute(op: &Op) -> Lowered {
    let (x, pairs) = (op.input("input")?, op.ranked("source_target_pairs", 2)?);
    require!(pairs.dim(1) == 2, "`source_target_pairs` must have two columns");
    let pairs = op.demand(pairs, "source_target_pairs")?.to_i64s();
    let (replicas, _) = replicas_and_cores(op);
    let mut seen = FxHashSet::default();
    for (&replica, role) in pairs.iter().zip(["source", "target"].into_iter().cycle()) {
        require!(
            (0..replicas as i64).contains(&replica),
            "`source_target_pairs` names replica {replica}, but `num_replicas` is {replicas}"
        );
        require!(seen.insert((replica, role)), "replica {replica} is a {role} twice");
    }
    Ok(x.collective_permute(pairs.as_chunks().0, Channel::default()).into())
}

/// The key is `base_key` plus the row that holds `device_index`. A reduction needs all rows, so
/// the cluster remembers them under the key.
fn assign_group(op: &Op) -> Lowered {
    let (hlo, rows) = (op.hlo(), op.ranked("group_assignment", 2)?);
    let here = rows.eq(op.scalar("device_index")?).convert(Dtype::S32);
    let key = op.scalar("base_key")? + (here * hlo.iota(Dtype::S32, rows.dims(), 0)).sum(&[0, 1]);
    if let Some(cluster) = op.cluster() {
        cluster.groups_by_key.borrow_mut().insert(key.id(), rows.id());
    }
    Ok([hlo.scalar(Dtype::S32, rows.dim(1)), key].into())
}

/// It takes any value for the sake of `ordering_token`, a resource that is never read.
fn collective_reduce(op: &Op) -> Lowered {
    if let opaque @ Value::Opaque(_) = op.value("input")? {
        return Ok(opaque.clone().into());
    }
    let (cluster, key) = (op.cluster(), op.input("group_key")?.id());
    let groups = match cluster.and_then(|cluster| cluster.groups_by_key.borrow().get(&key).copied())
    {
        Some(rows) => from_rows(op, op.hlo().tensor(rows))?,
        None => match (op.const_int("group_size")?, everyone(op)) {
            (1, everyone) => ReplicaGroups { size: 1, ..everyone },
            (size, everyone) if size == everyone.size as i64 => everyone,
            (size, ReplicaGroups { size: count, .. }) => {
                let help = "say which replicas belong together with CollectiveAssignGroupV2";
                let error =
                    error!(InvalidNode, "`group_size` is {size}, but `num_replicas` is {count}");
                return Err(error.help(help));
            }
        },
    };
    let combined = all_reduce(op.input("input")?, op.attr("merge_op")?, &groups, 0)?;
    match op.attr("final_op")? {
        "Id" => Ok(combined.into()),
        "Div" => Ok((combined / groups.size as i64).into()),
        other => bail!(InvalidNode, "`final_op` is `{other}`, not Id or Div"),
    }
}
