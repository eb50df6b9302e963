use insta::assert_snapshot;

use crate::notation::check;

#[test]
fn a_branch_takes_the_outer_values_that_it_uses() {
    let graph = "
        x = f32[2]
        p = pred[]
        sides = Switch(x, p)
        no = Neg(sides:0)
        yes = Exp(sides:1)
        y = Merge(no, yes)";
    assert_snapshot!(check(graph), @r"
    branch.7 {
      parameter.3 = (f32[2]) parameter(0)
      get-tuple-element.4 = f32[2] get-tuple-element(parameter.3), index=0
      exponential.5 = f32[2] exponential(get-tuple-element.4)
      ROOT tuple.6 = (f32[2]) tuple(exponential.5)
    }
    branch.13 {
      parameter.9 = (f32[2]) parameter(0)
      get-tuple-element.10 = f32[2] get-tuple-element(parameter.9), index=0
      negate.11 = f32[2] negate(get-tuple-element.10)
      ROOT tuple.12 = (f32[2]) tuple(negate.11)
    }
    ENTRY main.18 {
      parameter.1 = f32[2] parameter(0)
      parameter.2 = pred[] parameter(1)
      tuple.8 = (f32[2]) tuple(parameter.1)
      tuple.14 = (f32[2]) tuple(parameter.1)
      conditional.15 = (f32[2]) conditional(parameter.2, tuple.8, tuple.14), branch_computations={branch.7,branch.13}
      get-tuple-element.16 = f32[2] get-tuple-element(conditional.15), index=0
      ROOT tuple.17 = (f32[2]) tuple(get-tuple-element.16)
    }
    ");
}

#[test]
fn a_list_is_a_buffer_with_a_leading_axis() {
    let graph = "
        x = f32[3,2]
        i = s32[]
        list = TensorListFromTensor(x, [2])
        y = TensorListGetItem(list, i, [2]) element_dtype=f32";
    assert_snapshot!(check(graph), @r"
    ENTRY main.7 {
      parameter.1 = f32[3,2] parameter(0)
      parameter.2 = s32[] parameter(1)
      constant.3 = s32[] constant(0)
      dynamic-slice.4 = f32[1,2] dynamic-slice(parameter.1, parameter.2, constant.3), dynamic_slice_sizes={1,2}
      reshape.5 = f32[2] reshape(dynamic-slice.4)
      ROOT tuple.6 = (f32[2]) tuple(reshape.5)
    }
    ");
}
