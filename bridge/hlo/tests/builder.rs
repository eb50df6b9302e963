//! The builder's promises: its rules, what it knows at compile time, and what it writes.

use insta::assert_snapshot;
use prost::Message;
use tpubridge_hlo::{Builder, Dtype, Element, Entry, Literal, Shape, Tensor, to_text, xla};

fn parameter<'b>(hlo: &'b Builder, dtype: Dtype, dims: &[i64]) -> Tensor<'b> {
    hlo.parameter(Shape::array(dtype, dims))
}

fn text(params: &[Tensor], result: Tensor) -> String {
    let params = params.iter().map(|param| param.id().into()).collect();
    let entry =
        Entry { name: "test".into(), params, results: vec![result.id()], ..Entry::default() };
    to_text(&xla::HloModuleProto::decode(&result.builder().emit(&entry).unwrap()[..]).unwrap())
}

#[test]
fn operands_broadcast_and_dead_instructions_are_dropped() {
    let hlo = Builder::new();
    let (x, y) = (parameter(&hlo, Dtype::F32, &[2, 1]), parameter(&hlo, Dtype::F32, &[3]));
    x.exp();
    assert_snapshot!(text(&[x, y], hlo.on_behalf_of("sum", "AddV2", || x + y)), @"");
}

#[test]
fn an_outer_value_joins_the_state_of_a_loop() {
    let hlo = Builder::new();
    let x = parameter(&hlo, Dtype::F32, &[]);
    let power = hlo.repeat(3, &[x.scalar_like(1)], |_, state| vec![state[0] * x])[0];
    assert_snapshot!(text(&[x], power), @"");
}

#[test]
fn the_first_broken_rule_is_kept() {
    let hlo = Builder::new();
    let x = parameter(&hlo, Dtype::F32, &[2, 3]);
    (x + x.transpose(&[1, 0])).reverse(&[7]);
    assert_eq!(hlo.take_error().unwrap(), "the shapes f32[2,3] and f32[3,2] do not broadcast");
    assert_eq!(hlo.take_error(), None);
}

#[test]
fn each_element_is_known_by_itself() {
    let hlo = Builder::new();
    let count = parameter(&hlo, Dtype::S32, &[]);
    let shape = hlo.stack(&[count.clamp(0, 9), count.scalar_like(4), count], 0) * 2;
    let known = [Element::Between(0, 18), Element::Exact(8.into()), Element::Unknown];
    assert_eq!(shape.known_elements().unwrap(), known);
    assert_eq!(shape.at(0, 1).constant(), Some(Literal::scalar(Dtype::S32, 8)));
    // One less than anything is not a bound.
    assert_eq!((count.max(0) - 1).upper_bound(), None);

    assert_eq!(shape.obstacles().parameters[0].id(), count.id());
    count.assume(Literal::scalar(Dtype::S32, 11));
    assert_eq!(shape.constant().unwrap().to_i64s(), [18, 8, 22]);
}

#[test]
fn a_loop_that_may_stop_early_has_a_range_of_trips() {
    let hlo = Builder::new();
    let start = [hlo.scalar(Dtype::S32, 0), parameter(&hlo, Dtype::F32, &[])];
    let end = hlo.while_loop(&start, |s| s[0].lt(7) & s[1].gt(1), |s| vec![s[0] + 1, s[1] / 2]);
    assert_eq!(end[0].known_elements().unwrap(), [Element::Between(0, 7)]);
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let hlo = Builder::new();
    let end = (0..100_000).fold(hlo.scalar(Dtype::S32, 0), |sum, _| sum + 1);
    assert_eq!(end.constant().unwrap().to_i64s(), [100_000]);
    assert!(hlo.emit(&Entry { results: vec![end.id()], ..Entry::default() }).is_ok());
}
