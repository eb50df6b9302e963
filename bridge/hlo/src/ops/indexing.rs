//! Operations that move elements by indices known at run time.

use super::reduce::{have_one_shape, shape_for_each};
use super::{are_axes, dims_without};
use crate::{Builder, Computation, Dtype, Operation, Shape, Tensor};

const NEEDS_STARTS: &str = "needs an integer start for each axis";

impl<'b> Tensor<'b> {
    /// A window of `sizes` at scalar `starts`, which are clamped so that it lies inside.
    pub fn dynamic_slice(self, starts: &[Tensor<'b>], sizes: &[i64]) -> Tensor<'b> {
        require!(
            self.builder,
            self.holds_window(sizes),
            "a slice of {sizes:?} does not fit in {self}"
        );
        require!(self.builder, self.has_starts(starts), "{self} {NEEDS_STARTS}");
        if sizes == self.dims() {
            return self;
        }
        let operands = [&[self], starts].concat();
        self.builder.add(Operation::DynamicSlice, Shape::array(self.dtype(), sizes), &operands)
    }

    /// Overwrites a window at scalar `starts`, which are clamped so that it lies inside.
    pub fn dynamic_update_slice(self, update: Tensor<'b>, starts: &[Tensor<'b>]) -> Tensor<'b> {
        let fits = update.dtype() == self.dtype() && self.holds_window(update.dims());
        require!(self.builder, fits, "{update} does not fit in {self}");
        require!(self.builder, self.has_starts(starts), "{self} {NEEDS_STARTS}");
        if update.dims() == self.dims() {
            return update;
        }
        let operands = [&[self, update], starts].concat();
        self.builder.add(Operation::DynamicUpdateSlice, self.shape().clone(), &operands)
    }

    /// `size` positions along one axis, from `start`.
    pub fn dynamic_slice_axis(self, axis: usize, start: Tensor<'b>, size: i64) -> Tensor<'b> {
        require!(self.builder, axis < self.rank(), "{self} has no axis {axis}");
        let mut sizes = self.dims().to_vec();
        sizes[axis] = size;
        self.dynamic_slice(&self.starts_along(axis, start), &sizes)
    }

    pub fn dynamic_update_axis(
        self,
        update: Tensor<'b>,
        axis: usize,
        start: Tensor<'b>,
    ) -> Tensor<'b> {
        require!(self.builder, axis < self.rank(), "{self} has no axis {axis}");
        self.dynamic_update_slice(update, &self.starts_along(axis, start))
    }

    fn starts_along(self, axis: usize, start: Tensor<'b>) -> Vec<Tensor<'b>> {
        let mut starts = vec![start.scalar_like(0); self.rank()];
        starts[axis] = start;
        starts
    }

    fn holds_window(self, sizes: &[i64]) -> bool {
        sizes.len() == self.rank()
            && sizes.iter().zip(self.dims()).all(|(s, d)| (0..=*d).contains(s))
    }

    fn has_starts(self, starts: &[Tensor]) -> bool {
        let valid = |start: &Tensor| {
            start.rank() == 0 && start.dtype().is_integer() && start.dtype() == starts[0].dtype()
        };
        starts.len() == self.rank() && starts.iter().all(valid)
    }

    /// XLA's general gather. Start indices are clamped.
    pub fn gather(
        self,
        indices: Tensor<'b>,
        map: impl Into<IndexMap>,
        sizes: &[i64],
    ) -> Tensor<'b> {
        let map = map.into();
        let dims = map.check(self, indices).and_then(|(batch, dropped)| {
            let thin = dropped.iter().all(|&axis| sizes.get(axis).is_some_and(|&size| size <= 1));
            (thin && self.holds_window(sizes)).then_some(())?;
            let (mut batch, mut window) =
                (batch.into_iter(), dims_without(sizes, &dropped).into_iter());
            let next =
                |axis| if map.window_axes.contains(&axis) { window.next() } else { batch.next() };
            (0..map.result_rank(indices)).map(next).collect::<Option<Vec<i64>>>()
        });
        let Some(dims) = dims else {
            return self.builder.fail(format!(
                "slices of {sizes:?} can't be gathered from {self} at {indices} with {map:?}"
            ));
        };
        let op = Operation::Gather(Box::new(map), sizes.to_vec());
        self.builder.add(op, Shape::Array(self.dtype(), dims), &[self, indices])
    }

    /// XLA's general scatter, with `combine(old, update)`. Windows that lie outside are skipped.
    pub fn scatter(
        self,
        indices: Tensor<'b>,
        updates: Tensor<'b>,
        map: impl Into<IndexMap>,
        combine: Computation,
    ) -> Tensor<'b> {
        self.builder.scatter(&[self], indices, &[updates], map.into(), combine)[0]
    }
}

impl Builder {
    /// Scatters into several tensors together. `combine` takes all old values, then all updates.
    pub fn scatter<'b>(
        &'b self,
        inputs: &[Tensor<'b>],
        indices: Tensor<'b>,
        updates: &[Tensor<'b>],
        map: IndexMap,
        combine: Computation,
    ) -> Vec<Tensor<'b>> {
        let whole = || {
            let alike = have_one_shape(inputs) && have_one_shape(updates);
            require!(self, alike, "tensors that are scattered together differ in shape");
            let (input, update) = (inputs[0], updates[0]);
            let fits = map.check(input, indices).is_some_and(|(batch, dropped)| {
                let (window, room) = (&map.window_axes, dims_without(input.dims(), &dropped));
                update.rank() == map.result_rank(indices)
                    && dims_without(update.dims(), window) == batch
                    && window.iter().zip(room).all(|(&axis, size)| update.dim(axis) <= size)
            });
            let dtypes: Vec<Dtype> = inputs.iter().map(|input| input.dtype()).collect();
            let typed = updates.iter().map(|each| each.dtype()).eq(dtypes.iter().copied())
                && self.has_type(combine, &dtypes.repeat(2), &dtypes);
            require!(
                self,
                fits && typed,
                "{update} can't be scattered into {input} at {indices} with {map:?}"
            );
            let (op, shape) =
                (Operation::Scatter(Box::new(map)), shape_for_each(inputs, input.dims()));
            self.add_calling(op, shape, &[inputs, &[indices], updates].concat(), &[combine])
        };
        whole().parts(inputs.len())
    }
}

/// How a gather or a scatter finds its windows in its operand.
#[derive(Clone, Debug, Default)]
pub struct IndexMap {
    /// The axes of a gather's result, or of a scatter's updates, that run along a window.
    pub window_axes: Vec<usize>,
    /// The axes of the operand that a window lacks, batch axes aside.
    pub collapsed: Vec<usize>,
    /// The axis of the operand for each component of an index.
    pub indexed: Vec<usize>,
    /// The axis of the indices that holds the components; their rank, if they are scalars.
    pub vector_axis: usize,
    /// Axes of the operand, and the axes of the indices that they follow.
    pub operand_batch: Vec<usize>,
    pub indices_batch: Vec<usize>,
}

impl IndexMap {
    /// Each index picks one position along `indexed`, and the window spans the other axes.
    pub fn picking(
        indexed: impl IntoIterator<Item = usize>,
        vector_axis: usize,
        window_axes: impl IntoIterator<Item = usize>,
    ) -> IndexMap {
        let (indexed, window_axes) = (Vec::from_iter(indexed), Vec::from_iter(window_axes));
        IndexMap {
            window_axes,
            collapsed: indexed.clone(),
            indexed,
            vector_axis,
            ..Self::default()
        }
    }

    /// The axes of the operand that windows lack.
    pub(crate) fn dropped(&self) -> Vec<usize> {
        [&self.collapsed[..], &self.operand_batch].concat()
    }

    fn result_rank(&self, indices: Tensor) -> usize {
        self.window_axes.len() + dims_without(indices.dims(), &[self.vector_axis]).len()
    }

    /// The batch sizes of `indices`, and the dropped axes.
    fn check(&self, operand: Tensor, indices: Tensor) -> Option<(Vec<i64>, Vec<usize>)> {
        let IndexMap { window_axes, collapsed, indexed, operand_batch, indices_batch, .. } = self;
        let (vector_axis, dropped) = (self.vector_axis, self.dropped());
        let valid = indices.dtype().is_integer()
            && vector_axis <= indices.rank()
            && indices.dims().get(vector_axis).copied().unwrap_or(1) == indexed.len() as i64
            && are_axes(&[&indexed[..], operand_batch].concat(), operand.rank())
            && are_axes(&dropped, operand.rank())
            && dropped.len() + window_axes.len() == operand.rank()
            && are_axes(window_axes, self.result_rank(indices))
            && [window_axes, collapsed, operand_batch].iter().all(|axes| axes.is_sorted())
            && are_axes(indices_batch, indices.rank())
            && !indices_batch.contains(&vector_axis)
            && operand.sizes(operand_batch) == indices.sizes(indices_batch);
        valid.then(|| (dims_without(indices.dims(), &[vector_axis]), dropped))
    }
}
