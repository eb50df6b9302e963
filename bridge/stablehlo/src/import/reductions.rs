//! Ops that apply a function of scalars.

use tpubridge_diagnostic::Result;
use tpubridge_hlo::{IndexMap, Tensor};
use tpubridge_mlir::{Block, Operation};

use super::products::window;
use super::step::{Results, Step};
use super::walk::{Importer, argument_dtypes};

/// `values` in the types of the reducer's arguments, which may be wider. Each half of those has
/// one for each tensor.
pub fn promoted<'b>(values: &[Tensor<'b>], reducer: &Block) -> Results<'b> {
    let dtypes = argument_dtypes(reducer)?;
    let half = &dtypes[..dtypes.len() / 2];
    require!(!half.is_empty(), "the reducer has too few arguments");
    Ok(values.iter().zip(half.iter().cycle()).map(|(value, &dtype)| value.convert(dtype)).collect())
}

impl<'m, 'b> Importer<'m, 'b> {
    pub fn reduction(
        &mut self,
        op: &'m Operation,
        step: Step<'_, 'b>,
    ) -> Result<Option<Vec<Tensor<'b>>>> {
        let (hlo, operands, half) = (self.hlo, step.operands, step.operands.len() / 2);
        let Some(region) = op.regions.last() else { return Ok(None) };
        let stated_window = || {
            let names =
                ["window_dimensions", "window_strides", "base_dilations", "window_dilations"];
            window(names.map(|name| step.integers(name)), &step.rows("padding").concat())
        };
        Ok(Some(match step.name {
            "reduce" => {
                let all = promoted(operands, region)?;
                hlo.reduce(
                    &all[..half],
                    &all[half..],
                    &step.axes("dimensions"),
                    self.scalar_region(region)?,
                )
            }
            "reduce_window" => {
                let all = promoted(operands, region)?;
                hlo.reduce_window(
                    &all[..half],
                    &all[half..],
                    &stated_window()?,
                    self.scalar_region(region)?,
                )
            }
            "select_and_scatter" => {
                let (select, scatter) =
                    (self.scalar_region(&op.regions[0])?, self.scalar_region(region)?);
                vec![operands[0].select_and_scatter(
                    operands[1],
                    operands[2],
                    &stated_window()?,
                    select,
                    scatter,
                )]
            }
            "scatter" => {
                require!(operands.len() % 2 == 1, "each input needs its updates");
                let (inputs, updates) = (
                    promoted(&operands[..half], region)?,
                    promoted(&operands[half + 1..], region)?,
                );
                hlo.scatter(
                    &inputs,
                    operands[half],
                    &updates,
                    scatter_map(step),
                    self.scalar_region(region)?,
                )
            }
            "sort" => {
                let ([first], _) = step.leading()?;
                let axis = match step.integer("dimension") {
                    negative @ ..0 => negative.saturating_add(first.rank() as i64),
                    axis => axis,
                };
                let stable = step.attributes.is_set("is_stable");
                hlo.sort_with(operands, axis as usize, self.scalar_region(region)?, stable)
            }
            "map" => vec![hlo.map(operands, self.scalar_region(region)?, step.dtype()?)],
            _ => return Ok(None),
        }))
    }
}

fn scatter_map(step: Step) -> IndexMap {
    IndexMap {
        window_axes: step.axes("update_window_dims"),
        collapsed: step.axes("inserted_window_dims"),
        indexed: step.axes("scatter_dims_to_operand_dims"),
        vector_axis: step.axis("index_vector_dim"),
        operand_batch: step.axes("input_batching_dims"),
        indices_batch: step.axes("scatter_indices_batching_dims"),
    }
}
