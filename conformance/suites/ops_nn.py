"""Convolution, pooling, normalization and activation ops.

Where TensorFlow's CPU kernel refuses a layout or an attribute, its XLA bridge is the oracle.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_library, op_def_registry

from cases import Writer
from suites._feeds import f32, fp, i32, i64, u8
from suites._one_op import Case, Tensor, ops, record, regressions

Sizes = Sequence[int]
STRIDED = {"strides": [1, 2, 1, 1], "padding": "SAME"}


@dataclass(frozen=True)
class Window:
    """The geometry of a convolution or pooling, by spatial dimension."""

    size: Sizes
    kernel: Sizes
    strides: Sizes
    padding: str | Sequence[tuple[int, int]] = "SAME"
    dilations: Sizes | None = None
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
    values = partial(fp.grid, step=0.5, reach=2) if variant.endswith("16") else fp
    oracle = "xla" if window.channels_first else "both"
    attributes = window.attributes()
    case(forward, input=values(x), filter=values(kernel), oracle=oracle, **attributes)
    oracle = "xla" if window.groups > 1 or window.dilations else oracle
    attributes.update(out_backprop=values(y), oracle=oracle)
    case(to_input, input_sizes=x, filter=values(kernel), **attributes)
    case(to_filter, input=values(x), filter_sizes=kernel, **attributes)


def private(op: str, **operands: Any) -> Any:
    """An op whose name starts with an underscore, which Python has no function for."""
    optional = [attr for attr in op_def_registry.get(op).attr if attr.HasField("default_value")]
    defaults = {attr.name: None for attr in optional if not attr.name.startswith("num_")}
    return op_def_library.apply_op(op, "fused", **(defaults | operands))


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
    image, kernel = fp("2654"), fp("3246")
    case("Conv2D_int32", input=i32("1542", -9, 8), filter=i32("2323", -9, 8), **same)
    case("Conv2D_empty_batch", input=fp("0654"), filter=kernel, **same)
    case(
        "Conv3D_groups",
        input=fp("14354"),
        filter=fp("22326"),
        strides=[1, 1, 1, 2, 1],
        padding="SAME",
        oracle="xla",
    )
    case("Conv_2d", input=image, filter=kernel, dilations=[1, 1, 2, 1], **same)
    case("Conv_3d", input=fp("14532"), filter=fp("23223"), strides=[1, 1, 2, 1, 1], padding="VALID")
    case(
        "Conv_explicit",
        input=image,
        filter=kernel,
        strides=[1, 1, 2, 1],
        padding="EXPLICIT",
        explicit_paddings=[0, 0, 2, 1, 0, 3, 0, 0],
    )
    case("Conv_batch_dims", input=fp("32654"), filter=kernel, batch_dims=2, **same)
    case("Conv_groups", input=image, filter=fp("3226"), groups=2, oracle="xla", **same)
    case(
        "Conv_channels_first",
        input=fp("2465"),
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
            images=fp("2783"),
            ksizes=[1, *size, 1],
            strides=[1, *strides, 1],
            rates=[1, *rates, 1],
            padding=padding,
        )
    case(
        "ExtractImagePatches_int32",
        images=i32("1452", 0, 1 << 20),
        ksizes=[1, 2, 2, 1],
        rates=[1, 1, 1, 1],
        **same,
    )


def convolution_corners(case: Case) -> None:
    case(
        "Conv2DBackpropInput_spatial_sizes",
        input_sizes=[6, 5],
        filter=fp("3246"),
        out_backprop=fp("2356"),
        **STRIDED,
    )

    def empty(x: Tensor, w: Tensor) -> list[Tensor]:
        valid = {"strides": [1] * 4, "padding": "VALID"}
        none = ops.Conv2D(input=x[:0], filter=w, **valid)
        pooled = ops.MaxPool(input=x[:0], ksize=[1, 2, 2, 1], **valid)
        return [
            none,
            ops.Conv2DBackpropInput(input_sizes=x[:0].shape, filter=w, out_backprop=none, **valid),
            ops.Conv2DBackpropFilter(input=x[:0], filter_sizes=w.shape, out_backprop=none, **valid),
            pooled,
            ops.AvgPoolGrad(orig_input_shape=x[:0].shape, grad=pooled, ksize=[1, 2, 2, 1], **valid),
            ops.Softmax(logits=x[:0]),
        ]

    case("Conv_empty_results", empty, x=fp("2354"), w=fp("3246"))

    def fused(x: Tensor, w: Tensor, v: Tensor) -> list[Tensor]:
        convolve = partial(private, "_FusedConv2D", input=x, filter=w, host_args=[], **STRIDED)
        multiply = partial(private, "_FusedMatMul", a=x[0, 0], args=[v[0]])
        biased = [
            convolve(args=[v[0]], num_args=1, fused_ops=["BiasAdd", *steps], leakyrelu_alpha=0.3)
            for steps in ([], ["Relu6"], ["Elu"], ["LeakyRelu"])
        ]
        statistics = [v[0], v[1], v[2], tf.abs(v[3])]
        return [
            *biased,
            convolve(args=statistics, num_args=4, fused_ops=["FusedBatchNorm", "Relu"]),
            multiply(b=w[0, 0], fused_ops=["BiasAdd", "Relu"]),
            multiply(b=tf.transpose(w[0, 0]), transpose_b=True, fused_ops=["BiasAdd", "Tanh"]),
            multiply(b=w[0, 0], fused_ops=["BiasAdd", "Sigmoid"]),
        ]

    case("Fused_steps", fused, x=fp("2654"), w=fp("3246"), v=fp("46"))

    def patches(x: Tensor) -> list[Tensor]:
        tiles = {"ksizes": [1, 2, 3, 1], "strides": [1, 2, 3, 1], "rates": [1] * 4}
        volume = tf.reshape(x, [1, 2, 7, 8, 3])
        return [
            ops.ExtractImagePatches(images=x, padding="SAME", **tiles),
            ops.ExtractImagePatches(images=tf.complex(x, x), padding="VALID", **tiles),
            ops.ExtractVolumePatches(
                input=volume, ksizes=[1, 2, 3, 2, 1], strides=[1, 1, 2, 2, 1], padding="SAME"
            ),
        ]

    case("Patches_tiles_and_volumes", patches, x=fp("2783"))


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
            negative = fp(x, -3, -1)
            pool(f"AvgPool{rank}_{variant}", **{"input" if rank else "value": negative})
            pool(f"AvgPool{rank}Grad_{variant}", orig_input_shape=x, grad=fp(y))
            for suffix in ("", "V2") if not rank and index in (0, 2) else ("",):
                forward = f"MaxPool{rank}{suffix}"
                pool(f"{forward}_{variant}", input=negative)
                # The first of tied maxima takes the whole gradient. TensorFlow's kernels and its
                # XLA bridge treat ties differently in 3D and with channels first, where only the
                # bridge can run, so there the inputs have none.
                distinct = fp.drawn(partial(shuffled_planes, window))
                op = f"MaxPool{rank}Grad{suffix}"
                pool(
                    f"{op}_{variant}",
                    partial(after_max_pool, forward, op),
                    grad=fp.grid(y),
                    x=distinct if rank or window.channels_first else fp.grid(x, reach=2),
                )
                if index < 3:
                    op = f"MaxPool{rank}GradGrad{suffix}"
                    pool(
                        f"{op}_{variant}",
                        partial(after_max_pool, forward, op),
                        x=distinct,
                        grad=fp(x),
                    )
    case(
        "MaxPool_over_depth",
        input=fp("2326"),
        ksize=[1, 1, 1, 3],
        strides=[1, 1, 1, 3],
        padding="VALID",
    )
    case(
        "MaxPool_int32",
        input=i32("1542", -99, -1),
        ksize=[1, 2, 3, 1],
        strides=[1, 2, 2, 1],
        padding="SAME",
    )


def shuffled_planes(window: Window, rng: np.random.Generator) -> np.ndarray:
    """Small positive integers, distinct within each plane even when rounded to bfloat16."""
    planes = np.tile(np.arange(1, np.prod(window.size) + 1), (6, 1))
    values = rng.permuted(planes, axis=1).reshape(2, 3, *window.size)
    return values if window.channels_first else np.moveaxis(values, 1, -1)


def pooling_corners(case: Case) -> None:
    window = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1]}

    def ties(x: Tensor, dx: Tensor) -> list[Any]:
        same = {**window, "padding": "SAME"}
        explicit = {**window, "padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 1, 0, 1, 0, 0]}
        pooled, padded = ops.MaxPool(input=x, **same), ops.MaxPool(input=dx, **explicit)
        return [
            padded,
            ops.MaxPoolGrad(orig_input=dx, orig_output=padded, grad=padded, **explicit),
            ops.MaxPoolGradGrad(orig_input=x, orig_output=pooled, grad=dx, **same),
            ops.MaxPoolWithArgmax(input=x, **same),
            ops.MaxPoolWithArgmax(input=x, include_batch_in_index=True, **same),
        ]

    case("MaxPool_ties_and_explicit", ties, x=fp.grid("2763", reach=1), dx=fp("2763"))

    def first_of_ties(x: Tensor) -> list[Tensor]:
        results = []
        for size, stride in ((2, 1), (3, 2)):
            same = {
                "ksize": [1, size, size, 1],
                "strides": [1, stride, stride, 1],
                "padding": "SAME",
            }
            y = ops.MaxPool(input=x, **same)
            results.append(ops.MaxPoolGrad(orig_input=x, orig_output=y, grad=y + 2, **same))
        return results

    case("MaxPoolGrad_ties_padded_at_the_end", first_of_ties, x=fp.grid([2, 10, 10, 3], reach=1))

    def integers(x: Tensor) -> list[Tensor]:
        pooled = ops.MaxPool(input=x, padding="SAME", **window)
        gradient = ops.MaxPoolGrad(
            orig_input=x, orig_output=pooled, grad=pooled // 16, padding="SAME", **window
        )
        return [pooled, gradient, ops.Relu6(features=x), ops.ReluGrad(gradients=x, features=x)]

    case("MaxPool_uint8", integers, x=u8.wide("1542"))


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
    channel = f32("3", -1, 1)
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
            "x": fp(shape, -1, 3),
            "scale": channel,
            "offset": channel,
            "mean": channel,
            "variance": f32("3", 0.2, 2),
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
            dy=fp(shape),
            oracle="both" if training or layout[1] != "C" else "xla",
            **operands,
        )
    for variant, x in {"no_statistics": fp("2323"), "one_sample": fp("1113")}.items():
        case(
            f"FusedBatchNormV3_{variant}",
            partial(batch_norm, "V3"),
            x=x,
            scale=channel,
            offset=channel,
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
        x=fp("2354"),
        side=fp("2354"),
        scale=fp("4"),
        offset=fp("4"),
        mean=fp("4"),
        variance=fp("4", 0.2, 1),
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
        case(f"LRN_{variant}", input=fp("2327"), **attributes)
        case(f"LRNGrad_{variant}", lrn_grad, x=fp("2327"), dy=fp("2327"), **attributes)
    case("LRN_f16", input=fp("1235"), depth_radius=1)
    for variant, dims in {"rank3": (3, 4, 5), "scalar": (), "empty": (0, 3), "bf16": (9,)}.items():
        case(f"L2Loss_{variant}", t=fp(dims))

    # Equal extents, so that adding along the wrong axis still has a valid shape.
    for variant, dims, layout in [
        ("nhwc", (2, 3, 3, 3), "NHWC"),
        ("nchw", (2, 3, 3, 3), "NCHW"),
        ("nchw_rank3_f16", (3, 3, 3), "NCHW"),
        ("nchw_rank5_f64", (2, 3, 2, 3, 3), "NCHW"),
        ("rank2_bf16", (3, 3), "NHWC"),
    ]:
        case(f"BiasAdd_{variant}", value=fp.grid(dims), bias=fp("3"), data_format=layout)
        case(f"BiasAddGrad_{variant}", out_backprop=fp.grid(dims), data_format=layout)
    case("BiasAddV1_int32", value=i32("233", 0, 98), bias=i32("3", 0, 98))


def normalization_corners(case: Case) -> None:
    def training(x: Tensor, scale: Tensor) -> list[Tensor]:
        results = ops.FusedBatchNormV3(x=x, scale=scale, offset=scale, mean=[], variance=[])
        return list(results[:5])

    # The mean square less the squared mean has no correct digit here.
    x = fp.drawn(lambda rng: 4096 + rng.integers(-8, 9, (2, 4, 4, 3)) / 8)
    case("FusedBatchNormV3_large_mean", training, x=x, scale=fp("3"))

    def complex_bias(x: Tensor) -> list[Tensor]:
        z = tf.complex(x, x[::-1])
        return [ops.BiasAdd(value=z, bias=z[0]), ops.BiasAddGrad(out_backprop=z)]

    case("BiasAdd_complex", complex_bias, x=fp("43"))


def activations(case: Case) -> None:
    corners = [0, -0.0, 6, -6, 1, -1, 1e-4, -1e-4, 15, -15, 100, -100]
    x = fp.drawn(lambda rng: np.append(corners, rng.uniform(-8, 8, 23)).reshape(5, 7))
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
            second = {"outputs": fp("57", -1.7, 3)}
        case(f"{op}_f32", features=x)
        case(f"{op}_{narrow}", features=x)
        case(f"{op}Grad_f32", gradients=fp("57"), **second)
    for variant, alpha in {"steep": 2.5, "negative_alpha": -0.5}.items():
        case(f"LeakyRelu_{variant}", features=x, alpha=alpha)
        case(f"LeakyReluGrad_{variant}", gradients=fp("57"), features=x, alpha=alpha)
    for op in ("Relu", "Relu6"):
        case(f"{op}_int32", features=i32([19], -9, 9))
    for op in ("Relu", "Relu6", "Elu", "Softplus"):
        case(f"{op}_not_finite", features=fp.of([np.inf, -np.inf, np.nan, 2]))
    # Small results must keep their relative accuracy, which log(1 + exp(x)) loses.
    case("Softplus_tiny", features=fp([17], -30, -8), tolerance=(1e-3, 0))


def softmaxes(case: Case) -> None:
    masked = fp.of([[0.5, -np.inf, 2], [-np.inf, -np.inf, -3]])
    logits = partial(fp, low=-4, high=4)
    for op in ("Softmax", "LogSoftmax"):
        for variant, x in {
            "rank1_f64": logits("7"),
            "rank4": logits("2325"),
            "masked": masked,
            "huge": fp("45", 995, 1000),
            "bf16": logits("39"),
        }.items():
            case(f"{op}_{variant}", logits=x)
    labels = fp.drawn(lambda rng: rng.dirichlet(np.ones(5), 4))
    for variant, x, y in [
        ("soft_labels", logits("45"), labels),
        ("unnormalized_labels_f64", logits("45"), fp("45", 0, 1)),
        ("huge", fp("45", -500, 500), labels),
        ("broadcast_labels", logits("45"), fp("15", 0, 1)),
        ("f16", logits("45"), labels),
    ]:
        case(f"SoftmaxCrossEntropyWithLogits_{variant}", features=x, labels=y)
    for variant, x, y in [
        ("int32", logits("65"), i32("6", 0, 4)),
        ("int64_f64", logits("65"), i64("6", 0, 4)),
        ("huge", fp("65", -500, 500), i32("6", 0, 4)),
        ("masked", masked, i32.of([2, 2])),
        ("bf16", logits("65"), i32("6", 0, 4)),
    ]:
        case(f"SparseSoftmaxCrossEntropyWithLogits_{variant}", features=x, labels=y)


def write(out: Writer) -> None:
    for family in (convolutions, pooling, normalization, activations, softmaxes):
        family(partial(record, out))
    for family in (convolution_corners, pooling_corners, normalization_corners):
        family(regressions(out))
