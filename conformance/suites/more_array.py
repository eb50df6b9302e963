"""Array ops with the types, attributes and corners that ops_array.py leaves out."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from cases import Writer
from suites._arrays import EXACT, INF, NAN, Cases, c64, f32, f64, i8, i32, i64, pred, raw

Tensor: TypeAlias = tf.Tensor
ROUNDED = (1e-5, 1e-5)


def ranges() -> list[Tensor]:
    floats = [(0, 0.3, 0.1), (1, 1.3, 0.1), (0, 0.7, 0.1), (0, 2.1, 0.3), (-0.6, -1.5, -0.3)]
    return [
        *(raw("Range", *t.const(ends)) for t in (f32, f64) for ends in floats),
        raw("Range", *i32.const([-(2**31), 2**31 - 1, 2**30])),
        raw("Range", *i64.const([2**62, -(2**62), -(2**61)])),
    ]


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


def sorted_segments(x: Tensor) -> list[Tensor]:
    ids, rows = [0, 0, 2, 2, 2, 5], [4, 4, 0, 1, 5, 2]
    plain = [raw(f"Segment{kind}", x, ids) for kind in ("Sum", "Mean", "Prod", "Max", "Min")]
    for kind in ("Sum", "Mean", "SqrtN"):
        plain.append(raw(f"SparseSegment{kind}", x, rows, ids))
        plain.append(raw(f"SparseSegment{kind}WithNumSegments", x, rows, ids, 7))
        plain.append(raw(f"SparseSegment{kind}Grad", x, rows, ids, 8))
    return plain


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


def refusals(out: Writer) -> None:
    """An op with no rule for a run-time size must not take the bound for it."""

    def positives(x: Tensor) -> Tensor:
        return tf.boolean_mask(x, x > 0)

    programs: dict[str, Callable[[Tensor], Any]] = {
        "MirrorPad": lambda x: raw(
            "MirrorPad", positives(x), [[0, 1]], "SYMMETRIC", name="culprit"
        ),
        "FFT": lambda x: raw("FFT", tf.cast(positives(x), tf.complex64), name="culprit"),
        "Squeeze": lambda x: raw("Squeeze", positives(x), name="culprit"),
    }
    for name, program in programs.items():
        spec, inputs = tf.TensorSpec([4], name="x"), {"x": f32.const([1, -2, 3, 4])}
        graph = tf.function(program, autograph=False).get_concrete_function(spec).graph
        case = {"inputs": inputs, "error": ["culprit", "run-time size"], "refused_by": "run"}
        out.graph(f"{name}_refuses_padding", graph.as_graph_def(), ["culprit:0"], **case)


def write(out: Writer) -> None:
    refusals(out)
    cases = Cases(out, EXACT)
    op, function = partial(cases.op, oracle="kernels"), partial(cases.function, oracle="kernels")
    function("Range_counts_in_its_own_type", ranges, tolerance=ROUNDED)
    op("OneHot_i8_deeper_than_its_type", i8.of([-128, -1, 127]), 300, 1.0, 0.0)
    function("StridedSlice_fed_ends", fed_slices, f32("72"), i32.of([-9, -2, 1, 5, 2**31 - 1]))
    function("TensorStridedSliceUpdate_fed_and_broadcast", fed_updates, f32("64"), i32("", 1, 4))
    cases.gradient(
        "Slice_gradient_at_fed_begin",
        lambda x, i: tf.slice(x, i, [2, -1]),
        f32("56"),
        i32("2", 0, 3),
        oracle="kernels",
    )
    op("SplitV_fed_sizes", f32("7a"), i32.of([2, -1, 1]), 0, 3)
    op("Roll_extreme_shifts", f32("57"), i32.of([-(2**31), 2**31 - 1]), [0, 1])
    op("ReverseSequence_batch_last", c64("5ab"), i32("b", 0, 5), seq_dim=0, batch_dim=2)
    op("ParallelConcat_rows", [f32("13")] * 2, [2, 3])
    op("SpaceToBatchND_no_blocks", f32("ab"), i32.const([]), np.zeros((0, 2), np.int32))
    op("GatherNd_ignores_bad_indices", f32("34"), i32.of([[0], [3], [-1], [2]]), "IGNORE")
    op("ScatterNd_ignores_bad_indices", i32.of([[0], [3], [-1]]), f32("32"), [3, 2], "IGNORE")
    op("DynamicStitch_repeats_and_scalars", [[1, 1], 0, [[2], [0]]], [c64("2"), c64(""), c64("21")])
    op("Bincount_matrix", i32("ab", 0, 4), 4, i32("ab"))
    function("SegmentSum_and_its_kin", sorted_segments, f32("63"), tolerance=ROUNDED)
    op("MatrixDiagV3_band_below_main", f32("a23"), [-3, -2], -1, -1, 7.0)
    op("MatrixDiagPartV3_last_corner", f32("a46"), 5, 0.0)
    op("MatrixDiagPart_empty", f32("203"))
    op("TopKV2_zeros_of_both_signs_tie", f32.of([[-0.0, 0.0, -1, -0.0, 0.0]]), 4)
    op("TopKV2_i64_values", i64.wide("a9"), 4)
    op("InTopK_out_of_range", f32("34"), i64.of([-1, 4, 2]), 4)
    function(
        "NthElement_both_ends",
        lambda x: [raw("NthElement", x, 1, r) for r in (False, True)],
        f32("a6"),
    )
    function(
        "LowerBound_bisects",
        long_searches,
        i32((2, 1500), 0, 700).map(np.sort),
        i32((2, 40), -5, 705),
    )
    op("Bucketize_nan_is_last", f32.of([NAN, 0]), [0.0, 1.0])
    cases.function("ApproxTopK_candidate_counts", candidate_shapes, f32((2, 3000)), oracle="xla")
    special = f32.of([0.0, -0.0, NAN, 1, NAN, INF, 1])
    function("UniqueWithCounts_specials", uniques, special, i64.among("92", [0, 2**40]), pred("29"))
    op("ListDiff_fed", i32("9", 0, 5), i32("3", 0, 5))
