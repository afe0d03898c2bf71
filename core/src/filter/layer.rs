//! One fixed-size layer.
//!
//! The blocks lie in chunks of at most 1 MiB. Allocators round one large allocation up by as much as a
//! quarter, which chunks avoid; and a filter is saved and loaded a chunk at a time, so loading never
//! allocates ahead of the bytes that have arrived.

use super::hash::{GROUP, Group, Hash};
use super::{BLOCK_BYTES, Block, Chunk, FilterError, Shape};

/// One block short of 1 MiB, which leaves the allocation room to align them.
pub(super) const CHUNK_BLOCKS: u64 = 16383;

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

impl<M: Chunk> Layer<M> {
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
    pub fn prefetch(&self, hashes: &[Hash]) {
        for n in self.probes() {
            hashes.iter().for_each(|&hash| M::prefetch(self.block(hash, n)));
        }
    }

    /// Whether one probe finds all its bits set.
    #[inline(always)]
    fn test(&self, block: &Block, hash: Hash, n: u64) -> bool {
        // No early exit: it would be a coin toss for the branch predictor, to save a few shifts.
        let words = block.as_chunks::<8>().0;
        let mut all = 1;
        hash.positions(n, self.shape.bits, |word, shift| all &= u64::from_le_bytes(words[word]) >> shift);
        all == 1
    }

    #[inline]
    pub fn contains(&self, hash: Hash) -> bool {
        self.probes().all(|n| self.test(self.block(hash, n), hash, n))
    }

    /// [`Self::contains`] for each item of the group that hasn't been found yet.
    pub fn search(&self, group: &mut Group) {
        // The items still in the running. Each is written, and then kept or not by the count, without a branch.
        let (mut running, mut count) = ([0u8; GROUP], 0);
        for (index, &found) in group.found().iter().enumerate() {
            running[count] = index as u8;
            count += usize::from(!found);
        }
        let (hashes, mut blocks) = (group.hashes(), [&[0; BLOCK_BYTES]; GROUP]);
        for n in self.probes() {
            for (block, &index) in blocks.iter_mut().zip(&running[..count]) {
                *block = self.block(hashes[usize::from(index)], n);
                M::prefetch(block);
            }
            for (place, block) in blocks[..std::mem::take(&mut count)].iter().enumerate() {
                let index = running[place];
                running[count] = index;
                count += usize::from(self.test(block, hashes[usize::from(index)], n));
            }
        }
        running[..count].iter().for_each(|&index| group.mark_found(index.into()));
    }

    /// Sets the item's bits, and tells whether any was clear.
    #[inline(always)]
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
