use insta::assert_snapshot;
use tpubridge_graph::{Fact, signature};

use crate::notation::check;

#[test]
fn a_sum_across_replicas_names_its_groups() {
    let graph = "
        x = f32[3]
        y = CrossReplicaSum(x, [[0]])";
    assert_snapshot!(check(graph), @r"
    function.5 {
      parameter.2 = f32[] parameter(0)
      parameter.3 = f32[] parameter(1)
      ROOT add.4 = f32[] add(parameter.2, parameter.3)
    }
    ENTRY main.8 {
      parameter.1 = f32[3] parameter(0)
      all-reduce.6 = f32[3] all-reduce(parameter.1), replica_groups={{0}}, to_apply=function.5
      ROOT tuple.7 = (f32[3]) tuple(all-reduce.6)
    }
    ");
}

#[test]
fn a_token_orders_the_queues() {
    let graph = "
        x = InfeedDequeue() dtype=f32 shape=2
        out = OutfeedEnqueue(x)";
    assert_snapshot!(check(graph), @r"
    ENTRY main.7 {
      after-all.1 = token[] after-all()
      infeed.2 = (f32[2], token[]) infeed(after-all.1)
      get-tuple-element.3 = token[] get-tuple-element(infeed.2), index=1
      get-tuple-element.4 = f32[2] get-tuple-element(infeed.2), index=0
      outfeed.5 = token[] outfeed(get-tuple-element.4, get-tuple-element.3)
      ROOT tuple.6 = () tuple()
    }
    ");
}

#[test]
fn a_transfer_has_a_start_and_an_end() {
    let graph = "
        x = f32[2]
        out = XlaSendToHost(x) key=k";
    assert_snapshot!(check(graph), @r"
    ENTRY main.6 {
      parameter.1 = f32[2] parameter(0)
      after-all.2 = token[] after-all()
      send.3 = (f32[2], u32[], token[]) send(parameter.1, after-all.2), channel_id=1, sharding={maximal device=0}
      send-done.4 = token[] send-done(send.3), channel_id=1, sharding={maximal device=0}
      ROOT tuple.5 = () tuple()
    }
    ");
}

#[test]
fn embedding_ops_get_one_refusal() {
    let graph = "
        ids = s32[4]
        weights = f32[4]
        table = f32[8,2]
        coo = ConvertToCooTensor(ids, ids, weights) sample_count=4 combiner=sum
        found = RecvTPUEmbeddingActivations() num_outputs=1 config=c
        rows = TPUEmbeddingActivations(table, found) table_id=0 lookup_id=0
        load = LoadTPUEmbeddingStochasticGradientDescentParameters(table) num_shards=1 shard_id=0
        y = Mul(rows, coo:2, ^load)";
    assert_snapshot!(check(graph), @r"
    error[unsupported-op]: `RecvTPUEmbeddingActivations` belongs to the `TPUEmbedding` API (`TPUEmbeddingV2` on SparseCore), which is not supported
      --> node `found` (RecvTPUEmbeddingActivations)
      note: the graph's other embedding ops are not listed
      help: use `tf.tpu.experimental.embedding.TPUEmbeddingV0`, whose tables are plain variables
    ");
}

#[test]
fn an_embedding_op_on_the_host_leaves_no_unknown_shape() {
    let graph = "
        ids = s32[4]
        weights = f32[4]
        coo = ConvertToCooTensor(ids, ids, weights) sample_count=4 combiner=sum
        gains = Neg(coo:2)
        metadata = TPUReplicateMetadata() num_replicas=1 _tpu_replicate=c
        y = Exp(gains, ^metadata) _tpu_replicate=c
        out = TPUReplicatedOutput(y) num_replicas=1";
    assert_snapshot!(check(graph), @r"
    error[unsupported-op]: `ConvertToCooTensor` belongs to the `TPUEmbedding` API (`TPUEmbeddingV2` on SparseCore), which is not supported
      --> node `coo` (ConvertToCooTensor)
      note: the graph's other embedding ops are not listed
      help: use `tf.tpu.experimental.embedding.TPUEmbeddingV0`, whose tables are plain variables
    ");
}

#[test]
fn every_embedding_op_of_tensorflow_is_known_as_one() {
    let parts = ["TPUEmbedding", "SparseCore", "DedupData", "Minibatch", "SparseDenseMatmul"];
    for name in signature::names().filter(|name| parts.iter().any(|part| name.contains(part))) {
        assert!(Fact::Embedding.holds_for(name), "{name}");
    }
}
