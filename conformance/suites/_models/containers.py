"""Saves a model in each form that people ship, with TensorFlow's results and their tolerances."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from cases import Writer, ops_in
from suites._models.program import Program

Values = dict[str, np.ndarray]

ROOM = 5  # a tolerance is at least this many times the error of TensorFlow's own bridge
UPDATE_SHARE = 1e-3  # the least for a variable, as a share of its largest change


def evaluate(
    plain: Callable[..., Any],
    to_compile: Callable[..., Any],
    fetches: Sequence[str],
    arrays: Sequence[np.ndarray],
    variables: Mapping[str, tf.Variable],
) -> list[Values]:
    """Runs TensorFlow's kernels, then its XLA bridge, from the same state."""
    before = {name: variable.numpy() for name, variable in variables.items()}
    runs = []
    for run in (plain, tf.function(lambda *a: to_compile(*a), jit_compile=True, autograph=False)):
        results = tf.nest.flatten(run(*map(tf.constant, arrays)))
        values = {name: result.numpy() for name, result in zip(fetches, results, strict=True)}
        for name, variable in variables.items():
            if not np.array_equal(variable.numpy(), before[name]):
                values[name] = variable.numpy()
                variable.assign(before[name])
        runs.append(values)
    return runs


def judged(
    name: str, program: Program, inputs: Values, expected: Values, compiled: Values
) -> dict[str, Any]:
    """The inputs, results and per-output tolerances of a case, checked to be telling."""
    least, greatest = program.shares
    outputs = {}
    for key, want in expected.items():
        rtol = atol = 0.0
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(compiled[key], want, err_msg=f"{name}: {key}")
        else:
            updated = key in inputs
            size = float(np.abs(want - inputs[key] if updated else want).max())
            error = float(np.abs(compiled[key] - want).max())
            share = max(least, UPDATE_SHARE) if updated else least
            rtol, atol = 1e-6, max(ROOM * error, share * size)
            assert atol <= greatest * size + rtol * np.abs(want).max(), (
                f"{name}: {key} is ill conditioned: an error of {error:.2g} in {size:.2g}"
            )
            if not updated and want.ndim:
                spread = want.std(axis=0).mean()  # from one example of the batch to the next
                assert spread > atol * 0.2 / greatest, f"{name}: {key} hardly depends on the input"
        outputs[key] = {"dtype": want.dtype.name, "tolerance": (rtol, atol)}
    return {"inputs": inputs, "expected": expected, "outputs": outputs}


def traced(out: Writer, name: str, program: Program) -> None:
    """The GraphDef of a tf.function, whose variables are fed by node name."""
    concrete = program.trace(jit=program.for_xla or None)
    fetches = [t.name for t in concrete.outputs]
    inputs = {f"in{i}": array for i, array in enumerate(program.arrays)}
    by_handle = {id(v.handle): v for v in program.variables}
    variables = {}
    for outer, inner in concrete.graph.captures:
        if outer.dtype == tf.resource:
            variables[inner.op.name] = by_handle[id(outer)]
        if inner.op.type == "Placeholder":
            inputs[inner.op.name] = variables.get(inner.op.name, outer).numpy()
    plain = program.trace() if program.for_xla else concrete
    runs = evaluate(plain, concrete, fetches, program.arrays, variables)
    out.graph(name, concrete.graph.as_graph_def(), fetches, **judged(name, program, inputs, *runs))


def frozen(out: Writer, name: str, program: Program) -> None:
    """A GraphDef with its weights as constants. Freezing turns loops into Switch and Merge."""
    concrete = program.trace()
    flat = convert_variables_to_constants_v2(concrete)
    fetches = [t.name for t in flat.outputs]
    inputs = {t.op.name: array for t, array in zip(flat.inputs, program.arrays, strict=True)}
    runs = evaluate(flat, concrete, fetches, program.arrays, {})
    out.graph(name, flat.graph.as_graph_def(), fetches, **judged(name, program, inputs, *runs))


def saved_model(out: Writer, name: str, program: Program) -> None:
    module = tf.Module()
    module.weights = program.variables
    tf.saved_model.save(module, str(out.path(name) / "model"), signatures=program.trace())
    record_signature(out, name, program, [f"in{i}" for i in range(len(program.arrays))])


def keras_export(out: Writer, name: str, program: Program) -> None:
    """What model.export writes: the batch dimension is left open."""
    program.model.export(str(out.path(name) / "model"), format="tf_saved_model", verbose=False)
    record_signature(out, name, program, [tensor.name for tensor in program.model.inputs])


def record_signature(out: Writer, name: str, program: Program, keys: Sequence[str]) -> None:
    """Each of the two runs loads the folder afresh, so the files themselves are the oracle."""
    inputs, runs = dict(zip(keys, program.arrays, strict=True)), []
    for jit in (False, True):
        loaded = tf.saved_model.load(str(out.path(name) / "model"))
        signature = loaded.signatures["serving_default"]
        call = tf.function(lambda f, feeds: f(**feeds), jit_compile=jit, autograph=False)
        results = call(signature, {key: tf.constant(array) for key, array in inputs.items()})
        runs.append({key: value.numpy() for key, value in results.items()})
    ops = ops_in(signature.graph.as_graph_def())
    out.add(name, model="model", ops=ops, **judged(name, program, inputs, *runs))
