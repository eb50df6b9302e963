//! Circular and hyperbolic functions and their inverses, in forms that neither cancel nor overflow.
//! The complex inverses are Kahan's, which put the branch cuts where C does.

use std::f64::consts::LN_2;

use super::Function;
use crate::prelude::*;

pub const FUNCTIONS: &[(&str, Function)] = &[
    ("Acos", |x| by_type(x, acos, complex_acos)),
    ("Acosh", |x| by_type(x, acosh, complex_acosh)),
    ("Asin", |x| by_type(x, asin, complex_asin)),
    ("Asinh", |x| by_type(x, asinh, |z| rotated(z, complex_asin))),
    ("Atan", |x| by_type(x, |x| x.atan2(1), |z| rotated(z, complex_atanh))),
    ("Atanh", |x| by_type(x, atanh, complex_atanh)),
    ("Cos", |x| x.cos()),
    ("Cosh", |x| by_type(x, cosh, complex_cosh)),
    ("Sin", |x| x.sin()),
    ("Sinh", |x| by_type(x, sinh, complex_sinh)),
    ("Tan", |x| x.tan()),
    ("Tanh", |x| x.tanh()),
];

fn by_type(x: Tensor, real: Function, complex: Function) -> Tensor {
    if x.dtype().is_complex() { complex(x) } else { x.widened(real) }
}

/// An odd function of `x`, from its value at `|x|`.
fn odd(x: Tensor, of_size: impl for<'b> FnOnce(Tensor<'b>) -> Tensor<'b>) -> Tensor {
    x.sign() * of_size(x.abs())
}

/// Whether `x² ± 1` rounds to `x²`.
fn is_huge(x: Tensor) -> Tensor {
    x.gt(1.0 / x.dtype().epsilon().sqrt())
}

fn acos(x: Tensor) -> Tensor {
    ((1 - x) * (1 + x)).sqrt().atan2(x)
}

fn asin(x: Tensor) -> Tensor {
    x.atan2(((1 - x) * (1 + x)).sqrt())
}

fn acosh(x: Tensor) -> Tensor {
    let excess = x - 1;
    is_huge(x).select(x.log() + LN_2, (excess + excess.sqrt() * (x + 1).sqrt()).log1p())
}

fn asinh(x: Tensor) -> Tensor {
    odd(x, |x| {
        let square = x.square();
        is_huge(x).select(x.log() + LN_2, (x + square / (1 + (1 + square).sqrt())).log1p())
    })
}

fn atanh(x: Tensor) -> Tensor {
    0.5 * (x.log1p() - (-x).log1p())
}

/// `exp(x) / 2`, which is finite a little further than `exp(x)`. XLA would merge two equal factors
/// back into one exponential, so the first is bounded.
fn half_exp(x: Tensor) -> Tensor {
    let root = (0.5 * x).exp();
    (0.5 * root).max(0) * root
}

fn cosh(x: Tensor) -> Tensor {
    let half = half_exp(x.abs());
    half + 0.25 / half
}

fn sinh(x: Tensor) -> Tensor {
    odd(x, |x| {
        let (half, growth) = (half_exp(x), x.expm1());
        x.lt(1).select(0.5 * (growth + growth / (growth + 1)), half - 0.25 / half)
    })
}

/// `-i f(i z)`, which turns an odd circular function into its hyperbolic twin, and back.
fn rotated(z: Tensor, function: Function) -> Tensor {
    let value = function((-z.imag()).complex(z.real()));
    value.imag().complex(-value.real())
}

/// The two parts of the square root of `x + iy`.
fn root<'b>(x: Tensor<'b>, y: Tensor<'b>) -> (Tensor<'b>, Tensor<'b>) {
    let larger = (0.5 * x.abs() + 0.5 * x.complex(y).abs()).sqrt();
    let smaller = larger.eq(0).select(0, 0.5 * y.abs() / larger);
    // On the branch cut, the sign of a zero picks the side.
    let below = y.lt(0) | (1 / y).lt(0);
    let imaginary = x.lt(0).select(larger, smaller);
    (x.lt(0).select(smaller, larger), below.select(-imaginary, imaginary))
}

fn complex_acos(z: Tensor) -> Tensor {
    let (x, y) = (z.real(), z.imag());
    let ((a, b), (c, d)) = (root(1 - x, -y), root(1 + x, y));
    (2 * a.atan2(c)).complex(asinh(c * b - d * a))
}

fn complex_asin(z: Tensor) -> Tensor {
    let (x, y) = (z.real(), z.imag());
    let ((a, b), (c, d)) = (root(1 - x, -y), root(1 + x, y));
    x.atan2(a * c - b * d).complex(asinh(a * d - b * c))
}

fn complex_acosh(z: Tensor) -> Tensor {
    let (x, y) = (z.real(), z.imag());
    let ((a, b), (c, d)) = (root(x - 1, y), root(x + 1, y));
    asinh(a * c + b * d).complex(2 * b.atan2(c))
}

fn complex_atanh(z: Tensor) -> Tensor {
    let (x, y) = (z.real(), z.imag());
    let real = 0.25 * (4 * x.abs() / ((1 - x.abs()).square() + y.square())).log1p();
    (x.sign() * real).complex(0.5 * (2 * y).atan2((1 - x) * (1 + x) - y.square()))
}

fn complex_cosh(z: Tensor) -> Tensor {
    let (x, y) = (z.real(), z.imag());
    (cosh(x) * y.cos()).complex(sinh(x) * y.sin())
}

fn complex_sinh(z: Tensor) -> Tensor {
    let (x, y) = (z.real(), z.imag());
    (sinh(x) * y.cos()).complex(cosh(x) * y.sin())
}
