//! `export`: what enters the module, what it holds, and what is refused.

use serde_json::{Value, json};

use crate::support::{Scratch, assert_holds, node};

const EXPORT: &str = "export --format stablehlo";
const INT: &[(&str, &str)] = &[("T", "DT_INT32")];

fn input(name: &str) -> String {
    node(name, "Placeholder", &[], &[("dtype", "DT_INT32")])
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|each| each["name"].as_str().unwrap()).collect()
}

#[test]
fn a_saved_model_holds_its_checkpoint_and_gives_the_same_bytes_each_time() {
    let scratch = Scratch::new();
    for (file, version) in [("m.mlir", Value::Null), ("m.bin", json!("0.9.0"))] {
        let export = || {
            let written = scratch.json(&format!("{EXPORT} @classifier -o {file}"));
            (written, std::fs::read(scratch.path(file)).unwrap())
        };
        let (written, content) = export();
        assert_eq!(names(&written["inputs"]), ["features"]);
        assert_eq!(names(&written["outputs"]), ["label", "probabilities"]);
        assert_eq!(written["stablehlo_version"], version);
        assert_eq!(export().1, content);
    }
    assert_holds(&scratch.read("m.mlir"), &[r#"{tpubridge.name = "features"}"#, r#"loc("Relu")"#]);
}

#[test]
fn a_written_variable_is_an_input_and_an_output_and_replicas_are_kept() {
    let scratch = Scratch::new();
    let written = scratch.json(&format!("{EXPORT} @train_step.pb --fetch loss -o m.mlir"));
    let variables = ["hidden_kernel", "hidden_bias", "output_kernel"];
    assert_eq!(names(&written["outputs"])[1..], variables);
    assert!(variables.iter().all(|name| names(&written["inputs"]).contains(name)));
    assert_holds(&scratch.read("m.mlir"), &["mhlo.num_replicas = 4", "stablehlo.all_reduce"]);
}

#[test]
fn only_an_input_that_is_needed_at_compile_time_is_built_in() {
    let scratch = Scratch::new();
    scratch.write(
        "g.pbtxt",
        input("x") + &input("shape") + &node("y", "Reshape", &["x", "shape"], INT),
    );
    scratch.save_npz("in.npz", &[("x", &[1, 2, 3, 4]), ("shape", &[2, 2])]);
    let export = format!("{EXPORT} g.pbtxt --fetch y --inputs in.npz -o m.mlir");
    let written = scratch.json(&export);
    assert_eq!((names(&written["inputs"]), &written["built_in"]), (vec!["x"], &json!(["shape"])));
    assert_holds(&scratch.ok(&export), &["`shape` is built in", "s32[2,2]"]);
}

#[test]
fn a_refusal_leaves_the_old_file() {
    let scratch = Scratch::new();
    let text = node("text", "AsString", &["x"], INT);
    let number = node("number", "StringToNumber", &["text"], &[]);
    scratch.write("g.pbtxt", input("x") + &text + &number + &node("places", "Where", &["x"], INT));
    scratch.write("m.mlir", "old");
    let export = format!("{EXPORT} g.pbtxt --feed x=s32[4] -o m.mlir --fetch");
    scratch.refused(&format!("{export} number"), &["only a host can run `StringToNumber`"]);
    scratch.refused(&format!("{export} places"), &["`places:0`", "only at run time", "pad it"]);
    scratch.refused(&format!("{export} x --stablehlo-version 1.0.0"), &["text has no versions"]);
    assert_eq!(scratch.read("m.mlir"), "old");
}
