use insta::assert_snapshot;
use tpubridge_cluster::Sharding;
use tpubridge_proto::xla::OpSharding;
use tpubridge_tensor::{Dtype, Literal};

use crate::graph::{lower, tiles};

#[test]
fn the_nearest_annotation_wins_unless_a_broadcast_lies_between() {
    let graph = "
        x = f32[4,6]
        row = f32[1,6]
        @c = 1x2
        sum = Add(x, row) @c
        near = XlaSharding(sum) @c tiles=2,1
        exp = Exp(near) @c
        far = XlaSharding(exp) @c tiles=1,2
        y = Tanh(far) @c
        z = Softmax(far) @c";
    assert_snapshot!(lower(graph, &["y", "z"]), @r"
    c: 1x2
      parameter x [4, 6] {devices=[2,1]0,1} as [2, 6] from x:0
      parameter row [1, 6] {replicated} as [1, 6] from row:0
      result y:0 [4, 6] {devices=[1,2]0,1} as [4, 3] to c:0
      result z:0 [4, 6] {replicated} as [4, 6] to c:1
    host: c = TPUExecute(x:0, row:0)
    ");
}

#[test]
fn partitioned_inputs_list_a_shard_for_each_core_of_each_replica() {
    let graph = "
        a = f32[2,3]
        b = f32[2,3]
        first = TPUPartitionedInputV2(a, b) partition_dims=2,1
        second = TPUPartitionedInputV2(b) partition_dims=2,1 is_packed
        in = TPUReplicatedInput(first, second)
        @c = 2x2
        y = Softmax(in) @c
        out = TPUReplicatedOutput(y) num_replicas=2
        shards = TPUPartitionedOutputV2(out:1) num_splits=2 partition_dims=2,1";
    assert_snapshot!(lower(graph, &["shards:1"]), @r"
    c: 2x2
      parameter in [4, 3] {devices=[2,1]0,1} as [2, 3] from a:0 b:0 b:0 b:0
      result out [4, 3] {devices=[2,1]0,1} as [2, 3] to c:0 c:1
    host: c = TPUExecute(a:0, b:0, b:0, b:0)
    host: out = IdentityN(c:0, c:1)
    host: shards = TPUPartitionedOutputV2(out:1)
    ");
}

#[test]
fn a_variable_is_read_and_written_in_one_sharding() {
    let graph = "
        v = variable[4,4]
        @c = 1x2
        read = ReadVariableOp(v) @c
        rows = XlaSharding(read) @c tiles=2,1
        columns = XlaSharding(rows) @c tiles=1,2
        write = AssignVariableOp(v, columns) @c";
    assert_snapshot!(lower(graph, &["^write"]), @r"
    error[invalid-cluster]: the variable `v` has two different shardings
      note: `rows`: it is read as {devices=[2,1]0,1}
      note: `columns`: it is written as {devices=[1,2]0,1}
      note: it belongs to the cluster `c`
      help: annotate its value and its update alike: they share one buffer
    ");
}

#[test]
fn shards_follow_the_tile_assignment_and_pad_uneven_sizes() {
    let transposed = OpSharding {
        tile_assignment_devices: Vec::new(),
        iota_reshape_dims: vec![2, 2],
        iota_transpose_perm: vec![1, 0],
        ..tiles(&[2, 2])
    };
    let sharding = Sharding::from_proto(&transposed, 4).unwrap();
    assert_eq!(sharding.to_string(), "{devices=[2,2]0,2,1,3}");
    let whole = Literal::vector(Dtype::S32, 1..=9).reshaped(&[3, 3]).unwrap();
    let shards: Vec<_> = sharding.split(&whole, 4).unwrap().iter().map(Literal::to_i64s).collect();
    assert_eq!(shards, [[1, 2, 4, 5], [7, 8, 0, 0], [3, 0, 6, 0], [9, 0, 0, 0]]);
}

#[test]
fn joining_undoes_splitting_for_every_small_shape() {
    for (grid, copies) in [([2, 3, 1], false), ([1, 2, 3], false), ([3, 1, 2], true)] {
        let proto = OpSharding { replicate_on_last_tile_dim: copies, ..tiles(&grid) };
        let sharding = Sharding::from_proto(&proto, 6).unwrap();
        for code in 0..125 {
            let dims = &[code % 5, code / 5 % 5, code / 25][..sharding.tiles().len()];
            let elements = 1..=dims.iter().product::<i64>();
            let whole = Literal::vector(Dtype::S16, elements).reshaped(dims).unwrap();
            let shards = sharding.split(&whole, 6).unwrap();
            assert_eq!(sharding.join(&shards, dims).unwrap(), whole, "{sharding}");
        }
    }
}

#[test]
fn one_manual_axis_becomes_a_subgroup() {
    let sharding = Sharding::from_proto(&tiles(&[2, 3]), 6).unwrap();
    let expected = "{devices=[1,3,2]0,3,1,4,2,5 last_tile_dims={manual}}";
    assert_eq!(sharding.manual(Some(0)).to_string(), expected);
}
