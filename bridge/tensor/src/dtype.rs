use std::fmt;

use tpubridge_proto::{tensorflow::DataType, xla::PrimitiveType};

use crate::Scalar;

macro_rules! dtypes {
    ($($variant:ident $name:literal $bytes:literal $tensorflow:ident $xla:ident,)*) => {
        /// An element type that both TensorFlow and XLA have.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Dtype {
            $($variant,)*
        }

        impl Dtype {
            pub const ALL: &[Dtype] = &[$(Dtype::$variant,)*];

            /// XLA's name, such as `f32`.
            pub fn name(self) -> &'static str {
                match self { $(Dtype::$variant => $name,)* }
            }

            pub fn bytes(self) -> usize {
                match self { $(Dtype::$variant => $bytes,)* }
            }

            pub fn to_tensorflow(self) -> DataType {
                match self { $(Dtype::$variant => DataType::$tensorflow,)* }
            }

            pub fn to_xla(self) -> PrimitiveType {
                match self { $(Dtype::$variant => PrimitiveType::$xla,)* }
            }
        }
    };
}

dtypes! {
    Pred "pred" 1 DtBool Pred,
    S8 "s8" 1 DtInt8 S8,
    S16 "s16" 2 DtInt16 S16,
    S32 "s32" 4 DtInt32 S32,
    S64 "s64" 8 DtInt64 S64,
    U8 "u8" 1 DtUint8 U8,
    U16 "u16" 2 DtUint16 U16,
    U32 "u32" 4 DtUint32 U32,
    U64 "u64" 8 DtUint64 U64,
    F16 "f16" 2 DtHalf F16,
    BF16 "bf16" 2 DtBfloat16 Bf16,
    F32 "f32" 4 DtFloat F32,
    F64 "f64" 8 DtDouble F64,
    C64 "c64" 8 DtComplex64 C64,
    C128 "c128" 16 DtComplex128 C128,
}

use Dtype::*;

impl Dtype {
    /// Quantized types are their integers. Strings, resources and variants have no XLA type.
    pub fn from_tensorflow(dtype: DataType) -> Option<Dtype> {
        match dtype {
            DataType::DtQint8 => Some(S8),
            DataType::DtQint16 => Some(S16),
            DataType::DtQint32 => Some(S32),
            DataType::DtQuint8 => Some(U8),
            DataType::DtQuint16 => Some(U16),
            _ => Dtype::ALL.iter().copied().find(|each| each.to_tensorflow() == dtype),
        }
    }

    pub fn from_xla(dtype: PrimitiveType) -> Option<Dtype> {
        Dtype::ALL.iter().copied().find(|each| each.to_xla() == dtype)
    }

    pub fn bits(self) -> u32 {
        8 * self.bytes() as u32
    }

    pub fn is_signed(self) -> bool {
        matches!(self, S8 | S16 | S32 | S64)
    }

    pub fn is_unsigned(self) -> bool {
        matches!(self, U8 | U16 | U32 | U64)
    }

    pub fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// A real floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, F16 | BF16 | F32 | F64)
    }

    pub fn is_complex(self) -> bool {
        matches!(self, C64 | C128)
    }

    /// The type of a complex number's parts; other types are their own.
    pub fn real(self) -> Dtype {
        match self {
            C64 => F32,
            C128 => F64,
            other => other,
        }
    }

    /// The complex type with parts of this type.
    pub fn complex(self) -> Option<Dtype> {
        match self {
            F32 | C64 => Some(C64),
            F64 | C128 => Some(C128),
            _ => None,
        }
    }

    /// The unsigned integer type of the same width (of a part, for `c128`).
    pub fn unsigned(self) -> Dtype {
        [U8, U16, U32].into_iter().find(|each| each.bytes() == self.bytes()).unwrap_or(U64)
    }

    /// The signed integer type of the same width (of a part, for `c128`).
    pub fn signed(self) -> Dtype {
        [S8, S16, S32].into_iter().find(|each| each.bytes() == self.bytes()).unwrap_or(S64)
    }

    /// `f32` for the 16-bit floats, which are too coarse to compute in; other types are their own.
    pub fn widened(self) -> Dtype {
        if matches!(self, F16 | BF16) { F32 } else { self }
    }

    /// Bits of a float's significand, not counting the implicit one.
    pub fn mantissa_bits(self) -> u32 {
        match self.real() {
            BF16 => 7,
            F16 => 10,
            F32 => 23,
            _ => 52,
        }
    }

    /// The gap between 1 and the next float.
    pub fn epsilon(self) -> f64 {
        0.5f64.powi(self.mantissa_bits() as i32)
    }

    /// The least normal positive float.
    pub fn min_positive(self) -> f64 {
        match self.real() {
            F16 => half::f16::MIN_POSITIVE.to_f64(),
            BF16 | F32 => f32::MIN_POSITIVE.into(),
            _ => f64::MIN_POSITIVE,
        }
    }

    /// The greatest finite value.
    pub fn max_finite(self) -> Scalar {
        match self.real() {
            Pred => Scalar::Bool(true),
            F16 => half::f16::MAX.to_f64().into(),
            BF16 => half::bf16::MAX.to_f64().into(),
            F32 => f32::MAX.into(),
            F64 => f64::MAX.into(),
            _ => Scalar::Int((1 << (self.bits() - u32::from(self.is_signed()))) - 1),
        }
    }

    /// The least finite value.
    pub fn min_finite(self) -> Scalar {
        match self.max_finite() {
            Scalar::Float(max) => Scalar::Float(-max),
            Scalar::Int(max) if self.is_signed() => Scalar::Int(-max - 1),
            _ => Scalar::Int(0).cast(self),
        }
    }

    /// The value that nothing exceeds: infinity for floats.
    pub fn highest(self) -> Scalar {
        if self.is_float() { f64::INFINITY.into() } else { self.max_finite() }
    }

    /// The value that nothing is below: minus infinity for floats.
    pub fn lowest(self) -> Scalar {
        if self.is_float() { f64::NEG_INFINITY.into() } else { self.min_finite() }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
