//! For each family of ops, small graphs with their HLO. These pin the form of a lowering: whether
//! its numbers are TensorFlow's is for `conformance` to say.

mod array;
mod flow;
mod image;
mod layers;
mod linalg;
mod math;
mod nn;
mod notation;
mod quantize;
mod random;
mod state;
mod tpu;
mod xla;
