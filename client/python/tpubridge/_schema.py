"""The messages of the service, TensorFlow and XLA.

They are built from descriptors in a private pool. Generated modules would tie the package to one
version of protobuf, and would clash with TensorFlow's own.
"""

from __future__ import annotations

import base64
from importlib import resources
from typing import Any

import ml_dtypes
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

# As much of gRPC's status as it takes to reach its details.
_STATUS = """
name: "status.proto" package: "google.rpc" syntax: "proto3"
message_type {
  name: "Status"
  field { name: "details" number: 3 label: LABEL_REPEATED type_name: "Detail" }
  nested_type {
    name: "Detail"
    field { name: "type_url" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type: TYPE_BYTES }
  }
}
"""

_POOL = descriptor_pool.DescriptorPool()
_FILES = resources.files("tpubridge").joinpath("schemas.binpb").read_bytes()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_FILES).file:
    _POOL.Add(_file)
_POOL.Add(text_format.Parse(_STATUS, descriptor_pb2.FileDescriptorProto()))

DTYPES: dict[str, np.dtype[Any]] = {
    "DT_BFLOAT16": np.dtype(ml_dtypes.bfloat16),
    "DT_HALF": np.dtype("float16"),
    "DT_FLOAT": np.dtype("float32"),
    "DT_DOUBLE": np.dtype("float64"),
    **{f"DT_{name.upper()}": np.dtype(name) for name in ("bool", "complex64", "complex128")},
    **{f"DT_{u.upper()}INT{n}": np.dtype(f"{u}int{n}") for u in ("", "u") for n in (8, 16, 32, 64)},
}


def message(name: str) -> Any:
    """The class of a message. A name with no package is one of `tpubridge.v1`."""
    full_name = name if "." in name else f"tpubridge.v1.{name}"
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(full_name))


def enum_name(enum: str, number: int) -> str:
    return str(_POOL.FindEnumTypeByName(enum).values_by_number[number].name)


def dtype_name(dtype: np.dtype[Any]) -> str | None:
    """TensorFlow's name for a NumPy type. NumPy saves bfloat16 as `V2`."""
    if dtype == np.dtype("V2"):
        return "DT_BFLOAT16"
    if dtype.kind in "OSU":
        return "DT_STRING"
    return next((name for name, each in DTYPES.items() if each == dtype.newbyteorder("=")), None)


def to_json(proto: Any) -> dict[str, Any]:
    """A message as manifests hold it: every field, and a tensor's type beside its name."""
    fields: dict[str, Any] = {}
    for field in proto.DESCRIPTOR.fields:
        value = getattr(proto, field.name)
        if field.has_presence and not proto.HasField(field.name):
            continue
        if field.message_type and field.message_type.GetOptions().map_entry:
            item = field.message_type.fields_by_name["value"]
            fields[field.name] = {key: _plain(item, value[key]) for key in sorted(value)}
        elif hasattr(value, "extend"):
            fields[field.name] = [_plain(field, item) for item in value]
        elif field.name == "type" and field.message_type:
            fields |= to_json(value)
        else:
            fields[field.name] = _plain(field, value)
    return fields


def _plain(field: Any, value: Any) -> Any:
    if field.message_type:
        return to_json(value)
    if field.enum_type and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value
