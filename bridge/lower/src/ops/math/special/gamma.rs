//! The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function.

use std::f64::consts::PI;

use super::chebyshev;
use super::tables::LGAMMA;
use crate::prelude::*;

/// The Bernoulli numbers B2, B4, and so on.
const BERNOULLI: [f64; 10] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
    43867.0 / 798.0,
    -174611.0 / 330.0,
];

/// The asymptotic series are accurate from here up.
const LARGE: i64 = 9;

/// `log(2π) / 2`.
const HALF_LOG_TAU: f64 = 0.918_938_533_204_672_8;

/// Each order `n` with its Bernoulli number, the highest first, as far as this type needs.
fn bernoulli(dtype: Dtype) -> impl Iterator<Item = (f64, f64)> {
    let count = if dtype == Dtype::F64 { BERNOULLI.len() } else { 4 };
    (0..count).rev().map(|index| (2.0 * (index + 1) as f64, BERNOULLI[index]))
}

/// The sum over even `n` of `B(n) / (divisor(n) x^(n - 2))`.
fn asymptotic(x: Tensor, divisor: fn(f64) -> f64) -> Tensor {
    let step = 1 / x.square();
    bernoulli(x.dtype()).fold(x.scalar_like(0), |sum, (n, number)| sum * step + number / divisor(n))
}

/// `π x`, less a multiple of `π` that is taken off before any rounding.
fn reduced_angle(x: Tensor) -> Tensor {
    PI * (x - x.round_even())
}

fn is_whole(x: Tensor) -> Tensor {
    x.floor().eq(x)
}

pub fn lgamma(x: Tensor) -> Tensor {
    x.widened(|x| {
        let size = x.abs();
        let log = size.log();
        // Below 1/2, Γ(x) = Γ(x + 1) / x. The zeros at 1 and 2 are factors, so they are exact.
        let small = size.lt(0.5);
        let ratio = chebyshev(small.select(size.log1p(), log), [-0.75, 2.25], LGAMMA);
        let near = (size - 1) * small.select(size, size - 2) * ratio - small.select(log, 0);
        let stirling = (size - 0.5) * (log - 1)
            + (asymptotic(size, |n| n * (n - 1.0)) / size + (HALF_LOG_TAU - 0.5));
        let positive = size.lt(LARGE).select(near, stirling);
        let reflected = -(reduced_angle(x).sin().abs() / PI).log() - log - positive;
        let pole = x.le(0) & is_whole(x);
        pole.select(f64::INFINITY, x.lt(0).select(reflected, positive))
    })
}

pub fn digamma(x: Tensor) -> Tensor {
    let negative = x.le(0);
    let positive = negative.select(1 - x, x);
    let steps = (0..LARGE).rev().fold(x.scalar_like(0), |sum, k| sum + 1 / (positive + k));
    let large = positive + LARGE;
    let value = large.log() - (0.5 + asymptotic(large, |n| n) / large) / large - steps;
    let reflected = is_whole(x).select(f64::NAN, value - PI / reduced_angle(x).tan());
    negative.select(reflected, value)
}

/// The sum of `(q + k)^-x` over `k` from 0, for a positive `q`, by Euler and Maclaurin's formula.
fn hurwitz<'b>(x: Tensor<'b>, q: Tensor<'b>) -> Tensor<'b> {
    let large = q + LARGE;
    let step = 1 / large.square();
    let corrections = bernoulli(x.dtype()).fold(x.scalar_like(0), |sum, (n, number)| {
        number + sum * step * (x + (n - 1.0)) * (x + n) / ((n + 1.0) * (n + 2.0))
    });
    let last = large.pow(-x);
    let tail = last * (large / (x - 1) + 0.5 + corrections * x / (2 * large));
    (0..LARGE).rev().fold(last.eq(0).select(0, tail), |sum, k| sum + (q + k).pow(-x))
}

/// `x` and `q` have one shape.
pub fn zeta<'b>(x: Tensor<'b>, q: Tensor<'b>) -> Tensor<'b> {
    // For a negative q, the terms before zero mirror those from 1 - fraction up to -q.
    let (negative, fraction) = (q.le(0), q - q.floor());
    let starts = [negative.select(fraction, q), q.ceil() - q, 1 - q];
    let sums = hurwitz(x, x.builder().stack(&starts, 0));
    let (ahead, behind) = (sums.at(0, 0), sums.at(0, 1) - sums.at(0, 2));
    let even = is_whole(0.5 * x);
    let across = is_whole(x).select(ahead + even.select(behind, -behind), f64::NAN);
    let pole = even.select(f64::INFINITY, x.scalar_like(f64::NAN));
    let value = negative.select(is_whole(q).select(pole, across), ahead);
    x.eq(1).select(f64::INFINITY, x.lt(1).select(f64::NAN, value))
}

pub fn polygamma<'b>(n: Tensor<'b>, x: Tensor<'b>) -> Tensor<'b> {
    let size = lgamma(n + 1).exp() * zeta(n + 1, x);
    let value = n.eq(0).select(digamma(x), is_whole(0.5 * n).select(-size, size));
    (is_whole(n) & n.ge(0)).select(value, f64::NAN)
}
