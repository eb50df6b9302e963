//! Carries what is known of a few integers past a place that the evaluator can't see through: a
//! loop's state, or a stack.

use tpubridge_hlo::{Dtype, Element, Tensor};

/// Whether `tensor` could be a counter or a shape.
fn is_followed(tensor: Tensor) -> bool {
    matches!(tensor.dtype(), Dtype::S32 | Dtype::S64) && tensor.rank() <= 1 && tensor.count() <= 8
}

/// The range of each element, if `tensor` is one that is followed.
pub fn of(tensor: Tensor) -> Option<Vec<Element>> {
    is_followed(tensor).then(|| tensor.known_elements())?
}

/// Whether each of `outer` holds the range of its partner in `inner`. An empty list holds nothing.
pub fn contain(outer: &[Element], inner: &[Element], dtype: Dtype) -> bool {
    let contains = |(outer, inner): (&Element, &Element)| {
        let (outer, inner) = (outer.range(dtype), inner.range(dtype));
        outer.0 <= inner.0 && inner.1 <= outer.1
    };
    outer.len() >= inner.len() && outer.iter().zip(inner).all(contains)
}

/// `leaf`, with a range for each of its elements.
pub fn within<'b>(leaf: Tensor<'b>, known: &[Element]) -> Tensor<'b> {
    if !is_followed(leaf) || known.iter().all(|&element| element == Element::Unknown) {
        return leaf;
    }
    let element = |(known, at): (&Element, i64)| {
        let (low, high) = known.range(leaf.dtype());
        leaf.flatten().slice_axis(0, at, at + 1).known_within(low as i64, high as i64)
    };
    let elements: Vec<Tensor> = known.iter().zip(0..).map(element).collect();
    leaf.builder().concat(&elements, 0).reshape(leaf.dims())
}
