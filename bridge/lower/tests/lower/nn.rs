use insta::assert_snapshot;

use crate::notation::check;

#[test]
fn same_padding_puts_the_odd_element_last() {
    let graph = "
        x = f32[1,8,8,3]
        k = f32[3,3,3,4]
        y = Conv2D(x, k) strides=1,2,2,1 padding=SAME";
    assert_snapshot!(check(graph), @r"
    ENTRY main.5 {
      parameter.1 = f32[1,8,8,3] parameter(0)
      parameter.2 = f32[3,3,3,4] parameter(1)
      convolution.3 = f32[1,4,4,4] convolution(parameter.1, parameter.2), window={size=3x3 stride=2x2 pad=0_1x0_1 lhs_dilate=1x1 rhs_dilate=1x1}, dim_labels=b01f_01io->b01f
      ROOT tuple.4 = (f32[1,4,4,4]) tuple(convolution.3)
    }
    ");
}

#[test]
fn a_pool_is_a_window() {
    let graph = "
        x = f32[1,4,4,2]
        y = MaxPool(x) ksize=1,2,2,1 strides=1,2,2,1 padding=VALID";
    assert_snapshot!(check(graph), @r"
    function.6 {
      parameter.3 = f32[] parameter(0)
      parameter.4 = f32[] parameter(1)
      ROOT maximum.5 = f32[] maximum(parameter.3, parameter.4)
    }
    ENTRY main.9 {
      parameter.1 = f32[1,4,4,2] parameter(0)
      constant.2 = f32[] constant(-inf)
      reduce-window.7 = f32[1,2,2,2] reduce-window(parameter.1, constant.2), window={size=1x2x2x1 stride=1x2x2x1 pad=0_0x0_0x0_0x0_0 lhs_dilate=1x1x1x1 rhs_dilate=1x1x1x1}, to_apply=function.6
      ROOT tuple.8 = (f32[1,2,2,2]) tuple(reduce-window.7)
    }
    ");
}

#[test]
fn softmax_subtracts_the_maximum() {
    let graph = "
        x = f32[2,5]
        y = Softmax(x)";
    assert_snapshot!(check(graph), @r"
    function.6 {
      parameter.3 = f32[] parameter(0)
      parameter.4 = f32[] parameter(1)
      ROOT maximum.5 = f32[] maximum(parameter.3, parameter.4)
    }
    function.15 {
      parameter.12 = f32[] parameter(0)
      parameter.13 = f32[] parameter(1)
      ROOT add.14 = f32[] add(parameter.12, parameter.13)
    }
    ENTRY main.20 {
      parameter.1 = f32[2,5] parameter(0)
      constant.2 = f32[] constant(-inf)
      reduce.7 = f32[2] reduce(parameter.1, constant.2), dimensions={1}, to_apply=function.6
      broadcast.8 = f32[2,5] broadcast(reduce.7), dimensions={0}
      subtract.9 = f32[2,5] subtract(parameter.1, broadcast.8)
      exponential.10 = f32[2,5] exponential(subtract.9)
      constant.11 = f32[] constant(0.0)
      reduce.16 = f32[2] reduce(exponential.10, constant.11), dimensions={1}, to_apply=function.15
      broadcast.17 = f32[2,5] broadcast(reduce.16), dimensions={0}
      divide.18 = f32[2,5] divide(exponential.10, broadcast.17)
      ROOT tuple.19 = (f32[2,5]) tuple(divide.18)
    }
    ");
}
