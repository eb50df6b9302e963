"""The `tpubridge` binary, which does what needs the model's checkpoint."""

from __future__ import annotations

import os
import shutil

from tpubridge._errors import refusal


def find_binary(job: str, other_way: str) -> str:
    binary = shutil.which(os.environ.get("TPUBRIDGE", "tpubridge"))
    if binary is None:
        help = f"put it on the PATH or in $TPUBRIDGE, {other_way}"
        raise refusal("bad-request", f"{job} needs the `tpubridge` binary", help)
    return binary
