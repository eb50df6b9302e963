//! The bridge's stages, joined: from a request to HLO or to values.

mod lowered;

use std::sync::Once;
use std::{panic, thread};

pub use lowered::run_lowered;
use prost::Message;
use tpubridge_cluster::{Options, Plan};
use tpubridge_diagnostic::{Diagnostics, Result, error};
pub use tpubridge_graph::Input;

pub use tpubridge_lower::{Device, OpInfo, supported_ops as ops};
use tpubridge_proto::v1;
use tpubridge_tensor::Literal;

/// Lowers every cluster that `request` needs, or returns every problem found.
pub fn lower(request: &v1::Program) -> Result<v1::LoweredProgram, Diagnostics> {
    with_plan(request, |plan| tpubridge_lower::lower(plan, &request.loop_bounds))
}

/// Runs `request`, host ops included. `value_of` is asked once for each input that it needs.
/// Returns the outputs, then the variables that were written, by name.
pub fn run(
    request: &v1::Program,
    value_of: &mut (dyn FnMut(&Input) -> Result<Literal> + Send),
    device: &mut (dyn Device + Send),
) -> Result<Vec<(String, Literal)>, Diagnostics> {
    with_plan(request, |plan| tpubridge_lower::run(plan, &request.loop_bounds, value_of, device))
}

/// A cluster's HLO, for people to read.
pub fn hlo_text(cluster: &v1::Cluster) -> Result<String> {
    let module = Message::decode(cluster.hlo.clone())
        .map_err(|cause| error!(BadFile, "the HLO of `{}` is damaged: {cause}", cluster.name))?;
    Ok(tpubridge_hlo::to_text(&module))
}

/// Reads and clusters the request for `finish`, and joins the problems of all three stages.
fn with_plan<T: Send>(
    request: &v1::Program,
    finish: impl FnOnce(&Plan) -> Result<T, Diagnostics> + Send,
) -> Result<T, Diagnostics> {
    let stages = || {
        let mut program = tpubridge_graph::load(request)?;
        let mut problems = std::mem::take(&mut program.faults);
        let lowerable = &tpubridge_lower::is_lowerable;
        let options = Options {
            soft_placement: request.soft_placement,
            bfloat16: request.bfloat16,
            one_cluster: request.one_cluster,
            lowerable,
        };
        let finished = tpubridge_cluster::plan(program, &options).and_then(|plan| {
            let finished = finish(&plan);
            // A large graph is slow to free, so the caller doesn't wait for that.
            _ = thread::Builder::new().spawn(|| drop(plan));
            finished
        });
        match finished {
            Ok(result) if problems.is_empty() => return Ok(result),
            Ok(_) => {}
            Err(later) => problems.extend(later.0),
        }
        Err(Diagnostics(problems))
    };
    on_bridge_thread(|| stages().map_err(|problems| tpubridge_graph::explain(request, problems)))
}

/// Runs `work` on a stack that holds the deepest calls that the readers admit. A panic there
/// becomes a diagnostic, so it is not printed as well unless `RUST_BACKTRACE` is set.
fn on_bridge_thread<T: Send>(
    work: impl FnOnce() -> Result<T, Diagnostics> + Send,
) -> Result<T, Diagnostics> {
    const NAME: &str = "bridge";
    static QUIET: Once = Once::new();
    QUIET.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if thread::current().name() != Some(NAME)
                || std::env::var_os("RUST_BACKTRACE").is_some()
            {
                print(info);
            }
        }));
    });
    thread::scope(|scope| {
        let builder = thread::Builder::new().name(NAME.to_owned()).stack_size(128 << 20);
        let thread = builder
            .spawn_scoped(scope, work)
            .map_err(|cause| error!(Internal, "can't start a thread: {cause}"))?;
        thread.join().unwrap_or_else(|_| {
            Err(error!(Internal, "the bridge failed on this model")
                .help("run it again with RUST_BACKTRACE=1, and report the output")
                .into())
        })
    })
}
