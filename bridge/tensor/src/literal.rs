use std::fmt;

use bytes::Bytes;

use crate::{Dtype, Scalar};

/// The number of elements in a tensor, or `None` if a size is negative or the product overflows.
///
/// Zeros are left out of the overflow test, so the product of any of the sizes also fits.
pub fn element_count(dims: &[i64]) -> Option<i64> {
    let mut count = 1i64;
    for &size in dims.iter().filter(|&&size| size != 0) {
        count = count.checked_mul(size).filter(|_| size > 0)?;
    }
    Some(if dims.contains(&0) { 0 } else { count })
}

/// A tensor in host memory: row-major and little-endian. Clones share their bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Literal {
    dtype: Dtype,
    dims: Vec<i64>,
    bytes: Bytes,
}

impl Literal {
    /// `None` if `bytes` is not the size that the shape asks for.
    pub fn from_bytes(dtype: Dtype, dims: &[i64], bytes: impl Into<Bytes>) -> Option<Literal> {
        let bytes = bytes.into();
        let size = usize::try_from(element_count(dims)?).ok()?.checked_mul(dtype.bytes())?;
        (size == bytes.len()).then(|| Literal { dtype, dims: dims.to_vec(), bytes })
    }

    /// A vector of `values`, each cast to `dtype`.
    pub fn vector(dtype: Dtype, values: impl IntoIterator<Item: Into<Scalar>>) -> Literal {
        let mut bytes = Vec::new();
        values.into_iter().for_each(|value| value.into().write(dtype, &mut bytes));
        Literal { dtype, dims: vec![(bytes.len() / dtype.bytes()) as i64], bytes: bytes.into() }
    }

    pub fn scalar(dtype: Dtype, value: impl Into<Scalar>) -> Literal {
        Literal { dims: Vec::new(), ..Literal::vector(dtype, [value]) }
    }

    /// The same elements in another shape; `None` if their number differs.
    pub fn reshaped(&self, dims: &[i64]) -> Option<Literal> {
        Literal::from_bytes(self.dtype, dims, self.bytes.clone())
    }

    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    pub fn dims(&self) -> &[i64] {
        &self.dims
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The element at a row-major position, which must be below `len`.
    pub fn get(&self, index: usize) -> Scalar {
        let width = self.dtype.bytes();
        Scalar::read(self.dtype, &self.bytes[index * width..][..width])
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn to_i64s(&self) -> Vec<i64> {
        self.iter().map(Scalar::to_i64).collect()
    }

    pub fn to_f64s(&self) -> Vec<f64> {
        self.iter().map(Scalar::to_f64).collect()
    }
}

impl fmt::Debug for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        let shown: Vec<String> = self.iter().take(SHOWN).map(|value| value.to_string()).collect();
        let more = if self.len() > SHOWN { ", ..." } else { "" };
        write!(f, "{}{:?} {{{}{more}}}", self.dtype, self.dims, shown.join(", "))
    }
}
