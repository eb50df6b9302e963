"""JAX programs, in each form that reaches a compiler. The values are JAX's own, on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from jax import lax
from jax.experimental import jax2tf
from jax.scipy import special
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from cases import Writer

Function = Callable[..., Any]
BOTH = ("cpu", "tpu")


def record(out: Writer, name: str, data: bytes, arrays: Any, results: Any, **checks: Any) -> None:
    (out.path(name) / "model").write_bytes(data)
    inputs = {f"arg{i}": array for i, array in enumerate(arrays)}
    expected = {f"result{i}": np.asarray(r) for i, r in enumerate(jax.tree.leaves(results))}
    out.add(name, model="model", inputs=inputs, expected=expected, **checks)


def exported(fn: Function, specs: Sequence[Any], platforms: Sequence[str] = ("tpu",)) -> bytes:
    return bytes(jax.export.export(jax.jit(fn), platforms=platforms)(*specs).serialize())


def both_forms(out: Writer, name: str, fn: Function, *arrays: Any, **checks: Any) -> None:
    """Text keeps `chlo` ops, which an export has expanded."""
    jitted = jax.jit(fn)
    text = jitted.trace(*arrays).lower(lowering_platforms=("tpu",)).as_text(debug_info=True)
    record(out, f"{name}_text", text.encode(), arrays, jitted(*arrays), **checks)
    record(out, f"{name}_export", exported(fn, arrays), arrays, jitted(*arrays), **checks)


def functions(out: Writer) -> None:
    rng = out.rng("functions")
    x, y = rng.standard_normal((2, 4, 6), np.float32)
    unit, picks = rng.uniform(0.1, 0.9, (4, 6)).astype("f4"), rng.integers(0, 6, (4, 2), np.int32)
    square = rng.standard_normal((2, 4, 4), np.float32) + 3 * np.eye(4, dtype="f4")[::-1]
    case = partial(both_forms, out)

    of_one = lax.acos, lax.asin, lax.atan, lax.atanh, lax.asinh, lax.cosh, lax.sinh, lax.cbrt
    specials = lax.erf, lax.erfc, lax.erf_inv, lax.lgamma, lax.digamma, lax.bessel_i1e
    case("special", lambda u: [f(u) for f in (*of_one, *specials)], unit)
    case("special_of_two", lambda u: (special.zeta(2 + u, u), lax.nextafter(u, -u)), unit)
    case("ordering", lambda x: (lax.top_k(x, 2), x.argsort(0), x.argmax(1), lax.cummax(x, 1)), x)
    case("approximate", lambda x: lax.approx_max_k(x, 2), x)
    case("batched_gather", jax.vmap(lambda x, at: (x[at], x.at[at].add(1.0))), x, picks)
    case("fourier", lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x) * 2j), x)
    case("solve", lambda a: (jnp.linalg.solve(a, a.mT), lax.linalg.lu(a[:, :3])), square)
    case("factor", lambda a: (jnp.linalg.cholesky(a @ a.mT), jnp.linalg.eigvalsh(a @ a.mT)), square)
    case("random", lambda x: x + jax.random.normal(jax.random.key(3), x.shape), x)
    small = jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.int4
    case("small_types", lambda x: [(2 * x).astype(t).astype("f4") for t in small], x)
    # JAX's CPU compiler may skip the rounding that the algorithm asks for, so it gets it done.
    rounding = partial(lax.dot, precision="BF16_BF16_F32")
    rounded = (each.astype(jnp.bfloat16).astype("f4") for each in (x, y.T))
    record(out, "algorithm", exported(rounding, (x, y.T)), (x, y.T), rounding(*rounded))
    groups = np.array([1, 0, 2], np.int32)
    case("ragged", lax.ragged_dot, x, rng.standard_normal((3, 6, 2), np.float32), groups)

    def control(x: Any, picks: Any) -> Any:
        def step(total: Any, row: Any) -> Any:
            return lax.cond(row[0] > 0, jnp.add, jnp.subtract, total, row), total.sum()

        return lax.scan(step, x[0], x), lax.switch(picks[0, 0], [jnp.sin, jnp.cos, jnp.abs], x)

    def pooled(images: Any, kernel: Any) -> Any:
        features = lax.conv(images, kernel, (1, 2), "SAME")
        return lax.reduce_window(features, -np.inf, lax.max, (1, 1, 2, 2), (1,) * 4, "SAME").sum()

    case("control", control, x, picks)
    images, kernel = (rng.standard_normal(s, np.float32) for s in ((2, 3, 5, 6), (4, 3, 2, 3)))
    case("convolution_gradient", jax.grad(pooled, (0, 1)), images, kernel)


def open_sizes(out: Writer) -> None:
    def apply(x: Any, at: Any) -> Any:
        rows = x.shape[0]
        window = lax.dynamic_slice(x, (at, 0), (rows // 2, 3))
        padded = jnp.pad(x, ((rows, 1), (0, 0))).reshape(-1)[::2] + jnp.arange(3 * (2 * rows + 1))
        bits = lax.rng_bit_generator(jnp.ones(4, "u4"), (rows,), algorithm=lax.RandomAlgorithm(1))
        looped = lax.fori_loop(0, rows, lambda i, total: total + jnp.ones(rows) * i, x[:, 0])
        ranked = lax.top_k(x.T, rows // 2), lax.approx_max_k(x.T, rows // 2)
        return window, padded, bits, looped, ranked, x.cumsum(0), x[jnp.arange(rows)[::-1]]

    x, at = out.rng("open").standard_normal((6, 6), np.float32), np.int32(2)
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2*b, 6"), x.dtype)
    data = exported(apply, (spec, at), BOTH)
    record(out, "open_sizes", data, (x, at), jax.jit(apply)(x, at))
    record(out, "open_sizes_must_divide", data, (x[:5], at), (), error=["remainder 1", "2*b"])


def platforms(out: Writer) -> None:
    x = np.eye(3, dtype="f4")

    def which(x: Any) -> Any:
        return lax.platform_dependent(x, cpu=lambda x: x + 1, tpu=lambda x: x + 2)

    record(out, "run_picks_the_cpu", exported(which, [x], ("tpu", "cpu")), [x], x + 1)
    words = ["lapack_spotrf", "tpu", "jax_programs.py"]
    data = exported(lambda x: jnp.linalg.cholesky(x), [x], ["cpu"])
    record(out, "lapack_on_a_tpu", data, [x], (), error=words, target="v5e:1x1")
    data = exported(jnp.linalg.cholesky, [x], BOTH)
    record(out, "lapack_beside_a_tpu_form", data, [x], x)


def shardings(out: Writer, spelling: str) -> None:
    mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("a", "b"))
    x = out.rng("shardings").standard_normal((8, 8), np.float32)

    def automatic(x: Any) -> Any:
        return lax.with_sharding_constraint(x @ x.T, NamedSharding(mesh, P(("b", "a")))).sum(1)

    @jax.shard_map(mesh=mesh, in_specs=P("a", "b"), out_specs=P("b", "a"), check_vma=False)
    def collectives(x: Any) -> Any:
        total = lax.fori_loop(0, 3, lambda i, own: own + i * lax.psum(x, "a"), jnp.zeros_like(x))
        return (
            total * lax.axis_index("b"),
            lax.all_gather(x, "b", axis=1, tiled=True),
            lax.psum_scatter(x, "a", tiled=True),
            lax.all_to_all(x, "a", 0, 1, tiled=True),
            lax.ppermute(x, "b", [(0, 1)]),
            lax.pmax(jnp.arange(4.0).reshape(2, 2) + lax.axis_index("a"), "a"),
        )

    @jax.shard_map(mesh=mesh, in_specs=P("b"), out_specs=P(), axis_names={"b"})
    def partly_manual(x: Any) -> Any:
        return lax.psum(jnp.tanh(x), "b")

    for fn in (automatic, collectives, partly_manual):
        jitted = jax.jit(fn, in_shardings=NamedSharding(mesh, P(None, "a")))
        data = bytes(jax.export.export(jitted, platforms=("tpu",))(x).serialize())
        checks = {"target": "v5e:2x2", "clusters": [{"num_cores_per_replica": 4}]}
        record(out, f"{spelling}_{fn.__name__}", data, [x], jitted(x), **checks)

    converted = jax2tf.convert(jitted, native_serialization_platforms=["tpu"], with_gradient=False)
    spec = tf.TensorSpec(x.shape, name="x")
    graph = tf.function(converted, autograph=False).get_concrete_function(spec).graph
    expected = {graph.outputs[0].name: np.asarray(jitted(x))}
    case = {"inputs": {"x": x}, "expected": expected, **checks}
    out.graph(f"{spelling}_in_a_graph", graph.as_graph_def(), list(expected), **case)


def in_graphs(out: Writer) -> None:
    # Some of these become fixtures, which must not hold this file's path.
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    x = out.rng("graphs").standard_normal((3, 4), np.float32)
    layer = jax2tf.convert(
        lambda x: jnp.tanh(x - x.mean(0)),
        polymorphic_shapes=["b, _"],
        native_serialization_platforms=BOTH,
    )

    def looped(x: Any) -> Any:
        def step(i: Any, x: Any) -> Any:
            return i + 1, tf.ensure_shape(layer(x), x.shape)

        return tf.while_loop(lambda i, _: i < 3, step, (0, x))[1]

    def gradient(x: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(layer(x) ** 2)
        return tape.gradient(loss, x)

    def calls_back(x: Any) -> Any:
        softsign = partial(jax2tf.call_tf, tf.nn.softsign, call_tf_graph=True)
        first, second = (softsign(ordered=flag, output_shape_dtype=x) for flag in (False, True))
        return lax.fori_loop(0, 2, lambda _, x: second(x + 1), first(x))

    def converted_anew(x: Any) -> Any:
        jax.clear_caches()  # A lowering that JAX has kept lists no function.
        return jax2tf.convert(calls_back)(x)

    out.function("XlaCallModule_open_batch", layer, x, oracle="xla")
    out.function("XlaCallModule_in_a_loop", looped, x, oracle="xla")
    out.function("XlaCallModule_gradient", gradient, x, oracle="xla")
    out.function("XlaCallModule_calls_back", converted_anew, x, oracle="xla")


def write(out: Writer) -> None:
    jax.config.update("jax_num_cpu_devices", 4)
    for family in (functions, open_sizes, platforms, in_graphs):
        family(out)
    for spelling in ("shardy", "gspmd"):
        jax.config.update("jax_use_shardy_partitioner", spelling == "shardy")
        shardings(out, spelling)
