//! Operations that move elements by indices known at run time.

use tpubridge_proto::xla::{GatherDimensionNumbers, HloInstructionProto, ScatterDimensionNumbers};

use super::{are_axes, dims_without, opcode, to_axes};
use crate::instruction::Op;
use crate::{Computation, Shape, Tensor};

impl<'b> Tensor<'b> {
    /// A window of `sizes` at scalar `starts`, which are clamped so that it lies inside.
    pub fn dynamic_slice(self, starts: &[Tensor<'b>], sizes: &[i64]) -> Tensor<'b> {
        require!(
            self.builder,
            self.holds_window(sizes),
            "a slice of {sizes:?} does not fit in {self}"
        );
        require!(
            self.builder,
            self.has_starts(starts),
            "{self} needs an integer start for each axis"
        );
        if sizes == self.dims() {
            return self;
        }
        let operands = [&[self], starts].concat();
        self.builder.add(Op::DynamicSlice, Shape::array(self.dtype(), sizes), &operands)
    }

    /// Overwrites a window at scalar `starts`, which are clamped so that it lies inside.
    pub fn dynamic_update_slice(self, update: Tensor<'b>, starts: &[Tensor<'b>]) -> Tensor<'b> {
        let fits = update.dtype() == self.dtype() && self.holds_window(update.dims());
        require!(self.builder, fits, "{update} does not fit in {self}");
        require!(
            self.builder,
            self.has_starts(starts),
            "{self} needs an integer start for each axis"
        );
        if update.dims() == self.dims() {
            return update;
        }
        let operands = [&[self, update], starts].concat();
        self.builder.add(Op::DynamicUpdateSlice, self.shape().clone(), &operands)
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
        numbers: GatherDimensionNumbers,
        slice_sizes: &[i64],
    ) -> Tensor<'b> {
        let map = IndexMap {
            window_axes: &numbers.offset_dims,
            collapsed: &numbers.collapsed_slice_dims,
            indexed: &numbers.start_index_map,
            vector_axis: numbers.index_vector_dim,
            operand_batch: &numbers.operand_batching_dims,
            indices_batch: &numbers.start_indices_batching_dims,
        };
        let dims = map.check(self, indices).and_then(|(batch, dropped)| {
            let thin =
                dropped.iter().all(|&axis| slice_sizes.get(axis).is_some_and(|&size| size <= 1));
            (thin && self.holds_window(slice_sizes)).then_some(())?;
            let (mut batch, mut window) =
                (batch.into_iter(), dims_without(slice_sizes, &dropped).into_iter());
            let next = |axis: i64| {
                if map.window_axes.contains(&axis) { window.next() } else { batch.next() }
            };
            (0..map.result_rank(indices) as i64).map(next).collect::<Option<Vec<i64>>>()
        });
        let Some(dims) = dims else {
            return self.builder.fail(format!(
                "slices of {slice_sizes:?} can't be gathered from {self} at {indices} with {numbers:?}"
            ));
        };
        let attributes = HloInstructionProto {
            gather_dimension_numbers: Some(numbers),
            gather_slice_sizes: slice_sizes.to_vec(),
            ..opcode("gather")
        };
        self.builder.instruction(
            attributes,
            Shape::Array(self.dtype(), dims),
            &[self, indices],
            &[],
        )
    }

    /// XLA's general scatter, with `combine(old, update)`. Windows that lie outside are skipped.
    pub fn scatter(
        self,
        indices: Tensor<'b>,
        updates: Tensor<'b>,
        numbers: ScatterDimensionNumbers,
        combine: Computation,
    ) -> Tensor<'b> {
        let map = IndexMap {
            window_axes: &numbers.update_window_dims,
            collapsed: &numbers.inserted_window_dims,
            indexed: &numbers.scatter_dims_to_operand_dims,
            vector_axis: numbers.index_vector_dim,
            operand_batch: &numbers.input_batching_dims,
            indices_batch: &numbers.scatter_indices_batching_dims,
        };
        let fits = map.check(self, indices).is_some_and(|(batch, dropped)| {
            let (window, room) = (to_axes(map.window_axes), dims_without(self.dims(), &dropped));
            updates.rank() == map.result_rank(indices)
                && dims_without(updates.dims(), &window) == batch
                && window.iter().zip(room).all(|(&axis, size)| updates.dim(axis) <= size)
        });
        let dtype = self.dtype();
        require!(
            self.builder,
            fits && updates.dtype() == dtype
                && self.builder.has_type(combine, &[dtype; 2], &[dtype]),
            "{updates} can't be scattered into {self} at {indices} with {numbers:?}"
        );
        let attributes =
            HloInstructionProto { scatter_dimension_numbers: Some(numbers), ..opcode("scatter") };
        self.builder.instruction(
            attributes,
            self.shape().clone(),
            &[self, indices, updates],
            &[combine],
        )
    }
}

/// The dimension numbers that gather and scatter share.
struct IndexMap<'a> {
    window_axes: &'a [i64],
    collapsed: &'a [i64],
    indexed: &'a [i64],
    vector_axis: i64,
    operand_batch: &'a [i64],
    indices_batch: &'a [i64],
}

impl IndexMap<'_> {
    fn result_rank(&self, indices: Tensor) -> usize {
        self.window_axes.len() + dims_without(indices.dims(), &[self.vector_axis as usize]).len()
    }

    /// The batch sizes of `indices`, and the axes of `operand` that windows lack.
    fn check(&self, operand: Tensor, indices: Tensor) -> Option<(Vec<i64>, Vec<usize>)> {
        let vector_axis =
            usize::try_from(self.vector_axis).ok().filter(|&axis| axis <= indices.rank())?;
        let dropped = to_axes(&[self.collapsed, self.operand_batch].concat());
        let (operand_batch, indices_batch) =
            (to_axes(self.operand_batch), to_axes(self.indices_batch));
        let valid = indices.dtype().is_integer()
            && indices.dims().get(vector_axis).copied().unwrap_or(1) == self.indexed.len() as i64
            && are_axes(&to_axes(&[self.indexed, self.operand_batch].concat()), operand.rank())
            && are_axes(&dropped, operand.rank())
            && dropped.len() + self.window_axes.len() == operand.rank()
            && are_axes(&to_axes(self.window_axes), self.result_rank(indices))
            && [self.window_axes, self.collapsed, self.operand_batch]
                .iter()
                .all(|axes| axes.is_sorted())
            && are_axes(&indices_batch, indices.rank())
            && !indices_batch.contains(&vector_axis)
            && operand_batch
                .iter()
                .map(|&a| operand.dim(a))
                .eq(indices_batch.iter().map(|&a| indices.dim(a)));
        valid.then(|| (dims_without(indices.dims(), &[vector_axis]), dropped))
    }
}
