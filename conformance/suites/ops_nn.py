"""Convolution, pooling, normalization, activation, image and quantization ops.

A case is named `<Op>_<variant>`. A variant that ends in f16, bf16 or f64 has that float type.
Where TensorFlow's CPU kernel refuses a layout or an attribute, its XLA bridge is the oracle.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.util.quantization.uniform_quant_ops_attr_pb2 import (
    UniformQuantizedConvolutionDimensionNumbersAttr,
)
from tensorflow.python.framework import op_def_library

from cases import Writer

ops = tf.raw_ops
FLOATS = {"f16": np.float16, "bf16": tf.bfloat16.as_numpy_dtype, "f64": np.float64}
Shape = Sequence[int]
Case = Callable[..., None]


@dataclass(frozen=True)
class Feed:
    """An operand given at run time. Every other operand is a constant or an attribute."""

    draw: Callable[[np.random.Generator], Any]
    dtype: Any = None  # None: the float type of the case


def real(*shape: int, low: float = -1, high: float = 1, dtype: Any = None) -> Feed:
    return Feed(lambda rng: rng.uniform(low, high, shape), dtype)


def grid(*shape: int, step: float = 0.25, reach: int = 4, dtype: Any = None) -> Feed:
    """Multiples of `step`: exact in every float type, and full of ties."""
    return Feed(lambda rng: rng.integers(-reach, reach + 1, shape) * step, dtype)


def whole(*shape: int, low: int = 0, high: int, dtype: Any = np.int32) -> Feed:
    return Feed(lambda rng: rng.integers(low, high, shape), dtype)


def given(values: Any, dtype: Any = None) -> Feed:
    return Feed(lambda _: values, dtype)


def record(
    out: Writer,
    name: str,
    build: Callable[..., Any] | None = None,
    *,
    oracle: str = "both",
    tolerance: tuple[float, float] | None = None,
    **operands: Any,
) -> None:
    """Records `build(**operands)`; by default `build` is the op that `name` starts with."""
    build = build or getattr(ops, name.split("_")[0])
    rng, float_type = out.rng(name), FLOATS.get(name.split("_")[-1], np.float32)
    feeds = {
        key: np.asarray(feed.draw(rng)).astype(feed.dtype or float_type)
        for key, feed in operands.items()
        if isinstance(feed, Feed)
    }

    def graph(*tensors: tf.Tensor) -> Any:
        return build(**{**operands, **dict(zip(feeds, tensors))})

    out.function(name, graph, *feeds.values(), oracle=oracle, tolerance=tolerance)


@dataclass(frozen=True)
class Window:
    """The geometry of a convolution or pooling, by spatial dimension."""

    size: Shape
    kernel: Shape
    strides: Shape
    padding: str | Sequence[tuple[int, int]] = "SAME"
    dilations: Shape | None = None
    channels_first: bool = False
    groups: int = 1

    def arrange(self, batch: Any, spatial: Sequence[Any], depth: Any) -> list[Any]:
        return [batch, depth, *spatial] if self.channels_first else [batch, *spatial, depth]

    def input_shape(self, depth: int) -> list[int]:
        return self.arrange(2, self.size, depth)

    def output_shape(self, depth: int) -> list[int]:
        size, strides = np.array(self.size), np.array(self.strides)
        if self.padding != "SAME":
            size += 0 if self.padding == "VALID" else np.sum(self.padding, axis=1)
            size -= (np.array(self.kernel) - 1) * (self.dilations or 1)
        return self.arrange(2, (-(-size // strides)).tolist(), depth)

    def attributes(self) -> dict[str, Any]:
        attributes = {
            "strides": self.arrange(1, self.strides, 1),
            "padding": self.padding,
            "data_format": "".join(self.arrange("N", "DHW"[-len(self.size) :], "C")),
        }
        if self.dilations:
            attributes["dilations"] = self.arrange(1, self.dilations, 1)
        if not isinstance(self.padding, str):
            pairs = self.arrange((0, 0), self.padding, (0, 0))
            attributes.update(padding="EXPLICIT", explicit_paddings=np.ravel(pairs).tolist())
        return attributes


CONV_2D = {
    "same_even_kernel": Window((7, 6), (2, 4), (1, 1)),
    "same_strided": Window((8, 7), (3, 2), (2, 3)),
    "valid_strided": Window((8, 9), (3, 2), (2, 3), "VALID"),
    "stride_over_kernel": Window((8, 6), (1, 2), (3, 4)),
    "kernel_over_input": Window((2, 3), (5, 4), (1, 1)),
    "dilated": Window((9, 8), (3, 2), (1, 1), dilations=(2, 3)),
    "dilated_strided": Window((10, 9), (2, 3), (2, 3), dilations=(3, 2)),
    "explicit": Window((6, 7), (3, 2), (2, 1), [(0, 3), (2, 1)]),
    "nchw": Window((7, 6), (3, 2), (2, 1), [(2, 0), (1, 3)], (1, 2), channels_first=True),
    "groups": Window((5, 6), (3, 2), (1, 2), groups=2),
    "bf16": Window((5, 4), (2, 2), (1, 2), "VALID"),
    "f64": Window((5, 6), (3, 3), (2, 2)),
}
CONV_3D = {
    "same_strided": Window((5, 4, 6), (2, 3, 3), (2, 1, 2)),
    "valid_f64": Window((4, 6, 5), (3, 2, 1), (1, 3, 2), "VALID"),
    "ncdhw_dilated": Window((6, 4, 5), (2, 3, 2), (1, 2, 1), "SAME", (3, 1, 2), True),
}
DEPTHWISE = {
    "same_strided": Window((8, 7), (3, 2), (2, 2)),
    "valid_f64": Window((7, 9), (2, 3), (3, 3), "VALID"),
    "explicit": Window((5, 6), (3, 2), (1, 1), [(2, 0), (0, 1)]),
    "nchw_dilated": Window((8, 7), (3, 2), (1, 1), "SAME", (2, 3), True),
    "f16": Window((4, 5), (2, 2), (1, 1)),
}


def convolution_family(
    case: Case, names: Sequence[str], variant: str, window: Window, multiplier: int = 0
) -> None:
    """One geometry through a convolution and both backprops; depthwise if `multiplier`."""
    forward, to_input, to_filter = (f"{op}_{variant}" for op in names)
    depth, features = (3, 3 * multiplier) if multiplier else (4, 6)
    x, y = window.input_shape(depth), window.output_shape(features)
    kernel = [*window.kernel, depth // window.groups, multiplier or features]
    values = partial(grid, step=0.5, reach=2) if variant.endswith("16") else real
    oracle = "xla" if window.channels_first else "both"
    attributes = window.attributes()
    case(forward, input=values(*x), filter=values(*kernel), oracle=oracle, **attributes)
    oracle = "xla" if window.groups > 1 or window.dilations else oracle
    attributes.update(out_backprop=values(*y), oracle=oracle)
    case(to_input, input_sizes=x, filter=values(*kernel), **attributes)
    case(to_filter, input=values(*x), filter_sizes=kernel, **attributes)


def convolutions(case: Case) -> None:
    names: tuple[str, ...] = ("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter")
    for variant, window in CONV_2D.items():
        convolution_family(case, names, variant, window)
    names = ("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2")
    for variant, window in CONV_3D.items():
        convolution_family(case, names, variant, window)
    names = tuple(f"DepthwiseConv2dNative{s}" for s in ("", "BackpropInput", "BackpropFilter"))
    for variant, window in DEPTHWISE.items():
        convolution_family(case, names, variant, window, multiplier=2)
    convolution_family(case, names, "multiplier_one", Window((5, 6), (3, 3), (1, 1)), 1)

    same = {"strides": [1, 2, 1, 1], "padding": "SAME"}
    image, kernel = real(2, 6, 5, 4), real(3, 2, 4, 6)
    case(
        "Conv2D_int32",
        input=whole(1, 5, 4, 2, low=-9, high=9),
        filter=whole(2, 3, 2, 3, low=-9, high=9),
        **same,
    )
    case("Conv2D_empty_batch", input=real(0, 6, 5, 4), filter=kernel, **same)
    case(
        "Conv3D_groups",
        input=real(1, 4, 3, 5, 4),
        filter=real(2, 2, 3, 2, 6),
        strides=[1, 1, 1, 2, 1],
        padding="SAME",
        oracle="xla",
    )
    case("Conv_2d", input=image, filter=kernel, dilations=[1, 1, 2, 1], **same)
    case(
        "Conv_3d",
        input=real(1, 4, 5, 3, 2),
        filter=real(2, 3, 2, 2, 3),
        strides=[1, 1, 2, 1, 1],
        padding="VALID",
    )
    case(
        "Conv_explicit",
        input=image,
        filter=kernel,
        strides=[1, 1, 2, 1],
        padding="EXPLICIT",
        explicit_paddings=[0, 0, 2, 1, 0, 3, 0, 0],
    )
    case("Conv_batch_dims", input=real(3, 2, 6, 5, 4), filter=kernel, batch_dims=2, **same)
    case("Conv_groups", input=image, filter=real(3, 2, 2, 6), groups=2, oracle="xla", **same)
    case(
        "Conv_channels_first",
        input=real(2, 4, 6, 5),
        filter=kernel,
        strides=[1, 1, 2, 1],
        padding="SAME",
        data_format="CHANNELS_FIRST",
        oracle="xla",
    )

    for variant, size, strides, rates, padding in [
        ("same_strided", (2, 3), (2, 3), (1, 1), "SAME"),
        ("valid_rates", (3, 2), (1, 2), (2, 3), "VALID"),
        ("same_rates_f16", (2, 2), (2, 1), (3, 2), "SAME"),
    ]:
        case(
            f"ExtractImagePatches_{variant}",
            images=real(2, 7, 8, 3),
            ksizes=[1, *size, 1],
            strides=[1, *strides, 1],
            rates=[1, *rates, 1],
            padding=padding,
        )
    case(
        "ExtractImagePatches_int32",
        images=whole(1, 4, 5, 2, high=1 << 20),
        ksizes=[1, 2, 2, 1],
        rates=[1, 1, 1, 1],
        **same,
    )


POOL_2D = {
    "same_overlapping": Window((7, 6), (3, 4), (2, 1)),
    "valid_leftover": Window((8, 9), (3, 2), (2, 3), "VALID"),
    "nchw": Window((6, 7), (3, 2), (2, 3), channels_first=True),
    "window_over_input_f64": Window((2, 3), (4, 5), (1, 2)),
    "bf16": Window((5, 4), (3, 2), (1, 2)),
}
POOL_3D = {
    "same": Window((5, 4, 6), (2, 3, 3), (2, 1, 2)),
    "valid": Window((4, 6, 5), (3, 2, 2), (1, 3, 2), "VALID"),
    "ncdhw": Window((3, 5, 4), (2, 2, 3), (1, 2, 2), channels_first=True),
}


def after_max_pool(
    pool: str, gradient: str, x: tf.Tensor, grad: tf.Tensor, **attributes: Any
) -> tf.Tensor:
    pooled = getattr(ops, pool)(input=x, **attributes)
    return getattr(ops, gradient)(orig_input=x, orig_output=pooled, grad=grad, **attributes)


def pooling(case: Case) -> None:
    for rank, windows in (("", POOL_2D), ("3D", POOL_3D)):
        for index, (variant, window) in enumerate(windows.items()):
            x, y = window.input_shape(3), window.output_shape(3)
            pool = partial(
                case,
                ksize=window.arrange(1, window.kernel, 1),
                **window.attributes(),
                oracle="xla" if window.channels_first else "both",
            )
            # Negative inputs show padding that is zero when it should be minus infinity.
            negative = real(*x, low=-3, high=-1)
            pool(f"AvgPool{rank}_{variant}", **{"input" if rank else "value": negative})
            pool(f"AvgPool{rank}Grad_{variant}", orig_input_shape=x, grad=real(*y))
            for suffix in ("", "V2") if not rank and index in (0, 2) else ("",):
                forward = f"MaxPool{rank}{suffix}"
                pool(f"{forward}_{variant}", input=negative)
                # The first of tied maxima takes the whole gradient. TensorFlow's kernels and its
                # XLA bridge treat ties differently in 3D and with channels first, where only the
                # bridge can run, so there the inputs have none.
                distinct = Feed(partial(shuffled_planes, window))
                op = f"MaxPool{rank}Grad{suffix}"
                pool(
                    f"{op}_{variant}",
                    partial(after_max_pool, forward, op),
                    grad=grid(*y),
                    x=distinct if rank or window.channels_first else grid(*x, reach=2),
                )
                if index < 3:
                    op = f"MaxPool{rank}GradGrad{suffix}"
                    pool(
                        f"{op}_{variant}",
                        partial(after_max_pool, forward, op),
                        x=distinct,
                        grad=real(*x),
                    )
    case(
        "MaxPool_over_depth",
        input=real(2, 3, 2, 6),
        ksize=[1, 1, 1, 3],
        strides=[1, 1, 1, 3],
        padding="VALID",
    )
    case(
        "MaxPool_int32",
        input=whole(1, 5, 4, 2, low=-99, high=0),
        ksize=[1, 2, 3, 1],
        strides=[1, 2, 2, 1],
        padding="SAME",
    )


def shuffled_planes(window: Window, rng: np.random.Generator) -> np.ndarray:
    """Small positive integers, distinct within each plane even when rounded to bfloat16."""
    planes = np.tile(np.arange(1, np.prod(window.size) + 1), (6, 1))
    values = rng.permuted(planes, axis=1).reshape(2, 3, *window.size)
    return values if window.channels_first else np.moveaxis(values, 1, -1)


def batch_norm(version: str, **operands: Any) -> Any:
    """The reserve spaces are private to a backend, and inference defines no statistics."""
    results = getattr(ops, f"FusedBatchNorm{version}")(**operands)
    return results[:3] if operands["is_training"] else results[0]


def batch_norm_grad(
    version: str, dy: tf.Tensor, offset: tf.Tensor, mean: Any, variance: Any, **shared: Any
) -> Any:
    reserved = [mean, variance, tf.zeros([0])]
    if shared["is_training"]:
        forward = getattr(ops, f"FusedBatchNorm{version}")
        reserved = forward(offset=offset, mean=mean, variance=variance, **shared)[3:]
    count = 3 if version == "V3" else 2
    spaces = {f"reserve_space_{i + 1}": reserved[i] for i in range(count)}
    return getattr(ops, f"FusedBatchNormGrad{version}")(y_backprop=dy, **spaces, **shared)[:3]


def normalization(case: Case) -> None:
    channel = partial(real, 3, dtype=np.float32)
    for version, variant, layout, training, factor in [
        ("", "training", "NHWC", True, 1.0),
        ("", "inference_nchw", "NCHW", False, 1.0),
        ("V2", "running_average", "NHWC", True, 0.25),
        ("V2", "inference_f16", "NHWC", False, 1.0),
        ("V3", "training", "NHWC", True, 1.0),
        ("V3", "inference", "NHWC", False, 0.5),
        ("V3", "running_average_nchw", "NCHW", True, 0.1),
        ("V3", "training_ndhwc", "NDHWC", True, 1.0),
        ("V3", "inference_ncdhw", "NCDHW", False, 1.0),
        ("V3", "training_bf16", "NHWC", True, 0.5),
    ]:
        shape = [{"N": 2, "C": 3, "D": 2, "H": 4, "W": 5}[letter] for letter in layout]
        operands = {
            "x": real(*shape, low=-1, high=3),
            "scale": channel(),
            "offset": channel(),
            "mean": channel(),
            "variance": channel(low=0.2, high=2),
            "epsilon": 0.05,
            "data_format": layout,
            "is_training": training,
        }
        case(
            f"FusedBatchNorm{version}_{variant}",
            partial(batch_norm, version),
            exponential_avg_factor=factor,
            **operands,
        )
        case(
            f"FusedBatchNormGrad{version}_{variant}",
            partial(batch_norm_grad, version),
            dy=real(*shape),
            oracle="both" if training or layout[1] != "C" else "xla",
            **operands,
        )
    for variant, x in {"no_statistics": real(2, 3, 2, 3), "one_sample": real(1, 1, 1, 3)}.items():
        case(
            f"FusedBatchNormV3_{variant}",
            partial(batch_norm, "V3"),
            x=x,
            scale=channel(),
            offset=channel(),
            mean=[],
            variance=[],
            is_training=True,
        )

    def fused(side: tf.Tensor, **operands: Any) -> tf.Tensor:
        op = "_FusedBatchNormEx"
        return op_def_library.apply_op(op, "fused", side_input=[side], **operands)[0]

    case(
        "_FusedBatchNormEx_side_input_relu",
        fused,
        x=real(2, 3, 5, 4),
        side=real(2, 3, 5, 4),
        scale=real(4),
        offset=real(4),
        mean=real(4),
        variance=real(4, low=0.2),
        activation_mode="Relu",
        is_training=False,
        epsilon=0.05,
        exponential_avg_factor=1.0,
        data_format="NHWC",
        oracle="xla",
    )

    def lrn_grad(x: tf.Tensor, dy: tf.Tensor, **attributes: Any) -> tf.Tensor:
        y = ops.LRN(input=x, **attributes)
        return ops.LRNGrad(input_grads=dy, input_image=x, output_image=y, **attributes)

    for variant, attributes in {
        "defaults": {},
        "narrow": {"depth_radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.75},
        "radius_zero": {"depth_radius": 0, "beta": 1.0},
    }.items():
        case(f"LRN_{variant}", input=real(2, 3, 2, 7), **attributes)
        case(f"LRNGrad_{variant}", lrn_grad, x=real(2, 3, 2, 7), dy=real(2, 3, 2, 7), **attributes)
    case("LRN_f16", input=real(1, 2, 3, 5), depth_radius=1)
    for variant, dims in {"rank3": (3, 4, 5), "scalar": (), "empty": (0, 3), "bf16": (9,)}.items():
        case(f"L2Loss_{variant}", t=real(*dims))

    # Equal extents, so that adding along the wrong axis still has a valid shape.
    for variant, dims, layout in [
        ("nhwc", (2, 3, 3, 3), "NHWC"),
        ("nchw", (2, 3, 3, 3), "NCHW"),
        ("nchw_rank3_f16", (3, 3, 3), "NCHW"),
        ("nchw_rank5_f64", (2, 3, 2, 3, 3), "NCHW"),
        ("rank2_bf16", (3, 3), "NHWC"),
    ]:
        case(f"BiasAdd_{variant}", value=grid(*dims), bias=real(3), data_format=layout)
        case(f"BiasAddGrad_{variant}", out_backprop=grid(*dims), data_format=layout)
    case("BiasAddV1_int32", value=whole(2, 3, 3, high=99), bias=whole(3, high=99))


def activations(case: Case) -> None:
    corners = [0, -0.0, 6, -6, 1, -1, 1e-4, -1e-4, 15, -15, 100, -100]
    x = Feed(lambda rng: np.append(corners, rng.uniform(-8, 8, 23)).reshape(5, 7))
    for op, narrow in {
        "Relu": "bf16",
        "Relu6": "f16",
        "Elu": "f64",
        "Selu": "f16",
        "Softplus": "bf16",
        "Softsign": "f64",
        "LeakyRelu": "f16",
    }.items():
        second = {"outputs" if op in ("Elu", "Selu") else "features": x}
        if op == "Selu":  # At zero TensorFlow's kernel and its XLA bridge take different sides.
            second = {"outputs": real(5, 7, low=-1.7, high=3)}
        case(f"{op}_f32", features=x)
        case(f"{op}_{narrow}", features=x)
        case(f"{op}Grad_f32", gradients=real(5, 7), **second)
    for variant, alpha in {"steep": 2.5, "negative_alpha": -0.5}.items():
        case(f"LeakyRelu_{variant}", features=x, alpha=alpha)
        case(f"LeakyReluGrad_{variant}", gradients=real(5, 7), features=x, alpha=alpha)
    for op in ("Relu", "Relu6"):
        case(f"{op}_int32", features=whole(19, low=-9, high=10))
    for op in ("Relu", "Relu6", "Elu", "Softplus"):
        case(f"{op}_not_finite", features=given([np.inf, -np.inf, np.nan, 2]))
    # Small results must keep their relative accuracy, which log(1 + exp(x)) loses.
    case("Softplus_tiny", features=real(17, low=-30, high=-8), tolerance=(1e-3, 0))


def softmaxes(case: Case) -> None:
    masked = given([[0.5, -np.inf, 2], [-np.inf, -np.inf, -3]])
    logits = partial(real, low=-4, high=4)
    for op in ("Softmax", "LogSoftmax"):
        for variant, x in {
            "rank1_f64": logits(7),
            "rank4": logits(2, 3, 2, 5),
            "masked": masked,
            "huge": real(4, 5, low=995, high=1000),
            "bf16": logits(3, 9),
        }.items():
            case(f"{op}_{variant}", logits=x)
    labels = Feed(lambda rng: rng.dirichlet(np.ones(5), 4))
    for variant, x, y in [
        ("soft_labels", logits(4, 5), labels),
        ("unnormalized_labels_f64", logits(4, 5), real(4, 5, low=0)),
        ("huge", real(4, 5, low=-500, high=500), labels),
        ("broadcast_labels", logits(4, 5), real(1, 5, low=0)),
        ("f16", logits(4, 5), labels),
    ]:
        case(f"SoftmaxCrossEntropyWithLogits_{variant}", features=x, labels=y)
    for variant, x, y in [
        ("int32", logits(6, 5), whole(6, high=5)),
        ("int64_f64", logits(6, 5), whole(6, high=5, dtype=np.int64)),
        ("huge", real(6, 5, low=-500, high=500), whole(6, high=5)),
        ("masked", masked, given([2, 2], np.int32)),
        ("bf16", logits(6, 5), whole(6, high=5)),
    ]:
        case(f"SparseSoftmaxCrossEntropyWithLogits_{variant}", features=x, labels=y)


def resizing(case: Case) -> None:
    modes = {
        "legacy": {},
        "corners": {"align_corners": True},
        "centers": {"half_pixel_centers": True},
    }
    sizes = {"up": ((3, 4), (7, 9)), "down": ((9, 7), (4, 3))}
    single = {"single": ((1, 5), (3, 1))}  # Aligning corners divides by the size less one.
    for mode, attributes in modes.items():
        for change, (old, new) in (sizes | single if mode == "corners" else sizes).items():
            image = real(2, *old, 3)
            for op in ("ResizeBilinear", "ResizeNearestNeighbor"):
                case(f"{op}_{mode}_{change}", images=image, size=new, **attributes)
            case(
                f"ResizeBilinearGrad_{mode}_{change}",
                grads=real(2, *new, 3),
                original_image=image,
                **attributes,
            )
    # Source positions that fall exactly between two pixels.
    case(
        "ResizeNearestNeighbor_corners_halfway",
        images=real(1, 3, 4, 2),
        size=(5, 7),
        align_corners=True,
    )
    pixels = whole(1, 4, 3, 2, high=256, dtype=np.uint8)
    for op in ("ResizeBilinear", "ResizeNearestNeighbor"):
        case(f"{op}_uint8", images=pixels, size=(8, 6), half_pixel_centers=True)
        case(f"{op}_f16", images=grid(1, 4, 3, 2), size=(2, 6))


def colours(case: Case) -> None:
    image = real(2, 3, 5, 3, low=0)
    # Black, white, greys, and colours with two equal channels.
    palette = given(np.reshape(np.meshgrid(*[[0, 0.5, 1]] * 3), (3, 3, 9)).T)
    for variant, x in {"random": image, "palette": palette}.items():
        case(f"RGBToHSV_{variant}", images=x)
        case(f"HSVToRGB_{variant}", images=x)
    case("RGBToHSV_rank1_f64", images=real(3, low=0))
    case("HSVToRGB_rank2_f64", images=real(7, 3, low=0))
    case("AdjustHue_forward", images=image, delta=given(0.37))
    case("AdjustHue_backward_palette", images=palette, delta=given(-0.8))
    case("AdjustSaturation_weaker", images=image, scale=given(0.4))
    case("AdjustSaturation_clipped_palette", images=palette, scale=given(2.5))
    case("AdjustContrastv2_batch", images=image, contrast_factor=given(1.7))
    case("AdjustContrastv2_rank3", images=real(4, 5, 2), contrast_factor=given(-0.5))


def padded_selection(**operands: Any) -> Any:
    """What pads the selection is not defined, so it is masked."""
    indices, count = ops.NonMaxSuppressionV4(pad_to_max_output_size=True, **operands)
    return tf.where(tf.range(tf.size(indices)) < count, indices, -1), count


def suppression(case: Case) -> None:
    def scattered(rng: np.random.Generator) -> np.ndarray:
        corner = rng.uniform(0, 1, (17, 2))
        return np.hstack([corner, corner + rng.uniform(0.5, 1, (17, 2))])

    # Each box overlaps only its neighbours, so a suppressed box must not suppress the next.
    chain = np.array([[0, 0.4 * i, 1, 0.4 * i + 1] for i in range(6)])
    falling = given(np.linspace(0.9, 0.4, 6))
    for variant, boxes, scores, limit, overlap, floor in [
        ("random", Feed(scattered), real(17, low=0), 12, 0.3, 0.0),
        ("limited", Feed(scattered), real(17, low=0), 3, 0.6, 0.0),
        ("score_threshold", Feed(scattered), real(17), 17, 0.5, 0.2),
        ("chain", given(chain), falling, 5, 0.3, 0.0),
        ("flipped_corners", given(chain[:, [2, 3, 0, 1]]), falling, 5, 0.3, 0.0),
        ("tied_scores", given(chain), given([0.5] * 6), 5, 0.3, 0.0),
        ("none_left", given(chain), falling, 4, 0.3, 2.0),
    ]:
        operands = {
            "boxes": boxes,
            "scores": scores,
            "max_output_size": limit,
            "iou_threshold": given(overlap),
            "score_threshold": given(floor),
        }
        case(f"NonMaxSuppressionV4_{variant}", padded_selection, **operands)
        if variant in ("random", "chain"):
            case(f"NonMaxSuppressionV3_{variant}", **operands)


def fake_quantization(case: Case) -> None:
    x = real(5, 7, low=-4, high=4)
    for variant, inputs, low, high, attributes in [
        ("nudged", x, -1.3, 2.9, {}),
        ("narrow_3_bits", x, -2.2, 1.7, {"num_bits": 3, "narrow_range": True}),
        ("positive_range", x, 0.5, 3.0, {"num_bits": 4}),
        ("negative_range", x, -3.0, -0.5, {"num_bits": 5}),
        ("ties", given(np.arange(-12, 29) / 8), -1.0, 2.75, {"num_bits": 4}),
    ]:
        op, gradients = "FakeQuantWithMinMax", real(41) if variant == "ties" else real(5, 7)
        fixed = {"inputs": inputs, "min": low, "max": high, **attributes}
        fed = {**fixed, "min": given(low), "max": given(high)}
        for kind, operands in (("Args", fixed), ("Vars", fed)):
            case(f"{op}{kind}_{variant}", **operands)
            if not variant.endswith("range"):
                case(f"{op}{kind}Gradient_{variant}", gradients=gradients, **operands)
    bounds = {"min": given([-1.3, 0.4, -3.0]), "max": given([2.9, 2.0, -0.5])}
    for variant, shape, attributes in [
        ("rank1", (3,), {}),
        ("rank4_narrow", (2, 3, 3, 3), {"num_bits": 4, "narrow_range": True}),
    ]:
        op = "FakeQuantWithMinMaxVarsPerChannel"
        operands = {"inputs": real(*shape, low=-4, high=4), **bounds, **attributes}
        case(f"{op}_{variant}", **operands)
        case(f"{op}Gradient_{variant}", gradients=real(*shape), **operands)

    scalar = {"input": x, "input_min": given(-2.1), "input_max": given(3.3)}
    per_row = {
        "input": real(2, 3, 4, low=-4, high=4),
        "input_min": given([-1.0, -2.5, -0.3]),
        "input_max": given([3.0, 1.1, 0.9]),
        "axis": 1,
    }
    halves = {
        "input": given(np.arange(-20, 20) / 8),
        "input_min": given(-2.0),
        "input_max": given(1.75),
        "num_bits": 4,
        "range_given": True,
    }
    variants: dict[str, Any] = {
        "V2_measured_range": scalar,
        "V2_given_range": {**scalar, "range_given": True, "num_bits": 5},
        "V2_unsigned": {
            **scalar,
            "input_min": given(0),
            "range_given": True,
            "signed_input": False,
        },
        "V2_narrow": {**scalar, "narrow_range": True, "num_bits": 3},
        "V2_half_to_even": halves,
        "V2_half_up": {**halves, "round_mode": "HALF_UP"},
        "V2_axis_measured": {**per_row, "num_bits": 4},
        "V2_axis_given": {**per_row, "range_given": True, "oracle": "xla"},
        "V2_all_zero": {**scalar, "input": given(np.zeros(4))},
        "V3_fed_bits": {**scalar, "num_bits": given(4, np.int32)},
        "V3_axis_narrow": {**per_row, "num_bits": 6, "narrow_range": True},
        "V4_given_range": {**scalar, "range_given": True, "narrow_range": True},
        "V4_f64": {**scalar, "num_bits": 6},
    }
    for name, operands in variants.items():
        case(f"QuantizeAndDequantize{name}", **operands)


def quantized(op: str, types: dict[str, tf.DType], **operands: Any) -> tf.Tensor:
    """Runs `op` on plain integers: bitcasts stand between them and the quantized types."""
    typed = {key: tf.bitcast(operands[key], dtype) for key, dtype in types.items()}
    result = getattr(ops, op)(**{**operands, **typed})
    plain = {tf.qint8: tf.int8, tf.qint32: tf.int32}.get(result.dtype)
    return tf.bitcast(result, plain) if plain else result


def quantization(case: Case) -> None:
    def run(name: str, types: dict[str, tf.DType], **operands: Any) -> None:
        case(name, partial(quantized, name.split("_")[0], types), **operands)

    def affine(prefix: str, scale: Any, zero: Any) -> dict[str, Any]:
        return {f"{prefix}scales": scale, f"{prefix}zero_points": zero}

    def limits(prefix: str, bits: int) -> dict[str, int]:
        half = 1 << (bits - 1)
        return {f"{prefix}quantization_min_val": -half, f"{prefix}quantization_max_val": half - 1}

    signed = partial(whole, low=-128, high=128, dtype=np.int8)
    unsigned = partial(whole, high=256, dtype=np.uint8)
    ranges = {"min_range": given(-1.5), "max_range": given(4.0)}
    run("Dequantize_qint8", {"input": tf.qint8}, input=signed(3, 7), **ranges)
    run("Dequantize_quint8", {"input": tf.quint8}, input=unsigned(3, 7), **ranges)
    run(
        "Dequantize_to_bfloat16",
        {"input": tf.quint8},
        input=unsigned(3, 7),
        dtype=tf.bfloat16,
        **ranges,
    )

    per_tensor = {**affine("", 0.03, 5), **limits("", 8)}
    run(
        "UniformQuantize_saturating",
        {},
        input=real(3, 7, low=-5, high=5),
        Tout=tf.qint8,
        **per_tensor,
    )
    run(
        "UniformDequantize_zero_point",
        {"input": tf.qint8},
        input=signed(3, 7),
        Tout=tf.float32,
        **per_tensor,
    )
    wide = partial(whole, low=-500, high=500)
    run(
        "UniformRequantize_to_qint8",
        {"input": tf.qint32},
        input=wide(3, 7),
        Tout=tf.qint8,
        **affine("input_", 0.25, 3),
        **limits("input_", 32),
        **affine("output_", 0.75, -2),
        **limits("output_", 8),
    )
    run(
        "UniformQuantizedClipByValue_qint32",
        dict.fromkeys(("operand", "min", "max"), tf.qint32),
        operand=wide(3, 7),
        min=given(-100, np.int32),
        max=given(250, np.int32),
        **affine("", 0.5, 0),
        **limits("", 32),
    )
    run(
        "UniformQuantizedAdd_broadcast",
        {"lhs": tf.qint32, "rhs": tf.qint32},
        lhs=wide(3, 7),
        rhs=wide(7),
        **affine("lhs_", 0.5, 0),
        **affine("rhs_", 0.5, 0),
        **affine("output_", 0.5, 0),
        **limits("lhs_", 32),
        **limits("rhs_", 32),
        **limits("output_", 32),
    )
    product = {
        "Tout": tf.qint32,
        **affine("lhs_", 0.5, 3),
        **affine("rhs_", 0.25, 0),
        **affine("output_", 0.125, 0),
        **limits("lhs_", 8),
        **limits("rhs_", 8),
        **limits("output_", 32),
    }
    bytes_in = {"lhs": tf.qint8, "rhs": tf.qint8}
    run("UniformQuantizedDot_zero_point", bytes_in, lhs=signed(3, 5), rhs=signed(5, 4), **product)
    nhwc = UniformQuantizedConvolutionDimensionNumbersAttr(
        input_feature_dimension=3,
        input_spatial_dimensions=[1, 2],
        kernel_input_feature_dimension=2,
        kernel_output_feature_dimension=3,
        kernel_spatial_dimensions=[0, 1],
        output_feature_dimension=3,
        output_spatial_dimensions=[1, 2],
    ).SerializeToString()
    run(
        "UniformQuantizedConvolution_strided",
        bytes_in,
        lhs=signed(1, 5, 6, 2),
        rhs=signed(2, 3, 2, 3),
        padding="SAME",
        window_strides=[2, 1],
        lhs_dilation=[1, 1],
        rhs_dilation=[1, 1],
        dimension_numbers=nhwc,
        **product,
    )


def write(out: Writer) -> None:
    for family in (
        convolutions,
        pooling,
        normalization,
        activations,
        softmaxes,
        resizing,
        colours,
        suppression,
        fake_quantization,
        quantization,
    ):
        family(partial(record, out))
