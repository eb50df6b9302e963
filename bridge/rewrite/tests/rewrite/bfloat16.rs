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

#[test]
fn the_host_keeps_a_float32_copy_of_a_function_that_the_device_calls_too() {
    let model = r#"func.func @main(%x: !m) -> (!m, !m) {
      %0 = "tf.PartitionedCall"(%x) {f = @square, _XlaMustCompile = true} : (!m) -> !m
      %1 = "tf.PartitionedCall"(%x) {f = @through} : (!m) -> !m
      return %0, %1 : !m, !m
    }
    func.func private @through(%x: !m) -> !m {
      %0 = "tf.PartitionedCall"(%x) {f = @square} : (!m) -> !m
      return %0 : !m
    }
    func.func private @square(%x: !m) -> !m {
      %0 = "tf.MatMul"(%x, %x) : (!m, !m) -> !m
      return %0 : !m
    }"#;
    assert_snapshot!(narrowed(model), @r"
    1x1 PartitionedCall_2(arg0: f32)
      PartitionedCall_2: f32 = PartitionedCall(arg0) @square
      return PartitionedCall_2
    main(arg0: f32)
      PartitionedCall_2 = _TPULaunch(arg0)
      PartitionedCall_3: f32 = PartitionedCall(arg0) @through
      return PartitionedCall_2, PartitionedCall_3
    @host_square(arg0: f32)
      MatMul_11: f32 = MatMul(arg0, arg0)
      return MatMul_11
    @square(arg0: f32)
      arg0/bfloat16_0: bf16 = Cast(arg0)
      MatMul_11: bf16 = MatMul(arg0/bfloat16_0, arg0/bfloat16_0)
      MatMul_11/float32_0: f32 = Cast(MatMul_11)
      return MatMul_11/float32_0
    @through(arg0: f32)
      PartitionedCall_7: f32 = PartitionedCall(arg0) @host_square
      return PartitionedCall_7
    ");
}

#[test]
fn the_steps_after_a_fused_product_stay_float32() {
    let model = r#"func.func @main(%x: !m, %bias: tensor<2xf32>) -> !m {
      %0 = "tf._FusedMatMul"(%x, %x, %bias) {fused_ops = ["BiasAdd", "Relu"]}
        : (!m, !m, tensor<2xf32>) -> !m
      return %0 : !m
    }"#;
    assert_snapshot!(narrowed(model), @r"
    1x1 cluster(arg0: f32, arg1: f32)
      arg0/bfloat16_0: bf16 = Cast(arg0)
      FusedMatMul_2/MatMul: bf16 = MatMul(arg0/bfloat16_0, arg0/bfloat16_0)
      FusedMatMul_2/MatMul/float32_0: f32 = Cast(FusedMatMul_2/MatMul)
      FusedMatMul_2/BiasAdd: f32 = BiasAdd(FusedMatMul_2/MatMul/float32_0, arg1)
      FusedMatMul_2/Relu: f32 = Relu(FusedMatMul_2/BiasAdd)
      FusedMatMul_2: f32 = Identity(FusedMatMul_2/Relu)
      return FusedMatMul_2
    main(arg0: f32, arg1: f32)
      cluster = _TPULaunch(arg0, arg1)
      return cluster, ^cluster
    ");
}

#[test]
fn a_fused_product_with_an_unknown_step_is_left_for_lowering_to_refuse() {
    let model = r#"func.func @main(%x: !m) -> !m {
      %0 = "tf._FusedMatMul"(%x, %x, %x) {fused_ops = ["Add", "Swirl"]} : (!m, !m, !m) -> !m
      return %0 : !m
    }"#;
    let text = narrowed(model);
    assert!(text.contains("f32 = _FusedMatMul(") && !text.contains("bf16"), "{text}");
}

#[test]
fn sparse_and_xla_products_are_narrowed() {
    let numbers = r#"dimension_numbers = "", precision_config = """#;
    for (op, attrs) in [
        ("SparseMatMul", ""),
        ("XlaDot", numbers),
        ("XlaDotV2", numbers),
        ("XlaEinsum", r#"equation = "ab,bc->ac""#),
    ] {
        let text = narrowed(&format!(
            r#"func.func @main(%x: !m) -> !m {{
              %0 = "tf.{op}"(%x, %x) {{{attrs}}} : (!m, !m) -> !m
              return %0 : !m
            }}"#
        ));
        let plain = op.trim_start_matches("Sparse");
        let product = format!("bf16 = {plain}(arg0/bfloat16_0, arg0/bfloat16_0)");
        assert!(text.contains(&product), "{text}");
    }
}
