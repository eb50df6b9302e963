//! Changes of shape that respect run-time sizes.

use super::gather_along;
use crate::prelude::*;

/// Whether all padding comes after all elements, in row-major order.
fn is_dense(sizes: &[Size]) -> bool {
    let mut inner = sizes.iter().skip_while(|size| size.fixed() == Some(1)).skip(1);
    inner.all(|size| size.fixed().is_some())
}

/// Row-major offsets in the shape `from`, as the offsets of the same positions in `to`.
fn restrided<'b>(offsets: Tensor<'b>, from: &[Size<'b>], to: &[Size<'b>]) -> Tensor<'b> {
    if is_dense(from) && is_dense(to) {
        return offsets;
    }
    let scalar = |size: Size<'b>| size.scalar(offsets.builder(), Dtype::S32);
    let (mut rest, mut result, mut stride) = (offsets, offsets.zeros_like(), Size::Fixed(1));
    for (old, &new) in from.iter().zip(to).rev() {
        let old = scalar(old.max(1));
        (rest, result, stride) = (rest / old, result + rest % old * scalar(stride), stride * new);
    }
    result
}

impl<'b> Bounded<'b> {
    /// Axis `i` of the result is the axis `axes[i]`, or else a new one. The axes keep their order,
    /// and those left out must have size 1.
    pub fn with_axes(&self, axes: &[Option<usize>]) -> Bounded<'b> {
        let bound = |axis: usize| if axes.contains(&Some(axis)) { self.data.dim(axis) } else { 1 };
        let data = self.data.resize(&(0..self.rank()).map(bound).collect::<Vec<_>>());
        let dims: Vec<i64> = axes.iter().map(|axis| axis.map_or(1, bound)).collect();
        let sizes = axes.iter().map(|axis| axis.map_or(1.into(), |axis| self.sizes[axis]));
        Bounded { data: data.reshape(&dims), sizes: sizes.collect() }
    }

    pub fn insert_axis(&self, axis: usize) -> Bounded<'b> {
        let mut axes: Vec<Option<usize>> = (0..self.rank()).map(Some).collect();
        axes.insert(axis, None);
        self.with_axes(&axes)
    }

    pub fn transpose(&self, order: &[usize]) -> Bounded<'b> {
        let sizes = order.iter().map(|&axis| self.sizes[axis]).collect();
        Bounded { data: self.data.transpose(order), sizes }
    }

    /// The data at the bounds of `sizes`, which its own sizes must equal. An axis where they can't
    /// is left alone, for a shape rule to refuse.
    pub fn conform(&self, sizes: &[Size<'b>]) -> Tensor<'b> {
        let mut dims = self.data.dims().to_vec();
        for ((dim, own), &size) in dims.iter_mut().zip(&self.sizes).zip(sizes) {
            *dim = own.equate(size).map_or(*dim, |_| size.bound());
        }
        self.data.resize(&dims)
    }

    /// Gives `axis` the size `target`, which its own must equal unless it is 1.
    pub fn stretch(&mut self, axis: usize, target: Size<'b>) {
        let own = std::mem::replace(&mut self.sizes[axis], target);
        let mut dims = self.data.dims().to_vec();
        dims[axis] = target.bound();
        let resized = self.data.resize(&dims);
        self.data = match own.varying() {
            Some(size) if own.can_be(1) && !own.same_as(target) => {
                size.eq(1).select(self.data.slice_axis(axis, 0, 1), resized)
            }
            _ => resized,
        };
    }

    /// NumPy's broadcast, where a run-time size that turns out to be 1 is repeated too.
    pub fn broadcast_to(&self, sizes: &[Size<'b>]) -> Bounded<'b> {
        let mut source = self.clone();
        for (axis, &target) in (0..self.rank()).rev().zip(sizes.iter().rev()) {
            let own = self.sizes[axis];
            if own.fixed() != Some(1) && (own.can_be(1) || own.equate(target).is_some()) {
                source.stretch(axis, target);
            }
        }
        Bounded::full(source.data, sizes)
    }

    pub fn flatten(&self) -> Result<Bounded<'b>> {
        self.reshape(&[Size::product(&self.sizes)])
    }

    /// Axes that both shapes start or end with stay as they are. Between them, elements are
    /// gathered if padding lies among them in either shape: `[<=2, <=3]` at the size `[2, 2]` is
    /// stored as `a b . c d .`, and flattened is `a b c d . .`.
    pub fn reshape(&self, sizes: &[Size<'b>]) -> Result<Bounded<'b>> {
        let (dims, own_dims) = (Size::bounds(sizes), self.data.dims());
        let result =
            |data: Tensor<'b>| Bounded { data: data.reshape(&dims), sizes: sizes.to_vec() };
        if self.is_static() && Size::all_fixed(sizes).is_some() {
            return Ok(result(self.data));
        }
        let count = tpubridge_tensor::element_count(&dims);
        let fits =
            count.is_some() && Size::product(sizes).equate(Size::product(&self.sizes)).is_some();
        require!(fits, "{self} can't be reshaped to {dims:?}");

        let same = |(a, b): &(&Size, &Size)| a.same_as(**b);
        let start = self.sizes.iter().zip(sizes).take_while(same).count();
        let ends = self.sizes[start..].iter().rev().zip(sizes[start..].iter().rev());
        let kept = ends.take_while(same).count();
        let (from, to) =
            (&self.sizes[start..self.rank() - kept], &sizes[start..sizes.len() - kept]);
        let merged = |dims: &[i64]| {
            let (front, back) = dims.split_at(dims.len() - kept);
            [&front[..start], &[front[start..].iter().product()], back].concat()
        };
        let (mut data, target) = (self.data.reshape(&merged(own_dims)), merged(&dims));
        if !is_dense(from) || !is_dense(to) {
            let most = data.dim(start).max(target[start]);
            ensure!(
                most <= i32::MAX.into(),
                Unsupported,
                "{self} is too large to have run-time sizes"
            );
            let bounds =
                |sizes: &[Size]| sizes.iter().map(|size| size.bound().into()).collect::<Vec<_>>();
            let offsets = data.builder().iota(Dtype::S32, &[target[start]], 0);
            let offsets = restrided(restrided(offsets, &bounds(to), to), from, &bounds(from));
            data = gather_along(data, offsets, start, 0)?;
        }
        Ok(result(data.resize(&target)))
    }
}
