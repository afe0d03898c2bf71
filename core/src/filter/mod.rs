//! The Bloom filter, its stored format, and the rules by which it may stand guard.
//!
//! From the bottom up: a [`layer`] is a fixed array of cache lines, sized by [`sizing`]; a [`Bloom`]
//! is a chain of layers that grows; a [`Filter`] is what a key holds: the Bloom filter in force, the one
//! being built, and their [`Standing`].

mod bloom;
mod change;
mod codec;
mod error;
mod hash;
mod layer;
mod memory;
mod sizing;
mod trust;
mod value;

pub use bloom::Bloom;
pub use change::{Change, Side};
pub use codec::{FORMAT_VERSION, FORMAT_VERSION_TEXT};
pub use error::FilterError;
pub use memory::{BLOCK_BYTES, Block, Heap, Memory, Mover, Room};
pub use sizing::{Plan, Shape, Spec};
pub use trust::{Build, BuildToken, Era, Lapse, Standing, Upheavals};
pub use value::{Filter, Journal, Settled};
