//! The syntax of MLIR. This file has the tokens; the others add types, attributes and ops.

mod attribute;
mod dense;
mod op;
mod types;

use rustc_hash::FxHashMap;
use tpubridge_diagnostic::{Diagnostic, Result, bail, ensure, error};
use tpubridge_proto::v1::File;

use super::syntax::{Attribute, Module};
use crate::limits::{MAX_ALIAS_GROWTH, MAX_NESTING};
use crate::read::format::{is_line_end, without_bom};
use crate::read::site::{expected, site};

pub fn module(file: &File) -> Result<Module<'_>> {
    let mut parser = Parser { text: without_bom(&file.content), line: 1, ..Parser::default() };
    match parser.top_level() {
        Ok(module) => Ok(module),
        Err(error) => Err(error.at_line(site(file, parser.start))),
    }
}

#[derive(Default)]
struct Parser<'a> {
    text: &'a [u8],
    position: usize,
    /// Where the token last looked at begins.
    start: usize,
    /// The number of the line that holds the offset `counted`.
    line: usize,
    counted: usize,
    depth: usize,
    /// The greatest depth since an alias's definition began.
    deepest: usize,
    /// By name, with its `#` or `!`.
    aliases: FxHashMap<&'a str, Alias>,
    /// The bytes of text that aliases have stood for so far.
    expanded: usize,
    referenced: Vec<String>,
}

/// Aliases can name each other, so a short text could stand for a huge or a deep tree. Each use
/// is charged what the alias would cost if it were written out.
struct Alias {
    value: Attribute,
    depth: usize,
    bytes: usize,
}

impl<'a> Parser<'a> {
    fn top_level(&mut self) -> Result<Module<'a>> {
        let (mut ops, mut locations) = (Vec::new(), FxHashMap::default());
        // `{-#` opens the file's trailing metadata.
        while self.peek().is_some() && !self.eat("{-#") {
            if !matches!(self.peek(), Some(b'#' | b'!')) {
                ops.push(self.op()?);
                continue;
            }
            let name = self.prefixed_name()?;
            self.expect("=")?;
            if let Some(location) = self.location()? {
                locations.insert(name.to_owned(), String::from_utf8_lossy(location).into_owned());
                continue;
            }
            let before = self.position + self.expanded;
            self.deepest = 0;
            let value = self.attribute()?;
            let bytes = self.position + self.expanded - before;
            self.aliases.insert(name, Alias { value, depth: self.deepest, bytes });
        }
        Ok(Module { ops, locations, referenced: std::mem::take(&mut self.referenced) })
    }

    fn alias(&mut self, name: &str) -> Result<Option<Attribute>> {
        let Some(alias) = self.aliases.get(name) else {
            let is_dialect = name.contains('.') || self.text.get(self.position) == Some(&b'<');
            ensure!(is_dialect || name.starts_with("#loc"), BadFile, "`{name}` is not defined");
            return Ok(None);
        };
        self.expanded += alias.bytes;
        ensure!(
            self.expanded <= MAX_ALIAS_GROWTH * self.text.len(),
            LimitExceeded,
            "aliases expand past the limit of {MAX_ALIAS_GROWTH} times the file's size"
        );
        let (depth, value) = (self.depth + alias.depth, alias.value.clone());
        self.reach(depth).map(|()| Some(value))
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
    fn nested<T>(&mut self, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        self.reach(self.depth)?;
        let value = body(self)?;
        self.depth -= 1;
        Ok(value)
    }

    fn rest(&self) -> &'a [u8] {
        &self.text[self.position..]
    }

    /// The first byte of the next token.
    fn peek(&mut self) -> Option<u8> {
        loop {
            self.start = self.position;
            match *self.rest() {
                [b'/', b'/', ..] => _ = self.take(|byte| !is_line_end(byte)),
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

    fn eat(&mut self, symbol: &str) -> bool {
        let found = self.peek().is_some() && self.rest().starts_with(symbol.as_bytes());
        self.position += if found { symbol.len() } else { 0 };
        found
    }

    fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    fn expected(&self, what: &str) -> Diagnostic {
        expected(what, &self.text[self.start..])
    }

    /// A bare identifier, or nothing.
    fn word(&mut self) -> &'a str {
        self.peek();
        self.take_ascii(|byte| byte.is_ascii_alphanumeric() || b"_$.".contains(&byte))
    }

    fn eat_word(&mut self, word: &str) -> bool {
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

    fn count(&mut self) -> Result<usize> {
        self.peek();
        let digits = self.take_ascii(|byte| byte.is_ascii_digit());
        digits.parse::<u32>().map(|count| count as usize).map_err(|_| self.expected("a count"))
    }

    fn string(&mut self) -> Result<Vec<u8>> {
        self.expect("\"")?;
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
        Ok(bytes)
    }

    /// A bare identifier or a string.
    fn name(&mut self, what: &str) -> Result<String> {
        if self.peek() == Some(b'"') {
            return Ok(String::from_utf8_lossy(&self.string()?).into_owned());
        }
        Some(self.word().to_owned())
            .filter(|word| !word.is_empty())
            .ok_or_else(|| self.expected(what))
    }

    /// Items with commas between them, up to and including `close`.
    fn until<T>(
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
    fn skip_to_close(&mut self) -> Result<&'a [u8]> {
        let (start, mut open) = (self.position, 1usize);
        while open > 0 {
            self.take(|byte| !b"\"/-<>()[]{}".contains(&byte));
            match self.peek() {
                None => {
                    self.start = start.saturating_sub(1);
                    bail!(BadFile, "this bracket is never closed");
                }
                Some(b'"') => _ = self.string()?,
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

    /// The inside of a `loc(...)`, if one is next.
    fn location(&mut self) -> Result<Option<&'a [u8]>> {
        if !self.eat_word("loc") {
            return Ok(None);
        }
        self.expect("(")?;
        self.skip_to_close().map(Some)
    }
}
