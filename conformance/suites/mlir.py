"""TF-dialect MLIR text, as TensorFlow prints it and as people write it in tests.

Inputs are arg0, arg1... and outputs result0, result1... A resource argument is fed its value and,
if the function changes it, comes back under the same key. Expected values come from the same
function run by TensorFlow, and TensorFlow's own parser checks the text.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.types_pb2 import DataType
from tensorflow.python import pywrap_mlir

from cases import Writer

v1 = tf.compat.v1
printer = tf.mlir.experimental
Rng = np.random.Generator

# Pass pipelines, named for the form that they leave.
EXECUTOR = ""
ISLANDS = "func.func(tf-executor-island-coarsening)"
UNRANKED = "func.func(tf-executor-island-coarsening,tf-executor-to-functional-conversion)"
FUNCTIONAL = "tf-standard-pipeline"
REGIONS_WITH_CALLS = f"{FUNCTIONAL},tf-functional-control-flow-to-regions"
REGIONS = f"{REGIONS_WITH_CALLS},inline"
LAUNCH = f"{FUNCTIONAL},func.func(tf-device-attribute-to-launch)"
LAUNCH_FUNC = f"{LAUNCH},tf-device-launch-outlining"


@dataclass
class Program:
    fn: Callable[..., Any]
    arrays: list[np.ndarray]
    variables: list[tf.Variable] = field(default_factory=list)
    shapes: Sequence[Any] | None = None  # as declared, if not those of the arrays
    oracle: Callable[..., Any] | None = None  # if `fn` itself needs a TPU
    case: dict[str, Any] = field(default_factory=dict)

    def trace(self) -> tf.types.experimental.ConcreteFunction:
        shapes = self.shapes or [a.shape for a in self.arrays]
        specs = [tf.TensorSpec(s, a.dtype) for s, a in zip(shapes, self.arrays, strict=True)]

        def model(*args: tf.Tensor) -> Any:  # TPU clusters take this name, so no "<lambda>"
            return self.fn(*args)

        return tf.function(model, autograph=False).get_concrete_function(*specs)


def normal(rng: Rng, *shape: int) -> np.ndarray:
    return np.asarray(rng.standard_normal(shape, np.float32))


def record(
    out: Writer,
    name: str,
    text: str,
    program: Program,
    holds: Sequence[str] = (),
    args: Sequence[str] = (),
) -> None:
    """`holds` are the spellings that the case is about. Variables follow the other arguments."""
    assert all(word in text for word in holds), f"{name} lacks one of {holds}:\n{text[:4000]}"
    before = [*program.arrays, *(v.numpy() for v in program.variables)]
    results = (program.oracle or program.fn)(*map(tf.constant, program.arrays))
    expected = {f"result{i}": r.numpy() for i, r in enumerate(tf.nest.flatten(results))}
    for i, variable in enumerate(program.variables, len(program.arrays)):
        if not np.array_equal(variable.numpy(), before[i]):
            expected[f"arg{i}"] = variable.numpy()
    (out.path(name) / "model.mlir").write_bytes(text.encode())
    out.add(
        name,
        model="model.mlir",
        args=args,
        inputs={f"arg{i}": value for i, value in enumerate(before)},
        expected=expected,
        ops=sorted(set(re.findall(r'"tf\.(\w+)"\(', text))),
        **program.case,
    )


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


# Written by hand

TEST_FILE = r"""// RUN: tf-opt %s -tf-shape-inference | FileCheck %s

!matrix = tensor<2 x 3 x f32>
#device = "/device:CPU:0"

// CHECK-LABEL: func @main
func.func @main(tensor<? x 3 x f32>, !matrix) -> (tensor<*xf32>, !matrix) {
^bb0(%lhs: tensor<? x 3 x f32>, %rhs: !matrix):
  %new_shape = arith.constant dense<[3, -1]> : tensor<2xi32>
  // CHECK: %[[SUM:.*]] = "tf.Add"(%arg0, %arg1) {
  %sum.0 = "tf.Add"(%lhs, %rhs) {T = "tfdtype$DT_FLOAT", device = #device, name = "a \"b\" // c"}
      : (tensor<? x 3 x f32>, !matrix) -> tensor<*xf32>
  %1 = "tf.Reshape"(%sum.0, %new_shape): (tensor<*xf32>, tensor<2xi32>) -> tensor<*xf32>
  // The transpose attributes are left to their defaults.
  %2 = "tf.MatMul"(%1, %rhs) : (tensor<*xf32>, !matrix) -> tensor<*xf32> loc("model.py":4:2)
  %3 = func.call @"leaky/relu"(%2) : (tensor<*xf32>) -> tensor<*xf32>
  func.return %3, %rhs : tensor<*xf32>, !matrix
}

func.func private @"leaky/relu"(%x: tensor<*xf32>) -> tensor<*xf32> {
  %0 = "tf.LeakyRelu"(%x) {alpha = 1.0e-01 : f32} : (tensor<*xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}

// Nothing calls this, so it does not matter that it cannot be compiled.
func.func @label(%x: tensor<f32>) -> tensor<!tf_type.string> {
  %0 = "tf.AsString"(%x) : (tensor<f32>) -> tensor<!tf_type.string>
  return %0 : tensor<!tf_type.string>
}
"""

GENERIC_FORM = """"builtin.module"() ({
  "func.func"() <{function_type = (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>,
                  sym_name = "main"}> ({
  ^bb0(%arg0: tensor<2x3xf32>, %arg1: tensor<2x3xf32>):
    %0 = "tf_executor.graph"() ({
      %1:2 = "tf_executor.island"() ({
        %2 = "tf.Sub"(%arg0, %arg1) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
        "tf_executor.yield"(%2) : (tensor<2x3xf32>) -> ()
      }) : () -> (tensor<2x3xf32>, !tf_executor.control)
      "tf_executor.fetch"(%1#0) : (tensor<2x3xf32>) -> ()
    }) : () -> tensor<2x3xf32>
    "func.return"(%0) : (tensor<2x3xf32>) -> ()
  }) : () -> ()
}) : () -> ()
"""

LIST_OPS = """!list = tensor<!tf_type.variant<tensor<*xf32>>>
func.func @main(%arg0: tensor<*xf32>, %arg1: tensor<*xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %shape = "tf.Const"() {value = dense<3> : tensor<1xi32>} : () -> tensor<1xi32>
  %zero = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %one = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %0 = "tf.TensorListFromTensor"(%arg0, %shape) : (tensor<*xf32>, tensor<1xi32>) -> !list
  %1 = "tf.TensorListFromTensor"(%arg1, %shape) : (tensor<*xf32>, tensor<1xi32>) -> !list
  %2 = "tf.TensorListGetItem"(%1, %one, %shape)
      : (!list, tensor<i32>, tensor<1xi32>) -> tensor<*xf32>
  %3 = "tf.TensorListSetItem"(%0, %zero, %2) : (!list, tensor<i32>, tensor<*xf32>) -> !list
  %4 = "tf.TensorListStack"(%3, %shape) : (!list, tensor<1xi32>) -> tensor<*xf32>
  func.return %2, %4 : tensor<*xf32>, tensor<*xf32>
}
"""

# Marked for a cluster, with no TPUReplicateMetadata, as pieces of larger programs are.
MARKED_OPS = """!matrix = tensor<2x3xf32>
func.func @main(%arg0: !matrix, %arg1: !matrix) -> tensor<3x2xf32> {
  %cst = "tf.Const"() {_tpu_replicate = "cluster", device = "", value = dense<[1, 0]>
      : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tf.Mul"(%arg0, %arg1) {_tpu_replicate = "cluster", device = ""}
      : (!matrix, !matrix) -> !matrix
  %1 = "tf.Transpose"(%0, %cst) {_tpu_replicate = "cluster", device = ""}
      : (!matrix, tensor<2xi32>) -> tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}
"""

CLUSTER = """!matrix = tensor<2x3xf32>
func.func @main(%arg0: !matrix, %arg1: !matrix) -> (!matrix, !matrix) {
  %0:2 = "tf_device.cluster"() ({
    %1 = "tf.Tanh"(%arg0) : (!matrix) -> !matrix
    %2 = "tf.Sub"(%1, %arg1) : (!matrix, !matrix) -> !matrix
    tf_device.return %2, %1 : !matrix, !matrix
  }) {_tpu_replicate = "cluster", device_assignment = [], num_cores_per_replica = 1 : i64,
      step_marker_location = "STEP_MARK_AT_ENTRY", topology = ""} : () -> (!matrix, !matrix)
  return %0#0, %0#1 : !matrix, !matrix
}
"""

# The results are grouped by value: both replicas' first, then both replicas' second.
REPLICATE = """!matrix = tensor<2x3xf32>
func.func @main(%arg0: !matrix, %arg1: !matrix) -> (!matrix, !matrix, !matrix, !matrix) {
  %0:4 = tf_device.replicate([%arg0, %arg1] as %mine: !matrix) {n = 2 : i32} {
    %1:2 = "tf_device.cluster"() ({
      %2 = "tf.Tanh"(%mine) : (!matrix) -> !matrix
      %3 = "tf.Mul"(%2, %arg1) : (!matrix, !matrix) -> !matrix
      tf_device.return %2, %3 : !matrix, !matrix
    }) {_tpu_replicate = "cluster", device_assignment = [], num_cores_per_replica = 1 : i64,
        step_marker_location = "STEP_MARK_AT_ENTRY", topology = ""} : () -> (!matrix, !matrix)
    tf_device.return %1#0, %1#1 : !matrix, !matrix
  }
  return %0#0, %0#1, %0#2, %0#3 : !matrix, !matrix, !matrix, !matrix
}
"""

TYPED_RESOURCE = """!matrix = tensor<2x3xf32>
!handle = tensor<!tf_type.resource<tensor<2x3xf32>>>
func.func @main(%arg0: !matrix, %arg1: !handle {tf._resource_arg_unique_id = 0 : i64}) {
  %0 = "tf.ReadVariableOp"(%arg1) : (!handle) -> !matrix
  %1 = "tf.Mul"(%0, %arg0) : (!matrix, !matrix) -> !matrix
  "tf.AssignSubVariableOp"(%arg1, %1) : (!handle, !matrix) -> ()
  return
}
"""


def write_hand_written(out: Writer) -> None:
    def add(
        name: str, text: str, fn: Callable[..., Any], passes: str | None = None, **case: Any
    ) -> None:
        """With `passes`, the case holds TensorFlow's printing of the text after them."""
        rng = out.rng(name)
        printed = printer.run_pass_pipeline(text, passes or "")
        program = Program(fn, [normal(rng, 2, 3), normal(rng, 2, 3)], case=case)
        record(out, name, text if passes is None else printed, program)

    def clustered(a: tf.Tensor, b: tf.Tensor) -> list[tf.Tensor]:
        return [tf.tanh(a) - b, tf.tanh(a)]

    def replicated(a: tf.Tensor, b: tf.Tensor) -> list[tf.Tensor]:
        return [tf.tanh(a), tf.tanh(b), tf.tanh(a) * b, tf.tanh(b) * b]

    def checked(a: tf.Tensor, b: tf.Tensor) -> list[tf.Tensor]:
        return [tf.nn.leaky_relu(tf.reshape(a + b, [3, -1]) @ b, 0.1), b]

    add("written_test_file", TEST_FILE, checked)
    add("written_generic_form", GENERIC_FORM, tf.subtract)
    add("written_list_ops", LIST_OPS, lambda a, b: [b[1], tf.stack([b[1], a[1]])])
    add("tpu_replicate_without_metadata", MARKED_OPS, lambda a, b: tf.transpose(a * b), "")
    add("device_cluster", CLUSTER, clustered, "")
    add("device_cluster_func", CLUSTER, clustered, "tf-device-cluster-outlining")
    add("device_replicate", REPLICATE, replicated, "", target="v5e:2x2")

    name, rng = "typed_resource_and_no_results", out.rng("typed_resource_and_no_results")
    state = tf.Variable(normal(rng, 2, 3))

    def decay(x: tf.Tensor) -> list[tf.Tensor]:
        state.assign_sub(state * x)
        return []

    text = printer.run_pass_pipeline(TYPED_RESOURCE, "")
    record(out, name, text, Program(decay, [normal(rng, 2, 3)], [state]))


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
    write_hand_written(out)
    v1.disable_control_flow_v2()
    try:
        write_mlir_loop(out)
    finally:
        v1.enable_control_flow_v2()
