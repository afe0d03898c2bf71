//! The lease book: who is loading what, who waits for it, and which tokens are void.
//!
//! It lives in one process's memory and is never stored. It keeps accounts and decides no reply.
//!
//! - A **load** runs from its grant until its token is used or its time is up, even if the token is
//!   voided meanwhile. Limits and the rule against waiting on oneself count loads.
//! - A **lease** is the one load of a key that keeps others from loading it. During a pass, loads hold none.
//! - Voiding moves a record's **fence** past every token granted so far.
//! - Everything that ends by time has an **alarm**. [`Book::advance`] does a bounded share of what is due,
//!   and [`Book::catch_up`] makes one record exact whatever is left.

mod agenda;
mod backlog;
mod copies;
mod holds;
mod inboxes;
mod journal;
mod limits;
mod line;
mod load_times;
mod loads;
mod records;
mod waiters;

use std::collections::{BTreeMap, BTreeSet};

use self::agenda::Agenda;
use self::backlog::Backlog;
pub(crate) use self::backlog::Dismissal;
pub use self::backlog::Scope;
use self::copies::Copies;
pub(crate) use self::copies::Keeper;
pub(crate) use self::holds::HOLD_BYTES;
use self::holds::Holds;
use self::inboxes::Inboxes;
pub(crate) use self::inboxes::{Inbox, MOST_TICKETS};
use self::journal::Journal;
pub use self::journal::{Ending, LoadReport};
pub use self::limits::LimitUse;
use self::limits::Limits;
pub(crate) use self::line::{Need, Party};
use self::load_times::LoadTimes;
pub(crate) use self::loads::Grant;
use self::loads::{Load, Young};
use self::records::Records;
pub(crate) use self::records::{Lookup, Record, RecordId, Waiter};
use crate::request::{ClientId, InboxId, KeyRef, Limit, Owner};
use crate::tags::Ledger;
use crate::time::{Instant, Span};
use crate::token::Serial;

/// How long a token can still fill after its lease ran out: the promised minute, and a margin.
const GRACE: Span = Span::from_secs(61);

/// Each is filed under the serial of the load, waiter, record or inbox that it is for.
enum Alarm {
    LeaseEnd,
    WaitEnd(Owner),
    Record(RecordId),
    Inbox,
}

#[derive(Default)]
pub(crate) struct Book {
    pub records: Records,
    pub limits: Limits,
    pub inboxes: Inboxes,
    pub holds: Holds,
    pub tags: Ledger,
    pub copies: Copies,
    pub journal: Journal,
    loads: BTreeMap<Serial, Load>,
    /// Of the loads that run under no limit.
    unlimited_times: LoadTimes,
    /// How many loads each connection has.
    holders: BTreeMap<ClientId, u32>,
    /// The loads that end when their owner leaves.
    tied: BTreeSet<(Owner, Serial)>,
    /// Each waiter's key and arrival.
    waiting: BTreeMap<Owner, (RecordId, Serial)>,
    /// Waiters whose time is up and who have not been answered.
    timed_out: Vec<Waiter>,
    alarms: BTreeMap<(Instant, Serial), Alarm>,
    young: Young,
    backlog: Backlog,
    agenda: Agenda,
    leases: usize,
    last_serial: Serial,
}

impl Book {
    /// `secret` keys the hash of names, which also orders the work on many keys.
    pub fn new(secret: &[u8; 16]) -> Self {
        Self { records: Records::new(secret), ..Self::default() }
    }

    pub fn leases(&self) -> usize {
        self.leases
    }

    /// Roughly what records and loads take.
    pub fn bytes(&self) -> usize {
        self.records.bytes()
            + self.loads.len() * 2 * (size_of::<Load>() + size_of::<(Instant, Serial, Alarm)>())
    }

    pub fn is_empty(&self) -> bool {
        self.records.len() + self.limits.uses().len() + self.loads.len() + self.holders.len() == 0
            && self.tied.len() + self.waiting.len() + self.alarms.len() + self.holds.len() + self.leases == 0
            && self.copies.bytes() == 0
            && self.agenda.next_due().is_none()
            && self.inboxes.is_empty()
            && self.backlog.is_empty()
    }

    pub fn next_serial(&mut self) -> Serial {
        self.last_serial += 1;
        self.last_serial
    }

    /// The key's record, which is created if there is none. [`Book::tidy`] must follow.
    pub fn open(&mut self, key: KeyRef, lookup: &mut Lookup) -> RecordId {
        *lookup.id.get_or_insert_with(|| {
            let born = self.next_serial();
            self.records.insert(key, lookup.hash, born)
        })
    }

    /// The time in which nine in ten of the recent loads under `limit`, or under none, ended.
    pub fn slow_load(&mut self, limit: Option<&Limit>) -> Span {
        match limit {
            Some(limit) => self.limits.line_mut(&limit.name).map_or(Span::ZERO, |line| line.times.slow()),
            None => self.unlimited_times.slow(),
        }
    }

    /// Does up to `steps` of what is due by `now`, and says whether that was all.
    pub fn advance(&mut self, now: Instant, steps: usize) -> bool {
        if self.young.due.is_some_and(|due| due <= now) {
            self.arm_young();
        }
        !(0..steps).all(|_| {
            self.ring_first(now)
                || self.step_backlog(now)
                || self.holds.step(now)
                || self.tags.step(now)
                || self.step_copies(now)
        })
    }

    /// Does what is due for one record. [`Book::tidy`] must follow.
    pub fn catch_up(&mut self, id: RecordId, now: Instant) {
        self.sweep(id);
        if self.records[id].hold_until.is_some_and(|end| end <= now) {
            self.void(id);
        }
        if let Some(serial) = self.records[id].lease.filter(|serial| self.loads[serial].ends <= now) {
            self.expire(serial, now);
        }
    }

    /// When there is next a step to take, or a caller to answer.
    #[inline]
    pub fn next_due(&self) -> Instant {
        if self.timed_out.len() + self.inboxes.to_answer.len() > 0 { Instant::PAST } else { self.next_step() }
    }

    /// When [`Book::advance`] or [`Book::next_unsettled`] next has work.
    #[inline]
    pub fn next_step(&self) -> Instant {
        if !self.backlog.is_empty() {
            return Instant::PAST;
        }
        let alarm = self.alarms.first_key_value().map_or(Instant::NEVER, |(&(at, _), _)| at);
        alarm
            .or_sooner(self.young.due)
            .or_sooner(self.agenda.next_due())
            .or_sooner(self.limits.next_due())
            .or_sooner(self.holds.next_due())
            .or_sooner(self.tags.next_due())
            .or_sooner(self.copies.next_due())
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

    /// The key changed: its tokens are void, and its backoff and its pass are over.
    pub fn invalidate(&mut self, id: RecordId) {
        let record = &mut self.records[id];
        (record.backoff_until, record.pass_until) = (Instant::PAST, Instant::PAST);
        self.void(id);
    }

    /// Until when the key must exist, so that a change to it is seen.
    pub fn marker_until(&self, id: RecordId) -> Instant {
        let record = &self.records[id];
        let leased = record.lease.map_or(Instant::PAST, |_| record.lease_until + GRACE);
        leased
            .max(record.late_until)
            .min(record.hold_until.unwrap_or(Instant::NEVER))
            .max(record.backoff_until)
            .max(record.pass_until)
    }

    /// Follows every change to a record: sets its alarm, or drops it if nothing is left.
    pub fn tidy(&mut self, id: RecordId, now: Instant) {
        let record = &mut self.records[id];
        if record.lease.is_none() && record.late_until <= now {
            // The marker may go now, and without one no token can be trusted.
            record.fence = self.last_serial + 1;
            record.hold_until = None;
        }
        self.agenda.plan_recheck(id, record, self.waiting.len(), now);
        let ends = [record.late_until, record.backoff_until, record.pass_until];
        let alarm = ends.into_iter().filter(|&end| end > now).chain(record.hold_until).min();
        if alarm != record.alarm {
            if let Some(old) = std::mem::replace(&mut record.alarm, alarm) {
                self.alarms.remove(&(old, record.born));
            }
            if let Some(new) = alarm {
                self.alarms.insert((new, record.born), Alarm::Record(id));
            }
        }
        if alarm.is_none() && record.recheck.is_none() && record.loads == 0 && !record.unsettled {
            self.records.remove(id);
        }
    }

    /// Acts on the first alarm if it is due, and says whether it was.
    fn ring_first(&mut self, now: Instant) -> bool {
        let Some(due) = self.alarms.first_entry().filter(|first| first.key().0 <= now) else { return false };
        let ((_, serial), alarm) = due.remove_entry();
        let touched = match alarm {
            Alarm::LeaseEnd => self.expire(serial, now),
            Alarm::WaitEnd(owner) => self.dequeue(owner, now).map(|(id, waiter)| {
                self.timed_out.push(waiter);
                id
            }),
            Alarm::Record(id) => {
                self.records[id].alarm = None;
                self.catch_up(id, now);
                self.wake(id);
                Some(id)
            }
            Alarm::Inbox => {
                self.ring_inbox(InboxId(serial), now);
                None
            }
        };
        touched.into_iter().for_each(|id| self.tidy(id, now));
        true
    }
}
