//! Modified Bessel functions of the first kind, scaled by `exp(-|x|)`.

use super::chebyshev;
use super::tables::{I0_FAR, I0_NEAR, I1_FAR, I1_NEAR};
use crate::prelude::*;

const SPLIT: f64 = 8.0;

fn far<'b>(size: Tensor<'b>, table: &[f64]) -> Tensor<'b> {
    chebyshev(SPLIT / size, [0.0, 1.0], table) * size.rsqrt()
}

pub fn i0e(x: Tensor) -> Tensor {
    let size = x.abs();
    size.le(SPLIT).select(chebyshev(size, [0.0, SPLIT], I0_NEAR), far(size, I0_FAR))
}

pub fn i1e(x: Tensor) -> Tensor {
    let size = x.abs();
    let near = chebyshev(size, [0.0, SPLIT], I1_NEAR) * x / (1 + size);
    size.le(SPLIT).select(near, x.sign() * far(size, I1_FAR))
}
