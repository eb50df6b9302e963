"""TPU programs as TensorFlow's own APIs build them. Building needs no TPU."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.tpu import topology_pb2
from tensorflow.python.compiler.xla.experimental import xla_sharding

tpu = tf.compat.v1.tpu


@dataclass(frozen=True)
class Program:
    function: Callable[..., Any]
    shapes: Sequence[Sequence[int]]
    variables: Sequence[Sequence[int]] = ()

    def build(self) -> tuple[tf.compat.v1.GraphDef, list[str]]:
        """The graph and its fetches. The function takes the variables, and then the tensors."""
        with tf.Graph().as_default() as graph:
            variables = [tf.Variable(tf.zeros(shape)) for shape in self.variables]

            def model(*inputs: tf.Tensor) -> Any:
                return self.function(*variables, *inputs)

            feeds = [tf.compat.v1.placeholder(tf.float32, shape) for shape in self.shapes]
            outputs = tf.nest.flatten(tf.function(model, autograph=False)(*feeds))
            fetches = [tf.identity(output).op.name for output in outputs]
        return tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), fetches), fetches


def topology(mesh: Sequence[int]) -> Any:
    """A slice of `mesh` chips with one core each, as if one host had them all."""
    width, height, depth = mesh
    chips = itertools.product(range(depth), range(height), range(width))
    proto = topology_pb2.TopologyProto(
        mesh_shape=[*mesh, 1],
        num_tasks=1,
        num_tpu_devices_per_task=math.prod(mesh),
        device_coordinates=[n for z, y, x in chips for n in (x, y, z, 0)],
    )
    return tf.tpu.experimental.Topology(proto.SerializeToString())


def replicate(step: Callable[..., Any], rows: Sequence[Sequence[Any]], cores: int = 1) -> Any:
    """Runs `step` on each row of inputs, on a 2x4 slice."""
    block = {1: [1, 1, 1, 1], 2: [1, 2, 1, 1], 4: [2, 2, 1, 1]}[cores]
    assignment = tf.tpu.experimental.DeviceAssignment.build(
        topology([2, 4, 1]), block, num_replicas=len(rows)
    )
    return tpu.replicate(step, [list(row) for row in rows], device_assignment=assignment)


def split(x: tf.Tensor, axis: int, cores: int = 2) -> tf.Tensor:
    return xla_sharding.split(x, axis, cores, use_sharding_op=True)


def broadcast_and_replicated(a: tf.Tensor, b: tf.Tensor, shared: tf.Tensor) -> Any:
    return replicate(lambda x: (x @ shared, tf.argmax(x, 0, tf.int32)), [[a], [b]])


def variables_read_and_written(
    read: tf.Variable, both: tf.Variable, written: tf.Variable, x: tf.Tensor
) -> Any:
    def step(value: tf.Tensor) -> tf.Tensor:
        both.assign_add(value * read)
        written.assign(tf.stack([value, value]))
        return tf.reduce_sum(value)

    return replicate(step, [[x]])


def sharded_matmul(x: tf.Tensor, w: tf.Tensor) -> Any:
    return replicate(lambda a, b: split(a @ split(b, 1, 4), 1, 4), [[x, w]], cores=4)


def sharding_through_casts(x: tf.Tensor, other: tf.Tensor) -> Any:
    def step(a: tf.Tensor, b: tf.Tensor) -> Any:
        return tf.tanh(split(tf.cast(a, tf.bfloat16), 0)), tf.reduce_sum(b, 0)

    return replicate(step, [[x, other]], cores=2)


def sharding_as_attribute(x: tf.Tensor, w: tf.Tensor) -> Any:
    def step(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        return xla_sharding.split(xla_sharding.split(a, 0, 2) @ b, 1, 2)

    return replicate(step, [[x, w]], cores=2)


def partly_replicated(x: tf.Tensor) -> Any:
    mesh = np.arange(4).reshape(2, 2)

    def step(a: tf.Tensor) -> tf.Tensor:
        rows = xla_sharding.mesh_split(a, mesh, [0, -1], use_sharding_op=True)
        return xla_sharding.mesh_split(tf.cumsum(rows), mesh, [1, 0], use_sharding_op=True)

    return replicate(step, [[x]], cores=4)


def sharded_update(weights: tf.Variable, a: tf.Tensor, b: tf.Tensor) -> Any:
    def step(x: tf.Tensor) -> tf.Tensor:
        value = split(weights.read_value(), 1)
        y = x @ value
        weights.assign(value - tpu.cross_replica_sum(tf.matmul(x, y, transpose_a=True)))
        return tf.reduce_sum(y)

    return replicate(step, [[a], [b]], cores=2)


def sharding_in_a_call(x: tf.Tensor) -> Any:
    inner = tf.function(lambda a: split(tf.cumsum(split(a, 0)), 1), autograph=False)
    return replicate(inner, [[x]], cores=2)


def partitioned(top: tf.Tensor, bottom: tf.Tensor) -> Any:
    whole = tf.raw_ops.TPUPartitionedInputV2(inputs=[top, bottom], partition_dims=[2, 1])
    ((y,),) = replicate(tf.cumsum, [[xla_sharding.split(whole, 0, 2)]], cores=2)
    shards = tf.raw_ops.TPUPartitionedOutputV2(inputs=y, num_splits=2, partition_dims=[1, 2])
    xla_sharding.Sharding.tile(np.arange(2).reshape(1, 2)).apply_to_operation(shards[0].op)
    return shards


def head_and_tail(a: tf.Tensor, b: tf.Tensor) -> Any:
    def step(x: tf.Tensor) -> tf.Tensor:
        sums = tpu.outside_compilation(lambda v: tf.reduce_sum(v, 0), x)
        return tpu.outside_compilation(tf.reduce_max, tf.tile(sums, [2]))

    return replicate(step, [[a], [b]])


def host_in_the_middle(x: tf.Tensor) -> Any:
    def step(a: tf.Tensor) -> tf.Tensor:
        return tf.exp(tpu.outside_compilation(lambda v: tf.reduce_sum(v, 0), tf.tanh(a)))

    return replicate(step, [[x]])


def two_clusters(a: tf.Tensor, b: tf.Tensor) -> Any:
    sums = replicate(lambda x: tf.reduce_sum(x, 0), [[a], [b]])
    return replicate(tf.exp, [[tf.concat([total for (total,) in sums], 0)]])


def cluster_in_a_loop(total: tf.Variable, x: tf.Tensor) -> Any:
    def body(value: tf.Tensor) -> Any:
        return replicate(lambda v: v + total.assign_add(tf.reduce_sum(v, 0)), [[value]])[0]

    return tf.while_loop(lambda value: tf.reduce_max(value) < 100, body, [x])


PROGRAMS = {
    program.function.__name__: program
    for program in [
        Program(broadcast_and_replicated, [[4, 6], [4, 6], [6, 3]]),
        Program(variables_read_and_written, [[7]], variables=[[], [7], [2, 7]]),
        Program(sharded_matmul, [[3, 7], [7, 8]]),
        Program(sharding_through_casts, [[4, 3], [6, 5]]),
        Program(sharding_as_attribute, [[4, 7], [7, 6]]),
        Program(partly_replicated, [[4, 6]]),
        Program(sharded_update, [[3, 7], [3, 7]], variables=[[7, 4]]),
        Program(sharding_in_a_call, [[4, 6]]),
        Program(partitioned, [[2, 6], [2, 6]]),
        Program(head_and_tail, [[4, 3], [4, 3]]),
        Program(host_in_the_middle, [[4, 3]]),
        Program(two_clusters, [[4, 3], [4, 3]]),
        Program(cluster_in_a_loop, [[4, 3]], variables=[[3]]),
    ]
}
