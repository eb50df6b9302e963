"""Whole jobs through a server on loopback: cold, cached, in parallel, unoptimized and lifted."""

from __future__ import annotations

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from benchmark.measure import TARGET, TPUBRIDGE, compile_alone, row, seconds, table, tpubridge
from benchmark.subjects import exported
from cases import Writer
from suites._models.containers import frozen
from suites.models import build_program

# Time for a new server's workers to load libtpu.
WARM_UP_SECONDS = 5


@dataclass(frozen=True)
class Server:
    address: str
    scratch: Path

    def compile(self, *arguments: object) -> float:
        """The seconds that the whole `tpubridge compile` process takes."""
        flags = ["--server", self.address, "--target", TARGET, "-o", self.scratch / "bundle"]
        return seconds(lambda: tpubridge("compile", *arguments, *flags))

    @property
    def cluster(self) -> Any:
        """The manifest's entry for what was compiled last."""
        return json.loads((self.scratch / "bundle/manifest.json").read_text())["clusters"][0]


@contextmanager
def fresh_server() -> Iterator[Server]:
    """With warm workers and an empty cache."""
    with tempfile.TemporaryDirectory() as scratch, open(f"{scratch}/log", "w+") as log:
        flags = ["--listen=127.0.0.1:0", f"--cache={scratch}/cache", f"--warm={TARGET}"]
        with subprocess.Popen([TPUBRIDGE, "serve", *flags], stdout=log, stderr=log) as process:
            try:
                time.sleep(WARM_UP_SECONDS)
                lines = map(json.loads, Path(log.name).read_text().splitlines())
                address = next(line["address"] for line in lines if "address" in line)
                yield Server(address, Path(scratch))
            finally:
                process.terminate()


def cold_and_cached(folder: Path, names: list[str], repeats: int) -> None:
    table(
        "Model", "libtpu alone", "Cold", "Ratio", "Of it, outside the compiler", "Executable",
        "Hit", "Cold over hit",
    )  # fmt: skip
    for name in names:
        subject, trials = exported(folder / name), []
        for _ in range(repeats):
            alone = compile_alone(subject.our_hlo()).seconds
            with fresh_server() as server:
                cold = server.compile(*subject.arguments)
                outside = 1 - server.cluster["compile_seconds"] / cold
                hit = median(server.compile(*subject.arguments) for _ in range(9))
                assert server.cluster["cache"] == "hit"
                size = (server.scratch / "bundle" / server.cluster["executable"]).stat().st_size
            trials.append((alone, cold, outside, hit))
        alone, cold, outside, hit = map(median, zip(*trials))
        row(
            name, f"{alone:.1f} s", f"{cold:.1f} s", f"{cold / alone:.3f}", f"{outside:.1%}",
            f"{size / 1e6:.1f} MB", f"{hit * 1e3:.0f} ms", f"{cold / hit:.0f}x",
        )  # fmt: skip


def two_targets(folder: Path) -> None:
    arguments = exported(folder / "bert_infer").arguments
    with fresh_server() as server:
        together = server.compile(*arguments, "--no-cache", "--target=v6e:1x1")
        compiles = (server.scratch / "bundle").glob("*/manifest.json")
        each = [json.loads(file.read_text())["clusters"][0]["compile_seconds"] for file in compiles]
    table("Two targets in one request", "Its compiles", "Their sum over the request's time")
    times = " and ".join(f"{one:.1f} s" for one in each)
    row(f"bert_infer, {together:.1f} s", times, f"{sum(each) / together:.2f}")


def unoptimized(folder: Path, names: list[str]) -> None:
    table("Model", "Default", "`--opt-level 0`", "Ratio", "Its peak HBM over the default's")
    with fresh_server() as server:
        for name in names:
            arguments, times, peaks = exported(folder / name).arguments, [], []
            for level in ([], ["--opt-level=0"]):
                times.append(server.compile(*arguments, "--no-cache", *level))
                peaks.append(server.cluster["memory"]["peak_bytes"])
            ratios = f"{times[0] / times[1]:.1f}x", f"{peaks[1] / peaks[0]:.2f}"
            row(name, f"{times[0]:.1f} s", f"{times[1]:.1f} s", *ratios)


def frozen_mobilenet(folder: Path, seed: int) -> list[object]:
    """MODEL and its flags. Another seed gives other weights, as retraining does."""
    name, out = "mobilenet_v2_infer", Writer(folder / f"frozen-{seed}", seed)
    frozen(out, name, build_program(out, name))
    case = json.loads((out.path(name) / "case.json").read_text())
    return [out.path(name) / case["model"], *case["args"]]


def lifted(folder: Path) -> None:
    first, retrained = (frozen_mobilenet(folder, seed) for seed in (0, 1))
    table("Frozen MobileNetV2", "First compile", "After retraining", "Executable")
    for flags in ([], ["--lift-constants"]):
        with fresh_server() as server:
            times = [server.compile(*model, *flags) for model in (first, retrained)]
            size = (server.scratch / "bundle" / server.cluster["executable"]).stat().st_size
            again = f"{times[1]:.2f} s, a {server.cluster['cache']}"
        label = f"`{flags[0]}`" if flags else "As it is"
        row(label, f"{times[0]:.1f} s", again, f"{size / 1e6:.1f} MB")
