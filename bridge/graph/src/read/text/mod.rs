//! Turns a message in protobuf's text format into its binary form, guided by our schemas.
//!
//! The schemas are a part of TensorFlow's, so a field that they lack is skipped, unless it looks
//! like a typing error or belongs to a message whose every field matters.

mod token;

use std::sync::LazyLock;

use prost::encoding::{WireType, encode_key, encode_varint};
use prost_reflect::{DescriptorPool, FieldDescriptor, Kind, MessageDescriptor};
use token::Tokens;
use tpubridge_diagnostic::site::{site, without_bom};
use tpubridge_diagnostic::{Result, ensure, error, listing, nearest};
use tpubridge_proto::v1::File;

use crate::limits::MAX_NESTING;

static SCHEMAS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(tpubridge_proto::DESCRIPTORS).expect("the built schemas are valid")
});

pub fn to_wire(file: &File, schema: &str) -> Result<Vec<u8>> {
    parse(file, schema, None).map(|parser| parser.wire)
}

/// The function, the name and the offset of each node in `file`.
pub fn node_offsets(file: &File, schema: &str) -> Vec<(String, String, usize)> {
    let nodes = parse(file, schema, Some(Nodes::default())).ok().and_then(|parser| parser.nodes);
    nodes.unwrap_or_default().found
}

fn parse<'a>(file: &'a File, schema: &str, nodes: Option<Nodes>) -> Result<Parser<'a>> {
    let schema = SCHEMAS.get_message_by_name(schema).expect("the schema is one of ours");
    let tokens = Tokens::new(without_bom(&file.content));
    let mut parser = Parser { tokens, wire: Vec::new(), depth: 0, nodes };
    match parser.fields(Some(&schema), None) {
        Ok(()) => Ok(parser),
        Err(error) => Err(error.at_line(site(file, parser.tokens.start()))),
    }
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    wire: Vec<u8>,
    depth: usize,
    /// Filled only for diagnostics.
    nodes: Option<Nodes>,
}

#[derive(Default)]
struct Nodes {
    function: String,
    found: Vec<(String, String, usize)>,
}

impl Nodes {
    fn note(&mut self, field: &FieldDescriptor, value: &[u8], offset: usize) {
        let text = || String::from_utf8_lossy(value).into_owned();
        match field.full_name() {
            "tensorflow.OpDef.name" => self.function = text(),
            "tensorflow.NodeDef.name" => self.found.push((self.function.clone(), text(), offset)),
            "tensorflow.FunctionDefLibrary.function" | "tensorflow.OpList.op" => {
                self.function.clear()
            }
            _ => {}
        }
    }
}

impl Parser<'_> {
    /// Reads fields up to `close`, or to the end. With no schema they are only checked for form.
    fn fields(&mut self, schema: Option<&MessageDescriptor>, close: Option<u8>) -> Result<()> {
        let mut seen = Vec::new();
        while !close.map_or(self.tokens.peek().is_none(), |close| self.tokens.eat(close)) {
            let field = self.field_name(schema)?;
            if let Some(field) = field.as_ref().filter(|field| !is_repeated(field)) {
                let number = field.number();
                ensure!(!seen.contains(&number), BadFile, "`{}` is given twice", field.name());
                seen.push(number);
            }
            let has_colon = self.tokens.eat(b':');
            if self.tokens.eat(b'[') {
                self.list(field.as_ref())?;
            } else if has_colon || matches!(self.tokens.peek(), Some(b'{' | b'<')) {
                self.value(field.as_ref())?;
            } else {
                return Err(self.tokens.expected("`:` or `{`"));
            }
            let _ = self.tokens.eat(b',') || self.tokens.eat(b';');
        }
        Ok(())
    }

    fn field_name(
        &mut self,
        schema: Option<&MessageDescriptor>,
    ) -> Result<Option<FieldDescriptor>> {
        if self.tokens.eat(b'[') {
            // An extension, or the type of an `Any`.
            while self.tokens.word().is_some() || self.tokens.eat(b'/') {}
            return self.tokens.expect(b']').map(|()| None);
        }
        let name = self.tokens.word().ok_or_else(|| self.tokens.expected("a field's name"))?;
        let Some(schema) = schema else { return Ok(None) };
        let field = schema.get_field_by_name(name);
        if field.is_some() || schema.reserved_names().any(|reserved| reserved == name) {
            return Ok(field);
        }
        let known: Vec<String> = schema.fields().map(|field| field.name().to_owned()).collect();
        let unknown = error!(BadFile, "{} has no field `{name}`", schema.name());
        match nearest(name, known.iter().map(String::as_str)) {
            Some(near) => Err(unknown.help(format!("did you mean `{near}`?"))),
            None if self.depth == 0 && self.wire.is_empty()
                || schema.package_name() != "tensorflow" =>
            {
                Err(unknown.help(format!("its fields are {}", listing(&known))))
            }
            None => Ok(None),
        }
    }

    /// The rest of `[a, b]`.
    fn list(&mut self, field: Option<&FieldDescriptor>) -> Result<()> {
        if let Some(field) = field {
            ensure!(is_repeated(field), BadFile, "`{}` takes one value, not a list", field.name());
        }
        if self.tokens.eat(b']') {
            return Ok(());
        }
        self.value(field)?;
        while self.tokens.eat(b',') {
            self.value(field)?;
        }
        self.tokens.expect(b']')
    }

    fn value(&mut self, field: Option<&FieldDescriptor>) -> Result<()> {
        let Some(field) = field else {
            return match self.tokens.peek() {
                Some(b'{' | b'<') => self.message(None),
                Some(b'"' | b'\'') => self.tokens.string(&mut Vec::new()),
                _ => self.tokens.signed_word("a value").map(drop),
            };
        };
        let (number, kind) = (field.number(), field.kind());
        encode_key(number, wire_type(&kind), &mut self.wire);
        self.tokens.peek();
        let offset = self.tokens.start();
        let start = match kind {
            Kind::Message(schema) => self.delimited(|parser| parser.message(Some(&schema)))?,
            Kind::String | Kind::Bytes => {
                self.delimited(|parser| parser.tokens.string(&mut parser.wire))?
            }
            scalar => return self.scalar(&scalar),
        };
        self.nodes.iter_mut().for_each(|nodes| nodes.note(field, &self.wire[start..], offset));
        Ok(())
    }

    fn scalar(&mut self, kind: &Kind) -> Result<()> {
        let tokens = &mut self.tokens;
        let varint = match kind {
            Kind::Float => return tokens.float::<f32>().map(|x| self.wire.extend(x.to_le_bytes())),
            Kind::Double => {
                return tokens.float::<f64>().map(|x| self.wire.extend(x.to_le_bytes()));
            }
            Kind::Fixed32 => {
                return tokens.integer::<u32>().map(|x| self.wire.extend(x.to_le_bytes()));
            }
            Kind::Fixed64 => {
                return tokens.integer::<u64>().map(|x| self.wire.extend(x.to_le_bytes()));
            }
            Kind::Bool => match tokens.word() {
                Some("true" | "True" | "t" | "1") => 1,
                Some("false" | "False" | "f" | "0") => 0,
                _ => return Err(tokens.expected("`true` or `false`")),
            },
            Kind::Enum(values) if tokens.peek().is_some_and(|byte| byte.is_ascii_alphabetic()) => {
                let name = tokens.word().unwrap_or_default();
                let value = values.get_value_by_name(name).ok_or_else(|| {
                    let known: Vec<String> = values.values().map(|v| v.name().to_owned()).collect();
                    error!(BadFile, "`{name}` is not a {}", values.name())
                        .suggest(name, known.iter().map(String::as_str))
                })?;
                value.number() as u64
            }
            Kind::Enum(_) | Kind::Int32 => tokens.integer::<i32>()? as u64,
            Kind::Uint32 => tokens.integer::<u32>()?.into(),
            Kind::Uint64 => tokens.integer()?,
            _ => tokens.integer::<i64>()? as u64,
        };
        encode_varint(varint, &mut self.wire);
        Ok(())
    }

    fn message(&mut self, schema: Option<&MessageDescriptor>) -> Result<()> {
        let close =
            if self.tokens.eat(b'<') { b'>' } else { self.tokens.expect(b'{').map(|()| b'}')? };
        self.depth += 1;
        ensure!(
            self.depth <= MAX_NESTING,
            LimitExceeded,
            "messages nest past the limit of {MAX_NESTING} levels"
        );
        self.fields(schema, Some(close))?;
        self.depth -= 1;
        Ok(())
    }

    /// Writes what `body` writes, after its length, and returns where it starts. The length is
    /// padded to five bytes, so that it can be filled in afterwards.
    fn delimited(&mut self, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<usize> {
        self.wire.extend([0x80, 0x80, 0x80, 0x80, 0]);
        let start = self.wire.len();
        body(self)?;
        let length = (self.wire.len() - start) as u64;
        for (group, byte) in self.wire[start - 5..start].iter_mut().enumerate() {
            *byte |= (length >> (7 * group)) as u8 & 0x7f;
        }
        Ok(start)
    }
}

fn is_repeated(field: &FieldDescriptor) -> bool {
    field.is_list() || field.is_map()
}

fn wire_type(kind: &Kind) -> WireType {
    match kind {
        Kind::Message(_) | Kind::String | Kind::Bytes => WireType::LengthDelimited,
        Kind::Float | Kind::Fixed32 => WireType::ThirtyTwoBit,
        Kind::Double | Kind::Fixed64 => WireType::SixtyFourBit,
        _ => WireType::Varint,
    }
}
