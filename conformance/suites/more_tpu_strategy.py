"""TPUStrategy with packed variables whose copies the host reads or writes one by one."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from cases import Writer
from suites import tpu_strategy
from suites._tpu import Case
from suites.tpu_strategy import Program, Setup, Strategy, per_replica, run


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
    Setup(host_update, 4),
    Setup(tpu_strategy.sync_on_read_metric, 4),
    Setup(tpu_strategy.keras_train, 2),
    Setup(mean_of_partial_batch, 2, dynamic_batch=True, clusters=2),
]


def write(out: Writer) -> None:
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 9)
    tf.config.set_soft_device_placement(False)
    for setup in SETUPS:
        tpu_strategy.record(out, setup)
