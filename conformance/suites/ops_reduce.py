"""Reductions, scans and matrix products."""

from __future__ import annotations

from functools import partial

import tensorflow as tf

from cases import Writer
from suites._feeds import bf16, c64, f16, f32, f64, i8, i16, i32, i64, pred, u8, u16, u32, u64
from suites._one_op import INF, NAN, Case, Tensor, raw, record, regressions
from suites.ops_math import DOUBLE, each, tight


def reductions(case: Case) -> None:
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
        case(f"{name}_negative_axes_kept", values("abc"), [-1, 0], keep_dims=True)
        case(f"{name}_scalar_i64_axis", values("abc"), i64.const(1))
        case(f"{name}_empty_input", values("a0"), [1])
        if name in ("Sum", "Mean", "Max", "All"):
            case(f"{name}_no_axes", values("ab"), i32.const([]))
        for t in types:
            inputs = t("ab") if name == "Mean" else t.wide("ab")
            case(f"{name}_{t}", inputs, [1], tolerance=tight(t))
    rows = [[INF, 1, -INF], [-INF] * 3, [INF] * 3, [0, INF, 1]]
    for name in ("Sum", "Prod"):
        case(f"{name}_specials", f32.of([*rows, [1, NAN, 2]]), [1])
    for name in ("Max", "Min"):  # TensorFlow's two paths disagree on NaN
        case(f"{name}_infinities", f32.of(rows), [1])
    case("Sum_all_axes", f32("abc"), [2, 0, 1])
    case("Sum_scalar_input", f32(""), i32.const([]))
    case("Sum_empty_output", f32("0a"), [1])
    case("Sum_fed_static_axes", f32("abc"), i32.distinct("2", 3))
    case("Mean_rank5", f32("abcde"), [1, 3, 4])
    case("Mean_negative_integers", i64.of([[-7, 0], [7, 0], [-1, 0]]), [1])
    case("Max_empty_integers", i32("0a"), [0])
    case("Min_empty_integers", u8("0a"), [0])
    # Narrow types need a wider accumulator: these sums stall or overflow without one.
    case("Sum_bf16_long", bf16((2000,), 0.5, 1.5), [0])
    case("Mean_f16_long", f16((6000,), 0.5, 1.5), [0])
    case("Mean_u8_wide_sum", u8("a8", 200, 255), [1])

    for name in ("ArgMax", "ArgMin"):
        case(f"{name}_f32", f32("abc"), 1)
        case(f"{name}_negative_axis_i32_result", f32("abc"), i64.const(-1), tf.int32)
        case(f"{name}_first_of_ties", f32.among("9a", [-1, 0, 2]), 0)
        case(f"{name}_infinities", f32.of([[-INF] * 3, [INF] * 3, [0, INF, -INF]]), 1)
        for t in (bf16, i64, pred) if name == "ArgMax" else (f64, u8):
            case(f"{name}_{t}", t.wide("a8"), -2)
    case("ArgMax_vector", i32("9"), 0)
    case("ArgMax_i16_result", f32((300,)), 0, tf.int16)
    case("ArgMin_empty_output", f32("0a"), 1)


def scans(case: Case) -> None:
    dtypes = {"Cumsum": [f64, bf16, i32, i64, c64], "Cumprod": [f16, i32]}
    for name in ("Cumsum", "Cumprod", "CumulativeLogsumexp"):
        case(f"{name}_plain", f32("abc"), 1)
        case(f"{name}_exclusive", f32("ab"), -1, exclusive=True)
        case(f"{name}_reverse", f32("ab"), i64.const(0), reverse=True)
        case(f"{name}_exclusive_reverse", f32("abc"), -2, exclusive=True, reverse=True)
        for t in dtypes.get(name, [f64]):
            case(f"{name}_{t}", t("ab", 0.5, 1.5) if t in (f16, bf16) else t("ab"), 1)
    case("Cumsum_empty", f32("a0"), 1)
    case("Cumsum_length_one_exclusive", f32("a1"), 1, exclusive=True)
    case("Cumsum_long", i32((300,)), 0, reverse=True)
    case("Cumsum_exclusive_with_inf", f32.of([1, INF, 2, 3]), 0, exclusive=True)
    case("Cumprod_exclusive_with_zero", f32.of([2, 0, 3, 4]), 0, exclusive=True)
    case("CumulativeLogsumexp_large", f32.of([-INF, -INF, -500, 200, 201, -3, 900]), 0)


def products(case: Case) -> None:
    case("MatMul_plain", f32("ab"), f32("bc"))
    case("MatMul_transpose_a", f32("ba"), f32("bc"), transpose_a=True)
    case("MatMul_transpose_b", f32("ab"), f32("cb"), transpose_b=True)
    case("MatMul_transpose_both_square", f32("aa"), f32("aa"), True, True)
    case("MatMul_transpose_does_not_conjugate", c64("ba"), c64("cb"), True, True)
    case("MatMul_gradient_hints", f32("ab"), f32("bc"), grad_a=True, grad_b=True)
    case("MatMul_empty_contraction", f32("a0"), f32("0b"))
    case("MatMul_empty_output", f32("0a"), f32("ab"))
    case("MatMul_row_by_column", f32("1a"), f32("a1"))
    for t in (f64, f16, bf16, i32, i64):
        low, high = (0.1, 1) if t in (f16, bf16) else (-9, 9)
        case(f"MatMul_{t}", t("ab", low, high), t("bc", low, high), tolerance=tight(t))
    case("SparseMatMul_hints", f32("ba"), f32("cb"), True, True, a_is_sparse=True, b_is_sparse=True)
    case("SparseMatMul_bf16_by_f32", bf16("ab"), f32.among("bc", [0, 0, 1.5, -2]))

    for name in ("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"):
        result = {"Tout": tf.complex64} if name.endswith("V3") else {}
        case(f"{name}_adj_x_conjugates", c64("dba"), c64("dbc"), adj_x=True, **result)
        case(f"{name}_adj_y_conjugates", c64("dab"), c64("dcb"), adj_y=True, **result)
    case("BatchMatMul_two_batch_axes", f32("deab"), f32("debc"))
    case("BatchMatMulV2_no_batch", f32("ab"), f32("bc"))
    case("BatchMatMulV2_broadcast_both", f32("d1ab"), f32("ebc"))
    case("BatchMatMulV2_matrix_on_right", f32("dab"), f32("cb"), adj_y=True)
    case("BatchMatMulV2_matrix_on_left", f64("ba"), f64("decb"), True, True, tolerance=DOUBLE)
    case("BatchMatMulV2_empty_batch", f32("0ab"), f32("1bc"))
    case("BatchMatMulV2_bf16", bf16("dab", 0.1, 1), bf16("dbc", 0.1, 1))
    case("BatchMatMulV2_i32", i32("1ab"), i32("dbc"))
    case("BatchMatMulV3_f32", f32("d1ab"), f32("ebc"), tf.float32)
    case("BatchMatMulV3_i8_to_i32", i8.wide("dab"), i8.wide("dbc"), tf.int32)
    case("BatchMatMulV3_u8_by_i8", u8.wide("dab"), i8.wide("bc"), tf.int32)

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
        case(f"Einsum_{variant}", [f32(s) for s in equation.split("->")[0].split(",")], equation)
    case("Einsum_ellipsis", [f32("deab"), f32("bc")], "...ij,jk->...ik")
    case("Einsum_ellipsis_broadcast", [f32("d1ab"), f32("ebc")], "...ij,...jk->...ik")
    case("Einsum_ellipsis_in_the_middle", [f32("adeb"), f32("b")], "i...j,j->...i")
    case("Einsum_ellipsis_of_nothing", [f32("ab"), f32("bc")], "...ij,...jk->...ik")
    case("Einsum_upper_and_lower_case", [f32("ab"), f32("bc")], "aA,AB->Ba")
    case("Einsum_empty_contraction", [f32("a0"), f32("0c")], "ab,bc->ac")
    for t in (bf16, i32, c64):
        low, high = (0.1, 1) if t is bf16 else (-2, 2)
        case(f"Einsum_{t}", [t("dab", low, high), t("dcb", low, high)], "dab,dcb->dac")


def corners(case: Case) -> None:
    case("Cumprod_c64", each("Cumprod", 1, exclusive=True, reverse=True), c64("ab"))
    for t in (i8, i16, i32, i64, u8, u16, u32, u64):
        case(f"Mean_and_kin_{t}", each("Mean Sum Prod Max Min Cumsum Cumprod", 1), t("a8", 0, 100))
    case("Mean_sum_beyond_i32", each("Mean", 0), i32("8", 2**30, 2**31 - 1))
    case("EuclideanNorm_i32", each("EuclideanNorm", 1), i32("ab"))
    case("BatchMatMulV2_i16", each("BatchMatMulV2"), i16.wide("ab"), i16.wide("bc"))
    rows = [[NAN, 1, 2], [1, NAN, 0], [NAN, NAN, NAN], [3, 2, NAN]]
    case("ArgMax_with_nan", each("ArgMax ArgMin", 1), f32.of(rows))
    case("EuclideanNorm_no_axes", each("EuclideanNorm", i32.const([])), f32("a"))
    case("Mean_empty_integers", each("Mean", 0), i32("0a"))

    def equations(x: Tensor, y: Tensor) -> list[Tensor]:
        return [
            raw("Einsum", [x], "...ab->b...ab"),
            raw("Einsum", [x, y], "...a,...a->a..."),
            raw("Einsum", [x, y], "iab,jkc->kk"),
            raw("Einsum", [y, x], "...,...->..."),
        ]

    case("Einsum_repeats_and_broadcasts", equations, f32("1ab"), f32("c1b"))


def write(out: Writer) -> None:
    for family in (reductions, scans, products):
        family(partial(record, out))
    corners(regressions(out))
