//! The keys that have a load, a waiter, a backoff or a token that can still fill.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hasher, RandomState};
use std::ops::{Index, IndexMut};

use hashbrown::HashTable;
use slab::Slab;
use smallvec::SmallVec;

use super::is_sparse;
use crate::request::{ClientId, KeyRef, Read};
use crate::time::Instant;
use crate::token::Serial;

pub(crate) type RecordId = usize;

/// One key's page in the book. Its size doesn't depend on how many grants it has seen.
pub(crate) struct Record {
    db: u32,
    /// Inline if it is as short as most, which saves a grant an allocation.
    name: SmallVec<[u8; 48]>,
    hash: u64,
    /// Tells this record from every earlier one. Tokens are signed with it.
    pub born: Serial,
    /// Tokens with a lower serial are void.
    pub fence: Serial,
    /// The load that holds the lease.
    pub lease: Option<Serial>,
    /// Running loads, voided ones included.
    pub loads: u32,
    /// Until then, a token whose lease ran out can fill.
    pub late_until: Instant,
    pub backoff_until: Instant,
    /// Set while tokens that were granted in a hold are out: they are void from then on.
    pub hold_until: Option<Instant>,
    /// When the record must be looked at again.
    pub alarm: Option<Instant>,
    /// Longest waiting first.
    pub waiters: BTreeMap<Serial, Waiter>,
    /// How many of them would take a stale value.
    pub stale_takers: u32,
    /// Something ended, and the key must be read before its waiters can be decided.
    pub unsettled: bool,
}

pub(crate) struct Waiter {
    pub client: ClientId,
    pub read: Read<'static>,
    pub deadline: Instant,
    /// The record's fence on arrival. No token from here on had been voided yet, so whatever it loads
    /// is new enough for this waiter.
    pub fence: Serial,
}

impl Record {
    pub fn key(&self) -> KeyRef<'_> {
        KeyRef { db: self.db, name: &self.name }
    }
}

/// Where a key's record is, or else the hash to file it under.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Found(RecordId),
    Vacant(u64),
}

impl Place {
    pub fn id(self) -> Option<RecordId> {
        match self {
            Self::Found(id) => Some(id),
            Self::Vacant(_) => None,
        }
    }
}

/// Records are boxed and their hashes kept in the index, so that growing moves little memory.
#[derive(Default)]
pub(crate) struct Records {
    slab: Slab<Box<Record>>,
    index: HashTable<(u64, RecordId)>,
    /// Keyed, since whoever calls a user's service chooses the names.
    hasher: RandomState,
    name_bytes: usize,
}

impl Records {
    pub fn len(&self) -> usize {
        self.slab.len()
    }

    /// Roughly, with the tables' spare room.
    pub fn bytes(&self) -> usize {
        self.len() * (size_of::<Record>() + 64) + self.name_bytes
    }

    pub fn find(&self, key: KeyRef) -> Place {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key.name);
        let hash = hasher.finish() ^ u64::from(key.db);
        match self.index.find(hash, |&(other, id)| other == hash && self.slab[id].key() == key) {
            Some(&(_, id)) => Place::Found(id),
            None => Place::Vacant(hash),
        }
    }

    pub fn insert(&mut self, key: KeyRef, hash: u64, born: Serial) -> RecordId {
        let id = self.slab.insert(Box::new(Record {
            db: key.db,
            name: SmallVec::from_slice(key.name),
            hash,
            born,
            fence: born,
            lease: None,
            loads: 0,
            late_until: Instant::PAST,
            backoff_until: Instant::PAST,
            hold_until: None,
            alarm: None,
            waiters: BTreeMap::new(),
            stale_takers: 0,
            unsettled: false,
        }));
        self.name_bytes += key.name.len();
        self.index.insert_unique(hash, (hash, id), |&(hash, _)| hash);
        id
    }

    pub fn remove(&mut self, id: RecordId) {
        let record = self.slab.remove(id);
        self.name_bytes -= record.name.len();
        if let Ok(entry) = self.index.find_entry(record.hash, |&(_, other)| other == id) {
            entry.remove();
        }
        if is_sparse(self.index.len(), self.index.capacity()) {
            self.index.shrink_to(self.index.len() * 2, |&(hash, _)| hash);
            self.slab.shrink_to_fit();
        } else if self.slab.is_empty() && is_sparse(0, self.slab.capacity()) {
            self.slab = Slab::new();
        }
    }

    pub fn get(&self, id: RecordId) -> Option<&Record> {
        self.slab.get(id).map(Box::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = (RecordId, &Record)> {
        self.slab.iter().map(|(id, record)| (id, record.as_ref()))
    }
}

impl Index<RecordId> for Records {
    type Output = Record;

    fn index(&self, id: RecordId) -> &Record {
        &self.slab[id]
    }
}

impl IndexMut<RecordId> for Records {
    fn index_mut(&mut self, id: RecordId) -> &mut Record {
        &mut self.slab[id]
    }
}
