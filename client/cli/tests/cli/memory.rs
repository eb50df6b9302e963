//! `report` and `fit`, with the real TPU compiler.

use serde_json::{Value, json};

use crate::support::{Scratch, assert_holds, one_op_graph};

#[test]
fn the_report_accounts_for_memory_padding_and_work() {
    let scratch = Scratch::new();
    scratch.write("g.pbtxt", one_op_graph("dense/z", "MatMul", &["x", "w"]));
    let model =
        "g.pbtxt --fetch dense/z --feed x=f32[100,1000] --feed w=f32[1000,512] --target v5e-1";
    scratch.ok(&format!("compile {model} -o out"));
    let reported = scratch.json("report out");
    assert_eq!(scratch.json(&format!("report {model}")), reported);

    let cluster = &reported["reports"][0]["clusters"][0];
    let kinds = cluster["memory"].as_array().unwrap().iter();
    assert_eq!(
        cluster["peak_bytes"],
        kinds.map(|kind| kind["bytes"].as_i64().unwrap()).sum::<i64>()
    );
    assert_eq!(cluster["layers"], json!([{"name": "dense", "flops": 2e5 * 512.0, "share": 1.0}]));
    let buffers = cluster["largest_buffers"].as_array().unwrap();
    assert_eq!(
        json!(buffers.iter().map(|each| &each["node"]).collect::<Vec<_>>()),
        json!(["w", "x", "dense/z"])
    );
    assert_eq!(buffers[1]["padding_bytes"], (104 * 1024 - 100 * 1000) * 4);

    for shown in [scratch.ok("report out"), scratch.read("report.html")] {
        assert_holds(&shown, &["dense/z", "102.4 Mflop", "estimate", "of 15.7 GiB"]);
    }
}

#[test]
fn an_updated_variable_is_one_buffer() {
    let report = Scratch::new().json("report @train_step.pb --fetch loss --target v5e-4");
    let buffers = report["reports"][0]["clusters"][0]["largest_buffers"].as_array().unwrap();
    let is_kernel = |buffer: &&Value| buffer["layout"].as_str().unwrap().starts_with("f32[16,32]");
    let nodes: Vec<_> = buffers.iter().filter(is_kernel).map(|buffer| &buffer["node"]).collect();
    assert_eq!(nodes, ["hidden_kernel"]);
}

#[test]
fn names_stay_text_in_the_page() {
    let scratch = Scratch::new();
    let mut manifest = scratch.json("compile @train_step.pb --fetch loss --target cpu -o out");
    let markup = Value::from("</title><script>alert(1)</script>");
    manifest["model"] = markup.clone();
    manifest["clusters"][0]["name"] = markup.clone();
    for arg in manifest["clusters"][0]["args"].as_array_mut().unwrap() {
        arg["name"] = markup.clone();
    }
    scratch.write("out/manifest.json", manifest.to_string());
    scratch.ok("report out -o page.html");
    let page = scratch.read("page.html");
    assert!(!page.contains("<script") && page.contains("&lt;script&gt;alert(1)"));
}

#[test]
fn fit_finds_the_batch_at_which_the_compiler_starts_to_refuse() {
    let scratch = Scratch::new();
    scratch.write("g.pbtxt", one_op_graph("y", "Neg", &["x"]));
    // An input and an output of 64 MiB for each example, in 15.75 GiB.
    let model =
        |batch: i64| format!("g.pbtxt --fetch y --feed x=f32[{batch},4096,4096] --target v5e-1");
    let fit = &scratch.json(&format!("fit {}", model(2)))["targets"][0];
    assert_eq!((&fit["batch"], &fit["refused_batch"]), (&json!(125), &json!(126)));
    assert!(fit["compiles"].as_i64().unwrap() <= 4, "{fit}");
    scratch.refused(
        &format!("compile {} -o out", model(200)),
        &["out-of-memory", "9.2 GiB more", "`x`"],
    );
    scratch.refused("fit g.pbtxt --fetch y --target cpu", &["TPU target"]);
}
