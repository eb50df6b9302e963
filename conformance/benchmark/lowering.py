"""How fast graphs are lowered, and how that grows with their size."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from benchmark.measure import growth_row, peak_megabytes, row, seconds, table, tpubridge
from benchmark.subjects import Subject, export, exported

GraphDef: TypeAlias = tf.compat.v1.GraphDef
ROUNDS = 7


def lowering(arguments: list[str], bundle: Path) -> list[object]:
    return ["lower", *arguments, "--no-cache", "-o", bundle]


def take_turns(theirs: Callable[[], object], ours: Callable[[], object]) -> list[str]:
    """The two median times, their ratio, and the least ratio. Taking turns shares any drift."""
    rounds = [(seconds(theirs), seconds(ours, repeats=5)) for _ in range(ROUNDS)]
    slow, fast = map(median, zip(*rounds))
    least = min(their_time / our_time for their_time, our_time in rounds)
    return [f"{slow * 1e3:,.0f} ms", f"{fast * 1e3:.1f} ms", f"{slow / fast:.0f}x", f"{least:.0f}x"]


def beside_tensorflow(folder: Path, names: list[str]) -> None:
    table("Model", "Nodes", "TensorFlow", "tpubridge", "Ratio", "Least ratio", "Peak memory")
    for name in names:
        subject = Subject(folder / name)
        their_lowering, nodes = export(subject)
        os.sync()  # The model was just written, and flushing it would hold up our own writes.
        command = lowering(subject.arguments, subject.folder / "lowered")
        times = take_turns(their_lowering, lambda: tpubridge(*command))
        row(name, f"{nodes:,}", *times, f"{peak_megabytes(*command):.0f} MB")


def side_by_side(subject: Subject, copies: int) -> tuple[GraphDef, list[str]]:
    """Copies of an inference graph that share its inputs, and the flags for them."""
    model = GraphDef.FromString((subject.folder / "graph.pb").read_bytes())
    shared = {node.name for node in model.node if node.op == "Placeholder"}
    graph = GraphDef(node=[node for node in model.node if node.name in shared])

    def renamed(name: str, copy: int) -> str:
        mark, tensor = ("^", name[1:]) if name.startswith("^") else ("", name)
        return name if tensor.partition(":")[0] in shared else f"{mark}copy{copy:03}/{tensor}"

    for copy in range(copies):
        for node in (node for node in model.node if node.name not in shared):
            graph.node.append(node)
            graph.node[-1].name = renamed(node.name, copy)
            graph.node[-1].input[:] = [renamed(name, copy) for name in node.input]
    outputs = [renamed(name, copy) for copy in range(copies) for name in subject.fetches]
    return graph, [f"--inputs={subject.folder}/inputs.npz", "--fetch", ",".join(outputs)]


def frozen_layers(width: int) -> tuple[GraphDef, list[str]]:
    """Ten products with constant matrices."""
    rng = np.random.default_rng(0)
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [8, width])
        for _ in range(10):
            x = tf.tanh(x @ rng.standard_normal((width, width), np.float32))
    return graph.as_graph_def(), ["--fetch", x.name]


def growth(folder: Path) -> None:
    def saved(name: str, graph: GraphDef, flags: list[str]) -> list[object]:
        (folder / f"{name}.pb").write_bytes(graph.SerializeToString())
        os.sync()
        return lowering([f"{folder}/{name}.pb", *flags], folder / name)

    bert = exported(folder / "bert_infer")
    table("Growth", "Time", "Ratio", "Peak memory", "Ratio")
    for label, small, large in (
        ("1 to 10 copies of bert_infer", side_by_side(bert, 1), side_by_side(bert, 10)),
        ("10 to 100 copies", side_by_side(bert, 10), side_by_side(bert, 100)),
        ("20 to 200 MB of constants", frozen_layers(707), frozen_layers(2236)),
    ):
        growth_row(label, saved("small", *small), saved("large", *large))
