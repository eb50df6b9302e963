"""A function with its arguments, and the case that holds MLIR text to its results."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from cases import Writer

Rng = np.random.Generator


@dataclass
class Program:
    fn: Callable[..., Any]
    arrays: list[np.ndarray]
    variables: list[tf.Variable] = field(default_factory=list)
    shapes: Sequence[Any] | None = None  # as declared, if not those of the arrays
    oracle: Callable[..., Any] | None = None  # if `fn` itself needs a TPU
    case: dict[str, Any] = field(default_factory=dict)

    def trace(self) -> tf.types.experimental.ConcreteFunction:
        shapes = self.shapes or [a.shape for a in self.arrays]
        specs = [tf.TensorSpec(s, a.dtype) for s, a in zip(shapes, self.arrays, strict=True)]

        def model(*args: tf.Tensor) -> Any:  # TPU clusters take this name, so no "<lambda>"
            return self.fn(*args)

        return tf.function(model, autograph=False).get_concrete_function(*specs)


def normal(rng: Rng, *shape: int) -> np.ndarray:
    return np.asarray(rng.standard_normal(shape, np.float32))


def record(
    out: Writer,
    name: str,
    text: str,
    program: Program,
    holds: Sequence[str] = (),
    args: Sequence[str] = (),
) -> None:
    """`holds` are the spellings that the case is about. Variables follow the other arguments."""
    assert all(word in text for word in holds), f"{name} lacks one of {holds}:\n{text[:4000]}"
    before = [*program.arrays, *(v.numpy() for v in program.variables)]
    results = (program.oracle or program.fn)(*map(tf.constant, program.arrays))
    expected = {f"result{i}": r.numpy() for i, r in enumerate(tf.nest.flatten(results))}
    for i, variable in enumerate(program.variables, len(program.arrays)):
        if not np.array_equal(variable.numpy(), before[i]):
            expected[f"arg{i}"] = variable.numpy()
    (out.path(name) / "model.mlir").write_bytes(text.encode())
    out.add(
        name,
        model="model.mlir",
        args=args,
        inputs={f"arg{i}": value for i, value in enumerate(before)},
        expected=expected,
        ops=sorted(set(re.findall(r'"tf\.(\w+)"\(', text))),
        **program.case,
    )
