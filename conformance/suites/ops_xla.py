"""The Xla* ops of one device. They have no plain kernels, so TensorFlow's bridge is the oracle."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.compiler.xla import xla_data_pb2 as xla

from cases import Writer
from suites._feeds import Feed, fp, i8, i32, u32, u64
from suites._one_op import Case, record, record_refusal, regressions

F32, S32 = tf.TensorSpec([], tf.float32), tf.TensorSpec([], tf.int32)


def proto(kind: type, **fields: Any) -> bytes:
    return bytes(kind(**fields).SerializeToString())


def traced(fn: Callable[..., Any], *specs: tf.TensorSpec) -> Any:
    return tf.function(fn, autograph=False).get_concrete_function(*specs)


def xla_products(case: Case) -> None:
    def dot(lhs: list[int], rhs: list[int], batch: tuple[list[int], ...] = ([], [])) -> Any:
        numbers = proto(
            xla.DotDimensionNumbers,
            lhs_contracting_dimensions=lhs,
            rhs_contracting_dimensions=rhs,
            lhs_batch_dimensions=batch[0],
            rhs_batch_dimensions=batch[1],
        )
        return {"dimension_numbers": numbers, "precision_config": b""}

    highest = proto(xla.PrecisionConfig, operand_precision=[xla.PrecisionConfig.HIGHEST] * 2)
    case(
        "XlaDot_highest_precision",
        lhs=fp("35"),
        rhs=fp("54"),
        **{**dot([1], [0]), "precision_config": highest},
    )
    case("XlaDot_inner_batch", lhs=fp("3245"), rhs=fp("5632"), **dot([3, 0], [0, 2], ([1], [3])))
    case("XlaDot_outer_product_f64", lhs=fp("3"), rhs=fp("24"), **dot([], []))
    case(
        "XlaDotV2_int8_to_int32",
        lhs=i8.wide("39"),
        rhs=i8.wide("49"),
        **dot([1], [1]),
        preferred_element_type=tf.int32,
    )
    case(
        "XlaDotV2_f32_from_bf16",
        lhs=fp("39"),
        rhs=fp("94"),
        **dot([1], [0]),
        preferred_element_type=tf.float32,
    )
    case("XlaEinsum_batched", a=fp("234"), b=fp("524"), equation="bij,kbj->kib")

    def conv(lhs: str, rhs: str, result: str, **changes: Any) -> dict[str, Any]:
        """Layouts name batch b, feature f, kernel input i and output o, and space 0 and 1."""
        space = [c for c in "01" if c in lhs]
        fields: dict[str, Any] = {}
        for role, layout, letters in (
            ("input", lhs, {"batch": "b", "feature": "f"}),
            ("kernel", rhs, {"input_feature": "i", "output_feature": "o"}),
            ("output", result, {"batch": "b", "feature": "f"}),
        ):
            fields[f"{role}_spatial_dimensions"] = [layout.index(c) for c in space]
            fields |= {f"{role}_{k}_dimension": layout.index(c) for k, c in letters.items()}
        ones = [1] * len(space)
        return {
            "window_strides": ones,
            "padding": [[0, 0]] * len(space),
            "lhs_dilation": ones,
            "rhs_dilation": ones,
            "feature_group_count": 1,
            "precision_config": b"",
            "dimension_numbers": proto(xla.ConvolutionDimensionNumbers, **fields),
            **changes,
        }

    nhwc = partial(conv, "b01f", "01io", "b01f")
    case(
        "XlaConv_dilated_both",
        lhs=fp("2453"),
        rhs=fp("3234"),
        **nhwc(
            window_strides=[2, 1],
            padding=[[2, 1], [-1, 3]],
            lhs_dilation=[2, 3],
            rhs_dilation=[1, 2],
        ),
    )
    case("XlaConv_shuffled_layouts", lhs=fp("3526"), rhs=fp("4233"), **conv("f1b0", "o0i1", "1bf0"))
    case(
        "XlaConv_1d_feature_groups",
        lhs=fp("249"),
        rhs=fp("623"),
        **conv("bf0", "oi0", "bf0", feature_group_count=2),
    )
    case(
        "XlaConvV2_batch_groups",
        lhs=fp("4453"),
        rhs=fp("2236"),
        preferred_element_type=tf.float32,
        batch_group_count=2,
        **nhwc(),
    )
    case(
        "XlaConvV2_int8_to_int32",
        lhs=i8.wide("1453"),
        rhs=i8.wide("2332"),
        preferred_element_type=tf.int32,
        **nhwc(),
    )


def xla_indexing(case: Case) -> None:
    def indices(values: Any) -> Feed:
        return i32.of(values)

    x = fp("56")
    for variant, start in {"inside": [1, 2], "clamped": [4, -3]}.items():
        case(
            f"XlaDynamicSlice_{variant}", input=x, start_indices=indices(start), size_indices=[3, 2]
        )
        case(f"XlaDynamicUpdateSlice_{variant}", input=x, update=fp("32"), indices=indices(start))
    for variant, low, high, interior in [
        ("interior", [1, 0], [2, 3], [2, 1]),
        ("negative_f16", [-1, 2], [1, -3], [0, 1]),
    ]:
        case(
            f"XlaPad_{variant}",
            input=x,
            padding_value=fp(""),
            padding_low=low,
            padding_high=high,
            padding_interior=interior,
        )

    for variant, starts, sizes, offsets, collapsed, index_map, vector in [
        ("rows", [[4], [0], [4]], [1, 6], [1], [0], [0], 1),
        ("clamped_windows", [[4, 5], [-1, 2], [1, 1]], [2, 3], [0, 2], [], [0, 1], 1),
        ("index_vector_first", [[5, 0, 2], [1, 4, 3]], [1, 1], [], [0, 1], [1, 0], 0),
        ("implicit_index_vector", [[1, 5], [0, 3]], [4, 1], [1], [1], [1], 2),
    ]:
        numbers = proto(
            xla.GatherDimensionNumbers,
            offset_dims=offsets,
            collapsed_slice_dims=collapsed,
            start_index_map=index_map,
            index_vector_dim=vector,
        )
        case(
            f"XlaGather_{variant}",
            operand=x,
            start_indices=indices(starts),
            slice_sizes=sizes,
            dimension_numbers=numbers,
            indices_are_sorted=False,
        )

    for variant, combine, starts, shape, window, inserted, index_map in [
        ("add_repeated_rows", tf.add, [[4], [0], [4]], (3, 6), [1], [0], [0]),
        ("drops_out_of_range", tf.maximum, [[1, 4], [9, 0], [2, 3]], (3, 2, 2), [1, 2], [], [0, 1]),
        ("operand_order", tf.subtract, [[5], [2]], (5, 2), [0], [1], [1]),
    ]:
        numbers = proto(
            xla.ScatterDimensionNumbers,
            update_window_dims=window,
            inserted_window_dims=inserted,
            scatter_dims_to_operand_dims=index_map,
            index_vector_dim=1,
        )
        case(
            f"XlaScatter_{variant}",
            operand=x,
            scatter_indices=indices(starts),
            updates=fp(shape),
            update_computation=traced(lambda a, b: combine(a, b), F32, F32),
            dimension_numbers=numbers,
            indices_are_sorted=False,
        )

    case("XlaBroadcastHelper_middle", lhs=fp("234"), rhs=fp("3"), broadcast_dims=[1])
    case("XlaBroadcastHelper_smaller_lhs", lhs=fp("24"), rhs=fp("234"), broadcast_dims=[0, 2])
    case("XlaSplitND_grid", input=fp("46"), N=6, num_splits=[2, 3])
    case("XlaSplitND_padded", input=x, N=4, num_splits=[2, 2], paddings=[1, 2])

    def concat(tiles: tf.Tensor, **attributes: Any) -> tf.Tensor:
        return tf.raw_ops.XlaConcatND(inputs=tf.unstack(tiles), **attributes)

    case("XlaConcatND_grid", concat, tiles=fp("623"), num_concats=[2, 3])
    case("XlaConcatND_padded", concat, tiles=fp("434"), num_concats=[2, 2], paddings=[1, 2])


def xla_reductions(case: Case) -> None:
    add = traced(lambda a, b: a + b, F32, F32)
    larger = traced(lambda a, b: tf.maximum(a, b), F32, F32)
    x, tied = fp("345"), fp.grid("47", step=1, reach=2)
    case(
        "XlaReduce_sum_outer_axes",
        input=x,
        init_value=0.0,
        dimensions_to_reduce=[0, 2],
        reducer=add,
    )
    case(
        "XlaReduce_max_fed_initial",
        input=x,
        init_value=fp.of(0.6),
        dimensions_to_reduce=[1],
        reducer=larger,
    )

    def first_largest(a: tf.Tensor, i: tf.Tensor, b: tf.Tensor, j: tf.Tensor) -> Any:
        keep = (a > b) | (tf.equal(a, b) & (i < j))
        return tf.where(keep, a, b), tf.where(keep, i, j)

    positions = np.tile(np.arange(7, dtype=np.int32), (4, 1))
    case(
        "XlaVariadicReduceV2_argmax",
        lambda x: gen_xla_ops.XlaVariadicReduceV2(
            inputs=[x, positions],
            init_values=[-np.inf, 0],
            dimensions_to_reduce=[1],
            reducer=traced(first_largest, F32, S32, F32, S32),
        ),
        x=tied,
    )
    case(
        "XlaVariadicReduce_sum_and_product",
        lambda x, y: gen_xla_ops.XlaVariadicReduce(
            input=[x, y],
            init_value=[0.0, 1.0],
            dimensions_to_reduce=[0],
            reducer=traced(lambda a, b, c, d: (a + c, b * d), *[F32] * 4),
        ),
        x=x,
        y=x,
    )

    plain = {
        "window_strides": [1, 1],
        "base_dilations": [1, 1],
        "window_dilations": [1, 1],
        "padding": [[0, 0], [0, 0]],
        "init_value": 0.0,
        "computation": add,
    }
    for variant, changes in {
        "max_padded": {
            "window_strides": [2, 3],
            "padding": [[1, 0], [2, 1]],
            "init_value": -np.inf,
            "computation": larger,
        },
        "window_dilations": {"window_dilations": [3, 2]},
        "base_dilations": {"base_dilations": [2, 3], "padding": [[0, 1], [1, 0]]},
    }.items():
        case(
            f"XlaReduceWindow_{variant}",
            input=fp("67"),
            window_dimensions=[2, 3],
            **{**plain, **changes},
        )
    for variant, select in {"first_max": tf.greater_equal, "first_min": tf.less_equal}.items():
        case(
            f"XlaSelectAndScatter_{variant}",
            operand=tied,
            window_dimensions=[2, 3],
            window_strides=[1, 2],
            padding=[[1, 0], [0, 0]],
            source=fp("43"),
            init_value=0.0,
            select=traced(lambda a, b: select(a, b), F32, F32),
            scatter=add,
        )

    case("XlaSort_last_axis", input=x)
    case("XlaSort_infinities_bf16", input=fp.of([3, np.inf, -1, -np.inf, 0, 3, -2]))
    case("XlaSort_uint32", input=u32.of([1 << 31, 7, (1 << 32) - 1, 0]))
    case("XlaKeyValueSort_rows", keys=fp("47"), values=i32.of(positions))
    for variant, axis, comparator in [
        ("stable_descending", 1, lambda a, b, i, j: a > b),
        ("two_keys_first_axis", 0, lambda a, b, i, j: (a < b) | (tf.equal(a, b) & (i > j))),
    ]:
        case(
            f"XlaVariadicSort_{variant}",
            lambda keys, values: gen_xla_ops.XlaVariadicSort(
                inputs=[keys, values],
                dimension=axis,
                is_stable=True,
                comparator=traced(comparator, F32, F32, S32, S32),
            ),
            keys=tied,
            values=i32("47", -99, 99),
        )


def xla_control(case: Case) -> None:
    vector = tf.TensorSpec([3], tf.float32)

    def loop(limit: tf.Tensor, x: tf.Tensor) -> Any:
        specs = (S32, S32, vector)
        return gen_xla_ops.XlaWhile(
            input=[0, limit, x],
            cond=traced(lambda i, n, x: i < n, *specs),
            body=traced(lambda i, n, x: (i + 1, n, tf.sin(x) + tf.cast(i, x.dtype)), *specs),
        )

    for variant, limit in {"four_trips": 4, "no_trips": 0}.items():
        case(f"XlaWhile_{variant}", loop, limit=i32.of(limit), x=fp("3"))

    def shortened(x: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        return gen_xla_ops.XlaSetDynamicDimensionSize(input=x, dim_index=1, size=size)

    def restored(**operands: Any) -> tf.Tensor:
        return gen_xla_ops.XlaRemoveDynamicDimensionSize(input=shortened(**operands), dim_index=1)

    sized = {"x": fp("37"), "size": i32.of(4)}
    case("XlaSetDynamicDimensionSize_fetched", shortened, **sized)
    case("XlaSetDynamicDimensionSize_mean", lambda **o: tf.reduce_mean(shortened(**o), 1), **sized)
    case("XlaRemoveDynamicDimensionSize_shape", lambda **o: tf.shape(restored(**o)), **sized)
    case(
        "XlaSetBound_range",
        lambda n: tf.range(gen_xla_ops.XlaSetBound(input=n, bound=9)),
        n=i32.of(5),
    )


def xla_other(case: Case) -> None:
    wide = fp.from_noise(lambda uniform: uniform(31) * 10 ** (7 * uniform(31)))
    for variant, exponent, mantissa in [("as_bfloat", 8, 7), ("as_half", 5, 10), ("tiny", 3, 1)]:
        case(
            f"XlaReducePrecision_{variant}",
            operand=wide,
            exponent_bits=exponent,
            mantissa_bits=mantissa,
            tolerance=(0, 0),
        )
    for variant, algorithm, words, dtype in [
        ("philox", 1, 3, tf.uint32),
        ("threefry", 2, 2, tf.uint64),
    ]:
        state = u64.from_noise(lambda uniform: np.abs(uniform(words)) * 2.0**63)
        case(
            f"XlaRngBitGenerator_{variant}",
            algorithm=algorithm,
            initial_state=state,
            shape=[3, 5],
            dtype=dtype,
        )
    case(
        "XlaOptimizationBarrier_mixed",
        lambda x, n: gen_xla_ops.XlaOptimizationBarrier(input=[x * 2, n]),
        x=fp("23"),
        n=i32("4", -9, 9),
    )
    case(
        "XlaSharding_replicated",
        input=fp("23"),
        sharding=proto(xla.OpSharding, type=xla.OpSharding.REPLICATED),
    )
    case(
        "XlaAllReduce_one_replica",
        input=fp("23"),
        group_assignment=[[0]],
        reduce_op="Add",
        mode="CrossReplica",
    )
    packed = u32.from_noise(lambda uniform: np.abs(uniform(2, 3)) * 2.0**32)
    for variant, transposed in {"plain": False, "transposed": True}.items():
        case(
            f"XlaDequantize_{variant}",
            input=packed,
            min_range=-1.0,
            max_range=3.0,
            mode="MIN_COMBINED",
            transpose_output=transposed,
        )


def xla_corners(case: Case) -> None:
    def orthogonal_factor(x: tf.Tensor) -> tf.Tensor:
        packed, taus = gen_xla_ops.XlaCustomCallV2(
            operands=[x],
            call_target_name="Qr",
            backend_config="",
            has_side_effect=False,
            result_dtypes=[x.dtype] * 2,
            result_shapes=[[4, 4], [4]],
        )
        return gen_xla_ops.XlaCustomCall(
            args=[packed, taus],
            target_name="ProductOfElementaryHouseholderReflectors",
            backend_config="",
            dtype=x.dtype,
            shape=[4, 4],
        )

    case("XlaCustomCall_qr", orthogonal_factor, x=fp("44"))

    def mixed_dots(a: tf.Tensor, b: tf.Tensor) -> Any:
        axes = xla.DotDimensionNumbers(
            lhs_contracting_dimensions=[1], rhs_contracting_dimensions=[0]
        )
        return [
            gen_xla_ops.XlaDotV2(
                lhs=tf.cast(a, left),
                rhs=tf.cast(b, right),
                dimension_numbers=axes.SerializeToString(),
                precision_config=b"",
                preferred_element_type=result,
            )
            for left, right, result in [
                (tf.uint8, tf.int8, tf.int32),
                (tf.bfloat16, tf.float32, tf.float32),
                (tf.int8, tf.int32, tf.int32),
            ]
        ]

    case("XlaDotV2_mixed_types", mixed_dots, a=i32("25", 0, 126), b=i32("53", -99, 98))

    def narrow_bits(state: tf.Tensor) -> Any:
        draw = partial(gen_xla_ops.XlaRngBitGenerator, initial_state=state, shape=[2, 3])
        return [
            draw(algorithm=alg, dtype=dtype) for alg in (1, 2) for dtype in (tf.uint8, tf.uint32)
        ]

    case("XlaRngBitGenerator_narrow", narrow_bits, state=u64.wide("2"))


def refusals(out: Writer) -> None:
    def host_symbol(x: tf.Tensor) -> tf.Tensor:
        return gen_xla_ops.XlaCustomCall(
            args=[x], target_name="my_symbol", backend_config="", dtype=x.dtype, shape=[3]
        )

    def module(x: tf.Tensor) -> Any:
        return gen_xla_ops.XlaCallModule(
            args=[x], version=9, module=b"", Sout=[[3]], Tout=[x.dtype]
        )

    record_refusal(
        out, "XlaCustomCall_refuses_host_symbol", ["my_symbol", "tpu_custom_call"], host_symbol
    )
    record_refusal(out, "XlaCallModule_is_empty", ["XlaCallModule", "no function"], module)


def write(out: Writer) -> None:
    for family in (xla_products, xla_indexing, xla_reductions, xla_control, xla_other):
        family(partial(record, out, oracle="xla"))
    xla_corners(regressions(out, oracle="xla"))
    refusals(out)
