//! The list of passes, the printer and the verifier.

use insta::assert_snapshot;
use tpubridge_diagnostic::Result;
use tpubridge_graph::{BoundGraph, DataType, NodeId};
use tpubridge_proto::v1;
use tpubridge_rewrite::{Pass, Passes, print};

use crate::{load, plan};

const MODEL: &str = r#"
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = "tf.Neg"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = "tf.PartitionedCall"(%0) {f = @twice} : (tensor<2xf32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}
func.func private @twice(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = "tf.AddV2"(%x, %x) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}"#;

/// Edits the program, given the id of its `Neg`.
struct Edit(fn(&mut BoundGraph, NodeId));

impl Pass for Edit {
    fn name(&self) -> &'static str {
        "edit"
    }

    fn rewrite_graph(&self, program: &mut BoundGraph) -> Result<()> {
        let graph = &program.entry.graph;
        let neg = graph.ids().find(|&id| graph[id].op == "Neg").unwrap();
        self.0(program, neg);
        Ok(())
    }
}

#[test]
fn a_request_stands_for_a_list_of_passes() {
    let names = |bfloat16| {
        let Passes(passes) = Passes::of(&v1::Program { bfloat16, ..Default::default() });
        passes.iter().map(|pass| pass.name()).collect::<Vec<_>>()
    };
    assert_eq!((names(false), names(true)), (vec![], vec!["bfloat16"]));
}

#[test]
fn a_plan_prints_its_clusters_its_host_and_its_library() {
    assert_snapshot!(print::plan(&plan(MODEL)), @r"
    1x1 cluster(arg0: f32)
      Neg_3: f32 = Neg(arg0)
      PartitionedCall_4: f32 = PartitionedCall(Neg_3) @twice
      return PartitionedCall_4
    main(arg0: f32)
      cluster = _TPULaunch(arg0)
      return cluster, ^cluster
    @twice(arg0: f32)
      AddV2_8: f32 = AddV2(arg0, arg0)
      return AddV2_8
    ");
}

#[test]
fn a_sound_pass_changes_the_graph() {
    let mut program = load(MODEL);
    let edit = Edit(|program, neg| program.entry.graph[neg].op = "Abs".into());
    Passes(vec![Box::new(edit)]).rewrite_graph(&mut program).unwrap();
    assert!(print::program(&program).contains("= Abs("));
}

#[test]
#[cfg(debug_assertions)]
fn the_verifier_names_the_pass_that_breaks_a_graph() {
    let edits = [
        ("must be s32", Edit(|p, neg| p.entry.graph[neg].attrs.set_type("T", DataType::DtInt32))),
        ("leads to no node", Edit(|p, neg| p.entry.graph[neg].controls.push(NodeId(99)))),
        ("has a cycle", Edit(|p, neg| p.entry.graph[neg].controls.push(neg))),
        ("not in the graph's library", Edit(|p, _| p.library.functions.clear())),
        ("differ from their names", Edit(|p, _| p.entry.results.clear())),
    ];
    for (words, edit) in edits {
        let refusal = Passes(vec![Box::new(edit)]).rewrite_graph(&mut load(MODEL)).unwrap_err();
        assert_eq!(refusal.message, "the pass `edit` broke the graph");
        assert!(refusal.notes[0].message.contains(words), "{refusal}");
    }
}
