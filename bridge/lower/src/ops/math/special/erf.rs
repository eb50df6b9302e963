//! The complement and the inverses of the error function.

use std::f64::consts::SQRT_2;

use super::tables::{ERFC, ERFINV_CENTRE, ERFINV_TAIL};
use super::{chebyshev, chebyshev_by_powers};
use crate::prelude::*;

/// GELU is built on this, so its cost counts.
pub fn erfc(x: Tensor) -> Tensor {
    x.widened(|x| {
        let size = x.abs();
        let scaled = chebyshev_by_powers(1 - 6 / (size + 3), ERFC) / (1 + 2 * size);
        let tail = scaled * (-x.square()).exp();
        x.lt(0).select(2 - tail, tail)
    })
}

pub fn erfinv(x: Tensor) -> Tensor {
    x.widened(|x| inverse(x, (1 - x) * (1 + x)))
}

/// The quantile of the standard normal distribution. As in TensorFlow's kernel, a probability
/// outside `[0, 1]` gives NaN.
pub fn ndtri(p: Tensor) -> Tensor {
    p.widened(|p| SQRT_2 * inverse(2 * p - 1, 4 * p * (1 - p)))
}

/// `erfinv(x)`, given `1 - x²` too, since `x` alone has lost the digits that decide the tails.
fn inverse<'b>(x: Tensor<'b>, complement: Tensor<'b>) -> Tensor<'b> {
    let w = -complement.log();
    let centre = chebyshev(w, [0.0, 4.0], ERFINV_CENTRE);
    let tail = chebyshev(w.log(), [1.25, 6.75], ERFINV_TAIL) * w.sqrt();
    x * complement.eq(0).select(f64::INFINITY, w.lt(4).select(centre, tail))
}
