"""From a Keras model to a TPU executable, and the same step trained in JAX.

    tpubridge serve --listen 127.0.0.1:50051 &
    python examples/tutorial.py 127.0.0.1:50051 out

It needs TensorFlow, Keras and `pip install './client/python[jax]'`, but no TPU. The server
needs libtpu, unless a third argument names the target `cpu`.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tpubridge
from tpubridge import tracing

REPLICAS, BATCH, STEPS = 8, 64, 20


def training_step(strategy: Any) -> Callable[..., Any]:
    """An ordinary custom training loop's step. It returns the loss of the whole batch."""
    with strategy.scope():
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Dense(32, "tanh"), keras.layers.Dense(4)]
        model = keras.Sequential([keras.Input((16,)), *layers])
        optimizer = keras.optimizers.SGD(0.2, momentum=0.9)
        optimizer.build(model.trainable_weights)

    def replica_step(features: Any, labels: Any) -> Any:
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(features))
            loss = tf.nn.compute_average_loss(losses, global_batch_size=BATCH)
        weights = model.trainable_weights
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
        return loss

    def step(features: Any, labels: Any) -> Any:
        shares = [tracing.split(strategy, batch) for batch in (features, labels)]
        return strategy.reduce("SUM", strategy.run(replica_step, shares), None)

    return step


def main(server: str, out: str, target: str = "v5e-8") -> None:
    features = np.random.default_rng(0).standard_normal((STEPS, BATCH, 16), np.float32)
    labels = features[..., :4].argmax(-1).astype(np.int32)

    # 1. Trace the step under TPUStrategy. The strategy comes before any other use of TensorFlow.
    strategy = tracing.strategy(REPLICAS)
    traced = tracing.trace(training_step(strategy), features=features[0], labels=labels[0])

    # 2. Compile it for eight TPU v5e chips, and see where the memory goes.
    client = tpubridge.Client(server)
    client.compile(traced, target).save(out)
    subprocess.run([os.environ.get("TPUBRIDGE", "tpubridge"), "report", out], check=True)

    # 3. Compile the same graph for the CPU, and train in JAX on eight virtual devices.
    step = tpubridge.load(client.compile(traced, "cpu"), traced.captures)
    losses = [step(features=x, labels=y)[traced.fetches[0]] for x, y in zip(features, labels)]

    # 4. TensorFlow, on one device, gets the same losses.
    reference = tf.function(training_step(tf.distribute.get_strategy()))
    expected = [reference(x, y).numpy() for x, y in zip(features, labels)]
    np.testing.assert_allclose(losses, expected, rtol=1e-4)
    print(f"The loss went from {losses[0]:.4f} to {losses[-1]:.4f}, as it does in TensorFlow.")


if __name__ == "__main__":
    main(*sys.argv[1:])
