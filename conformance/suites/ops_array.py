"""Data movement: shapes, slices, gathers, scatters, searches, and constant folding of shapes.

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
    f16,
    f32,
    f64,
    hide_shape,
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

ROUNDED: Tolerance = (1e-5, 1e-5)  # for the few ops here that do float arithmetic
EIGHTHS = np.arange(-16, 17) / 8  # their sums are exact in any order
NO_AXES = i32.const([])
at = np.s_


def constants(cases: Cases) -> None:
    op = cases.op
    # TensorProto keeps single values in a field per dtype, and longer ones as raw bytes.
    singles = {
        **{f32: -1.5, f64: 0.1, f16: -0.3, bf16: 3.14, c64: 1 - 2j, pred: True, i8: -128},
        **{i64: -(2**62) - 1, u16: 65535, u32: 2**32 - 1, u64: 2**64 - 1},
    }

    def encodings(t: Type, value: Any) -> list[tf.Tensor]:
        single, dense = t.const(value), t.const([value, 0, 1])
        return [tf.constant(single), tf.constant(single, shape=[2, 3]), tf.constant(dense)]

    for t, value in singles.items():
        cases.function(f"Const_{t}", partial(encodings, t, value))
    cases.function("Const_specials", lambda: tf.constant([NAN, INF, -INF]))
    cases.function("Const_empty", lambda: tf.zeros([2, 0, 3], tf.int64))
    short = tf.make_tensor_proto([1.0, 2.0], shape=[2, 3])
    cases.function("Const_last_value_repeats", lambda: raw("Const", short, tf.float32))

    op("Fill_fed_value", [2, 3], f32(""))
    op("Fill_i64_dims", i64.const([3, 1, 2]), bf16(""))
    op("Fill_scalar", NO_AXES, pred(""))
    op("Fill_empty", [2, 0], i64(""))
    op("Fill_fed_static_dims", i32("2", 1, 4), c64(""))
    op("Empty_initialized", [2, 3], tf.float32, init=True)
    op("Empty_initialized_i64", [4], tf.int64, init=True)
    for name in ("ZerosLike", "OnesLike"):
        op(f"{name}_ignores_nan", f32.of([[NAN, INF], [1, -2]]))
        for t in (pred, c64):
            op(f"{name}_{t}", t("ab"))

    op("Range_i32", 2, 13, 3)
    op("Range_descending", 10, -3, -4)
    op("Range_empty", 5, 5, 1)
    op("Range_i64", *i64.const([2**40, 2**40 + 7, 2]))
    op("Range_f32", 0.5, 2.2, 0.3, tolerance=ROUNDED)
    op("Range_f64_descending", *f64.const([1, -1, -0.25]))
    op("Range_fed_static_limit", 0, i32("", 3, 9), 1)
    op("LinSpace_f32", -1.0, 2.0, 7, tolerance=ROUNDED)
    op("LinSpace_fed_ends", f32(""), f32(""), 5, tolerance=ROUNDED)
    op("LinSpace_one_point", 3.0, 9.0, 1)
    op("LinSpace_f64_descending", *f64.const([4, -4]), i64.const(5))

    op("OneHot_last_axis", i32("ab", 0, 4), 5, 1.0, 0.0)
    op("OneHot_first_axis", i64("ab", 0, 6), 7, f16(""), f16(""), axis=0)
    op("OneHot_middle_axis", u8("ab", 0, 6), 7, i32(""), i32(""), axis=1)
    op("OneHot_out_of_range", i32.of([-1, 0, 3, 4, -4]), 4, 5.0, -1.0)
    op("OneHot_scalar_bool", i32("", 0, 2), 3, True, False)
    op("OneHot_whole_range_of_u8", u8.of([0, 128, 255]), 256, i8.const(1), i8.const(0))
    op("OneHot_infinite_off_value", i32("a", 0, 2), 3, 0.0, -INF)


def identities(cases: Cases) -> None:
    op = cases.op
    op("Identity_c64", c64("ab"))
    op("IdentityN_mixed", [f32("ab"), i64.wide(""), pred("c"), bf16("0")])
    op("Snapshot_f16", f16("ab"))
    op("StopGradient_f32", f32("ab"))
    op("PreventGradient_message", f32("a"), message="no gradient")
    op("CheckNumerics_finite", f32("ab"), "finite")
    op("EnsureShape_partial", f32("a3"), [None, 3])
    op("PlaceholderWithDefault_unknown_rank", f32("ab"), None)
    op("ToBool_zero", f32.of(0))
    op("ToBool_nonzero", i32("", 2, 9))
    op("ToBool_vector_of_zeros", i32.of([0, 0]))
    op("ToBool_empty", f32("0"))

    code = tf.float32.as_datatype_enum
    dtype, dtypes, two = AttrValue(type=code), AttrValue(list={"type": [code] * 2}), AttrValue(i=2)
    passes: dict[str, dict[str, AttrValue]] = {
        "ArrayToList": {"T": dtype, "N": two, "out_types": dtypes},
        "ListToArray": {"T": dtype, "N": two, "Tin": dtypes},
    }
    for name, attrs in passes.items():
        both = partial(internal, f"_{name}", **attrs)
        cases.function(f"{name}_two", lambda x, y, both=both: both([x, y]), f32("ab"), f32("c"))
    cases.function("EagerConst_f32", lambda x: internal("_EagerConst", [x], T=dtype), f32("ab"))


def shapes(cases: Cases) -> None:
    op = cases.op
    op("Shape_i32", f32("abc"))
    op("Shape_i64_of_empty", pred("a0c"), tf.int64)
    op("Shape_scalar", i8(""))
    op("ShapeN_mixed_ranks", [f32("ab"), f32(""), f32("cde")])
    op("ShapeN_i64", [i32("a"), i32("b0")], tf.int64)
    op("Size_i32", f32("abc"))
    op("Size_i64_of_scalar", f16(""), tf.int64)
    op("Rank_four", f32("a1b0"))
    op("Rank_scalar", pred(""))
    op("BroadcastArgs_mixed_ranks", [2, 1, 4], [3, 1])
    op("BroadcastArgs_i64_zero", i64.const([1, 5]), i64.const([0, 1]))
    op("BroadcastArgs_scalar", NO_AXES, [3, 2])
    op("BroadcastGradientArgs_both_sides", [2, 1, 4], [3, 1])
    op("BroadcastGradientArgs_shared_ones", [1, 3, 1], [1, 1, 1])
    op("BroadcastGradientArgs_same_shape", [2, 1, 3], [2, 1, 3])
    op("BroadcastGradientArgs_i64_scalar", i64.const([]), i64.const([2, 3]))
    op("ConcatOffset_three", 1, [[2, 2, 7], [2, 3, 7], [2, 5, 7]])
    op("ConcatOffset_negative_axis", -1, [[4, 0], [4, 3], [4, 1]])
    op("InvertPermutation_constant", [3, 4, 0, 2, 1])
    op("InvertPermutation_fed", i32.distinct("7", 7))
    op("InvertPermutation_i64", i64.distinct("5", 5))
    op("ListDiff_keeps_order_and_repeats", [5, 1, 4, 1, 3, 2], [3, 9, 5])
    op("ListDiff_i64_nothing_left", i64.const([1, 2]), i64.const([2, 1]), tf.int64)
    op("UnravelIndex_vector", i32("a", 0, 59), [3, 4, 5])
    op("UnravelIndex_scalar_i64", i64("", 0, 41), i64.const([6, 7]))
    op("DataFormatDimMap_default", i32.of([[-4, -3, -2, -1], [0, 1, 2, 3]]))
    op("DataFormatDimMap_scalar_i64", i64("", -4, 3), "NCHW", "HWNC")
    op("DataFormatDimMap_5d", i32.of(range(-5, 5)), "NDHWC", "NCDHW")
    op("DataFormatVecPermute_default", i32.distinct("4", 99))
    op("DataFormatVecPermute_pairs", i64.distinct("42", 99), "NCHW", "NHWC")
    op("DataFormatVecPermute_spatial_only", i32.distinct("2", 99), "NHWC", "NCHW")
    op("DataFormatVecPermute_5d", i32.distinct("5", 99), "NDHWC", "NCDHW")


def layouts(cases: Cases) -> None:
    op = cases.op
    op("Reshape_explicit", f32("234"), [4, 6])
    op("Reshape_inferred_middle", bf16("a34"), [2, -1, 3])
    op("Reshape_i64_shape", pred("abc"), i64.const([-1]))
    op("Reshape_to_scalar", i64.wide("11"), NO_AXES)
    op("Reshape_from_scalar", c64(""), [1, -1])
    op("Reshape_empty_inferred", f32("a0"), [-1, 3])
    op("Reshape_empty_with_zero_and_inferred", f32("60"), [0, -1, 2])
    op("Reshape_fed_static_shape", f32("46"), i32.of([3, -1, 2]))
    op("ExpandDims_front", f32("ab"), 0)
    op("ExpandDims_negative", u8("ab"), -1)
    op("ExpandDims_most_negative_i64", f16("ab"), i64.const(-3))
    op("ExpandDims_scalar_with_vector_axis", i32(""), [0])
    op("Squeeze_all", f32("1a1b1"))
    op("Squeeze_some_negative", i16("1a1b1"), [-1, 2])
    op("Squeeze_to_scalar", pred("11"))
    op("Squeeze_empty", f32("101"))
    op("BroadcastTo_new_axes", f32("3"), [2, 4, 3])
    op("BroadcastTo_inner_ones", i64.wide("131"), i64.const([2, 3, 4]))
    op("BroadcastTo_scalar", pred(""), [2, 2])
    op("BroadcastTo_empty", f32("13"), [0, 3])
    op("Transpose_matrix", f32("ab"), [1, 0])
    op("Transpose_cycle_on_cube", i32("aaa"), [1, 2, 0])
    op("Transpose_rank5_i64_perm", bf16("abcde"), i64.const([3, 0, 4, 2, 1]))
    op("Transpose_does_not_conjugate", c64("ab"), [1, 0])
    op("Transpose_scalar", f64(""), NO_AXES)
    op("Transpose_empty", pred("a0b"), [2, 0, 1])
    op("Transpose_fed_static_perm", f32("abcd"), i32.distinct("4", 4))
    op("ConjugateTranspose_c64", c64("abc"), [2, 0, 1])
    op("ConjugateTranspose_identity_perm", c64("ab"), [0, 1])
    op("Tile_every_axis", f32("ab"), [2, 3])
    op("Tile_ones_only", i8("1a1"), [3, 1, 2])
    op("Tile_i64_multiples", pred("abc"), i64.const([1, 2, 1]))
    op("Tile_zero_times", f32("ab"), [2, 0])
    op("Tile_scalar", c64(""), NO_AXES)

    op("Reverse_mask", f32("abc"), [True, False, True])
    op("Reverse_nothing", i32("ab"), [False, False])
    op("ReverseV2_negative_axes", f32("abc"), [-1, 0])
    op("ReverseV2_i64_axis", pred("a8"), i64.const([1]))
    op("ReverseV2_no_axes", c64("ab"), NO_AXES)
    op("ReverseV2_empty", u8("a0"), [0, 1])
    op("ReverseSequence_default", f32("45a"), i64.of([0, 1, 3, 5]), seq_dim=1)
    op("ReverseSequence_time_major", i32("6ab"), i32("a", 0, 6), seq_dim=0, batch_dim=1)
    op("ReverseSequence_apart", bf16("a5bc"), i64("c", 0, 5), seq_dim=1, batch_dim=3)
    op("Roll_scalar_shift", f32("a7"), 2, 1)
    op("Roll_negative_and_wrapping", i64.wide("57"), [-2, 17], [0, -1])
    op("Roll_repeated_axis", f32("7a"), i64.const([1, 3]), i64.const([0, 0]))
    op("Roll_fed_shift", f64("ab"), i32("2", -20, 20), [1, 0])
    op("Roll_bool", pred("a8"), [-11], [1])


def joins(cases: Cases) -> None:
    op = cases.op
    op("Concat_axis_comes_first", 1, [f32("ab"), f32("ac")])
    op("Concat_negative_axis", -2, [i32("ab"), i32("cb"), i32("1b")])
    for t in (f32, bf16, i64, u8, pred, c64):
        op(f"ConcatV2_{t}", [t.wide("abc"), t.wide("adc")], -2)
    op("ConcatV2_i64_axis", [f32("a"), f32("b")], i64.const(0))
    op("ConcatV2_with_empty", [f32("a0"), f32("ab"), f32("a0")], 1)
    op("ConcatV2_all_empty", [f32("0a"), f32("0b")], 1)
    op("ConcatV2_twelve", [i16("a1")] * 12, 1)
    op("ConcatV2_with_constant", [f32("2"), f32.const([7, 8, 9])], 0)
    op("Pack_scalars", [i32("")] * 3)
    op("Pack_one", [f64("ab")], axis=1)
    op("Pack_last_axis", [f32("ab")] * 3, axis=-1)
    op("Pack_negative_middle", [pred("ab")] * 2, axis=-2)
    op("Pack_empty", [f16("0a")] * 2, axis=1)
    op("Unpack_to_scalars", i64.wide("3"), 3)
    op("Unpack_middle", f32("a3b"), 3, axis=1)
    op("Unpack_negative_axis", c64("ab2"), 2, axis=-1)
    op("Unpack_twelve", f32((12, "a")), 12)
    op("Split_three", 1, f32("a6b"), 3)
    op("Split_negative_axis", -1, bf16("a8"), 2)
    op("Split_one", 0, i32("ab"), 1)
    op("Split_empty", 0, f32("0a"), 2)
    op("SplitV_uneven", f32("a7"), [1, 4, 2], 1, 3)
    op("SplitV_inferred_size", i8("9a"), i64.const([2, -1, 3]), -2, 3)
    op("SplitV_zero_size", pred("a5"), [0, 5, -1], -1, 3)

    op("Pad_f32", f32("ab"), [[1, 2], [0, 3]])
    op("Pad_i64_paddings", i8("abc"), i64.const([[0, 0], [2, 0], [1, 1]]))
    op("Pad_bool", pred("a"), [[2, 1]])
    op("Pad_empty_input", f16("0a"), [[1, 1], [0, 1]])
    op("Pad_scalar", f32(""), np.zeros((0, 2), np.int32))
    op("Pad_fed_static_paddings", c64("ab"), i32("22", 0, 3))
    op("PadV2_fed_value", f32("ab"), [[2, 0], [1, 1]], f32(""))
    op("PadV2_minus_infinity", bf16("ab"), [[0, 1], [1, 0]], bf16.const(-INF))
    op("PadV2_i64", i64.wide("a"), [[1, 3]], i64.wide(""))
    for mode, most in (("REFLECT", 3), ("SYMMETRIC", 4)):
        name = mode.lower()
        op(f"MirrorPad_{name}", f32("45"), [[1, 2], [3, 0]], mode)
        op(f"MirrorPad_{name}_widest", i32("a4"), i64.const([[0, 0], [most, most]]), mode)
        op(f"MirrorPadGrad_{name}", f32.among("78", EIGHTHS), [[1, 2], [3, 0]], mode)
        overlapping = f64.among(("a", 4 + 2 * most), EIGHTHS)
        op(f"MirrorPadGrad_{name}_overlapping", overlapping, [[0, 0], [most, most]], mode)


def blocks(cases: Cases) -> None:
    op = cases.op
    op("SpaceToDepth_f32", f32("a463"), 2)
    op("SpaceToDepth_block3_u8", u8.wide("1632"), 3)
    op("SpaceToDepth_nchw", f32("a346"), 2, "NCHW", oracle="xla")
    op("DepthToSpace_f32", f32(("a", "b", "c", 12)), 2)
    op("DepthToSpace_block3_i32", i32.wide((1, "a", "b", 18)), 3)
    op("DepthToSpace_nchw", f16(("a", 12, "b", "c")), 2, "NCHW", oracle="xla")
    op("SpaceToBatch_unpadded", f32("a46b"), [[0, 0], [0, 0]], 2)
    op("SpaceToBatch_padded", i32("2452"), i64.const([[2, 0], [1, 3]]), 3)
    op("BatchToSpace_uncropped", f32("8abc"), [[0, 0], [0, 0]], 2)
    op("BatchToSpace_cropped", i64((18, 2, 3, "a")), i64.const([[2, 0], [1, 3]]), 3)
    op("SpaceToBatchND_uneven_block", f32("a45b"), [2, 3], [[1, 1], [0, 1]])
    op("SpaceToBatchND_one_axis", bf16("a5bc"), i64.const([4]), i64.const([[2, 1]]))
    op("SpaceToBatchND_no_depth", i32("2436"), [2, 1, 3], [[0, 0], [1, 0], [0, 0]])
    op("BatchToSpaceND_uneven_block", f32((12, "a", "b", "c")), [2, 3], [[1, 1], [0, 2]])
    op("BatchToSpaceND_one_axis", f16("8abc"), i64.const([4]), i64.const([[2, 1]]))
    op("BatchToSpaceND_cropped_to_nothing", f32("41a"), [2], [[1, 1]])


def slice_arguments(index: Any) -> dict[str, Any]:
    """A NumPy index as the arguments of StridedSlice. Masked entries hold junk to ignore."""
    junk = 1
    arguments: dict[str, Any] = {"begin": [], "end": [], "strides": []}
    for position, item in enumerate(index if isinstance(index, tuple) else (index,)):
        if isinstance(item, slice):
            entries = [item.start, item.stop, item.step or 1]
            masks = [m for m, end in (("begin", item.start), ("end", item.stop)) if end is None]
        elif isinstance(item, int):
            entries, masks = [item, item + 1, 1], ["shrink_axis"]
        else:
            entries, masks = [None, None, 1], ["new_axis" if item is None else "ellipsis"]
        for key, entry in zip(("begin", "end", "strides"), entries, strict=True):
            arguments[key].append(junk if entry is None else entry)
        for mask in masks:
            arguments[f"{mask}_mask"] = arguments.get(f"{mask}_mask", 0) | 1 << position
    return arguments


def slices(cases: Cases) -> None:
    op = cases.op
    op("Slice_f32", f32("456"), [1, 0, 2], [2, 5, 3])
    op("Slice_to_the_end", u8("abc"), i64.const([1, 0, 1]), i64.const([-1, -1, 1]))
    op("Slice_empty_at_the_end", f32("4a"), [4, 0], [-1, 2])
    op("Slice_scalar", c64(""), NO_AXES, NO_AXES)
    op("Slice_fed_begin", f32("67"), i32("2", 0, 3), [3, 4])
    op("Slice_fed_begin_i64", pred("89"), i64("2", 0, 4), i64.const([4, 5]))

    shape = "567"
    indexes: dict[str, Any] = {
        "ranges": at[1:4, 2:5, 0:6],
        "fewer_entries_than_axes": at[1:3],
        "begin_and_end_masks": at[:3, 2:, :],
        "strides": at[0:5:2, 1:6:3, ::4],
        "negative_bounds": at[-4:-1, -2:, :-3],
        "clamped": at[-99:99, 3:99, -99:2],
        "reversed": at[::-1, :, ::-1],
        "negative_strides": at[4:0:-2, -1:-6:-3, 5::-4],
        "negative_stride_clamped": at[99:-99:-1, :2:-2, 99::-3],
        "negative_stride_to_minus_one": at[3:-1:-1],
        "empty": at[3:1, 2:2],
        "stride_beyond_size": at[::9, ::-9],
        "shrink": at[2, :, 4],
        "shrink_negative": at[-1, -6],
        "shrink_to_scalar": at[4, -1, 0],
        "ellipsis_first": at[..., 1:3],
        "ellipsis_middle": at[1, ..., ::-2],
        "ellipsis_of_nothing": at[1:, 2, ..., :3],
        "new_axes": at[None, 1:3, None],
        "new_axis_after_ellipsis": at[..., None, 2:4, None],
        "all_masks": at[-2, None, ..., None, :1:-2],
    }
    for variant, index in indexes.items():
        op(f"StridedSlice_{variant}", f32(shape), **slice_arguments(index))
    for variant in ("strides", "negative_strides", "shrink", "empty", "all_masks", "reversed"):
        index = indexes[variant]
        part, arguments = f32(np.empty((5, 6, 7))[index].shape), slice_arguments(index)
        op(f"StridedSliceGrad_{variant}", [5, 6, 7], dy=part, **arguments)
        if variant in ("shrink", "reversed"):
            op(f"TensorStridedSliceUpdate_{variant}", f32(shape), value=part, **arguments)
    for t in (bf16, i64, pred, c64):
        op(f"StridedSlice_{t}", t.wide("abc"), **slice_arguments(at[1:, ::-1, -1]))
    op("StridedSlice_i64_extremes", f32("ab"), *i64.const([[1, 2**62], [2**62, -(2**62)], [1, -1]]))
    op("StridedSlice_scalar_new_axis", f32(""), **slice_arguments(at[None]))
    op("StridedSlice_shrink_ignores_end", f32("5a"), [2], [0], [1], shrink_axis_mask=1)
    both = {"new_axis_mask": 1, "shrink_axis_mask": 1}
    op("StridedSlice_new_axis_beats_shrink", f32("ab"), [1], [2], [1], **both)
    op("StridedSlice_fed_static_bounds", f32("89"), i32("2", 0, 3), i32("2", 4, 8), [1, 2])
    op("StridedSliceGrad_i64_shape", *i64.const([[7], [5], [0], [-2]]), i32("3"))
    for variant, t, index in (("ranges", i32, at[1:4, 2:5]), ("masks", f16, at[None, ..., -3:])):
        part = t(np.empty((5, 6))[index].shape)
        op(f"TensorStridedSliceUpdate_{variant}", t("56"), value=part, **slice_arguments(index))

    # The index is computed from data, so it is known only at run time.
    def row(x: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        return x[tf.argmax(scores, output_type=tf.int32)]

    def window(x: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        return tf.slice(x, [tf.argmax(scores, output_type=tf.int32), 0], [3, -1])

    cases.function("StridedSlice_computed_index", row, f32("ab"), f32("a"))
    cases.function("Slice_computed_begin", window, f32("8a"), f32("6"))
    cases.function("StridedSlice_fed_index", lambda x, i: x[:, i], f32("a6b"), i32("", 0, 5))
    cases.function("StridedSlice_fed_negative_index", lambda x, i: x[i], f32("6a"), i32("", -6, -2))
    cases.gradient("StridedSliceGrad_fed_index", lambda x, i: x[i], f32("6a"), i32("", 0, 5))


def gathers(cases: Cases) -> None:
    op = cases.op
    op("Gather_rows", f32("5a"), i32("b", 0, 4))
    op("Gather_matrix_of_indices", i64.wide("5"), i64("ab", 0, 4), validate_indices=False)
    op("Gather_scalar_index", pred("5a"), i32("", 0, 4))
    for t in (f32, bf16, u8, c64):
        op(f"GatherV2_{t}", t.wide("a7b"), i32("cd", 0, 6), 1)
    op("GatherV2_negative_axis", f32("ab7"), i64("c", 0, 6), i64.const(-1))
    op("GatherV2_scalar_index", f64("a7b"), i32("", 0, 6), -2)
    op("GatherV2_i16_indices", f32("7a"), i16("b", 0, 6), 0)
    op("GatherV2_constant_indices", f32("4a"), [3, 3, 0], 0)
    op("GatherV2_constant_table", f32.const(np.arange(12).reshape(4, 3)), i32("ab", 0, 3), 0)
    op("GatherV2_no_indices", f32("a7b"), i32("0c"), 1)
    op("GatherV2_empty_rows", f32("70"), i32("a", 0, 6), 0)
    op("GatherV2_batch", f32("a7b"), i32("ac", 0, 6), 1, batch_dims=1)
    op("GatherV2_batch_one_each", i32("a7"), i32("a", 0, 6), 1, batch_dims=1)
    op("GatherV2_batch_before_axis", f32("ab7c"), i64("ad", 0, 6), 2, batch_dims=1)
    op("GatherV2_two_batch_axes", f16("ab7"), i32("abcd", 0, 6), -1, batch_dims=2)
    op("GatherV2_negative_batch_dims", f32("ab7c"), i32("abd", 0, 6), 2, batch_dims=-1)
    op("GatherV2_fed_static_axis", f32("abc"), i32("d", 0, 1), i32("", 0, 2))
    op("GatherNd_elements", f32("45"), i32("a2", 0, 3))
    op("GatherNd_slices", i64.wide("45a"), i64("bc2", 0, 3))
    op("GatherNd_rows", pred("4ab"), i32("c1", 0, 3))
    op("GatherNd_one_index", c64("456"), i32("3", 0, 3))
    op("GatherNd_depth_zero", f32("ab"), i32("c0"))
    op("GatherNd_no_indices", f32("45a"), i32("02"))

    parts = [f32("3a"), f32("a"), f32("22a")]
    for name in ("DynamicStitch", "ParallelDynamicStitch"):
        op(f"{name}_mixed_ranks", [[6, 0, 3], 4, [[1, 7], [5, 2]]], parts)
        op(f"{name}_with_empty_part", [[1, 0], NO_AXES], [i32("2"), i32("0")])
    op("DynamicStitch_last_writer_wins", [[0, 1, 2], [2, 0, 0]], [f64("3"), f64("3")])
    op("DynamicStitch_fed_static_indices", [i32.distinct("5", 5)], [f32("5a")])


def scatters(cases: Cases) -> None:
    op = cases.op
    eighths = partial(f32.among, values=EIGHTHS)

    def distinct_pairs(count: str) -> Feed:
        """Different positions in a 4 by 5 grid."""
        return i32.distinct(count, 20).map(lambda flat: np.stack(np.divmod(flat, 5), -1))

    op("ScatterNd_adds_repeats", i32("91", 0, 3), eighths("9"), [5])
    op("ScatterNd_slices", i64("a2", 0, 2), eighths("a2"), i64.const([3, 4, 2]))
    op("ScatterNd_batched_indices", i32("ab2", 0, 2), i32("ab"), [3, 4])
    op("ScatterNd_c64", distinct_pairs("a"), c64("a"), [4, 5])
    op("ScatterNd_no_updates", i32("01"), f32("03"), [2, 3])
    op("ScatterNd_bool", i32.of([[0], [2], [2], [3], [3]]), pred.of([1, 1, 1, 1, 0]), [5])
    others = {"Add": f64, "Sub": i64, "Max": i32, "Min": u8}
    for kind, t in others.items():
        name = f"TensorScatter{kind}"
        op(f"{name}_repeated_elements", eighths("34"), i32("92", 0, 2), eighths("9"))
        op(f"{name}_slices", eighths("4ab"), i64("cd1", 0, 3), eighths("cdab"))
        op(f"{name}_{t}", t.wide("45a"), distinct_pairs("b"), t.wide("ba"))
    op("TensorScatterAdd_no_updates", f32("ab"), i32("01"), f32("0b"))
    op("TensorScatterUpdate_elements", f32("45"), distinct_pairs("a"), f32("a"))
    op("TensorScatterUpdate_rows", bf16("7ab"), i64.distinct("c1", 7), bf16("cab"))
    op("TensorScatterUpdate_batched_indices", i32("45c"), distinct_pairs("23"), i32("23c"))
    op("TensorScatterUpdate_bool", pred("45"), distinct_pairs("9"), pred("9"))
    op("TensorScatterUpdate_replaces_nan", f32.of([NAN, INF, 1]), [[1], [0]], f32("2"))
    op("SparseToDense_matrix", distinct_pairs("a"), [4, 5], f32("a"), f32(""), False)
    op("SparseToDense_scalar_value", i64.of([1, 3, 4]), i64.const([6]), i32(""), -1)
    op("SparseToDense_scalar_index", i32("", 0, 3), [4], True, False)

    others = {"Sum": c64, "Prod": i64, "Max": i32, "Min": u8}
    for kind, t in others.items():
        name = f"UnsortedSegment{kind}"
        small = f32.among("9a", [-2, -1, -0.5, 0.5, 1.5, 3])
        op(f"{name}_with_empty_segment", small, i32.among("9", [0, 1, 3]), 5)
        op(f"{name}_drops_negative_ids", small, i64("9", -2, 2), i64.const(3))
        op(f"{name}_{t}_matrix_of_ids", t.among("23a", [1, 2, 3]), i32("23", 0, 2), 4)
        ids = i32.of([0, 0, 0, 1, 1, 2, 3, 3, 3])
        op(f"Segment{kind}V2_f32", small, ids, 4, oracle="xla")  # these have no CPU kernel
        op(f"Segment{kind}V2_i32_with_gaps", i32("5"), i64.of([1, 1, 3, 3, 3]), 6, oracle="xla")
    op("UnsortedSegmentSum_scalar_id", f32("ab"), i32("", 0, 2), 3)
    op("UnsortedSegmentSum_no_data", f32("0a"), i32("0"), 2)
    op("UnsortedSegmentSum_fed_static_count", eighths("9"), i32("9", 0, 2), i32("", 3, 6))
    op("UnsortedSegmentMax_bf16_empty_segment", bf16("4"), i32.of([2, 0, 2, 0]), 3)

    op("Bincount_counts", i32((30,), 0, 5), 7, NO_AXES)
    op("Bincount_weighted", i32("9", 0, 3), 4, eighths("9"))
    op("Bincount_drops_large_values", i32((30,), 0, 9), 4, i64.const([]))
    op("DenseBincount_counts", i32((30,), 0, 5), 7, f32.const([]))
    op("DenseBincount_rows", i64("a9", 0, 5), i64.const(6), NO_AXES)
    op("DenseBincount_weighted_rows", i32("a9", 0, 3), 5, eighths("a9"))
    op("DenseBincount_binary", i32("a9", 0, 5), 6, NO_AXES, binary_output=True)
    op("DenseBincount_drops_large_values", i32("a9", 0, 9), 4, NO_AXES)


def diagonals(cases: Cases) -> None:
    op = cases.op
    op("Diag_vector", f32("a"))
    op("Diag_matrix", i32("ab"))
    op("Diag_infinite", f32.of([INF, 1, NAN]))
    op("DiagPart_matrix", c64("aa"))
    op("DiagPart_rank4", i64("abab"))
    op("DiagPart_ignores_nan_elsewhere", f32.of([[1, NAN], [INF, 2]]))
    op("MatrixDiag_batched", f32("abc"))
    op("MatrixDiag_bool", pred("8"))
    op("MatrixDiagPart_wide", f32("a35"))
    op("MatrixDiagPart_tall", i32("53"))
    op("MatrixSetDiag_wide", f32("a35"), f32("a3"))
    op("MatrixSetDiag_tall", i64("53"), i64("3"))
    # V2 packs short diagonals as LEFT_LEFT; V3 defaults to RIGHT_LEFT.
    for version in ("V2", "V3"):
        op(f"MatrixDiag{version}_above", f32("ab"), 2, -1, -1, 0.0)
        op(f"MatrixDiag{version}_band", f32("a44"), [-1, 2], -1, -1, f32(""))
        op(f"MatrixDiagPart{version}_below", f32("a45"), -2, 0.0)
        op(f"MatrixDiagPart{version}_band", f32("a45"), [-2, 3], f32(""))
        op(f"MatrixSetDiag{version}_above", f32("a45"), f32("a3"), 2)
        op(f"MatrixSetDiag{version}_band", f32("a45"), f32("a64"), [-2, 3])
    for align, t in (("LEFT_RIGHT", i32), ("LEFT_LEFT", f16), ("RIGHT_RIGHT", f64)):
        variant = align.lower()
        op(f"MatrixDiagV3_{variant}", t("54"), [-2, 2], 4, 5, t(""), align)
        op(f"MatrixDiagPartV3_{variant}", t("54"), [-3, 2], t(""), align)
        op(f"MatrixSetDiagV3_{variant}", t("54"), t("64"), [-3, 2], align)
    op("MatrixDiagV3_only_rows_given", f32("3"), -1, 6, -1, 9.0)
    op("MatrixDiagV3_only_columns_given", c64("a2"), [1], -1, 5, c64(""))
    op("MatrixDiagPartV3_band_above_main", f32("46"), [1, 4], -1.0)
    op("MatrixBandPart_lower", f32("a45"), -1, 0)
    op("MatrixBandPart_upper", i32("54"), 0, -1)
    op("MatrixBandPart_band_i64", bf16("ab55"), *i64.const([1, 2]))
    op("MatrixBandPart_everything", c64("ab"), -1, -1)
    op("MatrixBandPart_bool", pred("66"), 2, 0)
    op("MatrixBandPart_fed_limits", f32("55"), i32("", -1, 2), i32("", -1, 2))
    op("MatrixBandPart_clears_nan", f32.of([[1, NAN], [INF, 2]]), 0, 0)


def searches(cases: Cases) -> None:
    op = cases.op
    op("TopKV2_vector", f32("9"), 3)
    op("TopKV2_batched", f32("ab7"), 2)
    op("TopKV2_everything", f64("a7"), 7)
    op("TopKV2_nothing", f32("a7"), 0)
    op("TopKV2_one_unsorted", f32("a7"), 1, sorted=False)
    op("TopKV2_ties_keep_index_order", f32.among(("a", 40), [-1, 0, 1]), 25)
    op("TopKV2_infinities", f32.of([[-INF, 1, INF, -INF, -2]]), 5)
    op("TopKV2_i64_indices", f32("a7"), i64.const(3), index_type=tf.int64)
    op("TopKV2_fed_static_k", f32("a7"), i32("", 1, 6))
    for t in (bf16, i32, u32):
        op(f"TopKV2_{t}", t.wide("a9"), 4)
    # Inputs this small leave no room for approximation.
    approximate = partial(op, oracle="xla")
    approximate("ApproxTopK_largest", f32("a9"), 3, recall_target=0.99)
    approximate("ApproxTopK_smallest_on_first_axis", f32("9a"), 2, 0, is_max_k=False)
    op("InTopKV2_i32", f32("97"), i32("9", 0, 6), 3)
    op("InTopKV2_i64_ties", f32.among("97", [0, 1, 2]), i64("9", 0, 6), i64.const(2))
    op("InTopKV2_fed_k", f32("97"), i32("9", 0, 6), i32("", 1, 5))
    op("InTopKV2_not_finite", f32.of([[NAN, 0, 1], [INF, 0, 1], [2, 0, 1]]), i32.of([0, 0, 0]), 2)

    for name in ("LowerBound", "UpperBound"):
        op(f"{name}_f32", f32("a7").map(np.sort), f32("ab", -3, 3))
        op(f"{name}_ties_i64_result", i32("a9", 0, 4).map(np.sort), i32("a8", -1, 5), tf.int64)
        op(f"{name}_infinities", f64.of([[-INF, 0, 0, INF]]), f64.of([[-INF, -0.0, 1, INF]]))
    op("Bucketize_f32", f32("ab"), [-1.0, 0.0, 0.25, 1.5])
    op("Bucketize_on_boundaries", f32.of([-INF, 0, 1, 2, 3, INF]), [0.0, 1.0, 1.0, 3.0])
    op("Bucketize_i64", i64("ab"), [-10.0, 0.0, 7.0])
    op("Bucketize_f64_scalar", f64(""), [0.5])
    op("Bucketize_no_boundaries", i32("a"), [])


def folding(cases: Cases) -> None:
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

        cases.function(name, with_shape, f32("abc"), tolerance=ROUNDED)


def gradients(cases: Cases) -> None:
    gradient = cases.gradient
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
    for family in (
        *(constants, identities, shapes, layouts, joins, blocks, slices, gathers, scatters),
        *(diagonals, searches, folding, gradients),
    ):
        family(Cases(out, EXACT))
