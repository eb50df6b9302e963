//! Random numbers.
//!
//! An op is a source of bits and a distribution. The source also decides how bits become floats,
//! since TensorFlow's kernels and its XLA bridge do that differently.

mod distributions;
mod generator;
mod philox;
mod samplers;
mod source;

use crate::prelude::*;
use distributions::{full_int, normal, truncated_normal, uniform, uniform_int};
use source::Source;

type Distribution = for<'a> fn(&Op<'a>, Source<'a>, &[i64]) -> Result<Tensor<'a>>;

const UNSEEDED: &str = "only the distribution is TensorFlow's, whatever the seeds";
const AS_BRIDGE: &str = "with an explicit algorithm, the values are those of TensorFlow's XLA \
                         bridge; with auto-select, those of its kernel";
const THREEFRY: &str = "with ThreeFry, the counter advances as it does with Philox";

pub fn register(ops: &mut Registry) {
    let table: [(_, _, _, _, Distribution); 5] = [
        (
            Some("RandomUniform"),
            "StatelessRandomUniform",
            "StatelessRandomUniformV2",
            "StatefulUniform",
            uniform,
        ),
        (
            Some("RandomStandardNormal"),
            "StatelessRandomNormal",
            "StatelessRandomNormalV2",
            "StatefulStandardNormalV2",
            normal,
        ),
        (
            Some("TruncatedNormal"),
            "StatelessTruncatedNormal",
            "StatelessTruncatedNormalV2",
            "StatefulTruncatedNormal",
            truncated_normal,
        ),
        (
            Some("RandomUniformInt"),
            "StatelessRandomUniformInt",
            "StatelessRandomUniformIntV2",
            "StatefulUniformInt",
            uniform_int,
        ),
        (
            None,
            "StatelessRandomUniformFullInt",
            "StatelessRandomUniformFullIntV2",
            "StatefulUniformFullInt",
            full_int,
        ),
    ];
    for (stateful, seeded, keyed, from_generator, distribution) in table {
        let lower = move |op: &Op| {
            let dims = op.const_dims("shape")?;
            Ok(distribution(op, Source::of(op, dims.iter().product())?, &dims)?.into())
        };
        if let Some(name) = stateful {
            ops.add(name, lower).limits(UNSEEDED);
        }
        ops.add(seeded, lower);
        // The two make the same integers.
        ops.add(keyed, lower).limits(if keyed.contains("Int") { "" } else { AS_BRIDGE });
        ops.add(from_generator, lower).limits(THREEFRY);
    }
    register!(ops, generator, samplers);
}
