//! Bytecode that no writer would make, put together by hand.

use tpubridge_diagnostic::Result;
use tpubridge_mlir::bytecode::{self, Decoder, Encodings};
use tpubridge_mlir::text::{Forms, Parser};
use tpubridge_mlir::{Attribute, Module, Operation, Type};

struct NoDialect;

impl Forms for NoDialect {
    fn operation(&self, parser: &mut Parser, _: &mut Operation) -> Result<()> {
        Err(parser.expected("a generic op"))
    }

    fn attribute(&self, _: &mut Parser, _: &str) -> Result<Option<Attribute>> {
        Ok(None)
    }

    fn ty(&self, _: &mut Parser, _: &str) -> Result<Option<Type>> {
        Ok(None)
    }
}

impl Encodings for NoDialect {
    fn decode_attribute(&self, _: &str, decoder: &mut Decoder) -> Result<Attribute> {
        Err(decoder.damaged("an attribute is not builtin"))
    }

    fn decode_type(&self, _: &str, decoder: &mut Decoder) -> Result<Type> {
        Err(decoder.damaged("a type is not builtin"))
    }

    fn properties(&self, _: &str) -> Option<String> {
        None
    }
}

/// Each in the longest form of a varint.
fn numbers(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| [0].into_iter().chain(value.to_le_bytes())).collect()
}

/// A file of version 0 with the op `builtin.a` and the type `f32`. Its attributes are an unknown
/// location, the string `a`, a dictionary of the fourth, and then `attributes`.
fn read(attributes: &[Vec<u64>], ops: Vec<u8>) -> Result<Module> {
    let fixed = [vec![15], vec![2, 1], vec![1, 1, 1, 3]];
    let entries: Vec<Vec<u8>> =
        fixed.iter().chain(attributes).chain([&vec![5]]).map(|each| numbers(each)).collect();
    let count = entries.len() as u64;
    let sizes: Vec<u64> = entries.iter().map(|entry| 2 * entry.len() as u64 + 1).collect();
    let sections = [
        [numbers(&[2, 2, 8]), b"builtin\0a\0".to_vec()].concat(),
        numbers(&[1, 0, 0, 1, 1]),
        entries.concat(),
        [numbers(&[count - 1, 1, 0, count]), numbers(&sizes)].concat(),
        ops,
    ];
    let mut file = [bytecode::MAGIC, &numbers(&[0]), b"\0"].concat();
    for (id, section) in (0..).zip(sections) {
        file.extend([vec![id], numbers(&[section.len() as u64]), section].concat());
    }
    bytecode::parse(&file.into(), &NoDialect)
}

/// A block of one op, which has the parts in the mask `parts`.
fn block(parts: u8, rest: &[u64]) -> Vec<u8> {
    [numbers(&[2, 0]), vec![parts], numbers(&[0]), numbers(rest)].concat()
}

fn with_attributes(attributes: &[Vec<u64>]) -> Result<Module> {
    read(attributes, block(1, &[2]))
}

#[track_caller]
fn assert_refused(result: Result<Module>, words: &str) {
    let refusal = result.expect_err("it is read").to_string();
    assert!(refusal.contains(words), "{refusal}");
}

/// Lists, of which each holds the next `copies` times, around a unit.
fn tower(levels: u64, copies: usize) -> Vec<Vec<u64>> {
    let list = |level| [vec![0, copies as u64], vec![4 + level; copies]].concat();
    (0..levels).map(list).chain([vec![7]]).collect()
}

#[test]
fn shared_attributes_can_neither_explode_nor_nest_without_end() {
    let module = with_attributes(&tower(2, 2)).unwrap();
    assert_eq!(module.ops[0].attributes.to_string(), "{a = [[true, true], [true, true]]}");
    assert_refused(with_attributes(&tower(60, 2)), "expand past the limit");
    assert_refused(with_attributes(&tower(10_000, 1)), "100 levels");
}

#[test]
fn an_attribute_that_contains_itself_is_refused() {
    assert_refused(with_attributes(&[vec![0, 1, 4], vec![0, 1, 3]]), "contains itself");
}

#[test]
fn regions_nest_to_a_limit() {
    let nested = |levels| [block(16, &[2, 1, 0]).repeat(levels), numbers(&[0])].concat();
    assert_eq!(read(&[], nested(50)).unwrap().ops[0].regions.len(), 1);
    assert_refused(read(&[], nested(10_000)), "100 levels");
}

#[test]
fn a_size_is_checked_before_anything_is_allocated() {
    let huge = 1 << 60;
    assert_refused(with_attributes(&[vec![0, huge]]), "a size is");
    assert_refused(read(&[], block(2, &[huge])), "a size is");
    assert_refused(read(&[], block(16, &[2, 1, huge])), "a size is");
}

#[test]
fn a_value_must_be_defined_before_it_is_used() {
    let uses_own_result = [block(16, &[2, 1, 1]), block(2 | 4, &[1, 0, 1, 0])].concat();
    assert_refused(read(&[], uses_own_result), "used before it is defined");
}
