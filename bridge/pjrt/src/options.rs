//! A request's options, in XLA's terms.

use memchr::memmem;
use prost::{Message, bytes::Bytes};
use tpubridge_diagnostic::{Result, bail, error};
use tpubridge_proto::tensorflow::tpu::TpuCompileMetadataProto;
use tpubridge_proto::tensorflow::tpu::tpu_compile_options::Precision as TpuPrecision;
use tpubridge_proto::v1;
use tpubridge_proto::xla;
use tpubridge_proto::xla::option_override_proto::Value;
use tpubridge_proto::xla::precision_config::Precision;

use crate::{Platform, callbacks, estimate, tuple};

/// Stands for this crate in the key of a cached executable, which outlasts upgrades. Raise it when
/// the same HLO, options and plugin give another `Executable`: other flags of ours, another device
/// assignment, or other figures.
pub const EXECUTABLE_FORMAT: u32 = 1;

/// Whether the executable takes its arguments as [one tuple](tuple).
pub fn tuples_arguments(platform: Platform, cluster: &v1::Cluster) -> bool {
    platform == Platform::Tpu && cluster.args.len() > tuple::MAX_SEPARATE_ARGUMENTS
}

/// The HLO to compile under the options that [`encode`] gives.
pub fn hlo(platform: Platform, cluster: &v1::Cluster) -> Result<Bytes> {
    let calls_back =
        platform == Platform::Cpu && cluster.host_transfers.iter().any(|each| each.kind == "call");
    if !calls_back && !tuples_arguments(platform, cluster) {
        return Ok(cluster.hlo.clone());
    }
    let mut module = xla::HloModuleProto::decode(cluster.hlo.clone())
        .map_err(|cause| error!(BadFile, "the HLO of `{}` is damaged: {cause}", cluster.name))?;
    if calls_back {
        callbacks::replace_transfers(&mut module);
    } else {
        tuple::tuple_parameters(&mut module);
    }
    Ok(module.encode_to_vec().into())
}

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
    let ours = corrective_flags(platform, cluster).into_iter();
    let flags = (ours.chain(frugal_flag(platform, cluster)).chain(asked))
        .map(|(name, value)| (name.to_owned(), xla::OptionOverrideProto { value: Some(value) }));
    let proto = xla::CompileOptionsProto {
        parameter_is_tupled_arguments: tuples_arguments(platform, cluster),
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

/// XNNPACK multiplies matrices sooner, but keeps a packed copy of each. That counts in a large model.
/// An executable from before this flag is as valid, so [`EXECUTABLE_FORMAT`] does not stand for it.
fn frugal_flag(platform: Platform, cluster: &v1::Cluster) -> Option<(&'static str, Value)> {
    const LARGE_BYTES: i64 = 64 << 20;
    let is_large = platform == Platform::Cpu && estimate::weight_bytes(cluster) >= LARGE_BYTES;
    is_large.then_some(("xla_cpu_use_xnnpack", Value::BoolField(false)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn for_tpu(ids: &[i64], cores: i32, options: v1::CompileOptions) -> xla::CompileOptionsProto {
        let (num_replicas, num_cores_per_replica) = (ids.len() as i32 / cores, cores);
        let cluster = v1::Cluster { num_replicas, num_cores_per_replica, ..Default::default() };
        Message::decode(&encode(Platform::Tpu, &cluster, ids, &options).unwrap()[..]).unwrap()
    }

    #[test]
    fn other_corrective_flags_need_another_executable_format() {
        let (hlo, num_replicas, num_cores_per_replica) = ("select-and-scatter".into(), 2, 2);
        let cluster =
            v1::Cluster { hlo, num_replicas, num_cores_per_replica, ..Default::default() };
        let flags = Platform::ALL.iter().flat_map(|&platform| corrective_flags(platform, &cluster));
        let mut flags: Vec<_> = flags.map(|(name, value)| format!("{name} {value:?}")).collect();
        flags.sort();
        let of_this_format = [
            "xla_allow_excess_precision BoolField(false)",
            "xla_cpu_enable_fast_min_max BoolField(false)",
            "xla_cpu_use_fusion_emitters BoolField(false)",
            "xla_disable_hlo_passes StringField(\"constant_folding\")",
            "xla_enable_rgv3_materialization BoolField(false)",
            "xla_gpu_enable_fast_min_max BoolField(false)",
        ];
        assert_eq!((EXECUTABLE_FORMAT, flags), (1, of_this_format.map(String::from).into()));
    }

    #[test]
    fn the_cpu_keeps_no_copy_of_large_weights_unless_asked() {
        const FLAG: &str = "xla_cpu_use_xnnpack";
        let flag = |rows, updated, asked: &[&str]| {
            let r#type = Some(v1::TensorType { dtype: "DT_FLOAT".into(), shape: vec![rows, 4096] });
            let kind = v1::ArgumentKind::Variable.into();
            let args = vec![v1::Argument { kind, r#type, updated, ..Default::default() }];
            let cluster = v1::Cluster { args, ..Default::default() };
            let flags = asked.iter().map(|value| (FLAG.to_owned(), value.to_string())).collect();
            let options = v1::CompileOptions { flags, ..Default::default() };
            let encoded = encode(Platform::Cpu, &cluster, &[0], &options).unwrap();
            let mut options = xla::CompileOptionsProto::decode(&encoded[..]).unwrap();
            options.env_option_overrides.remove(FLAG)?.value
        };
        assert_eq!(flag(4096, false, &[]), Some(Value::BoolField(false)));
        assert_eq!(flag(4096, false, &["true"]), Some(Value::BoolField(true)));
        assert_eq!((flag(4095, false, &[]), flag(4096, true, &[])), (None, None));
    }

    #[test]
    fn devices_are_listed_by_core_and_then_by_replica() {
        let options = for_tpu(&[5, 4, 3, 2, 1, 0], 2, Default::default());
        let build = options.executable_build_options.unwrap();
        assert_eq!((build.num_replicas, build.num_partitions), (3, 2));
        assert!(build.use_spmd_partitioning);
        let cores = build.device_assignment.unwrap().computation_devices;
        let ids: Vec<_> = cores.into_iter().map(|core| core.replica_device_ids).collect();
        assert_eq!(ids, [[5, 3, 1], [4, 2, 0]]);
        assert!(options.env_option_overrides.contains_key("xla_enable_rgv3_materialization"));
    }

    #[test]
    fn a_request_sets_precision_effort_and_typed_flags() {
        let asked = v1::CompileOptions {
            precision: v1::Precision::Highest.into(),
            optimization_level: Some(0),
            flags: [("xla_tpu_scoped_vmem_limit_kib".to_owned(), "64".to_owned())].into(),
            ..Default::default()
        };
        let options = for_tpu(&[0], 1, asked);
        assert_eq!(options.matrix_unit_operand_precision(), Precision::Highest);
        assert_eq!(options.executable_build_options.unwrap().optimization_level, 9);
        let flags: Vec<_> = options.env_option_overrides.into_values().map(|f| f.value).collect();
        assert_eq!(flags, [Some(Value::IntField(64))]);
    }

    #[test]
    fn only_a_tpu_takes_a_tuple_and_only_above_2000_arguments() {
        let tuples = |platform, count| {
            let args = vec![v1::Argument::default(); count];
            tuples_arguments(platform, &v1::Cluster { args, ..Default::default() })
        };
        let cases = [(Platform::Tpu, 2000), (Platform::Tpu, 2001), (Platform::Cpu, 2001)];
        assert_eq!(cases.map(|(platform, count)| tuples(platform, count)), [false, true, false]);
    }
}
