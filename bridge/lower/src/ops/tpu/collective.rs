//! Ops that combine or exchange values between replicas.

use rustc_hash::FxHashSet;
use tpubridge_hlo::Shape;
use tpubridge_hlo::xla::{HloInstructionProto, ReplicaGroup, SourceTarget};

use super::{counts, opcode};
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("CrossReplicaSum", |op| {
        Ok(all_reduce(op.input("input")?, "Add", &Groups::of(op)?, 0)?.into())
    });
    ops.add("XlaAllReduce", xla_all_reduce);
    ops.add("XlaReduceScatter", reduce_scatter);
    ops.add("AllToAll", all_to_all);
    ops.add("CollectivePermute", permute);
    ops.add("CollectiveAssignGroupV2", assign_group);
    ops.add("CollectiveReduceV2", collective_reduce)
        .takes_any_value()
        .limits("a group is all replicas, one replica, or comes from CollectiveAssignGroupV2");
    ops.add("XlaReplicaId", |op| {
        let id =
            op.hlo().instruction(opcode("replica-id"), Shape::array(Dtype::U32, &[]), &[], &[]);
        Ok(id.convert(Dtype::S32).into())
    });
}

/// Lists of replicas, all of one size, that hold each replica once.
struct Groups {
    replicas: Vec<i64>,
    size: usize,
}

impl Groups {
    fn everyone(op: &Op) -> Groups {
        let (size, _) = counts(op);
        Groups { replicas: (0..size as i64).collect(), size }
    }

    /// From the input `group_assignment`, which has a row for each group.
    fn of(op: &Op) -> Result<Groups> {
        Groups::from_rows(op, op.ranked("group_assignment", 2)?)
    }

    fn from_rows(op: &Op, rows: Tensor) -> Result<Groups> {
        let everyone = Groups::everyone(op);
        if rows.count() == 0 {
            return Ok(everyone);
        }
        let replicas = op.demand(rows, "group_assignment")?.to_i64s();
        let groups = Groups { replicas, size: rows.dim(1) as usize };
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

    fn rows(&self) -> impl Iterator<Item = &[i64]> {
        self.replicas.chunks(self.size)
    }

    fn instruction(&self, name: &str) -> HloInstructionProto {
        let replica_groups = self.rows().map(|row| ReplicaGroup { replica_ids: row.to_vec() });
        HloInstructionProto { replica_groups: replica_groups.collect(), ..opcode(name) }
    }

    /// The size along `axis` of each replica's share of `x`.
    fn share(&self, x: Tensor, axis: usize) -> Result<i64> {
        let (size, count) = (x.dim(axis), self.size as i64);
        ensure!(
            size % count == 0,
            InvalidNode,
            "axis {axis} has size {size}, which does not divide among a group of {count}"
        );
        Ok(size / count)
    }

    /// A collective of shape `dims` that combines the replicas' values in the way named.
    fn reduce<'b>(
        &self,
        x: Tensor<'b>,
        how: &str,
        attributes: HloInstructionProto,
        dims: &[i64],
    ) -> Result<Tensor<'b>> {
        let combine = match how {
            "Add" | "Mean" => Binary::Add,
            "Mul" => Binary::Multiply,
            "Min" => Binary::Minimum,
            "Max" => Binary::Maximum,
            _ => bail!(InvalidNode, "`{how}` is not one of Add, Mean, Mul, Min and Max"),
        };
        let (hlo, dtype) = (x.builder(), x.dtype());
        let reducer = hlo.reducer(combine, dtype);
        let combined = hlo.instruction(attributes, Shape::array(dtype, dims), &[x], &[reducer]);
        Ok(if how == "Mean" { combined / self.size as i64 } else { combined })
    }
}

/// A `channel_id` other than 0 makes it combine the cores of those replicas too.
fn all_reduce<'b>(
    x: Tensor<'b>,
    how: &str,
    groups: &Groups,
    channel_id: i64,
) -> Result<Tensor<'b>> {
    let attributes = HloInstructionProto { channel_id, ..groups.instruction("all-reduce") };
    groups.reduce(x, how, attributes, x.dims())
}

fn xla_all_reduce(op: &Op) -> Lowered {
    let channel = match (op.attr("mode")?, op.executor.environment.cluster()) {
        ("CrossReplicaAndPartition", Some(cluster)) => cluster.new_channel(),
        ("CrossReplica" | "CrossReplicaAndPartition", _) => 0,
        (other, _) => bail!(InvalidNode, "`{other}` is not a `mode`"),
    };
    Ok(all_reduce(op.input("input")?, op.attr("reduce_op")?, &Groups::of(op)?, channel)?.into())
}

fn reduce_scatter(op: &Op) -> Lowered {
    let (x, groups) = (op.input("input")?, Groups::of(op)?);
    let axis = op.const_axis("scatter_dimension", x.rank())?;
    let mut dims = x.dims().to_vec();
    dims[axis] = groups.share(x, axis)?;
    let attributes = HloInstructionProto {
        dimensions: vec![axis as i64],
        ..groups.instruction("reduce-scatter")
    };
    Ok(groups.reduce(x, op.attr("reduce_op")?, attributes, &dims)?.into())
}

/// XLA joins the pieces along the axis that it split. For a group of 2 that splits axis 0 and joins
/// axis 1, `[8, 3]` is then seen as `[2, 4, 3]`, turned to `[4, 2, 3]`, and merged to `[4, 6]`.
fn all_to_all(op: &Op) -> Lowered {
    let (x, groups) = (op.input("input")?, Groups::of(op)?);
    let split = axis_in(op.attr("split_dimension")?, x.rank())?;
    let join = axis_in(op.attr("concat_dimension")?, x.rank())?;
    let count: i64 = op.attr("split_count")?;
    let size = groups.size as i64;
    ensure!(
        count == size,
        InvalidNode,
        "`split_count` is {count}, but a group has {size} replicas"
    );
    let mut dims = x.dims().to_vec();
    dims[split] = groups.share(x, split)?;
    let pieces = [&dims[..split], &[count], &dims[split..]].concat();
    dims[join] *= count;

    let attributes =
        HloInstructionProto { dimensions: vec![split as i64], ..groups.instruction("all-to-all") };
    let exchanged = op.hlo().instruction(attributes, x.shape().clone(), &[x], &[]);
    Ok(exchanged.reshape(&pieces).move_axis(split, join).reshape(&dims).into())
}

/// A replica that is no pair's target gets zeros.
fn permute(op: &Op) -> Lowered {
    let (x, pairs) = (op.input("input")?, op.ranked("source_target_pairs", 2)?);
    ensure!(pairs.dim(1) == 2, InvalidNode, "`source_target_pairs` must have two columns");
    let pairs = op.demand(pairs, "source_target_pairs")?.to_i64s();
    let (replicas, _) = counts(op);
    let mut seen = FxHashSet::default();
    for (&replica, role) in pairs.iter().zip(["source", "target"].into_iter().cycle()) {
        ensure!(
            (0..replicas as i64).contains(&replica),
            InvalidNode,
            "`source_target_pairs` names replica {replica}, but `num_replicas` is {replicas}"
        );
        ensure!(seen.insert((replica, role)), InvalidNode, "replica {replica} is a {role} twice");
    }
    if pairs.is_empty() {
        return Ok(x.zeros_like().into());
    }
    let pairs = pairs.chunks(2).map(|pair| SourceTarget { source: pair[0], target: pair[1] });
    let attributes = HloInstructionProto {
        source_target_pairs: pairs.collect(),
        ..opcode("collective-permute")
    };
    Ok(op.hlo().instruction(attributes, x.shape().clone(), &[x], &[]).into())
}

/// The key is `base_key` plus the row that holds `device_index`. A reduction needs all rows, so
/// the cluster remembers them under the key.
fn assign_group(op: &Op) -> Lowered {
    let (hlo, rows) = (op.hlo(), op.ranked("group_assignment", 2)?);
    let here = rows.eq(op.scalar("device_index")?).convert(Dtype::S32);
    let key = op.scalar("base_key")? + (here * hlo.iota(Dtype::S32, rows.dims(), 0)).sum(&[0, 1]);
    if let Some(cluster) = op.executor.environment.cluster() {
        cluster.groups_by_key.borrow_mut().insert(key.id(), rows.id());
    }
    Ok([hlo.scalar(Dtype::S32, rows.dim(1)), key].into())
}

/// It takes any value for the sake of `ordering_token`, a resource that is never read.
fn collective_reduce(op: &Op) -> Lowered {
    if let opaque @ Value::Opaque(_) = op.value("input")? {
        return Ok(opaque.clone().into());
    }
    let (cluster, key) = (op.executor.environment.cluster(), op.input("group_key")?.id());
    let groups = match cluster.and_then(|cluster| cluster.groups_by_key.borrow().get(&key).copied())
    {
        Some(rows) => Groups::from_rows(op, op.hlo().tensor(rows))?,
        None => match (op.const_int("group_size")?, Groups::everyone(op)) {
            (1, everyone) => Groups { size: 1, ..everyone },
            (size, everyone) if size == everyone.size as i64 => everyone,
            (size, Groups { size: count, .. }) => {
                return Err(error!(
                    InvalidNode,
                    "`group_size` is {size}, but `num_replicas` is {count}"
                )
                .help("say which replicas belong together with CollectiveAssignGroupV2"));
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
