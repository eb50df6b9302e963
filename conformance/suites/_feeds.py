"""Random inputs for the cases of `_one_op`, by type and shape: `f32("ab")`, `i32("3", 0, 9)`.

A shape is a string with one character per dimension ("" is a scalar), or a sequence of sizes. A
digit is a fixed size. The letters a to e are five different sizes from 2 to 6, drawn anew for each
case and seed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

Shape = Sequence[str | int]


class Dice:
    """The random state of one case."""

    def __init__(self, rng: np.random.Generator, floats: Type) -> None:
        self.rng, self.floats = rng, floats
        self.sizes: dict[Any, Any] = dict(
            zip("abcde", rng.permutation([2, 3, 4, 5, 6]), strict=True)
        )

    def shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(int(self.sizes.get(size, size)) for size in shape)


@dataclass(frozen=True)
class Feed:
    """An input whose value is drawn when its case is written."""

    draw: Callable[[Dice], Any]
    is_variable: bool = False

    def map(self, change: Callable[[Any], Any]) -> Feed:
        return Feed(lambda dice: change(self.draw(dice)))


def variable(feed: Feed) -> Feed:
    """The operand is the handle of a variable that starts with the value of `feed`."""
    return replace(feed, is_variable=True)


class Type:
    """Makes feeds and constants of one dtype. It prints as its short name."""

    def __init__(self, name: str, dtype: tf.DType, reach: int = 2) -> None:
        self.name, self.tf, self.np = name, dtype, dtype.as_numpy_dtype
        self.reach = 20 if dtype.is_integer else reach

    def __str__(self) -> str:
        return self.name

    def in_case(self, dice: Dice) -> Type:
        return dice.floats if self is fp else self

    def feed(self, draw: Callable[[Dice], Any]) -> Feed:
        return Feed(lambda dice: self.in_case(dice).const(draw(dice)))

    def __call__(self, shape: Shape, low: float | None = None, high: float | None = None) -> Feed:
        """Uniform values. Integer bounds are inclusive; complex bounds apply to both parts."""
        if low is None or high is None:
            low, high = (0, 2 * self.reach) if self.tf.is_unsigned else (-self.reach, self.reach)

        def draw(dice: Dice) -> Any:
            size = dice.shape(shape)
            if self.tf.is_bool:
                return dice.rng.random(size) < 0.5
            if self.tf.is_integer:
                return dice.rng.integers(int(low), int(high), size, self.np, endpoint=True)
            return self.uniform(dice, low, high, *size)

        return self.feed(draw)

    def uniform(self, dice: Dice, low: float, high: float, *size: int) -> np.ndarray:
        real, imaginary = dice.rng.uniform(low, high, (2, *size))
        return real + 1j * imaginary if self.in_case(dice).tf.is_complex else real

    def const(self, values: Any) -> np.ndarray:
        """These values, as a constant of the graph."""
        return np.array(values, self.np)

    def of(self, values: Any) -> Feed:
        """These values, fed."""
        return self.feed(lambda _: values)

    def drawn(self, draw: Callable[[np.random.Generator], Any]) -> Feed:
        """What `draw` makes with the case's generator."""
        return self.feed(lambda dice: draw(dice.rng))

    def from_noise(self, draw: Callable[[Callable[..., np.ndarray]], Any]) -> Feed:
        """What `draw` makes of uniform noise in (-1, 1), which it asks for by sizes."""
        return self.feed(lambda dice: draw(partial(self.uniform, dice, -1, 1)))

    def wide(self, shape: Shape) -> Feed:
        """Integers from the whole range of the type; other types get their usual values."""
        return self(shape, self.tf.min, self.tf.max) if self.tf.is_integer else self(shape)

    def among(self, shape: Shape, values: Any) -> Feed:
        """Picks from `values`; a short list makes ties."""
        return self.feed(lambda dice: dice.rng.choice(self.const(values), dice.shape(shape)))

    def grid(self, shape: Shape, step: float = 0.25, reach: int = 4) -> Feed:
        """Multiples of `step`: exact in every float type, and full of ties."""
        return self.among(shape, np.arange(-reach, reach + 1) * step)

    def distinct(self, shape: Shape, limit: int) -> Feed:
        """Whole numbers below `limit`, none of them twice."""
        return self.feed(lambda dice: dice.rng.choice(limit, dice.shape(shape), replace=False))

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
fp = Type("fp", tf.float32, reach=1)
FLOATS = {each.name: each for each in (f16, bf16, f64, c64, c128)}
