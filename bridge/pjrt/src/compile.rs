//! From a cluster to an executable and its metadata.

use tpubridge_diagnostic::{Result, error};
use tpubridge_proto::v1;

use crate::api::{self, Plugin, Purpose, Topology, Value};
use crate::module::Module;
use crate::target::Slice;
use crate::{Platform, PluginFile, Runtime, Target, options, refusal};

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
    let parameter_is_tupled_arguments = options::tuples_arguments(target.platform(), cluster);
    Ok(v1::Executable { device_assignment, parameter_is_tupled_arguments, ..executable })
}

/// Loads a plugin now, so that the first compile need not.
pub fn preload(plugin: &PluginFile) -> Result<()> {
    let is_tpu = plugin.platform == Platform::Tpu;
    let purpose = if is_tpu { Purpose::DescribedTpu } else { Purpose::AttachedDevices };
    Plugin::load(plugin, purpose).map(drop)
}

fn ahead_of_time(
    file: &PluginFile,
    target: &Target,
    slice: &Slice,
    cluster: &v1::Cluster,
    options: &[u8],
) -> Result<v1::Executable> {
    let plugin = Plugin::load(file, Purpose::DescribedTpu)?;
    let topology = Topology::new(plugin, &slice.topology_name(), &slice.topology_options())
        .map_err(|cause| {
            error!(TargetMismatch, "the plugin does not know {target}: {}", cause.message)
                .in_file(file.path.display().to_string())
                .help("TPU targets need libtpu, in a version that has their generation")
        })?;
    let hlo = options::hlo(Platform::Tpu, cluster)?;
    let compile = || {
        let mut executable = describe(&topology.compile(&hlo, options)?, cluster)?;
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
    let figure = |name: &str| match costs.get(name) {
        Some(&Value::Float(figure)) => Some(f64::from(figure)),
        _ => None,
    };
    let module = executable.optimized_program().ok().and_then(Module::optimized);
    let custom_calls = module.as_ref().map_or(0, Module::custom_calls);
    let mut described = v1::Executable {
        content: executable.serialize()?.into(),
        memory: executable.memory().ok(),
        cost: Some(v1::Cost {
            flops: figure("flops").filter(|&flops| flops >= 0.0),
            bytes_accessed: figure("bytes accessed").filter(|&bytes| bytes >= 0.0),
            optimal_seconds: figure("optimal_seconds").and_then(|sum| seconds(sum, custom_calls)),
        }),
        ..Default::default()
    };
    if let Some(module) = module {
        (described.argument_layouts, described.output_layouts) = module.layouts();
        described.argument_sizes = module.argument_sizes();
        described.largest_buffers = module.largest_buffers(&Module::lowered(cluster));
    }
    Ok(described)
}

/// XLA gives a custom call, whose time it does not know, a time of -1 s, and sums it with the rest.
/// libtpu adds such calls to most programs. Taking them out again leaves the time of the rest,
/// unless the count is off or float32 has rounded that time away.
fn seconds(sum: f64, custom_calls: usize) -> Option<f64> {
    let unknown = custom_calls as f64;
    let resolution = unknown * f64::from(f32::EPSILON);
    let rest = Some(sum + unknown).filter(|rest| (100.0 * resolution..1.0).contains(rest));
    if custom_calls == 0 { Some(sum).filter(|&sum| sum >= 0.0) } else { rest }
}

#[cfg(test)]
mod tests {
    use super::seconds;

    #[test]
    fn custom_calls_are_taken_out_of_the_time_estimate() {
        assert_eq!(seconds(2.5, 0), Some(2.5));
        assert_eq!(seconds(-2.75, 3), Some(0.25));
        for (sum, custom_calls) in [(-2.75, 0), (-2.75, 2), (-2.75, 4), (-49.99999, 50)] {
            assert_eq!(seconds(sum, custom_calls), None);
        }
    }
}
