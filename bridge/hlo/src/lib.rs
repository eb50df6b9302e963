//! An HLO builder with shape rules, constant evaluation, and text and proto output.
//!
//! A [`Builder`] holds every instruction of one module, and a [`Tensor`] is a handle to one of
//! them. Three things keep code that builds HLO short:
//!
//! - Elementwise operations broadcast as NumPy does, and take plain numbers as operands.
//! - A broken shape rule does not return an error. The builder keeps the first one for
//!   [`Builder::take_error`], and the operation returns a placeholder.
//! - Loop bodies and branches use outer values freely. Those become operands on output.

mod builder;
mod emit;
mod eval;
mod gradient;
mod instruction;
mod ops;
mod shape;
mod text;

pub use builder::{Builder, Computation, Id, Origin, Region, Tensor};
pub use emit::{Entry, Parameter};
pub use eval::{Affine, Element, LoopRanges, Obstacles};
pub use gradient::Ties;
pub use instruction::{Binary, Direction, Unary};
pub use ops::{Convolution, Operand, Padding, WindowDim, broadcast_dims};
pub use shape::Shape;
pub use text::to_text;
pub use tpubridge_proto::xla;
pub use tpubridge_tensor::{Dtype, Literal, Scalar};
