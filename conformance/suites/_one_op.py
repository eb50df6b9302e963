"""The notation for cases of one op, or of a few.

    case("Sum_last_axis", f32("abc"), [-1], keep_dims=True)
    case("Softmax_rank1_f64", logits=fp("7"))
    case("Slice_twice", lambda x: x[1:][1:], i32("6"))

The name up to the first underscore is the raw op, unless a function follows the name. A `Feed` such
as `f32("abc")` becomes a fed input with random values; any other argument becomes a constant or an
attribute. The type `fp` is the one that ends the name (f16, bf16, f64, c64 or c128), or else f32.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from cases import Writer
from suites._feeds import FLOATS, Dice, Feed, f32

AttrValue: TypeAlias = tf.compat.v1.AttrValue
Tensor: TypeAlias = tf.Tensor
Case = Callable[..., None]  # `record`, with its writer given.
Tolerance = tuple[float, float]

ops = tf.raw_ops
EXACT: Tolerance = (0, 0)
GRADIENT: Tolerance = (2e-4, 2e-4)  # backward sums cancel, so they need more absolute slack
INF, NAN = float("inf"), float("nan")
# The keywords that describe a case, and so are not operands.
CHECKS = ("tolerance", "oracle", "tpu", "moments", "regression")


def raw(op: str, /, *args: Any, **attrs: Any) -> Any:
    """Calls a raw or an Xla op, which on its own takes no positional arguments."""
    function = getattr(tf.raw_ops, op, None) or getattr(gen_xla_ops, op)
    return function(**inspect.signature(function).bind(*args, **attrs).arguments)


def internal(op: str, inputs: Sequence[Tensor], **attrs: AttrValue) -> list[Tensor]:
    """Adds an op that has no Python wrapper and whose outputs have the dtypes of its inputs."""
    graph = tf.compat.v1.get_default_graph()
    dtypes = [x.dtype for x in inputs]
    return list(graph.create_op(op, inputs, dtypes, name=op.lstrip("_"), attrs=attrs).outputs)


def hide_shape(x: Tensor) -> Tensor:
    """`x` with only its rank known while tracing, so shape arithmetic stays in the graph."""
    return raw("PlaceholderWithDefault", x, [None] * x.shape.rank)


def record(out: Writer, name: str, /, *args: Any, **operands: Any) -> None:
    """Writes one case. The function can also be given as `build`."""
    checks = {key: operands.pop(key) for key in CHECKS if key in operands}
    build = operands.pop("build", None) or partial(raw, name.split("_")[0])
    if args and callable(args[0]):
        build, args = args[0], args[1:]
    dice = Dice(out.rng(name), FLOATS.get(name.split("_")[-1], f32))
    leaves = tf.nest.flatten((args, operands))
    values = {at: leaf.draw(dice) for at, leaf in enumerate(leaves) if isinstance(leaf, Feed)}
    variables = {at: tf.Variable(values.pop(at)) for at in [*values] if leaves[at].is_variable}

    def graph(*tensors: Tensor) -> Any:
        fed = dict(zip(values, tensors)) | {at: v.handle for at, v in variables.items()}
        filled = [fed.get(at, leaf) for at, leaf in enumerate(leaves)]
        positional, named = tf.nest.pack_sequence_as((args, operands), filled)
        result = build(*positional, **named)
        if isinstance(result, tf.Operation):  # An update has no output: fetch what it wrote.
            with tf.control_dependencies([result]):
                return [v.read_value() for v in variables.values()]
        return result

    out.function(name, graph, *values.values(), variables=list(variables.values()), **checks)


def regressions(out: Writer, **checks: Any) -> Case:
    """Records regression cases, whose values come from TensorFlow's plain kernels alone."""
    return partial(record, out, **{"oracle": "kernels", "regression": True, **checks})


def record_gradient(
    case: Case, name: str, fn: Callable[..., Any], *feeds: Feed, **checks: Any
) -> None:
    """`fn` and its gradient for each non-integer feed, traced with unknown sizes."""

    def differentiate(*tensors: Tensor) -> list[Tensor]:
        inputs = [hide_shape(t) for t in tensors]
        sources = [x for x in inputs if x.dtype.is_floating or x.dtype.is_complex]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            result = fn(*inputs)
        # An uneven upstream gradient shows elements that are routed to the wrong place.
        gradients = tape.gradient(result, sources, output_gradients=result + 1)
        return [result, *map(tf.convert_to_tensor, gradients)]

    case(name, differentiate, *feeds, **{"tolerance": GRADIENT, **checks})


def record_refusal(out: Writer, name: str, words: list[str], fn: Callable[[Tensor], Any]) -> None:
    """A regression case: `fn` of a vector is refused, with a message that has `words`."""
    traced = tf.function(fn, autograph=False).get_concrete_function(tf.TensorSpec([3]))
    fetches = [traced.outputs[-1].name]
    out.graph(name, traced.graph.as_graph_def(), fetches, error=words, regression=True)
