//! `inspect`, `--define`, and what is said about faulty models.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Scratch, assert_holds, exited, node};

const FLOAT: &[(&str, &str)] = &[("T", "DT_FLOAT")];

fn placeholder(name: &str, dtype: &str) -> String {
    node(name, "Placeholder", &[], &[("dtype", dtype)])
}

#[test]
fn inspect_describes_graphs_saved_models_and_bundles() {
    let scratch = Scratch::new();
    let words = ["--feed", "f32[32,16]", "loss:0", "3 variables", "4 replicas of 1 core", "MatMul"];
    assert_holds(&scratch.ok("inspect @train_step.pb"), &words);

    let saved = scratch.json("inspect @classifier");
    assert_eq!(saved["signatures"][0]["key"], "serving_default");
    assert_eq!(saved["signatures"][0]["outputs"][1]["name"], "probabilities");
    assert_eq!(saved["ops"]["Softmax"], 1);
    assert_eq!(saved["ops"]["RestoreV2"], Value::Null);

    scratch.ok("lower @train_step.pb --fetch loss -o out");
    assert_holds(
        &scratch.ok("inspect out"),
        &["not compiled", "hidden_kernel", "updated variable"],
    );
    assert_holds(&scratch.ok("inspect out --hlo"), &["HloModule cluster", "all-reduce(", "ROOT"]);
    assert_eq!(scratch.json("inspect out")["bundles"], json!([scratch.manifest("out")]));
}

#[test]
fn a_chain_of_100_000_nodes_is_lowered_to_the_same_bytes_each_time() {
    let scratch = Scratch::new();
    let link = |n: usize| node(&format!("n{n}"), "Neg", &[&format!("n{}", n - 1)], FLOAT);
    scratch.write(
        "chain.pbtxt",
        placeholder("n0", "DT_FLOAT") + &(1..=100_000).map(link).collect::<String>(),
    );
    let digests = ["first", "second"].map(|out| {
        scratch.ok(&format!("lower chain.pbtxt --feed n0=f32[3] --fetch n100000 -o {out}"));
        scratch.manifest(out)["clusters"][0]["hlo_sha256"].clone()
    });
    assert!(digests[0].is_string() && digests[0] == digests[1]);
}

#[test]
fn a_definition_gives_a_custom_op_its_meaning() {
    let scratch = Scratch::new();
    scratch.refused("lower @define/model.pbtxt --fetch y -o out", &["`Mish`", "--define"]);
    scratch.ok("lower @define/model.pbtxt --fetch y --define @define/ops.mlir -o out");
    assert_eq!(scratch.manifest("out")["clusters"][0]["results"][0]["shape"], json!([8, 128]));
}

#[test]
fn one_check_finds_five_unrelated_faults() {
    let scratch = Scratch::new();
    let graph = [
        placeholder("x", "DT_FLOAT"),
        placeholder("open", "DT_FLOAT"),
        placeholder("sizes", "DT_INT32"),
        node("custom", "Mish", &["x"], FLOAT),
        node("custom_again", "Mish", &["x"], FLOAT),
        node("dangling", "Neg", &["gone"], FLOAT),
        node("product", "MatMul", &["x", "x"], FLOAT),
        node("regroup", "Reshape", &["x", "sizes"], FLOAT),
        node("all", "AddV2", &["dangling", "product"], FLOAT),
    ];
    scratch.write("g.pbtxt", graph.concat());
    let fetches = "--fetch all,custom,custom_again,regroup,open";
    let line = format!("check g.pbtxt {fetches} --feed x=f32[2,3] --feed sizes=s32[2] --json");
    let (json, text) = scratch.expect(1, &line);
    let json: Value = serde_json::from_str(&json).unwrap();
    let describe = |each: &Value| {
        format!("{} {} {}", each["code"], each["node"]["name"], each["file"]["line"])
    };
    let mut found: Vec<String> =
        json["diagnostics"].as_array().unwrap().iter().map(describe).collect();
    found.sort();
    let expected = [
        r#""invalid-graph" "dangling" 6"#,
        r#""invalid-node" "product" 7"#,
        r#""not-constant" "regroup" 8"#,
        r#""unknown-shape" "open" 2"#,
        r#""unsupported-op" "custom" 4"#,
    ];
    assert_eq!(found, expected, "{text}");
    assert_holds(&text, &["2 nodes have this op: `custom`, `custom_again`", "5 problems found."]);
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let scratch = Scratch::new();
    scratch.write(
        "g.pbtxt",
        r"node { name: 'y' op: 'Bad\033[2J\nop' } node { name: '\033]0;' op: 'A' }",
    );
    let texts =
        [scratch.expect(1, "lower g.pbtxt --fetch y -o out").1, scratch.ok("inspect g.pbtxt")];
    for text in texts {
        assert_holds(&text, &[r"Bad\u{1b}[2J\nop"]);
        assert!(!text.contains('\x1b'));
    }
}

#[test]
fn hostile_models_are_refused_within_4_gb() {
    let level = |n: usize| {
        let call = |operand| format!("call @f{}({operand}) : (!t) -> !t", n + 1);
        format!(
            "func.func @f{n}(%x: !t) -> !t {{ %a = {} %b = {} return %b : !t }}\n",
            call("%x"),
            call("%a")
        )
    };
    let last = "func.func @f40(%x: !t) -> !t { return %x : !t }";
    let doubling = format!("!t = tensor<f32> {}{last}", (0..40).map(level).collect::<String>());
    let huge = "node { name: 'c' op: 'Const' attr { key: 'dtype' value { type: DT_FLOAT } }
        attr { key: 'value' value { tensor { dtype: DT_FLOAT float_val: [1, 2]
        tensor_shape { dim { size: 100000000000 } } } } } }";
    let nested = "node { unheard_of { ".repeat(100_000);
    let scratch = Scratch::new();
    for (model, flag) in
        [(doubling, "--signature=f0"), (huge.to_owned(), "--fetch=c"), (nested, "--fetch=c")]
    {
        scratch.write("model", model);
        let mut command = Command::new("sh");
        command.args([
            "-c",
            "ulimit -v 4000000 && exec \"$@\"",
            "sh",
            env!("CARGO_BIN_EXE_tpubridge"),
        ]);
        command.args(["check", "--no-cache", flag]).arg(scratch.path("model"));
        command.env_remove("TPUBRIDGE_SERVER").env("TPUBRIDGE_CACHE", scratch.path("cache"));
        assert_holds(&exited(1, command.output().unwrap()).1, &["error[limit-exceeded]"]);
    }
}
