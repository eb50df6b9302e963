//! Each call does what `service.proto` says.

use prost::Message;
use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_check_response, health_client::HealthClient};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};
use tpubridge_grpc::status;
use tpubridge_proto::{
    v1::{self, Stage},
    xla,
};

use crate::{
    graphs::{binary, feed, product, request, scale, train_step},
    server::{Server, channel, refusal},
};

#[tokio::test]
async fn the_example_compiles_with_progress_and_metadata() {
    let server = Server::with_tpus("");
    let mut stages = Vec::new();
    let on_progress = |progress: v1::Progress| stages.push(progress.stage());
    let response = server.client().compile(request(train_step(), "v5e-4"), on_progress).await;
    stages.retain(|&stage| stage != Stage::Queued);
    let [compilation] = &response.unwrap().compilations[..] else { panic!() };
    assert_eq!(stages, [Stage::Lowering, Stage::Compiling, Stage::Compiled]);
    assert_eq!(compilation.target.as_ref().unwrap().name, "v5e:2x2");

    let cluster = &compilation.program.as_ref().unwrap().clusters[0];
    assert_eq!(cluster.num_replicas, 4);
    assert_eq!(cluster.args.iter().filter(|argument| argument.updated).count(), 3);
    let executable = &compilation.executables[0];
    assert!(!executable.cache_hit && !executable.content.is_empty());
    assert!(executable.memory.as_ref().unwrap().argument_bytes > 0);
    assert!(executable.cost.as_ref().unwrap().flops() > 0.0);
    assert_eq!(executable.compiler.as_ref().unwrap().platform, "tpu");
}

#[tokio::test]
async fn the_unary_calls_answer_as_the_stream_does() {
    let server = Server::start("");
    let (client, mut stub) = (server.client(), server.stub());
    let compiled = stub.compile(scale(2.0)).await.unwrap().into_inner().compilations.remove(0);
    let key = compiled.executables[0].key.clone();
    assert_eq!(server.compile(scale(2.0)).await.unwrap().content, compiled.executables[0].content);

    let fetched = stub.fetch_executable(v1::FetchExecutableRequest { key: key.clone() }).await;
    let fetched = fetched.unwrap().into_inner().executable.unwrap();
    assert_eq!(fetched.content, compiled.executables[0].content);
    assert_eq!(client.fetch_executable(&key).await.unwrap(), fetched);

    let lower = v1::LowerRequest { program: scale(2.0).program, no_cache: true };
    let lowered = stub.lower(lower.clone()).await.unwrap().into_inner().program;
    assert_eq!(lowered, compiled.program);
    assert_eq!(client.lower(lower).await.unwrap().program, lowered);
    let hlo = xla::HloModuleProto::decode(lowered.unwrap().clusters.remove(0).hlo).unwrap();
    assert!(hlo.computations[0].instructions.iter().any(|each| each.opcode == "multiply"));

    let listed = stub.list_targets(v1::ListTargetsRequest {}).await.unwrap().into_inner();
    assert!(listed.targets.iter().any(|target| target.name == "v5e:2x4" && target.devices == 8));
    assert_eq!(client.list_targets().await.unwrap(), listed);
}

#[tokio::test]
async fn a_refusal_has_the_right_status_and_its_diagnostics() {
    let server = Server::start("");
    let unknown_fetch = v1::Program { fetches: vec!["z".to_owned()], ..product("", &[1.0]) };
    let cases = [
        (v1::CompileRequest::default(), Code::InvalidArgument, "bad-request"),
        (request(unknown_fetch, "cpu"), Code::InvalidArgument, "unknown-name"),
        (request(product("", &[1.0]), "v99:2x2"), Code::InvalidArgument, "unknown-name"),
        (request(binary("NoSuchOp", "", vec![0; 4]), "cpu"), Code::Unimplemented, "unsupported-op"),
        (request(train_step(), "v5e:1x1"), Code::FailedPrecondition, "target-mismatch"),
    ];
    for (request, code, name) in cases {
        let status = server.stub().compile(request.clone()).await.unwrap_err();
        let diagnostics = status::decode(&status);
        assert_eq!((status.code(), diagnostics.0[0].code.as_str()), (code, name));
        assert_eq!(server.compile(request).await.unwrap_err(), diagnostics);
    }
    let absent = v1::FetchExecutableRequest { key: "0".repeat(64) };
    assert_eq!(server.stub().fetch_executable(absent).await.unwrap_err().code(), Code::NotFound);
    assert_eq!(refusal(server.client().fetch_executable("../leases").await), "bad-request");
}

#[tokio::test]
async fn check_lists_every_problem_and_loads_no_plugin() {
    let server = Server::start("");
    let check = async |program, targets: &[&str]| {
        let targets = targets.iter().map(|&target| target.to_owned()).collect();
        let request = v1::CheckRequest { program: Some(program), targets, no_cache: false };
        let found = server.client().check(request).await.unwrap().diagnostics;
        found.into_iter().map(|diagnostic| diagnostic.code).collect::<Vec<_>>()
    };
    assert_eq!(check(train_step(), &["v5e-8"]).await, [""; 0]);
    assert_eq!(check(train_step(), &["v5e-1", "v9"]).await, ["target-mismatch", "unknown-name"]);
    let unsupported = binary("NoSuchOp", "", vec![0; 4]);
    assert_eq!(check(unsupported, &["v9"]).await, ["unsupported-op", "unknown-name"]);
    assert!(server.workers().iter().all(|worker| worker.read("cmdline").ends_with("worker\0")));
}

#[tokio::test]
async fn buckets_and_targets_come_back_in_order_and_can_fail_alone() {
    let server = Server::with_tpus("--workers 2 --queue 1");
    let bucket = |shape: &[i64]| v1::Bucket { feeds: vec![feed("x", shape)] };
    let mut many = v1::CompileRequest {
        targets: vec!["cpu".to_owned(), "v5e-1".to_owned()],
        buckets: vec![bucket(&[4, 2]), bucket(&[3]), bucket(&[8, 2])],
        keep_going: true,
        ..request(product("", &[2.0, 3.0]), "")
    };
    let compilations = server.client().compile(many.clone(), drop).await.unwrap().compilations;
    let outline = |each: &v1::Compilation| {
        let shape = each.program.as_ref().map(|program| &program.clusters[0].results[0].r#type);
        let shape = shape.and_then(|tensor| Some(tensor.as_ref()?.shape.clone()));
        let (target, problems) = (&each.target.as_ref().unwrap().name, each.diagnostics.len());
        format!("{target} {} {shape:?} {} {problems}", each.bucket, each.executables.len())
    };
    let expected = [
        "cpu 0 Some([4, 2]) 1 0",
        "cpu 1 None 0 1",
        "cpu 2 Some([8, 2]) 1 0",
        "v5e:1x1 0 Some([4, 2]) 1 0",
        "v5e:1x1 1 None 0 1",
        "v5e:1x1 2 Some([8, 2]) 1 0",
    ];
    assert_eq!(compilations.iter().map(outline).collect::<Vec<_>>(), expected);
    assert_eq!((server.finished("lower"), server.finished("compile")), (3, 4));

    many.keep_going = false;
    assert_eq!(refusal(server.client().compile(many, drop).await), "invalid-node");
}

#[tokio::test]
async fn the_buckets_of_one_request_compile_at_once() {
    let server = Server::start("--warm cpu --workers 2");
    let paused = server.pause_compilers();
    let buckets = [2, 3].map(|size| v1::Bucket { feeds: vec![feed("x", &[size])] }).into();
    let pending =
        server.begin(v1::CompileRequest { buckets, ..scale(2.0) }, Stage::Compiling).await;
    let busy = || server.metric("busy_workers{pool=\"compile\"}") == 2.0;
    crate::server::eventually("both workers are busy", busy).await;
    drop(paused);
    pending.await.unwrap().unwrap();
}

#[tokio::test]
async fn health_and_reflection_describe_the_service() {
    let server = Server::start("");
    for address in [&server.address, &server.metrics] {
        let request = HealthCheckRequest { service: "tpubridge.v1.BridgeService".to_owned() };
        let health = HealthClient::new(channel(address)).check(request).await.unwrap();
        assert_eq!(health.get_ref().status(), health_check_response::ServingStatus::Serving);
    }
    // The second is how grpcurl reads the details of a status.
    for symbol in ["tpubridge.v1.BridgeService", "google.rpc.RetryInfo"] {
        let message_request = Some(MessageRequest::FileContainingSymbol(symbol.to_owned()));
        let ask =
            tokio_stream::once(ServerReflectionRequest { message_request, host: String::new() });
        let mut reflection = ServerReflectionClient::new(channel(&server.address));
        let answer =
            reflection.server_reflection_info(ask).await.unwrap().into_inner().message().await;
        let answer = answer.unwrap().unwrap().message_response;
        assert!(matches!(answer, Some(MessageResponse::FileDescriptorResponse(_))));
    }
}
