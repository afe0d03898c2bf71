//! The holds in force, kept beside their keys so that they outlast `DEL` and eviction.

use std::collections::{BTreeMap, BTreeSet};

use crate::time::Instant;

/// Roughly what one takes.
pub const HOLD_BYTES: u64 = 64;

/// Keys are known by their keyed hashes. Two that met would only have a value's life cut short.
#[derive(Default)]
struct Table {
    ends: BTreeMap<u64, Instant>,
    by_end: BTreeSet<(Instant, u64)>,
}

/// A table for each database, so that a flush drops one whole.
#[derive(Default)]
pub(crate) struct Holds(BTreeMap<u32, Table>);

impl Holds {
    pub fn len(&self) -> usize {
        self.0.values().map(|table| table.ends.len()).sum()
    }

    pub fn end_of(&self, db: u32, key: u64, now: Instant) -> Instant {
        let end = self.0.get(&db).and_then(|table| table.ends.get(&key));
        end.copied().filter(|&end| end > now).unwrap_or(Instant::PAST)
    }

    /// A new hold is left out once there are `most`.
    pub fn put(&mut self, db: u32, key: u64, end: Instant, most: usize) {
        if self.len() >= most && self.end_of(db, key, Instant::PAST) == Instant::PAST {
            return;
        }
        let table = self.0.entry(db).or_default();
        if let Some(old) = table.ends.insert(key, end) {
            table.by_end.remove(&(old, key));
        }
        table.by_end.insert((end, key));
    }

    /// Of one database, or of all.
    pub fn clear(&mut self, db: Option<u32>) {
        self.0.retain(|&other, _| db.is_some_and(|db| db != other));
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.0.values().filter_map(|table| table.by_end.first()).map(|&(end, _)| end).min()
    }

    /// Forgets one that has ended, and says whether there was one.
    pub fn step(&mut self, now: Instant) -> bool {
        let has_ended = |table: &Table| table.by_end.first().is_some_and(|&(end, _)| end <= now);
        let Some((&db, table)) = self.0.iter_mut().find(|(_, table)| has_ended(table)) else { return false };
        if let Some((_, key)) = table.by_end.pop_first() {
            table.ends.remove(&key);
        }
        if table.ends.is_empty() {
            self.0.remove(&db);
        }
        true
    }
}
