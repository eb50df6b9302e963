//! The tokens of protobuf's text format.

use std::any::type_name;
use std::ops::Neg;
use std::str::FromStr;

use tpubridge_diagnostic::site::expected;
use tpubridge_diagnostic::{Diagnostic, Result, bail};

use crate::read::format::is_line_end;

pub struct Tokens<'a> {
    text: &'a [u8],
    position: usize,
    /// Where the token last looked at begins.
    start: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Tokens { text, position: 0, start: 0 }
    }

    pub fn start(&self) -> usize {
        self.start
    }

    /// The first byte of the next token.
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            self.start = self.position;
            match *self.text.get(self.position)? {
                b'#' => self.position += self.span(|byte| !is_line_end(byte)).len(),
                byte if byte.is_ascii_whitespace() => self.position += 1,
                byte => return Some(byte),
            }
        }
    }

    pub fn eat(&mut self, symbol: u8) -> bool {
        let found = self.peek() == Some(symbol);
        self.position += usize::from(found);
        found
    }

    pub fn expect(&mut self, symbol: u8) -> Result<()> {
        match self.eat(symbol) {
            true => Ok(()),
            false => Err(self.expected(&format!("`{}`", char::from(symbol)))),
        }
    }

    /// An error about the token last looked at.
    pub fn expected(&self, what: &str) -> Diagnostic {
        expected(what, &self.text[self.start..])
    }

    /// A name or a number with no sign.
    pub fn word(&mut self) -> Option<&'a str> {
        let is_number = matches!(self.peek()?, b'0'..=b'9' | b'.');
        let mut previous = 0;
        let word = self.span(|byte| {
            let in_exponent = is_number && matches!((previous, byte), (b'e' | b'E', b'+' | b'-'));
            previous = byte;
            byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.') || in_exponent
        });
        self.position += word.len();
        str::from_utf8(word).ok().filter(|word| !word.is_empty())
    }

    /// A word, and whether a minus sign is before it.
    pub fn signed_word(&mut self, what: &str) -> Result<(bool, &'a str)> {
        let negative = self.eat(b'-');
        Ok((negative, self.word().ok_or_else(|| self.expected(what))?))
    }

    pub fn integer<T: TryFrom<i128>>(&mut self) -> Result<T> {
        let (negative, word) = self.signed_word("an integer")?;
        let size = match word.as_bytes() {
            [b'0', b'x' | b'X', ..] => i128::from_str_radix(&word[2..], 16),
            [b'0', ..] => i128::from_str_radix(word, 8),
            _ => word.parse(),
        };
        let value =
            size.ok().and_then(|size| T::try_from(if negative { -size } else { size }).ok());
        value.ok_or_else(|| self.expected(&format!("an integer that fits {}", type_name::<T>())))
    }

    pub fn float<T: FromStr + Neg<Output = T>>(&mut self) -> Result<T> {
        let (negative, word) = self.signed_word("a number")?;
        let size = word.parse().ok().or_else(|| word.strip_suffix(['f', 'F'])?.parse().ok());
        let size: T = size.ok_or_else(|| self.expected("a number"))?;
        Ok(if negative { -size } else { size })
    }

    /// Appends the bytes of a string, and of any strings right after it.
    pub fn string(&mut self, out: &mut Vec<u8>) -> Result<()> {
        if !matches!(self.peek(), Some(b'"' | b'\'')) {
            return Err(self.expected("a string in quotes"));
        }
        while let Some(quote @ (b'"' | b'\'')) = self.peek() {
            self.position += 1;
            loop {
                match self.next_byte() {
                    None | Some(b'\n') => bail!(BadFile, "this string is not closed on its line"),
                    Some(b'\\') => self.escape(out)?,
                    Some(byte) if byte == quote => break,
                    Some(byte) => out.push(byte),
                }
            }
        }
        Ok(())
    }

    /// What follows a backslash.
    fn escape(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let backslash = self.position - 1;
        let byte = match self.next_byte() {
            Some(b'0'..=b'7') => {
                self.position -= 1;
                self.digits(8, 3).and_then(|value| u8::try_from(value).ok())
            }
            Some(b'x' | b'X') => self.digits(16, 2).map(|value| value as u8),
            Some(size @ (b'u' | b'U')) => {
                let character = self.digits(16, if size == b'u' { 4 } else { 8 });
                if let Some(character) = character.and_then(char::from_u32) {
                    out.extend(character.encode_utf8(&mut [0; 4]).bytes());
                    return Ok(());
                }
                None
            }
            Some(byte @ (b'\\' | b'\'' | b'"' | b'?')) => Some(byte),
            // These stand for the bytes 7 to 13.
            Some(letter) => b"abtnvfr".iter().position(|&each| each == letter).map(|i| 7 + i as u8),
            None => None,
        };
        out.push(byte.ok_or_else(|| {
            self.start = backslash;
            self.expected("an escape such as `\\n` or `\\377`")
        })?);
        Ok(())
    }

    /// A number of one to `most` digits.
    fn digits(&mut self, radix: u32, most: usize) -> Option<u32> {
        let rest = self.text[self.position..].iter().take(most);
        let digits = rest.map_while(|&byte| char::from(byte).to_digit(radix));
        let (count, value) =
            digits.fold((0, 0), |(n, value), digit| (n + 1, value * radix + digit));
        self.position += count;
        (count > 0).then_some(value)
    }

    fn next_byte(&mut self) -> Option<u8> {
        let byte = *self.text.get(self.position)?;
        self.position += 1;
        Some(byte)
    }

    fn span(&self, mut wanted: impl FnMut(u8) -> bool) -> &'a [u8] {
        let rest = &self.text[self.position..];
        &rest[..rest.iter().position(|&byte| !wanted(byte)).unwrap_or(rest.len())]
    }
}
