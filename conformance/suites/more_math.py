"""Arithmetic beyond ops_math.py: every dtype, whole ranges of the special functions, and corners.

A case often applies several ops to the same inputs, since each case costs a compilation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import function as legacy

from cases import Writer
from suites._arrays import (
    EXACT,
    INF,
    NAN,
    AttrValue,
    Cases,
    Tolerance,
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
    raw,
    u8,
    u16,
    u32,
    u64,
)

Tensor: TypeAlias = tf.Tensor

TIGHT: dict[str, Tolerance] = {"f32": (2e-5, 1e-36), "f64": (1e-12, 1e-300)}
INVERSES = "Acos Acosh Asin Asinh Atan Atanh"


def each(names: str, *constants: Any, **attrs: Any) -> Callable[..., list[Tensor]]:
    """Applies each of the raw ops to the same inputs."""
    return lambda *inputs: [raw(name, *inputs, *constants, **attrs) for name in names.split()]


def column(values: Sequence[Any]) -> list[list[Any]]:
    return [[value] for value in values]


def ranges(case: Callable[..., None]) -> None:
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


def complex_numbers(case: Callable[..., None]) -> None:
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
    case("Cumprod_c64", each("Cumprod", 1, exclusive=True, reverse=True), c64("ab"))

    def reinterpreted(z: Tensor) -> list[Tensor]:
        parts = [tf.bitcast(z, dtype) for dtype in (tf.float32, tf.uint8, tf.int64)]
        return parts + [tf.bitcast(part, tf.complex64) for part in parts]

    case("Bitcast_c64", reinterpreted, c64("ab"), tolerance=EXACT)


def integers(case: Callable[..., None]) -> None:
    for t in (i8, i16, i32, i64, u8, u16, u32, u64):
        bits = 8 * t.tf.size
        counts = [0, 1, bits - 1, bits, bits + 1, t.tf.max, t.tf.min]
        case(f"LeftShift_clamps_{t}", each("LeftShift RightShift"), t.wide("a1"), t.of(counts))
        divisions = each("Div FloorDiv FloorMod TruncateDiv")
        case(f"FloorDiv_whole_range_{t}", divisions, t.wide("a1"), t("8", 2, t.tf.max))
        case(f"Mean_{t}", each("Mean Sum Prod Max Min Cumsum Cumprod", 1), t("a8", 0, 100))
    for t in (i8, i32, i64):
        case(f"Pow_large_exponents_{t}", each("Pow"), t.of([[-1], [3]]), t.of([64, 65, t.tf.max]))
    case("Pow_constant_exponent", each("Pow", 3), i32("a"))
    case("Round_i32", each("Round Sign Abs"), i32("a"))
    case("Mean_sum_beyond_i32", each("Mean", 0), i32("8", 2**30, 2**31 - 1))
    case("EuclideanNorm_i32", each("EuclideanNorm", 1), i32("ab"))
    case("BatchMatMulV2_i16", each("BatchMatMulV2"), i16.wide("ab"), i16.wide("bc"))


def corners(case: Callable[..., None]) -> None:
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
    rows = [[NAN, 1, 2], [1, NAN, 0], [NAN, NAN, NAN], [3, 2, NAN]]
    case("ArgMax_with_nan", each("ArgMax ArgMin", 1), f32.of(rows))
    case("EuclideanNorm_no_axes", each("EuclideanNorm", i32.const([])), f32("a"))
    case("Mean_empty_integers", each("Mean", 0), i32("0a"))

    def truncated(x: Tensor) -> list[Tensor]:
        return [raw("Cast", x, t.tf, True) for t in (f32, f16, bf16)]

    case("Cast_truncates_f64", truncated, f64("88"), tolerance=EXACT, tpu=False)

    def equations(x: Tensor, y: Tensor) -> list[Tensor]:
        return [
            raw("Einsum", [x], "...ab->b...ab"),
            raw("Einsum", [x, y], "...a,...a->a..."),
            raw("Einsum", [x, y], "iab,jkc->kk"),
            raw("Einsum", [y, x], "...,...->..."),
        ]

    case("Einsum_repeats_and_broadcasts", equations, f32("1ab"), f32("c1b"))
    case("AccumulateNV2_three", lambda x: raw("AccumulateNV2", [x] * 3, x.shape), f32("ab"))


def symbolic_gradients(out: Writer) -> None:
    def case(name: str, fn: Any, *shapes: Sequence[int]) -> None:
        """The last shape is that of the result. Inputs are halves, so some are equal or zero."""

        def gradient(*inputs: Tensor) -> Any:
            callee = tf.function(fn, autograph=False).get_concrete_function(*inputs[:-1])
            callee.add_to_graph(tf.compat.v1.get_default_graph())
            return raw("SymbolicGradient", inputs, [tf.float32] * len(shapes[:-1]), callee)

        rng = out.rng(name)
        arrays = [rng.integers(-2, 3, shape).astype(np.float32) / 2 for shape in shapes]
        out.function(f"SymbolicGradient_{name}", gradient, *arrays, oracle="kernels")

    def layer(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        hidden = tf.nn.relu(tf.matmul(x, w, transpose_b=True) + b)
        return tf.nn.softmax(hidden) + tf.reduce_mean(tf.tanh(hidden), 0)

    def arithmetic(x: Tensor, y: Tensor) -> Tensor:
        positive = tf.exp(x) + tf.square(y)
        smooth = tf.math.rsqrt(positive) / tf.sqrt(positive + 1) + positive**y + tf.atan(x)
        return smooth - tf.maximum(x, y) * tf.minimum(y, x) + tf.reduce_max(tf.abs(x), 0)

    def layout(x: Tensor, y: Tensor) -> Tensor:
        joined = tf.concat([tf.transpose(x, [2, 0, 1])[::-2], tf.sigmoid(y)], 0)
        return tf.matmul(joined, joined[1:2] * 2, transpose_a=True)

    case("layer", layer, (6, 3), (5, 3), (5,), (6, 5))
    case("arithmetic", arithmetic, (6, 5), (5,), (6, 5))
    case("layout", layout, (2, 3, 4), (1, 2, 3), (3, 3, 3))


def named_gradients(out: Writer) -> None:
    """In a session, because `tf.function` drops the library's gradients."""
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [3], name="x")
        custom = legacy.Defun(tf.float32, tf.float32)(lambda x, dy: dy * x + 7)
        square = legacy.Defun(tf.float32, grad_func=custom)(lambda x: x * x)
        square.add_to_graph(graph)
        tanh = tf.compat.v1.NameAttrList(name="Tanh", attr={"T": AttrValue(type="DT_FLOAT")})
        fetches = [
            raw("SymbolicGradient", [x, x + 1], [tf.float32], f)[0].name for f in (square, tanh)
        ]
    value = f32.const([0.5, -1, 2])
    with tf.compat.v1.Session(graph=graph) as session:
        expected = dict(zip(fetches, session.run(fetches, {x: value}), strict=True))
    name = "SymbolicGradient_of_library_and_op"
    out.graph(name, graph.as_graph_def(), fetches, inputs={"x": value}, expected=expected)


def write(out: Writer) -> None:
    for family in (ranges, complex_numbers, integers, corners):
        family(partial(Cases(out).function, oracle="kernels"))
    symbolic_gradients(out)
    named_gradients(out)
