use insta::assert_snapshot;

use crate::notation::check;

#[test]
fn a_pad_may_be_interior() {
    let graph = "
        x = f32[3]
        y = XlaPad(x, 0.0, [1], [0], [2])";
    assert_snapshot!(check(graph), @r"
    ENTRY main.5 {
      parameter.1 = f32[3] parameter(0)
      constant.2 = f32[] constant(0.0)
      pad.3 = f32[8] pad(parameter.1, constant.2), padding=1_0_2
      ROOT tuple.4 = (f32[8]) tuple(pad.3)
    }
    ");
}

#[test]
fn a_sort_is_in_total_order() {
    let graph = "
        x = f32[4]
        y = XlaSort(x)";
    assert_snapshot!(check(graph), @r"
    function.5 {
      parameter.2 = f32[] parameter(0)
      parameter.3 = f32[] parameter(1)
      ROOT compare.4 = pred[] compare(parameter.2, parameter.3), direction=LT, type=TOTALORDER
    }
    ENTRY main.8 {
      parameter.1 = f32[4] parameter(0)
      sort.6 = f32[4] sort(parameter.1), dimensions={0}, to_apply=function.5
      ROOT tuple.7 = (f32[4]) tuple(sort.6)
    }
    ");
}

#[test]
fn a_barrier_holds_a_tuple() {
    let graph = "
        x = f32[2]
        y = XlaOptimizationBarrier(x)";
    assert_snapshot!(check(graph), @r"
    ENTRY main.6 {
      parameter.1 = f32[2] parameter(0)
      tuple.2 = (f32[2]) tuple(parameter.1)
      opt-barrier.3 = (f32[2]) opt-barrier(tuple.2)
      get-tuple-element.4 = f32[2] get-tuple-element(opt-barrier.3), index=0
      ROOT tuple.5 = (f32[2]) tuple(get-tuple-element.4)
    }
    ");
}
