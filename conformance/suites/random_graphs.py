"""Random graphs that chain ops of every family. Each seed gives other graphs.

See _random/program.py for how they are made, and where their tolerances come from.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
import tensorflow as tf

from cases import Writer
from suites._random.program import REJECTIONS, Program, Run, epsilon, magnitude, stray

GRAPHS = 250
STEPS = 8
EXTRA_SHADOWS = 3


def traced(program: Program, fetched: list[Any]) -> Any:
    def build(*feeds: tf.Tensor) -> list[tf.Tensor]:
        run = program.run = Run(values=dict(zip(program.feeds, feeds)))
        for name, value in program.variables.items():
            run.handles[name] = tf.raw_ops.VarHandleOp(
                dtype=value.dtype, shape=value.shape, shared_name=name, name=name
            )
        run.execute(program.steps)
        return [run.values[value] for value in fetched]

    specs = [tf.TensorSpec(v.shape, v.dtype, f"in{i}") for i, v in enumerate(program.feeds)]
    return tf.function(build, autograph=False).get_concrete_function(*specs).graph


def more_shadows(program: Program) -> list[Run]:
    """Runs with other rounding errors. In one draw, those of two steps may happen to cancel."""
    runs = []
    for seed in range(1, 1 + EXTRA_SHADOWS):
        feeds = {value: program.runs[0].values[value] for value in program.feeds}
        run = program.run = Run(1, feeds, noise=np.random.default_rng(seed))
        run.execute(program.steps)
        runs.append(run)
    return runs


def judged(results: list[tf.Tensor], ulps: float) -> dict[str, Any]:
    """Beyond what the shadows show, `ulps` allows for a rounding that they did not see."""
    dtype = results[0].dtype
    slack = 2 * stray(results) + ulps * epsilon(dtype) * magnitude(results[0])
    return {"dtype": np.dtype(dtype.as_numpy_dtype).name, "tolerance": (0, slack)}


def record(out: Writer, name: str, program: Program) -> None:
    used = {value for step in program.steps for value in step.inputs}
    fetched = [
        step.result for step in program.steps if step.result not in used or program.chance(0.15)
    ]
    graph = traced(program, fetched)
    fetches, runs = [tensor.name for tensor in graph.outputs], program.runs + more_shadows(program)
    results = {fetch: [run.values[value] for run in runs] for fetch, value in zip(fetches, fetched)}
    outputs = {fetch: judged(each, 0) for fetch, each in results.items()}
    for variable, states in program.final_states.items():
        if not np.array_equal(states[0], program.variables[variable]):
            results[variable], outputs[variable] = states, judged(states, 8)
    inputs = {f"in{i}": runs[0].values[value].numpy() for i, value in enumerate(program.feeds)}
    expected = {key: each[0].numpy() for key, each in results.items()}
    out.graph(
        name,
        graph.as_graph_def(),
        fetches,
        inputs=inputs | program.variables,
        expected=expected,
        outputs=outputs,
    )


def write(out: Writer) -> None:
    for number in range(GRAPHS):
        name = f"graph_{number:03}"
        rng = out.rng(name)
        while not (out.path(name) / "case.json").exists():
            program = Program(rng)
            program.grow(STEPS)
            # TensorFlow runs some programs that it can't make a graph of.
            with suppress(*REJECTIONS):
                record(out, name, program)
