"""Whole models, for inference and training, in the containers that people ship them in.

Weights are random, so three things keep the cases sharp:
  - batch norms are calibrated and logits are fetched, so outputs depend on the input;
  - training avoids kinks (a ReLU input near zero, Adam's first step), so rounding stays small;
  - each output gets its own tolerance, five times what TensorFlow's XLA bridge needs, and a
    variable is judged by the size of its update, not of its value.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from cases import Writer, ops_in

Rng = np.random.Generator
Values = dict[str, np.ndarray]
Benchmark = tuple[Callable[..., Any], list[np.ndarray], list[tf.Variable]]

ROOM = 5  # a tolerance is at least this many times the error of TensorFlow's own bridge
FLOAT32_SHARES = (2e-4, 0.02)  # least and greatest tolerance, as shares of an output's size
BFLOAT16_SHARES = (0.03, 0.2)
UPDATE_SHARE = 1e-3  # the least for a variable, as a share of its largest change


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


# Weights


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


# Vision


def application(
    build: Callable[..., keras.Model], size: int, rng: Rng, raw: bool = False
) -> Program:
    """A stock Keras classifier. With `raw` it expects pixels in 0..255."""
    model = build(weights=None, input_shape=(size, size, 3), classifier_activation=None)
    # Each image has a tint of its own, which survives global pooling.
    images = normal(rng, 8, size, size, 3, scale=0.5) + normal(rng, 8, 1, 1, 3, scale=0.3)
    if raw:
        images = np.clip(128 + 100 * images, 0, 255)
    calibrate(randomize(model, rng), images)
    return inference(model, images[:2])


def conv_block(x: Any, filters: int, strides: int = 1) -> Any:
    x = layers.Conv2D(filters, 3, strides, padding="same", use_bias=False)(x)
    return layers.Activation("relu")(layers.BatchNormalization()(x))


def small_cnn(rng: Rng) -> keras.Model:
    images = keras.Input((24, 24, 3), name="images")
    x = layers.MaxPooling2D()(conv_block(images, 16))
    x = layers.AveragePooling2D(3, 1, padding="same")(conv_block(x, 32, strides=2))
    x = layers.SeparableConv2D(32, 3, activation="tanh")(x)
    logits = layers.Dense(10, dtype="float32")(layers.Flatten()(x))
    return randomize(keras.Model(images, logits), rng)


def unet(rng: Rng) -> Program:
    images = keras.Input((48, 64, 3), name="images")
    x, skips = images, []
    for filters in (16, 32, 64):
        skips.append(conv_block(conv_block(x, filters), filters))
        x = layers.MaxPooling2D()(skips[-1])
    x = conv_block(x, 128)
    for upsample in (
        layers.Conv2DTranspose(64, 3, strides=2, padding="same"),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.UpSampling2D(interpolation="nearest"),
    ):
        skip = skips.pop()
        x = conv_block(layers.Concatenate()([upsample(x), skip]), skip.shape[-1])
    model = randomize(keras.Model(images, layers.Conv2D(5, 1)(x)), rng)
    batch = normal(rng, 2, 48, 64, 3)
    calibrate(model, batch)
    return inference(model, batch)


def ssd(rng: Rng) -> Program:
    """Box and class heads on three feature maps, then decoding and the ten best detections."""
    ratios, classes = (0.5, 1.0, 2.0), 6
    images = keras.Input((96, 96, 3))
    x = conv_block(conv_block(images, 16, strides=2), 32, strides=2)
    heads, anchors = [], []
    for side in (0.2, 0.45, 0.8):
        x = conv_block(layers.DepthwiseConv2D(3, padding="same")(x), 64, strides=2)
        head = layers.Conv2D(len(ratios) * (4 + classes), 3, padding="same")(x)
        heads.append(layers.Reshape((-1, 4 + classes))(head))
        grid = (np.arange(x.shape[1]) + 0.5) / x.shape[1]
        anchors += [
            (i, j, side / r**0.5, side * r**0.5) for i in grid for j in grid for r in ratios
        ]
    model = randomize(keras.Model(images, layers.Concatenate(axis=1)(heads)), rng)
    batch = normal(rng, 2, 96, 96, 3)
    calibrate(model, batch)
    anchor_centres, anchor_sizes = np.split(np.array(anchors, np.float32), 2, axis=1)

    def detect(images: tf.Tensor) -> list[tf.Tensor]:
        offsets, scales, logits = tf.split(model(images), [2, 2, classes], axis=-1)
        centres = offsets / 10 * anchor_sizes + anchor_centres
        sizes = tf.exp(scales / 5) * anchor_sizes
        boxes = tf.clip_by_value(tf.concat([centres - sizes / 2, centres + sizes / 2], -1), 0, 1)
        best, places = tf.math.top_k(tf.reshape(logits[..., 1:], [tf.shape(logits)[0], -1]), 10)
        chosen = tf.gather(boxes, places // (classes - 1), batch_dims=1)
        return [boxes, tf.nn.softmax(logits), chosen, best, places % (classes - 1) + 1]

    return Program(detect, [batch])


def in_bfloat16(build: Callable[[Rng], keras.Model], rng: Rng) -> keras.Model:
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        return build(rng)
    finally:
        keras.config.set_dtype_policy("float32")


def bfloat16_cnn(rng: Rng) -> Program:
    model, images = in_bfloat16(small_cnn, rng), normal(rng, 8, 24, 24, 3)
    calibrate(model, images)
    return inference(model, images, shares=BFLOAT16_SHARES)


def cnn_train(rng: Rng) -> Program:
    model = small_cnn(rng)
    images = exact_stem(model, normal(rng, 16, 24, 24, 3))
    avoid_kinks(model, images)
    optimizer = keras.optimizers.SGD(0.1, momentum=0.9, nesterov=True)
    return training(rng, model, optimizer, images, integers(rng, 10, 16))


def resnet50_train(rng: Rng) -> Program:
    model = keras.applications.ResNet50(
        weights=None, input_shape=(64, 64, 3), classes=100, classifier_activation=None
    )
    images = exact_stem(randomize(model, rng), normal(rng, 8, 64, 64, 3))
    avoid_kinks(model, images)
    optimizer = keras.optimizers.SGD(0.1, momentum=0.9)
    return training(rng, model, optimizer, images, integers(rng, 100, 8))


# Transformers


class Positions(layers.Layer):
    """Adds a learned vector to each place of a sequence."""

    def build(self, shape: Sequence[int]) -> None:
        self.table = self.add_weight((512, shape[-1]), "zeros", name="embeddings")

    def call(self, x: Any) -> Any:
        return x + self.table[: x.shape[1]]


def encoder_block(x: Any, heads: int, mask: Any = None) -> Any:
    width = x.shape[-1]
    attention = layers.MultiHeadAttention(heads, width // heads)(x, x, attention_mask=mask)
    # Halved branches keep the tokens of a deep random encoder from becoming alike.
    x = layers.LayerNormalization(epsilon=1e-12)(x + 0.5 * attention)
    dense = layers.Dense(width)(layers.Dense(4 * width, activation="gelu")(x))
    return layers.LayerNormalization(epsilon=1e-12)(x + 0.5 * dense)


def bert(
    rng: Rng, vocabulary: int, width: int, batch: int, length: int
) -> tuple[list[Any], Any, list[np.ndarray]]:
    """Twelve layers. Returns the Keras inputs, the encoded sequence and one batch."""
    tokens, segments = (keras.Input((length,), dtype="int32") for _ in range(2))
    x = layers.Embedding(vocabulary, width)(tokens) + layers.Embedding(2, width)(segments)
    x = layers.LayerNormalization(epsilon=1e-12)(Positions()(x))
    mask = keras.ops.not_equal(tokens, 0)[:, None, :]
    for _ in range(12):
        x = encoder_block(x, width // 64, mask)
    arrays = [padded_tokens(rng, vocabulary, batch, length), integers(rng, 2, batch, length)]
    return [tokens, segments], x, arrays


def bert_infer(rng: Rng) -> Program:
    """The size of BERT-base."""
    inputs, sequence, arrays = bert(rng, vocabulary=30522, width=768, batch=2, length=128)
    pooled = layers.Dense(768, activation="tanh")(sequence[:, 0])
    return inference(randomize(keras.Model(inputs, [sequence, pooled]), rng), *arrays)


def bert_train(rng: Rng) -> Program:
    inputs, sequence, arrays = bert(rng, vocabulary=2048, width=256, batch=4, length=64)
    model = randomize(keras.Model(inputs, layers.Dense(2048)(sequence)), rng)
    optimizer = keras.optimizers.Adam(0.01, weight_decay=0.01)
    return training(rng, model, optimizer, *arrays, integers(rng, 2048, 4, 64))


def vision_transformer(rng: Rng) -> keras.Model:
    images = keras.Input((32, 32, 3), name="images")
    x = Positions()(layers.Reshape((16, 64))(layers.Conv2D(64, 8, strides=8)(images)))
    for _ in range(2):
        x = encoder_block(x, heads=4)
    return randomize(keras.Model(images, layers.Dense(10, dtype="float32")(x[:, 0])), rng)


def vit(rng: Rng) -> Program:
    return inference(vision_transformer(rng), normal(rng, 4, 32, 32, 3))


def bfloat16_vit(rng: Rng) -> Program:
    model = in_bfloat16(vision_transformer, rng)
    return inference(model, normal(rng, 4, 32, 32, 3), shares=BFLOAT16_SHARES)


def gpt(rng: Rng) -> Program:
    """Greedy decoding: a while loop reads the prompt, then its own output, through a KV cache."""
    vocabulary, width, heads, depth, batch, prompt_length, length = 500, 128, 4, 4, 2, 5, 20
    head_width = width // heads
    variables: list[tf.Variable] = []

    def weight(*shape: int, fan_in: int) -> tf.Variable:
        variables.append(tf.Variable(normal(rng, *shape, scale=fan_in**-0.5)))
        return variables[-1]

    words, places = weight(vocabulary, width, fan_in=1), weight(length, width, fan_in=1)
    unembed = weight(vocabulary, width, fan_in=width)
    blocks = [
        (
            weight(width, 3, heads, head_width, fan_in=width),
            weight(heads, head_width, width, fan_in=width),
            weight(width, 4 * width, fan_in=width),
            weight(4 * width, width, fan_in=4 * width),
        )
        for _ in range(depth)
    ]

    def norm(x: tf.Tensor) -> tf.Tensor:
        return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + 1e-6)

    def advance(at: tf.Tensor, token: tf.Tensor, cache: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        x = tf.gather(words, token) + places[at]
        for layer, (to_heads, from_heads, expand, contract) in enumerate(blocks):
            projected = tf.einsum("bw,wphd->pbhd", norm(x), to_heads)
            cache = tf.tensor_scatter_nd_update(cache, [[layer, at]], projected[None, 1:])
            keys, values = tf.unstack(cache[layer], axis=1)
            scores = tf.einsum("bhd,tbhd->bht", projected[0], keys) * head_width**-0.5
            shares = tf.nn.softmax(tf.where(tf.range(length) <= at, scores, -1e9))
            x += tf.einsum("bhd,hdw->bw", tf.einsum("bht,tbhd->bhd", shares, values), from_heads)
            x += tf.nn.gelu(norm(x) @ expand, approximate=True) @ contract
        return tf.matmul(norm(x), unembed, transpose_b=True), cache

    def generate(prompt: tf.Tensor) -> dict[str, tf.Tensor]:
        def body(at: Any, token: Any, cache: Any, tokens: Any, scores: Any) -> tuple[Any, ...]:
            token = tf.cond(at < prompt_length, lambda: prompt[:, at], lambda: token)
            logits, cache = advance(at, token, cache)
            best = tf.argmax(logits, -1, tf.int32)
            return at + 1, best, cache, tokens.write(at, token), scores.write(at, logits)

        start = (
            tf.constant(0),
            tf.zeros([batch], tf.int32),
            tf.zeros([depth, length, 2, batch, heads, head_width]),
            tf.TensorArray(tf.int32, length, element_shape=[batch]),
            tf.TensorArray(tf.float32, length, element_shape=[batch, vocabulary]),
        )
        *_, tokens, scores = tf.while_loop(lambda at, *_: at < length, body, start)
        return {"tokens": tf.transpose(tokens.stack()), "logits": scores.stack()}

    return Program(generate, [integers(rng, vocabulary, batch, prompt_length)], variables)


# Recurrent and dense models


def text_model(rng: Rng, *recurrent: layers.Layer) -> tuple[keras.Model, np.ndarray]:
    """A classifier of padded, masked token rows, and one batch for it."""
    tokens = keras.Input((24,), dtype="int32", name="tokens")
    x = layers.Embedding(200, 32, mask_zero=True)(tokens)
    for layer in recurrent:
        x = layer(x)
    model = randomize(keras.Model(tokens, layers.Dense(10)(x)), rng)
    return model, padded_tokens(rng, 200, 4, 24)


def lstm(rng: Rng) -> Program:
    return inference(*text_model(rng, layers.LSTM(64, return_sequences=True), layers.LSTM(48)))


def gru(rng: Rng) -> Program:
    frames = keras.Input((30, 13))
    x = layers.Conv1D(32, 3, padding="causal", dilation_rate=2, activation="relu")(frames)
    outputs = layers.GRU(48, return_sequences=True, return_state=True)(x)
    return inference(randomize(keras.Model(frames, outputs), rng), normal(rng, 3, 30, 13))


def bidirectional(rng: Rng) -> Program:
    first = layers.Bidirectional(layers.LSTM(32, return_sequences=True))
    second = layers.Bidirectional(layers.GRU(24), merge_mode="sum")
    return inference(*text_model(rng, first, second))


def lstm_train(rng: Rng) -> Program:
    model, tokens = text_model(rng, layers.LSTM(48))
    optimizer = keras.optimizers.Adam(0.01)
    return training(rng, model, optimizer, tokens, integers(rng, 10, 4), for_xla=True)


def dlrm(rng: Rng) -> Program:
    """Embedding bags and dense features, crossed by pairwise dot products."""
    rows, width, batch = (5000, 1200, 300, 40, 7, 20000), 16, 32
    tables = [tf.Variable(normal(rng, count, width, scale=0.5)) for count in rows]
    pairs = np.flatnonzero(np.tri(len(rows) + 1, k=-1))

    def tower(inputs: int, *sizes: int) -> keras.Model:
        hidden = [layers.Dense(size, activation="relu") for size in sizes[:-1]]
        stack = [keras.Input((inputs,)), *hidden, layers.Dense(sizes[-1])]
        return randomize(keras.Sequential(stack), rng)

    bottom, top = tower(13, 64, width), tower(width + len(pairs), 128, 64, 1)

    def score(counts: tf.Tensor, ids: tf.Tensor) -> dict[str, tf.Tensor]:
        features = [bottom(tf.math.log1p(counts))]
        for table, bag in zip(tables, tf.unstack(ids, axis=1), strict=True):
            vectors = tf.nn.embedding_lookup(table, tf.maximum(bag, 0) % table.shape[0])
            features.append(tf.reduce_sum(vectors * tf.cast(bag >= 0, tf.float32)[..., None], 1))
        stacked = tf.stack(features, axis=1)
        dots = tf.reshape(tf.matmul(stacked, stacked, transpose_b=True), [batch, -1])
        logit = top(tf.concat([features[0], tf.gather(dots, pairs, axis=1)], axis=1))
        return {"logit": logit, "click": tf.sigmoid(logit)}

    ids = rng.integers(0, 2**40, (batch, len(rows), 3))
    ids[rng.random(ids.shape) < 0.3] = -1  # an empty place in a bag
    counts = rng.poisson(3, (batch, 13)).astype(np.float32)
    weights = [v.value for v in bottom.weights + top.weights]
    return Program(score, [counts, ids], tables + weights)


def mlp(rng: Rng, activation: str = "relu") -> keras.Model:
    hidden = [layers.Dense(size, activation=activation) for size in (128, 64)]
    stack = [keras.Input((100,)), *hidden, layers.Dense(10, dtype="float32")]
    return randomize(keras.Sequential(stack), rng)


def mlp_train(rng: Rng) -> Program:
    batch = normal(rng, 32, 100), integers(rng, 10, 32)
    return training(rng, mlp(rng), keras.optimizers.Adam(0.01), *batch)


def mlp_train_loop(rng: Rng) -> Program:
    """Five steps in one program, as TPU training loops run, with a schedule and clipping."""
    schedule = keras.optimizers.schedules.CosineDecay(0.01, decay_steps=20)
    optimizer = keras.optimizers.AdamW(schedule, global_clipnorm=0.5)
    batches = normal(rng, 5, 32, 100), integers(rng, 10, 5, 32)
    one = training(rng, mlp(rng, "swish"), optimizer, *batches)

    def steps(features: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        def body(i: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return i + 1, total + one.fn(features[i], labels[i])

        return tf.while_loop(lambda i, _: i < 5, body, (0, 0.0))[1]

    return Program(steps, one.arrays, one.variables)


def mlp_train_signature(rng: Rng) -> Program:
    """A signature that trains: the logits after the step show whether the update was right."""
    one = mlp_train(rng)

    def train(features: tf.Tensor, labels: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"loss": one.fn(features, labels), "logits_after": one.model(features)}

    return Program(train, one.arrays, one.variables)


def bfloat16_train(rng: Rng) -> Program:
    model = in_bfloat16(partial(mlp, activation="tanh"), rng)
    batch = normal(rng, 8, 100), integers(rng, 10, 8)
    return training(rng, model, keras.optimizers.SGD(0.1), *batch, shares=BFLOAT16_SHARES)


# Containers


def evaluate(
    plain: Callable[..., Any],
    to_compile: Callable[..., Any],
    fetches: Sequence[str],
    arrays: Sequence[np.ndarray],
    variables: Mapping[str, tf.Variable],
) -> list[Values]:
    """Runs TensorFlow's kernels, then its XLA bridge, from the same state."""
    before = {name: variable.numpy() for name, variable in variables.items()}
    runs = []
    for run in (plain, tf.function(lambda *a: to_compile(*a), jit_compile=True, autograph=False)):
        results = tf.nest.flatten(run(*map(tf.constant, arrays)))
        values = {name: result.numpy() for name, result in zip(fetches, results, strict=True)}
        for name, variable in variables.items():
            if not np.array_equal(variable.numpy(), before[name]):
                values[name] = variable.numpy()
                variable.assign(before[name])
        runs.append(values)
    return runs


def judged(
    name: str, program: Program, inputs: Values, expected: Values, compiled: Values
) -> dict[str, Any]:
    """The inputs, results and per-output tolerances of a case, checked to be telling."""
    least, greatest = program.shares
    outputs = {}
    for key, want in expected.items():
        rtol = atol = 0.0
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(compiled[key], want, err_msg=f"{name}: {key}")
        else:
            updated = key in inputs
            size = float(np.abs(want - inputs[key] if updated else want).max())
            error = float(np.abs(compiled[key] - want).max())
            share = max(least, UPDATE_SHARE) if updated else least
            rtol, atol = 1e-6, max(ROOM * error, share * size)
            assert atol <= greatest * size + rtol * np.abs(want).max(), (
                f"{name}: {key} is ill conditioned: an error of {error:.2g} in {size:.2g}"
            )
            if not updated and want.ndim:
                spread = want.std(axis=0).mean()  # from one example of the batch to the next
                assert spread > atol * 0.2 / greatest, f"{name}: {key} hardly depends on the input"
        outputs[key] = {"dtype": want.dtype.name, "tolerance": (rtol, atol)}
    return {"inputs": inputs, "expected": expected, "outputs": outputs}


def traced(out: Writer, name: str, program: Program) -> None:
    """The GraphDef of a tf.function, whose variables are fed by node name."""
    concrete = program.trace(jit=program.for_xla or None)
    fetches = [t.name for t in concrete.outputs]
    inputs = {f"in{i}": array for i, array in enumerate(program.arrays)}
    by_handle = {id(v.handle): v for v in program.variables}
    variables = {}
    for outer, inner in concrete.graph.captures:
        if outer.dtype == tf.resource:
            variables[inner.op.name] = by_handle[id(outer)]
        if inner.op.type == "Placeholder":
            inputs[inner.op.name] = variables.get(inner.op.name, outer).numpy()
    plain = program.trace() if program.for_xla else concrete
    runs = evaluate(plain, concrete, fetches, program.arrays, variables)
    out.graph(name, concrete.graph.as_graph_def(), fetches, **judged(name, program, inputs, *runs))


def frozen(out: Writer, name: str, program: Program) -> None:
    """A GraphDef with its weights as constants. Freezing turns loops into Switch and Merge."""
    concrete = program.trace()
    flat = convert_variables_to_constants_v2(concrete)
    fetches = [t.name for t in flat.outputs]
    inputs = {t.op.name: array for t, array in zip(flat.inputs, program.arrays, strict=True)}
    runs = evaluate(flat, concrete, fetches, program.arrays, {})
    out.graph(name, flat.graph.as_graph_def(), fetches, **judged(name, program, inputs, *runs))


def saved_model(out: Writer, name: str, program: Program) -> None:
    module = tf.Module()
    module.weights = program.variables
    tf.saved_model.save(module, str(out.path(name) / "model"), signatures=program.trace())
    record_signature(out, name, program, [f"in{i}" for i in range(len(program.arrays))])


def keras_export(out: Writer, name: str, program: Program) -> None:
    """What model.export writes: the batch dimension is left open."""
    program.model.export(str(out.path(name) / "model"), format="tf_saved_model", verbose=False)
    record_signature(out, name, program, [tensor.name for tensor in program.model.inputs])


def record_signature(out: Writer, name: str, program: Program, keys: Sequence[str]) -> None:
    """Each of the two runs loads the folder afresh, so the files themselves are the oracle."""
    inputs, runs = dict(zip(keys, program.arrays, strict=True)), []
    for jit in (False, True):
        loaded = tf.saved_model.load(str(out.path(name) / "model"))
        signature = loaded.signatures["serving_default"]
        call = tf.function(lambda f, feeds: f(**feeds), jit_compile=jit, autograph=False)
        results = call(signature, {key: tf.constant(array) for key, array in inputs.items()})
        runs.append({key: value.numpy() for key, value in results.items()})
    ops = ops_in(signature.graph.as_graph_def())
    out.add(name, model="model", ops=ops, **judged(name, program, inputs, *runs))


zoo = keras.applications
CASES: dict[str, tuple[Callable[[Rng], Program], Callable[[Writer, str, Program], None]]] = {
    "resnet50_infer": (partial(application, zoo.ResNet50, 224), traced),
    "mobilenet_v2_infer": (partial(application, zoo.MobileNetV2, 96), frozen),
    "efficientnet_b0_infer": (partial(application, zoo.EfficientNetB0, 64, raw=True), keras_export),
    "inception_v3_infer": (partial(application, zoo.InceptionV3, 107), frozen),
    "convnext_tiny_infer": (partial(application, zoo.ConvNeXtTiny, 64, raw=True), saved_model),
    "unet_infer": (unet, keras_export),
    "ssd_infer": (ssd, frozen),
    "vit_infer": (vit, keras_export),
    "bert_infer": (bert_infer, traced),
    "gpt_greedy_decode": (gpt, saved_model),
    "lstm_infer": (lstm, keras_export),
    "gru_infer": (gru, frozen),
    "bidirectional_infer": (bidirectional, traced),
    "dlrm_infer": (dlrm, saved_model),
    "bfloat16_cnn_infer": (bfloat16_cnn, keras_export),
    "bfloat16_vit_infer": (bfloat16_vit, traced),
    "mlp_train": (mlp_train, traced),
    "mlp_train_loop": (mlp_train_loop, traced),
    "mlp_train_signature": (mlp_train_signature, saved_model),
    "bfloat16_mlp_train": (bfloat16_train, traced),
    "cnn_train": (cnn_train, traced),
    "lstm_train": (lstm_train, traced),
    "bert_train": (bert_train, traced),
    "resnet50_train": (resnet50_train, traced),
}


def build_program(out: Writer, name: str) -> Program:
    keras.backend.clear_session()  # layer names, and so node names, start afresh
    return CASES[name][0](out.rng(name))


def benchmark(name: str) -> Benchmark:
    """The function, inputs and variables that case `name` holds by default."""
    program = build_program(Writer(Path(), 0), name)
    return program.fn, program.arrays, program.variables


BENCHMARKS: dict[str, Callable[[], Benchmark]] = {
    name: partial(benchmark, name)
    for name in ("resnet50_infer", "resnet50_train", "bert_infer", "bert_train")
}


def write(out: Writer) -> None:
    tf.get_logger().setLevel("ERROR")
    warnings.filterwarnings("ignore", ".* was passed an input with a mask")  # the last RNN ends it
    for name, (_, container) in CASES.items():
        container(out, name, build_program(out, name))
