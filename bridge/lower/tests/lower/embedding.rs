//! `TPUEmbedding` and SparseCore.

use insta::assert_snapshot;
use tpubridge_graph::{Fact, signature};

use crate::notation::check;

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
