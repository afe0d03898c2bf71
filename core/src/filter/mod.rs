//! The Bloom filter, its stored format, and the rules by which it may stand guard.
//!
//! From the bottom up: a [`layer`] is a fixed array of cache lines, sized by [`sizing`]; a [`Bloom`]
//! is a chain of layers that grows; a [`Filter`] is what a key holds: the Bloom filter in force, the one
//! being built, and their [`Standing`]. A [`Guard`] rejects through it, an [`Allowance`] limits its
//! size, and the [`SweepSchedule`] says when to look for a build whose builder has died.

mod allowance;
mod bloom;
mod change;
mod chunk;
mod codec;
mod error;
mod guard;
mod hash;
mod layer;
mod schedule;
mod sizing;
mod trust;
mod value;

pub use allowance::{Allowance, Eviction, KeyCounts};
pub use bloom::Bloom;
pub use change::{FilterChange, Side};
pub use chunk::{BLOCK_BYTES, Block, Chunk, Heap, Mover};
pub use codec::{FORMAT_VERSION, FORMAT_VERSION_TEXT};
pub use error::FilterError;
pub use guard::{Guard, Screened};
pub use schedule::SweepSchedule;
pub use sizing::{Plan, Shape, Spec};
pub use trust::{Build, BuildToken, Distrust, Present, Standing, TrustEpoch, TrustEpochs};
pub use value::{Filter, Journal, Reviewed};
