//! The PJRT plugins, as the devices that clusters and host ops run on.

use std::any::Any;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use indexmap::IndexMap;
use tpubridge_diagnostic::{Diagnostics, Result, Setting, error, help};
use tpubridge_lower::{Array, DeviceBuffer, Executable, HostEnd};
use tpubridge_pjrt::{Buffer, LoadedCluster, Platform, PluginFile, Runtime, Target};
use tpubridge_proto::v1;
use tpubridge_tensor::Literal;

use crate::lock;

/// The most modules that stay compiled in this process, besides those that programs hold.
const MAX_MODULES: usize = 256;

/// How to come by a plugin.
#[derive(Clone)]
pub struct Plugins {
    /// A library to use in place of the pinned one.
    pub path: Option<PathBuf>,
    /// Shows the progress and licence of a plugin that is being fetched.
    pub say: fn(&str),
}

/// Compiles a cluster elsewhere, such as on a server.
pub type Compiler = Arc<dyn Fn(&v1::Cluster) -> Result<v1::Executable, Diagnostics> + Send + Sync>;

/// A target's devices. A plugin is loaded when it is first needed, so a model that is refused
/// fetches nothing.
pub struct Devices {
    target: Backend,
    /// Apart from the target's even on a CPU, since a cluster may be waiting for the host.
    host: Backend,
    compiler: Option<Compiler>,
    warnings: Mutex<Vec<v1::Diagnostic>>,
}

struct Backend {
    plugins: Plugins,
    target: Target,
    runtime: Mutex<Option<Runtime>>,
    /// By HLO, replicas and cores, the most recently used last.
    modules: Mutex<IndexMap<(Bytes, i32, i32), Arc<Loaded>>>,
}

impl Backend {
    fn new(plugins: Plugins, target: Target) -> Backend {
        Backend { plugins, target, runtime: Mutex::default(), modules: Mutex::default() }
    }

    /// `version` chooses the plugin, if none is loaded yet.
    fn with<T>(&self, version: &str, work: impl FnOnce(&mut Runtime) -> Result<T>) -> Result<T> {
        let mut runtime = lock(&self.runtime);
        let (platform, version) = (self.target.platform(), Some(version).filter(|x| !x.is_empty()));
        work(match &mut *runtime {
            Some(runtime) => runtime,
            none => {
                let file = match &self.plugins.path {
                    Some(path) => PluginFile::at(platform, path)?,
                    None => PluginFile::fetch(platform, version, &mut |x| (self.plugins.say)(x))?,
                };
                none.insert(Runtime::new(&file, &self.target)?)
            }
        })
    }

    fn compile(&self, cluster: &v1::Cluster) -> Result<Arc<Loaded>> {
        let key = (cluster.hlo.clone(), cluster.num_replicas, cluster.num_cores_per_replica);
        let known = lock(&self.modules).get(&key).cloned();
        let compile = || self.with("", |runtime| runtime.compile(cluster, &Default::default()));
        let loaded = known.map_or_else(|| Ok(Loaded::new(compile()?, cluster)), Result::<_>::Ok)?;
        let mut modules = lock(&self.modules);
        modules.shift_remove(&key);
        if modules.len() >= MAX_MODULES {
            modules.shift_remove_index(0);
        }
        modules.insert(key, loaded.clone());
        Ok(loaded)
    }
}

impl Devices {
    /// Virtual CPU devices, for which this process compiles.
    pub fn cpu(plugins: Plugins) -> Arc<Devices> {
        let [target, host] = [0, 1].map(|_| Backend::new(plugins.clone(), Target::CPU));
        Arc::new(Devices { target, host, compiler: None, warnings: Mutex::default() })
    }

    /// The devices of `target`, which must be attached. With no `compiler`, this process compiles.
    pub fn new(
        plugins: Plugins,
        target: Target,
        compiler: Option<Compiler>,
    ) -> Result<Arc<Devices>> {
        let mismatch = |why: String| {
            error!(TargetMismatch, "the program is for {target}, {why}").help(help![
                "compile it again, with ",
                Setting::Target,
                " cpu"
            ])
        };
        if let hosts @ 2.. = target.hosts() {
            let why = format!("which spans {hosts} hosts, and only one can be driven from here");
            return Err(mismatch(why).note("each host needs a process of its own"));
        }
        if target.platform() == Platform::Tpu && !has_tpu() {
            return Err(mismatch("and there is no TPU here".to_owned()));
        }
        let path = plugins.path.clone().filter(|_| target == Target::CPU);
        let host = Backend::new(Plugins { path, ..plugins }, Target::CPU);
        let (target, warnings) = (Backend::new(plugins, target), Mutex::default());
        Ok(Arc::new(Devices { target, host, compiler, warnings }))
    }

    pub fn target(&self) -> Target {
        self.target.target
    }

    /// What lowering found to be likely mistakes in the first clusters that were compiled.
    pub fn warnings(&self) -> Diagnostics {
        v1::Diagnostics { diagnostics: lock(&self.warnings).clone() }.into()
    }

    /// Refuses an executable that another build of the plugin has made.
    pub(crate) fn load(
        &self,
        cluster: &v1::Cluster,
        built: &v1::Executable,
    ) -> Result<Arc<dyn Executable>> {
        let (theirs, target) = (built.compiler.clone().unwrap_or_default(), self.target());
        if target.platform() != Platform::Cpu && !cluster.host_transfers.is_empty() {
            return Err(error!(
                Unsupported,
                "`{}` calls the host while it runs, and only the CPU's calls are answered",
                cluster.name
            )
            .help(help![
                "keep host ops before and after the arithmetic, or use ",
                Setting::Target,
                " cpu"
            ]));
        }
        let loaded = self.target.with(&theirs.version, |runtime| {
            let ours = runtime.compiler()?;
            if is_same_build(&ours, &theirs) {
                return runtime.load(cluster, &built.content);
            }
            let (theirs, ours) = (compiler_name(&theirs), compiler_name(&ours));
            let plugin = self.target.plugins.path.as_ref().map(|_| help![" and the same ", Setting::Plugin]);
            Err(error!(TargetMismatch, "the program is for {target}, was compiled by {theirs}, and can't be loaded by {ours}")
                .help(help!["compile it again, with ", Setting::Target, format!(" {target}"), plugin.unwrap_or_default()]))
        })?;
        Ok(Loaded::new(loaded, cluster))
    }

    pub(crate) fn compile(
        &self,
        cluster: &v1::Cluster,
    ) -> Result<Arc<dyn Executable>, Diagnostics> {
        for warning in &cluster.warnings {
            let mut kept = lock(&self.warnings);
            if kept.len() < tpubridge_graph::limits::MAX_FAULTS && !kept.contains(warning) {
                kept.push(warning.clone());
            }
        }
        match &self.compiler {
            Some(compile) => Ok(self.load(cluster, &compile(cluster)?)?),
            None => Ok(self.target.compile(cluster)?),
        }
    }

    pub(crate) fn compute(&self, module: &v1::Cluster, args: Vec<Literal>) -> Result<Vec<Literal>> {
        Ok(self.host.compile(module)?.cluster.execute(&[args])?.concat())
    }
}

struct Loaded {
    cluster: LoadedCluster,
    calls_host: bool,
    /// The positions of the variables that it writes.
    updated: Vec<usize>,
}

struct Placed(Buffer);

impl DeviceBuffer for Placed {
    fn download(&self) -> Result<Literal> {
        self.0.download()
    }
}

fn own(buffer: &dyn DeviceBuffer) -> Option<&Buffer> {
    Some(&(buffer as &dyn Any).downcast_ref::<Placed>()?.0)
}

fn shared(buffer: Buffer) -> Arc<dyn DeviceBuffer> {
    Arc::new(Placed(buffer))
}

impl Loaded {
    fn new(loaded: LoadedCluster, cluster: &v1::Cluster) -> Arc<Loaded> {
        let updated = (0..cluster.args.len()).filter(|&at| cluster.args[at].updated).collect();
        Arc::new(Loaded {
            cluster: loaded,
            calls_host: !cluster.host_transfers.is_empty(),
            updated,
        })
    }
}

impl Executable for Loaded {
    fn execute(
        &self,
        args: &[Vec<Array>],
        donated: &[bool],
        host: &mut HostEnd,
    ) -> Result<Vec<Vec<Arc<dyn DeviceBuffer>>>> {
        let place = |(device, row): (usize, &Vec<Array>)| -> Result<Vec<_>> {
            let is_there = |buffer: &dyn DeviceBuffer| {
                own(buffer).is_some_and(|x| self.cluster.holds(device, x))
            };
            let upload = |value: &Literal| self.cluster.upload(device, value).map(shared);
            row.iter().map(|array| array.buffer(is_there, upload)).collect()
        };
        let placed = args.iter().enumerate().map(place).collect::<Result<Vec<_>>>()?;
        let buffers: Vec<Vec<&Buffer>> =
            placed.iter().map(|row| row.iter().filter_map(|each| own(&**each)).collect()).collect();
        // A host call can fail on a caller's data, which must not cost the variables.
        let (spent, kept): (Vec<usize>, Vec<usize>) =
            self.updated.iter().partition(|&&at| donated[at] && !self.calls_host);
        let kept: Vec<i64> = kept.into_iter().map(|at| at as i64).collect();
        let outputs = match self.calls_host {
            true => self.cluster.run_with_host(&buffers, &kept, host),
            false => self.cluster.run(&buffers, &kept),
        };
        for (arrays, buffers) in args.iter().zip(&placed) {
            spent.iter().for_each(|&at| arrays[at].forget(&buffers[at]));
        }
        Ok(outputs?.into_iter().map(|row| row.into_iter().map(shared).collect()).collect())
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

/// A plugin that was given as a path has no version, and is known only by what it says of itself.
fn is_same_build(a: &v1::Compiler, b: &v1::Compiler) -> bool {
    (&a.build, &a.api_version) == (&b.build, &b.api_version)
        && (a.version == b.version || a.version.is_empty() || b.version.is_empty())
}

/// A TPU's driver makes `/dev/accelN` or, from v5 on, `/dev/vfio/N`.
pub(crate) fn has_tpu() -> bool {
    [("/dev", "accel"), ("/dev/vfio", "")].iter().any(|(folder, prefix)| {
        fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| {
            let name = entry.file_name();
            name.to_string_lossy().strip_prefix(prefix).is_some_and(|n| n.parse::<u32>().is_ok())
        })
    })
}
