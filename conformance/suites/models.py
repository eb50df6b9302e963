"""Whole models, for inference and training, in the containers that people ship them in.

Weights are random, so three things keep the cases sharp:
  - batch norms are calibrated and logits are fetched, so outputs depend on the input;
  - training avoids kinks (a ReLU input near zero, Adam's first step), so rounding stays small;
  - each output gets its own tolerance, five times what TensorFlow's XLA bridge needs, and a
    variable is judged by the size of its update, not of its value.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from cases import Writer
from suites._models.containers import frozen, keras_export, saved_model, traced
from suites._models.program import (
    BFLOAT16_SHARES,
    Program,
    Rng,
    avoid_kinks,
    calibrate,
    exact_stem,
    inference,
    integers,
    normal,
    padded_tokens,
    randomize,
    training,
)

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


BENCHMARKS = ("resnet50_infer", "resnet50_train", "bert_infer", "bert_train")


def write(out: Writer) -> None:
    tf.get_logger().setLevel("ERROR")
    warnings.filterwarnings("ignore", ".* was passed an input with a mask")  # the last RNN ends it
    for name, (_, container) in CASES.items():
        container(out, name, build_program(out, name))
