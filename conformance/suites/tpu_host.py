"""Work that stays on the host: around clusters, outside compilation, and infeed and outfeed.

Cases that need strings or queues have no expected values: they are only lowered or compiled.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.compiler.xla.experimental import xla_sharding
from tensorflow.python.tpu import tpu_feed, training_loop

from cases import Writer
from suites._tpu import HOST_TRANSFER, Case, Suite, parameter, result, soft_placement, variable

tpu = tf.compat.v1.tpu
raw = tf.raw_ops
on_host = tpu.outside_compilation
suite = Suite()
SEND_ONLY = ["send-done", "_xla_host_transfer_rendezvous"]


def write(out: Writer) -> None:
    suite.write(out)


# Host ops around clusters


@suite.case
def host_ops_between_clusters(c: Case) -> None:
    """Two clusters with different replica counts, and host work before, between and after."""
    x = c.normal(c.size(4), 3)
    quarters = tf.split(tf.abs(c.feed("x", x)), 4)
    (roots,) = c.replicate(lambda v: tf.reduce_sum(tf.sqrt(v), 0), quarters)
    halves = tf.split(tf.reverse(tf.concat(roots, 0), [0]), 2)
    (ys,) = c.replicate(lambda v: v * tpu.cross_replica_sum(v), halves)
    middle = np.sqrt(abs(x)).reshape(4, -1, 3).sum(1).ravel()[::-1].reshape(2, 6)
    c.fetch(tf.stack(ys) + 1, middle * middle.sum(0) + 1)
    c.cluster(4, name="cluster", args=[parameter([len(x) // 4, 3])], results=[result([3])])
    c.cluster(2, name="cluster_1", args=[parameter([6])], results=[result([6])])


@suite.case
def variable_shared_by_host_and_clusters(c: Case) -> None:
    """Only control edges order the three writes and the last read."""
    start, x = c.normal(2, 3), c.normal(3)
    state, step = c.variable("state", start), c.feed("x", x)
    first = tpu.rewrite(lambda v: state.assign_add(v + tf.zeros([2, 1])).op, [step])
    with tf.control_dependencies([first]):
        second = state.assign(state.read_value() * 3, read_value=False)
    with tf.control_dependencies([second]):
        third = tpu.rewrite(lambda: state.assign(tf.square(state), read_value=False))
    with tf.control_dependencies([third]):
        c.fetch(state.read_value() - 1, (3 * (start + x)) ** 2 - 1)
    c.updated("state", (3 * (start + x)) ** 2)
    for _ in range(2):
        c.cluster(args=[variable(start.shape, updated=True)])


@suite.case
def unfetched_cluster_does_not_run(c: Case) -> None:
    """A graph with a training and an evaluation cluster, of which one is asked for."""
    x, w = c.normal(c.size()), c.normal()
    weight, feed = c.variable("w", w), c.feed("x", x)
    unfed = tf.compat.v1.placeholder(tf.float32, [], name="gradient")
    tpu.rewrite(lambda g: weight.assign_sub(g).op, [unfed])
    c.fetch(tpu.rewrite(lambda v: v * weight, [feed])[0], x * w)


@suite.case
def cluster_in_host_loop(c: Case) -> None:
    """The host decides when to stop, from what the replicas return."""
    xs = 1 + abs(c.normal(2, c.size()))
    calls = c.variable("calls", np.int32(10))

    def compute(x: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([calls.assign_add(1)]):
            return x + tpu.cross_replica_sum(x)

    ys = tf.while_loop(
        lambda a, b: tf.reduce_max(a) < 100,
        lambda a, b: list(c.replicate(compute, [a, b])[0]),
        c.feeds("x", xs),
    )
    count = 10
    while xs[0].max() < 100:
        xs, count = xs + xs.sum(0), count + 1
    c.fetch_each(ys, xs)
    c.updated("calls", count)
    c.cluster(2, args=[parameter(xs[0].shape), variable([], "DT_INT32", updated=True)])


@suite.each("train", "evaluate")
def clusters_in_host_branches(c: Case, mode: str) -> None:
    x, training = c.normal(c.size()), mode == "train"
    total, feed = c.variable("total", x), c.feed("x", x)
    y = tf.cond(
        c.feed("training", training),
        lambda: tpu.rewrite(lambda v: total.assign_add(v) * v, [feed])[0],
        lambda: tpu.rewrite(lambda v: total - 2 * v, [feed])[0],
    )
    with tf.control_dependencies([y]):
        c.fetch(total.read_value(), 2 * x if training else x)
    c.fetch(y, 2 * x * x if training else -x)
    if training:
        c.updated("total", 2 * x)


# Outside compilation of numeric ops. TensorFlow moves a head or a tail out of the cluster.


@suite.case
def outside_head(c: Case) -> None:
    xs = c.normal(2, c.size())
    (ys,) = c.replicate(lambda x: tpu.cross_replica_sum(on_host(tf.sort, x)), c.feeds("x", xs))
    c.fetch_each(ys, [np.sort(xs).sum(0)] * 2)
    c.cluster(2, results=[result(xs[0].shape)])


@suite.case
def outside_tail(c: Case) -> None:
    xs = c.normal(2, c.size())
    (ys,) = c.replicate(
        lambda x: on_host(tf.cumsum, x * tpu.cross_replica_sum(x)), c.feeds("x", xs)
    )
    c.fetch_each(ys, (xs * xs.sum(0)).cumsum(1))
    c.cluster(2, args=[parameter(xs[0].shape)])


@suite.each(1, 4)
def outside_middle(c: Case, replicas: int) -> None:
    """Two values go to the host and two come back, for each replica separately."""
    xs = c.normal(replicas, c.size(), 3)

    def host(a: tf.Tensor, b: tf.Tensor) -> Any:
        return tf.reduce_sum(a * b, 0), tf.argmax(a, 0, tf.int32)

    def compute(x: tf.Tensor) -> tf.Tensor:
        sums, rows = on_host(host, tf.tanh(x), tpu.cross_replica_sum(x))
        return x * sums + tf.cast(rows, x.dtype)

    (ys,) = c.replicate(compute, c.feeds("x", xs))
    c.fetch_each(ys, [x * (np.tanh(x) * xs.sum(0)).sum(0) + x.argmax(0) for x in xs])
    c.cluster(replicas, args=[parameter(xs[0].shape)], results=[result(xs[0].shape)])
    c.check(hlo=HOST_TRANSFER)


@suite.case
def outside_and_back_in_gradient(c: Case) -> None:
    """The gradient of a host op also runs on the host, in a second round trip."""
    x, w = c.normal(c.size(), 6), 0.4 * c.normal(6, 3)
    weights = c.variable("w", w)

    def step(rows: tf.Tensor) -> tf.Tensor:
        loss = tf.reduce_sum(tf.square(on_host(tf.sin, rows @ weights)))
        (gradient,) = tf.compat.v1.gradients(loss, weights, colocate_gradients_with_ops=True)
        with tf.control_dependencies([weights.assign_sub(0.1 * gradient)]):
            return tf.identity(loss)

    c.fetch(tpu.rewrite(step, [c.feed("x", x)])[0], np.square(np.sin(x @ w)).sum())
    c.updated("w", w - 0.1 * x.T @ np.sin(2 * x @ w))
    c.cluster(args=[variable(w.shape, updated=True)])
    c.check(hlo=HOST_TRANSFER)


@suite.case
def outside_in_device_loop(c: Case) -> None:
    xs, steps = c.normal(2, c.size()), c.size()
    count = c.feed("steps", np.int32(steps))

    def body(x: tf.Tensor) -> tf.Tensor:
        return x + on_host(tf.cos, tpu.cross_replica_sum(x) / 4)

    (ys,) = c.replicate(lambda x: training_loop.repeat(count, body, [x]), c.feeds("x", xs))
    for _ in range(steps):
        xs = xs + np.cos(xs.sum(0) / 4)
    c.fetch_each(ys, xs)
    c.cluster(2)
    c.check(hlo=["while", *HOST_TRANSFER])


@suite.case
def outside_in_device_branch(c: Case) -> None:
    """Only one of the replicas goes to the host."""
    xs = abs(c.normal(2, c.size())) * np.array([[1], [-1]], np.float32)

    def compute(x: tf.Tensor) -> tf.Tensor:
        positive = tf.reduce_sum(x) > 0
        return tf.cond(positive, lambda: on_host(tf.sqrt, x * 2) + x, lambda: x - 1)

    (ys,) = c.replicate(compute, c.feeds("x", xs))
    c.fetch_each(ys, [np.sqrt(2 * xs[0]) + xs[0], xs[1] - 1])
    c.cluster(2)
    c.check(hlo=HOST_TRANSFER)


@suite.case
def outside_with_two_cores(c: Case) -> None:
    """The host sees the whole tensor, not a shard."""
    x = c.normal(c.size(2), 3)

    def compute(rows: tf.Tensor) -> tf.Tensor:
        rows = xla_sharding.split(rows, 0, 2, use_sharding_op=True)
        return rows * on_host(tf.cumsum, tf.tanh(rows))

    ((y,),) = c.replicate(compute, [c.feed("x", x)], cores=2)
    c.fetch(y, x * np.tanh(x).cumsum(0))
    c.cluster(cores=2, args=[parameter(x.shape, tiles=[2, 1])])
    c.check(hlo=HOST_TRANSFER)


# Ops that a TPU cannot run


def through_text(x: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_number(tf.strings.as_string(x, precision=2))


@suite.case
def soft_placement_changes_nothing(c: Case) -> None:
    """With nothing unsupported, all stays on the device. An Assert that holds has no effect."""
    xs = c.normal(2, c.size())

    def compute(x: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([raw.Assert(condition=tf.reduce_max(x) < 99, data=[x])]):
            return tf.exp(x)

    with soft_placement():
        c.fetch_each(c.replicate(compute, c.feeds("x", xs))[0], np.exp(xs))
    c.cluster(2, args=[parameter(xs[0].shape)], results=[result(xs[0].shape)])


@suite.each("explicit", "automatic")
def strings_in_the_middle(c: Case, style: str) -> None:
    xs = c.normal(2, c.size())
    feeds = c.feeds("x", xs)
    if style == "explicit":
        (ys,) = c.replicate(lambda x: on_host(through_text, tf.exp(x)) * x, feeds)
    else:
        with soft_placement():
            (ys,) = c.replicate(lambda x: through_text(tf.exp(x)) * x, feeds)
    c.fetch_each(ys)
    c.cluster(2, args=[parameter(xs[0].shape)], results=[result(xs[0].shape)])
    c.check(hlo=HOST_TRANSFER)


@suite.case
def string_input_hashed_at_head(c: Case) -> None:
    """The strings never reach the device: its argument is their bucket numbers."""
    count = c.size()
    table = c.variable("table", c.normal(16, 7))
    words = tf.compat.v1.placeholder(tf.string, [count], name="words")
    with soft_placement():
        (y,) = tpu.rewrite(
            lambda w: tf.tanh(tf.gather(table, tf.strings.to_hash_bucket_fast(w, 16))), [words]
        )
    c.fetch(y)
    c.cluster(args=[parameter([count], "DT_INT64")], results=[result([count, 7])])


@suite.case
def print_in_device_loop(c: Case) -> None:
    def body(x: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([tf.print("largest", tf.reduce_max(x))]):
            return x * x

    feed, count = c.feed("x", c.normal(c.size())), c.feed("steps", np.int32(3))
    with soft_placement():
        c.fetch_each(tpu.rewrite(lambda x: training_loop.repeat(count, body, [x]), [feed]))
    c.cluster(results=[result(feed.shape)])
    c.check(hlo=["while", *SEND_ONLY])


@suite.case
def summary_in_device_loop(c: Case) -> None:
    """The summary writer is a resource that is not a variable, and stays on the host."""
    writer = raw.SummaryWriter(shared_name="logs")
    step = c.variable("step", np.int64(0))

    def body(x: tf.Tensor) -> tf.Tensor:
        loss = tpu.cross_replica_sum(tf.reduce_mean(x))
        log = raw.WriteScalarSummary(writer=writer, step=step.assign_add(1), tag="loss", value=loss)
        with tf.control_dependencies([log]):
            return x - loss

    feeds, count = c.feeds("x", c.normal(2, c.size())), c.feed("steps", np.int32(3))
    with soft_placement():
        c.fetch_each(c.replicate(lambda x: training_loop.repeat(count, body, [x]), feeds)[0])
    c.cluster(2, args=[variable([], "DT_INT64", updated=True)])
    c.check(hlo=SEND_ONLY)


# Infeed and outfeed. The host's ends of the queues are in the graph but are not asked for.


@suite.case
def infeed_and_outfeed_one_tensor(c: Case) -> None:
    shape = [c.size(), 3]

    def compute() -> Any:
        x = raw.InfeedDequeue(dtype=tf.float32, shape=shape)
        return tf.reduce_sum(x, 0), raw.OutfeedEnqueue(input=tf.exp(x))

    raw.InfeedEnqueue(input=tf.zeros(shape), shape=shape, device_ordinal=0)
    raw.OutfeedDequeue(dtype=tf.float32, shape=shape, device_ordinal=0)
    c.fetch_each(tpu.rewrite(compute))
    c.cluster(results=[result([3])])
    c.check(hlo=["infeed", "outfeed"])


@suite.case
def infeed_training_loop(c: Case) -> None:
    """TPUEstimator's layout: batches come by infeed, and each step's results leave by outfeed."""
    batch = c.size()
    weights = c.variable("w", c.normal(6, 3))
    queue = tpu_feed.InfeedQueue(number_of_tuple_elements=2)
    batches = [[tf.zeros([batch, 6]), tf.zeros([batch], tf.int32)] for _ in range(4)]
    queue.generate_enqueue_ops(batches, tpu_ordinal_function=lambda shard: shard)

    def step(_: tf.Tensor, x: tf.Tensor, labels: tf.Tensor) -> Any:
        logits = x @ weights
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        gradient = tpu.cross_replica_sum(tf.gradients(loss, weights)[0])
        report = raw.OutfeedEnqueueTuple(inputs=[loss, tf.argmax(logits, 1, tf.int32)])
        return loss, weights.assign_sub(0.1 * gradient, read_value=False), report

    losses = tpu.replicate(lambda: training_loop.repeat(100, step, [0.0], queue), [[]] * 4)
    c.fetch(losses[0][0])
    c.cluster(4, args=[variable([6, 3], updated=True)], results=[result([])])
    c.check(hlo=["infeed", "outfeed", "while", "all-reduce"])
