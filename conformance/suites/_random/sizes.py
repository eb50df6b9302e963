"""Rules for tensors whose sizes depend on data, and for lists.

Each picks a way to get such a tensor, changes it, and fetches it or brings it to a static shape.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from suites._random.program import Program, Tensor, Unfit, rule

TYPES = (tf.float32, tf.float32, tf.float64, tf.int32, tf.int64)


def count(mask: Tensor) -> Tensor:
    return tf.math.count_nonzero(mask, dtype=tf.int32)


def rows(y: Tensor) -> Tensor:
    return tf.shape(y)[0]


def some(y: Tensor) -> Tensor:
    """`y`, which must have rows: an eager TensorArray forgets its items' shape if it has none."""
    if tf.executing_eagerly() and not len(y):
        raise Unfit
    return y


def filled(x: Tensor, write: Callable[[Any, Tensor], Any], **options: Any) -> Any:
    """A TensorArray, after `write(array, i)` for each row `i` of `x`."""
    array = tf.TensorArray(x.dtype, **options)
    return tf.while_loop(
        lambda i, _: i < x.shape[0], lambda i, a: (i + 1, write(a, i)), (0, array)
    )[1]


def appended(x: Tensor, mask: Tensor) -> Tensor:
    def write(array: Any, i: Tensor) -> Any:
        return tf.cond(mask[i], lambda: array.write(array.size(), x[i]), lambda: array)

    return filled(x, write, size=0, dynamic_size=True, element_shape=x.shape[1:]).stack()


def ragged(x: Tensor, mask: Tensor) -> Tensor:
    def write(array: Any, i: Tensor) -> Any:
        return array.write(i, x[: count(mask[i:]) % 3])

    shape = [None, *x.shape[1:]]
    return filled(x, write, size=x.shape[0], infer_shape=False, element_shape=shape).concat()


def alike_in_length(x: Tensor, mask: Tensor) -> Tensor:
    kept = tf.boolean_mask(x, mask)
    array = tf.TensorArray(x.dtype, 2, infer_shape=False, element_shape=[None, *x.shape[1:]])
    return tf.reduce_sum(array.write(1, kept).write(0, kept * 2).stack(), 0)


def by_branch(x: Tensor, mask: Tensor) -> Tensor:
    return tf.cond(mask[0], lambda: x[1:], lambda: tf.concat([x, tf.boolean_mask(x, mask)], 0))


def shrunk_in_loop(x: Tensor, mask: Tensor) -> Tensor:
    shapes = (tf.TensorShape([]), tf.TensorShape([None, *x.shape[1:]]))
    return tf.while_loop(
        lambda i, _: i < count(mask) % 3, lambda i, y: (i + 1, y[1:]), (0, x), shapes
    )[1]


def as_list(y: Tensor) -> Any:
    return tf.TensorArray(y.dtype, rows(y), element_shape=y.shape[1:]).unstack(some(y))


def scattered(y: Tensor) -> Tensor:
    array = tf.TensorArray(y.dtype, rows(y), element_shape=y.shape[1:])
    return array.scatter(tf.range(rows(y))[::-1], some(y)).stack()


def summed_in_loop(y: Tensor) -> Tensor:
    start = (0, tf.reduce_sum(y, 0))
    return tf.while_loop(lambda i, _: i < rows(y), lambda i, s: (i + 1, y[i] - s), start)[1]


SELECTIONS: list[Callable[[Tensor, Tensor], Tensor]] = [
    lambda x, mask: tf.boolean_mask(x, mask),
    lambda x, mask: tf.gather(x, tf.where(mask)[:, 0]),
    lambda x, mask: x[: count(mask)],
    lambda x, mask: x[count(mask) :],
    lambda x, mask: tf.dynamic_partition(x, tf.cast(mask, tf.int32), 2)[0],
    lambda x, mask: tf.gather(x, tf.unique(tf.cumsum(tf.cast(mask, tf.int32)) % x.shape[0]).y),
    lambda x, mask: tf.repeat(x, tf.cast(mask, tf.int32) * 2, 0),
    appended,
    ragged,
    alike_in_length,
    by_branch,
    shrunk_in_loop,
]
CHANGES: list[Callable[[Tensor], Tensor]] = [
    lambda y: y * y + 1,
    lambda y: y - tf.reduce_sum(y, 0),
    lambda y: y + y[:1],
    lambda y: tf.concat([y, -y], 0),
    lambda y: tf.cumsum(y, reverse=True),
    lambda y: tf.reverse(y, [0]),
    lambda y: y[1:],
    lambda y: y[:-1],
    lambda y: y[::2],
    lambda y: y[::-2],
    lambda y: tf.reshape(y, [-1]),
    lambda y: tf.reshape(tf.transpose(y), tf.shape(y)),
    lambda y: tf.where(y > 0, y, tf.ones_like(y)),
    lambda y: tf.stack([y, y + 1], 1),
    lambda y: tf.tile(y, [2] + [1] * (y.shape.rank - 1)),
    lambda y: tf.pad(y, [[1, 2]] + [[0, 0]] * (y.shape.rank - 1)),
    lambda y: tf.roll(y, 2, 0),
    lambda y: tf.sort(y, 0),
    lambda y: tf.nn.softmax(y, 0),
    lambda y: tf.gather(y, tf.range(rows(y)) // 2),
    lambda y: tf.math.unsorted_segment_sum(y, tf.range(rows(y)) // 2, rows(y)),
    lambda y: tf.cond(rows(y) > 1, lambda: y[1:], lambda: -y),
    lambda y: tf.map_fn(lambda row: row * 2, some(y)),
    lambda y: as_list(y).gather(tf.range(rows(y))[::2]),
    scattered,
]
ENDINGS: list[Callable[[Tensor], Tensor]] = [
    lambda y: tf.reduce_sum(y, 0),
    lambda y: tf.reduce_max(y, 0),
    lambda y: tf.reduce_mean(y),
    lambda y: tf.argmax(y, 0),
    lambda y: tf.shape(y),
    lambda y: y[-1],
    lambda y: as_list(y).read(rows(y) // 2),
    lambda y: tf.tensordot(y, y, [[0], [0]]),
    summed_in_loop,
]


@rule(8)
def run_time_rows(p: Program) -> None:
    x, select = p.pick(TYPES, 1), p.choice(SELECTIONS)
    changes = [p.choice(CHANGES) for _ in range(p.number(0, 2))]
    # Only the top level fetches, so a step within another needs a static shape.
    ending = p.choice(ENDINGS) if p.depth or p.chance(0.8) else None

    def apply(x: Tensor, mask: Tensor) -> Tensor:
        y = select(x, mask)
        for change in changes:
            y = change(y)
        return ending(y) if ending else y

    p.add(apply, x, p.like(tf.bool, x.shape[:1]), ulps=6, pooled=ending is not None)
