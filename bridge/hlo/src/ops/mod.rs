//! The builder's operations, each with its shape rule.

/// Returns a placeholder from the enclosing operation unless the rule holds.
macro_rules! require {
    ($builder:expr, $rule:expr, $($message:tt)+) => {
        let holds: bool = $rule;
        if !holds {
            return $builder.fail(format!($($message)+));
        }
    };
}

mod collective;
mod control;
mod elementwise;
mod external;
mod factor;
mod indexing;
mod layout;
mod linear;
mod reduce;
mod window;

pub use collective::{Channel, ReplicaGroups};
pub use elementwise::{Operand, broadcast_dims};
pub use external::{Alias, CustomCall, HostChannel, Layouts};
pub use factor::Triangular;
pub use indexing::IndexMap;
pub use layout::Padding;
pub use linear::{Convolution, ConvolutionAxes, DotAxes};
pub use window::WindowDim;

/// Whether `axes` are all different, and all below `rank`.
fn are_axes(axes: &[usize], rank: usize) -> bool {
    axes.len() <= rank
        && axes.iter().enumerate().all(|(i, axis)| *axis < rank && !axes[..i].contains(axis))
}

/// The axes below `rank` that are not listed.
pub(crate) fn other_axes(rank: usize, listed: &[usize]) -> Vec<usize> {
    (0..rank).filter(|axis| !listed.contains(axis)).collect()
}

/// The sizes along the axes that are not listed.
fn dims_without(dims: &[i64], axes: &[usize]) -> Vec<i64> {
    (0..dims.len()).filter(|axis| !axes.contains(axis)).map(|axis| dims[axis]).collect()
}
