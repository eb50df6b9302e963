"""Holds our clusters against those that TensorFlow's own bridge forms from the same graph."""

import base64
import json
import re
import subprocess
from collections import Counter

import pytest
import tensorflow as tf
from tensorflow.compiler.xla import xla_data_pb2
from tensorflow.python import pywrap_mlir
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph

from tpu_programs import PROGRAMS

DEVICES = ["CPU:0", "TPU_SYSTEM:0", *(f"TPU:{ordinal}" for ordinal in range(8))]
MLIR_TYPES = {"DT_FLOAT": "f32", "DT_BFLOAT16": "bf16", "DT_INT32": "i32"}


@pytest.fixture(scope="module", params=PROGRAMS)
def lowered(request, binary, tmp_path_factory):
    """A program's graph, its fetches, and the bundle that tpubridge makes of it."""
    graph, fetches = PROGRAMS[request.param].build()
    folder = tmp_path_factory.mktemp(request.param)
    (folder / "graph.pb").write_bytes(graph.SerializeToString())
    flags = [word for fetch in fetches for word in ("--fetch", fetch)]
    subprocess.run([binary, "lower", "graph.pb", "-o", "out", *flags], cwd=folder, check=True)
    return graph, fetches, folder / "out"


def sharding(serialized):
    """Two encodings of one sharding can differ in their bytes."""
    return str(xla_data_pb2.OpSharding.FromString(serialized))


def tensorflow_clusters(graph, fetches):
    module = pywrap_mlir.import_graphdef(graph, "", False, [], [], [], fetches)
    devices = ", ".join(f'"/job:localhost/replica:0/task:0/device:{name}"' for name in DEVICES)
    module = module.replace("attributes {", f"attributes {{tf.devices = [{devices}], ", 1)
    module = tf.mlir.experimental.run_pass_pipeline(module, "tf-replicated-clustering-bridge-v2")

    def boundary(line, attribute, types):
        strings = re.search(rf'{attribute} = \[((?:"[^"]*"(?:, )?)*)\]', line)[1]
        unescaped = [
            re.sub(r"\\(\w\w)", lambda match: chr(int(match[1], 16)), text).encode("latin-1")
            for text in re.findall(r'"([^"]*)"', strings)
        ]
        tensors = re.findall(r"tensor<(.*?)>", types)
        return Counter(zip(tensors, map(sharding, unescaped), strict=True))

    clusters = {}
    for line in re.findall(r'"tf_device.cluster_func".*', module):
        inputs, outputs = line.rsplit("} : ", 1)[1].split(" -> ")
        clusters[re.search(r'_replication_info = "(.*?)"', line)[1]] = (
            len(re.search(r"device_assignment = \[(.*?)\]", line)[1].split(",")) // 4,
            int(re.search(r"num_cores_per_replica = (\d+)", line)[1]),
            boundary(line, "input_sharding_configuration", inputs),
            boundary(line, "output_sharding_configuration", outputs),
        )
    return clusters


def our_clusters(bundle):
    def boundary(tensors):
        return Counter(
            (
                "x".join([*map(str, tensor["shape"]), MLIR_TYPES[tensor["dtype"]]]),
                sharding(base64.b64decode(tensor["sharding"]["op_sharding"])),
            )
            for tensor in tensors
        )

    return {
        cluster["name"]: (
            cluster["num_replicas"] * cluster["num_cores_per_replica"],
            cluster["num_cores_per_replica"],
            boundary(cluster["args"]),
            boundary(cluster["results"] + [arg for arg in cluster["args"] if arg["updated"]]),
        )
        for cluster in json.loads((bundle / "manifest.json").read_text())["clusters"]
    }


def test_arguments_results_and_shardings_match_tensorflow(lowered):
    graph, fetches, bundle = lowered
    expected = tensorflow_clusters(graph, fetches)
    assert expected
    assert our_clusters(bundle) == expected


def test_tensorflow_imports_the_host_graph_with_all_that_the_manifest_names(lowered):
    *_, bundle = lowered
    manifest = json.loads((bundle / "manifest.json").read_text())
    host = tf.compat.v1.GraphDef.FromString((bundle / manifest["host"]["graph_def"]).read_bytes())
    with tf.Graph().as_default() as main:
        tf.import_graph_def(host, name="")
        graphs = {"": main}
        for function in host.library.function:
            graphs[function.signature.name] = function_def_to_graph(function)

    assert all(
        main.get_tensor_by_name(name) is not None for name in manifest["host"]["outputs"].values()
    )
    for cluster in manifest["clusters"]:
        graph = graphs[cluster["launch_function"]]
        launch = graph.get_operation_by_name(cluster["launch_node"])
        assert launch.type == "TPUExecute"
        for key, tensors in (("args", launch.inputs), ("results", launch.outputs)):
            named = {name for tensor in cluster[key] for name in tensor["host_tensors"]}
            assert named <= {tensor.name for tensor in tensors}
        for transfer in cluster["host_transfers"]:
            function = graphs[transfer["function"]]
            assert len(function.inputs) == len(transfer["function_args"])
            assert len(function.outputs) == len(transfer["function_results"])
