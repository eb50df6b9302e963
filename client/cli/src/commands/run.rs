//! `tpubridge run`

use std::path::PathBuf;

use serde_json::json;
use tpubridge_diagnostic::{Result, error};
use tpubridge_graph::{Checkpoint, Input};
use tpubridge_proto::v1;
use tpubridge_tensor::Literal;

use crate::{
    Outcome,
    device::Cpu,
    model::{self, ModelArgs},
    npz::{self, Npz},
    tensor_type,
    terminal::{Terminal, table},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// Where to save the outputs and the updated variables
    #[arg(long, value_name = "FILE.npz")]
    outputs: PathBuf,
    /// A PJRT library to use in place of the one that is fetched
    #[arg(long, value_name = "PATH")]
    plugin: Option<PathBuf>,
    /// Has no effect: `run` keeps no cache
    #[arg(long)]
    no_cache: bool,
}

pub fn run(args: Args, terminal: Terminal) -> Outcome {
    let mut device = Cpu::new(args.plugin);
    let outputs = args.model.open()?.resolve(|program, inputs| {
        let mut checkpoint = Checkpoint::of(program);
        let mut value_of = |input: &Input| value_of(input, inputs, &mut checkpoint);
        tpubridge_driver::run(program, &mut value_of, &mut device)
    })?;
    npz::write(&args.outputs, &outputs)?;

    let types = || outputs.iter().map(|(name, value)| (name, tensor_type::of_literal(value)));
    terminal.result(
        || {
            let entry = |(name, tensor): (_, v1::TensorType)| {
                json!({"name": name, "dtype": tensor.dtype, "shape": tensor.shape})
            };
            json!({"outputs": types().map(entry).collect::<Vec<_>>()})
        },
        || {
            let rows = types().map(|(name, tensor)| vec![name.clone(), tensor_type::show(&tensor)]);
            format!("{}\nWrote {}", table(&[], rows), args.outputs.display())
        },
    );
    Ok(())
}

fn value_of(
    input: &Input,
    inputs: &mut Option<Npz>,
    checkpoint: &mut Checkpoint,
) -> Result<Literal> {
    let name = &input.name;
    let wanted =
        v1::TensorType { dtype: input.dtype.as_str_name().to_owned(), shape: input.dims.clone() };
    if let Some(inputs) = inputs
        && let Some(value) = model::read_as(inputs, name, &wanted)?
    {
        return Ok(value);
    }
    checkpoint.read(input)?.ok_or_else(|| {
        error!(BadRequest, "there is no value for `{name}`")
            .help(format!("add an array `{name}` of {} to --inputs", tensor_type::show(&wanted)))
    })
}
