"""TensorFlow 1 graphs: Switch, Merge, Enter, Exit, NextIteration, TensorArrayV3 and StackV2."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from suites._flow.arguments import BOTH_WAYS, MATRIX, ROWS, STATE, TRIPS, VECTOR, real
from suites._flow.common import Tensor, as_float, built_for_xla, ops, program, regression, repeat


def v1_gradients(fn: Callable[[], Tensor], *sources: Tensor) -> Any:
    with built_for_xla():
        y = fn()
        return y, [tf.convert_to_tensor(g) for g in tf.gradients(tf.sin(y), sources)]


def read(handle: Tensor, *after: Any) -> Tensor:
    with tf.control_dependencies(after):
        return ops.ReadVariableOp(resource=handle, dtype=tf.float32)


@program(VECTOR, VECTOR, **BOTH_WAYS)
def v1_cond(p: Tensor, x: Tensor, y: Tensor) -> Any:
    return tf.cond(p, lambda: (x + y, x, tf.constant(1)), lambda: (tf.sin(y), y, tf.constant(2)))


@program(VECTOR, **BOTH_WAYS)
def v1_bare_switch_and_merge(p: Tensor, x: Tensor) -> Any:
    when_false, when_true = ops.Switch(data=x, pred=p)
    return ops.Merge(inputs=[when_true * 2, when_false - 1])[0]


@program(VECTOR, **BOTH_WAYS)
def v1_conds_share_predicate(p: Tensor, x: Tensor) -> Any:
    y = tf.cond(p, lambda: x * 2, lambda: x + 1) * x
    return tf.cond(p, lambda: tf.cond(p, lambda: y - x, lambda: x), lambda: y * y)


@program(STATE, VECTOR, **BOTH_WAYS)
def v1_cond_writes_variable(p: Tensor, v: Tensor, x: Tensor) -> Any:
    y = tf.cond(p, lambda: read(v, ops.AssignAddVariableOp(resource=v, value=x)), lambda: -x)
    return y, read(v, y)


@program(VECTOR, VECTOR, **BOTH_WAYS)
def v1_cond_gradient(p: Tensor, x: Tensor, y: Tensor) -> Any:
    return tf.gradients(tf.cond(p, lambda: tf.tanh(x * y), lambda: tf.exp(x)), [x, y])


@program(STATE, VECTOR, **TRIPS)
def v1_while_writes_variable(n: Tensor, v: Tensor, x: Tensor) -> Any:
    def step(i: Tensor, y: Tensor) -> Tensor:
        return read(v, ops.AssignVariableOp(resource=v, value=read(v, y) * x + y))

    y = repeat(n, step, x, parallel_iterations=1)
    return y, read(v, y)


@program(VECTOR)
def v1_while_unused_state(x: Tensor) -> Any:
    return repeat(3, lambda i, a, b, c: (a + b, b * x, tf.exp(c)), x, x, x)[0]


@program(VECTOR)
def v1_while_in_sequence(x: Tensor) -> Any:
    y = repeat(3, lambda i, a: a * x + 1, x)
    return repeat(2, lambda i, a: tf.sin(a) - y, y)


@program(VECTOR, MATRIX, **TRIPS)
def v1_while_gradient(n: Tensor, x: Tensor, w: Tensor) -> Any:
    def step(i: Tensor, y: Tensor) -> Tensor:
        return tf.tanh(tf.linalg.matvec(w, y))

    return v1_gradients(lambda: repeat(n, step, x, maximum_iterations=6), x, w)


@program(ROWS, VECTOR)
def v1_scan_gradient(rows: Tensor, x: Tensor) -> Any:
    return v1_gradients(lambda: tf.scan(lambda a, b: tf.tanh(a * x + b), rows, x), rows, x)


@program(real(4, 2, 3), np.array([2, 0, 3, 1], np.int32))
def v1_tensor_array_scatter_gather(x: Tensor, order: Tensor) -> Any:
    array = tf.TensorArray(tf.float32, 4, clear_after_read=False).scatter(order, x)
    size = ops.TensorArraySizeV3(handle=array.handle, flow_in=array.flow)
    return array.gather([3, 3, 1]), array.read(order[2]), array.concat(), size


@program(real(6, 2))
def v1_tensor_array_split_and_close(x: Tensor) -> Any:
    array = tf.TensorArray(tf.float32, 3).split(x, [2, 2, 2])
    y = array.read(1)
    with tf.control_dependencies([y]), tf.control_dependencies([array.close()]):
        return y + 1


@program(ROWS)
def v1_tensor_array_gradient_sums_reads(rows: Tensor) -> Any:
    def reread() -> Tensor:
        array = tf.TensorArray(tf.float32, 5, clear_after_read=False).unstack(rows)
        return array.read(1) * array.read(3) + array.read(1)

    return v1_gradients(reread, rows)


@program(VECTOR, VECTOR)
def v1_stack(x: Tensor, y: Tensor) -> Any:
    stack = ops.StackV2(max_size=3, elem_type=tf.float32)
    pop = partial(ops.StackPopV2, handle=stack, elem_type=tf.float32)
    push = partial(ops.StackPushV2, handle=stack)
    results: list[Any] = []
    for action in (
        partial(push, elem=x),
        partial(push, elem=y),
        pop,
        partial(push, elem=x * y),
        pop,
        pop,
        partial(ops.StackCloseV2, handle=stack),
    ):
        with tf.control_dependencies(results[-1:]):
            results.append(action())
    with tf.control_dependencies([results.pop()]):
        return tf.stack(results)


@program(STATE, VECTOR)
def v1_control_edges_order_writes(v: Tensor, x: Tensor) -> Any:
    before = read(v)
    with tf.control_dependencies([before]):
        between = read(v, ops.AssignVariableOp(resource=v, value=x))
    with tf.control_dependencies([tf.group(between)]):
        after = read(v, tf.group(ops.AssignSubVariableOp(resource=v, value=before)))
    return before, between, after


@program(STATE, VECTOR)
def v1_unfetched_write_does_not_run(v: Tensor, x: Tensor) -> Any:
    ops.AssignVariableOp(resource=v, value=x)
    return read(v) + x


@program(VECTOR)
def v1_control_trigger(x: Tensor) -> Any:
    with tf.control_dependencies([x * 2]):
        trigger = ops.ControlTrigger()
    with tf.control_dependencies([trigger]):
        return x + 1


def plain_gradients(y: Tensor, *sources: Tensor) -> Any:
    """As a session builds them, with stacks that have no bound."""
    return y, [tf.convert_to_tensor(g) for g in tf.gradients(tf.sin(y), sources)]


@regression(VECTOR, **{"then": (True, False), "else": (False, True)})
def v1_nested_cond_gradient(p: Tensor, q: Tensor, x: Tensor) -> Any:
    def inner() -> Tensor:
        return tf.cond(q, lambda: tf.exp(x) * x, lambda: tf.tanh(x))

    y = tf.cond(p, inner, lambda: x * x)
    return plain_gradients(tf.cond(p, lambda: tf.sin(y) * x, lambda: y + 1), x)


@regression(True, VECTOR)
def v1_random_branch_runs_once(p: Tensor, x: Tensor) -> Any:
    """The gradient must see the mask that the forward branch drew."""
    y = tf.cond(p, lambda: x * tf.random.uniform([3], 1, 2), lambda: x)
    return y - x * tf.gradients(y, x)[0]


@regression(VECTOR)
def v1_while_gradient_through_cond(x: Tensor) -> Any:
    def step(i: Tensor, y: Tensor) -> Tensor:
        return tf.cond(i < 2, lambda: tf.sin(y) * x, lambda: tf.exp(y))

    return plain_gradients(repeat(4, step, x), x)


@regression(VECTOR)
def v1_nested_while_gradient(x: Tensor) -> Any:
    return plain_gradients(
        repeat(3, lambda i, y: repeat(2, lambda j, z: tf.sin(z) + z * x, y), x), x
    )


@regression(True, VECTOR)
def v1_loop_in_cond_gradient(p: Tensor, x: Tensor) -> Any:
    return plain_gradients(
        tf.cond(p, lambda: repeat(3, lambda i, y: tf.cos(y) * x, x), lambda: x), x
    )


@regression(ROWS, VECTOR)
def v1_map_gradient(rows: Tensor, x: Tensor) -> Any:
    return plain_gradients(tf.map_fn(lambda row: tf.tanh(row * x), rows), rows, x)


@regression(VECTOR)
def v1_growing_array(x: Tensor) -> Any:
    empty = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    return repeat(4, lambda i, a: a.write(i, x * as_float(i)), empty).stack()


@regression(ROWS)
def v1_array_split_unevenly(rows: Tensor) -> Any:
    array = tf.TensorArray(rows.dtype, 3, infer_shape=False, clear_after_read=False)
    pieces = array.split(rows, [1, 0, rows.shape[0] - 1])
    return [pieces.read(i) for i in range(3)], plain_gradients(
        pieces.read(2) * pieces.read(0), rows
    )


@regression(2, ROWS)
def v1_array_split_at_run_time(n: Tensor, rows: Tensor) -> Any:
    array = tf.TensorArray(rows.dtype, 0, dynamic_size=True, infer_shape=False)
    pieces = array.split(rows, [n, rows.shape[0] - n])
    return tf.reduce_sum(pieces.read(0), 0), tf.reduce_max(pieces.read(1), 0), pieces.size()


@regression(ROWS)
def v1_ragged_concat_gradient(rows: Tensor) -> Any:
    array = tf.TensorArray(rows.dtype, 2, infer_shape=False)
    return plain_gradients(array.write(0, rows[:1] * 2).write(1, rows * rows).concat(), rows)


@regression(VECTOR, middle=2, low=0)
def v1_case_and_value_index(n: Tensor, x: Tensor) -> Any:
    chosen = tf.case([(n < 1, lambda: x + 1), (n < 3, lambda: x * 2)], lambda: -x)
    is_high = n > 1
    low, high = ops.Switch(data=x, pred=is_high)
    negative, other = ops.Switch(data=low, pred=ops.Switch(data=n >= 0, pred=is_high)[0])
    return chosen, ops.Merge(inputs=[negative, high * 3, other - 1])


@regression(STATE, VECTOR)
def v1_conditional_write_in_loop(v: Tensor, x: Tensor) -> Any:
    def step(i: Tensor, y: Tensor) -> Tensor:
        return tf.cond(
            i > 0, lambda: read(v, ops.AssignAddVariableOp(resource=v, value=y)), lambda: y
        )

    y = repeat(3, step, x, parallel_iterations=1)
    return y, read(v, y)
