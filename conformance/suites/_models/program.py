"""A model as a function with its inputs, and weights that keep its case sharp."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf
from keras import layers

Rng = np.random.Generator

FLOAT32_SHARES = (2e-4, 0.02)  # least and greatest tolerance, as shares of an output's size
BFLOAT16_SHARES = (0.03, 0.2)


@dataclass
class Program:
    fn: Callable[..., Any]
    arrays: list[np.ndarray]
    variables: list[tf.Variable] = field(default_factory=list)
    model: Any = None
    shares: tuple[float, float] = FLOAT32_SHARES
    for_xla: bool = False  # trace as jit_compile does, which changes the gradients of loops

    def trace(self, jit: bool | None = None) -> tf.types.experimental.ConcreteFunction:
        specs = [tf.TensorSpec(a.shape, a.dtype, f"in{i}") for i, a in enumerate(self.arrays)]
        function = tf.function(self.fn, autograph=False, jit_compile=jit)
        return function.get_concrete_function(*specs)


def normal(rng: Rng, *shape: int, scale: float = 1.0) -> np.ndarray:
    return np.asarray(rng.standard_normal(shape, np.float32) * np.float32(scale))


def integers(rng: Rng, limit: int, *shape: int) -> np.ndarray:
    return rng.integers(0, limit, shape, np.int32)


def padded_tokens(rng: Rng, vocabulary: int, batch: int, length: int) -> np.ndarray:
    """Rows of different lengths, filled up with token 0."""
    lengths = rng.integers(length // 2, length, (batch, 1))
    return (1 + integers(rng, vocabulary - 1, batch, length)) * (np.arange(length) < lengths)


def randomize(model: keras.Model, rng: Rng) -> keras.Model:
    """Replaces every trainable weight: zero biases and unit scales would hide mistakes."""
    for weight in model.trainable_weights:
        shape, layer = tuple(weight.shape), weight.path.split("/")[-2]
        if weight.name == "embeddings":
            value = normal(rng, *shape)
        elif weight.name.endswith("kernel"):
            fan_in = shape[0] if layer in ("query", "key", "value") else np.prod(shape[:-1])
            value = normal(rng, *shape, scale=fan_in**-0.5)
        elif layer.endswith(("_3_bn", "project_bn", "project_BN", "layer_scale")):
            value = rng.uniform(0.1, 0.4, shape)  # a residual branch starts small
        elif weight.name == "gamma":
            value = rng.uniform(0.7, 1.3, shape)
        else:
            value = normal(rng, *shape, scale=0.1)
        weight.assign(value.astype(np.float32))
    return model


def calibrate(model: keras.Model, batch: np.ndarray) -> None:
    """Sets each batch norm's moving statistics to those of `batch`."""

    def measure(norm: Any, call: Callable[..., Any], x: tf.Tensor, **_: Any) -> tf.Tensor:
        rows = x.numpy().astype(np.float32).reshape(-1, x.shape[-1])
        norm.moving_mean.assign(rows.mean(0))
        norm.moving_variance.assign(rows.var(0) + 0.1 * rows.var(0).mean())
        return call(x, training=False)

    with ExitStack() as hooks:
        for layer in model.layers:
            if isinstance(layer, layers.BatchNormalization):
                hooks.enter_context(
                    patch.object(layer, "call", partial(measure, layer, layer.call))
                )
        model(batch)


def avoid_kinks(model: keras.Model, batch: np.ndarray) -> None:
    """Shifts the batch norm before each ReLU so that zero falls in a gap between its values.

    Otherwise rounding flips a few ReLUs, and each flip moves a gradient by several percent.
    """
    latest: list[layers.BatchNormalization] = []

    def remember(norm: Any, call: Callable[..., Any], x: tf.Tensor, **_: Any) -> tf.Tensor:
        latest[:] = [norm]
        return call(x, training=True)

    def shift(_: Any, call: Callable[..., Any], x: tf.Tensor) -> tf.Tensor:
        edge = np.full((1, x.shape[-1]), 0.1, np.float32)
        near = np.clip(x.numpy().reshape(-1, x.shape[-1]), -edge, edge)
        ordered = np.sort(np.concatenate([-edge, near, edge]), axis=0)
        widest, channels = np.diff(ordered, axis=0).argmax(0), np.arange(x.shape[-1])
        middle = (ordered[widest, channels] + ordered[widest + 1, channels]) / 2
        latest[0].beta.assign_sub(middle)
        return call(x - middle)

    by_type: dict[type, Any] = {layers.BatchNormalization: remember, layers.Activation: shift}
    with ExitStack() as hooks:
        for layer in model.layers:
            hook = by_type.get(type(layer))
            if hook:
                hooks.enter_context(patch.object(layer, "call", partial(hook, layer, layer.call)))
        model(batch)


def exact_stem(model: keras.Model, images: np.ndarray) -> np.ndarray:
    """Rounds so that the first convolution is exact, and max pooling meets no near ties."""
    kernel = model.trainable_weights[0]
    kernel.assign(np.round(kernel.numpy() * 256) / 256)
    return np.round(images * 64) / 64


def inference(model: keras.Model, *arrays: np.ndarray, **options: Any) -> Program:
    def predict(*inputs: tf.Tensor) -> Any:
        return model(list(inputs) if len(inputs) > 1 else inputs[0], training=False)

    return Program(predict, list(arrays), [v.value for v in model.weights], model, **options)


def training(
    rng: Rng, model: keras.Model, optimizer: keras.Optimizer, *arrays: np.ndarray, **options: Any
) -> Program:
    """One step of a run that is under way. The last array holds the labels."""
    optimizer.build(model.trainable_weights)
    optimizer.iterations.assign(5)
    for slot in optimizer.variables:
        if slot.name.endswith("velocity"):
            slot.assign(rng.uniform(0.5e-6, 2e-6, slot.shape).astype(np.float32))
        elif slot.name.endswith("momentum"):
            slot.assign(normal(rng, *slot.shape, scale=1e-3))

    def step(*batch: tf.Tensor) -> tf.Tensor:
        *inputs, labels = batch
        with tf.GradientTape() as tape:
            logits = model(inputs if len(inputs) > 1 else inputs[0], training=True)
            losses = keras.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True)
            loss = tf.reduce_mean(losses)
        weights = model.trainable_weights
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return loss

    variables = [v.value for v in [*model.weights, *optimizer.variables]]
    return Program(step, list(arrays), variables, model, **options)
