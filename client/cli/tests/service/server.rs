//! A server process for one test, and ways to watch and disturb it.

use std::{
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::task::JoinHandle;
use tonic::transport::Channel;
use tpubridge_client::{Client, Diagnostics, Options, v1};
use tpubridge_grpc::bridge_service_client::BridgeServiceClient;

pub const BINARY: &str = env!("CARGO_BIN_EXE_tpubridge");
/// Only a test that is failing waits this long. It allows for a first download of a plugin.
const PATIENCE: Duration = Duration::from_secs(300);

/// `program`, without the settings and credentials of whoever runs the tests.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if ["TPUBRIDGE_", "AWS_", "GOOGLE_", "OTEL_"].iter().any(|start| text.starts_with(start)) {
            command.env_remove(&name);
        }
    }
    command
}

/// Makes `command` serve on free ports. `flags` are separated by spaces.
pub fn serving(mut command: Command, cache: impl AsRef<OsStr>, flags: &str) -> Command {
    command.args(["serve", "--listen=127.0.0.1:0", "--metrics=127.0.0.1:0", "--cache"]).arg(cache);
    command.args(flags.split_whitespace());
    command
}

/// The variables that reach an S3 on loopback. With static credentials the store never looks for a
/// cloud's metadata server, and the last variable would keep it on loopback if it did.
pub fn s3_environment(endpoint: &str) -> [(&str, &str); 5] {
    assert!(endpoint.starts_with("http://127.0.0.1:"));
    [
        ("AWS_ENDPOINT", endpoint),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_ACCESS_KEY_ID", "test-key"),
        ("AWS_SECRET_ACCESS_KEY", "test-secret"),
        ("AWS_METADATA_ENDPOINT", endpoint),
    ]
}

pub struct Server {
    process: Child,
    pub address: String,
    pub metrics: String,
    log: Arc<Mutex<String>>,
    /// The server's temporary folder.
    pub scratch: TempDir,
}

impl Server {
    /// A server with a cache of its own.
    pub fn start(flags: &str) -> Server {
        let scratch = TempDir::new().unwrap();
        Server::launch(serving(isolated(BINARY), scratch.path().join("cache"), flags), scratch)
    }

    /// As [`start`](Server::start), with the stand-in for libtpu.
    pub fn with_tpus(flags: &str) -> Server {
        let scratch = TempDir::new().unwrap();
        let mut command = serving(isolated(BINARY), scratch.path().join("cache"), flags);
        command.arg("--plugin").arg(&*crate::stand_in::STAND_IN);
        Server::launch(command, scratch)
    }

    pub fn on(cache: impl AsRef<OsStr>, flags: &str) -> Server {
        Server::spawn(serving(isolated(BINARY), cache, flags))
    }

    pub fn spawn(command: Command) -> Server {
        Server::launch(command, TempDir::new().unwrap())
    }

    fn launch(mut command: Command, scratch: TempDir) -> Server {
        let mut process =
            command.env("TMPDIR", scratch.path()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines =
            BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut log = String::new();
        let listening = lines.find_map(|line| {
            log += &format!("{line}\n");
            serde_json::from_str::<Value>(&line).ok().filter(|line| line["message"] == "listening")
        });
        let listening = listening.unwrap_or_else(|| panic!("the server did not start:\n{log}"));
        let [address, metrics] =
            ["address", "metrics"].map(|field| listening[field].as_str().unwrap().to_owned());
        let log = Arc::new(Mutex::new(log));
        let shared = log.clone();
        thread::spawn(move || {
            lines.for_each(|line| *shared.lock().unwrap() += &format!("{line}\n"))
        });
        Server { process, address, metrics, log, scratch }
    }

    /// A client that does not retry, so that a test sees every failure.
    pub fn client(&self) -> Client {
        Client::remote(&self.address, no_retries()).unwrap()
    }

    pub fn stub(&self) -> BridgeServiceClient<Channel> {
        BridgeServiceClient::new(channel(&self.address))
    }

    pub async fn compile(
        &self,
        request: v1::CompileRequest,
    ) -> Result<v1::Executable, Diagnostics> {
        compile(&self.client(), request).await
    }

    /// Whether `request`, which must succeed, compiled nothing.
    pub async fn hits(&self, request: v1::CompileRequest) -> bool {
        self.compile(request).await.unwrap().cache_hit
    }

    /// Starts a compile, and returns once it has reached `stage`.
    pub async fn begin(&self, request: v1::CompileRequest, stage: v1::Stage) -> Pending {
        let (client, (sender, mut stages)) =
            (self.client(), tokio::sync::mpsc::unbounded_channel());
        let pending = tokio::spawn(async move {
            let report = |progress: v1::Progress| _ = sender.send(progress.stage());
            client.compile(request, report).await.map(executable_of)
        });
        while let Some(reached) = tokio::time::timeout(PATIENCE, stages.recv()).await.unwrap() {
            if reached == stage {
                return pending;
            }
        }
        panic!("the call ended before {stage:?}: {:?}", pending.await.unwrap().err())
    }

    /// The sum of the series whose name and labels start with `tpubridge_` and then `series`.
    pub fn metric(&self, series: &str) -> f64 {
        let (mut socket, mut page) = (TcpStream::connect(&self.metrics).unwrap(), String::new());
        socket
            .write_all(b"GET /metrics HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n")
            .unwrap();
        socket.read_to_string(&mut page).unwrap();
        let lines = page.lines().filter(|line| line.starts_with(&format!("tpubridge_{series}")));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// How many jobs its workers have finished: `lower` or `compile`.
    pub fn finished(&self, stage: &str) -> usize {
        self.metric(&format!("stage_seconds_count{{stage=\"{stage}\"}}")) as usize
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    pub fn process(&self) -> Process {
        Process(Pid::from_child(&self.process))
    }

    pub async fn exit_status(&mut self) -> ExitStatus {
        eventually("the server exits", || self.process.try_wait().unwrap().is_some()).await;
        self.process.wait().unwrap()
    }

    pub fn workers(&self) -> Vec<Process> {
        let numbers = fs::read_dir("/proc").unwrap().flatten();
        let all =
            numbers.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        let ours = |child: &Process| child.status("PPid") == Some(self.process.id().to_string());
        all.map(Process).filter(|child| ours(child) && child.is_alive()).collect()
    }

    /// The workers that compile for the CPU.
    pub fn compilers(&self) -> Vec<Process> {
        self.workers()
            .into_iter()
            .filter(|worker| worker.read("cmdline").contains("\0cpu\0"))
            .collect()
    }

    /// Pauses the workers that `--warm cpu` started, so that a compile begins and does not end.
    pub fn pause_compilers(&self) -> Paused {
        let paused = Paused(self.compilers());
        assert!(!paused.0.is_empty());
        paused.0.iter().for_each(|worker| worker.signal(Signal::STOP));
        paused
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
        if thread::panicking() {
            let log = self.log();
            eprintln!("{}", &log[log.floor_char_boundary(log.len().saturating_sub(4000))..]);
        }
    }
}

pub type Pending = JoinHandle<Result<v1::Executable, Diagnostics>>;

/// A server that a test started, or one of its workers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Process(Pid);

impl Process {
    pub fn signal(self, signal: Signal) {
        kill_process(self.0, signal).unwrap();
    }

    pub fn is_alive(self) -> bool {
        self.status("State").is_some_and(|state| !state.starts_with(['Z', 'X']))
    }

    /// A figure of its memory, such as `VmRSS`, in MiB.
    pub fn mebibytes(self, figure: &str) -> f64 {
        self.status(figure).unwrap().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
    }

    pub fn file(self, name: &str) -> PathBuf {
        Path::new("/proc").join(self.0.as_raw_nonzero().to_string()).join(name)
    }

    pub fn read(self, name: &str) -> String {
        fs::read_to_string(self.file(name)).unwrap_or_default()
    }

    fn status(self, field: &str) -> Option<String> {
        let status = self.read("status");
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.map(|value| value.trim().to_owned())
    }
}

/// Workers that go on when this is dropped.
pub struct Paused(pub Vec<Process>);

impl Drop for Paused {
    fn drop(&mut self) {
        self.0.iter().for_each(|worker| _ = kill_process(worker.0, Signal::CONT));
    }
}

pub fn no_retries() -> Options {
    let mut options = Options::default();
    (options.retry_for, options.timeout) = (Duration::ZERO, Some(PATIENCE));
    options
}

pub fn channel(address: &str) -> Channel {
    Channel::from_shared(format!("http://{address}")).unwrap().connect_lazy()
}

pub async fn compile(
    client: &Client,
    request: v1::CompileRequest,
) -> Result<v1::Executable, Diagnostics> {
    client.compile(request, drop).await.map(executable_of)
}

/// The only executable in `response`, checked against the digest that its worker took.
fn executable_of(mut response: v1::CompileResponse) -> v1::Executable {
    let executable = response.compilations.remove(0).executables.remove(0);
    assert!(!executable.content.is_empty());
    assert_eq!(hex::encode(Sha256::digest(&executable.content)), executable.sha256);
    executable
}

/// The code of the first diagnostic of a call that must have failed.
#[track_caller]
pub fn refusal<T>(result: Result<T, Diagnostics>) -> String {
    result.err().expect("the call should fail").0[0].code.clone()
}

pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Runs a command that must succeed, and reads its output as JSON.
#[track_caller]
pub fn json_of(command: &mut Command) -> Value {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// The files of one kind in a cache folder: `executables`, `programs` or `leases`.
pub fn stored(cache: &Path, kind: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(cache.join("v1").join(kind)).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}
