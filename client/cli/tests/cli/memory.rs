//! `report` and `fit`, and what `check` says of memory.

use serde_json::{Value, json};

use crate::support::{Scratch, assert_holds, exited, node, one_op_graph};

#[test]
fn the_report_accounts_for_memory_and_work() {
    let scratch = Scratch::new();
    scratch.write("g.pbtxt", one_op_graph("dense/z", "MatMul", &["x", "w"]));
    let model = "g.pbtxt --fetch dense/z --feed x=f32[100,1000] --feed w=f32[1000,512] --stand-in";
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
    assert_eq!(buffers[1]["bytes"], 100 * 1000 * 4);

    for shown in [scratch.ok("report out"), scratch.read("report.html")] {
        assert_holds(&shown, &["dense/z", "102.4 Mflop", "Largest arguments", "of 15.8 GiB"]);
    }
}

#[test]
fn an_updated_variable_is_one_buffer() {
    let report = Scratch::new().json("report @train_step.pb --fetch loss --target cpu");
    let buffers = report["reports"][0]["clusters"][0]["largest_buffers"].as_array().unwrap();
    let is_kernel = |buffer: &&Value| buffer["layout"].as_str().unwrap().starts_with("f32[16,32]");
    let nodes: Vec<_> = buffers.iter().filter(is_kernel).map(|buffer| &buffer["node"]).collect();
    // The other two are its gradient, before and after the replicas have summed it.
    assert_eq!(nodes, ["hidden_kernel", "gradients/matmul_grad/MatMul_1", "CrossReplicaSum"]);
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
        |batch: i64| format!("g.pbtxt --fetch y --feed x=f32[{batch},4096,4096] --stand-in");
    let fit = &scratch.json(&format!("fit {}", model(2)))["targets"][0];
    assert_eq!((&fit["batch"], &fit["refused_batch"]), (&json!(125), &json!(126)));
    assert!(fit["compiles"].as_i64().unwrap() <= 4, "{fit}");
    scratch.refused(
        &format!("compile {} -o out", model(127)),
        &["out-of-memory", "needs 15.9 GiB", "more than the 15.8 GiB", "`x`", "`y`"],
    );
    scratch.refused("fit g.pbtxt --fetch y --target cpu", &["TPU target"]);
}

#[test]
fn arguments_and_results_beyond_the_hbm_are_refused_with_no_plugin() {
    let scratch = Scratch::new();
    scratch.write("g.pbtxt", one_op_graph("y", "Neg", &["x"]));
    // An input and an output of 64 MiB for each example.
    let model = |batch: i64| format!("g.pbtxt --fetch y --feed x=f32[{batch},4096,4096]");
    assert_holds(&scratch.ok(&format!("check {} --target v5e-1", model(128))), &["No problems"]);
    let words = ["out-of-memory", "need 25.0 GiB", "9.0 GiB more", "argument `x`", "result `y:0`"];
    for command in ["check", "compile -o out"] {
        scratch.refused(&format!("{command} {} --target v5e-1", model(200)), &words);
    }
    scratch.ok(&format!("check {} --target v6e-1,cpu", model(200)));
}

#[test]
fn a_sharded_tensor_counts_with_its_share() {
    let scratch = Scratch::new();
    scratch.write("g.pbtxt", one_op_graph("y", "Neg", &["x"]));
    let line = "check g.pbtxt --fetch y --metadata m.pbtxt --target v5e-4";
    let with = |sharding: &str| {
        let shape = "shape { dim { size: 51200 } dim { size: 65536 } }";
        let arg = format!("name: 'x' kind: PARAMETER dtype: DT_FLOAT {shape}");
        let metadata = format!(
            "num_cores_per_replica: 2 use_spmd_for_xla_partitioning: true
             args {{ {arg} sharding {{ {sharding} }} }} retvals {{ sharding {{ {sharding} }} }}"
        );
        scratch.write("m.pbtxt", metadata);
    };
    with("type: REPLICATED");
    scratch.refused(line, &["need 25.0 GiB"]);
    with("type: OTHER tile_assignment_dimensions: [2, 1] tile_assignment_devices: [0, 1]");
    assert_holds(&scratch.ok(line), &["No problems"]);
}

/// `z = (x w) v`, whose middle is 64 GiB although all else is small.
const OUTER_PRODUCT: &str = "g.pbtxt --fetch head/z --feed x=f32[131072,8] --feed w=f32[8,131072] \
                             --feed v=f32[131072,1]";

fn with_outer_product() -> Scratch {
    let scratch = Scratch::new();
    let v = node("v", "Placeholder", &[], &[("dtype", "DT_FLOAT")]);
    let z = node("head/z", "MatMul", &["body/outer", "v"], &[("T", "DT_FLOAT")]);
    scratch.write("g.pbtxt", one_op_graph("body/outer", "MatMul", &["x", "w"]) + &v + &z);
    scratch
}

#[test]
fn an_intermediate_beyond_the_hbm_is_a_warning() {
    let scratch = with_outer_product();
    let line = format!("check {OUTER_PRODUCT} --target v5e-1,v5p-8");
    let (verdict, said) = scratch.expect(0, &line);
    assert_holds(&verdict, &["1 warning"]);
    assert_holds(&said, &["warning[out-of-memory]", "v5e:1x1", "64.0 GiB", "`body/outer`", "fuse"]);
    assert_eq!(scratch.json(&line)["warnings"][0]["node"]["name"], "body/outer");
}

#[test]
fn a_report_with_no_compile_gives_estimates_and_fetches_nothing() {
    let scratch = with_outer_product();
    let report = |line: &str| {
        let mut command = scratch.command(&format!("report {line} --target v6e-1"));
        exited(0, command.env("XDG_CACHE_HOME", scratch.path("tmp")).output().unwrap()).0
    };
    let json = report(&format!("{OUTER_PRODUCT} --no-compile --json"));
    scratch.ok(&format!("lower {OUTER_PRODUCT} -o out"));
    assert_eq!(report("out --json"), json);
    assert_eq!(scratch.list("tmp"), [""; 0]);

    let reported = &serde_json::from_str::<Value>(&json).unwrap()["reports"][0];
    assert_eq!([&reported["estimated"], &reported["figures_are_final"]], [true, false]);
    let cluster = &reported["clusters"][0];
    assert_eq!(cluster["peak_bytes"], 131072 * 4 * (8 + 8 + 1 + 1));
    assert_eq!(cluster["capacity_bytes"], 32i64 << 30);
    assert_eq!(
        cluster["largest_arguments"][2],
        json!({"name": "v", "type": "f32[131072,1]", "bytes": 524288})
    );
    let (largest, layer) = (&cluster["largest_buffers"][0], &cluster["layers"][0]);
    assert_eq!((&largest["node"], &largest["bytes"]), (&json!("body/outer"), &json!(64i64 << 30)));
    assert_eq!((&layer["name"], &layer["flops"]), (&json!("body"), &json!(2f64.powi(38))));
    for shown in [report("out"), scratch.read("report.html")] {
        assert_holds(&shown, &["estimates from before compilation", "not compiled", "body/outer"]);
    }
    scratch.refused("report out --opt-level 0", &["nothing is compiled"]);
}
