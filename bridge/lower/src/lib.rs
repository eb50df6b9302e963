//! Lowers TensorFlow ops to HLO, by symbolic execution.
//!
//! The executor walks a function's nodes, and gives each op's lowering the [`value::Value`]s of
//! its inputs. The host's graph is executed in the same way, which yields the shapes that enter
//! each cluster. No op has a shape function or a folder of its own: both come from the builder.

mod constants;
mod dynamic;
mod executor;
mod faults;
mod form;
mod host;
mod op;
mod ops;
mod ranges;
mod registry;
mod value;

pub use host::{Device, lower, run, run_lowered};
pub use registry::{OpInfo, is_lowerable, supported_ops};

/// What nearly every op family needs.
mod prelude {
    pub use tpubridge_diagnostic::{Result, bail, ensure, error};
    pub use tpubridge_hlo::{Binary, Builder, Dtype, Literal, Tensor};

    pub use crate::op::{Lowered, Op, axis_in};
    pub use crate::registry::Registry;
    pub use crate::value::Value;
}
