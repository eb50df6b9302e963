//! An HLO builder with shape rules, constant evaluation, and text and proto output.
