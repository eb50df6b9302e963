use insta::assert_snapshot;

use crate::notation::check;

#[test]
fn an_algorithm_left_to_us_makes_floats_as_the_kernel_does() {
    let graph = "
        key = u64[1]
        counter = u64[2]
        alg = StatelessRandomGetAlg()
        y = StatelessRandomUniformV2([2], key, counter, alg)";
    assert_snapshot!(check(graph), @r"
    ENTRY main.22 {
      parameter.1 = u64[1] parameter(0)
      parameter.2 = u64[2] parameter(1)
      reshape.3 = u64[] reshape(parameter.1)
      slice.4 = u64[1] slice(parameter.2), slice={[0:1:1]}
      reshape.5 = u64[] reshape(slice.4)
      slice.6 = u64[1] slice(parameter.2), slice={[1:2:1]}
      reshape.7 = u64[] reshape(slice.6)
      reshape.8 = u64[1] reshape(reshape.3)
      reshape.9 = u64[1] reshape(reshape.5)
      reshape.10 = u64[1] reshape(reshape.7)
      concatenate.11 = u64[3] concatenate(reshape.8, reshape.9, reshape.10), dimensions={0}
      rng-bit-generator.12 = (u64[3], u32[2]) rng-bit-generator(concatenate.11)
      get-tuple-element.13 = u32[2] get-tuple-element(rng-bit-generator.12), index=1
      constant.14 = u32[] constant(8388607)
      broadcast.15 = u32[2] broadcast(constant.14), dimensions={}
      and.16 = u32[2] and(get-tuple-element.13, broadcast.15)
      convert.17 = f32[2] convert(and.16)
      constant.18 = f32[] constant(1.1920928955078125e-7)
      broadcast.19 = f32[2] broadcast(constant.18), dimensions={}
      multiply.20 = f32[2] multiply(convert.17, broadcast.19)
      ROOT tuple.21 = (f32[2]) tuple(multiply.20)
    }
    ");
}

#[test]
fn philox_by_name_makes_floats_as_the_bridge_does() {
    let graph = "
        key = u64[1]
        counter = u64[2]
        y = StatelessRandomUniformV2([2], key, counter, 1)";
    assert_snapshot!(check(graph), @r"
    ENTRY main.22 {
      parameter.1 = u64[1] parameter(0)
      parameter.2 = u64[2] parameter(1)
      reshape.3 = u64[] reshape(parameter.1)
      slice.4 = u64[1] slice(parameter.2), slice={[0:1:1]}
      reshape.5 = u64[] reshape(slice.4)
      slice.6 = u64[1] slice(parameter.2), slice={[1:2:1]}
      reshape.7 = u64[] reshape(slice.6)
      reshape.8 = u64[1] reshape(reshape.3)
      reshape.9 = u64[1] reshape(reshape.5)
      reshape.10 = u64[1] reshape(reshape.7)
      concatenate.11 = u64[3] concatenate(reshape.8, reshape.9, reshape.10), dimensions={0}
      rng-bit-generator.12 = (u64[3], u32[2]) rng-bit-generator(concatenate.11)
      get-tuple-element.13 = u32[2] get-tuple-element(rng-bit-generator.12), index=1
      constant.14 = u32[] constant(9)
      broadcast.15 = u32[2] broadcast(constant.14), dimensions={}
      shift-right-logical.16 = u32[2] shift-right-logical(get-tuple-element.13, broadcast.15)
      convert.17 = f32[2] convert(shift-right-logical.16)
      constant.18 = f32[] constant(1.1920928955078125e-7)
      broadcast.19 = f32[2] broadcast(constant.18), dimensions={}
      multiply.20 = f32[2] multiply(convert.17, broadcast.19)
      ROOT tuple.21 = (f32[2]) tuple(multiply.20)
    }
    ");
}

#[test]
fn a_stateful_op_draws_from_the_device() {
    let graph = "
        y = RandomUniform([2]) dtype=f32";
    assert_snapshot!(check(graph), @r"
    ENTRY main.12 {
      constant.1 = u32[] constant(0)
      constant.2 = u32[] constant(4294967295)
      rng.3 = u32[2] rng(constant.1, constant.2)
      constant.4 = u32[] constant(8388607)
      broadcast.5 = u32[2] broadcast(constant.4), dimensions={}
      and.6 = u32[2] and(rng.3, broadcast.5)
      convert.7 = f32[2] convert(and.6)
      constant.8 = f32[] constant(1.1920928955078125e-7)
      broadcast.9 = f32[2] broadcast(constant.8), dimensions={}
      multiply.10 = f32[2] multiply(convert.7, broadcast.9)
      ROOT tuple.11 = (f32[2]) tuple(multiply.10)
    }
    ");
}
