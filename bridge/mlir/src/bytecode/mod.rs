//! MLIR bytecode of versions 0 to 6.
//!
//! A file is a list of sections. `sections` reads the tables among them: strings, names of ops,
//! and the places of attributes, types, properties and resources. `operation` reads the ops, which
//! name all of those by index. `entry` decodes an attribute or a type when it is first named, by
//! way of `builtin` or of the caller's [`Encodings`]. [`write`] goes the other way.

mod builtin;
mod entry;
mod input;
mod operation;
mod properties;
mod sections;
pub mod write;

use bytes::Bytes;
use input::Input;
use rustc_hash::FxHashMap;
use sections::Tables;
use tpubridge_diagnostic::{Code, Diagnostic, Result};

use crate::text::Forms;
use crate::{Attribute, Module, Name, Type, ValueId};

pub const MAGIC: &[u8] = b"ML\xefR";

/// The encodings that dialects have of their own. Where they have none, bytecode holds text.
pub trait Encodings: Forms {
    fn decode_attribute(&self, dialect: &str, decoder: &mut Decoder) -> Result<Attribute>;

    fn decode_type(&self, dialect: &str, decoder: &mut Decoder) -> Result<Type>;

    /// An op's properties in the order of their names, which the file leaves out. A `?` ends an
    /// optional one, and `operandSegmentSizes:3` is an array of three sizes.
    fn properties(&self, op: &str) -> Option<String>;
}

/// The tool that wrote the file, as it names itself.
pub fn producer(content: &Bytes) -> Result<String> {
    sections::header(&mut Input::new(content)).map(|(_, producer)| producer)
}

/// The names of the dialects that the file uses.
pub fn dialects(content: &Bytes) -> Result<Vec<Name>> {
    Tables::read(content).map(|tables| tables.dialects)
}

/// Strings and constants share the memory of `content`.
pub fn parse(content: &Bytes, encodings: &dyn Encodings) -> Result<Module> {
    let tables = Tables::read(content)?;
    let mut decoder = Decoder {
        tables: &tables,
        encodings,
        input: tables.ops,
        module: Module::default(),
        entries: entry::Entries::new(&tables, content.len()),
        names: FxHashMap::default(),
        layouts: FxHashMap::default(),
        scope: Vec::new(),
        stated_values: 0,
        next_value: 0,
        op_count: 0,
    };
    decoder.locations()?;
    decoder.module.ops = decoder.top_level()?;
    Ok(decoder.module)
}

/// Reads the next item of the op, attribute or type that is being decoded.
pub struct Decoder<'a> {
    tables: &'a Tables<'a>,
    encodings: &'a dyn Encodings,
    input: Input<'a>,
    module: Module,
    entries: entry::Entries,
    /// Strings as names, by their address, so that each is copied once.
    names: FxHashMap<*const u8, Name>,
    /// The ways in which each op may list its properties, by the index of its name.
    layouts: FxHashMap<usize, properties::Layouts>,
    /// The values that the open regions have room for, back to the last isolated one.
    scope: Vec<Option<ValueId>>,
    stated_values: usize,
    next_value: ValueId,
    op_count: usize,
}

impl Decoder<'_> {
    pub fn unsigned(&mut self) -> Result<u64> {
        self.input.unsigned()
    }

    pub fn signed(&mut self) -> Result<i64> {
        let zigzag = self.unsigned()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn optional_unsigned(&mut self) -> Result<Option<u64>> {
        self.input.flagged().map(|(value, is_present)| is_present.then_some(value))
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.input.byte()
    }

    pub fn string(&mut self) -> Result<Bytes> {
        self.input.item(&self.tables.strings, "string").cloned()
    }

    pub fn blob(&mut self) -> Result<Bytes> {
        let length = self.input.count()?;
        self.input.take(length).map(Input::share)
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.input.count()?).map(|_| item(self)).collect()
    }

    /// Passes the rest of an attribute or a type that is not read.
    pub fn skip(&mut self) {
        self.input.skip_rest();
    }

    pub fn damaged(&self, what: impl std::fmt::Display) -> Diagnostic {
        self.input.damaged(what)
    }

    /// For a code that an encoding does not have.
    pub fn unknown(&self, what: &str, code: u64) -> Diagnostic {
        Diagnostic::new(Code::Unsupported, format!("there is no known {what} with the code {code}"))
            .note(format!("it is at byte {}", self.input.position()))
            .help("the file is damaged, or uses a feature that is not read: try it as text")
    }
}
