//! Ops that make or advance the state of a generator, and draw nothing.

use super::source::{PHILOX, Stream, THREEFRY, algorithm};
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("StatelessRandomGetKeyCounter", |op| Ok(key_and_counter(op)?.into()));
    ops.add("StatelessRandomGetKeyCounterAlg", |op| {
        let [key, counter] = key_and_counter(op)?;
        Ok([key, counter, chosen_algorithm(op)].into())
    });
    ops.add("StatelessRandomGetAlg", |op| Ok(chosen_algorithm(op).into()));
    ops.add("RngSkip", |op| {
        advance(op, op.scalar("delta")?.convert(Dtype::U64))?;
        Ok(().into())
    });
    ops.add("RngReadAndSkip", |op| {
        let before = op.read("resource")?;
        advance(op, op.scalar("delta")?)?;
        Ok(before.resize(&[3]).into())
    });
}

fn key_and_counter<'a>(op: &Op<'a>) -> Result<[Tensor<'a>; 2]> {
    let Stream { key, counter, .. } = Stream::from_seed(op)?;
    Ok([key.reshape(&[1]), op.hlo().stack(&[counter.low, counter.high], 0)])
}

/// A sampler can tell it from a Philox that the graph asks for.
fn chosen_algorithm<'a>(op: &Op<'a>) -> Tensor<'a> {
    op.hlo().vector(Dtype::S32, [PHILOX]).reshape(&[]).chosen_by_compiler()
}

/// Returns the stream in the variable `resource`, a counter and then a key, and moves the variable
/// past `count` values. TensorFlow reserves 256 blocks for each, for rejection sampling.
pub fn advance<'a>(op: &Op<'a>, count: Tensor<'a>) -> Result<Stream<'a>> {
    let (is_philox, state) = (algorithm(op)? != THREEFRY, op.read("resource")?);
    let words = 1 + usize::from(is_philox);
    require!(
        state.dtype() == Dtype::S64 && state.rank() == 1 && state.count() > words as i64,
        "the generator's state must be a vector of at least {} int64, but it is {state}",
        words + 1
    );
    let unsigned = state.convert(Dtype::U64);
    let stream = Stream::new(is_philox, unsigned.at(0, words as i64), unsigned);
    let next = stream.counter.plus(count * 256);
    let counter = op.hlo().stack(&[next.low, next.high][..words], 0).convert(Dtype::S64);
    let rest = state.slice_axis(0, words as i64, state.count());
    op.write("resource", op.hlo().concat(&[counter, rest], 0))?;
    Ok(stream)
}
