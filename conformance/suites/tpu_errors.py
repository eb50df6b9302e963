"""Broken TPU graphs and metadata. Each must be refused with a message that names the culprit."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.compiler.xla.experimental import xla_sharding

from suites._tpu import Case, GraphDef, Suite, node_named, raw, regression, tpu
from suites.tpu_sharding import spmd

suite = Suite()
write = suite.write
METADATA = "TPUReplicateMetadata"
CLUSTER = "left_tower"


def sound_graph(
    c: Case, fn: Callable[[tf.Tensor], Any] = tf.tanh, replicas: int = 2, cores: int = 1
) -> GraphDef:
    """A cluster named CLUSTER from `input0` to `output0`, for the caller to break."""
    (ys,) = c.replicate(fn, c.feeds("x", c.normal(replicas, c.size(4), 4)), cores=cores)
    c.fetch_each(ys)
    for node in c.graph_def().node:
        for key in ("_tpu_replicate", "_tpu_compilation_status", "_pivot_for_cluster"):
            if key in node.attr:
                node.attr[key].s = CLUSTER.encode()
    return c.graph_def()


def sound_metadata(c: Case, cores: int = 1) -> Any:
    """Metadata for a function body of `features` and `kernel`, for the caller to break."""
    y = c.feed("features", c.normal(c.size(2), 6)) @ c.feed("kernel", c.normal(6, 4))
    c.as_function_body(["features", "kernel"], [y])
    metadata = c.describe(["features", "kernel"], results=1, cores=cores)
    c.inputs.clear()
    return metadata


# The cluster's structure


@suite.case
def missing_replicate_metadata(c: Case) -> None:
    graph = sound_graph(c)
    graph.node.remove(node_named(graph, METADATA))
    for node in graph.node:
        node.input[:] = [name for name in node.input if name != f"^{METADATA}"]
    c.check(error=[METADATA, CLUSTER])


@suite.case
def duplicate_replicate_metadata(c: Case) -> None:
    graph = sound_graph(c)
    second = graph.node.add()
    second.CopyFrom(node_named(graph, METADATA))
    second.name = "second_opinion"
    node_named(graph, "replicated_input_0").input.append("^second_opinion")
    c.check(error=[METADATA, CLUSTER])


@suite.case
def zero_replicas(c: Case) -> None:
    node_named(sound_graph(c, replicas=1), METADATA).attr["num_replicas"].i = 0
    c.check(error=["num_replicas"])


@suite.case
def too_few_inputs_for_replicas(c: Case) -> None:
    fan_in = node_named(sound_graph(c, replicas=4), "input0")
    del fan_in.input[3]
    fan_in.attr["N"].i = 3
    c.check(error=["input0"])


@suite.case
def too_many_outputs_for_replicas(c: Case) -> None:
    node_named(sound_graph(c), "output0").attr["num_replicas"].i = 3
    c.check(error=["output0"])


@suite.case
def packed_input_with_two_operands(c: Case) -> None:
    node_named(sound_graph(c), "input0").attr["is_packed"].b = True
    c.check(error=["input0"])


@suite.case
def replicas_differ_in_shape(c: Case) -> None:
    graph = sound_graph(c)
    c.inputs["x1"] = c.inputs["x1"][1:]
    node_named(graph, "x1").attr["shape"].shape.dim[0].size -= 1
    c.check(error=["input0"])


@suite.case
def cycle_through_the_host(c: Case) -> None:
    """A node that is not in the cluster both reads from it and feeds it."""
    graph = sound_graph(c, lambda x: tf.exp(tf.sin(tf.tanh(x), name="host_detour")), replicas=1)
    del node_named(graph, "host_detour").attr["_tpu_replicate"]
    c.check(error=["host_detour"])


@suite.case
@regression
def written_variable_enters_in_two_ways(c: Case) -> None:
    first, second = (c.variable(name, c.normal()) for name in ("first", "second"))
    own = raw.TPUReplicatedInput(inputs=[first.handle, second.handle], name="own")

    def compute(x: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([raw.AssignVariableOp(resource=own, value=x)]):
            return first.read_value()

    c.fetch_each(c.replicate(compute, c.feeds("x", c.normal(2)))[0])
    c.check(error=["own", "first"])


# Ops inside the cluster


@suite.case
def string_op_without_soft_placement(c: Case) -> None:
    sound_graph(c, lambda x: x * tf.strings.to_number(tf.as_string(tf.exp(x), name="spell_out")))
    c.check(error=["spell_out", "AsString"])


@suite.case
def group_assignment_not_constant(c: Case) -> None:
    def compute(x: tf.Tensor) -> tf.Tensor:
        groups = tf.cast(x[:1, :2] > 0, tf.int32)
        return raw.CrossReplicaSum(input=x, group_assignment=groups, name="sum_gradients")

    sound_graph(c, compute)
    c.inputs.clear()
    c.check(error=["sum_gradients"])


@suite.case
def group_names_absent_replica(c: Case) -> None:
    sound_graph(c, lambda x: tpu.cross_replica_sum(x, [[0, 5]], name="sum_gradients"))
    c.check(error=["sum_gradients"])


@suite.case
def sharding_names_absent_core(c: Case) -> None:
    def compute(x: tf.Tensor) -> tf.Tensor:
        with tf.name_scope("four_ways"):
            return tf.tanh(xla_sharding.split(x, 0, 4, use_sharding_op=True))

    sound_graph(c, compute, replicas=1, cores=2)
    c.check(error=["four_ways"])


@suite.case
def too_many_shards_for_cores(c: Case) -> None:
    shards = c.feeds("x", c.normal(4, c.size(), 3))
    whole = raw.TPUPartitionedInputV2(inputs=shards, partition_dims=[4, 1], name="four_shards")
    c.fetch_each(c.replicate(tf.tanh, [xla_sharding.split(whole, 0, 4)], cores=2)[0])
    c.check(error=["four_shards"])


# Devices


@suite.each((8, 1), (4, 2))
def more_cores_than_the_target(c: Case, replicas: int, cores: int) -> None:
    sound_graph(c, replicas=replicas, cores=cores)
    c.check(target="v5e:2x2", error=["replica", "v5e:2x2"])


@suite.case
def device_assignment_too_short(c: Case) -> None:
    del node_named(sound_graph(c, cores=2), METADATA).attr["device_assignment"].list.i[-4:]
    c.check(error=["device_assignment"])


@suite.case
def device_assigned_twice(c: Case) -> None:
    coordinates = node_named(sound_graph(c, cores=2), METADATA).attr["device_assignment"].list.i
    coordinates[-4:] = coordinates[:4]
    c.check(error=["device_assignment"])


@suite.case
@regression
def topology_of_another_slice(c: Case) -> None:
    c.fetch_each(spmd(c, 2, tf.exp, x=c.normal(4)))
    c.check(target="v5e:2x4", error=["topology", "2x2"])


# --metadata that contradicts the graph


@suite.case
def metadata_wrong_dtype(c: Case) -> None:
    metadata = sound_metadata(c)
    metadata.args[1].dtype = tf.int32.as_datatype_enum
    c.metadata(metadata)
    c.check(error=["kernel"])


@suite.case
def metadata_lacks_an_argument(c: Case) -> None:
    metadata = sound_metadata(c)
    del metadata.args[1]
    c.metadata(metadata)
    c.check(error=["metadata", "arg"])


@suite.case
def metadata_contradicts_placeholder_shape(c: Case) -> None:
    c.fetch(tf.tanh(c.feed("features", c.normal(c.size(), 6))))
    metadata = c.describe(["features"], results=1)
    metadata.args[0].shape.dim[1].size = 9
    c.inputs.clear()
    c.metadata(metadata, text=True)
    c.check(error=["features"])


@suite.case
def metadata_sharding_of_wrong_rank(c: Case) -> None:
    metadata = sound_metadata(c, cores=2)
    tiles = xla_sharding.Sharding.tile(np.arange(2).reshape(1, 1, 2))
    metadata.args[0].sharding.CopyFrom(tiles.proto)
    c.metadata(metadata)
    c.check(error=["features", "sharding"])


@suite.case
def metadata_cut_short(c: Case) -> None:
    c.metadata_file("cut_short.pb", sound_metadata(c).SerializeToString()[:9])
    c.check(error=["cut_short.pb"])
