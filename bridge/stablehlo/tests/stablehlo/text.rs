//! Text that no artifact can hold, and text that is refused.

use insta::assert_snapshot;
use tpubridge_proto::v1::File;
use tpubridge_stablehlo::read::{Module, is_stablehlo};

use crate::{assert_refused, file, printed};

fn function(body: &str) -> File {
    file(format!("!t = tensor<2xf32>\nfunc.func @main(%x: !t) {{\n  {body}\n  return\n}}"))
}

#[test]
fn mhlo_and_chlo_have_their_own_forms() {
    let module = Module::read(&function(
        r#"%0 = mhlo.add %x, %x : !t
        %1 = "mhlo.slice"(%0) {start_indices = dense<0> : tensor<1xi64>, limit_indices = dense<2> : tensor<1xi64>, strides = dense<1> : tensor<1xi64>} : (!t) -> !t
        %2 = "mhlo.compare"(%0, %1) {comparison_direction = #mhlo<comparison_direction GE>} : (!t, !t) -> tensor<2xi1>
        %3 = mhlo.create_token : !mhlo.token
        %4:2 = mhlo.topk(%x, k = 1, largest = true) : !t -> (tensor<1xf32>, tensor<1xi32>)
        %5 = chlo.erf %x : !t -> !t
        %6 = chlo.next_after %x, %5 : !t, !t -> !t
        %7 = chlo.broadcast_add %x, %6 {broadcast_dimensions = array<i64: 0>} : (!t, !t) -> !t
        %8 = "chlo.constant_like"(%x) {value = 2.5 : f32} : (!t) -> !t"#,
    ));
    assert_snapshot!(printed(&module.unwrap()));
}

#[test]
fn an_unknown_op_or_attribute_is_refused_at_its_place() {
    let refusal = |body| Module::read(&function(body)).unwrap_err().to_string();
    assert_snapshot!(refusal(r#"%0 = "stablehlo.negat"(%x) : (!t) -> !t loc("f"("net.py":7:1))"#), @r#"
    error[unsupported]: `stablehlo.negat` is not among the ops of StableHLO that are read
      --> model:3:3
      3 |   %0 = "stablehlo.negat"(%x) : (!t) -> !t loc("f"("net.py":7:1))
        |   ^
      note: it is from net.py:7
      help: did you mean `stablehlo.negate`?
    "#);
    assert_refused(&function("%0 = linalg.abs %x : !t"), &["`linalg.abs`", "model:3:8"]);
    assert_refused(
        &function("%0 = stablehlo.abs %x {fast} : !t"),
        &["no attribute `fast`", "model:3:3"],
    );
}

#[test]
fn an_op_must_be_as_its_schema_says() {
    let cases = [
        ("%0 = stablehlo.add %x : !t", "operands of `stablehlo.add` must number 2, not 1"),
        ("%0:2 = stablehlo.abs %x : !t", "2 are named"),
        ("%0 = stablehlo.reverse %x : !t", "lacks its attribute `dimensions`"),
        (
            "%0 = stablehlo.reverse %x, dims = 0 : !t",
            "`dimensions` of `stablehlo.reverse` must be a list of",
        ),
        ("%0 = stablehlo.compare ABOUT, %x, %x : !t", "`comparison_direction`"),
        ("%0 = stablehlo.constant dense_resource<__elided__> : !t", "eliding"),
        (
            "%0 = stablehlo.uniform_quantize %x : (!t) -> tensor<2x!quant.uniform<i8:f32, 1.0>>",
            "quantized",
        ),
        ("%0:2 = mhlo.topk(%x, k = 1, largest = false) : !t -> (!t, !t)", "largest"),
        ("return", "must be the last op"),
        (r#""stablehlo.case"(%x) ({ }) : (!t) -> ()"#, "does not end with a return"),
        (
            r#"%0 = "stablehlo.reverse"(%x) {dimensions = dense<0> : tensor<9000000000xi64>} : (!t) -> !t"#,
            "`dimensions`",
        ),
    ];
    for (body, words) in cases {
        assert_refused(&function(body), &[words]);
    }
}

#[test]
fn deep_nesting_is_refused() {
    for (start, open) in
        [("", "stablehlo.while() cond { "), ("stablehlo.reverse %x, dims = ", "[<a = ")]
    {
        assert_refused(&function(&(start.to_owned() + &open.repeat(10_000))), &["100 levels"]);
    }
}

#[test]
fn locations_that_name_each_other_end() {
    let text = function("%0 = stablehlo.abs %x : !t loc(#a)").content;
    let aliases = br#" #a = loc(callsite(#b at #b)) #b = loc(fused<"why">[#a, #a])"#;
    let module = Module::read(&file([&text[..], aliases].concat())).unwrap();
    assert_eq!(module.source(&module.functions[0].body.ops[0]), None);
}

#[test]
fn a_module_of_tensorflows_is_not_taken_for_stablehlo() {
    let sharded = r#"%0 = "tf.Neg"(%x) {mhlo.sharding = ""} : (!t) -> !t"#;
    assert!(!is_stablehlo(&function(sharded).content));
    assert!(!is_stablehlo(&file("node { name: 'stablehlo.add' }").content));
    assert!(is_stablehlo(&function(r#"%0 = stablehlo.abs %x : !t loc("tf.Abs"(#a))"#).content));
}
