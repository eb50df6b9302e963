use insta::assert_snapshot;

use crate::notation::check;

#[test]
fn operands_broadcast() {
    let graph = "
        x = f32[2,3]
        b = f32[3]
        y = AddV2(x, b)";
    assert_snapshot!(check(graph), @r"
    ENTRY main.6 {
      parameter.1 = f32[2,3] parameter(0)
      parameter.2 = f32[3] parameter(1)
      broadcast.3 = f32[2,3] broadcast(parameter.2), dimensions={1}
      add.4 = f32[2,3] add(parameter.1, broadcast.3)
      ROOT tuple.5 = (f32[2,3]) tuple(add.4)
    }
    ");
}

#[test]
fn a_transposed_factor_only_changes_the_axes() {
    let graph = "
        a = f32[2,3]
        b = f32[4,3]
        y = MatMul(a, b) transpose_b=true";
    assert_snapshot!(check(graph), @r"
    ENTRY main.5 {
      parameter.1 = f32[2,3] parameter(0)
      parameter.2 = f32[4,3] parameter(1)
      dot.3 = f32[2,4] dot(parameter.1, parameter.2), lhs_contracting_dims={1}, rhs_contracting_dims={1}
      ROOT tuple.4 = (f32[2,4]) tuple(dot.3)
    }
    ");
}

#[test]
fn a_narrow_sum_accumulates_in_f32() {
    let graph = "
        x = bf16[2,3]
        y = Sum(x, [1])";
    assert_snapshot!(check(graph), @r"
    function.7 {
      parameter.4 = f32[] parameter(0)
      parameter.5 = f32[] parameter(1)
      ROOT add.6 = f32[] add(parameter.4, parameter.5)
    }
    ENTRY main.11 {
      parameter.1 = bf16[2,3] parameter(0)
      convert.2 = f32[2,3] convert(parameter.1)
      constant.3 = f32[] constant(0.0)
      reduce.8 = f32[2] reduce(convert.2, constant.3), dimensions={1}, to_apply=function.7
      convert.9 = bf16[2] convert(reduce.8)
      ROOT tuple.10 = (bf16[2]) tuple(convert.9)
    }
    ");
}

#[test]
fn relu_has_no_gradient_at_zero() {
    let graph = "
        x = f32[2]
        g = f32[2]
        y = SymbolicGradient(x, g) f=Relu Tout=f32";
    assert_snapshot!(check(graph), @r"
    ENTRY main.10 {
      parameter.1 = f32[2] parameter(0)
      parameter.2 = f32[2] parameter(1)
      reshape.3 = f32[2] reshape(parameter.1)
      constant.4 = f32[] constant(0.0)
      broadcast.5 = f32[2] broadcast(constant.4), dimensions={}
      compare.6 = pred[2] compare(reshape.3, broadcast.5), direction=GT
      broadcast.7 = f32[2] broadcast(constant.4), dimensions={}
      select.8 = f32[2] select(compare.6, parameter.2, broadcast.7)
      ROOT tuple.9 = (f32[2]) tuple(select.8)
    }
    ");
}

#[test]
fn a_maximum_gives_ties_to_its_first_operand() {
    let graph = "
        a = f32[2]
        b = f32[2]
        g = f32[2]
        y = SymbolicGradient(a, b, g) f=Maximum Tout=f32,f32";
    assert_snapshot!(check(graph), @r"
    ENTRY main.11 {
      parameter.1 = f32[2] parameter(0)
      parameter.2 = f32[2] parameter(1)
      parameter.3 = f32[2] parameter(2)
      reshape.4 = f32[2] reshape(parameter.1)
      reshape.5 = f32[2] reshape(parameter.2)
      compare.6 = pred[2] compare(reshape.4, reshape.5), direction=GE
      constant.7 = f32[] constant(0.0)
      broadcast.8 = f32[2] broadcast(constant.7), dimensions={}
      select.9 = f32[2] select(compare.6, parameter.3, broadcast.8)
      ROOT tuple.10 = (f32[2]) tuple(select.9)
    }
    ");
}
