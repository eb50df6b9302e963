//! `dense_resource<name>`, whose bytes lie in the file's trailer:
//!
//! ```text
//! {-# dialect_resources: { builtin: { name: "0x04000000..." } } #-}
//! ```

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tpubridge_diagnostic::Result;

use super::Parser;
use crate::{Attribute, Name, Type};

/// A blob starts with its alignment.
const HEADER_BYTES: usize = 4;

impl Parser<'_> {
    /// What follows `dense_resource`. It stays unread if the file leaves the bytes out.
    pub(super) fn dense_resource(&mut self) -> Result<Attribute> {
        self.expect("<")?;
        let name = self.name("a resource's name")?;
        self.expect(">")?;
        self.expect(":")?;
        let ty = self.ty()?;
        if self.resources.is_none() {
            self.resources = Some(self.trailer()?);
        }
        match (ty, self.resources.as_ref().and_then(|blobs| blobs.get(&name)).cloned()) {
            (Type::Tensor(ty), Some(blob)) if blob.len() >= HEADER_BYTES => {
                self.expand(blob.len() / 8)?;
                Attribute::from_bytes(ty, blob.slice(HEADER_BYTES..))
            }
            _ => Ok(Attribute::unread("dense_resource")),
        }
    }

    fn trailer(&mut self) -> Result<FxHashMap<Name, Bytes>> {
        let mut blobs = FxHashMap::default();
        let Some(start) = memchr::memmem::rfind(self.text, b"{-#") else { return Ok(blobs) };
        let resume = std::mem::replace(&mut self.position, start + "{-#".len());
        self.entries("#-}", |parser, section| {
            parser.expect("{")?;
            parser.entries("}", |parser, group| {
                parser.expect("{")?;
                if (&*section, &*group) != ("dialect_resources", "builtin") {
                    return parser.skip_to_close().map(drop);
                }
                parser.entries("}", |parser, name| {
                    parser.hexadecimal().map(|blob| _ = blobs.insert(name, blob))
                })
            })
        })?;
        self.position = resume;
        Ok(blobs)
    }

    /// `key: value, ...` up to `close`.
    fn entries(
        &mut self,
        close: &str,
        mut value: impl FnMut(&mut Self, Name) -> Result<()>,
    ) -> Result<()> {
        let entry = |parser: &mut Self| {
            let key = parser.name("a key")?;
            parser.expect(":").and_then(|()| value(parser, key))
        };
        self.until(close, entry).map(drop)
    }
}
