//! Whether the server can take a lease, and how much of its memory the book may have.

use super::Cache;
use crate::book::HOLD_BYTES;
use crate::error::Error;

const MOST_HOLDS: u64 = 250_000;
/// Holds take at most one part in this many of `maxmemory`.
const HOLDS_SHARE: u64 = 16;

/// Roughly what a waiter takes, with its key's record, its alarm and its claim in a line.
const WAITER_BYTES: u64 = 1280;
/// Tickets wait only while waiters take less than one part in this many of `maxmemory`.
const WAITERS_SHARE: u64 = 4;

/// Why the server would refuse a fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Memory,
    DiskFailing,
    TooFewReplicas,
}

/// What the server's flags and the book's size say about room for a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pressure {
    Room,
    Full,
    /// A healthy cache that evicts is over its limit much of the time. Only the server knows whether its last
    /// attempt to evict failed, as it does under a `volatile-*` policy when no key has an expiry.
    FullUnlessEvicting,
}

impl Cache {
    pub fn pressure(&self, is_over_limit: bool, evicts: bool) -> Pressure {
        // A server can't evict the book. Without a bound, loads that never end would push out every key.
        let is_too_large = self.memory_limit > 0 && self.book.bytes() as u64 > self.memory_limit / 2;
        match (is_over_limit, evicts) {
            (true, false) => Pressure::Full,
            (_, true) if is_too_large => Pressure::Full,
            (true, true) => Pressure::FullUnlessEvicting,
            (false, _) => Pressure::Room,
        }
    }

    /// One part in `parts` of `maxmemory`, which may be unlimited.
    pub(super) fn share_of_memory(&self, parts: u64) -> u64 {
        if self.memory_limit == 0 { u64::MAX } else { self.memory_limit / parts }
    }

    pub(super) fn has_room_to_wait(&self) -> bool {
        self.waiters() as u64 * WAITER_BYTES < self.share_of_memory(WAITERS_SHARE)
    }

    pub(super) fn most_holds(&self) -> usize {
        MOST_HOLDS.min(self.share_of_memory(HOLDS_SHARE) / HOLD_BYTES) as usize
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Memory => Self::OutOfMemory,
            Refusal::DiskFailing => Self::DiskFailing,
            Refusal::TooFewReplicas => Self::TooFewReplicas,
        }
    }
}
