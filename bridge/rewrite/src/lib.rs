//! Named passes over the graph or the plan, with a printer and a verifier.
//!
//! A request stands for a list of [`Passes`]. Each sees the graph as it was loaded, and then the
//! plan, which knows what runs on the device. [`Lifted`] comes before them all: it rewrites the
//! model's file on the client, so that its weights never travel.

mod bfloat16;
mod lift;
pub mod print;
pub mod verify;

pub use bfloat16::{AddedError, Bfloat16};
pub use lift::Lifted;
use tpubridge_cluster::Plan;
use tpubridge_diagnostic::{Result, error};
use tpubridge_graph::BoundGraph;
use tpubridge_proto::v1;

/// One rewrite. Its settings are the fields of its type.
pub trait Pass {
    fn name(&self) -> &'static str;

    fn rewrite_graph(&self, _: &mut BoundGraph) -> Result<()> {
        Ok(())
    }

    /// For a pass that needs to know where each node runs.
    fn rewrite_plan(&self, _: &mut Plan) -> Result<()> {
        Ok(())
    }
}

/// In the order in which they run.
pub struct Passes(pub Vec<Box<dyn Pass>>);

impl Passes {
    /// The passes that the request's fields ask for.
    pub fn of(request: &v1::Program) -> Passes {
        Passes(request.bfloat16.then(|| Box::new(Bfloat16) as _).into_iter().collect())
    }

    pub fn rewrite_graph(&self, program: &mut BoundGraph) -> Result<()> {
        self.run(program, |pass, program| pass.rewrite_graph(program), verify::program)
    }

    pub fn rewrite_plan(&self, plan: &mut Plan) -> Result<()> {
        self.run(plan, |pass, plan| pass.rewrite_plan(plan), verify::plan)
    }

    /// Tests, like all builds with debug assertions, verify what each pass leaves. A model that was
    /// faulty before is left for lowering to report.
    fn run<T>(
        &self,
        subject: &mut T,
        rewrite: impl Fn(&dyn Pass, &mut T) -> Result<()>,
        verify: fn(&T) -> Result<()>,
    ) -> Result<()> {
        for pass in &self.0 {
            let was_sound = cfg!(debug_assertions) && verify(subject).is_ok();
            rewrite(pass.as_ref(), subject)?;
            if was_sound && let Err(fault) = verify(subject) {
                let broken = error!(Internal, "the pass `{}` broke the graph", pass.name());
                return Err(broken.note(fault.to_string()));
            }
        }
        Ok(())
    }
}
