//! A request's options, in XLA's terms.

use prost::Message;
use tpubridge_diagnostic::{Result, bail};
use tpubridge_proto::{
    tensorflow::tpu::{TpuCompileMetadataProto, tpu_compile_options::Precision as TpuPrecision},
    v1,
    xla::{self, option_override_proto::Value, precision_config::Precision},
};

use crate::Platform;

/// A serialized `CompileOptionsProto`. `device_ids` go by replica and then by core.
pub fn encode(
    platform: Platform,
    cluster: &v1::Cluster,
    device_ids: &[i64],
    options: &v1::CompileOptions,
) -> Result<Vec<u8>> {
    let cores = cluster.num_cores_per_replica.max(1) as usize;
    let replicas = device_ids.len() / cores;
    let ids_of_core = |core| xla::device_assignment_proto::ComputationDevice {
        replica_device_ids: device_ids.iter().copied().skip(core).step_by(cores).collect(),
    };
    let build = xla::ExecutableBuildOptionsProto {
        device_ordinal: -1,
        num_replicas: replicas as i64,
        num_partitions: cores as i64,
        use_spmd_partitioning: cores > 1,
        device_assignment: Some(xla::DeviceAssignmentProto {
            replica_count: replicas as i32,
            computation_count: cores as i32,
            computation_devices: (0..cores).map(ids_of_core).collect(),
        }),
        // The values of `ExecutionOptions.EffortLevel`.
        optimization_level: match options.optimization_level {
            None => 0,
            Some(level @ 0..=3) => 9 + 10 * level,
            Some(level) => bail!(BadRequest, "the optimization level is 0 to 3, not {level}"),
        },
    };
    let precision = match options.precision() {
        v1::Precision::Unspecified => metadata_precision(cluster).unwrap_or_default(),
        v1::Precision::Default => Precision::Default,
        v1::Precision::High => Precision::High,
        v1::Precision::Highest => Precision::Highest,
    };
    let defaults = faithful_flags(platform).iter().map(|&name| (name, Value::BoolField(false)));
    // The CPU plugin folds a unary op on a constant in memory order, which is wrong after one of
    // its own passes has transposed that constant.
    let unfolded = (platform == Platform::Cpu)
        .then(|| ("xla_disable_hlo_passes", Value::StringField("constant_folding".to_owned())));
    // With groups written as mesh axes, libtpu's partitioner counts the replicas into an all-to-all
    // between cores, which its verifier then rejects.
    let listed_groups = (platform == Platform::Tpu && replicas > 1 && cores > 1)
        .then_some(("xla_enable_rgv3_materialization", Value::BoolField(false)));
    let asked = options.flags.iter().map(|(name, text)| (name.as_str(), flag_value(text)));
    let flags =
        defaults.chain(unfolded).chain(listed_groups).chain(asked).map(|(name, value)| {
            (name.to_owned(), xla::OptionOverrideProto { value: Some(value) })
        });
    let proto = xla::CompileOptionsProto {
        executable_build_options: Some(build),
        env_option_overrides: flags.collect(),
        matrix_unit_operand_precision: precision.into(),
    };
    Ok(proto.encode_to_vec())
}

/// XLA does not parse a flag's text: the value must have the flag's type.
fn flag_value(text: &str) -> Value {
    (text.parse().map(Value::BoolField).ok())
        .or_else(|| text.parse().map(Value::IntField).ok())
        .or_else(|| text.parse().map(Value::DoubleField).ok())
        .unwrap_or_else(|| Value::StringField(text.to_owned()))
}

fn metadata_precision(cluster: &v1::Cluster) -> Option<Precision> {
    let metadata = TpuCompileMetadataProto::decode(cluster.compile_metadata.clone()).ok()?;
    Some(match metadata.compile_options?.matrix_unit_operand_precision() {
        TpuPrecision::Default | TpuPrecision::Bfloat16 => Precision::Default,
        TpuPrecision::TensorFloat32 => Precision::High,
        TpuPrecision::Float32 => Precision::Highest,
    })
}

/// Flags that must be off for results to be TensorFlow's: with them on, `max` may drop a NaN and a
/// cast to bfloat16 and back may not round.
fn faithful_flags(platform: Platform) -> &'static [&'static str] {
    match platform {
        Platform::Tpu => &[],
        Platform::Cpu => &["xla_cpu_enable_fast_min_max", "xla_allow_excess_precision"],
        Platform::Cuda => &["xla_gpu_enable_fast_min_max"],
    }
}
