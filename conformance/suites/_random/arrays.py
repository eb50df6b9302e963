"""Rules for data movement and shape arithmetic."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from suites._random.program import FLOATS, REALS, Program, Tensor, Value, rule

ops = tf.raw_ops


def indices(p: Program, shape: list[int], below: Any) -> Value:
    source = p.like(p.choice([tf.int32, tf.int64]), shape)
    return p.add(lambda i: i % below, source, pooled=False)


@rule(2)
def transposition(p: Program) -> None:
    x = p.pick(low=2, empty=True)
    order = p.rng.permutation(x.rank)
    p.add(lambda x: tf.transpose(x, order), x)


@rule(3)
def strided_slice(p: Program) -> None:
    x = p.pick(low=1)

    def along(size: int) -> Any:
        start, stop = [p.choice([None, None, p.number(-size - 1, size + 1)]) for _ in range(2)]
        return (
            p.number(-size, size - 1)
            if p.chance(0.2)
            else slice(start, stop, p.choice([1, 1, -1, 2, -2]))
        )

    index = [along(size) for size in x.shape]
    at = p.number(0, x.rank)
    index[at : at + p.number(0, 2)] = [...]
    if p.chance(0.3):
        index.insert(p.number(0, len(index)), None)
    p.add(lambda x: x[tuple(index)], x)


@rule(2)
def join(p: Program) -> None:
    x = p.pick(low=1, empty=True)
    axis, shape, function = p.axis(x), list(x.shape), p.choice([tf.concat, tf.concat, tf.stack])
    if function is tf.concat:
        shape[axis] = p.number(0, 3)
    p.add(lambda a, b: function([b, a, b], axis), x, p.like(x.dtype, shape))


@rule(3)
def along_axis(p: Program) -> None:
    x = p.pick(low=1)
    axis, shift = p.axis(x), p.number(-6, 6)
    cut, repeats = p.number(0, x.shape[axis]), [p.number(1, 2) for _ in x.shape]
    functions = [
        lambda x: tf.reverse(x, [axis]),
        lambda x: tf.roll(x, shift, axis),
        lambda x: tf.tile(x, repeats),
        lambda x: tf.repeat(x, 2, axis),
        lambda x: tf.split(x, [cut, -1], axis)[1],
        lambda x: tf.unstack(x, axis=axis)[cut - 1],
        lambda x: tf.expand_dims(x, axis),
        lambda x: tf.linalg.band_part(x, cut - 1, 1),
        lambda x: tf.linalg.diag_part(x),
        lambda x: tf.linalg.diag(x, k=cut - 1),
        tf.squeeze,
    ]
    p.add(p.choice(functions), x)


@rule()
def padding(p: Program) -> None:
    x, mode = p.pick(low=1), p.choice(["CONSTANT", "REFLECT", "SYMMETRIC"])
    amounts = [[p.number(0, min(size - 1, 2)) for _ in range(2)] for size in x.shape]
    p.add(lambda x: tf.pad(x, amounts, mode), x)


@rule(2)
def gather(p: Program) -> None:
    x = p.pick(low=1)
    axis = p.number(0, x.rank - 1)
    batch = p.number(0, axis)
    shape = [*x.shape[:batch], *[p.number(1, 3) for _ in range(p.number(0, 2))]]
    where = indices(p, shape, x.shape[axis])
    p.add(lambda x, i: tf.gather(x, i, axis=axis, batch_dims=batch), x, where)


@rule(2)
def by_coordinates(p: Program) -> None:
    x = p.pick(REALS, 1)
    depth = p.number(1, x.rank)
    where = indices(p, [3, depth], x.shape[:depth])
    if p.chance(0.3):
        p.add(tf.gather_nd, x, where)
        return
    kinds = [tf.tensor_scatter_nd_add, tf.tensor_scatter_nd_sub, tf.tensor_scatter_nd_max]
    p.add(p.choice(kinds), x, where, p.like(x.dtype, [3, *x.shape[depth:]]), ulps=2)


@rule()
def segments(p: Program) -> None:
    x = p.pick(REALS, 1)
    function = p.choice([tf.math.unsorted_segment_sum, tf.math.unsorted_segment_prod])
    p.add(lambda x, i: function(x, i - 1, 3), x, indices(p, [x.shape[0]], 4), ulps=3)


@rule()
def one_hot(p: Program) -> None:
    x, dtype = p.pick([tf.int32, tf.int64, tf.uint8]), p.choice(REALS)
    depth, axis = p.number(1, 5), p.number(-1, x.rank)
    p.add(lambda x: tf.one_hot(x, depth, axis=axis, dtype=dtype), x)


@rule(2)
def ordering(p: Program) -> None:
    x = p.pick((*FLOATS, tf.int32), 1)
    axis, k = p.axis(x), p.number(1, x.shape[-1])
    functions = [
        lambda x: tf.sort(x, axis),
        lambda x: tf.argsort(x, axis, stable=True),
        lambda x: tf.math.top_k(x, k).values,
        lambda x: tf.math.top_k(x, k).indices,
        lambda x: tf.searchsorted(tf.sort(x), tf.floor(x) if x.dtype.is_floating else x - 1),
    ]
    p.add(p.choice(functions), x)


@rule()
def run_time_window(p: Program) -> None:
    x = p.pick(low=1)
    sizes = [p.number(1, size) for size in x.shape]
    starts = indices(p, [x.rank], [whole - part + 1 for whole, part in zip(x.shape, sizes)])
    p.add(lambda x, at: tf.slice(x, at, tf.constant(sizes, at.dtype)), x, starts)


@rule(4)
def shape_arithmetic(p: Program) -> None:
    """The raw op keeps TensorFlow from folding the shape while it builds the graph."""
    x, dtype = p.pick(low=1), p.choice([tf.int32, tf.int64])
    cut = p.number(0, x.rank)

    def halved(shape: Tensor) -> Tensor:
        return tf.cast(tf.math.ceil(tf.cast(shape, tf.float32) / 2), dtype)

    function: Any = p.choice([
        lambda x, s: tf.reshape(x, [tf.reduce_prod(s[:cut]), -1]),
        lambda x, s: tf.reshape(x, tf.concat([s[cut:], s[:cut]], 0)),
        lambda x, s: tf.reshape(x, tf.gather(s, tf.argsort(s))),
        lambda x, s: tf.slice(x, s // 3, halved(s)),
        lambda x, s: tf.pad(x, tf.stack([s % 2, tf.maximum(3 - s, 0)], 1)),
        lambda x, s: tf.tile(x, tf.where(s < 3, 2, tf.ones_like(s))),
        lambda x, s: tf.broadcast_to(x, tf.concat([s[-1:] % 2 + 1, s], 0)),
        lambda x, s: tf.fill(s[::-1], tf.reshape(x, [-1])[0]),
        lambda x, s: tf.range(s[0], tf.reduce_sum(s) * 2, 2),
        lambda x, s: tf.transpose(x, tf.argsort(s, stable=True)),
        lambda x, s: x[: s[0] - s[0] // 2],
        lambda x, s: tf.cumsum(s),
    ])  # fmt: skip
    p.add(lambda x: function(x, ops.Shape(input=x, out_type=dtype)), x)
