//! The file's header, and the tables that ops name by index.

use bytes::Bytes;
use tpubridge_diagnostic::{Result, ensure, error};

use super::MAGIC;
use super::input::Input;
use crate::Name;

/// The version of the format that brought each feature.
pub mod since {
    pub const DIALECT_VERSIONS: u64 = 1;
    pub const LAZY_REGIONS: u64 = 2;
    pub const USE_LIST_ORDERS: u64 = 3;
    pub const OPTIONAL_LOCATIONS: u64 = 4;
    pub const PROPERTIES: u64 = 5;
    pub const SPARSE_SEGMENTS: u64 = 6;
}

const NEWEST_VERSION: u64 = 6;

/// Bytes in the name of a dialect or an op.
const MAX_NAME_BYTES: usize = 256;

/// Sections, by their ids.
pub const STRINGS: usize = 0;
pub const DIALECTS: usize = 1;
pub const ENTRIES: usize = 2;
pub const ENTRY_SIZES: usize = 3;
pub const OPS: usize = 4;
const RESOURCES: usize = 5;
const RESOURCE_SIZES: usize = 6;
const PROPERTIES: usize = 8;

pub struct Tables<'a> {
    pub version: u64,
    pub strings: Vec<Bytes>,
    pub dialects: Vec<Name>,
    pub op_names: Vec<OpName>,
    pub attributes: Vec<Entry<'a>>,
    pub types: Vec<Entry<'a>>,
    pub properties: Vec<Input<'a>>,
    /// The dialects' resources. Only a blob has a value.
    pub resources: Vec<Option<Bytes>>,
    pub ops: Input<'a>,
}

pub struct OpName {
    pub name: Name,
    /// The writer knew the op, and so wrote its properties without their names.
    pub is_registered: bool,
}

/// An attribute or a type.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub dialect: usize,
    pub is_text: bool,
    pub content: Input<'a>,
}

/// The format's version, and the producer.
pub fn header(input: &mut Input) -> Result<(u64, String)> {
    ensure!(input.take(MAGIC.len())?.rest() == MAGIC, BadFile, "the file is not MLIR bytecode");
    Ok((input.unsigned()?, String::from_utf8_lossy(input.until_zero()?).into_owned()))
}

impl<'a> Tables<'a> {
    pub fn read(content: &'a Bytes) -> Result<Self> {
        let mut input = Input::new(content);
        let (version, _) = header(&mut input)?;
        if version > NEWEST_VERSION {
            return Err(error!(Unsupported, "the bytecode has version {version}, and the newest that is read is {NEWEST_VERSION}")
                .help("write it for an older version, or as text"));
        }
        let mut sections = [None; PROPERTIES + 1];
        while !input.is_empty() {
            let (id, section) = input.section()?;
            let id = section.within(id.into(), sections.len(), "section")?;
            if sections[id].replace(section).is_some() {
                return Err(section.damaged(format_args!("section {id} appears twice")));
            }
        }
        let needed = |id: usize| {
            sections[id].ok_or_else(|| input.damaged(format_args!("section {id} is missing")))
        };
        let (dialects, op_names, attributes, types, properties, resources) = Default::default();
        let (strings, ops) = (strings(needed(STRINGS)?)?, needed(OPS)?);
        let mut tables = Tables {
            version,
            strings,
            dialects,
            op_names,
            attributes,
            types,
            properties,
            resources,
            ops,
        };
        tables.read_dialects(needed(DIALECTS)?)?;
        tables.read_entries(needed(ENTRY_SIZES)?, needed(ENTRIES)?)?;
        if let Some(sizes) = sections[RESOURCE_SIZES] {
            tables.read_resources(sizes, needed(RESOURCES)?)?;
        }
        if let Some(mut input) = sections[PROPERTIES].filter(|section| !section.is_empty()) {
            for _ in 0..input.count()? {
                let length = input.count()?;
                tables.properties.push(input.take(length)?);
            }
        }
        Ok(tables)
    }

    /// A string's index, which has a flag from the version `flagged_since` on.
    fn name(&self, input: &mut Input, flagged_since: u64) -> Result<(&str, bool)> {
        let (index, flag) = if self.version < flagged_since {
            (input.unsigned()?, false)
        } else {
            input.flagged()?
        };
        let bytes = &self.strings[input.within(index, self.strings.len(), "string")?];
        let name = Some(bytes)
            .filter(|bytes| bytes.len() <= MAX_NAME_BYTES)
            .and_then(|bytes| str::from_utf8(bytes).ok());
        Ok((name.ok_or_else(|| input.damaged("this is no name of an op or a dialect"))?, flag))
    }

    fn read_dialects(&mut self, mut input: Input) -> Result<()> {
        for _ in 0..input.count()? {
            let (name, has_version) = self.name(&mut input, since::DIALECT_VERSIONS)?;
            self.dialects.push(name.into());
            if has_version {
                input.section()?;
            }
        }
        if self.version >= since::OPTIONAL_LOCATIONS {
            let _op_count = input.unsigned()?;
        }
        while !input.is_empty() {
            let dialect = input.item(&self.dialects, "dialect")?;
            for _ in 0..input.count()? {
                let (name, is_registered) = self.name(&mut input, since::PROPERTIES)?;
                self.op_names
                    .push(OpName { name: format!("{dialect}.{name}").into(), is_registered });
            }
        }
        Ok(())
    }

    fn read_entries(&mut self, mut sizes: Input, mut contents: Input<'a>) -> Result<()> {
        let (attributes, types) = (sizes.count()?, sizes.count()?);
        let mut entries = Vec::new();
        while !sizes.is_empty() {
            let dialect = sizes.index(self.dialects.len(), "dialect")?;
            for _ in 0..sizes.count()? {
                let (size, is_encoded) = sizes.flagged()?;
                let content = contents.take(contents.fitting(size.max(1))?)?;
                entries.push(Entry { dialect, is_text: !is_encoded, content });
            }
        }
        if entries.len() != attributes + types {
            return Err(sizes.damaged("the attributes and types are not as many as stated"));
        }
        self.types = entries.split_off(attributes);
        self.attributes = entries;
        Ok(())
    }

    /// Groups of resources: first those of outside tools, which no attribute names, then each dialect's.
    fn read_resources(&mut self, mut sizes: Input, mut contents: Input) -> Result<()> {
        const BLOB: u8 = 0;
        let mut external = sizes.count()?;
        while !sizes.is_empty() {
            let _owner = sizes.unsigned()?;
            for _ in 0..sizes.count()? {
                let (_key, size, kind) = (sizes.unsigned()?, sizes.unsigned()?, sizes.byte()?);
                let mut content = contents.take(contents.fitting(size)?)?;
                let mut blob = None;
                if kind == BLOB && !content.is_empty() {
                    let (alignment, length) = (content.unsigned()?, content.count()?);
                    content.align(alignment)?;
                    blob = Some(content.take(length)?.share());
                }
                self.resources.extend((external == 0).then_some(blob));
            }
            external = external.saturating_sub(1);
        }
        Ok(())
    }
}

/// The sizes come first, from the last string's to the first's. Each string ends with a zero.
fn strings(mut input: Input) -> Result<Vec<Bytes>> {
    let sizes: Vec<usize> = (0..input.count()?).map(|_| input.count()).collect::<Result<_>>()?;
    let string = |&size: &usize| Ok(input.take(size.max(1))?.take(size.max(1) - 1)?.share());
    let strings = sizes.iter().rev().map(string).collect::<Result<_>>()?;
    input.finish().map(|()| strings)
}
