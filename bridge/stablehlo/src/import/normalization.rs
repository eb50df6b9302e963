//! Batch normalization, as the arithmetic that defines it.

use tpubridge_diagnostic::Result;
use tpubridge_hlo::Tensor;
use tpubridge_mlir::Attribute;

use super::step::Step;
use super::walk::Importer;

impl<'b> Importer<'_, 'b> {
    pub fn normalization(&self, step: Step<'_, 'b>) -> Result<Option<Vec<Tensor<'b>>>> {
        let Some(&x) = step.operands.first().filter(|_| step.name.starts_with("batch_norm")) else {
            return Ok(None);
        };
        let (dtype, axis) = (x.dtype(), step.axis("feature_index"));
        let epsilon = match step.attributes.get("epsilon") {
            Some(&Attribute::Float(epsilon, _)) => epsilon,
            _ => 0.0,
        };
        let vectors =
            &step.operands[1..step.operands.len() - usize::from(step.name == "batch_norm_grad")];
        require!(
            vectors.iter().all(|each| each.dims() == [x.dim(axis)]),
            "each feature of {x} needs one value"
        );
        let wide: Vec<Tensor> =
            step.operands.iter().map(|each| each.convert(dtype.widened())).collect();
        let others: Vec<usize> = x.axes().into_iter().filter(|&other| other != axis).collect();
        let count = x.sizes(&others).iter().product::<i64>();
        let spread = |vector: Tensor<'b>| vector.broadcast_in(x.dims(), &[axis]);
        let inverse = |variance: Tensor<'b>| (variance + epsilon).rsqrt();
        let results = match (step.name, &wide[..]) {
            ("batch_norm_inference", &[x, scale, offset, mean, variance]) => {
                vec![(x - spread(mean)) * spread(inverse(variance) * scale) + spread(offset)]
            }
            ("batch_norm_training", &[x, scale, offset]) => {
                let mean = x.sum(&others) / count;
                let centred = x - spread(mean);
                let variance = centred.square().sum(&others) / count;
                vec![centred * spread(inverse(variance) * scale) + spread(offset), mean, variance]
            }
            (_, &[x, scale, mean, variance, gradient]) => {
                require!(gradient.dims() == x.dims(), "{x} and {gradient} differ in shape");
                let normal = (x - spread(mean)) * spread(inverse(variance));
                let (of_scale, of_offset) =
                    ((gradient * normal).sum(&others), gradient.sum(&others));
                let rest = gradient - spread(of_offset / count) - normal * spread(of_scale / count);
                vec![rest * spread(inverse(variance) * scale), of_scale, of_offset]
            }
            _ => return Ok(None),
        };
        Ok(Some(results.into_iter().map(|result| result.convert(dtype)).collect()))
    }
}
