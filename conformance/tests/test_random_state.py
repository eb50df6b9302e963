"""What one run can't show of the stateful random ops."""

import subprocess

import numpy as np
import pytest
import tensorflow as tf

SIZE = 20000


@pytest.fixture
def run(binary, tmp_path):
    def run(build):
        with tf.Graph().as_default() as graph:
            fetches = [tensor.name for tensor in tf.nest.flatten(build())]
        (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
        flags = [word for fetch in fetches for word in ("--fetch", fetch)]
        command = [binary, "run", "graph.pb", "--outputs", "out.npz", "--no-cache", *flags]
        subprocess.run(command, cwd=tmp_path, check=True)
        with np.load(tmp_path / "out.npz") as outputs:
            return [outputs[fetch] for fetch in fetches]

    return run


def are_independent(first, second):
    return abs(np.corrcoef(first, second)[0, 1]) < 6 / np.sqrt(SIZE)


def test_runs_differ(run):
    def draw():
        return tf.random.uniform([SIZE])

    assert are_independent(*run(draw), *run(draw))


def test_seeds_make_runs_repeat(run):
    def draw():
        return tf.raw_ops.RandomUniform(shape=[SIZE], dtype=tf.float32, seed=1, seed2=2)

    np.testing.assert_array_equal(run(draw), run(draw))


def test_replicas_differ(run):
    def draw():
        return tf.compat.v1.tpu.replicate(lambda: tf.random.normal([SIZE]), [[], []])

    assert are_independent(*run(draw))
