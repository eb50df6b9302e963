//! The error that bfloat16 adds to a run, found by running the float32 form too.

use serde::Serialize;
use tpubridge_tensor::{Literal, Scalar};

/// How one output differs from its float32 form.
#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
pub enum AddedError {
    /// The largest difference, and its ratio to the largest finite magnitude in float32.
    Float { absolute: f64, relative: f64 },
    /// For integers and booleans, such as labels.
    Discrete { changed: usize, of: usize },
    /// A size that is decided at run time came out differently.
    Shape { shape_changed: bool },
}

impl AddedError {
    pub fn between(narrow: &Literal, exact: &Literal) -> AddedError {
        if narrow.dims() != exact.dims() {
            return AddedError::Shape { shape_changed: true };
        }
        let pairs = || narrow.iter().zip(exact.iter());
        if !exact.dtype().real().is_float() {
            let changed = pairs().filter(|(a, b)| a.to_i128() != b.to_i128()).count();
            return AddedError::Discrete { changed, of: exact.len() };
        }
        let distance = |(a, b): (Scalar, Scalar)| {
            gap(a.to_f64(), b.to_f64()).hypot(gap(a.imaginary(), b.imaginary()))
        };
        let absolute = pairs().map(distance).fold(0.0, f64::max);
        let magnitudes = exact.iter().map(|each| each.to_f64().hypot(each.imaginary()));
        let largest = magnitudes.filter(|each| each.is_finite()).fold(0.0, f64::max);
        AddedError::Float {
            absolute,
            relative: if absolute > 0.0 { absolute / largest } else { 0.0 },
        }
    }
}

/// Infinite if just one of the two is NaN.
fn gap(a: f64, b: f64) -> f64 {
    match (a.is_nan(), b.is_nan()) {
        (true, true) => 0.0,
        (false, false) if a == b => 0.0,
        (false, false) => (a - b).abs(),
        _ => f64::INFINITY,
    }
}

impl std::fmt::Display for AddedError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("bfloat16 ")?;
        match *self {
            AddedError::Float { absolute, relative } => {
                let percent = 100.0 * relative;
                write!(
                    f,
                    "adds an error of up to {absolute:.1e}, {percent:.2}% of the largest value"
                )
            }
            AddedError::Discrete { changed, of } => write!(f, "changes {changed} of {of} values"),
            AddedError::Shape { .. } => f.write_str("changes the shape"),
        }
    }
}
