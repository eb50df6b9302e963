//! Writes a module as bytecode of version 0, which every reader takes.

use std::hash::Hash;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tpubridge_tensor::Literal;

use super::MAGIC;
use super::operation::{ATTRIBUTES, OPERANDS, REGIONS, RESULTS};
use super::sections::{DIALECTS, ENTRIES, ENTRY_SIZES, OPS, STRINGS};
use crate::{Attribute, Block, Dictionary, Locations, Name, Operation, Type, ValueId};

const BUILTIN: &str = "builtin";

/// The one dialect of a module's ops. It adds attributes and types, and returns their indices.
pub trait Dialect {
    const NAME: &'static str;

    /// The op's name within the dialect, and its attributes.
    fn operation(&mut self, tables: &mut Tables, op: &Operation) -> (String, Vec<(Name, u64)>);

    fn ty(&mut self, tables: &mut Tables, ty: &Type) -> u64;
}

/// An attribute or a type, as it is encoded.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Entry {
    head: Vec<u8>,
    /// It may be huge, and is never copied.
    blob: Bytes,
}

impl Entry {
    pub fn new(code: u64) -> Entry {
        Entry::default().unsigned(code)
    }

    pub fn unsigned(mut self, value: u64) -> Entry {
        unsigned(&mut self.head, value);
        self
    }

    pub fn signed(self, value: i64) -> Entry {
        self.unsigned(((value << 1) ^ (value >> 63)) as u64)
    }

    /// The bits of a real scalar.
    pub fn number(mut self, value: &Literal) -> Entry {
        if let [only] = value.bytes()[..] {
            self.head.push(only);
            return self;
        }
        self.signed(value.bytes().iter().rev().fold(0, |bits, &byte| bits << 8 | i64::from(byte)))
    }

    pub fn list(self, indices: &[u64]) -> Entry {
        indices.iter().copied().fold(self.unsigned(indices.len() as u64), Entry::unsigned)
    }

    /// A size for each axis, or -1 for an open one.
    pub fn sizes(self, sizes: &[i64]) -> Entry {
        let stored = sizes.iter().map(|&size| if size < 0 { i64::MIN } else { size });
        stored.fold(self.unsigned(sizes.len() as u64), Entry::signed)
    }

    /// Nothing may follow it.
    pub fn blob(self, blob: Bytes) -> Entry {
        Entry { head: self.unsigned(blob.len() as u64).head, blob }
    }
}

/// The zeros that end the first byte count the bytes that follow it.
fn unsigned(out: &mut Vec<u8>, value: u64) {
    match (1..=8).find(|length| value >> (7 * length) == 0) {
        Some(length) => out.extend(&((value << 1 | 1) << (length - 1)).to_le_bytes()[..length]),
        None => out.extend([0].into_iter().chain(value.to_le_bytes())),
    }
}

fn list(out: &mut Vec<u8>, items: &[u64]) {
    unsigned(out, items.len() as u64);
    items.iter().for_each(|&item| unsigned(out, item));
}

/// Distinct items, numbered as they first come.
struct Table<T>(FxHashMap<T, u64>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Table(FxHashMap::default())
    }
}

impl<T: Eq + Hash> Table<T> {
    fn index(&mut self, item: T) -> u64 {
        let next = self.0.len() as u64;
        *self.0.entry(item).or_insert(next)
    }

    fn into_list(self) -> Vec<T> {
        let mut items = Vec::from_iter(self.0);
        items.sort_unstable_by_key(|&(_, index)| index);
        items.into_iter().map(|(item, _)| item).collect()
    }
}

/// What ops name by index. The numbers in the keys are the indices of dialects and of strings.
#[derive(Default)]
pub struct Tables {
    strings: Table<Bytes>,
    dialects: Table<&'static str>,
    op_names: Table<(u64, u64)>,
    attributes: Table<(u64, Entry)>,
    types: Table<(u64, Entry)>,
}

impl Tables {
    pub fn string(&mut self, bytes: &[u8]) -> u64 {
        let known = self.strings.0.get(bytes).copied();
        known.unwrap_or_else(|| self.strings.index(Bytes::copy_from_slice(bytes)))
    }

    pub fn attribute(&mut self, dialect: &'static str, entry: Entry) -> u64 {
        self.attributes.index((self.dialects.index(dialect), entry))
    }

    pub fn ty(&mut self, dialect: &'static str, entry: Entry) -> u64 {
        self.types.index((self.dialects.index(dialect), entry))
    }

    fn op_name(&mut self, dialect: &'static str, name: &str) -> u64 {
        let name = self.string(name.as_bytes());
        self.op_names.index((self.dialects.index(dialect), name))
    }

    fn builtin_string(&mut self, bytes: &[u8]) -> u64 {
        let entry = Entry::new(2).unsigned(self.string(bytes));
        self.attribute(BUILTIN, entry)
    }

    /// A module's own attributes are strings and integers of 32 or 64 bits.
    fn builtin_attribute(&mut self, value: &Attribute) -> u64 {
        match value {
            Attribute::String(bytes) => self.builtin_string(bytes),
            Attribute::Integer(value, dtype) => {
                let ty = self.ty(BUILTIN, Entry::new(0).unsigned(u64::from(dtype.bits()) << 2));
                self.attribute(BUILTIN, Entry::new(8).unsigned(ty).signed(*value))
            }
            other => unreachable!("a module is given the attribute {other}"),
        }
    }

    fn dictionary(&mut self, entries: &[(Name, u64)]) -> u64 {
        let mut entry = Entry::new(1).unsigned(entries.len() as u64);
        for (name, value) in entries {
            entry = entry.unsigned(self.builtin_string(name.as_bytes())).unsigned(*value);
        }
        self.attribute(BUILTIN, entry)
    }

    fn location(&mut self, name: Option<&str>) -> u64 {
        let unknown = self.attribute(BUILTIN, Entry::new(15));
        name.map_or(unknown, |name| {
            let entry = Entry::new(14).unsigned(self.builtin_string(name.as_bytes()));
            self.attribute(BUILTIN, entry.unsigned(unknown))
        })
    }
}

/// A module whose ops are encoded.
pub struct Encoded {
    tables: Tables,
    ops: Vec<u8>,
}

/// Encodes a `builtin.module` of `functions`, which have no results. Of a location, only its first
/// name is kept.
pub fn module(
    attributes: &Dictionary,
    functions: &[Operation],
    locations: &Locations,
    dialect: &mut impl Dialect,
) -> Encoded {
    let (mut tables, mut out) = (Tables::default(), Vec::new());
    let own =
        attributes.0.iter().map(|(key, value)| (key.clone(), tables.builtin_attribute(value)));
    let own = Vec::from_iter(own);
    // The file is a block of one op.
    unsigned(&mut out, 1 << 1);
    unsigned(&mut out, tables.op_name(BUILTIN, "module"));
    out.push(ATTRIBUTES | REGIONS);
    // One isolated region, of one block with no values.
    let region = [1 << 1 | 1, 1, 0, (functions.len() as u64) << 1];
    for number in [tables.location(None), tables.dictionary(&own)].into_iter().chain(region) {
        unsigned(&mut out, number);
    }
    let mut writer = Writer { tables, out, dialect, locations, places: FxHashMap::default() };
    functions.iter().for_each(|function| writer.operation(function, 0));
    Encoded { tables: writer.tables, ops: writer.out }
}

struct Writer<'a, D> {
    tables: Tables,
    out: Vec<u8>,
    dialect: &'a mut D,
    locations: &'a Locations,
    /// Each value's place among those of the open regions.
    places: FxHashMap<ValueId, u64>,
}

impl<D: Dialect> Writer<'_, D> {
    /// The regions around `op` have `outer` values.
    fn operation(&mut self, op: &Operation, outer: u64) {
        let Writer { tables, out, dialect, locations, places } = self;
        let (name, attributes) = dialect.operation(tables, op);
        let location = tables.location(locations.names(op.location).next());
        let parts = [
            (ATTRIBUTES, attributes.len()),
            (RESULTS, op.result_types.len()),
            (OPERANDS, op.operands.len()),
            (REGIONS, op.regions.len()),
        ];
        unsigned(out, tables.op_name(D::NAME, &name));
        out.push(parts.iter().filter(|(_, count)| *count > 0).map(|(part, _)| part).sum());
        unsigned(out, location);
        if !attributes.is_empty() {
            unsigned(out, tables.dictionary(&attributes));
        }
        if !op.result_types.is_empty() {
            list(out, &Vec::from_iter(op.result_types.iter().map(|ty| dialect.ty(tables, ty))));
        }
        if !op.operands.is_empty() {
            list(out, &Vec::from_iter(op.operands.iter().map(|value| places[value])));
        }
        if !op.regions.is_empty() {
            let is_isolated = outer == 0;
            unsigned(out, (op.regions.len() as u64) << 1 | u64::from(is_isolated));
        }
        op.regions.iter().for_each(|block| self.region(block, location, outer));
    }

    fn region(&mut self, block: &Block, location: u64, outer: u64) {
        let Writer { tables, out, dialect, places, .. } = self;
        let args = block.args.iter().map(|&(value, _)| value);
        let values = args.chain(block.ops.iter().flat_map(|op| op.results.clone()));
        let count = values.clone().count() as u64;
        places.extend(values.zip(outer..));
        let header = (block.ops.len() as u64) << 1 | u64::from(!block.args.is_empty());
        [1, count, header].into_iter().for_each(|number| unsigned(out, number));
        if !block.args.is_empty() {
            unsigned(out, block.args.len() as u64);
        }
        for (_, ty) in &block.args {
            unsigned(out, dialect.ty(tables, ty));
            unsigned(out, location);
        }
        block.ops.iter().for_each(|op| self.operation(op, outer + count));
    }
}

impl Encoded {
    /// The file, in pieces that share the memory of its constants.
    pub fn pieces(self, producer: &str) -> Vec<Bytes> {
        let Encoded { mut tables, ops } = self;
        let names = std::mem::take(&mut tables.dialects).into_list();
        let mut dialects = Vec::new();
        list(
            &mut dialects,
            &Vec::from_iter(names.iter().map(|name| tables.string(name.as_bytes()))),
        );
        by_dialect(&mut dialects, &tables.op_names.into_list(), |&name| name);

        let (attributes, types) = (tables.attributes.into_list(), tables.types.into_list());
        let mut sizes = Vec::new();
        unsigned(&mut sizes, attributes.len() as u64);
        unsigned(&mut sizes, types.len() as u64);
        // The flag says that the entry is not text.
        let size = |entry: &Entry| ((entry.head.len() + entry.blob.len()) as u64) << 1 | 1;
        by_dialect(&mut sizes, &attributes, size);
        by_dialect(&mut sizes, &types, size);
        let entries = attributes.into_iter().chain(types);
        let entries = entries.flat_map(|(_, entry)| [entry.head.into(), entry.blob]).collect();

        let texts = tables.strings.into_list();
        let mut strings = Vec::new();
        list(&mut strings, &Vec::from_iter(texts.iter().rev().map(|text| text.len() as u64 + 1)));
        texts.iter().for_each(|text| strings.extend(text.iter().chain(&[0])));

        let mut header = MAGIC.to_vec();
        unsigned(&mut header, 0);
        header.extend(producer.bytes().chain([0]));
        let mut pieces = vec![Bytes::from(header)];
        let sections: [(usize, Vec<Bytes>); 5] = [
            (DIALECTS, vec![dialects.into()]),
            (ENTRY_SIZES, vec![sizes.into()]),
            (ENTRIES, entries),
            (OPS, vec![ops.into()]),
            (STRINGS, vec![strings.into()]),
        ];
        for (id, content) in sections {
            let mut start = vec![id as u8];
            unsigned(&mut start, content.iter().map(|piece| piece.len() as u64).sum());
            pieces.extend([start.into()].into_iter().chain(content));
        }
        pieces
    }
}

/// A number for each item, in runs that each start with their dialect and their length.
fn by_dialect<T>(out: &mut Vec<u8>, items: &[(u64, T)], number: impl Fn(&T) -> u64) {
    for run in items.chunk_by(|a, b| a.0 == b.0) {
        unsigned(out, run[0].0);
        list(out, &Vec::from_iter(run.iter().map(|(_, item)| number(item))));
    }
}
