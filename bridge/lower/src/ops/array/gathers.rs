//! Reading at indices that are data.

use tpubridge_hlo::IndexMap;

use crate::dynamic::{as_index, gather_along};
use crate::prelude::*;

pub const CLAMPS: &str = "an index out of range is clamped";

pub fn register(ops: &mut Registry) {
    ops.add("Gather", |op| Ok(op.bounded("params")?.gather(&op.bounded("indices")?, 0, 0)?.into()))
        .limits(CLAMPS);
    ops.add("GatherV2", gather_v2).limits(CLAMPS);
    ops.add("GatherNd", gather_nd).limits(CLAMPS);
}

fn gather_v2(op: &Op) -> Lowered {
    let (params, indices) = (op.bounded("params")?, op.bounded("indices")?);
    let batch_dims = match op.attr::<i64>("batch_dims")? {
        count if count < 0 => axis_in(count, indices.rank())?,
        count => count as usize,
    };
    Ok(params.gather(&indices, op.const_axis("axis", params.rank())?, batch_dims)?.into())
}

impl<'b> Bounded<'b> {
    /// See [`gather_along`].
    pub fn gather(
        &self,
        indices: &Bounded<'b>,
        axis: usize,
        batch_dims: usize,
    ) -> Result<Bounded<'b>> {
        let shared = &self.sizes[..batch_dims.min(self.rank())];
        let data =
            gather_along(self.masked(&[axis], 0), indices.conform(shared), axis, batch_dims)?;
        let sizes = [&self.sizes[..axis], &indices.sizes[batch_dims..], &self.sizes[axis + 1..]];
        Ok(Bounded { data, sizes: sizes.concat() })
    }

    /// The slices at the positions along the last axis of `indices`.
    pub fn gather_nd(&self, indices: &Bounded<'b>) -> Result<Bounded<'b>> {
        let (depth, sizes) = self.slices_at(indices)?;
        let params = self.masked(&(0..depth).collect::<Vec<_>>(), 0);
        Ok(Bounded { data: gather_slices(params, indices.data, &Size::bounds(&sizes)), sizes })
    }

    /// For `indices` whose last axis holds positions in the first axes of this tensor: the number
    /// of those axes, and the shape of all the slices that they select.
    pub(super) fn slices_at(&self, indices: &Bounded<'b>) -> Result<(usize, Vec<Size<'b>>)> {
        match indices.sizes.split_last() {
            Some((&Size::Fixed(depth), outer)) if depth <= self.rank() as i64 => {
                Ok((depth as usize, [outer, &self.sizes[depth as usize..]].concat()))
            }
            _ => bail!(
                InvalidNode,
                "the last axis of the indices {indices} must be static, and no longer than the rank of {self}"
            ),
        }
    }
}

fn gather_slices<'b>(params: Tensor<'b>, indices: Tensor<'b>, dims: &[i64]) -> Tensor<'b> {
    let depth = indices.dim(indices.rank() - 1) as usize;
    if depth == 0 {
        return params.broadcast_to(dims);
    }
    if params.count() == 0 || indices.count() == 0 {
        return params.builder().zeros(params.dtype(), dims);
    }
    let outer = indices.rank() - 1;
    let numbers = IndexMap::picking(0..depth, outer, outer..dims.len());
    let sizes = [&vec![1; depth], &params.dims()[depth..]].concat();
    params.gather(as_index(indices), numbers, &sizes)
}

fn gather_nd(op: &Op) -> Lowered {
    let (params, indices) = (op.bounded("params")?, op.bounded("indices")?.map(as_index));
    let Bounded { mut data, sizes } = params.gather_nd(&indices)?;
    if op.attr::<&str>("bad_indices_policy")? == "IGNORE" {
        let depth = indices.data.dim(indices.rank() - 1) as usize;
        let limits = Size::vector(op.hlo(), indices.data.dtype(), &params.sizes[..depth]);
        let inside = indices.data.ge(0) & indices.data.lt(limits);
        let inside = inside.reduce(Binary::And, &[indices.rank() - 1]);
        data = inside.broadcast_in(data.dims(), &inside.axes()).select(data, 0);
    }
    Ok(Bounded { data, sizes }.into())
}
