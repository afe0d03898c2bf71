//! The way from an item to its bits. **It is part of the stored format.**

use arrayvec::ArrayVec;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::layer::CHUNK_BLOCKS;

/// An item's seeded XXH3-128, from which all its positions in all layers are drawn.
#[derive(Clone, Copy, Debug)]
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
    pub fn place(self, n: u64, blocks: u64) -> (usize, usize) {
        let index = ((u128::from(self.draw(n)) * u128::from(blocks)) >> 64) as u64;
        ((index / CHUNK_BLOCKS) as usize, (index % CHUNK_BLOCKS) as usize)
    }

    /// Visits the `bits` positions of that probe, as a 64-bit word's index and a shift within it.
    #[inline(always)]
    pub fn positions(self, n: u64, bits: u8, mut visit: impl FnMut(usize, u64)) {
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

/// How many items of a batch are worked on together.
pub(super) const GROUP: usize = 128;

/// Some items of a batch, and which of them have been found so far.
///
/// Each step (hashing, prefetching, testing, answering) is one tight loop over the group. A prefetch may need
/// a page-table walk, and a processor overlaps only the walks that are within a few hundred instructions of
/// each other, so answers must not come between them.
pub(super) struct Group {
    hashes: ArrayVec<Hash, GROUP>,
    found: [bool; GROUP],
}

impl Group {
    #[inline]
    pub fn new() -> Self {
        Self { hashes: ArrayVec::new(), found: [false; GROUP] }
    }

    #[inline]
    pub fn fill<'a>(&mut self, items: &mut impl Iterator<Item = &'a [u8]>, seed: u64) {
        let items: ArrayVec<_, GROUP> = items.take(GROUP).collect();
        items.iter().for_each(|item| self.hashes.push(Hash::of(item, seed)));
    }

    #[inline]
    pub fn hashes(&self) -> &[Hash] {
        &self.hashes
    }

    #[inline]
    pub fn found(&self) -> &[bool] {
        &self.found[..self.hashes.len()]
    }

    #[inline]
    pub fn mark_found(&mut self, index: usize) {
        self.found[index] = true;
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
