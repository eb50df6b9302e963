//! An op's own attributes, which from version 5 on are written in order and without their names.

use std::rc::Rc;

use tpubridge_diagnostic::{Result, error};

use super::Decoder;
use super::sections::since;
use crate::{Attribute, Dictionary, Name};

/// The ways in which an op has listed its properties. Each has another length.
pub type Layouts = Rc<[Vec<Property>]>;

pub struct Property {
    name: Name,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Required,
    Optional,
    Segments(usize),
}

fn builtin(op: &str) -> Option<&'static str> {
    Some(match op {
        "builtin.module" => "sym_name? sym_visibility?",
        "func.func" => {
            "arg_attrs? function_type res_attrs? sym_name sym_visibility? | \
            arg_attrs? function_type no_inline? res_attrs? sym_name sym_visibility?"
        }
        "func.call" => {
            "callee | callee no_inline? | arg_attrs? callee res_attrs? | arg_attrs? callee no_inline? res_attrs?"
        }
        _ => return None,
    })
}

fn property(word: &str) -> Property {
    let segments = word
        .split_once(':')
        .and_then(|(name, count)| Some((name, Kind::Segments(count.parse().ok()?))));
    let optional = word.strip_suffix('?').map(|name| (name, Kind::Optional));
    let (name, kind) = segments.or(optional).unwrap_or((word, Kind::Required));
    Property { name: name.into(), kind }
}

impl Decoder<'_> {
    pub(super) fn properties(&mut self, op: usize, attributes: &mut Dictionary) -> Result<()> {
        let name = &self.tables.op_names[op];
        if !name.is_registered {
            return self.extend(attributes);
        }
        let name = &name.name;
        let layouts = self.layouts.entry(op).or_insert_with(|| {
            let text = builtin(name).map(str::to_owned).or_else(|| self.encodings.properties(name));
            let layouts = text.iter().flat_map(|text| text.split('|'));
            layouts.map(|layout| layout.split_whitespace().map(property).collect()).collect()
        });
        let layouts = layouts.clone();
        // Each property but an array of sizes is one number.
        let (mut ahead, mut numbers) = (self.input, 0);
        while !ahead.is_empty() {
            numbers += ahead.unsigned().map(|_| 1)?;
        }
        self.entries.charge(0, numbers)?;
        let is_sparse = self.tables.version >= since::SPARSE_SEGMENTS;
        let sparse = |each: &Property| match each.kind {
            Kind::Segments(count) if is_sparse => Some(count),
            _ => None,
        };
        let fits = |layout: &&Vec<Property>| {
            layout.len() == numbers || layout.iter().any(|each| sparse(each).is_some())
        };
        let layout = layouts.iter().find(fits).ok_or_else(|| {
            error!(Unsupported, "`{name}` is not known with the properties that it has here")
                .note(format!("they are at byte {}", self.input.position()))
                .help("write the module as text, or as bytecode of version 4, which name them")
        })?;
        for each in layout.iter().filter(|each| sparse(each).is_none()) {
            let value = match each.kind {
                Kind::Optional => self.optional_attribute()?,
                _ => Some(self.attribute()?),
            };
            attributes.0.extend(value.map(|value| (each.name.clone(), value)));
        }
        for (each, count) in layout.iter().filter_map(|each| Some((each, sparse(each)?))) {
            attributes.0.push((each.name.clone(), self.sparse_array(count)?));
        }
        Ok(())
    }

    /// The leading sizes, or those that are not zero, each with its index in its low bits.
    fn sparse_array(&mut self, length: usize) -> Result<Attribute> {
        let mut sizes = vec![0; length];
        let (count, has_indices) = self.input.flagged()?;
        let index_bits =
            if has_indices && count > 0 { self.input.index(9, "width of an index")? } else { 0 };
        for position in 0..count {
            let number = self.unsigned()?;
            let index = if has_indices { number & ((1 << index_bits) - 1) } else { position };
            sizes[self.input.within(index, length, "segment")?] = (number >> index_bits) as i64;
        }
        Ok(Attribute::integers(sizes))
    }
}
