use insta::assert_snapshot;

use crate::notation::check;

#[test]
fn an_update_is_a_result() {
    let graph = "
        v = variable f32[3]
        g = f32[3]
        step = ResourceApplyGradientDescent(v, 0.5, g)";
    assert_snapshot!(check(graph), @r"
    ENTRY main.8 {
      parameter.1 = f32[3] parameter(0)
      parameter.2 = f32[3] parameter(1)
      constant.3 = f32[] constant(0.5)
      broadcast.4 = f32[3] broadcast(constant.3), dimensions={}
      multiply.5 = f32[3] multiply(parameter.2, broadcast.4)
      subtract.6 = f32[3] subtract(parameter.1, multiply.5)
      ROOT tuple.7 = (f32[3]) tuple(subtract.6)
    }
    ");
}

#[test]
fn a_read_sees_the_write_before_it() {
    let graph = "
        v = variable f32[3]
        x = f32[3]
        add = AssignAddVariableOp(v, x)
        read = ReadVariableOp(v, ^add) dtype=f32
        y = Neg(read)";
    assert_snapshot!(check(graph), @r"
    ENTRY main.6 {
      parameter.1 = f32[3] parameter(0)
      parameter.2 = f32[3] parameter(1)
      add.3 = f32[3] add(parameter.1, parameter.2)
      negate.4 = f32[3] negate(add.3)
      ROOT tuple.5 = (f32[3], f32[3]) tuple(negate.4, add.3)
    }
    ");
}
