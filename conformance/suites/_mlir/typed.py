"""MLIR text as people type it in tests, in forms that TensorFlow does not print."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from cases import Writer
from suites._mlir.program import Program, normal, record

printer = tf.mlir.experimental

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


def write_typed(out: Writer) -> None:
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
