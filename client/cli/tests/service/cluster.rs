//! Tests against a real S3 and a real Kubernetes API server, which `.ci/cluster` starts.

use std::{env, fs, net::TcpListener, path::Path, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;
use tonic_health::pb::{HealthCheckRequest, health_check_response, health_client::HealthClient};
use tpubridge_client::Client;

use crate::{
    graphs::{request, scale, train_step},
    security::Authority,
    server::{
        BINARY, Server, channel, compile, isolated, json_of, no_retries, refusal, s3_environment,
        serving,
    },
    sharing::{SHARING, the_survivors_compile_once, two_servers_compile_once},
};

fn setting(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run this through .ci/cluster"))
}

fn with_s3() -> Command {
    let mut command = isolated(BINARY);
    command.envs(s3_environment(&setting("TEST_S3_ENDPOINT")));
    command
}

fn on_s3(prefix: &str) -> Server {
    Server::spawn(serving(with_s3(), format!("s3://cache/{prefix}"), SHARING))
}

#[tokio::test]
#[ignore = "needs .ci/cluster"]
async fn servers_that_share_s3_compile_once() {
    two_servers_compile_once(["once"; 2].map(on_s3)).await;
}

#[tokio::test]
#[ignore = "needs .ci/cluster"]
async fn the_lease_of_a_killed_server_passes_on_in_s3() {
    the_survivors_compile_once(["killed"; 3].map(on_s3)).await;
}

#[tokio::test]
#[ignore = "needs .ci/cluster"]
async fn s3_outlasts_a_restart_and_can_be_pruned() {
    let first = on_s3("pruned").compile(scale(2.0)).await.unwrap();
    let restarted = on_s3("pruned");
    assert_eq!(
        restarted.client().fetch_executable(&first.key).await.unwrap().content,
        first.content
    );
    assert_eq!(restarted.metric("store_errors_total"), 0.0);

    let prune = ["cache", "prune", "--max-size=0", "--cache=s3://cache/pruned", "--json"];
    assert_eq!(json_of(with_s3().args(prune))["removed"]["executables"], 1);
    assert!(!on_s3("pruned").hits(scale(2.0)).await);
}

/// `kubectl` or `helm`, which can reach the test's API server and no other.
fn tool(name: &str, namespace: &str) -> Command {
    let mut command = Command::new(name);
    command.args(["--kubeconfig", &setting("TEST_KUBECONFIG"), "--namespace", namespace]);
    command
}

fn install(namespace: &str, values: &Value) -> Command {
    let mut helm = tool("helm", namespace);
    let chart = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/helm/tpubridge");
    helm.args(["install", "tpubridge", "--output=json", "--set-json", &values.to_string()])
        .arg(chart);
    helm
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// What a kubelet would run for the pod's container, with `root` as its file system.
fn container_of(pod: &Value, secrets: &Value, root: &Path) -> Command {
    let container = &pod["containers"][0];
    let inside = |path: &Value| root.join(text(path).trim_start_matches('/'));
    let secret = |name: &Value| secrets[text(name)].as_object().unwrap();
    for mount in items(&container["volumeMounts"]) {
        let folder = inside(&mount["mountPath"]);
        fs::create_dir_all(&folder).unwrap();
        let volume = items(&pod["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap();
        for (name, content) in
            volume.get("secret").into_iter().flat_map(|s| secret(&s["secretName"]))
        {
            fs::write(folder.join(name), text(content)).unwrap();
        }
    }
    let mut command = isolated(BINARY);
    command.current_dir(inside(&container["workingDir"])).args(items(&container["args"]).map(text));
    for source in items(&container["envFrom"]) {
        command.envs(secret(&source["secretRef"]["name"]).iter().map(|(name, v)| (name, text(v))));
    }
    command.envs(items(&container["env"]).map(|each| (text(&each["name"]), text(&each["value"]))));
    command
}

/// Installs the chart, and starts the server as the API server's Deployment describes it.
async fn deploy(namespace: &str, mut values: Value, secrets: &Value, root: &Path) -> Server {
    let kubectl =
        |line: &str| json_of(tool("kubectl", namespace).args(line.split(' ')).arg("-ojson"));
    kubectl(&format!("create namespace {namespace}"));
    kubectl(&format!("label namespace {namespace} pod-security.kubernetes.io/enforce=restricted"));
    let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [grpc, metrics] = free.map(|listener| listener.local_addr().unwrap().port());
    values["listen"] = json!({"host": "127.0.0.1", "port": grpc, "metricsPort": metrics});
    json_of(&mut install(namespace, &values));

    let kinds = ["deployment", "service", "hpa", "pdb", "networkpolicy", "serviceaccount"];
    let [deployment, ..] = kinds.map(|kind| kubectl(&format!("get {kind} tpubridge")));
    let pod = &deployment["spec"]["template"]["spec"];
    // No controller runs here, so the pod is created by hand, for Pod Security to judge.
    let manifest =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": pod});
    fs::write(root.join("pod.json"), manifest.to_string()).unwrap();
    kubectl(&format!("create --filename {}", root.join("pod.json").display()));

    let server = Server::spawn(container_of(pod, secrets, root));
    assert_eq!(server.address, format!("127.0.0.1:{grpc}"));
    for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
        let probe = &pod["containers"][0][probe]["grpc"];
        let service = probe["service"].as_str().unwrap_or_default().to_owned();
        let mut health = HealthClient::new(channel(&format!("127.0.0.1:{}", probe["port"])));
        let answer = health.check(HealthCheckRequest { service }).await.unwrap();
        assert_eq!(answer.get_ref().status(), health_check_response::ServingStatus::Serving);
    }
    server
}

#[tokio::test]
#[ignore = "needs .ci/cluster"]
async fn the_chart_serves_with_mutual_tls_a_token_and_s3() {
    let (authority, root, endpoint) =
        (Authority::new(), TempDir::new().unwrap(), setting("TEST_S3_ENDPOINT"));
    let (certificate, key) = authority.issue();
    let secrets = json!({
        "tokens": {"tokens": "sesame"},
        "tls": {"tls.crt": certificate, "tls.key": key},
        "clients": {"ca.crt": authority.pem()},
        "s3": Value::from_iter(s3_environment(&endpoint)),
    });
    let values = json!({
        "auth": {"tokenSecret": "tokens", "tlsSecret": "tls", "clientCaSecret": "clients"},
        "cache": {"url": "s3://cache/chart", "credentialsSecret": "s3"},
        "workers": 1,
        "warm": ["cpu"],
        "settings": {"queue": 16, "max-requests": 1_000_000},
    });
    let server = deploy("secured", values, &secrets, root.path()).await;

    let mut options = no_retries();
    (options.ca, options.identity) = (Some(authority.pem()), Some(authority.issue()));
    let anonymous = Client::remote(&server.address, options.clone()).unwrap();
    assert_eq!(refusal(anonymous.list_targets().await), "unauthenticated");
    options.token = Some("sesame".to_owned());
    let client = Client::remote(&server.address, options).unwrap();
    let compiled = compile(&client, request(train_step(), "cpu")).await.unwrap();
    let shown = json_of(with_s3().args(["cache", "--cache=s3://cache/chart", "--json"]));
    assert_eq!(shown["executables"][0]["key"], compiled.key);
}

#[tokio::test]
#[ignore = "needs .ci/cluster"]
async fn the_chart_serves_from_a_folder_by_default() {
    let (values, root) = (json!({"auth": {"insecure": true}, "warm": []}), TempDir::new().unwrap());
    let server = deploy("plain", values, &json!({}), root.path()).await;
    server.compile(scale(2.0)).await.unwrap();
    assert_eq!(
        crate::server::stored(&root.path().join("run/tpubridge/cache"), "executables").len(),
        1
    );
}

#[test]
#[ignore = "needs .ci/cluster"]
fn the_chart_refuses_values_that_are_unsafe_or_mistyped() {
    let cases = [
        (json!({}), "auth.tokenSecret"),
        (json!({"auth": {"clientCaSecret": "clients"}}), "auth.tlsSecret"),
        (json!({"auth": {"insecure": true}, "wrokers": 2}), "wrokers"),
        (json!({"auth": {"insecure": true}, "settings": {"qeue": 2}}), "qeue"),
        (json!({"auth": {"insecure": true}, "cache": {"url": "ftp://cache"}}), "url"),
    ];
    for (values, reason) in cases {
        let output = install("default", &values).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(reason), "{values}: {message}");
    }
}
