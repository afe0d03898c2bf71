//! When each tag was last invalidated, for as far back as a fixed amount of memory reaches.
//!
//! The log is a row of **pages**, each a table for one stretch of the clock. An entry that is read often has a
//! recent stamp, and needs only the newest page. When memory is used up the oldest page goes, and stamps from
//! before its end can no longer be judged.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::{Print, Stamp};

/// A cell is a print above this many bits of its page's stretch of the clock.
const OFFSET_BITS: u32 = 24;
/// The memory is cut into at least this many pages, so that dropping one forgets little.
const FEWEST_PAGES: u64 = 20;
/// A cell, and its table's byte of control.
const BUCKET_BYTES: u64 = 9;

struct Page {
    first: Stamp,
    last: Stamp,
    cells: HashTable<u64>,
}

#[derive(Default)]
pub(super) struct Log {
    /// Oldest first.
    pages: VecDeque<Page>,
    /// The last invalidation that has been forgotten.
    floor: Stamp,
    /// Seeded, since users choose the tags.
    hasher: DefaultHashBuilder,
}

impl Log {
    pub fn bytes(&self) -> u64 {
        self.pages.iter().map(|page| page.cells.allocation_size() as u64).sum()
    }

    /// Whether every invalidation after `stamp` is known.
    pub fn reaches(&self, stamp: Stamp) -> bool {
        stamp >= self.floor
    }

    /// The tag's last invalidation, or a later one if that has been forgotten.
    pub fn last(&self, print: Print) -> Stamp {
        self.pages.iter().rev().find_map(|page| self.find(page, print)).unwrap_or(self.floor)
    }

    /// Those of `prints` that were invalidated after `stamp`. One may come more than once.
    #[inline]
    pub fn changed_since(&self, stamp: Stamp, prints: &[Print]) -> impl Iterator<Item = Print> {
        let pages = self.pages.iter().rev().take_while(move |page| page.last > stamp);
        pages.flat_map(move |page| {
            prints.iter().copied().filter(move |&print| self.find(page, print) > Some(stamp))
        })
    }

    /// Forgets the oldest pages, as when the budget has been lowered.
    pub fn shrink_to(&mut self, budget: u64) {
        while self.bytes() > budget
            && let Some(oldest) = self.pages.pop_front()
        {
            self.floor = oldest.last;
        }
    }

    pub fn note(&mut self, print: Print, clock: Stamp, budget: u64) {
        let buckets = 1 << (budget / FEWEST_PAGES / BUCKET_BYTES).max(16).ilog2();
        let cells = buckets as usize / 8 * 7;
        let is_full = |page: &Page| page.cells.len() >= cells || (clock - page.first) >> OFFSET_BITS > 0;
        if self.pages.back().is_none_or(is_full) {
            let most = (budget / (buckets * BUCKET_BYTES)).max(2) as usize;
            while let Some(oldest) = (self.pages.len() >= most).then(|| self.pages.pop_front()).flatten() {
                self.floor = oldest.last;
            }
            // Only the first page grows by steps, so that a few tags take little memory and many cause no rehash.
            let cells =
                HashTable::with_capacity(self.pages.back().map_or(0, |page| page.cells.len().min(cells)));
            self.pages.push_back(Page { first: clock, last: clock, cells });
        }
        let (page, hasher) = (self.pages.back_mut().expect("there is a page"), &self.hasher);
        let (key, hash) = (number(print), |key: u64| hasher.hash_one(key));
        page.last = clock;
        page.cells
            .entry(hash(key), |cell| cell >> OFFSET_BITS == key, |cell| hash(cell >> OFFSET_BITS))
            .insert(key << OFFSET_BITS | (clock - page.first));
    }

    #[inline]
    fn find(&self, page: &Page, print: Print) -> Option<Stamp> {
        let key = number(print);
        let cell = page.cells.find(self.hasher.hash_one(key), |cell| cell >> OFFSET_BITS == key)?;
        Some(page.first + (cell & ((1 << OFFSET_BITS) - 1)))
    }
}

#[inline]
fn number([a, b, c, d, e]: Print) -> u64 {
    u64::from_le_bytes([a, b, c, d, e, 0, 0, 0])
}
