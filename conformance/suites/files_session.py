"""Graphs that only a Session can run: reference variables, and old functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import function

from cases import Writer
from suites.files import normal

v1 = tf.compat.v1


def session_case(out: Writer, name: str, build: Callable[[Any, Any], Any]) -> None:
    """Runs `build(x, v)`, with `v` a reference variable. An op that it returns is a control."""
    rng = out.rng(name)
    x_value, start = normal(rng, 4, 3), normal(rng, 4, 3)
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [4, 3], name="x")
        targets = tf.nest.flatten(build(x, v1.Variable(start, use_resource=False, name="v")))
        fetches = {t.name: t for t in targets if isinstance(t, tf.Tensor)}
        controls = [t for t in targets if isinstance(t, tf.Operation)]
        # Grappler would merge reads that only control edges tell apart.
        config = v1.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
        with v1.Session(config=config) as session:
            session.run(v1.global_variables_initializer())
            variables = {v.op.name: v for v in v1.global_variables()}
            before = {key: np.copy(value) for key, value in session.run(variables).items()}
            expected, _ = session.run((fetches, controls), {x: x_value})
            after = session.run(variables)
    expected |= {key: new for key, new in after.items() if not np.array_equal(new, before[key])}
    args = [word for op in controls for word in ("--control", op.name)]
    inputs = {"x": x_value, **before}
    out.graph(
        name,
        graph.as_graph_def(),
        [*fetches],
        args=args,
        inputs=inputs,
        expected=expected,
        regression=True,
    )


def after(first: Any, then: Callable[[], Any]) -> Any:
    with tf.control_dependencies([first]):
        return then()


def read_before_and_after(x: Any, v: Any) -> Any:
    early = v * x
    write = after(early, lambda: v1.assign_add(v, x))
    return early, after(write, lambda: v * x), after(write, v.read_value) + 0.0


def write_in_loop(x: Any, v: Any) -> Any:
    def step(i: Any) -> Any:
        return after(after(i, lambda: v1.assign_add(v, x)), lambda: i + 1)

    done = tf.while_loop(lambda i: i < 3, step, [0], parallel_iterations=1)
    return after(tf.nest.flatten(done)[0], v.read_value) * 2.0


def read_and_write_in_loop(x: Any, v: Any) -> Any:
    def step(i: Any, total: Any) -> Any:
        write = after(total, lambda: v1.assign_add(v, x))
        return i + 1, after(write, lambda: total + v)

    return tf.while_loop(lambda i, _: i < 3, step, [0, x], parallel_iterations=1)[1]


def minimize(optimizer: Any) -> Callable[[Any, Any], Any]:
    def build(x: Any, v: Any) -> Any:
        loss = tf.reduce_sum(tf.tanh(v * x))
        step = v1.get_variable("step", initializer=np.int64(5), use_resource=False, trainable=False)
        return loss, after(loss, lambda: tf.group(optimizer().minimize(loss, step)))

    return build


def old_function(x: Any, v: Any) -> Any:
    """A Defun is called by its own name as the op."""
    define = function.Defun(tf.float32, tf.float32, func_name="Mix")
    mix = define(lambda a, b: (a * b, tf.tanh(a) - b))
    return tf.add_n(mix(*mix(x, v)))


SESSIONS: dict[str, Callable[[Any, Any], Any]] = {
    "ref_read_before_and_after": read_before_and_after,
    "ref_chained_writes": lambda x, v: v1.assign_sub(v1.assign(v, x * 3), x) + 1.0,
    "ref_scatter": lambda x, v: v1.scatter_add(v1.scatter_update(v, [1], x[:1]), [1, 3], x[2:]),
    "ref_scatter_nd": lambda x, v: v1.scatter_nd_sub(v, [[0, 1], [2, 2]], x[0, :2]),
    "ref_slice_assign": lambda x, v: v[1:3].assign(x[:2]),
    "ref_write_in_branch": lambda x, v: tf.cond(
        x[0, 0] < 9.0, lambda: v1.assign_add(v, x) * 2.0, lambda: v - x
    ),
    "ref_read_and_write_in_branch": lambda x, v: tf.cond(
        x[0, 0] < 9.0, lambda: after(v1.assign_add(v, x), lambda: v * x), lambda: v - x
    ),
    "ref_read_and_write_in_loop": read_and_write_in_loop,
    "ref_write_in_loop": write_in_loop,
    "ref_adam": minimize(lambda: v1.train.AdamOptimizer(0.1, epsilon=1e-3)),
    "ref_momentum": minimize(lambda: v1.train.MomentumOptimizer(0.1, 0.9, use_nesterov=True)),
    "old_function": old_function,
}


def write(out: Writer) -> None:
    tf.get_logger().setLevel("ERROR")
    v1.disable_control_flow_v2()
    try:
        for name, build in SESSIONS.items():
            session_case(out, name, build)
    finally:
        v1.enable_control_flow_v2()
