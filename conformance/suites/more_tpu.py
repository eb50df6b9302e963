"""TPU graphs beyond the other tpu_* suites: rarer ops, shardings, host work and metadata."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.compiler.xla import xla_data_pb2
from tensorflow.python.compiler.xla.experimental import xla_sharding
from tensorflow.python.tpu import training_loop

from cases import Writer
from suites._tpu import (
    HOST_TRANSFER,
    Case,
    Suite,
    assignment,
    node_named,
    parameter,
    result,
    soft_placement,
)
from suites.tpu_sharding import MESH, on_mesh, split, spmd

tpu = tf.compat.v1.tpu
raw = tf.raw_ops
on_host = tpu.outside_compilation
suite = Suite()


def write(out: Writer) -> None:
    suite.write(out)


# Collectives and transfers


@suite.case
def collective_groups_by_assignment(c: Case) -> None:
    xs = c.normal(4, c.size())

    def compute(x: tf.Tensor) -> tf.Tensor:
        size, key = raw.CollectiveAssignGroupV2(
            group_assignment=[[0, 3], [1, 2]], device_index=gen_xla_ops.xla_replica_id(), base_key=7
        )
        total = raw.CollectiveReduceV2(
            input=x,
            group_size=size,
            group_key=key,
            instance_key=1,
            ordering_token=[],
            merge_op="Max",
            final_op="Id",
        )
        return total + tf.cast(key, x.dtype)

    (ys,) = c.replicate(compute, c.feeds("x", xs))
    c.fetch_each(ys, np.maximum(xs, xs[::-1]) + np.array([[7], [8], [8], [7]]))


@suite.case
def all_to_all_joins_an_earlier_axis(c: Case) -> None:
    xs = c.normal(2, 3, c.size(), 4)

    def compute(x: tf.Tensor) -> tf.Tensor:
        return raw.AllToAll(
            input=x, group_assignment=[[0, 1]], split_dimension=2, concat_dimension=0, split_count=2
        )

    (ys,) = c.replicate(compute, c.feeds("x", xs))
    c.fetch_each(ys, [np.concatenate(half) for half in np.split(xs, 2, 3)])


@suite.case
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


# Shardings


@suite.case
def sharding_stops_at_a_broadcast(c: Case) -> None:
    x, row = c.normal(c.size(2), 3), c.normal(1, 3)
    (y,) = spmd(c, 2, lambda a, b: split(a + b, 0, 2), x=x, row=row)
    c.fetch(y, x + row)
    c.cluster(cores=2, args=[parameter(x.shape, tiles=[2, 1]), parameter([1, 3], tiles=None)])


@suite.case
def uneven_argument_and_result(c: Case) -> None:
    x = c.normal(5, 7)
    (y,) = spmd(c, 4, lambda a: split(tf.cumsum(on_mesh(a, 1, 0)), 0, 4), x=x)
    c.fetch(y, x.cumsum(0))
    c.cluster(
        cores=4, args=[parameter(x.shape, tiles=[2, 2])], results=[result(x.shape, tiles=[4, 1])]
    )


@suite.case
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


# Host work


@suite.case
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
def loop_on_the_host_in_the_middle(c: Case) -> None:
    x, steps = c.normal(c.size()), c.size()
    count = c.feed("steps", np.int32(steps))

    def repeat(v: tf.Tensor) -> tf.Tensor:
        return tf.while_loop(lambda i, _: i < count, lambda i, v: (i + 1, v * 2), (0, v))[1]

    (y,) = tpu.rewrite(lambda v: tf.sin(on_host(repeat, tf.tanh(v))), [c.feed("x", x)])
    c.fetch(y, np.sin(np.tanh(x) * 2**steps))
    c.cluster(host_ops=[{"op": "StatelessWhile", "position": "middle"}])


@suite.each("explicit", "automatic")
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
def host_result_of_unknown_shape(c: Case) -> None:
    text = tf.compat.v1.placeholder(tf.string, [], name="text")
    c.fetch_each(tpu.rewrite(tf.exp, [tf.io.decode_raw(text, tf.float32, name="numbers")]))
    c.check(error=["numbers", "ensure_shape"])


@suite.case
def string_carried_by_device_loop(c: Case) -> None:
    def compute(x: tf.Tensor) -> tf.Tensor:
        def body(v: tf.Tensor, text: tf.Tensor) -> Any:
            return v + tf.strings.to_number(text), tf.as_string(v)

        return tf.while_loop(lambda v, _: v < 9, body, (x, tf.constant("1")), name="tally")[0]

    with soft_placement():
        c.fetch_each(tpu.rewrite(compute, [c.feed("x", c.normal())]))
    c.check(error=["tally", "host"])


@suite.case
def written_variable_enters_in_two_ways(c: Case) -> None:
    first, second = (c.variable(name, c.normal()) for name in ("first", "second"))
    own = raw.TPUReplicatedInput(inputs=[first.handle, second.handle], name="own")

    def compute(x: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([raw.AssignVariableOp(resource=own, value=x)]):
            return first.read_value()

    c.fetch_each(c.replicate(compute, c.feeds("x", c.normal(2)))[0])
    c.check(error=["own", "first"])


@suite.case
def topology_of_another_slice(c: Case) -> None:
    c.fetch_each(spmd(c, 2, tf.exp, x=c.normal(4)))
    c.check(target="v5e:2x4", error=["topology", "2x2"])


def around_jit_compile(c: Case) -> None:
    x = c.normal(c.size())
    inner = tf.function(tf.exp, jit_compile=True, autograph=False)
    c.fetch(tf.reduce_sum(inner(inner(c.feed("x", x)) - 2)), np.exp(np.exp(x) - 2).sum())
    c.args.append("--one-cluster")


@suite.case
def one_cluster_around_jit_compile(c: Case) -> None:
    around_jit_compile(c)
    c.cluster(results=[result([])])


@suite.case
def one_cluster_around_a_marked_cluster(c: Case) -> None:
    around_jit_compile(c)
    c.fetch_each(tpu.rewrite(tf.exp, [c.feed("y", c.normal())]))
    c.check(error=["clusters of its own", "--one-cluster"])


# Compile metadata


def described(c: Case, extra: str) -> None:
    """The mean of `rows`, with `count` beside it, under metadata that ends in `extra`."""
    mean = tf.reduce_mean(c.feed("rows", c.normal(8, 3), [None, 3]), 0)
    c.feed("count", np.int32(5))
    c.as_function_body(["rows", "count"], [mean])
    text = str(c.describe(["rows", "count"], results=1))
    c.metadata_file("metadata.pbtxt", (text + extra).encode())


@suite.case
def metadata_padding_map(c: Case) -> None:
    described(c, "padding_maps { arg_index: 0 shape_index: 0 padding_arg_index: 1 }")
    c.expected["ret0:0"] = c.inputs["rows"][:5].mean(0)


@suite.each("enable_automatic_model_parallelism", "use_auto_spmd_for_xla_partitioning")
def metadata_refuses(c: Case, field: str) -> None:
    described(c, f"{field}: true")
    c.check(error=[field])
