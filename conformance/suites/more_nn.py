"""The dtypes, modes and corners that `ops_nn`, `ops_image` and `ops_quantize` leave out."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_library, op_def_registry

from cases import Writer
from suites._operands import Case, Feed, given, grid, real, record, whole
from suites.ops_quantize import quantized

Tensor: TypeAlias = tf.Tensor
ops = tf.raw_ops
MODES: list[dict[str, bool]] = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
STRIDED = {"strides": [1, 2, 1, 1], "padding": "SAME"}


def private(op: str, **operands: Any) -> Any:
    """An op whose name starts with an underscore, which Python has no function for."""
    optional = [attr for attr in op_def_registry.get(op).attr if attr.HasField("default_value")]
    defaults = {attr.name: None for attr in optional if not attr.name.startswith("num_")}
    return op_def_library.apply_op(op, "fused", **(defaults | operands))


def convolutions(case: Case) -> None:
    case(
        "Conv2DBackpropInput_spatial_sizes",
        input_sizes=[6, 5],
        filter=real(3, 2, 4, 6),
        out_backprop=real(2, 3, 5, 6),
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

    case("Conv_empty_results", empty, x=real(2, 3, 5, 4), w=real(3, 2, 4, 6))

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

    case("Fused_steps", fused, x=real(2, 6, 5, 4), w=real(3, 2, 4, 6), v=real(4, 6))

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

    case("Patches_tiles_and_volumes", patches, x=real(2, 7, 8, 3))


def pooling(case: Case) -> None:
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

    case("MaxPool_ties_and_explicit", ties, x=grid(2, 7, 6, 3, reach=1), dx=real(2, 7, 6, 3))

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

    case("MaxPoolGrad_ties_padded_at_the_end", first_of_ties, x=grid(2, 10, 10, 3, reach=1))

    def integers(x: Tensor) -> list[Tensor]:
        pooled = ops.MaxPool(input=x, padding="SAME", **window)
        gradient = ops.MaxPoolGrad(
            orig_input=x, orig_output=pooled, grad=pooled // 16, padding="SAME", **window
        )
        return [pooled, gradient, ops.Relu6(features=x), ops.ReluGrad(gradients=x, features=x)]

    case("MaxPool_uint8", integers, x=whole(1, 5, 4, 2, high=256, dtype=np.uint8))


def normalization(case: Case) -> None:
    def training(x: Tensor, scale: Tensor) -> list[Tensor]:
        results = ops.FusedBatchNormV3(x=x, scale=scale, offset=scale, mean=[], variance=[])
        return list(results[:5])

    # The mean square less the squared mean has no correct digit here.
    x = Feed(lambda rng: 4096 + rng.integers(-8, 9, (2, 4, 4, 3)) / 8)
    case("FusedBatchNormV3_large_mean", training, x=x, scale=real(3))

    def complex_bias(x: Tensor) -> list[Tensor]:
        z = tf.complex(x, x[::-1])
        return [ops.BiasAdd(value=z, bias=z[0]), ops.BiasAddGrad(out_backprop=z)]

    case("BiasAdd_complex", complex_bias, x=real(4, 3))


def resizing(case: Case) -> None:
    def nearest(x: Tensor) -> list[Tensor]:
        # From 6 to 74 and from 14 to 46, exact arithmetic would pick other pixels than float32.
        results = []
        for mode, size in product(MODES, [(12, 42), (74, 46), (4, 5)]):
            resized = ops.ResizeNearestNeighbor(images=x, size=size, **mode)
            results += [resized, ops.ResizeNearestNeighborGrad(grads=resized, size=(6, 14), **mode)]
        return results

    case("ResizeNearestNeighbor_both_ways", nearest, x=real(1, 6, 14, 1))

    def bicubic(x: Tensor) -> list[Tensor]:
        results = []
        for mode, size in product(MODES, [(11, 9), (2, 3)]):
            resized = ops.ResizeBicubic(images=x, size=size, **mode)
            results += [resized, ops.ResizeBicubicGrad(grads=resized, original_image=x, **mode)]
        return results

    case("ResizeBicubic_both_ways", bicubic, x=real(1, 5, 4, 2))

    def whole_factors(x: Tensor) -> list[Tensor]:
        resizers = ops.ResizeBilinear, ops.ResizeBicubic, ops.ResizeNearestNeighbor
        settings = product(resizers, MODES, [(4, 8), (6, 12), (8, 3)], [x, x[:, :1, :1]])
        return [resize(images=images, size=size, **mode) for resize, mode, size, images in settings]

    case("Resize_by_whole_factors", whole_factors, x=real(1, 2, 4, 2))

    def flat(x: Tensor) -> Tensor:
        """One bit too few would take a whole level off."""
        return tf.cast(ops.ResizeBilinear(images=x, size=(7, 11), **MODES[2]), tf.uint8)

    case("ResizeBilinear_one_colour", flat, x=given(np.full((1, 3, 3, 1), 255), np.uint8))

    def crops(x: Tensor, boxes: Tensor) -> list[Tensor]:
        crop = partial(ops.CropAndResize, image=x, boxes=boxes, box_ind=[1, 0, 1, 1])
        return [
            crop(crop_size=size, method=method, extrapolation_value=7.0)
            for size, method in product([(4, 7), (1, 3)], ["bilinear", "nearest"])
        ]

    boxes = [[0, 0, 1, 1], [0.1, 0.25, 0.83, 0.6], [0.9, 1, 0.2, 0], [-0.3, 0.4, 0.7, 1.4]]
    case("CropAndResize_methods", crops, x=real(2, 6, 8, 2), boxes=given(boxes))

    def adjusted(x: Tensor) -> list[Tensor]:
        return [
            ops.AdjustHue(images=x, delta=0.3),
            ops.AdjustHue(images=x, delta=-1.7),
            ops.AdjustSaturation(images=x, scale=0.6),
            ops.RGBToHSV(images=x),
        ]

    case("Colours_negative_pixels", adjusted, x=real(4, 5, 3))


def suppression(case: Case) -> None:
    def scattered(rng: np.random.Generator) -> np.ndarray:
        corner = rng.uniform(0, 1, (17, 2))
        return np.hstack([corner, corner + rng.uniform(0.5, 1, (17, 2))])

    def versions(boxes: Tensor, scores: Tensor, limit: Tensor) -> list[Any]:
        shared = {"boxes": boxes, "scores": scores, "iou_threshold": 0.3}
        floored = {**shared, "score_threshold": 0.1}
        return [
            ops.NonMaxSuppression(max_output_size=99, **shared),
            ops.NonMaxSuppressionV2(max_output_size=limit, **shared),
            ops.NonMaxSuppressionV3(max_output_size=0, **floored),
            ops.NonMaxSuppressionV4(max_output_size=20, pad_to_max_output_size=True, **floored),
            ops.NonMaxSuppressionV5(max_output_size=9, soft_nms_sigma=0.0, **floored),
            ops.NonMaxSuppressionV5(max_output_size=12, soft_nms_sigma=0.25, **floored),
        ]

    operands = {"boxes": Feed(scattered), "scores": real(17, low=0)}
    case("NonMaxSuppression_versions", versions, limit=given(3, np.int32), **operands)

    def masked(boxes: Tensor, scores: Tensor) -> Tensor:
        kept = scores < 0.7
        return tf.image.non_max_suppression(boxes[kept], scores[kept], 10, 0.4)

    case("NonMaxSuppression_after_a_mask", masked, **operands)


def ranges(case: Case) -> None:
    def symmetric(x: Tensor, ends: Tensor) -> list[Any]:
        """Zero lies halfway between two levels, so the last bit of a quotient picks one."""
        shared = {"inputs": x * ends, "min": -ends, "max": ends}
        return [
            ops.FakeQuantWithMinMaxVarsPerChannel(**shared),
            ops.FakeQuantWithMinMaxVarsPerChannelGradient(gradients=x, num_bits=4, **shared),
            ops.FakeQuantWithMinMaxArgs(inputs=x * 6),
        ]

    ends = Feed(lambda rng: np.append([0, 1, 6], rng.uniform(0.1, 9, 61)))
    beyond = given(np.repeat([[-1.5], [1.5], [0.0]], 64, axis=1))
    case("FakeQuant_symmetric_and_unset", symmetric, x=beyond, ends=ends)

    def round_trips(x: Tensor) -> list[Any]:
        ends = {"input_min": [-1.0, -2.5, -0.3], "input_max": [3.0, 1.1, 0.9], "axis": 1}
        return [
            ops.QuantizeAndDequantizeV2(input=x, signed_input=False, num_bits=3, **ends),
            ops.QuantizeAndDequantizeV3(input=x, num_bits=40, **ends),
            ops.QuantizeAndDequantizeV4Grad(gradients=x, input=x, **ends),
            ops.QuantizeAndDequantizeV4Grad(gradients=x, input=x, input_min=-1.0, input_max=2.0),
        ]

    case("QuantizeAndDequantize_others", round_trips, x=real(2, 3, 4, low=-4, high=4))

    def dequantized(dtype: tf.DType, x: Tensor) -> list[Tensor]:
        run = partial(quantized, "Dequantize", {"input": dtype}, input=x)
        whole_tensor = {"min_range": -4.5, "max_range": 3.0}
        by_row = {"min_range": [-1.5, 0.5], "max_range": [4.0, 2.0], "axis": 0}
        return [
            *(run(mode=mode, **whole_tensor) for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")),
            run(mode="SCALED", narrow_range=True, **whole_tensor),
            run(mode="SCALED", **by_row),
            run(mode="MIN_COMBINED", **by_row),
        ]

    for dtype, plain in [
        (tf.qint8, np.int8),
        (tf.quint8, np.uint8),
        (tf.qint16, np.int16),
        (tf.quint16, np.uint16),
        (tf.qint32, np.int32),
    ]:
        x = whole(2, 9, low=tf.as_dtype(plain).min, high=tf.as_dtype(plain).max, dtype=plain)
        case(f"Dequantize_modes_{dtype.name}", partial(dequantized, dtype), x=x)


def uniform(case: Case) -> None:
    def scheme(prefix: str, scales: Any, zeros: Any, axis: int = -1, bits: int = 8) -> Any:
        half = 1 << (bits - 1)
        named = {"scales": scales, "zero_points": zeros, "quantization_axis": axis}
        named |= {"quantization_min_val": -half, "quantization_max_val": half - 1}
        return {prefix + name: value for name, value in named.items()}

    def run(op: str, dtype: tf.DType, *typed: str) -> Callable[..., Tensor]:
        return partial(quantized, op, dict.fromkeys(typed, dtype))

    scales, zeros = [0.013, 0.5, 0.21], [3, -7, 0]

    def elementwise(x: Tensor, q: Tensor) -> list[Tensor]:
        by_row = scheme("", scales, zeros, 0)
        small = run("UniformQuantize", tf.qint8)(input=x, Tout=tf.qint8, **by_row)
        requantize = partial(run("UniformRequantize", tf.qint32, "input"), input=q)
        return [
            small,
            run("UniformDequantize", tf.qint8, "input")(input=small, Tout=tf.float32, **by_row),
            requantize(
                Tout=tf.qint8,
                **scheme("input_", scales, zeros, 0, 32),
                **scheme("output_", 7000.0, 5),
            ),
            requantize(
                Tout=tf.qint8,
                **scheme("input_", 1e-6, 1, bits=32),
                **scheme("output_", scales, zeros, 0),
            ),
            run("UniformQuantizedClipByValue", tf.qint32, "operand", "min", "max")(
                operand=q, min=q[:, 0] - 1000, max=q[:, 0] + 10**6, **by_row
            ),
            run("UniformQuantizedAdd", tf.qint32, "lhs", "rhs")(
                lhs=q,
                rhs=q[:, :1],
                **scheme("lhs_", scales, zeros, 0, 32),
                **scheme("rhs_", scales[::-1], zeros, 0, 32),
                **scheme("output_", [0.3, 0.9, 1.1], zeros[::-1], 0, 32),
            ),
        ]

    # The kernels read a qint32 through float32, which is exact up to 2**24.
    large = whole(3, 8, low=-(10**7), high=10**7)
    case("Uniform_per_channel", elementwise, x=real(3, 8, low=-5, high=5), q=large)

    def products(x: Tensor, w: Tensor) -> list[Tensor]:
        shared = {"Tout": tf.qint32, **scheme("lhs_", 0.37, -9)}
        convolve = partial(run("UniformQuantizedConvolution", tf.qint8, "lhs", "rhs"), **shared)
        return [
            run("UniformQuantizedDot", tf.qint8, "lhs", "rhs")(
                lhs=x[0, 0],
                rhs=x[0, 1, :, :3],
                **shared,
                **scheme("rhs_", scales, zeros, 1),
                **scheme("output_", scales[::-1], zeros, 1, 32),
            ),
            convolve(
                lhs=x,
                rhs=w,
                padding="SAME",
                lhs_dilation=[2, 1],
                rhs_dilation=[1, 2],
                feature_group_count=3,
                **scheme("rhs_", scales, zeros, 0),
                **scheme("output_", 0.11, 4, bits=32),
            ),
            convolve(
                lhs=x[:, :2],
                rhs=w[:2],
                padding="EXPLICIT",
                explicit_padding=[1, 0, 2, 3],
                window_strides=[2, 3],
                batch_group_count=2,
                **scheme("rhs_", 0.02, 11),
                **scheme("output_", 0.11, 4, bits=32),
            ),
        ]

    signed = partial(whole, low=-128, high=128, dtype=np.int8)
    case("Uniform_products", products, x=signed(2, 6, 5, 5), w=signed(3, 2, 2, 3))


def write(out: Writer) -> None:
    for family in (convolutions, pooling, normalization, resizing, suppression, ranges, uniform):
        family(partial(record, out, oracle="kernels"))
