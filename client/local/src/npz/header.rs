//! The header of an `.npy` array: `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }`.
//!
//! A training step has hundreds of arrays, so their headers are picked apart directly, without a
//! parser of Python literals.

use std::io::{self, Read};

use tpubridge_tensor::{Dtype, HostTensor};

const MAGIC: &[u8; 6] = b"\x93NUMPY";

pub struct Header {
    /// NumPy's name for the element type, such as `<f4`.
    pub descr: String,
    pub fortran_order: bool,
    pub dims: Vec<i64>,
}

/// NumPy has no bfloat16, and saves it as two raw bytes.
fn kind(dtype: Dtype) -> char {
    match dtype {
        Dtype::Pred => 'b',
        Dtype::BF16 => 'V',
        _ if dtype.is_float() && dtype.bytes() == 1 => 'V',
        _ if dtype.is_signed() => 'i',
        _ if dtype.is_unsigned() => 'u',
        _ if dtype.is_complex() => 'c',
        _ => 'f',
    }
}

impl Header {
    /// Leaves `source` at the first element.
    pub fn read(source: &mut impl Read) -> io::Result<Header> {
        let malformed = || io::Error::other("its header is not NumPy's");
        let (mut start, mut length) = ([0; 8], [0; 4]);
        source.read_exact(&mut start)?;
        let Some(&[version, _]) = start.strip_prefix(MAGIC) else { return Err(malformed()) };
        source.read_exact(&mut length[..if version == 1 { 2 } else { 4 }])?;
        // NumPy itself reads no header past 10,000 bytes.
        let length = u16::try_from(u32::from_le_bytes(length)).map_err(|_| malformed())?;
        let mut text = vec![0; length.into()];
        source.read_exact(&mut text)?;
        Header::parse(&String::from_utf8_lossy(&text)).ok_or_else(malformed)
    }

    fn parse(text: &str) -> Option<Header> {
        let colons = || text.rmatch_indices(':').map(|(at, _)| (&text[..at], &text[at + 1..]));
        let after = |key| Some(colons().find(|(before, _)| before.ends_with(key))?.1.trim_start());
        let descr = after("'descr'")?;
        let descr = match descr.strip_prefix("[(") {
            // TensorFlow's quantized types are records of one integer: `[('qint8', '|i1')]`.
            Some(record) => match record.split_once(")]")?.0.split('\'').collect::<Vec<_>>()[..] {
                ["", _name, _comma, plain, ""] => plain,
                _ => "record",
            },
            None => descr.strip_prefix('\'')?.split_once('\'')?.0,
        };
        let order = after("'fortran_order'")?.split([',', '}']).next()?.trim();
        let sizes = after("'shape'")?.strip_prefix('(')?.split_once(')')?.0.trim();
        // Python 2 wrote `3L`.
        let size = |size: &str| size.trim().trim_end_matches('L').parse().ok().filter(|&n| n >= 0);
        Some(Header {
            descr: descr.to_owned(),
            fortran_order: ["False", "True"].iter().position(|&word| word == order)? == 1,
            dims: sizes.split_terminator(',').map(size).collect::<Option<_>>()?,
        })
    }

    /// The bytes that go before `array`'s elements.
    pub fn encode(array: &HostTensor) -> Vec<u8> {
        let (kind, width) = match array {
            HostTensor::Numbers(numbers) => (kind(numbers.dtype()), numbers.dtype().bytes()),
            HostTensor::Strings(strings) => ('S', super::strings::width(strings)),
        };
        let order = if width == 1 || kind == 'V' || kind == 'S' { '|' } else { '<' };
        let sizes: String = array.dims().iter().map(|size| format!("{size},")).collect();
        let text = format!(
            "{{'descr': '{order}{kind}{width}', 'fortran_order': False, 'shape': ({sizes})}}"
        );
        // The elements start at a multiple of 64 bytes.
        let length = (10 + text.len() + 1).next_multiple_of(64) - 10;
        let text = format!("{text:padded$}\n", padded = length - 1);
        [MAGIC, &[1, 0][..], &(length as u16).to_le_bytes(), text.as_bytes()].concat()
    }

    fn code(&self) -> &str {
        self.descr.trim_start_matches(['<', '>', '|', '='])
    }

    /// `None` if XLA lacks the element type.
    pub fn dtype(&self) -> Option<Dtype> {
        let matches = |dtype: &Dtype| {
            self.code().strip_prefix(kind(*dtype)).is_some_and(|n| n.parse() == Ok(dtype.bytes()))
        };
        Dtype::ALL.iter().copied().find(matches)
    }

    /// Bytes, text, or the Python objects in which TensorFlow returns strings.
    pub fn holds_strings(&self) -> bool {
        self.code().starts_with(['S', 'U', 'O'])
    }

    /// For bytes and for text: the bytes of one string, and whether it is text.
    pub fn string_width(&self) -> Option<(usize, bool)> {
        let (kind, count) = self.code().split_at_checked(1)?;
        let count = count.parse::<u32>().ok()? as usize;
        match kind {
            "S" => Some((count, false)),
            "U" => Some((4 * count, true)),
            _ => None,
        }
    }

    pub fn is_big_endian(&self) -> bool {
        self.descr.starts_with('>')
    }
}
