"""A compact notation for one-op cases, shared by ops_math.py and ops_array.py.

    cases.op("Sum_last_axis", f32("abc"), [-1], keep_dims=True)

The name up to the first underscore is the raw op. A `Feed` such as `f32("abc")` becomes a fed
input with random values; any other argument becomes a constant or an attribute.

A shape is a string with one character per dimension ("" is a scalar), or a tuple when a size needs
two digits. A digit is a fixed size. The letters a to e are five different sizes from 2 to 6, drawn
anew for each case and seed.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from cases import Writer

AttrValue: TypeAlias = tf.compat.v1.AttrValue
Shape = Sequence[str | int]
Tolerance = tuple[float, float]

EXACT: Tolerance = (0, 0)
GRADIENT: Tolerance = (2e-4, 2e-4)  # backward sums cancel, so they need more absolute slack
INF, NAN = float("inf"), float("nan")


class Dice:
    """The random state of one case."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.sizes: dict[Any, Any] = dict(
            zip("abcde", rng.permutation([2, 3, 4, 5, 6]), strict=True)
        )

    def shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(int(self.sizes.get(size, size)) for size in shape)


@dataclass(frozen=True)
class Feed:
    """An input whose value is drawn when its case is written."""

    draw: Callable[[Dice], Any]

    def map(self, change: Callable[[Any], Any]) -> Feed:
        return Feed(lambda dice: change(self.draw(dice)))


class Type:
    """Makes feeds and constants of one dtype. It prints as its short name."""

    def __init__(self, name: str, dtype: tf.DType) -> None:
        self.name, self.tf, self.np = name, dtype, dtype.as_numpy_dtype

    def __str__(self) -> str:
        return self.name

    def __call__(self, shape: Shape, low: float | None = None, high: float | None = None) -> Feed:
        """Uniform values. Integer bounds are inclusive; complex bounds apply to both parts."""
        reach = 20 if self.tf.is_integer else 2
        if low is None or high is None:
            low, high = (0, 2 * reach) if self.tf.is_unsigned else (-reach, reach)

        def draw(dice: Dice) -> Any:
            size = dice.shape(shape)
            if self.tf.is_bool:
                return dice.rng.random(size) < 0.5
            if self.tf.is_integer:
                return dice.rng.integers(int(low), int(high), size, self.np, endpoint=True)
            real, imaginary = dice.rng.uniform(low, high, (2, *size))
            return real + 1j * imaginary if self.tf.is_complex else real

        return Feed(draw).map(self.const)

    def const(self, values: Any) -> np.ndarray:
        """These values, as a constant of the graph."""
        return np.array(values, self.np)

    def of(self, values: Any) -> Feed:
        """These values, fed."""
        return Feed(lambda _: self.const(values))

    def wide(self, shape: Shape) -> Feed:
        """Integers from the whole range of the type; other types get their usual values."""
        return self(shape, self.tf.min, self.tf.max) if self.tf.is_integer else self(shape)

    def among(self, shape: Shape, values: Any) -> Feed:
        """Picks from `values`; a short list makes ties."""
        return Feed(lambda dice: dice.rng.choice(self.const(values), dice.shape(shape)))

    def distinct(self, shape: Shape, limit: int) -> Feed:
        """Whole numbers below `limit`, none of them twice."""
        feed = Feed(lambda dice: dice.rng.choice(limit, dice.shape(shape), replace=False))
        return feed.map(self.const)

    def nonzero(self, shape: Shape) -> Feed:
        """Divisors, of both signs where the type has them."""
        size = self(shape, 1, 7) if self.tf.is_integer else self(shape, 0.5, 3)
        sign = self.among(shape, [1] if self.tf.is_unsigned else [1, -1])
        return Feed(lambda dice: size.draw(dice) * sign.draw(dice))


f16, bf16 = Type("f16", tf.float16), Type("bf16", tf.bfloat16)
f32, f64 = Type("f32", tf.float32), Type("f64", tf.float64)
c64, c128 = Type("c64", tf.complex64), Type("c128", tf.complex128)
i8, i16 = Type("i8", tf.int8), Type("i16", tf.int16)
i32, i64 = Type("i32", tf.int32), Type("i64", tf.int64)
u8, u16 = Type("u8", tf.uint8), Type("u16", tf.uint16)
u32, u64 = Type("u32", tf.uint32), Type("u64", tf.uint64)
pred = Type("bool", tf.bool)


def raw(op: str, /, *args: Any, **attrs: Any) -> Any:
    """Calls `tf.raw_ops.<op>`, which on its own takes no positional arguments."""
    function = getattr(tf.raw_ops, op)
    return function(**inspect.signature(function).bind(*args, **attrs).arguments)


def internal(op: str, inputs: Sequence[tf.Tensor], **attrs: AttrValue) -> list[tf.Tensor]:
    """Adds an op that has no Python wrapper and whose outputs have the dtypes of its inputs."""
    graph = tf.compat.v1.get_default_graph()
    dtypes = [x.dtype for x in inputs]
    return list(graph.create_op(op, inputs, dtypes, name=op.lstrip("_"), attrs=attrs).outputs)


def hide_shape(x: tf.Tensor) -> tf.Tensor:
    """`x` with only its rank known while tracing, so shape arithmetic stays in the graph."""
    return raw("PlaceholderWithDefault", x, [None] * x.shape.rank)


class Cases:
    """Writes cases, by default with `tolerance` (None: the usual one for each dtype)."""

    def __init__(self, out: Writer, tolerance: Tolerance | None = None) -> None:
        self.out, self.tolerance = out, tolerance

    def function(self, name: str, fn: Callable[..., Any], *feeds: Feed, **case: Any) -> None:
        dice = Dice(self.out.rng(name))
        case["tolerance"] = case.get("tolerance") or self.tolerance
        self.out.function(name, fn, *(feed.draw(dice) for feed in feeds), **case)

    def op(self, name: str, *args: Any, **attrs: Any) -> None:
        """One raw op. `tolerance`, `oracle` and `tpu` describe the case, not the op."""
        case = {key: attrs.pop(key) for key in ("tolerance", "oracle", "tpu") if key in attrs}
        leaves = tf.nest.flatten((args, attrs))

        def apply(*tensors: tf.Tensor) -> Any:
            fed = iter(tensors)
            filled = [next(fed) if isinstance(leaf, Feed) else leaf for leaf in leaves]
            positional, named = tf.nest.pack_sequence_as((args, attrs), filled)
            return raw(name.split("_")[0], *positional, **named)

        self.function(name, apply, *(leaf for leaf in leaves if isinstance(leaf, Feed)), **case)

    def gradient(self, name: str, fn: Callable[..., Any], *feeds: Feed, **case: Any) -> None:
        """`fn` and its gradient for each non-integer feed, traced with unknown sizes."""

        def differentiate(*tensors: tf.Tensor) -> list[tf.Tensor]:
            inputs = [hide_shape(t) for t in tensors]
            sources = [x for x in inputs if x.dtype.is_floating or x.dtype.is_complex]
            with tf.GradientTape() as tape:
                tape.watch(sources)
                result = fn(*inputs)
            # An uneven upstream gradient shows elements that are routed to the wrong place.
            gradients = tape.gradient(result, sources, output_gradients=result + 1)
            return [result, *map(tf.convert_to_tensor, gradients)]

        self.function(name, differentiate, *feeds, **{"tolerance": GRADIENT, **case})
