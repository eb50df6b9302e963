"""Resource variables, optimizer updates and random ops.

A case is named `<Op>_<variant>`. A variant that ends in f16, bf16 or f64 has that float type.
Random values are compared one by one where the graph fixes the generator, else by moments.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_library

from cases import Writer

ops = tf.raw_ops
FLOATS = {"f16": np.float16, "bf16": tf.bfloat16.as_numpy_dtype, "f64": np.float64}
ALGORITHMS = {"philox": 1, "threefry": 2}
AUTO_SELECT = 3
SAMPLES = [201, 149]
EXACT = (0.0, 0.0)
Case = Callable[..., None]


@dataclass(frozen=True)
class Feed:
    """An operand given at run time. Every other operand is a constant or an attribute."""

    draw: Callable[[np.random.Generator], Any]
    dtype: Any = None  # None: the float type of the case
    is_variable: bool = False


def real(*shape: int, low: float = -1, high: float = 1, dtype: Any = None) -> Feed:
    return Feed(lambda rng: rng.uniform(low, high, shape), dtype)


def whole(*shape: int, low: int = 0, high: int, dtype: Any = np.int32) -> Feed:
    return Feed(lambda rng: rng.integers(low, high, shape, dtype), dtype)


def given(values: Any, dtype: Any = None) -> Feed:
    return Feed(lambda _: np.asarray(values, dtype), dtype)


def variable(feed: Feed) -> Feed:
    """The operand is the handle of a variable that starts with the value of `feed`."""
    return replace(feed, is_variable=True)


def record(
    out: Writer,
    name: str,
    build: Callable[..., Any] | None = None,
    *,
    oracle: str = "both",
    tolerance: tuple[float, float] | None = None,
    moments: bool = False,
    **operands: Any,
) -> None:
    """Records `build(**operands)`; by default `build` is the op that `name` starts with."""
    build = build or getattr(ops, name.split("_")[0])
    rng, float_type = out.rng(name), FLOATS.get(name.split("_")[-1], np.float32)
    feeds, variables = {}, {}
    for key, feed in operands.items():
        if isinstance(feed, Feed):
            value = np.asarray(feed.draw(rng)).astype(feed.dtype or float_type)
            if feed.is_variable:
                variables[key] = tf.Variable(value)
            else:
                feeds[key] = value

    def graph(*tensors: tf.Tensor) -> Any:
        handles = {key: v.handle for key, v in variables.items()}
        result = build(**{**operands, **handles, **dict(zip(feeds, tensors))})
        if isinstance(result, tf.Operation):  # An update has no output: fetch what it wrote.
            with tf.control_dependencies([result]):
                return next(iter(variables.values())).read_value()
        return result

    out.function(
        name,
        graph,
        *feeds.values(),
        variables=list(variables.values()),
        oracle=oracle,
        tolerance=tolerance,
        moments=moments,
    )


def variable_ops(case: Case) -> None:
    for variant, value in {
        "f32": real(3, 5),
        "scalar_int64": whole(low=1 << 40, high=1 << 50, dtype=np.int64),
        "bf16": real(7),
    }.items():
        for op in ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"):
            case(f"{op}_{variant}", resource=variable(value), value=value)
    flags = Feed(lambda rng: rng.random(9) < 0.5, np.bool_)
    case("AssignVariableOp_bool", resource=variable(flags), value=flags, validate_shape=True)
    waves = Feed(lambda rng: np.exp(1j * rng.uniform(0, 6, 5)), np.complex64)
    case("AssignAddVariableOp_complex64", resource=variable(waves), value=waves)
    case("ReadVariableOp_f64", resource=variable(real(2, 3)), dtype=tf.float64)
    case("ReadVariableOp_empty", resource=variable(real(0, 3)), dtype=tf.float32)
    case("VarIsInitializedOp_fed", resource=variable(real(3)))
    case("VariableShape_int32", input=variable(real(2, 1, 5)))
    case("VariableShape_scalar_int64", input=variable(real()), out_type=tf.int64)

    for variant, begin, end, strides, shape, masks in [
        ("block", [1, 0, 2], [3, 4, 5], [1, 1, 1], (2, 4, 3), {}),
        ("reversed", [-2, 3], [0, 0], [-1, -1], (3, 3, 6), {"end_mask": 1}),
        (
            "shrink_ellipsis",
            [0, -2],
            [0, -1],
            [1, 1],
            (4, 5),
            {"ellipsis_mask": 1, "shrink_axis_mask": 2},
        ),
        ("new_axis", [0, 3], [0, 2], [1, 1], (1, 2, 5, 6), {"new_axis_mask": 1, "begin_mask": 2}),
    ]:
        case(
            f"ResourceStridedSliceAssign_{variant}",
            ref=variable(real(4, 5, 6)),
            begin=begin,
            end=end,
            strides=strides,
            value=real(*shape),
            **masks,
        )

    halves = {"num_splits": [2, 1], "paddings": [1, 0]}
    case(
        "ReadVariableXlaSplitND_padded",
        resource=variable(real(5, 3)),
        T=tf.float32,
        N=2,
        oracle="xla",
        **halves,
    )

    def concat(resource: tf.Tensor, top: tf.Tensor, bottom: tf.Tensor) -> tf.Operation:
        return ops.AssignVariableXlaConcatND(
            resource=resource, inputs=[top, bottom], num_concats=[2, 1], paddings=[1, 0]
        )

    case(
        "AssignVariableXlaConcatND_padded",
        concat,
        resource=variable(real(5, 3)),
        top=real(3, 3),
        bottom=real(3, 3),
        oracle="xla",
    )


def gathers_and_scatters(case: Case) -> None:
    for variant, indices, batch_dims in [
        ("vector", whole(7, high=5), 0),
        ("scalar", whole(high=5), 0),
        ("matrix_int64", whole(2, 3, high=5, dtype=np.int64), 0),
        ("empty", whole(0, high=5), 0),
        ("batch_dims", whole(5, 2, high=4), 1),
        ("two_batch_dims", whole(5, 4, 2, high=3), 2),
    ]:
        case(
            f"ResourceGather_{variant}",
            resource=variable(real(5, 4, 3)),
            indices=indices,
            dtype=tf.float32,
            batch_dims=batch_dims,
        )

    def distinct(*shape: int) -> Feed:
        return Feed(lambda rng: rng.permutation(6)[: np.prod(shape)].reshape(shape), np.int32)

    for kind in ("Add", "Sub", "Mul", "Div", "Min", "Max", "Update"):
        op, table = f"ResourceScatter{kind}", variable(real(6, 3, high=3))
        # Which of two updates to one row wins is not defined; the other kinds accumulate.
        rows = distinct(4) if kind == "Update" else whole(9, high=5)
        updates = real(4 if kind == "Update" else 9, 3, low=0.5, high=2)
        case(f"{op}_rows", resource=table, indices=rows, updates=updates)
        if kind in ("Sub", "Div", "Update"):
            case(
                f"{op}_scalar_update_f64",
                resource=table,
                indices=distinct(3),
                updates=real(low=0.5, high=2),
            )
        case(
            f"{op}_matrix_indices_int32",
            resource=variable(whole(6, 3, low=-50, high=50)),
            indices=replace(distinct(2, 2), dtype=np.int64),
            updates=whole(2, 2, 3, low=2, high=9),
        )
    case(
        "ResourceScatterAdd_scalar_index_f16",
        resource=variable(real(6, 3)),
        indices=whole(high=6),
        updates=real(3),
    )

    cells = Feed(lambda rng: np.stack(np.divmod(rng.permutation(12)[:6], 3), -1), np.int32)
    for kind in ("Add", "Sub", "Update"):
        op = f"ResourceScatterNd{kind}"
        case(f"{op}_elements", ref=variable(real(4, 3)), indices=cells, updates=real(6))
        rows = distinct(2, 2, 1) if kind == "Update" else whole(2, 2, 1, high=3, dtype=np.int64)
        case(f"{op}_slices", ref=variable(real(6, 2, 3)), indices=rows, updates=real(2, 2, 2, 3))


def optimizers(case: Case) -> None:
    signed, positive = variable(real(5, 7)), variable(real(5, 7, low=0.2, high=2))
    rate, decay, small = real(low=0.2, high=0.5), real(low=0.6, high=0.9), real(low=0.05, high=0.2)
    sparsity = {"l1": real(low=0.4, high=0.6), "l2": small}
    adam = {
        "m": signed,
        "v": positive,
        "beta1_power": rate,
        "lr": rate,
        "beta1": decay,
        "beta2": decay,
        "epsilon": small,
    }
    rms = {
        "ms": positive,
        "mom": signed,
        "lr": rate,
        "rho": decay,
        "momentum": decay,
        "epsilon": small,
    }
    ftrl = {"accum": positive, "linear": signed, "lr": rate, "lr_power": given(-0.5), **sparsity}
    momentum = {"accum": signed, "lr": rate, "momentum": decay}
    sign = {"m": signed, "lr": rate, "sign_decay": decay, "beta": decay}
    nesterov = {"nesterov": {"use_nesterov": True}}
    frozen = {"frozen_slots": {"update_slots": False}}
    no_l1 = {"no_l1": {"l1": given(0)}}
    scaled = {"power": {"lr_power": given(-0.3)}, "linear_by_lr": {"multiply_linear_by_lr": True}}
    table: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
        "GradientDescent": ({"alpha": rate}, {}),
        "ProximalGradientDescent": ({"alpha": rate, **sparsity}, no_l1),
        "Momentum": (momentum, nesterov),
        "KerasMomentum": (momentum, nesterov),
        "Adagrad": ({"accum": positive, "lr": rate}, frozen),
        "AdagradV2": ({"accum": positive, "lr": rate, "epsilon": small}, frozen),
        "ProximalAdagrad": ({"accum": positive, "lr": rate, **sparsity}, no_l1),
        "AdagradDA": (
            {
                "gradient_accumulator": signed,
                "gradient_squared_accumulator": positive,
                "lr": rate,
                "global_step": given(2, np.int64),
                **sparsity,
            },
            no_l1,
        ),
        "Adadelta": (
            {
                "accum": positive,
                "accum_update": positive,
                "lr": rate,
                "rho": decay,
                "epsilon": small,
            },
            {},
        ),
        "Adam": ({**adam, "beta2_power": decay}, nesterov),
        "AdaMax": (adam, {}),
        "RMSProp": (rms, {}),
        "CenteredRMSProp": ({**rms, "mg": variable(real(5, 7, low=-0.3, high=0.3))}, {}),
        "Ftrl": (ftrl, scaled),
        "FtrlV2": ({**ftrl, "l2_shrinkage": small}, scaled),
        "AddSign": ({**sign, "alpha": decay}, {}),
        "PowerSign": ({**sign, "logbase": decay}, {}),
    }
    # Some gradients are zero, as the sign rules and the shrinkage treat zero apart.
    gradient = Feed(lambda rng: rng.uniform(-1, 1, (5, 7)) * (rng.random((5, 7)) < 0.85))
    other_types = {
        "GradientDescent": "bf16",
        "Momentum": "f16",
        "Adam": "bf16",
        "RMSProp": "f16",
        "AdagradDA": "f64",
        "Ftrl": "f64",
        "PowerSign": "f64",
    }
    for kind, (operands, extras) in table.items():
        step = {"var": signed, "delta" if kind.endswith("Descent") else "grad": gradient}
        variants = {"f32": {}, **extras}
        if kind in other_types:
            variants[other_types[kind]] = {"use_locking": True}
        for variant, changes in variants.items():
            case(f"ResourceApply{kind}_{variant}", **{**step, **operands, **changes})


def keyed_random(case: Case) -> None:
    """With an explicit key, counter and algorithm, XLA's generators fix every bit."""
    words = partial(whole, high=1 << 64, dtype=np.uint64)
    for algorithm, alg in ALGORITHMS.items():
        draw = partial(case, key=words(1), counter=words(2), alg=alg, shape=[3, 7], oracle="xla")
        for dtype in (tf.float32, tf.float64, tf.float16, tf.bfloat16):
            draw(f"StatelessRandomUniformV2_{algorithm}_{dtype.name}", dtype=dtype, tolerance=EXACT)
        draw(
            f"StatelessRandomUniformV2_{algorithm}_scalar",
            shape=tf.zeros([0], tf.int32),
            tolerance=EXACT,
        )
        for dtype in (tf.uint32, tf.int64):
            draw(f"StatelessRandomUniformFullIntV2_{algorithm}_{dtype.name}", dtype=dtype)
        for dtype, high in ((np.int32, 1000), (np.int64, 1 << 40)):
            draw(
                f"StatelessRandomUniformIntV2_{algorithm}_{dtype.__name__}",
                minval=given(-17, dtype),
                maxval=given(high, dtype),
            )
        draw(f"StatelessRandomNormalV2_{algorithm}")
        draw(f"StatelessTruncatedNormalV2_{algorithm}")
    case(
        "StatelessRandomUniformFullIntV2_philox_counter_carry",
        shape=[19],
        key=words(1),
        counter=given([(1 << 64) - 2, 5], np.uint64),
        alg=ALGORITHMS["philox"],
        dtype=tf.uint32,
    )


def described(op: str, low: float = -np.inf, high: float = np.inf) -> Callable[..., Any]:
    """Outputs whose moments also show the range, the tails and correlation of neighbours."""

    def build(**operands: Any) -> Any:
        sample = getattr(ops, op)(**operands)
        values = tf.cast(sample, tf.float32)
        inside = tf.reduce_all((low <= values) & (values <= high))
        spread = tf.abs(values - tf.reduce_mean(values))
        return sample, inside, spread, values[1:] - values[:-1], values[:, 1:] - values[:, :-1]

    return build


def distributions(case: Case) -> None:
    def sample(name: str, *bounds: float, **operands: Any) -> None:
        case(name, described(name.split("_")[0], *bounds), moments=True, **operands)

    seed = whole(2, high=1 << 30)
    ranges = {"minval": given(-3, np.int32), "maxval": given(4, np.int32)}
    for plain, stateless, bounds in [
        ("RandomUniform", "StatelessRandomUniform", (0, 1)),
        ("RandomStandardNormal", "StatelessRandomNormal", (-7, 7)),
        ("TruncatedNormal", "StatelessTruncatedNormal", (-2, 2)),
    ]:
        sample(f"{plain}_f32", *bounds, shape=SAMPLES, dtype=tf.float32)
        sample(f"{plain}_seeded_f64", *bounds, shape=SAMPLES, dtype=tf.float64, seed=3, seed2=4)
        sample(f"{stateless}_f32", *bounds, shape=SAMPLES, seed=seed)
        sample(
            f"{stateless}V2_auto_select",
            *bounds,
            shape=SAMPLES,
            alg=AUTO_SELECT,
            key=whole(1, high=1 << 60, dtype=np.uint64),
            counter=given([0, 0], np.uint64),
        )
    sample("RandomUniform_bf16", 0, 1, shape=SAMPLES, dtype=tf.bfloat16)
    # Rounding a wider sample to a narrow type would reach 1, which the range excludes.
    sample("StatelessRandomUniform_bf16", 0, 0.999, shape=SAMPLES, dtype=tf.bfloat16, seed=seed)
    sample("RandomStandardNormal_f16", -7, 7, shape=SAMPLES, dtype=tf.float16)
    sample("RandomUniformInt_int32", -3, 3, shape=SAMPLES, **ranges)
    sample(
        "RandomUniformInt_int64",
        0,
        1 << 40,
        shape=SAMPLES,
        minval=given(0, np.int64),
        maxval=given(1 << 40, np.int64),
    )
    sample("StatelessRandomUniformInt_int32", -3, 3, shape=SAMPLES, seed=seed, **ranges)
    sample("StatelessRandomUniformFullInt_int32", shape=SAMPLES, seed=seed, dtype=tf.int32)

    for variant, low, high in (("around_mean", -1.0, 4.0), ("tail", 4.0, 7.0)):
        limits = {"means": given(0.5), "minvals": given(low), "maxvals": given(high)}
        sample(
            f"ParameterizedTruncatedNormal_{variant}",
            low,
            high,
            shape=SAMPLES,
            stdevs=given(2.0),
            **limits,
        )
        sample(
            f"StatelessParameterizedTruncatedNormal_{variant}",
            low,
            high,
            shape=SAMPLES,
            seed=seed,
            stddevs=given(2.0),
            **limits,
        )

    def by_row(op: str, **operands: Any) -> list[tf.Tensor]:
        return tf.unstack(getattr(ops, op)(num_samples=20001, **operands))

    logits = given([[2, 0, -1, 1, 0], [-np.inf, 101, -np.inf, 100, 102], [-np.inf] * 4 + [0]])
    for name, operands in {
        "Multinomial_int64": {},
        "Multinomial_int32_f16": {"output_dtype": tf.int32},
        "StatelessMultinomial_int64": {"seed": seed},
    }.items():
        case(name, partial(by_row, name.split("_")[0]), logits=logits, moments=True, **operands)

    # The key dwarfs the counter, so any way of advancing the counter meets the moments.
    state = variable(Feed(lambda rng: [7, 0, rng.integers(1 << 50, 1 << 60)], np.int64))
    generator = {"resource": state, "algorithm": np.int64(ALGORITHMS["philox"]), "shape": SAMPLES}
    sample("StatefulUniform_philox", 0, 1, **generator)
    sample("StatefulStandardNormalV2_philox", -7, 7, **generator)
    sample("StatefulTruncatedNormal_philox", -2, 2, **generator)
    sample("StatefulUniformInt_philox", -3, 3, **generator, **ranges)
    sample("StatefulUniformFullInt_philox", dtype=tf.uint32, **generator)

    def difference(op: str, **operands: Any) -> tf.Tensor:
        return getattr(ops, op)(**operands) - getattr(ops, op)(**operands)

    for op, operands in {
        "RandomUniform": {"shape": SAMPLES, "dtype": tf.float32},
        "RandomStandardNormal": {"shape": SAMPLES, "dtype": tf.float32},
        "StatefulUniform": generator,
    }.items():
        case(f"{op}_two_draws_differ", partial(difference, op), moments=True, **operands)

    def reseeded(seed: tf.Tensor) -> Any:
        first, again, *others = (
            ops.StatelessRandomUniform(shape=SAMPLES, seed=seed + step)
            for step in ([0, 0], [0, 0], [1, 0], [0, 1])
        )
        return [first - other for other in (again, *others)]

    def derived(op: str, seed: tf.Tensor) -> Any:
        key, counter, *alg = getattr(ops, op)(seed=seed)
        other_key, other_counter, *_ = getattr(ops, op)(seed=seed + [0, 1])
        draw = partial(
            ops.StatelessRandomNormalV2,
            shape=SAMPLES,
            alg=alg[0] if alg else ops.StatelessRandomGetAlg(),
        )
        first = draw(key=key, counter=counter)
        return first, first - draw(key=other_key, counter=other_counter)

    case("StatelessRandomUniform_both_seed_words_count", reseeded, seed=seed, moments=True)
    for op in ("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg"):
        case(f"{op}_feeds_sampler", partial(derived, op), seed=seed, moments=True)


def other_random(case: Case) -> None:
    def displacement() -> tf.Tensor:
        return tf.abs(ops.RandomShuffle(value=tf.range(20001)) - tf.range(20001))

    def reordered(x: tf.Tensor) -> tf.Tensor:
        shuffled = ops.RandomShuffle(value=x)
        return tf.gather(shuffled, tf.argsort(tf.reshape(shuffled, [x.shape[0], -1])[:, 0]))

    case("RandomShuffle_moves_elements", displacement, moments=True)
    case("RandomShuffle_keeps_elements", reordered, x=whole(33, high=20))
    case("RandomShuffle_keeps_rows", reordered, x=real(9, 2, 3))
    case(
        "RandomGammaGrad_f32", alpha=real(3, 7, low=0.2, high=6), sample=real(3, 7, low=0.1, high=8)
    )

    state = variable(whole(3, high=1 << 60, dtype=np.int64))
    philox, delta = ALGORITHMS["philox"], whole(low=1, high=1000, dtype=np.uint64)
    case("RngReadAndSkip_philox", resource=state, alg=philox, delta=delta)
    case(
        "RngReadAndSkip_counter_carry",
        resource=variable(given([-5, 7, 9], np.int64)),
        alg=philox,
        delta=delta,
    )
    case(
        "RngReadAndSkip_threefry",
        resource=variable(whole(2, high=1 << 60, dtype=np.int64)),
        alg=ALGORITHMS["threefry"],
        delta=delta,
        oracle="xla",
    )
    case(
        "RngSkip_philox",
        resource=state,
        algorithm=np.int64(philox),
        delta=replace(delta, dtype=np.int64),
    )

    def rounded(x: tf.Tensor, **generator: Any) -> tf.Tensor:
        return op_def_library.apply_op(
            "StochasticCastToInt", input=tf.fill(SAMPLES, x), alg=philox, Tout=tf.int32, **generator
        )

    case(
        "StochasticCastToInt_fraction",
        rounded,
        x=given(-2.3),
        key=given([5], np.uint64),
        counter=given([1, 2], np.uint64),
        moments=True,
    )


def write(out: Writer) -> None:
    for family in (
        variable_ops,
        gathers_and_scatters,
        optimizers,
        keyed_random,
        distributions,
        other_random,
    ):
        family(partial(record, out))
