//! The bridge's stages, joined: from a request to HLO or to values.

use tpubridge_diagnostic::{Diagnostics, Result, bail};
pub use tpubridge_graph::Input;
pub use tpubridge_lower::Device;
use tpubridge_proto::v1;
use tpubridge_tensor::Literal;

/// Lowers every cluster that `program` needs, or returns every problem found.
pub fn lower(_program: &v1::Program) -> Result<v1::LoweredProgram, Diagnostics> {
    bail!(Internal, "lowering is not built yet")
}

/// Runs `program`, host ops included. `value_of` is asked once for each input that it needs.
/// Returns the outputs, then the variables that were written, by name.
pub fn run(
    _program: &v1::Program,
    _value_of: &mut (dyn FnMut(&Input) -> Result<Literal> + Send),
    _device: &mut (dyn Device + Send),
) -> Result<Vec<(String, Literal)>, Diagnostics> {
    bail!(Internal, "running is not built yet")
}
