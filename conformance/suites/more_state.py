"""Variables, random numbers and Xla* ops, beyond ops_state.py, ops_random.py and ops_xla.py.

Most of all, it holds the stateless ops to the bits of TensorFlow's kernels.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.compiler.xla import xla_data_pb2 as xla
from tensorflow.python.framework import op_def_library

from cases import Writer
from suites._operands import Case, given, real, record, variable, whole
from suites.ops_random import AUTO_SELECT, EXACT, SAMPLES

ops = tf.raw_ops
FLOATS = (tf.float32, tf.float64, tf.float16, tf.bfloat16)
SEED = whole(2, low=-(1 << 31), high=1 << 31)
KEY = {
    "key": whole(1, high=1 << 64, dtype=np.uint64),
    "counter": given([(1 << 64) - 300, 5], np.uint64),
}
ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


def each(op: str, dtypes: Any, shape: Any = (3, 7)) -> Callable[..., Any]:
    return lambda **rest: [getattr(ops, op)(shape=shape, dtype=dtype, **rest) for dtype in dtypes]


def kernel_bits(case: Case) -> None:
    for name, tolerance in [("RandomUniform", EXACT), ("RandomNormal", None)]:
        op = f"Stateless{name}"
        case(f"{op}_bits", each(op, FLOATS), seed=SEED, tolerance=tolerance)
        case(f"{op}V2_bits", each(f"{op}V2", FLOATS), alg=AUTO_SELECT, tolerance=tolerance, **KEY)
    truncated = "StatelessTruncatedNormal"
    case(f"{truncated}_bits", each(truncated, FLOATS, [151]), seed=SEED)
    case(f"{truncated}V2_bits", alg=AUTO_SELECT, shape=[9, 7], **KEY)
    wide_seed = whole(2, low=-(1 << 63), high=1 << 63, dtype=np.int64)
    full = each("StatelessRandomUniformFullInt", (tf.int32, tf.uint32, tf.int64, tf.uint64))
    case("StatelessRandomUniformFullInt_bits", full, seed=wide_seed)

    def ranges(seed: tf.Tensor) -> Any:
        draw = partial(ops.StatelessRandomUniformInt, shape=[11], seed=seed)
        return [
            draw(minval=dtype(low), maxval=dtype(high))
            for dtype, low, high in [
                (np.int32, -3, 4),
                (np.int32, -(1 << 31), (1 << 31) - 1),
                (np.int64, -(1 << 62), 1 << 62),
            ]
        ]

    case("StatelessRandomUniformInt_bits", ranges, seed=SEED)

    def chosen(seed: tf.Tensor) -> Any:
        key, counter, alg = ops.StatelessRandomGetKeyCounterAlg(seed=seed)
        draw = partial(ops.StatelessRandomUniformV2, shape=[5], key=key, counter=counter)
        asked = ops.StatelessRandomGetAlg()
        return key, counter, alg, asked, draw(alg=alg), draw(alg=asked)

    case("StatelessRandomGetKeyCounterAlg_bits", chosen, seed=wide_seed, tolerance=EXACT)

    def python_api(x: tf.Tensor, seed: tf.Tensor) -> Any:
        first, second = tf.unstack(tf.random.split(seed))
        return (
            tf.nn.experimental.stateless_dropout(x, 0.5, first),
            tf.random.stateless_normal([], second),
            tf.random.stateless_truncated_normal([0, 2], seed),
            tf.random.stateless_uniform([2, 0], seed),
            tf.random.stateless_categorical(x[:1], 9, seed),
            tf.random.stateless_categorical(tf.where(x > 0.5, -np.inf, x)[1:2], 9, seed, tf.int32),
        )

    case("stateless_python_api", python_api, x=real(4, 6), seed=SEED)
    case("StatelessShuffle_rows", value=real(13, 2), alg=AUTO_SELECT, **KEY)

    def from_generator(resource: tf.Tensor) -> Any:
        state = {"resource": resource, "algorithm": np.int64(1), "shape": [7]}
        return (
            ops.StatefulUniform(**state),
            ops.StatefulStandardNormalV2(**state, dtype=tf.float64),
            ops.StatefulTruncatedNormal(**state),
            ops.StatefulUniformInt(**state, minval=np.int64(-5), maxval=np.int64(9)),
            ops.StatefulUniformFullInt(**state),
        )

    case("generator_draws", from_generator, resource=variable(given([-3000, -1, 77], np.int64)))


def distributions(case: Case) -> None:
    def walk() -> tf.Tensor:
        """Equal steps would spread four times as far."""

        def step(i: tf.Tensor, total: tf.Tensor) -> Any:
            return i + 1, total + tf.random.normal([20000])

        return tf.while_loop(lambda i, _: i < 16, step, (0, tf.zeros([20000])))[1]

    case("random_draws_differ_between_trips", walk, moments=True)

    def tails(seed: tf.Tensor) -> Any:
        low, high = [12.0, -np.inf, 3.0, -30.1, -1.0], [np.inf, -40.0, 3.01, -30.0, np.inf]
        samples = ops.StatelessParameterizedTruncatedNormal(
            shape=[20000, 5], seed=seed, means=0.0, stddevs=1.0, minvals=low, maxvals=high
        )
        return tf.unstack(samples, axis=1)

    case("StatelessParameterizedTruncatedNormal_far_tails", tails, seed=SEED, moments=True)

    def by_row(means: tf.Tensor) -> Any:
        limits = {"stdevs": [1.0, 3.0], "minvals": -1.0, "maxvals": [2.0, 9.0]}
        return tf.unstack(
            ops.ParameterizedTruncatedNormal(shape=[2, *SAMPLES], means=means, **limits)
        )

    case("ParameterizedTruncatedNormal_by_row", by_row, means=given([0, 5]), moments=True)


def optimizers(case: Case) -> None:
    signed, positive = variable(real(4, 3)), variable(real(4, 3, low=0.2, high=2))
    rate, decay = real(low=0.2, high=0.5), real(low=0.6, high=0.9)
    penalties = {"l1": rate, "l2": rate}
    rms = {"ms": positive, "mom": signed, "rho": decay, "momentum": decay, "epsilon": decay}
    ftrl = {"accum": positive, "linear": signed, "lr_power": given(-0.5), **penalties}
    sums = {"gradient_accumulator": signed, "gradient_squared_accumulator": positive}
    table: dict[str, dict[str, Any]] = {
        "Momentum": {"accum": signed, "momentum": decay, "use_nesterov": True},
        "KerasMomentum": {"accum": signed, "momentum": decay},
        "Adagrad": {"accum": positive},
        "AdagradV2": {"accum": positive, "epsilon": rate},
        "ProximalAdagrad": {"accum": positive, **penalties},
        "AdagradDA": {**sums, "global_step": given(2, np.int64), **penalties},
        "Adadelta": {"accum": positive, "accum_update": positive, "rho": decay, "epsilon": rate},
        "RMSProp": rms,
        "CenteredRMSProp": {**rms, "mg": variable(real(4, 3, low=-0.3, high=0.3))},
        "Ftrl": ftrl,
        "FtrlV2": {**ftrl, "l2_shrinkage": rate},
    }
    rows = {"var": signed, "grad": real(3, 3), "indices": given([2, 0, 2], np.int64)}
    for kind, operands in table.items():
        case(f"ResourceSparseApply{kind}_repeated_row", lr=rate, **rows, **operands)
    case("ResourceSparseApplyProximalGradientDescent_repeated_row", alpha=rate, **rows, **penalties)
    betas = dict.fromkeys(["beta1_power", "beta2_power", "beta1", "beta2"], decay)
    adam = {"var": signed, "m": signed, "v": positive, "lr": rate, "epsilon": rate, **betas}
    case("ResourceApplyAdamWithAmsgrad_f32", vhat=positive, grad=real(4, 3), **adam)


def variables(case: Case) -> None:
    table, cells = variable(real(4, 3)), given([[1, 2], [3, 0], [1, 2]], np.int32)
    case("ResourceGatherNd_elements", resource=table, indices=cells, dtype=tf.float32)
    for kind in ("Max", "Min"):
        case(f"ResourceScatterNd{kind}_repeats", ref=table, indices=cells, updates=real(3))

    def read_together(first: tf.Tensor, second: tf.Tensor) -> Any:
        ops.DisableCopyOnRead(resource=first)
        handles, types = [first, second], [tf.float32, tf.int32]
        return op_def_library.apply_op("_ReadVariablesOp", "read", resources=handles, dtypes=types)

    case("ReadVariablesOp_two", read_together, first=table, second=variable(whole(2, high=9)))


def in_function(x: tf.Tensor, shared_name: str) -> Any:
    @tf.function(autograph=False)
    def accumulate(x: tf.Tensor) -> Any:
        handle = ops.VarHandleOp(
            dtype=x.dtype, shape=x.shape, shared_name=shared_name, name="local"
        )
        before = ops.VarIsInitializedOp(resource=handle)
        ops.AssignVariableOp(resource=handle, value=x)
        ops.AssignAddVariableOp(resource=handle, value=x * x)
        return before, ops.ReadVariableOp(resource=handle, dtype=x.dtype)

    return accumulate(x), accumulate(-x)


def xla_ops(case: Case) -> None:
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

    case("XlaCustomCall_qr", orthogonal_factor, x=real(4, 4))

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

    case(
        "XlaDotV2_mixed_types", mixed_dots, a=whole(2, 5, high=127), b=whole(5, 3, low=-99, high=99)
    )

    def narrow_bits(state: tf.Tensor) -> Any:
        draw = partial(gen_xla_ops.XlaRngBitGenerator, initial_state=state, shape=[2, 3])
        return [
            draw(algorithm=alg, dtype=dtype) for alg in (1, 2) for dtype in (tf.uint8, tf.uint32)
        ]

    case("XlaRngBitGenerator_narrow", narrow_bits, state=whole(2, high=1 << 64, dtype=np.uint64))


def refusals(out: Writer) -> None:
    def refused(name: str, words: list[str], build: Callable[[tf.Tensor], Any]) -> None:
        traced = tf.function(build, autograph=False).get_concrete_function(tf.TensorSpec([3]))
        out.graph(name, traced.graph.as_graph_def(), [traced.outputs[-1].name], error=words)

    def host_symbol(x: tf.Tensor) -> tf.Tensor:
        return gen_xla_ops.XlaCustomCall(
            args=[x], target_name="my_symbol", backend_config="", dtype=x.dtype, shape=[3]
        )

    def module(x: tf.Tensor) -> Any:
        return gen_xla_ops.XlaCallModule(
            args=[x], version=9, module=b"", Sout=[[3]], Tout=[x.dtype]
        )

    refused("XlaCustomCall_refuses_host_symbol", ["my_symbol", "tpu_custom_call"], host_symbol)
    refused("XlaCallModule_is_refused", ["XlaCallModule", "StableHLO", "--feed"], module)
    named = partial(in_function, shared_name="kept")
    refused("VarHandleOp_named_in_function", ["local", "outside the function"], named)


def compile_time_handle(out: Writer) -> None:
    """The op has no kernel: it only marks a variable of a graph that is compiled ahead of time."""
    with tf.Graph().as_default() as graph:
        handle = ops.VarHandleOp(dtype=tf.float32, shape=[2], name="v")
        ops.ReadVariableOp(resource=handle, dtype=tf.float32, name="read")
    definition, value = graph.as_graph_def(), np.array([1.5, -2], np.float32)
    definition.node[0].op = "_XlaAotOnlyVarHandleOp"
    definition.node[0].attr.pop("allowed_devices")
    out.graph(
        "XlaAotOnlyVarHandleOp",
        definition,
        ["read:0"],
        inputs={"v": value},
        expected={"read:0": value},
    )


def write(out: Writer) -> None:
    case = partial(record, out, oracle="kernels")
    for family in (kernel_bits, distributions, optimizers, variables):
        family(case)
    case("VarHandleOp_local", partial(in_function, shared_name=ANONYMOUS), x=real(3))
    xla_ops(partial(record, out, oracle="xla"))
    refusals(out)
    compile_time_handle(out)
