"""Small graphs in the many forms that people save them in.

Wherever TensorFlow can read the form, the expected values come from reading the file back.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.compiler.tf2xla import tf2xla_pb2
from tensorflow.core.framework import function_pb2
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.python.framework.meta_graph import strip_graph_default_valued_attrs

from cases import Writer, ops_in

v1 = tf.compat.v1
EXAMPLES = Path(__file__).parents[2] / "examples"
Rng = np.random.Generator
Values = Mapping[str, np.ndarray]
Weight = Callable[[str, np.ndarray], Any]


def normal(rng: Rng, *shape: int) -> np.ndarray:
    return np.asarray(rng.standard_normal(shape, np.float32))


def tensor_name(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def constant(name: str, value: np.ndarray) -> tf.Tensor:
    return tf.constant(value, name=name)


def variable(resource: bool, **options: Any) -> Weight:
    def make(name: str, value: np.ndarray) -> Any:
        # The initializer is not the value that gets saved.
        made = v1.get_variable(
            name, value.shape, initializer=v1.zeros_initializer(), use_resource=resource, **options
        )
        v1.add_to_collection("load", made.assign(value))
        return made

    return make


def classifier(rng: Rng, images: tf.Tensor, weight: Weight = constant) -> tf.Tensor:
    """A TF1-style network from [batch, 8, 8, 3] images to the nodes "logits" and "scores"."""
    kernel = weight("conv/kernel", normal(rng, 3, 3, 3, 4) / 4)
    x = tf.nn.conv2d(images, kernel, 1, "SAME", name="conv/Conv2D")
    names = ("gamma", "beta", "moving_mean", "moving_variance")
    statistics = [weight(f"norm/{n}", rng.uniform(0.5, 1.5, 4).astype(np.float32)) for n in names]
    x = v1.nn.fused_batch_norm(x, *statistics, is_training=False, name="norm/FusedBatchNorm")[0]
    x = tf.nn.max_pool2d(tf.nn.leaky_relu(x - 1.0), 2, 2, "VALID", name="pool")
    x = tf.reshape(x, [tf.shape(x)[0], 64], name="flatten")
    x = tf.matmul(x, weight("dense/kernel", normal(rng, 64, 5) / 8), name="dense/MatMul")
    logits = tf.nn.bias_add(x, weight("dense/bias", normal(rng, 5)))
    logits = tf.identity(logits, name="logits")
    tf.nn.softmax(logits, name="scores")
    return logits


# GraphDef


@dataclass(frozen=True)
class Model:
    graph: tf.compat.v1.GraphDef
    inputs: Values
    fetches: Sequence[str]

    def results(self) -> Values:
        with tf.Graph().as_default(), v1.Session() as runner:
            tf.import_graph_def(self.graph, name="")
            feeds = {tensor_name(name): value for name, value in self.inputs.items()}
            return runner.run({tensor_name(f): tensor_name(f) for f in self.fetches}, feeds)


def frozen_classifier(rng: Rng, shape: Sequence[int | None] | None = (2, 8, 8, 3)) -> Model:
    with tf.Graph().as_default() as graph:
        classifier(rng, v1.placeholder(tf.float32, shape, name="images"))
    return Model(
        graph.as_graph_def(), {"images": normal(rng, 2, 8, 8, 3)}, ["logits:0", "scores:0"]
    )


def fetch_args(fetches: Sequence[str]) -> list[str]:
    return [word for fetch in fetches for word in ("--fetch", fetch)]


def record(
    out: Writer,
    name: str,
    model: Model,
    file: str = "graph.pb",
    content: bytes | None = None,
    args: Sequence[str] | None = None,
    **case: Any,
) -> None:
    """Records `model` as `file`, in binary unless `content` spells it some other way."""
    path = out.path(name) / file
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content or model.graph.SerializeToString(deterministic=True))
    case = {"inputs": model.inputs, "ops": ops_in(model.graph), **case}
    if "expected" not in case:
        case["expected"] = model.results()
    out.add(name, model=file, args=fetch_args(model.fetches) if args is None else args, **case)


def record_text(
    out: Writer, name: str, model: Model, text: str, file: str = "graph.pbtxt", **case: Any
) -> None:
    graph = text_format.Parse(text.removeprefix("\ufeff"), v1.GraphDef())
    record(out, name, replace(model, graph=graph), file, text.encode(), **case)


def commented(text: str) -> str:
    header = '# Exported for the café demo { "do not edit"\n# node { name: "old" op: "Old" }\n\n'
    return header + re.sub(r'(op: ".*")', r"\1  # it's an op }", text) + "# the end"


HAND_WRITTEN = r"""
versions: { producer: 0x1B }
node { op: 'Placeholder', name: 'x';
  attr: [{ key: "dtype" value: { type: 1 } },
         { key: "shape" value { shape { dim: [{ size: -1 }, { size: 4 }] } } }] }
node {
	name: "lower_" "limit"
	op: "Const"
	attr { value { type: DT_FLOAT } key: "dtype" }
	attr { key: "value" value { tensor {
		float_val: -inf float_val: [-.5, -1e-1f] float_val: 0
		dtype: DT_FLOAT tensor_shape < dim < size: 4 name: "#columns" > >
	} } }
}
node { name: "weights" op: "Const" input: []
  attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "value" value { tensor { dtype: DT_FLOAT
    tensor_shape { dim { size: 1 } dim { size: 4 } }
    tensor_content: "\0\0\x80?" '\n\t\'\277' "\"\\\r@" "\x00\000 A" } } } }
node { name: "clipped" op: "Maximum" input: ["x:0", "lower\137limit"]
  attr { key: "T" value { type: DT_FLOAT } } },
node { name: "y" op: "MatMul" input: "clipped" input: "weights" input: "^x"
  attr { key: "T" value { type: DT_FLOAT } }
  attr { key: "transpose_a" value { b: f } }
  attr { key: "transpose_b" value { b: True } } }
"""


def with_functions(rng: Rng) -> Model:
    kernel = normal(rng, 4, 4)

    @tf.function(autograph=False)
    def cell(state: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
        return tf.cond(
            row[0] > 0, lambda: tf.tanh(state + row), lambda: tf.linalg.matvec(kernel, row)
        )

    scan = tf.function(lambda rows: tf.scan(cell, rows), autograph=False)
    graph = scan.get_concrete_function(tf.TensorSpec([6, 4], name="rows")).graph
    return Model(graph.as_graph_def(add_shapes=True), {"rows": normal(rng, 6, 4)}, ["Identity:0"])


def write_text(out: Writer) -> None:
    show = text_format.MessageToString
    spellings: dict[str, Callable[[tf.compat.v1.GraphDef], str]] = {
        "text_plain": show,
        "text_crlf": lambda g: commented(show(g)).replace("\n", "\r\n"),
        "text_utf8_bom": lambda g: "\ufeff" + show(g),
        "text_comments": lambda g: commented(show(g)),
        "text_no_final_newline": lambda g: show(g).rstrip(),
        "text_one_line": lambda g: show(g, as_one_line=True),
        "text_angle_brackets": lambda g: show(g, pointy_brackets=True),
        "text_short_lists": lambda g: show(g, use_short_repeated_primitives=True),
    }
    for name, spell in spellings.items():
        model = frozen_classifier(out.rng(name))
        record_text(out, name, model, spell(model.graph))

    name = "text_hand_written"
    model = Model(v1.GraphDef(), {"x": normal(out.rng(name), 5, 4)}, ["y"])
    record_text(out, name, model, HAND_WRITTEN)

    model = with_functions(out.rng("text_function_library"))
    record_text(out, "text_function_library", model, show(model.graph))

    for name, file in (("text_named_pb", "graph.pb"), ("text_no_extension", "graph")):
        model = frozen_classifier(out.rng(name))
        record_text(out, name, model, show(model.graph), file)
    for name, file in (
        ("binary_named_pbtxt", "graph.pbtxt"),
        ("binary_no_extension", "tensorflow_inception_graph"),
        ("path_with_spaces_and_accents", "mes modèles (2)/réseau final.v2.PB"),
    ):
        record(out, name, frozen_classifier(out.rng(name)), file)


def node(graph: tf.compat.v1.GraphDef, name: str) -> tf.compat.v1.NodeDef:
    return next(n for n in graph.node if n.name == name)


def old_graph(rng: Rng, producer: int) -> Model:
    """Ops of 2016. Up to producer 21, an empty Placeholder shape means unknown, not scalar."""
    ops = tf.raw_ops
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [2, 3, 4], name="x")
        product = ops.BatchMatMul(x=x, y=normal(rng, 2, 4, 4))
        joined = ops.Concat(concat_dim=2, values=[ops.Add(x=product, y=x), ops.Div(x=x, y=3.0)])
        shifted = ops.BiasAddV1(value=joined, bias=normal(rng, 8))
        y = ops.Sum(input=ops.Reverse(tensor=shifted, dims=[False, False, True]), axis=1, name="y")
        ops.ArgMax(input=y, dimension=1, name="best")
    old = graph.as_graph_def()
    for each in old.node:
        for later in ("Tidx", "output_type", "grad_x", "grad_y"):
            each.attr.pop(later, None)
    node(old, "x").attr["shape"].shape.ClearField("dim")
    old.ClearField("versions")
    if producer:
        old.versions.producer = producer
    return Model(old, {"x": normal(rng, 2, 3, 4)}, ["y:0", "best:0"])


def switch_and_merge(rng: Rng) -> Model:
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x, kernel = v1.placeholder(tf.float32, [2, 4], name="x"), normal(rng, 4, 4)
            halve = v1.placeholder(tf.bool, [], name="halve")
            start = tf.cond(halve, lambda: x / 2, lambda: x + 1)
            loop = tf.while_loop(
                lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(y @ kernel)), (0, start)
            )
            tf.identity(loop[1], name="y")
    finally:
        v1.enable_control_flow_v2()
    return Model(graph.as_graph_def(), {"x": normal(rng, 2, 4), "halve": np.array(True)}, ["y:0"])


def write_graph_forms(out: Writer) -> None:
    model = frozen_classifier(out.rng("stripped_default_attributes"))
    strip_graph_default_valued_attrs(meta := v1.MetaGraphDef(graph_def=model.graph))
    assert "data_format" not in node(meta.graph_def, "pool").attr
    record(out, "stripped_default_attributes", replace(model, graph=meta.graph_def))

    record(out, "old_producer_17", old_graph(out.rng("old_producer_17"), 17))
    record(out, "old_without_versions", old_graph(out.rng("old_without_versions"), 0))
    record(out, "switch_and_merge", switch_and_merge(out.rng("switch_and_merge")))

    model = with_functions(rng := out.rng("unsorted_nodes"))
    for nodes in (model.graph.node, *(f.node_def for f in model.graph.library.function)):
        rank = {each.name: rng.random() for each in nodes}
        nodes.sort(key=lambda each: rank[each.name])
    record(out, "unsorted_nodes", model)

    model = frozen_classifier(out.rng("gpu_placement"))
    expected = model.results()
    for each in model.graph.node:
        each.device = "/job:worker/replica:0/task:0/device:GPU:0"
    node(model.graph, "pool").attr["_class"].list.s.append(b"loc:@conv/Conv2D")
    record(out, "gpu_placement", model, expected=expected)

    # A later TensorFlow: a higher producer, and fields 100 and 101 that no schema knows yet.
    model = frozen_classifier(out.rng("newer_producer"))
    model.graph.versions.producer += 500
    for message in (model.graph, node(model.graph, "pool")):
        message.MergeFromString(b"\xa0\x06\x07\xaa\x06\x03new")
    record(out, "newer_producer", model)

    # The body of a function as a graph: _Arg nodes are its inputs and _Retval nodes its outputs.
    for name, fetches in (("arg_retval", []), ("arg_retval_with_fetch", ["logits:0"])):
        model = frozen_classifier(out.rng(name))
        results = model.results()
        images = node(model.graph, "images")
        images.attr["_output_shapes"].list.shape.append(images.attr.pop("shape").shape)
        images.op, images.attr["T"].type = "_Arg", images.attr.pop("dtype").type
        images.attr["index"].i = 0
        for index, source in enumerate(("logits", "scores")):
            result = model.graph.node.add(name=f"{source}_RetVal", op="_Retval", input=[source])
            result.attr["T"].type, result.attr["index"].i = tf.float32.as_datatype_enum, index
        expected = {f: results[f] for f in fetches} or {
            key.replace(":", "_RetVal:"): value for key, value in results.items()
        }
        record(out, name, replace(model, fetches=fetches), expected=expected)


# Constants

FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "int8": "int_val",
    "int16": "int_val",
    "int32": "int_val",
    "int64": "int64_val",
    "uint8": "int_val",
    "uint16": "int_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
    "bool": "bool_val",
    "complex64": "scomplex_val",
    "float16": "half_val",
    "bfloat16": "half_val",
}


def sample(rng: Rng, dtype: str, *shape: int) -> np.ndarray:
    """Values over the whole range of an integer type, or of either sign."""
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if "int" in dtype:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    if dtype == "complex64":
        return (normal(rng, *shape) + 1j * normal(rng, *shape)).astype(dtype)
    return rng.normal(0, 10, shape).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def encoded(value: np.ndarray, listed: int | None) -> TensorProto:
    """`value` as raw bytes, or its first `listed` elements in the field for its type."""
    shape = tf.TensorShape(value.shape).as_proto()
    proto = TensorProto(dtype=tf.as_dtype(value.dtype).as_datatype_enum, tensor_shape=shape)
    if listed is None:
        proto.tensor_content = value.tobytes()
        return proto
    field, items = FIELDS[value.dtype.name], value.ravel()[:listed]
    stored_as = {"half_val": np.uint16, "scomplex_val": np.float32}.get(field, value.dtype)
    getattr(proto, field).extend(items.view(stored_as).tolist())
    return proto


def constants(rng: Rng, dtypes: Sequence[str], listed: int | None) -> Model:
    """For each type, a [2, 3] constant joined to a fed row."""
    with tf.Graph().as_default() as graph:
        for dtype in dtypes:
            row = v1.placeholder(dtype, [1, 3], name=f"{dtype}/row")
            table = tf.constant(sample(rng, dtype, 2, 3), name=f"{dtype}/table")
            tf.concat([table, row], 0, name=f"{dtype}/joined")
    written = graph.as_graph_def()
    for dtype in dtypes:
        proto = encoded(sample(rng, dtype, 2, 3), listed)
        node(written, f"{dtype}/table").attr["value"].tensor.CopyFrom(proto)
    inputs = {f"{dtype}/row": sample(rng, dtype, 1, 3) for dtype in dtypes}
    return Model(written, inputs, [f"{dtype}/joined:0" for dtype in dtypes])


def write_constants(out: Writer) -> None:
    halves = [dtype for dtype, field in FIELDS.items() if field == "half_val"]
    others = [dtype for dtype in FIELDS if dtype not in halves]
    for name, dtypes, listed in (
        ("const_tensor_content", [*FIELDS], None),
        ("const_typed_fields", others, 6),
        ("const_half_val", halves, 6),
        ("const_one_value_splatted", [*FIELDS], 1),
        ("const_padded_with_last_value", [*FIELDS], 4),
        ("const_no_values_means_zeros", [*FIELDS], 0),
    ):
        record(out, name, constants(out.rng(name), dtypes, listed), tolerance=(0, 0))

    model = constants(out.rng("const_typed_fields_as_text"), [*FIELDS], 6)
    floats = node(model.graph, "float32/table").attr["value"].tensor.float_val
    floats[:4] = [np.inf, -np.inf, np.nan, np.finfo(np.float32).max]
    text = text_format.MessageToString(model.graph)
    record_text(out, "const_typed_fields_as_text", model, text, tolerance=(0, 0))


# Feeds and fetches


def parse_images(name: str = "examples") -> tuple[tf.Tensor, tf.Tensor]:
    examples = v1.placeholder(tf.string, [None], name=name)
    features = {"pixels": tf.io.FixedLenFeature([8, 8, 3], tf.float32)}
    return examples, tf.io.parse_example(examples, features)["pixels"]


def write_feeds(out: Writer) -> None:
    for name, shape in (("unknown_batch", (None, 8, 8, 3)), ("unknown_rank", None)):
        record(out, name, frozen_classifier(out.rng(name), shape))

    model = frozen_classifier(out.rng("feed_flag_without_inputs"), (None, None, None, 3))
    args = [*fetch_args(model.fetches), "--feed", "images=f32[4,8,8,3]"]
    record(out, "feed_flag_without_inputs", model, args=args, inputs=None, expected=None)

    model = frozen_classifier(out.rng("fetch_without_index"))
    record(out, "fetch_without_index", replace(model, fetches=["scores", "pool", "images"]))

    model = frozen_classifier(rng := out.rng("feed_inner_tensor"), (None, 8, 8, 3))
    record(out, "feed_inner_tensor", replace(model, inputs={"pool": normal(rng, 3, 4, 4, 4)}))

    model = frozen_classifier(rng := out.rng("feed_replaces_constant"))
    inputs = {**model.inputs, "dense/bias": normal(rng, 5)}
    record(out, "feed_replaces_constant", replace(model, inputs=inputs))

    rng = out.rng("feed_second_output")
    with tf.Graph().as_default() as graph:
        parts = tf.split(v1.placeholder(tf.float32, [2, 6], name="x"), 3, axis=1, name="split")
        tf.subtract(parts[0], parts[1], name="y")
    inputs = {"x": normal(rng, 2, 6), "split:1": normal(rng, 2, 2)}
    record(out, "feed_second_output", Model(graph.as_graph_def(), inputs, ["y:0", "split:2"]))

    rng = out.rng("placeholder_with_default")
    with tf.Graph().as_default() as graph:
        gain, shift = (v1.placeholder_with_default(1.5, [], name=n) for n in ("gain", "shift"))
        classifier(rng, v1.placeholder(tf.float32, [2, 8, 8, 3], name="images") * gain + shift)
    inputs = {"images": normal(rng, 2, 8, 8, 3), "shift": normal(rng)}
    record(out, "placeholder_with_default", Model(graph.as_graph_def(), inputs, ["logits:0"]))

    rng = out.rng("unused_string_ops")
    with tf.Graph().as_default() as graph:
        jpeg = tf.io.decode_jpeg(tf.io.read_file(v1.placeholder(tf.string, [], name="path")), 3)
        decoded = tf.image.resize(jpeg[None], [8, 8]) + parse_images()[1]
        logits = classifier(rng, tf.identity(decoded, name="decoded"))
        tf.gather([b"cat", b"\xff\xfe", b"", b"dog", b"eel"], tf.argmax(logits, 1), name="label")
        v1.summary.histogram("histogram", logits)
    model = Model(graph.as_graph_def(), {"decoded": normal(rng, 2, 8, 8, 3)}, ["scores:0"])
    record(out, "unused_string_ops", model)

    model = frozen_classifier(out.rng("unused_custom_op"))
    expected, ops = model.results(), ops_in(model.graph)
    model.graph.node.add(name="boxes", op="TFLite_Detection_PostProcess", input=["scores"])
    record(out, "unused_custom_op", model, expected=expected, ops=ops)

    for name, save, arrange in (
        ("npz_compressed", np.savez_compressed, np.ascontiguousarray),
        ("npz_fortran_order", np.savez, np.asfortranarray),
    ):
        record(out, name, model := frozen_classifier(out.rng(name)))
        save(out.path(name) / "inputs.npz", images=arrange(model.inputs["images"]))


# Files beside the model


def write_config(out: Writer) -> None:
    x = normal(out.rng("config"), 2, 6)
    with tf.Graph().as_default() as graph:
        tf.split(tf.exp(v1.placeholder(tf.float32, None, name="x")), 2, axis=1, name="halves")
    config = tf2xla_pb2.Config()
    config.feed.add(id={"node_name": "x"}, shape=tf.TensorShape(x.shape).as_proto(), name="in")
    config.fetch.add(id={"node_name": "halves", "output_index": 1}, name="out")
    (out.path("config") / "config.pb").write_bytes(config.SerializeToString())
    case: dict[str, Any] = {"inputs": {"x": x}, "expected": {"halves:1": np.exp(x)[:, 3:]}}
    out.graph(
        "config", graph.as_graph_def(), [], args=["--config", "config.pb"], regression=True, **case
    )


def write_definitions(out: Writer) -> None:
    def mish(x: Any) -> Any:
        return x * tf.tanh(tf.nn.softplus(x))

    traced = tf.function(mish, autograph=False).get_concrete_function(tf.TensorSpec(None))
    library = function_pb2.FunctionDefLibrary(function=[traced.function_def])
    library.function[0].signature.name = "Mish"
    for name, content in (
        ("define_in_mlir", (EXAMPLES / "define/ops.mlir").read_bytes()),
        ("define_by_tracing", library.SerializeToString()),
    ):
        (out.path(name) / "ops").write_bytes(content)
        (out.path(name) / "model").write_bytes((EXAMPLES / "define/model.pbtxt").read_bytes())
        x = normal(out.rng(name), 8, 128)
        case: dict[str, Any] = {"inputs": {"x": x}, "expected": {"y:0": mish(x).numpy()}}
        out.add(
            name, model="model", args=["--fetch", "y", "--define", "ops"], regression=True, **case
        )


def write(out: Writer) -> None:
    tf.get_logger().setLevel("ERROR")
    for family in (
        *(write_text, write_graph_forms, write_constants),
        *(write_feeds, write_config, write_definitions),
    ):
        family(out)
