"""What the same libtpu makes of our HLO and of TensorFlow's."""

from __future__ import annotations

from pathlib import Path
from statistics import median

from benchmark.measure import compile_alone, row, table
from benchmark.subjects import exported


def hlo_of_both(folder: Path) -> tuple[Path, Path]:
    subject = exported(folder)
    return subject.our_hlo(), subject.their_hlo


def beside_tensorflow(folder: Path, names: list[str]) -> None:
    """Each ratio is ours over TensorFlow's."""
    table("Model", "Flops", "Bytes accessed", "Peak HBM")
    for name in sorted(names):
        ours, theirs = map(compile_alone, hlo_of_both(folder / name))
        figures = ("flops", "bytes_accessed", "peak_bytes")
        row(name, *(f"{getattr(ours, each) / getattr(theirs, each):.3f}" for each in figures))


def compile_times(folder: Path, names: list[str], repeats: int) -> None:
    """The two sides take turns, and take turns to go first, to share any drift."""
    table("Model", "libtpu on ours", "On TensorFlow's", "Ratio")
    for name in names:
        times: dict[Path, list[float]] = {file: [] for file in hlo_of_both(folder / name)}
        for turn in range(repeats):
            for file in reversed(times) if turn % 2 else times:
                times[file].append(compile_alone(file).seconds)
        ours, theirs = times.values()
        spans = (f"{median(t):.1f} s ({min(t):.1f} to {max(t):.1f})" for t in (ours, theirs))
        row(name, *spans, f"{median(ours) / median(theirs):.2f}")
