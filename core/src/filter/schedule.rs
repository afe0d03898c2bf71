//! The keys that hold a build's bits, each with the time at which to look whether its builder has died.

use std::collections::{BTreeMap, BTreeSet};

use crate::request::KeyRef;
use crate::time::Instant;

/// A database and a name.
type Address = (u32, Vec<u8>);

#[derive(Debug, Default)]
pub struct SweepSchedule {
    by_key: BTreeMap<Address, Instant>,
    by_time: BTreeSet<(Instant, Address)>,
}

impl SweepSchedule {
    pub const fn new() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }

    /// Replaces the key's time. `None` forgets the key.
    pub fn set(&mut self, key: KeyRef, due: Option<Instant>) {
        if due.is_none() && self.by_key.is_empty() {
            return;
        }
        let address = (key.db, key.name.to_vec());
        if let Some((address, before)) = self.by_key.remove_entry(&address) {
            self.by_time.remove(&(before, address));
        }
        if let Some(due) = due {
            self.by_key.insert(address.clone(), due);
            self.by_time.insert((due, address));
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.by_time.first().map(|&(due, _)| due)
    }

    /// Forgets and answers the database and name of a key whose time has come.
    pub fn take_due(&mut self, now: Instant) -> Option<(u32, Vec<u8>)> {
        self.next_due().filter(|&due| due <= now)?;
        let (_, address) = self.by_time.pop_first()?;
        self.by_key.remove(&address);
        Some(address)
    }

    pub fn forget(&mut self, is_gone: impl Fn(KeyRef) -> bool) {
        self.rewrite(|key, due| (!is_gone(key)).then_some((key.db, due)));
    }

    /// The builds of both databases are void, and their keys have changed places.
    pub fn swapped(&mut self, first: u32, second: u32) {
        self.rewrite(|key, due| match key.db {
            db if db == first => Some((second, Instant::PAST)),
            db if db == second => Some((first, Instant::PAST)),
            db => Some((db, due)),
        });
    }

    /// Every build is void.
    pub fn role_changed(&mut self) {
        self.rewrite(|key, _| Some((key.db, Instant::PAST)));
    }

    /// Gives each key a new database and time, or forgets it.
    fn rewrite(&mut self, place: impl Fn(KeyRef, Instant) -> Option<(u32, Instant)>) {
        for ((db, name), due) in &std::mem::take(self).by_key {
            if let Some((db, due)) = place(KeyRef { db: *db, name }, *due) {
                self.set(KeyRef { db, name }, Some(due));
            }
        }
    }
}
