"""Rewrites properties.txt from the headers that TensorFlow's wheel ships.

    conformance/python bridge/graph/src/read/mlir/properties.py

MLIR bytecode lists an op's properties in order and without their names.
"""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Iterator
from pathlib import Path

HEADERS = ["tf_all_ops", "tf_device", "tf_executor", "tf_saved_model"]


def lines(header: str) -> Iterator[str]:
    for op in re.split(r"\nclass \w+GenericAdaptorBase \{", header)[1:]:
        words = []
        for name, kind in re.findall(r"\n +using (\w+)Ty = (.*);", op):
            if sizes := re.fullmatch(r"std::array<int32_t, (\d+)>", kind):
                words.append(f"{name}:{sizes[1]}")
            else:
                is_optional = re.search(rf"dyn_cast_or_null<.*>\(getProperties\(\)\.{name}\)", op)
                words.append(f"{name}?" if is_optional else name)
        if words:
            [name] = re.findall(r'getOperationName\(\) \{\s+return .*\("(.*)"\)', op)
            yield " ".join([name, *sorted(words, key=lambda word: re.split("[?:]", word)[0])])


def main() -> None:
    spec = importlib.util.find_spec("tensorflow")
    assert spec and spec.origin, "TensorFlow is not installed"
    folder = Path(spec.origin).parent / "include/tensorflow/compiler/mlir/tensorflow/ir"
    found = [line for name in HEADERS for line in lines((folder / f"{name}.h.inc").read_text())]
    text = "".join(f"{line}\n" for line in sorted([*found, "arith.constant value"]))
    Path(__file__).with_name("properties.txt").write_text(text)


if __name__ == "__main__":
    main()
