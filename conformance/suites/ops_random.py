"""Random ops: compared one by one where the graph fixes the generator, else by moments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_library

from cases import Writer
from suites._operands import Case, Feed, given, ops, real, record, variable, whole

ALGORITHMS = {"philox": 1, "threefry": 2}
AUTO_SELECT = 3
SAMPLES = [201, 149]
EXACT = (0.0, 0.0)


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
    for family in (keyed_random, distributions, other_random):
        family(partial(record, out))
