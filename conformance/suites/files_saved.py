"""Models with checkpoints: MetaGraphDefs and SavedModels.

The expected values come from TensorFlow reading each model back.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from cases import Writer
from suites.files import (
    FIELDS,
    Model,
    Rng,
    Values,
    Weight,
    classifier,
    constant,
    frozen_classifier,
    node,
    normal,
    parse_images,
    record,
    sample,
    v1,
    variable,
)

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


def write_checkpoint_beside_meta(out: Writer) -> None:
    name = "meta_with_checkpoint"
    rng = out.rng(name)
    with tf.Graph().as_default(), v1.Session() as session:
        x, rows = v1.placeholder(tf.float32, [None, 200], name="x"), normal(rng, 2, 200)
        # Slices that start past 63 have longer keys in the checkpoint.
        pieces = v1.fixed_size_partitioner(3)
        y = tf.matmul(x, v1.get_variable("w", [200, 4], partitioner=pieces), name="y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(out.path(name) / "run.ckpt"), global_step=7)
        case: dict[str, Any] = {
            "inputs": {"x": rows},
            "expected": {"y:0": session.run(y, {x: rows})},
        }
    out.add(name, model="run.ckpt-7.meta", args=["--fetch", "y"], regression=True, **case)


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


def write_alias(out: Writer) -> None:
    """The function is in no signature, and captures variables and a constant."""
    name = "saved_model_alias"
    rng, module = out.rng(name), tf.Module()
    module.kernels = [tf.Variable(normal(rng, 3, 3)) for _ in range(2)]
    module.offset = tf.constant(normal(rng, 40, 3, 3))

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="rows")], autograph=False)
    def core(rows: Any) -> Any:
        return tf.tanh(rows @ module.kernels[1]) @ (module.kernels[0] + module.offset[7])

    module.core = core
    options = tf.saved_model.SaveOptions(function_aliases={"tpu_func": core})
    tf.saved_model.save(module, str(out.path(name) / "model"), {}, options)
    rows = normal(rng, 5, 3)
    case: dict[str, Any] = {"inputs": {"rows": rows}, "expected": {"identity": core(rows).numpy()}}
    out.add(name, model="model", args=["--signature", "tpu_func"], regression=True, **case)


def write(out: Writer) -> None:
    tf.get_logger().setLevel("ERROR")
    for family in (
        *(write_meta_graphs, write_checkpoint_beside_meta),
        *(write_tf1_saved_models, write_tf2_saved_models, write_alias),
    ):
        family(out)
