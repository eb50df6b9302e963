"""Function calls."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from suites._flow.arguments import STATE, VECTOR, real
from suites._flow.common import (
    Tensor,
    Variable,
    function,
    ops,
    program,
    regression,
    repeat,
    with_gradients,
)


@program(VECTOR, VECTOR)
def call_nested(x: Tensor, y: Tensor) -> Any:
    inner = function(lambda a, b: (a - b, b, tf.constant(7)))
    middle = function(lambda a: inner(inner(a, y)[0], a))
    return function(lambda a: (middle(a * 2), middle(y)))(x)


@program(real(2, 3), real(4, 5))
def call_one_function_two_shapes(x: Tensor, y: Tensor) -> Any:
    spec = tf.TensorSpec([None, None])
    flip = function(lambda a: tf.reshape(a, [tf.shape(a)[1], -1])).get_concrete_function(spec)
    return flip(x), flip(y)


@program(real(2, 3, 4))
def call_one_function_two_constants(x: Tensor) -> Any:
    total = function(lambda a, axis: tf.reduce_sum(a, axis))
    return total(x, tf.constant(0)), total(x, tf.constant(2))


@program(real(2, 6))
def call_returns_constant(x: Tensor) -> Any:
    y, shape = function(lambda a: (a * 2, tf.shape(a)[::-1]))(x)
    return tf.reshape(y, shape)


@program(STATE, VECTOR)
def call_writes_twice(v: Variable, x: Tensor) -> Any:
    bump = function(lambda a: v.assign(v * 2 + a) + 0)
    return function(lambda a: bump(bump(a)))(x), v.read_value()


@program(STATE, VECTOR)
def call_without_outputs(v: Variable, x: Tensor) -> Any:
    def subtract(a: Tensor) -> None:
        v.assign_sub(a)

    function(subtract)(x)
    return v * 2


@program(STATE, STATE)
def call_takes_handles(v: Variable, w: Variable) -> Any:
    def halve_into(target: Tensor, source: Tensor) -> None:
        value = ops.ReadVariableOp(resource=source, dtype=tf.float32) / 2
        ops.AssignAddVariableOp(resource=target, value=value)

    call = function(halve_into)
    call(v.handle, w.handle)
    call(w.handle, v.handle)
    return v * w


@program(VECTOR)
def call_inside_loop_and_branch(x: Tensor) -> Any:
    squash = function(lambda a: tf.tanh(a) + x)
    return repeat(3, lambda i, y: tf.cond(i > 0, lambda: squash(y), lambda: -squash(-y)), x)


@program(VECTOR, STATE)
def call_gradient(x: Tensor, v: Variable) -> Any:
    layer = function(lambda a: tf.tanh(a * v))
    return with_gradients(lambda: layer(layer(x)), x, v)


@program(VECTOR, VECTOR, VECTOR)
def call_symbolic_gradient(x: Tensor, y: Tensor, dz: Tensor) -> Any:
    product = function(lambda a, b: tf.sin(a) * b).get_concrete_function(x, y)
    product.add_to_graph()
    return ops.SymbolicGradient(input=[x, y, dz], Tout=[tf.float32] * 2, f=product)


@regression(VECTOR)
def passthroughs(x: Tensor) -> Any:
    same = ops.DebugGradientIdentity(input=ops.DeepCopy(x=x))
    return ops.CheckNumericsV2(tensor=ops.GuaranteeConst(input=same), message="finite")
