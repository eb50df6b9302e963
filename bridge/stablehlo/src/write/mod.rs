//! Writes a finished HLO module as StableHLO.
//!
//! `function` turns the module's computations into functions in the readers' normal form, and
//! `ops` knows the twin of each instruction. `text` prints that function, and `vhlo` encodes it.

mod custom_call;
mod function;
mod ops;
mod rewrites;
mod sharding;
mod text;
mod vhlo;

use std::io::{self, Write};

use bytes::Bytes;
use tpubridge_diagnostic::{Result, error};
use tpubridge_hlo as hlo;
use tpubridge_mlir::{Attribute, Dictionary, Locations, Operation};
use tpubridge_proto::v1::StablehloOptions;
use tpubridge_tensor::Dtype;

pub use crate::read::Version;

/// The attribute that names each argument and result of `main`.
pub const NAME: &str = "tpubridge.name";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// MLIR text, which promises nothing to older readers.
    Text,
    /// A portable artifact. With no version, it has the oldest that holds the module as it is.
    Artifact(Option<Version>),
}

impl Format {
    pub fn of(options: &StablehloOptions) -> Result<Format> {
        let version = match options {
            StablehloOptions { version, text } if version.is_empty() => {
                return Ok(if *text { Format::Text } else { Format::Artifact(None) });
            }
            StablehloOptions { text: true, .. } => {
                return Err(error!(BadRequest, "StableHLO's text has no versions")
                    .help("leave the version out, or ask for a portable artifact"));
            }
            StablehloOptions { version, .. } => version,
        };
        let (oldest, newest) = (Version::OLDEST, Version::NEWEST);
        let is_known = |own: &Version| (oldest..=newest).contains(&Version(own.0, own.1, 0));
        let known = Version::parse(version).filter(is_known).ok_or_else(|| {
            error!(
                BadRequest,
                "`{version}` is not among the versions of StableHLO that are written"
            )
            .help(format!("name one from {oldest} to {newest}, with all three numbers"))
        })?;
        Ok(Format::Artifact(Some(known)))
    }
}

/// What an HLO module does not say about itself.
pub struct Description<'a> {
    /// One for each parameter.
    pub argument_names: Vec<&'a str>,
    /// One for each result.
    pub result_names: Vec<&'a str>,
    pub replicas: usize,
    pub cores_per_replica: usize,
}

/// A module that is ready to be written. It shares the memory of the HLO's constants.
pub struct Document(Content);

enum Content {
    Text(Box<Tree>),
    Artifact(Version, Vec<Bytes>),
}

struct Tree {
    attributes: Dictionary,
    /// `main` is the first.
    functions: Vec<Operation>,
    locations: Locations,
}

impl Document {
    pub fn new(
        module: &hlo::Module,
        description: &Description,
        format: Format,
    ) -> Result<Document> {
        let target = if let Format::Artifact(Some(own)) = format { own } else { Version::NEWEST };
        let (functions, locations) = function::all(module, description, target)?;
        let count = |count: usize| Attribute::Integer(count as i64, Dtype::S32);
        let name = module.interface.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let attributes = Dictionary(vec![
            ("mhlo.num_partitions".into(), count(description.cores_per_replica)),
            ("mhlo.num_replicas".into(), count(description.replicas)),
            ("sym_name".into(), Attribute::string(&name)),
        ]);
        let tree = Tree { attributes, functions, locations };
        Ok(Document(match format {
            Format::Text => Content::Text(Box::new(tree)),
            Format::Artifact(asked) => {
                let (version, pieces) = vhlo::encode(&tree, asked)?;
                Content::Artifact(version, pieces)
            }
        }))
    }

    /// That of an artifact.
    pub fn version(&self) -> Option<Version> {
        if let Content::Artifact(version, _) = self.0 { Some(version) } else { None }
    }

    pub fn write_to(&self, out: impl Write) -> io::Result<()> {
        let mut out = io::BufWriter::with_capacity(1 << 16, out);
        match &self.0 {
            Content::Text(tree) => text::print(tree, &mut out)?,
            Content::Artifact(_, pieces) => pieces.iter().try_for_each(|own| out.write_all(own))?,
        }
        out.flush()
    }

    pub fn to_bytes(&self) -> Bytes {
        let mut bytes = Vec::new();
        self.write_to(&mut bytes).expect("memory takes any write");
        bytes.into()
    }
}
