//! Decodes each attribute and type once, and shares it among its uses.
//!
//! Entries name each other, so a short file could stand for a huge or a deep tree. Each use is
//! charged what the entry would cost if it were written out.

use std::mem::replace;

use tpubridge_diagnostic::{Result, ensure};

use super::Decoder;
use super::input::Input;
use super::sections::{Entry, Tables};
use crate::text::Parser;
use crate::{Attribute, MAX_ALIAS_GROWTH, MAX_NESTING, Name, Type};

/// What any file may expand to, since a small one is mostly ops that share a few entries.
const FREE_BYTES: usize = 1 << 22;

pub struct Entries {
    /// The attributes, then the types.
    states: Vec<State>,
    depth: usize,
    /// The greatest depth since the current entry began.
    deepest: usize,
    expanded: usize,
    most_expanded: usize,
}

#[derive(Clone)]
enum State {
    Unread,
    Reading,
    Read { value: Attribute, depth: usize, bytes: usize },
}

impl Entries {
    pub fn new(tables: &Tables, file_bytes: usize) -> Entries {
        let states = vec![State::Unread; tables.attributes.len() + tables.types.len()];
        let most_expanded = FREE_BYTES + MAX_ALIAS_GROWTH * file_bytes;
        Entries { states, depth: 0, deepest: 0, expanded: 0, most_expanded }
    }

    pub fn charge(&mut self, depth: usize, bytes: usize) -> Result<()> {
        self.deepest = self.deepest.max(self.depth + depth);
        self.expanded += bytes;
        ensure!(
            self.deepest <= MAX_NESTING,
            LimitExceeded,
            "the bytecode nests past the limit of {MAX_NESTING} levels"
        );
        ensure!(
            self.expanded <= self.most_expanded,
            LimitExceeded,
            "shared attributes expand past the limit of {MAX_ALIAS_GROWTH} times the file's size"
        );
        Ok(())
    }
}

impl<'a> Decoder<'a> {
    pub fn attribute(&mut self) -> Result<Attribute> {
        let index = self.input.unsigned()?;
        self.attribute_at(index)
    }

    pub fn optional_attribute(&mut self) -> Result<Option<Attribute>> {
        self.optional_unsigned()?.map(|index| self.attribute_at(index)).transpose()
    }

    /// An attribute that must be a string.
    pub fn name(&mut self) -> Result<Name> {
        let Attribute::String(bytes) = self.attribute()? else {
            return Err(self.damaged("a name is not a string"));
        };
        let name = || String::from_utf8_lossy(&bytes).into();
        let is_in_file = self.tables.strings.first().zip(self.tables.strings.last()).is_some_and(
            |(first, last)| (first.as_ptr()..=last.as_ptr()).contains(&bytes.as_ptr()),
        );
        if is_in_file && !bytes.is_empty() {
            return Ok(self.names.entry(bytes.as_ptr()).or_insert_with(name).clone());
        }
        self.entries.charge(0, bytes.len()).map(|()| name())
    }

    pub fn ty(&mut self) -> Result<Type> {
        let index = self.input.unsigned()?;
        self.type_at(index)
    }

    fn attribute_at(&mut self, index: u64) -> Result<Attribute> {
        let index = self.input.within(index, self.tables.attributes.len(), "attribute")?;
        self.entry(index, self.tables.attributes[index], |decoder, dialect| match dialect {
            "builtin" => decoder.builtin_attribute(),
            _ => decoder.encodings.decode_attribute(dialect, decoder),
        })
    }

    pub(super) fn type_at(&mut self, index: u64) -> Result<Type> {
        let index = self.input.within(index, self.tables.types.len(), "type")?;
        let decode = |decoder: &mut Self, dialect: &str| match dialect {
            "builtin" => decoder.builtin_type().map(Attribute::Type),
            _ => decoder.encodings.decode_type(dialect, decoder).map(Attribute::Type),
        };
        match self.entry(self.tables.attributes.len() + index, self.tables.types[index], decode)? {
            Attribute::Type(ty) => Ok(ty),
            _ => Err(self.damaged("an attribute stands where a type must")),
        }
    }

    fn entry(
        &mut self,
        index: usize,
        entry: Entry<'a>,
        decode: fn(&mut Self, &str) -> Result<Attribute>,
    ) -> Result<Attribute> {
        match &self.entries.states[index] {
            State::Unread => self.entries.states[index] = State::Reading,
            State::Reading => {
                return Err(entry.content.damaged("an attribute or a type contains itself"));
            }
            State::Read { value, depth, bytes } => {
                let value = value.clone();
                return self.entries.charge(*depth, *bytes).map(|()| value);
            }
        }
        let (start, outer) = (self.entries.expanded, replace(&mut self.entries.deepest, 0));
        let dialect = &self.tables.dialects[entry.dialect];
        let value = self.nested(|decoder| {
            decoder.within(entry.content, |decoder| {
                if entry.is_text { decoder.text() } else { decode(decoder, dialect) }
            })
        })?;
        // The bytes of constants are shared, and cost nothing more for being used again.
        let own =
            if matches!(value, Attribute::Dense(..)) { 1 } else { entry.content.rest().len() };
        self.entries.charge(0, own)?;
        let Entries { states, depth, deepest, expanded, .. } = &mut self.entries;
        states[index] = State::Read {
            value: value.clone(),
            depth: *deepest - *depth,
            bytes: *expanded - start,
        };
        *deepest = outer.max(*deepest);
        Ok(value)
    }

    fn text(&mut self) -> Result<Attribute> {
        let start = self.input.position();
        let mut parser = Parser::new(self.input.until_zero()?, self.encodings);
        let value = parser
            .only_attribute()
            .map_err(|error| error.note(format!("it is in the text at byte {start}")))?;
        self.module.referenced.append(&mut parser.module.referenced);
        self.entries.charge(parser.deepest, 0).map(|()| value)
    }

    /// Every recursion goes through here.
    pub(super) fn nested<T>(&mut self, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.entries.charge(1, 0)?;
        self.entries.depth += 1;
        let value = body(self)?;
        self.entries.depth -= 1;
        Ok(value)
    }

    /// Runs `body` over another part of the file, all of which it must read.
    pub(super) fn within<T>(
        &mut self,
        input: Input<'a>,
        body: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = replace(&mut self.input, input);
        let value = body(self)?;
        replace(&mut self.input, outer).finish().map(|()| value)
    }
}
