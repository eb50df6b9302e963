"""A step writes a packed variable, and the host then reads one replica's copy by its own handle."""

import sys

import numpy as np
import pytest
import tensorflow as tf

import tpubridge
from tpubridge import tracing

strategy = tracing.strategy(2)
with strategy.scope():
    total = tf.Variable([1.0, 2.0], aggregation=tf.VariableAggregation.SUM)


def step(x):
    strategy.run(total.assign_add, [x])
    return total._values[1].read_value()


traced = tracing.trace(step, x=np.ones(2, np.float32))
bundle = tpubridge.Client(sys.argv[1]).compile(traced, "cpu")
with pytest.raises(tpubridge.BridgeError, match="may be a copy of the packed variable"):
    tpubridge.load(bundle, traced.captures)
