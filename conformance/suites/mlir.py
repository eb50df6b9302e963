"""TF-dialect MLIR text, as TensorFlow prints it and as people write it in tests.

Inputs are arg0, arg1... and outputs result0, result1... A resource argument is fed its value and,
if the function changes it, comes back under the same key. Expected values come from the same
function run by TensorFlow, and TensorFlow's own parser checks the text.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.types_pb2 import DataType
from tensorflow.python import pywrap_mlir

from cases import Writer
from suites._mlir.program import Program, Rng, normal, record
from suites._mlir.typed import write_typed

v1 = tf.compat.v1
printer = tf.mlir.experimental

# Pass pipelines, named for the form that they leave.
EXECUTOR = ""
ISLANDS = "func.func(tf-executor-island-coarsening)"
UNRANKED = "func.func(tf-executor-island-coarsening,tf-executor-to-functional-conversion)"
FUNCTIONAL = "tf-standard-pipeline"
REGIONS_WITH_CALLS = f"{FUNCTIONAL},tf-functional-control-flow-to-regions"
REGIONS = f"{REGIONS_WITH_CALLS},inline"
LAUNCH = f"{FUNCTIONAL},func.func(tf-device-attribute-to-launch)"
LAUNCH_FUNC = f"{LAUNCH},tf-device-launch-outlining"


def convert(program: Program, pipeline: str, locations: bool = False) -> str:
    """Prints `program` as @main, and puts its variables in the order of @main's arguments."""
    concrete = program.trace()
    by_handle = {id(v.handle): v for v in program.variables}
    program.variables = [by_handle[id(handle)] for handle in concrete.captured_inputs]
    text = printer.convert_function(concrete, pipeline, locations)
    return text.replace(f"@{concrete.name.decode()}(", "@main(")


# Programs


def dense(rng: Rng) -> Program:
    kernel, bias = normal(rng, 4, 3), normal(rng, 3)
    return Program(lambda x: tf.nn.softmax(tf.nn.bias_add(x @ kernel, bias)), [normal(rng, 2, 4)])


def convolutions(rng: Rng) -> Program:
    kernel, depthwise = normal(rng, 3, 3, 3, 8) / 5, normal(rng, 3, 3, 8, 1) / 3
    statistics = list(rng.uniform(0.5, 1.5, (4, 8)).astype(np.float32))

    def fn(images: tf.Tensor) -> tf.Tensor:
        x = tf.nn.conv2d(images, kernel, 2, [[0, 0], [1, 2], [0, 1], [0, 0]])
        x = v1.nn.fused_batch_norm(x, *statistics, epsilon=0.01, is_training=False)[0]
        x = tf.nn.depthwise_conv2d(tf.nn.leaky_relu(x, 0.3), depthwise, [1, 1, 1, 1], "SAME")
        return tf.reduce_mean(tf.nn.max_pool2d(tf.nn.relu6(x), 2, 2, "SAME"), [1], keepdims=True)

    return Program(fn, [normal(rng, 2, 9, 9, 3)])


def attention(rng: Rng) -> Program:
    def fn(x: tf.Tensor, weights: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        query, key, value = tf.unstack(tf.einsum("btw,wpd->pbtd", x, weights))
        scores = tf.where(mask, tf.matmul(query, key, adjoint_b=True) / 8, -1e9)
        return tf.nn.softmax(scores) @ value

    return Program(fn, [normal(rng, 2, 5, 6), normal(rng, 6, 3, 4), np.tri(5, dtype=bool)])


def derived_attributes(rng: Rng) -> Program:
    """MLIR drops T, N, num_split, out_type and the like: they follow from the types."""

    def fn(x: tf.Tensor, ids: tf.Tensor) -> list[tf.Tensor]:
        left, middle, right = tf.split(x, 3, axis=1)
        return [
            tf.add_n([left, middle, right]),
            tf.stack(tf.split(x, [2, 2, -1], axis=1)[::-1], axis=1),
            *tf.math.top_k(x, 2),
            tf.argmax(x, 1, tf.int32),
            tf.argmin(x, 0),
            tf.one_hot(ids, 4, dtype=tf.int32),
            tf.gather(tf.concat([x, -x], 0), ids)[..., None, 4:0:-2],
            tf.cast(tf.abs(x) * 20, tf.uint8),
            tf.bitcast(x, tf.int32),
            tf.shape(x, tf.int64),
        ]

    return Program(fn, [normal(rng, 4, 6), rng.integers(0, 4, 3)])


def gradient(rng: Rng) -> Program:
    def fn(images: tf.Tensor, kernel: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch([images, kernel])
            x = tf.nn.avg_pool2d(tf.tanh(tf.nn.conv2d(images, kernel, 1, "SAME")), 2, 2, "VALID")
            logits = tf.reduce_sum(x, [1, 2])
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        return [loss, *tape.gradient(loss, [images, kernel])]

    return Program(
        fn, [normal(rng, 2, 4, 4, 2), normal(rng, 3, 3, 2, 5) / 4, rng.integers(0, 5, 2)]
    )


def branches(rng: Rng) -> Program:
    def fn(x: tf.Tensor, flag: tf.Tensor, index: tf.Tensor) -> list[tf.Tensor]:
        def choose(condition: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return tf.cond(condition, lambda: (x * 2, tf.exp(x)), lambda: (x - 1, tf.sin(x)))

        cases = [lambda: -x, lambda: x * x, lambda: tf.cos(x)]
        return [*choose(flag), *choose(~flag), tf.switch_case(index, cases)]

    return Program(fn, [normal(rng, 2, 3), np.array(True), rng.integers(0, 3, (), np.int32)])


def loops(rng: Rng) -> Program:
    """A loop around a branch around a loop, all of which use values from outside."""

    def fn(x: tf.Tensor, kernel: tf.Tensor, count: tf.Tensor) -> Any:
        def repeat(y: tf.Tensor) -> tf.Tensor:
            return tf.while_loop(lambda j, _: j < 2, lambda j, z: (j + 1, z / 2 + x), (0, y))[1]

        def body(i: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return i + 1, tf.cond(
                tf.equal(i % 2, 0), lambda: tf.tanh(y @ kernel), lambda: repeat(y)
            )

        return tf.while_loop(lambda i, _: i < count, body, (tf.constant(0), x))

    return Program(fn, [normal(rng, 2, 3), normal(rng, 3, 3), rng.integers(3, 6, (), np.int32)])


def calls(rng: Rng) -> Program:
    inner = tf.function(lambda a, b: (a * b, a - b), autograph=False)
    outer = tf.function(lambda a: tf.add(*inner(tf.tanh(a), a)), autograph=False)
    return Program(lambda x, y: [outer(x), *inner(y, y + 1)], [normal(rng, 3), normal(rng, 2, 2)])


def tensor_lists(rng: Rng) -> Program:
    def fn(rows: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return tf.scan(lambda state, row: tf.tanh(state @ kernel + row), rows, tf.zeros([2, 3]))

    return Program(fn, [normal(rng, 5, 2, 3), normal(rng, 3, 3)])


def open_shapes(rng: Rng, shape: Any) -> Program:
    def fn(x: tf.Tensor) -> list[tf.Tensor]:
        rows = tf.shape(x)[0]
        flat = tf.reshape(x, [rows, -1])
        return [flat + tf.cast(tf.range(rows), tf.float32)[:, None], tf.fill([rows, 2], tf.rank(x))]

    return Program(fn, [normal(rng, int(rng.integers(2, 6)), 2, 3)], shapes=[shape])


def bfloat16_casts(rng: Rng) -> Program:
    kernel = normal(rng, 2, 2, 3, 4) / 3

    def fn(images: tf.Tensor) -> list[tf.Tensor]:
        half = tf.cast(images, tf.bfloat16)
        y = tf.nn.conv2d(half, tf.cast(kernel, tf.bfloat16), 1, "SAME") + 0.5
        return [tf.cast(tf.transpose(y, [0, 3, 1, 2]), tf.float32), half]

    return Program(fn, [normal(rng, 1, 3, 4, 3)], case={"tolerance": (4e-2, 4e-2)})


def constants(rng: Rng, *shape: int) -> Program:
    """MLIR prints a constant of more than 100 elements as a hexadecimal string."""
    values = rng.uniform(-120, 120, shape)
    tables = [values.astype(t.as_numpy_dtype) for t in (tf.float32, tf.float16, tf.bfloat16)]
    tables += [values.astype(np.int8), (values * 2**50).astype(np.int64), values > 0]
    tables += [(values + 128).astype(np.uint8), ((values + 128) * 2**24).astype(np.uint32)]
    tables += [(values - 1j * values[::-1]).astype(np.complex64)]
    order = rng.permutation(shape[0]).astype(np.int32)
    return Program(lambda i: [tf.gather(t, i) for t in tables], [order], case={"tolerance": (0, 0)})


def special_floats(rng: Rng) -> Program:
    """Values with no short decimal form are printed as their bits, such as 0x7F800000."""
    table = np.array([np.inf, -np.inf, np.nan, 3.4028235e38, 1.1754944e-38, 16777216], np.float32)

    def fn(x: tf.Tensor, i: tf.Tensor) -> list[tf.Tensor]:
        halves = tf.gather(np.array([np.inf, 65504, -np.inf] * 2, np.float16), i)
        splats = tf.maximum(x, np.full(6, -np.inf, np.float32)) + np.full((2, 6), 0.25, np.float32)
        return [tf.concat([tf.gather(table, i), tf.zeros([0]), x], 0), halves, splats]

    arrays = [normal(rng, 6), rng.permutation(6).astype(np.int32)]
    return Program(fn, arrays, case={"tolerance": (0, 0)})


def training_step(rng: Rng) -> Program:
    kernel, momentum = (tf.Variable(normal(rng, 4, 3)) for _ in range(2))
    bias, steps = tf.Variable(normal(rng, 3)), tf.Variable(7, dtype=tf.int64)

    def fn(x: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(x @ kernel + bias))
        grad = tape.gradient(loss, kernel)
        tf.raw_ops.ResourceApplyKerasMomentum(
            var=kernel.handle, accum=momentum.handle, lr=0.1, grad=grad, momentum=0.9
        )
        steps.assign_add(1)
        return [loss, x @ kernel]

    return Program(fn, [normal(rng, 5, 4)], [kernel, momentum, bias, steps])


def resource_loop(rng: Rng) -> Program:
    total = tf.Variable(normal(rng, 3))

    def fn(x: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        def body(i: tf.Tensor) -> list[tf.Tensor]:
            tf.cond(i < 2, lambda: total.assign_add(x), lambda: total.assign(total * 0.5))
            return [i + 1]

        start = total.read_value()
        tf.while_loop(lambda i: i < count, body, [tf.constant(0)])
        return total - start

    return Program(fn, [normal(rng, 3), np.array(4, np.int32)], [total])


def tpu_rewrite(rng: Rng) -> Program:
    plain = dense(rng)
    return replace(plain, fn=lambda x: v1.tpu.rewrite(plain.fn, [x]), oracle=plain.fn)


def tpu_replicas(rng: Rng) -> Program:
    step = dense(rng).fn
    return Program(
        lambda a, b: v1.tpu.replicate(step, [[a], [b]]),
        [normal(rng, 2, 4), normal(rng, 2, 4)],
        oracle=lambda a, b: [step(a), step(b)],
        case={"target": "v5e:2x2"},
    )


def placed(rng: Rng) -> Program:
    def fn(x: tf.Tensor, device: str = "/job:worker/replica:0/task:0/device:TPU:0") -> tf.Tensor:
        with tf.device(device):
            y = tf.tanh(x @ x)
        return y - x

    return Program(fn, [normal(rng, 3, 3)], oracle=lambda x: fn(x, "/cpu:0"))


# name: (program, pipeline, spellings that the text must hold)
PRINTED: dict[str, tuple[Callable[[Rng], Program], str, Sequence[str]]] = {
    "executor_dense": (dense, EXECUTOR, ["island wraps", "tensor<*xf32>", "<{"]),
    "executor_convolutions": (convolutions, EXECUTOR, ["EXPLICIT"]),
    "executor_branches": (branches, EXECUTOR, ['"tf.If"', '"tf.Case"']),
    "executor_loops": (loops, EXECUTOR, ['"tf.While"']),
    "executor_calls": (calls, EXECUTOR, ["PartitionedCall"]),
    "executor_tensor_lists": (tensor_lists, EXECUTOR, ["tf_type.variant"]),
    "executor_resources": (training_step, EXECUTOR, ["tf_type.resource", "tf_executor.control"]),
    "executor_large_islands": (gradient, ISLANDS, ["tf_executor.yield"]),
    "unranked_attention": (attention, UNRANKED, ["tensor<*xf32>"]),
    "unranked_derived_attributes": (derived_attributes, UNRANKED, ["tensor<*xi32>"]),
    "unranked_argument": (lambda r: open_shapes(r, None), FUNCTIONAL, ["%arg0: tensor<*xf32>"]),
    "unknown_batch": (lambda r: open_shapes(r, [None, 2, 3]), FUNCTIONAL, ["tensor<?x2x3xf32>"]),
    "functional_convolutions": (convolutions, FUNCTIONAL, ["FusedBatchNormV3"]),
    "functional_derived_attributes": (derived_attributes, FUNCTIONAL, ["#1"]),
    "functional_gradient": (gradient, FUNCTIONAL, ["Conv2DBackpropFilter"]),
    "functional_branches": (branches, FUNCTIONAL, ["then_branch = @"]),
    "functional_loops": (loops, FUNCTIONAL, ["body = @"]),
    "functional_tensor_lists": (tensor_lists, FUNCTIONAL, ["tf_type.variant<tensor<"]),
    "functional_resources": (training_step, FUNCTIONAL, ["ResourceApplyKerasMomentum"]),
    "functional_bfloat16_casts": (bfloat16_casts, FUNCTIONAL, ["xbf16>"]),
    "region_branches": (branches, REGIONS, ["tf.IfRegion", "tf.CaseRegion"]),
    "region_loops": (loops, REGIONS, ["tf.WhileRegion", "^bb0"]),
    "region_loops_with_calls": (loops, REGIONS_WITH_CALLS, ["func.call @"]),
    "region_tensor_lists": (tensor_lists, REGIONS, ["tf.WhileRegion", "TensorListSetItem"]),
    "region_resources": (resource_loop, REGIONS, ["tf.WhileRegion", "AssignAddVariableOp"]),
    "constants_listed": (lambda r: constants(r, 3, 2, 2), FUNCTIONAL, ["dense<[[[", "xui8>"]),
    "constants_hexadecimal": (lambda r: constants(r, 13, 9), FUNCTIONAL, ['dense<"0x']),
    "constants_special_floats": (special_floats, EXECUTOR, ["0x7F800000", "dense<>"]),
    "tpu_replicate_executor": (tpu_rewrite, EXECUTOR, ["_tpu_replicate", "TPUReplicateMetadata"]),
    "tpu_replicate_functional": (tpu_rewrite, FUNCTIONAL, ["_tpu_replicate"]),
    "tpu_replicate_two_replicas": (tpu_replicas, FUNCTIONAL, ["num_replicas = 2"]),
    "device_launch": (placed, LAUNCH, ['"tf_device.launch"']),
    "device_launch_func": (placed, LAUNCH_FUNC, ["tf_device.launch_func"]),
}


# Other spellings


def without_properties(text: str) -> str:
    """Before MLIR had <{properties}>, all of an op's attributes shared one dictionary."""
    return text.replace("}> {", ", ").replace(" <{", " {").replace("}> :", "} :")


def as_of_2020(text: str) -> str:
    """TensorFlow 2.4 had neither the func nor the tf_type dialect."""
    return without_properties(text).replace("func.func", "func").replace("tf_type.", "tf.")


def import_graph(graph: tf.Graph, feeds: Sequence[tf.Tensor], fetches: Sequence[tf.Tensor]) -> str:
    return pywrap_mlir.import_graphdef(
        graph.as_graph_def(),
        EXECUTOR,
        False,
        [t.op.name for t in feeds],
        [DataType.Name(t.dtype.as_datatype_enum) for t in feeds],
        [",".join(map(str, t.shape)) for t in feeds],
        [t.name for t in fetches],
    )


def write_respellings(out: Writer) -> None:
    name, program = "plain_attributes", convolutions(out.rng("plain_attributes"))
    text = without_properties(convert(program, FUNCTIONAL))
    printer.run_pass_pipeline(text, "")
    assert "<{" not in text
    record(out, name, text, program)

    name, program = "spelling_of_2020", resource_loop(out.rng("spelling_of_2020"))
    record(
        out, name, as_of_2020(convert(program, EXECUTOR)), program, ["!tf.resource", "func @main"]
    )

    for name, build, pipeline in (
        ("locations_executor", attention, EXECUTOR),
        ("locations_regions", loops, REGIONS),
    ):
        program = build(out.rng(name))
        record(out, name, convert(program, pipeline, locations=True), program, ["loc(callsite("])

    name, program = "crlf_and_bom", dense(out.rng("crlf_and_bom"))
    record(out, name, "\ufeff" + convert(program, FUNCTIONAL).replace("\n", "\r\n"), program)

    # Exactly what convert_function returns: the entry is not called main.
    name, program = "signature_names_function", calls(out.rng("signature_names_function"))
    concrete = program.trace()
    args = ["--signature", concrete.name.decode()]
    record(out, name, printer.convert_function(concrete), program, args=args)

    # A TF1 graph imported with feeds and fetches; its branches are Switch and Merge.
    name, rng = "executor_switch_and_merge", out.rng("executor_switch_and_merge")
    program = Program(
        lambda x, limit: tf.cond(tf.reduce_sum(limit) > 0, lambda: x * limit, lambda: x - limit),
        [normal(rng, 2, 3), normal(rng, 3)],
    )
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            feeds = [v1.placeholder(a.dtype, a.shape) for a in program.arrays]
            text = import_graph(graph, feeds, [tf.identity(program.fn(*feeds))])
    finally:
        v1.enable_control_flow_v2()
    record(out, name, text, program, ["tf_executor.Switch", "tf_executor.Merge"])

    # The variables of an imported SavedModel are globals, bound to the trailing arguments.
    name, rng = "saved_model_globals", out.rng("saved_model_globals")
    module = tf.Module()
    module.kernel, module.bias = tf.Variable(normal(rng, 4, 3)), tf.Variable(normal(rng, 3))
    program = Program(lambda x: tf.tanh(x @ module.kernel + module.bias), [normal(rng, 2, 4)])
    module.predict = tf.function(program.fn, [tf.TensorSpec([2, 4])], autograph=False)
    with tempfile.TemporaryDirectory() as scratch:
        tf.saved_model.save(module, scratch, signatures={})
        text = printer.convert_saved_model(scratch, "predict")
    entry = re.findall(r"func\.func @\"?([^\"(]+)", text)[0]
    record(out, name, text, program, ["global_tensor", "bound_input"], ["--signature", entry])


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
    out.add(name, model="model.mlir", regression=True, **case)


def write(out: Writer) -> None:
    tf.get_logger().setLevel("ERROR")
    for name, (build, pipeline, holds) in PRINTED.items():
        program = build(out.rng(name))
        record(out, name, convert(program, pipeline), program, holds)
    write_respellings(out)
    write_typed(out)
    v1.disable_control_flow_v2()
    try:
        write_mlir_loop(out)
    finally:
        v1.enable_control_flow_v2()
