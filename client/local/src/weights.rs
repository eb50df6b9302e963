//! Where the value of an input or a variable comes from.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use tpubridge_client::bundle::Bundle;
use tpubridge_diagnostic::{Diagnostic, Diagnostics, Help, Result, Setting, error, help};
use tpubridge_graph::{Checkpoint, Input, read_model};
use tpubridge_proto::v1;
use tpubridge_tensor::{HostTensor, Literal};

use crate::{Arrays, Model, npz::Npz, tensor_type};

impl Model {
    /// The variables that it reads from its checkpoint, under the names that a bundle gives them.
    pub fn variables(&mut self) -> Result<Arrays, Diagnostics> {
        self.resolve(|Model { program, .. }| {
            let (checkpoint, mut saved) = (Checkpoint::of(program), Vec::new());
            // Faults of nodes, such as an open batch size, don't touch the variables.
            for input in tpubridge_graph::load(program)?.inputs {
                saved.extend(checkpoint.read_any(&input)?.map(|value| (input.name, value)));
            }
            Ok(saved)
        })
    }
}

fn type_of(input: &Input) -> v1::TensorType {
    v1::TensorType { dtype: input.dtype.as_str_name().to_owned(), shape: input.dims.clone() }
}

/// The value in `arrays`, if there is one.
pub fn given(input: &Input, arrays: &mut Option<Npz>) -> Result<Option<Literal>> {
    arrays.as_mut().map_or(Ok(None), |arrays| arrays.read_as(&input.name, &type_of(input)))
}

pub fn missing(input: &Input, other_way: Help) -> Diagnostic {
    let (name, wanted) = (&input.name, tensor_type::show(&type_of(input)));
    error!(BadRequest, "there is no value for `{name}`").help(help![
        format!("add an array `{name}` of {wanted} to "),
        Setting::Values,
        other_way
    ])
}

/// A model's checkpoint, by the names that a bundle gives its variables.
pub struct Saved {
    pub request: v1::Program,
    values: HashMap<String, Result<Option<HostTensor>>>,
}

impl Saved {
    /// Reads all but the variables that `feeds` name. Only the graph knows where each is saved, so
    /// it is read as the bundle's was.
    pub fn read(model: &Path, bundle: &Bundle, feeds: Vec<v1::Feed>) -> Result<Saved, Diagnostics> {
        let v1::Program { fetches, controls, signature, tags, .. } = bundle.request.clone();
        let model = Some(read_model(model)?);
        let request =
            v1::Program { model, feeds, fetches, controls, signature, tags, ..Default::default() };
        let fed: HashSet<&str> = request.feeds.iter().map(|feed| feed.name.as_str()).collect();
        let inputs = tpubridge_graph::load(&request)?.inputs;
        let inputs = Vec::from_iter(inputs.iter().filter(|it| !fed.contains(it.name.as_str())));
        let names = inputs.iter().map(|input| input.name.clone());
        let values = names.zip(Checkpoint::of(&request).read_all(&inputs)).collect();
        Ok(Saved { values, request })
    }

    /// A variable that can't be read is a fault only once it is wanted.
    pub fn take(&mut self, wanted: &Input) -> Result<Option<HostTensor>> {
        self.values.remove(&wanted.name).unwrap_or(Ok(None))
    }
}
