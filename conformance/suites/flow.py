"""Control flow, calls, tensor lists, the order of side effects, and run-time sizes.

Each decorated function in _flow/ is a program, and each of its variants is a case. A name
starts with its family: if_, case_, while_, call_, list_, order_, dynamic_ or v1_.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from cases import Writer
from suites._flow.common import PROGRAMS, Body, Feed, Tensor, ops, v1
from suites._flow.conditionals import if_captured_constant_shape, if_holds_loop, if_nested
from suites._flow.frames import read
from suites._flow.lists import (
    list_folds,
    list_map_fn_structures,
    list_scan,
    list_tensor_array_recurrence,
)
from suites._flow.loops import (
    while_captured_constants,
    while_collatz,
    while_counted,
    while_indexes_by_counter,
    while_maximum_iterations,
    while_nested_triangle,
    while_rotates_state,
    while_three_deep,
)

# Programs that are also built with TensorFlow 1 control flow.
ALSO_V1 = {
    if_nested,
    if_holds_loop,
    if_captured_constant_shape,
    while_counted,
    while_collatz,
    while_rotates_state,
    while_maximum_iterations,
    while_nested_triangle,
    while_three_deep,
    while_indexes_by_counter,
    while_captured_constants,
    list_map_fn_structures,
    list_scan,
    list_folds,
    list_tensor_array_recurrence,
}


def values_of(out: Writer, name: str, arguments: Sequence[Any]) -> list[tuple[np.ndarray, bool]]:
    """Each argument's value, and whether it is a variable."""
    rng = out.rng(name)
    return [
        (a.draw(rng), a.is_variable) if isinstance(a, Feed) else (tf.constant(a).numpy(), False)
        for a in arguments
    ]


def record_function(out: Writer, name: str, body: Body, arguments: Sequence[Any]) -> None:
    values = values_of(out, name, arguments)
    variables = {i: tf.Variable(value) for i, (value, held) in enumerate(values) if held}

    def graph(*tensors: Tensor) -> Any:
        fed = iter(tensors)
        return body(*(variables[i] if i in variables else next(fed) for i in range(len(values))))

    feeds = [value for value, held in values if not held]
    out.function(name, graph, *feeds, variables=list(variables.values()))


def record_v1(out: Writer, name: str, body: Body, arguments: Sequence[Any]) -> None:
    """Builds `body` on placeholders and variable handles, and runs it in a Session."""
    values, inputs, nodes = values_of(out, name, arguments), {}, {}
    with tf.Graph().as_default() as graph:
        for i, (value, held) in enumerate(values):
            node = f"var{i}" if held else f"in{i}"
            make = partial(ops.VarHandleOp, shared_name=node) if held else v1.placeholder
            inputs[node], nodes[node] = value, make(dtype=value.dtype, shape=value.shape, name=node)
        outputs = [tf.identity(y, name="out") for y in tf.nest.flatten(body(*nodes.values()))]
        definition = graph.as_graph_def()

        handles = {node: t for node, t in nodes.items() if t.dtype == tf.resource}
        feeds = {t: inputs[node] for node, t in nodes.items() if node not in handles}
        with v1.Session() as session:
            for node, handle in handles.items():
                session.run(ops.AssignVariableOp(resource=handle, value=inputs[node]))
            expected = session.run({y.name: y for y in outputs}, feeds)
            fetches = list(expected)
            for node, handle in handles.items():
                final = session.run(read(handle))
                if not np.array_equal(final, inputs[node]):
                    expected[node] = final
    out.graph(name, definition, fetches, inputs=inputs, expected=expected)


def write(out: Writer) -> None:
    for name, body, arguments in PROGRAMS:
        if not name.startswith("v1_"):
            record_function(out, name, body, arguments)
    v1.disable_control_flow_v2()
    try:
        for name, body, arguments in PROGRAMS:
            if name.startswith("v1_") or body in ALSO_V1:
                record_v1(out, "v1_" + name.removeprefix("v1_"), body, arguments)
    finally:
        v1.enable_control_flow_v2()
