"""Sets tpubridge beside TensorFlow's bridge on whole models, in one run, and prints tables.

    cargo build --release --bin tpubridge --example compile_hlo
    conformance/python conformance/benchmark.py [--only REGEX] [--compile]

TensorFlow's time is that of lowering a traced function again, in a warm process. Ours is the whole
`tpubridge lower` process. With --compile, the same libtpu compiles both results.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from suites.models import BENCHMARKS

RELEASE = Path(__file__).parent.parent / "target/release"
TARGET = "v5e:1x1"
REPEATS = 3


def best_time(work: Callable[[], Any]) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(REPEATS))


def peak_megabytes(command: list[str]) -> float:
    """A child's peak counts its parent's memory before exec, so a small parent starts it."""
    script = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
    return int(subprocess.check_output(["python3", "-S", "-c", script, *command])) * 1024 / 1e6


def lower_both(name: str, folder: Path) -> str:
    """Leaves theirs.pb and the bundle `ours` in `folder`, and returns a row of the table."""
    fn, arrays, _ = BENCHMARKS[name]()
    compiler_ir = tf.function(fn, jit_compile=True, autograph=False).experimental_get_compiler_ir(
        *map(tf.constant, arrays)
    )
    (folder / "theirs.pb").write_bytes(compiler_ir(stage="hlo_serialized"))
    theirs = best_time(lambda: compiler_ir(stage="hlo_serialized"))

    specs = [tf.TensorSpec(a.shape, a.dtype, f"in{i}") for i, a in enumerate(arrays)]
    function = tf.function(fn, autograph=False).get_concrete_function(*specs)
    graph, variables = function.graph, {id(v.handle): v for v in function.variables}
    captures = {
        inner.op.name: variables.get(id(outer), outer).numpy()
        for outer, inner in graph.captures
        if inner.op.type == "Placeholder"
    }
    np.savez(folder / "inputs.npz", **captures)
    (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    command = [
        f"{RELEASE}/tpubridge",
        "lower",
        f"{folder}/graph.pb",
        "--no-cache",
        f"--inputs={folder}/inputs.npz",
    ]
    command += [f"--fetch={output.name}" for output in graph.outputs] + ["-o", f"{folder}/ours"]
    ours = best_time(lambda: subprocess.run(command, check=True, capture_output=True))
    return (
        f"| {name} | {len(graph.get_operations()):,} | {theirs * 1e3:,.0f} ms | {ours * 1e3:.0f} ms"
        f" | {theirs / ours:.0f}x | {peak_megabytes(command):.0f} MB |"
    )


def compile_both(name: str, folder: Path) -> str:
    def figures(hlo: Path) -> Any:
        printed = subprocess.check_output([RELEASE / "examples/compile_hlo", TARGET, hlo])
        return np.array(printed.split(), float)

    (cluster,) = json.loads((folder / "ours/manifest.json").read_text())["clusters"]
    ours, theirs = figures(folder / "ours" / cluster["hlo"]), figures(folder / "theirs.pb")
    ratios = " | ".join(f"{ratio:.3f}" for ratio in ours[:3] / theirs[:3])
    return f"| {name} | {ratios} | {ours[3]:.1f} s | {theirs[3]:.1f} s |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the models' names")
    parser.add_argument("--compile", action="store_true", help=f"also compile for {TARGET}")
    options = parser.parse_args()
    compiled = []
    print(
        "| Model | Nodes | TensorFlow | tpubridge | Ratio | Our peak memory |\n" + "|---" * 6 + "|"
    )
    for name in filter(re.compile(options.only).search, BENCHMARKS):
        with tempfile.TemporaryDirectory() as scratch:
            print(lower_both(name, Path(scratch)), flush=True)
            compiled += [compile_both(name, Path(scratch))] if options.compile else []
    if compiled:
        print("\n| Model | Flops | Bytes accessed | Peak HBM | libtpu on ours | On TensorFlow's |")
        print("|---" * 6 + "|", *compiled, sep="\n")


if __name__ == "__main__":
    main()
