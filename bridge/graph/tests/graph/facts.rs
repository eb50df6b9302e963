//! The table of facts about ops, and the stages that ask it.

use tpubridge_graph::{Fact, signature};

use crate::{assert_refused, graph, request, sound, unary_function};

#[test]
fn every_name_in_the_table_is_one_of_tensorflows_ops() {
    let is_known = |name: &str| match name.strip_suffix('*') {
        Some(family) => signature::names().any(|op| op.starts_with(family)),
        // Only tfcompile registers this one.
        None => signature::lookup(name).is_some() || name == "_XlaAotOnlyVarHandleOp",
    };
    for (fact, names) in Fact::TABLE {
        for name in *names {
            assert!(is_known(name), "{fact:?} names `{name}`");
            assert!(fact.holds_for(&name.replace('*', "")));
        }
    }
}

#[test]
fn a_name_stands_for_a_family_only_with_a_star() {
    assert!(Fact::OnlyReads.holds_for("RandomUniformInt"));
    assert!(!Fact::OnlyReads.holds_for("RandomShuffleQueue"));
}

#[test]
fn every_loop_and_branch_must_match_its_functions() {
    let library = unary_function("F", "", "x");
    for node in [
        "While(x, x) T=(FLOAT,FLOAT) cond=@F body=@F",
        "XlaWhile(x, x) T=(FLOAT,FLOAT) cond=@F body=@F",
        "XlaIf(x, x, x) Tcond=FLOAT Tin=(FLOAT,FLOAT) Tout=(FLOAT) then_branch=@F else_branch=@F",
    ] {
        let nodes = graph(&format!("x = Placeholder() dtype=FLOAT shape=[2]\ny = {node}"));
        let model = format!("{nodes}library {{\n{library}}}");
        assert_refused(&request(model, &["y"]), &["`F` number 1 and 1", "needs 2 and"]);
    }
}

#[test]
fn a_handle_is_known_for_a_variable_on_the_far_side_of_every_loop() {
    let function = "function { signature { name: 'F' input_arg { name: 'x' type: DT_RESOURCE } \
        output_arg { name: 'y' type: DT_RESOURCE } } ret { key: 'y' value: 'x' } }";
    for op in ["While", "XlaWhile"] {
        let nodes = graph(&format!(
            "v = Placeholder() dtype=RESOURCE shape=[]
             after = {op}(v) T=(RESOURCE) cond=@F body=@F
             y = ReadVariableOp(after) dtype=HALF"
        ));
        let mut request = request(format!("{nodes}library {{ {function} }}"), &["y"]);
        request.feeds.push(crate::feed("v", "", &[3]));
        assert_eq!(sound(&request).inputs[0].dtype, tpubridge_graph::DataType::DtHalf, "{op}");
    }
}
