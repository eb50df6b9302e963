//! What only the real TPU compiler can show.

use serde_json::{Value, json};

use crate::{
    support::{Scratch, assert_holds, one_op_graph},
    tpu::with_many_arguments,
};

#[test]
#[ignore = "needs libtpu: run .ci/libtpu"]
fn the_example_compiles_quietly() {
    let scratch = Scratch::new();
    let (table, progress) =
        scratch.expect(0, "compile @train_step.pb --fetch loss --target v5e-4 -o out");
    assert_holds(&table, &["4 replicas", "peak HBM", "of 15.7 GiB", "flop"]);
    assert!(!progress.contains("[libtpu]"), "{progress}");
    assert_eq!(scratch.list("tmp"), [""; 0], "libtpu's logs are left behind");
    let cluster = &scratch.manifest("out")["clusters"][0];
    assert_eq!(cluster["compiler"]["version"], "0.0.55");
    assert_holds(cluster["args"][0]["layout"].as_str().unwrap(), &[":T("]);
}

#[test]
#[ignore = "needs libtpu: run .ci/libtpu"]
fn another_build_of_libtpu_can_be_chosen() {
    let scratch = Scratch::new();
    let compiler = |flags: &str| {
        let manifest = scratch.json(&format!("compile @classifier --target v5e-1 -o out {flags}"));
        manifest["clusters"][0]["compiler"].clone()
    };
    let (default, older) = (compiler(""), compiler("--libtpu 0.0.42.1"));
    assert_eq!(older["version"], "0.0.42.1");
    assert_ne!(older["build"], default["build"]);
}

#[test]
#[ignore = "needs libtpu: run .ci/libtpu"]
fn precision_and_optimization_level_reach_the_compiler() {
    let scratch = Scratch::new();
    scratch.write("g.pbtxt", one_op_graph("z", "MatMul", &["x", "y"]));
    let line = "compile g.pbtxt --fetch z --feed x=f32[256,256] --feed y=f32[256,256] -o out";
    let code_bytes = |flags: &str| {
        scratch.json(&format!("{line} {flags}"))["clusters"][0]["memory"]["code_bytes"].as_i64()
    };
    let default = code_bytes("");
    assert!(code_bytes("--precision highest") > default, "six passes take more code than one");
    assert_ne!(code_bytes("--opt-level 0"), default);
    assert_holds(&scratch.ok(&format!("{line} --opt-level 0")), &["not the final figures"]);
}

#[test]
#[ignore = "needs libtpu: run .ci/libtpu"]
fn the_report_has_padding_and_a_time() {
    let scratch = Scratch::new();
    scratch.write("g.pbtxt", one_op_graph("z", "MatMul", &["x", "w"]));
    let line = "report g.pbtxt --fetch z --feed x=f32[100,1000] --feed w=f32[1000,512]";
    let buffers = &scratch.json(line)["reports"][0]["clusters"][0]["largest_buffers"];
    assert_eq!(buffers[1]["padding_bytes"], (104 * 1024 - 100 * 1000) * 4);
    assert_holds(&scratch.ok(line), &["102.4 Mflop", "time estimate", "of 15.7 GiB"]);
}

#[test]
#[ignore = "needs libtpu: run .ci/libtpu"]
fn fit_finds_the_batch_at_which_the_compiler_starts_to_refuse() {
    let scratch = Scratch::new();
    scratch.write("g.pbtxt", one_op_graph("y", "Neg", &["x"]));
    let found = scratch.json("fit g.pbtxt --fetch y --feed x=f32[2,4096,4096] --target v5e-1");
    let fit = &found["targets"][0];
    assert_eq!((&fit["batch"], &fit["refused_batch"]), (&json!(125), &json!(126)));
    assert!(fit["compiles"].as_i64().unwrap() <= 4, "{fit}");
}

#[test]
#[ignore = "needs libtpu: run .ci/libtpu"]
fn a_tuple_of_arguments_compiles() {
    let manifest = with_many_arguments().json("compile g.pbtxt --fetch y --inputs in.npz -o out");
    assert_eq!(manifest["clusters"][0]["parameter_is_tupled_arguments"], true);
}

#[test]
#[ignore = "needs libtpu: run .ci/libtpu"]
fn an_updated_variable_is_one_buffer() {
    let report = Scratch::new().json("report @train_step.pb --fetch loss --target v5e-4");
    let buffers = report["reports"][0]["clusters"][0]["largest_buffers"].as_array().unwrap();
    let is_kernel = |buffer: &&Value| buffer["layout"].as_str().unwrap().starts_with("f32[16,32]");
    let nodes: Vec<_> = buffers.iter().filter(is_kernel).map(|buffer| &buffer["node"]).collect();
    assert_eq!(nodes, ["hidden_kernel"]);
}
