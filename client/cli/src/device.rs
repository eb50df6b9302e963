//! The PJRT plugins, as the devices that `run` hands clusters to.

use std::{
    collections::{HashMap, hash_map::Entry},
    fs,
    path::PathBuf,
};

use bytes::Bytes;
use tpubridge_client::bundle::Bundle;
use tpubridge_diagnostic::{Result, error};
use tpubridge_driver::Device;
use tpubridge_pjrt::{Platform, PluginFile, Program, Runtime, Target};
use tpubridge_proto::v1;
use tpubridge_tensor::Literal;

use crate::{summary, terminal::say};

/// The plugin at `path`, or else the pinned one.
fn start(target: &Target, path: Option<&PathBuf>, version: Option<&str>) -> Result<Runtime> {
    let file = match path {
        Some(path) => PluginFile::at(target.platform(), path)?,
        None => PluginFile::fetch(target.platform(), version, &mut |line| say(line))?,
    };
    Runtime::new(&file, target)
}

/// Compiles each cluster for the CPU when it is first run. The plugin is loaded then too, so a
/// model that is refused fetches nothing.
pub struct Cpu {
    plugin: Option<PathBuf>,
    runtime: Option<Runtime>,
    /// By HLO, replicas and cores: a cluster in a host loop comes again and again.
    compiled: HashMap<(Bytes, i32, i32), Program>,
}

impl Cpu {
    pub fn new(plugin: Option<PathBuf>) -> Cpu {
        Cpu { plugin, runtime: None, compiled: HashMap::new() }
    }
}

impl Device for Cpu {
    fn execute(
        &mut self,
        cluster: &v1::Cluster,
        args: Vec<Vec<Literal>>,
    ) -> Result<Vec<Vec<Literal>>> {
        let runtime = match &mut self.runtime {
            Some(runtime) => runtime,
            none => none.insert(start(&Target::CPU, self.plugin.as_ref(), None)?),
        };
        let key = (cluster.hlo.clone(), cluster.num_replicas, cluster.num_cores_per_replica);
        let program = match self.compiled.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(runtime.compile(cluster, &Default::default())?),
        };
        program.execute(&args)
    }
}

/// Runs a bundle's clusters as they were compiled, and the host's ops on the CPU.
pub struct Bundled<'a> {
    programs: HashMap<&'a str, (&'a Bytes, Program)>,
    host: Cpu,
}

impl<'a> Bundled<'a> {
    /// Refuses a bundle that this machine's plugin and devices did not compile for.
    pub fn load(bundle: &'a Bundle, plugin: Option<PathBuf>) -> Result<Bundled<'a>> {
        let recompile = |flags: &str| {
            format!("compile it again, with `tpubridge compile {} {flags} ...`", bundle.model)
        };
        let Some(hardware) = &bundle.compilation.target else {
            return Err(error!(
                BadRequest,
                "the bundle was only lowered, so it has nothing to run"
            )
            .help(recompile("--target cpu")));
        };
        let target = Target::parse(&hardware.name)?;
        if let hosts @ 2.. = target.hosts() {
            return Err(error!(
                TargetMismatch,
                "the bundle is for {target}, which spans {hosts} hosts, and `run` drives only one"
            )
            .note("each host needs a process of its own, in a runtime that coordinates them")
            .help(recompile("--target cpu") + ", or with a target of one host"));
        }
        if target.platform() == Platform::Tpu && !has_tpu() {
            return Err(error!(
                TargetMismatch,
                "the bundle is for {target}, and there is no TPU here"
            )
            .help(recompile("--target cpu")));
        }
        let executables = &bundle.compilation.executables;
        let theirs = executables.iter().find_map(|each| each.compiler.clone()).unwrap_or_default();
        let version = Some(theirs.version.as_str()).filter(|version| !version.is_empty());
        let mut runtime = start(&target, plugin.as_ref(), version)?;
        let ours = runtime.compiler()?;
        if !is_same_build(&ours, &theirs) {
            let (theirs, ours) = (summary::compiler(&theirs), summary::compiler(&ours));
            let plugin = plugin.iter().map(|path| format!(" --plugin {}", path.display()));
            return Err(error!(
                TargetMismatch,
                "the bundle was compiled by {theirs}, and can't be loaded by {ours}"
            )
            .help(recompile(&format!("--target {target}{}", plugin.collect::<String>()))));
        }

        let mut programs = HashMap::new();
        for ((cluster, _), executable) in bundle.clusters().zip(executables) {
            let program = runtime.load(cluster, &executable.content)?;
            programs.insert(cluster.name.as_str(), (&cluster.hlo, program));
        }
        Ok(Bundled { programs, host: Cpu::new(plugin.filter(|_| target == Target::CPU)) })
    }
}

/// A plugin that was given as a path has no version, and is known only by what it says of itself.
fn is_same_build(a: &v1::Compiler, b: &v1::Compiler) -> bool {
    (&a.build, &a.api_version) == (&b.build, &b.api_version)
        && (a.version == b.version || a.version.is_empty() || b.version.is_empty())
}

/// A TPU's driver makes `/dev/accelN` or, from v5 on, `/dev/vfio/N`.
fn has_tpu() -> bool {
    [("/dev", "accel"), ("/dev/vfio", "")].iter().any(|(folder, prefix)| {
        fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| {
            let name = entry.file_name();
            name.to_string_lossy().strip_prefix(prefix).is_some_and(|n| n.parse::<u32>().is_ok())
        })
    })
}

impl Device for Bundled<'_> {
    fn execute(
        &mut self,
        cluster: &v1::Cluster,
        args: Vec<Vec<Literal>>,
    ) -> Result<Vec<Vec<Literal>>> {
        match self.programs.get(cluster.name.as_str()) {
            Some((hlo, program)) if **hlo == cluster.hlo => program.execute(&args),
            _ => self.host.execute(cluster, args),
        }
    }
}
