//! A cursor over a part of the file. Nothing that it reads can name more than that part holds.

use std::fmt::Display;

use bytes::Bytes;
use tpubridge_diagnostic::{Diagnostic, Result, error};

#[derive(Clone, Copy)]
pub struct Input<'a> {
    file: &'a Bytes,
    position: usize,
    end: usize,
}

impl<'a> Input<'a> {
    pub fn new(file: &'a Bytes) -> Self {
        Input { file, position: 0, end: file.len() }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.file[self.position..self.end]
    }

    pub fn share(self) -> Bytes {
        self.file.slice(self.position..self.end)
    }

    pub fn is_empty(&self) -> bool {
        self.position == self.end
    }

    pub fn skip_rest(&mut self) {
        self.position = self.end;
    }

    pub fn damaged(&self, what: impl Display) -> Diagnostic {
        error!(BadFile, "the bytecode is damaged at byte {}: {what}", self.position)
            .help("it is cut short or changed: copy or export it again")
    }

    pub fn finish(&self) -> Result<()> {
        if self.is_empty() { Ok(()) } else { Err(self.damaged("bytes are left over")) }
    }

    pub fn take(&mut self, length: usize) -> Result<Input<'a>> {
        let left = self.end - self.position;
        if length > left {
            return Err(
                self.damaged(format_args!("{length} bytes are needed, and {left} are left"))
            );
        }
        self.position += length;
        Ok(Input { file: self.file, position: self.position - length, end: self.position })
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.take(1).map(|taken| taken.rest()[0])
    }

    /// The zeros that end the first byte count the bytes that follow it.
    pub fn unsigned(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros() as usize;
        let mut word = [0; 8];
        word[..more].copy_from_slice(self.take(more)?.rest());
        let high = u64::from_le_bytes(word);
        Ok(if more == 8 { high } else { (high << 8 | u64::from(first)) >> (more + 1) })
    }

    /// A number whose lowest bit is a flag.
    pub fn flagged(&mut self) -> Result<(u64, bool)> {
        self.unsigned().map(|value| (value >> 1, value & 1 == 1))
    }

    /// The number of items that follow, each of at least a byte.
    pub fn count(&mut self) -> Result<usize> {
        let count = self.unsigned()?;
        self.fitting(count)
    }

    pub fn fitting(&self, count: u64) -> Result<usize> {
        let left = self.end - self.position;
        match count <= left as u64 {
            true => Ok(count as usize),
            false => {
                Err(self.damaged(format_args!("a size is {count}, and {left} bytes are left")))
            }
        }
    }

    /// `index`, if a table of `length` items has it.
    pub fn within(&self, index: u64, length: usize, what: &str) -> Result<usize> {
        match index < length as u64 {
            true => Ok(index as usize),
            false => Err(self.damaged(format_args!("there is no {what} {index}"))),
        }
    }

    pub fn index(&mut self, length: usize, what: &str) -> Result<usize> {
        let index = self.unsigned()?;
        self.within(index, length, what)
    }

    pub fn item<'t, T>(&mut self, table: &'t [T], what: &str) -> Result<&'t T> {
        self.index(table.len(), what).map(|index| &table[index])
    }

    pub fn until_zero(&mut self) -> Result<&'a [u8]> {
        let length =
            memchr::memchr(0, self.rest()).ok_or_else(|| self.damaged("a string has no end"))?;
        self.take(length + 1).map(|taken| &taken.rest()[..length])
    }

    /// Passes the padding up to a multiple of `alignment` from the file's start.
    pub fn align(&mut self, alignment: u64) -> Result<()> {
        if !alignment.is_power_of_two() {
            return Err(self.damaged(format_args!("{alignment} is not an alignment")));
        }
        self.take(((self.position as u64).wrapping_neg() & (alignment - 1)) as usize).map(drop)
    }

    /// A section's id and content.
    pub fn section(&mut self) -> Result<(u8, Input<'a>)> {
        const IS_ALIGNED: u8 = 0x80;
        let (id, length) = (self.byte()?, self.count()?);
        if id & IS_ALIGNED != 0 {
            let alignment = self.unsigned()?;
            self.align(alignment)?;
        }
        Ok((id & !IS_ALIGNED, self.take(length)?))
    }
}
