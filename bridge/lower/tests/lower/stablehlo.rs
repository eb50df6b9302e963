//! StableHLO as a model: the form of its HLO, and its refusals. Whether its numbers are JAX's is for
//! the `jax` suites of `conformance` to say.

use insta::assert_snapshot;
use tpubridge_proto::v1;

use crate::notation::shown;

/// `!t` is a vector of four floats, and `!f` a float.
fn request(module: &str) -> v1::Program {
    let content = format!("!t = tensor<4xf32>\n!f = tensor<f32>\n{}", module.trim()).into();
    let model = Some(v1::File { name: "m.mlir".into(), content });
    v1::Program { model, ..Default::default() }
}

fn check(module: &str) -> String {
    shown(&request(module))
}

/// A `main` from `%x` to `%y`, both `!t`.
fn body(ops: &str) -> v1::Program {
    request(&format!("func.func @main(%x: !t) -> !t {{\n{ops}\nreturn %y : !t\n}}"))
}

fn on(platform: &str, request: v1::Program) -> v1::Program {
    v1::Program { platform: Some(platform.into()), ..request }
}

fn with_rows(rows: i64) -> String {
    let module = r#"
func.func @main(%x: tensor<?xf32>) -> tensor<?x2xf32> {
  %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
  %two = stablehlo.constant dense<2> : tensor<i32>
  %left = stablehlo.remainder %n, %two : tensor<i32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %even = stablehlo.compare EQ, %left, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
  stablehlo.custom_call @shape_assertion(%even, %n, %left)
    {error_message = "{0} rows leave {1}", has_side_effect = true} : (tensor<i1>, tensor<i32>, tensor<i32>) -> ()
  %half = stablehlo.divide %n, %two : tensor<i32>
  %a = stablehlo.reshape %half : (tensor<i32>) -> tensor<1xi32>
  %b = stablehlo.constant dense<2> : tensor<1xi32>
  %dims = stablehlo.concatenate %a, %b, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  %y = stablehlo.dynamic_reshape %x, %dims : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}"#;
    let r#type = Some(v1::TensorType { dtype: "DT_FLOAT".into(), shape: vec![rows] });
    let feed = v1::Feed { name: "arg0".into(), r#type, ..Default::default() };
    shown(&request(module).with_feeds(vec![feed]))
}

#[test]
fn a_feed_settles_open_sizes() {
    assert_snapshot!(with_rows(6), @r#"
    ENTRY main.4 {
      parameter.1 = f32[6] parameter(0)
      reshape.2 = f32[3,2] reshape(parameter.1)
      ROOT tuple.3 = (f32[3,2]) tuple(reshape.2)
    }
    "#);
}

#[test]
fn a_failed_shape_assertion_gives_its_own_message() {
    assert_snapshot!(with_rows(7), @r#"
    error[invalid-node]: 7 rows leave 1
      --> node `main` (XlaCallModule)
      --> m.mlir:9:3
      9 |   stablehlo.custom_call @shape_assertion(%even, %n, %left)
        |   ^
      note: the op is `stablehlo.custom_call`
      note: of its inputs, `arg0:0` is f32[7]
      help: give shapes that the function was exported for, with `Program.feeds` or `Feed.example`
    "#);
}

#[test]
fn a_function_that_is_called_twice_holds_its_weights_once() {
    let module = "
func.func @main(%x: !t) -> !t {
  %once = call @scale(%x) : (!t) -> !t
  %twice = call @scale(%once) : (!t) -> !t
  return %twice : !t
}
func.func private @scale(%x: !t) -> !t {
  %w = stablehlo.constant dense<[1.0, 2.0, 3.0, 4.0]> : !t
  %y = stablehlo.multiply %x, %w : !t
  return %y : !t
}";
    assert_snapshot!(check(module), @r#"
    ENTRY main.6 {
      parameter.1 = f32[4] parameter(0)
      constant.2 = f32[4] constant({1.0,2.0,3.0,4.0})
      multiply.3 = f32[4] multiply(parameter.1, constant.2)
      multiply.4 = f32[4] multiply(multiply.3, constant.2)
      ROOT tuple.5 = (f32[4]) tuple(multiply.4)
    }
    "#);
}

#[test]
fn an_effect_in_a_branch_is_kept_although_nothing_uses_it() {
    let module = r#"
func.func @main(%x: !t, %p: tensor<i1>) -> !t {
  "stablehlo.if"(%p) ({
    stablehlo.custom_call @log(%x) {has_side_effect = true} : (!t) -> ()
    stablehlo.return
  }, {
    stablehlo.return
  }) : (tensor<i1>) -> ()
  return %x : !t
}"#;
    assert_snapshot!(check(module), @r#"
    branch.12 {
      parameter.4 = (token[], f32[4]) parameter(0)
      get-tuple-element.5 = token[] get-tuple-element(parameter.4), index=0
      get-tuple-element.6 = f32[4] get-tuple-element(parameter.4), index=1
      custom-call.7 = () custom-call(get-tuple-element.6), custom_call_target="log"
      tuple.8 = (token[], ()) tuple(get-tuple-element.5, custom-call.7)
      opt-barrier.9 = (token[], ()) opt-barrier(tuple.8)
      get-tuple-element.10 = token[] get-tuple-element(opt-barrier.9), index=0
      ROOT tuple.11 = (token[]) tuple(get-tuple-element.10)
    }
    branch.17 {
      parameter.14 = (token[]) parameter(0)
      get-tuple-element.15 = token[] get-tuple-element(parameter.14), index=0
      ROOT tuple.16 = (token[]) tuple(get-tuple-element.15)
    }
    ENTRY main.23 {
      parameter.1 = f32[4] parameter(0)
      parameter.2 = pred[] parameter(1)
      after-all.3 = token[] after-all()
      tuple.13 = (token[], f32[4]) tuple(after-all.3, parameter.1)
      tuple.18 = (token[]) tuple(after-all.3)
      conditional.19 = (token[]) conditional(parameter.2, tuple.13, tuple.18), branch_computations={branch.12,branch.17}
      get-tuple-element.20 = token[] get-tuple-element(conditional.19), index=0
      after-all.21 = token[] after-all(after-all.3, get-tuple-element.20)
      ROOT tuple.22 = (f32[4]) tuple(parameter.1)
    }
    "#);
}

#[test]
fn a_queue_is_listed_among_the_host_transfers() {
    let ops = r#"
%start = stablehlo.after_all : !stablehlo.token
%y, %next = "stablehlo.infeed"(%start) : (!stablehlo.token) -> (!t, !stablehlo.token)
%end = "stablehlo.outfeed"(%x, %next) : (!t, !stablehlo.token) -> !stablehlo.token"#;
    let cluster = tpubridge_driver::lower(&body(ops)).unwrap().clusters.remove(0);
    let transfers = cluster.host_transfers.iter();
    let transfers = transfers.map(|each| (&*each.kind, each.from_host.len(), each.to_host.len()));
    assert_eq!(transfers.collect::<Vec<_>>(), [("infeed", 1, 0), ("outfeed", 0, 1)]);
    assert!(tpubridge_driver::hlo_text(&cluster).unwrap().contains("outfeed("));
}

#[test]
fn a_custom_call_reaches_the_compiler_unchanged() {
    let module = r#"
func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %y = stablehlo.custom_call @mine(%x) {
    api_version = 4 : i32, backend_config = {uplo = 76 : ui8},
    operand_layouts = [dense<[0, 1]> : tensor<2xindex>], result_layouts = [dense<[0, 1]> : tensor<2xindex>],
    output_operand_aliases = [#stablehlo.output_operand_alias<output_tuple_indices = [], operand_index = 0, operand_tuple_indices = []>]
  } : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}"#;
    let hlo = tpubridge_driver::lower(&request(module)).unwrap().clusters.remove(0).hlo;
    let hlo: tpubridge_proto::xla::HloModuleProto = prost::Message::decode(hlo).unwrap();
    let call = &hlo.computations[0].instructions[1];
    assert_eq!((&*call.custom_call_target, call.custom_call_api_version), ("mine", 4));
    assert_eq!(call.backend_config, "{uplo = 76 : ui8}");
    for shape in [call.shape.as_ref().unwrap(), &call.operand_shapes_with_layout[0]] {
        assert_eq!(shape.layout.as_ref().unwrap().minor_to_major, [0, 1]);
    }
    assert_eq!(call.output_operand_aliasing.len(), 1);
}

#[test]
fn a_custom_call_of_another_platform_is_named() {
    let request = body("%y = stablehlo.custom_call @lapack_spotrf_ffi(%x) : (!t) -> !t");
    assert_snapshot!(shown(&request), @r#"
    error[target-mismatch]: the custom call `lapack_spotrf_ffi` exists only on the platform `cpu`, not on `tpu`
      --> node `main` (XlaCallModule)
      --> m.mlir:4:1
      4 | %y = stablehlo.custom_call @lapack_spotrf_ffi(%x) : (!t) -> !t
        | ^
      note: the op is `stablehlo.custom_call`
      help: export the function with `platforms=["tpu"]`, or with jax2tf's `native_serialization_platforms`
    "#);
}

#[test]
fn a_cpu_is_never_given_a_symbol_of_its_own_process_to_call() {
    let request = body("%y = stablehlo.custom_call @my_symbol(%x) : (!t) -> !t");
    assert!(shown(&request).contains(r#"custom_call_target="my_symbol""#));
    assert!(shown(&on("cpu", request)).contains("`my_symbol` is not one of XLA's own"));
}

#[test]
fn both_spellings_of_a_sharding_give_the_same_cluster() {
    let module = |mesh: &str, sharding: &str| {
        check(&format!(
            "module {{ {mesh}
             func.func @main(%x: !t {{{sharding}}}) -> !t {{
               %y = stablehlo.negate %x : !t
               return %y : !t
             }} }}"
        ))
    };
    let gspmd =
        module("", r#"mhlo.sharding = "{devices=[2,2]<=[2,2]T(1,0) last_tile_dim_replicate}""#);
    let shardy =
        module(r#"sdy.mesh @m = <["a"=2, "b"=2]>"#, r#"sdy.sharding = #sdy.sharding<@m, [{"b"}]>"#);
    assert_eq!(gspmd, shardy);
    assert!(
        gspmd.contains("parameter(0), sharding={devices=[2,2]0,2,1,3 last_tile_dim_replicate}"),
        "{gspmd}"
    );
}

#[test]
fn an_error_names_the_line_of_python() {
    let request =
        body(r#"%y = stablehlo.reverse %x, dims = [1] : !t loc("jit(f)/rev"("model.py":12:3))"#);
    assert_snapshot!(shown(&request), @r#"
    error[invalid-node]: [1] are not distinct axes of f32[4]
      --> node `main` (XlaCallModule)
      --> m.mlir:4:1
      4 | %y = stablehlo.reverse %x, dims = [1] : !t loc("jit(f)/rev"("model.py":12:3))
        | ^
      note: the op is `stablehlo.reverse`, from model.py:12
      note: of its inputs, `arg0:0` is f32[4]
      help: check the shapes given with `Program.feeds` or `Feed.example`, and the node's attributes
    "#);
}

#[test]
fn an_instruction_names_the_line_of_python() {
    let request = body(r#"%y = stablehlo.negate %x : !t loc("jit(f)/neg"("/src/model.py":12:3))"#);
    let lowered = tpubridge_driver::lower(&request).unwrap();
    let text = tpubridge_driver::hlo_text(&lowered.clusters[0]).unwrap();
    assert!(text.contains(r#"op_name="jit(f)/neg (model.py:12)""#), "{text}");
}

#[test]
fn broken_modules_are_refused() {
    let cases = [
        (
            "%y = stablehlo.real %x : (!t) -> tensor<5xf32>",
            "declared as `tensor<5xf32>`, but is f32[4]",
        ),
        (
            "%n = stablehlo.negate %x : !t\n%y = call @main(%n) : (!t) -> !t",
            "nest past the limit of 500 levels",
        ),
        (
            "%n = stablehlo.negate %x : !t\n%y = call @other(%n) : (!t) -> !t",
            "no function `@other`",
        ),
        (
            "%one = stablehlo.constant dense<1.0> : !f\n%y = stablehlo.add %x, %one : (!t, !f) -> !t",
            "f32[4] and f32[] differ in shape",
        ),
        (
            r#"%y = "stablehlo.collective_permute"(%x) {source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>} : (!t) -> !t"#,
            "among 1 devices",
        ),
        (
            r#"%y = stablehlo.exponential %x {result_accuracy = #stablehlo.result_accuracy<mode = #stablehlo.result_accuracy_mode<HIGHEST>>} : !t"#,
            "`result_accuracy` is not supported",
        ),
    ];
    for (ops, words) in cases {
        let message = shown(&body(ops));
        assert!(message.contains(words) && message.contains("m.mlir:"), "{ops}\n{message}");
    }
}
