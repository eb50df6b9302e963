"""The faults that random graphs have found, each cut down to the ops that show it."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from cases import Writer


def by_sorted_shape(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A sort is a TopKV2, which must fold like any other shape arithmetic."""
    shape = tf.raw_ops.Shape(input=x)
    return tf.transpose(x, tf.argsort(shape, stable=True)), tf.reshape(x, tf.sort(shape))


def write(out: Writer) -> None:
    x = out.rng("x").uniform(-2, 2, (3, 2, 3)).astype(np.float32)
    out.function("TopKV2_folds_shape", by_sorted_shape, x, oracle="kernels")

    def sorted_constant() -> tf.Tensor:
        """The CPU plugin's constant folding would scramble it."""
        return tf.transpose(tf.sort(tf.constant(x), axis=1)[None], [0, 2, 1, 3])

    out.function("TopKV2_of_transposed_constant", sorted_constant, oracle="kernels")
