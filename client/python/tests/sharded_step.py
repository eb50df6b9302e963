"""Two replicas of two cores each train a variable, with sharded inputs and outputs."""

import sys

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.tpu.topology_pb2 import TopologyProto
from tensorflow.python.compiler.xla.experimental import xla_sharding

import tpubridge
from tpubridge import tracing

chips = [n for y in (0, 1) for x in (0, 1) for n in (x, y, 0, 0)]
slice_ = TopologyProto(
    mesh_shape=[2, 2, 1, 1], num_tasks=1, num_tpu_devices_per_task=4, device_coordinates=chips
)
topology = tf.tpu.experimental.Topology(slice_.SerializeToString())
assignment = tf.tpu.experimental.DeviceAssignment.build(topology, [1, 2, 1, 1], num_replicas=2)
strategy = tracing.strategy(device_assignment=assignment)

rng = np.random.default_rng(0)
expected, batches = (
    rng.standard_normal((5, 3), np.float32),
    rng.standard_normal((3, 8, 5), np.float32),
)
with strategy.scope():
    weights = tf.Variable(expected, aggregation=tf.VariableAggregation.SUM)


def replica_step(x):
    x = strategy.experimental_split_to_logical_devices(x, [2, 1])
    y = x @ xla_sharding.split(weights.read_value(), 1, 2, use_sharding_op=True)
    weights.assign_sub(0.01 * tf.matmul(x, y, transpose_a=True))
    return strategy.experimental_split_to_logical_devices(y, [2, 1])


def train(x):
    return tf.concat(
        strategy.experimental_local_results(
            strategy.run(replica_step, [tracing.split(strategy, x)])
        ),
        0,
    )


traced = tracing.trace(train, x=batches[0])
bundle = tpubridge.Client(sys.argv[1]).compile(traced, "cpu")
assert [2, 1] in [arg["tiles"] for arg in bundle.clusters[0].manifest["args"]]
step = tpubridge.load(bundle, traced.captures)
for x in batches:
    np.testing.assert_allclose(step(x=x)[traced.fetches[0]], x @ expected, rtol=1e-4, atol=1e-5)
    expected = expected - 0.01 * x.T @ (x @ expected)
for value in step.variables.values():
    np.testing.assert_allclose(value, expected, rtol=1e-4, atol=1e-5)
