"""Control flow that TensorFlow's own bridge can't compile, and harder TensorFlow 1 graphs.

Gradients here are traced with no jit_compile, so branches return optionals and loops fill lists
that have no reserved size. Expected values come from the plain kernels alone.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from cases import Writer
from suites._flow.common import (
    MATRIX,
    ROWS,
    STATE,
    VECTOR,
    Body,
    Tensor,
    as_float,
    ops,
    real,
    repeat,
    v1,
)
from suites._flow.frames import read
from suites.flow import record_v1, values_of

SIGNS = np.array([3, -1, 4, -1, -5, 9], np.float32)
F32 = {"element_dtype": tf.float32}


def gradients(fn: Callable[[], Tensor], *sources: Any) -> Any:
    with tf.GradientTape() as tape:
        tape.watch(sources)
        y = fn()
        loss = tf.reduce_sum(tf.sin(y))
    return y, [tf.convert_to_tensor(g) for g in tape.gradient(loss, sources)]


def cond_gradient(p: Tensor, x: Tensor, w: Tensor) -> Any:
    def inner() -> Tensor:
        return tf.cond(x[0] > 0, lambda: tf.exp(x) * x, lambda: tf.reduce_sum(w * x, 0))

    return gradients(lambda: tf.cond(p, lambda: tf.tanh(tf.linalg.matvec(w, x)), inner), x, w)


def cond_gradient_of_open_shapes(p: Tensor, x: Tensor) -> Any:
    """Each branch saves its own shapes, of one type and rank, in the same optionals."""
    x = ops.PlaceholderWithDefault(input=x, shape=[None, None])

    def flipped() -> Tensor:
        return tf.reduce_sum(tf.sin(tf.transpose(x) * x[:, 0]), 1) * x

    return gradients(lambda: tf.cond(p, lambda: tf.tanh(x * x[0]) + x[:1], flipped), x)


def optional_chosen_at_run_time(p: Tensor, x: Tensor) -> Any:
    def wrap(value: Tensor) -> Tensor:
        return ops.OptionalFromValue(components=[value])

    full = tf.cond(p, lambda: wrap(x[:2]), lambda: wrap(-x))
    maybe = tf.cond(p, ops.OptionalNone, lambda: wrap(x))
    value = ops.OptionalGetValue(optional=full, output_types=[x.dtype], output_shapes=[[None]])
    return value, ops.OptionalHasValue(optional=maybe)


def while_gradient(x: Tensor, w: Tensor) -> Any:
    return gradients(lambda: repeat(5, lambda i, y: tf.tanh(tf.linalg.matvec(w, y)), x), x, w)


def while_gradient_through_cond(x: Tensor) -> Any:
    def step(i: Tensor, y: Tensor) -> Tensor:
        return tf.cond(tf.equal(i % 2, 0), lambda: tf.sin(y) * x, lambda: tf.concat([y, y], 0)[1:4])

    return gradients(lambda: repeat(4, step, x), x)


def while_gradient_triangle(x: Tensor) -> Any:
    """The inner loop's trip count is the outer counter."""

    def step(i: Tensor, y: Tensor) -> Tensor:
        return repeat(i, lambda j, z: tf.sin(z) + z * x, y)

    return gradients(lambda: repeat(4, step, x), x)


def while_gradient_counting_down(rows: Tensor) -> Any:
    def forward() -> Tensor:
        start = (tf.shape(rows)[0] - 1, rows[0])
        return tf.while_loop(lambda i, _: i >= 0, lambda i, y: (i - 2, y * rows[i]), start)[1]

    return gradients(forward, rows)


def while_gradient_stops_early(x: Tensor) -> Any:
    def forward() -> Tensor:
        return tf.while_loop(
            lambda i, y: (i < 9) & (tf.reduce_sum(y * y) < 9),
            lambda i, y: (i + 1, y * 1.5 + x),
            (0, x),
        )[1]

    return gradients(forward, x)


def while_gradient_of_fed_count(n: Tensor, x: Tensor) -> Any:
    return gradients(lambda: repeat(n, lambda i, y: tf.sin(y) * x, x), x)


def while_gradient_of_slice(index_type: tf.DType, rows: Tensor) -> Any:
    """The gradient pads by amounts that each vary, and whose sum does not."""

    def step(i: Tensor, y: Tensor) -> Tensor:
        start, size = tf.cast([i % 2, 0], index_type), tf.constant([1, -1], index_type)
        return tf.sin(y) * tf.slice(y, start, size)

    return gradients(lambda: repeat(3, step, rows), rows)


def while_gradient_of_kept_rows(rows: Tensor) -> Any:
    """Each trip leaves the gradient a shape that is known only at run time."""

    def step(i: Tensor, y: Tensor) -> Tensor:
        kept = y[: tf.math.count_nonzero(y[:, 0] > 0, dtype=tf.int32)]
        return tf.sin(y) + tf.reduce_sum(kept[1:] * kept[:-1], 0)

    return gradients(lambda: repeat(3, step, rows), rows)


def while_gradient_of_shrinking_state(x: Tensor) -> Any:
    def forward() -> Tensor:
        shapes = (tf.TensorShape([]), tf.TensorShape([None]))
        return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y[1:] ** 2), (0, x), shapes)[
            1
        ]

    return gradients(forward, x)


def while_gradient_of_pad_by_counter(rows: Tensor) -> Any:
    """The body can't be lowered until the counter has a range, nor its lists sized before that."""

    def step(i: Tensor, y: Tensor) -> Tensor:
        return tf.ensure_shape(tf.tanh(tf.pad(y * rows, [[i, 0], [0, 0]])[: y.shape[0]]), y.shape)

    return gradients(lambda: repeat(3, step, rows), rows)


def while_gradient_of_growing_array(rows: Tensor) -> Any:
    def forward() -> Tensor:
        def step(i: Tensor, array: Any) -> Any:
            row = tf.sin(rows[i])
            return tf.cond(row[0] > 0, lambda: array.write(array.size(), row), lambda: array)

        array = tf.TensorArray(rows.dtype, 0, dynamic_size=True, element_shape=rows.shape[1:])
        return repeat(rows.shape[0], step, array.write(0, rows[0])).stack()

    return gradients(forward, rows)


def while_gradient_of_ragged_concat(rows: Tensor) -> Any:
    def forward() -> Tensor:
        array = tf.TensorArray(rows.dtype, 3, infer_shape=False, element_shape=[None, 3])
        return tf.sin(repeat(3, lambda i, a: a.write(i, rows[i:] * rows[i]), array).concat())

    return gradients(forward, rows)


def while_gradient_of_tile_by_counter(rows: Tensor) -> Any:
    def step(i: Tensor, y: Tensor) -> Tensor:
        return tf.tanh(y * tf.reduce_sum(tf.tile(rows, [i + 1, 1]), 0))

    return gradients(lambda: repeat(3, step, rows), rows)


def list_split_unevenly(rows: Tensor) -> Any:
    array = tf.TensorArray(rows.dtype, 3, infer_shape=False)
    pieces = array.split(rows, [1, 0, rows.shape[0] - 1])
    return [pieces.read(i) for i in range(3)], pieces.concat()


def while_second_derivative(x: Tensor) -> Any:
    return gradients(
        lambda: gradients(lambda: repeat(3, lambda i, y: tf.sin(y) * x, x), x)[1][0], x
    )


def cond_second_derivative(p: Tensor, x: Tensor) -> Any:
    def forward() -> Tensor:
        return tf.cond(p, lambda: tf.sin(x) * x, lambda: tf.exp(x * x))

    return gradients(lambda: gradients(forward, x)[1][0], x)


def scan_and_map_gradient(rows: Tensor, w: Tensor) -> Any:
    def forward() -> Tensor:
        states = tf.scan(lambda a, b: tf.tanh(tf.linalg.matvec(w, a) + b), rows, tf.zeros(3))
        return tf.map_fn(lambda row: row * tf.reduce_mean(row), states)

    return gradients(forward, rows, w)


def list_grows_on_some_trips(x: Tensor) -> Any:
    def step(i: Tensor, kept: Any) -> Any:
        return tf.cond(x[i] > 0, lambda: kept.write(kept.size(), x[i] * 2), lambda: kept)

    kept = repeat(6, step, tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[]))
    return kept.stack(), kept.size()


def list_of_growing_items(x: Tensor) -> Any:
    pieces = tf.TensorArray(tf.float32, 3, infer_shape=False)
    pieces = repeat(3, lambda i, a: a.write(i, x[: i + 1] * 2), pieces)
    return pieces.concat(), pieces.read(1)


def list_resize_and_scatter(rows: Tensor) -> Any:
    items = ops.TensorListScatterV2(
        tensor=rows[:2], indices=[3, 0], element_shape=[3], num_elements=-1
    )
    shorter, _ = ops.TensorListPopBack(input_handle=items, element_shape=[3], **F32)
    longer = ops.TensorListResize(input_handle=shorter, size=6)
    longer = ops.TensorListScatterIntoExistingList(
        input_handle=longer, tensor=rows[2:4], indices=[5, 1]
    )
    older = ops.TensorListScatter(tensor=rows[:2], indices=[1, 0], element_shape=[3])
    stacks = [
        ops.TensorListStack(input_handle=s, element_shape=[3], **F32) for s in (items, longer)
    ]
    return stacks, ops.TensorListConcat(input_handle=older, element_shape=[3], **F32)


def list_scatter_of_kept_rows(rows: Tensor) -> Any:
    kept = tf.boolean_mask(rows, rows[:, 0] > tf.reduce_min(rows[:, 0]))
    count = tf.shape(kept)[0]
    return tf.TensorArray(kept.dtype, count).scatter(tf.range(count)[::-1], kept).stack()


def while_rebuilds_its_shape(x: Tensor) -> Any:
    """The shape is loop state that each trip computes anew, always to the same value."""

    def step(i: Tensor, y: Tensor, shape: Tensor) -> Any:
        return tf.reshape(tf.cumsum(tf.reshape(y, shape), 1), [6]), tf.reverse(shape, [0])[::-1]

    y, shape = repeat(3, step, x, tf.constant([2, 3]))
    return tf.reshape(y, shape)


def while_state_shrinks(x: Tensor) -> Any:
    invariants = (tf.TensorShape([]), tf.TensorShape([None]))
    start = (tf.constant(0), x)
    return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y[1:] * 2), start, invariants)


def passthroughs(x: Tensor) -> Any:
    same = ops.DebugGradientIdentity(input=ops.DeepCopy(x=x))
    return ops.CheckNumericsV2(tensor=ops.GuaranteeConst(input=same), message="finite")


FUNCTIONS: dict[str, tuple[Body, Sequence[Any]]] = {
    "cond_gradient_then": (cond_gradient, (True, VECTOR, MATRIX)),
    "cond_gradient_else": (cond_gradient, (False, VECTOR, MATRIX)),
    "cond_gradient_of_open_shapes": (cond_gradient_of_open_shapes, (False, ROWS)),
    "optional_chosen_at_run_time": (optional_chosen_at_run_time, (True, VECTOR)),
    "cond_second_derivative": (cond_second_derivative, (False, VECTOR)),
    "while_gradient": (while_gradient, (VECTOR, MATRIX)),
    "while_gradient_through_cond": (while_gradient_through_cond, (VECTOR,)),
    "while_gradient_triangle": (while_gradient_triangle, (VECTOR,)),
    "while_gradient_counting_down": (while_gradient_counting_down, (ROWS,)),
    "while_gradient_stops_early": (while_gradient_stops_early, (VECTOR,)),
    "while_gradient_of_fed_count": (while_gradient_of_fed_count, (3, VECTOR)),
    "while_gradient_of_slice_i32": (partial(while_gradient_of_slice, tf.int32), (ROWS,)),
    "while_gradient_of_slice_i64": (partial(while_gradient_of_slice, tf.int64), (ROWS,)),
    "while_gradient_of_kept_rows": (while_gradient_of_kept_rows, (ROWS,)),
    "while_gradient_of_shrinking_state": (while_gradient_of_shrinking_state, (real(5),)),
    "while_gradient_of_pad_by_counter": (while_gradient_of_pad_by_counter, (ROWS,)),
    "while_gradient_of_growing_array": (while_gradient_of_growing_array, (ROWS,)),
    "while_gradient_of_ragged_concat": (while_gradient_of_ragged_concat, (ROWS,)),
    "while_gradient_of_tile_by_counter": (while_gradient_of_tile_by_counter, (ROWS,)),
    "list_split_unevenly": (list_split_unevenly, (ROWS,)),
    "while_second_derivative": (while_second_derivative, (VECTOR,)),
    "scan_and_map_gradient": (scan_and_map_gradient, (ROWS, MATRIX)),
    "list_grows_on_some_trips": (list_grows_on_some_trips, (SIGNS,)),
    "list_of_growing_items": (list_of_growing_items, (real(4, 2),)),
    "list_resize_and_scatter": (list_resize_and_scatter, (ROWS,)),
    "list_scatter_of_kept_rows": (list_scatter_of_kept_rows, (ROWS,)),
    "while_rebuilds_its_shape": (while_rebuilds_its_shape, (real(6),)),
    "while_state_shrinks": (while_state_shrinks, (real(5),)),
    "passthroughs": (passthroughs, (VECTOR,)),
}


def v1_gradients(y: Tensor, *sources: Tensor) -> Any:
    return y, [tf.convert_to_tensor(g) for g in tf.gradients(tf.sin(y), sources)]


def v1_nested_cond_gradient(p: Tensor, q: Tensor, x: Tensor) -> Any:
    def inner() -> Tensor:
        return tf.cond(q, lambda: tf.exp(x) * x, lambda: tf.tanh(x))

    y = tf.cond(p, inner, lambda: x * x)
    return v1_gradients(tf.cond(p, lambda: tf.sin(y) * x, lambda: y + 1), x)


def v1_random_branch_runs_once(p: Tensor, x: Tensor) -> Any:
    """The gradient must see the mask that the forward branch drew."""
    y = tf.cond(p, lambda: x * tf.random.uniform([3], 1, 2), lambda: x)
    return y - x * tf.gradients(y, x)[0]


def v1_while_gradient_through_cond(x: Tensor) -> Any:
    def step(i: Tensor, y: Tensor) -> Tensor:
        return tf.cond(i < 2, lambda: tf.sin(y) * x, lambda: tf.exp(y))

    return v1_gradients(repeat(4, step, x), x)


def v1_nested_while_gradient(x: Tensor) -> Any:
    return v1_gradients(repeat(3, lambda i, y: repeat(2, lambda j, z: tf.sin(z) + z * x, y), x), x)


def v1_loop_in_cond_gradient(p: Tensor, x: Tensor) -> Any:
    return v1_gradients(tf.cond(p, lambda: repeat(3, lambda i, y: tf.cos(y) * x, x), lambda: x), x)


def v1_map_gradient(rows: Tensor, x: Tensor) -> Any:
    return v1_gradients(tf.map_fn(lambda row: tf.tanh(row * x), rows), rows, x)


def v1_growing_array(x: Tensor) -> Any:
    empty = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    return repeat(4, lambda i, a: a.write(i, x * as_float(i)), empty).stack()


def v1_array_split_unevenly(rows: Tensor) -> Any:
    array = tf.TensorArray(rows.dtype, 3, infer_shape=False, clear_after_read=False)
    pieces = array.split(rows, [1, 0, rows.shape[0] - 1])
    return [pieces.read(i) for i in range(3)], v1_gradients(pieces.read(2) * pieces.read(0), rows)


def v1_array_split_at_run_time(n: Tensor, rows: Tensor) -> Any:
    array = tf.TensorArray(rows.dtype, 0, dynamic_size=True, infer_shape=False)
    pieces = array.split(rows, [n, rows.shape[0] - n])
    return tf.reduce_sum(pieces.read(0), 0), tf.reduce_max(pieces.read(1), 0), pieces.size()


def v1_ragged_concat_gradient(rows: Tensor) -> Any:
    array = tf.TensorArray(rows.dtype, 2, infer_shape=False)
    return v1_gradients(array.write(0, rows[:1] * 2).write(1, rows * rows).concat(), rows)


def v1_case_and_value_index(n: Tensor, x: Tensor) -> Any:
    chosen = tf.case([(n < 1, lambda: x + 1), (n < 3, lambda: x * 2)], lambda: -x)
    is_high = n > 1
    low, high = ops.Switch(data=x, pred=is_high)
    negative, other = ops.Switch(data=low, pred=ops.Switch(data=n >= 0, pred=is_high)[0])
    return chosen, ops.Merge(inputs=[negative, high * 3, other - 1])


def v1_conditional_write_in_loop(v: Tensor, x: Tensor) -> Any:
    def step(i: Tensor, y: Tensor) -> Tensor:
        return tf.cond(
            i > 0, lambda: read(v, ops.AssignAddVariableOp(resource=v, value=y)), lambda: y
        )

    y = repeat(3, step, x, parallel_iterations=1)
    return y, read(v, y)


FRAMES: dict[str, tuple[Body, Sequence[Any]]] = {
    "v1_nested_cond_gradient_then": (v1_nested_cond_gradient, (True, False, VECTOR)),
    "v1_nested_cond_gradient_else": (v1_nested_cond_gradient, (False, True, VECTOR)),
    "v1_random_branch_runs_once": (v1_random_branch_runs_once, (True, VECTOR)),
    "v1_while_gradient_through_cond": (v1_while_gradient_through_cond, (VECTOR,)),
    "v1_nested_while_gradient": (v1_nested_while_gradient, (VECTOR,)),
    "v1_loop_in_cond_gradient": (v1_loop_in_cond_gradient, (True, VECTOR)),
    "v1_map_gradient": (v1_map_gradient, (ROWS, VECTOR)),
    "v1_growing_array": (v1_growing_array, (VECTOR,)),
    "v1_array_split_unevenly": (v1_array_split_unevenly, (ROWS,)),
    "v1_array_split_at_run_time": (v1_array_split_at_run_time, (2, ROWS)),
    "v1_ragged_concat_gradient": (v1_ragged_concat_gradient, (ROWS,)),
    "v1_case_and_value_index_middle": (v1_case_and_value_index, (2, VECTOR)),
    "v1_case_and_value_index_low": (v1_case_and_value_index, (0, VECTOR)),
    "v1_conditional_write_in_loop": (v1_conditional_write_in_loop, (STATE, VECTOR)),
}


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
    out.function(name, step, tokens, variables=weights, oracle="kernels")


def write_unbounded_loops(out: Writer) -> None:
    def halvings(x: Tensor) -> Tensor:
        empty = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[])
        return tf.while_loop(
            lambda y, _: y > 1, lambda y, a: (y / 2, a.write(a.size(), y)), (x, empty), name="halve"
        )[1].stack()

    start = np.float32(37)
    out.function(
        "loop_bound_from_flag", halvings, start, oracle="kernels", args=["--loop-bound", "halve=20"]
    )
    out.function(
        "loop_without_bound", halvings, start, oracle="kernels", error=["halve", "--loop-bound"]
    )

    def doubling(x: Tensor) -> Tensor:
        grow = lambda i, y: (i + 1, tf.concat([y, y], 0))  # noqa: E731
        invariants = (tf.TensorShape([]), tf.TensorShape([None]))
        return tf.while_loop(lambda i, _: i < 2, grow, (0, x), invariants, name="double")[1]

    out.function(
        "loop_state_keeps_growing",
        doubling,
        SIGNS,
        oracle="kernels",
        error=["double", "TensorArray"],
    )


def write_frozen_case(out: Writer) -> None:
    """Freezing lowers a Case to _SwitchN."""
    name, scale = "frozen_switch_n", tf.Variable(3.0)

    def pick(n: Tensor, x: Tensor) -> Tensor:
        return tf.switch_case(n, [lambda: x + scale, lambda: x * scale, lambda: -x])

    specs = [tf.TensorSpec([], tf.int32, "n"), tf.TensorSpec([6], name="x")]
    frozen = convert_variables_to_constants_v2(tf.function(pick).get_concrete_function(*specs))
    inputs = {"n": np.int32(1), "x": SIGNS}
    expected = {frozen.outputs[0].name: frozen(*map(tf.constant, inputs.values()))[0].numpy()}
    out.graph(name, frozen.graph.as_graph_def(), list(expected), inputs=inputs, expected=expected)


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
        inputs = {"p": np.bool_(p), "x": SIGNS}
        expected = {traced.outputs[0].name: traced(*map(tf.constant, inputs.values())).numpy()}
        out.graph(name, graph, list(expected), inputs=inputs, expected=expected)


def write(out: Writer) -> None:
    tf.get_logger().setLevel("ERROR")
    for name, (body, arguments) in FUNCTIONS.items():
        arrays = [value for value, _ in values_of(out, name, arguments)]
        out.function(name, body, *arrays, oracle="kernels")
    warnings.filterwarnings("ignore", ".* was passed an input with a mask")  # the RNN ends it
    write_recurrent_training(out, "lstm_train_step", keras.layers.LSTM(4))
    both_ways = keras.layers.Bidirectional(keras.layers.GRU(3))
    write_recurrent_training(out, "bidirectional_gru_train_step", both_ways)
    write_unbounded_loops(out)
    write_frozen_case(out)
    write_xla_if(out)
    v1.disable_control_flow_v2()
    try:
        for name, (body, arguments) in FRAMES.items():
            record_v1(out, name, body, arguments)
    finally:
        v1.enable_control_flow_v2()
