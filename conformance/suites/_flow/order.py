"""The order of reads and writes."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from suites._flow.arguments import ROWS, STATE, VECTOR, variable
from suites._flow.common import Tensor, Variable, ops, program, repeat


@program(STATE, VECTOR)
def order_reads_around_writes(v: Variable, x: Tensor) -> Any:
    first = v.read_value()
    v.assign(x)
    second = v.read_value()
    v.assign_add(first)
    return first, second, v.read_value()


@program(STATE, STATE)
def order_swap(v: Variable, w: Variable) -> Any:
    old_v, old_w = v.read_value(), w.read_value()
    v.assign(old_w)
    w.assign(old_v)
    return old_v - old_w


@program(STATE, VECTOR)
def order_write_feeds_no_output(v: Variable, x: Tensor) -> Any:
    v.assign(x * 2)
    v.assign_sub(x * x)
    return x + 1


@program(STATE, VECTOR)
def order_across_loop_and_branch(v: Variable, x: Tensor) -> Any:
    before = v.read_value()
    repeat(2, lambda i, y: v.assign(v * 2 + y) + 0, x)
    between = v.read_value()
    tf.cond(x[0] < 2, lambda: v.assign(-v) + 0, lambda: x)
    return before, between, v.read_value()


@program(variable(ROWS), VECTOR)
def order_gather_scatter_apply(table: Variable, x: Tensor) -> Any:
    before = table.sparse_read([1, 2])
    table.scatter_nd_update([[1]], [x])
    ops.ResourceApplyGradientDescent(var=table.handle, alpha=0.5, delta=table * table)
    table[2].assign(before[0])
    return before, table.sparse_read([1, 2])


@program(VECTOR)
def order_after_assertion_that_holds(x: Tensor) -> Any:
    """The assertion is an If around an Assert, with string constants for its message."""
    with tf.control_dependencies([tf.debugging.assert_less(x, 2.0, message="too large")]):
        return x + 1
