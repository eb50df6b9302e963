//! Inputs whose sizes may be known only at run time.

use tpubridge_diagnostic::{Result, ensure, error};
use tpubridge_hlo::{Builder, Tensor};

use super::Op;
use crate::value::Size::{self, Fixed, Varying};
use crate::value::{Bounded, Value};

impl<'a> Op<'a> {
    /// An input that may be padded.
    pub fn bounded(&self, name: &str) -> Result<Bounded<'a>> {
        self.as_bounded(self.value(name)?, name)
    }

    pub fn bounded_list(&self, name: &str) -> Result<Vec<Bounded<'a>>> {
        self.value_list(name)?.iter().map(|value| self.as_bounded(value, name)).collect()
    }

    /// A tensor whose sizes along `axes` this op needs at compile time.
    ///
    /// Sizes that follow from a few integer inputs are specialized on. Those that depend on other
    /// data are refused, as a program for one example of that data would be of no use.
    pub fn fixed_along(
        &self,
        tensor: &Bounded<'a>,
        axes: &[usize],
        what: &str,
    ) -> Result<Bounded<'a>> {
        const FEW: i64 = 8;
        let mut sizes = tensor.sizes.clone();
        for &axis in axes {
            let Some(size) = sizes.get(axis).and_then(|size| size.varying()) else { continue };
            let obstacles = size.obstacles();
            let is_setting = |input: &Tensor| input.dtype().is_integer() && input.count() <= FEW;
            let known =
                obstacles.parameters.iter().all(is_setting).then(|| self.executor.demand(size));
            let Some(Ok(known)) = known else {
                let name = self.name();
                let refusal = error!(
                    Unsupported,
                    "{name} can't take a run-time size along axis {axis} of `{what}`, which is {tensor}"
                );
                let help = "keep the size static: mask with `tf.where(condition, x, y)` instead of dropping elements, or apply this op first";
                return Err(refusal.help(help));
            };
            sizes[axis] = known.get(0).to_i64().into();
        }
        Ok(Bounded::new(tensor.data, sizes))
    }

    pub fn as_bounded(&self, value: &Value, what: &str) -> Result<Bounded<'a>> {
        let Some(tensor) = Bounded::of(self.hlo(), value) else {
            return self.tensor(value, what).map(Into::into);
        };
        // Products of run-time sizes are computed in `s32`.
        let fits = tensor.is_static() || tensor.data.count() <= i32::MAX.into();
        ensure!(
            fits,
            Unsupported,
            "`{what}` is {tensor}, which is too large to have run-time sizes"
        );
        Ok(tensor)
    }

    /// An input with an integer for each axis of something. A scalar counts as a vector of one.
    pub fn sizes(&self, name: &str) -> Result<Vec<Size<'a>>> {
        let tensor = self.input(name)?;
        require!(
            tensor.rank() <= 1 && tensor.count() <= Builder::MAX_RANK as i64,
            "`{name}` must be a vector with at most one element for each axis, but it is {tensor}"
        );
        Ok(Size::list(tensor))
    }

    /// Makes `sizes` known, if they have no bound and the request has the inputs that they need.
    pub fn specialize_if_unbounded(&self, sizes: Tensor) {
        if sizes.upper_bound().is_none() {
            self.executor.demand(sizes).ok();
        }
    }

    /// `size` as the size of a new axis. It stays a run-time size if it has a bound; otherwise its
    /// value must be known.
    pub fn extent(&self, size: Size<'a>, what: &str) -> Result<Size<'a>> {
        let size = match size {
            Varying(tensor) if tensor.upper_bound().is_none() => Fixed(
                self.demand(tensor, what)
                    .map_err(|unknown| unknown.help(Size::HOW_TO_BOUND))?
                    .get(0)
                    .to_i64(),
            ),
            _ => size,
        };
        require!(size.bound() >= 0, "`{what}` gives an axis the size {}", size.bound());
        Ok(size.max(0))
    }

    /// An input that is the shape of a new tensor. See [`Op::extent`].
    pub fn extents(&self, name: &str) -> Result<Vec<Size<'a>>> {
        let sizes = self.sizes(name)?.into_iter().map(|size| self.extent(size, name));
        let sizes = sizes.collect::<Result<Vec<_>>>()?;
        let bounds = Size::bounds(&sizes);
        let valid = tpubridge_tensor::element_count(&bounds).is_some();
        require!(valid, "`{name}` is {bounds:?}, which is too large a shape");
        Ok(sizes)
    }
}
