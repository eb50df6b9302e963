//! The functions of StableHLO's `chlo` dialect, which are those of TensorFlow's ops.

use super::binary::next_after;
use super::{FunctionOfTwo, special, trigonometry};
use crate::prelude::*;

/// `None` if there is no such function of these operands.
pub fn chlo_function<'b>(name: &str, operands: &[Tensor<'b>]) -> Option<Tensor<'b>> {
    let dtype = operands.first()?.dtype();
    let widened = |function: FunctionOfTwo, a: Tensor<'b>, b: Tensor<'b>| {
        a.widened(|a| function(a, b.convert(a.dtype())))
    };
    operands.iter().all(|each| each.dtype() == dtype && dtype.real().is_float()).then_some(())?;
    Some(match (name, operands) {
        // At 0, TensorFlow's is infinite and this is NaN.
        ("digamma", &[x]) => x.widened(special::digamma),
        ("next_after", &[from, toward]) => next_after(from, toward),
        ("polygamma", &[n, x]) => widened(special::polygamma, n, x),
        ("zeta", &[x, q]) => widened(special::zeta, x, q),
        (_, &[x]) => {
            let (name, mut all) =
                (name.replace('_', ""), trigonometry::FUNCTIONS.iter().chain(special::FUNCTIONS));
            all.find(|(op, _)| op.eq_ignore_ascii_case(&name))?.1(x)
        }
        _ => return None,
    })
}
