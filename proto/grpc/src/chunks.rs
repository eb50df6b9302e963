//! Messages of any size, as the chunks that `Stream` carries.

use std::mem::take;

use bytes::Bytes;
use prost::Message;
use tpubridge_diagnostic::{Result, ensure, error};
use tpubridge_proto::v1::{self, reply::Response};
use tpubridge_proto::wire::Pieces;

const CHUNK_BYTES: usize = 1 << 20;

/// Serializes `message` and cuts it into chunks.
pub fn split(message: &impl Message) -> Vec<v1::Chunk> {
    cut(Pieces::of(message))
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
            (2, Pieces::of(&response).with(1, lowered.map(Pieces::of_program)))
        }
        Some(Response::FetchExecutable(mut response)) => {
            let found = response.executable.take();
            (5, Pieces::of(&response).with(1, found.map(Pieces::of_executable)))
        }
        _ => return split(&reply),
    };
    cut(Pieces::default().with(field, [response]))
}

fn compilation(mut compilation: v1::Compilation) -> Pieces {
    let (lowered, executables) = (compilation.program.take(), take(&mut compilation.executables));
    Pieces::of(&compilation)
        .with(3, lowered.map(Pieces::of_program))
        .with(4, executables.into_iter().map(Pieces::of_executable))
}

fn cut(message: Pieces) -> Vec<v1::Chunk> {
    let total_bytes = message.encoded_len() as u64;
    let parts = (message.buffers().iter())
        .flat_map(|piece| piece.chunks(CHUNK_BYTES).map(|part| piece.slice_ref(part)));
    parts.map(|data| v1::Chunk { total_bytes, data }).collect()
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
