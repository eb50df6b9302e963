//! Large models load without recursion, and hostile ones are refused by the name of a limit.

use prost::Message;
use tpubridge_graph::limits::{MAX_CALL_DEPTH, MAX_FAULTS};
use tpubridge_proto::tensorflow::{GraphDef, NodeDef};

use crate::{assert_refused, graph, nodes, refusal, request, sound, unary_function};

fn chain(length: usize, input: fn(usize) -> String) -> Vec<u8> {
    let link = |n| NodeDef {
        name: format!("n{n}"),
        op: "NoOp".into(),
        input: Vec::from_iter((n > 0).then(|| input(n))),
        ..Default::default()
    };
    GraphDef { node: (0..length).map(link).collect(), ..Default::default() }.encode_to_vec()
}

#[test]
fn a_chain_of_100_000_nodes_loads() {
    let mut request = request(chain(100_000, |n| format!("^n{}", n - 1)), &[]);
    request.controls.push("n99999".into());
    assert_eq!(sound(&request).entry.graph.nodes.len(), 100_000);
}

#[test]
fn a_flood_of_faults_is_counted() {
    let mut request = request(chain(1000, |n| format!("^gone{n}")), &[]);
    request.controls = (1..1000).map(|n| format!("n{n}")).collect();
    assert!(refusal(&request).contains(&format!("{} more problems", 999 - MAX_FAULTS)));
}

/// Each function calls the next with `body`, in which `NEXT` stands for it.
fn tower(levels: usize, body: &str) -> String {
    let level = |n| {
        unary_function(&format!("f{n}"), &body.replace("NEXT", &format!("f{}", n + 1)), "b:y:0")
    };
    let library: String = (0..levels).map(level).collect();
    let main = graph("x = Placeholder() dtype=FLOAT shape=[]\ny = f0(x)");
    format!("{main} library {{ {library} {} }}", unary_function(&format!("f{levels}"), "", "x"))
}

#[test]
fn calls_may_nest_to_the_limit_and_no_further() {
    sound(&request(tower(MAX_CALL_DEPTH - 1, "b = NEXT(x)"), &["y"]));
    assert_refused(
        &request(tower(MAX_CALL_DEPTH, "b = NEXT(x)"), &["y"]),
        &["limit-exceeded", "nest"],
    );
}

#[test]
fn calls_that_double_are_refused_before_they_are_inlined() {
    let model = tower(40, "a = NEXT(x)\nb = NEXT(a:y:0)");
    assert_refused(&request(model, &["y"]), &["limit-exceeded", "inlined"]);
}

#[test]
fn lists_that_stand_for_millions_of_tensors_are_refused() {
    let calls: String = (0..30).map(|n| format!("c{n} = Many() N=1000000\n")).collect();
    let library = "library { function { signature { name: 'Many' attr { name: 'N' type: 'int' }
        output_arg { name: 'y' type: DT_FLOAT number_attr: 'N' } } } }";
    assert_refused(
        &request(nodes("node", &calls) + library, &["c29"]),
        &["limit-exceeded", "expand"],
    );
}

#[test]
fn deep_nesting_is_refused_in_every_syntax() {
    let deep = |open: &str| open.repeat(100_000);
    let op = |attribute: &str| format!("func @main() {{ \"tf.NoOp\"() {{a = {attribute}");
    for text in [
        deep("node { unheard_of { "),
        op(&deep("[")),
        op(&deep("tensor<")),
        op(&deep("{a = ")),
        deep("module { "),
        format!("func @main() {{ {}", deep("tf_executor.island wraps ")),
    ] {
        assert_refused(&request(text, &[]), &["limit-exceeded", "100 levels"]);
    }
}

#[test]
fn aliases_can_neither_explode_nor_nest_without_end() {
    let aliases = |each: &str| {
        let define = |n| format!("#a{n} = {}\n", each.replace("LAST", &format!("#a{}", n - 1)));
        request(format!("#a0 = 1\n{}module {{}}", (1..200).map(define).collect::<String>()), &[])
    };
    assert_refused(&aliases("[LAST, LAST]"), &["limit-exceeded", "aliases"]);
    assert_refused(&aliases("[LAST]"), &["limit-exceeded", "100 levels"]);
}
