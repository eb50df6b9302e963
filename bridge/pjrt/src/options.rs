//! A request's options, in XLA's terms.

use memchr::memmem;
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
    let asked = options.flags.iter().map(|(name, text)| (name.as_str(), flag_value(text)));
    let flags = (corrective_flags(platform, cluster).into_iter().chain(asked))
        .map(|(name, value)| (name.to_owned(), xla::OptionOverrideProto { value: Some(value) }));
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

/// The flags without which a plugin fails, or gives other results than TensorFlow.
fn corrective_flags(platform: Platform, cluster: &v1::Cluster) -> Vec<(&'static str, Value)> {
    let off = |name| (name, Value::BoolField(false));
    match platform {
        // With groups written as mesh axes, the partitioner counts the replicas into an all-to-all
        // between cores, which the verifier then rejects.
        Platform::Tpu if cluster.num_replicas > 1 && cluster.num_cores_per_replica > 1 => {
            vec![off("xla_enable_rgv3_materialization")]
        }
        Platform::Tpu => Vec::new(),
        Platform::Cpu => {
            let mut flags = vec![
                // Else `max` may drop a NaN, and a cast to bfloat16 and back may not round.
                off("xla_cpu_enable_fast_min_max"),
                off("xla_allow_excess_precision"),
                // It folds a unary op on a constant in memory order, which is wrong after another
                // pass has transposed that constant.
                ("xla_disable_hlo_passes", Value::StringField("constant_folding".to_owned())),
            ];
            // The newer emitters visit some padded windows column by column, which gives a pool's
            // gradient to another of its tied maxima.
            if memmem::find(&cluster.hlo, b"select-and-scatter").is_some() {
                flags.push(off("xla_cpu_use_fusion_emitters"));
            }
            flags
        }
        Platform::Cuda => vec![off("xla_gpu_enable_fast_min_max")],
    }
}
