//! Where a filter's bits live, and how much it may take.

use super::FilterError;

/// The size of a block: one cache line.
pub const BLOCK_BYTES: usize = 64;

/// 512 bits. Bit `i` is bit `i % 8` of byte `i / 8` on every platform.
pub type Block = [u8; BLOCK_BYTES];

/// A run of blocks that starts on a cache line.
pub trait Memory: Sized {
    /// Allocates `blocks` zeroed blocks, or answers `None` rather than abort.
    fn zeroed(blocks: usize) -> Option<Self>;
    fn blocks(&self) -> &[Block];
    fn blocks_mut(&mut self) -> &mut [Block];
    /// Hints that `block` is about to be used.
    fn prefetch(_block: &Block) {}
}

/// Moves allocations, to defragment memory.
pub trait Mover<M> {
    fn list<T>(&self, list: &mut Vec<T>);
    fn chunk(&self, chunk: &mut M);
}

/// Blocks on the ordinary heap, with no alignment or prefetch: for tests and tools.
#[derive(Debug)]
pub struct Heap(Vec<Block>);

impl Memory for Heap {
    fn zeroed(blocks: usize) -> Option<Self> {
        let mut memory = Vec::new();
        memory.try_reserve_exact(blocks).ok()?;
        memory.resize(blocks, [0; BLOCK_BYTES]);
        Some(Self(memory))
    }

    fn blocks(&self) -> &[Block] {
        &self.0
    }

    fn blocks_mut(&mut self) -> &mut [Block] {
        &mut self.0
    }
}

/// The limits on a filter at one moment, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// The largest filter allowed.
    pub cap: u64,
    /// What is left under `maxmemory`.
    pub free: u64,
    /// About how much of `maxmemory` the server could free by evicting keys.
    pub evictable: u64,
    /// What all filters and rebuilds hold already.
    pub filters: u64,
}

impl Room {
    /// For replicas and replay, which follow a decision already made.
    pub const UNLIMITED: Self = Self { cap: u64::MAX, free: u64::MAX, evictable: 0, filters: 0 };

    /// Whether a filter of `held` bytes may take `more`.
    ///
    /// A cache that evicts is always full, so free memory alone would never let a filter be built or grow
    /// there. It may displace other keys, but only while it stays within a quarter of what can be evicted,
    /// and all filters together within half, which leaves one such filter room for its rebuild.
    pub fn admit(&self, held: u64, more: u64) -> Result<(), FilterError> {
        let bytes = held.saturating_add(more);
        let modest = bytes <= self.evictable / 4 && self.filters.saturating_add(more) <= self.evictable / 2;
        if bytes > self.cap {
            Err(FilterError::TooLarge { bytes, cap: self.cap })
        } else if more > self.free && !modest {
            Err(FilterError::NoRoom { bytes: more })
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cap_counts_what_is_already_held() {
        let room = Room { cap: 100, ..Room::UNLIMITED };
        assert_eq!(room.admit(60, 40), Ok(()));
        assert_eq!(room.admit(60, 41), Err(FilterError::TooLarge { bytes: 101, cap: 100 }));
    }

    #[test]
    fn only_a_modest_filter_may_displace_other_keys() {
        let strict = Room { free: 10, ..Room::UNLIMITED };
        assert_eq!(strict.admit(500, 10), Ok(()));
        assert_eq!(strict.admit(0, 11), Err(FilterError::NoRoom { bytes: 11 }));
        let evicting = Room { evictable: 1000, ..strict };
        assert_eq!(evicting.admit(50, 200), Ok(()));
        assert_eq!(evicting.admit(51, 200), Err(FilterError::NoRoom { bytes: 200 }));
        assert_eq!(Room { filters: 300, ..evicting }.admit(0, 200), Ok(()));
        assert!(Room { filters: 301, ..evicting }.admit(0, 200).is_err());
    }
}
