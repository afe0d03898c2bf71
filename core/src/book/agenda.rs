//! The keys that the timer must read, and in which order.
//!
//! Keys with waiters go first, so that a takeover precedes a line. Then the lines move. Work that nobody waits
//! for goes last, since on a busy server there is always some.

use std::collections::{BTreeSet, VecDeque};

use super::records::WaiterId;
use super::{Book, Record, RecordId};
use crate::time::{Instant, Span};

/// How often waiters with no lease ahead of them are decided again. They wait for a place, and their key may
/// have no marker to report a plain `SET` or a slot move.
const RECHECK: Span = Span::from_millis(100);
/// With many waiters the rechecks come less often, so that together they stay at this rate.
const RECHECKS_PER_MS: usize = 20;
/// The room that a queue keeps after a peak.
const SPARE: usize = 1024;

/// The queues may also name records that have been settled or dropped since.
#[derive(Default)]
pub(super) struct Agenda {
    awaited: VecDeque<RecordId>,
    /// Keys that may have a marker to drop. A caller who comes to wait for one settles it on arrival.
    unattended: VecDeque<RecordId>,
    rechecks: BTreeSet<(Instant, RecordId)>,
}

impl Agenda {
    #[inline]
    pub fn next_due(&self) -> Option<Instant> {
        if self.awaited.len() + self.unattended.len() > 0 {
            return Some(Instant::PAST);
        }
        self.rechecks.first().map(|&(at, _)| at)
    }

    /// Gives a stalled record a recheck, and takes it from any other. The book has `waiters` in all.
    #[inline]
    pub fn plan_recheck(&mut self, id: RecordId, record: &mut Record, waiters: usize, now: Instant) {
        match (record.is_stalled(), record.recheck) {
            (true, None) => {
                let pause = RECHECK.max(Span::from_millis((waiters / RECHECKS_PER_MS) as u64));
                self.rechecks.insert((*record.recheck.insert(now + pause), id));
            }
            (false, Some(at)) => {
                record.recheck = None;
                self.rechecks.remove(&(at, id));
            }
            _ => {}
        }
    }
}

impl Book {
    /// Asks for the key to be read and settled.
    pub fn unsettle(&mut self, id: RecordId) {
        let (record, Agenda { awaited, unattended, .. }) = (&mut self.records[id], &mut self.agenda);
        if !std::mem::replace(&mut record.unsettled, true) {
            (if record.waiters.is_empty() { unattended } else { awaited }).push_back(id);
        }
    }

    /// Whether any waiter's key has yet to be settled.
    pub fn has_awaited(&self) -> bool {
        !self.agenda.awaited.is_empty()
    }

    /// The next record to settle, which stays first until it is settled. Lines take up to `steps`.
    pub fn next_unsettled(&mut self, now: Instant, steps: usize) -> Option<&Record> {
        let id = self
            .first_of(|agenda| &mut agenda.awaited)
            .or_else(|| self.admit(now, steps))
            .or_else(|| self.first_of(|agenda| &mut agenda.unattended))
            .or_else(|| self.start_recheck(now))?;
        self.records.get(id)
    }

    /// Waiters with no lease ahead of them must be decided again.
    pub(super) fn wake(&mut self, id: RecordId) {
        if self.records[id].is_stalled() {
            self.unsettle(id);
        }
    }

    pub(super) fn wake_admitted(&mut self, admitted: &[WaiterId]) {
        for &(id, arrival) in admitted {
            self.records[id].admitted.push(arrival);
            self.unsettle(id);
        }
    }

    fn first_of(&mut self, queue: fn(&mut Agenda) -> &mut VecDeque<RecordId>) -> Option<RecordId> {
        let queue = queue(&mut self.agenda);
        while let Some(&id) = queue.front() {
            if self.records.get(id).is_some_and(|record| record.unsettled) {
                return Some(id);
            }
            queue.pop_front();
        }
        queue.shrink_to(SPARE);
        None
    }

    fn admit(&mut self, now: Instant, steps: usize) -> Option<RecordId> {
        let mut admitted = Vec::new();
        (0..steps).take_while(|_| admitted.is_empty() && self.limits.step(now, &mut admitted)).for_each(drop);
        self.wake_admitted(&admitted);
        admitted.first().map(|&(id, _)| id)
    }

    fn start_recheck(&mut self, now: Instant) -> Option<RecordId> {
        self.agenda.rechecks.first().filter(|&&(at, _)| at <= now)?;
        let (_, id) = self.agenda.rechecks.pop_first()?;
        self.records[id].recheck = None;
        self.unsettle(id);
        Some(id)
    }
}
