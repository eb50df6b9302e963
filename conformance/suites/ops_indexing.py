"""Slices, gathers, scatters, diagonals and searches.

A case whose name has `_fed_` takes a position as an input, where the others have a constant.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from cases import Writer
from suites._feeds import Feed, bf16, c64, f16, f32, f64, i16, i32, i64, pred, u8, u32
from suites._one_op import EXACT, INF, NAN, Case, Tensor, raw, record, record_gradient, regressions
from suites.ops_array import EIGHTHS, NO_AXES, ROUNDED

at = np.s_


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


def slices(case: Case) -> None:
    case("Slice_f32", f32("456"), [1, 0, 2], [2, 5, 3])
    case("Slice_to_the_end", u8("abc"), i64.const([1, 0, 1]), i64.const([-1, -1, 1]))
    case("Slice_empty_at_the_end", f32("4a"), [4, 0], [-1, 2])
    case("Slice_scalar", c64(""), NO_AXES, NO_AXES)
    case("Slice_fed_begin", f32("67"), i32("2", 0, 3), [3, 4])
    case("Slice_fed_begin_i64", pred("89"), i64("2", 0, 4), i64.const([4, 5]))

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
        case(f"StridedSlice_{variant}", f32(shape), **slice_arguments(index))
    for variant in ("strides", "negative_strides", "shrink", "empty", "all_masks", "reversed"):
        index = indexes[variant]
        part, arguments = f32(np.empty((5, 6, 7))[index].shape), slice_arguments(index)
        case(f"StridedSliceGrad_{variant}", [5, 6, 7], dy=part, **arguments)
        if variant in ("shrink", "reversed"):
            case(f"TensorStridedSliceUpdate_{variant}", f32(shape), value=part, **arguments)
    for t in (bf16, i64, pred, c64):
        case(f"StridedSlice_{t}", t.wide("abc"), **slice_arguments(at[1:, ::-1, -1]))
    case(
        "StridedSlice_i64_extremes", f32("ab"), *i64.const([[1, 2**62], [2**62, -(2**62)], [1, -1]])
    )
    case("StridedSlice_scalar_new_axis", f32(""), **slice_arguments(at[None]))
    case("StridedSlice_shrink_ignores_end", f32("5a"), [2], [0], [1], shrink_axis_mask=1)
    both = {"new_axis_mask": 1, "shrink_axis_mask": 1}
    case("StridedSlice_new_axis_beats_shrink", f32("ab"), [1], [2], [1], **both)
    case("StridedSlice_fed_static_bounds", f32("89"), i32("2", 0, 3), i32("2", 4, 8), [1, 2])
    case("StridedSliceGrad_i64_shape", *i64.const([[7], [5], [0], [-2]]), i32("3"))
    for variant, t, index in (("ranges", i32, at[1:4, 2:5]), ("masks", f16, at[None, ..., -3:])):
        part = t(np.empty((5, 6))[index].shape)
        case(f"TensorStridedSliceUpdate_{variant}", t("56"), value=part, **slice_arguments(index))

    # The index is computed from data, so it is known only at run time.
    def row(x: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        return x[tf.argmax(scores, output_type=tf.int32)]

    def window(x: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        return tf.slice(x, [tf.argmax(scores, output_type=tf.int32), 0], [3, -1])

    case("StridedSlice_computed_index", row, f32("ab"), f32("a"))
    case("Slice_computed_begin", window, f32("8a"), f32("6"))
    case("StridedSlice_fed_index", lambda x, i: x[:, i], f32("a6b"), i32("", 0, 5))
    case("StridedSlice_fed_negative_index", lambda x, i: x[i], f32("6a"), i32("", -6, -2))
    record_gradient(case, "StridedSliceGrad_fed_index", lambda x, i: x[i], f32("6a"), i32("", 0, 5))


def fed_slices(x: Tensor, ends: Tensor) -> list[Tensor]:
    """Every pair of ends, in range or not, with strides of both signs."""
    positions = tf.unstack(ends)
    pairs = [(a, b) for a in positions for b in positions]
    return [x[a:b:stride] for a, b in pairs for stride in (2, -3)] + [
        x[a : a + 2] for a in positions
    ]


def fed_updates(x: Tensor, i: Tensor) -> list[Tensor]:
    update = partial(raw, "TensorStridedSliceUpdate", x)
    return [
        update([i], [i + 1], [1], -x[0], shrink_axis_mask=1),
        update([i], [i + 2], [1], -x[:2]),
        update([i], [0], [-2], x[0] * 2, end_mask=1),
        update([0, 1], [5, 3], [2, 1], x[0, 0]),
    ]


def slice_corners(case: Case) -> None:
    case("StridedSlice_fed_ends", fed_slices, f32("72"), i32.of([-9, -2, 1, 5, 2**31 - 1]))
    case("TensorStridedSliceUpdate_fed_and_broadcast", fed_updates, f32("64"), i32("", 1, 4))
    record_gradient(
        case,
        "Slice_gradient_at_fed_begin",
        lambda x, i: tf.slice(x, i, [2, -1]),
        f32("56"),
        i32("2", 0, 3),
    )


def gathers(case: Case) -> None:
    case("Gather_rows", f32("5a"), i32("b", 0, 4))
    case("Gather_matrix_of_indices", i64.wide("5"), i64("ab", 0, 4), validate_indices=False)
    case("Gather_scalar_index", pred("5a"), i32("", 0, 4))
    for t in (f32, bf16, u8, c64):
        case(f"GatherV2_{t}", t.wide("a7b"), i32("cd", 0, 6), 1)
    case("GatherV2_negative_axis", f32("ab7"), i64("c", 0, 6), i64.const(-1))
    case("GatherV2_scalar_index", f64("a7b"), i32("", 0, 6), -2)
    case("GatherV2_i16_indices", f32("7a"), i16("b", 0, 6), 0)
    case("GatherV2_constant_indices", f32("4a"), [3, 3, 0], 0)
    case("GatherV2_constant_table", f32.const(np.arange(12).reshape(4, 3)), i32("ab", 0, 3), 0)
    case("GatherV2_no_indices", f32("a7b"), i32("0c"), 1)
    case("GatherV2_empty_rows", f32("70"), i32("a", 0, 6), 0)
    case("GatherV2_batch", f32("a7b"), i32("ac", 0, 6), 1, batch_dims=1)
    case("GatherV2_batch_one_each", i32("a7"), i32("a", 0, 6), 1, batch_dims=1)
    case("GatherV2_batch_before_axis", f32("ab7c"), i64("ad", 0, 6), 2, batch_dims=1)
    case("GatherV2_two_batch_axes", f16("ab7"), i32("abcd", 0, 6), -1, batch_dims=2)
    case("GatherV2_negative_batch_dims", f32("ab7c"), i32("abd", 0, 6), 2, batch_dims=-1)
    case("GatherV2_fed_static_axis", f32("abc"), i32("d", 0, 1), i32("", 0, 2))
    case("GatherNd_elements", f32("45"), i32("a2", 0, 3))
    case("GatherNd_slices", i64.wide("45a"), i64("bc2", 0, 3))
    case("GatherNd_rows", pred("4ab"), i32("c1", 0, 3))
    case("GatherNd_one_index", c64("456"), i32("3", 0, 3))
    case("GatherNd_depth_zero", f32("ab"), i32("c0"))
    case("GatherNd_no_indices", f32("45a"), i32("02"))

    parts = [f32("3a"), f32("a"), f32("22a")]
    for name in ("DynamicStitch", "ParallelDynamicStitch"):
        case(f"{name}_mixed_ranks", [[6, 0, 3], 4, [[1, 7], [5, 2]]], parts)
        case(f"{name}_with_empty_part", [[1, 0], NO_AXES], [i32("2"), i32("0")])
    case("DynamicStitch_last_writer_wins", [[0, 1, 2], [2, 0, 0]], [f64("3"), f64("3")])
    case("DynamicStitch_fed_static_indices", [i32.distinct("5", 5)], [f32("5a")])


def scatters(case: Case) -> None:
    eighths = partial(f32.among, values=EIGHTHS)

    def distinct_pairs(count: str) -> Feed:
        """Different positions in a 4 by 5 grid."""
        return i32.distinct(count, 20).map(lambda flat: np.stack(np.divmod(flat, 5), -1))

    case("ScatterNd_adds_repeats", i32("91", 0, 3), eighths("9"), [5])
    case("ScatterNd_slices", i64("a2", 0, 2), eighths("a2"), i64.const([3, 4, 2]))
    case("ScatterNd_batched_indices", i32("ab2", 0, 2), i32("ab"), [3, 4])
    case("ScatterNd_c64", distinct_pairs("a"), c64("a"), [4, 5])
    case("ScatterNd_no_updates", i32("01"), f32("03"), [2, 3])
    case("ScatterNd_bool", i32.of([[0], [2], [2], [3], [3]]), pred.of([1, 1, 1, 1, 0]), [5])
    others = {"Add": f64, "Sub": i64, "Max": i32, "Min": u8}
    for kind, t in others.items():
        name = f"TensorScatter{kind}"
        case(f"{name}_repeated_elements", eighths("34"), i32("92", 0, 2), eighths("9"))
        case(f"{name}_slices", eighths("4ab"), i64("cd1", 0, 3), eighths("cdab"))
        case(f"{name}_{t}", t.wide("45a"), distinct_pairs("b"), t.wide("ba"))
    case("TensorScatterAdd_no_updates", f32("ab"), i32("01"), f32("0b"))
    case("TensorScatterUpdate_elements", f32("45"), distinct_pairs("a"), f32("a"))
    case("TensorScatterUpdate_rows", bf16("7ab"), i64.distinct("c1", 7), bf16("cab"))
    case("TensorScatterUpdate_batched_indices", i32("45c"), distinct_pairs("23"), i32("23c"))
    case("TensorScatterUpdate_bool", pred("45"), distinct_pairs("9"), pred("9"))
    case("TensorScatterUpdate_replaces_nan", f32.of([NAN, INF, 1]), [[1], [0]], f32("2"))
    case("SparseToDense_matrix", distinct_pairs("a"), [4, 5], f32("a"), f32(""), False)
    case("SparseToDense_scalar_value", i64.of([1, 3, 4]), i64.const([6]), i32(""), -1)
    case("SparseToDense_scalar_index", i32("", 0, 3), [4], True, False)

    others = {"Sum": c64, "Prod": i64, "Max": i32, "Min": u8}
    for kind, t in others.items():
        name = f"UnsortedSegment{kind}"
        small = f32.among("9a", [-2, -1, -0.5, 0.5, 1.5, 3])
        case(f"{name}_with_empty_segment", small, i32.among("9", [0, 1, 3]), 5)
        case(f"{name}_drops_negative_ids", small, i64("9", -2, 2), i64.const(3))
        case(f"{name}_{t}_matrix_of_ids", t.among("23a", [1, 2, 3]), i32("23", 0, 2), 4)
        ids = i32.of([0, 0, 0, 1, 1, 2, 3, 3, 3])
        case(f"Segment{kind}V2_f32", small, ids, 4, oracle="xla")  # these have no CPU kernel
        case(f"Segment{kind}V2_i32_with_gaps", i32("5"), i64.of([1, 1, 3, 3, 3]), 6, oracle="xla")
    case("UnsortedSegmentSum_scalar_id", f32("ab"), i32("", 0, 2), 3)
    case("UnsortedSegmentSum_no_data", f32("0a"), i32("0"), 2)
    case("UnsortedSegmentSum_fed_static_count", eighths("9"), i32("9", 0, 2), i32("", 3, 6))
    case("UnsortedSegmentMax_bf16_empty_segment", bf16("4"), i32.of([2, 0, 2, 0]), 3)

    case("Bincount_counts", i32((30,), 0, 5), 7, NO_AXES)
    case("Bincount_weighted", i32("9", 0, 3), 4, eighths("9"))
    case("Bincount_drops_large_values", i32((30,), 0, 9), 4, i64.const([]))
    case("DenseBincount_counts", i32((30,), 0, 5), 7, f32.const([]))
    case("DenseBincount_rows", i64("a9", 0, 5), i64.const(6), NO_AXES)
    case("DenseBincount_weighted_rows", i32("a9", 0, 3), 5, eighths("a9"))
    case("DenseBincount_binary", i32("a9", 0, 5), 6, NO_AXES, binary_output=True)
    case("DenseBincount_drops_large_values", i32("a9", 0, 9), 4, NO_AXES)


def sorted_segments(x: Tensor) -> list[Tensor]:
    ids, rows = [0, 0, 2, 2, 2, 5], [4, 4, 0, 1, 5, 2]
    plain = [raw(f"Segment{kind}", x, ids) for kind in ("Sum", "Mean", "Prod", "Max", "Min")]
    for kind in ("Sum", "Mean", "SqrtN"):
        plain.append(raw(f"SparseSegment{kind}", x, rows, ids))
        plain.append(raw(f"SparseSegment{kind}WithNumSegments", x, rows, ids, 7))
        plain.append(raw(f"SparseSegment{kind}Grad", x, rows, ids, 8))
    return plain


def scatter_corners(case: Case) -> None:
    case("GatherNd_ignores_bad_indices", f32("34"), i32.of([[0], [3], [-1], [2]]), "IGNORE")
    case("ScatterNd_ignores_bad_indices", i32.of([[0], [3], [-1]]), f32("32"), [3, 2], "IGNORE")
    case(
        "DynamicStitch_repeats_and_scalars", [[1, 1], 0, [[2], [0]]], [c64("2"), c64(""), c64("21")]
    )
    case("Bincount_matrix", i32("ab", 0, 4), 4, i32("ab"))
    case("SegmentSum_and_its_kin", sorted_segments, f32("63"), tolerance=ROUNDED)


def diagonals(case: Case) -> None:
    case("Diag_vector", f32("a"))
    case("Diag_matrix", i32("ab"))
    case("Diag_infinite", f32.of([INF, 1, NAN]))
    case("DiagPart_matrix", c64("aa"))
    case("DiagPart_rank4", i64("abab"))
    case("DiagPart_ignores_nan_elsewhere", f32.of([[1, NAN], [INF, 2]]))
    case("MatrixDiag_batched", f32("abc"))
    case("MatrixDiag_bool", pred("8"))
    case("MatrixDiagPart_wide", f32("a35"))
    case("MatrixDiagPart_tall", i32("53"))
    case("MatrixSetDiag_wide", f32("a35"), f32("a3"))
    case("MatrixSetDiag_tall", i64("53"), i64("3"))
    # V2 packs short diagonals as LEFT_LEFT; V3 defaults to RIGHT_LEFT.
    for version in ("V2", "V3"):
        case(f"MatrixDiag{version}_above", f32("ab"), 2, -1, -1, 0.0)
        case(f"MatrixDiag{version}_band", f32("a44"), [-1, 2], -1, -1, f32(""))
        case(f"MatrixDiagPart{version}_below", f32("a45"), -2, 0.0)
        case(f"MatrixDiagPart{version}_band", f32("a45"), [-2, 3], f32(""))
        case(f"MatrixSetDiag{version}_above", f32("a45"), f32("a3"), 2)
        case(f"MatrixSetDiag{version}_band", f32("a45"), f32("a64"), [-2, 3])
    for align, t in (("LEFT_RIGHT", i32), ("LEFT_LEFT", f16), ("RIGHT_RIGHT", f64)):
        variant = align.lower()
        case(f"MatrixDiagV3_{variant}", t("54"), [-2, 2], 4, 5, t(""), align)
        case(f"MatrixDiagPartV3_{variant}", t("54"), [-3, 2], t(""), align)
        case(f"MatrixSetDiagV3_{variant}", t("54"), t("64"), [-3, 2], align)
    case("MatrixDiagV3_only_rows_given", f32("3"), -1, 6, -1, 9.0)
    case("MatrixDiagV3_only_columns_given", c64("a2"), [1], -1, 5, c64(""))
    case("MatrixDiagPartV3_band_above_main", f32("46"), [1, 4], -1.0)
    case("MatrixBandPart_lower", f32("a45"), -1, 0)
    case("MatrixBandPart_upper", i32("54"), 0, -1)
    case("MatrixBandPart_band_i64", bf16("ab55"), *i64.const([1, 2]))
    case("MatrixBandPart_everything", c64("ab"), -1, -1)
    case("MatrixBandPart_bool", pred("66"), 2, 0)
    case("MatrixBandPart_fed_limits", f32("55"), i32("", -1, 2), i32("", -1, 2))
    case("MatrixBandPart_clears_nan", f32.of([[1, NAN], [INF, 2]]), 0, 0)


def diagonal_corners(case: Case) -> None:
    case("MatrixDiagV3_band_below_main", f32("a23"), [-3, -2], -1, -1, 7.0)
    case("MatrixDiagPartV3_last_corner", f32("a46"), 5, 0.0)
    case("MatrixDiagPart_empty", f32("203"))


def searches(case: Case) -> None:
    case("TopKV2_vector", f32("9"), 3)
    case("TopKV2_batched", f32("ab7"), 2)
    case("TopKV2_everything", f64("a7"), 7)
    case("TopKV2_nothing", f32("a7"), 0)
    case("TopKV2_one_unsorted", f32("a7"), 1, sorted=False)
    case("TopKV2_ties_keep_index_order", f32.among(("a", 40), [-1, 0, 1]), 25)
    case("TopKV2_infinities", f32.of([[-INF, 1, INF, -INF, -2]]), 5)
    case("TopKV2_i64_indices", f32("a7"), i64.const(3), index_type=tf.int64)
    case("TopKV2_fed_static_k", f32("a7"), i32("", 1, 6))
    for t in (bf16, i32, u32):
        case(f"TopKV2_{t}", t.wide("a9"), 4)
    # Inputs this small leave no room for approximation.
    approximate = partial(case, oracle="xla")
    approximate("ApproxTopK_largest", f32("a9"), 3, recall_target=0.99)
    approximate("ApproxTopK_smallest_on_first_axis", f32("9a"), 2, 0, is_max_k=False)
    case("InTopKV2_i32", f32("97"), i32("9", 0, 6), 3)
    case("InTopKV2_i64_ties", f32.among("97", [0, 1, 2]), i64("9", 0, 6), i64.const(2))
    case("InTopKV2_fed_k", f32("97"), i32("9", 0, 6), i32("", 1, 5))
    case("InTopKV2_not_finite", f32.of([[NAN, 0, 1], [INF, 0, 1], [2, 0, 1]]), i32.of([0, 0, 0]), 2)

    for name in ("LowerBound", "UpperBound"):
        case(f"{name}_f32", f32("a7").map(np.sort), f32("ab", -3, 3))
        case(f"{name}_ties_i64_result", i32("a9", 0, 4).map(np.sort), i32("a8", -1, 5), tf.int64)
        case(f"{name}_infinities", f64.of([[-INF, 0, 0, INF]]), f64.of([[-INF, -0.0, 1, INF]]))
    case("Bucketize_f32", f32("ab"), [-1.0, 0.0, 0.25, 1.5])
    case("Bucketize_on_boundaries", f32.of([-INF, 0, 1, 2, 3, INF]), [0.0, 1.0, 1.0, 3.0])
    case("Bucketize_i64", i64("ab"), [-10.0, 0.0, 7.0])
    case("Bucketize_f64_scalar", f64(""), [0.5])
    case("Bucketize_no_boundaries", i32("a"), [])


def long_searches(x: Tensor, values: Tensor) -> list[Tensor]:
    return [
        raw("LowerBound", x, values),
        raw("UpperBound", x, values),
        raw("Bucketize", values, list(np.linspace(0, 700, 1401))),
    ]


def candidate_shapes(x: Tensor) -> list[Tensor]:
    def shape(k: int, recall: float) -> Tensor:
        found = raw("ApproxTopK", x, k, recall_target=recall, aggregate_to_topk=False)
        return tf.shape(raw("PlaceholderWithDefault", found.values, None))

    return [shape(1, 0.95), shape(4, 0.95), shape(10, 0.97), shape(30, 0.99)]


def uniques(x: Tensor, z: Tensor, flags: Tensor) -> Any:
    by_rows = raw("UniqueWithCountsV2", z, [0]), raw("UniqueV2", flags, [-1])
    return raw("UniqueWithCounts", x, tf.int64), by_rows, raw("Where", z), raw("Where", x)


def search_corners(case: Case) -> None:
    case("TopKV2_zeros_of_both_signs_tie", f32.of([[-0.0, 0.0, -1, -0.0, 0.0]]), 4)
    case("TopKV2_i64_values", i64.wide("a9"), 4)
    case("InTopK_out_of_range", f32("34"), i64.of([-1, 4, 2]), 4)
    case(
        "NthElement_both_ends",
        lambda x: [raw("NthElement", x, 1, r) for r in (False, True)],
        f32("a6"),
    )
    case(
        "LowerBound_bisects",
        long_searches,
        i32((2, 1500), 0, 700).map(np.sort),
        i32((2, 40), -5, 705),
    )
    case("Bucketize_nan_is_last", f32.of([NAN, 0]), [0.0, 1.0])
    case("ApproxTopK_candidate_counts", candidate_shapes, f32((2, 3000)), oracle="xla")
    special = f32.of([0.0, -0.0, NAN, 1, NAN, INF, 1])
    case("UniqueWithCounts_specials", uniques, special, i64.among("92", [0, 2**40]), pred("29"))
    case("ListDiff_fed", i32("9", 0, 5), i32("3", 0, 5))


def by_sorted_shape(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A sort is a TopKV2, which must fold like any other shape arithmetic."""
    shape = tf.raw_ops.Shape(input=x)
    return tf.transpose(x, tf.argsort(shape, stable=True)), tf.reshape(x, tf.sort(shape))


def folded_sorts(out: Writer) -> None:
    x = out.rng("x").uniform(-2, 2, (3, 2, 3)).astype(np.float32)
    out.function("TopKV2_folds_shape", by_sorted_shape, x, oracle="kernels", regression=True)

    def sorted_constant() -> tf.Tensor:
        """The CPU plugin's constant folding would scramble it."""
        return tf.transpose(tf.sort(tf.constant(x), axis=1)[None], [0, 2, 1, 3])

    out.function(
        "TopKV2_of_transposed_constant", sorted_constant, oracle="kernels", regression=True
    )


def write(out: Writer) -> None:
    for family in (slices, gathers, scatters, diagonals, searches):
        family(partial(record, out, tolerance=EXACT))
    for family in (slice_corners, scatter_corners, diagonal_corners, search_corners):
        family(regressions(out, tolerance=EXACT))
    folded_sorts(out)
