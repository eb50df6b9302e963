"""Elementwise arithmetic and casts.

A regression case often applies several ops to the same inputs, since each costs a compilation.

TPUs emulate 64-bit types, so cases that need complex128 or the bits of a float64 set `tpu=False`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from cases import Writer
from suites._feeds import (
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
    pred,
    u8,
    u16,
    u32,
    u64,
)
from suites._one_op import (
    EXACT,
    INF,
    NAN,
    AttrValue,
    Case,
    Tensor,
    Tolerance,
    internal,
    raw,
    record,
    regressions,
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

TIGHT: dict[str, Tolerance] = {"f32": (2e-5, 1e-36), "f64": (1e-12, 1e-300)}
INVERSES = "Acos Acosh Asin Asinh Atan Atanh"


def each(names: str, *constants: Any, **attrs: Any) -> Callable[..., list[Tensor]]:
    """Applies each of the raw ops to the same inputs."""
    return lambda *inputs: [raw(name, *inputs, *constants, **attrs) for name in names.split()]


def column(values: Sequence[Any]) -> list[list[Any]]:
    return [[value] for value in values]


def tight(dtype: Type) -> Tolerance | None:
    return DOUBLE if dtype in (f64, c128) else None


def bits_of(op: str, *inputs: tf.Tensor) -> tf.Tensor:
    """The result as integers, because a comparison of floats takes -0 for 0."""
    return raw("Bitcast", raw(op, *inputs), tf.int32)


def unary(case: Case) -> None:
    for name, (low, high, dtypes) in (ELEMENTARY | SPECIAL_FUNCTIONS).items():
        for t in (f32, *dtypes):
            tolerance = tight(t) if name in ELEMENTARY else None
            case(f"{name}_{t}", t("a8", low, high), tolerance=tolerance)
        if name not in PLAIN_AT_SPECIALS:
            case(f"{name}_specials", f32.of(SPECIALS))
    for name, values in HARD_INPUTS.items():
        case(name, f32.of(values), tolerance=RELATIVE)
    for name in ("Rint", "Round"):
        halves = [-3.5, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.49999997, 8388609.0, -1e20]
        case(f"{name}_ties_to_even", f32.of(halves), tolerance=EXACT)
    for name in ("Abs", "Neg", "Ceil", "Rint"):
        zeros = f32.of([0.0, -0.0, 0.25, -0.25])
        case(f"{name}_signed_zero", partial(bits_of, name), zeros)
    for name, t in (("IsFinite", f16), ("IsInf", f64), ("IsNan", bf16)):
        case(f"{name}_f32", f32.of([*SPECIALS, f32.tf.max]))
        case(f"{name}_{t}", t.of([*SPECIALS, t.tf.max]))
    case("Abs_most_negative", i8.of([-128, -127, 0, 127]))
    case("Square_wraps", i16.wide("ab"))
    case("Exp_scalar", f32(""))
    case("Tanh_empty", f32("a0"))

    def composed(x: tf.Tensor) -> list[tf.Tensor]:  # Grappler fuses chains of ops into this one
        chain = AttrValue(list={"s": [b"Abs", b"Sqrt", b"Neg", b"Exp"]})
        dtype = AttrValue(type=x.dtype.as_datatype_enum)
        return internal("_UnaryOpsComposition", [x], T=dtype, op_names=chain)

    case("UnaryOpsComposition_in_order", composed, f32("ab"))

    # The first input of these ops is the forward result, not the forward input.
    backward = {"Reciprocal": f64, "Rsqrt": bf16, "Sigmoid": f16, "Sqrt": f64, "Tanh": f64}
    for name, other in backward.items():
        # The bridge forgets to conjugate in the other three, so they have no complex case.
        for t in (f32, other, c64) if name in ("Sigmoid", "Tanh") else (f32, other):
            case(f"{name}Grad_{t}", t("ab", 0.2, 0.9), t("ab"), tolerance=tight(t))


def complex_numbers(case: Case) -> None:
    for name in ("Angle", "ComplexAbs", "Imag", "Real"):
        case(f"{name}_c64", c64("ab"))
    case("ComplexAbs_c128", c128("ab"), Tout=tf.float64, tolerance=DOUBLE, tpu=False)
    case("Angle_axes", c64.of([0, 1, -1, 1j, -1j, complex(-1, -0.0)]))
    case("ComplexAbs_no_overflow", c64.of([3e30 + 4e30j, 3e-30 - 4e-30j, 0]), tolerance=RELATIVE)
    case("Complex_c64", f32("ab"), f32("ab"))
    case("Complex_broadcast", f32("a1"), f32("b"))
    case("Complex_c128", f64("a"), f64(""), Tout=tf.complex128, tolerance=EXACT, tpu=False)
    case("Conj_c64", c64("ab"))
    case("Sign_complex_zero", c64.of([0, 3 - 4j, -2j]))
    for name in ("Log", "Log1p", "Sqrt", "Rsqrt", "Sin", "Cosh"):
        case(f"{name}_c64", c64.nonzero("ab").map(lambda z: z * np.complex64(0.6 + 0.8j)))
    for name in ("Tanh", "Sigmoid", "Asinh", "Atanh"):
        case(f"{name}_c64", c64("ab", 0.1, 0.9))


def complex_corners(case: Case) -> None:
    functions = f"{INVERSES} Cos Cosh Sin Sinh Tan Tanh Exp Expm1 Log Log1p Sqrt Rsqrt Sigmoid"
    for t in (c64, c128):
        case(f"Acos_{t}", each(f"{functions} Reciprocal Sign"), t("88", -3, 3), tpu=t is c64)
    cuts = [complex(x, y) for x in (-2, 2) for y in (0.0, -0.0)]
    cuts += [complex(z.imag, z.real) for z in cuts]
    case("Acos_branch_cuts", each(INVERSES), c64.of([*cuts, 0]))
    case("Sqrt_branch_cuts", each("Sqrt Log"), c64.of(cuts))
    gradients = each("InvGrad ReciprocalGrad RsqrtGrad SqrtGrad")
    case("InvGrad_conjugates", gradients, c64("ab"), c64("ab"))
    values = [0, 1.5, -2, 1j, 1 - 2j]
    guarded = each("DivNoNan MulNoNan Xdivy")
    case("Xdivy_complex_zeros", guarded, c64.of(column(values)), c64.of(values[1:]))
    case("Xlogy_c64", each("Xlogy Xlog1py"), c64.of(column(values)), c64("a"))
    case("Pow_complex_zero_base", each("Pow"), c64.of([0, 0, -2]), c64.of([2, 0.5, 3]))
    case("Cast_complex_to_bool", each("Cast", tf.bool), c64.of([0, 1, 1j]))

    def reinterpreted(z: Tensor) -> list[Tensor]:
        parts = [tf.bitcast(z, dtype) for dtype in (tf.float32, tf.uint8, tf.int64)]
        return parts + [tf.bitcast(part, tf.complex64) for part in parts]

    case("Bitcast_c64", reinterpreted, c64("ab"), tolerance=EXACT)


def binary(case: Case) -> None:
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
            case(f"{name}_{t}", t.wide("a1c"), t.wide("bc"), tolerance=tight(t))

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
            case(f"{name}_{t}", numerators, t.nonzero("8"), tolerance=tight(t))
    rounding = {
        "FloorDiv": [f32, f64],
        "FloorMod": [f32, bf16],
        "Mod": [f32, f64],
        "TruncateDiv": [f32],
        "TruncateMod": [f32],
    }
    for name, dtypes in rounding.items():
        case(
            f"{name}_every_sign", i32.of([[-7], [-6], [-1], [0], [6], [7]]), i32.of([-3, -1, 2, 9])
        )
        for t in dtypes:  # quarters are exact, so no quotient lands just beside a whole number
            divisors = t.of([-2, -1.5, 0.5, 3])
            case(f"{name}_{t}", t.among("a4", np.arange(-9, 9, 0.25)), divisors)
    extremes = i32.of([[i32.tf.min], [i32.tf.min + 1], [i32.tf.max]])
    for name in ("FloorDiv", "FloorMod"):
        case(f"{name}_extremes", extremes, i32.of([2, -3, i32.tf.max]))
    case("FloorMod_large_quotient", f32.of([1e10, -1e10, 3e20]), f32.of(7))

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
        case(f"Sub_{variant}", f32(left), f32(right))

    for name in (
        *("Mul", "RealDiv", "DivNoNan", "MulNoNan", "Pow", "Atan2"),
        *("FloorDiv", "FloorMod", "Mod", "Xdivy", "Xlogy", "Xlog1py"),
        *("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"),
    ):
        case(f"{name}_specials", f32.of([[x] for x in SPECIALS]), f32.of(SPECIALS))
    for name in ("Maximum", "Minimum"):  # TensorFlow's two paths disagree when y is NaN
        case(f"{name}_specials", f32.of([[x] for x in SPECIALS]), f32.of(SPECIALS[:-1]))

    case("Pow_f32", f32("ab", 0.1, 3), f32("b", -3, 3))
    case("Pow_f64", f64("ab", 0.1, 3), f64("", -3, 3), tolerance=DOUBLE)
    case("Pow_bf16", bf16("ab", 0.5, 2), bf16("a1"))
    case("Pow_c64", c64("ab", 0.5, 2), c64("b", -1, 1))
    case("Pow_negative_base", f32("a1", -3, -0.5), f32.of([-3, -2, 0, 1, 2, 5]))
    case("Pow_i32", i32.of([[-3], [-1], [0], [1], [7]]), i32.of([0, 1, 2, 5, 11]))
    case("Pow_i64", i64.of([3, -7, 2]), i64.of([39, 21, 62]))
    for t in (f32, f64):
        case(f"Atan2_{t}", t("a1"), t("b"), tolerance=tight(t))
        starts = t.of([[1], [-1], [1e30], [t.tf.max], [INF], [NAN]])
        case(f"NextAfter_{t}", starts, t.of([-INF, 1, INF]), tolerance=EXACT, tpu=t is f32)
    case("DivNoNan_c64", c64("a4"), c64.of([0, 1j, 2, 1 - 1j]))
    case("MulNoNan_f64", f64.of([[INF], [NAN], [1.5]]), f64.of([0, 2]))
    for name, t in (("Xdivy", c64), ("Xlogy", f64), ("Xlog1py", f16)):
        case(f"{name}_{t}", t.among("a1", [0, 1.5, -2]), t("b", 0.2, 3))

    case("AddN_one", [f32("ab")])
    case("AddN_eleven", [f32("ab")] * 11)
    case("AddN_i64", [i64.wide("a")] * 3)
    case("AddN_c64_scalars", [c64("")] * 2)
    case("ClipByValue_scalar_bounds", f32("ab"), f32("", -1, 0), f32("", 0, 1))
    case("ClipByValue_tensor_bounds", i32("ab"), i32("ab", -9, 0), i32("ab", 0, 9))
    case("ClipByValue_mixed_bounds", f16("ab"), f16("ab", -1, 0), f16.const(0.5))
    case("ClipByValue_specials", f32.of(SPECIALS), -1.0, 2.0)
    case("Cross_vectors", f32("3"), f32("3"))
    case("Cross_batched_i32", i32("ab3"), i32("ab3"))


def special_functions(case: Case) -> None:
    for t in (f32, f64):
        for name in ("Igamma", "Igammac", "IgammaGradA"):
            case(f"{name}_{t}", t("a1", 0.2, 9), t("8", 0.1, 12))
        case(f"RandomGammaGrad_{t}", t("ab", 0.5, 6), t("ab", 0.1, 8))
        case(f"Betainc_{t}", t("ab", 0.3, 6), t("ab", 0.3, 6), t("ab", 0.02, 0.98))
        case(f"Polygamma_{t}", t.of([[0], [1], [2], [5]]), t("8", 0.3, 6))
        case(f"Zeta_{t}", t("a1", 1.2, 6), t("8", 0.3, 6))
    for name in ("Igamma", "Igammac"):
        case(f"{name}_edges", f32.of([2, 2, NAN, 40]), f32.of([0, NAN, 1, 45]))
    case("Betainc_scalar_parameters", f32("", 1, 3), f32("", 1, 3), f32.of([0, 0.3, 0.9, 1]))
    case("Betainc_outside_domain", f32.of([-1, 2, 2]), f32.of([2, 2, 2]), f32.of([0.5, 1.5, -0.5]))
    case("Zeta_poles", f32.of([1, 0.5, 2, 3]), f32.of([2, 2, -1, -1.5]))


def whole_ranges(case: Case) -> None:
    for t in (f32, f64):
        tight = partial(case, tolerance=TIGHT[t.name])
        sizes = np.geomspace(1e-30, 1e30, 121)
        both = np.concatenate([sizes, -sizes, np.linspace(-25, 25, 200)])
        tight(f"BesselI0e_range_{t}", each("BesselI0e BesselI1e Asinh Atan Erf"), t.of(both))
        tight(f"Erfc_range_{t}", each("Erfc Sinh Cosh"), t.of(np.linspace(-9, 9, 200)))
        tight(f"Lgamma_range_{t}", each("Lgamma"), t.of([*sizes, *np.linspace(0.01, 12, 200), 2]))
        tails = np.geomspace(1e-35 if t is f32 else 1e-300, 0.49, 200)
        tight(f"Ndtri_range_{t}", each("Ndtri"), t.of([*tails, *(1 - tails[-20:])]))
        inside = np.linspace(-1, 1, 201)
        case(f"Erfinv_range_{t}", each("Erfinv Asin Acos Atanh"), t.of(inside))
        case(f"Digamma_range_{t}", each("Digamma Lgamma"), t.of([*sizes, *(inside * 20 + 0.03)]))

        edges = [0, 1e-3, 0.5, 1, 3, 30, INF, -1, NAN]
        incomplete = each("Igamma Igammac IgammaGradA RandomGammaGrad")
        case(f"Igamma_edges_{t}", incomplete, t.of(column(edges)), t.of(edges))
        grid = np.meshgrid([0, 0.01, 1, 2.5, 20], [0, 0.01, 1, 3, 20], [0, 1e-4, 0.3, 0.99, 1, NAN])
        case(f"Betainc_edges_{t}", each("Betainc"), *map(t.of, grid))
        starts = [1e-3, 0.5, 7, 300, -0.25, -2.75, -3, 0, NAN]
        orders = column([0, 1, 2, 3, 2.5, 9, -1, NAN])
        case(f"Zeta_edges_{t}", each("Zeta Polygamma"), t.of(orders), t.of(starts))
    case("Igamma_large_f64", each("Igamma Igammac"), f64("9", 900, 1100), f64("9", 900, 1100))
    case("Betainc_large_f64", each("Betainc"), *[f64("9", 900, 1100)] * 2, f64("9", 0.45, 0.55))
    case("Zeta_far_negative_f64", each("Zeta"), f64.of([2, 3]), f64.of([-40.25, -100.125]))
    case("Digamma_f16", each("BesselI0e BesselI1e Digamma Erfc Lgamma Sinh"), f16("9", 1, 4))


def comparisons(case: Case) -> None:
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
            case(f"{name}_{t}", t.among("a8", values), t.among("8", values))
    for name in ("Equal", "NotEqual"):
        case(f"{name}_lenient_shapes", i32("ab", 0, 1), i32("b", 0, 1), False)
    near = f32.of([1, 1 + 2**-20, 1 - 2**-15, 1.25, 1.5, NAN])
    case("ApproximateEqual_default", near, f32.of([1] * 6))
    case(  # the op's own attribute is named tolerance too
        "ApproximateEqual_wide_tolerance",
        lambda x, y: raw("ApproximateEqual", x, y, tolerance=0.5),
        f64.of([1, 0.75, 1.49, 1.51, 0.4, 3]),
        f64.of([1] * 6),
    )


def logic(case: Case) -> None:
    for name in ("LogicalAnd", "LogicalOr"):
        case(f"{name}_truth_table", pred.of([[False], [True]]), pred.of([False, True]))
        case(f"{name}_scalar", pred.of(name == "LogicalAnd"), pred("a8"))
    case("LogicalNot_matrix", pred("ab"))
    bitwise = {"BitwiseAnd": [i32, u8], "BitwiseOr": [i8, u64], "BitwiseXor": [i64, u16]}
    for name, dtypes in bitwise.items():
        for t in dtypes:
            case(f"{name}_{t}", t.wide("a1"), t.wide("b"))
    for name in ("Invert", "PopulationCount"):
        for t in (i8, u32, i64):
            case(f"{name}_{t}", t.wide("ab"))
    for name in ("LeftShift", "RightShift"):
        for t in (i8, i32, u64):
            case(f"{name}_{t}", t.wide("a8"), t("8", 0, 8 * t.tf.size - 1))

    for name in ("Select", "SelectV2"):
        case(f"{name}_f32", pred("ab"), f32("ab"), f32("ab"))
        case(f"{name}_scalar_condition", pred(""), i64.wide("ab"), i64.wide("ab"))
        # Select lines a vector up with the first axis, SelectV2 with the last.
        case(f"{name}_vector_condition", pred.of([True, False, False]), f16("33"), f16("33"))
        case(f"{name}_hides_nan", pred.of([True, False]), f32.of([1, NAN]), f32.of([INF, 2]))
    case("Select_rows_of_rank3", pred("a"), c64("abc"), c64("abc"))
    case("SelectV2_three_way_broadcast", pred("a11"), f32("b1"), f32("c"))
    case("SelectV2_scalar_branches", pred("ab"), u8(""), u8(""))
    case("SelectV2_bool", pred("ab"), pred("b"), pred("a1"))
    case("SelectV2_empty", pred("01"), f32("b"), f32(""))


def casts(case: Case) -> None:
    case = partial(case, tolerance=EXACT)
    conversions = [
        *((f32, f16), (f32, bf16), (f32, f64), (f64, f32), (f16, f32), (bf16, f16), (f32, f32)),
        *((i32, i8), (i32, u8), (i8, i64), (i8, u32), (u8, i32), (u32, i64), (i64, i32)),
        *((u64, i16), (i32, f32), (u32, f32), (i64, f64), (u64, f32), (i8, bf16), (u8, f16)),
        *((pred, f32), (pred, i64), (pred, c64), (f32, c64), (i32, c64), (c64, f32), (c64, f64)),
    ]
    for source, target in conversions:
        case(f"Cast_{source}_to_{target}", source.wide("a8"), target.tf)
    for source, target in ((f32, i32), (f64, i64), (f16, i8), (bf16, i16), (c64, i32)):
        case(f"Cast_{source}_to_{target}", source("a8", -99, 99), target.tf)
    case("Cast_f32_to_u8", f32("a8", 0, 255), tf.uint8)
    case("Cast_f32_to_u32", f32("a8", 2e9, 4e9), tf.uint32)
    case("Cast_f32_to_bool", f32.of(SPECIALS), tf.bool)
    case("Cast_i32_to_bool", i32.of([0, 1, -1, 2, 256, i32.tf.min]), tf.bool)
    case("Cast_c64_to_c128", c64("a"), tf.complex128, tpu=False)
    case("Cast_f16_overflow", f32.of([65504, 65519, 65520, -1e9, INF, NAN]), tf.float16)
    case("Cast_bf16_ties_to_even", f32.of(1 + np.arange(8) / 256), tf.bfloat16)
    for source, target in ((f32, bf16), (f32, f16), (f64, f32)):
        values = source("a8", 0.5, 9)
        case(f"Cast_{source}_to_{target}_truncate", values, target.tf, True, tpu=source is f32)

    for source, target, shape in (
        *((f32, i32, "ab"), (i32, u32, "a"), (bf16, u16, "ab"), (f64, i64, "a"), (i8, u8, "")),
        *((f32, u8, "ab"), (i64, i32, "a"), (u32, i16, ""), (u8, i32, "a4"), (u32, u64, "ab2")),
    ):
        case(f"Bitcast_{source}_to_{target}", source.wide(shape), target.tf, tpu=source is not f64)
    case("Bitcast_i32_to_f32", i32("ab", 0x3000_0000, 0x5000_0000), tf.float32)
    case("Bitcast_same_type", f32("a"), tf.float32)


def integers(case: Case) -> None:
    for t in (i8, i16, i32, i64, u8, u16, u32, u64):
        bits = 8 * t.tf.size
        counts = [0, 1, bits - 1, bits, bits + 1, t.tf.max, t.tf.min]
        case(f"LeftShift_clamps_{t}", each("LeftShift RightShift"), t.wide("a1"), t.of(counts))
        divisions = each("Div FloorDiv FloorMod TruncateDiv")
        case(f"FloorDiv_whole_range_{t}", divisions, t.wide("a1"), t("8", 2, t.tf.max))
    for t in (i8, i32, i64):
        case(f"Pow_large_exponents_{t}", each("Pow"), t.of([[-1], [3]]), t.of([64, 65, t.tf.max]))
    case("Pow_constant_exponent", each("Pow", 3), i32("a"))
    case("Round_i32", each("Round Sign Abs"), i32("a"))


def corners(case: Case) -> None:
    divisors = np.arange(1, 130, dtype=np.float32)
    quotients = each("FloorDiv TruncateDiv", divisors)
    case("FloorDiv_by_constants", quotients, f32.of([divisors, -3 * divisors]), tolerance=EXACT)
    steps = [0.0, -0.0, 1e-45, -1e-45, 1, -INF]
    case(
        "NextAfter_around_zero",
        lambda x, y: tf.bitcast(tf.math.nextafter(x, y), tf.int32),
        f32.of(column(steps)),
        f32.of([-1, 1, INF]),
    )
    case("ClipByValue_crossed_bounds", each("ClipByValue", 1.0, -1.0), f32("a"))
    case("ApproximateEqual_at_tolerance", each("ApproximateEqual", [0.0], 0.5), f32.of([0.5]))
    lenient = each("Equal NotEqual", incompatible_shape_error=False)
    case("Equal_shapes_differ", lenient, f32("a"), f32("b"))

    def truncated(x: Tensor) -> list[Tensor]:
        return [raw("Cast", x, t.tf, True) for t in (f32, f16, bf16)]

    case("Cast_truncates_f64", truncated, f64("88"), tolerance=EXACT, tpu=False)

    case("AccumulateNV2_three", lambda x: raw("AccumulateNV2", [x] * 3, x.shape), f32("ab"))


def write(out: Writer) -> None:
    for family in (
        *(unary, complex_numbers, binary),
        *(special_functions, comparisons, logic, casts),
    ):
        family(partial(record, out))
    for family in (complex_corners, whole_ranges, integers, corners):
        family(regressions(out))
