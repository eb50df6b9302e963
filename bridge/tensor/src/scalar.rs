use std::fmt;

use half::{bf16, f16};

use crate::Dtype;

/// One element, wide enough to hold that of any [`Dtype`] exactly.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Scalar {
    Bool(bool),
    Int(i128),
    Float(f64),
    Complex(f64, f64),
}

impl Scalar {
    /// The real part.
    pub fn to_f64(self) -> f64 {
        match self {
            Scalar::Bool(value) => u8::from(value).into(),
            Scalar::Int(value) => value as f64,
            Scalar::Float(value) | Scalar::Complex(value, _) => value,
        }
    }

    /// Floats are rounded toward zero.
    pub fn to_i128(self) -> i128 {
        match self {
            Scalar::Int(value) => value,
            other => other.to_f64() as i128,
        }
    }

    /// Saturates at the ends of `i64`.
    pub fn to_i64(self) -> i64 {
        self.to_i128().clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    pub fn to_bool(self) -> bool {
        self.to_f64() != 0.0 || self.imaginary() != 0.0
    }

    pub fn imaginary(self) -> f64 {
        if let Scalar::Complex(_, imaginary) = self { imaginary } else { 0.0 }
    }

    /// Converts as XLA does: integers wrap, floats saturate on their way to integers, and a
    /// complex number loses its imaginary part.
    pub fn cast(self, dtype: Dtype) -> Scalar {
        let float = |real: f64| match (dtype.real(), self) {
            (Dtype::F16, _) => f16::from_f64(real).to_f64(),
            (Dtype::BF16, _) => bf16::from_f32(real as f32).to_f64(),
            // Through f64, a 64-bit integer would be rounded twice.
            (Dtype::F32, Scalar::Int(whole)) if real != 0.0 => (whole as f32).into(),
            (Dtype::F32, _) => (real as f32).into(),
            (Dtype::F64, _) => real,
            _ => dtype.format().map_or(real, |format| format.decode(format.encode(real))),
        };
        match self {
            _ if dtype == Dtype::Pred => Scalar::Bool(self.to_bool()),
            _ if dtype.is_float() => Scalar::Float(float(self.to_f64())),
            _ if dtype.is_complex() => {
                Scalar::Complex(float(self.to_f64()), float(self.imaginary()))
            }
            Scalar::Int(value) => {
                let spare = 128 - dtype.bits();
                let top = value << spare;
                Scalar::Int(if dtype.is_signed() {
                    top >> spare
                } else {
                    (top as u128 >> spare) as i128
                })
            }
            _ => {
                let (low, high) = (dtype.min_finite().to_i128(), dtype.max_finite().to_i128());
                Scalar::Int(self.to_i128().clamp(low, high))
            }
        }
    }

    /// Reads one element from exactly its little-endian bytes.
    pub(crate) fn read(dtype: Dtype, bytes: &[u8]) -> Scalar {
        if dtype.is_complex() {
            let (real, imaginary) = bytes.split_at(bytes.len() / 2);
            let part = |bytes| Scalar::read(dtype.real(), bytes).to_f64();
            return Scalar::Complex(part(real), part(imaginary));
        }
        let mut word = [0; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        let bits = u64::from_le_bytes(word);
        match dtype {
            Dtype::F16 => f16::from_bits(bits as u16).to_f64().into(),
            Dtype::BF16 => bf16::from_bits(bits as u16).to_f64().into(),
            Dtype::F32 => f32::from_bits(bits as u32).into(),
            Dtype::F64 => f64::from_bits(bits).into(),
            _ => dtype.format().map_or_else(
                || Scalar::Int(bits.into()).cast(dtype),
                |own| own.decode(bits).into(),
            ),
        }
    }

    /// Appends this value, cast to `dtype`, as little-endian bytes.
    pub(crate) fn write(self, dtype: Dtype, out: &mut Vec<u8>) {
        let value = self.cast(dtype);
        match dtype {
            Dtype::F16 => out.extend(f16::from_f64(value.to_f64()).to_le_bytes()),
            Dtype::BF16 => out.extend(bf16::from_f64(value.to_f64()).to_le_bytes()),
            Dtype::F32 => out.extend((value.to_f64() as f32).to_le_bytes()),
            Dtype::F64 => out.extend(value.to_f64().to_le_bytes()),
            Dtype::C64 | Dtype::C128 => {
                Scalar::Float(value.to_f64()).write(dtype.real(), out);
                Scalar::Float(value.imaginary()).write(dtype.real(), out);
            }
            _ => {
                let bits =
                    dtype.format().map_or(value.to_i128() as u64, |own| own.encode(value.to_f64()));
                let bits = bits & u64::MAX >> (64 - dtype.bits());
                out.extend_from_slice(&bits.to_le_bytes()[..dtype.bytes()]);
            }
        }
    }
}

macro_rules! scalar_from {
    ($($variant:ident($wide:ty): $($source:ty),*;)*) => {$($(
        impl From<$source> for Scalar {
            fn from(value: $source) -> Scalar {
                Scalar::$variant(value as $wide)
            }
        }
    )*)*};
}

scalar_from! {
    Bool(bool): bool;
    Int(i128): i32, i64, u32, u64, usize;
    Float(f64): f32, f64;
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Scalar::Bool(value) => write!(f, "{value}"),
            Scalar::Int(value) => write!(f, "{value}"),
            Scalar::Float(value) if value.is_nan() => f.write_str("nan"),
            Scalar::Float(value) => write!(f, "{value:?}"),
            Scalar::Complex(real, imaginary) => {
                write!(f, "({}, {})", Scalar::Float(real), Scalar::Float(imaginary))
            }
        }
    }
}
