"""Cases of one op, whose operands are given by keyword.

A case is named `<Op>_<variant>`. A variant that ends in f16, bf16, f64, c64 or c128 has that type.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from cases import Writer

ops = tf.raw_ops
TYPES = {
    "f16": np.float16,
    "bf16": tf.bfloat16.as_numpy_dtype,
    "f64": np.float64,
    "c64": np.complex64,
    "c128": np.complex128,
}
Case = Callable[..., None]


@dataclass(frozen=True)
class Feed:
    """An operand given at run time. Every other operand is a constant or an attribute."""

    draw: Callable[..., Any]  # From a random generator.
    dtype: Any = None  # None: the type of the case
    is_variable: bool = False

    def drawn(self, rng: np.random.Generator, dtype: np.dtype) -> Any:
        return self.draw(rng)


class Noisy(Feed):
    """Drawn from a function of a shape: uniform noise in (-1, 1), complex if the feed is."""

    def drawn(self, rng: np.random.Generator, dtype: np.dtype) -> Any:
        def uniform(*shape: int) -> np.ndarray:
            real, imaginary = rng.uniform(-1, 1, (2, *shape))
            return real + 1j * imaginary if dtype.kind == "c" else real

        return self.draw(uniform)


def real(*shape: int, low: float = -1, high: float = 1, dtype: Any = None) -> Feed:
    return Feed(lambda rng: rng.uniform(low, high, shape), dtype)


def grid(*shape: int, step: float = 0.25, reach: int = 4, dtype: Any = None) -> Feed:
    """Multiples of `step`: exact in every float type, and full of ties."""
    return Feed(lambda rng: rng.integers(-reach, reach + 1, shape) * step, dtype)


def whole(*shape: int, low: int = 0, high: int, dtype: Any = np.int32) -> Feed:
    drawn_as = dtype if dtype and np.dtype(dtype).kind in "iu" else np.int64
    return Feed(lambda rng: rng.integers(low, high, shape, drawn_as), dtype)


def noise(*shape: int, dtype: Any = None) -> Feed:
    return Noisy(lambda uniform: uniform(*shape), dtype)


def rounded(*shape: int, reach: int, dtype: Any = None) -> Feed:
    return Noisy(lambda uniform: np.rint(uniform(*shape) * reach), dtype)


def given(values: Any, dtype: Any = None) -> Feed:
    return Feed(lambda _: np.asarray(values, dtype), dtype)


def variable(feed: Feed) -> Feed:
    """The operand is the handle of a variable that starts with the value of `feed`."""
    return replace(feed, is_variable=True)


def op_named(name: str) -> Callable[..., Any]:
    return getattr(tf.raw_ops, name, None) or getattr(gen_xla_ops, name)


def record(
    out: Writer,
    name: str,
    build: Callable[..., Any] | None = None,
    *,
    oracle: str = "both",
    tolerance: tuple[float, float] | None = None,
    moments: bool = False,
    tpu: bool = True,
    **operands: Any,
) -> None:
    """Records `build(**operands)`; by default `build` is the op that `name` starts with."""
    build = build or op_named(name.split("_")[0])
    rng, case_type = out.rng(name), TYPES.get(name.split("_")[-1], np.float32)
    feeds, variables = {}, {}
    for key, feed in operands.items():
        if isinstance(feed, Feed):
            dtype = np.dtype(feed.dtype or case_type)
            value = np.asarray(feed.drawn(rng, dtype)).astype(dtype)
            if feed.is_variable:
                variables[key] = tf.Variable(value)
            else:
                feeds[key] = value

    def graph(*tensors: tf.Tensor) -> Any:
        handles = {key: v.handle for key, v in variables.items()}
        result = build(**{**operands, **handles, **dict(zip(feeds, tensors))})
        if isinstance(result, tf.Operation):  # An update has no output: fetch what it wrote.
            with tf.control_dependencies([result]):
                return next(iter(variables.values())).read_value()
        return result

    out.function(
        name,
        graph,
        *feeds.values(),
        variables=list(variables.values()),
        oracle=oracle,
        tolerance=tolerance,
        moments=moments,
        tpu=tpu,
    )
