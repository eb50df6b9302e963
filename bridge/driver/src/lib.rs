//! The bridge's stages, joined: from a request to HLO or to values.

mod contain;
pub mod export;
pub mod prepare;

pub use contain::{STACK_BYTES, contained};
use prost::Message;
use tpubridge_cluster::{Options, Plan};
use tpubridge_diagnostic::{Diagnostics, Result, error};
use tpubridge_graph::BoundGraph;
pub use tpubridge_graph::Input;
pub use tpubridge_lower::{OpInfo, supported_ops as ops};
use tpubridge_proto::v1;
use tpubridge_rewrite::Passes;

/// Lowers every cluster that `request` needs, or returns every problem found.
pub fn lower(request: &v1::Program) -> Result<v1::LoweredProgram, Diagnostics> {
    match &request.model {
        Some(file) if file.content.starts_with(LOWERED) => Ok(from_model(file)?),
        _ => {
            let mut lowered =
                with_plan(request, |plan| tpubridge_lower::lower(plan, &request.loop_bounds))?;
            for cluster in &mut lowered.clusters {
                let warnings =
                    v1::Diagnostics { diagnostics: std::mem::take(&mut cluster.warnings) };
                let located = tpubridge_graph::explain(request, warnings.into());
                cluster.warnings = v1::Diagnostics::from(located).diagnostics;
            }
            Ok(lowered)
        }
    }
}

/// How a model's file starts if it is lowered already.
const LOWERED: &[u8] = b"\0tpubridge.v1.LoweredProgram\0";

/// `lowered` as a model, which [`lower`] hands on as it is. That is how a service compiles clusters
/// that were lowered where the data is.
pub fn as_model(lowered: &v1::LoweredProgram) -> v1::File {
    let content = [LOWERED, &lowered.encode_to_vec()].concat().into();
    v1::File { name: "a lowered program".to_owned(), content }
}

fn from_model(file: &v1::File) -> Result<v1::LoweredProgram> {
    let lowered = v1::LoweredProgram::decode(file.content.slice(LOWERED.len()..))
        .map_err(|cause| error!(BadFile, "the lowered program is damaged: {cause}"))?;
    for cluster in &lowered.clusters {
        tpubridge_cluster::checked_counts(
            cluster.num_replicas.into(),
            cluster.num_cores_per_replica.into(),
        )?;
    }
    Ok(lowered)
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
    with_plan_for(request, false, |plan| finish(&plan))
}

fn with_plan_for<T>(
    request: &v1::Program,
    lowered_at_launch: bool,
    finish: impl FnOnce(Plan) -> Result<T, Diagnostics>,
) -> Result<T, Diagnostics> {
    let stages = || {
        let mut program = tpubridge_graph::load(request)?;
        let mut problems = std::mem::take(&mut program.faults);
        let options = Options {
            soft_placement: request.soft_placement,
            one_cluster: request.one_cluster,
            lowered_at_launch,
            lowerable: &tpubridge_lower::is_lowerable,
        };
        match plan(program, &Passes::of(request), &options).and_then(finish) {
            Ok(result) if problems.is_empty() => return Ok(result),
            Ok(_) => {}
            Err(later) => problems.extend(later.0),
        }
        Err(Diagnostics(problems))
    };
    contained(|| stages().map_err(|problems| tpubridge_graph::explain(request, problems)))
}
