"""Arithmetic: elementwise ops, casts, reductions, scans, matrix products and their gradients.

TPUs emulate 64-bit types, so cases that need complex128 or the bits of a float64 set `tpu=False`.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from cases import Writer
from suites._arrays import (
    EXACT,
    INF,
    NAN,
    AttrValue,
    Cases,
    Feed,
    Tolerance,
    Type,
    bf16,
    c64,
    c128,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    internal,
    pred,
    raw,
    u8,
    u16,
    u32,
    u64,
)

DOUBLE: Tolerance = (1e-10, 1e-12)  # out of reach of arithmetic done in float32
RELATIVE: Tolerance = (1e-4, 0)  # for results so small that an absolute slack would hide them
SPECIALS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, INF, -INF, NAN]

# Op: (low, high, the dtypes besides f32).
ELEMENTARY: dict[str, tuple[float, float, list[Type]]] = {
    "Abs": (-9, 9, [bf16, i64]),
    "Acos": (-0.95, 0.95, [f64]),
    "Acosh": (1.1, 9, [f64]),
    "Asin": (-0.95, 0.95, [bf16]),
    "Asinh": (-9, 9, [f64]),
    "Atan": (-9, 9, [f16]),
    "Atanh": (-0.95, 0.95, [f64]),
    "Ceil": (-9, 9, [f16]),
    "Cos": (-9, 9, [f64]),
    "Cosh": (-4, 4, [bf16]),
    "Exp": (-4, 4, [f64, c64]),
    "Expm1": (-3, 3, [c64]),
    "Floor": (-9, 9, [bf16]),
    "Inv": (0.2, 5, [f64]),
    "Log": (0.05, 9, [f64, bf16]),
    "Log1p": (-0.9, 9, [f16]),
    "Neg": (-9, 9, [i16, c64]),
    "Reciprocal": (-5, -0.2, [f16, c64]),
    "Rint": (-9, 9, [f64]),
    "Round": (-9, 9, [f16]),
    "Rsqrt": (0.05, 9, [f64, bf16]),
    "Sigmoid": (-6, 6, [f64, bf16]),
    "Sign": (-3, 3, [i32, c64]),
    "Sin": (-9, 9, [f16]),
    "Sinh": (-4, 4, [f64]),
    "Sqrt": (0, 9, [f64, f16]),
    "Square": (-9, 9, [i32, c64]),
    "Tan": (-1.3, 1.3, [f64]),
    "Tanh": (-4, 4, [f64, bf16]),
}
SPECIAL_FUNCTIONS: dict[str, tuple[float, float, list[Type]]] = {
    "BesselI0": (-12, 12, [f64]),
    "BesselI0e": (-20, 20, [f64]),
    "BesselI1": (-12, 12, [f64]),
    "BesselI1e": (-20, 20, [f64]),
    "Digamma": (0.1, 20, [f64]),
    "Erf": (-3, 3, [f64, bf16]),
    "Erfc": (-3, 3, [f64, f16]),
    "Erfinv": (-0.99, 0.99, [f64]),
    "Lgamma": (0.1, 20, [f64, f16]),
    "Ndtri": (0.01, 0.99, [f64]),
}
# One HLO instruction each, or the same formula as a neighbour: no case for their special values.
PLAIN_AT_SPECIALS = {
    *("Abs", "Ceil", "Cos", "Exp", "Floor", "Inv", "Neg", "Rint", "Sin", "Square", "Tan"),
    *("BesselI0", "BesselI1"),
}

TINY = [1e-20, -1e-12, 1e-8, -3e-6, 1e-4]
# Inputs at which the textbook formula overflows, cancels or leaves its range.
HARD_INPUTS: dict[str, list[float]] = {
    "Acosh_huge": [1e10, 1e20, 3e38],
    "Asinh_tiny_and_huge": [*TINY, -1e4, 1e20, -3e38],
    "Atanh_tiny": TINY,
    "Cosh_near_overflow": [89.0, -89.0, 95.0],
    "Digamma_negative": [-0.25, -1.75, -4.5, -10.125],
    "Erfc_tail": [3.0, 4.5, 6.0, 9.0, -9.0],
    "Erfinv_tails": [0.999, -0.9999, 0.99999, 1e-6],
    "Expm1_tiny": TINY,
    "Lgamma_negative": [-0.5, -1.25, -5.75, -20.5, -1e-6],
    "Log1p_tiny": TINY,
    "Sigmoid_tails": [-15.0, -12.0, 30.0, 200.0],
    "Sin_large": [100.0, -1e3, 12345.0, 1e6],
    "Sinh_tiny_and_huge": [*TINY, 89.0, -89.0],
    "Tanh_tiny_and_huge": [*TINY, 50.0, -1e30],
}


def tight(dtype: Type) -> Tolerance | None:
    return DOUBLE if dtype in (f64, c128) else None


def bits_of(op: str, *inputs: tf.Tensor) -> tf.Tensor:
    """The result as integers, because a comparison of floats takes -0 for 0."""
    return raw("Bitcast", raw(op, *inputs), tf.int32)


def unary(cases: Cases) -> None:
    op = cases.op
    for name, (low, high, dtypes) in (ELEMENTARY | SPECIAL_FUNCTIONS).items():
        for t in (f32, *dtypes):
            tolerance = tight(t) if name in ELEMENTARY else None
            op(f"{name}_{t}", t("a8", low, high), tolerance=tolerance)
        if name not in PLAIN_AT_SPECIALS:
            op(f"{name}_specials", f32.of(SPECIALS))
    for name, values in HARD_INPUTS.items():
        op(name, f32.of(values), tolerance=RELATIVE)
    for name in ("Rint", "Round"):
        halves = [-3.5, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.49999997, 8388609.0, -1e20]
        op(f"{name}_ties_to_even", f32.of(halves), tolerance=EXACT)
    for name in ("Abs", "Neg", "Ceil", "Rint"):
        zeros = f32.of([0.0, -0.0, 0.25, -0.25])
        cases.function(f"{name}_signed_zero", partial(bits_of, name), zeros)
    for name, t in (("IsFinite", f16), ("IsInf", f64), ("IsNan", bf16)):
        op(f"{name}_f32", f32.of([*SPECIALS, f32.tf.max]))
        op(f"{name}_{t}", t.of([*SPECIALS, t.tf.max]))
    op("Abs_most_negative", i8.of([-128, -127, 0, 127]))
    op("Square_wraps", i16.wide("ab"))
    op("Exp_scalar", f32(""))
    op("Tanh_empty", f32("a0"))

    def composed(x: tf.Tensor) -> list[tf.Tensor]:  # Grappler fuses chains of ops into this one
        chain = AttrValue(list={"s": [b"Abs", b"Sqrt", b"Neg", b"Exp"]})
        dtype = AttrValue(type=x.dtype.as_datatype_enum)
        return internal("_UnaryOpsComposition", [x], T=dtype, op_names=chain)

    cases.function("UnaryOpsComposition_in_order", composed, f32("ab"))

    # The first input of these ops is the forward result, not the forward input.
    backward = {"Reciprocal": f64, "Rsqrt": bf16, "Sigmoid": f16, "Sqrt": f64, "Tanh": f64}
    for name, other in backward.items():
        # The bridge forgets to conjugate in the other three, so they have no complex case.
        for t in (f32, other, c64) if name in ("Sigmoid", "Tanh") else (f32, other):
            op(f"{name}Grad_{t}", t("ab", 0.2, 0.9), t("ab"), tolerance=tight(t))


def complex_numbers(cases: Cases) -> None:
    op = cases.op
    for name in ("Angle", "ComplexAbs", "Imag", "Real"):
        op(f"{name}_c64", c64("ab"))
    op("ComplexAbs_c128", c128("ab"), Tout=tf.float64, tolerance=DOUBLE, tpu=False)
    op("Angle_axes", c64.of([0, 1, -1, 1j, -1j, complex(-1, -0.0)]))
    op("ComplexAbs_no_overflow", c64.of([3e30 + 4e30j, 3e-30 - 4e-30j, 0]), tolerance=RELATIVE)
    op("Complex_c64", f32("ab"), f32("ab"))
    op("Complex_broadcast", f32("a1"), f32("b"))
    op("Complex_c128", f64("a"), f64(""), Tout=tf.complex128, tolerance=EXACT, tpu=False)
    op("Conj_c64", c64("ab"))
    op("Sign_complex_zero", c64.of([0, 3 - 4j, -2j]))
    for name in ("Log", "Log1p", "Sqrt", "Rsqrt", "Sin", "Cosh"):
        op(f"{name}_c64", c64.nonzero("ab").map(lambda z: z * np.complex64(0.6 + 0.8j)))
    for name in ("Tanh", "Sigmoid", "Asinh", "Atanh"):
        op(f"{name}_c64", c64("ab", 0.1, 0.9))


def binary(cases: Cases) -> None:
    op = cases.op
    arithmetic = {
        "Add": [f32, i64],
        "AddV2": [f32, f64, f16, i8, u32, c64],
        "Sub": [f64, i16, u64],
        "Mul": [f32, bf16, i32, i64, c64],
        "Maximum": [f32, bf16, i8, u32],
        "Minimum": [f32, f64, i64, u8],
        "SquaredDifference": [f32, i32, c64],
    }
    for name, dtypes in arithmetic.items():
        for t in dtypes:  # integers use their whole range, so they wrap
            op(f"{name}_{t}", t.wide("a1c"), t.wide("bc"), tolerance=tight(t))

    division = {
        "Div": [f32, i32, u8, c64],
        "RealDiv": [f32, f64, f16],
        "DivNoNan": [f32, f16],
        "FloorDiv": [i8, i32, i64, u32],
        "FloorMod": [i16, i32, i64, u64],
        "Mod": [i32, i64],
        "TruncateDiv": [i16, i64, u64],
        "TruncateMod": [i32, i64],
    }
    for name, dtypes in division.items():
        for t in dtypes:
            numerators = t.wide("a8") if t in (i64, u32, u64) else t("a8")
            op(f"{name}_{t}", numerators, t.nonzero("8"), tolerance=tight(t))
    rounding = {
        "FloorDiv": [f32, f64],
        "FloorMod": [f32, bf16],
        "Mod": [f32, f64],
        "TruncateDiv": [f32],
        "TruncateMod": [f32],
    }
    for name, dtypes in rounding.items():
        op(f"{name}_every_sign", i32.of([[-7], [-6], [-1], [0], [6], [7]]), i32.of([-3, -1, 2, 9]))
        for t in dtypes:  # quarters are exact, so no quotient lands just beside a whole number
            divisors = t.of([-2, -1.5, 0.5, 3])
            op(f"{name}_{t}", t.among("a4", np.arange(-9, 9, 0.25)), divisors)
    extremes = i32.of([[i32.tf.min], [i32.tf.min + 1], [i32.tf.max]])
    for name in ("FloorDiv", "FloorMod"):
        op(f"{name}_extremes", extremes, i32.of([2, -3, i32.tf.max]))
    op("FloorMod_large_quotient", f32.of([1e10, -1e10, 3e20]), f32.of(7))

    shapes = {
        "scalars": ("", ""),
        "scalar_left": ("", "ab"),
        "scalar_right": ("ab", ""),
        "outer": ("a1", "1b"),
        "rank5": ("a1c1e", "b1d1"),
        "ones_raise_rank": ("a", "111"),
        "square_vector": ("aa", "a"),
        "empty": ("a0", "1"),
        "one_to_empty": ("1b", "01"),
    }
    for variant, (left, right) in shapes.items():
        op(f"Sub_{variant}", f32(left), f32(right))

    for name in (
        *("Mul", "RealDiv", "DivNoNan", "MulNoNan", "Pow", "Atan2"),
        *("FloorDiv", "FloorMod", "Mod", "Xdivy", "Xlogy", "Xlog1py"),
        *("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"),
    ):
        op(f"{name}_specials", f32.of([[x] for x in SPECIALS]), f32.of(SPECIALS))
    for name in ("Maximum", "Minimum"):  # TensorFlow's two paths disagree when y is NaN
        op(f"{name}_specials", f32.of([[x] for x in SPECIALS]), f32.of(SPECIALS[:-1]))

    op("Pow_f32", f32("ab", 0.1, 3), f32("b", -3, 3))
    op("Pow_f64", f64("ab", 0.1, 3), f64("", -3, 3), tolerance=DOUBLE)
    op("Pow_bf16", bf16("ab", 0.5, 2), bf16("a1"))
    op("Pow_c64", c64("ab", 0.5, 2), c64("b", -1, 1))
    op("Pow_negative_base", f32("a1", -3, -0.5), f32.of([-3, -2, 0, 1, 2, 5]))
    op("Pow_i32", i32.of([[-3], [-1], [0], [1], [7]]), i32.of([0, 1, 2, 5, 11]))
    op("Pow_i64", i64.of([3, -7, 2]), i64.of([39, 21, 62]))
    for t in (f32, f64):
        op(f"Atan2_{t}", t("a1"), t("b"), tolerance=tight(t))
        starts = t.of([[1], [-1], [1e30], [t.tf.max], [INF], [NAN]])
        op(f"NextAfter_{t}", starts, t.of([-INF, 1, INF]), tolerance=EXACT, tpu=t is f32)
    op("DivNoNan_c64", c64("a4"), c64.of([0, 1j, 2, 1 - 1j]))
    op("MulNoNan_f64", f64.of([[INF], [NAN], [1.5]]), f64.of([0, 2]))
    for name, t in (("Xdivy", c64), ("Xlogy", f64), ("Xlog1py", f16)):
        op(f"{name}_{t}", t.among("a1", [0, 1.5, -2]), t("b", 0.2, 3))

    op("AddN_one", [f32("ab")])
    op("AddN_eleven", [f32("ab")] * 11)
    op("AddN_i64", [i64.wide("a")] * 3)
    op("AddN_c64_scalars", [c64("")] * 2)
    op("ClipByValue_scalar_bounds", f32("ab"), f32("", -1, 0), f32("", 0, 1))
    op("ClipByValue_tensor_bounds", i32("ab"), i32("ab", -9, 0), i32("ab", 0, 9))
    op("ClipByValue_mixed_bounds", f16("ab"), f16("ab", -1, 0), f16.const(0.5))
    op("ClipByValue_specials", f32.of(SPECIALS), -1.0, 2.0)
    op("Cross_vectors", f32("3"), f32("3"))
    op("Cross_batched_i32", i32("ab3"), i32("ab3"))


def special_functions(cases: Cases) -> None:
    op = cases.op
    for t in (f32, f64):
        for name in ("Igamma", "Igammac", "IgammaGradA"):
            op(f"{name}_{t}", t("a1", 0.2, 9), t("8", 0.1, 12))
        op(f"RandomGammaGrad_{t}", t("ab", 0.5, 6), t("ab", 0.1, 8))
        op(f"Betainc_{t}", t("ab", 0.3, 6), t("ab", 0.3, 6), t("ab", 0.02, 0.98))
        op(f"Polygamma_{t}", t.of([[0], [1], [2], [5]]), t("8", 0.3, 6))
        op(f"Zeta_{t}", t("a1", 1.2, 6), t("8", 0.3, 6))
    for name in ("Igamma", "Igammac"):
        op(f"{name}_edges", f32.of([2, 2, NAN, 40]), f32.of([0, NAN, 1, 45]))
    op("Betainc_scalar_parameters", f32("", 1, 3), f32("", 1, 3), f32.of([0, 0.3, 0.9, 1]))
    op("Betainc_outside_domain", f32.of([-1, 2, 2]), f32.of([2, 2, 2]), f32.of([0.5, 1.5, -0.5]))
    op("Zeta_poles", f32.of([1, 0.5, 2, 3]), f32.of([2, 2, -1, -1.5]))


def comparisons(cases: Cases) -> None:
    op = cases.op
    dtypes = {
        "Equal": [i64, pred, c64],
        "NotEqual": [f64, u8, c64],
        "Less": [f16, i8, u32],
        "LessEqual": [f64, i32, u64],
        "Greater": [bf16, u8],
        "GreaterEqual": [i64, u16],
    }
    for name, types in dtypes.items():
        for t in types:
            values: list[Any] = [0, 1, 1j, 1 + 1j] if t is c64 else [-1.5, 0, 1]
            if t.tf.is_integer:
                values = [t.tf.min, 1, t.tf.max - 1, t.tf.max]
            op(f"{name}_{t}", t.among("a8", values), t.among("8", values))
    for name in ("Equal", "NotEqual"):
        op(f"{name}_lenient_shapes", i32("ab", 0, 1), i32("b", 0, 1), False)
    near = f32.of([1, 1 + 2**-20, 1 - 2**-15, 1.25, 1.5, NAN])
    op("ApproximateEqual_default", near, f32.of([1] * 6))
    cases.function(  # the op's own attribute is named tolerance too
        "ApproximateEqual_wide_tolerance",
        lambda x, y: raw("ApproximateEqual", x, y, tolerance=0.5),
        f64.of([1, 0.75, 1.49, 1.51, 0.4, 3]),
        f64.of([1] * 6),
    )


def logic(cases: Cases) -> None:
    op = cases.op
    for name in ("LogicalAnd", "LogicalOr"):
        op(f"{name}_truth_table", pred.of([[False], [True]]), pred.of([False, True]))
        op(f"{name}_scalar", pred.of(name == "LogicalAnd"), pred("a8"))
    op("LogicalNot_matrix", pred("ab"))
    bitwise = {"BitwiseAnd": [i32, u8], "BitwiseOr": [i8, u64], "BitwiseXor": [i64, u16]}
    for name, dtypes in bitwise.items():
        for t in dtypes:
            op(f"{name}_{t}", t.wide("a1"), t.wide("b"))
    for name in ("Invert", "PopulationCount"):
        for t in (i8, u32, i64):
            op(f"{name}_{t}", t.wide("ab"))
    for name in ("LeftShift", "RightShift"):
        for t in (i8, i32, u64):
            op(f"{name}_{t}", t.wide("a8"), t("8", 0, 8 * t.tf.size - 1))

    for name in ("Select", "SelectV2"):
        op(f"{name}_f32", pred("ab"), f32("ab"), f32("ab"))
        op(f"{name}_scalar_condition", pred(""), i64.wide("ab"), i64.wide("ab"))
        # Select lines a vector up with the first axis, SelectV2 with the last.
        op(f"{name}_vector_condition", pred.of([True, False, False]), f16("33"), f16("33"))
        op(f"{name}_hides_nan", pred.of([True, False]), f32.of([1, NAN]), f32.of([INF, 2]))
    op("Select_rows_of_rank3", pred("a"), c64("abc"), c64("abc"))
    op("SelectV2_three_way_broadcast", pred("a11"), f32("b1"), f32("c"))
    op("SelectV2_scalar_branches", pred("ab"), u8(""), u8(""))
    op("SelectV2_bool", pred("ab"), pred("b"), pred("a1"))
    op("SelectV2_empty", pred("01"), f32("b"), f32(""))


def casts(cases: Cases) -> None:
    op = partial(cases.op, tolerance=EXACT)
    conversions = [
        *((f32, f16), (f32, bf16), (f32, f64), (f64, f32), (f16, f32), (bf16, f16), (f32, f32)),
        *((i32, i8), (i32, u8), (i8, i64), (i8, u32), (u8, i32), (u32, i64), (i64, i32)),
        *((u64, i16), (i32, f32), (u32, f32), (i64, f64), (u64, f32), (i8, bf16), (u8, f16)),
        *((pred, f32), (pred, i64), (pred, c64), (f32, c64), (i32, c64), (c64, f32), (c64, f64)),
    ]
    for source, target in conversions:
        op(f"Cast_{source}_to_{target}", source.wide("a8"), target.tf)
    for source, target in ((f32, i32), (f64, i64), (f16, i8), (bf16, i16), (c64, i32)):
        op(f"Cast_{source}_to_{target}", source("a8", -99, 99), target.tf)
    op("Cast_f32_to_u8", f32("a8", 0, 255), tf.uint8)
    op("Cast_f32_to_u32", f32("a8", 2e9, 4e9), tf.uint32)
    op("Cast_f32_to_bool", f32.of(SPECIALS), tf.bool)
    op("Cast_i32_to_bool", i32.of([0, 1, -1, 2, 256, i32.tf.min]), tf.bool)
    op("Cast_c64_to_c128", c64("a"), tf.complex128, tpu=False)
    op("Cast_f16_overflow", f32.of([65504, 65519, 65520, -1e9, INF, NAN]), tf.float16)
    op("Cast_bf16_ties_to_even", f32.of(1 + np.arange(8) / 256), tf.bfloat16)
    for source, target in ((f32, bf16), (f32, f16), (f64, f32)):
        values = source("a8", 0.5, 9)
        op(f"Cast_{source}_to_{target}_truncate", values, target.tf, True, tpu=source is f32)

    for source, target, shape in (
        *((f32, i32, "ab"), (i32, u32, "a"), (bf16, u16, "ab"), (f64, i64, "a"), (i8, u8, "")),
        *((f32, u8, "ab"), (i64, i32, "a"), (u32, i16, ""), (u8, i32, "a4"), (u32, u64, "ab2")),
    ):
        op(f"Bitcast_{source}_to_{target}", source.wide(shape), target.tf, tpu=source is not f64)
    op("Bitcast_i32_to_f32", i32("ab", 0x3000_0000, 0x5000_0000), tf.float32)
    op("Bitcast_same_type", f32("a"), tf.float32)


def reductions(cases: Cases) -> None:
    op = cases.op
    dtypes = {
        "Sum": [f64, f16, i8, i64, c64],
        "Prod": [f64, i32, c64],
        "Mean": [f64, bf16, i32, c64],
        "Max": [f16, i8, i64, u32],
        "Min": [bf16, i32, u8],
        "EuclideanNorm": [f64, c64],
        "All": [],
        "Any": [],
    }
    for name, types in dtypes.items():
        values = {
            "All": partial(pred.among, values=[True] * 9 + [False]),
            "Any": partial(pred.among, values=[False] * 9 + [True]),
            "Prod": partial(f32, low=0.7, high=1.3),
            "Max": partial(f32, low=-9, high=-1),  # a start value of zero must not show
            "Min": partial(f32, low=1, high=9),
        }.get(name, f32)
        op(f"{name}_negative_axes_kept", values("abc"), [-1, 0], keep_dims=True)
        op(f"{name}_scalar_i64_axis", values("abc"), i64.const(1))
        op(f"{name}_empty_input", values("a0"), [1])
        if name in ("Sum", "Mean", "Max", "All"):
            op(f"{name}_no_axes", values("ab"), i32.const([]))
        for t in types:
            inputs = t("ab") if name == "Mean" else t.wide("ab")
            op(f"{name}_{t}", inputs, [1], tolerance=tight(t))
    rows = [[INF, 1, -INF], [-INF] * 3, [INF] * 3, [0, INF, 1]]
    for name in ("Sum", "Prod"):
        op(f"{name}_specials", f32.of([*rows, [1, NAN, 2]]), [1])
    for name in ("Max", "Min"):  # TensorFlow's two paths disagree on NaN
        op(f"{name}_infinities", f32.of(rows), [1])
    op("Sum_all_axes", f32("abc"), [2, 0, 1])
    op("Sum_scalar_input", f32(""), i32.const([]))
    op("Sum_empty_output", f32("0a"), [1])
    op("Sum_fed_static_axes", f32("abc"), i32.distinct("2", 3))
    op("Mean_rank5", f32("abcde"), [1, 3, 4])
    op("Mean_negative_integers", i64.of([[-7, 0], [7, 0], [-1, 0]]), [1])
    op("Max_empty_integers", i32("0a"), [0])
    op("Min_empty_integers", u8("0a"), [0])
    # Narrow types need a wider accumulator: these sums stall or overflow without one.
    op("Sum_bf16_long", bf16((2000,), 0.5, 1.5), [0])
    op("Mean_f16_long", f16((6000,), 0.5, 1.5), [0])
    op("Mean_u8_wide_sum", u8("a8", 200, 255), [1])

    for name in ("ArgMax", "ArgMin"):
        op(f"{name}_f32", f32("abc"), 1)
        op(f"{name}_negative_axis_i32_result", f32("abc"), i64.const(-1), tf.int32)
        op(f"{name}_first_of_ties", f32.among("9a", [-1, 0, 2]), 0)
        op(f"{name}_infinities", f32.of([[-INF] * 3, [INF] * 3, [0, INF, -INF]]), 1)
        for t in (bf16, i64, pred) if name == "ArgMax" else (f64, u8):
            op(f"{name}_{t}", t.wide("a8"), -2)
    op("ArgMax_vector", i32("9"), 0)
    op("ArgMax_i16_result", f32((300,)), 0, tf.int16)
    op("ArgMin_empty_output", f32("0a"), 1)


def scans(cases: Cases) -> None:
    op = cases.op
    dtypes = {"Cumsum": [f64, bf16, i32, i64, c64], "Cumprod": [f16, i32]}
    for name in ("Cumsum", "Cumprod", "CumulativeLogsumexp"):
        op(f"{name}_plain", f32("abc"), 1)
        op(f"{name}_exclusive", f32("ab"), -1, exclusive=True)
        op(f"{name}_reverse", f32("ab"), i64.const(0), reverse=True)
        op(f"{name}_exclusive_reverse", f32("abc"), -2, exclusive=True, reverse=True)
        for t in dtypes.get(name, [f64]):
            op(f"{name}_{t}", t("ab", 0.5, 1.5) if t in (f16, bf16) else t("ab"), 1)
    op("Cumsum_empty", f32("a0"), 1)
    op("Cumsum_length_one_exclusive", f32("a1"), 1, exclusive=True)
    op("Cumsum_long", i32((300,)), 0, reverse=True)
    op("Cumsum_exclusive_with_inf", f32.of([1, INF, 2, 3]), 0, exclusive=True)
    op("Cumprod_exclusive_with_zero", f32.of([2, 0, 3, 4]), 0, exclusive=True)
    op("CumulativeLogsumexp_large", f32.of([-INF, -INF, -500, 200, 201, -3, 900]), 0)


def products(cases: Cases) -> None:
    op = cases.op
    op("MatMul_plain", f32("ab"), f32("bc"))
    op("MatMul_transpose_a", f32("ba"), f32("bc"), transpose_a=True)
    op("MatMul_transpose_b", f32("ab"), f32("cb"), transpose_b=True)
    op("MatMul_transpose_both_square", f32("aa"), f32("aa"), True, True)
    op("MatMul_transpose_does_not_conjugate", c64("ba"), c64("cb"), True, True)
    op("MatMul_gradient_hints", f32("ab"), f32("bc"), grad_a=True, grad_b=True)
    op("MatMul_empty_contraction", f32("a0"), f32("0b"))
    op("MatMul_empty_output", f32("0a"), f32("ab"))
    op("MatMul_row_by_column", f32("1a"), f32("a1"))
    for t in (f64, f16, bf16, i32, i64):
        low, high = (0.1, 1) if t in (f16, bf16) else (-9, 9)
        op(f"MatMul_{t}", t("ab", low, high), t("bc", low, high), tolerance=tight(t))
    op("SparseMatMul_hints", f32("ba"), f32("cb"), True, True, a_is_sparse=True, b_is_sparse=True)
    op("SparseMatMul_bf16_by_f32", bf16("ab"), f32.among("bc", [0, 0, 1.5, -2]))

    for name in ("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"):
        result = {"Tout": tf.complex64} if name.endswith("V3") else {}
        op(f"{name}_adj_x_conjugates", c64("dba"), c64("dbc"), adj_x=True, **result)
        op(f"{name}_adj_y_conjugates", c64("dab"), c64("dcb"), adj_y=True, **result)
    op("BatchMatMul_two_batch_axes", f32("deab"), f32("debc"))
    op("BatchMatMulV2_no_batch", f32("ab"), f32("bc"))
    op("BatchMatMulV2_broadcast_both", f32("d1ab"), f32("ebc"))
    op("BatchMatMulV2_matrix_on_right", f32("dab"), f32("cb"), adj_y=True)
    op("BatchMatMulV2_matrix_on_left", f64("ba"), f64("decb"), True, True, tolerance=DOUBLE)
    op("BatchMatMulV2_empty_batch", f32("0ab"), f32("1bc"))
    op("BatchMatMulV2_bf16", bf16("dab", 0.1, 1), bf16("dbc", 0.1, 1))
    op("BatchMatMulV2_i32", i32("1ab"), i32("dbc"))
    op("BatchMatMulV3_f32", f32("d1ab"), f32("ebc"), tf.float32)
    op("BatchMatMulV3_i8_to_i32", i8.wide("dab"), i8.wide("dbc"), tf.int32)
    op("BatchMatMulV3_u8_by_i8", u8.wide("dab"), i8.wide("bc"), tf.int32)

    equations = {
        "matmul": "ab,bc->ac",
        "transposed_result": "ab,bc->ca",
        "batch_in_the_middle": "adb,bdc->cda",
        "attention_scores": "abcd,aecd->acbe",
        "two_contractions": "abc,cbd->ad",
        "inner": "a,a->",
        "outer": "a,b->ba",
        "elementwise": "ab,ba->ab",
        "scalar_operand": ",ab->ba",
        "sum_of_one_side": "abd,bc->ac",
        "transpose": "abc->cab",
        "sum": "abc->b",
        "trace": "aa->",
        "diagonal": "aba->ba",
        "diagonal_then_product": "aab,bc->ac",
    }
    for variant, equation in equations.items():
        op(f"Einsum_{variant}", [f32(s) for s in equation.split("->")[0].split(",")], equation)
    op("Einsum_ellipsis", [f32("deab"), f32("bc")], "...ij,jk->...ik")
    op("Einsum_ellipsis_broadcast", [f32("d1ab"), f32("ebc")], "...ij,...jk->...ik")
    op("Einsum_ellipsis_in_the_middle", [f32("adeb"), f32("b")], "i...j,j->...i")
    op("Einsum_ellipsis_of_nothing", [f32("ab"), f32("bc")], "...ij,...jk->...ik")
    op("Einsum_upper_and_lower_case", [f32("ab"), f32("bc")], "aA,AB->Ba")
    op("Einsum_empty_contraction", [f32("a0"), f32("0c")], "ab,bc->ac")
    for t in (bf16, i32, c64):
        low, high = (0.1, 1) if t is bf16 else (-2, 2)
        op(f"Einsum_{t}", [t("dab", low, high), t("dcb", low, high)], "dab,dcb->dac")


def gradients(cases: Cases) -> None:
    """Backward graphs as TensorFlow builds them: full of shape arithmetic to fold."""
    gradient = cases.gradient

    def positive(shape: str) -> Feed:
        return f32(shape, 0.5, 2)

    for name in (
        *("AddV2", "Mul", "RealDiv", "Pow", "Maximum", "SquaredDifference", "Atan2"),
        *("DivNoNan", "Xlogy", "Igamma"),
    ):
        gradient(f"{name}_gradient", partial(raw, name), positive("a1c"), positive("b1"))
    chains = {
        "Tanh": lambda x: tf.tanh(x) * tf.sigmoid(x),
        "Rsqrt": lambda x: tf.math.rsqrt(x) + tf.sqrt(x) * tf.math.reciprocal(x + 1),
        "Erf": lambda x: 0.5 * x * (1 + tf.math.erf(x / 2**0.5)),
        "Lgamma": lambda x: tf.math.lgamma(x) + tf.math.digamma(x),
        "Log1p": lambda x: tf.math.log1p(tf.exp(-tf.abs(x - 1))),
        "BesselI1e": tf.math.bessel_i1e,
        "Cast": lambda x: tf.cast(tf.sin(tf.cast(x, tf.float64)), tf.float32),
        "Sum": lambda x: tf.reduce_sum(x, [0, -1]),
        "Mean": lambda x: tf.reduce_mean(x, [1], keepdims=True) * x,
        "Prod": lambda x: tf.reduce_prod(x, [-2]),
        "EuclideanNorm": lambda x: tf.math.reduce_euclidean_norm(x, [2]),
        "Cumsum": lambda x: tf.cumsum(x, 1, exclusive=True),
        "Cumprod": lambda x: tf.math.cumprod(x, -1, reverse=True),
        "CumulativeLogsumexp": lambda x: tf.math.cumulative_logsumexp(x, 1),
        "Log": lambda x: tf.reduce_logsumexp(x, -1),
        "Square": lambda x: tf.math.reduce_std(x, [0, 1]),
    }
    for name, fn in chains.items():
        gradient(f"{name}_gradient", fn, positive("abc"))
    tied = f32.among("ab", [0, 1, 2])
    gradient("Max_gradient_shares_ties", lambda x: tf.reduce_max(x, 1), tied)
    gradient("Minimum_gradient_ties", tf.minimum, tied, tied)
    gradient("Prod_gradient_with_zeros", lambda x: tf.reduce_prod(x, 0), tied)
    gradient("SelectV2_gradient", tf.where, pred("a1"), f32("b"), f32("ab"))
    gradient("MatMul_gradient", partial(tf.matmul, transpose_b=True), f32("ab"), f32("cb"))
    gradient("BatchMatMulV2_gradient", tf.matmul, f32("d1ab", -1, 1), f32("ebc", -1, 1))
    gradient("Einsum_gradient", partial(tf.einsum, "abd,bc->ca"), f32("abd", -1, 1), f32("bc"))
    gradient("ComplexAbs_gradient", lambda x, y: tf.abs(x * tf.math.conj(y)), c64("ab"), c64("b"))

    def second_derivative(x: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.tanh(x) * tf.math.rsqrt(x) + tf.sigmoid(x)
        return tape.gradient(y, x)

    gradient("TanhGrad_gradient", second_derivative, positive("ab"))


def write(out: Writer) -> None:
    for family in (
        *(unary, complex_numbers, binary, special_functions, comparisons, logic, casts),
        *(reductions, scans, products, gradients),
    ):
        family(Cases(out))
