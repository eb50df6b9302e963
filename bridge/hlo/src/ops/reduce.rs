//! Operations that apply a scalar computation: reductions and sorts.

use super::{are_axes, dims_without, other_axes};
use crate::{Binary, Builder, Computation, Dtype, Id, Operation, Scalar, Shape, Tensor};

impl Binary {
    /// The value that this operation leaves others alone with.
    pub fn identity(self, dtype: Dtype) -> Scalar {
        match self {
            Binary::Multiply => 1.into(),
            Binary::Maximum => dtype.lowest(),
            Binary::Minimum => dtype.highest(),
            Binary::And => (-1).into(),
            _ => 0.into(),
        }
    }
}

impl Builder {
    /// A function of scalars. Of outer values it may use only constants.
    pub fn computation<'b>(
        &'b self,
        params: &[Dtype],
        build: impl FnOnce(&[Tensor<'b>]) -> Vec<Tensor<'b>>,
    ) -> Computation {
        self.computation_of(params.iter().map(|&dtype| Shape::array(dtype, &[])), build)
    }

    /// The computation `|a, b| op(a, b)`.
    pub fn reducer(&self, op: Binary, dtype: Dtype) -> Computation {
        if let Some(&known) = self.reducers.borrow().get(&(op, dtype)) {
            return known;
        }
        let reducer = self.computation(&[dtype; 2], |pair| vec![pair[0].binary(op, pair[1])]);
        if op.accepts(dtype) {
            self.reducers.borrow_mut().insert((op, dtype), reducer);
        }
        reducer
    }

    /// Whether `computation` maps scalars of these types to scalars of those.
    pub(crate) fn has_type(
        &self,
        computation: Computation,
        params: &[Dtype],
        results: &[Dtype],
    ) -> bool {
        let are = |ids: &[Id], dtypes: &[Dtype]| {
            let scalars = dtypes.iter().map(|&dtype| Shape::array(dtype, &[]));
            ids.iter().map(|&id| self.get(id).shape.clone()).eq(scalars)
        };
        let body = self.body(computation);
        are(&body.params, params) && are(&body.results, results)
    }

    /// Whether `inputs` can be folded `by` this reducer, starting from `initial`.
    pub(crate) fn can_fold(&self, inputs: &[Tensor], initial: &[Tensor], by: Computation) -> bool {
        let dtypes: Vec<Dtype> = inputs.iter().map(|input| input.dtype()).collect();
        let starts = initial.iter().map(|value| (value.dtype(), value.rank()));
        have_one_shape(inputs)
            && starts.eq(dtypes.iter().map(|&dtype| (dtype, 0)))
            && self.has_type(by, &dtypes.repeat(2), &dtypes)
    }

    /// Calls `function`, which returns a scalar of the type `result`, on each position of `inputs`.
    pub fn map(&self, inputs: &[Tensor], function: Computation, result: Dtype) -> Tensor<'_> {
        let dtypes: Vec<Dtype> = inputs.iter().map(|input| input.dtype()).collect();
        let fits = have_one_shape(inputs) && self.has_type(function, &dtypes, &[result]);
        require!(self, fits, "the function does not match its inputs");
        self.add_calling(
            Operation::Map,
            Shape::array(result, inputs[0].dims()),
            inputs,
            &[function],
        )
    }

    /// Folds several tensors together. `reducer` takes all accumulators, then all elements.
    pub fn reduce<'b>(
        &'b self,
        inputs: &[Tensor<'b>],
        initial: &[Tensor<'b>],
        axes: &[usize],
        reducer: Computation,
    ) -> Vec<Tensor<'b>> {
        let whole = || {
            let fits = self.can_fold(inputs, initial, reducer);
            require!(self, fits, "the reducer does not match its inputs");
            let first = inputs[0];
            require!(
                self,
                are_axes(axes, first.rank()),
                "{axes:?} are not distinct axes of {first}"
            );
            let shape = shape_for_each(inputs, &dims_without(first.dims(), axes));
            let operands = [inputs, initial].concat();
            self.add_calling(Operation::Reduce(axes.to_vec()), shape, &operands, &[reducer])
        };
        whole().parts(inputs.len())
    }

    /// Sorts several tensors together along `axis`, stably. `less` takes two elements of the first
    /// tensor, then two of the second, and so on.
    pub fn sort<'b>(
        &'b self,
        inputs: &[Tensor<'b>],
        axis: usize,
        less: Computation,
    ) -> Vec<Tensor<'b>> {
        self.sort_with(inputs, axis, less, true)
    }

    /// As [`Builder::sort`]. Unless it is `stable`, equal elements may change places.
    pub fn sort_with<'b>(
        &'b self,
        inputs: &[Tensor<'b>],
        axis: usize,
        less: Computation,
        stable: bool,
    ) -> Vec<Tensor<'b>> {
        let whole = || {
            let pairs: Vec<Dtype> = inputs.iter().flat_map(|input| [input.dtype(); 2]).collect();
            require!(
                self,
                have_one_shape(inputs),
                "tensors that are sorted together differ in shape"
            );
            require!(
                self,
                self.has_type(less, &pairs, &[Dtype::Pred]),
                "the comparator does not match its inputs"
            );
            require!(self, axis < inputs[0].rank(), "{} has no axis {axis}", inputs[0]);
            let shape = shape_for_each(inputs, inputs[0].dims());
            self.add_calling(Operation::Sort { axis, stable }, shape, inputs, &[less])
        };
        whole().parts(inputs.len())
    }
}

pub(super) fn have_one_shape(inputs: &[Tensor]) -> bool {
    inputs.first().is_some_and(|first| inputs.iter().all(|input| input.dims() == first.dims()))
}

/// An array of `dims` for each input: a tuple, unless there is just one.
pub(super) fn shape_for_each(inputs: &[Tensor], dims: &[i64]) -> Shape {
    match inputs {
        [only] => Shape::array(only.dtype(), dims),
        _ => Shape::Tuple(inputs.iter().map(|input| Shape::array(input.dtype(), dims)).collect()),
    }
}

impl<'b> Tensor<'b> {
    /// Folds `axes` away with `op`, in this tensor's own type.
    pub fn reduce(self, op: Binary, axes: &[usize]) -> Tensor<'b> {
        if axes.is_empty() {
            return self;
        }
        let initial = self.scalar_like(op.identity(self.dtype()));
        self.builder.reduce(&[self], &[initial], axes, self.builder.reducer(op, self.dtype()))[0]
    }

    /// A sum, which 16-bit floats accumulate in `f32`.
    pub fn sum(self, axes: &[usize]) -> Tensor<'b> {
        if axes.is_empty() { self } else { self.widened(|wide| wide.reduce(Binary::Add, axes)) }
    }

    /// Undoes a reduction of `axes` from the shape `dims`, by repeating.
    pub fn unreduce(self, dims: &[i64], axes: &[usize]) -> Tensor<'b> {
        self.broadcast_in(dims, &other_axes(dims.len(), axes))
    }

    /// The `k` largest along the last axis in total order, and their `s32` positions.
    pub fn top_k(self, k: i64) -> [Tensor<'b>; 2] {
        let whole = || {
            let mut dims = self.dims().to_vec();
            let enough = dims.pop().is_some_and(|size| (0..=size).contains(&k));
            require!(self.builder, enough, "the last axis of {self} does not have {k} elements");
            dims.push(k);
            let shape = Shape::Tuple(vec![
                Shape::array(self.dtype(), &dims),
                Shape::Array(Dtype::S32, dims),
            ]);
            self.builder.add(Operation::TopK(k), shape, &[self])
        };
        whole().pair()
    }
}
