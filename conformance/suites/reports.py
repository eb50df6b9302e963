"""Kinds of graph that TensorFlow's users have reported its XLA bridge refusing or getting wrong.

The expected values come from TensorFlow's plain kernels alone.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from cases import Writer


def growing_list(x: tf.Tensor) -> tf.Tensor:
    """The list starts empty, and its final length follows from the loop's constant bound."""
    empty = tf.TensorArray(x.dtype, size=0, dynamic_size=True)
    _, full = tf.while_loop(
        lambda i, _: i < 4, lambda i, items: (i + 1, items.write(i, x * i + 2)), (0, empty)
    )
    return full.stack()


def concat_gradient_in_loop(x: tf.Tensor) -> tf.Tensor:
    """ConcatOffset needs shapes that the forward loop passes on, though they never vary."""
    widen = tf.function(lambda t: tf.concat([tf.zeros_like(t), t * t], axis=1))
    with tf.GradientTape() as tape:
        tape.watch(x)
        _, total = tf.while_loop(
            lambda i, _: i < 3, lambda i, s: (i + 1, s + tf.reduce_sum(widen(x))), (0, 0.0)
        )
    return tape.gradient(total, x)


def write(out: Writer) -> None:
    cases: dict[str, tuple[Any, ...]] = {
        "growing_list": (growing_list, np.int32(3)),
        "concat_gradient_in_loop": (concat_gradient_in_loop, np.array([[1], [2], [4]], np.float32)),
        "in_top_k_with_nan": (
            lambda scores, labels: tf.math.in_top_k(labels, scores, 1),
            np.array([[0.1, np.nan, 0.9], [0.1, 0.2, 0.9]], np.float32),
            np.array([2, 2], np.int32),
        ),
        "variance_of_equal_large_values": (
            tf.math.reduce_variance,
            np.array([2.0**36] * 4, np.float32),
        ),
        "unravel_index": (lambda i: tf.unravel_index(i, [2, 5]), np.array([1, 6, 9], np.int32)),
        "range_of_fed_length": (lambda n: tf.range(n) * 2, np.int32(5)),
    }
    for name, (fn, *arrays) in cases.items():
        out.function(name, fn, *arrays, oracle="kernels", regression=True)
