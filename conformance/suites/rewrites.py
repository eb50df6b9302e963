"""`--bfloat16`: which values it rounds, and which it must leave.

bfloat16 has 8 significant bits, so it takes 257 for 256. The expected values are
TensorFlow's for the same steps with the casts written out.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2

from cases import Writer
from suites._one_op import EXACT, Tensor, raw
from suites.ops_nn import private

X = np.array([[257, 2], [-4, 513]], np.float32)
W = np.array([[1, 0], [0, 1]], np.float32)
SPECS = [tf.TensorSpec(X.shape, name="x"), tf.TensorSpec(W.shape, name="w")]
BIAS = np.array([-257, -511], np.float32)  # Rounded, it would give other sums.
STATISTICS = np.array([[1.1, 0.7], [0.3, -0.2], [257, 511], [0.9, 1.3]], np.float32)
STEPS: dict[str, Callable[[Tensor], Tensor]] = {
    "Relu": tf.nn.relu,
    "Relu6": tf.nn.relu6,
    "Elu": tf.nn.elu,
    "LeakyRelu": partial(tf.nn.leaky_relu, alpha=0.3),
    "Tanh": tf.tanh,
    "Sigmoid": tf.sigmoid,
    "GeluExact": tf.nn.gelu,
    "GeluApproximate": partial(tf.nn.gelu, approximate=True),
}


def record(out: Writer, name: str, fn: Callable[..., Any], expected: Any, **checks: Any) -> None:
    graph = tf.function(fn, autograph=False).get_concrete_function(*SPECS).graph
    values = {t.name: np.asarray(v) for t, v in zip(graph.outputs, expected, strict=True)}
    checks |= {"inputs": {"x": X, "w": W}, "expected": values, "regression": True}
    out.graph(name, graph.as_graph_def(), [*values], args=["--bfloat16"], **checks)


def narrow_product() -> Tensor:
    return tf.cast(tf.cast(X, tf.bfloat16) @ tf.cast(W, tf.bfloat16), tf.float32)


def other_products(x: Tensor, w: Tensor) -> list[Tensor]:
    """Each is the product of `x` and `w`."""
    dot = xla_data_pb2.DotDimensionNumbers(
        lhs_contracting_dimensions=[1], rhs_contracting_dimensions=[0]
    )
    layout = xla_data_pb2.ConvolutionDimensionNumbers(
        input_spatial_dimensions=[2],
        output_spatial_dimensions=[2],
        kernel_spatial_dimensions=[2],
        input_feature_dimension=1,
        output_feature_dimension=1,
        kernel_output_feature_dimension=1,
    )
    window = (x[..., None], w[..., None], [1], [[0, 0]], [1], [1], layout)
    return [
        raw("SparseMatMul", x, w),
        raw("SparseMatMul", x, tf.cast(w, tf.bfloat16)),
        raw("XlaEinsum", x, w, "ab,bc->ac"),
        *(xla.dot_general(x, w, dot, use_v2=v2) for v2 in (False, True)),
        *(xla.conv(*window, use_v2=v2)[..., 0] for v2 in (False, True)),
    ]


def fused_products(x: Tensor, w: Tensor) -> list[Tensor]:
    image = {"input": x[None, None], "filter": w[None, None], "host_args": []}
    convolve = partial(private, "_FusedConv2D", strides=[1] * 4, padding="VALID", **image)
    multiply = partial(private, "_FusedMatMul", a=x, b=w, args=[BIAS], leakyrelu_alpha=0.3)
    return [
        *(multiply(fused_ops=["BiasAdd", step]) for step in STEPS),
        convolve(args=[BIAS, x[None, None]], num_args=2, fused_ops=["BiasAdd", "Add"])[0, 0],
        convolve(args=[*STATISTICS], num_args=4, fused_ops=["FusedBatchNorm"], epsilon=0.5)[0, 0],
    ]


def write(out: Writer) -> None:
    # Traced beforehand, or each side would get a trace of its own.
    product = tf.function(tf.matmul, autograph=False).get_concrete_function(*SPECS)

    def on_both_sides(x: Tensor, w: Tensor) -> Any:
        return tf.compat.v1.tpu.rewrite(lambda a, b: product(a, b), [x, w])[0], product(x, w)

    expected = [narrow_product(), tf.matmul(X, W)]
    record(out, "bfloat16_leaves_the_hosts_call", on_both_sides, expected, tolerance=EXACT)

    y = narrow_product()
    record(out, "bfloat16_sparse_and_xla_products", other_products, [y] * 7, tolerance=EXACT)
    scale, offset, mean, variance = STATISTICS
    normalized = tf.nn.batch_normalization(y, mean, variance, offset, scale, 0.5)
    expected = [*(step(y + BIAS) for step in STEPS.values()), y + BIAS + X, normalized]
    record(out, "bfloat16_fused_products", fused_products, expected)
