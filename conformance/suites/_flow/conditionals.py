"""If and Case."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from suites._flow.arguments import BOTH_WAYS, MATRIX, STATE, VECTOR, real, whole
from suites._flow.common import Tensor, Variable, ops, program, regression, repeat, with_gradients


@program(VECTOR, VECTOR, **BOTH_WAYS)
def if_different_captures(p: Tensor, x: Tensor, y: Tensor) -> Any:
    return tf.cond(p, lambda: tf.sin(x), lambda: y * y)


@program(VECTOR, whole(2, below=9, dtype=np.int64), **BOTH_WAYS)
def if_mixed_outputs(p: Tensor, x: Tensor, n: Tensor) -> Any:
    half = tf.cast(x, tf.float16)
    return tf.cond(p, lambda: (x, x, n + 1, x > 0, half), lambda: (-x, x, n, x < 0, half * 2))


@program(**BOTH_WAYS)
def if_no_operands(p: Tensor) -> Any:
    return tf.cond(p, lambda: tf.constant([1.0, 2.0]), lambda: tf.constant([3.0, 4.0]))


@program(VECTOR, tt=(True, True), tf=(True, False), ft=(False, True), ff=(False, False))
def if_nested(p: Tensor, q: Tensor, x: Tensor) -> Any:
    return tf.cond(
        p,
        lambda: tf.cond(q, lambda: x + 1, lambda: x * 2),
        lambda: tf.cond(q, lambda: tf.exp(x), lambda: -x),
    )


@program(
    VECTOR,
    nonzero_int=-2,
    zero_float=0.0,
    vector_of_false=np.zeros(2, bool),
    empty=np.zeros(0, np.float32),
)
def if_to_bool(p: Tensor, x: Tensor) -> Any:
    return tf.cond(ops.ToBool(input=p), lambda: x + 1, lambda: x - 1)


@program(real(2, 3))
def if_constant_predicate(x: Tensor) -> Any:
    return tf.cond(tf.size(x) > tf.constant(4), lambda: x * x, lambda: -x)


@program(real(2, 3), **BOTH_WAYS)
def if_branches_differ_in_size(p: Tensor, x: Tensor) -> Any:
    return tf.cond(p, lambda: x[:, :2], lambda: -x)


@program(real(2, 6), **BOTH_WAYS)
def if_captured_constant_shape(p: Tensor, x: Tensor) -> Any:
    shape, axis = tf.reverse(tf.shape(x), [0]), tf.constant(1)
    return tf.cond(
        p,
        lambda: tf.reduce_sum(tf.reshape(x, shape), axis),
        lambda: tf.reduce_max(tf.fill(shape, x[0, 0]), axis),
    )


@program(STATE, VECTOR, **BOTH_WAYS)
def if_one_branch_writes(p: Tensor, v: Variable, x: Tensor) -> Any:
    return tf.cond(p, lambda: v.assign_add(x) * 2, lambda: x), v.read_value()


@program(STATE, STATE, **BOTH_WAYS)
def if_branches_write_different_variables(p: Tensor, v: Variable, w: Variable) -> Any:
    tf.cond(p, lambda: v.assign(w * 2, read_value=False), lambda: w.assign(-v, read_value=False))
    return v - w


@program(STATE, VECTOR, inner=(True, False), skipped=(False, False))
def if_nested_write(p: Tensor, q: Tensor, v: Variable, x: Tensor) -> Any:
    v.assign(v * 3)
    return tf.cond(p, lambda: tf.cond(q, lambda: v + x, lambda: v.assign_sub(x) + 1), lambda: x)


@program(VECTOR, **BOTH_WAYS)
def if_holds_loop(p: Tensor, x: Tensor) -> Any:
    return tf.cond(p, lambda: repeat(3, lambda i, y: tf.cos(y) + x, x), lambda: x)


@program(VECTOR)
def if_untaken_branch_never_ends(x: Tensor) -> Any:
    def endless() -> Tensor:
        return tf.while_loop(lambda y: y[0] < 5, lambda y: [tf.sin(y)], [x])[0]

    return tf.cond(x[0] > 2, endless, lambda: -x)


@program(VECTOR, MATRIX, **BOTH_WAYS)
def if_gradient(p: Tensor, x: Tensor, w: Tensor) -> Any:
    return with_gradients(
        lambda: tf.cond(p, lambda: tf.tanh(tf.linalg.matvec(w, x)) * x, lambda: tf.exp(x * x)), x, w
    )


@program(STATE, VECTOR, **BOTH_WAYS)
def if_gradient_of_variable(p: Tensor, v: Variable, x: Tensor) -> Any:
    return with_gradients(lambda: tf.cond(p, lambda: tf.sin(v * x), lambda: v + x * x), v, x)


@program(VECTOR, VECTOR, first=0, middle=1, last=2, too_large=7, negative=-1)
def case_index(index: Tensor, x: Tensor, y: Tensor) -> Any:
    return tf.switch_case(index, [lambda: (x + y, x), lambda: (y, y * 2), lambda: (-x, x * y)])


@program(STATE, STATE, reads=0, writes_one=1, writes_both=2)
def case_variables(index: Tensor, v: Variable, w: Variable) -> Any:
    branches = [lambda: v * w, lambda: w.assign_add(v) + 0, lambda: v.assign(w) + w.assign(-w)]
    return tf.switch_case(index, branches), v + w


@program(VECTOR, first=0, last=2)
def case_gradient(index: Tensor, x: Tensor) -> Any:
    branches = [lambda: tf.exp(x) * x, lambda: x, lambda: tf.tanh(x * x)]
    return with_gradients(lambda: tf.switch_case(index, branches), x)


@program(real(2, 3))
def case_constant_index_picks_shape(x: Tensor) -> Any:
    return tf.switch_case(tf.rank(x) - 1, [lambda: x, lambda: x[:, :2], lambda: x[:1]])


@program(VECTOR)
def case_device_index_falls_back(x: Tensor) -> Any:
    return tf.switch_case(ops.DeviceIndex(device_names=["GPU"]), [lambda: x + 1, lambda: -x])


@regression(True, VECTOR)
def optional_chosen_at_run_time(p: Tensor, x: Tensor) -> Any:
    def wrap(value: Tensor) -> Tensor:
        return ops.OptionalFromValue(components=[value])

    full = tf.cond(p, lambda: wrap(x[:2]), lambda: wrap(-x))
    maybe = tf.cond(p, ops.OptionalNone, lambda: wrap(x))
    value = ops.OptionalGetValue(optional=full, output_types=[x.dtype], output_shapes=[[None]])
    return value, ops.OptionalHasValue(optional=maybe)
