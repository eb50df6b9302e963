"""Models that jax2tf saved, whose body is one `XlaCallModule`. No part of this needs libtpu."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from jax.experimental import jax2tf

from benchmark.lowering import take_turns
from benchmark.measure import compile_alone, growth_row, row, table, tpubridge

# A model asks this for each weight by its shape, in a fixed order.
Weights = Callable[..., Any]
Model = Callable[[Weights, Any], Any]


def transformer(weight: Weights, x: Any, layers: int = 12) -> Any:
    def norm(x: Any) -> Any:
        return jax.nn.standardize(x) * weight(width) + weight(width)

    width = x.shape[-1]
    for _ in range(layers):
        q, k, v = jnp.einsum("btw,wphd->pbthd", norm(x), weight(width, 3, 4, width // 4))
        x += jax.nn.dot_product_attention(q, k, v).reshape(x.shape) @ weight(width, width)
        x += jax.nn.gelu(norm(x) @ weight(width, 4 * width)) @ weight(4 * width, width)
    return x


def resnet50(weight: Weights, x: Any) -> Any:
    def conv(x: Any, size: int, features: int, stride: int = 1) -> Any:
        kernel, layout = weight(size, size, x.shape[-1], features), ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "SAME", None, None, layout)
        scale, bias, mean, variance = (weight(features) for _ in range(4))
        return (x - mean) * jax.lax.rsqrt(variance + 1e-5) * scale + bias

    x = jax.nn.relu(conv(x, 7, 64, 2))
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    for features, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and features > 64 else 1
            y = jax.nn.relu(conv(jax.nn.relu(conv(x, 1, features)), 3, features, stride))
            shortcut = conv(x, 1, 4 * features, stride) if block == 0 else x
            x = jax.nn.relu(shortcut + conv(y, 1, 4 * features))
    return x.mean((1, 2)) @ weight(2048, 1000)


TOKENS, IMAGES = (2, 128, 256), (2, 224, 224, 3)
MODELS: dict[str, tuple[Model, tuple[int, ...]]] = {
    "jax_transformer": (transformer, TOKENS),
    "jax_resnet50": (resnet50, IMAGES),
}


def save(folder: Path, model: Model, shape: tuple[int, ...]) -> Any:
    """Writes a SavedModel, and returns the same program as JAX lowers it."""
    weights: list[Any] = []

    def new_weight(*shape: int) -> Any:
        weights.append(np.ones(shape, np.float32))
        return jnp.ones(shape)

    def apply(weights: list[Any], x: Any) -> Any:
        remaining = iter(weights)
        return model(lambda *_: next(remaining), x)

    x = jax.ShapeDtypeStruct(shape, np.float32)
    jax.eval_shape(partial(model, new_weight), x)
    converted, module = jax2tf.convert(apply, with_gradient=False), tf.Module()
    module.weights = [tf.Variable(each) for each in weights]
    serve = tf.function(lambda x: converted(list(module.weights), x), autograph=False)
    tf.saved_model.save(module, str(folder), serve.get_concrete_function(tf.TensorSpec(shape)))
    os.sync()
    return jax.jit(apply).lower(weights, x)


def beside_tensorflow(folder: Path) -> None:
    table("Model", "TensorFlow", "tpubridge", "Ratio", "Least ratio", "Flops over JAX's")
    for name, (model, shape) in MODELS.items():
        saved, bundle = folder / name, folder / f"{name}_lowered"
        their_hlo = save(saved, model, shape).compiler_ir("hlo").as_serialized_hlo_module_proto()
        (folder / "jax.hlo.pb").write_bytes(their_hlo)
        loaded = tf.saved_model.load(str(saved))
        compiled = tf.function(loaded.signatures["serving_default"], jit_compile=True)
        stages = compiled.experimental_get_compiler_ir(tf.zeros(shape))
        stages(stage="hlo_serialized")
        command = ["lower", saved, "-o", bundle]
        times = take_turns(partial(stages, stage="hlo_serialized"), partial(tpubridge, *command))
        ours, theirs = (
            compile_alone(hlo, "cpu").flops
            for hlo in (bundle / "cluster.hlo.pb", folder / "jax.hlo.pb")
        )
        row(name, *times, f"{ours / theirs:.3f}")

    table("Growth", "Time", "Ratio", "Peak memory", "Ratio")
    save(folder / "jax_deep", partial(transformer, layers=120), TOKENS)
    small, large = (
        ["lower", folder / name, "-o", folder / f"{name}_lowered"]
        for name in ("jax_transformer", "jax_deep")
    )
    growth_row("12 to 120 layers of jax_transformer", small, large)
