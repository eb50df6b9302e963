//! `tpubridge fit`

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use serde_json::json;
use tpubridge_diagnostic::{Code, Diagnostics, Result, bail, error};
use tpubridge_pjrt::Target;
use tpubridge_proto::v1;

use crate::{
    Outcome,
    connection::Connection,
    model::{Model, ModelArgs, tensor_name},
    search::{self, Trial},
    session::{CompileArgs, Session},
    terminal::{Terminal, bytes, say, table},
};

#[derive(clap::Args)]
pub struct Args {
    /// An input whose first dimension is the batch; repeatable [default: all but the variables]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    batch: Vec<String>,
    /// Try only multiples of this
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    step: i32,
    /// Try nothing larger than this
    #[arg(long, value_name = "N", default_value_t = 1 << 24)]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    max: i32,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    compile: CompileArgs,
    #[command(flatten)]
    connection: Connection,
}

/// The answer for one target.
#[derive(Serialize)]
struct Fit {
    target: String,
    /// 0 if nothing fits.
    batch: i64,
    peak_bytes: Option<i64>,
    capacity_bytes: Option<i64>,
    /// The next size up, which the compiler refused; `None` if `--max` fits.
    refused_batch: Option<i64>,
    compiles: usize,
}

pub fn run(args: Args, terminal: Terminal) -> Outcome {
    let (step, max) = (i64::from(args.step), i64::from(args.max));
    if step > max {
        bail!(BadRequest, "--step {step} is larger than --max {max}");
    }
    let request = args.compile.request();
    let targets = &request.targets;
    for name in targets {
        if Target::parse(name)?.hbm_bytes().is_none() {
            bail!(BadRequest, "`fit` needs a TPU target: the compiler for {name} sets no limit");
        }
    }
    let mut model = args.model.open()?;
    let (fits, batched) = Session::with(&args.connection, |session| {
        let lowered = session.check(&mut model, targets, request.no_cache)?.program;
        let lowered = lowered.unwrap_or_default();
        let batched = batched_inputs(&model.program.feeds, &args.batch, &lowered)?;
        let mut search = Search { session, model, batched, step, max };
        let for_target = |target: &String| {
            search.run(v1::CompileRequest { targets: vec![target.clone()], ..request.clone() })
        };
        Ok((targets.iter().map(for_target).collect::<Result<Vec<_>, _>>()?, search.batched))
    })?;
    let names: Vec<&str> = batched.iter().map(|feed| feed.name.as_str()).collect();
    let header = ["target", "largest batch", "peak HBM", "of", "refused", "compiles"];
    terminal.result(
        || json!({"batched_inputs": names, "targets": fits}),
        || {
            let table = table(&header, fits.iter().map(row));
            format!("{table}\nThe batch is the first dimension of {}.", names.join(", "))
        },
    );
    Ok(())
}

fn row(fit: &Fit) -> Vec<String> {
    vec![
        fit.target.clone(),
        if fit.batch == 0 { "none".to_owned() } else { fit.batch.to_string() },
        fit.peak_bytes.map(bytes).unwrap_or_default(),
        fit.capacity_bytes.map(bytes).unwrap_or_default(),
        fit.refused_batch.map_or("none up to --max".to_owned(), |batch| batch.to_string()),
        fit.compiles.to_string(),
    ]
}

fn batch_of(feed: &v1::Feed) -> Option<i64> {
    feed.r#type.as_ref()?.shape.first().copied()
}

/// The feeds whose first dimension is the batch. There is at least one.
fn batched_inputs(
    feeds: &[v1::Feed],
    named: &[String],
    lowered: &v1::LoweredProgram,
) -> Result<Vec<v1::Feed>> {
    let shaped = || feeds.iter().filter(|feed| batch_of(feed).is_some());
    let give_shapes = "give its shape at any one batch size, with --feed or --inputs";
    if !named.is_empty() {
        let find = |name: &String| {
            shaped().find(|feed| tensor_name(&feed.name) == tensor_name(name)).cloned().ok_or_else(
                || error!(UnknownName, "--batch `{name}` is not a fed tensor").help(give_shapes),
            )
        };
        return named.iter().map(find).collect();
    }

    let args = lowered.clusters.iter().flat_map(|cluster| &cluster.args);
    let variables = args.filter(|arg| arg.kind() == v1::ArgumentKind::Variable);
    let fixed: HashSet<&str> = (variables
        .flat_map(|arg| arg.host_tensors.iter().chain([&arg.name])))
    .chain(lowered.specializations.iter().map(|feed| &feed.name))
    .map(|name| tensor_name(name))
    .collect();
    let inputs: Vec<_> =
        shaped().filter(|feed| !fixed.contains(tensor_name(&feed.name))).cloned().collect();
    let Some(first) = inputs.first() else {
        return Err(error!(BadRequest, "no input with a batch is fed").help(give_shapes));
    };
    match inputs.iter().find(|feed| batch_of(feed) != batch_of(first)) {
        Some(other) => Err(error!(
            BadRequest,
            "`{}` and `{}` differ in their first dimension, so the batch is unclear",
            first.name,
            other.name
        )
        .help("name each input that has the batch with --batch")),
        None => Ok(inputs),
    }
}

struct Search<'a> {
    session: &'a Session,
    model: Model,
    batched: Vec<v1::Feed>,
    step: i64,
    max: i64,
}

impl Search<'_> {
    /// Searches for the request's one target.
    fn run(&mut self, mut request: v1::CompileRequest) -> Result<Fit, Diagnostics> {
        let (step, target) = (self.step, request.targets[0].clone());
        let nominal = Target::parse(&target)?.hbm_bytes().unwrap_or_default();
        let mut tried: BTreeMap<i64, Option<v1::Memory>> = BTreeMap::new();
        let start = batch_of(&self.batched[0]).unwrap_or(1) / step;
        let steps = search::largest(start, self.max / step, |steps| {
            let batch = steps * step;
            request.buckets = vec![self.bucket(batch)];
            let (trial, memory) = self.attempt(&request, nominal).map_err(|refusal| {
                let note =
                    format!("this is at a batch of {batch}, which the graph must leave open");
                Diagnostics(refusal.0.into_iter().map(|each| each.note(&note)).collect())
            })?;
            say(format!(
                "{target}: batch {batch} {}",
                if trial.fits { "fits" } else { "does not fit" }
            ));
            tried.insert(batch, memory);
            Ok::<_, Diagnostics>(trial)
        })?;
        let (batch, next) = (steps * step, (steps + 1) * step);
        let memory = tried.get(&batch).copied().flatten();
        Ok(Fit {
            target,
            batch,
            peak_bytes: memory.map(|memory| memory.peak_bytes),
            capacity_bytes: memory.map(|memory| memory.capacity_bytes),
            refused_batch: tried.contains_key(&next).then_some(next),
            compiles: tried.len(),
        })
    }

    fn bucket(&self, batch: i64) -> v1::Bucket {
        let mut feeds = self.batched.clone();
        for feed in &mut feeds {
            feed.r#type.iter_mut().for_each(|tensor| tensor.shape[0] = batch);
            feed.value = None;
        }
        v1::Bucket { feeds }
    }

    /// One compile, and the memory of its largest cluster if it fits.
    fn attempt(
        &mut self,
        request: &v1::CompileRequest,
        nominal_capacity: i64,
    ) -> Result<(Trial, Option<v1::Memory>), Diagnostics> {
        match self.session.compile(&mut self.model, request) {
            Ok(bundles) => {
                let executables = bundles.iter().flat_map(|each| &each.compilation.executables);
                let memory =
                    executables.filter_map(|each| each.memory).max_by_key(|m| m.peak_bytes);
                let load =
                    memory.map(|memory| memory.peak_bytes as f64 / memory.capacity_bytes as f64);
                Ok((Trial { fits: true, load: load.filter(|load| load.is_finite()) }, memory))
            }
            Err(refusal) if refusal.0.iter().all(|each| each.code() == Code::OutOfMemory) => {
                let excess = refusal.0.iter().filter_map(|each| each.excess_bytes).max();
                let load = excess.map(|excess| 1.0 + excess as f64 / nominal_capacity as f64);
                Ok((Trial { fits: false, load }, None))
            }
            Err(refusal) => Err(refusal),
        }
    }
}
