//! Philox 4x32-10 (Salmon et al., 2011), for blocks at scattered counters. XLA's own generator
//! makes only consecutive ones.

use crate::prelude::*;

/// 128 bits, as two `u64` tensors.
#[derive(Clone, Copy)]
pub struct Counter<'b> {
    pub low: Tensor<'b>,
    pub high: Tensor<'b>,
}

impl<'b> Counter<'b> {
    pub fn plus(self, blocks: Tensor<'b>) -> Counter<'b> {
        let low = self.low + blocks;
        Counter { low, high: self.high + low.lt(blocks).convert(Dtype::U64) }
    }
}

/// The low and the high half of a `u64`.
pub fn halves(word: Tensor) -> [Tensor; 2] {
    [word, word.shift_right_logical(32)].map(|half| half.convert(Dtype::U32))
}

pub fn joined<'b>(low: Tensor<'b>, high: Tensor<'b>) -> Tensor<'b> {
    low.convert(Dtype::U64) | high.convert(Dtype::U64).shift_left(32)
}

/// The four `u32` words of the block at each counter.
pub fn block<'b>(key: Tensor<'b>, counter: Counter<'b>) -> [Tensor<'b>; 4] {
    let product = |word: Tensor<'b>, factor: i64| halves(word.convert(Dtype::U64) * factor);
    let ([mut a, mut b], [mut c, mut d]) = (halves(counter.low), halves(counter.high));
    let mut key = halves(key);
    for _ in 0..10 {
        let ([a_low, a_high], [c_low, c_high]) = (product(a, 0xD251_1F53), product(c, 0xCD9E_8D57));
        [a, b, c, d] = [c_high ^ b ^ key[0], c_low, a_high ^ d ^ key[1], a_low];
        key = [key[0] + 0x9E37_79B9_i64, key[1] + 0xBB67_AE85_i64];
    }
    [a, b, c, d]
}
