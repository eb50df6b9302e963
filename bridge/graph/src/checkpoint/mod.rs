//! The values of a model's variables. Only running needs them: compiling reads no weights.

mod bundle;
mod restore;
mod setup;
mod table;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::thread;

use bundle::{Bundle, Region};
use prost::Message;
use restore::Restores;
pub use setup::Setup;
pub(crate) use table::INDEX_MAGIC;
use tpubridge_diagnostic::{Result, error};
use tpubridge_proto::tensorflow::TrackableObjectGraph;
use tpubridge_proto::v1;
use tpubridge_tensor::{HostTensor, Literal};

use crate::read::{Format, Model};
use crate::{Constant, DataType, Input};

/// Where a model keeps the value of a variable.
#[derive(Clone, Debug)]
pub enum Saved {
    /// Wherever the model's restore op reads it for the variable of this container and name.
    Variable(String),
    /// With the object at this position of the checkpoint's object graph.
    Object(usize),
    /// In the graph's own file.
    Inline(Constant),
}

/// A key of the checkpoint, and a region of its tensor.
type Place = (String, Option<Region>);

/// The checkpoint that belongs to a model. Nothing is read until a value is asked for.
#[derive(Default)]
pub struct Checkpoint {
    model: v1::File,
    tags: Vec<String>,
    /// The path of the index file, less `.index`.
    prefix: Option<PathBuf>,
    // A failure is kept too, or else each variable would read the damaged file again.
    bundle: OnceLock<Result<Bundle>>,
    restores: OnceLock<Result<Restores>>,
    objects: OnceLock<Result<TrackableObjectGraph>>,
}

impl Checkpoint {
    /// For a request whose model [`read_model`](crate::read_model) read on this machine: the
    /// `variables` folder of a SavedModel, or the checkpoint beside a `.meta` file. Never call it
    /// with a remote client's request, whose file names are not ours to open.
    pub fn of(request: &v1::Program) -> Checkpoint {
        let model = request.model.clone().unwrap_or_default();
        let prefix = match Format::of(&model.content) {
            Format::SavedModel => {
                Some(Path::new(&model.name).with_file_name("variables").join("variables"))
            }
            _ => model
                .name
                .strip_suffix(".meta")
                .map(PathBuf::from)
                .filter(|prefix| bundle::index_path(prefix).exists()),
        };
        Checkpoint { model, tags: request.tags.clone(), prefix, ..Checkpoint::default() }
    }

    /// The saved value of `input`, with its checksum verified. `None` if the input is no variable,
    /// or if the model saves no value for it.
    pub fn read(&self, input: &Input) -> Result<Option<Literal>> {
        Ok(self.read_any(input)?.and_then(|value| value.numbers().cloned()))
    }

    /// As [`read`](Checkpoint::read), for strings too.
    pub fn read_any(&self, input: &Input) -> Result<Option<HostTensor>> {
        self.read_at(self.find(input)?, input)
    }

    /// As [`read_any`](Checkpoint::read_any) for each input, on several cores.
    pub fn read_all(&self, inputs: &[&Input]) -> Vec<Result<Option<HostTensor>>> {
        const MAX_THREADS: usize = 8;
        let places: Vec<_> = inputs.iter().map(|input| self.find(input)).collect();
        let mut values = vec![Ok(None); inputs.len()];
        let left = Mutex::new(places.into_iter().zip(inputs).zip(&mut values));
        let work = || {
            while let Some(((place, input), value)) = left.lock().ok().and_then(|mut x| x.next()) {
                *value = place.and_then(|place| self.read_at(place, input));
            }
        };
        let most = MAX_THREADS.min(inputs.len());
        thread::scope(|scope| {
            for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(most) {
                _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        values
    }

    /// The key of `input` in the checkpoint, and its region of that tensor.
    fn find(&self, input: &Input) -> Result<Option<Place>> {
        Ok(match input.saved.as_ref().filter(|_| self.prefix.is_some()) {
            None | Some(Saved::Inline(_)) => None,
            Some(Saved::Variable(name)) => match self.restores()?.variables.get(name) {
                Some((key, slice)) => Some((key.clone(), Region::parse(slice)?)),
                None => None,
            },
            Some(Saved::Object(position)) => {
                let attributes = self.objects()?.nodes.get(*position).map(|node| &node.attributes);
                let value =
                    attributes.into_iter().flatten().find(|each| each.name == "VARIABLE_VALUE");
                value.map(|value| (value.checkpoint_key.clone(), None))
            }
        })
    }

    fn read_at(&self, place: Option<Place>, input: &Input) -> Result<Option<HostTensor>> {
        if let Some(Saved::Inline(constant)) = &input.saved {
            return Ok(Some(constant.to_literal()?.into()));
        }
        let Some((key, region)) = place else { return Ok(None) };
        let bundle = self.bundle()?;
        let value = match input.dtype {
            DataType::DtString => bundle.read_any(&key),
            dtype => bundle.read(&key, region, dtype, &input.dims).map(Into::into),
        };
        value
            .map(Some)
            .map_err(|error| error.note(format!("it holds the variable `{}`", input.name)))
    }

    /// The name, the keys and the values of each table that is saved.
    pub fn tables(&self) -> Result<Vec<(String, [HostTensor; 2])>> {
        let saved =
            if self.prefix.is_some() { self.restores()?.tables.clone() } else { Vec::new() };
        let read = |(name, [keys, values]): (String, [String; 2])| {
            let bundle = self.bundle()?;
            Ok((name, [bundle.read_any(&keys)?, bundle.read_any(&values)?]))
        };
        saved.into_iter().map(read).collect()
    }

    pub fn setup(&self) -> Result<Setup> {
        // TensorFlow 1's name for the initializer of all tables, which frozen graphs keep.
        const ALL_TABLES: &str = "init_all_tables";
        let Model { mut setup, graph, .. } = Model::open(&self.model, &self.tags)?;
        if setup.controls.is_empty() && graph.node.iter().any(|node| node.name == ALL_TABLES) {
            setup.controls.push(ALL_TABLES.to_owned());
        }
        Ok(setup)
    }

    /// The content of a file in the model's `assets` folder.
    pub fn asset(&self, name: &str) -> Result<bytes::Bytes> {
        setup::read_asset(Path::new(&self.model.name).parent().unwrap_or(Path::new("")), name)
    }

    fn bundle(&self) -> Result<&Bundle> {
        cached(&self.bundle, || Bundle::open(self.prefix.clone().unwrap_or_default()))
    }

    fn restores(&self) -> Result<&Restores> {
        cached(&self.restores, || restore::trace(Model::open(&self.model, &self.tags)?))
    }

    fn objects(&self) -> Result<&TrackableObjectGraph> {
        cached(&self.objects, || {
            let encoded = self.bundle()?.read_any("_CHECKPOINTABLE_OBJECT_GRAPH")?;
            let encoded =
                encoded.strings().and_then(|all| all.items().first().cloned()).unwrap_or_default();
            let damaged = |_| error!(BadFile, "the checkpoint's object graph is damaged");
            TrackableObjectGraph::decode(&encoded[..]).map_err(damaged)
        })
    }
}

fn cached<T>(place: &OnceLock<Result<T>>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    place.get_or_init(make).as_ref().map_err(Clone::clone)
}
