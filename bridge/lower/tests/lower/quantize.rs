use insta::assert_snapshot;

use crate::notation::check;

#[test]
fn a_quantized_value_is_steps_from_its_zero_point() {
    let graph = "
        x = f32[2]
        q = UniformQuantize(x, 0.5, 3) Tout=qint8 quantization_min_val=-128 quantization_max_val=127
        y = UniformDequantize(q, 0.5, 3) Tout=f32 quantization_min_val=-128 quantization_max_val=127";
    assert_snapshot!(check(graph), @r"
    ENTRY main.41 {
      parameter.1 = f32[2] parameter(0)
      constant.2 = f32[] constant(0.5)
      constant.3 = s32[] constant(3)
      constant.4 = f64[] constant(1.0)
      constant.5 = f64[] constant(0.5)
      divide.6 = f64[] divide(constant.4, constant.5)
      convert.7 = f32[] convert(divide.6)
      broadcast.8 = f32[2] broadcast(convert.7), dimensions={}
      multiply.9 = f32[2] multiply(parameter.1, broadcast.8)
      broadcast.10 = f32[2] broadcast(constant.2), dimensions={}
      add.11 = f32[2] add(multiply.9, broadcast.10)
      floor.12 = f32[2] floor(add.11)
      convert.13 = s32[2] convert(floor.12)
      constant.14 = s32[] constant(0)
      minimum.15 = s32[] minimum(constant.3, constant.14)
      constant.16 = s32[] constant(-2147483648)
      subtract.17 = s32[] subtract(constant.16, minimum.15)
      maximum.18 = s32[] maximum(constant.3, constant.14)
      constant.19 = s32[] constant(2147483647)
      subtract.20 = s32[] subtract(constant.19, maximum.18)
      broadcast.21 = s32[2] broadcast(subtract.17), dimensions={}
      maximum.22 = s32[2] maximum(convert.13, broadcast.21)
      broadcast.23 = s32[2] broadcast(subtract.20), dimensions={}
      minimum.24 = s32[2] minimum(maximum.22, broadcast.23)
      broadcast.25 = s32[2] broadcast(constant.3), dimensions={}
      add.26 = s32[2] add(minimum.24, broadcast.25)
      constant.27 = s32[] constant(127)
      broadcast.28 = s32[2] broadcast(constant.27), dimensions={}
      minimum.29 = s32[2] minimum(add.26, broadcast.28)
      constant.30 = s32[] constant(-128)
      broadcast.31 = s32[2] broadcast(constant.30), dimensions={}
      maximum.32 = s32[2] maximum(minimum.29, broadcast.31)
      convert.33 = s8[2] convert(maximum.32)
      convert.34 = s32[2] convert(convert.33)
      broadcast.35 = s32[2] broadcast(constant.3), dimensions={}
      subtract.36 = s32[2] subtract(convert.34, broadcast.35)
      convert.37 = f32[2] convert(subtract.36)
      broadcast.38 = f32[2] broadcast(constant.2), dimensions={}
      multiply.39 = f32[2] multiply(convert.37, broadcast.38)
      ROOT tuple.40 = (f32[2]) tuple(multiply.39)
    }
    ");
}

#[test]
fn a_scale_for_each_channel_must_fit_the_input() {
    let graph = "
        x = f32[2,3]
        y = FakeQuantWithMinMaxVarsPerChannel(x, [0.0,0.0], [1.0,1.0])";
    assert_snapshot!(check(graph), @r"
    error[invalid-node]: `min` must have the shape [3], but it is f32[2]
      --> node `y` (FakeQuantWithMinMaxVarsPerChannel)
      note: of its inputs, `x:0` is f32[2,3], `constant_1:0` is f32[2], `constant_2:0` is f32[2]
      help: check the shapes given with `Program.feeds` or `Feed.example`, and the node's attributes
    ");
}
