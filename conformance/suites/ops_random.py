"""Random ops: compared one by one where the graph fixes the generator, else by moments."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_library

from cases import Writer
from suites._feeds import fp, i32, i64, u64, variable
from suites._one_op import EXACT, Case, ops, record, regressions

ALGORITHMS = {"philox": 1, "threefry": 2}
AUTO_SELECT = 3
SAMPLES = [201, 149]
FLOATS = (tf.float32, tf.float64, tf.float16, tf.bfloat16)
SEED = i32.wide("2")
KEY = {"key": u64.wide("1"), "counter": u64.of([(1 << 64) - 300, 5])}


def each(op: str, dtypes: Any, shape: Any = (3, 7)) -> Callable[..., Any]:
    return lambda **rest: [getattr(ops, op)(shape=shape, dtype=dtype, **rest) for dtype in dtypes]


def keyed_random(case: Case) -> None:
    """With an explicit key, counter and algorithm, XLA's generators fix every bit."""
    for algorithm, alg in ALGORITHMS.items():
        draw = partial(
            case, key=u64.wide("1"), counter=u64.wide("2"), alg=alg, shape=[3, 7], oracle="xla"
        )
        for dtype in (tf.float32, tf.float64, tf.float16, tf.bfloat16):
            draw(f"StatelessRandomUniformV2_{algorithm}_{dtype.name}", dtype=dtype, tolerance=EXACT)
        draw(
            f"StatelessRandomUniformV2_{algorithm}_scalar",
            shape=tf.zeros([0], tf.int32),
            tolerance=EXACT,
        )
        for dtype in (tf.uint32, tf.int64):
            draw(f"StatelessRandomUniformFullIntV2_{algorithm}_{dtype.name}", dtype=dtype)
        for t, high in ((i32, 1000), (i64, 1 << 40)):
            draw(
                f"StatelessRandomUniformIntV2_{algorithm}_{t.tf.name}",
                minval=t.of(-17),
                maxval=t.of(high),
            )
        draw(f"StatelessRandomNormalV2_{algorithm}")
        draw(f"StatelessTruncatedNormalV2_{algorithm}")
    case(
        "StatelessRandomUniformFullIntV2_philox_counter_carry",
        shape=[19],
        key=u64.wide("1"),
        counter=u64.of([(1 << 64) - 2, 5]),
        alg=ALGORITHMS["philox"],
        dtype=tf.uint32,
    )


def kernel_bits(case: Case) -> None:
    """Holds the stateless ops to the bits of TensorFlow's kernels."""
    for name, tolerance in [("RandomUniform", EXACT), ("RandomNormal", None)]:
        op = f"Stateless{name}"
        case(f"{op}_bits", each(op, FLOATS), seed=SEED, tolerance=tolerance)
        case(f"{op}V2_bits", each(f"{op}V2", FLOATS), alg=AUTO_SELECT, tolerance=tolerance, **KEY)
    truncated = "StatelessTruncatedNormal"
    case(f"{truncated}_bits", each(truncated, FLOATS, [151]), seed=SEED)
    case(f"{truncated}V2_bits", alg=AUTO_SELECT, shape=[9, 7], **KEY)
    wide_seed = i64.wide("2")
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

    case("stateless_python_api", python_api, x=fp("46"), seed=SEED)
    case("StatelessShuffle_rows", value=fp([13, 2]), alg=AUTO_SELECT, **KEY)

    def from_generator(resource: tf.Tensor) -> Any:
        state = {"resource": resource, "algorithm": np.int64(1), "shape": [7]}
        return (
            ops.StatefulUniform(**state),
            ops.StatefulStandardNormalV2(**state, dtype=tf.float64),
            ops.StatefulTruncatedNormal(**state),
            ops.StatefulUniformInt(**state, minval=np.int64(-5), maxval=np.int64(9)),
            ops.StatefulUniformFullInt(**state),
        )

    case("generator_draws", from_generator, resource=variable(i64.of([-3000, -1, 77])))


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

    seed = i32("2", 0, 1 << 30)
    ranges = {"minval": i32.of(-3), "maxval": i32.of(4)}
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
            key=u64("1", 0, 1 << 60),
            counter=u64.of([0, 0]),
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
        minval=i64.of(0),
        maxval=i64.of(1 << 40),
    )
    sample("StatelessRandomUniformInt_int32", -3, 3, shape=SAMPLES, seed=seed, **ranges)
    sample("StatelessRandomUniformFullInt_int32", shape=SAMPLES, seed=seed, dtype=tf.int32)

    for variant, low, high in (("around_mean", -1.0, 4.0), ("tail", 4.0, 7.0)):
        limits = {"means": fp.of(0.5), "minvals": fp.of(low), "maxvals": fp.of(high)}
        sample(
            f"ParameterizedTruncatedNormal_{variant}",
            low,
            high,
            shape=SAMPLES,
            stdevs=fp.of(2.0),
            **limits,
        )
        sample(
            f"StatelessParameterizedTruncatedNormal_{variant}",
            low,
            high,
            shape=SAMPLES,
            seed=seed,
            stddevs=fp.of(2.0),
            **limits,
        )

    def by_row(op: str, **operands: Any) -> list[tf.Tensor]:
        return tf.unstack(getattr(ops, op)(num_samples=20001, **operands))

    logits = fp.of([[2, 0, -1, 1, 0], [-np.inf, 101, -np.inf, 100, 102], [-np.inf] * 4 + [0]])
    for name, operands in {
        "Multinomial_int64": {},
        "Multinomial_int32_f16": {"output_dtype": tf.int32},
        "StatelessMultinomial_int64": {"seed": seed},
    }.items():
        case(name, partial(by_row, name.split("_")[0]), logits=logits, moments=True, **operands)

    # The key dwarfs the counter, so any way of advancing the counter meets the moments.
    state = variable(i64.drawn(lambda rng: [7, 0, rng.integers(1 << 50, 1 << 60)]))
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


def distribution_corners(case: Case) -> None:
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

    case("ParameterizedTruncatedNormal_by_row", by_row, means=fp.of([0, 5]), moments=True)


def other_random(case: Case) -> None:
    def displacement() -> tf.Tensor:
        return tf.abs(ops.RandomShuffle(value=tf.range(20001)) - tf.range(20001))

    def reordered(x: tf.Tensor) -> tf.Tensor:
        shuffled = ops.RandomShuffle(value=x)
        return tf.gather(shuffled, tf.argsort(tf.reshape(shuffled, [x.shape[0], -1])[:, 0]))

    case("RandomShuffle_moves_elements", displacement, moments=True)
    case("RandomShuffle_keeps_elements", reordered, x=i32([33], 0, 19))
    case("RandomShuffle_keeps_rows", reordered, x=fp("923"))
    case("RandomGammaGrad_f32", alpha=fp("37", 0.2, 6), sample=fp("37", 0.1, 8))

    state = variable(i64("3", 0, 1 << 60))
    philox, delta = ALGORITHMS["philox"], u64("", 1, 999)
    case("RngReadAndSkip_philox", resource=state, alg=philox, delta=delta)
    case(
        "RngReadAndSkip_counter_carry",
        resource=variable(i64.of([-5, 7, 9])),
        alg=philox,
        delta=delta,
    )
    case(
        "RngReadAndSkip_threefry",
        resource=variable(i64("2", 0, 1 << 60)),
        alg=ALGORITHMS["threefry"],
        delta=delta,
        oracle="xla",
    )
    case("RngSkip_philox", resource=state, algorithm=np.int64(philox), delta=delta.map(i64.const))

    def rounded(x: tf.Tensor, **generator: Any) -> tf.Tensor:
        return op_def_library.apply_op(
            "StochasticCastToInt", input=tf.fill(SAMPLES, x), alg=philox, Tout=tf.int32, **generator
        )

    case(
        "StochasticCastToInt_fraction",
        rounded,
        x=fp.of(-2.3),
        key=u64.of([5]),
        counter=u64.of([1, 2]),
        moments=True,
    )


def write(out: Writer) -> None:
    for family in (keyed_random, distributions, other_random):
        family(partial(record, out))
    for family in (kernel_bits, distribution_corners):
        family(regressions(out))
