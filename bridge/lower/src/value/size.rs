//! Arithmetic on sizes and offsets, each of which may or may not be known at compile time.

use std::ops;

use tpubridge_hlo::{Builder, Dtype, Element, Tensor};

#[derive(Clone, Copy)]
pub enum Size<'b> {
    Fixed(i64),
    /// An `s32` scalar.
    Varying(Tensor<'b>),
}

use Size::{Fixed, Varying};

impl From<i64> for Size<'_> {
    fn from(value: i64) -> Self {
        Fixed(value)
    }
}

impl<'b> Size<'b> {
    pub const HOW_TO_BOUND: &'static str = "or give it a bound, as `tf.minimum(size, 1024)` does";

    /// An integer scalar of any type. At run time it saturates at the ends of `s32`.
    pub fn of(scalar: Tensor<'b>) -> Size<'b> {
        let affine = scalar.affine();
        let saturated = |value: i128| value.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        let (low, high) = (saturated(affine.range.0), saturated(affine.range.1));
        if low == high {
            return Fixed(low);
        }
        if let Some(alias) = affine.alias {
            return Varying(scalar.builder().tensor(alias));
        }
        if low < i32::MIN.into() || high > i32::MAX.into() {
            let narrowed = scalar.convert(Dtype::S64).clamp(i32::MIN, i32::MAX);
            return Size::of(narrowed.convert(Dtype::S32));
        }
        Varying(scalar.convert(Dtype::S32).known_within(low, high))
    }

    /// The elements of a short tensor of integers.
    pub fn list(tensor: Tensor<'b>) -> Vec<Size<'b>> {
        let size = |(index, element): (usize, Element)| match element.exact() {
            Some(value) => Fixed(value.to_i64()),
            None => Size::of(tensor.flatten().at(0, index as i64)),
        };
        tensor.known_elements().unwrap_or_default().into_iter().enumerate().map(size).collect()
    }

    pub fn vector(hlo: &'b Builder, dtype: Dtype, sizes: &[Size<'b>]) -> Tensor<'b> {
        match Size::all_fixed(sizes) {
            Some(values) => hlo.vector(dtype, values),
            None => {
                hlo.stack(&sizes.iter().map(|size| size.scalar(hlo, dtype)).collect::<Vec<_>>(), 0)
            }
        }
    }

    pub fn all_fixed(sizes: &[Size]) -> Option<Vec<i64>> {
        sizes.iter().map(|size| size.fixed()).collect()
    }

    pub fn product(sizes: &[Size<'b>]) -> Size<'b> {
        sizes.iter().fold(Fixed(1), |product, &size| product * size)
    }

    pub fn fixed(self) -> Option<i64> {
        if let Fixed(value) = self { Some(value) } else { None }
    }

    pub fn varying(self) -> Option<Tensor<'b>> {
        if let Varying(tensor) = self { Some(tensor) } else { None }
    }

    pub fn scalar(self, hlo: &'b Builder, dtype: Dtype) -> Tensor<'b> {
        match self {
            Fixed(value) if dtype == Dtype::S32 => {
                hlo.scalar(dtype, value.clamp(i32::MIN.into(), i32::MAX.into()))
            }
            Fixed(value) => hlo.scalar(dtype, value),
            Varying(tensor) => tensor.convert(dtype),
        }
    }

    /// The least and the greatest value that it can have.
    pub fn range(self) -> (i64, i64) {
        match self {
            Fixed(value) => (value, value),
            Varying(tensor) => {
                let element = tensor.known_elements().and_then(|all| all.first().copied());
                let (low, high) = element.unwrap_or(Element::Unknown).range(Dtype::S32);
                (low as i64, high as i64)
            }
        }
    }

    /// Whether the two are certain to be equal.
    pub fn same_as(self, other: Size) -> bool {
        match (self, other) {
            (Fixed(a), Fixed(b)) => a == b,
            (Varying(a), Varying(b)) if a.id() == b.id() => true,
            _ => self.ratio(other).is_some_and(|(a, b)| a == b),
        }
    }

    /// The fixed proportion between two varying sizes, if one is known.
    pub fn ratio(self, other: Size) -> Option<(i64, i64)> {
        self.varying()?.affine().ratio(&other.varying()?.affine())
    }

    pub fn can_be(self, value: i64) -> bool {
        let (low, high) = self.range();
        (low..=high).contains(&value)
    }

    /// The greatest value that it can have.
    pub fn bound(self) -> i64 {
        self.range().1
    }

    pub fn bounds(sizes: &[Size]) -> Vec<i64> {
        sizes.iter().map(|size| size.bound()).collect()
    }

    /// The better known of two sizes that must be equal; `None` if they can't be.
    pub fn equate(self, other: Size<'b>) -> Option<Size<'b>> {
        let ((a, b), (c, d)) = (self.range(), other.range());
        let keeps = self.fixed().is_some() || (other.fixed().is_none() && b <= d);
        (a <= d && c <= b).then_some(if keeps { self } else { other })
    }

    fn combine(
        self,
        other: Size<'b>,
        fold: fn(i64, i64) -> i64,
        build: fn(Tensor<'b>, Tensor<'b>) -> Tensor<'b>,
    ) -> Size<'b> {
        match (self, other) {
            (Fixed(a), Fixed(b)) => Fixed(fold(a, b)),
            (Varying(either), _) | (_, Varying(either)) => {
                let [a, b] = [self, other].map(|size| size.scalar(either.builder(), Dtype::S32));
                Size::of(build(a, b))
            }
        }
    }

    pub fn min(self, other: impl Into<Size<'b>>) -> Size<'b> {
        match other.into() {
            other if self.same_as(other) || self.range().1 <= other.range().0 => self,
            other if other.range().1 <= self.range().0 => other,
            other => self.combine(other, i64::min, Tensor::min),
        }
    }

    pub fn max(self, other: impl Into<Size<'b>>) -> Size<'b> {
        match other.into() {
            other if self.same_as(other) || self.range().0 >= other.range().1 => self,
            other if other.range().0 >= self.range().1 => other,
            other => self.combine(other, i64::max, Tensor::max),
        }
    }

    pub fn clamp(self, low: impl Into<Size<'b>>, high: impl Into<Size<'b>>) -> Size<'b> {
        self.max(low).min(high)
    }

    /// `self < 0 ? negative : otherwise`.
    pub fn if_negative(self, negative: Size<'b>, otherwise: Size<'b>) -> Size<'b> {
        match (self, self.range()) {
            (_, (_, ..0)) => negative,
            (Varying(tensor), (..0, _)) => Size::select(tensor.lt(0), negative, otherwise),
            _ => otherwise,
        }
    }

    pub fn select(condition: Tensor<'b>, on_true: Size<'b>, on_false: Size<'b>) -> Size<'b> {
        let [a, b] = [on_true, on_false].map(|size| size.scalar(condition.builder(), Dtype::S32));
        Size::of(condition.select(a, b))
    }

    /// For a size that is not negative, and a positive divisor.
    pub fn div_ceil(self, divisor: i64) -> Size<'b> {
        (self + (divisor - 1)) / divisor
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $neutral:literal $fold:expr;)*) => {$(
        impl<'b, T: Into<Size<'b>>> ops::$trait<T> for Size<'b> {
            type Output = Size<'b>;

            fn $method(self, other: T) -> Size<'b> {
                match other.into() {
                    Fixed($neutral) => self,
                    other => self.combine(other, $fold, ops::$trait::$method),
                }
            }
        }
    )*};
}

operators! {
    Add add 0 i64::saturating_add;
    Sub sub 0 i64::saturating_sub;
    Mul mul 1 i64::saturating_mul;
    Div div 1 |a, b| a.checked_div(b).unwrap_or(0);
}
