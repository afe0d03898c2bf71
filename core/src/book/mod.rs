//! The lease book: who is loading what, who waits for it, and which tokens are void.
//!
//! It lives in one process's memory and is never stored. It keeps accounts and makes no decisions.
//!
//! - A **load** runs from its grant until its token is used or its lease's time is up, even if the token
//!   is voided meanwhile. Limits and the rule against waiting on oneself count loads.
//! - A **lease** is the one load of a key whose token is not void and whose time is not up.
//! - Voiding moves a record's **fence** past every token granted so far.
//! - Everything that ends by time has an **alarm**, so the book is exact after [`Book::advance`].

mod limits;
mod loads;
mod records;
mod waiters;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::Hash;

use hashbrown::HashMap;

pub use self::limits::LimitUse;
use self::limits::Limits;
use self::loads::Load;
use self::records::Records;
pub(crate) use self::records::{Place, Record, RecordId};
use crate::request::{ClientId, KeyRef};
use crate::time::{Instant, Span};
use crate::token::Serial;

/// How long a token can still fill after its lease ran out: the promised minute, and a margin.
const GRACE: Span = Span::from_secs(61);
/// How often waiters with no lease ahead of them are decided again. They wait for a voided load under
/// a full limit, and their key may have no marker to report a plain `SET` or a slot move.
const RECHECK: Span = Span::from_millis(100);

enum Alarm {
    LeaseEnd,
    WaitEnd(ClientId),
    Record(RecordId),
}

#[derive(Default)]
pub(crate) struct Book {
    pub records: Records,
    pub limits: Limits,
    loads: HashMap<Serial, Load>,
    /// How many loads each connection has.
    holders: HashMap<ClientId, u32>,
    autoreleased: BTreeSet<(ClientId, Serial)>,
    /// Where each blocked connection waits.
    waiting: HashMap<ClientId, (RecordId, Serial)>,
    /// Waiters whose time is up and who have not been answered.
    timed_out: Vec<ClientId>,
    alarms: BTreeMap<(Instant, Serial), Alarm>,
    /// May also name records that have been settled or dropped since.
    unsettled: VecDeque<RecordId>,
    leases: usize,
    last_serial: Serial,
}

impl Book {
    pub fn leases(&self) -> usize {
        self.leases
    }

    /// Roughly what records and loads take. Waiters are bounded by the server's limit on clients.
    pub fn bytes(&self) -> usize {
        self.records.bytes()
            + self.loads.len() * 2 * (size_of::<Load>() + size_of::<(Instant, Serial, Alarm)>())
    }

    pub fn is_empty(&self) -> bool {
        self.records.len() + self.limits.uses().len() + self.loads.len() + self.holders.len() == 0
            && self.autoreleased.len() + self.waiting.len() + self.alarms.len() + self.leases == 0
    }

    /// The record at `place`, which is created if there is none. [`Book::tidy`] must follow.
    pub fn open(&mut self, key: KeyRef, place: &mut Place) -> RecordId {
        let id = match *place {
            Place::Found(id) => id,
            Place::Vacant(hash) => {
                let born = self.next_serial();
                self.records.insert(key, hash, born)
            }
        };
        *place = Place::Found(id);
        id
    }

    /// Ends whatever is due by `now`.
    pub fn advance(&mut self, now: Instant) {
        while let Some(due) = self.alarms.first_entry().filter(|first| first.key().0 <= now) {
            let ((at, serial), alarm) = due.remove_entry();
            let id = match alarm {
                Alarm::LeaseEnd => self.overrun(serial, at),
                Alarm::WaitEnd(client) => {
                    self.timed_out.push(client);
                    self.dequeue(client)
                }
                Alarm::Record(id) => {
                    self.ring(id, now);
                    Some(id)
                }
            };
            if let Some(id) = id {
                self.tidy(id, now);
            }
        }
        self.limits.forget_idle(now);
    }

    /// When [`Book::advance`] or settling next has work.
    pub fn next_due(&self) -> Option<Instant> {
        if !self.unsettled.is_empty() {
            return Some(Instant::PAST);
        }
        self.alarms
            .first_key_value()
            .map(|(&(at, _), _)| at)
            .into_iter()
            .chain(self.limits.next_expiry())
            .min()
    }

    /// No token granted so far can store anything in this key.
    pub fn void(&mut self, id: RecordId) {
        let record = &mut self.records[id];
        record.fence = self.last_serial + 1;
        record.late_until = Instant::PAST;
        record.hold_until = None;
        self.leases -= usize::from(record.lease.take().is_some());
        self.wake(id);
    }

    /// The key changed: its tokens are void and its backoff is over.
    pub fn invalidate(&mut self, id: RecordId) {
        self.records[id].backoff_until = Instant::PAST;
        self.void(id);
    }

    /// Until when the key must exist, so that a change to it is seen.
    pub fn marker_until(&self, id: RecordId) -> Instant {
        let record = &self.records[id];
        let leased = self.lease_of(record).map_or(Instant::PAST, |load| load.ends + GRACE);
        leased
            .max(record.late_until)
            .min(record.hold_until.unwrap_or(Instant::NEVER))
            .max(record.backoff_until)
    }

    /// Asks for the key to be read and settled.
    pub fn unsettle(&mut self, id: RecordId) {
        if !std::mem::replace(&mut self.records[id].unsettled, true) {
            self.unsettled.push_back(id);
        }
    }

    /// The next record to settle. It stays first until it is settled.
    pub fn first_unsettled(&mut self) -> Option<&Record> {
        while let Some(&id) = self.unsettled.front() {
            if self.records.get(id).is_some_and(|record| record.unsettled) {
                return self.records.get(id);
            }
            self.unsettled.pop_front();
        }
        self.unsettled.shrink_to(SPARE);
        None
    }

    /// Follows every change to a record: sets its alarm, or drops it if nothing is left.
    pub fn tidy(&mut self, id: RecordId, now: Instant) {
        let record = &mut self.records[id];
        if record.lease.is_none() && record.late_until <= now {
            // The marker may go now, and without one no token can be trusted.
            record.fence = self.last_serial + 1;
            record.hold_until = None;
        }
        let stalled = record.lease.is_none() && !record.waiters.is_empty();
        let recheck = stalled.then(|| (now + RECHECK).min(record.alarm.unwrap_or(Instant::NEVER)));
        let ends = [record.late_until, record.backoff_until].into_iter().filter(|&end| end > now);
        let alarm = ends.chain(record.hold_until).chain(recheck).min();
        if alarm != record.alarm {
            if let Some(old) = std::mem::replace(&mut record.alarm, alarm) {
                self.alarms.remove(&(old, record.born));
            }
            if let Some(new) = alarm {
                self.alarms.insert((new, record.born), Alarm::Record(id));
            }
        }
        if alarm.is_none() && record.loads == 0 && !record.unsettled {
            self.records.remove(id);
        }
    }

    fn ring(&mut self, id: RecordId, now: Instant) {
        let record = &mut self.records[id];
        record.alarm = None;
        if record.hold_until.is_some_and(|end| end <= now) {
            self.void(id);
        }
        self.wake(id);
    }

    /// Waiters with no lease ahead of them must be decided again.
    fn wake(&mut self, id: RecordId) {
        let record = &self.records[id];
        if record.lease.is_none() && !record.waiters.is_empty() {
            self.unsettle(id);
        }
    }

    fn next_serial(&mut self) -> Serial {
        self.last_serial += 1;
        self.last_serial
    }
}

/// Tables keep this much room, so that ordinary traffic doesn't resize them.
const SPARE: usize = 1024;

/// Whether a table should give back what a past peak left it with.
fn is_sparse(len: usize, capacity: usize) -> bool {
    capacity > SPARE && len < capacity / 16
}

/// Removes an entry, and shrinks the map if that leaves it sparse.
fn take<K: Eq + Hash, V>(map: &mut HashMap<K, V>, key: &K) -> Option<V> {
    let value = map.remove(key);
    if is_sparse(map.len(), map.capacity()) {
        map.shrink_to(map.len() * 2);
    }
    value
}
