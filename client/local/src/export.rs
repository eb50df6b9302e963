//! Writing a model, with its weights, as a file for other runtimes.

use std::path::Path;

use tpubridge_diagnostic::Diagnostics;
pub use tpubridge_driver::export::Exported;
use tpubridge_graph::{Checkpoint, Input};
use tpubridge_proto::v1;

use crate::weights::{given, missing};
use crate::{Model, file};

impl Model {
    /// Writes text if `path` ends in `.mlir`, and otherwise a portable artifact.
    pub fn export_stablehlo(
        mut self,
        path: &Path,
        version: Option<String>,
    ) -> Result<Exported, Diagnostics> {
        let text = path.extension().is_some_and(|extension| extension == "mlir");
        let options = v1::StablehloOptions { version: version.unwrap_or_default(), text };
        // The file holds its weights, so none stays lifted.
        if let Some(mut lifted) = self.lifted.take() {
            for name in Vec::from_iter(lifted.values().keys().cloned()) {
                lifted.restore(&name);
            }
            self.program.model = Some(lifted.to_file());
        }
        let exported = self.resolve(|Model { program, inputs, .. }| {
            let mut checkpoint = Checkpoint::of(program);
            let mut variable = |input: &Input| match given(input, inputs)? {
                Some(value) => Ok(value),
                None => checkpoint.read(input)?.ok_or_else(|| missing(input, "".into())),
            };
            tpubridge_driver::export::program(program, &options, &mut variable)
        })?;
        file::replace(path, |file| exported.document.write_to(file))?;
        Ok(exported)
    }
}
