//! Element types and host tensors, shared by the readers, the HLO builder and the runtime.

mod dtype;
mod float;
mod literal;
mod scalar;

pub use dtype::Dtype;
pub use literal::{Literal, element_count};
pub use scalar::Scalar;
