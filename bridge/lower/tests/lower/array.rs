use insta::assert_snapshot;

use crate::notation::check;

#[test]
fn reverse_counts_negative_axes_from_the_end() {
    let graph = "
        x = f32[2,3]
        y = ReverseV2(x, [-1])";
    assert_snapshot!(check(graph), @r"
    ENTRY main.4 {
      parameter.1 = f32[2,3] parameter(0)
      reverse.2 = f32[2,3] reverse(parameter.1), dimensions={1}
      ROOT tuple.3 = (f32[2,3]) tuple(reverse.2)
    }
    ");
}

#[test]
fn a_gather_replaces_its_axis_with_those_of_the_indices() {
    let graph = "
        x = f32[5,3]
        i = s32[2]
        y = GatherV2(x, i, 0)";
    assert_snapshot!(check(graph), @r"
    ENTRY main.5 {
      parameter.1 = f32[5,3] parameter(0)
      parameter.2 = s32[2] parameter(1)
      gather.3 = f32[2,3] gather(parameter.1, parameter.2), index_vector_dim=1, offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, slice_sizes={1,3}
      ROOT tuple.4 = (f32[2,3]) tuple(gather.3)
    }
    ");
}

#[test]
fn shape_arithmetic_leaves_no_instruction() {
    let graph = "
        x = f32[2,3]
        shape = Shape(x)
        swapped = ReverseV2(shape, [0])
        y = Reshape(x, swapped)";
    assert_snapshot!(check(graph), @r"
    ENTRY main.4 {
      parameter.1 = f32[2,3] parameter(0)
      reshape.2 = f32[3,2] reshape(parameter.1)
      ROOT tuple.3 = (f32[3,2]) tuple(reshape.2)
    }
    ");
}

#[test]
fn an_axis_that_is_fed_is_refused_with_its_source() {
    let graph = "
        x = f32[2,3]
        axis = s32[]
        y = ExpandDims(x, axis)";
    assert_snapshot!(check(graph), @r"
    error[not-constant]: `dim` must be known at compile time
      --> node `y` (ExpandDims)
      note: `axis`: this input is known only at run time
      help: give the value of `axis` with `Feed.value`, or make it a constant in the graph
    ");
}
