//! The flags that every command with a MODEL shares, and the request that they make.

use std::{collections::HashSet, path::PathBuf};

use tpubridge_diagnostic::{Diagnostics, Result, error};
use tpubridge_graph::{read_debug_info, read_file, read_model};
pub use tpubridge_proto::names::canonical_name as tensor_name;
use tpubridge_proto::v1;
use tpubridge_rewrite::Lifted;
use tpubridge_tensor::Literal;

use crate::{npz::Npz, tensor_type};

#[derive(clap::Args, Default, PartialEq)]
#[group(skip)]
pub struct ModelArgs {
    /// A GraphDef, a MetaGraphDef, a SavedModel's folder or MLIR text; for `run` and `report`,
    /// also a bundle
    pub model: PathBuf,
    /// An output; repeatable
    #[arg(long, value_name = "NODE[:K]", value_delimiter = ',', help_heading = "Model")]
    fetch: Vec<String>,
    /// A node to run for its effect; repeatable
    #[arg(long, value_name = "NODE", value_delimiter = ',', help_heading = "Model")]
    control: Vec<String>,
    /// An input's type, as in `images=f32[8,224,224,3]`; feeding any tensor cuts the graph there
    #[arg(long, value_name = "NAME=TYPE", value_parser = tensor_type::parse_feed)]
    #[arg(help_heading = "Model")]
    feed: Vec<v1::Feed>,
    /// Example inputs: their shapes, and their values where those are needed
    #[arg(long, value_name = "FILE.npz", help_heading = "Model")]
    pub inputs: Option<PathBuf>,
    /// A SavedModel's signature (default `serving_default`) or an MLIR function (default `main`)
    #[arg(long, value_name = "KEY", help_heading = "Model")]
    signature: Option<String>,
    /// The tags of the wanted graph, in a SavedModel that holds several (default `serve`)
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = "Model")]
    tags: Vec<String>,
    /// A tf2xla.Config, binary or text, with further feeds and fetches
    #[arg(long, value_name = "FILE", help_heading = "Model")]
    config: Option<PathBuf>,
    /// Functions that define ops of their own names; repeatable
    #[arg(long, value_name = "FILE", help_heading = "Model")]
    define: Vec<PathBuf>,
    /// A TPUCompileMetadataProto, binary or text
    #[arg(long, value_name = "FILE", help_heading = "Model")]
    metadata: Option<PathBuf>,
    /// The most trips of a loop that grows a list; repeatable
    #[arg(long, value_name = "NODE=N", value_parser = parse_loop_bound, help_heading = "Model")]
    loop_bound: Vec<(String, i64)>,
    /// Move ops that a TPU can't run to the host
    #[arg(long, help_heading = "Model")]
    soft_placement: bool,
    /// Compile the whole graph, and not only its `jit_compile` calls
    #[arg(long, help_heading = "Model")]
    one_cluster: bool,
    /// Run an inference graph's float32 matrix products and convolutions in bfloat16
    #[arg(long, help_heading = "Model")]
    bfloat16: bool,
    /// Make a frozen graph's weights arguments, so that they are neither sent nor compiled in
    #[arg(long, conflicts_with = "metadata", help_heading = "Model")]
    lift_constants: bool,
}

fn parse_loop_bound(text: &str) -> Result<(String, i64), &'static str> {
    let parsed = text.rsplit_once('=').and_then(|(name, trips)| {
        Some((name.trim().to_owned(), trips.trim().parse().ok().filter(|&trips| trips >= 0)?))
    });
    parsed.ok_or("write the loop's node and a number of trips, as in `while=100`")
}

/// A request, and the example inputs that can add to it.
pub struct Model {
    pub path: PathBuf,
    pub program: v1::Program,
    pub inputs: Option<Npz>,
    pub lifted: Option<Lifted>,
}

impl ModelArgs {
    /// Refuses the flags that shape a program, when MODEL is a bundle and so has its shape.
    pub fn expect_no_flags(&self) -> Result<()> {
        let (model, inputs) = (self.model.clone(), self.inputs.clone());
        if *self == (ModelArgs { model, inputs, ..Default::default() }) {
            return Ok(());
        }
        Err(error!(
            BadRequest,
            "`{}` is a bundle, whose inputs and outputs are fixed",
            self.model.display()
        )
        .help("leave out flags such as --fetch and --feed, or give the model"))
    }

    pub fn open(self) -> Result<Model> {
        let model = read_model(&self.model)?;
        let inputs = self.inputs.as_deref().map(Npz::open).transpose()?;
        let fed: HashSet<&str> = self.feed.iter().map(|feed| tensor_name(&feed.name)).collect();
        let examples =
            inputs.iter().flat_map(examples).filter(|feed| !fed.contains(tensor_name(&feed.name)));
        let program = v1::Program {
            debug_info: read_debug_info(&model),
            model: Some(model),
            feeds: self.feed.iter().cloned().chain(examples).collect(),
            fetches: self.fetch,
            controls: self.control,
            signature: self.signature.unwrap_or_default(),
            metadata: self.metadata.as_deref().map(read_file).transpose()?,
            loop_bounds: self.loop_bound.into_iter().collect(),
            soft_placement: self.soft_placement,
            bfloat16: self.bfloat16,
            one_cluster: self.one_cluster,
            definitions: self.define.iter().map(|path| read_file(path)).collect::<Result<_>>()?,
            tags: self.tags,
            config: self.config.as_deref().map(read_file).transpose()?,
        };
        let mut model = Model { path: self.model, program, inputs, lifted: None };
        if self.lift_constants {
            model.lift_constants()?;
        }
        Ok(model)
    }
}

impl Model {
    /// Calls `attempt` until it succeeds, or needs no further value that `--inputs` can give.
    /// Values stay at home unless an op needs them at compile time.
    pub fn resolve<T>(
        &mut self,
        mut attempt: impl FnMut(&v1::Program, &mut Option<Npz>) -> Result<T, Diagnostics>,
    ) -> Result<T, Diagnostics> {
        loop {
            match attempt(&self.program, &mut self.inputs) {
                Err(refusal) if self.restore_constants(&refusal) | self.supply(&refusal)? => {}
                outcome => return outcome,
            }
        }
    }

    /// Adds the values that `refusal` asks for, and tells whether there were any to add.
    fn supply(&mut self, refusal: &Diagnostics) -> Result<bool> {
        let Some(inputs) = &mut self.inputs else { return Ok(false) };
        let needed: HashSet<&str> =
            refusal.0.iter().flat_map(|each| &each.needed_inputs).map(|n| tensor_name(n)).collect();
        let mut added = false;
        for feed in &mut self.program.feeds {
            if feed.value.is_none()
                && needed.contains(tensor_name(&feed.name))
                && let Some(tensor) = &feed.r#type
                && let Some(value) = read_as(inputs, &feed.name, tensor)?
            {
                feed.value = Some(value.bytes().clone());
                added = true;
            }
        }
        Ok(added)
    }
}

/// A feed for each array, with no value.
pub fn examples(inputs: &Npz) -> impl Iterator<Item = v1::Feed> {
    inputs.types().map(|(name, tensor)| v1::Feed {
        name: name.to_owned(),
        r#type: Some(tensor),
        value: None,
        example: true,
    })
}

/// The array called `name`, if there is one. It must have the type `wanted`.
pub fn read_as(inputs: &mut Npz, name: &str, wanted: &v1::TensorType) -> Result<Option<Literal>> {
    match inputs.read(name)? {
        Some(value) if !tensor_type::holds(wanted, &value) => Err(error!(
            BadRequest,
            "`{name}` must be {}, but the array is {}",
            tensor_type::show(wanted),
            tensor_type::show(&tensor_type::of_literal(&value))
        )
        .in_file(inputs.path().display().to_string())
        .help("save an array of that type and shape")),
        value => Ok(value),
    }
}
