"""Shared by the tpu_* suites: a graph builder that records feeds, fetches and expectations.

TensorFlow builds every graph with its own TPU APIs, which need no TPU. It cannot run them here,
so each case works out its expected values separately, one replica at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from tensorflow.compiler.xla import xla_data_pb2
from tensorflow.core.protobuf.tpu import topology_pb2

from cases import Writer

GraphDef: TypeAlias = tf.compat.v1.GraphDef
NodeDef: TypeAlias = tf.compat.v1.NodeDef
DeviceAssignment: TypeAlias = tf.tpu.experimental.DeviceAssignment
Pattern = dict[str, Any]

tpu, raw = tf.compat.v1.tpu, tf.raw_ops

# What the HLO of a round trip to the host must hold.
HOST_TRANSFER = ["send-done", "recv-done", "_xla_host_transfer_rendezvous"]


def mesh_for(cores: int) -> tuple[int, int]:
    """The smallest v5e slice with at least `cores` cores."""
    return (1, 1) if cores == 1 else (2, 2) if cores <= 4 else (2, 4)


def target_for(cores: int) -> str:
    return "v5e:{}x{}".format(*mesh_for(cores))


def topology(cores: int) -> tf.tpu.experimental.Topology:
    """What TPU initialisation reports for `target_for(cores)`: one host, one core per chip."""
    width, height = mesh_for(cores)
    proto = topology_pb2.TopologyProto(
        mesh_shape=[width, height, 1, 1],
        num_tasks=1,
        num_tpu_devices_per_task=width * height,
        device_coordinates=[n for y in range(height) for x in range(width) for n in (x, y, 0, 0)],
    )
    return tf.tpu.experimental.Topology(proto.SerializeToString())


def assignment(replicas: int, cores: int) -> DeviceAssignment:
    block = {1: [1, 1, 1, 1], 2: [1, 2, 1, 1], 4: [2, 2, 1, 1]}[cores]
    return DeviceAssignment.build(topology(replicas * cores), block, num_replicas=replicas)


@contextmanager
def soft_placement() -> Iterator[None]:
    """Clusters built inside get allow_soft_placement=true."""
    before = tf.config.get_soft_device_placement()
    tf.config.set_soft_device_placement(True)
    try:
        yield
    finally:
        tf.config.set_soft_device_placement(before)


def all_nodes(graph: GraphDef) -> list[NodeDef]:
    return [*graph.node, *(node for fn in graph.library.function for node in fn.node_def)]


def node_named(graph: GraphDef, name: str) -> NodeDef:
    return next(node for node in graph.node if node.name == name)


def result(shape: Sequence[int], dtype: str = "DT_FLOAT", **more: Any) -> Pattern:
    return {"dtype": dtype, "shape": [int(n) for n in shape], **more}


def parameter(shape: Sequence[int], dtype: str = "DT_FLOAT", **more: Any) -> Pattern:
    return result(shape, dtype, kind="PARAMETER", **more)


def variable(shape: Sequence[int], dtype: str = "DT_FLOAT", **more: Any) -> Pattern:
    return result(shape, dtype, kind="VARIABLE", **more)


# TensorFlow's wheel has no Python class for TPUCompileMetadataProto: these are the fields in use.
METADATA_SCHEMA = """
name: "conformance/compile_metadata.proto" package: "conformance" syntax: "proto3"
dependency: "tensorflow/core/framework/tensor_shape.proto"
dependency: "tensorflow/core/framework/types.proto"
dependency: "%s"
message_type {
  name: "TPUCompileMetadataProto"
  nested_type {
    name: "Arg"
    enum_type {
      name: "Kind"
      value { name: "INVALID" number: 0 }
      value { name: "PARAMETER" number: 1 }
      value { name: "VARIABLE" number: 2 }
      value { name: "GUARANTEED_CONSTANT" number: 3 }
    }
    field { name: "dtype" number: 1 type: TYPE_ENUM type_name: ".tensorflow.DataType" }
    field { name: "shape" number: 2 type: TYPE_MESSAGE type_name: ".tensorflow.TensorShapeProto" }
    field { name: "kind" number: 3 type: TYPE_ENUM type_name: "Kind" }
    field { name: "sharding" number: 4 type: TYPE_MESSAGE type_name: ".xla.OpSharding" }
    field { name: "is_same_data_across_replicas" number: 5 type: TYPE_BOOL }
    field { name: "name" number: 10 type: TYPE_STRING }
  }
  nested_type {
    name: "Retval"
    field { name: "sharding" number: 1 type: TYPE_MESSAGE type_name: ".xla.OpSharding" }
  }
  field { name: "args" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: "Arg" }
  field { name: "retvals" number: 2 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: "Retval" }
  field { name: "num_replicas" number: 3 type: TYPE_INT32 }
  field { name: "num_cores_per_replica" number: 4 type: TYPE_INT32 }
  field {
    name: "device_assignment" number: 8 type: TYPE_MESSAGE type_name: ".xla.DeviceAssignmentProto"
  }
  field { name: "use_spmd_for_xla_partitioning" number: 15 type: TYPE_BOOL }
}
"""


def _metadata_class() -> Any:
    schema = METADATA_SCHEMA % xla_data_pb2.DESCRIPTOR.name
    file = text_format.Parse(schema, descriptor_pb2.FileDescriptorProto())
    added = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(added.message_types_by_name["TPUCompileMetadataProto"])


CompileMetadata = _metadata_class()


class Case:
    """One graph under construction. It is the default graph while its case function runs."""

    def __init__(self, out: Writer, name: str) -> None:
        self.out, self.name = out, name
        self.rng = out.rng(name)
        self.graph = tf.Graph()
        self.inputs: dict[str, np.ndarray] = {}
        self.expected: dict[str, np.ndarray] = {}
        self.fetches: list[str] = []
        self.args: list[str] = []
        self.checks: dict[str, Any] = {}
        self._graph_def: GraphDef | None = None

    def size(self, multiple: int = 1) -> int:
        """A small dimension that varies with the seed."""
        return multiple * int(self.rng.integers(2, 6))

    def normal(self, *shape: int) -> np.ndarray:
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def integers(self, *shape: int) -> np.ndarray:
        return self.rng.integers(-50, 50, shape, np.int32)

    def feed(self, name: str, value: Any, shape: Sequence[int | None] | None = None) -> tf.Tensor:
        value = self.inputs[name] = np.asarray(value)
        return tf.compat.v1.placeholder(value.dtype, shape or value.shape, name=name)

    def feeds(self, name: str, values: Any, **options: Any) -> list[tf.Tensor]:
        """One placeholder for each row of `values`: name0, name1, ..."""
        return [self.feed(f"{name}{i}", value, **options) for i, value in enumerate(values)]

    def variable(self, name: str, value: Any) -> tf.Variable:
        """Its initializer gives zeros, so only the fed value leads to the right answer."""
        value = self.inputs[name] = np.asarray(value)
        return tf.Variable(np.zeros_like(value), name=name)

    def replicate(self, fn: Callable[..., Any], *inputs: Any, cores: int = 1, **more: Any) -> Any:
        """Runs `fn` on each replica. Each input is a list of tensors; so is each output."""
        rows = [list(row) for row in zip(*inputs, strict=True)]
        if cores > 1:
            more.setdefault("device_assignment", assignment(len(rows), cores))
        self.checks["target"] = target_for(len(rows) * cores)
        return list(zip(*tf.compat.v1.tpu.replicate(fn, rows, **more)))

    def fetch(self, tensor: tf.Tensor, value: Any = None) -> None:
        """Without a value, the fetch only keeps its part of the graph alive."""
        self.fetches.append(tensor.name)
        if value is not None:
            value = np.asarray(value).astype(tensor.dtype.as_numpy_dtype)
            tensor.shape.assert_is_compatible_with(value.shape)
            self.expected[tensor.name] = value

    def fetch_each(self, tensors: Sequence[tf.Tensor], values: Any = None) -> None:
        values = [None] * len(tensors) if values is None else values
        for tensor, value in zip(tensors, values, strict=True):
            self.fetch(tensor, value)

    def control(self, op: tf.Operation) -> None:
        self.args += ["--control", op.name]

    def updated(self, name: str, value: Any) -> None:
        before = self.inputs[name]
        assert np.shape(value) == before.shape, f"{self.name}: {name} changes shape"
        self.expected[name] = np.asarray(value).astype(before.dtype)

    def cluster(self, replicas: int = 1, cores: int = 1, **pattern: Any) -> None:
        """Expects one more cluster in manifest.json."""
        pattern = {"num_replicas": replicas, "num_cores_per_replica": cores, **pattern}
        patterns = self.checks.setdefault("clusters", [])
        patterns.append(pattern)
        needed = max(p["num_replicas"] * p["num_cores_per_replica"] for p in patterns)
        self.checks["target"] = target_for(needed)

    def check(self, **checks: Any) -> None:
        self.checks.update(checks)

    def graph_def(self) -> GraphDef:
        """Ends construction. Edits to the result are saved with the case."""
        if self._graph_def is None:
            self._graph_def = self.graph.as_graph_def()
        return self._graph_def

    def as_function_body(self, args: Sequence[str], results: Sequence[tf.Tensor]) -> None:
        """Turns the named feeds and variables into _Arg nodes and adds _Retval nodes ret0, ..."""
        roots = [tensor.op.name for tensor in results] + list(args)
        graph = self._graph_def = tf.compat.v1.graph_util.extract_sub_graph(self.graph_def(), roots)
        for index, name in enumerate(args):
            node = node_named(graph, name)
            dtype = self.graph.get_operation_by_name(name).outputs[0].dtype
            node.op = "_Arg"
            node.attr.clear()
            node.attr["T"].type, node.attr["index"].i = dtype.as_datatype_enum, index
        for index, tensor in enumerate(results):
            node = graph.node.add(name=f"ret{index}", op="_Retval", input=[tensor.name])
            node.attr["T"].type, node.attr["index"].i = tensor.dtype.as_datatype_enum, index

    def describe(self, args: Sequence[str], results: int, replicas: int = 1, cores: int = 1) -> Any:
        """Compile metadata that agrees with the graph, with nothing split across cores."""
        whole = xla_data_pb2.OpSharding()
        if cores == 1:
            whole = xla_data_pb2.OpSharding(
                type="MAXIMAL", tile_assignment_dimensions=[1], tile_assignment_devices=[0]
            )
        metadata = CompileMetadata(
            num_replicas=replicas,
            num_cores_per_replica=cores,
            use_spmd_for_xla_partitioning=cores > 1,
            retvals=[{"sharding": whole}] * results,
        )
        for name in args:
            value = self.inputs[name]
            is_variable = self.graph.get_operation_by_name(name).type == "VarHandleOp"
            metadata.args.add(
                name=name,
                kind="VARIABLE" if is_variable else "PARAMETER",
                dtype=tf.as_dtype(value.dtype).as_datatype_enum,
                shape=tf.TensorShape(value.shape).as_proto(),
                sharding=whole,
            )
        self.checks["target"] = target_for(replicas * cores)
        return metadata

    def metadata(self, metadata: Any, text: bool = False) -> None:
        if text:
            self.metadata_file("metadata.pbtxt", text_format.MessageToBytes(metadata))
        else:
            self.metadata_file("metadata.pb", metadata.SerializeToString())

    def metadata_file(self, file: str, content: bytes) -> None:
        (self.out.path(self.name) / file).write_bytes(content)
        self.args += ["--metadata", file]

    def save(self) -> None:
        self.out.graph(
            self.name,
            self.graph_def(),
            self.fetches,
            args=self.args,
            inputs=self.inputs,
            expected=self.expected,
            **self.checks,
        )


def regression(build: Callable[..., None]) -> Callable[..., None]:
    """Marks the cases of a case function as regression cases."""

    @wraps(build)
    def marked(c: Case, *variant: Any) -> None:
        c.check(regression=True)
        build(c, *variant)

    return marked


class Suite:
    """Collects case functions. A case is named after its function and its variant."""

    def __init__(self) -> None:
        self.cases: list[tuple[str, Callable[..., None], tuple[Any, ...]]] = []

    def case(self, build: Callable[[Case], None]) -> None:
        self.cases.append((build.__name__, build, ()))

    def each(self, *variants: Any) -> Callable[[Callable[..., None]], None]:
        def register(build: Callable[..., None]) -> None:
            for variant in variants:
                values = variant if isinstance(variant, tuple) else (variant,)
                self.cases.append((f"{build.__name__}_{'x'.join(map(str, values))}", build, values))

        return register

    def write(self, out: Writer) -> None:
        tf.get_logger().setLevel("ERROR")
        tf.config.set_soft_device_placement(False)
        for name, build, values in self.cases:
            case = Case(out, name)
            with case.graph.as_default():
                build(case, *values)
            case.save()
