"""`--bfloat16`: which values it rounds, and which it must leave.

bfloat16 has 8 significant bits, so it takes 257 for 256. Every value here is exact either way, and
the expected ones are TensorFlow's for the same steps with the casts written out.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from cases import Writer
from suites._one_op import EXACT, Tensor

X = np.array([[257, 2], [-4, 513]], np.float32)
W = np.array([[1, 0], [0, 1]], np.float32)


def record(out: Writer, name: str, fn: Callable[..., Any], expected: Any, **checks: Any) -> None:
    specs = [tf.TensorSpec(X.shape, name="x"), tf.TensorSpec(W.shape, name="w")]
    graph = tf.function(fn, autograph=False).get_concrete_function(*specs).graph
    values = {t.name: np.asarray(v) for t, v in zip(graph.outputs, expected, strict=True)}
    checks |= {"inputs": {"x": X, "w": W}, "expected": values, "regression": True}
    out.graph(name, graph.as_graph_def(), [*values], args=["--bfloat16"], **checks)


def narrow_product() -> Tensor:
    return tf.cast(tf.cast(X, tf.bfloat16) @ tf.cast(W, tf.bfloat16), tf.float32)


def write(out: Writer) -> None:
    product = tf.function(tf.matmul, autograph=False)

    def on_both_sides(x: Tensor, w: Tensor) -> Any:
        return tf.compat.v1.tpu.rewrite(product, [x, w])[0], product(x, w)

    expected = [narrow_product(), tf.matmul(X, W)]
    record(out, "bfloat16_leaves_the_hosts_call", on_both_sides, expected, tolerance=EXACT)
