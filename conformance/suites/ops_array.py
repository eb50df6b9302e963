"""Data movement: constants, shapes, layouts, joins, and constant folding of shapes.

Arguments that XLA needs at compile time are constants of the graph. The exceptions say so in their
names: `*_folds_*` cases compute them from shapes, and `*_fed_static_*` cases take them as inputs.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from cases import Writer
from suites._feeds import Type, bf16, c64, f16, f32, f64, i8, i16, i32, i64, pred, u8, u16, u32, u64
from suites._one_op import (
    EXACT,
    INF,
    NAN,
    AttrValue,
    Case,
    Tensor,
    Tolerance,
    hide_shape,
    internal,
    raw,
    record,
    record_gradient,
    regressions,
)

ROUNDED: Tolerance = (1e-5, 1e-5)  # for the few ops here that do float arithmetic
EIGHTHS = np.arange(-16, 17) / 8  # their sums are exact in any order
NO_AXES = i32.const([])


def constants(case: Case) -> None:
    # TensorProto keeps single values in a field per dtype, and longer ones as raw bytes.
    singles = {
        **{f32: -1.5, f64: 0.1, f16: -0.3, bf16: 3.14, c64: 1 - 2j, pred: True, i8: -128},
        **{i64: -(2**62) - 1, u16: 65535, u32: 2**32 - 1, u64: 2**64 - 1},
    }

    def encodings(t: Type, value: Any) -> list[tf.Tensor]:
        single, dense = t.const(value), t.const([value, 0, 1])
        return [tf.constant(single), tf.constant(single, shape=[2, 3]), tf.constant(dense)]

    for t, value in singles.items():
        case(f"Const_{t}", partial(encodings, t, value))
    case("Const_specials", lambda: tf.constant([NAN, INF, -INF]))
    case("Const_empty", lambda: tf.zeros([2, 0, 3], tf.int64))
    short = tf.make_tensor_proto([1.0, 2.0], shape=[2, 3])
    case("Const_last_value_repeats", lambda: raw("Const", short, tf.float32))

    case("Fill_fed_value", [2, 3], f32(""))
    case("Fill_i64_dims", i64.const([3, 1, 2]), bf16(""))
    case("Fill_scalar", NO_AXES, pred(""))
    case("Fill_empty", [2, 0], i64(""))
    case("Fill_fed_static_dims", i32("2", 1, 4), c64(""))
    case("Empty_initialized", [2, 3], tf.float32, init=True)
    case("Empty_initialized_i64", [4], tf.int64, init=True)
    for name in ("ZerosLike", "OnesLike"):
        case(f"{name}_ignores_nan", f32.of([[NAN, INF], [1, -2]]))
        for t in (pred, c64):
            case(f"{name}_{t}", t("ab"))

    case("Range_i32", 2, 13, 3)
    case("Range_descending", 10, -3, -4)
    case("Range_empty", 5, 5, 1)
    case("Range_i64", *i64.const([2**40, 2**40 + 7, 2]))
    case("Range_f32", 0.5, 2.2, 0.3, tolerance=ROUNDED)
    case("Range_f64_descending", *f64.const([1, -1, -0.25]))
    case("Range_fed_static_limit", 0, i32("", 3, 9), 1)
    case("LinSpace_f32", -1.0, 2.0, 7, tolerance=ROUNDED)
    case("LinSpace_fed_ends", f32(""), f32(""), 5, tolerance=ROUNDED)
    case("LinSpace_one_point", 3.0, 9.0, 1)
    case("LinSpace_f64_descending", *f64.const([4, -4]), i64.const(5))

    case("OneHot_last_axis", i32("ab", 0, 4), 5, 1.0, 0.0)
    case("OneHot_first_axis", i64("ab", 0, 6), 7, f16(""), f16(""), axis=0)
    case("OneHot_middle_axis", u8("ab", 0, 6), 7, i32(""), i32(""), axis=1)
    case("OneHot_out_of_range", i32.of([-1, 0, 3, 4, -4]), 4, 5.0, -1.0)
    case("OneHot_scalar_bool", i32("", 0, 2), 3, True, False)
    case("OneHot_whole_range_of_u8", u8.of([0, 128, 255]), 256, i8.const(1), i8.const(0))
    case("OneHot_infinite_off_value", i32("a", 0, 2), 3, 0.0, -INF)


def identities(case: Case) -> None:
    case("Identity_c64", c64("ab"))
    case("IdentityN_mixed", [f32("ab"), i64.wide(""), pred("c"), bf16("0")])
    case("Snapshot_f16", f16("ab"))
    case("StopGradient_f32", f32("ab"))
    case("PreventGradient_message", f32("a"), message="no gradient")
    case("CheckNumerics_finite", f32("ab"), "finite")
    case("EnsureShape_partial", f32("a3"), [None, 3])
    case("PlaceholderWithDefault_unknown_rank", f32("ab"), None)
    case("ToBool_zero", f32.of(0))
    case("ToBool_nonzero", i32("", 2, 9))
    case("ToBool_vector_of_zeros", i32.of([0, 0]))
    case("ToBool_empty", f32("0"))

    code = tf.float32.as_datatype_enum
    dtype, dtypes, two = AttrValue(type=code), AttrValue(list={"type": [code] * 2}), AttrValue(i=2)
    passes: dict[str, dict[str, AttrValue]] = {
        "ArrayToList": {"T": dtype, "N": two, "out_types": dtypes},
        "ListToArray": {"T": dtype, "N": two, "Tin": dtypes},
    }
    for name, attrs in passes.items():
        both = partial(internal, f"_{name}", **attrs)
        case(f"{name}_two", lambda x, y, both=both: both([x, y]), f32("ab"), f32("c"))
    case("EagerConst_f32", lambda x: internal("_EagerConst", [x], T=dtype), f32("ab"))


def shapes(case: Case) -> None:
    case("Shape_i32", f32("abc"))
    case("Shape_i64_of_empty", pred("a0c"), tf.int64)
    case("Shape_scalar", i8(""))
    case("ShapeN_mixed_ranks", [f32("ab"), f32(""), f32("cde")])
    case("ShapeN_i64", [i32("a"), i32("b0")], tf.int64)
    case("Size_i32", f32("abc"))
    case("Size_i64_of_scalar", f16(""), tf.int64)
    case("Rank_four", f32("a1b0"))
    case("Rank_scalar", pred(""))
    case("BroadcastArgs_mixed_ranks", [2, 1, 4], [3, 1])
    case("BroadcastArgs_i64_zero", i64.const([1, 5]), i64.const([0, 1]))
    case("BroadcastArgs_scalar", NO_AXES, [3, 2])
    case("BroadcastGradientArgs_both_sides", [2, 1, 4], [3, 1])
    case("BroadcastGradientArgs_shared_ones", [1, 3, 1], [1, 1, 1])
    case("BroadcastGradientArgs_same_shape", [2, 1, 3], [2, 1, 3])
    case("BroadcastGradientArgs_i64_scalar", i64.const([]), i64.const([2, 3]))
    case("ConcatOffset_three", 1, [[2, 2, 7], [2, 3, 7], [2, 5, 7]])
    case("ConcatOffset_negative_axis", -1, [[4, 0], [4, 3], [4, 1]])
    case("InvertPermutation_constant", [3, 4, 0, 2, 1])
    case("InvertPermutation_fed", i32.distinct("7", 7))
    case("InvertPermutation_i64", i64.distinct("5", 5))
    case("ListDiff_keeps_order_and_repeats", [5, 1, 4, 1, 3, 2], [3, 9, 5])
    case("ListDiff_i64_nothing_left", i64.const([1, 2]), i64.const([2, 1]), tf.int64)
    case("UnravelIndex_vector", i32("a", 0, 59), [3, 4, 5])
    case("UnravelIndex_scalar_i64", i64("", 0, 41), i64.const([6, 7]))
    case("DataFormatDimMap_default", i32.of([[-4, -3, -2, -1], [0, 1, 2, 3]]))
    case("DataFormatDimMap_scalar_i64", i64("", -4, 3), "NCHW", "HWNC")
    case("DataFormatDimMap_5d", i32.of(range(-5, 5)), "NDHWC", "NCDHW")
    case("DataFormatVecPermute_default", i32.distinct("4", 99))
    case("DataFormatVecPermute_pairs", i64.distinct("42", 99), "NCHW", "NHWC")
    case("DataFormatVecPermute_spatial_only", i32.distinct("2", 99), "NHWC", "NCHW")
    case("DataFormatVecPermute_5d", i32.distinct("5", 99), "NDHWC", "NCDHW")


def layouts(case: Case) -> None:
    case("Reshape_explicit", f32("234"), [4, 6])
    case("Reshape_inferred_middle", bf16("a34"), [2, -1, 3])
    case("Reshape_i64_shape", pred("abc"), i64.const([-1]))
    case("Reshape_to_scalar", i64.wide("11"), NO_AXES)
    case("Reshape_from_scalar", c64(""), [1, -1])
    case("Reshape_empty_inferred", f32("a0"), [-1, 3])
    case("Reshape_empty_with_zero_and_inferred", f32("60"), [0, -1, 2])
    case("Reshape_fed_static_shape", f32("46"), i32.of([3, -1, 2]))
    case("ExpandDims_front", f32("ab"), 0)
    case("ExpandDims_negative", u8("ab"), -1)
    case("ExpandDims_most_negative_i64", f16("ab"), i64.const(-3))
    case("ExpandDims_scalar_with_vector_axis", i32(""), [0])
    case("Squeeze_all", f32("1a1b1"))
    case("Squeeze_some_negative", i16("1a1b1"), [-1, 2])
    case("Squeeze_to_scalar", pred("11"))
    case("Squeeze_empty", f32("101"))
    case("BroadcastTo_new_axes", f32("3"), [2, 4, 3])
    case("BroadcastTo_inner_ones", i64.wide("131"), i64.const([2, 3, 4]))
    case("BroadcastTo_scalar", pred(""), [2, 2])
    case("BroadcastTo_empty", f32("13"), [0, 3])
    case("Transpose_matrix", f32("ab"), [1, 0])
    case("Transpose_cycle_on_cube", i32("aaa"), [1, 2, 0])
    case("Transpose_rank5_i64_perm", bf16("abcde"), i64.const([3, 0, 4, 2, 1]))
    case("Transpose_does_not_conjugate", c64("ab"), [1, 0])
    case("Transpose_scalar", f64(""), NO_AXES)
    case("Transpose_empty", pred("a0b"), [2, 0, 1])
    case("Transpose_fed_static_perm", f32("abcd"), i32.distinct("4", 4))
    case("ConjugateTranspose_c64", c64("abc"), [2, 0, 1])
    case("ConjugateTranspose_identity_perm", c64("ab"), [0, 1])
    case("Tile_every_axis", f32("ab"), [2, 3])
    case("Tile_ones_only", i8("1a1"), [3, 1, 2])
    case("Tile_i64_multiples", pred("abc"), i64.const([1, 2, 1]))
    case("Tile_zero_times", f32("ab"), [2, 0])
    case("Tile_scalar", c64(""), NO_AXES)

    case("Reverse_mask", f32("abc"), [True, False, True])
    case("Reverse_nothing", i32("ab"), [False, False])
    case("ReverseV2_negative_axes", f32("abc"), [-1, 0])
    case("ReverseV2_i64_axis", pred("a8"), i64.const([1]))
    case("ReverseV2_no_axes", c64("ab"), NO_AXES)
    case("ReverseV2_empty", u8("a0"), [0, 1])
    case("ReverseSequence_default", f32("45a"), i64.of([0, 1, 3, 5]), seq_dim=1)
    case("ReverseSequence_time_major", i32("6ab"), i32("a", 0, 6), seq_dim=0, batch_dim=1)
    case("ReverseSequence_apart", bf16("a5bc"), i64("c", 0, 5), seq_dim=1, batch_dim=3)
    case("Roll_scalar_shift", f32("a7"), 2, 1)
    case("Roll_negative_and_wrapping", i64.wide("57"), [-2, 17], [0, -1])
    case("Roll_repeated_axis", f32("7a"), i64.const([1, 3]), i64.const([0, 0]))
    case("Roll_fed_shift", f64("ab"), i32("2", -20, 20), [1, 0])
    case("Roll_bool", pred("a8"), [-11], [1])


def joins(case: Case) -> None:
    case("Concat_axis_comes_first", 1, [f32("ab"), f32("ac")])
    case("Concat_negative_axis", -2, [i32("ab"), i32("cb"), i32("1b")])
    for t in (f32, bf16, i64, u8, pred, c64):
        case(f"ConcatV2_{t}", [t.wide("abc"), t.wide("adc")], -2)
    case("ConcatV2_i64_axis", [f32("a"), f32("b")], i64.const(0))
    case("ConcatV2_with_empty", [f32("a0"), f32("ab"), f32("a0")], 1)
    case("ConcatV2_all_empty", [f32("0a"), f32("0b")], 1)
    case("ConcatV2_twelve", [i16("a1")] * 12, 1)
    case("ConcatV2_with_constant", [f32("2"), f32.const([7, 8, 9])], 0)
    case("Pack_scalars", [i32("")] * 3)
    case("Pack_one", [f64("ab")], axis=1)
    case("Pack_last_axis", [f32("ab")] * 3, axis=-1)
    case("Pack_negative_middle", [pred("ab")] * 2, axis=-2)
    case("Pack_empty", [f16("0a")] * 2, axis=1)
    case("Unpack_to_scalars", i64.wide("3"), 3)
    case("Unpack_middle", f32("a3b"), 3, axis=1)
    case("Unpack_negative_axis", c64("ab2"), 2, axis=-1)
    case("Unpack_twelve", f32((12, "a")), 12)
    case("Split_three", 1, f32("a6b"), 3)
    case("Split_negative_axis", -1, bf16("a8"), 2)
    case("Split_one", 0, i32("ab"), 1)
    case("Split_empty", 0, f32("0a"), 2)
    case("SplitV_uneven", f32("a7"), [1, 4, 2], 1, 3)
    case("SplitV_inferred_size", i8("9a"), i64.const([2, -1, 3]), -2, 3)
    case("SplitV_zero_size", pred("a5"), [0, 5, -1], -1, 3)

    case("Pad_f32", f32("ab"), [[1, 2], [0, 3]])
    case("Pad_i64_paddings", i8("abc"), i64.const([[0, 0], [2, 0], [1, 1]]))
    case("Pad_bool", pred("a"), [[2, 1]])
    case("Pad_empty_input", f16("0a"), [[1, 1], [0, 1]])
    case("Pad_scalar", f32(""), np.zeros((0, 2), np.int32))
    case("Pad_fed_static_paddings", c64("ab"), i32("22", 0, 3))
    case("PadV2_fed_value", f32("ab"), [[2, 0], [1, 1]], f32(""))
    case("PadV2_minus_infinity", bf16("ab"), [[0, 1], [1, 0]], bf16.const(-INF))
    case("PadV2_i64", i64.wide("a"), [[1, 3]], i64.wide(""))
    for mode, most in (("REFLECT", 3), ("SYMMETRIC", 4)):
        name = mode.lower()
        case(f"MirrorPad_{name}", f32("45"), [[1, 2], [3, 0]], mode)
        case(f"MirrorPad_{name}_widest", i32("a4"), i64.const([[0, 0], [most, most]]), mode)
        case(f"MirrorPadGrad_{name}", f32.among("78", EIGHTHS), [[1, 2], [3, 0]], mode)
        overlapping = f64.among(("a", 4 + 2 * most), EIGHTHS)
        case(f"MirrorPadGrad_{name}_overlapping", overlapping, [[0, 0], [most, most]], mode)


def blocks(case: Case) -> None:
    case("SpaceToDepth_f32", f32("a463"), 2)
    case("SpaceToDepth_block3_u8", u8.wide("1632"), 3)
    case("SpaceToDepth_nchw", f32("a346"), 2, "NCHW", oracle="xla")
    case("DepthToSpace_f32", f32(("a", "b", "c", 12)), 2)
    case("DepthToSpace_block3_i32", i32.wide((1, "a", "b", 18)), 3)
    case("DepthToSpace_nchw", f16(("a", 12, "b", "c")), 2, "NCHW", oracle="xla")
    case("SpaceToBatch_unpadded", f32("a46b"), [[0, 0], [0, 0]], 2)
    case("SpaceToBatch_padded", i32("2452"), i64.const([[2, 0], [1, 3]]), 3)
    case("BatchToSpace_uncropped", f32("8abc"), [[0, 0], [0, 0]], 2)
    case("BatchToSpace_cropped", i64((18, 2, 3, "a")), i64.const([[2, 0], [1, 3]]), 3)
    case("SpaceToBatchND_uneven_block", f32("a45b"), [2, 3], [[1, 1], [0, 1]])
    case("SpaceToBatchND_one_axis", bf16("a5bc"), i64.const([4]), i64.const([[2, 1]]))
    case("SpaceToBatchND_no_depth", i32("2436"), [2, 1, 3], [[0, 0], [1, 0], [0, 0]])
    case("BatchToSpaceND_uneven_block", f32((12, "a", "b", "c")), [2, 3], [[1, 1], [0, 2]])
    case("BatchToSpaceND_one_axis", f16("8abc"), i64.const([4]), i64.const([[2, 1]]))
    case("BatchToSpaceND_cropped_to_nothing", f32("41a"), [2], [[1, 1]])


def ranges() -> list[Tensor]:
    floats = [(0, 0.3, 0.1), (1, 1.3, 0.1), (0, 0.7, 0.1), (0, 2.1, 0.3), (-0.6, -1.5, -0.3)]
    return [
        *(raw("Range", *t.const(ends)) for t in (f32, f64) for ends in floats),
        raw("Range", *i32.const([-(2**31), 2**31 - 1, 2**30])),
        raw("Range", *i64.const([2**62, -(2**62), -(2**61)])),
    ]


def layout_corners(case: Case) -> None:
    case("Range_counts_in_its_own_type", ranges, tolerance=ROUNDED)
    case("OneHot_i8_deeper_than_its_type", i8.of([-128, -1, 127]), 300, 1.0, 0.0)
    case("SplitV_fed_sizes", f32("7a"), i32.of([2, -1, 1]), 0, 3)
    case("Roll_extreme_shifts", f32("57"), i32.of([-(2**31), 2**31 - 1]), [0, 1])
    case("ReverseSequence_batch_last", c64("5ab"), i32("b", 0, 5), seq_dim=0, batch_dim=2)
    case("ParallelConcat_rows", [f32("13")] * 2, [2, 3])
    case("SpaceToBatchND_no_blocks", f32("ab"), i32.const([]), np.zeros((0, 2), np.int32))


def folding(case: Case) -> None:
    """Compile-time arguments computed in the graph from `s`, the shape of the input `x`."""
    size = partial(raw, "Size")

    def rank(x: tf.Tensor) -> tf.Tensor:
        return raw("Rank", x)

    def real(n: tf.Tensor) -> tf.Tensor:
        return tf.cast(n, tf.float32)

    def whole(n: tf.Tensor) -> tf.Tensor:
        return tf.cast(n, tf.int32)

    programs: dict[str, Callable[[tf.Tensor, tf.Tensor], Any]] = {
        "Reshape_folds_slice_and_pack": lambda x, s: tf.reshape(x, [s[0] * s[1], s[-1]]),
        "Reshape_folds_prod": lambda x, s: tf.reshape(x, [-1, tf.reduce_prod(s[1:])]),
        "Reshape_folds_concat": lambda x, s: tf.reshape(x, tf.concat([s[2:], [1], s[:2]], 0)),
        "Reshape_folds_gather": lambda x, s: tf.reshape(x, tf.gather(s, [2, 0, 1])),
        "Reshape_folds_unpack": lambda x, s: tf.reshape(x, tf.unstack(s)[::-1]),
        "Reshape_folds_size": lambda x, s: tf.reshape(x, [size(x) // s[1], s[1]]),
        "Reshape_folds_cast": lambda x, s: tf.reshape(x, tf.reverse(tf.cast(s, tf.int64), [0])),
        "Reshape_folds_shape_of_result": lambda x, s: tf.reshape(
            tf.tanh(x), raw("Shape", tf.transpose(tf.exp(x)))
        ),
        "Reshape_folds_split_and_pad": lambda x, s: tf.reshape(
            x, tf.pad(tf.split(s, [2, 1])[0], [[1, 0]], constant_values=-1)
        ),
        "Reshape_folds_stitch": lambda x, s: tf.reshape(
            x, tf.dynamic_stitch([tf.range(3), [0, 2]], [s, [1, -1]])
        ),
        "Transpose_folds_range": lambda x, s: tf.transpose(x, rank(x) - 1 - tf.range(rank(x))),
        "Transpose_folds_inverse": lambda x, s: tf.transpose(
            x, tf.math.invert_permutation((tf.range(rank(x)) + 1) % rank(x))
        ),
        "Sum_folds_list_diff": lambda x, s: tf.reduce_sum(
            x, raw("ListDiff", tf.range(rank(x)), [1]).out
        ),
        "Max_folds_arg_max": lambda x, s: tf.reduce_max(x, tf.argmax(s)),
        "Tile_folds_select": lambda x, s: tf.tile(x, tf.where((s > 3) & (s != 5), 1, 2)),
        "Tile_folds_one_hot": lambda x, s: tf.tile(x, tf.one_hot(s[0] % 3, 3, 2, 1)),
        "Pad_folds_round_up": lambda x, s: tf.pad(x, tf.stack([tf.zeros_like(s), -s % 4], 1)),
        "Slice_folds_float_math": lambda x, s: tf.slice(
            x, s * 0, whole(tf.math.ceil(tf.sqrt(real(s) + 0.5) * 0.9))
        ),
        "StridedSlice_folds_bounds": lambda x, s: x[s[0] // 2 :, : tf.minimum(s[1], s[2]) - 1],
        "SplitV_folds_sizes": lambda x, s: tf.split(x, tf.stack([s[1] - 1, 1]), 1),
        "Fill_folds_sum": lambda x, s: tf.fill([tf.reduce_sum(s), tf.reduce_max(s)], x[0, 0, 0]),
        "Range_folds_limit": lambda x, s: x * real(tf.range(s[-1])),
        "BroadcastTo_folds_broadcast_args": lambda x, s: tf.broadcast_to(
            x[:, :1], raw("BroadcastArgs", s, [2, 1, 1, 1])
        ),
        "TopKV2_folds_k": lambda x, s: tf.math.top_k(x, tf.maximum(s[2] - 2, 1)),
        "Mul_folded_value_is_also_data": lambda x, s: [s, x * real(size(x)), tf.ones(s[1:])],
        "MatMul_folds_tensordot": lambda x, s: tf.tensordot(x, x, [[0, 2], [0, 2]]),
        "MatrixSetDiagV3_folds_eye": lambda x, s: tf.eye(s[1], s[2], batch_shape=s[:1]) + x,
        "Range_folds_meshgrid": lambda x, s: tf.meshgrid(tf.range(s[0]), tf.range(s[1])),
        "GatherV2_folds_argsort": lambda x, s: tf.gather(x, tf.argsort(x[0, :, 0]), axis=1),
    }
    for name, program in programs.items():

        def with_shape(x: tf.Tensor, program: Callable[..., Any] = program) -> Any:
            x = hide_shape(x)
            return program(x, raw("Shape", x))

        case(name, with_shape, f32("abc"), tolerance=ROUNDED)


def gradients(case: Case) -> None:
    gradient = partial(record_gradient, case)
    programs: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
        "Transpose": lambda x: tf.reshape(tf.transpose(x, [1, 2, 0]), [-1]) * 2,
        "ConcatV2": lambda x: tf.concat([x, 2 * x[:, :1], tf.square(x)], -2),
        "Pack": lambda x: tf.stack([x, tf.square(x)], -1),
        "SplitV": lambda x: tf.split(x, [1, -1], 2)[1],
        "Tile": lambda x: tf.tile(x, [2, 1, 3]),
        "BroadcastTo": lambda x: tf.broadcast_to(x[:1, :2, :1], [3, 4, 2, 5]),
        "Pad": lambda x: tf.pad(x, [[1, 0], [0, 2], [1, 1]]),
        "MirrorPad": lambda x: tf.pad(x, [[1, 0], [0, 1], [1, 1]], "REFLECT"),
        "Roll": lambda x: tf.roll(tf.reverse(x, [0]), 1, 2) * x,
        "Slice": lambda x: tf.slice(x, [1, 0, 1], [-1, 1, 1]),
        "StridedSlice": lambda x: x[::-2, None, ..., -1],
        "MatrixBandPart": lambda x: tf.linalg.band_part(x, 1, 0),
        "MatrixDiagPartV3": tf.linalg.diag_part,
        "TopKV2": lambda x: tf.math.top_k(x, 2).values,
    }
    for name, program in programs.items():
        gradient(f"{name}_gradient", program, f32("abc"))
    gradient("GatherV2_gradient_rows", tf.gather, f32("4a"), i32("bc", 0, 3))
    gradient("GatherV2_gradient_inner_axis", partial(tf.gather, axis=1), f32("a4b"), i32("c", 0, 3))
    batched = partial(raw, "GatherV2", axis=1, batch_dims=1)
    gradient("GatherV2_gradient_batched", batched, f32("a4b"), i32("ac", 0, 3))
    gradient("GatherNd_gradient", tf.gather_nd, f32("34a"), i32("b2", 0, 2))
    rows = (f32("7a"), i32.distinct("b1", 7), f32("ba"))
    gradient("TensorScatterUpdate_gradient", tf.tensor_scatter_nd_update, *rows)
    for name in ("UnsortedSegmentSum", "UnsortedSegmentMax"):
        ids = i32.of([2, 0, -1, 1, 0, 2, 2])
        gradient(f"{name}_gradient", partial(raw, name, num_segments=3), f32("7a"), ids)


def write(out: Writer) -> None:
    for family in (constants, identities, shapes, layouts, joins, blocks, folding, gradients):
        family(partial(record, out, tolerance=EXACT))
    layout_corners(regressions(out, tolerance=EXACT))
