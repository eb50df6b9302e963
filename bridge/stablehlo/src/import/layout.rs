//! Ops that make or move elements. Each `dynamic_*` op is its static twin, once its sizes are known.

use std::sync::Arc;

use tpubridge_diagnostic::{Result, bail, error};
use tpubridge_hlo::{Dtype, IndexMap, Literal, Padding, Tensor};
use tpubridge_mlir::Attribute;

use super::step::Step;
use super::walk::Importer;

impl<'b> Importer<'_, 'b> {
    pub fn layout(&mut self, step: Step<'_, 'b>) -> Result<Option<Tensor<'b>>> {
        let hlo = self.hlo;
        let stated = |names: [&str; 3]| names.map(|name| step.integers(name));
        let computed = |operands: &[Tensor<'b>], names: [&str; 3]| -> Result<[Vec<i64>; 3]> {
            let list = |at: usize| self.integers(operands[at], names[at]);
            Ok([list(0)?, list(1)?, list(2)?])
        };
        const RANGES: [&str; 3] = ["start_indices", "limit_indices", "strides"];
        const PADDING: [&str; 3] = ["edge_padding_low", "edge_padding_high", "interior_padding"];
        Ok(Some(match (step.name, step.operands) {
            ("constant", _) => self.constant(step)?,
            ("iota", _) => self.iota(step, &step.dims(0)?)?,
            ("dynamic_iota", &[dims]) => self.iota(step, &self.integers(dims, "output_shape")?)?,
            ("reshape", &[x]) => x.reshape(&step.dims(0)?),
            ("dynamic_reshape", &[x, dims]) => x.reshape(&self.integers(dims, "output_shape")?),
            ("broadcast", &[x]) => {
                x.broadcast_to(&[&step.integers("broadcast_sizes"), x.dims()].concat())
            }
            ("broadcast_in_dim", &[x]) => {
                x.broadcast_in(&step.dims(0)?, &step.axes("broadcast_dimensions"))
            }
            ("dynamic_broadcast_in_dim", &[x, dims]) => x.broadcast_in(
                &self.integers(dims, "output_dimensions")?,
                &step.axes("broadcast_dimensions"),
            ),
            ("transpose", &[x]) => x.transpose(&step.axes("permutation")),
            ("reverse", &[x]) => x.reverse(&step.axes("dimensions")),
            ("concatenate", parts) => hlo.concat(parts, step.axis("dimension")),
            ("slice", &[x]) => x.slice(&by_axis(stated(RANGES))?),
            ("real_dynamic_slice", _) => self.real_dynamic_slice(step)?,
            ("pad", &[x, value]) => pad(x, value, stated(PADDING))?,
            ("dynamic_pad", &[x, value, ref lists @ ..]) => {
                pad(x, value, computed(lists, PADDING)?)?
            }
            ("dynamic_slice", &[x, ref starts @ ..]) => {
                x.dynamic_slice(starts, &step.integers("slice_sizes"))
            }
            ("dynamic_update_slice", &[x, update, ref starts @ ..]) => {
                x.dynamic_update_slice(update, starts)
            }
            ("gather", &[x, indices]) => {
                x.gather(indices, gather_map(step), &step.integers("slice_sizes"))
            }
            ("dynamic_gather", &[x, indices, sizes]) => {
                x.gather(indices, gather_map(step), &self.integers(sizes, "slice_sizes")?)
            }
            ("torch_index_select", &[x, indices]) => index_select(x, indices, step)?,
            ("get_dimension_size", &[x]) => {
                let size = x.dim(step.axis("dimension"));
                require!(size <= i32::MAX.into(), "the size {size} does not fit 32 bits");
                hlo.scalar(Dtype::S32, size)
            }
            ("set_dimension_size", &[x, size]) => {
                x.slice_axis(step.axis("dimension"), 0, self.integer(size, "size")?)
            }
            _ => return Ok(None),
        }))
    }

    fn constant(&mut self, step: Step<'_, 'b>) -> Result<Tensor<'b>> {
        let Some(Attribute::Dense(_, values)) = step.attributes.get("value") else {
            bail!(InvalidNode, "`value` must be a tensor")
        };
        let (hlo, dims) = (self.hlo, step.dims(0)?);
        let shaped = |dims: &[i64]| -> Result<Literal> {
            values
                .reshaped(dims)
                .ok_or_else(|| error!(InvalidNode, "`value` does not have the shape {dims:?}"))
        };
        if values.len() == 1 {
            return Ok(hlo.constant(shaped(&[])?).broadcast_to(&dims));
        }
        let literal = shaped(&dims)?;
        Ok(*self
            .constants
            .entry((Arc::as_ptr(values), dims))
            .or_insert_with(|| hlo.constant(literal)))
    }

    fn iota(&self, step: Step, dims: &[i64]) -> Result<Tensor<'b>> {
        Ok(self.hlo.iota(step.dtype()?, dims, step.axis("iota_dimension")))
    }

    /// With open sizes, JAX writes `dynamic_slice` as this op, with limits that are its starts plus
    /// its sizes. Then only the difference is known.
    fn real_dynamic_slice(&self, step: Step<'_, 'b>) -> Result<Tensor<'b>> {
        let [x, starts, limits, strides] = step.exactly()?;
        let strides = self.integers(strides, "strides")?;
        let sizes = limits.added_to(starts).filter(|_| strides.iter().all(|&stride| stride == 1));
        if let Some(sizes) = sizes.filter(|_| starts.dims() == [x.rank() as i64]) {
            let starts: Vec<Tensor> = (0..starts.count()).map(|axis| starts.at(0, axis)).collect();
            return Ok(x.dynamic_slice(&starts, &self.integers(sizes, "slice_sizes")?));
        }
        let (starts, limits) =
            (self.integers(starts, "start_indices")?, self.integers(limits, "limit_indices")?);
        Ok(x.slice(&by_axis([starts, limits, strides])?))
    }
}

fn by_axis([a, b, c]: [Vec<i64>; 3]) -> Result<Vec<[i64; 3]>> {
    require!(a.len() == b.len() && a.len() == c.len(), "{a:?}, {b:?} and {c:?} differ in length");
    Ok((0..a.len()).map(|axis| [a[axis], b[axis], c[axis]]).collect())
}

fn pad<'b>(x: Tensor<'b>, value: Tensor<'b>, lists: [Vec<i64>; 3]) -> Result<Tensor<'b>> {
    let padding =
        by_axis(lists)?.into_iter().map(|[low, high, interior]| Padding { low, high, interior });
    Ok(x.pad(value, &padding.collect::<Vec<_>>()))
}

fn gather_map(step: Step) -> IndexMap {
    IndexMap {
        window_axes: step.axes("offset_dims"),
        collapsed: step.axes("collapsed_slice_dims"),
        indexed: step.axes("start_index_map"),
        vector_axis: step.axis("index_vector_dim"),
        operand_batch: step.axes("operand_batching_dims"),
        indices_batch: step.axes("start_indices_batching_dims"),
    }
}

/// `[batch, before, axis, after]` at `[batch, picks]` gives `[batch, before, picks, after]`.
fn index_select<'b>(x: Tensor<'b>, indices: Tensor<'b>, step: Step) -> Result<Tensor<'b>> {
    let counted = |name, rank: usize| match step.integer(name) {
        negative @ ..0 => negative.saturating_add(rank as i64) as usize,
        axis => axis as usize,
    };
    let (axis, batch) = (counted("dim", x.rank()), counted("batch_dims", indices.rank()));
    let fits = axis < x.rank() && batch <= axis.min(indices.rank());
    require!(fits, "`dim` and `batch_dims` do not suit {x} and {indices}");
    let after = axis + indices.rank() - batch;
    let window = (batch..axis).chain(after..after + x.rank() - axis - 1);
    let map = IndexMap {
        operand_batch: (0..batch).collect(),
        indices_batch: (0..batch).collect(),
        ..IndexMap::picking([axis], indices.rank(), window)
    };
    let size = |own: usize| if own < batch || own == axis { x.dim(own).min(1) } else { x.dim(own) };
    Ok(x.gather(indices, map, &(0..x.rank()).map(size).collect::<Vec<_>>()))
}
