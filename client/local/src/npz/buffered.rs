//! A reader whose seeks cost nothing, as the `zip` crate makes several for each member.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

/// Enough for a member's two headers, which is all that opening an archive reads of it.
const CAPACITY: usize = 1024;

pub struct Buffered {
    file: File,
    position: u64,
    /// The bytes from `start` on.
    held: Vec<u8>,
    start: u64,
}

impl Buffered {
    pub fn new(file: File) -> Buffered {
        Buffered { file, position: 0, held: Vec::new(), start: 0 }
    }
}

impl Read for Buffered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let is_held = (self.start..self.start + self.held.len() as u64).contains(&self.position);
        let count = if !is_held && buffer.len() >= CAPACITY {
            self.file.read_at(buffer, self.position)?
        } else {
            if !is_held {
                let mut fresh = [0; CAPACITY];
                let count = self.file.read_at(&mut fresh, self.position)?;
                fresh[..count].clone_into(&mut self.held);
                self.start = self.position;
            }
            (&self.held[(self.position - self.start) as usize..]).read(buffer)?
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Buffered {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(at) => at,
            SeekFrom::Current(step) => {
                self.position.checked_add_signed(step).ok_or(io::ErrorKind::InvalidInput)?
            }
            SeekFrom::End(_) => self.file.seek(to)?,
        };
        Ok(self.position)
    }
}
