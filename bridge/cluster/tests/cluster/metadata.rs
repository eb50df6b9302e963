use insta::assert_snapshot;
use prost::Message;
use tpubridge_proto::tensorflow::tpu::TpuCompileMetadataProto;
use tpubridge_proto::v1;

use crate::graph::{describe, request};

const ARGS: &str = "
    args { name: 'x' kind: PARAMETER dtype: DT_FLOAT shape { dim { size: 4 } }
           sharding { type: OTHER tile_assignment_dimensions: 2
                      iota_reshape_dims: 2 iota_transpose_perm: 0 } }
    args { name: 'unused' kind: GUARANTEED_CONSTANT dtype: DT_FLOAT shape {}
           is_same_data_across_replicas: true }
    retvals {}
    num_replicas: 2 num_cores_per_replica: 2";

fn described(metadata: impl Into<Vec<u8>>) -> v1::Program {
    let graph = "x = f32[4]\nunused = f32[]\ny = Exp(x)";
    let metadata = Some(v1::File { name: "metadata".into(), content: metadata.into().into() });
    v1::Program { metadata, ..request(graph, &["y"]) }
}

#[test]
fn without_spmd_what_has_no_sharding_is_on_core_0() {
    assert_snapshot!(describe(&described(ARGS)), @r"
    cluster: 2x2
      parameter x [4] {devices=[2]0,1} as [2] from x:0 x:0
      guaranteed_constant unused [] {maximal device=0} as [] from unused:0 unused:0, the same
      result y:0 [4] {maximal device=0} as [4] to cluster:0 cluster:1
    host: cluster = TPUExecute(x:0, unused:0)
    ");
}

#[test]
fn a_clusters_own_metadata_gives_the_same_cluster_again() {
    let assignment = "
        module_name: 'step' compile_options { matrix_unit_operand_precision: FLOAT32 }
        device_assignment { replica_count: 2 computation_count: 2
            computation_devices { replica_device_ids: [3, 1] }
            computation_devices { replica_device_ids: [0, 2] } }";
    let cluster = |request| tpubridge_driver::lower(&request).unwrap().clusters.remove(0);
    let first = cluster(described(format!("{ARGS} {assignment}")));
    assert_eq!(first.device_ids, [3, 0, 1, 2]);
    let own = TpuCompileMetadataProto::decode(first.compile_metadata.clone()).unwrap();
    assert_eq!(own.module_name, "step");
    assert_eq!(cluster(described(first.compile_metadata.clone())), first);
}

#[test]
fn fields_that_cannot_be_honoured_are_refused_by_name() {
    let fields = "
        use_auto_spmd_for_xla_partitioning: true
        padding_maps { arg_index: 0 shape_index: 0 padding_arg_index: 1 }
        device_assignment { replica_count: 1 }";
    assert_snapshot!(describe(&described(format!("{ARGS} {fields}"))), @r"
    error[invalid-metadata]: the metadata sets `use_auto_spmd_for_xla_partitioning`, which is not supported
      help: give each argument a `sharding`, or annotate the graph with XlaSharding

    error[invalid-metadata]: the metadata's `device_assignment` must have `replica_count` 2, `computation_count` 2, and 2 `computation_devices` of 2 ids each

    error[invalid-metadata]: `padding_maps` needs argument 0 to be a tensor with a dimension 0, and argument 1 to be an int32 scalar

    3 problems found.
    ");
}
