"""The commands under test, and ways to time and weigh them."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parent.parent.parent
TPUBRIDGE = ROOT / "target/release/tpubridge"
TARGET = "v5e:1x1"


def tpubridge(*arguments: object) -> None:
    command = [str(TPUBRIDGE), *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(done.stderr)


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median wall time of `work`."""

    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return median(once() for _ in range(repeats))


def peak_megabytes(*arguments: object) -> float:
    """A child's peak counts its parent's memory before exec, so a small parent starts it."""
    script = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
    command = [sys.executable, "-S", "-c", script, str(TPUBRIDGE), *map(str, arguments)]
    return int(subprocess.check_output(command)) * 1024 / 1e6


@dataclass(frozen=True)
class Compiled:
    flops: float
    bytes_accessed: float
    peak_bytes: float
    seconds: float


def compile_alone(hlo: Path, target: str = TARGET) -> Compiled:
    """One compile in a process of its own. Its time leaves out the loading of the library."""
    command = [ROOT / "target/release/examples/compile_hlo", target, hlo]
    return Compiled(*map(float, subprocess.check_output(list(map(str, command))).split()))


def table(*header: str) -> None:
    print()
    row(*header)
    print("|---" * len(header) + "|")


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def growth_row(label: str, small: list[object], large: list[object]) -> None:
    """The time and the memory of two commands."""
    (time, memory), (more_time, more_memory) = (
        (seconds(lambda: tpubridge(*command), repeats=15), peak_megabytes(*command))
        for command in (small, large)
    )
    row(
        label,
        f"{time * 1e3:,.0f} to {more_time * 1e3:,.0f} ms",
        f"{more_time / time:.1f}x",
        f"{memory:,.0f} to {more_memory:,.0f} MB",
        f"{more_memory / memory:.1f}x",
    )
