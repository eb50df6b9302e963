"""Further forms of model: reference variables, old functions, aliases, configs and definitions."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla import tf2xla_pb2
from tensorflow.core.framework import function_pb2
from tensorflow.python.framework import function

from cases import Writer
from suites.mlir import import_graph

v1 = tf.compat.v1
EXAMPLES = Path(__file__).parents[2] / "examples"


def normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return np.asarray(rng.standard_normal(shape), np.float32)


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
    out.graph(name, graph.as_graph_def(), [*fetches], args=args, inputs=inputs, expected=expected)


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


def write_alias(out: Writer) -> None:
    """The function is in no signature, and captures variables and a constant."""
    name = "saved_model_alias"
    rng, module = out.rng(name), tf.Module()
    module.kernels = [tf.Variable(normal(rng, 3, 3)) for _ in range(2)]
    module.offset = tf.constant(normal(rng, 40, 3, 3))

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="rows")], autograph=False)
    def core(rows: Any) -> Any:
        return tf.tanh(rows @ module.kernels[1]) @ (module.kernels[0] + module.offset[7])

    module.core = core
    options = tf.saved_model.SaveOptions(function_aliases={"tpu_func": core})
    tf.saved_model.save(module, str(out.path(name) / "model"), {}, options)
    rows = normal(rng, 5, 3)
    case: dict[str, Any] = {"inputs": {"rows": rows}, "expected": {"identity": core(rows).numpy()}}
    out.add(name, model="model", args=["--signature", "tpu_func"], **case)


def write_checkpoint_beside_meta(out: Writer) -> None:
    name = "meta_with_checkpoint"
    rng = out.rng(name)
    with tf.Graph().as_default(), v1.Session() as session:
        x, rows = v1.placeholder(tf.float32, [None, 200], name="x"), normal(rng, 2, 200)
        # Slices that start past 63 have longer keys in the checkpoint.
        pieces = v1.fixed_size_partitioner(3)
        y = tf.matmul(x, v1.get_variable("w", [200, 4], partitioner=pieces), name="y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(out.path(name) / "run.ckpt"), global_step=7)
        case: dict[str, Any] = {
            "inputs": {"x": rows},
            "expected": {"y:0": session.run(y, {x: rows})},
        }
    out.add(name, model="run.ckpt-7.meta", args=["--fetch", "y"], **case)


def write_config(out: Writer) -> None:
    x = normal(out.rng("config"), 2, 6)
    with tf.Graph().as_default() as graph:
        tf.split(tf.exp(v1.placeholder(tf.float32, None, name="x")), 2, axis=1, name="halves")
    config = tf2xla_pb2.Config()
    config.feed.add(id={"node_name": "x"}, shape=tf.TensorShape(x.shape).as_proto(), name="in")
    config.fetch.add(id={"node_name": "halves", "output_index": 1}, name="out")
    (out.path("config") / "config.pb").write_bytes(config.SerializeToString())
    case: dict[str, Any] = {"inputs": {"x": x}, "expected": {"halves:1": np.exp(x)[:, 3:]}}
    out.graph("config", graph.as_graph_def(), [], args=["--config", "config.pb"], **case)


def write_definitions(out: Writer) -> None:
    def mish(x: Any) -> Any:
        return x * tf.tanh(tf.nn.softplus(x))

    traced = tf.function(mish, autograph=False).get_concrete_function(tf.TensorSpec(None))
    library = function_pb2.FunctionDefLibrary(function=[traced.function_def])
    library.function[0].signature.name = "Mish"
    for name, content in (
        ("define_in_mlir", (EXAMPLES / "define/ops.mlir").read_bytes()),
        ("define_by_tracing", library.SerializeToString()),
    ):
        (out.path(name) / "ops").write_bytes(content)
        (out.path(name) / "model").write_bytes((EXAMPLES / "define/model.pbtxt").read_bytes())
        x = normal(out.rng(name), 8, 128)
        case: dict[str, Any] = {"inputs": {"x": x}, "expected": {"y:0": mish(x).numpy()}}
        out.add(name, model="model", args=["--fetch", "y", "--define", "ops"], **case)


def write_mlir_loop(out: Writer) -> None:
    """MLIR spells a TensorFlow 1 loop with ops of its own."""
    name = "mlir_enter_and_exit"
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x, value = v1.placeholder(tf.float32, [3]), normal(out.rng(name), 3)
        loop = tf.while_loop(lambda i, _: i < 4, lambda i, y: (i + 1, tf.tanh(y) + x), (0, x))
        y = tf.identity(loop[1])
        (out.path(name) / "model.mlir").write_text(import_graph(graph, [x], [y]))
        case: dict[str, Any] = {
            "inputs": {"arg0": value},
            "expected": {"result0": session.run(y, {x: value})},
        }
    out.add(name, model="model.mlir", **case)


def write(out: Writer) -> None:
    tf.get_logger().setLevel("ERROR")
    for write_case in (write_alias, write_checkpoint_beside_meta, write_config, write_definitions):
        write_case(out)
    v1.disable_control_flow_v2()
    try:
        write_mlir_loop(out)
        for name, build in SESSIONS.items():
            session_case(out, name, build)
    finally:
        v1.enable_control_flow_v2()
