//! Reads MLIR in TensorFlow's dialects as a function library.
//!
//! `forms` and `encodings` let their text and their bytecode be read.
//! `convert` knows what the ops mean, and writes each function as a `FunctionDef`, which is then
//! imported like any other.

mod convert;
mod encodings;
mod forms;

use rustc_hash::FxHashMap;
use tpubridge_diagnostic::{FileSite, Result};
use tpubridge_mlir::{Locations, bytecode, text};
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
    let module = match file.content.starts_with(bytecode::MAGIC) {
        true => bytecode::parse(&file.content, &forms::TensorFlow)?,
        false => text::parse(file, &forms::TensorFlow)?,
    };
    let mut model = convert::module(file, &module)?;
    model.positions.locations = module.locations;
    Ok(model)
}

/// The place of a byte. Bytecode has no lines to show.
pub fn site(file: &File, offset: usize) -> FileSite {
    match file.content.starts_with(bytecode::MAGIC) {
        true => FileSite { name: file.name.clone(), ..FileSite::default() },
        false => tpubridge_diagnostic::site::site(file, offset),
    }
}
