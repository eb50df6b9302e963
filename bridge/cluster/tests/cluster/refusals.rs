use insta::assert_snapshot;

use crate::graph::lower;

#[test]
fn a_cycle_through_the_host_is_printed_as_a_path() {
    let graph = "
        x = f32[3]
        @tower = 1x1
        a = Exp(x) @tower
        out = Neg(a)
        back = Neg(out)
        b = Exp(back) @tower";
    assert_snapshot!(lower(graph, &["b"]), @r"
    error[invalid-cluster]: the graph has a cycle: tower -> out -> back -> tower
      note: a cluster runs as one step, so the host can't both read from it and feed it
      help: put these nodes in the cluster, with `outside_compilation` if they need the host
    ");
}

#[test]
fn faults_of_several_clusters_come_in_one_pass() {
    let graph = "
        x = f32[4]
        @wide = 3x1
        @empty = 0x1
        @narrow = 1x2
        two = TPUReplicatedInput(x, x)
        a = Exp(two) @wide
        out = TPUReplicatedOutput(a) num_replicas=2
        b = Exp(x) @empty
        c = XlaSharding(x) @narrow tiles=4
        stray = Neg(two)";
    assert_snapshot!(lower(graph, &["out", "b", "c", "stray"]), @r"
    error[invalid-cluster]: this TPUReplicatedInput is read outside of any cluster
      --> node `two` (TPUReplicatedInput)
      help: let only nodes with `_tpu_replicate` read it; the host reads its operands

    error[invalid-cluster]: this TPUReplicatedInput has 2 operands, but `num_replicas` is 3
      --> node `two` (TPUReplicatedInput)
      note: it feeds the cluster `wide`
      help: give it one operand for each, or a single one together with `is_packed`

    error[invalid-cluster]: this TPUReplicatedOutput has 2 outputs
      --> node `out` (TPUReplicatedOutput)
      note: `num_replicas` of the cluster `wide` is 3
      help: give it one output for each replica

    error[invalid-cluster]: `num_replicas` is 0, and must be at least 1
      --> node `empty_metadata` (TPUReplicateMetadata)
      note: it describes the cluster `empty`

    error[invalid-cluster]: the sharding [4] needs 4 cores
      --> node `c` (XlaSharding)
      note: `num_cores_per_replica` is 2
      note: it belongs to the cluster `narrow`
      help: match the sharding to the cluster's cores; they are set by the device assignment in the graph, or by `num_cores_per_replica` in `Program.metadata`

    5 problems found.
    ");
}

#[test]
fn replicas_must_agree_in_shape() {
    let graph = "
        a = f32[3]
        b = f32[4]
        in = TPUReplicatedInput(a, b)
        @c = 2x1
        y = Exp(in) @c";
    assert_snapshot!(lower(graph, &["y"]), @r"
    error[invalid-cluster]: the operands of this input differ in shape
      --> node `in` (TPUReplicatedInput)
      note: `a:0` is f32[3], and `b:0` is f32[4]
      note: it is an argument of the cluster `c`
      help: give every replica the same shape, or pad them with `maximum_shapes`
    ");
}

#[test]
fn a_device_assignment_needs_a_topology() {
    let graph = "
        x = f32[3]
        @c = 1x1 device_assignment=0,0,0,0
        y = Exp(x) @c";
    assert_snapshot!(lower(graph, &["y"]), @r"
    error[invalid-cluster]: `device_assignment` is set, and `topology` is not
      --> node `c_metadata` (TPUReplicateMetadata)
      note: it describes the cluster `c`
      help: build it with `tf.tpu.experimental.DeviceAssignment`
    ");
}
