//! Reads MLIR in TensorFlow's dialects as a function library.
//!
//! `forms` gives the parser their spellings. `convert` knows what the ops mean, and writes each
//! function as a `FunctionDef`, which is then imported like any other.

mod convert;
mod forms;

use rustc_hash::FxHashMap;
use tpubridge_diagnostic::Result;
use tpubridge_mlir::{Locations, text};
use tpubridge_proto::v1::File;

use super::Model;

/// Where the nodes of a module come from.
#[derive(Debug, Default)]
pub struct Positions {
    /// For each node, the offset and the location of its op.
    pub nodes: FxHashMap<String, (usize, Option<usize>)>,
    pub locations: Locations,
}

pub fn read(file: &File) -> Result<Model> {
    let module = text::parse(file, &forms::TensorFlow)?;
    let mut model = convert::module(file, &module)?;
    model.positions.locations = module.locations;
    Ok(model)
}
