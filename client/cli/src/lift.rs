//! `--lift-constants`: the weights of a frozen graph stay on the client, and go into the bundle.

use std::{collections::BTreeMap, io::Cursor};

use bytes::Bytes;
use tpubridge_diagnostic::{Diagnostics, Result, error};
use tpubridge_proto::{names::canonical_name, v1};
use tpubridge_rewrite::Lifted;
use tpubridge_tensor::Literal;

use crate::{model::Model, npz};

impl Model {
    /// Lifts the constants that the request does not feed.
    pub fn lift_constants(&mut self) -> Result<()> {
        let Some(file) = &mut self.program.model else { return Ok(()) };
        let mut lifted = Lifted::new(file)?;
        for feed in &self.program.feeds {
            lifted.restore(canonical_name(&feed.name));
        }
        *file = lifted.to_file();
        self.lifted = Some(lifted);
        Ok(())
    }

    /// Puts back the constants that `refusal` needs at compile time, and tells whether it did.
    pub fn restore_constants(&mut self, refusal: &Diagnostics) -> bool {
        let Some(lifted) = &mut self.lifted else { return false };
        let restored = lifted.restore_needed(refusal);
        if restored {
            self.program.model = Some(lifted.to_file());
        }
        restored
    }

    /// The lifted constants, by name.
    pub fn constants(&self) -> BTreeMap<String, Literal> {
        self.lifted.as_ref().map(|lifted| lifted.values().clone()).unwrap_or_default()
    }

    /// An `.npz` of the lifted constants that `program` takes; no bytes if there are none.
    pub fn constants_of(&self, program: Option<&v1::LoweredProgram>) -> Result<Bytes> {
        let inputs = program.and_then(|program| Some(&program.host.as_ref()?.inputs));
        let is_taken = |(name, _): &(String, _)| inputs.is_some_and(|all| all.contains_key(name));
        let arrays: Vec<_> = self.constants().into_iter().filter(is_taken).collect();
        let mut archive = Cursor::new(Vec::new());
        if !arrays.is_empty() {
            npz::write_archive(&mut archive, &arrays)
                .map_err(|cause| error!(BadFile, "the lifted constants can't be saved: {cause}"))?;
        }
        Ok(archive.into_inner().into())
    }
}
