"""Ops on tensors of run-time size, whose padding is NaN.

Each program gets `cut(x, axis)`, which shortens `x` to the first fed length, and `other`, which
shortens to the second. The lengths are floats, so that no program can be specialized on them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from cases import Writer
from suites._feeds import f32
from suites._one_op import Tensor, raw

Cut: TypeAlias = Callable[..., Any]
Program: TypeAlias = Callable[..., Any]
Lengths: TypeAlias = tuple[int, int]

USUAL: Lengths = (4, 3)
PROGRAMS: list[tuple[Program, Sequence[Sequence[int]], Sequence[Lengths]]] = []


def program(*shapes: Sequence[int], lengths: Sequence[Lengths] = (USUAL,)) -> Callable[..., Any]:
    return lambda fn: PROGRAMS.append((fn, shapes, lengths))


def shortened(length: Tensor, x: Tensor, axis: int = 0) -> Tensor:
    keep = tf.range(x.shape[axis], dtype=tf.float32) < length
    along = tf.reshape(keep, [-1] + [1] * (x.shape.rank - axis - 1))
    poisoned = tf.where(along, x, np.nan if x.dtype.is_floating else tf.ones_like(x))
    return tf.gather(poisoned, tf.where(keep)[:, 0], axis=axis)


def with_gradients(fn: Callable[..., Any], *sources: Tensor) -> list[Tensor]:
    with tf.GradientTape() as tape:
        tape.watch(sources)
        results = tf.nest.flatten(fn(*sources))
        loss = tf.add_n([tf.reduce_sum(tf.sin(result)) for result in results])
    return [*results, *map(tf.convert_to_tensor, tape.gradient(loss, sources))]


def digits(x: Tensor, below: int) -> Tensor:
    return tf.cast(tf.abs(x) * 100, tf.int32) % below


@program((6, 3), (5, 3), lengths=[(4, 4), (1, 3), (4, 1), (0, 1)])
def broadcasting(cut: Cut, other: Cut, x: Tensor, y: Tensor) -> Any:
    a, b = cut(x), other(y)
    chosen = tf.where(a > 0, b, 2.0)
    return chosen, with_gradients(lambda a, b: [a * b, tf.maximum(a[:, :1], b)], a, b)


@program((6, 3), (4, 3), lengths=[USUAL, (1, 3)])
def against_static(cut: Cut, _: Cut, x: Tensor, y: Tensor) -> Any:
    return with_gradients(lambda a, b: [a - b, tf.broadcast_to(a, [2, 4, 3])], cut(x), y)


@program((6, 5, 4), lengths=[USUAL, (0, 2), (6, 5)])
def layouts(cut: Cut, other: Cut, x: Tensor) -> Any:
    y = other(cut(x), 1)
    n, m, _ = tf.unstack(tf.shape(y))
    rows = tf.reshape(y, [n * m, 4])
    return [
        *(tf.reshape(rows, [n, m, 2, 2]), tf.reshape(y, [m, -1, 2]), tf.reshape(y, [-1, 4])),
        *(tf.tile(y, [2, 1, 2]), tf.tile(x[:1, 0], [n, 2]), tf.reverse(y, [0, 1])),
        *(tf.concat([y, y + 1], 1), tf.stack([y, -y], 1), tf.unstack(y, axis=2)),
        *(tf.split(y, [1, -1], 1), tf.split(tf.concat([y, 2 * y], 0), 2), tf.roll(y, -4, 1)),
        *(tf.pad(y, [[1, 0], [n, 2], [0, 1]], constant_values=3), tf.squeeze(y[:, :1], 1)),
        *(tf.pad(y, [[0, 0], [0, 0], [2, 1]], "SYMMETRIC"), tf.ones_like(y), tf.eye(n, m)),
    ]


@program((7, 6), lengths=[(5, 3), (2, 6)])
def slices(cut: Cut, other: Cut, x: Tensor) -> Any:
    def parts(y: Tensor) -> list[Tensor]:
        n = tf.shape(y)[0]
        return [
            *(y[::-1, 1::2], y[-1], y[:-1, -2:], y[n - 1 : 0 : -2, None], y[:3], y[n // 2 :, ::-3]),
            *(tf.slice(y, [1, 0], [-1, 2]), tf.concat([y, y[:1]], 0), tf.tile(y, [2, 1])),
        ]

    y = other(cut(x), 1)
    updated = raw("TensorStridedSliceUpdate", y, [-1], [0], [-2], y[:1] * 2, end_mask=1)
    return with_gradients(parts, y), updated


@program((6, 5), lengths=[USUAL, (0, 3)])
def reductions(cut: Cut, other: Cut, x: Tensor) -> Any:
    y = other(cut(x), 1)
    return [
        *(tf.reduce_mean(y, 1, keepdims=True), tf.reduce_mean(digits(y, 50), 1), tf.argmin(y, 1)),
        *(tf.math.reduce_euclidean_norm(y, 0), tf.nn.l2_loss(y), tf.nn.log_softmax(y)),
        *(tf.math.cumprod(y, 1, True, True), tf.math.cumulative_logsumexp(y, 1, reverse=True)),
        *(tf.sort(y), tf.argsort(y, direction="DESCENDING"), tf.reduce_max(y, 0)),
        *(tf.searchsorted(tf.sort(y), y + 0.1), tf.math.in_top_k(digits(y[:, 0], 5), y, 2)),
        *(tf.linalg.diag_part(y), tf.linalg.band_part(y, -1, 0), tf.linalg.diag(y)),
        raw("Select", y[:, 0] > 0, y, -y),
    ]


@program((6, 5, 4), (4, 4), (4,), lengths=[USUAL, (1, 1)])
def attention_step(cut: Cut, other: Cut, x: Tensor, w: Tensor, bias: Tensor) -> Any:
    def model(y: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        queries = tf.nn.bias_add(tf.tensordot(y, w, 1), bias)
        weights = tf.nn.softmax(tf.matmul(queries, y, transpose_b=True))
        mixed = tf.einsum("bqk,bkd->bqd", weights, y) + y
        mean, variance = tf.nn.moments(mixed, [-1], keepdims=True)
        pooled = tf.reduce_mean(tf.nn.gelu((mixed - mean) * tf.math.rsqrt(variance + 1)), 1)
        labels = digits(y[:, 0, 0], 4)
        sparse = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, pooled @ w)
        dense = tf.nn.softmax_cross_entropy_with_logits(tf.one_hot(labels, 4), pooled)
        return tf.reduce_mean(sparse + dense)

    return with_gradients(model, other(cut(x), 1), w, bias)


@program((6, 8, 8, 2), (3, 3, 2, 2), (2,))
def convolution_step(cut: Cut, _: Cut, x: Tensor, w: Tensor, scale: Tensor) -> Any:
    def model(y: Tensor, w: Tensor, scale: Tensor) -> Any:
        y = tf.nn.conv2d(y, w, 2, "SAME")
        y, mean, variance = tf.compat.v1.nn.fused_batch_norm(y, scale, scale)
        y = tf.nn.atrous_conv2d(tf.nn.relu(y), w, 2, "SAME")
        y = tf.nn.depth_to_space(tf.nn.depthwise_conv2d(y, w, [1] * 4, "SAME"), 2)
        y = tf.nn.avg_pool2d(tf.nn.max_pool2d(y, 2, 2, "VALID"), 3, 2, "SAME")
        return tf.image.resize(y, [3, 3]) / 8, tf.stop_gradient([mean, variance])

    return with_gradients(model, cut(x), w, scale)


@program((3, 14, 9, 2), (3, 2, 2, 2), lengths=[(11, 6)])
def image_of_run_time_size(cut: Cut, other: Cut, x: Tensor, w: Tensor) -> Any:
    def model(y: Tensor, w: Tensor) -> Any:
        same = tf.nn.conv2d(y, w, 1, "SAME")
        return [
            tf.nn.conv2d(same, w / 4, 2, "VALID"),
            tf.nn.conv2d(y, w, 2, [[0, 0], [1, 2], [0, 1], [0, 0]]),
            tf.nn.max_pool2d(same - 5, 3, 1, "SAME"),
            tf.nn.avg_pool2d(tf.nn.max_pool2d(y, 2, 2, "VALID"), 2, 1, "VALID"),
        ]

    return with_gradients(model, other(cut(x, 1), 2), w)


@program((7, 3), (5, 3), lengths=[(6, 3), (0, 3)])
def indexing(cut: Cut, other: Cut, x: Tensor, table: Tensor) -> Any:
    rows = cut(x)
    ids = digits(rows[:, 0], 3)

    def parts(rows: Tensor, table: Tensor) -> list[Tensor]:
        return [
            *(tf.gather(table, ids), tf.gather_nd(table, ids[:, None])),
            *(
                tf.math.unsorted_segment_sum(rows, ids, 4),
                tf.scatter_nd(ids[:, None], rows, [4, 3]),
            ),
            tf.tensor_scatter_nd_add(table, ids[:, None], rows),
            *tf.dynamic_partition(rows, ids, 3),
        ]

    return [
        with_gradients(parts, rows, other(table)),
        *(raw("Bincount", ids, 3, rows[:, 1]), tf.gather(rows, ids, batch_dims=1)),
        *(tf.unique_with_counts(ids), raw("ListDiff", tf.range(5), ids), tf.where(rows > 0)),
    ]


@program((9, 3))
def sparse_embedding(cut: Cut, _: Cut, x: Tensor) -> Any:
    ids = digits(cut(x)[:, 0], 9)
    distinct, index = tf.unique(ids)
    segments = tf.range(tf.size(ids)) // 3 * 2

    def lookups(table: Tensor) -> list[Tensor]:
        rows = tf.gather(table, distinct)
        sparse = (tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n)
        return [combine(rows, index, segments) for combine in sparse]

    return with_gradients(lookups, x), tf.math.segment_max(cut(x), segments)


@program((6, 5))
def generated(cut: Cut, other: Cut, x: Tensor) -> Any:
    shape = tf.shape(other(cut(x), 1))
    n = shape[0]
    return [
        tf.random.stateless_uniform(shape, [1, 2]),
        tf.random.stateless_normal(shape, [3, 4]),
        tf.random.stateless_truncated_normal([n, 3], [5, 6]),
        tf.shape(tf.random.uniform(shape)),
        *(tf.range(n, 0, -3), tf.range(n, n + 2), tf.range(tf.cast(n, tf.float32))),
        *(tf.range(2, 2 * tf.cast(n, tf.int64)), tf.one_hot([0, 5, 2], n), tf.sequence_mask(shape)),
    ]


@program((6, 3, 3))
def matrices(cut: Cut, _: Cut, x: Tensor) -> Any:
    y = cut(x)
    square = tf.matmul(y, y, adjoint_b=True) + tf.eye(3)
    spectrum = tf.abs(tf.signal.rfft(y, [4]))
    return tf.linalg.cholesky(square), tf.linalg.solve(square, y), tf.linalg.det(y), spectrum


def refusals(out: Writer) -> None:
    """An op with no rule for a run-time size must not take the bound for it."""

    def positives(x: Tensor) -> Tensor:
        return tf.boolean_mask(x, x > 0)

    programs: dict[str, Callable[[Tensor], Any]] = {
        "MirrorPad": lambda x: raw(
            "MirrorPad", positives(x), [[0, 1]], "SYMMETRIC", name="culprit"
        ),
        "FFT": lambda x: raw("FFT", tf.cast(positives(x), tf.complex64), name="culprit"),
        "Squeeze": lambda x: raw("Squeeze", positives(x), name="culprit"),
    }
    for name, program in programs.items():
        spec, inputs = tf.TensorSpec([4], name="x"), {"x": f32.const([1, -2, 3, 4])}
        graph = tf.function(program, autograph=False).get_concrete_function(spec).graph
        case = {
            "inputs": inputs,
            "error": ["culprit", "run-time size"],
            "refused_by": "run",
            "regression": True,
        }
        out.graph(f"{name}_refuses_padding", graph.as_graph_def(), ["culprit:0"], **case)


def write(out: Writer) -> None:
    refusals(out)
    checks: dict[str, Any] = {"oracle": "kernels", "tolerance": (2e-4, 2e-4), "regression": True}
    for fn, shapes, all_lengths in PROGRAMS:

        def graph(lengths: Tensor, *arrays: Tensor, fn: Program = fn) -> Any:
            return fn(partial(shortened, lengths[0]), partial(shortened, lengths[1]), *arrays)

        for lengths in all_lengths:
            name = f"{fn.__name__}_{lengths[0]}_{lengths[1]}"
            rng = out.rng(name)
            arrays = [rng.uniform(-1, 1, shape).astype(np.float32) for shape in shapes]
            fed = np.array(lengths, np.float32)
            out.function(name, graph, fed, *arrays, **checks)
