//! The keys that have a load, a waiter, a backoff, a pass or a token that can still fill.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::ops::{Index, IndexMut};

use hashbrown::HashTable;
use siphasher::sip::SipHasher13;
use slab::Slab;
use smallvec::SmallVec;

use super::limits::Name;
use super::line::Party;
use crate::request::{KeyRef, Owner, Read};
use crate::time::{Instant, Span};
use crate::token::Serial;

/// The number of its shard, and below that its index there.
pub(crate) type RecordId = usize;
/// A waiter's key, and its arrival.
pub(crate) type WaiterId = (RecordId, Serial);

/// Each table grows by itself, so that no resize moves more than a small part of a large book.
const SHARDS: usize = 64;
const INDEX_BITS: u32 = usize::BITS - SHARDS.ilog2() - 1;
/// A shard keeps this much room, so that ordinary traffic doesn't resize it.
const SPARE: usize = 16;
const SPARE_BOXES: usize = 128;

/// One key's page in the book. Its size doesn't depend on how many grants it has seen.
#[derive(Default)]
pub(crate) struct Record {
    db: u32,
    /// Inline if it is as short as most, which saves a grant an allocation.
    name: SmallVec<[u8; 48]>,
    pub hash: u64,
    /// Tells this record from every earlier one. Tokens are signed with it.
    pub born: Serial,
    /// Tokens with a lower serial are void.
    pub fence: Serial,
    /// The last change of many keys that has been applied to it.
    pub swept: Serial,
    /// The load that holds the lease.
    pub lease: Option<Serial>,
    /// When that load ends at the latest.
    pub lease_until: Instant,
    /// Running loads, voided ones included.
    pub loads: u32,
    /// Whether a takeover would go to the front of a line. Each grant flips it, so that a key whose loads keep
    /// ending unfilled can't keep a place for ever.
    pub has_second_try: bool,
    /// The longest that a lease has lasted and left the key unfilled.
    pub longest_try: Span,
    /// Until then, a token that holds no lease can fill.
    pub late_until: Instant,
    pub backoff_until: Instant,
    pub pass_until: Instant,
    /// Set while tokens that were granted in a hold are out: they are void from then on.
    pub hold_until: Option<Instant>,
    /// When the record must be looked at again.
    pub alarm: Option<Instant>,
    /// When its waiters, who have no lease ahead of them, are next decided again.
    pub recheck: Option<Instant>,
    /// By arrival. They are boxed because most keys have one, and a node has room for eleven.
    pub waiters: BTreeMap<Serial, Box<Waiter>>,
    /// How many of them would take a stale value.
    pub stale_takers: u32,
    /// How many of them are in a limit's line.
    pub in_line: u32,
    /// Those who have been given a place since the key was last settled.
    pub admitted: Vec<Serial>,
    /// Something ended, and the key must be read before its waiters can be decided.
    pub unsettled: bool,
}

pub(crate) struct Waiter {
    pub owner: Owner,
    pub read: Read<'static>,
    pub wait_ends: Instant,
    /// When it needs its value, or [`Instant::NEVER`].
    pub deadline: Instant,
    /// The record's fence on arrival. No token from here on had been voided yet, so whatever it loads
    /// is new enough for this waiter.
    pub fence: Serial,
    /// The line that it stands in, and with whom.
    pub line: Option<(Name, Party)>,
    pub in_line_since: Instant,
}

impl Record {
    pub fn key(&self) -> KeyRef<'_> {
        KeyRef { db: self.db, name: &self.name }
    }

    /// Whether it has waiters and no lease ahead of them.
    pub fn is_stalled(&self) -> bool {
        self.lease.is_none() && !self.waiters.is_empty()
    }
}

/// A key's hash, and its record if it has one.
#[derive(Clone, Copy)]
pub(crate) struct Lookup {
    pub hash: u64,
    pub id: Option<RecordId>,
}

/// Records are boxed and their hashes kept in the index, so that growing moves little memory.
#[derive(Default)]
struct Shard {
    slab: Slab<Box<Record>>,
    index: HashTable<(u64, usize)>,
}

pub(crate) struct Records {
    shards: [Shard; SHARDS],
    /// Keyed, since whoever calls a user's service chooses the names.
    hasher: SipHasher13,
    len: usize,
    name_bytes: usize,
    /// Of records that have gone, so that ordinary traffic allocates none.
    #[expect(clippy::vec_box, reason = "the allocations are what is kept")]
    boxes: Vec<Box<Record>>,
}

impl Default for Records {
    fn default() -> Self {
        Self::new(&[0; 16])
    }
}

impl Records {
    pub fn new(secret: &[u8; 16]) -> Self {
        Self {
            shards: std::array::from_fn(|_| Shard::default()),
            hasher: SipHasher13::new_with_key(secret),
            len: 0,
            name_bytes: 0,
            boxes: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Roughly, with the tables' spare room.
    pub fn bytes(&self) -> usize {
        self.len * (size_of::<Record>() + 64) + self.name_bytes
    }

    #[inline]
    pub fn hash(&self, bytes: &[u8]) -> u64 {
        let mut hasher = self.hasher;
        hasher.write(bytes);
        hasher.finish()
    }

    pub fn hash_key(&self, key: KeyRef) -> u64 {
        self.hash(key.name) ^ u64::from(key.db)
    }

    pub fn find(&self, key: KeyRef) -> Lookup {
        let hash = self.hash_key(key);
        let Shard { slab, index } = &self.shards[shard_of(hash)];
        let found = index.find(hash, |&(other, at)| other == hash && slab[at].key() == key);
        Lookup { hash, id: found.map(|&(_, at)| join(shard_of(hash), at)) }
    }

    pub fn insert(&mut self, key: KeyRef, hash: u64, born: Serial) -> RecordId {
        let mut record = self.boxes.pop().unwrap_or_default();
        record.name.extend_from_slice(key.name);
        (record.db, record.hash, record.born, record.fence, record.swept) = (key.db, hash, born, born, born);
        let Shard { slab, index } = &mut self.shards[shard_of(hash)];
        let at = slab.insert(record);
        index.insert_unique(hash, (hash, at), |&(hash, _)| hash);
        self.len += 1;
        self.name_bytes += key.name.len();
        join(shard_of(hash), at)
    }

    pub fn remove(&mut self, id: RecordId) {
        let (shard, at) = split(id);
        let Shard { slab, index } = &mut self.shards[shard];
        let mut record = slab.remove(at);
        self.len -= 1;
        self.name_bytes -= record.name.len();
        if let Ok(entry) = index.find_entry(record.hash, |&(_, other)| other == at) {
            entry.remove();
        }
        if index.capacity() > SPARE && index.len() < index.capacity() / 16 {
            index.shrink_to(index.len() * 2, |&(hash, _)| hash);
            slab.shrink_to_fit();
        } else if slab.is_empty() && slab.capacity() > SPARE {
            *slab = Slab::new();
        }
        if self.boxes.len() < SPARE_BOXES {
            *record = Record::default();
            self.boxes.push(record);
        }
    }

    pub fn get(&self, id: RecordId) -> Option<&Record> {
        let (shard, at) = split(id);
        self.shards[shard].slab.get(at).map(Box::as_ref)
    }

    /// The first record whose id is `from` or higher.
    pub fn next_from(&self, from: RecordId) -> Option<RecordId> {
        let (first, start) = split(from);
        (first..SHARDS).find_map(|shard| {
            let slab = &self.shards[shard].slab;
            let mut indexes = if shard == first { start } else { 0 }..slab.capacity();
            indexes.find(|&at| slab.contains(at)).map(|at| join(shard, at))
        })
    }
}

/// From bits that a table uses neither for its buckets nor for its tags.
fn shard_of(hash: u64) -> usize {
    (hash >> 40) as usize % SHARDS
}

fn join(shard: usize, index: usize) -> RecordId {
    shard << INDEX_BITS | index
}

fn split(id: RecordId) -> (usize, usize) {
    (id >> INDEX_BITS, id & ((1 << INDEX_BITS) - 1))
}

impl Index<RecordId> for Records {
    type Output = Record;

    fn index(&self, id: RecordId) -> &Record {
        let (shard, at) = split(id);
        &self.shards[shard].slab[at]
    }
}

impl IndexMut<RecordId> for Records {
    fn index_mut(&mut self, id: RecordId) -> &mut Record {
        let (shard, at) = split(id);
        &mut self.shards[shard].slab[at]
    }
}
