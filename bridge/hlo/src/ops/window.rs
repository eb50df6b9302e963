//! Sliding windows.

use super::reduce::shape_for_each;
use crate::{Binary, Builder, Computation, Dtype, Operation, Padding, Tensor};

/// How a window moves along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowDim {
    pub size: i64,
    pub stride: i64,
    pub low: i64,
    pub high: i64,
    /// The distance between the window's own elements.
    pub window_dilation: i64,
    /// The distance between the input's elements.
    pub base_dilation: i64,
    pub reversed: bool,
}

impl WindowDim {
    /// A dense window that moves one step at a time, with no padding.
    pub fn of_size(size: i64) -> WindowDim {
        WindowDim {
            size,
            stride: 1,
            low: 0,
            high: 0,
            window_dilation: 1,
            base_dilation: 1,
            reversed: false,
        }
    }

    /// The number of positions in an input of this size; `None` if the window is invalid.
    pub fn positions(self, input: i64) -> Option<i64> {
        [self.size, self.stride, self.window_dilation, self.base_dilation]
            .iter()
            .all(|&n| n > 0)
            .then_some(())?;
        let padded = Padding { low: self.low, high: self.high, interior: self.base_dilation - 1 }
            .apply(input);
        let span = (self.size - 1).checked_mul(self.window_dilation)?.checked_add(1)?;
        (padded >= 0).then(|| if padded < span { 0 } else { (padded - span) / self.stride + 1 })
    }
}

pub(super) fn positions(window: &[WindowDim], dims: &[i64]) -> Option<Vec<i64>> {
    (window.len() == dims.len()).then_some(())?;
    window.iter().zip(dims).map(|(dim, &size)| dim.positions(size)).collect()
}

impl Builder {
    /// As [`Builder::reduce`], over each position of a window.
    pub fn reduce_window<'b>(
        &'b self,
        inputs: &[Tensor<'b>],
        initial: &[Tensor<'b>],
        window: &[WindowDim],
        reducer: Computation,
    ) -> Vec<Tensor<'b>> {
        let whole = || {
            let fits = self.can_fold(inputs, initial, reducer);
            require!(self, fits, "the reducer does not match its inputs");
            let Some(dims) = positions(window, inputs[0].dims()) else {
                return self.fail(format!("the window {window:?} does not suit {}", inputs[0]));
            };
            let (op, shape) =
                (Operation::ReduceWindow(window.to_vec()), shape_for_each(inputs, &dims));
            self.add_calling(op, shape, &[inputs, initial].concat(), &[reducer])
        };
        whole().parts(inputs.len())
    }
}

impl<'b> Tensor<'b> {
    /// Folds each position of `window` with `op`. Padding counts for nothing.
    pub fn reduce_window(self, op: Binary, window: &[WindowDim]) -> Tensor<'b> {
        let initial = self.scalar_like(op.identity(self.dtype()));
        let reducer = self.builder.reducer(op, self.dtype());
        self.builder.reduce_window(&[self], &[initial], window, reducer)[0]
    }

    /// The inclusive running fold along `axis`, in the form that XLA turns into a scan.
    pub fn cumulative(self, op: Binary, axis: usize) -> Tensor<'b> {
        let size = self.dim(axis);
        if size <= 1 {
            return self;
        }
        let mut window = vec![WindowDim::of_size(1); self.rank()];
        window[axis] = WindowDim { low: size - 1, ..WindowDim::of_size(size) };
        self.reduce_window(op, &window)
    }

    /// Sends each element of `source` to the element that `select` picks in its window.
    pub fn select_and_scatter(
        self,
        source: Tensor<'b>,
        initial: Tensor<'b>,
        window: &[WindowDim],
        select: Computation,
        scatter: Computation,
    ) -> Tensor<'b> {
        let builder = self.builder;
        let fits = positions(window, self.dims()).is_some_and(|dims| dims == source.dims());
        require!(builder, fits, "{source} is not what the window {window:?} makes of {self}");
        let typed = source.dtype() == self.dtype()
            && builder.has_type(select, &[self.dtype(); 2], &[Dtype::Pred])
            && builder.can_fold(&[source], &[initial], scatter);
        require!(builder, typed, "the select and scatter functions do not match {self}");
        require!(builder, self.rank() + 2 < Builder::MAX_RANK, "{self} has too many axes");
        // A TPU needs two axes that the window does not move along.
        let still = WindowDim::of_size(1);
        if window.iter().filter(|&&dim| dim == still).count() < 2 {
            let widen = |tensor: Tensor<'b>| tensor.insert_axis(tensor.rank());
            let window = [window, &[still]].concat();
            let wide =
                widen(self).select_and_scatter(widen(source), initial, &window, select, scatter);
            return wide.reshape(self.dims());
        }
        let op = Operation::SelectAndScatter(window.to_vec());
        builder.add_calling(op, self.shape().clone(), &[self, source, initial], &[select, scatter])
    }
}
