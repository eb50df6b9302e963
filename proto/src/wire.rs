//! Serializing without a copy of what is large: executables, HLO and constants.

use std::mem::take;

use prost::Message;
use prost::bytes::Bytes;
use prost::encoding::{WireType, encode_key, encode_varint};

use crate::v1;

/// Writes what comes before a field's content of `length` bytes.
pub fn field_header(field: u32, length: usize, out: &mut Vec<u8>) {
    encode_key(field, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

/// A serialized message, as buffers to be read one after another.
#[derive(Default)]
pub struct Pieces(Vec<Bytes>);

impl Pieces {
    pub fn of(message: &impl Message) -> Self {
        Pieces(vec![message.encode_to_vec().into()])
    }

    /// Borrows the clusters' HLO.
    pub fn of_program(mut program: v1::LoweredProgram) -> Self {
        let clusters = take(&mut program.clusters).into_iter().map(|mut cluster| {
            let hlo = take(&mut cluster.hlo);
            Pieces::of(&cluster).with(6, [Pieces(vec![hlo])])
        });
        Pieces::of(&program).with(1, clusters)
    }

    /// Borrows the content.
    pub fn of_executable(mut executable: v1::Executable) -> Self {
        let content = take(&mut executable.content);
        Pieces::of(&executable).with(1, [Pieces(vec![content])])
    }

    /// Appends `values` as the field numbered `field`. Protobuf takes fields in any order.
    pub fn with(mut self, field: u32, values: impl IntoIterator<Item = Pieces>) -> Self {
        for value in values {
            let mut header = Vec::new();
            field_header(field, value.encoded_len(), &mut header);
            self.0.push(header.into());
            self.0.extend(value.0);
        }
        self
    }

    pub fn encoded_len(&self) -> usize {
        self.0.iter().map(Bytes::len).sum()
    }

    pub fn buffers(&self) -> &[Bytes] {
        &self.0
    }
}
