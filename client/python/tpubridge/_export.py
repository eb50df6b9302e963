"""Writing a model, with its weights, as a file for other runtimes."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
from google.protobuf import json_format

from tpubridge._binary import find_binary
from tpubridge._client import Selection, check_keys, listed
from tpubridge._errors import BridgeError, from_proto, refusal
from tpubridge._program import PathLike, arrays_of, as_array, feed_of, program_of
from tpubridge._schema import DTYPES, message


@dataclass(frozen=True)
class Exported:
    """A file that was written. `inputs` and `outputs` are names, in the order of its `main`."""

    path: Path
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # The inputs whose values were needed at compile time. The file holds for those values alone.
    built_in: tuple[str, ...]
    # `None` for text.
    stablehlo_version: str | None
    num_replicas: int
    num_cores_per_replica: int


def export(
    model: Any,
    path: PathLike,
    format: Literal["stablehlo"] = "stablehlo",
    *,
    stablehlo_version: str | None = None,
    **selection: Unpack[Selection],
) -> Exported:
    """Does what `tpubridge export` does, with the binary on the PATH or in $TPUBRIDGE.

    `model` is as for `Client.compile`. A `path` that ends in `.mlir` gets text, and any other a
    portable artifact.
    """
    check_keys(selection)
    binary = find_binary("exporting", "or ask a server with `Client.stablehlo`")
    flags = ["--json", f"--format={format}", f"--output={os.fspath(path)}"]
    flags += [f"--stablehlo-version={stablehlo_version}"] if stablehlo_version else []
    with tempfile.TemporaryDirectory() as scratch:
        captures: Mapping[str, Any] = {}
        if not isinstance(model, str | os.PathLike):
            program, captures = program_of(model)
            model = Path(scratch, "model")
            model.write_bytes(program.model.content)
            selection.setdefault("fetch", list(program.fetches))
            selection["control"] = [*program.controls, *listed(selection.get("control", ()))]
        inputs = {**captures, **arrays_of(selection.pop("inputs", None))}
        flags += [*_input_flags(inputs, Path(scratch, "inputs.npz")), *_flags(selection)]
        command = [binary, "export", *flags, "--", os.fspath(model)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise _refusal(done)
    written = json.loads(done.stdout)
    return Exported(
        path=Path(path),
        inputs=tuple(each["name"] for each in written["inputs"]),
        outputs=tuple(each["name"] for each in written["outputs"]),
        built_in=tuple(written["built_in"]),
        stablehlo_version=written["stablehlo_version"],
        num_replicas=written["num_replicas"],
        num_cores_per_replica=written["num_cores_per_replica"],
    )


def _input_flags(inputs: Mapping[str, Any], archive: Path) -> Iterator[str]:
    """Arrays go into `archive`. A mere type, such as a TensorSpec, becomes a flag."""
    arrays: dict[str, Any] = {}
    for name, example in inputs.items():
        if (array := as_array(example)).dtype != object:
            arrays[name] = array
            continue
        tensor = feed_of(name, example).type
        yield f"--feed={name}={DTYPES[tensor.dtype].name}{list(tensor.shape)}"
    if arrays:
        np.savez(archive, **arrays)
        yield f"--inputs={archive}"


def _flags(selection: Mapping[str, Any]) -> Iterator[str]:
    for key, value in selection.items():
        flag = "--" + key.replace("_", "-")
        if key == "loop_bounds":
            yield from (f"--loop-bound={node}={trips}" for node, trips in value.items())
        elif isinstance(value, bool):
            yield from [flag] if value else []
        else:
            yield from (f"{flag}={each}" for each in listed(value))


def _refusal(done: subprocess.CompletedProcess[str]) -> BridgeError:
    try:
        found = json_format.Parse(done.stdout, message("Diagnostics")(), ignore_unknown_fields=True)
    except json_format.ParseError:
        return refusal("bad-request", " ".join(done.stderr.split()) or "`tpubridge` has crashed")
    return BridgeError([from_proto(each) for each in found.diagnostics])
