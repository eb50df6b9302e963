//! Messages of any size, as the chunks that `Stream` carries.

use std::mem::take;

use bytes::Bytes;
use prost::Message;
use tpubridge_diagnostic::{Result, ensure, error};
use tpubridge_proto::field_header;
use tpubridge_proto::v1::{self, reply::Response};

const CHUNK_BYTES: usize = 1 << 20;

/// Serializes `message` and cuts it into chunks.
pub fn split(message: &impl Message) -> Vec<v1::Chunk> {
    Pieces::of(message).into_chunks()
}

/// As [`split`], but the chunks borrow executables and HLO. When a thousand machines ask for one
/// executable at once, the server holds it once.
pub fn split_reply(reply: v1::Reply) -> Vec<v1::Chunk> {
    if reply.encoded_len() <= CHUNK_BYTES / 16 {
        return split(&reply);
    }
    let (field, response) = match reply.response {
        Some(Response::Compile(mut response)) => {
            let compilations = take(&mut response.compilations);
            (1, Pieces::of(&response).with(1, compilations.into_iter().map(compilation)))
        }
        Some(Response::Lower(mut response)) => {
            let lowered = response.program.take();
            (2, Pieces::of(&response).with(1, lowered.map(program)))
        }
        Some(Response::FetchExecutable(mut response)) => {
            let found = response.executable.take();
            (5, Pieces::of(&response).with(1, found.map(executable)))
        }
        _ => return split(&reply),
    };
    Pieces(Vec::new()).with(field, [response]).into_chunks()
}

fn compilation(mut compilation: v1::Compilation) -> Pieces {
    let (lowered, executables) = (compilation.program.take(), take(&mut compilation.executables));
    Pieces::of(&compilation)
        .with(3, lowered.map(program))
        .with(4, executables.into_iter().map(executable))
}

fn program(mut program: v1::LoweredProgram) -> Pieces {
    let clusters = take(&mut program.clusters).into_iter().map(|mut cluster| {
        let hlo = take(&mut cluster.hlo);
        Pieces::of(&cluster).with(6, [Pieces(vec![hlo])])
    });
    Pieces::of(&program).with(1, clusters)
}

fn executable(mut executable: v1::Executable) -> Pieces {
    let content = take(&mut executable.content);
    Pieces::of(&executable).with(1, [Pieces(vec![content])])
}

/// A serialized message, as buffers to be read one after another.
struct Pieces(Vec<Bytes>);

impl Pieces {
    fn of(message: &impl Message) -> Self {
        Pieces(vec![message.encode_to_vec().into()])
    }

    fn len(&self) -> usize {
        self.0.iter().map(Bytes::len).sum()
    }

    /// Appends `values` as the field numbered `field`. Protobuf takes fields in any order.
    fn with(mut self, field: u32, values: impl IntoIterator<Item = Pieces>) -> Self {
        for value in values {
            let mut header = Vec::new();
            field_header(field, value.len(), &mut header);
            self.0.push(header.into());
            self.0.extend(value.0);
        }
        self
    }

    fn into_chunks(self) -> Vec<v1::Chunk> {
        let total_bytes = self.len() as u64;
        let parts = self
            .0
            .iter()
            .flat_map(|piece| piece.chunks(CHUNK_BYTES).map(|part| piece.slice_ref(part)));
        parts.map(|data| v1::Chunk { total_bytes, data }).collect()
    }
}

/// Joins chunks into the serialized message that they were cut from.
#[derive(Default)]
pub struct Assembler {
    total: Option<usize>,
    received: Vec<u8>,
}

impl Assembler {
    /// Returns the message once its last chunk has come.
    pub fn push(&mut self, chunk: &v1::Chunk) -> Result<Option<Bytes>> {
        let total = *self.total.get_or_insert(chunk.total_bytes as usize);
        let missing = total - self.received.len();
        ensure!(
            chunk.data.len() <= missing,
            BadRequest,
            "the chunks hold more than the {total} bytes that the first one announced"
        );
        self.received
            .try_reserve_exact(missing)
            .map_err(|_| error!(LimitExceeded, "there is no memory for {total} bytes"))?;
        self.received.extend_from_slice(&chunk.data);
        Ok((self.received.len() == total).then(|| take(&mut self.received).into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_replies_arrive_whole_and_borrow_their_bulk() {
        let bulk = Bytes::from_iter((0..CHUNK_BYTES * 5 / 2).map(|index| (index % 251) as u8));
        let cluster =
            |name: &str| v1::Cluster { name: name.into(), hlo: bulk.clone(), ..Default::default() };
        let program = Some(v1::LoweredProgram {
            clusters: vec![cluster("a"), cluster("b")],
            ..Default::default()
        });
        let executable =
            v1::Executable { content: bulk.clone(), key: "k".into(), ..Default::default() };
        let compilation = v1::Compilation {
            bucket: 3,
            program: program.clone(),
            executables: vec![executable.clone(), v1::Executable::default()],
            ..Default::default()
        };
        let responses = [
            Response::Compile(v1::CompileResponse {
                compilations: vec![compilation, v1::Compilation::default()],
                bridge_version: "1".into(),
            }),
            Response::Lower(v1::LowerResponse { program, ..Default::default() }),
            Response::FetchExecutable(v1::FetchExecutableResponse { executable: Some(executable) }),
        ];
        for response in responses {
            let reply = v1::Reply { response: Some(response) };
            let chunks = split_reply(reply.clone());
            assert!(chunks.iter().any(|chunk| chunk.data.as_ptr() == bulk.as_ptr()));
            let mut assembler = Assembler::default();
            let joined = chunks.iter().find_map(|chunk| assembler.push(chunk).unwrap());
            assert!(v1::Reply::decode(joined.unwrap()).unwrap() == reply);
        }
    }

    #[test]
    fn more_bytes_than_announced_are_refused() {
        let chunk = v1::Chunk { total_bytes: 5, data: Bytes::from_static(b"abc") };
        let mut assembler = Assembler::default();
        assert_eq!(assembler.push(&chunk), Ok(None));
        assert!(assembler.push(&chunk).unwrap_err().message.contains("more than the 5 bytes"));
    }
}
