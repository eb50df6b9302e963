//! Running a model or a bundle, once or many times.

use std::{mem::take, panic::resume_unwind, path::Path, sync::Arc, thread};

use tpubridge_client::bundle::Bundle;
use tpubridge_diagnostic::{Diagnostics, Help, Result, Setting, error, help};
use tpubridge_driver::contained;
use tpubridge_graph::InputKind;
use tpubridge_pjrt::Target;
use tpubridge_rewrite::AddedError;
use tpubridge_runtime::{Devices, HostTensor, Plugins, Program, State};
use tpubridge_tensor::{Dtype, Literal};

use crate::Model;
use crate::npz::Npz;
use crate::weights::{Saved, missing};

/// Tensors by name.
pub type Arrays = Vec<(String, HostTensor)>;

/// The name of a bundle's attachment that holds its tables and assets.
pub(crate) const HOST_STATE: &str = "host_state.pb";

impl Model {
    /// The outputs on the CPU and, if the model is narrowed to bfloat16, the error added to each.
    pub fn run(mut self, plugins: Plugins) -> Result<(Arrays, Vec<AddedError>), Diagnostics> {
        let (say, devices) = (plugins.say, Devices::cpu(plugins));
        let outputs = self.evaluate(&devices)?;
        for warning in tpubridge_graph::explain(&self.program, devices.warnings()).0 {
            say(&warning.as_warning().to_string());
        }
        let was_narrowed = take(&mut self.program.bfloat16);
        let exact = if was_narrowed { self.evaluate(&devices)? } else { Vec::new() };
        let none = Literal::scalar(Dtype::Pred, false);
        let error =
            |(a, b): (&(_, HostTensor), &(_, HostTensor))| match (a.1.numbers(), b.1.numbers()) {
                (Some(a), Some(b)) => AddedError::between(a, b),
                _ => AddedError::between(&none, &none),
            };
        let errors = outputs.iter().zip(&exact).map(error).collect();
        Ok((outputs, errors))
    }

    fn evaluate(&mut self, devices: &Arc<Devices>) -> Result<Arrays, Diagnostics> {
        self.resolve(|model| {
            let program = Program::once(&model.program, devices)?;
            let state = model.state_for(&program)?;
            call_once(&program, &state).map_err(|all| tpubridge_graph::explain(&model.program, all))
        })
    }

    /// A value for all that `program` takes: from the example inputs, or else from the model.
    pub(crate) fn state_for(&mut self, program: &Program) -> Result<State, Diagnostics> {
        let state = self.lifted_state();
        fill(&state, program, &mut self.inputs, |_| true)?;
        state.restore(&self.program, program)?;
        require_values(&state, program, |_| true, "".into())?;
        Ok(state)
    }

    fn lifted_state(&self) -> State {
        let state = State::default();
        let lifted = self.lifted.iter().flat_map(|lifted| lifted.values());
        lifted.for_each(|(name, value)| state.set(name, value.clone().into()));
        state
    }

    /// Its signatures, which keep the executables of their latest `shapes`, and the example inputs
    /// that are not its variables.
    pub fn load(
        mut self,
        devices: &Arc<Devices>,
        shapes: usize,
    ) -> Result<(tpubridge_runtime::Model, Arrays), Diagnostics> {
        let model =
            tpubridge_runtime::Model::load(&self.program, self.lifted_state(), devices, shapes)?;
        let mut examples = Arrays::new();
        for program in model.signatures.values().flatten().flat_map(|each| each.programs()) {
            fill(&model.state, program, &mut self.inputs, is_variable)?;
            require_values(&model.state, program, is_variable, "".into())?;
            for port in program.ports().iter().filter(|port| !port.is_variable) {
                let value =
                    self.inputs.as_mut().map(|file| file.read_any(&port.name)).transpose()?;
                examples.extend(value.flatten().map(|value| (port.name.clone(), value)));
            }
        }
        Ok((model, examples))
    }
}

fn is_variable(kind: InputKind) -> bool {
    kind == InputKind::Variable
}

/// The outputs, and then the variables that were written.
pub(crate) fn call_once(program: &Program, state: &State) -> Result<Arrays, Diagnostics> {
    let outputs = program.call(state, &[])?;
    let mut arrays = outputs.tensors;
    for name in outputs.written {
        arrays.extend(state.get(&name)?.map(|value| (name, value)));
    }
    Ok(arrays)
}

/// Sets each of the `wanted` kinds of input that `arrays` have.
fn fill(
    state: &State,
    program: &Program,
    arrays: &mut Option<Npz>,
    wanted: fn(InputKind) -> bool,
) -> Result<()> {
    let Some(arrays) = arrays else { return Ok(()) };
    for (port, input) in program.ports().iter().zip(program.inputs()) {
        if wanted(input.kind) && port.has_value() {
            arrays.read_for(port)?.into_iter().for_each(|value| state.set(&port.name, value));
        }
    }
    Ok(())
}

fn require_values(
    state: &State,
    program: &Program,
    wanted: fn(InputKind) -> bool,
    for_variable: Help,
) -> Result<()> {
    let mut inputs = program.ports().iter().zip(program.inputs());
    match inputs
        .find(|(port, own)| wanted(own.kind) && port.has_value() && !state.contains(&port.name))
    {
        Some((_, input)) if is_variable(input.kind) => Err(missing(input, for_variable)),
        Some((_, input)) => Err(missing(input, "".into())),
        None => Ok(()),
    }
}

/// Where a bundle's variables come from, if not from the bundle.
#[derive(Clone, Copy, Default)]
pub struct Weights<'a> {
    /// An `.npz` file.
    pub arrays: Option<&'a Path>,
    /// A model, whose checkpoint has those that `arrays` lack.
    pub model: Option<&'a Path>,
}

/// Loads the bundle in `dir`, or all the buckets there, on the devices that it was compiled for.
/// Its state has the bundle's own constants and tables, and the variables that `weights` give.
pub fn load_bundle(
    dir: &Path,
    weights: Weights,
    plugins: Plugins,
) -> Result<(Vec<Program>, State, Bundle), Diagnostics> {
    let mut bundles = Bundle::load_all(dir)?;
    if bundles.is_empty() || bundles.iter().any(|each| each.target != bundles[0].target) {
        bundles = vec![Bundle::load(dir)?];
    }
    load(bundles, weights, plugins, is_variable)
}

fn load(
    mut bundles: Vec<Bundle>,
    weights: Weights,
    plugins: Plugins,
    wanted: fn(InputKind) -> bool,
) -> Result<(Vec<Program>, State, Bundle), Diagnostics> {
    let first = &bundles[0];
    let mut arrays = weights.arrays.map(Npz::open).transpose()?;
    let Some(hardware) = &first.compilation.target else {
        return Err(error!(BadRequest, "the bundle was only lowered, so it can't run")
            .help(help![format!("compile `{}` again, with ", first.model), Setting::Target, " cpu"])
            .into());
    };
    let again = |problem: tpubridge_diagnostic::Diagnostic| {
        problem.note(format!("the bundle's model is `{}`", first.model))
    };
    let devices = Devices::new(plugins, Target::parse(&hardware.name)?, None).map_err(again)?;
    let carried = first.attachments.get(HOST_STATE);
    let state =
        carried.map_or_else(|| Ok(State::default()), |all| State::from_bytes(all.clone()))?;
    let feeds = arrays.iter().flat_map(Npz::examples).collect();
    let compiled = |bundle: &Bundle| Program::compiled(&bundle.compilation, &devices);
    // Loading the executables takes about as long as reading the weights. It can use only one core,
    // so the readers give way to it.
    let read = || {
        _ = rustix::process::nice(5);
        weights.model.map(|model| contained(|| Saved::read(model, first, feeds))).transpose()
    };
    let (programs, saved) = thread::scope(|scope| {
        let saved = scope.spawn(read);
        (bundles.iter().map(compiled).collect::<Result<Vec<_>, _>>(), saved.join())
    });
    let mut saved = saved.unwrap_or_else(|panic| resume_unwind(panic))?;
    let programs = programs?;
    for (bundle, program) in bundles.iter().zip(&programs) {
        if !bundle.constants.is_empty() {
            fill(
                &state,
                program,
                &mut Some(Npz::from_bytes(Bundle::CONSTANTS, bundle.constants.clone())?),
                |_| true,
            )?;
        }
        fill(&state, program, &mut arrays, wanted)?;
        if let Some(saved) = &mut saved {
            for input in program.inputs().iter().filter(|input| !state.contains(&input.name)) {
                saved.take(input)?.into_iter().for_each(|value| state.set(&input.name, value));
            }
            if carried.is_none() && program.needs_setup() {
                state.set_up(&saved.request, program)?;
            }
        }
    }
    Ok((programs, state, bundles.swap_remove(0)))
}

fn other_way() -> Help {
    help![", or name its SavedModel with ", Setting::Variables]
}

/// As [`load_bundle`], as a model with one signature and a value for every variable.
pub fn serve_bundle(
    dir: &Path,
    weights: Weights,
    plugins: Plugins,
) -> Result<tpubridge_runtime::Model, Diagnostics> {
    let (programs, state, bundle) = load_bundle(dir, weights, plugins)?;
    programs.iter().try_for_each(|each| require_values(&state, each, is_variable, other_way()))?;
    Ok(tpubridge_runtime::Model::of(&bundle.request.signature, programs, state))
}

/// Runs the bundle in `dir`, with its inputs among the arrays of `weights`.
pub fn run_bundle(dir: &Path, weights: Weights, plugins: Plugins) -> Result<Arrays, Diagnostics> {
    let (programs, state, _) = load(vec![Bundle::load(dir)?], weights, plugins, |_| true)?;
    require_values(&state, &programs[0], |_| true, other_way())?;
    call_once(&programs[0], &state)
}
