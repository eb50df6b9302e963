//! The syntax of MLIR text. This file has the tokens; the others add types, attributes and ops.

mod attribute;
mod dense;
mod operation;
mod resource;
mod types;

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tpubridge_diagnostic::site::{expected, site, without_bom};
use tpubridge_diagnostic::{Diagnostic, Result, bail, ensure, error};
use tpubridge_proto::v1::File;
use tpubridge_tensor::Dtype;

use crate::location::Part;
use crate::{Attribute, MAX_ALIAS_GROWTH, MAX_NESTING, Module, Name, Operation, Type, ValueId};

/// The spellings that dialects have of their own.
pub trait Forms {
    /// Reads what follows the name of an op that is not in the generic form.
    fn operation(&self, parser: &mut Parser, op: &mut Operation) -> Result<()>;

    /// Reads what follows `#name<`, or nothing if the attribute is to be skipped.
    fn attribute(&self, parser: &mut Parser, name: &str) -> Result<Option<Attribute>>;

    /// Reads what follows `!name`, or nothing if any `<...>` is to be skipped.
    fn ty(&self, parser: &mut Parser, name: &str) -> Result<Option<Type>>;

    /// How a constant lists the elements of a dialect's type, if not as strings.
    fn stored_as(&self, _element: &Type) -> Option<Dtype> {
        None
    }
}

pub fn parse(file: &File, forms: &dyn Forms) -> Result<Module> {
    let mut parser = Parser::new(without_bom(&file.content), forms);
    parser.top_level().map_err(|error| error.at_line(site(file, parser.start)))?;
    Ok(parser.module)
}

/// One attribute or type, such as a string may hold.
pub fn parse_attribute(text: &[u8], forms: &dyn Forms) -> Result<Attribute> {
    Parser::new(text, forms).only_attribute()
}

pub struct Parser<'a> {
    forms: &'a dyn Forms,
    pub(crate) module: Module,
    text: &'a [u8],
    position: usize,
    /// Where the token last looked at begins.
    start: usize,
    /// The number of the line that holds the offset `counted`.
    line: usize,
    counted: usize,
    depth: usize,
    /// The greatest depth since an alias's definition began.
    pub(crate) deepest: usize,
    /// By name, with its `#` or `!`.
    aliases: FxHashMap<&'a str, Alias>,
    /// The bytes of text that aliases have stood for so far.
    expanded: usize,
    /// The index of each `#name = loc(...)`, from its first mention on.
    locations: FxHashMap<&'a str, usize>,
    /// The `%` names in scope, and the same in the order of their definition.
    values: FxHashMap<&'a str, Range<ValueId>>,
    defined: Vec<&'a str>,
    next_value: ValueId,
    /// The blobs of the file's trailer, once a constant has asked for one.
    resources: Option<FxHashMap<Name, Bytes>>,
}

/// Aliases can name each other, so a short text could stand for a huge or a deep tree. Each use
/// is charged what the alias would cost if it were written out.
struct Alias {
    value: Attribute,
    depth: usize,
    bytes: usize,
}

impl<'a> Parser<'a> {
    pub(crate) fn new(text: &'a [u8], forms: &'a dyn Forms) -> Self {
        let [position, start, counted, depth, deepest, expanded, next_value] = [0; _];
        let (module, aliases, locations, values, defined) = Default::default();
        Parser {
            forms,
            module,
            text,
            position,
            start,
            line: 1,
            counted,
            depth,
            deepest,
            aliases,
            expanded,
            locations,
            values,
            defined,
            next_value,
            resources: None,
        }
    }

    pub(crate) fn only_attribute(&mut self) -> Result<Attribute> {
        let attribute = self.attribute()?;
        if self.peek().is_some() { Err(self.expected("the end")) } else { Ok(attribute) }
    }

    fn top_level(&mut self) -> Result<()> {
        // `{-#` opens the file's trailing metadata.
        while self.peek().is_some() && !self.eat("{-#") {
            if !matches!(self.peek(), Some(b'#' | b'!')) {
                let op = self.operation()?;
                self.module.ops.push(op);
                continue;
            }
            let name = self.prefixed_name()?;
            self.expect("=")?;
            if let Some(location) = self.location()? {
                let alias = self.location_alias(name);
                self.module.locations.0[alias] = vec![Part::Other(location)];
                continue;
            }
            let before = self.position + self.expanded;
            self.deepest = 0;
            let value = self.attribute()?;
            let bytes = self.position + self.expanded - before;
            self.aliases.insert(name, Alias { value, depth: self.deepest, bytes });
        }
        Ok(())
    }

    fn alias(&mut self, name: &str) -> Result<Option<Attribute>> {
        let Some(alias) = self.aliases.get(name) else {
            let is_dialect = name.contains('.') || self.text.get(self.position) == Some(&b'<');
            ensure!(is_dialect || name.starts_with("#loc"), BadFile, "`{name}` is not defined");
            return Ok(None);
        };
        let (depth, bytes, value) = (self.depth + alias.depth, alias.bytes, alias.value.clone());
        self.expand(bytes)?;
        self.reach(depth).map(|()| Some(value))
    }

    fn expand(&mut self, bytes: usize) -> Result<()> {
        self.expanded += bytes;
        ensure!(
            self.expanded <= MAX_ALIAS_GROWTH * self.text.len(),
            LimitExceeded,
            "aliases expand past the limit of {MAX_ALIAS_GROWTH} times the file's size"
        );
        Ok(())
    }

    fn reach(&mut self, depth: usize) -> Result<()> {
        self.deepest = self.deepest.max(depth);
        ensure!(
            depth <= MAX_NESTING,
            LimitExceeded,
            "the text nests past the limit of {MAX_NESTING} levels"
        );
        Ok(())
    }

    /// Every recursion goes through here.
    pub fn nested<T>(&mut self, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        self.reach(self.depth)?;
        let value = body(self)?;
        self.depth -= 1;
        Ok(value)
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.text[self.position..]
    }

    /// The first byte of the next token.
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            self.start = self.position;
            match *self.rest() {
                [b'/', b'/', ..] => _ = self.take(|byte| !b"\n\r".contains(&byte)),
                [byte, ..] if byte.is_ascii_whitespace() => self.position += 1,
                _ => return self.rest().first().copied(),
            }
        }
    }

    fn take(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = self.rest();
        let length = rest.iter().position(|&byte| !wanted(byte)).unwrap_or(rest.len());
        self.position += length;
        &rest[..length]
    }

    fn take_ascii(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        str::from_utf8(self.take(wanted)).unwrap_or_default()
    }

    pub fn eat(&mut self, symbol: &str) -> bool {
        let found = self.peek().is_some() && self.rest().starts_with(symbol.as_bytes());
        self.position += if found { symbol.len() } else { 0 };
        found
    }

    pub fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    pub fn expected(&self, what: &str) -> Diagnostic {
        expected(what, &self.text[self.start..])
    }

    /// A bare identifier, or nothing.
    pub fn word(&mut self) -> &'a str {
        self.peek();
        self.take_ascii(|byte| byte.is_ascii_alphanumeric() || b"_$.".contains(&byte))
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        let found = self.word() == word;
        self.position = if found { self.position } else { self.start };
        found
    }

    /// A name with its `%`, `#`, `!` or `^`.
    fn prefixed_name(&mut self) -> Result<&'a str> {
        let sigil = self.peek().ok_or_else(|| self.expected("a name"))?;
        self.position += 1;
        let is_part = |byte: u8| {
            byte.is_ascii_alphanumeric() || b"_$.".contains(&byte) || (byte, sigil) == (b'-', b'%')
        };
        match self.take(is_part).is_empty() {
            true => Err(self.expected("a name")),
            false => Ok(str::from_utf8(&self.text[self.start..self.position]).unwrap_or_default()),
        }
    }

    pub fn count(&mut self) -> Result<usize> {
        self.peek();
        let digits = self.take_ascii(|byte| byte.is_ascii_digit());
        digits.parse::<u32>().map(|count| count as usize).map_err(|_| self.expected("a count"))
    }

    /// A signed number with no type after it.
    pub fn integer(&mut self) -> Result<i64> {
        self.peek();
        let digits = self.take_ascii(|byte| byte.is_ascii_digit() || byte == b'-');
        digits.parse().map_err(|_| self.expected("an integer"))
    }

    pub fn string(&mut self) -> Result<Bytes> {
        self.unescaped().map(|bytes| bytes.into_owned().into())
    }

    fn unescaped(&mut self) -> Result<Cow<'a, [u8]>> {
        self.expect("\"")?;
        let rest = self.rest();
        if let Some(end) =
            memchr::memchr3(b'"', b'\\', b'\n', rest).filter(|&end| rest[end] == b'"')
        {
            self.position += end + 1;
            return Ok(rest[..end].into());
        }
        let mut bytes = Vec::new();
        loop {
            bytes.extend(self.take(|byte| !b"\"\\\n".contains(&byte)));
            let (byte, length) = match *self.rest() {
                [b'"', ..] => break,
                [b'\\', byte @ (b'"' | b'\\'), ..] => (byte, 2),
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', high, low, ..] => {
                    let unknown = |_| error!(BadFile, "this string has an unknown escape");
                    (hex::decode([high, low]).map_err(unknown)?[0], 3)
                }
                _ => bail!(BadFile, "this string is not closed on its line"),
            };
            bytes.push(byte);
            self.position += length;
        }
        self.position += 1;
        Ok(bytes.into())
    }

    /// A bare identifier or a string.
    pub fn name(&mut self, what: &str) -> Result<Name> {
        if self.peek() == Some(b'"') {
            return Ok(String::from_utf8_lossy(&self.unescaped()?).into());
        }
        Some(self.word())
            .filter(|word| !word.is_empty())
            .map(Name::from)
            .ok_or_else(|| self.expected(what))
    }

    /// Items with commas between them, up to and including `close`.
    pub fn until<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Passes the bracket that closes the one just opened, and returns the text before it.
    pub fn skip_to_close(&mut self) -> Result<&'a [u8]> {
        let (start, mut open) = (self.position, 1usize);
        while open > 0 {
            self.take(|byte| !b"\"/-<>()[]{}".contains(&byte));
            match self.peek() {
                None => {
                    self.start = start.saturating_sub(1);
                    bail!(BadFile, "this bracket is never closed");
                }
                Some(b'"') => _ = self.unescaped()?,
                Some(b'-') if self.eat("->") => {}
                Some(byte) => {
                    open += usize::from(b"<([{".contains(&byte));
                    open -= usize::from(b">)]}".contains(&byte));
                    self.position += 1;
                }
            }
        }
        Ok(&self.text[start..self.position - 1])
    }

    /// A `loc(...)`, if one is next. Call sites and fusions list their parts in the order wanted.
    pub fn location(&mut self) -> Result<Option<usize>> {
        if !self.eat_word("loc") {
            return Ok(None);
        }
        self.expect("(")?;
        let start = self.position;
        self.skip_to_close()?;
        let (end, mut parts) = (std::mem::replace(&mut self.position, start), Vec::new());
        while let Some(byte) = self.peek().filter(|_| self.position < end) {
            match byte {
                b'"' => {
                    let name = self.name("a file")?;
                    if self.eat(":") && self.peek().is_some_and(|next| next.is_ascii_digit()) {
                        parts.push(Part::Line(name, self.count()? as u32));
                    } else {
                        parts.push(Part::Name(name));
                    }
                }
                b'#' => {
                    let name = self.prefixed_name()?;
                    parts.push(Part::Other(self.location_alias(name)));
                }
                // What a fusion says of itself is no part of a place.
                b'<' => {
                    self.position += 1;
                    self.skip_to_close()?;
                }
                _ => self.position += 1,
            }
        }
        self.position = end;
        self.module.locations.0.push(parts);
        Ok(Some(self.module.locations.0.len() - 1))
    }

    fn location_alias(&mut self, name: &'a str) -> usize {
        *self.locations.entry(name).or_insert_with(|| {
            self.module.locations.0.push(Vec::new());
            self.module.locations.0.len() - 1
        })
    }
}
