//! Who may call, and what a call may ask for.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tpubridge_client::{Client, Diagnostics};
use tpubridge_proto::v1;

use crate::{
    graphs::{example, product, request, scale},
    server::{
        BINARY, Server, channel, compile, eventually, isolated, json_of, no_retries, refusal,
        serving,
    },
};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Authority {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        Authority(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for loopback, and its key.
    pub fn issue(&self) -> (String, String) {
        let (params, key) = (CertificateParams::new(["127.0.0.1".to_owned()]), KeyPair::generate());
        let key = key.unwrap();
        (params.unwrap().signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }
}

/// A server that runs in a folder of `files`.
fn server_with(files: &[(&str, &str)], flags: &str) -> (Server, TempDir) {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let mut command = serving(isolated(BINARY), "cache", flags);
    command.current_dir(&folder).env("AWS_SECRET_ACCESS_KEY", "store-secret");
    (Server::spawn(command), folder)
}

#[tokio::test]
async fn a_missing_or_wrong_token_is_refused_and_none_is_logged() {
    let tokens = [("tokens", "\u{feff}first-secret\r\n\r\n second-secret \n")];
    let (server, folder) = server_with(&tokens, "--token-file tokens --log-level trace");
    let with = async |token: Option<&str>| {
        let mut options = no_retries();
        options.token = token.map(String::from);
        compile(&Client::remote(&server.address, options).unwrap(), scale(2.0)).await
    };
    for token in [None, Some(""), Some("first-secre"), Some("wrong-secret")] {
        assert_eq!(refusal(with(token).await), "unauthenticated");
    }
    assert_eq!(server.stub().compile(scale(2.0)).await.unwrap_err().code(), Code::Unauthenticated);
    assert_eq!(server.workers(), []);
    HealthClient::new(channel(&server.address)).check(HealthCheckRequest::default()).await.unwrap();

    with(Some("second-secret")).await.unwrap();
    let flags = ["targets", "--server", &server.address, "--token-file=tokens", "--json"];
    json_of(isolated(BINARY).current_dir(&folder).args(flags));
    eventually("all seven calls are logged", || server.log().matches("finished").count() == 7)
        .await;
    assert!(!server.log().contains("secre"));
    assert!(server.workers().iter().all(|worker| !worker.read("environ").contains("secret")));
}

#[tokio::test]
async fn a_missing_or_wrong_certificate_is_refused() {
    let (ours, theirs) = (Authority::new(), Authority::new());
    let (ca, (certificate, key)) = (ours.pem(), ours.issue());
    let files = [("ca", ca.as_str()), ("cert", &certificate), ("key", &key)];
    let (tls, _folder) = server_with(&files, "--tls-cert cert --tls-key key");
    let (mutual, folder) = server_with(&files, "--tls-cert cert --tls-key key --tls-client-ca ca");
    let call = async |server: &Server, trusted: Option<&Authority>, issuer: Option<&Authority>| {
        let mut options = no_retries();
        (options.ca, options.identity) =
            (trusted.map(Authority::pem), issuer.map(Authority::issue));
        Ok::<_, Diagnostics>(
            Client::remote(&server.address, options)?.list_targets().await?.targets,
        )
    };
    call(&tls, Some(&ours), None).await.unwrap();
    assert_eq!(refusal(call(&tls, None, None).await), "unavailable", "no TLS");
    assert_eq!(refusal(call(&tls, Some(&theirs), None).await), "unavailable");

    assert_eq!(refusal(call(&mutual, Some(&ours), None).await), "unavailable");
    assert_eq!(refusal(call(&mutual, Some(&ours), Some(&theirs)).await), "unavailable");
    assert_eq!(mutual.metric("requests_total"), 0.0);
    call(&mutual, Some(&ours), Some(&ours)).await.unwrap();
    let flags = ["--tls-ca=ca", "--tls-cert=cert", "--tls-key=key", "--server", &mutual.address];
    json_of(isolated(BINARY).current_dir(&folder).args(["targets", "--json"]).args(flags));
}

#[test]
fn a_server_that_would_be_open_or_broken_does_not_start() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("blank"), "\n").unwrap();
    // No case can get as far as listening: the unknown target would stop it first.
    let cases = [
        ("--listen 0.0.0.0:0", "--insecure"),
        ("--listen 0.0.0.0:0 --tls-cert blank --tls-key blank", "--insecure"),
        ("--listen 0.0.0.0:0 --insecure", "unknown target"),
        ("--listen 0.0.0.0:0 --token-file blank", "one token on each line"),
        ("--tls-cert blank --tls-key blank", "in PEM"),
        ("--max-request-size 3GiB", "--max-in-flight"),
    ];
    for (flags, reason) in cases {
        let mut command = isolated(BINARY);
        command.current_dir(&folder).args(["serve", "--cache=cache", "--warm=nonsense"]);
        let output = command.args(flags.split(' ')).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains(reason), "{flags}: {message}");
    }
}

#[tokio::test]
async fn a_request_can_name_no_path_and_no_plugin() {
    let server = Server::start("--allow-flag xla_cpu_use_acl");
    let dump = server.scratch.path().join("dump");
    let with_flag = |name: &str, value: &str| {
        let flags = [(name.to_owned(), value.to_owned())].into();
        let options = Some(v1::CompileOptions { flags, ..Default::default() });
        server.compile(v1::CompileRequest { options, ..scale(2.0) })
    };
    for name in ["xla_dump_to", "xla_cpu_enable_fast_math"] {
        assert_eq!(refusal(with_flag(name, dump.to_str().unwrap()).await), "bad-request");
    }
    assert_eq!(refusal(with_flag("xla_dump_hlo_as_text", "true").await), "bad-request");
    with_flag("xla_cpu_use_acl", "false").await.unwrap();
    assert!(!dump.exists());

    for version in ["0.0.1", "../xla-cpu-pjrt-0.0.1"] {
        let options = v1::CompileOptions { libtpu_version: version.into(), ..Default::default() };
        let mut unoffered = request(product("", &[2.0]), "v5e-1");
        unoffered.options = Some(options);
        let refused = server.compile(unoffered).await.unwrap_err();
        assert!(refused.0[0].message.contains("does not offer"), "{refused}");
    }

    let name = example("train_step.pb").display().to_string();
    let by_name = v1::Program {
        model: Some(v1::File { name, ..Default::default() }),
        ..crate::graphs::train_step()
    };
    assert_eq!(refusal(server.compile(request(by_name, "cpu")).await), "bad-file");
}
