//! Operations that combine or exchange values between replicas.

use crate::{Builder, Computation, Dtype, Operation, Shape, Tensor};

/// Lists of replicas, all of one size, that hold each replica once.
#[derive(Clone, Debug)]
pub struct ReplicaGroups {
    pub replicas: Vec<i64>,
    pub size: usize,
}

impl ReplicaGroups {
    pub fn rows(&self) -> impl Iterator<Item = &[i64]> {
        self.replicas.chunks(self.size)
    }
}

/// Whom the numbers in a collective's groups stand for. By default they are replicas.
///
/// With an `id` other than 0, a reduction or a gathering also spans all cores of those replicas,
/// and any other collective runs between the cores of one replica.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Channel {
    pub id: i64,
    /// The numbers of a reduction or a gathering are devices, by replica and then by core.
    pub global_ids: bool,
}

impl Builder {
    pub fn partition_id(&self) -> Tensor<'_> {
        self.add(Operation::PartitionId, Shape::array(Dtype::U32, &[]), &[])
    }

    pub fn replica_id(&self) -> Tensor<'_> {
        self.add(Operation::ReplicaId, Shape::array(Dtype::U32, &[]), &[])
    }
}

impl<'b> Tensor<'b> {
    /// Each replica gets the fold of its group's values.
    pub fn all_reduce(
        self,
        groups: &ReplicaGroups,
        channel: Channel,
        fold: Computation,
    ) -> Tensor<'b> {
        self.across(Operation::AllReduce(groups.clone(), channel), self.dims(), fold)
    }

    /// Each replica gets its group's values, joined along `axis`.
    pub fn all_gather(self, groups: &ReplicaGroups, axis: usize, channel: Channel) -> Tensor<'b> {
        require!(self.builder, axis < self.rank(), "{self} has no axis {axis}");
        let mut dims = self.dims().to_vec();
        dims[axis] = dims[axis].saturating_mul(groups.size as i64);
        self.derive(Operation::AllGather(groups.clone(), axis, channel), dims)
    }

    /// Each replica gets the value of its group's first.
    pub fn collective_broadcast(self, groups: &ReplicaGroups, channel: Channel) -> Tensor<'b> {
        self.derive(Operation::CollectiveBroadcast(groups.clone(), channel), self.dims().to_vec())
    }

    /// Each replica gets its share, along `axis`, of the fold of its group's values.
    pub fn reduce_scatter(
        self,
        groups: &ReplicaGroups,
        axis: usize,
        channel: Channel,
        fold: Computation,
    ) -> Tensor<'b> {
        let dims = self.share(groups, axis);
        self.across(Operation::ReduceScatter(groups.clone(), axis, channel), &dims, fold)
    }

    /// Each replica gets its share along `split` from all of its group, joined along `join`.
    ///
    /// XLA joins the pieces along the axis that it split. For a group of 2 that splits axis 0 and
    /// joins axis 1, `[8, 3]` is then seen as `[2, 4, 3]`, turned to `[4, 2, 3]`, and merged to `[4, 6]`.
    pub fn all_to_all(
        self,
        groups: &ReplicaGroups,
        [split, join]: [usize; 2],
        channel: Channel,
    ) -> Tensor<'b> {
        require!(
            self.builder,
            split.max(join) < self.rank(),
            "{self} has no axis {}",
            split.max(join)
        );
        let (mut dims, count) = (self.share(groups, split), groups.size as i64);
        let pieces = [&dims[..split], &[count], &dims[split..]].concat();
        dims[join] = dims[join].saturating_mul(count);
        let op = Operation::AllToAll(groups.clone(), split, channel);
        self.derive(op, self.dims().to_vec()).reshape(&pieces).move_axis(split, join).reshape(&dims)
    }

    /// Each target gets the value of its source, and any other replica gets zeros.
    pub fn collective_permute(self, pairs: &[[i64; 2]], channel: Channel) -> Tensor<'b> {
        if pairs.is_empty() {
            return self.zeros_like();
        }
        self.derive(Operation::CollectivePermute(pairs.to_vec(), channel), self.dims().to_vec())
    }

    /// The shape of one replica's share. An axis that does not divide breaks a rule.
    fn share(self, groups: &ReplicaGroups, axis: usize) -> Vec<i64> {
        let (size, count, mut dims) = (self.dim(axis), groups.size as i64, self.dims().to_vec());
        match dims.get_mut(axis) {
            Some(share) if size.checked_rem(count) == Some(0) => *share /= count,
            _ => {
                _ = self.builder.fail(format!(
                    "axis {axis} has size {size}, which does not divide among a group of {count}"
                ))
            }
        }
        dims
    }

    fn across(self, op: Operation, dims: &[i64], fold: Computation) -> Tensor<'b> {
        let (builder, dtype) = (self.builder, self.dtype());
        let fits = builder.has_type(fold, &[dtype; 2], &[dtype]);
        require!(builder, fits, "the reducer does not match its inputs");
        builder.add_calling(op, Shape::array(dtype, dims), &[self], &[fold])
    }
}
