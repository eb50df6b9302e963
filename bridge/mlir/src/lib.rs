//! Reads MLIR as a syntax tree. It knows only what every module has, `builtin` and `func`. A reader
//! brings the spellings of its own dialects as [`text::Forms`], and their encodings as
//! [`bytecode::Encodings`]. Both yield the same tree, which [`bytecode::write`] encodes again.

pub mod bytecode;
mod elements;
mod location;
mod print;
mod syntax;
pub mod text;

pub use location::Locations;
pub use syntax::*;

/// Attributes of one op.
pub const MAX_ATTRIBUTES: usize = 256;

/// Levels of regions, types or lists within each other.
pub const MAX_NESTING: usize = 100;

/// Axes of one tensor, which is also the most that TensorFlow takes.
pub const MAX_RANK: usize = 254;

/// How many times its own size a file can be with its aliases or shared attributes written out.
pub const MAX_ALIAS_GROWTH: usize = 64;
