//! A box of evenly spaced positions in a tensor: what the slicing ops read and write.

use crate::prelude::*;

/// The positions `first + i * stride` for `i` in `0..length`.
#[derive(Clone, Copy)]
pub struct Span<'b> {
    pub first: Size<'b>,
    pub length: Size<'b>,
    pub stride: i64,
}

impl<'b> Span<'b> {
    pub fn whole(length: Size<'b>) -> Span<'b> {
        Span { first: 0.into(), length, stride: 1 }
    }

    /// The most positions.
    fn bound(self) -> i64 {
        self.length.bound()
    }

    /// The distance that the most positions cover.
    fn extent(self) -> i64 {
        ((self.bound() - 1) * self.stride.abs() + 1).max(0)
    }

    /// Where the extent starts, counted in the direction of the stride along an axis of `size`.
    fn lead(self, size: i64) -> Size<'b> {
        if self.stride > 0 { self.first } else { Size::Fixed(size - 1) - self.first }
    }

    /// The least position, if the extent is certain to lie inside an axis of `size`.
    fn lowest(self, size: i64) -> Option<Size<'b>> {
        let lowest = || if self.stride > 0 { self.first } else { self.first - (self.extent() - 1) };
        (self.lead(size).range().1 + self.extent() <= size).then(lowest)
    }
}

pub struct Window<'b> {
    /// One for each axis of the tensor.
    spans: Vec<Span<'b>>,
    dims: Vec<i64>,
    /// For each axis of the window's content, the tensor's axis; `None` for a new one.
    pub(super) axes: Vec<Option<usize>>,
}

impl<'b> Window<'b> {
    /// Spans are moved and cut to lie inside a tensor of `dims`.
    pub fn new(spans: Vec<Span<'b>>, dims: &[i64]) -> Window<'b> {
        let inside = |(span, &size): (Span<'b>, &i64)| {
            let stride = span.stride.clamp(-size.max(1), size.max(1));
            let length = span.length.clamp(0, Size::Fixed(size).div_ceil(stride.abs()));
            let least = ((length.range().0 - 1) * stride.abs() + 1).max(1);
            let (low, high) = if stride > 0 { (0, size - least) } else { (least - 1, size - 1) };
            let span = Span { first: span.first.clamp(low, high), length, stride };
            let room = (Size::Fixed(size) - span.lead(size).range().0).div_ceil(stride.abs());
            let span = Span { length: length.min(room), ..span };
            match span {
                span if span.bound() <= 0 || size == 0 => Span::whole(0.into()),
                span if span.bound() == 1 => Span { stride: 1, ..span },
                span => span,
            }
        };
        let spans = spans.into_iter().zip(dims).map(inside).collect();
        Window { spans, dims: dims.to_vec(), axes: (0..dims.len()).map(Some).collect() }
    }

    fn backward(&self) -> Vec<usize> {
        (0..self.spans.len()).filter(|&axis| self.spans[axis].stride < 0).collect()
    }

    pub fn read(&self, mut data: Tensor<'b>) -> Bounded<'b> {
        let (mut ranges, mut backward) = (Vec::new(), self.backward());
        for (axis, (span, &size)) in self.spans.iter().zip(&self.dims).enumerate() {
            let (extent, mut start) = (span.extent(), 0);
            match span.lowest(size) {
                Some(Size::Fixed(lowest)) => start = lowest,
                Some(Size::Varying(lowest)) => data = data.dynamic_slice_axis(axis, lowest, extent),
                // A dynamic slice would move back to fit, so the tensor is made long enough.
                None => {
                    if span.stride < 0 {
                        data = data.reverse(&[axis]);
                        backward.retain(|&each| each != axis);
                    }
                    let lead = span.lead(size).scalar(data.builder(), Dtype::S32);
                    data = data.pad_axis(0, axis, 0, extent).dynamic_slice_axis(axis, lead, extent);
                }
            }
            ranges.push([start, start + extent, span.stride.abs()]);
        }
        let sizes = self.spans.iter().map(|span| span.length).collect();
        Bounded { data: data.slice(&ranges).reverse(&backward), sizes }.with_axes(&self.axes)
    }

    /// `value`, which broadcasts to the content, with the tensor's axes and at the spans' bounds.
    fn fit(&self, value: &Bounded<'b>) -> Tensor<'b> {
        let length = |axis: &Option<usize>| axis.map_or(1.into(), |axis| self.spans[axis].length);
        let content = value.broadcast_to(&self.axes.iter().map(length).collect::<Vec<_>>());
        content.data.reshape(&self.spans.iter().map(|span| span.bound()).collect::<Vec<_>>())
    }

    /// A tensor that holds `value` in the window and the scalar `fill` elsewhere.
    pub fn spread(&self, value: &Bounded<'b>, fill: Tensor<'b>) -> Tensor<'b> {
        self.surround(self.fit(value), fill)
    }

    fn surround(&self, fitted: Tensor<'b>, fill: Tensor<'b>) -> Tensor<'b> {
        let lengths = self.spans.iter().map(|span| span.length).collect();
        let gaps = |(span, &size): (&Span, &i64)| {
            let interior = span.stride.abs() - 1;
            match span.lead(size) {
                Size::Fixed(low) => Padding { low, high: size - low - span.extent(), interior },
                Size::Varying(_) => Padding { low: 0, high: 0, interior },
            }
        };
        let padding: Vec<Padding> = self.spans.iter().zip(&self.dims).map(gaps).collect();
        let mut data = Bounded { data: fitted, sizes: lengths }.filled(fill).pad(fill, &padding);
        for (axis, (span, &size)) in self.spans.iter().zip(&self.dims).enumerate() {
            let Size::Varying(lead) = span.lead(size) else { continue };
            let mut dims = data.dims().to_vec();
            dims[axis] = size.max(span.lead(size).range().1 + span.extent());
            let around = fill.broadcast_to(&dims);
            data = around.dynamic_update_axis(data, axis, lead).slice_axis(axis, 0, size);
        }
        data.reverse(&self.backward())
    }

    /// `data` with `value` in the window.
    pub fn write(&self, data: Tensor<'b>, value: impl Into<Bounded<'b>>) -> Result<Tensor<'b>> {
        let (hlo, value) = (data.builder(), self.fit(&value.into()));
        let start = |(span, &size): (&Span<'b>, &i64)| {
            let dense = span.stride.abs() == 1 && span.length.fixed().is_some();
            Some(span.lowest(size).filter(|_| dense)?.scalar(hlo, Dtype::S32))
        };
        Ok(match self.spans.iter().zip(&self.dims).map(start).collect::<Option<Vec<_>>>() {
            Some(starts) => data.dynamic_update_slice(value.reverse(&self.backward()), &starts),
            None => {
                let everywhere = hlo.full(Dtype::Pred, value.dims(), true);
                let inside = self.surround(everywhere, hlo.scalar(Dtype::Pred, false));
                inside.select(self.surround(value, value.scalar_like(0)), data)
            }
        })
    }
}
