//! From a request to StableHLO.

use prost::bytes::Bytes;
use tpubridge_diagnostic::{Diagnostics, Result};
pub use tpubridge_lower::Exported;
use tpubridge_proto::v1;
use tpubridge_stablehlo::write::Format;
use tpubridge_tensor::Literal;

use crate::{Input, with_plan};

/// The whole of `request` as one module. `variable` gives the values of those that are only read.
pub fn program(
    request: &v1::Program,
    options: &v1::StablehloOptions,
    variable: &mut dyn FnMut(&Input) -> Result<Literal>,
) -> Result<Exported, Diagnostics> {
    let format = Format::of(options)?;
    with_plan(request, |plan| tpubridge_lower::export(plan, &request.loop_bounds, format, variable))
}

/// As [`lower`](crate::lower), with a module for each cluster.
pub fn clusters(
    request: &v1::Program,
    options: &v1::StablehloOptions,
) -> Result<(v1::LoweredProgram, Vec<Bytes>), Diagnostics> {
    let format = Format::of(options)?;
    with_plan(request, |plan| {
        tpubridge_lower::lower_to_stablehlo(plan, &request.loop_bounds, format)
    })
}
