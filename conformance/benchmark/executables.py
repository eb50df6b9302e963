"""What the same libtpu makes of our HLO and of TensorFlow's."""

from __future__ import annotations

from pathlib import Path
from statistics import median

from benchmark.measure import libtpu_alone, row, table
from benchmark.subjects import exported


def beside_tensorflow(folder: Path, names: list[str], repeats: int) -> None:
    """Each ratio is ours over TensorFlow's. The two sides take turns, to share any drift."""
    table("Model", "Flops", "Bytes accessed", "Peak HBM", "libtpu on ours", "On TensorFlow's")
    for name in names:
        subject = exported(folder / name)
        files = subject.our_hlo(), subject.their_hlo
        ours, theirs = zip(*([libtpu_alone(file) for file in files] for _ in range(repeats)))
        figures = ("flops", "bytes_accessed", "peak_bytes")
        ratios = [getattr(ours[0], figure) / getattr(theirs[0], figure) for figure in figures]
        times = [median(each.seconds for each in side) for side in (ours, theirs)]
        row(name, *(f"{ratio:.3f}" for ratio in ratios), *(f"{time:.1f} s" for time in times))
