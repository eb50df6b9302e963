//! MLIR, as text and as bytecode.

use insta::assert_snapshot;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tpubridge_graph::{Constant, explain, load};

use crate::{assert_refused, loaded, refusal, request, sound};

const TYPES: &str = "!t = tensor<2xf32> !v = tensor<!tf_type.resource<!t>> ";

fn mlir(text: &str) -> tpubridge_proto::v1::Program {
    request(format!("{TYPES}{text}"), &[])
}

fn constant(value: &str) -> tpubridge_proto::v1::Program {
    mlir(&format!("func.func @main() -> !t {{ %0 = arith.constant {value} return %0 : !t }}"))
}

#[test]
fn constants_are_read_in_every_spelling() {
    let cases = [
        (
            "dense<[[1.5, -2.0e+00], [0x7F800000, 3]]> : tensor<2x2xf32>",
            "f32[2, 2] {1.5, -2.0, inf, 3.0}",
        ),
        ("dense<0xBC00> : tensor<3xf16>", "f16[3] {-1.0, -1.0, -1.0}"),
        ("dense<[255, -128]> : tensor<2xi8>", "s8[2] {-1, -128}"),
        (
            "dense<18446744073709551615> : tensor<2xui64>",
            "u64[2] {18446744073709551615, 18446744073709551615}",
        ),
        ("dense<(1.0,-2.0)> : tensor<2xcomplex<f32>>", "c64[2] {(1.0, -2.0), (1.0, -2.0)}"),
        (r#"dense<"0x0100FEFF"> : tensor<2xi16>"#, "s16[2] {1, -2}"),
        (r#"dense<"0x000001"> : tensor<3xi1>"#, "pred[3] {false, false, true}"),
        (r#"dense<"0x05"> : tensor<3xi1>"#, "pred[3] {true, false, true}"),
        ("dense<> : tensor<0x4xf32>", "f32[0, 4] {}"),
        ("7 : i32", "s32[] {7}"),
        ("true", "pred[] {true}"),
    ];
    for (spelled, expected) in cases {
        let program = sound(&constant(spelled));
        let decoded = Constant::decode(program.entry.graph.nodes[0].attr("value").unwrap());
        assert_eq!(format!("{:?}", decoded.unwrap().to_literal().unwrap()), expected);
    }
}

#[test]
fn a_constant_must_fit_its_type() {
    assert_refused(&constant("dense<[1, 2, 3]> : tensor<2xi32>"), &["3 items", "says 2"]);
    assert_refused(&constant("dense<256> : tensor<i8>"), &["type s8", "`256"]);
    assert_refused(&constant(r#"dense<"0x010203"> : tensor<2xi16>"#), &["not 2 elements"]);
    assert_refused(&constant("dense<1> : tensor<?xi32>"), &["shape [?]"]);
}

#[test]
fn program_order_becomes_edges_between_accesses_of_one_variable() {
    let text = r#"func.func @main(%a: !v, %b: !v) -> (!t, !t) {
      %old = "tf.ReadVariableOp"(%a) : (!v) -> !t
      %other = "tf.ReadVariableOp"(%b) : (!v) -> !t
      "tf.AssignVariableOp"(%a, %other) : (!v, !t) -> ()
      %new = "tf.ReadVariableOp"(%a) : (!v) -> !t
      return %new, %old : !t, !t
    }"#;
    assert_snapshot!(loaded(&mlir(text)), @r"
    variable arg0: f32[2]
    variable arg1: f32[2]
    ReadVariableOp_3 = ReadVariableOp(arg1)
    ReadVariableOp_2 = ReadVariableOp(arg0)
    AssignVariableOp_4 = AssignVariableOp(arg0, ReadVariableOp_3, ^ReadVariableOp_2)
    ReadVariableOp_5 = ReadVariableOp(arg0, ^AssignVariableOp_4)
    return ReadVariableOp_5, ReadVariableOp_2, ^AssignVariableOp_4
    ");
}

#[test]
fn the_arguments_of_a_called_function_may_be_one_variable() {
    let text = r#"func.func @main(%a: !v, %x: !t) -> !t {
      %0 = call @both(%a, %a, %x) : (!v, !v, !t) -> !t
      return %0 : !t
    }
    func.func private @both(%a: !v, %b: !v, %x: !t) -> !t {
      "tf.AssignVariableOp"(%a, %x) : (!v, !t) -> ()
      %0 = "tf.ReadVariableOp"(%b) : (!v) -> !t
      return %0 : !t
    }"#;
    assert!(loaded(&mlir(text)).contains("ReadVariableOp(arg1, ^AssignVariableOp_6)"));
}

#[test]
fn a_graph_runs_only_the_islands_that_its_fetch_needs() {
    let text = r#"func.func @main(%a: !v, %x: !t) -> !t {
      %0 = tf_executor.graph {
        %never = tf_executor.island wraps "tf.AssignVariableOp"(%a, %x) : (!v, !t) -> ()
        %y, %done = tf_executor.island {
          %n = "tf.Neg"(%x) : (!t) -> !t
          "tf.AssignAddVariableOp"(%a, %x) : (!v, !t) -> ()
          tf_executor.yield %n : !t
        }
        tf_executor.fetch %y : !t
      }
      return %0 : !t
    }"#;
    assert_snapshot!(loaded(&mlir(text)), @r"
    variable arg0: f32[2]
    input arg1: f32[2]
    Neg_5 = Neg(arg1)
    NoOp_4 = NoOp(^arg1, ^arg0)
    AssignAddVariableOp_6 = AssignAddVariableOp(arg0, arg1, ^NoOp_4)
    Identity_4 = Identity(Neg_5, ^AssignAddVariableOp_6)
    return Identity_4, ^Identity_4
    ");
}

#[test]
fn regions_become_functions_of_what_they_capture() {
    let text = r#"func.func @main(%x: !t, %step: !t, %go: tensor<i1>) -> !t {
      %0 = "tf.WhileRegion"(%x) ({
      ^bb0(%y: !t):
        "tf.Yield"(%go) : (tensor<i1>) -> ()
      }, {
      ^bb0(%y: !t):
        %1 = "tf.AddV2"(%y, %step) : (!t, !t) -> !t
        "tf.Yield"(%1) : (!t) -> ()
      }) {is_stateless = true} : (!t) -> !t
      return %0 : !t
    }"#;
    assert_snapshot!(loaded(&mlir(text)), @r"
    input arg0: f32[2]
    input arg1: f32[2]
    input arg2: pred[]
    StatelessWhile_2 = StatelessWhile(arg0, arg1, arg2) @main_cond_2 @main_body_2
    return StatelessWhile_2

    @main_body_2(arg0, arg1, arg2)
    AddV2_7 = AddV2(arg0, arg1)
    return AddV2_7, arg1, arg2

    @main_cond_2(arg0, arg1, arg2)
    return arg2
    ");
}

#[test]
fn a_replicate_becomes_a_marked_cluster() {
    let text = r#"func.func @main(%a: !t, %b: !t) -> (!t, !t) {
      %0:2 = tf_device.replicate(%a as %same: !t, [%a, %b] as %own: !t) {n = 2 : i32} {
        %1 = "tf_device.cluster"() ({
          %2 = "tf.Mul"(%own, %same) : (!t, !t) -> !t
          tf_device.return %2 : !t
        }) {_replication_info = "step"} : () -> !t
        tf_device.return %1 : !t
      }
      return %0#0, %0#1 : !t, !t
    }"#;
    assert_snapshot!(loaded(&mlir(text)), @r"
    input arg0: f32[2]
    input arg1: f32[2]
    TPUReplicatedInput_2 = TPUReplicatedInput(arg0, arg1)
    TPUReplicatedInput_2_1 = TPUReplicatedInput(arg0)
    TPUReplicateMetadata_2 = TPUReplicateMetadata() in step
    Mul_4 = Mul(TPUReplicatedInput_2, TPUReplicatedInput_2_1, ^TPUReplicateMetadata_2) in step
    Identity_2 = Identity(Mul_4, ^TPUReplicateMetadata_2) in step
    TPUReplicatedOutput_2 = TPUReplicatedOutput(Identity_2)
    return TPUReplicatedOutput_2, TPUReplicatedOutput_2:1
    ");
}

#[test]
fn an_attribute_that_is_not_understood_does_not_fall_back_to_its_default() {
    let text = r#"func.func @main(%x: !t) -> !t {
      %0 = "tf.LeakyRelu"(%x) {alpha = #other.number<0.5>} : (!t) -> !t loc(#made)
      return %0 : !t
    }
    #made = loc(callsite("tensorflow/python/ops/nn.py":5:1 at "net.py":41:1))"#;
    assert_snapshot!(refusal(&mlir(text)), @r#"
    error[invalid-node]: the attribute `alpha` must be of kind float
      --> node `LeakyRelu_2` (LeakyRelu), from net.py:41
      --> model:2:7
      2 |       %0 = "tf.LeakyRelu"(%x) {alpha = #other.number<0.5>} : (!t) -> !t loc(#made)
        |       ^
    "#);
}

#[test]
fn faults_of_syntax_and_of_names_show_their_place() {
    let function = |op| mlir(&format!("func.func @main(%input: !t) {{\n  {op}\n  return\n}}"));
    assert_snapshot!(refusal(&function(r#""tf.Neg"(%inptu) : (!t) -> !t"#)), @r#"
    error[bad-file]: `%inptu` is not defined here
      --> model:2:12
      2 |   "tf.Neg"(%inptu) : (!t) -> !t
        |            ^
      help: did you mean `%input`?
    "#);
    assert_refused(
        &function(r#"%a, %b = "tf.Neg"(%input) : (!t) -> !t"#),
        &["model:2:3", "2 are named"],
    );
    assert_refused(&function(r#"%input = "tf.Neg"(%input) : (!t) -> !t"#), &["defined twice"]);
    assert_refused(&function("%0 = tosa.negate %input : !t"), &["`tosa.negate`"]);
    assert_refused(&function(r#""tf.Neg"(%input) : (!u) -> !t"#), &["`!u` is not defined"]);
}

const BYTECODE: &[u8] = include_bytes!("bytecode/model.mlirbc");

#[test]
fn bytecode_loads_as_its_text_does() {
    // Names have a line's number in one, and an op's in the other.
    let nodes = |model: &[u8]| {
        let request = request(model, &[]);
        let program = sound(&request);
        let bodies = program.library.functions.values().chain([&program.entry]);
        let attrs = bodies.flat_map(|body| &body.graph.nodes).flat_map(|node| &node.attrs.0);
        let mut attrs: Vec<String> =
            attrs.map(|attr| format!("{attr:?}")).filter(|attr| !attr.contains("main_")).collect();
        attrs.sort();
        (loaded(&request).replace(|c: char| c.is_ascii_digit(), ""), attrs)
    };
    let (edges, attrs) = nodes(BYTECODE);
    assert!(edges.contains("LeakyRelu(") && attrs.iter().any(|attr| attr.contains("F(0.3)")));
    assert_eq!((edges, attrs), nodes(include_bytes!("bytecode/model.mlir")));
}

#[test]
fn no_mutation_of_bytecode_panics() {
    let (mut rng, mut imported) = (StdRng::seed_from_u64(0), 0);
    for _ in 0..1000 {
        let mut bytes = BYTECODE.to_vec();
        bytes[rng.random_range(4..BYTECODE.len())] ^= 1 << rng.random_range(0..8);
        let request = request(bytes, &[]);
        match load(&request) {
            Ok(_) => imported += 1,
            Err(problems) => assert!(explain(&request, problems).to_string().starts_with("error[")),
        }
    }
    assert!(imported > 100, "only {imported} mutations got past the reader");
}

#[test]
fn a_constant_may_lie_in_the_trailer() {
    let text = r#"func.func @main() -> tensor<2xi16> {
      %0 = arith.constant dense_resource<w> : tensor<2xi16>
      return %0 : tensor<2xi16>
    }
    {-# dialect_resources: { builtin: { w: "0x020000000100FEFF" } } #-}"#;
    let program = sound(&mlir(text));
    let decoded = Constant::decode(program.entry.graph.nodes[0].attr("value").unwrap());
    assert_eq!(decoded.unwrap().to_literal().unwrap().to_i64s(), [1, -2]);
}
