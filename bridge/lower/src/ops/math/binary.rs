//! Elementwise arithmetic on two or more inputs.

use super::{FunctionOfTwo, same_shapes};
use crate::prelude::*;

const FUNCTIONS: &[(&str, FunctionOfTwo)] = &[
    ("Add", |x, y| x + y),
    ("AddV2", |x, y| x + y),
    ("Atan2", |y, x| y.atan2(x)),
    ("BitwiseAnd", |x, y| x & y),
    ("BitwiseOr", |x, y| x | y),
    ("BitwiseXor", |x, y| x ^ y),
    ("Complex", |real, imag| real.complex(imag)),
    ("DivNoNan", |x, y| y.eq(0).select(0, x / y)),
    ("LeftShift", |x, y| x.shift_left(shift_count(y))),
    ("LogicalAnd", |x, y| x & y),
    ("LogicalOr", |x, y| x | y),
    ("Maximum", |x, y| x.max(y)),
    ("Minimum", |x, y| x.min(y)),
    ("Mul", |x, y| x * y),
    ("MulNoNan", |x, y| y.eq(0).select(0, x * y)),
    ("NextAfter", next_after),
    ("RightShift", shift_right),
    ("SquaredDifference", squared_difference),
    ("Sub", |x, y| x - y),
    ("Xdivy", |x, y| x.eq(0).select(0, x / y)),
    ("Xlog1py", |x, y| x.eq(0).select(0, x * y.log1p())),
    ("Xlogy", |x, y| x.eq(0).select(0, x * y.log())),
];

const DIVISIONS: &[(&str, FunctionOfTwo)] = &[
    ("Div", |x, y| x / y),
    ("FloorDiv", floor_div),
    ("FloorMod", floor_mod),
    ("Mod", |x, y| x % y),
    ("RealDiv", |x, y| x / y),
    ("TruncateDiv", truncate_div),
    ("TruncateMod", |x, y| x % y),
];

pub fn register(ops: &mut Registry) {
    let lowering = |function: FunctionOfTwo| {
        move |op: &Op| {
            let [x, y] = op.inputs()?;
            Ok(function(x, y).into())
        }
    };
    for &(name, function) in FUNCTIONS {
        ops.add(name, lowering(function));
    }
    for &(name, function) in DIVISIONS {
        ops.add(name, lowering(function))
            .limits("an integer divided by zero gives an arbitrary value, not an error");
    }
    ops.add("Pow", lowering(pow))
        .limits("an integer to a negative power gives an arbitrary value, not an error");
    ops.add_each(&["AddN", "AccumulateNV2"], add_n);
    ops.add("Cross", cross);
}

/// The kernel clamps the count, where XLA would shift everything out.
fn shift_count(count: Tensor) -> Tensor {
    count.clamp(0, count.dtype().bits() - 1)
}

fn shift_right<'b>(x: Tensor<'b>, y: Tensor<'b>) -> Tensor<'b> {
    if x.dtype().is_signed() {
        x.shift_right_arithmetic(shift_count(y))
    } else {
        x.shift_right_logical(shift_count(y))
    }
}

fn squared_difference<'b>(x: Tensor<'b>, y: Tensor<'b>) -> Tensor<'b> {
    let difference = x - y;
    difference.conj() * difference
}

/// A quotient of floats that is about to be rounded to a whole number. XLA turns division by a
/// constant into a product, and 41 * (1 / 41) is below 1; so the divisor is made to depend on `x`.
fn exact_quotient<'b>(x: Tensor<'b>, y: Tensor<'b>) -> Tensor<'b> {
    x / x.is_nan().select(x, y)
}

/// Whether rounding the quotient down differs from rounding it toward zero.
fn rounds_away<'b>(remainder: Tensor<'b>, divisor: Tensor<'b>) -> Tensor<'b> {
    remainder.ne(0) & remainder.lt(0).ne(divisor.lt(0))
}

fn floor_div<'b>(x: Tensor<'b>, y: Tensor<'b>) -> Tensor<'b> {
    if !x.dtype().is_integer() {
        return exact_quotient(x, y).floor();
    }
    let quotient = x / y;
    if x.dtype().is_unsigned() {
        return quotient;
    }
    rounds_away(x % y, y).select(quotient - 1, quotient)
}

fn floor_mod<'b>(x: Tensor<'b>, y: Tensor<'b>) -> Tensor<'b> {
    let remainder = x % y;
    if x.dtype().is_unsigned() {
        return remainder;
    }
    let result = rounds_away(remainder, y).select(remainder + y, remainder);
    let known = (x.dtype().is_integer() && y.count() == 1).then(|| y.constant()).flatten();
    match known.map(|divisor| divisor.get(0).to_i64()) {
        Some(divisor @ 1..) => result.known_within(0, divisor - 1),
        _ => result,
    }
}

fn truncate_div<'b>(x: Tensor<'b>, y: Tensor<'b>) -> Tensor<'b> {
    if x.dtype().is_integer() {
        return x / y;
    }
    let quotient = exact_quotient(x, y);
    quotient.lt(0).select(quotient.ceil(), quotient.floor())
}

/// XLA's power of integers reads only the low bits of the exponent, so this squares by itself.
fn pow<'b>(base: Tensor<'b>, exponent: Tensor<'b>) -> Tensor<'b> {
    if !base.dtype().is_integer() {
        return base.pow(exponent);
    }
    let bound = (exponent.count() == 1).then(|| exponent.upper_bound()).flatten();
    let bits = bound.map_or(base.dtype().bits() - 1, |bound| bound.max(1).ilog2() + 1);
    let (mut result, mut square) = (base.scalar_like(1), base);
    for bit in 0..bits {
        result = (exponent & (1i64 << bit)).ne(0).select(result * square, result);
        square = square * square;
    }
    result
}

/// Neighbouring floats of one sign have neighbouring bits.
pub(super) fn next_after<'b>(from: Tensor<'b>, toward: Tensor<'b>) -> Tensor<'b> {
    let (float, integer) = (from.dtype(), from.dtype().signed());
    let (bits, target) = (from.bitcast(integer), toward.bitcast(integer));
    // These tests use bits too, as comparisons of floats take subnormal numbers for zero.
    let magnitude = |bits: Tensor<'b>| bits & integer.max_finite();
    let shrinks = magnitude(bits).gt(magnitude(target)) | (bits ^ target).lt(0);
    let step = shrinks.select(bits - 1, bits + 1);
    let step = magnitude(bits).eq(0).select((target & integer.min_finite()) | 1, step);
    let arrived = bits.eq(target) | magnitude(bits | target).eq(0);
    (from.is_nan() | toward.is_nan()).select(f64::NAN, arrived.select(target, step).bitcast(float))
}

fn add_n(op: &Op) -> Lowered {
    if op.values.iter().any(Value::is_variant) {
        return Ok(crate::ops::flow::add_variants(op.hlo(), op.values)?.into());
    }
    let terms = op.input_list("inputs")?;
    same_shapes(&terms)?;
    let sum = terms.into_iter().reduce(|sum, term| sum + term);
    Ok(sum.ok_or_else(|| error!(InvalidNode, "there is nothing to add"))?.into())
}

fn cross(op: &Op) -> Lowered {
    let [a, b] = op.inputs()?;
    same_shapes(&[a, b])?;
    require!(a.dims().last() == Some(&3), "the last axis of {a} must have size 3");
    let last = a.rank() - 1;
    let term = |i: i64, j: i64| a.slice_axis(last, i, i + 1) * b.slice_axis(last, j, j + 1);
    let parts = [(1, 2), (2, 0), (0, 1)].map(|(i, j)| term(i, j) - term(j, i));
    Ok(op.hlo().concat(&parts, last).into())
}
