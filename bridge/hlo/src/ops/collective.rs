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

impl Builder {
    pub fn replica_id(&self) -> Tensor<'_> {
        self.add(Operation::ReplicaId, Shape::array(Dtype::U32, &[]), &[])
    }
}

impl<'b> Tensor<'b> {
    /// Each replica gets the fold of its group's values. See [`Operation::AllReduce`].
    pub fn all_reduce(self, groups: &ReplicaGroups, channel: i64, fold: Computation) -> Tensor<'b> {
        self.across(Operation::AllReduce(groups.clone(), channel), self.dims(), fold)
    }

    /// Each replica gets its share, along `axis`, of the fold of its group's values.
    pub fn reduce_scatter(
        self,
        groups: &ReplicaGroups,
        axis: usize,
        fold: Computation,
    ) -> Tensor<'b> {
        let dims = self.share(groups, axis);
        self.across(Operation::ReduceScatter(groups.clone(), axis), &dims, fold)
    }

    /// Each replica gets its share along `axis` from all of its group, joined along that axis.
    pub fn all_to_all(self, groups: &ReplicaGroups, axis: usize) -> Tensor<'b> {
        self.share(groups, axis);
        self.derive(Operation::AllToAll(groups.clone(), axis), self.dims().to_vec())
    }

    /// Each target gets the value of its source, and any other replica gets zeros.
    pub fn collective_permute(self, pairs: &[[i64; 2]]) -> Tensor<'b> {
        if pairs.is_empty() {
            return self.zeros_like();
        }
        self.derive(Operation::CollectivePermute(pairs.to_vec()), self.dims().to_vec())
    }

    /// The shape of one replica's share. An axis that does not divide breaks a rule.
    pub fn share(self, groups: &ReplicaGroups, axis: usize) -> Vec<i64> {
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
