"""Several cores per replica: sharding annotations, partitioned inputs, and compile metadata."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.compiler.xla.experimental import xla_sharding
from tensorflow.python.tpu import training_loop

from suites._tpu import (
    Case,
    DeviceAssignment,
    Suite,
    parameter,
    raw,
    regression,
    result,
    topology,
    tpu,
    variable,
)

Sharding = xla_sharding.Sharding
suite = Suite()
write = suite.write
MESH = np.arange(4).reshape(2, 2)


def split(x: tf.Tensor, axis: int, cores: int) -> tf.Tensor:
    return xla_sharding.split(x, axis, cores, use_sharding_op=True)


def on_mesh(x: tf.Tensor, *mesh_axes: int) -> tf.Tensor:
    """Splits each axis of `x` along an axis of the 2x2 mesh; -1 leaves it whole."""
    return xla_sharding.mesh_split(x, MESH, list(mesh_axes), use_sharding_op=True)


def spmd(c: Case, cores: int, fn: Callable[..., Any], **arrays: np.ndarray) -> list[tf.Tensor]:
    """Runs `fn` on one replica of `cores` cores, with the arrays as its fed arguments."""
    feeds = [[c.feed(name, array)] for name, array in arrays.items()]
    return [output for (output,) in c.replicate(fn, *feeds, cores=cores)]


def tiled(*tiles: int) -> Any:
    return Sharding.tile(np.arange(np.prod(tiles)).reshape(tiles))


def joined(shards: list[tf.Tensor], *tiles: int) -> tf.Tensor:
    """One logical tensor or variable made of a shard for each core."""
    whole = raw.TPUPartitionedInputV2(inputs=shards, partition_dims=tiles)
    return tiled(*tiles).apply_to_tensor(whole)


def pieces(whole: tf.Tensor, *tiles: int) -> list[tf.Tensor]:
    count = int(np.prod(tiles))
    shards = raw.TPUPartitionedOutputV2(inputs=whole, num_splits=count, partition_dims=tiles)
    tiled(*tiles).apply_to_operation(shards[0].op)
    return shards


def blocks(x: np.ndarray, rows: int, columns: int) -> list[np.ndarray]:
    return [block for band in np.split(x, rows) for block in np.split(band, columns, 1)]


# Annotations inside the cluster


@suite.case
def column_parallel_matmul(c: Case) -> None:
    x, w = c.normal(c.size(), 7), c.normal(7, c.size(4))
    (y,) = spmd(c, 4, lambda a, b: split(a @ split(b, 1, 4), 1, 4), x=x, w=w)
    c.fetch(y, x @ w)
    c.cluster(
        cores=4,
        args=[parameter(x.shape, tiles=None), parameter(w.shape, tiles=[1, 4])],
        results=[result(y.shape, tiles=[1, 4])],
    )


@suite.case
def split_contraction(c: Case) -> None:
    """Both operands are split along the summed axis; the result is whole on each core."""
    depth = c.size(2)
    x, w = c.normal(3, depth), c.normal(depth, 5)

    def compute(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        return xla_sharding.replicate(split(a, 1, 2) @ split(b, 0, 2), use_sharding_op=True)

    c.fetch(spmd(c, 2, compute, x=x, w=w)[0], x @ w)
    c.cluster(
        cores=2,
        args=[parameter(x.shape, tiles=[1, 2]), parameter(w.shape, tiles=[2, 1])],
        results=[result([3, 5], tiles=None)],
    )


@suite.case
def tiles_in_shuffled_order(c: Case) -> None:
    """The tile assignment says which core holds which block, and differs in and out."""
    x = c.normal(c.size(2), c.size(4))

    def compute(a: tf.Tensor) -> tf.Tensor:
        a = xla_sharding.tile(a, np.array([[3, 0], [1, 2]]), use_sharding_op=True)
        return xla_sharding.tile(tf.cumsum(a, 1), np.array([[2, 0, 3, 1]]), use_sharding_op=True)

    c.fetch(spmd(c, 4, compute, x=x)[0], np.cumsum(x, 1))
    c.cluster(
        cores=4, args=[parameter(x.shape, tiles=[2, 2])], results=[result(x.shape, tiles=[1, 4])]
    )


@suite.case
def mesh_with_partial_replication(c: Case) -> None:
    """Each operand is split along one mesh axis and copied along the other."""
    x, w = c.normal(c.size(2), 7), c.normal(7, c.size(2))

    def compute(a: tf.Tensor, b: tf.Tensor) -> Any:
        product = on_mesh(on_mesh(a, 0, -1) @ on_mesh(b, -1, 1), 0, 1)
        return product, on_mesh(tf.reduce_sum(product, 0), 1)

    c.fetch_each(spmd(c, 4, compute, x=x, w=w), [x @ w, (x @ w).sum(0)])
    c.cluster(cores=4, results=[result([len(x), w.shape[1]], tiles=[2, 2])])


@suite.case
def sharding_found_through_cast(c: Case) -> None:
    x = c.integers(c.size(2), 3).astype(np.float32)

    def compute(a: tf.Tensor) -> tf.Tensor:
        return tf.identity(split(tf.identity(tf.cast(a, tf.bfloat16)), 0, 2) * 2)

    c.fetch(spmd(c, 2, compute, x=x)[0], 2 * x)
    c.cluster(
        cores=2,
        args=[parameter(x.shape, tiles=[2, 1])],
        results=[result(x.shape, "DT_BFLOAT16", tiles=[2, 1])],
    )


@suite.case
def sharding_as_attribute(c: Case) -> None:
    """xla_sharding's default: no XlaSharding op, only _XlaSharding on the producing node."""
    x, w = c.normal(c.size(2), 7), c.normal(7, 6)

    def compute(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        return xla_sharding.split(xla_sharding.split(a, 0, 2) @ b, 1, 2)

    c.fetch(spmd(c, 2, compute, x=x, w=w)[0], x @ w)
    c.cluster(cores=2, results=[result([len(x), 6], tiles=[1, 2])])


@suite.case
def uneven_split(c: Case) -> None:
    """The rows do not divide among the cores, and the padding must not reach the result."""
    x, w = c.normal(c.size(4) + 1, 6), c.normal(6, 3)
    (y,) = spmd(c, 4, lambda a, b: tf.reduce_mean(tf.exp(split(a @ b, 0, 4) / 4), 0), x=x, w=w)
    c.fetch(y, np.exp(x @ w / 4).mean(0))
    c.cluster(cores=4, args=[parameter(x.shape, tiles=None)], results=[result([3], tiles=None)])


@suite.case
def spatially_split_convolution(c: Case) -> None:
    images, kernel = c.normal(2, c.size(2) + 4, 8, 3), 0.3 * c.normal(3, 3, 3, 4)

    def convolve(x: tf.Tensor, k: tf.Tensor) -> tf.Tensor:
        return tf.nn.max_pool2d(tf.nn.conv2d(x, k, 1, "SAME"), 2, 2, "VALID")

    def compute(x: tf.Tensor, k: tf.Tensor) -> tf.Tensor:
        return convolve(tiled(1, 2, 2, 1).apply_to_tensor(x, use_sharding_op=True), k)

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        expected = session.run(convolve(tf.constant(images), tf.constant(kernel)))
    c.fetch(spmd(c, 4, compute, images=images, kernel=kernel)[0], expected)
    c.cluster(cores=4, args=[parameter(images.shape, tiles=[1, 2, 2, 1])])


@suite.case
def ops_pinned_to_cores(c: Case) -> None:
    """The older kind of model parallelism: each layer lives whole on one core."""
    x, w = c.normal(c.size(), 6), 0.4 * c.normal(6, 6)

    def compute(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        for core in range(2):
            with tf.device(tpu.core(core)):
                a = tf.tanh(a @ b)
        return a

    c.fetch(spmd(c, 2, compute, x=x, w=w)[0], np.tanh(np.tanh(x @ w) @ w))
    c.cluster(cores=2, results=[result(x.shape, tiles=None)])


@suite.each((1, 4), (2, 2), (4, 2))
def sharded_training(c: Case, replicas: int, cores: int) -> None:
    """The host holds the whole variable; each core reads and updates its own columns."""
    batch, width = c.size(), c.size(cores)
    xs, w = c.normal(replicas, batch, 7), c.normal(7, width)
    weights = c.variable("w", w)

    def step(x: tf.Tensor) -> tf.Tensor:
        value = split(weights.read_value(), 1, cores)
        loss = tf.reduce_mean(tf.square(x @ value))
        gradient = tpu.cross_replica_sum(tf.gradients(loss, value)[0])
        with tf.control_dependencies([weights.assign(value - 0.1 * gradient, read_value=False)]):
            return tf.identity(loss)

    (losses,) = c.replicate(step, c.feeds("x", xs), cores=cores)
    c.fetch_each(losses, np.square(xs @ w).mean((1, 2)))
    c.updated("w", w - 0.2 * np.einsum("rbi,rbo->io", xs, xs @ w) / (batch * width))
    c.cluster(
        replicas,
        cores,
        args=[variable(w.shape, updated=True, tiles=[1, cores])],
        results=[result([], tiles=None)],
    )


@suite.case
def sharded_loop_on_chosen_cores(c: Case) -> None:
    """Two replicas whose cores are interleaved across the slice."""
    xs = c.normal(2, c.size(2), 3)
    cores = [[[1, 1, 0, 0], [0, 0, 0, 0]], [[0, 1, 0, 0], [1, 0, 0, 0]]]

    def body(x: tf.Tensor) -> tf.Tensor:
        return split(tf.reverse(x, [0]) + 0.25 * tpu.cross_replica_sum(x), 0, 2)

    (ys,) = c.replicate(
        lambda x: training_loop.repeat(3, body, [split(x, 0, 2)]),
        c.feeds("x", xs),
        cores=2,
        device_assignment=DeviceAssignment(topology(4), cores),
    )
    for _ in range(3):
        xs = xs[:, ::-1] + 0.25 * xs.sum(0)
    c.fetch_each(ys, xs)
    c.cluster(2, 2, args=[parameter(xs[0].shape, tiles=[2, 1])])


@suite.each(1, 2)
def manual_partitioning(c: Case, replicas: int) -> None:
    """Between the two conversions each core sees only its own rows, so they shape the result."""
    xs = c.normal(replicas, c.size(4), 3)

    def compute(x: tf.Tensor) -> tf.Tensor:
        x = split(x, 0, 4)
        sharding = xla_sharding.get_tensor_sharding(x)
        local = xla_sharding.auto_to_manual_spmd_partition(x, sharding)
        local = tf.cumsum(local) - tf.reduce_max(local)
        return xla_sharding.manual_to_auto_spmd_partition(local, sharding, x.shape)

    (ys,) = c.replicate(compute, c.feeds("x", xs), cores=4)
    for y, x in zip(ys, xs):
        c.fetch(y, np.concatenate([part.cumsum(0) - part.max() for part in np.split(x, 4)]))
    c.cluster(replicas, 4, args=[parameter(xs[0].shape, tiles=[4, 1])])
    c.check(hlo=["SPMDFullToShardShape", "SPMDShardToFullShape"])


@suite.case
@regression
def sharding_stops_at_a_broadcast(c: Case) -> None:
    x, row = c.normal(c.size(2), 3), c.normal(1, 3)
    (y,) = spmd(c, 2, lambda a, b: split(a + b, 0, 2), x=x, row=row)
    c.fetch(y, x + row)
    c.cluster(cores=2, args=[parameter(x.shape, tiles=[2, 1]), parameter([1, 3], tiles=None)])


@suite.case
@regression
def uneven_argument_and_result(c: Case) -> None:
    x = c.normal(5, 7)
    (y,) = spmd(c, 4, lambda a: split(tf.cumsum(on_mesh(a, 1, 0)), 0, 4), x=x)
    c.fetch(y, x.cumsum(0))
    c.cluster(
        cores=4, args=[parameter(x.shape, tiles=[2, 2])], results=[result(x.shape, tiles=[4, 1])]
    )


@suite.case
@regression
def manual_along_one_axis(c: Case) -> None:
    """Each core sees only its own rows, while the partitioner still handles the columns."""
    x = c.normal(c.size(2), c.size(2))

    def compute(a: tf.Tensor) -> tf.Tensor:
        sharding = xla_sharding.mesh_split_sharding(MESH, [0, 1]).proto.SerializeToString()
        rows = xla_sharding.auto_to_manual_spmd_partition(a, sharding, single_dim=0)
        rows = tf.cumsum(rows) - tf.reduce_max(rows)
        return xla_sharding.manual_to_auto_spmd_partition(rows, sharding, a.shape, single_dim=0)

    expected = np.concatenate([half.cumsum(0) - half.max() for half in np.split(x, 2)])
    c.fetch(spmd(c, 4, compute, x=x)[0], expected)


@suite.case
@regression
def cores_without_spmd(c: Case) -> None:
    """Arguments and results are on core 0, unless a device says otherwise."""
    xs, start = c.normal(2, c.size()), c.normal()
    total = c.variable("total", start)

    def compute(x: tf.Tensor) -> Any:
        summed = tpu.cross_replica_sum(tf.cumsum(x))
        with tf.device(tpu.core(1)):
            shaped = tf.reshape(tf.cumsum(summed), tf.constant([1, -1]))
        return shaped, total.assign_add(tf.reduce_sum(summed)).read_value()

    options = tpu.XLAOptions(use_spmd_for_xla_partitioning=False)
    ys, totals = c.replicate(compute, c.feeds("x", xs), cores=2, xla_options=options)
    summed = xs.cumsum(1).sum(0)
    c.fetch_each(ys, [summed.cumsum()[None]] * 2)
    c.fetch(totals[1], start + summed.sum())
    c.updated("total", start + summed.sum())
    c.cluster(2, 2, args=[{"sharding": {"text": "{maximal device=0}"}}] * 2)


# Inputs, outputs and variables that the host holds as one shard per core


@suite.each(1, 2)
def partitioned_input_and_output(c: Case, replicas: int) -> None:
    xs = c.normal(replicas, c.size(4), c.size(2))
    wholes = [joined(c.feeds(f"x{r}_", blocks(x, 2, 2)), 2, 2) for r, x in enumerate(xs)]
    (ys,) = c.replicate(lambda x: tf.cumsum(x) + tpu.cross_replica_sum(x), wholes, cores=4)
    for y, x in zip(ys, xs):
        c.fetch_each(pieces(y, 4, 1), blocks(x.cumsum(0) + xs.sum(0), 4, 1))
    shape = xs[0].shape
    c.cluster(
        replicas, 4, args=[parameter(shape, tiles=[2, 2])], results=[result(shape, tiles=[4, 1])]
    )


@suite.case
def partitioned_ops_version_1(c: Case) -> None:
    x = c.normal(3, c.size(2))
    whole = raw.TPUPartitionedInput(inputs=c.feeds("x", np.split(x, 2, 1)), partition_dim=1)
    ((y,),) = c.replicate(tf.nn.softmax, [tiled(1, 2).apply_to_tensor(whole)], cores=2)
    shards = raw.TPUPartitionedOutput(inputs=y, num_splits=2, partition_dim=1)
    tiled(1, 2).apply_to_operation(shards[0].op)
    c.fetch_each(shards, np.split(np.exp(x) / np.exp(x).sum(1, keepdims=True), 2, 1))
    c.cluster(
        cores=2, args=[parameter(x.shape, tiles=[1, 2])], results=[result(x.shape, tiles=[1, 2])]
    )


@suite.case
def partitioned_variable(c: Case) -> None:
    shape = (c.size(2), 7)
    w, x = c.normal(*shape), c.normal(7, 7)
    shards = [c.variable(f"w{i}", part) for i, part in enumerate(np.split(w, 2))]
    handle = joined([shard.handle for shard in shards], 2, 1)

    def compute(a: tf.Tensor) -> tf.Tensor:
        value = tf.reverse(raw.ReadVariableOp(resource=handle, dtype=a.dtype), [0]) @ a
        with tf.control_dependencies([raw.AssignVariableOp(resource=handle, value=value)]):
            return tf.reduce_sum(value, 0)

    c.fetch(spmd(c, 2, compute, x=x)[0], (w @ x).sum(0))
    for i, part in enumerate(np.split(w[::-1] @ x, 2)):
        c.updated(f"w{i}", part)
    c.cluster(cores=2, args=[variable(shape, updated=True, tiles=[2, 1])])


# --metadata: the whole graph is one computation, and the proto describes its boundary.


@suite.each("binary", "text")
def metadata_for_function_body(c: Case, encoding: str) -> None:
    """Arguments go by their `index`, which here is not the order of the nodes."""
    x, w, bias = c.normal(c.size(), 6), c.normal(6, 7), c.normal(7)
    weights, frozen = c.variable("w", w), c.feed("bias", bias)
    y = c.feed("x", x) @ weights.assign_add(tf.ones_like(w)) + frozen
    names = ["x", "w", "bias"]
    c.as_function_body(names, [y, tf.argmax(y, 1, tf.int32)])
    metadata = c.describe(names, results=2)
    metadata.args[2].kind = "GUARANTEED_CONSTANT"
    c.metadata(metadata, text=encoding == "text")
    expected = x @ (w + 1) + bias
    c.expected.update({"ret0:0": expected, "ret1:0": expected.argmax(1).astype(np.int32)})
    c.updated("w", w + 1)
    c.cluster(
        args=[
            parameter(x.shape),
            variable(w.shape, updated=True),
            result(bias.shape, kind="GUARANTEED_CONSTANT"),
        ],
        results=[result(expected.shape), result([len(x)], "DT_INT32")],
    )


@suite.case
def metadata_shards_feeds_and_fetches(c: Case) -> None:
    """The graph has no annotations: every sharding comes from the metadata."""
    x, w = c.normal(c.size(2), 7), c.normal(7, c.size(4))
    y = tf.nn.relu(c.feed("x", x, [None, 7]) @ c.feed("w", w))
    c.fetch(y, np.maximum(x @ w, 0))
    c.fetch(tf.reduce_max(y), (x @ w).max())
    metadata = c.describe(["x", "w"], results=2, cores=4)
    metadata.args[1].sharding.CopyFrom(tiled(1, 4).proto)
    metadata.retvals[0].sharding.CopyFrom(tiled(2, 2).proto)
    c.metadata(metadata, text=True)
    c.cluster(
        cores=4,
        args=[parameter(x.shape, tiles=None), parameter(w.shape, tiles=[1, 4])],
        results=[result([len(x), w.shape[1]], tiles=[2, 2]), result([], tiles=None)],
    )


@suite.case
def metadata_replicas_and_cores(c: Case) -> None:
    """Every replica gets the one fed array, and the outputs are replica 0's."""
    x = c.normal(c.size(2), 3)
    y = tpu.cross_replica_sum(tf.cumsum(c.feed("x", x)), [[0, 1, 2, 3]])
    c.as_function_body(["x"], [y])
    metadata = c.describe(["x"], results=1, replicas=4, cores=2)
    metadata.args[0].is_same_data_across_replicas = True
    metadata.args[0].sharding.CopyFrom(tiled(2, 1).proto)
    metadata.device_assignment.replica_count = 4
    metadata.device_assignment.computation_count = 2
    for devices in ([0, 2, 4, 6], [1, 3, 5, 7]):
        metadata.device_assignment.computation_devices.add(replica_device_ids=devices)
    c.metadata(metadata)
    c.expected["ret0:0"] = 4 * x.cumsum(0)
    c.cluster(4, 2, args=[parameter(x.shape, tiles=[2, 1])], results=[result(x.shape, tiles=None)])
    c.check(hlo=["all-reduce"])


@suite.case
def metadata_is_the_only_source_of_shapes(c: Case) -> None:
    x, w = c.normal(c.size(), 6), c.normal(6, c.size(2))
    c.as_function_body(["x", "w"], [c.feed("x", x) @ c.variable("w", w)])
    metadata = c.describe(["x", "w"], results=1, replicas=2, cores=2)
    metadata.args[1].sharding.CopyFrom(tiled(1, 2).proto)
    c.metadata(metadata)
    c.inputs.clear()
    c.cluster(
        2,
        2,
        args=[parameter(x.shape), variable(w.shape, updated=False, tiles=[1, 2])],
        results=[result([len(x), w.shape[1]])],
    )


def described(c: Case, extra: str) -> None:
    """The mean of `rows`, with `count` beside it, under metadata that ends in `extra`."""
    mean = tf.reduce_mean(c.feed("rows", c.normal(8, 3), [None, 3]), 0)
    c.feed("count", np.int32(5))
    c.as_function_body(["rows", "count"], [mean])
    text = str(c.describe(["rows", "count"], results=1))
    c.metadata_file("metadata.pbtxt", (text + extra).encode())


@suite.case
@regression
def metadata_padding_map(c: Case) -> None:
    described(c, "padding_maps { arg_index: 0 shape_index: 0 padding_arg_index: 1 }")
    c.expected["ret0:0"] = c.inputs["rows"][:5].mean(0)


@suite.each("enable_automatic_model_parallelism", "use_auto_spmd_for_xla_partitioning")
@regression
def metadata_refuses(c: Case, field: str) -> None:
    described(c, f"{field}: true")
    c.check(error=[field])
