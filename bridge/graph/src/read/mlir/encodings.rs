//! The bytecode of TensorFlow's dialects, which write their attributes and types as text.

use tpubridge_diagnostic::{Diagnostic, Result, error};
use tpubridge_mlir::bytecode::{Decoder, Encodings};
use tpubridge_mlir::{Attribute, Type};

use super::forms::TensorFlow;

/// An op and its properties on each line, as `properties.py` writes them.
const PROPERTIES: &str = include_str!("properties.txt");

impl Encodings for TensorFlow {
    fn decode_attribute(&self, dialect: &str, decoder: &mut Decoder) -> Result<Attribute> {
        Ok(decoder.unread(dialect))
    }

    fn decode_type(&self, dialect: &str, _: &mut Decoder) -> Result<Type> {
        Err(foreign(dialect))
    }

    fn properties(&self, op: &str) -> Option<String> {
        PROPERTIES
            .lines()
            .find_map(|line| line.strip_prefix(op)?.strip_prefix(' '))
            .map(str::to_owned)
    }
}

fn foreign(dialect: &str) -> Diagnostic {
    error!(Unsupported, "`{dialect}` is not one of TensorFlow's dialects")
        .help("give the module as it was before it was lowered to another dialect")
}
