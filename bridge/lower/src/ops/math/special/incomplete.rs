//! The regularized incomplete gamma and beta functions. The arguments of each have one shape.
//!
//! Continued fractions are summed by Steed's method, in which each term is the one before times a
//! ratio, so that nothing overflows and convergence shows in the term itself.

use super::gamma::{digamma, lgamma};
use crate::prelude::*;

/// As in TensorFlow's kernels.
const MAX_TERMS: i64 = 2000;

/// Applies `step`, which takes a count from 1, to the elements of `state` that are `active`.
/// Besides the new state it returns where that has yet to converge.
fn converge<'b, const N: usize>(
    active: Tensor<'b>,
    state: [Tensor<'b>; N],
    step: impl FnOnce(Tensor<'b>, [Tensor<'b>; N]) -> ([Tensor<'b>; N], Tensor<'b>),
) -> [Tensor<'b>; N] {
    let hlo = active.builder();
    let own = |all: &[Tensor<'b>]| std::array::from_fn(|index| all[index + 2]);
    let state = state.map(|part| part.broadcast_to(active.dims()));
    let result = hlo.while_loop(
        &[&[hlo.scalar(Dtype::S32, 1), active], &state[..]].concat(),
        |all| all[0].le(MAX_TERMS) & all[1].reduce(Binary::Or, &active.axes()),
        |all| {
            let (next, going) = step(all[0].convert(state[0].dtype()), own(all));
            let kept = next.into_iter().zip(&all[2..]).map(|(new, &old)| all[1].select(new, old));
            [all[0] + 1, all[1] & going].into_iter().chain(kept).collect()
        },
    );
    own(&result)
}

fn matters<'b>(term: Tensor<'b>, sum: Tensor<'b>) -> Tensor<'b> {
    term.abs().gt(sum.abs() * (sum.dtype().epsilon() / 2.0))
}

/// The smaller of the two parts of the gamma integral, as `weight * sum`.
struct GammaPart<'b> {
    /// Whether it is the part above `x`.
    upper: Tensor<'b>,
    /// `x^a exp(-x) / Γ(a)`, or zero where that is not a number.
    weight: Tensor<'b>,
    sum: Tensor<'b>,
    /// The lower part's derivative by `a`, divided by `weight`. Accurate only if asked for.
    slope: Tensor<'b>,
}

fn gamma_part<'b>(a: Tensor<'b>, x: Tensor<'b>, with_slope: bool) -> GammaPart<'b> {
    let weight = (a * x.log() - x - lgamma(a)).exp();
    let upper = x.gt(1) & x.gt(a);
    let active = weight.gt(0) & in_domain(a, x);
    let (zero, one) = (x.scalar_like(0), x.scalar_like(1));
    let going = |[term, sum, term_slope, slope]: [Tensor<'b>; 4]| {
        let of_sum = matters(term, sum);
        if with_slope { of_sum | matters(term_slope, slope) } else { of_sum }
    };

    let [_, series, _, series_slope] =
        converge(active & !upper, [one, one, zero, zero], |n, [term, sum, term_slope, slope]| {
            let ratio = x / (a + n);
            let (term, term_slope) = (term * ratio, (term_slope - term / (a + n)) * ratio);
            let next = [term, sum + term, term_slope, slope + term_slope];
            (next, going(next))
        });
    let series_slope = (series_slope + series * (x.log() - digamma(a + 1))) / a;

    // 1 / (b0 + a1 / (b1 + ...)), where a(n) = n (a - n) and b(n) = x - a + 2n + 1.
    let first = 1 / (x - a + 1);
    let first_slope = first.square();
    let start = [first, first, first, first_slope, first_slope, first_slope];
    let [_, _, fraction, _, _, fraction_slope] =
        converge(active & upper, start, |n, [d, term, sum, d_slope, term_slope, slope]| {
            let (scaled, scaled_slope) = (n * (a - n) * d, n * (d + (a - n) * d_slope));
            let d = 1 / (x - a + (2 * n + 1) + scaled);
            let d_slope = d.square() * (1 - scaled_slope);
            let (ratio, ratio_slope) = (-scaled * d, -(scaled_slope * d + scaled * d_slope));
            let (term, term_slope) = (term * ratio, term_slope * ratio + term * ratio_slope);
            let (sum, slope) = (sum + term, slope + term_slope);
            ([d, term, sum, d_slope, term_slope, slope], going([term, sum, term_slope, slope]))
        });
    let fraction_slope = fraction_slope + fraction * (x.log() - digamma(a));

    GammaPart {
        upper,
        weight: active.select(weight, 0),
        sum: active.select(upper.select(fraction, series / a), 0),
        slope: active.select(upper.select(-fraction_slope, series_slope), 0),
    }
}

fn in_domain<'b>(a: Tensor<'b>, x: Tensor<'b>) -> Tensor<'b> {
    a.gt(0) & x.ge(0)
}

/// At `x = 0` the kernels give zero whatever `a` is.
fn at_edges<'b>(a: Tensor<'b>, x: Tensor<'b>, value: Tensor<'b>) -> Tensor<'b> {
    x.eq(0).select(0, in_domain(a, x).select(value, f64::NAN))
}

pub fn igamma<'b>(a: Tensor<'b>, x: Tensor<'b>) -> Tensor<'b> {
    let GammaPart { upper, weight, sum, .. } = gamma_part(a, x, false);
    let part = (weight * sum).min(1);
    at_edges(a, x, upper.select(1 - part, part))
}

pub fn igammac<'b>(a: Tensor<'b>, x: Tensor<'b>) -> Tensor<'b> {
    let GammaPart { upper, weight, sum, .. } = gamma_part(a, x, false);
    let part = (weight * sum).min(1);
    in_domain(a, x).select((upper | x.eq(f64::INFINITY)).select(part, 1 - part), f64::NAN)
}

/// The derivative of [`igamma`] by `a`.
pub fn igamma_slope<'b>(a: Tensor<'b>, x: Tensor<'b>) -> Tensor<'b> {
    let part = gamma_part(a, x, true);
    at_edges(a, x, part.weight * part.slope)
}

/// The derivative by `a` of the sample `x` of a gamma distribution, with its quantile held fixed.
pub fn gamma_sample_slope<'b>(a: Tensor<'b>, x: Tensor<'b>) -> Tensor<'b> {
    let part = gamma_part(a, x, true);
    at_edges(a, x, part.weight.eq(0).select(0, -x * part.slope))
}

pub fn betainc<'b>(a: Tensor<'b>, b: Tensor<'b>, x: Tensor<'b>) -> Tensor<'b> {
    let valid = a.ge(0) & b.ge(0) & (a + b).gt(0) & !(x.lt(0) | x.gt(1));
    let weight = (a * x.log() + b * (-x).log1p() + lgamma(a + b) - lgamma(a) - lgamma(b)).exp();
    // The fraction converges fast below the mean. Above it, I(a, b, x) = 1 - I(b, a, 1 - x).
    let swapped = x.gt((a + 1) / (a + b + 2));
    let (p, q, y) = (swapped.select(b, a), swapped.select(a, b), swapped.select(1 - x, x));
    let one = x.scalar_like(1);
    let [_, _, fraction] = converge(valid & weight.gt(0), [one; 3], |n, state| {
        let odd = -(p + (n - 1)) * (p + q + (n - 1)) * y / ((p + (2 * n - 2)) * (p + (2 * n - 1)));
        let even = n * (q - n) * y / ((p + (2 * n - 1)) * (p + 2 * n));
        let advance = |[d, term, sum]: [Tensor<'b>; 3], numerator: Tensor<'b>| {
            let next = 1 / (1 + numerator * d);
            let term = -term * numerator * d * next;
            [next, term, sum + term]
        };
        let halfway = advance(state, odd);
        (advance(halfway, even), matters(halfway[1], halfway[2]))
    });
    let part = weight * fraction / p;
    let inside = x.eq(0).select(0, x.eq(1).select(1, swapped.select(1 - part, part)));
    valid.select(a.eq(0).select(1, b.eq(0).select(0, inside)), f64::NAN)
}
