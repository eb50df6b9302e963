//! Operations that move elements by a rule fixed at compile time.

use tpubridge_tensor::element_count;

use super::{are_axes, dims_without};
use crate::{Builder, Dtype, Operand, Operation, Shape, Tensor};

/// What `pad` adds along one axis. Negative edges crop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Padding {
    pub low: i64,
    pub high: i64,
    pub interior: i64,
}

impl Padding {
    pub fn edges(low: i64, high: i64) -> Padding {
        Padding { low, high, interior: 0 }
    }

    /// The size after padding; -1 if it overflows.
    pub(crate) fn apply(self, size: i64) -> i64 {
        let inside = i128::from((size - 1).max(0)) * i128::from(self.interior);
        let total = i128::from(size) + inside + i128::from(self.low) + i128::from(self.high);
        i64::try_from(total).unwrap_or(-1)
    }
}

impl Builder {
    /// Each element's own position along `axis`.
    pub fn iota(&self, dtype: Dtype, dims: &[i64], axis: usize) -> Tensor<'_> {
        require!(self, axis < dims.len(), "the shape {dims:?} has no axis {axis}");
        self.add(Operation::Iota(axis), Shape::array(dtype, dims), &[])
    }

    pub fn concat<'b>(&'b self, parts: &[Tensor<'b>], axis: usize) -> Tensor<'b> {
        let Some(&first) = parts.first() else {
            return self.fail("there is nothing to concatenate".to_owned());
        };
        require!(self, axis < first.rank(), "{first} has no axis {axis}");
        let others = dims_without(first.dims(), &[axis]);
        for part in parts {
            let alike = part.dtype() == first.dtype() && part.rank() == first.rank();
            let fits = alike && dims_without(part.dims(), &[axis]) == others;
            require!(self, fits, "{first} and {part} can't be joined along axis {axis}");
        }
        let parts: Vec<Tensor> = parts.iter().copied().filter(|part| part.dim(axis) > 0).collect();
        if parts.len() <= 1 {
            return parts.first().copied().unwrap_or(first);
        }
        let mut dims = first.dims().to_vec();
        dims[axis] = parts.iter().fold(0, |sum, part| part.dim(axis).saturating_add(sum));
        self.add(Operation::Concatenate(axis), Shape::Array(first.dtype(), dims), &parts)
    }

    /// Joins `parts` along a new axis.
    pub fn stack<'b>(&'b self, parts: &[Tensor<'b>], axis: usize) -> Tensor<'b> {
        let parts: Vec<Tensor> = parts.iter().map(|part| part.insert_axis(axis)).collect();
        self.concat(&parts, axis)
    }
}

impl<'b> Tensor<'b> {
    pub fn reshape(self, dims: &[i64]) -> Tensor<'b> {
        if dims == self.dims() {
            return self;
        }
        let same_count = element_count(dims) == Some(self.count());
        require!(self.builder, same_count, "{self} can't be reshaped to {dims:?}");
        self.derive(Operation::Reshape, dims.to_vec())
    }

    pub fn flatten(self) -> Tensor<'b> {
        self.reshape(&[self.count()])
    }

    /// Adds an axis of size 1.
    pub fn insert_axis(self, axis: usize) -> Tensor<'b> {
        require!(self.builder, axis <= self.rank(), "{self} can't get a new axis {axis}");
        let (before, after) = self.dims().split_at(axis);
        self.reshape(&[before, &[1], after].concat())
    }

    /// Drops axes of size 1.
    pub fn remove_axes(self, axes: &[usize]) -> Tensor<'b> {
        let ones = axes.iter().all(|&axis| self.dims().get(axis) == Some(&1));
        require!(self.builder, ones, "the axes {axes:?} of {self} are not all of size 1");
        self.reshape(&dims_without(self.dims(), axes))
    }

    /// NumPy's broadcast: axes are aligned at the end.
    pub fn broadcast_to(self, dims: &[i64]) -> Tensor<'b> {
        if dims == self.dims() {
            return self;
        }
        require!(self.builder, self.rank() <= dims.len(), "{self} does not broadcast to {dims:?}");
        self.broadcast_in(dims, &(dims.len() - self.rank()..dims.len()).collect::<Vec<_>>())
    }

    /// Makes axis `i` the axis `axes[i]` of the shape `dims`. Axes of size 1 are repeated.
    pub fn broadcast_in(self, dims: &[i64], axes: &[usize]) -> Tensor<'b> {
        let fits = axes.len() == self.rank()
            && are_axes(axes, dims.len())
            && axes.iter().zip(self.dims()).all(|(&axis, &size)| size == 1 || size == dims[axis]);
        require!(self.builder, fits, "{self} does not broadcast to {dims:?}");
        if !axes.is_sorted() {
            let mut order = self.axes();
            order.sort_by_key(|&own| axes[own]);
            let sorted: Vec<usize> = order.iter().map(|&own| axes[own]).collect();
            return self.transpose(&order).broadcast_in(dims, &sorted);
        }
        if element_count(dims) == Some(self.count()) && self.count() > 0 {
            return self.reshape(dims);
        }
        // HLO's broadcast only adds axes, so those to repeat are dropped first.
        let (kept, kept_dims): (Vec<usize>, Vec<i64>) =
            axes.iter().zip(self.dims()).filter(|&(&axis, &size)| size == dims[axis]).unzip();
        self.reshape(&kept_dims).derive(Operation::Broadcast(kept), dims.to_vec())
    }

    /// Axis `i` of the result is the axis `order[i]` of this tensor.
    pub fn transpose(self, order: &[usize]) -> Tensor<'b> {
        let valid = order.len() == self.rank() && are_axes(order, self.rank());
        require!(self.builder, valid, "{order:?} is not an order of the axes of {self}");
        if order.is_sorted() {
            return self;
        }
        self.derive(Operation::Transpose(order.to_vec()), self.sizes(order))
    }

    /// Moves one axis, and keeps the order of the others.
    pub fn move_axis(self, from: usize, to: usize) -> Tensor<'b> {
        require!(self.builder, from.max(to) < self.rank(), "{self} has no axis {}", from.max(to));
        let mut order = self.axes();
        order.remove(from);
        order.insert(to, from);
        self.transpose(&order)
    }

    pub fn reverse(self, axes: &[usize]) -> Tensor<'b> {
        require!(
            self.builder,
            are_axes(axes, self.rank()),
            "{axes:?} are not distinct axes of {self}"
        );
        if axes.is_empty() {
            self
        } else {
            self.derive(Operation::Reverse(axes.to_vec()), self.dims().to_vec())
        }
    }

    /// `ranges` has a start, a limit and a positive stride for each axis.
    pub fn slice(self, ranges: &[[i64; 3]]) -> Tensor<'b> {
        let inside = |(&[start, limit, stride], &size): (&[i64; 3], &i64)| {
            0 <= start && start <= limit && limit <= size && stride > 0
        };
        let valid = ranges.len() == self.rank() && ranges.iter().zip(self.dims()).all(inside);
        require!(
            self.builder,
            valid,
            "the slice (start, limit, stride) {ranges:?} is not inside {self}"
        );
        let length = |&[start, limit, stride]: &[i64; 3]| {
            ((limit - start) as u64).div_ceil(stride as u64) as i64
        };
        let dims: Vec<i64> = ranges.iter().map(length).collect();
        if dims == self.dims() {
            self
        } else {
            self.derive(Operation::Slice(ranges.to_vec()), dims)
        }
    }

    /// The positions `start..limit` along one axis.
    pub fn slice_axis(self, axis: usize, start: i64, limit: i64) -> Tensor<'b> {
        require!(self.builder, axis < self.rank(), "{self} has no axis {axis}");
        let mut ranges: Vec<[i64; 3]> = self.dims().iter().map(|&size| [0, size, 1]).collect();
        ranges[axis] = [start, limit, 1];
        self.slice(&ranges)
    }

    /// One position along `axis`, which is dropped.
    pub fn at(self, axis: usize, index: i64) -> Tensor<'b> {
        self.slice_axis(axis, index, index.saturating_add(1)).remove_axes(&[axis])
    }

    pub fn pad(self, value: impl Operand<'b>, padding: &[Padding]) -> Tensor<'b> {
        let (builder, value) = (self.builder, value.beside(self));
        let scalar = value.rank() == 0 && value.dtype() == self.dtype();
        require!(builder, scalar, "{self} can't be padded with {value}");
        let valid = padding.len() == self.rank() && padding.iter().all(|each| each.interior >= 0);
        require!(builder, valid, "{self} can't take the padding {padding:?}");
        if padding.iter().all(|&each| each == Padding::default()) {
            return self;
        }
        let dims = padding.iter().zip(self.dims()).map(|(each, &size)| each.apply(size)).collect();
        builder.add(
            Operation::Pad(padding.to_vec()),
            Shape::Array(self.dtype(), dims),
            &[self, value],
        )
    }

    pub fn pad_axis(self, value: impl Operand<'b>, axis: usize, low: i64, high: i64) -> Tensor<'b> {
        require!(self.builder, axis < self.rank(), "{self} has no axis {axis}");
        let mut padding = vec![Padding::default(); self.rank()];
        padding[axis] = Padding::edges(low, high);
        self.pad(value, &padding)
    }

    /// Pads with zeros, or crops, at the high end of each axis.
    pub fn resize(self, dims: &[i64]) -> Tensor<'b> {
        require!(self.builder, dims.len() == self.rank(), "{self} can't be resized to {dims:?}");
        let grow = |(&new, &old): (&i64, &i64)| Padding::edges(0, new.saturating_sub(old));
        self.pad(0, &dims.iter().zip(self.dims()).map(grow).collect::<Vec<_>>())
    }
}
