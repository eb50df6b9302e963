//! What the bfloat16 pass narrows, and what it leaves.

use insta::assert_snapshot;
use tpubridge_rewrite::{Bfloat16, Passes, print};

use crate::plan;

/// In `mlir`, `!m` is a matrix of float32.
fn narrowed(mlir: &str) -> String {
    let mut plan = plan(&mlir.replace("!m", "tensor<2x2xf32>"));
    Passes(vec![Box::new(Bfloat16)]).rewrite_plan(&mut plan).unwrap();
    print::plan(&plan)
}

#[test]
fn a_product_is_narrowed_with_what_moves_its_result() {
    let model = r#"func.func @main(%x: !m) -> !m {
      %0 = "tf.MatMul"(%x, %x) : (!m, !m) -> !m
      %1 = "tf.Identity"(%0) : (!m) -> !m
      %2 = "tf.Exp"(%1) : (!m) -> !m
      return %2 : !m
    }"#;
    assert_snapshot!(narrowed(model), @r"
    1x1 cluster(arg0: f32)
      arg0/bfloat16_0: bf16 = Cast(arg0)
      MatMul_2: bf16 = MatMul(arg0/bfloat16_0, arg0/bfloat16_0)
      MatMul_2/float32_0: f32 = Cast(MatMul_2)
      MatMul_2/float32_0/bfloat16_0: bf16 = Cast(MatMul_2/float32_0)
      Identity_3: bf16 = Identity(MatMul_2/float32_0/bfloat16_0)
      Identity_3/float32_0: f32 = Cast(Identity_3)
      Exp_4: f32 = Exp(Identity_3/float32_0)
      return Exp_4
    main(arg0: f32)
      cluster = _TPULaunch(arg0)
      return cluster, ^cluster
    ");
}
