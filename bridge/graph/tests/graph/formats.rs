//! Telling formats apart, and protobuf's text format.

use insta::assert_snapshot;
use prost::Message;
use tpubridge_graph::{Constant, Summary, read_graph_def};
use tpubridge_proto::tensorflow::meta_graph_def::MetaInfoDef;
use tpubridge_proto::tensorflow::{GraphDef, MetaGraphDef, NodeDef, SavedModel};
use tpubridge_proto::v1::Program;

use crate::{assert_refused, file, graph, loaded, refusal, request, sound, unary_function};

fn constant(tensor: &str) -> Program {
    let text = format!(
        "node {{ name: 'c' op: 'Const' attr {{ key: 'dtype' value {{ type: DT_FLOAT }} }}
           attr {{ key: 'value' value {{ tensor {{ dtype: DT_FLOAT {tensor} }} }} }} }}"
    );
    request(text, &["c"])
}

fn elements(tensor: &str) -> Vec<f64> {
    let program = sound(&constant(tensor));
    let value = program.entry.graph.nodes[0].attr("value").unwrap();
    Constant::decode(value).unwrap().to_literal().unwrap().to_f64s()
}

#[test]
fn numbers_and_escapes_are_read_as_protobuf_does() {
    let shape = "tensor_shape: < dim: [{ size: 0x2 }, { size: 02 }] >;";
    let listed = format!("{shape} float_val: [-.5, 1e1f] # why not\n float_val: - inf");
    assert_eq!(elements(&listed), [-0.5, 10.0, f64::NEG_INFINITY, f64::NEG_INFINITY]);
    let content = r#"tensor_content: "\0\0\x80?" '\000\000 A' "\n\t\r@" '\u0000\0\0\300'"#;
    let third = f32::from_le_bytes(*b"\n\t\r@").into();
    assert_eq!(elements(&format!("{shape} {content}")), [1.0, 10.0, third, -2.0]);
}

#[test]
fn a_later_field_is_skipped_but_a_misspelt_one_is_not() {
    assert_eq!(elements("invented { [a.b/c.D] { x: [1, -2] } y: 'z' } float_val: 3"), [3.0]);
    assert_snapshot!(refusal(&constant("flaot_val: 3")), @r"
    error[bad-file]: TensorProto has no field `flaot_val`
      --> model:2:65
      2 |            attr { key: 'value' value { tensor { dtype: DT_FLOAT flaot_val: 3 } } } }
        |                                                                 ^
      help: did you mean `float_val`?
    ");
    assert_refused(&constant("dtype: DT_HALF"), &["`dtype` is given twice"]);
    assert_refused(&constant("int_val: 4294967296"), &["fits i32"]);
    assert_refused(&request("node { name: 'x'", &[]), &["the file ends"]);
}

#[test]
fn a_long_line_is_cut_at_the_fault() {
    let text = "node { name: 'x' } ".repeat(50) + "node = 3";
    assert_snapshot!(refusal(&request(text, &[])), @r"
    error[bad-file]: expected `:` or `{`, found `=`
      --> model:1:956
      1 | ...= 3
        |    ^
    ");
}

#[test]
fn a_byte_order_mark_and_other_line_ends_change_nothing() {
    let text = graph("x = Placeholder() dtype=FLOAT shape=[2]\ny = Neg(x) T=FLOAT");
    for end in ["\r\n", "\r"] {
        let saved = format!("\u{feff}# caf\u{e9}\n{text}").replace('\n', end);
        assert_eq!(loaded(&request(saved, &["y"])), loaded(&request(&text, &["y"])));
    }
    assert_refused(&request(text + "\x1b[0m", &["y"]), &["model:4:1", r"found `\u{1b}[0m`"]);
}

fn meta_graph(op: &str, tags: &[&str]) -> MetaGraphDef {
    let node = vec![NodeDef { name: "n".into(), op: op.into(), ..Default::default() }];
    let tags = tags.iter().map(|&tag| tag.to_owned()).collect();
    MetaGraphDef {
        graph_def: Some(GraphDef { node, ..Default::default() }),
        meta_info_def: Some(MetaInfoDef { tags, ..Default::default() }),
        ..Default::default()
    }
}

#[test]
fn binary_formats_are_told_by_content_and_graphs_by_tags() {
    let meta_graphs = vec![meta_graph("OnTpu", &["tpu", "serve"]), meta_graph("OnCpu", &["serve"])];
    let saved = SavedModel { saved_model_schema_version: 1, meta_graphs }.encode_to_vec();
    let meta = meta_graph("Alone", &[]);
    let summary = |content: &[u8], tags: &[&str]| {
        let tags: Vec<String> = tags.iter().map(|&tag| tag.to_owned()).collect();
        Summary::of(&file("f", content), &tags)
            .map(|found| format!("{} {}", found.format, found.ops[0].0))
    };
    assert_eq!(summary(&saved, &[]).unwrap(), "SavedModel OnCpu");
    assert_eq!(summary(&saved, &["serve", "tpu"]).unwrap(), "SavedModel OnTpu");
    assert!(summary(&saved, &["train"]).unwrap_err().help.contains("`serve,tpu`, `serve`"));
    assert_eq!(summary(&meta.encode_to_vec(), &[]).unwrap(), "MetaGraphDef Alone");
    assert_eq!(summary(&meta.graph_def.unwrap().encode_to_vec(), &[]).unwrap(), "GraphDef Alone");
}

#[test]
fn other_files_are_named_with_what_to_do() {
    let cases: [(&[u8], &str); 8] = [
        (b" \n", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x89HDF\r\n\x1a\n", ".export("),
        (b"PK\x03\x04\0\0metadata.json", "Keras archive"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite file is cut short"),
        (b"\xff\xfen\0o\0", "save it as UTF-8"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"model_checkpoint_path: 'ckpt-1'", "holds weights but no graph"),
    ];
    cases
        .iter()
        .for_each(|(content, words)| assert_refused(&request(content, &[]), &["--> model", words]));
}

#[test]
fn debug_info_gives_the_users_own_line_of_python() {
    let frames =
        "file_line_cols { file_index: 0 line: 30 } file_line_cols { file_index: 0 line: 12 }
        file_line_cols { file_index: 1 line: 7 } file_line_cols { file_index: 2 line: 900 }";
    let info = format!(
        "files: ['net.py', 'site-packages/keras/layer.py', 'site-packages/tensorflow/python/ops.py']
         traces {{ key: 'y@' value {{ {frames} }} }}"
    );
    let request = Program {
        debug_info: Some(file("info", info)),
        ..request(graph("y = Neg() T=FLOAT"), &["y"])
    };
    assert_refused(&request, &["node `y` (Neg), from net.py:12"]);
}

/// A SavedModel whose nodes `a` and `b` call `f` and `g`, with these further functions.
fn calling_saved_model(functions: &[String]) -> Vec<u8> {
    let nodes = graph("x = Placeholder() dtype=FLOAT shape=[2]\na = f(x)\nb = g(x)");
    let f = unary_function("f", "n = Neg(x) T=FLOAT", "n:y:0");
    let text = format!("{nodes} library {{ {f} {} }}", functions.concat());
    let graph_def = Some(read_graph_def(&file("graph", text)).unwrap().0);
    let meta_graphs = vec![MetaGraphDef { graph_def, ..meta_graph("", &["serve"]) }];
    SavedModel { saved_model_schema_version: 1, meta_graphs }.encode_to_vec()
}

#[test]
fn damage_to_a_saved_function_matters_once_it_is_called() {
    let mut saved = calling_saved_model(&[unary_function("g", "n = Sqrt(x) T=FLOAT", "n:y:0")]);
    assert!(loaded(&request(&saved, &["b"])).contains("n = Sqrt(x)"));
    let op = saved.windows(4).position(|bytes| bytes == b"Sqrt").unwrap();
    saved[op] = 0xff;
    assert!(loaded(&request(&saved, &["a"])).contains("n = Neg(x)"));
    assert_refused(&request(&saved, &["b"]), &["bad-file", "not a whole SavedModel"]);
    assert!(Summary::of(&file("model", &saved), &[]).is_err());
}

#[test]
fn a_saved_function_may_come_twice_but_not_in_two_versions() {
    let again = |op| [unary_function("f", &format!("n = {op}(x) T=FLOAT"), "n:y:0")];
    assert!(loaded(&request(calling_saved_model(&again("Neg")), &["a"])).contains("n = Neg(x)"));
    let both = request(calling_saved_model(&again("Abs")), &["a"]);
    assert_refused(&both, &["two different functions are named `f`"]);
}
