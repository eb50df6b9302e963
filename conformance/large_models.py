"""Compiles distributed training steps of real size, and prints what each needs per core.

    conformance/python conformance/large_models.py [--fit] [--bin PATH] [--only REGEX] [--keep DIR]

The steps are Keras's ResNet-50 under TPUStrategy, on one host and on a pod slice, and a
transformer with and without its weights split over four cores. With --fit, it finds the
largest batch of a ResNet-50 step on one chip instead. No TPU is needed or used.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.ops import handle_data_util

from tpu_programs import replicate, split, tpu
from tpubridge import tracing

MOST_REPLICAS = 64
IMAGES_PER_REPLICA = 32
LAYERS, WIDTH, HEADS, VOCABULARY, SEQUENCES, LENGTH = 4, 2048, 16, 32000, 8, 512


@dataclass(frozen=True)
class Step:
    graph: tf.compat.v1.GraphDef
    flags: list[str]


def exported(function: Any) -> Step:
    """A traced function's graph. It does not state the types of the variables that it captures."""
    flags = [word for output in function.graph.outputs for word in ("--fetch", output.name)]
    graph = tf.compat.v1.GraphDef.FromString(tracing.snapshot(function).graph_def)
    for _, inner in function.graph.captures:
        (held,) = handle_data_util.get_resource_handle_data(inner).shape_and_type
        dtype = {tf.float32: "f32", tf.int64: "s64", tf.int32: "s32"}[tf.as_dtype(held.dtype)]
        sizes = ",".join(str(dim.size) for dim in held.shape.dim)
        flags += ["--feed", f"{inner.op.name}={dtype}[{sizes}]"]
    return Step(graph, flags)


def trainable_resnet() -> keras.Model:
    model = keras.applications.ResNet50(weights=None)
    loss = keras.losses.SparseCategoricalCrossentropy()
    model.compile(keras.optimizers.SGD(0.1, momentum=0.9), loss, jit_compile=False)
    model.optimizer.build(model.trainable_weights)
    return model


def batch_of(size: int | None) -> tuple[tf.TensorSpec, tf.TensorSpec]:
    images = tf.TensorSpec([size, 224, 224, 3], name="images")
    return images, tf.TensorSpec([size], tf.int32, name="labels")


def resnet(replicas: int) -> Step:
    strategy = tracing.strategy(replicas)
    with strategy.scope():
        model = trainable_resnet()

    def train(images: tf.Tensor, labels: tf.Tensor) -> Any:
        shares = tracing.split(strategy, images), tracing.split(strategy, labels)
        logs = strategy.run(model.train_step, [shares])
        return strategy.reduce("MEAN", logs["loss"], None)

    batch = batch_of(replicas * IMAGES_PER_REPLICA)
    return exported(tf.function(train, autograph=False).get_concrete_function(*batch))


def transformer(cores: int) -> Step:
    """Two replicas train a decoder with momentum. Heads and hidden units are split among cores."""
    shapes = {"embedding": ([VOCABULARY, WIDTH], 1), "output": ([WIDTH, VOCABULARY], 1)}
    for layer in range(LAYERS):
        for name in ("query", "key", "value"):
            shapes[f"{name}_{layer}"] = ([WIDTH, HEADS, WIDTH // HEADS], 1)
        shapes[f"mix_{layer}"] = ([HEADS, WIDTH // HEADS, WIDTH], 0)
        shapes[f"widen_{layer}"] = ([WIDTH, 4 * WIDTH], 1)
        shapes[f"narrow_{layer}"] = ([4 * WIDTH, WIDTH], 0)

    def read(variable: tf.Variable, name: str) -> tf.Tensor:
        value = variable.read_value()
        return split(value, shapes[name][1], cores) if cores > 1 else value

    def normalized(x: tf.Tensor) -> tf.Tensor:
        return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + 1e-6)

    def loss_of(w: dict[str, tf.Tensor], tokens: tf.Tensor) -> tf.Tensor:
        x = tf.one_hot(tokens[:, :-1], VOCABULARY) @ w["embedding"]
        future = 1e9 * (tf.linalg.band_part(tf.ones([LENGTH, LENGTH]), -1, 0) - 1)
        for layer in range(LAYERS):
            query, key, value = (
                tf.einsum("btd,dhk->bhtk", normalized(x), w[f"{name}_{layer}"])
                for name in ("query", "key", "value")
            )
            scores = tf.matmul(query, key, transpose_b=True) / (WIDTH // HEADS) ** 0.5
            attended = tf.nn.softmax(scores + future) @ value
            x += tf.einsum("bhtk,hkd->btd", attended, w[f"mix_{layer}"])
            x += tf.nn.relu(normalized(x) @ w[f"widen_{layer}"]) @ w[f"narrow_{layer}"]
        logits = normalized(x) @ w["output"]
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(tokens[:, 1:], logits))

    with tf.Graph().as_default() as graph:
        weights, momenta = (
            {
                name: tf.Variable(tf.zeros(shape), name=name + suffix)
                for name, (shape, _) in shapes.items()
            }
            for suffix in ("", "_momentum")
        )

        def train(tokens: tf.Tensor) -> tf.Tensor:
            values = {name: read(weight, name) for name, weight in weights.items()}
            loss, updates = loss_of(values, tokens), []
            for name, gradient in zip(
                values, tf.gradients(loss, list(values.values())), strict=True
            ):
                momentum = 0.9 * read(momenta[name], name) + tpu.cross_replica_sum(gradient)
                updates.append(momenta[name].assign(momentum, read_value=False))
                updates.append(
                    weights[name].assign(values[name] - 0.01 * momentum, read_value=False)
                )
            with tf.control_dependencies(updates):
                return tf.identity(loss)

        tokens = tf.compat.v1.placeholder(tf.int32, [2 * SEQUENCES, LENGTH + 1], name="tokens")
        losses = replicate(train, [[half] for half in tf.split(tokens, 2)], cores)
        tf.reduce_mean(tf.nest.flatten(losses), name="loss")
    return Step(graph.as_graph_def(), ["--fetch", "loss"])


STEPS: dict[str, tuple[Callable[[], Step], str]] = {
    "resnet50_8_replicas": (partial(resnet, 8), "v5e-8"),
    "resnet50_64_replicas": (partial(resnet, MOST_REPLICAS), "v5p-128"),
    "transformer_2x4_cores": (partial(transformer, 4), "v6e-8"),
    "transformer_2x1_cores": (partial(transformer, 1), "v6e-8"),
}


def compile_step(binary: Path, folder: Path, name: str) -> str:
    build, target = STEPS[name]
    step = build()
    (folder / f"{name}.pb").write_bytes(step.graph.SerializeToString())
    command = [str(binary), "compile", f"{name}.pb", *step.flags, "--target", target, "-o", name]
    subprocess.run([*command, "--no-cache"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    (cluster,) = json.loads((folder / name / "manifest.json").read_text())["clusters"]
    figures = ("argument_bytes", "peak_bytes", "capacity_bytes")
    sizes = [f"{cluster['memory'][figure] / 2**30:.2f} GiB" for figure in figures]
    return f"| {' | '.join([name, target, str(len(cluster['args'])), *sizes])} |"


def fit_resnet(binary: Path, folder: Path) -> None:
    model = trainable_resnet()
    train = tf.function(lambda *batch: model.train_step(batch)["loss"], autograph=False)
    step = exported(train.get_concrete_function(*batch_of(None)))
    (folder / "resnet50.pb").write_bytes(step.graph.SerializeToString())
    feeds = ["--feed=images=f32[32,224,224,3]", "--feed=labels=s32[32]"]
    command = [str(binary), "fit", "resnet50.pb", *step.flags, *feeds, "--target=v5e-1"]
    subprocess.run(command, cwd=folder, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parent.parent / "target/release/tpubridge"
    parser.add_argument("--bin", type=Path, default=default, help="the tpubridge binary")
    parser.add_argument("--fit", action="store_true", help="run `tpubridge fit` on ResNet-50")
    parser.add_argument("--only", default="", help="a regular expression for the steps' names")
    parser.add_argument("--keep", type=Path, help="a folder to leave the graphs and bundles in")
    options = parser.parse_args()

    tracing.strategy(MOST_REPLICAS)  # The largest must come first.
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if options.fit:
            return fit_resnet(options.bin.resolve(), folder)
        print("| Step | Target | Arguments | Their size per core | Peak HBM per core | Capacity |")
        print("|---|---|---|---|---|---|")
        for name in filter(re.compile(options.only).search, STEPS):
            print(compile_step(options.bin.resolve(), folder, name), flush=True)


if __name__ == "__main__":
    main()
