"""Functions traced under tf.distribute.TPUStrategy, with MirroredStrategy on CPUs as the oracle.

No TPU is needed to trace: the resolver is a stub, and virtual device CPU:n+1 holds the variables
of TPU:n. The device names are put right in the saved graph.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from cases import Writer
from suites._tpu import Case, DeviceAssignment, all_nodes, assignment, variable

Strategy: TypeAlias = tf.distribute.Strategy
Program = tuple[Callable[..., Any], Sequence[np.ndarray]]  # a function and its arguments
TASK = "/job:localhost/replica:0/task:0"


@dataclass(frozen=True)
class Setup:
    build: Callable[[Case, Strategy], Program]
    replicas: int
    cores: int = 1
    packed: bool = True  # one handle for all copies of a variable, as TPUStrategy prefers
    dynamic_batch: bool = False
    clusters: int = 1
    regression: bool = False

    @property
    def name(self) -> str:
        cores = f"x{self.cores}" if self.cores > 1 else ""
        return f"{self.build.__name__}_{self.replicas}{cores}{'' if self.packed else '_unpacked'}"


def stand_in(ordinal: int) -> str:
    return f"{TASK}/device:CPU:{ordinal + 1}"


class StubResolver:
    def __init__(self, cores: int) -> None:
        self.cores = cores

    def get_tpu_system_metadata(self) -> Any:
        devices = [SimpleNamespace(name=f"{TASK}/device:TPU:{i}") for i in range(self.cores)]
        return tf.tpu.experimental.TPUSystemMetadata(self.cores, 1, self.cores, None, devices)


class StandInAssignment(DeviceAssignment):
    def tpu_device(self, replica: int = 0, logical_core: int = 0, job: str | None = None) -> str:
        return stand_in(self.tpu_ordinal(replica, logical_core))


def tpu_strategy(setup: Setup) -> Strategy:
    resolver = StubResolver(setup.replicas * setup.cores)
    if setup.cores > 1:
        real = assignment(setup.replicas, setup.cores)
        cores = StandInAssignment(real.topology, real.core_assignment)
        strategy = tf.distribute.TPUStrategy(resolver, cores, True)
    else:
        strategy = tf.distribute.TPUStrategy(resolver)
        devices = [[stand_in(i)] for i in range(setup.replicas)]
        strategy.extended._tpu_devices = np.array(devices, dtype=object)
    strategy._enable_packed_variable_in_eager_mode = setup.packed
    return strategy


def instantiate(c: Case, setup: Setup, strategy: Strategy) -> tuple[Program, list[Any]]:
    """Builds the program from the case's seed and lists the variables that it creates."""
    created: list[Any] = []

    def collect(create: Callable[..., Any], **options: Any) -> Any:
        created.append(create(**options))
        return created[-1]

    c.rng = c.out.rng(c.name)
    with strategy.scope(), tf.variable_creator_scope(collect):
        return setup.build(c, strategy), created


def handles(distributed: Any) -> dict[int, list[int]]:
    """For each handle of a variable, by id, the replicas whose copies it stands for."""
    found = {
        id(copy.handle): [replica]
        for replica, value in enumerate(distributed.values)
        for copy in getattr(value, "variables", [value])  # with SPMD, one copy per core
    }
    for owner in (distributed, distributed.values[0]):
        if (packed := getattr(owner, "_packed_var", None)) is not None:
            found[id(packed.packed_handle)] = list(range(len(distributed.values)))
    return found


def record(out: Writer, setup: Setup) -> None:
    c = Case(out, setup.name)
    c.check(regression=setup.regression)
    mirrored = tf.distribute.MirroredStrategy(
        [stand_in(i) for i in range(setup.replicas)], tf.distribute.ReductionToOneDevice()
    )
    (fn, arrays), references = instantiate(c, setup, mirrored)
    before = [[copy.numpy() for copy in v.values] for v in references]
    results = tf.nest.flatten(fn(*map(tf.constant, arrays)))
    after = [[copy.numpy() for copy in v.values] for v in references]

    (fn, arrays), variables = instantiate(c, setup, tpu_strategy(setup))
    specs = []
    for i, array in enumerate(arrays):
        shape = [None, *array.shape[1:]] if setup.dynamic_batch else array.shape
        specs.append(tf.TensorSpec(shape, array.dtype, name=f"in{i}"))
        c.inputs[f"in{i}"] = array
    c.graph = tf.function(fn, autograph=False).get_concrete_function(*specs).graph
    c.fetch_each(c.graph.outputs, [r.numpy() for r in results])

    captured = {id(outer): inner.op.name for outer, inner in c.graph.captures}
    patterns = []
    for distributed, old, new in zip(variables, before, after, strict=True):
        names = [(captured[h], rs) for h, rs in handles(distributed).items() if h in captured]
        changed = not np.array_equal(old, new)
        for name, replicas in names:
            c.inputs[name] = old[replicas[0]]
            # One array cannot describe a packed variable whose copies have come to differ.
            if changed and all(np.array_equal(new[r], new[replicas[0]]) for r in replicas):
                c.updated(name, new[replicas[0]])
        if names and changed and distributed.trainable and distributed.dtype == tf.float32:
            patterns.append(variable(distributed.shape, updated=True))
    assert set(captured.values()) <= set(c.inputs), f"{c.name}: a capture has no value"

    c.cluster(setup.replicas, setup.cores, **({"args": patterns} if patterns else {}))
    for _ in range(1, setup.clusters):
        c.cluster(setup.replicas, setup.cores)
    for node in all_nodes(c.graph_def()):
        node.device = re.sub(r"CPU:([1-8])", lambda m: f"TPU:{int(m[1]) - 1}", node.device)
    c.save()


def per_replica(strategy: Strategy, values: Sequence[tf.Tensor]) -> Any:
    return strategy.experimental_distribute_values_from_function(
        lambda context: values[context.replica_id_in_sync_group]
    )


def run(strategy: Strategy, step: Callable[..., Any], *batches: tf.Tensor) -> Any:
    """Gives each replica an equal share of every batch."""
    shares = [per_replica(strategy, tf.split(b, strategy.num_replicas_in_sync)) for b in batches]
    return strategy.run(step, shares)


def randomize(c: Case, model: keras.Model) -> keras.Model:
    for weight in model.trainable_weights:
        weight.assign(0.4 * c.normal(*weight.shape))
    return model


class Regression:
    """A two-layer network in plain TensorFlow with a Keras optimizer."""

    def __init__(self, c: Case, strategy: Strategy, optimizer: Any) -> None:
        self.strategy, self.optimizer = strategy, optimizer
        self.batch, hidden = c.size(2 * strategy.num_replicas_in_sync), c.size()
        self.weights = [
            tf.Variable(0.4 * c.normal(*shape), name=name)
            for name, shape in (("w1", (6, hidden)), ("b1", (hidden,)), ("w2", (hidden, 1)))
        ]
        optimizer.build(self.weights)

    def data(self, c: Case, *leading: int) -> list[np.ndarray]:
        return [c.normal(*leading, self.batch, width) for width in (6, 1)]

    def loss(self, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        w1, b1, w2 = self.weights
        errors = tf.square(tf.tanh(x @ w1 + b1) @ w2 - y)
        return tf.nn.compute_average_loss(errors[:, 0], global_batch_size=self.batch)

    def step(self, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = self.loss(x, y)
        self.optimizer.apply_gradients(zip(tape.gradient(loss, self.weights), self.weights))
        return loss

    def train(self, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return self.strategy.reduce("SUM", run(self.strategy, self.step, x, y), None)


def reduce_and_gather(c: Case, strategy: Strategy) -> Program:
    def fn(x: tf.Tensor) -> Any:
        y = run(strategy, tf.math.cumsum, x)
        reduced = strategy.reduce("SUM", y, None), strategy.reduce("MEAN", y, 0)
        return reduced, strategy.gather(y, 1)

    return fn, [c.normal(c.size(strategy.num_replicas_in_sync), 3)]


def replica_context(c: Case, strategy: Strategy) -> Program:
    def step(x: tf.Tensor) -> Any:
        context = tf.distribute.get_replica_context()
        number = tf.cast(context.replica_id_in_sync_group, x.dtype)
        return x * number - context.all_reduce("MEAN", x), context.all_gather(x, 0)

    def fn(x: tf.Tensor) -> Any:
        return strategy.experimental_local_results(run(strategy, step, x))

    return fn, [c.normal(c.size(strategy.num_replicas_in_sync), 3)]


def aggregated_variables(c: Case, strategy: Strategy) -> Program:
    """Writes from replicas are combined as each variable's `aggregation` says."""
    kinds = tf.VariableAggregation
    totals = [
        tf.Variable(c.normal(3), trainable=False, aggregation=kind, name=kind.name.lower())
        for kind in (kinds.SUM, kinds.MEAN, kinds.ONLY_FIRST_REPLICA)
    ]

    def step(x: tf.Tensor) -> None:
        for total in totals:
            total.assign_add(tf.reduce_sum(x, 0))

    def fn(x: tf.Tensor) -> Any:
        run(strategy, step, x)
        return [total.read_value() for total in totals]

    return fn, [c.normal(c.size(strategy.num_replicas_in_sync), 3)]


def sync_on_read_metric(c: Case, strategy: Strategy) -> Program:
    """Each replica keeps its own sum, and the host adds them up when it reads."""
    total = tf.Variable(
        c.normal(3),
        trainable=False,
        synchronization=tf.VariableSynchronization.ON_READ,
        aggregation=tf.VariableAggregation.SUM,
        name="total",
    )

    def step(x: tf.Tensor) -> None:
        total.assign_add(tf.reduce_sum(x, 0))

    def fn(x: tf.Tensor) -> tf.Tensor:
        run(strategy, step, x)
        return total.read_value()

    return fn, [c.normal(c.size(strategy.num_replicas_in_sync), 3)]


def momentum_step(c: Case, strategy: Strategy) -> Program:
    model = Regression(c, strategy, keras.optimizers.SGD(0.1, momentum=0.9))
    return model.train, model.data(c)


def train_then_evaluate(c: Case, strategy: Strategy) -> Program:
    model = Regression(c, strategy, keras.optimizers.SGD(0.1))

    def fn(x: tf.Tensor, y: tf.Tensor) -> Any:
        return model.train(x, y), strategy.reduce("SUM", run(strategy, model.loss, x, y), None)

    return fn, model.data(c)


def steps_per_execution(c: Case, strategy: Strategy) -> Program:
    """A host loop launches the cluster once for each batch."""
    model = Regression(c, strategy, keras.optimizers.Adam(0.01, epsilon=1e-3))

    def fn(xs: tf.Tensor, ys: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
        def body(i: tf.Tensor, total: tf.Tensor) -> Any:
            return i + 1, total + model.train(xs[i], ys[i])

        return tf.while_loop(lambda i, _: i < steps, body, (0, 0.0))[1]

    return fn, [*model.data(c, 5), np.asarray(c.size(), np.int32)]


def partial_batch(c: Case, strategy: Strategy) -> Program:
    """The last batch of an epoch: TPUStrategy pads the replicas to a common size."""
    weights = tf.Variable(c.normal(3, 2), name="w")

    def step(x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.exp(x @ weights), 0)

    def fn(*shares: tf.Tensor) -> Any:
        means = strategy.run(step, [per_replica(strategy, shares)])
        return strategy.experimental_local_results(means)

    return fn, [c.normal(6, 3), c.normal(c.size(), 3)]


def keras_predict(c: Case, strategy: Strategy) -> Program:
    layers = keras.layers
    stack = [layers.Conv2D(4, 3), layers.BatchNormalization(), layers.ReLU(), layers.MaxPool2D()]
    stack += [layers.Flatten(), layers.Dense(5, "softmax")]
    model = randomize(c, keras.Sequential([keras.Input([8, 8, 3]), *stack]))

    def fn(images: tf.Tensor) -> tf.Tensor:
        return strategy.gather(run(strategy, lambda x: model.predict_step((x,)), images), 0)

    return fn, [c.normal(c.size(strategy.num_replicas_in_sync), 8, 8, 3)]


def keras_train(c: Case, strategy: Strategy) -> Program:
    """Model.train_step, with an embedding and batch statistics shared between replicas."""
    layers = keras.layers
    stack = [layers.Embedding(11, 4), layers.Flatten(), layers.Dense(6, "tanh")]
    stack += [layers.BatchNormalization(synchronized=True), layers.Dense(3)]
    model = randomize(c, keras.Sequential([keras.Input([5], dtype="int32"), *stack]))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.1), loss, jit_compile=False)
    model.optimizer.build(model.trainable_weights)

    def fn(tokens: tf.Tensor, labels: tf.Tensor) -> Any:
        logs = run(strategy, lambda x, y: model.train_step((x, y)), tokens, labels)
        return strategy.experimental_local_results(logs["loss"])

    batch = c.size(2 * strategy.num_replicas_in_sync)
    return fn, [c.rng.integers(0, 11, (batch, 5), np.int32), c.rng.integers(0, 3, batch, np.int32)]


def split_to_logical_devices(c: Case, strategy: Strategy) -> Program:
    """Data and model parallelism: every core of every replica holds a copy of each variable."""
    model = Regression(c, strategy, keras.optimizers.SGD(0.1))

    def step(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        if isinstance(strategy, tf.distribute.TPUStrategy):
            x = strategy.experimental_split_to_logical_devices(x, [2, 1])
            y = strategy.experimental_replicate_to_logical_devices(y)
        return model.step(x, y)

    def fn(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return strategy.reduce("SUM", run(strategy, step, x, y), None)

    return fn, model.data(c)


def embedding_step(c: Case, strategy: Strategy) -> Program:
    """TPUEmbeddingV0 keeps its table on the TensorCores. It refuses the oracle's strategy, which
    therefore gathers from a plain variable."""
    rows, embedding = 0.4 * c.normal(11, 6), tf.tpu.experimental.embedding
    if isinstance(strategy, tf.distribute.TPUStrategy):
        config = embedding.TableConfig(*rows.shape, tf.constant_initializer(rows), name="table")
        look_up = embedding.TPUEmbeddingV0(embedding.FeatureConfig(config), optimizer=None)
        table = look_up.embedding_tables[config]
    else:
        table = tf.Variable(rows, name="table")
        look_up = partial(tf.gather, table)
    head, optimizer = tf.Variable(0.4 * c.normal(6, 1), name="head"), keras.optimizers.SGD(0.1)
    optimizer.build([table, head])

    def step(ids: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(tf.tanh(look_up(ids)) @ head - y))
        gradients = map(tf.convert_to_tensor, tape.gradient(loss, [table, head]))
        optimizer.apply_gradients(zip(gradients, [table, head]))
        return loss

    def train(ids: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return strategy.reduce("SUM", run(strategy, step, ids, y), None)

    batch = c.size(2 * strategy.num_replicas_in_sync)
    return train, [c.rng.integers(0, len(rows), batch, np.int32), c.normal(batch, 1)]


def host_update(c: Case, strategy: Strategy) -> Program:
    """Outside of `run`, an update is an op for each device, all on the one packed handle."""
    scale = tf.Variable(c.normal(3), trainable=False, name="scale")

    def fn(x: tf.Tensor) -> Any:
        scale.assign_add(tf.ones([3]))
        return strategy.experimental_local_results(run(strategy, lambda v: v * scale, x))

    return fn, [c.normal(c.size(strategy.num_replicas_in_sync), 3)]


def mean_of_partial_batch(c: Case, strategy: Strategy) -> Program:
    """Reducing along the batch is a second cluster, whose inputs have run-time sizes."""

    def fn(*shares: tf.Tensor) -> tf.Tensor:
        return strategy.reduce("MEAN", strategy.run(tf.exp, [per_replica(strategy, shares)]), 0)

    return fn, [c.normal(6, 3), c.normal(c.size(), 3)]


SETUPS = [
    Setup(reduce_and_gather, 4, clusters=2),  # reducing along an axis is a run of its own
    Setup(replica_context, 4),
    Setup(aggregated_variables, 4),
    Setup(sync_on_read_metric, 4, packed=False),
    Setup(momentum_step, 1),
    Setup(momentum_step, 8),
    Setup(momentum_step, 2, packed=False),
    Setup(train_then_evaluate, 2, clusters=2),
    Setup(steps_per_execution, 4),
    Setup(steps_per_execution, 2, packed=False),
    Setup(partial_batch, 2, dynamic_batch=True),
    Setup(keras_predict, 8),
    Setup(keras_train, 4, packed=False),
    Setup(embedding_step, 2),
    Setup(split_to_logical_devices, 2, cores=2),
    Setup(split_to_logical_devices, 2, cores=2, packed=False),
    # Packed variables whose copies the host reads or writes one by one.
    Setup(host_update, 4, regression=True),
    Setup(sync_on_read_metric, 4, regression=True),
    Setup(keras_train, 2, regression=True),
    Setup(mean_of_partial_batch, 2, dynamic_batch=True, clusters=2, regression=True),
]


def write(out: Writer) -> None:
    tf.get_logger().setLevel("ERROR")
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 9)
    tf.config.set_soft_device_placement(False)
    for setup in SETUPS:
        record(out, setup)
