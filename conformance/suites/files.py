"""Small models in the many forms that people save them in.

Wherever TensorFlow can read the form, the expected values come from reading the file back.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework.meta_graph import strip_graph_default_valued_attrs

from cases import Writer, ops_in

v1 = tf.compat.v1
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


# MetaGraphDef


def write_meta_graphs(out: Writer) -> None:
    for name, file in (("meta_frozen", "model.meta"), ("meta_as_text", "model.meta.pbtxt")):
        model = frozen_classifier(out.rng(name))
        with tf.Graph().as_default():
            tf.import_graph_def(model.graph, name="")
            meta = v1.train.export_meta_graph()
        content = str(meta).encode() if name == "meta_as_text" else meta.SerializeToString()
        record(out, name, model, file, content)

    # What Saver leaves beside a checkpoint: a training graph, whose step is a control target.
    for name, resource in (("meta_train_ref_variables", False), ("meta_train_resources", True)):
        rng = out.rng(name)
        with tf.Graph().as_default() as graph, v1.Session() as runner:
            x = v1.placeholder(tf.float32, [None, 4], name="x")
            kernel = variable(resource)("kernel", normal(rng, 4, 3))
            bias = variable(resource)("bias", normal(rng, 3))
            loss = tf.reduce_mean(tf.square(tf.tanh(x @ kernel + bias) - 0.5), name="loss")
            with tf.control_dependencies([loss]):
                v1.train.GradientDescentOptimizer(0.5).minimize(loss, name="train")
            meta = v1.train.Saver().export_meta_graph()
            runner.run(v1.get_collection("load"))
            state = {"kernel": kernel, "bias": bias}
            inputs = {"x": normal(rng, 6, 4), **runner.run(state)}
            expected = {"loss:0": runner.run([loss, "train"], {x: inputs["x"]})[0]}
            expected |= runner.run(state)
        assert node(meta.graph_def, "bias").op == ("VarHandleOp" if resource else "VariableV2")
        model = Model(graph.as_graph_def(), inputs, ["loss:0"])
        args = ["--fetch", "loss:0", "--control", "train"]
        content = meta.SerializeToString()
        record(out, name, model, "model.ckpt-100.meta", content, args, expected=expected, ops=[])


# SavedModel


def record_saved(
    out: Writer,
    name: str,
    inputs: Values,
    signature: str | None = None,
    model: str = "model",
    folder: str = "model",
    args: Sequence[str] = (),
) -> None:
    """Records the SavedModel in `folder`, as the command line names it by `model`."""
    with tf.Graph().as_default(), v1.Session(config=two_cpus()) as runner:
        meta = v1.saved_model.load(runner, ["serve"], str(out.path(name) / folder))
        chosen = meta.signature_def[signature or "serving_default"]
        feeds = {chosen.inputs[key].name: value for key, value in inputs.items()}
        expected = runner.run({key: info.name for key, info in chosen.outputs.items()}, feeds)
    args = [*args, *(["--signature", signature] if signature else [])]
    out.add(name, model=model, args=args, inputs=inputs, expected=expected)


def two_cpus() -> tf.compat.v1.ConfigProto:
    return v1.ConfigProto(device_count={"CPU": 2})


def save_tf1(
    folder: Path,
    rng: Rng,
    weight: Weight,
    as_text: bool = False,
    training_graph_first: bool = False,
    **options: Any,
) -> None:
    """An Estimator-like export: a tensor signature, and one that parses tf.Example strings."""
    define = v1.saved_model.predict_signature_def
    with tf.Graph().as_default() as graph, v1.Session(config=two_cpus()) as runner:
        examples, parsed = parse_images()
        images = tf.identity(parsed, name="images")
        logits = classifier(rng, images, weight)
        words = tf.lookup.KeyValueTensorInitializer(np.arange(5), list("abcde"))
        labels = v1.lookup.StaticHashTable(words, "?").lookup(tf.argmax(logits, 1))
        outputs = {"logits": logits, "probabilities": graph.get_tensor_by_name("scores:0")}
        signatures = {
            "serving_default": define({"pixels": images}, outputs),
            "classify": define({"examples": examples}, {"labels": labels}),
        }
        runner.run(v1.get_collection("load"))
        builder = v1.saved_model.Builder(str(folder))
        options |= {"signature_def_map": signatures, "main_op": v1.tables_initializer()}
        if training_graph_first:
            decoy = {"serving_default": define({"pixels": images}, {"logits": -logits})}
            builder.add_meta_graph_and_variables(runner, ["train"], decoy)
            builder.add_meta_graph(["serve"], **options)
        else:
            builder.add_meta_graph_and_variables(runner, ["serve"], **options)
        builder.save(as_text)


def on_two_devices(name: str, value: np.ndarray) -> Any:
    """Saver writes one checkpoint shard for each device."""
    with tf.device(f"/cpu:{int('kernel' in name)}"):
        return variable(resource=True)(name, value)


def partitioned(name: str, value: np.ndarray) -> Any:
    """The checkpoint holds the pieces as slices of one tensor."""
    pieces = v1.fixed_size_partitioner(3, axis=value.ndim - 1)
    return variable(resource=False, partitioner=pieces)(name, value)


def shard_count(folder: Path) -> int:
    return len(list(folder.glob("variables/variables.data-*")))


def write_tf1_saved_models(out: Writer) -> None:
    forms: dict[str, tuple[Weight, dict[str, Any]]] = {
        "tf1_ref_variables": (variable(resource=False), {}),
        "tf1_resource_variables": (variable(resource=True), {"strip_default_attrs": True}),
        "tf1_no_variables": (constant, {}),
        "tf1_saved_model_pbtxt": (variable(resource=False), {"as_text": True}),
        "tf1_train_and_serve_graphs": (variable(resource=True), {"training_graph_first": True}),
        "tf1_sharded_checkpoint": (on_two_devices, {}),
        "tf1_partitioned_variables": (partitioned, {}),
    }
    for name, (weight, options) in forms.items():
        save_tf1(out.path(name) / "model", rng := out.rng(name), weight, **options)
        record_saved(out, name, {"pixels": normal(rng, 3, 8, 8, 3)})
    assert shard_count(out.path("tf1_sharded_checkpoint") / "model") == 2

    # A Saver given its own names: the checkpoint's keys are not the names of the nodes.
    name = "tf1_renamed_checkpoint_keys"
    rng = out.rng(name)
    with tf.Graph().as_default(), v1.Session() as runner:
        x = v1.placeholder(tf.float32, [None, 4], name="x")
        scale, shift = (variable(resource=False)(n, normal(rng, 4)) for n in ("scale", "shift"))
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x * scale + shift})
        saver = v1.train.Saver({"scale/ExponentialMovingAverage": scale, "offset": shift})
        runner.run(v1.get_collection("load"))
        builder = v1.saved_model.Builder(str(out.path(name) / "model"))
        builder.add_meta_graph_and_variables(runner, ["serve"], {"predict": signature}, saver=saver)
        builder.save()
    record_saved(out, name, {"x": normal(rng, 3, 4)}, signature="predict")


class Dense(tf.Module):
    """Its variables all have the same name and shape: only the object graph tells them apart."""

    def __init__(self, rng: Rng) -> None:
        super().__init__()
        self.kernels = [tf.Variable(normal(rng, 16, 16) / 4) for _ in range(3)]
        self.offset = tf.constant(normal(rng, 16, 16))  # a captured tensor, not a variable

    @tf.function(input_signature=[tf.TensorSpec([None, 16], name="x")], autograph=False)
    def encode(self, x: tf.Tensor) -> tf.Tensor:
        return tf.tanh(tf.tanh(x @ self.kernels[2]) @ (self.kernels[0] + self.offset / 8))

    @tf.function(input_signature=[tf.TensorSpec([None, 16], name="x")], autograph=False)
    def predict(self, x: tf.Tensor) -> dict[str, tf.Tensor]:
        logits = self.encode(x) @ self.kernels[1]
        return {"logits": logits, "best": tf.argmax(logits, axis=1)}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "rows")], autograph=False)
    def from_csv(self, rows: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.predict(tf.stack(tf.io.decode_csv(rows, [0.0] * 16), axis=1))

    def save(self, folder: Path, **options: Any) -> None:
        signatures = {"csv": self.from_csv, "encode": self.encode, "serving_default": self.predict}
        tf.saved_model.save(self, str(folder), signatures, tf.saved_model.SaveOptions(**options))


def save_function(
    out: Writer, name: str, fn: Callable[..., Any], inputs: Values, held: Any, jit: bool = False
) -> None:
    """Saves and records `fn` as the only signature of a module that owns `held`."""
    module = tf.Module()
    module.held = held
    specs = [tf.TensorSpec(value.shape, value.dtype, key) for key, value in inputs.items()]
    signature = tf.function(fn, input_signature=specs, autograph=False, jit_compile=jit)
    tf.saved_model.save(module, str(out.path(name) / "model"), signature)
    record_saved(out, name, inputs)


def write_tf2_saved_models(out: Writer) -> None:
    def dense(name: str, folder: str = "model", **options: Any) -> Values:
        module = Dense(rng := out.rng(name))
        if options.pop("aliases", False):
            options["function_aliases"] = {"tpu_func": module.encode}
        module.save(out.path(name) / folder, **options)
        return {"x": normal(rng, 5, 16)}

    ways: dict[str, dict[str, Any]] = {
        "tf2_default_signature": {},
        "tf2_named_signature": {"signature": "encode"},
        "tf2_path_to_saved_model_pb": {"model": "model/saved_model.pb"},
        "tf2_feed_flag": {"args": ["--feed", "x=f32[5,16]"]},
    }
    for name, how in ways.items():
        record_saved(out, name, dense(name), **how)

    name, folder = "tf2_folder_with_spaces_and_slash", "modèle exporté/0001"
    record_saved(out, name, dense(name, folder), model=f"{folder}/", folder=folder)

    name = "tf2_function_aliases"
    record_saved(out, name, dense(name, aliases=True, save_debug_info=True))

    # Shards this small cut each kernel into slices.
    name, policy = "tf2_sharded_checkpoint", tf.train.experimental.MaxShardSizePolicy(700)
    record_saved(out, name, dense(name, experimental_sharding_callback=policy))
    assert shard_count(out.path(name) / "model") > 3

    name = "tf2_saved_model_pbtxt"
    inputs, binary = dense(name), out.path(name) / "model" / "saved_model.pb"
    text = text_format.MessageToString(SavedModel.FromString(binary.read_bytes()))
    binary.with_suffix(".pbtxt").write_text(text, encoding="utf-8")
    binary.unlink()
    record_saved(out, name, inputs)

    rng = out.rng("tf2_loaded_and_saved_again")
    with tempfile.TemporaryDirectory() as scratch:
        Dense(rng).save(Path(scratch))
        base, head = tf.saved_model.load(scratch), tf.Variable(normal(rng, 16, 2))
    inputs = {"x": normal(rng, 5, 16)}
    save_function(
        out, "tf2_loaded_and_saved_again", lambda x: base.encode(x) @ head, inputs, [base, head]
    )

    # Keys that sort differently from the arguments, and outputs that repeat or compute nothing.
    rng = out.rng("tf2_many_inputs_and_outputs")
    gain = tf.Variable(normal(rng, 3))

    def mix(zeta: tf.Tensor, alpha: tf.Tensor, unused: tf.Tensor) -> dict[str, tf.Tensor]:
        mixed = zeta * gain - alpha
        return {"z": mixed, "head/z": mixed, "echo": zeta, "gain": gain + 0, "A": tf.constant(7)}

    inputs = {"zeta": normal(rng, 2, 3), "alpha": normal(rng, 2, 3), "unused": normal(rng)}
    save_function(out, "tf2_many_inputs_and_outputs", mix, inputs, gain, jit=True)

    rng = out.rng("tf2_variable_types")
    typed = {dtype: tf.Variable(sample(rng, dtype, 2, 3)) for dtype in FIELDS}
    others = [tf.Variable(normal(rng)), tf.Variable("a note that no signature reads")]

    def pick(row: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"scalar": others[0] + 1, **{dtype: v[row] for dtype, v in typed.items()}}

    save_function(out, "tf2_variable_types", pick, {"row": np.array(1, np.int32)}, [typed, others])

    # Enough long keys that the checkpoint's index needs more than one 256 KiB block.
    name = "tf2_large_checkpoint_index"
    rng = out.rng(name)
    many = {f"{i:04}" + "_block" * 80: tf.Variable(normal(rng, 2)) for i in range(700)}
    used = list(many.values())[::9] + list(many.values())[-1:]
    save_function(out, name, lambda x: x * tf.stack(used), {"x": normal(rng, 2)}, many)
    assert (out.path(name) / "model/variables/variables.index").stat().st_size > 300_000


def write(out: Writer) -> None:
    tf.get_logger().setLevel("ERROR")
    write_text(out)
    write_graph_forms(out)
    write_constants(out)
    write_feeds(out)
    write_meta_graphs(out)
    write_tf1_saved_models(out)
    write_tf2_saved_models(out)
