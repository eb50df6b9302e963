//! One view of static and padded tensors.

use std::fmt;

use tpubridge_hlo::{Builder, Dtype, Literal, Operand, Tensor};

use super::{Size, Value};

/// A tensor at its bounds, with its true sizes. What lies past a size is arbitrary.
#[derive(Clone)]
pub struct Bounded<'b> {
    pub data: Tensor<'b>,
    /// A fixed size equals its bound.
    pub sizes: Vec<Size<'b>>,
}

impl<'b> From<Tensor<'b>> for Bounded<'b> {
    fn from(data: Tensor<'b>) -> Bounded<'b> {
        Bounded { data, sizes: data.dims().iter().map(|&size| size.into()).collect() }
    }
}

impl From<Bounded<'_>> for Value {
    fn from(Bounded { data, sizes }: Bounded) -> Value {
        Value::sized(data, &sizes.iter().map(|size| size.varying()).collect::<Vec<_>>())
    }
}

impl fmt::Display for Bounded<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Value::from(self.clone()).describe(self.data.builder()))
    }
}

impl<'b> Bounded<'b> {
    /// Sizes are clamped to the dimensions of `data`, which is cut to the most that they can be.
    pub fn new(data: Tensor<'b>, sizes: impl IntoIterator<Item = Size<'b>>) -> Bounded<'b> {
        let sizes = sizes.into_iter().chain(std::iter::repeat(Size::Fixed(i64::MAX)));
        let sizes: Vec<Size> =
            sizes.zip(data.dims()).map(|(size, &bound)| size.clamp(0, bound)).collect();
        let ranges: Vec<[i64; 3]> = sizes.iter().map(|size| [0, size.range().1, 1]).collect();
        Bounded { data: data.slice(&ranges), sizes }
    }

    pub fn of(hlo: &'b Builder, value: &Value) -> Option<Bounded<'b>> {
        let (data, sizes) = value.parts(hlo)?;
        if sizes.iter().all(Option::is_none) {
            return Some(data.into());
        }
        let size = |(size, &bound): (Option<Tensor<'b>>, &i64)| {
            size.map_or(bound.into(), |size| Size::of(size.known_within(0, bound)))
        };
        Some(Bounded::new(data, sizes.into_iter().zip(data.dims()).map(size)))
    }

    /// The scalar `value` at every position.
    pub fn full(value: Tensor<'b>, sizes: &[Size<'b>]) -> Bounded<'b> {
        Bounded { data: value.broadcast_to(&Size::bounds(sizes)), sizes: sizes.to_vec() }
    }

    /// Other data of the same sizes.
    pub fn map(&self, change: impl FnOnce(Tensor<'b>) -> Tensor<'b>) -> Bounded<'b> {
        Bounded { data: change(self.data), sizes: self.sizes.clone() }
    }

    pub fn is_static(&self) -> bool {
        self.sizes.iter().all(|size| size.fixed().is_some())
    }

    /// The value, if it and its sizes are known at compile time.
    pub fn constant(&self) -> Option<Literal> {
        self.is_static().then(|| self.data.constant())?
    }

    pub fn rank(&self) -> usize {
        self.sizes.len()
    }

    /// Whether each position lies within the sizes of `axes`; `None` if all do.
    pub fn inside(&self, axes: &[usize]) -> Option<Tensor<'b>> {
        let (hlo, dims) = (self.data.builder(), self.data.dims());
        let along = |&axis: &usize| {
            let size = self.sizes.get(axis)?.varying()?;
            Some(hlo.iota(Dtype::S32, dims, axis).lt(size))
        };
        axes.iter().filter_map(along).reduce(|a, b| a & b)
    }

    /// The data, with `fill` in the padding of `axes`.
    pub fn masked(&self, axes: &[usize], fill: impl Operand<'b>) -> Tensor<'b> {
        self.inside(axes).map_or(self.data, |inside| inside.select(self.data, fill))
    }

    /// The data, with `fill` in all of the padding.
    pub fn filled(&self, fill: impl Operand<'b>) -> Tensor<'b> {
        self.masked(&self.data.axes(), fill)
    }
}
