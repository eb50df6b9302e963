"""Rewrites the folders beside it. Each holds one module, in every form that jaxlib can give it.

    python generate.py              needs JAX
    python generate.py --all DIR    also JAX's own harnesses and old artifacts, too many to keep

`MODULES=DIR cargo test -p tpubridge-stablehlo every_form` then compares those.
"""

from __future__ import annotations

import importlib
import io
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.interpreters import mlir
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

HERE = Path(__file__).parent
# Between them they have each version of the bytecode that an artifact can have.
VERSIONS = ["0.9.0", "0.10.0", "0.12.0", "0.14.0", "0.15.0", "1.0.0", "1.17.0"]


def artifacts(text: str | bytes, versions: list[str]) -> Iterator[tuple[str, bytes]]:
    for version in versions:
        try:
            # Serializing changes the module, so each version gets its own.
            artifact = stablehlo.serialize_portable_artifact(parsed(text), version, True)
        except (ValueError, ir.MLIRError):
            continue  # It has an op that this version lacks.
        if b"chlo\0" not in artifact:
            yield f"{version}.mlirbc", artifact


def parsed(source: str | bytes) -> ir.Module:
    if isinstance(source, str):
        return ir.Module.parse(source)
    module: ir.Module = stablehlo.deserialize_portable_artifact(ir.Context.current, source)
    return module


def write(folder: Path, source: str | bytes, versions: list[str], **others: bytes) -> None:
    with mlir.make_ir_context() as context, ir.Location.unknown():
        context.attach_diagnostic_handler(lambda _: True)
        module = parsed(source).operation
        files = {
            "pretty.mlir": module.get_asm(enable_debug_info=bool(others)).encode(),
            "generic.mlir": module.get_asm(print_generic_op_form=True).encode(),
            **dict(artifacts(source, versions)),
            **{name.replace("_", "."): content for name, content in others.items()},
        }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def exported(folder: Path, function: Any, *arguments: Any, **options: Any) -> None:
    export = jax.export.export(function, **options)(*arguments)
    write(folder, export.mlir_module_serialized, [], export_jax=bytes(export.serialize()))


def own(root: Path) -> None:
    write(root / "ops", (HERE / "ops.mlir").read_text(), VERSIONS)
    write(root / "later_ops", (HERE / "later_ops.mlir").read_text(), VERSIONS[-1:])

    def open_batch(x: Any, unused: Any, scale: Any) -> Any:
        return jnp.tanh(x).sum(0) * scale

    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2*b, 3"), np.float32)
    arguments = batch, np.zeros(4, np.int8), np.float32(2)
    exported(root / "open_batch", jax.jit(open_batch), *arguments, platforms=("cpu", "tpu"))

    mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("data", "model"))
    total = jax.shard_map(
        lambda x: jax.lax.psum(x, "data"), mesh=mesh, in_specs=P("data"), out_specs=P()
    )
    sharded = jax.jit(lambda _, x: total(x), in_shardings=(None, NamedSharding(mesh, P("data"))))
    rows = np.zeros((4, 2), np.float32)
    exported(root / "sharded", sharded, rows, rows, platforms=("tpu",))

    # Bytecode that is no artifact, as only that can hold a resource or have version 5.
    with mlir.make_ir_context():
        text, stream = (HERE / "resource.mlir").read_text(), io.BytesIO()
        ir.Module.parse(text).operation.write_bytecode(stream, desired_version=5)
    write(root / "resource", text, [], plain_mlirbc=stream.getvalue())


def harnesses(root: Path) -> None:
    sys.argv[1:] = []  # The harnesses parse flags when they are imported.
    jax.config.update("jax_enable_x64", True)
    from jax._src.internal_test_util import export_back_compat_test_data as old
    from jax._src.internal_test_util.test_harnesses import all_harnesses

    for info in pkgutil.iter_modules(old.__path__):
        pending = list(vars(importlib.import_module(f"{old.__name__}.{info.name}")).items())
        for name, value in pending:
            if isinstance(value, dict) and "mlir_module_serialized" in value:
                artifact = value["mlir_module_serialized"]
                write(root / f"{info.name}_{name}", artifact, [], old_mlirbc=artifact)
            elif isinstance(value, dict) and name.startswith("data"):
                pending += [(f"{name}_{key}", inner) for key, inner in value.items()]

    taken: dict[str, int] = {}
    for index in np.random.default_rng(0).permutation(len(all_harnesses)):
        harness = all_harnesses[index]
        taken[harness.group_name] = taken.get(harness.group_name, 0) + 1
        if taken[harness.group_name] <= 6 and harness.filter("tpu"):
            try:
                arguments = harness.dyn_args_maker(np.random.RandomState(0))
                traced = jax.jit(harness.dyn_fun).trace(*arguments)
                text = traced.lower(lowering_platforms=("tpu",)).as_text(debug_info=True)
            except Exception:
                continue  # JAX does not lower it.
            folder = root / f"{harness.group_name}_{index}"
            write(folder, text, VERSIONS[::3], located_mlir=text.encode())


def main() -> None:
    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    root = Path(sys.argv[2]) if sys.argv[1:2] == ["--all"] else HERE
    own(root)
    if root != HERE:
        harnesses(root)


if __name__ == "__main__":
    main()
