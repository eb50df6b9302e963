//! What the service and a worker say to each other, over the socket that is the worker's standard
//! input. Both are the same binary, so these messages are free to change.
//!
//! Each is an 8-byte big-endian length and then protobuf. A worker answers one [`Job`] at a time
//! with one [`Outcome`], and exits as soon as the socket closes.

use prost::{Message, Oneof};
use tpubridge_proto::v1;

/// How the name of a worker's private temporary folder starts.
pub const SCRATCH_PREFIX: &str = "tpubridge-worker-";

#[derive(Clone, PartialEq, Message)]
pub struct Job {
    #[prost(oneof = "Task", tags = "1, 2")]
    pub task: Option<Task>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Task {
    #[prost(message, boxed, tag = "1")]
    Lower(Box<v1::Program>),
    #[prost(message, boxed, tag = "2")]
    Compile(Box<CompileTask>),
}

#[derive(Clone, PartialEq, Message)]
pub struct CompileTask {
    #[prost(string, tag = "1")]
    pub target: String,
    #[prost(message, required, tag = "2")]
    pub cluster: v1::Cluster,
    #[prost(message, required, tag = "3")]
    pub options: v1::CompileOptions,
}

/// The result of a job: the field that matches its task, or `diagnostics`.
#[derive(Clone, PartialEq, Message)]
pub struct Outcome {
    #[prost(message, required, tag = "1")]
    pub lowered: Lowered,
    #[prost(message, required, tag = "2")]
    pub executable: v1::Executable,
    #[prost(message, optional, tag = "3")]
    pub diagnostics: Option<v1::Diagnostics>,
}

/// A lowered program. It is also stored, but only under keys that include the bridge's build.
#[derive(Clone, PartialEq, Message)]
pub struct Lowered {
    #[prost(message, required, tag = "1")]
    pub program: v1::LoweredProgram,
    /// For each cluster, a digest of all that compiling depends on. Names are no part of it.
    #[prost(string, repeated, tag = "2")]
    pub fingerprints: Vec<String>,
}

/// `message` as it goes on the socket.
pub fn frame(message: &impl Message) -> Vec<u8> {
    let length = message.encoded_len();
    let mut frame = Vec::with_capacity(8 + length);
    frame.extend((length as u64).to_be_bytes());
    message.encode_raw(&mut frame);
    frame
}
