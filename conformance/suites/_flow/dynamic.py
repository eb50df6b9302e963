"""Sizes known only at run time."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from suites._flow.arguments import BOTH_WAYS, MATRIX, real, variable, whole
from suites._flow.common import Tensor, Variable, as_float, ops, program, repeat

SIGNS = np.array([3, -1, 4, -1, -5, 9, 2, -6, 5], np.float32)
SOME_ALL_NONE = {"some": SIGNS, "all": np.abs(SIGNS), "none": -np.abs(SIGNS)}
SIZES = {"partial": 4, "whole": 7, "empty": 0}


def positives(x: Tensor) -> Tensor:
    return tf.boolean_mask(x, x > 0)


@program(matrix=real(4, 5), rank3=real(2, 3, 4), none=SOME_ALL_NONE["none"])
def dynamic_where(x: Tensor) -> Any:
    return ops.Where(condition=x > 0)


@program(whole(3, 5, below=3))
def dynamic_where_of_integers(x: Tensor) -> Any:
    return tf.gather_nd(x, ops.Where(condition=x))


@program(**SOME_ALL_NONE)
def dynamic_mask_fetched(x: Tensor) -> Any:
    return positives(x), tf.shape(positives(x)), tf.size(positives(x))


@program(**SOME_ALL_NONE)
def dynamic_mask_reductions(x: Tensor) -> Any:
    """The arithmetic first turns any padding into values that would spoil each result."""
    y = positives(x)
    return (
        tf.reduce_sum(y + 1),
        tf.reduce_prod(y / 2),
        tf.reduce_max(-y),
        tf.reduce_min(y),
        tf.reduce_all(y > 0),
        tf.reduce_any(y <= 0),
    )


@program(SIGNS, real(9))
def dynamic_mask_statistics(keys: Tensor, x: Tensor) -> Any:
    y = tf.boolean_mask(x, keys > 0) - 3
    return tf.reduce_mean(y), tf.math.reduce_variance(y), tf.argmax(y), tf.nn.softmax(y)


@program(SIGNS, real(9, 3), MATRIX)
def dynamic_mask_rows_matmul(keys: Tensor, x: Tensor, w: Tensor) -> Any:
    y = tf.boolean_mask(x, keys > 0) + 1
    return y @ w, tf.matmul(y, y, transpose_a=True)


@program(SIGNS, real(2, 9, 3))
def dynamic_mask_inner_axis(keys: Tensor, x: Tensor) -> Any:
    y = tf.boolean_mask(x, keys > 0, axis=1)
    return y, tf.transpose(y, [1, 2, 0]), tf.reshape(y, [-1]), tf.reduce_mean(y, [0, 1])


@program(SIGNS)
def dynamic_mask_concat(x: Tensor) -> Any:
    return tf.concat([positives(x), x[:2], positives(-x)], 0)


@program(SIGNS)
def dynamic_mask_ordered_ops(x: Tensor) -> Any:
    y = positives(x) + 1
    return tf.cumsum(y, reverse=True), tf.reverse(y, [0]), y[1:], tf.pad(y, [[1, 2]])


@program(SIGNS)
def dynamic_mask_top_k(x: Tensor) -> Any:
    return tf.math.top_k(-positives(x), 3)


@program(SIGNS)
def dynamic_mask_of_mask(x: Tensor) -> Any:
    return positives(4.5 - positives(x))


@program(SIGNS)
def dynamic_mask_shapes_other_ops(x: Tensor) -> Any:
    y = positives(x)
    return tf.fill(tf.shape(y), 2.0) * y, tf.range(tf.size(y)), y[:, None] - y[None, :]


@program(SIGNS, **BOTH_WAYS)
def dynamic_mask_through_if(p: Tensor, x: Tensor) -> Any:
    return tf.reduce_mean(tf.cond(p, lambda: positives(x), lambda: positives(-x) + 1))


@program(SIGNS)
def dynamic_mask_inside_loop(x: Tensor) -> Any:
    return repeat(4, lambda i, y: y + tf.reduce_mean(positives(x - as_float(i))), 0.0)


@program(SIGNS)
def dynamic_mask_as_loop_state(x: Tensor) -> Any:
    return repeat(3, lambda i, y: y / tf.reduce_sum(y) + 1, positives(x))


@program(SIGNS, variable(real(9)))
def dynamic_scatter_into_variable(x: Tensor, v: Variable) -> Any:
    v.scatter_nd_add(tf.where(x < 0), positives(-x) + 1)
    return v.read_value()


@program(repeats=whole(13, below=6), distinct=SIGNS[4:], all_equal=np.full(5, 7, np.int64))
def dynamic_unique(x: Tensor) -> Any:
    y, index = ops.Unique(x=x)
    return y, index, tf.reduce_sum(y + 1)


@program(whole(9, 2, below=2))
def dynamic_unique_slices(x: Tensor) -> Any:
    return (
        ops.UniqueV2(x=x, axis=[0], out_idx=tf.int64),
        ops.UniqueV2(x=tf.transpose(x), axis=[1]),
    )


@program(
    rows=(whole(7, below=3), real(7, 2)),
    matrix=(whole(3, 4, below=3), real(3, 4)),
    one_empty=(np.array([2, 0, 2, 2], np.int32), real(4)),
)
def dynamic_partition(parts: Tensor, x: Tensor) -> Any:
    pieces = ops.DynamicPartition(data=x, partitions=parts, num_partitions=3)
    return pieces, [tf.reduce_sum(piece + 1) for piece in pieces]


@program(real(7), **SIZES)
def dynamic_slice_size(n: Tensor, x: Tensor) -> Any:
    y = ops.Slice(input=x, begin=[0], size=[n])
    return y, tf.reduce_sum(y)


@program(real(7, 3), **SIZES)
def dynamic_strided_slice(n: Tensor, x: Tensor) -> Any:
    return x[:n], x[n:], tf.reduce_sum(x[:n], 0)


@program(real(7), 2, 3)
def dynamic_slice_begin_and_size(x: Tensor, begin: Tensor, n: Tensor) -> Any:
    return ops.Slice(input=x, begin=[begin], size=[n]), ops.Slice(input=x, begin=[begin], size=[-1])


@program(**SIZES)
def dynamic_range(n: Tensor) -> Any:
    """The minimum is what bounds the size."""
    y = ops.Range(start=0, limit=tf.minimum(n, 7), delta=1)
    return y, tf.reduce_sum(y * y + 1)


@program(real(7))
def dynamic_prefix_means_in_loop(x: Tensor) -> Any:
    return repeat(7, lambda i, y: y * 2 + tf.reduce_mean(x[: i + 1]), 0.0)
