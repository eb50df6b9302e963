"""Writes the example models, their inputs and the outputs that TensorFlow computes for them.

Needs TensorFlow and no TPU: `python examples/make_examples.py`.
"""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt
import tensorflow as tf

Array = npt.NDArray[np.float32]

HERE = Path(__file__).parent
REPLICAS, BATCH, FEATURES, HIDDEN, CLASSES = 4, 32, 16, 32, 4
LEARNING_RATE = 0.1


def initial_weights(rng: np.random.Generator) -> dict[str, Array]:
    shapes = {
        "hidden_kernel": (FEATURES, HIDDEN),
        "hidden_bias": (HIDDEN,),
        "output_kernel": (HIDDEN, CLASSES),
    }
    return {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}


def logits(weights: Sequence[tf.Variable], features: tf.Tensor) -> tf.Tensor:
    hidden_kernel, hidden_bias, output_kernel = weights
    return tf.nn.relu(features @ hidden_kernel + hidden_bias) @ output_kernel


def mean_loss(weights: Sequence[tf.Variable], features: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits(weights, features))
    return tf.reduce_mean(losses)


def train_step_graph(initial: dict[str, Array]) -> tf.compat.v1.GraphDef:
    """The host splits a batch among the replicas, which average their gradients."""
    tpu = tf.compat.v1.tpu
    with tf.Graph().as_default() as graph:
        features = tf.compat.v1.placeholder(tf.float32, [BATCH, FEATURES], name="features")
        labels = tf.compat.v1.placeholder(tf.int32, [BATCH], name="labels")
        weights = [tf.Variable(tf.zeros(value.shape), name=name) for name, value in initial.items()]

        def step(features: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
            loss = mean_loss(weights, features, labels)
            optimizer = tf.compat.v1.train.GradientDescentOptimizer(LEARNING_RATE)
            update = tpu.CrossShardOptimizer(optimizer).minimize(loss, var_list=weights)
            with tf.control_dependencies([update]):
                return tf.identity(loss)

        shares = zip(tf.split(features, REPLICAS), tf.split(labels, REPLICAS), strict=True)
        losses = tpu.replicate(step, [list(share) for share in shares])
        tf.reduce_mean([loss for (loss,) in losses], name="loss")
    return tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), ["loss"])


def write_train_step(rng: np.random.Generator) -> None:
    initial = initial_weights(rng)
    features = rng.normal(size=(BATCH, FEATURES)).astype(np.float32)
    labels = rng.integers(0, CLASSES, BATCH, np.int32)
    (HERE / "train_step.pb").write_bytes(
        train_step_graph(initial).SerializeToString(deterministic=True)
    )
    inputs = {"features": features, "labels": labels, **initial}
    np.savez(HERE / "train_step.inputs.npz", allow_pickle=False, **inputs)

    # The same step on one device, with TensorFlow's CPU kernels.
    weights = [tf.Variable(value) for value in initial.values()]
    with tf.GradientTape() as tape:
        loss = mean_loss(weights, tf.constant(features), tf.constant(labels))
    expected = {"loss:0": loss.numpy()}
    for name, weight, gradient in zip(initial, weights, tape.gradient(loss, weights), strict=True):
        expected[name] = (weight - LEARNING_RATE * gradient).numpy()
    np.savez(HERE / "train_step.expected.npz", allow_pickle=False, **expected)


def write_classifier(rng: np.random.Generator) -> None:
    """A SavedModel with no TPU marks, whose weights are in its checkpoint."""
    model = tf.Module()
    model.weights = [tf.Variable(value, name=name) for name, value in initial_weights(rng).items()]

    def classify(features: tf.Tensor) -> dict[str, tf.Tensor]:
        scores = logits(model.weights, features)
        return {"probabilities": tf.nn.softmax(scores), "label": tf.argmax(scores, 1, tf.int32)}

    serve = tf.function(classify, [tf.TensorSpec([8, FEATURES], name="features")])
    folder = HERE / "classifier"
    shutil.rmtree(folder, ignore_errors=True)
    tf.saved_model.save(model, str(folder), serve)
    (folder / "assets").rmdir()

    features = rng.normal(size=(8, FEATURES)).astype(np.float32)
    np.savez(HERE / "classifier.inputs.npz", features=features)
    expected = {key: value.numpy() for key, value in classify(tf.constant(features)).items()}
    np.savez(HERE / "classifier.expected.npz", allow_pickle=False, **expected)


def main() -> None:
    rng = np.random.default_rng(0)
    write_train_step(rng)
    write_classifier(rng)


if __name__ == "__main__":
    main()
