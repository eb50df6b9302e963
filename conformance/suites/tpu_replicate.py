"""Clusters from tf.compat.v1.tpu: inputs, variables, loops, calls and padding."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.python.tpu import training_loop
from tensorflow.python.tpu.tpu import PaddingSpec

from cases import Writer
from suites._tpu import (
    Case,
    DeviceAssignment,
    Suite,
    all_nodes,
    parameter,
    raw,
    regression,
    result,
    topology,
    tpu,
    variable,
)

suite = Suite()
RATE = 0.05
BATCH = tf.TensorSpec([None, 6], name="rows")


def write(out: Writer) -> None:
    suite.write(out)
    serving_saved_model(out)


def descend(weights: tf.Variable, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """One data-parallel least-squares step. Returns this replica's loss before the step."""
    loss = tf.reduce_mean(tf.square(x @ weights - y))
    optimizer = tf.compat.v1.train.GradientDescentOptimizer(RATE)
    step = tpu.CrossShardOptimizer(optimizer).minimize(loss, var_list=[weights])
    with tf.control_dependencies([step]):
        return tf.identity(loss)


def descended(w: np.ndarray, xs: np.ndarray, ys: np.ndarray, steps: int) -> tuple[Any, Any]:
    """The weights after `steps` of `descend`, and each replica's last loss."""
    for _ in range(steps):
        errors = xs @ w - ys
        w = w - RATE * 2 * np.einsum("rbi,rbo->io", xs, errors) / errors.size
    return w, np.square(errors).mean((1, 2))


# Inputs and outputs


@suite.case
def rewrite(c: Case) -> None:
    x, w = c.normal(c.size(), 6), c.normal(6, c.size())
    (y,) = tpu.rewrite(lambda a, b: tf.nn.relu(a @ b), [c.feed("x", x), c.feed("w", w)])
    c.fetch(y, np.maximum(x @ w, 0))
    c.cluster(args=[parameter(x.shape, tiles=None), parameter(w.shape)], results=[result(y.shape)])


@suite.each(2, 8)
def replicate(c: Case, replicas: int) -> None:
    xs, ns = c.normal(replicas, c.size(), 3), c.integers(replicas)
    ys, ms = c.replicate(lambda x, n: (tf.tanh(x), n * n), c.feeds("x", xs), c.feeds("n", ns))
    c.fetch_each(ys, np.tanh(xs))
    c.fetch_each(ms, ns * ns)
    c.cluster(
        replicas,
        args=[parameter(xs[0].shape), parameter([], "DT_INT32")],
        results=[result(xs[0].shape), result([], "DT_INT32")],
    )


@suite.case
def degenerate_inputs_and_outputs(c: Case) -> None:
    """An unused input, an input passed through, one value returned twice, and a constant."""
    xs = c.normal(2, c.size())

    def compute(x: tf.Tensor, unused: tf.Tensor) -> Any:
        doubled = x + x
        return {"same": x, "twice": (doubled, doubled), "constant": tf.constant([True, False])}

    outputs = tpu.replicate(compute, list(zip(c.feeds("x", xs), c.feeds("unused", xs + 1))))
    for output, x in zip(outputs, xs):
        c.fetch(output["same"], x)
        c.fetch_each(output["twice"], [2 * x, 2 * x])
        c.fetch(output["constant"], [True, False])
    c.cluster(2)


@suite.case
def one_replica_fetched(c: Case) -> None:
    """Every replica runs, although the fetch names only the last."""
    xs = c.normal(4, c.size())
    (ys,) = c.replicate(lambda x: tpu.cross_replica_sum(x) - x, c.feeds("x", xs))
    c.fetch(ys[3], xs[:3].sum(0))
    c.cluster(4)


@suite.case
def broadcast_and_packed_inputs(c: Case) -> None:
    xs, w, bias = c.normal(4, c.size(), 6), c.normal(6, 7), c.normal(7)
    shared = c.feed("w", w)
    packed = raw.TPUReplicatedInput(inputs=[c.feed("bias", bias)], is_packed=True)
    (ys,) = c.replicate(lambda x: x @ shared + packed, c.feeds("x", xs))
    c.fetch_each(ys, xs @ w + bias)
    c.cluster(4, args=[parameter(xs[0].shape), parameter(w.shape), parameter(bias.shape)])


@suite.case
def host_constant_as_shape(c: Case) -> None:
    """Constants outside the cluster reach operands that must be known when compiling."""
    xs = c.normal(2, 6, c.size())
    shape, axis = tf.constant([2, 3, -1]), tf.constant(1)
    (ys,) = c.replicate(lambda x: tf.reduce_sum(tf.reshape(x, shape), axis), c.feeds("x", xs))
    c.fetch_each(ys, xs.reshape(2, 2, 3, -1).sum(2))
    c.cluster(2, results=[result([2, xs.shape[2]])])


@suite.case
def guaranteed_constant(c: Case) -> None:
    xs, w = c.normal(4, c.size(), 6), c.normal(6, 7)
    frozen = tf.guarantee_const(c.variable("w", w).read_value())
    (ys,) = c.replicate(lambda x: x @ frozen, c.feeds("x", xs))
    c.fetch_each(ys, xs @ w)
    c.cluster(4, args=[result(w.shape, kind="GUARANTEED_CONSTANT"), parameter(xs[0].shape)])


@suite.case
def shard(c: Case) -> None:
    x = c.normal(3, c.size(4))
    centred, first = tpu.shard(
        lambda part: (part - tf.reduce_mean(part), tf.reduce_max(part)),
        [c.feed("x", x)],
        num_shards=4,
        input_shard_axes=[1],
        outputs_from_all_shards=[True, False],
        output_shard_axes=[1, 0],
    )
    parts = np.split(x, 4, axis=1)
    c.fetch(centred, np.concatenate([part - part.mean() for part in parts], axis=1))
    c.fetch(first, parts[0].max())
    c.cluster(4, args=[parameter(parts[0].shape)])


@suite.case
def batch_parallel(c: Case) -> None:
    """The batch size is known only from the fed array."""
    x, w = c.normal(c.size(8), 6), c.normal(6, 3)
    weights = c.variable("w", w)
    (y,) = tpu.batch_parallel(lambda b: tf.cumsum(b @ weights), [c.feed("x", x, [None, 6])], 8)
    c.fetch(y, np.concatenate([np.cumsum(part @ w, 0) for part in np.split(x, 8)]))
    c.cluster(8, args=[parameter([len(x) // 8, 6]), variable(w.shape, updated=False)])


@suite.case
def replication_info_spelling(c: Case) -> None:
    xs = c.normal(2, c.size())
    (ys,) = c.replicate(lambda x: x * tpu.cross_replica_sum(x), c.feeds("x", xs))
    c.fetch_each(ys, xs * xs.sum(0))
    c.cluster(2, args=[parameter(xs[0].shape)], results=[result(xs[0].shape)])
    for node in all_nodes(c.graph_def()):
        if "_tpu_replicate" in node.attr:
            node.attr["_replication_info"].s = node.attr["_tpu_replicate"].s
            node.attr["_xla_compile_device_type"].s = b"TPU"
            del node.attr["_tpu_replicate"]


@suite.case
def replicas_on_chosen_cores(c: Case) -> None:
    """Replica numbers follow the assignment's rows, not the order of the devices."""
    xs = c.integers(3, c.size())
    cores = DeviceAssignment(topology(4), [[[1, 1, 0, 0]], [[0, 0, 0, 0]], [[0, 1, 0, 0]]])
    (ys,) = c.replicate(
        lambda x: x * gen_xla_ops.xla_replica_id() + tpu.cross_replica_sum(x),
        c.feeds("x", xs),
        device_assignment=cores,
    )
    c.fetch_each(ys, xs * np.arange(3)[:, None] + xs.sum(0))
    c.cluster(3)
    c.check(hlo=["replica-id"])


# Variables


@suite.case
def variables_read_written_and_both(c: Case) -> None:
    x, scale, total = c.normal(7), c.normal(), c.normal(7)
    read, both = c.variable("scale", scale), c.variable("total", total)
    written = c.variable("last", c.normal(2, 7))

    def compute(value: tf.Tensor) -> tf.Tensor:
        before = both.read_value()
        with tf.control_dependencies([before]):
            after = both.assign_add(value * read).read_value()
        with tf.control_dependencies([written.assign(tf.stack([before, after]))]):
            return after * before

    (y,) = tpu.rewrite(compute, [c.feed("x", x)])
    c.fetch(y, (total + x * scale) * total)
    c.updated("total", total + x * scale)
    c.updated("last", [total, total + x * scale])
    c.cluster(
        args=[
            variable([], updated=False),
            variable([7], updated=True),
            variable([2, 7], updated=True),
        ],
        results=[result([7])],
    )


@suite.case
def update_with_no_outputs(c: Case) -> None:
    xs, count = c.integers(2, c.size()), np.int64(c.rng.integers(1 << 40))
    steps, total = c.variable("steps", count), c.variable("total", xs[0])

    def compute(x: tf.Tensor) -> tf.Operation:
        return tf.group(steps.assign_add(1), total.assign_sub(tpu.cross_replica_sum(x)))

    c.control(tf.group(tpu.replicate(compute, [[x] for x in c.feeds("x", xs)]), name="train"))
    c.updated("steps", count + 1)
    c.updated("total", -xs[1])
    c.cluster(2, args=[variable([], "DT_INT64", updated=True)], results=[])


@suite.case
def shared_variable_takes_first_replica(c: Case) -> None:
    """Each replica updates its own copy; only replica 0's is written back."""
    xs = c.normal(4, c.size())
    start = c.normal(xs.shape[1])
    total = c.variable("total", start)
    (ys,) = c.replicate(lambda x: total.assign_add(x).read_value(), c.feeds("x", xs))
    c.fetch_each(ys, start + xs)
    c.updated("total", start + xs[0])
    c.cluster(4, args=[variable(start.shape, updated=True)])


@suite.case
def variable_per_replica(c: Case) -> None:
    width = c.size()
    xs, starts = c.normal(4, width), c.normal(4, width)
    copies = [c.variable(f"total{i}", start) for i, start in enumerate(starts)]
    handle = raw.TPUReplicatedInput(inputs=[copy.handle for copy in copies])

    def compute(x: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([raw.AssignAddVariableOp(resource=handle, value=x)]):
            return tpu.cross_replica_sum(raw.ReadVariableOp(resource=handle, dtype=x.dtype))

    (ys,) = c.replicate(compute, c.feeds("x", xs))
    c.fetch_each(ys, [(starts + xs).sum(0)] * 4)
    for i in range(4):
        c.updated(f"total{i}", starts[i] + xs[i])
    c.cluster(4, args=[variable([width], updated=True)])


@suite.each(1, 4)
def training_step(c: Case, replicas: int) -> None:
    batch = c.size()
    xs, ys, w = c.normal(replicas, batch, 6), c.normal(replicas, batch, 2), c.normal(6, 2)
    weights = c.variable("w", w)
    (losses,) = c.replicate(lambda x, y: descend(weights, x, y), c.feeds("x", xs), c.feeds("y", ys))
    w, expected = descended(w, xs, ys, 1)
    c.fetch_each(losses, expected)
    c.updated("w", w)
    c.cluster(replicas, args=[variable(w.shape, updated=True)], results=[result([])])


@suite.each("functional", "switch_merge")
def training_loop_on_device(c: Case, style: str) -> None:
    batch, steps = c.size(), c.size()
    xs, ys, w = c.normal(2, batch, 6), c.normal(2, batch, 2), c.normal(6, 2)
    weights, count = c.variable("w", w), c.feed("steps", np.int32(steps))

    def train(x: tf.Tensor, y: tf.Tensor) -> Any:
        return training_loop.repeat(count, lambda _: descend(weights, x, y), [0.0])

    if style == "switch_merge":
        tf.compat.v1.disable_control_flow_v2()
    (losses,) = c.replicate(train, c.feeds("x", xs), c.feeds("y", ys))
    tf.compat.v1.enable_control_flow_v2()
    w, expected = descended(w, xs, ys, steps)
    c.fetch_each(losses, expected)
    c.updated("w", w)
    c.cluster(2, args=[variable(w.shape, updated=True)], results=[result([])])
    c.check(hlo=["while", "all-reduce"])


@suite.case
def replicas_take_different_branches(c: Case) -> None:
    xs, counts = c.normal(4, c.size()), c.rng.permutation(4).astype(np.int32)

    def compute(x: tf.Tensor, n: tf.Tensor) -> tf.Tensor:
        _, x = tf.while_loop(lambda i, _: i < n, lambda i, v: (i + 1, v * 2), (0, x))
        return tpu.cross_replica_sum(tf.cond(n % 2 > 0, lambda: x, lambda: -x))

    (ys,) = c.replicate(compute, c.feeds("x", xs), c.feeds("n", counts))
    c.fetch_each(ys, [-((-2.0) ** counts) @ xs] * 4)
    c.cluster(4)


# Calls


@suite.case
def cluster_in_function_called_twice(c: Case) -> None:
    xs, start = c.normal(2, c.size()), c.normal()
    total = c.variable("total", start)

    def compute(x: tf.Tensor) -> tf.Tensor:
        return x * total.assign_add(tpu.cross_replica_sum(tf.reduce_mean(x)))

    @tf.function(autograph=False)
    def step(*inputs: tf.Tensor) -> Any:
        return c.replicate(compute, inputs)[0]

    ys = step(*step(*c.feeds("x", xs)))
    for _ in range(2):
        start = start + xs.mean(1).sum()
        xs = xs * start
    c.fetch_each(ys, xs)
    c.updated("total", start)


@suite.case
def calls_inside_cluster(c: Case) -> None:
    """Function bodies carry no cluster attribute, and a nested _XlaMustCompile adds no cluster."""
    xs = c.normal(2, c.size())
    inner = tf.function(lambda x: tf.square(x) + 1, jit_compile=True, autograph=False)
    outer = tf.function(lambda x: tpu.cross_replica_sum(inner(x)), autograph=False)
    (ys,) = c.replicate(lambda x: outer(x) - inner(x), c.feeds("x", xs))
    c.fetch_each(ys, xs[::-1] ** 2 + 1)
    c.cluster(2)


@suite.case
def must_compile_call(c: Case) -> None:
    x, w = c.normal(c.size(), 2, 3), c.normal(6, 7)
    weights = c.variable("w", w)

    @tf.function(jit_compile=True, autograph=False)
    def compiled(rows: tf.Tensor) -> tf.Tensor:
        return rows @ weights.assign(weights * 0.5)

    rows = tf.reshape(c.feed("x", x), [-1, 6])
    with tf.device("/device:TPU:0"):
        y = compiled(rows)
    c.fetch(tf.reduce_sum(y, 1), (x.reshape(-1, 6) @ w / 2).sum(1))
    c.updated("w", w / 2)
    c.cluster(
        args=[parameter([len(x), 6]), variable(w.shape, updated=True)],
        results=[result([len(x), 7])],
    )


def tpu_serving(weights: tf.Variable) -> Any:
    """What a TPU export does with a batch: a TPUPartitionedCall of a one-replica cluster."""

    @tf.function(input_signature=[BATCH], autograph=False)
    def on_tpu(rows: tf.Tensor) -> Any:
        return tpu.rewrite(lambda r: tf.sigmoid(r @ weights), [rows])

    def dispatch(rows: tf.Tensor) -> Any:
        body = on_tpu.get_concrete_function()
        return raw.TPUPartitionedCall(
            args=[rows, *body.captured_inputs],
            device_ordinal=raw.TPUOrdinalSelector(),
            Tout=[tf.float32],
            f=body,
        )[0]

    return dispatch


@suite.each("plain", "batched")
def serving_partitioned_call(c: Case, style: str) -> None:
    x, w = c.normal(c.size(), 6), c.normal(6, 7)
    dispatch, rows = tpu_serving(c.variable("w", w)), c.feed("x", x, BATCH.shape)
    raw.ConfigureDistributedTPU()
    if style == "batched":
        body = tf.function(dispatch, autograph=False).get_concrete_function(BATCH)
        (y,) = raw.BatchFunction(
            in_tensors=[rows],
            captured_tensors=body.captured_inputs,
            f=body,
            num_batch_threads=1,
            max_batch_size=8,
            batch_timeout_micros=1000,
            Tout=[tf.float32],
        )
    else:
        y = dispatch(rows)
    c.fetch(y, 1 / (1 + np.exp(-x @ w)))
    c.cluster(args=[variable(w.shape, updated=False)])


def serving_saved_model(out: Writer) -> None:
    """Inputs and outputs go by their signature keys, and the weights come from the checkpoint."""
    c = Case(out, "serving_saved_model")
    x, w = c.normal(c.size(), 6), c.normal(6, 7)
    module = tf.Module()
    module.weights = tf.Variable(w)
    dispatch = tpu_serving(module.weights)
    serve = tf.function(lambda rows: {"scores": dispatch(rows)}, [BATCH], autograph=False)
    tf.saved_model.save(module, str(out.path(c.name) / "model"), serve)
    c.cluster(args=[parameter(x.shape)], results=[result([len(x), 7])])
    scores = 1 / (1 + np.exp(-x @ w))
    out.add(c.name, model="model", inputs={"rows": x}, expected={"scores": scores}, **c.checks)


def around_jit_compile(c: Case) -> None:
    x = c.normal(c.size())
    inner = tf.function(tf.exp, jit_compile=True, autograph=False)
    c.fetch(tf.reduce_sum(inner(inner(c.feed("x", x)) - 2)), np.exp(np.exp(x) - 2).sum())
    c.args.append("--one-cluster")


@suite.case
@regression
def one_cluster_around_jit_compile(c: Case) -> None:
    around_jit_compile(c)
    c.cluster(results=[result([])])


@suite.case
@regression
def one_cluster_around_a_marked_cluster(c: Case) -> None:
    around_jit_compile(c)
    c.fetch_each(tpu.rewrite(tf.exp, [c.feed("y", c.normal())]))
    c.check(error=["clusters of its own", "--one-cluster"])


# Padding: replicas get different numbers of rows, and the padding must not count.


@suite.case
def padded_reduction(c: Case) -> None:
    xs = [c.normal(c.size(), 3) - 5, c.normal(7, 3) - 5]

    def compute(x: tf.Tensor) -> Any:
        return tf.reduce_mean(x, 0), tf.reduce_max(x), tf.shape(x)[0]

    feeds = c.feeds("x", xs, shape=[None, 3])
    means, tops, rows = c.replicate(compute, feeds, maximum_shapes=[tf.TensorShape([8, 3])])
    c.fetch_each(means, [x.mean(0) for x in xs])
    c.fetch_each(tops, [x.max() for x in xs])
    c.fetch_each(rows, [len(x) for x in xs])
    c.cluster(2, args=[parameter([8, 3])])


@suite.case
def padded_to_power_of_two(c: Case) -> None:
    """The outputs have each replica's own number of rows."""
    xs, w = [c.normal(11, 3), c.normal(c.size(), 3)], c.normal(3, 2)
    weights = c.variable("w", w)
    (ys,) = c.replicate(
        lambda x: x @ weights + 1,
        c.feeds("x", xs, shape=[None, 3]),
        maximum_shapes=[tf.TensorShape([None, 3])],
        padding_spec=PaddingSpec.POWER_OF_TWO,
    )
    c.fetch_each(ys, [x @ w + 1 for x in xs])
    c.cluster(2, args=[parameter([16, 3])])
