//! The flags that change a model before it is compiled: `--bfloat16` and `--lift-constants`.

use serde_json::{Value, json};

use crate::support::{Scratch, node};

const FLOAT: (&str, &str) = ("T", "DT_FLOAT");

/// `values` are the last fields of a `TensorProto`.
fn constant(name: &str, dtype: &str, dims: &[usize], values: &str) -> String {
    let dims: String = dims.iter().map(|size| format!("dim {{ size: {size} }} ")).collect();
    let tensor = format!("tensor {{ dtype: {dtype} tensor_shape {{ {dims}}} {values} }}");
    format!(
        "node {{ name: {name:?} op: 'Const' attr {{ key: 'dtype' value {{ type: {dtype} }} }} \
         attr {{ key: 'value' value {{ {tensor} }} }} }}\n"
    )
}

fn floats(name: &str, dims: &[usize], values: &[f64]) -> String {
    constant(name, "DT_FLOAT", dims, &format!("float_val: {values:?}"))
}

/// `y = float(x) * w + b`, for a vector `x` of two `int32`.
fn frozen(w: [f64; 2], b: f64) -> String {
    node("x", "Placeholder", &[], &[("dtype", "DT_INT32")])
        + &floats("w", &[2], &w)
        + &floats("b", &[1], &[b])
        + &floats("unused", &[2], &w)
        + &node("cast", "Cast", &["x"], &[("SrcT", "DT_INT32"), ("DstT", "DT_FLOAT")])
        + &node("scaled", "Mul", &["cast", "w"], &[FLOAT])
        + &node("y", "AddV2", &["scaled", "b"], &[FLOAT])
}

fn argument_names(manifest: &Value) -> Vec<&str> {
    let args = manifest["clusters"][0]["args"].as_array().unwrap();
    let mut names: Vec<&str> = args.iter().map(|arg| arg["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    names
}

#[test]
fn bfloat16_rounds_products_and_leaves_sums_alone() {
    // bfloat16 has 8 significant bits, so 257 becomes 256.
    let graph = floats("a", &[1, 2], &[257.0, 0.0])
        + &floats("b", &[2, 1], &[1.0, 1.0])
        + &constant("axis", "DT_INT32", &[], "int_val: 1")
        + &node("product", "MatMul", &["a", "b"], &[FLOAT])
        + &node("sum", "Sum", &["a", "axis"], &[FLOAT]);
    let scratch = Scratch::new();
    scratch.write("g.pbtxt", graph);
    let result = scratch.json("run g.pbtxt --fetch product,sum --bfloat16 --outputs o.npz");
    let saved = scratch.load_npz("o.npz");
    assert_eq!((saved["product:0"].1[0], saved["sum:0"].1[0]), (256.0, 257.0));
    let [product, sum] = [0, 1].map(|at| &result["outputs"][at]);
    assert_eq!(product["dtype"], "DT_FLOAT");
    assert_eq!(product["bfloat16_error"]["absolute"], 1.0);
    assert_eq!((1.0 / product["bfloat16_error"]["relative"].as_f64().unwrap()).round(), 257.0);
    assert_eq!(sum["bfloat16_error"], json!({"absolute": 0.0, "relative": 0.0}));
}

#[test]
fn bfloat16_reaches_into_functions_and_is_recorded() {
    let scratch = Scratch::new();
    let inputs = "--inputs @classifier.inputs.npz --outputs o.npz";
    let result = scratch.json(&format!("run @classifier --bfloat16 {inputs}"));
    let error = |name: &str| {
        let outputs = result["outputs"].as_array().unwrap();
        outputs.iter().find(|output| output["name"] == name).unwrap()["bfloat16_error"].clone()
    };
    let relative = error("probabilities")["relative"].as_f64().unwrap();
    assert!(relative > 1e-5 && relative < 0.05, "{relative}");
    assert_eq!(error("label")["changed"], 0);

    let [plain, narrow] =
        ["", "--bfloat16"].map(|flag| scratch.json(&format!("lower @classifier -o out {flag}")));
    assert_eq!([&plain["request"]["bfloat16"], &narrow["request"]["bfloat16"]], [false, true]);
    for key in ["args", "results"] {
        assert_eq!(plain["clusters"][0][key], narrow["clusters"][0][key]);
    }
}

#[test]
fn bfloat16_refuses_a_training_step() {
    let line = "lower @train_step.pb --fetch loss --bfloat16 -o out";
    Scratch::new().refused(line, &["writes a variable", "mixed_bfloat16"]);
}

#[test]
fn a_retrained_model_with_lifted_constants_hits_the_cache_and_runs_with_its_own() {
    let scratch = Scratch::new();
    scratch.save_npz("x.npz", &[("x", &[1, 2])]);
    let compile = "compile g.pbtxt --fetch y --inputs x.npz --lift-constants --target cpu -o out";
    for (w, b, cache, y) in
        [([3.0, 4.0], 0.5, "miss", [3.5, 8.5]), ([5.0, 6.0], 1.0, "hit", [6.0, 13.0])]
    {
        scratch.write("g.pbtxt", frozen(w, b));
        let manifest = scratch.json(compile);
        assert_eq!(manifest["clusters"][0]["cache"], cache);
        assert_eq!(argument_names(&manifest), ["b", "w", "x"]);
        assert_eq!(scratch.load_npz("out/constants.npz").keys().collect::<Vec<_>>(), ["b", "w"]);
        for source in ["out", "g.pbtxt --fetch y --lift-constants"] {
            scratch.ok(&format!("run {source} --inputs x.npz --outputs o.npz"));
            assert_eq!(scratch.load_npz("o.npz")["y:0"].1, y);
        }
    }

    scratch.write("out/constants.npz", "cut short");
    scratch.refused("run out --inputs x.npz --outputs o.npz", &["constants.npz", "checksum"]);
    scratch.ok("lower g.pbtxt --fetch y --inputs x.npz -o out");
    assert!(!scratch.path("out/constants.npz").exists());
}

#[test]
fn a_constant_that_is_needed_at_compile_time_stays_in_the_graph() {
    let graph = frozen([3.0, 4.0], 0.5)
        + &floats("sizes", &[2], &[2.0, 1.0])
        + &node("shape", "Cast", &["sizes"], &[("SrcT", "DT_FLOAT"), ("DstT", "DT_INT32")])
        + &node("z", "Reshape", &["y", "shape"], &[FLOAT]);
    let scratch = Scratch::new();
    scratch.write("g.pbtxt", graph);
    let manifest = scratch.json("lower g.pbtxt --fetch z --feed x=s32[2] --lift-constants -o out");
    assert_eq!(argument_names(&manifest), ["b", "w", "x"]);
    assert_eq!(manifest["clusters"][0]["results"][0]["shape"], json!([2, 1]));
    assert_eq!(manifest["specializations"], json!([]));
}

#[test]
fn only_a_graph_def_has_constants_to_lift() {
    Scratch::new()
        .refused("lower @classifier --lift-constants -o out", &["GraphDef", "SavedModel"]);
}
