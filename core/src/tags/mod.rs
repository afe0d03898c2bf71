//! Tags: names that many entries share, so that one step invalidates them all.
//!
//! Nothing lists a tag's entries. A node has a **clock** that counts its tag invalidations, and a log of when
//! each tag was last invalidated. An entry carries its tags' **prints**, and a **stamp**: a reading of the clock at
//! which it was known to be valid. It is valid still if none of its tags was invalidated after its stamp. A token
//! carries a stamp too, so the same test fences a load whose tags are first named in its fill.
//!
//! A stamp means something only on the node that gave it. Another node stamps an entry anew as it arrives, which
//! is sound only if every later invalidation will arrive too: in a snapshot or the stream of its own primary.

mod deadlines;
mod log;

use xxhash_rust::xxh3::xxh3_64;

use self::deadlines::{Holds, Windows};
use self::log::Log;
use crate::time::Instant;

pub const MOST_ON_ENTRY: usize = 1024;

/// 40 bits of a tag's hash. Two tags that share one only invalidate each other's entries.
pub type Print = [u8; 5];
pub type Stamp = u64;

/// Stamps below any reading of the clock, which record an entry's fate once it is known.
const INVALIDATED: Stamp = 0;
const FORGOTTEN: Stamp = 1;
/// Roughly what a tag's stale window or hold takes.
const DEADLINE_BYTES: u64 = 192;

/// An entry's or a fill's tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tags<'a> {
    pub stamp: Stamp,
    pub prints: &'a [Print],
}

/// Tags as a request names them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TagList<'a> {
    pub names: Vec<&'a [u8]>,
    /// Each once.
    pub prints: Vec<Print>,
}

/// One invalidation, with absolute times, as replicas get it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalidation {
    pub prints: Vec<Print>,
    /// Until when values stay servable as stale, or [`Instant::PAST`].
    pub stale_until: Instant,
    pub hold_until: Instant,
}

/// What its tags have made of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Valid,
    StaleUntil(Instant),
    Invalidated,
    /// The log doesn't reach back to its stamp, so it may have been invalidated.
    Forgotten,
}

pub(crate) struct Ledger {
    clock: Stamp,
    log: Log,
    windows: Windows,
    holds: Holds,
    /// Entries with a stamp up to this came from a file that later invalidations may be missing from.
    doubted_through: Stamp,
}

impl<'a> TagList<'a> {
    pub fn new(names: Vec<&'a [u8]>) -> Self {
        let print = |name: &&[u8]| *xxh3_64(name).to_le_bytes().first_chunk().expect("a hash is longer");
        let mut prints: Vec<Print> = names.iter().map(print).collect();
        prints.sort_unstable();
        prints.dedup();
        Self { names, prints }
    }
}

impl Standing {
    /// Until when a value that is no longer fresh may be served. `None` if the tags leave it alone.
    pub fn cut(self) -> Option<Instant> {
        match self {
            Self::Valid => None,
            Self::StaleUntil(end) => Some(end),
            Self::Invalidated | Self::Forgotten => Some(Instant::PAST),
        }
    }
}

impl Default for Ledger {
    fn default() -> Self {
        let (log, windows, holds) = Default::default();
        Self { clock: FORGOTTEN + 1, log, windows, holds, doubted_through: FORGOTTEN }
    }
}

impl Ledger {
    #[inline]
    pub fn clock(&self) -> Stamp {
        self.clock
    }

    pub fn bytes(&self) -> u64 {
        self.log.bytes() + (self.windows.len() + self.holds.len()) as u64 * DEADLINE_BYTES
    }

    /// The log takes up to `budget` bytes, and deadlines a quarter of that again.
    pub fn invalidate(&mut self, invalidation: &Invalidation, budget: u64, now: Instant) {
        let Invalidation { ref prints, stale_until, hold_until } = *invalidation;
        let most = (budget / 8 / DEADLINE_BYTES) as usize;
        self.log.shrink_to(budget);
        self.clock += 1;
        for &print in prints {
            if stale_until > now {
                self.windows.open(print, self.clock, stale_until, most, || self.log.last(print));
            } else {
                self.windows.close(print);
            }
            // Even if it has ended on its way here, since loads that began before its end must not store.
            if hold_until != Instant::PAST {
                self.holds.start(print, hold_until, most);
            }
            self.log.note(print, self.clock, budget);
        }
    }

    pub fn standing(&self, Tags { stamp, prints }: Tags) -> Standing {
        if stamp == INVALIDATED {
            return Standing::Invalidated;
        }
        if stamp <= self.doubted_through || !self.log.reaches(stamp) {
            return Standing::Forgotten;
        }
        let mut standing = Standing::Valid;
        for print in self.log.changed_since(stamp, prints) {
            match self.windows.end_for(print, stamp) {
                Some(end) => {
                    standing = Standing::StaleUntil(standing.cut().map_or(end, |other| other.min(end)))
                }
                None => return Standing::Invalidated,
            }
        }
        standing
    }

    /// The stamp that spares an entry's next reader the work of finding its standing.
    pub fn renewal(&self, stamp: Stamp, standing: Standing) -> Stamp {
        match standing {
            Standing::Valid => self.clock,
            Standing::Invalidated => INVALIDATED,
            // A doubt can still be lifted.
            Standing::Forgotten if stamp > self.doubted_through => FORGOTTEN,
            Standing::Forgotten | Standing::StaleUntil(_) => stamp,
        }
    }

    /// When the first hold on any of the tags ends, of those that were in force at `since` or began later.
    pub fn hold_after(&self, prints: &[Print], since: Instant) -> Instant {
        if prints.is_empty() { None } else { self.holds.first_end(prints, since) }.unwrap_or(Instant::NEVER)
    }

    /// Whatever has been stamped so far is in doubt.
    pub fn doubt(&mut self) {
        self.doubted_through = self.clock;
        self.clock += 1;
    }

    pub fn lift_doubt(&mut self) {
        self.doubted_through = FORGOTTEN;
    }

    /// No entry or token is left for the ledger to judge.
    pub fn clear(&mut self) {
        (self.windows, self.holds) = Default::default();
        self.log.shrink_to(0);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.windows.next_due().into_iter().chain(self.holds.next_due()).min()
    }

    /// Forgets one deadline that has passed, and says whether there was one.
    pub fn step(&mut self, now: Instant) -> bool {
        self.windows.step(now) || self.holds.step(now)
    }
}
