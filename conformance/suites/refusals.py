"""Bad input. Each case must fail cleanly, with a message that names what is wrong.

Every case spoils one thing in a model that otherwise works. The wanted words are names that any
good message holds (a node, op, file, line or flag), never a turn of phrase.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from google.protobuf import text_format

from cases import Writer

v1 = tf.compat.v1
Rng = np.random.Generator
FLOAT = tf.float32.as_datatype_enum
FETCH = ("--fetch", "verdict:0")
DEPTH = 100_000  # enough to overflow the stack of a parser that recurses without a limit


def normal(rng: Rng, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def healthy(rng: Rng, shape: Sequence[int | None] | None = (2, 4)) -> tf.compat.v1.GraphDef:
    with tf.Graph().as_default() as graph:
        pixels = v1.placeholder(tf.float32, shape, name="pixels")
        product = tf.matmul(pixels, tf.constant(normal(rng, 4, 3), name="kernel7"), name="project")
        shifted = tf.add(product, tf.constant(normal(rng, 3), name="offset9"), name="shifted")
        tf.identity(tf.tanh(shifted, name="squash"), name="verdict")
    return graph.as_graph_def()


def node(graph: tf.compat.v1.GraphDef, name: str) -> tf.compat.v1.NodeDef:
    return next(n for n in graph.node if n.name == name)


def refuse(
    out: Writer,
    name: str,
    content: tf.compat.v1.GraphDef | bytes | str,
    words: Sequence[str],
    file: str = "graph.pb",
    args: Sequence[str] = FETCH,
    **case: Any,
) -> None:
    if isinstance(content, v1.GraphDef):
        content = content.SerializeToString(deterministic=True)
    (out.path(name) / file).write_bytes(content.encode() if isinstance(content, str) else content)
    out.add(name, model=file, args=args, error=list(words), **case)


def tensorflow_runs(graph: tf.compat.v1.GraphDef) -> bool:
    try:
        with tf.Graph().as_default(), v1.Session() as runner:
            tf.import_graph_def(graph, name="")
            runner.run("verdict:0", {"pixels:0": np.zeros((2, 4), np.float32)})
    except (ValueError, tf.errors.OpError):
        return False
    return True


# Files that are not models


def write_files(out: Writer) -> None:
    rng = out.rng("files")
    whole = healthy(rng).SerializeToString(deterministic=True)
    pointer = (
        "version https://git-lfs.github.com/spec/v1\n"
        f"oid sha256:{rng.bytes(32).hex()}\nsize 102542817\n"
    )
    for name, file, content in (
        ("empty_file", "nothing_yet.pb", b""),
        ("truncated_file", "half_copied.pb", whole[: whole.index(b"offset9") + 3]),
        ("git_lfs_pointer", "not_pulled.pb", pointer),
        ("web_page", "downloaded.pb", "<!DOCTYPE html>\n<html><body>Not Found</body></html>\n"),
    ):
        refuse(out, name, content, [file], file)

    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    for name, file in (("keras_hdf5", "trained.h5"), ("keras_archive", "trained.keras")):
        model.save(out.path(name) / file)
        out.add(name, model=file, error=[file])

    out.add("no_such_file", model="misspelt.pb", args=FETCH, error=["misspelt.pb"])
    (out.path("folder_without_model") / "checkpoints").mkdir()
    out.add("folder_without_model", model="checkpoints", error=["checkpoints", "saved_model.pb"])


# Syntax


def varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def deeply_nested_binary() -> bytes:
    """GraphDef.node, then NodeDef.attr, then value.func.attr over and over."""
    tags = [0x0A, 0x2A] + [0x12, 0x52, 0x12] * DEPTH
    headers, size = [], 0
    for tag in reversed(tags):
        headers.append(bytes([tag]) + varint(size))
        size += len(headers[-1])
    return b"".join(reversed(headers))


def line_of(text: str, word: str) -> str:
    return str(text[: text.index(word)].count("\n") + 1)


def write_syntax(out: Writer) -> None:
    rng = out.rng("syntax")
    text = "# A comment.\n" * int(rng.integers(100, 200)) + text_format.MessageToString(
        healthy(rng)
    )
    for name, old, new, words in (
        ("text_syntax_error", 'op: "Tanh"', 'op = "Tanh"', []),
        ("text_unclosed_string", 'op: "Tanh"', 'op: "Tanh', []),
        ("text_unknown_dtype", "DT_FLOAT", "DT_FLAOT", ["DT_FLAOT"]),
    ):
        words = ["edited.pbtxt", line_of(text, old), *words]
        refuse(out, name, text.replace(old, new, 1), words, "edited.pbtxt")

    opening = 'attr { key: "f" value { func { name: "g" '
    nested = 'node { name: "verdict" op: "NoOp" ' + opening * DEPTH + "} } } " * DEPTH + "}"
    refuse(out, "nesting_text", nested, ["nested.pbtxt"], "nested.pbtxt")
    refuse(out, "nesting_binary", deeply_nested_binary(), ["nested.pb"], "nested.pb")


# Graphs that TensorFlow refuses too


def set_op(graph: tf.compat.v1.GraphDef, name: str, op: str) -> None:
    node(graph, name).op = op


def set_inputs(graph: tf.compat.v1.GraphDef, name: str, *inputs: str) -> None:
    node(graph, name).input[:] = inputs


def set_constant(graph: tf.compat.v1.GraphDef, name: str, value: np.ndarray) -> None:
    attributes = node(graph, name).attr
    attributes["value"].tensor.CopyFrom(tf.make_tensor_proto(value))
    attributes["dtype"].type = attributes["value"].tensor.dtype


def cut_content(graph: tf.compat.v1.GraphDef) -> None:
    tensor = node(graph, "kernel7").attr["value"].tensor
    tensor.tensor_content = tensor.tensor_content[:-8]


def call_missing_function(graph: tf.compat.v1.GraphDef, function: str = "left_behind") -> None:
    call = node(graph, "squash")
    call.op = "PartitionedCall"
    del call.attr["T"]
    call.attr["f"].func.name = function
    for types in ("Tin", "Tout"):
        call.attr[types].list.type.append(FLOAT)


SPOILED: dict[str, tuple[Callable[[tf.compat.v1.GraphDef], Any], Sequence[str]]] = {
    "unknown_op": (lambda g: set_op(g, "squash", "FancyTanh"), ["squash", "FancyTanh"]),
    "missing_input": (lambda g: set_inputs(g, "squash", "vanished"), ["squash", "vanished"]),
    "missing_output_index": (lambda g: set_inputs(g, "squash", "shifted:3"), ["squash", "shifted"]),
    "too_few_inputs": (lambda g: set_inputs(g, "shifted", "project"), ["shifted"]),
    "cycle": (lambda g: set_inputs(g, "squash", "squash"), ["squash"]),
    "duplicate_node_name": (lambda g: g.node.append(node(g, "offset9")), ["offset9"]),
    "dtype_mismatch": (
        lambda g: set_constant(g, "offset9", np.array([1, 2, 3], np.int32)),
        ["shifted"],
    ),
    "shapes_do_not_multiply": (
        lambda g: set_constant(g, "kernel7", np.ones((37, 3), np.float32)),
        ["project", "37"],
    ),
    "shapes_do_not_broadcast": (
        lambda g: set_constant(g, "offset9", np.ones(41, np.float32)),
        ["shifted", "41"],
    ),
    "attribute_of_wrong_kind": (
        lambda g: setattr(node(g, "project").attr["transpose_a"], "s", b"yes"),
        ["project", "transpose_a"],
    ),
    "tensor_content_too_short": (cut_content, ["kernel7"]),
    "missing_function": (call_missing_function, ["left_behind"]),
}


def write_graphs(out: Writer) -> None:
    assert tensorflow_runs(healthy(out.rng("healthy")))
    for name, (spoil, words) in SPOILED.items():
        graph = healthy(out.rng(name))
        spoil(graph)
        assert not tensorflow_runs(graph), f"TensorFlow accepts {name}"
        refuse(out, name, graph, words)

    # Any node on the cycle may be the one named, so they share a word.
    graph = healthy(out.rng("cycle_of_three"))
    for i in range(3):
        link = graph.node.add(name=f"ring_{i}", op="Neg", input=[f"ring_{(i + 1) % 3}"])
        link.attr["T"].type = FLOAT
    set_inputs(graph, "verdict", "ring_0")
    refuse(out, "cycle_of_three", graph, ["ring_"])


# Graphs that XLA cannot hold


def write_uncompilable(out: Writer) -> None:
    graph = healthy(out.rng("recursive_function"))
    call_missing_function(graph, "ouroboros")
    function = graph.library.function.add()
    function.signature.name = "ouroboros"
    function.signature.input_arg.add(name="shifted", type=FLOAT)
    function.signature.output_arg.add(name="y", type=FLOAT)
    function.node_def.append(node(graph, "squash"))
    function.ret["y"] = "squash:output:0"
    refuse(out, "recursive_function", graph, ["ouroboros"])

    with tf.Graph().as_default() as built:
        wanted = v1.placeholder(tf.int32, [2], name="wanted")
        tf.identity(tf.reshape(tf.range(24.0), wanted, name="regroup"), name="verdict")
    refuse(out, "shape_operand_not_constant", built.as_graph_def(), ["regroup"])

    with tf.Graph().as_default() as built:
        text = tf.strings.as_string(
            v1.placeholder(tf.float32, [2], name="pixels"), name="via_text1"
        )
        tf.identity(tf.strings.to_number(text, name="via_text2"), name="verdict")
    refuse(out, "string_op_is_needed", built.as_graph_def(), ["via_text", "String"])

    # The constant is the result, so it cannot be folded into something small.
    graph = healthy(out.rng("constant_too_large"))
    tensor = node(graph, "kernel7").attr["value"].tensor
    tensor.tensor_content, tensor.float_val[:] = b"", [1.0, 2.0]
    tensor.tensor_shape.CopyFrom(tf.TensorShape([10**5] * 3).as_proto())
    refuse(out, "constant_too_large", graph, ["kernel7"], args=["--fetch", "kernel7:0"])


# The command line


def write_arguments(out: Writer) -> None:
    rng = out.rng("arguments")
    graph, open_batch = healthy(rng), healthy(rng, (None, 4))
    refuse(out, "unknown_fetch", graph, ["verdcit"], args=["--fetch", "verdcit:0"])
    refuse(out, "fetch_index_too_high", graph, ["verdict"], args=["--fetch", "verdict:2"])
    refuse(out, "unknown_control", graph, ["train_op"], args=[*FETCH, "--control", "train_op"])
    refuse(out, "unknown_target", graph, ["v99z"], target="v99z:1x1")
    refuse(out, "unknown_dimension", open_batch, ["pixels", "--feed"])
    for name, feed, words in (
        ("feed_of_unknown_node", "pixles=f32[2,4]", ["pixles"]),
        ("feed_malformed", "pixels=f32[2,four]", ["four"]),
        ("feed_of_wrong_shape", "pixels=f32[2,53]", ["pixels", "53"]),
    ):
        refuse(out, name, graph, words, args=[*FETCH, "--feed", feed])

    inputs = {"pixels": normal(rng, 2, 4).astype(np.complex64)}
    refuse(out, "inputs_of_wrong_dtype", open_batch, ["pixels"], inputs=inputs)

    refuse(
        out, "inputs_truncated", open_batch, ["inputs.npz"], inputs={"pixels": normal(rng, 2, 4)}
    )
    rewrite(out.path("inputs_truncated") / "inputs.npz", lambda data: data[:100])


# SavedModel


def rewrite(path: Path, change: Callable[[bytes], bytes]) -> None:
    path.write_bytes(change(path.read_bytes()))


def write_saved_models(out: Writer) -> None:
    module = tf.Module()
    module.kernel = tf.Variable(normal(out.rng("saved_model"), 4, 300))
    spec = [tf.TensorSpec([2, 4], name="pixels")]
    embed = tf.function(lambda x: x @ module.kernel, spec, autograph=False)
    classify = tf.function(lambda x: tf.argmax(embed(x), 1), spec, autograph=False)

    def save(name: str, words: Sequence[str], signature: str | None = "embed_rows") -> Path:
        folder = out.path(name) / "exported"
        tf.saved_model.save(module, str(folder), {"embed_rows": embed, "pick_class": classify})
        args = ["--signature", signature] if signature else []
        if name.startswith("variables"):  # compiling needs no weights
            inputs = {"pixels": np.ones((2, 4), np.float32)}
            out.add(name, model="exported", args=args, error=words, inputs=inputs, refused_by="run")
        else:
            out.add(name, model="exported", args=args, error=words)
        return folder

    save("missing_signature", ["segment", "embed_rows", "pick_class"], "segment")
    save("no_default_signature", ["embed_rows", "pick_class"], None)

    def flip_weight(data: bytes) -> bytes:
        at = data.index(module.kernel.numpy().tobytes()) + 100
        return data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]

    index, shard = "variables/variables.index", "variables/variables.data-00000-of-00001"
    damages: dict[str, tuple[str, Callable[[Path], None]]] = {
        "saved_model_truncated": (
            "saved_model.pb",
            lambda f: rewrite(f / "saved_model.pb", lambda data: data[: len(data) // 2]),
        ),
        "variables_folder_missing": ("variables", lambda f: shutil.rmtree(f / "variables")),
        "variables_data_missing": ("variables.data", lambda f: (f / shard).unlink()),
        "variables_data_truncated": (
            "variables.data",
            lambda f: rewrite(f / shard, lambda d: d[:99]),
        ),
        "variables_data_bad_checksum": (
            "variables.data",
            lambda f: rewrite(f / shard, flip_weight),
        ),
        "variables_index_truncated": (
            "variables.index",
            lambda f: rewrite(f / index, lambda d: d[:60]),
        ),
    }
    for name, (word, damage) in damages.items():
        damage(folder := save(name, [word]))
        try:
            tf.saved_model.load(str(folder))
        except (OSError, IndexError, RuntimeError, tf.errors.OpError):
            continue
        raise AssertionError(f"TensorFlow accepts {name}")


# MLIR

MLIR = """func.func @main(%arg0: tensor<2xf32>) -> tensor<2xf32> {
  %0 = "tf.Const"() {value = dense<[1.0, 2.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %1 = "tf.Mul"(%arg0, %0) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}
"""


def write_mlir(out: Writer) -> None:
    text = "// A comment.\n" * int(out.rng("mlir").integers(100, 200)) + MLIR
    tf.mlir.experimental.run_pass_pipeline(text, "")
    for name, old, new, words in (
        ("mlir_syntax_error", "%arg0, %0)", "%arg0 %0)", ["broken.mlir", line_of(text, "%1 =")]),
        ("mlir_undefined_value", "%arg0, %0)", "%arg0, %nowhere)", ["nowhere"]),
        ("mlir_other_dialect", '"tf.Mul"', '"glue.compare"', ["glue.compare"]),
        ("mlir_nesting", "[1.0, 2.0]", "[" * DEPTH + "1.0" + "]" * DEPTH, ["broken.mlir"]),
    ):
        refuse(out, name, text.replace(old, new), words, "broken.mlir", args=[])
    args = ["--signature", "serve_it"]
    content = text.replace("@main", "@doubler")
    refuse(out, "mlir_missing_function", content, ["serve_it", "doubler"], "model.mlir", args)


def write(out: Writer) -> None:
    tf.get_logger().setLevel("ERROR")
    write_files(out)
    write_syntax(out)
    write_graphs(out)
    write_uncompilable(out)
    write_arguments(out)
    write_saved_models(out)
    write_mlir(out)
