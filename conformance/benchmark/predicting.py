"""`serve-model` on the CPU plugin, beside TensorFlow serving the same SavedModel through grpcio."""

from __future__ import annotations

import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from benchmark.measure import ROOT, TPUBRIDGE, row, table, tpubridge
from served_models import predict_request, save

ROUNDS = 3
# Of short turns for latency, whose few percent would drown in the drift of long ones.
TURNS = 201
CLIENTS = 32
# By then a server with no requests has given back its working memory.
REST_SECONDS = 11
NO_THREAD_CACHE = "glibc.malloc.tcache_count=0"
TOOLS = ROOT / "target/release/examples"


@dataclass(frozen=True)
class Served:
    folder: Path

    def ours(self, address: str) -> list[Any]:
        flags = ["--name=m", "--log-level=warn", f"--variables={self.folder}/model"]
        return [TPUBRIDGE, "serve-model", self.folder / "bundle", *flags, f"--listen={address}"]

    def theirs(self, address: str) -> list[Any]:
        script = Path(__file__).with_name("tensorflow_server.py")
        return [sys.executable, script, self.folder / "model", address]

    def ask(self, address: str, clients: int, requests: int) -> tuple[float, float]:
        """The requests in a second, and the median seconds of one."""
        command = [TOOLS / "predict_load", address, self.folder / "request.pb", clients, requests]
        rate, latency = subprocess.check_output(list(map(str, command))).split()
        return float(rate), float(latency)

    @contextmanager
    def started(self, side: Any, **environment: str) -> Iterator[tuple[str, int, float]]:
        """The server's address and process, and the seconds until its first answer."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        address, start = f"127.0.0.1:{port}", time.perf_counter()
        command = list(map(str, side(address)))
        with subprocess.Popen(command, env=os.environ | environment) as server:
            try:
                while server.poll() is None and not listens(port):
                    time.sleep(0.003)
                self.ask(address, 1, 1)
                yield address, server.pid, time.perf_counter() - start
            finally:
                server.kill()

    @contextmanager
    def bare(self, **environment: str) -> Iterator[tuple[Callable[[int], float], int]]:
        """What times so many runs of the executable alone, and its process."""
        command, pipe = [TOOLS / "run_executable", self.folder / "bundle"], subprocess.PIPE
        env = os.environ | environment
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env) as process:

            def run(times: int) -> float:
                assert process.stdout
                print(times, file=process.stdin, flush=True)
                return float(process.stdout.readline())

            run(1)
            yield run, process.pid

    def least_megabytes(self) -> float:
        """The peak of one bare run, if the C library keeps no large block that is freed."""
        with self.bare(MALLOC_MMAP_THRESHOLD_="65536") as (_, process):
            return megabytes(process, "VmHWM")


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def prepared(folder: Path, model: Any) -> Served:
    x = np.random.default_rng(0).random((1, *model.input_shape[1:]), np.float32)
    if not (folder / "request.pb").exists():
        spec = tf.TensorSpec(model.input_shape, tf.float32, "x")
        kept = [each.value for each in model.variables]
        save(folder / "model", kept, serving_default=(lambda x: {"y": model(x)}, spec))
        (folder / "request.pb").write_bytes(predict_request("m", {"x": x}).SerializeToString())
    feed = f"--feed=x=f32{list(x.shape)}"
    tpubridge("compile", folder / "model", feed, "--target=cpu", "-o", folder / "bundle")
    return Served(folder)


def megabytes(process: int, field: str = "VmRSS") -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6


def compare(label: str, unit: str, rounds: list[tuple[float, float]], less_is_better: bool) -> None:
    theirs, ours = map(median, zip(*rounds))
    ratio = theirs / ours if less_is_better else ours / theirs
    row(label, f"{theirs:,.0f}{unit}", f"{ours:,.0f}{unit}", f"{ratio:.1f}x")


def beside_tensorflow(folder: Path) -> None:
    layers = [keras.layers.Dense(size, "relu") for size in (128, 128, 10)]
    mlp = prepared(folder / "served_mlp", keras.Sequential([keras.Input((64,)), *layers]))
    network = keras.applications.ResNet50(weights=None)
    resnet = prepared(folder / "served_resnet50", network)
    layers = [keras.layers.Dense(2048, "relu") for _ in range(24)]
    stack = keras.Sequential([keras.Input((2048,)), *layers])
    wide = prepared(folder / "served_wide", stack)

    table("Serving", "TensorFlow", "tpubridge", "Ratio")
    for name, model in (("MLP", mlp), ("ResNet-50", resnet)):

        def first(side: Any) -> float:
            with model.started(side) as (_, _, seconds):
                return seconds * 1e3

        rounds = [(first(model.theirs), first(model.ours)) for _ in range(ROUNDS)]
        compare(f"First answer, {name}", " ms", rounds, less_is_better=True)

    with mlp.started(mlp.theirs) as (theirs, *_), mlp.started(mlp.ours) as (ours, process, _):
        time.sleep(REST_SECONDS)
        idle = megabytes(process)
        rates = [
            (mlp.ask(theirs, CLIENTS, 3_000)[0], mlp.ask(ours, CLIENTS, 20_000)[0])
            for _ in range(ROUNDS)
        ]
        compare(f"MLP, {CLIENTS} clients", "/s", rates, less_is_better=False)
        before = megabytes(process)
        mlp.ask(ours, CLIENTS, 100_000)
        after = megabytes(process)

    least = resnet.least_megabytes() - mlp.least_megabytes()
    with resnet.bare() as (bare, _), resnet.started(resnet.ours) as (ours, process, _):
        pairs = [(bare(3), resnet.ask(ours, 1, 3)[1]) for _ in range(TURNS)]
        held = megabytes(process) - idle
        time.sleep(REST_SECONDS)
        at_rest = megabytes(process) - idle
    with resnet.started(resnet.ours, GLIBC_TUNABLES=NO_THREAD_CACHE) as (ours, process, _):
        resnet.ask(ours, 1, 3 * TURNS)
        held_uncached = megabytes(process) - idle
    with wide.started(wide.ours) as (ours, process, _):
        wide.ask(ours, 1, TURNS)
        held_wide = megabytes(process) - idle
    alone, served = (each * 1e3 for each in sorted(pairs, key=lambda x: x[1] / x[0])[TURNS // 2])
    weights, wide_weights = (each.count_params() * 4 / 1e6 for each in (network, stack))
    table("Cost of serving", "Base", "Served", "Ratio")
    for label, base, own, unit in (
        ("ResNet-50's latency, over the bare executable's", alone, served, "ms"),
        ("ResNet-50's memory beyond the idle MLP server's, over its weights", weights, held, "MB"),
        (f"The same, with {NO_THREAD_CACHE}", weights, held_uncached, "MB"),
        ("The same, at rest", weights, at_rest, "MB"),
        ("The same for one bare run, with no freed block kept", weights, least, "MB"),
        ("The same for 24 dense layers of width 2048, in use", wide_weights, held_wide, "MB"),
        ("The MLP server's memory, over 100,000 requests", before, after, "MB"),
    ):
        row(label, f"{base:.1f} {unit}", f"{own:.1f} {unit}", f"{own / base:.2f}x")
