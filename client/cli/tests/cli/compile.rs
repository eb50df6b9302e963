//! `compile`, `lower`, `check` and `targets`.

use serde_json::json;

use crate::support::{Scratch, assert_holds, one_op_graph};

const TRAIN_STEP: &str = "@train_step.pb --fetch loss";

#[test]
fn the_example_compiles_with_no_server() {
    let scratch = Scratch::new();
    let (table, progress) = scratch.expect(0, &format!("compile {TRAIN_STEP} --target cpu -o out"));
    assert_holds(&table, &["4 replicas", "hidden_kernel", "peak memory", "flop"]);
    assert_holds(&progress, &["Compiling `cluster` for cpu"]);
    assert_eq!(scratch.list("tmp"), [""; 0], "files are left behind");

    let manifest = scratch.manifest("out");
    assert_eq!((&manifest["format"], &manifest["target"]), (&json!(1), &json!("cpu")));
    let cluster = &manifest["clusters"][0];
    assert_eq!((&cluster["num_replicas"], &cluster["cache"]), (&json!(4), &json!("miss")));
    assert_eq!(cluster["compiler"]["version"], "0.0.1");
    let args = cluster["args"].as_array().unwrap();
    let bias = args.iter().find(|arg| arg["name"] == "hidden_bias").unwrap();
    for (key, value) in
        [("kind", json!("VARIABLE")), ("dtype", json!("DT_FLOAT")), ("updated", json!(true))]
    {
        assert_eq!(bias[key], value);
    }
    assert_eq!(bias.get("tiles"), Some(&json!(null)));
    assert_holds(bias["layout"].as_str().unwrap(), &["f32[32]{0}"]);
    assert!(scratch.path("out/cluster.pjrt").metadata().unwrap().len() > 1000);

    let again = scratch.json(&format!("compile {TRAIN_STEP} --target cpu -o out"));
    assert_eq!(again, scratch.manifest("out"));
    assert_eq!(again["clusters"][0]["cache"], "hit");
    assert_eq!(again["clusters"][0]["executable_sha256"], cluster["executable_sha256"]);
}

#[test]
fn targets_and_buckets_make_a_bundle_each() {
    let scratch = Scratch::new();
    scratch.write("g.pbtxt", one_op_graph("z", "AddV2", &["x", "y"]));
    let index = scratch.json(
        "compile g.pbtxt --fetch z --target cpu,v5e:1x1 --stand-in -o out \
         --bucket x=f32[2,3],y=f32[3] --bucket x=f32[8,5],y=f32[]",
    );
    let entries = index["bundles"].as_array().unwrap().iter();
    let found: Vec<_> = entries
        .map(|entry| scratch.manifest(&format!("out/{}", entry["folder"].as_str().unwrap())))
        .map(|manifest| json!([manifest["target"], manifest["clusters"][0]["results"][0]["shape"]]))
        .collect();
    let wanted =
        json!([["cpu", [2, 3]], ["cpu", [8, 5]], ["v5e:1x1", [2, 3]], ["v5e:1x1", [8, 5]]]);
    assert_eq!(json!(found), wanted);
}

#[test]
fn lowering_is_deterministic_and_needs_no_plugin() {
    let scratch = Scratch::new();
    for out in ["a", "b"] {
        let mut command = scratch.command(&format!("lower {TRAIN_STEP} --no-cache -o {out}"));
        assert!(
            command.env("XDG_CACHE_HOME", scratch.path("tmp")).output().unwrap().status.success()
        );
    }
    assert_eq!(scratch.manifest("a")["clusters"], scratch.manifest("b")["clusters"]);
    assert_eq!(scratch.list("tmp"), [""; 0]);
}

#[test]
fn bad_input_is_refused_with_its_name() {
    let scratch = Scratch::new();
    let whole = std::fs::read(scratch.path("@train_step.pb")).unwrap();
    scratch.write("half.pb", &whole[..whole.len() / 2]);
    scratch.write("odd.pbtxt", one_op_graph("z", "FancyTanh", &["x"]));
    scratch.refused("compile half.pb --fetch loss -o out", &["half.pb"]);
    scratch.refused("compile @train_step.pb --fetch lsos -o out", &["lsos", "loss"]);
    scratch.refused("compile odd.pbtxt --fetch z --feed x=f32[2] -o out", &["`z`", "FancyTanh"]);
    scratch.refused(&format!("compile {TRAIN_STEP} --target v99z:1x1 -o out"), &["v99z"]);
    scratch.refused(&format!("check {TRAIN_STEP} --target v5e-1"), &["replica", "v5e:1x1"]);
    assert!(!scratch.path("out").exists());

    assert_holds(&scratch.expect(2, "compile half.pb --feed x=f32[2,four] -o out").1, &["four"]);
    let (printed, _) = scratch.expect(1, "check @train_step.pb --fetch lsos --json");
    let printed: serde_json::Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(printed["diagnostics"][0]["code"], "unknown-name");
}

#[test]
fn listings_name_what_users_look_for() {
    let scratch = Scratch::new();
    assert_holds(&scratch.ok(&format!("check {TRAIN_STEP} --target v6e-4")), &["No problems"]);
    assert_holds(&scratch.ok("targets"), &["v5e:2x4", "v5litepod-8", "tpu7x-8", "untried"]);
    assert_holds(&scratch.ok("completions bash"), &["--opt-level"]);
}

#[test]
fn the_page_of_ops_is_current() {
    let scratch = Scratch::new();
    let current = scratch.ok("ops --markdown") == scratch.read("@../docs/ops.md");
    assert!(current, "run `tpubridge ops --markdown > docs/ops.md`");
}
