//! Reads MLIR text in TensorFlow's dialects as a function library.
//!
//! `parse` knows the syntax and builds the tree of `syntax`. `convert` knows what the ops mean, and
//! writes each function as a `FunctionDef`, which is then imported like any other.

mod convert;
mod parse;
mod syntax;

use rustc_hash::FxHashMap;
use tpubridge_diagnostic::Result;
use tpubridge_proto::v1::File;

use super::Model;

/// Where the nodes of a module come from.
#[derive(Debug, Default)]
pub struct Positions {
    /// For each node, the offset of its op and the text inside the op's `loc(...)`.
    pub nodes: FxHashMap<String, (usize, String)>,
    /// The text of each `#name = loc(...)`.
    pub aliases: FxHashMap<String, String>,
}

pub fn read(file: &File) -> Result<Model> {
    let module = parse::module(file)?;
    let mut model = convert::module(file, &module)?;
    model.positions.aliases = module.locations;
    Ok(model)
}
