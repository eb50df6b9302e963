//! The PJRT plugins, as the devices that `run` hands clusters to.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs;
use std::path::PathBuf;

use bytes::Bytes;
use tpubridge_client::bundle::Bundle;
use tpubridge_diagnostic::{Diagnostic, Result, Setting, error, help};
use tpubridge_driver::Device;
use tpubridge_pjrt::{LoadedCluster, Platform, PluginFile, Runtime, Target};
use tpubridge_proto::v1;
use tpubridge_tensor::Literal;

/// How to come by a plugin.
#[derive(Clone)]
pub struct Plugins {
    /// A library to use in place of the pinned one.
    pub path: Option<PathBuf>,
    /// Shows the progress and licence of a plugin that is being fetched.
    pub say: fn(&str),
}

impl Plugins {
    fn start(&self, target: &Target, version: Option<&str>) -> Result<Runtime> {
        let file = match &self.path {
            Some(path) => PluginFile::at(target.platform(), path)?,
            None => PluginFile::fetch(target.platform(), version, &mut |line| (self.say)(line))?,
        };
        Runtime::new(&file, target)
    }
}

/// `libtpu 0.0.55`, or as near to that as is known.
pub fn compiler_name(compiler: &v1::Compiler) -> String {
    let name = match compiler.platform.as_str() {
        "tpu" => "libtpu".to_owned(),
        other => format!("the {other} plugin"),
    };
    match compiler.version.as_str() {
        "" => format!(
            "{name} ({}, PJRT {})",
            compiler.build.replace('\n', ", "),
            compiler.api_version
        ),
        version => format!("{name} {version}"),
    }
}

/// Compiles each cluster for the CPU when it is first run. The plugin is loaded then too, so a
/// model that is refused fetches nothing.
pub struct Cpu {
    plugins: Plugins,
    runtime: Option<Runtime>,
    /// By HLO, replicas and cores: a cluster in a host loop comes again and again.
    compiled: HashMap<(Bytes, i32, i32), LoadedCluster>,
}

impl Cpu {
    pub fn new(plugins: Plugins) -> Cpu {
        Cpu { plugins, runtime: None, compiled: HashMap::new() }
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
            none => none.insert(self.plugins.start(&Target::CPU, None)?),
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
    programs: HashMap<&'a str, (&'a Bytes, LoadedCluster)>,
    host: Cpu,
}

impl<'a> Bundled<'a> {
    /// Refuses a bundle that this machine's plugin and devices did not compile for.
    pub fn load(bundle: &'a Bundle, plugins: Plugins) -> Result<Bundled<'a>> {
        let again = |target: &Target| {
            let start = format!("compile `{}` again, with ", bundle.model);
            help![start, Setting::Target, format!(" {target}")]
        };
        let for_cpu = |refusal: Diagnostic| Err(refusal.help(again(&Target::CPU)));
        let Some(hardware) = &bundle.compilation.target else {
            return for_cpu(error!(BadRequest, "the bundle was only lowered, so it can't run"));
        };
        let target = Target::parse(&hardware.name)?;
        let mismatch = |why: &str| error!(TargetMismatch, "the bundle is for {target}, {why}");
        if let hosts @ 2.. = target.hosts() {
            let why = format!("which spans {hosts} hosts, and only one can be driven from here");
            return for_cpu(mismatch(&why).note("each host needs a process of its own"));
        }
        if target.platform() == Platform::Tpu && !has_tpu() {
            return for_cpu(mismatch("and there is no TPU here"));
        }
        let executables = &bundle.compilation.executables;
        let theirs = executables.iter().find_map(|each| each.compiler.clone()).unwrap_or_default();
        let version = Some(theirs.version.as_str()).filter(|version| !version.is_empty());
        let mut runtime = plugins.start(&target, version)?;
        let ours = runtime.compiler()?;
        if !is_same_build(&ours, &theirs) {
            let (theirs, ours) = (compiler_name(&theirs), compiler_name(&ours));
            let why = format!("was compiled by {theirs}, and can't be loaded by {ours}");
            let same_plugin = plugins.path.map(|_| help![" and the same ", Setting::Plugin]);
            return Err(mismatch(&why).help(help![again(&target), same_plugin.unwrap_or_default()]));
        }

        let mut programs = HashMap::new();
        for ((cluster, _), executable) in bundle.clusters().zip(executables) {
            let program = runtime.load(cluster, &executable.content)?;
            programs.insert(cluster.name.as_str(), (&cluster.hlo, program));
        }
        let path = plugins.path.filter(|_| target == Target::CPU);
        Ok(Bundled { programs, host: Cpu::new(Plugins { path, ..plugins }) })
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
