"""While loops."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from suites._flow.arguments import MATRIX, ROWS, STATE, TRIPS, VECTOR, real, variable, whole
from suites._flow.common import (
    Tensor,
    Variable,
    as_float,
    program,
    regression,
    repeat,
    with_gradients,
)


@program(VECTOR, one_trip=1, **TRIPS)
def while_counted(n: Tensor, x: Tensor) -> Any:
    return repeat(n, lambda i, y: y * x + as_float(i), x)


@program(from_27=np.int64(27), from_1=np.int64(1))
def while_collatz(start: Tensor) -> Any:
    def step(n: Tensor, count: Tensor) -> Any:
        return tf.cond(tf.equal(n % 2, 0), lambda: n // 2, lambda: 3 * n + 1), count + 1

    return tf.while_loop(lambda n, _: n > 1, step, [start, 0])


@program(VECTOR, VECTOR, VECTOR)
def while_rotates_state(x: Tensor, y: Tensor, z: Tensor) -> Any:
    return repeat(4, lambda i, a, b, c: (b, c, a), x, y, z)


@program(real(2, dtype=np.float64), real(2, dtype=np.float16), real(0, 3))
def while_mixed_state(wide: Tensor, half: Tensor, empty: Tensor) -> Any:
    return repeat(3, lambda i, w, h, e, f: (tf.cos(w), -h, e + 1, ~f), wide, half, empty, True)


@program(VECTOR, capped=9, ends_first=2)
def while_maximum_iterations(n: Tensor, x: Tensor) -> Any:
    return repeat(n, lambda i, y: y + x, x, maximum_iterations=4)


@program(VECTOR, **TRIPS)
def while_nested_triangle(n: Tensor, x: Tensor) -> Any:
    return repeat(n, lambda i, y: repeat(i, lambda j, z: tf.sin(z) + x * as_float(i - j), y), x)


@program(VECTOR)
def while_three_deep(x: Tensor) -> Any:
    def inner(i: Tensor, y: Tensor) -> Tensor:
        return repeat(3, lambda j, z: repeat(2, lambda k, w: w / 2 + x * as_float(i + j * k), z), y)

    return repeat(2, inner, x)


@program(VECTOR)
def while_holds_case(x: Tensor) -> Any:
    def step(i: Tensor, y: Tensor) -> Tensor:
        return tf.switch_case(i % 3, [lambda: y + x, lambda: y * x, lambda: tf.cos(y)])

    return repeat(7, step, x)


@program(50)
def while_loop_in_condition(limit: Tensor) -> Any:
    return tf.while_loop(lambda n: repeat(n, lambda i, s: s + i, 0) < limit, lambda n: [n + 1], [1])


@program(ROWS)
def while_indexes_by_counter(rows: Tensor) -> Any:
    def step(i: Tensor, y: Tensor) -> Tensor:
        return y * rows[i] + tf.slice(rows, [i, 1], [2, 1])[1] + rows[-1 - i, 0]

    return repeat(4, step, rows[0])


@program(real(2, 6))
def while_captured_constants(x: Tensor) -> Any:
    shape, order = tf.shape(x) * [2, 1] // [1, 2], tf.constant([1, 0])

    def step(i: Tensor, y: Tensor) -> Tensor:
        return tf.reshape(tf.transpose(tf.reshape(y, shape), order), [2, 6]) + x

    return repeat(3, step, x)


@program(real(3, 4))
def while_carried_constant(x: Tensor) -> Any:
    """The axis is loop state that never changes, needed inside the loop and after it."""

    def step(i: Tensor, y: Tensor, axis: Tensor) -> Any:
        return tf.cumsum(y, axis) / 2, axis

    y, axis = repeat(3, step, x, tf.constant(1))
    return tf.reduce_sum(y, axis)


@program(VECTOR)
def while_constant_through_nesting(x: Tensor) -> Any:
    copies = tf.shape(x) - 1

    def step(j: Tensor, y: Tensor) -> Tensor:
        return tf.cond(j > 0, lambda: y + tf.reduce_sum(tf.tile(x, copies)), lambda: -y)

    return repeat(2, lambda i, y: repeat(2, step, y), x)


@program(VECTOR)
def while_state_starts_constant(x: Tensor) -> Any:
    """State that starts as a constant but changes must not be folded."""
    return repeat(3, lambda i, k, y: (k * 2, y + as_float(k)), tf.constant(1), x)


@program(STATE, STATE, **TRIPS)
def while_reads_one_writes_other(n: Tensor, v: Variable, w: Variable) -> Any:
    return repeat(n, lambda i, y: y + v.assign(v * w + 1), tf.zeros(3)), v.read_value()


@program(variable(whole(below=3)), STATE)
def while_condition_reads_variable(count: Variable, v: Variable) -> Any:
    def step(trips: Tensor) -> Any:
        count.assign_add(2)
        v.assign(tf.cos(v))
        return [trips + 1]

    return tf.while_loop(lambda _: count < 9, step, [0])


@program(variable(ROWS), VECTOR)
def while_scatters_into_variable(table: Variable, x: Tensor) -> Any:
    def step(i: Tensor, y: Tensor) -> Tensor:
        table.scatter_nd_add([[i + 1]], [table.sparse_read(i) * x])
        return y + table.sparse_read(i + 1)

    return repeat(4, step, x)


@program(STATE, VECTOR)
def while_nested_conditional_write(v: Variable, x: Tensor) -> Any:
    def step(j: Tensor, y: Tensor) -> Tensor:
        return tf.cond(tf.equal(j, 1), lambda: v.assign_add(y / 4) + 0, lambda: y * x + v)

    return repeat(2, lambda i, y: repeat(3, step, y), x)


@program(variable(MATRIX), ROWS)
def while_training_steps(w: Variable, rows: Tensor) -> Any:
    def step(i: Tensor, total: Tensor) -> Tensor:
        y, (gradient,) = with_gradients(lambda: tf.tanh(rows @ w), w)
        w.assign_sub(0.05 * gradient)
        return total + y

    return repeat(3, step, tf.zeros_like(rows))


@program()
def while_draws_afresh() -> Any:
    def step(i: Tensor, last: Tensor, changes: Tensor) -> Any:
        sample = tf.random.uniform([8])
        return sample, changes + tf.cast(tf.reduce_any(tf.not_equal(sample, last)), tf.int32)

    return repeat(5, step, -tf.ones(8), 0)[1]


@program(VECTOR, MATRIX, full=6, **TRIPS)
def while_gradient(n: Tensor, x: Tensor, w: Tensor) -> Any:
    def step(i: Tensor, y: Tensor) -> Tensor:
        return tf.tanh(tf.linalg.matvec(w, y))

    return with_gradients(lambda: repeat(n, step, x, maximum_iterations=6), x, w)


@program(STATE, VECTOR)
def while_gradient_of_variable(v: Variable, x: Tensor) -> Any:
    return with_gradients(lambda: repeat(3, lambda i, y: tf.sin(y * v), x, maximum_iterations=3), v)


@program(VECTOR)
def while_gradient_through_if(x: Tensor) -> Any:
    def step(i: Tensor, y: Tensor) -> Tensor:
        return tf.cond(i < 2, lambda: tf.sin(y) * x, lambda: tf.exp(y))

    return with_gradients(lambda: repeat(3, step, x, maximum_iterations=4), x)


@program(VECTOR)
def while_gradient_nested(x: Tensor) -> Any:
    def step(i: Tensor, y: Tensor) -> Tensor:
        return repeat(2, lambda j, z: tf.sin(z) + z * x, y, maximum_iterations=2)

    return with_gradients(lambda: repeat(3, step, x, maximum_iterations=3), x)


@regression(real(6))
def while_rebuilds_its_shape(x: Tensor) -> Any:
    """The shape is loop state that each trip computes anew, always to the same value."""

    def step(i: Tensor, y: Tensor, shape: Tensor) -> Any:
        return tf.reshape(tf.cumsum(tf.reshape(y, shape), 1), [6]), tf.reverse(shape, [0])[::-1]

    y, shape = repeat(3, step, x, tf.constant([2, 3]))
    return tf.reshape(y, shape)


@regression(real(5))
def while_state_shrinks(x: Tensor) -> Any:
    invariants = (tf.TensorShape([]), tf.TensorShape([None]))
    start = (tf.constant(0), x)
    return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y[1:] * 2), start, invariants)
