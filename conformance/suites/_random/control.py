"""Rules for steps that hold other steps: branches, loops, lists and gradients. Also variables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from suites._random.program import REALS, Program, Tensor, Unfit, Value, read, rule

ops = tf.raw_ops


def body(p: Program, like: Value, *examples: Value) -> Callable[..., Tensor]:
    """A random function of values like `examples`. Its result has the type and shape of `like`."""
    parameters = [p.alias(example) for example in examples]
    with p.nested(*parameters) as steps:
        p.grow(p.number(1, 2))
        result = p.conformed(p.pool[-1], like.dtype, like.shape)

    def call(*arguments: Tensor) -> Tensor:
        p.run.values.update(zip(parameters, arguments))
        p.run.execute(steps)
        return p.run.values[result]

    return call


@rule()
def branches(p: Program) -> None:
    x = p.pick()
    calls = [body(p, x, x) for _ in range(p.choice([2, 2, 3]))]

    def choose(selector: Tensor, x: Tensor) -> Tensor:
        thunks = [lambda call=call: call(x) for call in calls]
        return tf.cond(selector, *thunks) if len(calls) == 2 else tf.switch_case(selector, thunks)

    p.add(choose, p.like(tf.bool if len(calls) == 2 else tf.int32, []), x, composite=True)


@rule()
def loop(p: Program) -> None:
    x, limit, most = p.pick(REALS), p.like(tf.int32, []), p.number(0, 3)
    call, is_static = body(p, x, limit, x), p.chance()

    def repeat(limit: Tensor, x: Tensor) -> Tensor:
        trips = most if is_static else limit % (most + 1)
        start = (tf.constant(0), x)
        return tf.while_loop(lambda i, _: i < trips, lambda i, x: (i + 1, call(i, x)), start)[1]

    p.add(repeat, limit, x, composite=True)


@rule()
def over_rows(p: Program) -> None:
    x = p.pick(REALS, 1)
    if x.shape[0] > 4:
        raise Unfit
    row = p.add(lambda x: x[0], x, pooled=False)
    call, function = body(p, row, row, row), p.choice([tf.scan, tf.foldl, tf.foldr])
    p.add(lambda x: function(lambda a, b: call(a, b) + a, x), x, ulps=2, composite=True)


@rule(2)
def gradient(p: Program) -> None:
    x = p.pick([tf.float32, tf.float32, tf.float64])
    call = body(p, x, x)

    def differentiate(x: Tensor) -> Tensor:
        x = tf.identity(x)
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(tf.sin(call(x)) * x)
        return tape.gradient(loss, x)

    p.add(differentiate, x, ulps=16, composite=True)


@rule(2)
def variable(p: Program) -> None:
    x = p.pick([tf.float32, tf.float64, tf.int32, tf.int64], 1)
    name, initial = f"variable{len(p.variables)}", p.array(x.dtype, x.shape)
    p.variables[name] = initial
    rows, half = [p.number(0, x.shape[0] - 1) for _ in range(x.shape[0])], initial.dtype.type(0.5)
    kinds: list[Callable[[Tensor, Tensor], Any]] = [
        lambda v, x: ops.AssignVariableOp(resource=v, value=x),
        lambda v, x: ops.AssignAddVariableOp(resource=v, value=x),
        lambda v, x: ops.AssignSubVariableOp(resource=v, value=x),
        lambda v, x: ops.ResourceScatterAdd(resource=v, indices=rows, updates=x),
        lambda v, x: ops.ResourceScatterMax(resource=v, indices=rows, updates=x),
        lambda v, x: ops.ResourceApplyGradientDescent(var=v, alpha=half, delta=x),
    ]
    updates = [p.choice(kinds) for _ in range(p.number(1, 2))]

    def update(x: Tensor) -> Tensor:
        handle, reads = p.handle(name), []
        for change in updates:
            reads.append(read(handle, initial))
            change(handle, x)
        return tf.add_n([*reads, read(handle, initial)])

    p.add(update, x, ulps=3, composite=True)
