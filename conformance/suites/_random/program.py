"""A program that grows one step at a time, while TensorFlow's plain kernels run it.

Each step runs three times: as it is, and in two shadows that add opposite rounding errors to every
inexact result. A step is kept only if the shadows agree on all that is discrete, and stay near on
the rest. How far they stray is then the tolerance, so it follows the program's conditioning.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import ml_dtypes
import numpy as np
import tensorflow as tf

Tensor: TypeAlias = tf.Tensor
Item = TypeVar("Item")

# A type that is listed twice is drawn twice as often.
FLOATS = (*[tf.float32] * 5, tf.float64, tf.float16, tf.bfloat16)
INTEGERS = (*[tf.int32] * 4, tf.int64, tf.int64, tf.int16, tf.int8, tf.uint8, tf.uint32)
REALS = FLOATS * 2 + INTEGERS
NUMBERS = (*REALS, tf.complex64)
ANY = (*NUMBERS, tf.bool, tf.bool)
MAX_ELEMENTS, MAX_MAGNITUDE, MAX_DEPTH = 400, 1e4, 2


class Unfit(Exception):
    """A step is too large or too ill-conditioned to judge by."""


# TensorFlow has many ways to say that it has no kernel or gradient for a step.
REJECTIONS = (Unfit, tf.errors.OpError, TypeError, ValueError, LookupError, NotImplementedError)


@dataclass(frozen=True, eq=False)
class Value:
    dtype: tf.DType
    shape: tuple[int, ...]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))


@dataclass(frozen=True)
class Step:
    apply: Callable[..., Any]
    inputs: Sequence[Value]
    result: Value
    ulps: float  # Its rounding error, relative to the largest number in it; 0 if it is exact.


def widened(tensor: Any) -> np.ndarray:
    array = np.asarray(tensor)
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def magnitude(tensor: Any) -> float:
    return float(np.abs(widened(tensor)).max(initial=0))


def epsilon(dtype: tf.DType) -> float:
    return float(ml_dtypes.finfo(dtype.as_numpy_dtype).eps) if is_inexact(dtype) else 0


def is_inexact(dtype: tf.DType) -> bool:
    return bool(dtype.is_floating or dtype.is_complex)


@dataclass
class Run:
    """One execution of the program: eager, or as the building of a graph."""

    error_sign: int = 0
    values: dict[Value, Tensor] = field(default_factory=dict)
    handles: dict[str, Tensor] = field(default_factory=dict)
    noise: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def execute(self, steps: Sequence[Step]) -> None:
        for step in steps:
            inputs = [self.values[value] for value in step.inputs]
            result = tf.convert_to_tensor(step.apply(*inputs))
            if tf.executing_eagerly():
                result = self.rounded(result, inputs, step.ulps)
            elif step.result.size:
                result.set_shape(step.result.shape)
            self.values[step.result] = result

    def rounded(self, result: Tensor, inputs: Sequence[Tensor], ulps: float) -> Tensor:
        """`result`, with this run's rounding error."""
        array = result.numpy()
        if np.size(array) > MAX_ELEMENTS or not magnitude(array) <= MAX_MAGNITUDE:
            raise Unfit
        if not (self.error_sign and ulps and is_inexact(result.dtype)):
            return result
        largest = max(magnitude(each) for each in (array, *inputs) if each.dtype != tf.bool)
        shape = np.shape(array)
        signs = self.noise.choice([-1, 1], shape) * self.noise.uniform(0.7, 1, shape)
        errors = self.error_sign * signs * (1 + 1j if result.dtype.is_complex else 1)
        return result + np.asarray(errors * ulps * epsilon(result.dtype) * largest, array.dtype)


Rule = Callable[["Program"], object]
RULES: list[Rule] = []


def rule(weight: int = 1) -> Callable[[Rule], Rule]:
    """Registers a way to grow a program, with how often it is tried."""

    def register(grow: Rule) -> Rule:
        RULES.extend([grow] * weight)
        return grow

    return register


class Program:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.runs = [Run(0), Run(1), Run(-1)]
        self.run = self.runs[0]  # The one that is executing, for steps that hold others.
        self.steps: list[Step] = []
        self.pool: list[Value] = []
        self.feeds: list[Value] = []
        self.variables: dict[str, np.ndarray] = {}
        self.final_states: dict[str, list[Tensor]] = {}
        self.depth = 0

    def choice(self, items: Sequence[Item]) -> Item:
        return items[self.number(0, len(items) - 1)]

    def number(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high, endpoint=True))

    def chance(self, probability: float = 0.5) -> bool:
        return bool(self.rng.random() < probability)

    def axis(self, value: Value) -> int:
        return self.number(-value.rank, value.rank - 1)

    def array(self, dtype: tf.DType, shape: Sequence[int]) -> np.ndarray:
        if dtype.is_bool:
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.is_integer:
            numbers: Any = self.rng.integers(0 if dtype.is_unsigned else -9, 10, shape)
        elif dtype.is_complex:
            numbers = self.rng.uniform(-2, 2, shape) + 1j * self.rng.uniform(-2, 2, shape)
        elif self.chance(0.2):  # Ties, zeros and halves.
            numbers = self.rng.integers(-5, 6, shape) / 2
        else:
            numbers = self.rng.uniform(-2, 2, shape)
        return np.asarray(numbers).astype(dtype.as_numpy_dtype)

    def source(self, dtype: tf.DType, shape: Sequence[int]) -> Value:
        """A new feed or constant."""
        array = self.array(dtype, shape)
        if self.chance(0.3):
            return self.add(lambda: tf.constant(array), pooled=False)
        value, tensor = Value(dtype, tuple(shape)), tf.constant(array)
        self.feeds.append(value)
        for run in self.runs:
            run.values[value] = tensor
        return value

    def pick(self, dtypes: Sequence[tf.DType] = ANY, low: int = 0, empty: bool = False) -> Value:
        """A value of rank `low` or more: most often a recent one, so that steps form chains."""
        fit = [v for v in self.pool if v.dtype in dtypes and v.rank >= low and (empty or v.size)]
        if fit and self.chance(0.92):
            return self.choice(fit[-2:] if self.chance(0.7) else fit)
        shape = [self.number(1, 5) for _ in range(self.number(low, max(low, 3)))]
        if empty and shape and self.chance(0.1):
            shape[self.number(0, len(shape) - 1)] = 0
        return self.source(self.choice(dtypes), shape)

    def like(self, dtype: tf.DType, shape: Sequence[int]) -> Value:
        """A value of just this type and shape, made from an earlier one if possible."""
        others = [value for value in self.pool if value.size and not value.dtype.is_complex]
        if not others or self.chance(0.4):
            return self.source(dtype, shape)
        return self.conformed(self.choice(others), dtype, shape)

    def conformed(self, value: Value, dtype: tf.DType, shape: Sequence[int]) -> Value:
        """`value` cast to `dtype`, and repeated or cut to fill `shape`."""
        size = int(np.prod(shape))

        def conform(x: Tensor) -> Tensor:
            if value.size != size:
                x = tf.tile(tf.reshape(x, [-1]), [-(-size // max(value.size, 1))])[:size]
            return cast(tf.reshape(x, tf.constant(shape, tf.int32)), dtype)

        if (value.dtype, value.shape) == (dtype, tuple(shape)):
            return value
        return self.add(conform, value, pooled=False)

    def add(
        self,
        apply: Callable[..., Any],
        *inputs: Value,
        ulps: float = 0,
        pooled: bool = True,
        composite: bool = False,
    ) -> Value:
        """Appends a step. A `composite` one runs other steps or uses variables."""
        draft = Step(apply, inputs, Value(tf.bool, ()), ulps)
        results: list[Tensor] = []
        for run in self.runs:
            self.run, first = run, self.runs[0]
            if self.depth == 0:
                run.handles.clear()
            if results and not composite and all(run.values[v] is first.values[v] for v in inputs):
                results.append(run.rounded(results[0], [run.values[v] for v in inputs], ulps))
                continue
            run.noise.bit_generator.state = self.rng.bit_generator.state
            run.execute([draft])
            results.append(run.values.pop(draft.result))
        stray(results)
        if self.depth == 0:
            states = {
                name: [read(run.handles[name], self.variables[name]) for run in self.runs]
                for name in self.runs[0].handles
            }
            for state in states.values():
                stray(state)
            self.final_states |= states
        value = Value(results[0].dtype, tuple(results[0].shape))
        for run, result in zip(self.runs, results):
            run.values[value] = result
        self.steps.append(Step(apply, inputs, value, ulps))
        if pooled:
            self.pool.append(value)
        return value

    def handle(self, name: str) -> Tensor:
        """A variable of the executing run. Each belongs to one step of the top level."""
        if name not in self.run.handles:
            self.run.handles[name] = tf.Variable(self.variables[name]).handle
        return self.run.handles[name]

    def grow(self, count: int) -> None:
        goal = len(self.pool) + count
        for _ in range(4 * count):
            if len(self.pool) < goal:
                with suppress(*REJECTIONS):
                    self.choice(RULES)(self)

    @contextmanager
    def nested(self, *arguments: Value) -> Iterator[list[Step]]:
        """Collects the steps of a body, which sees the outer values and also `arguments`."""
        if self.depth == MAX_DEPTH:
            raise Unfit
        outer = self.steps, self.pool, self.depth
        self.steps, self.pool, self.depth = [], [*self.pool, *arguments], self.depth + 1
        try:
            yield self.steps
        finally:
            self.steps, self.pool, self.depth = outer

    def alias(self, value: Value) -> Value:
        """A body's parameter, which has `value` while the body is made."""
        parameter = Value(value.dtype, value.shape)
        for run in self.runs:
            run.values[parameter] = run.values[value]
        return parameter


def read(handle: Tensor, like: np.ndarray) -> Tensor:
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=like.dtype)


def cast(x: Tensor, dtype: tf.DType) -> Tensor:
    """A cast with a defined result: a float beyond an integer type has none."""
    if x.dtype.is_complex and not dtype.is_complex:
        x = tf.math.real(x)
    if x.dtype.is_floating and dtype.is_integer:
        x = tf.clip_by_value(x, 0 if dtype.is_unsigned else -100, 100)
    return tf.cast(x, dtype)


def stray(results: Sequence[Tensor]) -> float:
    """How far the shadows are from the first of `results`, if that is near enough to judge by."""
    true, *shadows = results
    if all(shadow is true for shadow in shadows):
        return 0
    if any(shadow.shape != true.shape for shadow in shadows):
        raise Unfit
    distance = max(magnitude(widened(shadow) - widened(true)) for shadow in shadows)
    if not distance <= min(500 * epsilon(true.dtype), 0.04) * max(magnitude(true), 0.1):
        raise Unfit
    return distance
