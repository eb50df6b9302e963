"""Quantization, simulated and real."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.util.quantization.uniform_quant_ops_attr_pb2 import (
    UniformQuantizedConvolutionDimensionNumbersAttr,
)

from cases import Writer
from suites._operands import Case, given, ops, real, record, whole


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
    for family in (fake_quantization, quantization):
        family(partial(record, out))
