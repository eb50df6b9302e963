"""Gradients through control flow, which TensorFlow's own bridge can't compile.

They are traced with no jit_compile, so branches return optionals and loops fill lists that have no
reserved size.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from suites._flow.arguments import BOTH_WAYS, MATRIX, ROWS, VECTOR, real
from suites._flow.common import Tensor, ops, regression, repeat


def gradients(fn: Callable[[], Tensor], *sources: Any) -> Any:
    with tf.GradientTape() as tape:
        tape.watch(sources)
        y = fn()
        loss = tf.reduce_sum(tf.sin(y))
    return y, [tf.convert_to_tensor(g) for g in tape.gradient(loss, sources)]


def gradient_of_slice(index_type: tf.DType, rows: Tensor) -> Any:
    """The gradient pads by amounts that each vary, and whose sum does not."""

    def step(i: Tensor, y: Tensor) -> Tensor:
        start, size = tf.cast([i % 2, 0], index_type), tf.constant([1, -1], index_type)
        return tf.sin(y) * tf.slice(y, start, size)

    return gradients(lambda: repeat(3, step, rows), rows)


@regression(ROWS)
def while_gradient_of_slice_i32(rows: Tensor) -> Any:
    return gradient_of_slice(tf.int32, rows)


@regression(ROWS)
def while_gradient_of_slice_i64(rows: Tensor) -> Any:
    return gradient_of_slice(tf.int64, rows)


@regression(VECTOR, MATRIX, **BOTH_WAYS)
def cond_gradient(p: Tensor, x: Tensor, w: Tensor) -> Any:
    def inner() -> Tensor:
        return tf.cond(x[0] > 0, lambda: tf.exp(x) * x, lambda: tf.reduce_sum(w * x, 0))

    return gradients(lambda: tf.cond(p, lambda: tf.tanh(tf.linalg.matvec(w, x)), inner), x, w)


@regression(False, ROWS)
def cond_gradient_of_open_shapes(p: Tensor, x: Tensor) -> Any:
    """Each branch saves its own shapes, of one type and rank, in the same optionals."""
    x = ops.PlaceholderWithDefault(input=x, shape=[None, None])

    def flipped() -> Tensor:
        return tf.reduce_sum(tf.sin(tf.transpose(x) * x[:, 0]), 1) * x

    return gradients(lambda: tf.cond(p, lambda: tf.tanh(x * x[0]) + x[:1], flipped), x)


@regression(VECTOR, MATRIX)
def while_gradient(x: Tensor, w: Tensor) -> Any:
    return gradients(lambda: repeat(5, lambda i, y: tf.tanh(tf.linalg.matvec(w, y)), x), x, w)


@regression(VECTOR)
def while_gradient_through_cond(x: Tensor) -> Any:
    def step(i: Tensor, y: Tensor) -> Tensor:
        return tf.cond(tf.equal(i % 2, 0), lambda: tf.sin(y) * x, lambda: tf.concat([y, y], 0)[1:4])

    return gradients(lambda: repeat(4, step, x), x)


@regression(VECTOR)
def while_gradient_triangle(x: Tensor) -> Any:
    """The inner loop's trip count is the outer counter."""

    def step(i: Tensor, y: Tensor) -> Tensor:
        return repeat(i, lambda j, z: tf.sin(z) + z * x, y)

    return gradients(lambda: repeat(4, step, x), x)


@regression(ROWS)
def while_gradient_counting_down(rows: Tensor) -> Any:
    def forward() -> Tensor:
        start = (tf.shape(rows)[0] - 1, rows[0])
        return tf.while_loop(lambda i, _: i >= 0, lambda i, y: (i - 2, y * rows[i]), start)[1]

    return gradients(forward, rows)


@regression(VECTOR)
def while_gradient_stops_early(x: Tensor) -> Any:
    def forward() -> Tensor:
        return tf.while_loop(
            lambda i, y: (i < 9) & (tf.reduce_sum(y * y) < 9),
            lambda i, y: (i + 1, y * 1.5 + x),
            (0, x),
        )[1]

    return gradients(forward, x)


@regression(3, VECTOR)
def while_gradient_of_fed_count(n: Tensor, x: Tensor) -> Any:
    return gradients(lambda: repeat(n, lambda i, y: tf.sin(y) * x, x), x)


@regression(ROWS)
def while_gradient_of_kept_rows(rows: Tensor) -> Any:
    """Each trip leaves the gradient a shape that is known only at run time."""

    def step(i: Tensor, y: Tensor) -> Tensor:
        kept = y[: tf.math.count_nonzero(y[:, 0] > 0, dtype=tf.int32)]
        return tf.sin(y) + tf.reduce_sum(kept[1:] * kept[:-1], 0)

    return gradients(lambda: repeat(3, step, rows), rows)


@regression(real(5))
def while_gradient_of_shrinking_state(x: Tensor) -> Any:
    def forward() -> Tensor:
        shapes = (tf.TensorShape([]), tf.TensorShape([None]))
        return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y[1:] ** 2), (0, x), shapes)[
            1
        ]

    return gradients(forward, x)


@regression(ROWS)
def while_gradient_of_pad_by_counter(rows: Tensor) -> Any:
    """The body can't be lowered until the counter has a range, nor its lists sized before that."""

    def step(i: Tensor, y: Tensor) -> Tensor:
        return tf.ensure_shape(tf.tanh(tf.pad(y * rows, [[i, 0], [0, 0]])[: y.shape[0]]), y.shape)

    return gradients(lambda: repeat(3, step, rows), rows)


@regression(ROWS)
def while_gradient_of_growing_array(rows: Tensor) -> Any:
    def forward() -> Tensor:
        def step(i: Tensor, array: Any) -> Any:
            row = tf.sin(rows[i])
            return tf.cond(row[0] > 0, lambda: array.write(array.size(), row), lambda: array)

        array = tf.TensorArray(rows.dtype, 0, dynamic_size=True, element_shape=rows.shape[1:])
        return repeat(rows.shape[0], step, array.write(0, rows[0])).stack()

    return gradients(forward, rows)


@regression(ROWS)
def while_gradient_of_ragged_concat(rows: Tensor) -> Any:
    def forward() -> Tensor:
        array = tf.TensorArray(rows.dtype, 3, infer_shape=False, element_shape=[None, 3])
        return tf.sin(repeat(3, lambda i, a: a.write(i, rows[i:] * rows[i]), array).concat())

    return gradients(forward, rows)


@regression(ROWS)
def while_gradient_of_tile_by_counter(rows: Tensor) -> Any:
    def step(i: Tensor, y: Tensor) -> Tensor:
        return tf.tanh(y * tf.reduce_sum(tf.tile(rows, [i + 1, 1]), 0))

    return gradients(lambda: repeat(3, step, rows), rows)


@regression(VECTOR)
def while_second_derivative(x: Tensor) -> Any:
    return gradients(
        lambda: gradients(lambda: repeat(3, lambda i, y: tf.sin(y) * x, x), x)[1][0], x
    )


@regression(False, VECTOR)
def cond_second_derivative(p: Tensor, x: Tensor) -> Any:
    def forward() -> Tensor:
        return tf.cond(p, lambda: tf.sin(x) * x, lambda: tf.exp(x * x))

    return gradients(lambda: gradients(forward, x)[1][0], x)


@regression(ROWS, MATRIX)
def scan_and_map_gradient(rows: Tensor, w: Tensor) -> Any:
    def forward() -> Tensor:
        states = tf.scan(lambda a, b: tf.tanh(tf.linalg.matvec(w, a) + b), rows, tf.zeros(3))
        return tf.map_fn(lambda row: row * tf.reduce_mean(row), states)

    return gradients(forward, rows, w)
