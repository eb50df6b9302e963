"""Bundles, in the format that the command line reads and writes."""

from __future__ import annotations

import hashlib
import json
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tpubridge._errors import refusal
from tpubridge._program import PathLike
from tpubridge._schema import message, to_json

_Manifest = message("tpubridge.bundle.v1.Manifest")
FORMAT: int = _Manifest().format
MANIFEST = "manifest.json"
# The keys that name a file, each with the pattern of that name, and the keys of their digests.
_FILES = {
    key.name: key.default_value for key in message("tpubridge.bundle.v1.Files").DESCRIPTOR.fields
}
Json = dict[str, Any]


@dataclass(frozen=True)
class Cluster:
    """One executable. `manifest` is its entry in the bundle's, with `args` and `memory`."""

    name: str
    manifest: Json = field(repr=False)
    # What PJRT_Executable_Serialize returned, and the HloModuleProto.
    executable: bytes = field(repr=False)
    hlo: bytes = field(repr=False)


@dataclass(frozen=True)
class Bundle:
    """A compiled program: its manifest, and the files that the manifest names."""

    manifest: Json = field(repr=False)
    files: Mapping[str, bytes] = field(repr=False)

    @property
    def clusters(self) -> list[Cluster]:
        return [
            Cluster(
                each["name"],
                each,
                self.files.get(each.get("executable"), b""),
                self.files[each["hlo"]],
            )
            for each in self.manifest["clusters"]
        ]

    @staticmethod
    def read(folder: PathLike) -> Bundle:
        """Reads a saved bundle, and verifies its digests."""
        folder = Path(folder)
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["format"] > FORMAT:
                problem = (
                    f"the bundle `{folder}` has format {manifest['format']}, and ours is {FORMAT}"
                )
                raise refusal("bad-file", problem, "upgrade tpubridge")
            files = {name: (folder / name).read_bytes() for name in _file_names(manifest)}
            for name, digest in _file_names(manifest).items():
                if digest and digest != _sha256(files[name]):
                    raise ValueError(f"`{name}` does not match its checksum")
        except (OSError, ValueError, KeyError, TypeError) as cause:
            problem = f"the bundle `{folder}` can't be read: {cause}"
            raise refusal("bad-file", problem, "compile the model again") from None
        return Bundle(manifest, files)

    def save(self, folder: PathLike) -> None:
        """Writes the bundle whole or not at all.

        `folder` must be absent, empty or an earlier bundle, in which other files are kept.
        """
        folder = Path(folder)
        files = {**self.files, MANIFEST: json.dumps(self.manifest, indent=2).encode() + b"\n"}
        old = _owned_files(folder)
        if other := next(
            (name for name in files if name not in old and (folder / name).exists()), None
        ):
            raise refusal("bad-request", f"`{folder / other}` is in the way", "name another folder")
        existed = folder.exists()
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=".tpubridge-", dir=folder if existed else folder.parent
        ) as scratch:
            staged = Path(scratch) / "bundle"
            staged.mkdir()
            for name, content in files.items():
                (staged / name).write_bytes(content)
            if not existed:
                staged.rename(folder)
                return
            # The old manifest goes first and the new one comes last, so no reader sees a mixture.
            for name in old:
                (folder / name).unlink(missing_ok=True)
            for name in files:
                (staged / name).rename(folder / name)


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _file_names(manifest: Json) -> dict[str, str | None]:
    """Those that stay within the bundle's folder, each with its digest if it has one."""
    return {
        name: owner.get(f"{key}_sha256")
        for owner in [*manifest["clusters"], manifest.get("host") or {}, manifest]
        for key, pattern in _FILES.items()
        if pattern and (name := owner.get(key)) and name != ".." and Path(name).name == name
    }


def _owned_files(folder: Path) -> list[str]:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return []
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if isinstance(manifest["format"], int):
            return [MANIFEST, *_file_names(manifest)]
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        pass
    help = "name a new or empty folder, or an earlier bundle"
    raise refusal("bad-request", f"`{folder}` is not a bundle, so it is not overwritten", help)


def from_reply(request: Any, target: str, options: Any, compilation: Any, version: str) -> Bundle:
    files: dict[str, bytes] = {}

    def attach(key: str, content: bytes, stem: str = "") -> Json:
        """Makes a file of `content`, and returns the keys that name it."""
        name = _FILES[key].replace("*", stem) if content else None
        files.update({name: content} if name else {})
        named = {key: name, f"{key}_sha256": name and _sha256(content)}
        return {key: value for key, value in named.items() if key in _FILES}

    def moved(owner: Any, name: str) -> bytes:
        content: bytes = getattr(owner, name)
        owner.ClearField(name)
        return content

    program, clusters = compilation.program, []
    stems: set[str] = set()
    for cluster, executable in zip(program.clusters, compilation.executables, strict=True):
        stem = re.sub(r"^-|[^A-Za-z0-9-]", "_", cluster.name[:100])
        while not stem or stem.lower() in stems:
            stem = f"{stem}_{len(stems)}"
        stems.add(stem.lower())
        named = attach("executable", moved(executable, "content"), stem)
        for key in ("hlo", "compile_metadata"):
            named |= attach(key, moved(cluster, key), stem)
        clusters.append(_merged(to_json(cluster), to_json(executable)) | named)
    host_graph = attach("graph_def", moved(program.host, "graph_def"))

    outline = type(request)()
    outline.CopyFrom(request)
    outline.ClearField("feeds")
    for _, value in outline.ListFields():
        for file in value if hasattr(value, "add") else [value]:
            if hasattr(file, "content"):
                file.content = b""
    envelope = _Manifest(
        format=FORMAT,
        bridge_version=version,
        model=request.model.name,
        request=outline,
        target=target,
        topology=compilation.target,
        bucket=compilation.bucket,
        options=options,
        timings=compilation.timings,
    )
    manifest = to_json(envelope) | attach("constants", b"") | to_json(program)
    manifest["clusters"] = clusters
    manifest["host"] |= host_graph
    return Bundle(manifest, files)


def _merged(cluster: Json, executable: Json) -> Json:
    for key, layouts in (("args", "argument_layouts"), ("results", "output_layouts")):
        for tensor in cluster[key]:
            tensor["tiles"] = tensor["tiles"] or None
        for tensor, layout in zip(cluster[key], executable.pop(layouts)):
            tensor["layout"] = layout
    for arg in cluster["args"]:
        arg["kind"] = arg["kind"].removeprefix("ARGUMENT_KIND_")
    del executable["content"], executable["sha256"]
    cluster["cache"] = "hit" if executable.pop("cache_hit") else "miss"
    cluster["cache_key"] = executable.pop("key")
    return cluster | executable
