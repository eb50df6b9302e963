"""Writes `ops.bin` from the op registry of the installed TensorFlow.

The file holds, for each op in name order: the name, a zero byte, a two-byte length, and an `OpDef`
cut down to its arguments, attribute types, defaults and statefulness.
"""

from pathlib import Path

from tensorflow.compiler.tf2xla.ops import gen_xla_ops  # noqa: F401 (registers the Xla* ops)
from tensorflow.core.framework.op_def_pb2 import OpDef, OpList
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import op_def_registry

# The registry leaves ops whose names start with an underscore out of its list.
INTERNAL = """
_Arg _ArrayToList _EagerConst _FusedBatchNormEx _FusedBatchNormGradEx _FusedConv2D
_FusedDepthwiseConv2dNative _FusedMatMul _ListToArray _Retval _SwitchN _UnaryOpsComposition
_XlaAotOnlyVarHandleOp _XlaHostComputeMlir _XlaRecvAtHost _XlaRecvAtHostV2 _XlaSendFromHost
_XlaSendFromHostV2
"""


def essentials(op: OpDef) -> bytes:
    short = OpDef(is_stateful=op.is_stateful)
    for source, target in ((op.input_arg, short.input_arg), (op.output_arg, short.output_arg)):
        for arg in source:
            target.add(
                name=arg.name,
                type=arg.type,
                type_attr=arg.type_attr,
                number_attr=arg.number_attr,
                type_list_attr=arg.type_list_attr,
                is_ref=arg.is_ref,
            )
    for attr in op.attr:
        default = attr.default_value if attr.HasField("default_value") else None
        short.attr.add(name=attr.name, type=attr.type, default_value=default)
    return bytes(short.SerializeToString(deterministic=True))


def main() -> None:
    listed = OpList.FromString(pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList()))
    ops = {op.name: op for op in [*listed.op, *map(op_def_registry.get, INTERNAL.split())] if op}
    with Path(__file__).with_name("ops.bin").open("wb") as out:
        for name, op in sorted(ops.items()):
            body = essentials(op)
            out.write(name.encode() + b"\0" + len(body).to_bytes(2, "little") + body)


if __name__ == "__main__":
    main()
