//! An HLO builder with shape rules, constant evaluation, and text and proto output.
//!
//! A [`Builder`] holds every instruction of one module, and a [`Tensor`] is a handle to one of
//! them. Three things keep code that builds HLO short:
//!
//! - Elementwise operations broadcast as NumPy does, and take plain numbers as operands.
//! - A broken shape rule does not return an error. The builder keeps the first one for
//!   [`Builder::take_error`], and the operation returns a placeholder.
//! - Loop bodies and branches use outer values freely. Those become operands on output.
//!
//! [`Builder::finish`] closes what was built into a [`Module`], which writers and exporters walk.
//! Only `proto` knows XLA's messages, except for shardings, which pass through unread.

mod builder;
mod eval;
mod gradient;
mod module;
mod operation;
mod ops;
mod proto;
mod shape;

pub use builder::{Builder, Computation, Id, Origin, Region, Tensor};
pub use eval::{Affine, Element, LoopRanges, Obstacles};
pub use gradient::Ties;
pub use module::{ClosedComputation, Instruction, Interface, Module, Parameter};
pub use operation::{
    Binary, Direction, Fourier, Operation, Precision, RngAlgorithm, Transpose, Unary,
};
pub use ops::{
    Alias, Channel, Convolution, ConvolutionAxes, CustomCall, DotAxes, HostChannel, IndexMap,
    Layouts, Operand, Padding, ReplicaGroups, Triangular, WindowDim, broadcast_dims,
};
pub use proto::to_text;
pub use shape::Shape;
pub use tpubridge_proto::xla::OpSharding;
pub use tpubridge_tensor::{Dtype, Literal, Scalar};
