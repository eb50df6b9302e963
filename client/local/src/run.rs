//! Running a model or a bundle once.

use std::{mem::take, path::Path};

use tpubridge_client::bundle::Bundle;
use tpubridge_diagnostic::{Diagnostics, Result, Setting, help};
use tpubridge_graph::{Checkpoint, Input, InputKind};
use tpubridge_rewrite::AddedError;
use tpubridge_tensor::Literal;

use crate::device::{Bundled, Cpu};
use crate::npz::Npz;
use crate::weights::{Saved, given, missing};
use crate::{Model, Plugins};

/// Tensors by name.
pub type Arrays = Vec<(String, Literal)>;

impl Model {
    /// The outputs on the CPU and, if the model is narrowed to bfloat16, the error added to each.
    pub fn run(mut self, plugins: Plugins) -> Result<(Arrays, Vec<AddedError>), Diagnostics> {
        let mut device = Cpu::new(plugins);
        let outputs = self.evaluate(&mut device)?;
        let was_narrowed = take(&mut self.program.bfloat16);
        let exact = if was_narrowed { self.evaluate(&mut device)? } else { Vec::new() };
        let errors = outputs.iter().zip(&exact).map(|(a, b)| AddedError::between(&a.1, &b.1));
        let errors = errors.collect();
        Ok((outputs, errors))
    }

    fn evaluate(&mut self, device: &mut Cpu) -> Result<Arrays, Diagnostics> {
        self.resolve(|Model { program, inputs, lifted, .. }| {
            let mut checkpoint = Checkpoint::of(program);
            let lifted = |input: &Input| lifted.as_ref()?.values().get(&input.name).cloned();
            let mut value_of = |input: &Input| match given(input, inputs)?.or_else(|| lifted(input))
            {
                Some(value) => Ok(value),
                None => checkpoint.read(input)?.ok_or_else(|| missing(input, "".into())),
            };
            tpubridge_driver::run(program, &mut value_of, device)
        })
    }
}

/// Runs the bundle in `dir`. A value comes from the file `inputs`, or else from the bundle's own
/// constants, or else from the checkpoint of the model at `variables`.
pub fn run_bundle(
    dir: &Path,
    inputs: Option<&Path>,
    variables: Option<&Path>,
    plugins: Plugins,
) -> Result<Arrays, Diagnostics> {
    let bundle = Bundle::load(dir)?;
    let mut inputs = inputs.map(Npz::open).transpose()?;
    let mut saved = variables.map(|model| Saved::open(model, &bundle, &inputs)).transpose()?;
    let constants = (!bundle.constants.is_empty()).then(|| dir.join(Bundle::CONSTANTS));
    let mut constants = constants.as_deref().map(Npz::open).transpose()?;
    let mut device = Bundled::load(&bundle, plugins)?;
    let mut value_of = |input: &Input| {
        for arrays in [&mut inputs, &mut constants] {
            if let Some(value) = given(input, arrays)? {
                return Ok(value);
            }
        }
        let from_checkpoint = saved.as_mut().map(|saved| saved.read(input)).transpose()?.flatten();
        from_checkpoint.ok_or_else(|| match input.kind {
            InputKind::Variable => {
                missing(input, help![", or name its SavedModel with ", Setting::Variables])
            }
            _ => missing(input, "".into()),
        })
    };
    let lowered = bundle.compilation.program.clone().unwrap_or_default();
    tpubridge_driver::run_lowered(&lowered, &mut value_of, &mut device)
}
