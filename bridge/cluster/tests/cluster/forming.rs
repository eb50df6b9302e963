use insta::assert_snapshot;

use crate::graph::lower;

#[test]
fn each_kind_of_input_has_its_host_tensors() {
    let graph = "
        a = f32[3]
        b = f32[3]
        shared = f32[3]
        frozen = GuaranteeConst(shared)
        derived = Exp(frozen)
        each = TPUReplicatedInput(a, b)
        packed = TPUReplicatedInput(a) is_packed
        @c = 2x1
        sum = AddN(each, packed, shared, derived) @c
        out = TPUReplicatedOutput(sum) num_replicas=2
        bypass = Neg(sum)";
    assert_snapshot!(lower(graph, &["out:1", "bypass"]), @r"
    c: 2x1
      parameter each [3] from a:0 b:0
      parameter a [3] from a:0 a:0
      parameter shared [3] from shared:0 shared:0, the same
      guaranteed_constant derived:0 [3] from derived:0 derived:0, the same
      result out [3] to c:0 c:1
    host: frozen = GuaranteeConst(shared:0)
    host: derived = Exp(frozen:0)
    host: c = TPUExecute(a:0, b:0, a:0, shared:0, derived:0)
    host: out = IdentityN(c:0, c:1)
    host: bypass = Neg(c:0)
    ");
}

#[test]
fn updates_follow_the_results_and_two_handles_of_a_variable_are_one_argument() {
    let graph = "
        x = f32[3]
        v = variable[3]
        w0 = variable[3]
        w1 = variable[3]
        again = Identity(v) T=resource
        w = TPUReplicatedInput(w0, w1) T=resource is_mirrored_variable
        @c = 2x1
        write = AssignVariableOp(v, x) @c
        read = ReadVariableOp(again, ^write) @c
        add = AssignAddVariableOp(w, read) @c
        after = ReadVariableOp(w1, ^add)";
    assert_snapshot!(lower(graph, &["read", "after"]), @r"
    c: 2x1
      variable v [3] from v:0 v:0, the same, output 1
      parameter x [3] from x:0 x:0, the same
      variable w [3] from w0:0 w1:0, the same, output 2
      result read:0 [3] to c:0 c:1
    host: again = Identity(v:0)
    host: c = TPUExecute(v:0, x:0, again:0, w0:0, w1:0)
    host: after = ReadVariableOp(w1:0, ^c)
    ");
}

#[test]
fn host_ops_join_two_clusters_and_an_unneeded_one_is_dropped() {
    let graph = "
        x = f32[3]
        @first = 1x1
        @second = 4x1
        @unused = 1x1
        a = Exp(x) @first
        between = Pack(a, a)
        b = Tanh(between) @second
        c = Tanh(b) @unused";
    assert_snapshot!(lower(graph, &["b"]), @r"
    first: 1x1
      parameter x [3] from x:0
      result a:0 [3] to first:0
    second: 4x1
      parameter between:0 [2, 3] from between:0 between:0 between:0 between:0, the same
      result b:0 [2, 3] to second:0 second:1 second:2 second:3
    host: first = TPUExecute(x:0)
    host: between = Pack(first:0, first:0)
    host: second = TPUExecute(between:0)
    ");
}

#[test]
fn edges_from_the_metadata_are_no_cycle() {
    let graph = "
        x = f32[3]
        @c = 1x1
        in = TPUReplicatedInput(x, ^c_metadata)
        status = TPUCompilationResult(^c_metadata)
        y = Exp(in) @c";
    assert_snapshot!(lower(graph, &["y", "status"]), @r"
    c: 1x1
      parameter x [3] from x:0
      result y:0 [3] to c:0
    host: c = TPUExecute(x:0)
    ");
}

#[test]
fn a_long_chain_that_alternates_with_the_host_needs_no_recursion() {
    const LENGTH: usize = 6000;
    let node = |at: usize| {
        format!("n{} = Neg(n{at}) @c {}\n", at + 1, if at % 3 == 1 { "!host" } else { "" })
    };
    let graph = format!("n0 = f32[]\n@c = 1x2\n{}", (0..LENGTH).map(node).collect::<String>());
    let described = lower(&graph, &[&format!("n{LENGTH}")]);
    assert_eq!(described.matches("  call ").count(), LENGTH / 3);
}
