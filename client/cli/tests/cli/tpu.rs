//! Our own side of a TPU compile, with the stand-in for libtpu.

use serde_json::{Value, json};
use tpubridge_client::bundle::Bundle;

use crate::support::{Scratch, assert_holds, node};

#[test]
fn a_target_becomes_a_topology_with_its_options() {
    let scratch = Scratch::new();
    for (target, asked) in [
        ("v2-8", "v2:2x2 chips_per_host_bounds=2,2,1"),
        ("v4-8", "v4:2x2x1 chip_config_name=megacore chips_per_host_bounds=2,2,1"),
        ("v5e-1", "v5e:1x1 chips_per_host_bounds=1,1,1"),
        ("v6e-8", "v6e:2x4 chips_per_host_bounds=2,4,1"),
        ("v6e-256", "v6e:16x16 chips_per_host_bounds=2,2,1"),
        ("v6e-256+wrap", "v6e:16x16 chips_per_host_bounds=2,2,1 wrap=1,1,0"),
        ("v5e:8x16+wrap", "v5e:8x16 chips_per_host_bounds=2,2,1 wrap=0,1,0"),
        ("tpu7x:4x4x8+wrap", "tpu7x:4x4x8 chips_per_host_bounds=2,2,1 wrap=1,1,1"),
    ] {
        let line = format!("compile @classifier --target {target} --stand-in -o out");
        let compiler = &scratch.json(&line)["clusters"][0]["compiler"];
        assert_eq!([&compiler["platform"], &compiler["build"]], ["tpu", asked]);
    }
}

#[test]
fn the_default_target_is_a_tpu_whose_capacity_the_compiler_gives() {
    let scratch = Scratch::new();
    let (table, progress) =
        scratch.expect(0, "compile @train_step.pb --fetch loss --stand-in -o out");
    assert_holds(&table, &["peak HBM", "of 15.8 GiB"]);
    assert_holds(&progress, &["Compiling `cluster` for v5e:2x2"]);
    let cluster = &scratch.manifest("out")["clusters"][0];
    assert_eq!(cluster["device_assignment"], json!([0, 1, 2, 3]));
    assert_eq!(cluster["parameter_is_tupled_arguments"], false);
}

#[test]
fn the_devices_that_metadata_asks_for_are_assigned() {
    let scratch = Scratch::new();
    scratch.write("g.pbtxt", node("x", "Placeholder", &[], INT) + &node("y", "Neg", &["x"], T));
    scratch.write(
        "m.pbtxt",
        "num_replicas: 2 args { name: 'x' kind: PARAMETER dtype: DT_INT32 shape {} } retvals {}
         device_assignment { replica_count: 2 computation_count: 1
                             computation_devices { replica_device_ids: [7, 1] } }",
    );
    let line = "compile g.pbtxt --fetch y --metadata m.pbtxt --stand-in -o out --target";
    let manifest = scratch.json(&format!("{line} v5e-8"));
    assert_eq!(manifest["clusters"][0]["device_assignment"], json!([7, 1]));
    scratch.refused(&format!("{line} v5e-4"), &["device 7"]);
}

const INT: &[(&str, &str)] = &[("dtype", "DT_INT32")];
const T: &[(&str, &str)] = &[("T", "DT_INT32")];
const INPUTS: usize = 2000;

/// `y` joins 2,000 inputs, of which the last is long, and is then added to the variable `total`.
pub fn with_many_arguments() -> Scratch {
    let scratch = Scratch::new();
    let names: Vec<String> = (0..INPUTS).map(|n| format!("x{n}")).collect();
    let mut graph: String = names.iter().map(|name| node(name, "Placeholder", &[], INT)).collect();
    graph += &format!(
        "node {{ name: 'axis' op: 'Const' attr {{ key: 'dtype' value {{ type: DT_INT32 }} }}
                 attr {{ key: 'value' value {{ tensor {{ dtype: DT_INT32 int_val: 0 }} }} }} }}
         node {{ name: 'y' op: 'ConcatV2' input: {names:?} input: 'axis'
                 attr {{ key: 'T' value {{ type: DT_INT32 }} }}
                 attr {{ key: 'N' value {{ i: {INPUTS} }} }} }}"
    );
    graph += &node("total", "Placeholder", &[], &[("dtype", "DT_RESOURCE")]);
    graph += &node("add", "AssignAddVariableOp", &["total", "y"], INT);
    scratch.write("g.pbtxt", graph);

    let (values, ones): (Vec<i32>, _) = ((0..INPUTS as i32 + 9).collect(), [1; INPUTS + 9]);
    let end = |n: usize| if n + 1 == INPUTS { values.len() } else { n + 1 };
    let inputs = names.iter().enumerate().map(|(n, name)| (name.as_str(), &values[n..end(n)]));
    scratch.save_npz("in.npz", &Vec::from_iter(inputs.chain([("total", &ones[..])])));
    scratch
}

#[test]
fn more_than_2000_arguments_are_one_tuple_and_keep_their_values() {
    let scratch = with_many_arguments();
    let model = "g.pbtxt --fetch y --control add --inputs in.npz";
    let manifest = scratch.json(&format!("compile {model} --stand-in -o tpu"));
    let cluster = &manifest["clusters"][0];
    assert_eq!(cluster["parameter_is_tupled_arguments"], true);
    let args = cluster["args"].as_array().unwrap();
    let long = args.iter().position(|arg| arg["name"] == "x1999").unwrap();
    assert_eq!((args.len(), &args[long]["layout"]), (2001, &json!("s32[10]{0}")));
    assert_eq!(cluster["argument_sizes"][long], 40);
    let is_long = |buffer: &&Value| buffer["bytes"] == 40;
    let buffer = cluster["largest_buffers"].as_array().unwrap().iter().find(is_long);
    assert_eq!(buffer.unwrap()["argument"], long);

    // The stand-in's executable is the CPU's, so it runs once its bundle says so.
    scratch.ok("compile @classifier --target cpu -o cpu");
    let [mut bundle, cpu] = ["tpu", "cpu"].map(|name| Bundle::load(&scratch.path(name)).unwrap());
    bundle.compilation.executables[0].compiler = cpu.compilation.executables[0].compiler.clone();
    bundle.compilation.target = cpu.compilation.target;
    bundle.save(&scratch.path("cpu")).unwrap();
    scratch.ok("run cpu --inputs in.npz --outputs o.npz");
    let saved = scratch.load_npz("o.npz");
    let counting_from = |first: i32| Vec::from_iter((first..first + 2009).map(f64::from));
    assert_eq!((&saved["y:0"].1, &saved["total"].1), (&counting_from(0), &counting_from(1)));
}

#[test]
fn a_bundle_for_several_hosts_is_refused_at_once() {
    let scratch = Scratch::new();
    scratch.ok("compile @train_step.pb --fetch loss --target v5e-16 --stand-in -o out");
    let run = "run out --inputs @train_step.inputs.npz --outputs o.npz";
    scratch.refused(run, &["v5e:4x4", "spans 4 hosts"]);
}
