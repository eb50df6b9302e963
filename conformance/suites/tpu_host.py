"""Work that stays on the host: around clusters, outside compilation, and infeed and outfeed.

Cases that need strings or queues have no expected values: they are only lowered or compiled.
"""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.compiler.xla import xla_data_pb2
from tensorflow.python.compiler.xla.experimental import xla_sharding
from tensorflow.python.tpu import tpu_feed, training_loop

from suites._tpu import (
    HOST_TRANSFER,
    Case,
    Suite,
    assignment,
    node_named,
    parameter,
    raw,
    regression,
    result,
    soft_placement,
    tpu,
    variable,
)

on_host = tpu.outside_compilation
suite = Suite()
write = suite.write
SEND_ONLY = ["send-done", "_xla_host_transfer_rendezvous"]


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


@suite.case
@regression
def run_time_sizes_between_clusters(c: Case) -> None:
    """The first cluster returns as many rows as each replica got, and the second takes them."""
    xs = [c.normal(c.size(), 3), c.normal(7, 3)]
    most = [tf.TensorShape([8, 3])]
    (ys,) = c.replicate(tf.exp, c.feeds("x", xs, shape=[None, 3]), maximum_shapes=most)
    (means,) = c.replicate(
        lambda y: tf.reduce_mean(y, 0), ys, maximum_shapes=[tf.TensorShape([None, 3])]
    )
    c.fetch_each(means, [np.exp(x).mean(0) for x in xs])
    c.cluster(2)
    c.cluster(2, results=[result([3])])


@suite.case
@regression
def run_time_size_from_the_host(c: Case) -> None:
    x = c.normal(9)
    feed = c.feed("x", x)
    (y,) = tpu.rewrite(lambda v: tf.reduce_mean(tf.exp(v)), [tf.boolean_mask(feed, feed > x.min())])
    c.fetch(y, np.exp(x[x > x.min()]).mean())
    c.cluster(
        args=[
            parameter([9], dynamic_dimensions=[0]),
            parameter([], "DT_INT32", size_of_dimension=0),
        ]
    )


@suite.case
@regression
def batches_from_an_iterator_in_a_host_loop(c: Case) -> None:
    weights = c.variable("w", c.normal(3))
    data = tf.data.Dataset.from_tensor_slices(c.normal(16, 3)).batch(4, drop_remainder=True)
    iterator = tf.compat.v1.data.make_initializable_iterator(data)

    def body(loss: tf.Tensor) -> Any:
        batch = iterator.get_next_as_optional()

        def train() -> tf.Tensor:
            halves = tf.split(batch.get_value(), 2)
            (losses,) = c.replicate(lambda x: tf.reduce_sum(weights.assign_add(x[0])), halves)
            return tf.add_n(losses)

        return [loss + tf.cond(batch.has_value(), train, lambda: 0.0)]

    c.fetch_each(tf.while_loop(lambda loss: loss < 100, body, [0.0]))
    c.cluster(2, args=[parameter([2, 3])], results=[result([])])


@suite.case
@regression
def host_result_of_unknown_shape(c: Case) -> None:
    text = tf.compat.v1.placeholder(tf.string, [], name="text")
    c.fetch_each(tpu.rewrite(tf.exp, [tf.io.decode_raw(text, tf.float32, name="numbers")]))
    c.check(error=["numbers", "ensure_shape"])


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


@suite.case
@regression
def head_middle_and_tail_in_calls(c: Case) -> None:
    xs, start = c.normal(2, c.size()), c.normal()
    total = c.variable("total", start)

    @tf.function(autograph=False)
    def inner(x: tf.Tensor) -> tf.Tensor:
        summed = tpu.cross_replica_sum(on_host(tf.cumsum, x))
        return on_host(tf.sin, tf.tanh(on_host(tf.cos, summed)))

    @tf.function(autograph=False)
    def count(x: tf.Tensor) -> tf.Tensor:
        return x * total.assign_add(1.0)

    (ys,) = c.replicate(lambda x: on_host(count, inner(x)), c.feeds("x", xs))
    c.fetch_each(ys, [np.sin(np.tanh(np.cos(xs.cumsum(1).sum(0)))) * (start + 1)] * 2)
    c.updated("total", start + 1)
    positions = [("Cumsum", "head"), ("Cos", "middle"), ("Mul", "tail")]
    c.cluster(2, host_ops=[{"op": op, "position": position} for op, position in positions])


@suite.case
@regression
def switch_and_merge_on_both_sides(c: Case) -> None:
    """A TensorFlow 1 loop on the host launches a cluster, whose own branch goes to the host."""
    xs = abs(c.normal(2, c.size())) * np.array([[1], [-1]], np.float32)

    def compute(x: tf.Tensor) -> tf.Tensor:
        return tf.cond(tf.reduce_sum(x) > 0, lambda: on_host(tf.sqrt, x * 2) + x, lambda: x - 1)

    def body(i: tf.Tensor, a: tf.Tensor, b: tf.Tensor) -> Any:
        return i + 1, *c.replicate(compute, [a, b])[0]

    tf.compat.v1.disable_control_flow_v2()
    _, *ys = tf.while_loop(lambda i, *_: i < 3, body, (0, *c.feeds("x", xs)))
    tf.compat.v1.enable_control_flow_v2()
    first = xs[0]
    for _ in range(3):
        first = np.sqrt(2 * first) + first
    c.fetch_each(ys, [first, xs[1] - 3])
    c.check(hlo=["conditional", *HOST_TRANSFER])


@suite.case
@regression
def loop_on_the_host_in_the_middle(c: Case) -> None:
    x, steps = c.normal(c.size()), c.size()
    count = c.feed("steps", np.int32(steps))

    def repeat(v: tf.Tensor) -> tf.Tensor:
        return tf.while_loop(lambda i, _: i < count, lambda i, v: (i + 1, v * 2), (0, v))[1]

    (y,) = tpu.rewrite(lambda v: tf.sin(on_host(repeat, tf.tanh(v))), [c.feed("x", x)])
    c.fetch(y, np.sin(np.tanh(x) * 2**steps))
    c.cluster(host_ops=[{"op": "StatelessWhile", "position": "middle"}])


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


@suite.each("explicit", "automatic")
@regression
def summaries_in_device_loop(c: Case, style: str) -> None:
    """`tf.summary` puts its ops in a branch, which takes the writer and the step variable."""
    step, record = c.variable("step", np.int64(0)), c.feed("record", np.True_)
    writer = raw.SummaryWriter(shared_name="logs")

    def log(loss: tf.Tensor) -> tf.Tensor:
        tag = tf.constant("loss")

        def write_it() -> tf.Tensor:
            with tf.control_dependencies(
                [raw.WriteScalarSummary(writer=writer, step=step, tag=tag, value=loss)]
            ):
                return tf.constant(True)

        return tf.cond(record, write_it, lambda: tf.constant(False))

    def body(x: tf.Tensor) -> tf.Tensor:
        loss = tf.reduce_mean(x)
        written = on_host(log, loss) if style == "explicit" else log(loss)
        with tf.control_dependencies([written, step.assign_add(1)]):
            return x - loss

    feed = c.feed("x", c.normal(c.size()))
    with soft_placement() if style == "automatic" else nullcontext():
        c.fetch_each(tpu.rewrite(lambda x: training_loop.repeat(5, body, [x]), [feed]))
    c.check(hlo=["while", "conditional", "send-done"])


@suite.case
@regression
def unmarked_graph_split_by_flag(c: Case) -> None:
    """A serving graph: examples are parsed and words looked up, and a label goes out as text."""
    examples = tf.compat.v1.placeholder(tf.string, [5], name="examples")
    spec = {
        "word": tf.io.FixedLenFeature([2], tf.string),
        "scale": tf.io.FixedLenFeature([], tf.float32),
    }
    features = tf.io.parse_example(examples, spec)
    table = raw.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64)
    ids = raw.LookupTableFindV2(
        table_handle=table, keys=features["word"][:, 0], default_value=np.int64(0)
    )
    scores = tf.gather(c.variable("embedding", c.normal(9, 4)), ids) * features["scale"][:, None]
    c.fetch(tf.gather(["a", "b", "c", "d"], tf.argmax(scores, 1, tf.int32)))
    c.args.append("--soft-placement")
    c.cluster(
        args=[parameter([5], "DT_INT64"), parameter([5])],
        results=[result([5], "DT_INT32")],
        host_ops=[
            {"op": "ParseExampleV2", "position": "head"},
            {"op": "GatherV2", "position": "tail"},
        ],
    )


@suite.case
@regression
def string_carried_by_device_loop(c: Case) -> None:
    def compute(x: tf.Tensor) -> tf.Tensor:
        def body(v: tf.Tensor, text: tf.Tensor) -> Any:
            return v + tf.strings.to_number(text), tf.as_string(v)

        return tf.while_loop(lambda v, _: v < 9, body, (x, tf.constant("1")), name="tally")[0]

    with soft_placement():
        c.fetch_each(tpu.rewrite(compute, [c.feed("x", c.normal())]))
    c.check(error=["tally", "host"])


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


@suite.case
@regression
def explicit_transfers(c: Case) -> None:
    def compute(x: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([gen_xla_ops.xla_send(x, "out")]):
            back = gen_xla_ops.xla_recv(x.dtype, "back", x.shape, name="receive")
        with tf.control_dependencies([gen_xla_ops.xla_send(back, "again", name="send")]):
            return back + gen_xla_ops.xla_recv(x.dtype, "more", x.shape)

    c.fetch_each(tpu.rewrite(compute, [c.feed("x", c.normal(c.size()))]))
    # These two have no Python wrappers, and differ from the others only in their names.
    send, receive = (node_named(c.graph_def(), name) for name in ("send", "receive"))
    send.op, receive.op = "XlaSendToHost", "XlaRecvFromHost"
    for node, old, new in ((send, "T", "Tinput"), (receive, "dtype", "Toutput")):
        node.attr[new].CopyFrom(node.attr.pop(old))
        node.attr["key"].CopyFrom(node.attr.pop("tensor_name"))
    c.check(hlo=[*HOST_TRANSFER, "out_dtoh_0", "back_htod_0", "again_dtoh_0", "more_htod_0"])


@suite.case
@regression
def queues_on_two_cores(c: Case) -> None:
    def compute() -> Any:
        x, scale = raw.InfeedDequeueTuple(dtypes=[tf.float32] * 2, shapes=[[8, 3], []])
        shardings = [
            xla_sharding.Sharding.tile(np.array([[0], [1]])),
            xla_sharding.Sharding.replicate(),
        ]
        whole = xla_data_pb2.OpSharding(type="TUPLE", tuple_shardings=[s.proto for s in shardings])
        xla_sharding.Sharding(whole).apply_to_operation(x.op)
        return tf.reduce_sum(x * scale, 0), raw.OutfeedEnqueueTuple(inputs=[tf.exp(x), scale])

    outputs = tpu.replicate(compute, [[]], device_assignment=assignment(1, 2))
    c.fetch(outputs[0][0])
    c.cluster(cores=2, host_transfers=[{"kind": "infeed"}, {"kind": "outfeed"}])
