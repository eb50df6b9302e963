//! What nearly every op family needs.

pub use tpubridge_diagnostic::{Diagnostic, Result, bail, ensure, error};
pub use tpubridge_graph::{DataType, PartialShape};
pub use tpubridge_hlo::{Binary, Builder, Dtype, Literal, Padding, Shape, Tensor};

pub use crate::executor::{Lowered, Op, Registry, axis_in};
pub use crate::value::{Bounded, Size, Value};
