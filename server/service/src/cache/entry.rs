//! How entries are named and laid out: `tpubridge`, a version byte, a SHA-256, then the payload.

use std::fmt;

use bytes::Bytes;
use prost::Message;
use sha2::{Digest, Sha256};
use tpubridge_proto::v1;

const MAGIC: &[u8] = b"tpubridge\x01";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A lowered program, under the digest of its request.
    Program,
    /// An executable, under the digest of its HLO and all else that it depends on.
    Executable,
}

impl Kind {
    pub const ALL: [Kind; 2] = [Kind::Executable, Kind::Program];

    /// Also the name of its folder in the store.
    pub fn name(self) -> &'static str {
        match self {
            Kind::Program => "programs",
            Kind::Executable => "executables",
        }
    }
}

/// A SHA-256 digest. It displays in hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key([u8; 32]);

impl Key {
    /// The digest of `parts`. Each counts with its length, so no two lists run together alike.
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Key {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        Key(hasher.finalize().into())
    }

    /// The key of this program in `bucket`, with no second pass over the model.
    pub(crate) fn with(self, bucket: &v1::Bucket) -> Key {
        if bucket.feeds.is_empty() { self } else { Key::of([&self.0[..], &bucket.encode_to_vec()]) }
    }

    /// The key of the same program, lowered for `platform`.
    pub(crate) fn on(self, platform: Option<&str>) -> Key {
        platform.map_or(self, |name| Key::of([&self.0[..], b"platform", name.as_bytes()]))
    }

    pub fn parse(text: &str) -> Option<Key> {
        hex::decode(text).ok()?.try_into().ok().map(Key)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// The entry for `payload`, in two pieces.
pub fn seal(key: Key, payload: Bytes) -> [Bytes; 2] {
    [[MAGIC, &checksum(key, &payload)].concat().into(), payload]
}

/// The payload of an entry, unless it is damaged, of another version, or another key's.
pub fn open(key: Key, sealed: Bytes) -> Option<Bytes> {
    let (stored, payload) = sealed.strip_prefix(MAGIC)?.split_first_chunk()?;
    (*stored == checksum(key, payload)).then(|| sealed.slice_ref(payload))
}

fn checksum(key: Key, payload: &[u8]) -> [u8; 32] {
    Key::of([&key.0[..], payload]).0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_intact_entry_under_its_own_key_opens() {
        let (key, payload) = (Key::of([&b"one"[..]]), Bytes::from_static(b"an executable"));
        let sealed = Bytes::from(seal(key, payload.clone()).concat());
        assert_eq!(open(key, sealed.clone()), Some(payload));
        assert_eq!(open(Key::of([&b"another"[..]]), sealed.clone()), None);
        for index in 0..sealed.len() {
            let mut flipped = sealed.to_vec();
            flipped[index] ^= 1;
            assert_eq!(open(key, flipped.into()), None);
            assert_eq!(open(key, sealed.slice(..index)), None);
        }
    }
}
