//! Input that once cost far too much or was misread, and output that has nowhere to go.

use std::{fs::File, process::Command};

use prost::Message;
use tpubridge_proto::tensorflow::{AttrEntry, AttrValue, GraphDef, NodeDef, attr_value::Value};

use crate::support::{Scratch, assert_holds, exited, node};

const FLOAT: [(&str, &str); 1] = [("T", "DT_FLOAT")];

fn placeholder() -> String {
    node("x", "Placeholder", &[], &[("dtype", "DT_FLOAT")])
}

#[test]
fn a_result_that_cannot_be_printed_is_a_failure() {
    let full = File::create("/dev/full").unwrap();
    let output = Scratch::new().command("ops --json").stdout(full).output().unwrap();
    assert_holds(&exited(1, output).1, &["standard output can't be written"]);
}

#[test]
fn a_long_first_name_does_not_make_a_graph_text() {
    let scratch = Scratch::new();
    let name = "a".repeat(5000);
    let node = |name: &str, op: &str, input: Vec<String>, key: &str| {
        let value = Some(AttrValue { value: Some(Value::Type(1)) });
        let attr = vec![AttrEntry { key: key.into(), value }];
        NodeDef { name: name.into(), op: op.into(), input, attr, ..Default::default() }
    };
    let node = vec![
        node(&name, "Placeholder", vec![], "dtype"),
        node("y", "Tanh", vec![name.clone()], "T"),
    ];
    scratch.write("g.pb", GraphDef { node, ..Default::default() }.encode_to_vec());
    scratch.ok(&format!("check g.pb --fetch y --feed {name}=f32[8]"));
}

#[test]
fn too_many_outputs_are_refused_before_they_are_made() {
    let scratch = Scratch::new();
    let unpack = r#"node { name: "y" op: "Unpack" input: "x"
        attr { key: "T" value { type: DT_FLOAT } } attr { key: "num" value { i: 1073741824 } } }"#;
    scratch.write("g.pbtxt", placeholder() + unpack);
    let script =
        "ulimit -v 4194304; exec \"$0\" lower g.pbtxt --fetch y --feed 'x=f32[1073741824]' -o out";
    let mut shell = Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_tpubridge")]).current_dir(scratch.path(""));
    let output = shell.env_remove("TPUBRIDGE_SERVER").output().unwrap();
    assert_holds(&exited(1, output).1, &["limit-exceeded", "1048576"]);
}

#[test]
fn each_unknown_op_that_is_shown_has_its_suggestion() {
    let scratch = Scratch::new();
    let names: Vec<String> = (0..300).map(|at| format!("n{at}")).collect();
    let nodes: String = names
        .iter()
        .map(|name| node(name, &format!("SigmoidGrad{}", &name[1..]), &["x"], &FLOAT))
        .collect();
    scratch.write("g.pbtxt", placeholder() + &nodes);
    let line = format!("check g.pbtxt --feed x=f32[8] --fetch {}", names.join(" --fetch "));
    let said = scratch.expect(1, &line).1;
    assert_eq!(said.matches("there is an op named `SigmoidGrad`").count(), 201);
}

#[test]
fn a_switch_with_countless_branches_is_refused() {
    let scratch = Scratch::new();
    let switch = r#"node { name: "y" op: "_SwitchN" input: ["x", "n"]
        attr { key: "T" value { type: DT_FLOAT } } attr { key: "num_outs" value { i: 1099511627776 } } }"#;
    let index = node("n", "Placeholder", &[], &[("dtype", "DT_INT32")]);
    scratch.write("g.pbtxt", placeholder() + &index + switch);
    let line = "check g.pbtxt --fetch y --feed x=f32[2] --feed n=s32[]";
    scratch.refused(line, &["limit-exceeded", "1099511627776 branches", "`y`"]);
}

#[test]
fn countless_partitions_are_refused_at_their_node() {
    let scratch = Scratch::new();
    let partition = r#"node { name: "y" op: "DynamicPartition" input: ["x", "n"]
        attr { key: "T" value { type: DT_FLOAT } } attr { key: "num_partitions" value { i: 1048576 } } }"#;
    let numbers = node("n", "Placeholder", &[], &[("dtype", "DT_INT32")]);
    scratch.write("g.pbtxt", placeholder() + &numbers + partition);
    let line = "check g.pbtxt --fetch y --feed x=f32[2] --feed n=s32[2]";
    scratch.refused(line, &["limit-exceeded", "`y` (DynamicPartition)"]);
}

#[test]
fn each_command_has_the_description_that_the_list_gives_it() {
    let scratch = Scratch::new();
    let help = scratch.ok("--help");
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let commands = listed.map_while(|line| line.trim().split_once(' '));
    let commands = Vec::from_iter(commands.filter(|&(name, _)| name != "help"));
    assert!(commands.len() > 10, "{help}");
    for (name, description) in commands {
        let own = scratch.ok(&format!("{name} --help"));
        assert_eq!(own.lines().next(), Some(description.trim()));
    }
}
