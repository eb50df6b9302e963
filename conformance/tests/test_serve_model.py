"""`serve-model`, driven by TensorFlow Serving's own client and by curl."""

import base64
import json
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    prediction_log_pb2,
    regression_pb2,
)

import served_models as models
from served_models import predict_request, serve_model

Code = grpc.StatusCode
State = get_model_status_pb2.ModelVersionStatus


def curl(address, path, body=None, *flags, scheme="http"):
    """The HTTP status and the JSON."""
    command = ["curl", "-s", "--noproxy", "*", "-w", "%{http_code}", *flags]
    command += [f"{scheme}://{address}/v1/models/{path}"]
    command += [] if body is None else ["--data-binary", "@-"]
    data = body if isinstance(body, str | None) else json.dumps(body)
    reply = subprocess.run(command, input=data, capture_output=True, text=True).stdout
    return int(reply[-3:]), json.loads(reply[:-3] or "null")


def code_of(call, *args, **named):
    with pytest.raises(grpc.RpcError) as refusal:
        call(*args, **named)
    return refusal.value.code()


def statuses(served, name="m"):
    request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": name})
    reply = model_service_pb2_grpc.ModelServiceStub(served.channel).GetModelStatus(request)
    return {each.version: each for each in reply.model_version_status}


def wait_for(served, version, state):
    deadline = time.monotonic() + 120
    while (found := statuses(served).get(version)) is None or found.state != state:
        assert time.monotonic() < deadline, found
        time.sleep(0.01)
    return found


def png(height, width):
    pixels = np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)
    return tf.io.encode_png(pixels).numpy()


def example(age, tags, city=b""):
    lists = {
        "age": {"float_list": {"value": [age]}},
        "tags": {"bytes_list": {"value": tags}},
        "city": {"bytes_list": {"value": [city]}},
    }
    return tf.train.Example(features={"feature": lists})


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return f"--cache={tmp_path_factory.mktemp('cache')}"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folder of each model's versions, and TensorFlow's signatures for it."""
    root = tmp_path_factory.mktemp("models")
    makers = {"vision": models.vision, "text": models.text, "examples": models.examples}
    loaded = {name: make(root / name / "1") for name, make in makers.items()}
    loaded |= {f"scaling{n}": models.scaling(root / "scaling" / str(n), float(n)) for n in (2, 3)}
    yield root, {name: each.signatures for name, each in loaded.items()}


@pytest.fixture(scope="module")
def served(saved, cache):
    entries = [
        f"config {{ name: '{name}' base_path: '{saved[0] / name}' model_platform: 'tensorflow' }}"
        for name in ("vision", "text", "examples")
    ]
    entries.append(
        f"config {{ name: 'm' base_path: '{saved[0] / 'scaling'}'"
        " model_version_policy { all {} } version_labels { key: 'old' value: 2 } }"
    )
    config = saved[0] / "models.config"
    config.write_text(f"model_config_list {{ {' '.join(entries)} }}")
    with serve_model(f"--model_config_file={config}", cache) as served:
        yield served


def test_a_vision_model(served, saved):
    files = [png(6, 7), png(20, 9)]
    want = saved[1]["vision"]["serving_default"](image_bytes=tf.constant(files))
    got = served.predict("vision", image_bytes=files)
    np.testing.assert_allclose(got["scores"], want["scores"], 1e-5)
    assert got["label"].tolist() == want["label"].numpy().tolist()

    rows = [{"b64": base64.b64encode(each).decode()} for each in files]
    status, reply = curl(served.http, "vision:predict", {"instances": rows})
    assert status == 200
    np.testing.assert_allclose([r["scores"] for r in reply["predictions"]], want["scores"], 1e-5)
    assert reply["predictions"][1]["label"] == want["label"][1].numpy().decode()


def test_a_text_model_whose_lengths_vary(served, saved):
    for count in range(1, 8):
        sentences = ["cat sat " * count, "DOG!"]
        want = saved[1]["text"]["serving_default"](text=tf.constant(sentences))["y"]
        np.testing.assert_allclose(served.predict("text", text=sentences)["y"], want, 1e-5, 1e-6)
        _, reply = curl(served.http, "text:predict", {"inputs": {"text": sentences}})
        np.testing.assert_allclose(reply["outputs"], want, 1e-5, 1e-6)


def test_a_model_of_examples(served, saved):
    batch = [example(1.5, [b"red", b"blue"], b"paris"), example(0.5, []), example(2.0, [b"a"])]
    serialized = tf.constant([each.SerializeToString() for each in batch])
    scores = saved[1]["examples"]["serving_default"](inputs=serialized)["scores"]
    values = saved[1]["examples"]["regress"](inputs=serialized)["outputs"]
    listed = {"example_list": {"examples": batch}}

    request = classification_pb2.ClassificationRequest(
        model_spec={"name": "examples"}, input=listed
    )
    rows = [row.classes for row in served.stub.Classify(request).result.classifications]
    np.testing.assert_allclose([[each.score for each in row] for row in rows], scores, 1e-5)
    assert [each.label for each in rows[2]] == ["no", "yes"]
    spec = {"name": "examples", "signature_name": "regress"}
    reply = served.stub.Regress(regression_pb2.RegressionRequest(model_spec=spec, input=listed))
    np.testing.assert_allclose([each.value for each in reply.result.regressions], values, 1e-5)

    body = {"context": {"city": "paris"}, "examples": [{"age": 1.5, "tags": ["red", "blue"]}]}
    [[no, yes]] = curl(served.http, "examples:classify", body)[1]["results"]
    assert [no[0], yes[0]] == ["no", "yes"] and yes[1] == pytest.approx(float(scores[0, 1]), 1e-5)
    _, reply = curl(served.http, "examples:regress", body | {"signature_name": "regress"})
    assert reply["results"] == pytest.approx([float(values[0])], 1e-5)


def test_versions_labels_and_metadata(served):
    body = '{"instances": [1, 0.5, NaN, -Infinity]}'
    for path, factor in (("m", 3), ("m/versions/2", 2), ("m/labels/old", 2)):
        got = curl(served.http, f"{path}:predict", body)[1]["predictions"]
        np.testing.assert_equal(got, [factor, factor / 2, np.nan, -np.inf])
    assert served.stub.Predict(predict_request("m", {"x": [1.0]})).outputs["y"].float_val == [3]
    assert {n: each.state for n, each in statuses(served).items()} == {2: 30, 3: 30}
    fine = {"error_code": "OK", "error_message": ""}
    assert curl(served.http, "m/versions/2")[1] == {
        "model_version_status": [{"version": "2", "state": "AVAILABLE", "status": fine}]
    }

    request = get_model_metadata_pb2.GetModelMetadataRequest(
        model_spec={"name": "examples"}, metadata_field=["signature_def"]
    )
    listed = get_model_metadata_pb2.SignatureDefMap()
    assert served.stub.GetModelMetadata(request).metadata["signature_def"].Unpack(listed)
    assert sorted(listed.signature_def) == ["regress", "serving_default"]
    signatures = curl(served.http, "m/metadata")[1]["metadata"]["signature_def"]["signature_def"]
    shape = signatures["serving_default"]["inputs"]["x"]["tensor_shape"]
    assert shape["dim"] == [{"size": "-1", "name": ""}]


def test_bad_requests_get_tensorflow_servings_codes(served):
    assert code_of(served.predict, "nothing", x=[1.0]) == Code.NOT_FOUND
    for inputs in ({"x": [1]}, {"x": [[1.0]]}, {"z": [1.0]}, {}):
        assert code_of(served.predict, **inputs) == Code.INVALID_ARGUMENT
    assert code_of(served.predict, "vision", image_bytes=[png(6, 7)[:60]]) == Code.INVALID_ARGUMENT
    request = predict_request("m", {"x": [1.0]})
    request.inputs["x"].tensor_shape.dim[0].size = 1 << 28
    assert code_of(served.stub.Predict, request) == Code.INVALID_ARGUMENT
    request.model_spec.signature_name = "other"
    assert code_of(served.stub.Predict, request) == Code.FAILED_PRECONDITION

    bodies = ["{", "[" * 100_000, '{"instances": [[1], 2]}', '{"instances": ["a"]}', "{}"]
    for body in [*bodies, " " * (33 << 20)]:
        status, reply = curl(served.http, "m:predict", body)
        assert status == 400 and reply["error"]
    assert curl(served.http, "m/versions/9:predict", {"instances": [1]})[0] == 404
    assert served.predict(x=[2.0])["y"] == [6]


def test_twenty_version_changes_under_load_lose_no_request(saved, cache, tmp_path):
    base, done = tmp_path / "base", threading.Event()

    def publish(version):
        shutil.copytree(saved[0] / "scaling" / str(2 + version % 2), tmp_path / "new")
        if version == 11:
            (tmp_path / "new/variables/variables.data-00000-of-00001").write_bytes(b"cut")
        (tmp_path / "new").rename(base / str(version))

    def ask(served):
        versions = set()
        while not done.is_set():
            reply = served.stub.Predict(predict_request("m", {"x": [1.0, 2.0]}), timeout=120)
            version = reply.model_spec.version.value
            assert reply.outputs["y"].float_val == [2 + version % 2, 4 + version % 2 * 2]
            versions.add(version)
        return versions

    base.mkdir()
    publish(1)
    flags = ["--model_name=m", f"--model_base_path={base}", "--file_system_poll_wait_seconds=0.02"]
    with serve_model(*flags, cache) as served, ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(ask, served) for _ in range(4)]
        try:
            for version in range(2, 22):
                publish(version)
                status = wait_for(served, version, State.END if version == 11 else State.AVAILABLE)
                if version == 11:
                    assert "cut short" in status.status.error_message
                    assert statuses(served)[10].state == State.AVAILABLE
            wait_for(served, 20, State.END)
        finally:
            done.set()
        seen = set().union(*(each.result() for each in clients))
    assert 11 not in seen and len(seen) > 2


def test_a_failing_warm_up_request_keeps_a_version_out(saved, cache, tmp_path):
    for version, x in ((1, [1.0]), (2, [[1.0]])):
        shutil.copytree(saved[0] / "scaling/2", tmp_path / str(version))
        (extra := tmp_path / str(version) / "assets.extra").mkdir()
        log = prediction_log_pb2.PredictionLog(
            predict_log={"request": predict_request("m", {"x": x})}
        )
        with tf.io.TFRecordWriter(str(extra / "tf_serving_warmup_requests")) as writer:
            writer.write(log.SerializeToString())
    with serve_model(tmp_path, "--name=m", cache) as served:
        assert [statuses(served)[version].state for version in (1, 2)] == [30, 50]


@pytest.fixture
def batching(tmp_path):
    file = tmp_path / "batching.config"
    file.write_text(
        "max_batch_size { value: 4 } batch_timeout_micros { value: 50000 }"
        " allowed_batch_sizes: 2 allowed_batch_sizes: 4"
    )
    return ["--name=m", "--enable_batching", f"--batching_parameters_file={file}"]


def test_a_bad_request_fails_alone_and_not_its_batch(saved, cache, batching):
    files = [png(6 + number % 2, 7) if number % 5 else b"no image" for number in range(40)]
    classify = saved[1]["vision"]["serving_default"]

    def ask(served, file):
        if file == b"no image":
            assert code_of(served.predict, image_bytes=[file]) == Code.INVALID_ARGUMENT
            return
        want = classify(image_bytes=tf.constant([file]))["scores"]
        np.testing.assert_allclose(served.predict(image_bytes=[file])["scores"], want, 1e-5)

    with (
        serve_model(saved[0] / "vision", cache, *batching) as served,
        ThreadPoolExecutor(3) as pool,
    ):
        list(pool.map(lambda file: ask(served, file), files))
        assert not any("run alone" in line["message"] for line in served.log)


def test_batching_never_changes_the_results_of_a_model_that_mixes_rows(cache, batching, tmp_path):
    spec = tf.TensorSpec([None], tf.float32, "x")
    models.save(tmp_path / "m", [], serving_default=(lambda x: {"y": x / tf.reduce_sum(x)}, spec))
    with serve_model(tmp_path / "m", cache, *batching) as served, ThreadPoolExecutor(3) as pool:
        replies = pool.map(lambda x: served.predict(x=[x])["y"].tolist(), [1.0, 2.0, 4.0] * 5)
        assert list(replies) == [[1.0]] * 15


def test_a_full_queue_is_resource_exhausted(saved, cache, tmp_path):
    file = tmp_path / "batching.config"
    file.write_text("max_batch_size { value: 1 } max_enqueued_batches { value: 0 }")
    flags = ["--name=m", "--enable_batching=true", f"--batching_parameters_file={file}"]
    with serve_model(saved[0] / "scaling", cache, *flags) as served:
        assert code_of(served.predict, x=[1.0]) == Code.RESOURCE_EXHAUSTED
        assert curl(served.http, "m:predict", {"instances": [1]})[0] == 429


def test_a_bundle_carries_its_tables_and_buckets(binary, saved, cache, tmp_path):
    model, bundle = saved[0] / "text/1", tmp_path / "bundle"
    np.savez(tmp_path / "in.npz", text=np.array(["cat", "sat " * 12]))
    flags = ["--soft-placement", "--inputs", tmp_path / "in.npz", "--target=cpu", cache]
    subprocess.run([binary, "compile", model, *flags, "-o", bundle], check=True)
    subprocess.run([binary, "variables", model, "--outputs", tmp_path / "v.npz"], check=True)
    with serve_model(bundle, "--name=m", "--inputs", tmp_path / "v.npz", cache) as served:
        for sentences in (["cat sat", "again"], ["the cat " * 7, ""]):
            want = saved[1]["text"]["serving_default"](text=tf.constant(sentences))["y"]
            np.testing.assert_allclose(served.predict(text=sentences)["y"], want, 1e-5, 1e-6)
        assert code_of(served.predict, text=["cat " * 99, ""]) == Code.UNIMPLEMENTED


def test_host_ops_in_the_middle_of_a_cluster_run_in_a_cpu_bundle(binary, cache, tmp_path):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["2", "8"], [5, 7]), 1)

    def twice(x):
        def step(count, x):
            return count + 1, x * table.lookup(tf.strings.as_string(x + 1))

        return {"y": tf.while_loop(lambda count, _: count < 2, step, (0, x))[1]}

    spec = tf.TensorSpec([3], tf.int32, "x")
    models.save(tmp_path / "m", table, serving_default=(twice, spec))
    listed = subprocess.check_output([binary, "check", tmp_path / "m", "--soft-placement", cache])
    assert b"LookupTableFindV2, middle" in listed
    flags = ["--soft-placement", "--target=cpu", cache, "-o", tmp_path / "bundle", "--json"]
    manifest = json.loads(subprocess.check_output([binary, "compile", tmp_path / "m", *flags]))
    assert [each["kind"] for each in manifest["clusters"][0]["host_transfers"]] == ["call"]
    with serve_model(tmp_path / "bundle", "--name=m", cache) as served:
        assert served.predict(x=[1, 7, 3])["y"].tolist() == [5, 49, 3]


def test_an_asset_may_not_lead_out_of_the_model(saved, cache, tmp_path):
    shutil.copytree(saved[0] / "vision/1", tmp_path / "m")
    asset = tmp_path / "m/assets/labels.txt"
    asset.symlink_to(asset.rename(tmp_path / "elsewhere.txt"))
    with pytest.raises(RuntimeError, match="outside the model"), serve_model(tmp_path / "m", cache):
        pass


def test_all_interfaces_need_a_guard(binary, saved):
    for flag in ("--port=0", "--rest_api_port=8501"):
        command = [binary, "serve-model", saved[0] / "scaling", flag]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (
            done.returncode == 1 and "--token-file" in done.stderr and "--insecure" in done.stderr
        )


def test_tokens_and_tls_guard_rest_too(saved, cache, tmp_path):
    key, certificate, tokens = (tmp_path / name for name in ("key", "certificate", "tokens"))
    tokens.write_text("secret\n")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=m"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True)
    flags = ["--tls-cert", certificate, "--tls-key", key, "--token-file", tokens]
    with serve_model(saved[0] / "scaling", "--name=m", cache, *flags) as served:
        ask = [served.http, "m:predict", {"instances": [1]}, "--http1.1", "--cacert", certificate]
        assert curl(*ask, scheme="https")[0] == 401
        reply = curl(*ask, "-H", "authorization: Bearer secret", scheme="https")
        assert reply == (200, {"predictions": [3]})


def test_new_shapes_compile_once_on_a_server(binary, saved, tmp_path):
    command = [binary, "serve", "--listen=127.0.0.1:0", f"--cache={tmp_path}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = json.loads(server.stderr.readline())["address"]
            flags = ["--name=m", "--server", address, "--max-shapes=1"]
            with serve_model(saved[0] / "scaling", *flags) as served:
                for size in (2, 3, 2, 3):
                    assert served.predict(x=[1.0] * size)["y"].tolist() == [3] * size
        finally:
            server.kill()
    # One more for the shape that it was warmed on.
    assert len(list(tmp_path.glob("*/executables/*"))) == 3


def test_working_memory_goes_back_when_requests_stop(cache, tmp_path):
    def spread(x):
        square = tf.tanh(x[:, None] * x[None, :])
        return {"y": square[:8] @ square}

    def status(field):
        lines = Path(f"/proc/{served.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))

    size = 2048
    square_kilobytes = size * size * 4 // 1024
    models.save(tmp_path / "m", [], serving_default=(spread, tf.TensorSpec([size], name="x")))
    with serve_model(tmp_path / "m", "--name=m", cache) as served:
        assert status("THP_enabled") == 0
        # The first may compile for so long that the server seems idle.
        for _ in range(2):
            served.predict(x=np.ones(size, np.float32))
        in_use, deadline = status("RssAnon"), time.monotonic() + 60
        while status("RssAnon") > in_use - square_kilobytes * 0.9:
            assert time.monotonic() < deadline
            time.sleep(0.1)
