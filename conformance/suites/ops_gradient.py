"""Gradients of arithmetic: those that TensorFlow builds, and `SymbolicGradient`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import function as legacy

from cases import Writer
from suites._feeds import Feed, c64, f32, pred
from suites._one_op import AttrValue, Case, Tensor, raw, record, record_gradient


def gradients(case: Case) -> None:
    """Backward graphs as TensorFlow builds them: full of shape arithmetic to fold."""
    gradient = partial(record_gradient, case)

    def positive(shape: str) -> Feed:
        return f32(shape, 0.5, 2)

    for name in (
        *("AddV2", "Mul", "RealDiv", "Pow", "Maximum", "SquaredDifference", "Atan2"),
        *("DivNoNan", "Xlogy", "Igamma"),
    ):
        gradient(f"{name}_gradient", partial(raw, name), positive("a1c"), positive("b1"))
    chains = {
        "Tanh": lambda x: tf.tanh(x) * tf.sigmoid(x),
        "Rsqrt": lambda x: tf.math.rsqrt(x) + tf.sqrt(x) * tf.math.reciprocal(x + 1),
        "Erf": lambda x: 0.5 * x * (1 + tf.math.erf(x / 2**0.5)),
        "Lgamma": lambda x: tf.math.lgamma(x) + tf.math.digamma(x),
        "Log1p": lambda x: tf.math.log1p(tf.exp(-tf.abs(x - 1))),
        "BesselI1e": tf.math.bessel_i1e,
        "Cast": lambda x: tf.cast(tf.sin(tf.cast(x, tf.float64)), tf.float32),
        "Sum": lambda x: tf.reduce_sum(x, [0, -1]),
        "Mean": lambda x: tf.reduce_mean(x, [1], keepdims=True) * x,
        "Prod": lambda x: tf.reduce_prod(x, [-2]),
        "EuclideanNorm": lambda x: tf.math.reduce_euclidean_norm(x, [2]),
        "Cumsum": lambda x: tf.cumsum(x, 1, exclusive=True),
        "Cumprod": lambda x: tf.math.cumprod(x, -1, reverse=True),
        "CumulativeLogsumexp": lambda x: tf.math.cumulative_logsumexp(x, 1),
        "Log": lambda x: tf.reduce_logsumexp(x, -1),
        "Square": lambda x: tf.math.reduce_std(x, [0, 1]),
    }
    for name, fn in chains.items():
        gradient(f"{name}_gradient", fn, positive("abc"))
    tied = f32.among("ab", [0, 1, 2])
    gradient("Max_gradient_shares_ties", lambda x: tf.reduce_max(x, 1), tied)
    gradient("Minimum_gradient_ties", tf.minimum, tied, tied)
    gradient("Prod_gradient_with_zeros", lambda x: tf.reduce_prod(x, 0), tied)
    gradient("SelectV2_gradient", tf.where, pred("a1"), f32("b"), f32("ab"))
    gradient("MatMul_gradient", partial(tf.matmul, transpose_b=True), f32("ab"), f32("cb"))
    gradient("BatchMatMulV2_gradient", tf.matmul, f32("d1ab", -1, 1), f32("ebc", -1, 1))
    gradient("Einsum_gradient", partial(tf.einsum, "abd,bc->ca"), f32("abd", -1, 1), f32("bc"))
    gradient("ComplexAbs_gradient", lambda x, y: tf.abs(x * tf.math.conj(y)), c64("ab"), c64("b"))

    def second_derivative(x: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.tanh(x) * tf.math.rsqrt(x) + tf.sigmoid(x)
        return tape.gradient(y, x)

    gradient("TanhGrad_gradient", second_derivative, positive("ab"))


def symbolic_gradients(out: Writer) -> None:
    def case(name: str, fn: Any, *shapes: Sequence[int]) -> None:
        """The last shape is that of the result. Inputs are halves, so some are equal or zero."""

        def gradient(*inputs: Tensor) -> Any:
            callee = tf.function(fn, autograph=False).get_concrete_function(*inputs[:-1])
            callee.add_to_graph(tf.compat.v1.get_default_graph())
            return raw("SymbolicGradient", inputs, [tf.float32] * len(shapes[:-1]), callee)

        rng = out.rng(name)
        arrays = [rng.integers(-2, 3, shape).astype(np.float32) / 2 for shape in shapes]
        out.function(
            f"SymbolicGradient_{name}", gradient, *arrays, oracle="kernels", regression=True
        )

    def layer(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        hidden = tf.nn.relu(tf.matmul(x, w, transpose_b=True) + b)
        return tf.nn.softmax(hidden) + tf.reduce_mean(tf.tanh(hidden), 0)

    def arithmetic(x: Tensor, y: Tensor) -> Tensor:
        positive = tf.exp(x) + tf.square(y)
        smooth = tf.math.rsqrt(positive) / tf.sqrt(positive + 1) + positive**y + tf.atan(x)
        return smooth - tf.maximum(x, y) * tf.minimum(y, x) + tf.reduce_max(tf.abs(x), 0)

    def layout(x: Tensor, y: Tensor) -> Tensor:
        joined = tf.concat([tf.transpose(x, [2, 0, 1])[::-2], tf.sigmoid(y)], 0)
        return tf.matmul(joined, joined[1:2] * 2, transpose_a=True)

    case("layer", layer, (6, 3), (5, 3), (5,), (6, 5))
    case("arithmetic", arithmetic, (6, 5), (5,), (6, 5))
    case("layout", layout, (2, 3, 4), (1, 2, 3), (3, 3, 3))


def named_gradients(out: Writer) -> None:
    """In a session, because `tf.function` drops the library's gradients."""
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [3], name="x")
        custom = legacy.Defun(tf.float32, tf.float32)(lambda x, dy: dy * x + 7)
        square = legacy.Defun(tf.float32, grad_func=custom)(lambda x: x * x)
        square.add_to_graph(graph)
        tanh = tf.compat.v1.NameAttrList(name="Tanh", attr={"T": AttrValue(type="DT_FLOAT")})
        fetches = [
            raw("SymbolicGradient", [x, x + 1], [tf.float32], f)[0].name for f in (square, tanh)
        ]
    value = f32.const([0.5, -1, 2])
    with tf.compat.v1.Session(graph=graph) as session:
        expected = dict(zip(fetches, session.run(fetches, {x: value}), strict=True))
    name = "SymbolicGradient_of_library_and_op"
    out.graph(
        name, graph.as_graph_def(), fetches, inputs={"x": value}, expected=expected, regression=True
    )


def write(out: Writer) -> None:
    gradients(partial(record, out))
    symbolic_gradients(out)
    named_gradients(out)
