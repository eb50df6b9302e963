use insta::assert_snapshot;
use tpubridge_proto::v1;

use crate::graph::{describe, lower, request};

#[test]
fn head_and_tail_run_once_for_each_replica() {
    let graph = "
        a = f32[3]
        b = f32[3]
        in = TPUReplicatedInput(a, b)
        @c = 2x1
        x = Identity(in) @c
        head = Neg(x) @c !host
        y = Exp(head) @c
        tail = Add(y, x) @c !host
        z = Identity(tail) @c
        out = TPUReplicatedOutput(z) num_replicas=2";
    assert_snapshot!(lower(graph, &["out:0", "out:1"]), @r"
    c: 2x1
      parameter head:0 [3] from c_head/replica_0:0 c_head/replica_1:0
      result y:0 [3] to c:0 c:1
      head head: marked for outside compilation
      tail tail: marked for outside compilation
    host: c_head/replica_0 = StatefulPartitionedCall(a:0)
    host: c_head/replica_1 = StatefulPartitionedCall(b:0)
    host: c = TPUExecute(c_head/replica_0:0, c_head/replica_1:0, ^c_head/replica_0, ^c_head/replica_1)
    host: c_tail/replica_0 = StatefulPartitionedCall(a:0, c:0, ^c)
    host: c_tail/replica_1 = StatefulPartitionedCall(b:0, c:1, ^c)
    host: out = IdentityN(c_tail/replica_0:0, c_tail/replica_1:0)
    ");
}

#[test]
fn independent_host_ops_share_a_round_trip_and_strings_stay_on_the_host() {
    let graph = "
        x = f32[3]
        suffix = string[]
        @c = 1x1 allow_soft_placement
        a = Exp(x) @c
        text = AsString(a) @c
        sine = Sin(a) @c !host
        b = Tanh(sine) @c
        more = AsString(b) @c
        joined = StringJoin(text, more, suffix) @c
        number = StringToNumber(joined) @c
        y = Mul(number, b) @c";
    assert_snapshot!(lower(graph, &["y"]), @r"
    c: 1x1
      parameter x [3] from x:0
      result y:0 [3] to c:0
      middle text: works on strings
      middle sine: marked for outside compilation
      middle more: works on strings
      middle joined: works on strings
      middle number: works on strings
      call c_host_0(0_args_dtoh_0) -> 0_retvals_htod_0, 0_kept_1
      call c_host_1(1_args_dtoh_0, 0_kept_1, operand_0) -> 1_retvals_htod_0
      operand_0 is suffix:0
    host: c = TPUExecute(x:0, suffix:0)
    ");
}

#[test]
fn soft_placement_splits_an_unmarked_graph_only_when_asked() {
    let graph = "
        words = string[5]
        x = StringToNumber(words)
        y = Exp(x)
        text = AsString(y)";
    let mut request = request(graph, &["text"]);
    assert!(describe(&request).replace('-', "_").contains("soft_placement"));
    request.soft_placement = true;
    assert_snapshot!(describe(&request), @r"
    cluster: 1x1
      parameter x:0 [5] from cluster_head/replica_0:0
      result y:0 [5] to cluster:0
      head x: works on strings
      tail text: works on strings
    host: cluster_head/replica_0 = StatefulPartitionedCall(words:0)
    host: cluster = TPUExecute(cluster_head/replica_0:0, ^cluster_head/replica_0)
    host: cluster_tail/replica_0 = StatefulPartitionedCall(cluster:0, ^cluster)
    ");
}

#[test]
fn a_string_that_only_passes_through_goes_round_the_device() {
    let graph = "
        words = string[5]
        x = StringToNumber(words)
        y = Exp(x)
        echo = Identity(words, ^y) T=string";
    let request = v1::Program { soft_placement: true, ..request(graph, &["y", "echo"]) };
    assert_snapshot!(describe(&request), @r"
    cluster: 1x1
      parameter x:0 [5] from cluster_head/replica_0:0
      result y:0 [5] to cluster:0
      head x: works on strings
    host: cluster_head/replica_0 = StatefulPartitionedCall(words:0)
    host: cluster = TPUExecute(cluster_head/replica_0:0, ^cluster_head/replica_0)
    host: cluster_tail/replica_0 = StatefulPartitionedCall(words:0, ^cluster)
    ");
}

#[test]
fn an_unknown_shape_is_blamed_on_the_first_op_that_has_it() {
    let graph = "
        text = string[]
        numbers = DecodeRaw(text) out_type=float
        negated = Neg(numbers)
        @c = 1x1
        y = Exp(negated) @c";
    assert_snapshot!(lower(graph, &["y"]), @r"
    error[unknown-shape]: a cluster needs the shape of this host op's result
      --> node `numbers` (DecodeRaw)
      help: follow it with `tf.ensure_shape`, batch with `drop_remainder=True`, or feed it
    ");
}

#[test]
fn host_ops_on_each_shard_are_refused() {
    let graph = "
        x = f32[4]
        @c = 1x2
        y = Softmax(x) @c !host _xla_map_outside_compilation";
    assert!(lower(graph, &["y"]).contains("outside compilation of each shard"));
}

#[test]
fn a_variable_stays_on_the_device_although_its_ops_are_marked() {
    let graph = "
        v = variable[3]
        @c = 1x1
        read = ReadVariableOp(v) @c !host
        sine = Sin(read) @c !host
        write = AssignVariableOp(v, sine) @c !host";
    assert_snapshot!(lower(graph, &["^write"]), @r"
    c: 1x1
      variable v [3] from v:0, output 0
      middle sine: marked for outside compilation
      call c_host_0(0_args_dtoh_0) -> 0_retvals_htod_0
    host: c = TPUExecute(v:0)
    ");
}
