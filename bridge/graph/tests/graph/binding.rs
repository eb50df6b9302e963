//! Feeds, fetches, variables and metadata.

use insta::assert_snapshot;
use rand::seq::SliceRandom;
use rand::{SeedableRng, rngs::StdRng};
use tpubridge_graph::{INVALID, load};
use tpubridge_proto::v1::{Feed, Program};

use crate::{assert_refused, feed, file, graph, loaded, refusal, request, sound};

const NETWORK: &str = "
    w = VarHandleOp() dtype=FLOAT shape=[3] shared_name=w
    x = Placeholder() dtype=FLOAT shape=[-1,3]
    unused = Placeholder() dtype=FLOAT
    read = ReadVariableOp(w) dtype=FLOAT
    scaled = Mul(x, read) T=FLOAT
    parts = Unpack(scaled) T=FLOAT num=2
    y = Sub(parts, parts:1) T=FLOAT
    broken = Neg(nowhere) T=FLOAT";

fn network(feeds: Vec<Feed>) -> Program {
    Program { feeds, ..request(graph(NETWORK), &["y"]) }
}

#[test]
fn a_buckets_feed_replaces_the_requests_however_each_spells_the_tensor() {
    for (own, buckets) in [("x", "x:0"), ("x:0", "x"), ("x", "x")] {
        let request = network(vec![feed(own, "DT_FLOAT", &[8, 3])]);
        let program = sound(&request.with_feeds(vec![feed(buckets, "DT_FLOAT", &[2, 3])]));
        assert_eq!(program.inputs[0].dims, [2, 3]);
    }
    let other_output = vec![feed("parts:1", "DT_FLOAT", &[3])];
    let request = network(vec![feed("parts", "DT_FLOAT", &[3])]).with_feeds(other_output);
    assert_eq!(sound(&request).inputs.len(), 2);
}

#[test]
fn keeps_only_what_the_fetches_need() {
    assert_snapshot!(loaded(&network(vec![feed("x", "DT_FLOAT", &[2, 3])])), @r"
    input x: f32[2,3]
    variable w: f32[3]
    read = ReadVariableOp(w)
    scaled = Mul(x, read)
    parts = Unpack(scaled)
    y = Sub(parts, parts:1)
    return y
    ");
}

#[test]
fn a_feed_cuts_the_graph_at_one_output() {
    let feeds = vec![feed("parts:1", "DT_FLOAT", &[3]), feed("scaled", "DT_FLOAT", &[2, 3])];
    assert_snapshot!(loaded(&network(feeds)), @r"
    input scaled: f32[2,3]
    input parts:1: f32[3]
    parts = Unpack(scaled)
    y = Sub(parts, parts:1)
    return y
    ");
}

#[test]
fn the_order_of_the_file_changes_nothing() {
    let feeds = vec![feed("x", "DT_FLOAT", &[2, 3])];
    let (expected, mut lines) = (loaded(&network(feeds.clone())), Vec::from_iter(NETWORK.lines()));
    for seed in 0..20 {
        lines.shuffle(&mut StdRng::seed_from_u64(seed));
        let shuffled =
            Program { feeds: feeds.clone(), ..request(graph(&lines.join("\n")), &["y"]) };
        assert_eq!(loaded(&shuffled), expected);
    }
}

#[test]
fn an_open_shape_says_how_to_close_it() {
    let misspelt = Feed { example: true, ..feed("X", "DT_FLOAT", &[2, 3]) };
    assert_refused(
        &network(vec![misspelt]),
        &["`Program.feeds` 'x=f32[8,3]'", "example inputs have `X`"],
    );
    assert_refused(&network(vec![feed("x", "DT_INT32", &[2, 3])]), &["s32[2,3]", "f32[?,3]"]);
    assert_refused(&network(vec![feed("x", "DT_FLOAT", &[2, 4])]), &["f32[2,4]", "f32[?,3]"]);
}

#[test]
fn every_fault_is_found_in_one_pass() {
    let model = graph(
        "x = Placeholder() dtype=FLOAT shape=[2]
        a = Neg(xx) T=FLOAT
        b = Neg(x) T=INT32
        c = AddV2(x) T=FLOAT
        d = MatMul(x, x) T=FLOAT transpose_a=yes
        e = Neg(e) T=FLOAT
        total = AddN(a, c, d, e) T=FLOAT N=4",
    );
    let request = request(model, &["total", "b", "totl"]);
    let program = load(&request).unwrap();
    assert_eq!(program.entry.graph.nodes.iter().filter(|node| node.op == INVALID).count(), 5);
    assert!(program.entry.order().is_ok());
    let message = refusal(&request);
    let without_lines: Vec<_> = message.lines().filter(|line| !line.contains(" | ")).collect();
    assert_snapshot!(without_lines.join("\n"), @r"
    error[unknown-name]: the fetch `totl` is not a node of the graph
      help: did you mean `total`?

    error[invalid-graph]: the input `xx` is not a node of the graph
      --> node `a` (Neg)
      --> model:2:14
      help: did you mean `x`?

    error[invalid-node]: the number of inputs is 1, but this AddV2 takes 2
      --> node `c` (AddV2)
      --> model:4:14
      note: the op is AddV2(x, y)

    error[invalid-node]: the attribute `transpose_a` must be of kind bool
      --> node `d` (MatMul)
      --> model:5:14

    error[invalid-graph]: the graph has a cycle: e -> e
      --> node `e` (Neg)
      --> model:6:14
      help: remove one of these edges, or express the repetition as a while loop

    error[invalid-node]: input 0 must be s32, but is f32
      --> node `b` (Neg)
      --> model:3:14
      note: `x`: its output 0 is f32
      help: add a Cast, or correct the node's type attributes

    6 problems found.
    ");
}

#[test]
fn nodes_that_share_a_name_are_one_variable() {
    let model = graph(
        "first = VarHandleOp() dtype=FLOAT shape=[] shared_name=v
        second = VarHandleOp() dtype=FLOAT shape=[] shared_name=v
        other = VarHandleOp(^write) dtype=FLOAT shape=[]
        x = Placeholder() dtype=FLOAT shape=[]
        write = AssignVariableOp(second, x) dtype=FLOAT
        a = ReadVariableOp(other) dtype=FLOAT
        b = ReadVariableOp(first, ^a) dtype=FLOAT",
    );
    assert_snapshot!(loaded(&request(model, &["a", "b"])), @r"
    variable second: f32[]
    input x: f32[]
    variable other: f32[]
    write = AssignVariableOp(second, x)
    other/ready = Identity(other, ^write)
    a = ReadVariableOp(other/ready)
    first = Identity(second)
    b = ReadVariableOp(first, ^a)
    return a, b
    ");
}

#[test]
fn a_reader_sees_a_reference_variable_change_only_if_it_waits() {
    let model = graph(
        "v = VariableV2() dtype=FLOAT shape=[2]
        v/read = Identity(v) T=FLOAT
        add = AssignAdd(v, v/read) T=FLOAT
        early = Neg(v/read) T=FLOAT
        late = Neg(v/read, ^add) T=FLOAT",
    );
    assert_snapshot!(loaded(&request(model, &["late", "early", "add"])), @r"
    variable v: f32[2]
    v/value_5 = ReadVariableOp(v)
    v/handle = Identity(v, ^v/value_5)
    v/read = Identity(v/value_5)
    add = AssignAddVariableOp(v/handle, v/read)
    add/handle = Identity(v/handle, ^add)
    late/ready = NoOp(^v/read, ^add/handle)
    late/value_9 = ReadVariableOp(v/handle, ^late/ready)
    late = Neg(late/value_9, ^add/handle)
    early = Neg(v/read)
    add/handle/value_10 = ReadVariableOp(add/handle)
    return late, early, add/handle/value_10
    ");
}

#[test]
fn a_bare_handle_takes_its_type_from_its_readers() {
    let model = graph(
        "v = Placeholder() dtype=RESOURCE shape=[]
        table = Placeholder() dtype=RESOURCE shape=[]
        same = Identity(v) T=RESOURCE
        y = ReadVariableOp(same) dtype=HALF
        size = LookupTableSizeV2(table)",
    );
    assert_refused(&request(&model, &["y"]), &["`Program.feeds` 'v=f16["]);
    let fed =
        Program { feeds: vec![feed("v", "DT_HALF", &[4])], ..request(&model, &["y", "size"]) };
    assert!(loaded(&fed).starts_with("variable v: f16[4]\ninput table: resource[]\n"));
}

#[test]
fn a_tensorflow_1_loop_survives_pruning() {
    let model = graph(
        "x = Placeholder() dtype=BOOL shape=[]
        enter = Enter(x) T=BOOL frame_name=loop
        merge = Merge(enter, next) T=BOOL N=2
        go = LoopCond(merge)
        switch = Switch(merge, go) T=BOOL
        flip = LogicalNot(switch:1)
        next = NextIteration(flip) T=BOOL
        exit = Exit(switch) T=BOOL",
    );
    assert_eq!(sound(&request(model, &["exit"])).entry.graph.nodes.len(), 8);
}

const BODY: &str = "
    b = _Arg() T=FLOAT index=1
    a = _Arg() T=RESOURCE index=0
    c = _Arg() T=FLOAT index=2
    value = ReadVariableOp(a) dtype=FLOAT
    sum = AddV2(b, value) T=FLOAT
    out = _Retval(sum) T=FLOAT index=0";

fn with_metadata(model: &str, fetches: &[&str], metadata: &str) -> Program {
    Program { metadata: Some(file("m.pbtxt", metadata)), ..request(graph(model), fetches) }
}

#[test]
fn metadata_describes_arguments_by_index_and_keeps_unused_ones() {
    let metadata = "args { dtype: DT_FLOAT kind: VARIABLE shape { dim { size: 2 } } }
        args { dtype: DT_FLOAT kind: PARAMETER } args { dtype: DT_FLOAT kind: PARAMETER } retvals {}";
    assert_snapshot!(loaded(&with_metadata(BODY, &[], metadata)), @r"
    variable a: f32[2]
    input b: f32[]
    input c: f32[]
    value = ReadVariableOp(a)
    sum = AddV2(b, value)
    out = Identity(sum)
    return out
    ");
    let changed = |from, to| with_metadata(BODY, &[], &metadata.replacen(from, to, 1));
    assert_refused(&changed("VARIABLE", "PARAMETER"), &["`a` is a VARIABLE", "args[0]"]);
    assert_refused(&changed("DT_FLOAT kind: P", "DT_HALF kind: P"), &["`b` as f16[]"]);
    assert_refused(&changed("retvals {}", ""), &["0 retvals", "`out:0`", "m.pbtxt"]);
    assert_refused(&changed("retvals {}", "colour: 3"), &["no field `colour`", "m.pbtxt:2"]);
}

#[test]
fn metadata_orders_named_feeds_and_must_list_them_all() {
    let w =
        "args { name: 'w' dtype: DT_FLOAT kind: VARIABLE shape { dim { size: 3 } } } retvals {}";
    let x = "args { name: 'scaled' dtype: DT_FLOAT kind: PARAMETER shape { dim { size: 2 } } }";
    let program = sound(&with_metadata(NETWORK, &["y"], &format!("{w} {x}")));
    assert_eq!(Vec::from_iter(program.inputs.iter().map(|input| &input.name)), ["w", "scaled"]);
    let lacking = Program {
        feeds: vec![feed("x", "DT_FLOAT", &[2, 3])],
        ..with_metadata(NETWORK, &["y"], w)
    };
    assert_refused(&lacking, &["lack the input `x`"]);
}

#[test]
fn a_config_gives_feeds_and_fetches() {
    let config =
        "feed { id { node_name: 'x' } shape { dim { size: 2 } dim { size: 3 } } name: 'n' }
        fetch { id { node_name: 'parts' output_index: 1 } }";
    let program =
        sound(&Program { config: Some(file("c", config)), ..request(graph(NETWORK), &[]) });
    assert_eq!(
        (&program.inputs[0].dims[..], &program.output_names[..]),
        (&[2, 3][..], &["parts:1".to_owned()][..])
    );
}

#[test]
fn a_bare_graph_suggests_what_to_fetch() {
    assert_refused(&request(graph(NETWORK), &[]), &["`Program.fetches`", "`y`, `broken`"]);
}
