//! Random numbers.

use tpubridge_diagnostic::Result;
use tpubridge_hlo::{RngAlgorithm, Tensor};

use super::step::{Results, Step};
use super::types::dtype_of;
use super::walk::Importer;

impl<'b> Importer<'_, 'b> {
    pub fn random(&self, step: Step<'_, 'b>) -> Result<Option<Vec<Tensor<'b>>>> {
        Ok(Some(match (step.name, step.operands) {
            ("rng", &[a, b, dims]) => vec![match step.word("rng_distribution") {
                "NORMAL" => self.hlo.rng_normal(a, b, &self.integers(dims, "shape")?),
                _ => self.hlo.rng_uniform(a, b, &self.integers(dims, "shape")?),
            }],
            ("rng_bit_generator", &[state]) => random_bits(step, state, &step.dims(1)?)?,
            _ => return Ok(None),
        }))
    }
}

pub fn random_bits<'b>(step: Step, state: Tensor<'b>, dims: &[i64]) -> Results<'b> {
    let algorithm = step.case("rng_algorithm", RngAlgorithm::ALL, RngAlgorithm::name)?;
    let dtype = dtype_of(step.result_type(1)?)?;
    require!(state.rank() == 1 && state.dtype().is_integer(), "{state} is not a generator's state");
    let [next, bits] = state.rng_bits(algorithm, dtype.unsigned(), dims);
    Ok(vec![next, bits.bitcast(dtype)])
}
