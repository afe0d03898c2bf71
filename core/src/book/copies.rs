//! The keys that processes keep copies of, and the notices that end those copies.
//!
//! A key is **watched** from a read with `KEEP` until its first notice. Nothing is dropped in silence: whatever
//! makes the book forget a key also tells its watchers, so the bound on memory costs reads and never an old value.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use smallvec::SmallVec;

use super::Book;
use crate::reply::Notices;
use crate::request::{InboxId, KeyRef};
use crate::tags::Print;
use crate::time::{Instant, Span};

/// How long a key is watched after its last read with `KEEP`.
const WATCHED_FOR: Span = Span::from_secs(60);
/// Roughly what a key takes, and each of its tags and watchers.
const KEY_BYTES: usize = 224;
const TAG_BYTES: usize = 40;
const WATCHER_BYTES: usize = 16;
/// The most that one inbox keeps of unread notices, and what each takes beside its key's name.
const UNREAD_BYTES: usize = 1 << 20;
const NOTICE_BYTES: usize = 32;
/// Past this many notices and tags of watched keys, one invalidation of tags ends every copy instead.
const MOST_WORK: usize = 20_000;
/// How many of the oldest keys one read looks at when memory is short. Their notices then travel together.
const EVICTED_AT_ONCE: usize = 32;

struct Watched {
    db: u32,
    name: Arc<[u8]>,
    prints: Box<[Print]>,
    /// In order. Some may have closed.
    watchers: SmallVec<[InboxId; 2]>,
    ends: Instant,
    /// Its place in `by_end`, which a read leaves alone.
    filed: Instant,
}

#[derive(Default)]
pub(crate) struct Copies {
    live: Table,
    /// Tables whose copies have all ended. They are freed a little at a time.
    ended: Vec<Table>,
}

/// Each key is known by its hash.
#[derive(Default)]
struct Table {
    keys: BTreeMap<u64, Watched>,
    by_end: BTreeSet<(Instant, u64)>,
    by_tag: BTreeSet<(Print, u64)>,
    bytes: usize,
}

/// The part of an inbox whose process keeps copies.
pub(crate) struct Keeper {
    /// Its reader must be answered within a third of this.
    pub patience: Span,
    notices: Notices,
    unread_bytes: usize,
}

impl Watched {
    fn bytes(&self) -> usize {
        KEY_BYTES + self.name.len() + self.prints.len() * TAG_BYTES + self.watchers.len() * WATCHER_BYTES
    }
}

impl Keeper {
    pub fn new(session: u64, patience: Span) -> Self {
        Self { patience, notices: Notices { session, count: 0, keys: Vec::new() }, unread_bytes: 0 }
    }

    /// The session, and how many notices it has had.
    pub fn position(&self) -> (u64, u64) {
        (self.notices.session, self.notices.count)
    }

    pub fn take(&mut self) -> Notices {
        self.unread_bytes = 0;
        Notices { keys: std::mem::take(&mut self.notices.keys), ..self.notices }
    }

    /// A notice that is counted and not listed ends every copy.
    fn note(&mut self, name: Option<&Arc<[u8]>>) {
        self.notices.count += 1;
        self.unread_bytes += name.map_or(UNREAD_BYTES, |name| name.len()) + NOTICE_BYTES;
        match name {
            Some(name) if self.unread_bytes <= UNREAD_BYTES => self.notices.keys.push(name.clone()),
            _ => self.notices.keys = Vec::new(),
        }
    }
}

impl Copies {
    pub fn len(&self) -> usize {
        self.live.keys.len()
    }

    pub fn bytes(&self) -> usize {
        self.live.bytes + self.ended.iter().map(|table| table.bytes).sum::<usize>()
    }

    pub fn next_due(&self) -> Option<Instant> {
        if self.ended.is_empty() {
            self.live.by_end.first().map(|&(end, _)| end)
        } else {
            Some(Instant::PAST)
        }
    }

    /// Frees one key of an ended table, and says whether there was such a table.
    fn free_one(&mut self) -> bool {
        let Some(table) = self.ended.last_mut() else { return false };
        match table.keys.keys().next().copied() {
            Some(hash) => drop(table.remove(hash)),
            None => drop(self.ended.pop()),
        }
        true
    }
}

impl Table {
    fn tagged(&self, print: Print) -> impl Iterator<Item = u64> {
        self.by_tag.range((print, 0)..=(print, u64::MAX)).map(|&(_, hash)| hash)
    }

    fn remove(&mut self, hash: u64) -> Option<Watched> {
        let watched = self.keys.remove(&hash)?;
        self.by_end.remove(&(watched.filed, hash));
        for &print in &watched.prints {
            self.by_tag.remove(&(print, hash));
        }
        self.bytes -= watched.bytes();
        Some(watched)
    }
}

impl Book {
    /// `prints` are the tags of the key's entry. It fails if the book can't stay near `budget` bytes.
    pub fn watch(
        &mut self,
        key: KeyRef,
        prints: &[Print],
        inbox: InboxId,
        budget: usize,
        now: Instant,
    ) -> bool {
        if self.copies.bytes() > budget {
            (0..EVICTED_AT_ONCE).for_each(|_| self.retire_oldest());
        }
        if KEY_BYTES + key.name.len() > budget.min(UNREAD_BYTES / 16)
            || self.copies.bytes() > budget + budget / 8
        {
            return false;
        }
        let (hash, ends) = (self.records.hash_key(key), now + WATCHED_FOR);
        // Another key may have the same hash.
        let is_other = |old: &Watched| (old.db, &*old.name, &*old.prints) != (key.db, key.name, prints);
        if self.copies.live.keys.get(&hash).is_some_and(is_other) {
            self.end_copies(hash);
        }
        let Table { keys, by_end, by_tag, bytes } = &mut self.copies.live;
        let watched = keys.entry(hash).and_modify(|known| *bytes -= known.bytes()).or_insert_with(|| {
            by_end.insert((ends, hash));
            by_tag.extend(prints.iter().map(|&print| (print, hash)));
            let (name, prints, watchers) = (key.name.into(), prints.into(), SmallVec::new());
            Watched { db: key.db, name, prints, watchers, ends, filed: ends }
        });
        if let Err(place) = watched.watchers.binary_search(&inbox) {
            watched.watchers.insert(place, inbox);
            if watched.watchers.len().is_power_of_two() {
                watched.watchers.retain(|&mut id| self.inboxes.get(id).is_some());
            }
        }
        watched.ends = ends;
        *bytes += watched.bytes();
        true
    }

    /// The key with this hash has changed.
    #[inline]
    pub fn end_copies(&mut self, hash: u64) {
        if !self.copies.live.keys.is_empty()
            && let Some(watched) = self.copies.live.remove(hash)
        {
            watched.watchers.iter().for_each(|&inbox| self.notify(inbox, Some(&watched.name)));
        }
    }

    pub fn end_tagged_copies(&mut self, prints: &[Print]) {
        let (mut hashes, mut work) = (Vec::new(), 0);
        let is_bearable = prints.iter().flat_map(|&print| self.copies.live.tagged(print)).all(|hash| {
            let watched = &self.copies.live.keys[&hash];
            hashes.push(hash);
            work += 4 + watched.prints.len() + watched.watchers.len();
            work <= MOST_WORK
        });
        if is_bearable {
            hashes.into_iter().for_each(|hash| self.end_copies(hash));
        } else {
            self.end_all_copies();
        }
    }

    pub fn end_all_copies(&mut self) {
        if self.copies.len() > 0 {
            self.inboxes.ids().into_iter().for_each(|inbox| self.notify(inbox, None));
            self.copies.ended.push(std::mem::take(&mut self.copies.live));
        }
    }

    /// Looks at one key whose time may be up, and says whether there was one.
    pub(super) fn step_copies(&mut self, now: Instant) -> bool {
        let is_due = self.copies.next_due().is_some_and(|due| due <= now);
        if is_due {
            self.retire_oldest();
        }
        is_due
    }

    /// A key that has been read since it was filed is filed anew instead.
    fn retire_oldest(&mut self) {
        if self.copies.free_one() {
            return;
        }
        let Some((_, hash)) = self.copies.live.by_end.pop_first() else { return };
        match self.copies.live.keys.get_mut(&hash).filter(|watched| watched.ends > watched.filed) {
            Some(watched) => {
                watched.filed = watched.ends;
                self.copies.live.by_end.insert((watched.ends, hash));
            }
            None => self.end_copies(hash),
        }
    }

    fn notify(&mut self, id: InboxId, name: Option<&Arc<[u8]>>) {
        let Some(inbox) = self.inboxes.get_mut(id) else { return };
        let Some(keeper) = &mut inbox.keeper else { return };
        keeper.note(name);
        if !std::mem::replace(&mut inbox.overdue, true) && inbox.listening {
            let reader = inbox.reader;
            self.inboxes.to_answer.push(reader);
        }
    }
}
