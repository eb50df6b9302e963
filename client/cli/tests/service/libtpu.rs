//! What only the real TPU compiler can show.

use tpubridge_proto::v1;

use crate::{
    graphs::{request, train_step},
    server::Server,
};

#[tokio::test]
#[ignore = "needs libtpu: run .ci/libtpu"]
async fn one_server_holds_two_builds_of_libtpu() {
    let server = Server::start("--libtpu 0.0.55,0.0.42.1 --workers 1");
    let with = async |version: &str| {
        let options = v1::CompileOptions { libtpu_version: version.into(), ..Default::default() };
        let request =
            v1::CompileRequest { options: Some(options), ..request(train_step(), "v5e-4") };
        let executable = server.compile(request).await.unwrap();
        (executable.compiler.unwrap().build, executable.cache_hit)
    };
    let ((newer, _), (older, hit)) = (with("").await, with("0.0.42.1").await);
    assert!(newer != older && !hit);
    assert_eq!([with("0.0.55").await, with("0.0.42.1").await], [(newer, true), (older, true)]);
}
