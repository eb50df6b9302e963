//! `tpubridge run`

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use serde_json::json;
use tpubridge_client::bundle::Bundle;
use tpubridge_diagnostic::{Diagnostic, Diagnostics, Result, bail, error};
use tpubridge_graph::{Checkpoint, Input, InputKind, read_model};
use tpubridge_proto::v1;
use tpubridge_rewrite::AddedError;
use tpubridge_tensor::Literal;

use crate::{
    Outcome,
    device::{Bundled, Cpu},
    model::{self, Model, ModelArgs},
    npz::{self, Npz},
    tensor_type,
    terminal::{Terminal, table},
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to save the outputs and the updated variables
    #[arg(long, value_name = "FILE.npz")]
    outputs: PathBuf,
    /// For a bundle: the model whose checkpoint holds the variables that --inputs lacks
    #[arg(long, value_name = "MODEL")]
    variables: Option<PathBuf>,
    /// A PJRT library to use in place of the one that would be fetched
    #[arg(long, value_name = "PATH")]
    plugin: Option<PathBuf>,
    /// Has no effect: `run` keeps no cache
    #[arg(long)]
    no_cache: bool,
    #[command(flatten)]
    model: ModelArgs,
}

type Outputs = Vec<(String, Literal)>;

pub fn run(args: Args, terminal: Terminal) -> Outcome {
    let (outputs, errors) = if Bundle::is_at(&args.model.model) {
        (run_bundle(&args.model, args.variables.as_deref(), args.plugin)?, Vec::new())
    } else if args.variables.is_some() {
        bail!(BadRequest, "--variables is for a bundle; a model is run with its own checkpoint");
    } else {
        run_model(args.model, args.plugin)?
    };
    npz::write(&args.outputs, &outputs)?;

    let described = || {
        let types = outputs.iter().map(|(name, value)| (name, tensor_type::of_literal(value)));
        types.enumerate().map(|(at, (name, tensor))| (name, tensor, errors.get(at)))
    };
    terminal.result(
        || {
            let entry = |(name, tensor, error): (_, v1::TensorType, Option<_>)| {
                let mut entry = json!({"name": name, "dtype": tensor.dtype, "shape": tensor.shape});
                if let Some(error) = error {
                    entry["bfloat16_error"] = json!(error);
                }
                entry
            };
            json!({"outputs": described().map(entry).collect::<Vec<_>>()})
        },
        || {
            let rows = described().map(|(name, tensor, error)| {
                let row = [name.clone(), tensor_type::show(&tensor)].into_iter();
                row.chain(error.map(AddedError::to_string)).collect::<Vec<_>>()
            });
            format!("{}\nWrote {}", table(&[], rows), args.outputs.display())
        },
    );
    Ok(())
}

/// The outputs and, with `--bfloat16`, the error that it adds to each.
fn run_model(
    flags: ModelArgs,
    plugin: Option<PathBuf>,
) -> Result<(Outputs, Vec<AddedError>), Diagnostics> {
    let (mut model, mut device) = (flags.open()?, Cpu::new(plugin));
    let outputs = evaluate(&mut model, &mut device)?;
    let was_narrowed = std::mem::take(&mut model.program.bfloat16);
    let exact = if was_narrowed { evaluate(&mut model, &mut device)? } else { Vec::new() };
    let errors = outputs.iter().zip(&exact).map(|(a, b)| AddedError::between(&a.1, &b.1)).collect();
    Ok((outputs, errors))
}

fn evaluate(model: &mut Model, device: &mut Cpu) -> Result<Outputs, Diagnostics> {
    let constants = model.constants();
    model.resolve(|program, inputs| {
        let mut checkpoint = Checkpoint::of(program);
        let lifted = |input: &Input| constants.get(&input.name).cloned();
        let mut value_of = |input: &Input| match given(input, inputs)?.or_else(|| lifted(input)) {
            Some(value) => Ok(value),
            None => checkpoint.read(input)?.ok_or_else(|| missing(input, "")),
        };
        tpubridge_driver::run(program, &mut value_of, device)
    })
}

fn run_bundle(
    flags: &ModelArgs,
    variables: Option<&Path>,
    plugin: Option<PathBuf>,
) -> Result<Outputs, Diagnostics> {
    flags.expect_no_flags()?;
    let bundle = Bundle::load(&flags.model)?;
    let mut inputs = flags.inputs.as_deref().map(Npz::open).transpose()?;
    let mut saved = variables.map(|model| Saved::open(model, &bundle, &inputs)).transpose()?;
    let constants = (!bundle.constants.is_empty()).then(|| flags.model.join(Bundle::CONSTANTS));
    let mut constants = constants.as_deref().map(Npz::open).transpose()?;
    let mut device = Bundled::load(&bundle, plugin)?;
    let mut value_of = |input: &Input| {
        for arrays in [&mut inputs, &mut constants] {
            if let Some(value) = given(input, arrays)? {
                return Ok(value);
            }
        }
        let from_checkpoint = saved.as_mut().map(|saved| saved.read(input)).transpose()?.flatten();
        let is_variable = input.kind == InputKind::Variable;
        let other_way = if is_variable { ", or name its SavedModel with --variables" } else { "" };
        from_checkpoint.ok_or_else(|| missing(input, other_way))
    };
    let lowered = bundle.compilation.program.clone().unwrap_or_default();
    tpubridge_driver::run_lowered(&lowered, &mut value_of, &mut device)
}

fn type_of(input: &Input) -> v1::TensorType {
    v1::TensorType { dtype: input.dtype.as_str_name().to_owned(), shape: input.dims.clone() }
}

/// The value in `--inputs`, if there is one.
fn given(input: &Input, inputs: &mut Option<Npz>) -> Result<Option<Literal>> {
    let Some(inputs) = inputs else { return Ok(None) };
    model::read_as(inputs, &input.name, &type_of(input))
}

fn missing(input: &Input, other_way: &str) -> Diagnostic {
    let (name, wanted) = (&input.name, tensor_type::show(&type_of(input)));
    error!(BadRequest, "there is no value for `{name}`")
        .help(format!("add an array `{name}` of {wanted} to --inputs{other_way}"))
}

/// A model's checkpoint, by the names that a bundle gives its variables.
struct Saved {
    checkpoint: Checkpoint,
    inputs: HashMap<String, Input>,
}

impl Saved {
    /// Only the graph knows where each variable is saved, so it is read as the bundle's was.
    fn open(model: &Path, bundle: &Bundle, inputs: &Option<Npz>) -> Result<Saved, Diagnostics> {
        let v1::Program { fetches, controls, signature, tags, .. } = bundle.request.clone();
        let (model, feeds) =
            (Some(read_model(model)?), inputs.iter().flat_map(model::examples).collect());
        let request =
            v1::Program { model, feeds, fetches, controls, signature, tags, ..Default::default() };
        let inputs = tpubridge_graph::load(&request)?.inputs.into_iter();
        let inputs = inputs.map(|input| (input.name.clone(), input)).collect();
        Ok(Saved { checkpoint: Checkpoint::of(&request), inputs })
    }

    fn read(&mut self, wanted: &Input) -> Result<Option<Literal>> {
        self.inputs.get(&wanted.name).map_or(Ok(None), |input| self.checkpoint.read(input))
    }
}
