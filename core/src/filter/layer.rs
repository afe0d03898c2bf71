//! One fixed-size layer, and the way from an item to its bits. **That way is part of the stored format.**
//!
//! The blocks lie in chunks of at most 1 MiB. Allocators round one large allocation up by as much as a
//! quarter, which chunks avoid; and a filter is saved and loaded a chunk at a time, so loading never
//! allocates ahead of the bytes that have arrived.

use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{BLOCK_BYTES, Block, FilterError, Memory, Shape};

/// One block short of 1 MiB, which leaves the allocation room to align them.
pub(super) const CHUNK_BLOCKS: u64 = 16383;

/// An item's seeded XXH3-128, from which all its positions in all layers are drawn.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Hash {
    low: u64,
    high: u64,
}

impl Hash {
    #[inline]
    pub fn of(item: &[u8], seed: u64) -> Self {
        let hash = xxh3_128_with_seed(item, seed);
        Self { low: hash as u64, high: (hash >> 64) as u64 }
    }

    /// Word `n` of the item's stream: a Weyl sequence through a folded multiplication. Positions come from
    /// separate bits of separate words, since double hashing inside 512 bits repeats too few patterns to
    /// reach low rates.
    #[inline]
    fn draw(self, n: u64) -> u64 {
        let state = self.low.wrapping_add(n.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let product = u128::from(state) * u128::from(state ^ self.high);
        product as u64 ^ (product >> 64) as u64
    }

    /// The chunk, and the block within it, of the probe whose draws start at `n`.
    #[inline]
    fn place(self, n: u64, blocks: u64) -> (usize, usize) {
        let index = ((u128::from(self.draw(n)) * u128::from(blocks)) >> 64) as u64;
        ((index / CHUNK_BLOCKS) as usize, (index % CHUNK_BLOCKS) as usize)
    }

    /// Visits the `bits` positions of that probe, as a 64-bit word's index and a shift within it.
    #[inline]
    fn positions(self, n: u64, bits: u8, mut visit: impl FnMut(usize, u64)) {
        let mut take = |draw: u64, count: u8| {
            for i in 0..7 {
                if i == count {
                    break;
                }
                let position = draw >> (9 * i);
                visit((position >> 6 & 7) as usize, position & 63);
            }
        };
        take(self.draw(n + 1), bits);
        if bits > 7 {
            take(self.draw(n + 2), bits - 7);
        }
    }
}

#[derive(Debug)]
pub(super) struct Layer<M> {
    pub shape: Shape,
    /// How many items set a bit here.
    pub count: u64,
    /// The layer's place in its chain, which gives it draws of its own.
    depth: u8,
    /// Complete, except while the filter is being restored.
    pub chunks: Vec<M>,
}

impl<M: Memory> Layer<M> {
    /// A layer whose chunks are yet to come.
    pub fn hollow(depth: usize, shape: Shape) -> Self {
        Self { shape, count: 0, depth: depth as u8, chunks: Vec::new() }
    }

    pub fn empty(depth: usize, shape: Shape) -> Result<Self, FilterError> {
        let mut layer = Self::hollow(depth, shape);
        // Only chunks are allocated fallibly, so their list comes first, while memory lasts.
        layer.chunks.reserve_exact(shape.blocks.div_ceil(CHUNK_BLOCKS).min(1 << 16) as usize);
        while layer.next_chunk_blocks() > 0 {
            layer.push_chunk()?;
        }
        Ok(layer)
    }

    /// The size of the first missing chunk, or 0.
    pub fn next_chunk_blocks(&self) -> usize {
        self.shape.blocks.saturating_sub(self.chunks.len() as u64 * CHUNK_BLOCKS).min(CHUNK_BLOCKS) as usize
    }

    /// Allocates the first missing chunk and lends its bytes.
    pub fn push_chunk(&mut self) -> Result<&mut [u8], FilterError> {
        let index = self.chunks.len();
        self.chunks.push(M::zeroed(self.next_chunk_blocks()).ok_or(FilterError::Allocation)?);
        Ok(self.chunks[index].blocks_mut().as_flattened_mut())
    }

    pub fn is_full(&self) -> bool {
        self.count >= self.shape.capacity
    }

    /// Where each probe's draws start.
    #[inline]
    fn probes(&self) -> impl Iterator<Item = u64> + use<M> {
        let first = u64::from(self.depth) << 8;
        (0..u64::from(self.shape.probes)).map(move |probe| first + 3 * probe)
    }

    #[inline]
    fn block(&self, hash: Hash, n: u64) -> &Block {
        let (chunk, block) = hash.place(n, self.shape.blocks);
        &self.chunks[chunk].blocks()[block]
    }

    #[inline]
    pub fn prefetch(&self, hash: Hash) {
        self.probes().for_each(|n| M::prefetch(self.block(hash, n)));
    }

    #[inline]
    pub fn contains(&self, hash: Hash) -> bool {
        self.probes().all(|n| {
            // No early exit: it would be a coin toss for the branch predictor, to save a few shifts.
            let words = self.block(hash, n).as_chunks::<8>().0;
            let mut all = 1;
            hash.positions(n, self.shape.bits, |word, shift| all &= u64::from_le_bytes(words[word]) >> shift);
            all == 1
        })
    }

    /// Sets the item's bits, and tells whether any was clear.
    #[inline]
    pub fn insert(&mut self, hash: Hash) -> bool {
        let mut all = 1;
        for n in self.probes() {
            let (chunk, block) = hash.place(n, self.shape.blocks);
            let words = self.chunks[chunk].blocks_mut()[block].as_chunks_mut::<8>().0;
            hash.positions(n, self.shape.bits, |word, shift| {
                let old = u64::from_le_bytes(words[word]);
                all &= old >> shift;
                words[word] = (old | 1 << shift).to_le_bytes();
            });
        }
        self.count += 1 - all;
        all == 0
    }

    /// The chance that an absent item looks present, judged by the bits of the first `sample` blocks.
    pub fn error_rate(&self, sample: usize) -> f64 {
        let (mut sum, mut seen) = (0.0, 0.0);
        for block in self.chunks.iter().flat_map(M::blocks).take(sample) {
            let set: u32 =
                block.as_chunks::<8>().0.iter().map(|word| u64::from_le_bytes(*word).count_ones()).sum();
            sum += (f64::from(set) / (BLOCK_BYTES * 8) as f64).powi(self.shape.bits.into());
            seen += 1.0;
        }
        (sum / seen).powi(self.shape.probes.into())
    }

    /// The memory held, with each chunk's room for alignment.
    pub fn memory(&self) -> usize {
        let bits: usize = self.chunks.iter().map(|chunk| (chunk.blocks().len() + 1) * BLOCK_BYTES).sum();
        size_of::<Self>() + self.chunks.capacity() * size_of::<M>() + bits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_chosen_evenly_far_past_32_bits() {
        // From just past 2^32 bits to past 2^32 blocks.
        for blocks in [(1 << 23) + 12_345, (1 << 26) + 1, (1 << 36) + 7] {
            let (mut by_high, mut by_low) = ([0.0; 64], [0.0; 64]);
            for item in 0..640_000u64 {
                let (chunk, block) = Hash::of(&item.to_le_bytes(), 1).place(0, blocks);
                let index = chunk as u64 * CHUNK_BLOCKS + block as u64;
                assert!(index < blocks && (block as u64) < CHUNK_BLOCKS);
                by_high[(index * 64 / blocks) as usize] += 1.0;
                by_low[(index % 64) as usize] += 1.0;
            }
            for counts in [by_high, by_low] {
                let chi_square: f64 = counts.iter().map(|count: &f64| (count - 1e4).powi(2) / 1e4).sum();
                assert!(chi_square < 120.0, "{blocks} blocks: {chi_square} with 63 degrees of freedom");
            }
        }
    }
}
