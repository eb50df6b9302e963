use insta::assert_snapshot;

use crate::notation::check;

#[test]
fn contrast_scales_around_the_mean_of_each_channel() {
    let graph = "
        x = f32[1,2,2,3]
        y = AdjustContrastv2(x, 2.0)";
    assert_snapshot!(check(graph), @r"
    function.7 {
      parameter.4 = f32[] parameter(0)
      parameter.5 = f32[] parameter(1)
      ROOT add.6 = f32[] add(parameter.4, parameter.5)
    }
    ENTRY main.18 {
      parameter.1 = f32[1,2,2,3] parameter(0)
      constant.2 = f32[] constant(2.0)
      constant.3 = f32[] constant(0.0)
      reduce.8 = f32[1,3] reduce(parameter.1, constant.3), dimensions={1,2}, to_apply=function.7
      constant.9 = f32[] constant(4.0)
      broadcast.10 = f32[1,3] broadcast(constant.9), dimensions={}
      divide.11 = f32[1,3] divide(reduce.8, broadcast.10)
      broadcast.12 = f32[1,2,2,3] broadcast(divide.11), dimensions={0,3}
      subtract.13 = f32[1,2,2,3] subtract(parameter.1, broadcast.12)
      broadcast.14 = f32[1,2,2,3] broadcast(constant.2), dimensions={}
      multiply.15 = f32[1,2,2,3] multiply(subtract.13, broadcast.14)
      add.16 = f32[1,2,2,3] add(multiply.15, broadcast.12)
      ROOT tuple.17 = (f32[1,2,2,3]) tuple(add.16)
    }
    ");
}

#[test]
fn a_nearest_resize_picks_pixels() {
    let graph = "
        x = f32[1,2,2,1]
        y = ResizeNearestNeighbor(x, [2,3])";
    assert_snapshot!(check(graph), @r"
    ENTRY main.7 {
      parameter.1 = f32[1,2,2,1] parameter(0)
      constant.2 = s32[3] constant({0,0,1})
      gather.3 = f32[1,2,3,1] gather(parameter.1, constant.2), index_vector_dim=1, offset_dims={0,1,3}, collapsed_slice_dims={2}, start_index_map={2}, slice_sizes={1,2,1,1}
      reshape.4 = f32[1,2,1,3,1] reshape(gather.3)
      reshape.5 = f32[1,2,3,1] reshape(reshape.4)
      ROOT tuple.6 = (f32[1,2,3,1]) tuple(reshape.5)
    }
    ");
}
