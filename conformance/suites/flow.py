"""Control flow, calls, tensor lists, the order of side effects, and run-time sizes.

Each decorated function in _flow/ is a program, and each of its variants is a case. A name that
starts with v1_ is built with TensorFlow 1 control flow.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from cases import Writer
from suites._flow.arguments import MIXED_SIGNS, Feed
from suites._flow.common import PROGRAMS, REGRESSIONS, Body, Tensor, ops, v1
from suites._flow.conditionals import if_captured_constant_shape, if_holds_loop, if_nested
from suites._flow.frames import read
from suites._flow.gradients import gradients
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
REGRESSION: dict[str, Any] = {"oracle": "kernels", "regression": True}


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
    checks = REGRESSION if body in REGRESSIONS else {}
    out.function(name, graph, *feeds, variables=list(variables.values()), **checks)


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
    regression = body in REGRESSIONS
    out.graph(name, definition, fetches, inputs=inputs, expected=expected, regression=regression)


def write_recurrent_training(out: Writer, name: str, recurrent: Any) -> None:
    rng = out.rng(name)
    stack = [keras.layers.Embedding(9, 3, mask_zero=True), recurrent, keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((6,), dtype="int32"), *stack])
    weights = [weight.value for weight in model.trainable_weights]
    for weight in weights:
        weight.assign(rng.uniform(-1, 1, weight.shape).astype(np.float32))

    def step(tokens: Tensor) -> Tensor:
        logits, updates = gradients(lambda: model(tokens), *weights)
        for weight, update in zip(weights, updates, strict=True):
            weight.assign_sub(0.5 * update)
        return logits

    tokens = rng.integers(1, 9, (3, 6), np.int32) * (np.arange(6) < [[6], [4], [3]])
    out.function(name, step, tokens, variables=weights, **REGRESSION)


def write_unbounded_loops(out: Writer) -> None:
    def halvings(x: Tensor) -> Tensor:
        empty = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[])
        return tf.while_loop(
            lambda y, _: y > 1, lambda y, a: (y / 2, a.write(a.size(), y)), (x, empty), name="halve"
        )[1].stack()

    start = np.float32(37)
    out.function(
        "loop_bound_from_flag", halvings, start, **REGRESSION, args=["--loop-bound", "halve=20"]
    )
    out.function(
        "loop_without_bound", halvings, start, **REGRESSION, error=["halve", "--loop-bound"]
    )

    def doubling(x: Tensor) -> Tensor:
        grow = lambda i, y: (i + 1, tf.concat([y, y], 0))  # noqa: E731
        invariants = (tf.TensorShape([]), tf.TensorShape([None]))
        return tf.while_loop(lambda i, _: i < 2, grow, (0, x), invariants, name="double")[1]

    out.function(
        "loop_state_keeps_growing",
        doubling,
        MIXED_SIGNS,
        **REGRESSION,
        error=["double", "TensorArray"],
    )


def write_frozen_case(out: Writer) -> None:
    """Freezing lowers a Case to _SwitchN."""
    name, scale = "frozen_switch_n", tf.Variable(3.0)

    def pick(n: Tensor, x: Tensor) -> Tensor:
        return tf.switch_case(n, [lambda: x + scale, lambda: x * scale, lambda: -x])

    specs = [tf.TensorSpec([], tf.int32, "n"), tf.TensorSpec([6], name="x")]
    frozen = convert_variables_to_constants_v2(tf.function(pick).get_concrete_function(*specs))
    inputs = {"n": np.int32(1), "x": MIXED_SIGNS}
    expected = {frozen.outputs[0].name: frozen(*map(tf.constant, inputs.values()))[0].numpy()}
    out.graph(
        name,
        frozen.graph.as_graph_def(),
        list(expected),
        inputs=inputs,
        expected=expected,
        regression=True,
    )


def write_xla_if(out: Writer) -> None:
    """TensorFlow can't run XlaIf, so it is a StatelessIf under that name."""

    def choose(p: Tensor, x: Tensor) -> Tensor:
        return tf.cond(p, lambda: tf.sin(x), lambda: x * x)

    specs = [tf.TensorSpec([], tf.bool, "p"), tf.TensorSpec([6], name="x")]
    traced = tf.function(choose, autograph=False).get_concrete_function(*specs)
    graph = traced.graph.as_graph_def()
    (node,) = (node for node in graph.node if node.op == "StatelessIf")
    node.op = "XlaIf"
    del node.attr["output_shapes"]
    for name, p in {"xla_if_then": True, "xla_if_else": False}.items():
        inputs = {"p": np.bool_(p), "x": MIXED_SIGNS}
        expected = {traced.outputs[0].name: traced(*map(tf.constant, inputs.values())).numpy()}
        out.graph(name, graph, list(expected), inputs=inputs, expected=expected, regression=True)


def write(out: Writer) -> None:
    tf.get_logger().setLevel("ERROR")
    for name, body, arguments in PROGRAMS:
        if not name.startswith("v1_"):
            record_function(out, name, body, arguments)
    warnings.filterwarnings("ignore", ".* was passed an input with a mask")  # the RNN ends it
    write_recurrent_training(out, "lstm_train_step", keras.layers.LSTM(4))
    both_ways = keras.layers.Bidirectional(keras.layers.GRU(3))
    write_recurrent_training(out, "bidirectional_gru_train_step", both_ways)
    write_unbounded_loops(out)
    write_frozen_case(out)
    write_xla_if(out)
    v1.disable_control_flow_v2()
    try:
        for name, body, arguments in PROGRAMS:
            if name.startswith("v1_") or body in ALSO_V1:
                record_v1(out, "v1_" + name.removeprefix("v1_"), body, arguments)
    finally:
        v1.enable_control_flow_v2()
