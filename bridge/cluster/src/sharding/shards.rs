//! Cuts host tensors into the shards that cores hold, and puts them together again.

use tpubridge_diagnostic::{Result, ensure, error};
use tpubridge_tensor::Literal;

use super::Sharding;

impl Sharding {
    /// The shape of each core's buffer. Where a size does not divide, the last shards are padded.
    pub fn shard_dims(&self, dims: &[i64]) -> Vec<i64> {
        let tiles = self.tiles().iter().chain(std::iter::repeat(&1));
        dims.iter().zip(tiles).map(|(&size, &n)| (size as u64).div_ceil(n as u64) as i64).collect()
    }

    /// Where the shard of each of `count` cores starts in a tensor of shape `dims`.
    pub fn shard_starts(&self, dims: &[i64], count: usize) -> Vec<Vec<i64>> {
        let mut starts = vec![vec![0; dims.len()]; count];
        let Sharding::Tiled { grid, cores, .. } = self else { return starts };
        let shard = self.shard_dims(dims);
        let sharing: i64 = grid[self.tiles().len()..].iter().product();
        for (place, &core) in cores.iter().enumerate() {
            let mut tile = place as i64 / sharing;
            let axes = starts[core as usize].iter_mut().zip(self.tiles()).zip(&shard);
            for ((start, tiles), size) in axes.rev() {
                *start = tile % tiles * size;
                tile /= tiles;
            }
        }
        starts
    }

    /// The buffer for each of `cores` cores.
    pub fn split(&self, whole: &Literal, cores: usize) -> Result<Vec<Literal>> {
        if self.tiles().is_empty() {
            return Ok(vec![whole.clone(); cores]);
        }
        self.check_rank(whole.dims())?;
        let (dims, width) = (self.shard_dims(whole.dims()), whole.dtype().bytes());
        let cut = |start: &Vec<i64>| {
            let mut bytes = vec![0; dims.iter().product::<i64>() as usize * width];
            for_each_row(whole.dims(), &dims, start, width, |in_whole, in_shard, length| {
                bytes[in_shard..][..length].copy_from_slice(&whole.bytes()[in_whole..][..length]);
            });
            literal(whole, &dims, bytes)
        };
        self.shard_starts(whole.dims(), cores).iter().map(cut).collect()
    }

    /// The tensor of shape `dims` of which each core has returned its buffer.
    pub fn join(&self, shards: &[Literal], dims: &[i64]) -> Result<Literal> {
        let holder = if let Sharding::OnCore(core) = self { *core } else { 0 };
        let first =
            shards.get(holder).ok_or_else(|| error!(Internal, "a core returned nothing"))?;
        let Sharding::Tiled { cores, .. } = self else { return Ok(first.clone()) };
        self.check_rank(dims)?;
        let (shard_dims, width) = (self.shard_dims(dims), first.dtype().bytes());
        let fits = |shard: &Literal| shard.dims() == shard_dims && shard.dtype() == first.dtype();
        ensure!(
            shards.len() == cores.len() && shards.iter().all(fits),
            Internal,
            "the cores' buffers do not make up a tensor of shape {dims:?} under {self}"
        );
        let mut bytes = vec![0; dims.iter().product::<i64>() as usize * width];
        for (shard, start) in shards.iter().zip(self.shard_starts(dims, shards.len())) {
            for_each_row(dims, &shard_dims, &start, width, |in_whole, in_shard, length| {
                bytes[in_whole..][..length].copy_from_slice(&shard.bytes()[in_shard..][..length]);
            });
        }
        literal(first, dims, bytes)
    }
}

fn literal(like: &Literal, dims: &[i64], bytes: Vec<u8>) -> Result<Literal> {
    Literal::from_bytes(like.dtype(), dims, bytes)
        .ok_or_else(|| error!(Internal, "a shard has the wrong size"))
}

/// Visits each innermost row of the shard at `start` that lies within the whole tensor, with its
/// offset in both and its length, all in bytes.
fn for_each_row(
    whole: &[i64],
    shard: &[i64],
    start: &[i64],
    width: usize,
    mut visit: impl FnMut(usize, usize, usize),
) {
    let real = |axis: usize| (whole[axis] - start[axis]).clamp(0, shard[axis]);
    let Some(last) = whole.len().checked_sub(1).filter(|&last| real(last) > 0) else { return };
    for row in 0..(0..last).map(real).product() {
        let (mut rest, mut in_whole, mut in_shard) = (row, start[last], 0);
        let (mut whole_stride, mut shard_stride) = (whole[last], shard[last]);
        for axis in (0..last).rev() {
            let at = rest % real(axis);
            rest /= real(axis);
            in_whole += (start[axis] + at) * whole_stride;
            in_shard += at * shard_stride;
            whole_stride *= whole[axis];
            shard_stride *= shard[axis];
        }
        visit(in_whole as usize * width, in_shard as usize * width, real(last) as usize * width);
    }
}
