//! The graph IR and the readers that produce it.

mod attr;
mod constant;
mod ir;
mod program;
pub mod signature;

pub use attr::{Attr, Attrs, FromAttr, FunctionRef, PartialShape};
pub use constant::Constant;
pub use ir::{Function, Graph, Library, Node, NodeId, Output};
pub use program::{Input, InputKind, Program};
pub use tpubridge_proto::tensorflow::DataType;
