//! Reads MLIR as a syntax tree. It knows only what every module has, `builtin` and `func`. A reader
//! brings the spellings of its own dialects as [`text::Forms`].

mod syntax;
pub mod text;

pub use syntax::*;

/// Attributes of one op.
pub const MAX_ATTRIBUTES: usize = 256;

/// Levels of regions, types or lists within each other.
pub const MAX_NESTING: usize = 100;

/// How many times its own size a file can be with its aliases written out.
pub const MAX_ALIAS_GROWTH: usize = 64;
