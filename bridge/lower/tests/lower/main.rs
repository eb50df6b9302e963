//! Lowering as a reviewer sees it.

mod layers;
