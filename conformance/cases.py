"""Writes conformance cases: a model, its inputs, and what TensorFlow makes of them.

A suite is a module with `def write(out: Writer) -> None`. A case is a folder:

    case.json     what to run and how to judge it (see `Writer.add`)
    inputs.npz    one array per feed or variable, keyed by node name
    expected.npz  one array per fetch ("node:0") and per updated variable (node name)
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

Arrays = Mapping[str, Any]

# (rtol, atol) by dtype name. Integers and booleans must match exactly.
TOLERANCES = {
    "float64": (1e-7, 1e-9),
    "complex128": (1e-7, 1e-9),
    "float32": (1e-4, 1e-5),
    "complex64": (1e-4, 1e-5),
    "float16": (1e-2, 1e-2),
    "bfloat16": (4e-2, 4e-2),
}


def ops_in(graph: tf.compat.v1.GraphDef) -> list[str]:
    """Op types in a graph and its function library."""
    functions = {f.signature.name for f in graph.library.function}
    nodes = [*graph.node, *(n for f in graph.library.function for n in f.node_def)]
    return sorted({n.op for n in nodes} - functions)


class Writer:
    def __init__(self, folder: Path, seed: int) -> None:
        self.folder = folder
        self.seed = seed

    def rng(self, name: str) -> np.random.Generator:
        """A generator that depends only on the seed and `name`."""
        return np.random.default_rng([self.seed, zlib.crc32(name.encode())])

    def path(self, name: str) -> Path:
        """The folder of case `name`, for suites that write their own model files."""
        path = self.folder / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def add(
        self,
        name: str,
        *,
        model: str,
        args: Sequence[str] = (),
        inputs: Arrays | None = None,
        expected: Arrays | None = None,
        tolerance: tuple[float, float] | None = None,
        ops: Sequence[str] = (),
        **checks: Any,
    ) -> None:
        """Records a case whose `model` is already in `self.path(name)`.

        `checks` may hold:
          moments=True    random output: compare shape, dtype, mean and spread, not values
          error=[words]   the command must fail cleanly and name each of the words
          refused_by="run"  only `run` reads the damaged part, so it is asked, not `check`
          may_refuse=True a refusal by `check` passes too; a wrong value does not
          target="v5e:2x2"  the TPU target to compile for (default v5e:1x1)
          tpu=False       the TPU compiler itself refuses this program: do not ask it
          regression=True   it holds a fault that was fixed, or a corner: fixtures.py prefers it
          clusters=[...]  what manifest.json must contain, matched as a subset
          hlo=[words]     opcodes or custom-call targets that the lowered HLO must hold
        """
        path = self.path(name)
        assert not (path / "case.json").exists(), f"two cases are named {name}"
        dtypes = {k: np.asarray(v).dtype.name for k, v in (expected or {}).items()}
        for file, arrays in (("inputs", inputs), ("expected", expected)):
            if arrays:
                np.savez(path / f"{file}.npz", **arrays)
        outputs = {
            k: {"dtype": d, "tolerance": tolerance or TOLERANCES.get(d, (0, 0))}
            for k, d in dtypes.items()
        }
        case = {"model": model, "args": list(args), "outputs": outputs, "ops": list(ops), **checks}
        (path / "case.json").write_text(json.dumps(case, indent=1))

    def graph(
        self, name: str, graph: tf.compat.v1.GraphDef, fetches: Sequence[str], **case: Any
    ) -> None:
        """Records a binary GraphDef with its fetches."""
        (self.path(name) / "graph.pb").write_bytes(graph.SerializeToString(deterministic=True))
        args = [word for fetch in fetches for word in ("--fetch", fetch)]
        args += case.pop("args", [])
        self.add(name, model="graph.pb", args=args, ops=ops_in(graph), **case)

    def function(
        self,
        name: str,
        fn: Callable[..., Any],
        *arrays: Any,
        variables: Sequence[tf.Variable] = (),
        oracle: str = "both",
        **case: Any,
    ) -> None:
        """Traces `fn(*arrays)` and records its graph with TensorFlow's results.

        With oracle="both" the expected values come from TensorFlow's CPU kernels, and its XLA
        bridge must agree with them, so no case asks for more than TensorFlow can compile.
        oracle="xla" is for ops that have no plain CPU kernel, and oracle="kernels" for graphs
        that its bridge gets wrong. `variables` lists the variables that `fn` captures: they are
        fed by node name and compared afterwards if they changed.
        """
        arrays = tuple(np.asarray(a) for a in arrays)
        specs = [tf.TensorSpec(a.shape, a.dtype, name=f"in{i}") for i, a in enumerate(arrays)]
        before = [v.numpy() for v in variables]

        def evaluate(jit: bool) -> tuple[list[np.ndarray], list[np.ndarray]]:
            for variable, value in zip(variables, before):
                variable.assign(value)
            results = tf.function(fn, jit_compile=jit, autograph=False)(*map(tf.constant, arrays))
            return [r.numpy() for r in tf.nest.flatten(results)], [v.numpy() for v in variables]

        results, after = evaluate(jit=oracle != "kernels")
        if oracle == "both":
            compiled = results + after
            results, after = evaluate(jit=False)
            for want, got in zip(results + after, compiled, strict=True):
                _require_agreement(name, want, got, case)

        traced = tf.function(fn, autograph=False).get_concrete_function(*specs).graph
        inputs = {spec.name: array for spec, array in zip(specs, arrays)}
        expected = {t.name: r for t, r in zip(traced.outputs, results, strict=True)}
        fetches = list(expected)
        states = {id(v.handle): pair for v, pair in zip(variables, zip(before, after))}
        for outer, inner in traced.captures:
            if outer.dtype != tf.resource:
                if inner.op.type == "Placeholder":
                    inputs[inner.op.name] = outer.numpy()
                continue
            old, new = states[id(outer)]
            inputs[inner.op.name] = old
            if np.asarray(old).tobytes() != np.asarray(new).tobytes():
                expected[inner.op.name] = new
        self.graph(name, traced.as_graph_def(), fetches, inputs=inputs, expected=expected, **case)


def _require_agreement(name: str, want: Any, got: Any, case: Mapping[str, Any]) -> None:
    want, got = np.asarray(want), np.asarray(got)
    assert want.shape == got.shape, f"{name}: TensorFlow's two paths differ in shape"
    if case.get("moments"):
        return
    if want.dtype.name not in TOLERANCES:
        np.testing.assert_array_equal(got, want, err_msg=name)
        return
    rtol, atol = case.get("tolerance") or TOLERANCES[want.dtype.name]
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    np.testing.assert_allclose(got.astype(wide), want.astype(wide), rtol, atol, err_msg=name)
