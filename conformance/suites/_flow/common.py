"""What the programs of the flow suite share: the list of them, and pieces to build them from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import tensorflow as tf
from tensorflow.python.ops.control_flow_ops import XLAControlFlowContext

ops, v1 = tf.raw_ops, tf.compat.v1
Tensor: TypeAlias = tf.Tensor
Variable: TypeAlias = tf.Variable
Body = Callable[..., Any]


PROGRAMS: list[tuple[str, Body, Sequence[Any]]] = []
REGRESSIONS: set[Body] = set()


def program(*arguments: Any, **variants: Any) -> Callable[[Body], Body]:
    """Registers a program. A variant gives its leading argument, or a tuple of several."""

    def register(body: Body) -> Body:
        for variant, lead in (variants or {"": ()}).items():
            lead = lead if isinstance(lead, tuple) else (lead,)
            PROGRAMS.append((f"{body.__name__}_{variant}".rstrip("_"), body, (*lead, *arguments)))
        return body

    return register


def regression(*arguments: Any, **variants: Any) -> Callable[[Body], Body]:
    """As `program`, for regression cases. Their values come from the plain kernels alone."""

    def register(body: Body) -> Body:
        REGRESSIONS.add(body)
        return program(*arguments, **variants)(body)

    return register


@contextmanager
def built_for_xla() -> Iterator[None]:
    """Builds gradients as under jit_compile: with bounded stacks and without Optional* ops."""
    context = XLAControlFlowContext()
    context.Enter()
    try:
        yield
    finally:
        context.Exit()


def with_gradients(fn: Callable[[], Tensor], *sources: Any) -> Any:
    with built_for_xla():
        with tf.GradientTape() as tape:
            tape.watch(sources)
            y = fn()
            loss = tf.reduce_sum(tf.sin(y))
        return y, [tf.convert_to_tensor(g) for g in tape.gradient(loss, sources)]


def repeat(count: Any, step: Body, *state: Any, **options: Any) -> Any:
    """A loop of `state = step(i, *state)` for i below `count`; returns the final state."""

    def body(i: Tensor, *values: Any) -> list[Any]:
        result = step(i, *values)
        return [i + 1, *(result if isinstance(result, tuple) else (result,))]

    final = tf.while_loop(lambda i, *_: i < count, body, [0, *state], **options)[1:]
    return final[0] if len(final) == 1 else final


def as_float(value: Tensor) -> Tensor:
    return tf.cast(value, tf.float32)


def function(body: Body) -> Any:
    return tf.function(body, autograph=False)
