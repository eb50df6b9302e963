//! The bridge's stages, joined: from a request to HLO or to values.

mod contain;
pub mod export;
mod lowered;

use contain::contained;
pub use lowered::run_lowered;
use prost::Message;
use tpubridge_cluster::{Options, Plan};
use tpubridge_diagnostic::{Diagnostics, Result, error};
use tpubridge_graph::BoundGraph;
pub use tpubridge_graph::Input;
pub use tpubridge_lower::{Device, OpInfo, supported_ops as ops};
use tpubridge_proto::v1;
use tpubridge_rewrite::Passes;
use tpubridge_tensor::Literal;

/// Lowers every cluster that `request` needs, or returns every problem found.
pub fn lower(request: &v1::Program) -> Result<v1::LoweredProgram, Diagnostics> {
    with_plan(request, |plan| tpubridge_lower::lower(plan, &request.loop_bounds))
}

/// Runs `request`, host ops included. `value_of` is asked once for each input that it needs.
/// Returns the outputs, then the variables that were written, by name.
pub fn run(
    request: &v1::Program,
    value_of: &mut dyn FnMut(&Input) -> Result<Literal>,
    device: &mut dyn Device,
) -> Result<Vec<(String, Literal)>, Diagnostics> {
    with_plan(request, |plan| tpubridge_lower::run(plan, &request.loop_bounds, value_of, device))
}

/// A cluster's HLO, for people to read.
pub fn hlo_text(cluster: &v1::Cluster) -> Result<String> {
    let module = Message::decode(cluster.hlo.clone())
        .map_err(|cause| error!(BadFile, "the HLO of `{}` is damaged: {cause}", cluster.name))?;
    Ok(tpubridge_hlo::to_text(&module))
}

fn plan(mut program: BoundGraph, passes: &Passes, options: &Options) -> Result<Plan, Diagnostics> {
    passes.rewrite_graph(&mut program)?;
    let mut plan = tpubridge_cluster::plan(program, options)?;
    passes.rewrite_plan(&mut plan)?;
    Ok(plan)
}

/// Reads and plans the request for `finish`, and joins the problems of every stage.
fn with_plan<T>(
    request: &v1::Program,
    finish: impl FnOnce(&Plan) -> Result<T, Diagnostics>,
) -> Result<T, Diagnostics> {
    let stages = || {
        let mut program = tpubridge_graph::load(request)?;
        let mut problems = std::mem::take(&mut program.faults);
        let options = Options {
            soft_placement: request.soft_placement,
            one_cluster: request.one_cluster,
            lowerable: &tpubridge_lower::is_lowerable,
        };
        match plan(program, &Passes::of(request), &options).and_then(|plan| finish(&plan)) {
            Ok(result) if problems.is_empty() => return Ok(result),
            Ok(_) => {}
            Err(later) => problems.extend(later.0),
        }
        Err(Diagnostics(problems))
    };
    contained(|| stages().map_err(|problems| tpubridge_graph::explain(request, problems)))
}
