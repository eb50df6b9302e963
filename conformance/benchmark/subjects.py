"""The suite's models as files: a graph for tpubridge, and the HLO of TensorFlow's bridge."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmark.measure import tpubridge
from cases import Writer
from suites.models import build_program


@dataclass(frozen=True)
class Subject:
    """Its folder is named after a model, and may end in `_batchN` for another batch size."""

    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def fetches(self) -> list[str]:
        return (self.folder / "fetches").read_text().split(",")

    @property
    def arguments(self) -> list[str]:
        """MODEL and its flags."""
        fetches = ",".join(self.fetches)
        inputs = f"--inputs={self.folder}/inputs.npz"
        return [f"{self.folder}/graph.pb", inputs, "--one-cluster", f"--fetch={fetches}"]

    @property
    def their_hlo(self) -> Path:
        return self.folder / "tensorflow.hlo.pb"

    def our_hlo(self) -> Path:
        bundle = self.folder / "lowered"
        tpubridge("lower", *self.arguments, "-o", bundle)
        (cluster,) = json.loads((bundle / "manifest.json").read_text())["clusters"]
        return bundle / str(cluster["hlo"])


def export(subject: Subject) -> tuple[Callable[[], bytes], int]:
    """Writes the files. Returns TensorFlow's lowering, which has run once, and the node count."""
    name, _, batch = subject.name.partition("_batch")
    program = build_program(Writer(Path(), 0), name)
    if batch:
        program.arrays = [np.resize(a, (int(batch), *a.shape[1:])) for a in program.arrays]
    function = program.trace(jit=program.for_xla or None)
    graph, variables = function.graph, {id(v.handle): v for v in function.variables}
    inputs = {f"in{i}": array for i, array in enumerate(program.arrays)}
    for outer, inner in graph.captures:
        if inner.op.type == "Placeholder":
            inputs[inner.op.name] = variables.get(id(outer), outer).numpy()
    subject.folder.mkdir(parents=True, exist_ok=True)
    np.savez(subject.folder / "inputs.npz", allow_pickle=False, **inputs)
    (subject.folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    (subject.folder / "fetches").write_text(",".join(output.name for output in graph.outputs))

    compiled = tf.function(program.fn, jit_compile=True, autograph=False)
    stages = compiled.experimental_get_compiler_ir(*map(tf.constant, program.arrays))

    def lower(_keeps_variables_alive: object) -> bytes:
        return bytes(stages(stage="hlo_serialized"))

    subject.their_hlo.write_bytes(lower(program))
    return partial(lower, program), len(graph.get_operations())


def exported(folder: Path) -> Subject:
    """The subject in `folder`, which is written unless it is there."""
    subject = Subject(folder)
    if not subject.their_hlo.exists():
        export(subject)
    return subject
