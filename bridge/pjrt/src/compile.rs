//! From a cluster to an executable and its metadata.

use tpubridge_diagnostic::{Result, error};
use tpubridge_proto::v1;

use crate::{
    PluginFile, Runtime, Target,
    api::{self, Plugin, Topology, Value},
    optimized, options, refusal,
    target::Slice,
};

/// Compiles `cluster` for `target`. The digest, cache key and timing are left for the caller.
///
/// A process can load one plugin for each platform. XLA may abort it, and can't be interrupted.
pub fn compile(
    plugin: &PluginFile,
    target: &Target,
    cluster: &v1::Cluster,
    options: &v1::CompileOptions,
) -> Result<v1::Executable> {
    let device_assignment = target.device_ids(cluster)?;
    let executable = match target.slice() {
        Some(slice) => {
            let options = options::encode(target.platform(), cluster, &device_assignment, options)?;
            ahead_of_time(plugin, target, slice, cluster, &options)?
        }
        // The other plugins refuse topologies, and compile for the devices at hand.
        None => {
            let mut runtime = Runtime::new(plugin, target)?;
            let program = runtime.compile(cluster, options)?;
            let described = program.loaded.inspect(|executable| describe(executable, cluster));
            let described =
                described.map_err(|cause| refusal::of_compile(cause, target, cluster))?;
            v1::Executable { compiler: Some(runtime.compiler()?), ..described }
        }
    };
    Ok(v1::Executable { device_assignment, ..executable })
}

/// Loads a plugin now, so that the first compile need not.
pub fn preload(plugin: &PluginFile) -> Result<()> {
    Plugin::load(plugin).map(drop)
}

fn ahead_of_time(
    file: &PluginFile,
    target: &Target,
    slice: &Slice,
    cluster: &v1::Cluster,
    options: &[u8],
) -> Result<v1::Executable> {
    let plugin = Plugin::load(file)?;
    let topology = Topology::new(plugin, &slice.topology_name(), &slice.topology_options())
        .map_err(|cause| {
            error!(TargetMismatch, "the plugin does not know {target}: {}", cause.message)
                .in_file(file.path.display().to_string())
                .help("TPU targets need libtpu, in a version that has their generation")
        })?;
    let compile = || {
        let mut executable = describe(&topology.compile(&cluster.hlo, options)?, cluster)?;
        if let Some(&Value::Int(limit)) =
            topology.device_attributes()?.get("device_memory_bytes_limit")
        {
            executable.memory.get_or_insert_default().capacity_bytes = limit;
        }
        executable.compiler = Some(compiler(file, plugin, topology.platform_version()?));
        Ok(executable)
    };
    compile().map_err(|cause| refusal::of_compile(cause, target, cluster))
}

pub(crate) fn compiler(file: &PluginFile, plugin: &Plugin, build: String) -> v1::Compiler {
    v1::Compiler {
        platform: file.platform.to_string(),
        build,
        api_version: plugin.api_version(),
        version: file.version.clone().unwrap_or_default(),
    }
}

/// The executable's bytes, with as much metadata as this plugin gives.
fn describe(
    executable: &api::Executable,
    cluster: &v1::Cluster,
) -> Result<v1::Executable, api::Error> {
    let costs = executable.cost_analysis().unwrap_or_default();
    // XLA marks a figure that it could not work out with a negative number.
    let cost = |name: &str| match costs.get(name) {
        Some(&Value::Float(figure)) if figure >= 0.0 => Some(f64::from(figure)),
        _ => None,
    };
    let mut described = v1::Executable {
        content: executable.serialize()?.into(),
        memory: executable.memory().ok(),
        cost: Some(v1::Cost {
            flops: cost("flops"),
            bytes_accessed: cost("bytes accessed"),
            optimal_seconds: cost("optimal_seconds"),
        }),
        ..Default::default()
    };
    if let Some(module) = executable.optimized_program().ok().and_then(optimized::Module::decode) {
        (described.argument_layouts, described.output_layouts) = module.layouts();
        described.argument_sizes = module.argument_sizes();
        described.largest_buffers = module.largest_buffers(cluster);
    }
    Ok(described)
}
