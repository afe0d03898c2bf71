//! Where a filter's bits live.

/// The size of a block: one cache line.
pub const BLOCK_BYTES: usize = 64;

/// 512 bits. Bit `i` is bit `i % 8` of byte `i / 8` on every platform.
pub type Block = [u8; BLOCK_BYTES];

/// A run of blocks that starts on a cache line.
pub trait Chunk: Sized {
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

impl Chunk for Heap {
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
