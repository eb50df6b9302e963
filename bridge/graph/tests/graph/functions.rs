//! The function library, and functions that stand for ops.

use insta::assert_snapshot;
use tpubridge_proto::v1::Program;

use crate::{assert_refused, file, graph, loaded, nodes, refusal, request, unary_function};

const INPUT: &str = "x = Placeholder() dtype=FLOAT shape=[2]";

fn calling(op: &str, library: &str) -> Program {
    request(format!("{}library {{\n{library}}}", graph(&format!("{INPUT}\ny = {op}"))), &["y"])
}

#[test]
fn an_op_that_names_a_function_is_a_call_and_its_effects_run() {
    let body = "n = Neg(x) T=FLOAT\nlog = Print(x, n:y:0) T=FLOAT U=(FLOAT)\nidle = Neg(x) T=FLOAT";
    let library = unary_function("Flip", body, "n:y:0") + &unary_function("Unused", "", "gone");
    assert_snapshot!(loaded(&calling("Flip(x)", &library)), @r"
    input x: f32[2]
    y = StatefulPartitionedCall(x) @Flip
    return y

    @Flip(x)
    n = Neg(x)
    log = Print(x, n)
    return n, ^log
    ");
}

#[test]
fn a_generic_function_has_an_instance_for_each_set_of_attributes() {
    let library = format!(
        "function {{ signature {{ name: 'Total' attr {{ name: 'T' type: 'type' }} attr {{ name: 'N' type: 'int' }}
           input_arg {{ name: 'xs' type_attr: 'T' number_attr: 'N' }} output_arg {{ name: 'y' type_attr: 'T' }} }}
         {} ret {{ key: 'y' value: 'sum:sum' }} }}",
        nodes("node_def", "sum = AddN(xs) T=$T N=$N")
    );
    let calls =
        "Total(a, b, x) T=FLOAT N=3\na = Total(x, x) T=FLOAT N=2\nb = Total(a, x) T=FLOAT N=2";
    assert_snapshot!(loaded(&calling(calls, &library)), @r"
    input x: f32[2]
    a = StatefulPartitionedCall(x, x) @Total_0
    b = StatefulPartitionedCall(a, x) @Total_0
    y = StatefulPartitionedCall(a, b, x) @Total_1
    return y

    @Total_0(xs_0, xs_1)
    sum = AddN(xs_0, xs_1)
    return sum

    @Total_1(xs_0, xs_1, xs_2)
    sum = AddN(xs_0, xs_1, xs_2)
    return sum
    ");
    assert_refused(&calling("Total(x) T=FLOAT", &library), &["needs the attribute `N`"]);
}

#[test]
fn a_fault_in_a_function_shows_its_callers_and_its_line() {
    let library = unary_function("Outer", "inner = Inner(x)", "inner:y:0")
        + &unary_function("Inner", "bad = Neg(x, x) T=FLOAT", "bad:y:0");
    assert_snapshot!(refusal(&calling("Outer(x)", &library)), @r"
    error[invalid-node]: the number of inputs is 2, but this Neg takes 1
      --> node `bad` (Neg) in `Inner`
          called by `inner` (StatefulPartitionedCall) in `Outer`
          called by `y` (StatefulPartitionedCall)
      --> model:9:18
      9 | node_def { name: 'bad' op: 'Neg' input: 'x' input: 'x' attr { key: 'T' value { type: DT_FLOAT } } }
        |                  ^
      note: the op is Neg(x)
    ");
}

#[test]
fn recursion_is_refused_by_name() {
    let library = unary_function("Ping", "a = Pong(x)", "a:y:0")
        + &unary_function("Pong", "a = Ping(x)", "a:y:0");
    assert_refused(&calling("Ping(x)", &library), &["`Ping` calls itself", "Ping -> Pong -> Ping"]);
}

#[test]
fn a_call_must_match_its_function() {
    let library = unary_function("F", "", "x");
    let call = "PartitionedCall(x, x) Tin=(FLOAT,FLOAT) Tout=(FLOAT) f=@F";
    assert_refused(&calling(call, &library), &["`F` number 1 and 1"]);
    assert_refused(&calling("F(x)", &unary_function("F", "", "absent:y:0")), &["`absent`"]);
    assert_refused(
        &calling("F(x)", &(library + &unary_function("F", "", "other"))),
        &["two different"],
    );
}

#[test]
fn a_definition_replaces_an_op_of_tensorflow_inside_functions_too() {
    let mut request =
        calling("F(x)", &unary_function("F", "t = Relu(x) T=FLOAT", "t:activations:0"));
    request.definitions.push(file("ops", unary_function("Relu", "m = Abs(x) T=FLOAT", "m:y:0")));
    assert_snapshot!(loaded(&request), @r"
    input x: f32[2]
    y = StatefulPartitionedCall(x) @F
    return y

    @F(x)
    t = StatefulPartitionedCall(x) @Relu
    return t, ^t

    @Relu(x)
    m = Abs(x)
    return m
    ");
    request.definitions = vec![file("ops.pbtxt", graph(INPUT))];
    assert_refused(&request, &["ops.pbtxt", "defines no function"]);
}
