"""Quantization, simulated and real."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.util.quantization.uniform_quant_ops_attr_pb2 import (
    UniformQuantizedConvolutionDimensionNumbersAttr,
)

from cases import Writer
from suites._feeds import fp, i8, i16, i32, u8, u16
from suites._one_op import Case, Tensor, ops, record, regressions


def fake_quantization(case: Case) -> None:
    x = fp("57", -4, 4)
    for variant, inputs, low, high, attributes in [
        ("nudged", x, -1.3, 2.9, {}),
        ("narrow_3_bits", x, -2.2, 1.7, {"num_bits": 3, "narrow_range": True}),
        ("positive_range", x, 0.5, 3.0, {"num_bits": 4}),
        ("negative_range", x, -3.0, -0.5, {"num_bits": 5}),
        ("ties", fp.of(np.arange(-12, 29) / 8), -1.0, 2.75, {"num_bits": 4}),
    ]:
        op, gradients = "FakeQuantWithMinMax", fp([41]) if variant == "ties" else fp("57")
        fixed = {"inputs": inputs, "min": low, "max": high, **attributes}
        fed = {**fixed, "min": fp.of(low), "max": fp.of(high)}
        for kind, operands in (("Args", fixed), ("Vars", fed)):
            case(f"{op}{kind}_{variant}", **operands)
            if not variant.endswith("range"):
                case(f"{op}{kind}Gradient_{variant}", gradients=gradients, **operands)
    bounds = {"min": fp.of([-1.3, 0.4, -3.0]), "max": fp.of([2.9, 2.0, -0.5])}
    for variant, shape, attributes in [
        ("rank1", (3,), {}),
        ("rank4_narrow", (2, 3, 3, 3), {"num_bits": 4, "narrow_range": True}),
    ]:
        op = "FakeQuantWithMinMaxVarsPerChannel"
        operands = {"inputs": fp(shape, -4, 4), **bounds, **attributes}
        case(f"{op}_{variant}", **operands)
        case(f"{op}Gradient_{variant}", gradients=fp(shape), **operands)

    scalar = {"input": x, "input_min": fp.of(-2.1), "input_max": fp.of(3.3)}
    per_row = {
        "input": fp("234", -4, 4),
        "input_min": fp.of([-1.0, -2.5, -0.3]),
        "input_max": fp.of([3.0, 1.1, 0.9]),
        "axis": 1,
    }
    halves = {
        "input": fp.of(np.arange(-20, 20) / 8),
        "input_min": fp.of(-2.0),
        "input_max": fp.of(1.75),
        "num_bits": 4,
        "range_given": True,
    }
    variants: dict[str, Any] = {
        "V2_measured_range": scalar,
        "V2_given_range": {**scalar, "range_given": True, "num_bits": 5},
        "V2_unsigned": {
            **scalar,
            "input_min": fp.of(0),
            "range_given": True,
            "signed_input": False,
        },
        "V2_narrow": {**scalar, "narrow_range": True, "num_bits": 3},
        "V2_half_to_even": halves,
        "V2_half_up": {**halves, "round_mode": "HALF_UP"},
        "V2_axis_measured": {**per_row, "num_bits": 4},
        "V2_axis_given": {**per_row, "range_given": True, "oracle": "xla"},
        "V2_all_zero": {**scalar, "input": fp.of(np.zeros(4))},
        "V3_fed_bits": {**scalar, "num_bits": i32.of(4)},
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

    ranges = {"min_range": fp.of(-1.5), "max_range": fp.of(4.0)}
    run("Dequantize_qint8", {"input": tf.qint8}, input=i8.wide("37"), **ranges)
    run("Dequantize_quint8", {"input": tf.quint8}, input=u8.wide("37"), **ranges)
    run(
        "Dequantize_to_bfloat16",
        {"input": tf.quint8},
        input=u8.wide("37"),
        dtype=tf.bfloat16,
        **ranges,
    )

    per_tensor = {**affine("", 0.03, 5), **limits("", 8)}
    run("UniformQuantize_saturating", {}, input=fp("37", -5, 5), Tout=tf.qint8, **per_tensor)
    run(
        "UniformDequantize_zero_point",
        {"input": tf.qint8},
        input=i8.wide("37"),
        Tout=tf.float32,
        **per_tensor,
    )
    wide = partial(i32, low=-500, high=499)
    run(
        "UniformRequantize_to_qint8",
        {"input": tf.qint32},
        input=wide("37"),
        Tout=tf.qint8,
        **affine("input_", 0.25, 3),
        **limits("input_", 32),
        **affine("output_", 0.75, -2),
        **limits("output_", 8),
    )
    run(
        "UniformQuantizedClipByValue_qint32",
        dict.fromkeys(("operand", "min", "max"), tf.qint32),
        operand=wide("37"),
        min=i32.of(-100),
        max=i32.of(250),
        **affine("", 0.5, 0),
        **limits("", 32),
    )
    run(
        "UniformQuantizedAdd_broadcast",
        {"lhs": tf.qint32, "rhs": tf.qint32},
        lhs=wide("37"),
        rhs=wide("7"),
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
    run("UniformQuantizedDot_zero_point", bytes_in, lhs=i8.wide("35"), rhs=i8.wide("54"), **product)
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
        lhs=i8.wide("1562"),
        rhs=i8.wide("2323"),
        padding="SAME",
        window_strides=[2, 1],
        lhs_dilation=[1, 1],
        rhs_dilation=[1, 1],
        dimension_numbers=nhwc,
        **product,
    )


def range_corners(case: Case) -> None:
    def symmetric(x: Tensor, ends: Tensor) -> list[Any]:
        """Zero lies halfway between two levels, so the last bit of a quotient picks one."""
        shared = {"inputs": x * ends, "min": -ends, "max": ends}
        return [
            ops.FakeQuantWithMinMaxVarsPerChannel(**shared),
            ops.FakeQuantWithMinMaxVarsPerChannelGradient(gradients=x, num_bits=4, **shared),
            ops.FakeQuantWithMinMaxArgs(inputs=x * 6),
        ]

    ends = fp.drawn(lambda rng: np.append([0, 1, 6], rng.uniform(0.1, 9, 61)))
    beyond = fp.of(np.repeat([[-1.5], [1.5], [0.0]], 64, axis=1))
    case("FakeQuant_symmetric_and_unset", symmetric, x=beyond, ends=ends)

    def round_trips(x: Tensor) -> list[Any]:
        ends = {"input_min": [-1.0, -2.5, -0.3], "input_max": [3.0, 1.1, 0.9], "axis": 1}
        return [
            ops.QuantizeAndDequantizeV2(input=x, signed_input=False, num_bits=3, **ends),
            ops.QuantizeAndDequantizeV3(input=x, num_bits=40, **ends),
            ops.QuantizeAndDequantizeV4Grad(gradients=x, input=x, **ends),
            ops.QuantizeAndDequantizeV4Grad(gradients=x, input=x, input_min=-1.0, input_max=2.0),
        ]

    case("QuantizeAndDequantize_others", round_trips, x=fp("234", -4, 4))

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
        (tf.qint8, i8),
        (tf.quint8, u8),
        (tf.qint16, i16),
        (tf.quint16, u16),
        (tf.qint32, i32),
    ]:
        x = plain.wide("29")
        case(f"Dequantize_modes_{dtype.name}", partial(dequantized, dtype), x=x)


def uniform_schemes(case: Case) -> None:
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
    large = i32("38", -(10**7), 10**7 - 1)
    case("Uniform_per_channel", elementwise, x=fp("38", -5, 5), q=large)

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

    case("Uniform_products", products, x=i8.wide("2655"), w=i8.wide("3223"))


def write(out: Writer) -> None:
    for family in (fake_quantization, quantization):
        family(partial(record, out))
    for family in (range_corners, uniform_schemes):
        family(regressions(out))
