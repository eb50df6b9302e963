//! The versions of portable artifacts.

use std::fmt;

use bytes::Bytes;
use tpubridge_diagnostic::{Result, error};
use tpubridge_mlir::bytecode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    pub const OLDEST: Version = Version(0, 9, 0);
    pub const NEWEST: Version = Version(1, 17, 0);

    /// From `1.8.0`.
    pub fn parse(text: &str) -> Option<Version> {
        let parts: Vec<u32> =
            text.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
        if let [major, minor, patch] = parts[..] {
            Some(Version(major, minor, patch))
        } else {
            None
        }
    }

    /// `None` if the file does not say, as the first artifacts did not.
    pub(super) fn of_artifact(content: &Bytes) -> Result<Option<Version>> {
        let producer = bytecode::producer(content)?;
        let Some(version) = producer.strip_prefix("StableHLO_v").and_then(Version::parse) else {
            return Ok(None);
        };
        let (oldest, newest) = (Version::OLDEST, Version::NEWEST);
        // A patch changes no op.
        if version < oldest || Version(version.0, version.1, 0) > newest {
            return Err(error!(
                Unsupported,
                "the artifact has StableHLO {version}, and {oldest} to {newest} are read"
            )
            .help(format!("serialize it for version {newest}, or give it as text")));
        }
        Ok(Some(version))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}
