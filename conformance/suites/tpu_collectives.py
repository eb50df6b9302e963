"""Collectives: what the replicas of a cluster compute together."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from suites._tpu import Case, Suite, raw, regression, result, tpu

suite = Suite()
write = suite.write


def by_group(xs: np.ndarray, groups: list[list[int]], combine: Any) -> list[np.ndarray]:
    """For each replica, `combine(values of its group, its position in the group)`."""
    home = {replica: group for group in groups for replica in group}
    return [combine(xs[home[r]], home[r].index(r)) for r in range(len(xs))]


@suite.case
def cross_replica_sum_groups(c: Case) -> None:
    xs, ns = c.normal(8, c.size()), c.integers(8, 2, c.size())
    halves, pairs = [[0, 2, 4, 6], [1, 3, 5, 7]], [[0, 7], [1, 6], [2, 5], [3, 4]]
    ys, ms = c.replicate(
        lambda x, n: (tpu.cross_replica_sum(x, halves), tpu.cross_replica_sum(n, pairs)),
        c.feeds("x", xs),
        c.feeds("n", ns),
    )
    c.fetch_each(ys, by_group(xs, halves, lambda group, _: group.sum(0)))
    c.fetch_each(ms, by_group(ns, pairs, lambda group, _: group.sum(0)))
    c.cluster(8)
    c.check(hlo=["all-reduce"])


@suite.case
def cross_replica_sum_bfloat16(c: Case) -> None:
    xs = c.integers(4, c.size()).astype(tf.bfloat16.as_numpy_dtype)  # every sum is exact
    (ys,) = c.replicate(tpu.cross_replica_sum, c.feeds("x", xs))
    c.fetch_each(ys, [xs.astype(np.float32).sum(0)] * 4)
    c.cluster(4, results=[result(xs[0].shape, "DT_BFLOAT16")])


@suite.each("everyone", "groups")
def all_to_all(c: Case, style: str) -> None:
    """A replica's position in its group, not its number, picks its slice."""
    groups = [[0, 1, 2, 3]] if style == "everyone" else [[2, 0], [1, 3]]
    count, xs = len(groups[0]), c.normal(4, c.size(4), 3)

    def compute(x: tf.Tensor) -> tf.Tensor:
        return raw.AllToAll(
            input=x,
            group_assignment=groups,
            split_dimension=0,
            concat_dimension=1,
            split_count=count,
        )

    def exchanged(group: np.ndarray, at: int) -> np.ndarray:
        return np.concatenate([np.split(x, count)[at] for x in group], axis=1)

    c.fetch_each(c.replicate(compute, c.feeds("x", xs))[0], by_group(xs, groups, exchanged))
    c.cluster(4, results=[result([xs.shape[1] // count, 3 * count])])
    c.check(hlo=["all-to-all"])


@suite.case
def collective_permute(c: Case) -> None:
    """A replica that nobody sends to receives zeros."""
    xs = c.normal(4, c.size())
    ring, partial = [[r, (r + 1) % 4] for r in range(4)], [[0, 2], [3, 0]]
    rotated, sparse = c.replicate(
        lambda x: [raw.CollectivePermute(input=x, source_target_pairs=p) for p in (ring, partial)],
        c.feeds("x", xs),
    )
    c.fetch_each(rotated, np.roll(xs, 1, axis=0))
    c.fetch_each(sparse, [xs[3], 0 * xs[0], xs[0], 0 * xs[0]])
    c.cluster(4)
    c.check(hlo=["collective-permute"])


@suite.each("CrossReplica", "CrossReplicaAndPartition")
def xla_all_reduce(c: Case, mode: str) -> None:
    xs, groups = c.normal(4, c.size()), [[0, 3], [1, 2]]
    reducers = {"Add": np.sum, "Mul": np.prod, "Min": np.min, "Max": np.max, "Mean": np.mean}
    outputs = c.replicate(
        lambda x: [gen_xla_ops.xla_all_reduce(x, groups, op, mode) for op in reducers],
        c.feeds("x", xs),
    )
    for ys, reduce in zip(outputs, reducers.values()):
        c.fetch_each(ys, by_group(xs, groups, lambda group, _, reduce=reduce: reduce(group, 0)))
    c.cluster(4)
    c.check(hlo=["all-reduce"])


@suite.case
def xla_reduce_scatter(c: Case) -> None:
    xs, pairs = c.normal(4, c.size(4), 6), [[0, 2], [1, 3]]

    def compute(x: tf.Tensor) -> Any:
        summed = gen_xla_ops.xla_reduce_scatter(x, [[0, 1, 2, 3]], 0, "Add")
        return summed, gen_xla_ops.xla_reduce_scatter(x, pairs, 1, "Mean")

    sums, means = c.replicate(compute, c.feeds("x", xs))
    c.fetch_each(sums, np.split(xs.sum(0), 4))
    c.fetch_each(means, by_group(xs, pairs, lambda group, at: np.split(group.mean(0), 2, 1)[at]))
    c.cluster(4, results=[result([xs.shape[1] // 4, 6]), result([xs.shape[1], 3])])
    c.check(hlo=["reduce-scatter"])


@suite.case
def collective_reduce_v2(c: Case) -> None:
    xs = c.normal(4, c.size())

    def compute(x: tf.Tensor) -> tf.Tensor:
        return raw.CollectiveReduceV2(
            input=x,
            group_size=4,
            group_key=1,
            instance_key=1,
            ordering_token=[],
            merge_op="Add",
            final_op="Div",
        )

    (ys,) = c.replicate(compute, c.feeds("x", xs))
    c.fetch_each(ys, [xs.mean(0)] * 4)
    c.cluster(4)
    c.check(hlo=["all-reduce"])


@suite.case
@regression
def collective_groups_by_assignment(c: Case) -> None:
    xs = c.normal(4, c.size())

    def compute(x: tf.Tensor) -> tf.Tensor:
        size, key = raw.CollectiveAssignGroupV2(
            group_assignment=[[0, 3], [1, 2]], device_index=gen_xla_ops.xla_replica_id(), base_key=7
        )
        total = raw.CollectiveReduceV2(
            input=x,
            group_size=size,
            group_key=key,
            instance_key=1,
            ordering_token=[],
            merge_op="Max",
            final_op="Id",
        )
        return total + tf.cast(key, x.dtype)

    (ys,) = c.replicate(compute, c.feeds("x", xs))
    c.fetch_each(ys, np.maximum(xs, xs[::-1]) + np.array([[7], [8], [8], [7]]))


@suite.case
@regression
def all_to_all_joins_an_earlier_axis(c: Case) -> None:
    xs = c.normal(2, 3, c.size(), 4)

    def compute(x: tf.Tensor) -> tf.Tensor:
        return raw.AllToAll(
            input=x, group_assignment=[[0, 1]], split_dimension=2, concat_dimension=0, split_count=2
        )

    (ys,) = c.replicate(compute, c.feeds("x", xs))
    c.fetch_each(ys, [np.concatenate(half) for half in np.split(xs, 2, 3)])
