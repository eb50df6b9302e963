//! A model cut down to what a request asks for.

use tpubridge_diagnostic::Diagnostic;
use tpubridge_proto::tensorflow::tpu::TpuCompileMetadataProto;
use tpubridge_tensor::Literal;

use crate::{DataType, Function, Library, Saved};

/// The feeds and fetches of a request, bound to a model.
///
/// Every feed and every variable that the fetches need is a parameter of `entry`, so no
/// `Placeholder` or `VarHandleOp` is left in it.
#[derive(Clone, Debug, Default)]
pub struct BoundGraph {
    pub entry: Function,
    pub library: Library,
    /// One for each of `entry.params`.
    pub inputs: Vec<Input>,
    /// What users call each of `entry.results`: `node:k`, or a signature's key.
    pub output_names: Vec<String>,
    /// The request's compile metadata. Its `args[i]` describes `inputs[i]`.
    pub metadata: Option<TpuCompileMetadataProto>,
    /// The platform that the request has chosen for StableHLO modules.
    pub platform: Option<String>,
    /// What is wrong with the nodes that now have the op [`INVALID`](crate::INVALID). Later stages
    /// go on around those nodes, so that one pass finds every problem, and then refuse the program.
    pub faults: Vec<Diagnostic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputKind {
    Tensor,
    /// The parameter is a handle; the type and shape are those of the value behind it.
    Variable,
}

#[derive(Clone, Debug)]
pub struct Input {
    /// What users call it in feeds and in `.npz` files.
    pub name: String,
    pub kind: InputKind,
    pub dtype: DataType,
    /// Fully known, except for a type that XLA lacks, where a size may be -1.
    pub dims: Vec<i64>,
    /// The value that the request gave for ops that need it at compile time.
    pub value: Option<Literal>,
    /// Where a [`Checkpoint`](crate::Checkpoint) looks for a variable's value.
    pub saved: Option<Saved>,
}
