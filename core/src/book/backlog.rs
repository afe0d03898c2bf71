//! Events that can touch the whole book. Each is noted at once and carried out a step at a time, so that none
//! stalls the server.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::{Book, RecordId};
use crate::request::{KeyRef, Owner};
use crate::slot::slot_of;
use crate::time::Instant;
use crate::token::Serial;

/// The keys that an event changed at one stroke.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    All,
    Database(u32),
    Slots(Vec<RangeInclusive<u16>>),
}

/// Why owners lose their waits and loads.
#[derive(Clone, Copy)]
pub(crate) enum Dismissal {
    /// They have given up, and will not fill.
    Released,
    /// Their inbox is gone, but their process may still fill.
    Lost,
}

#[derive(Default)]
pub(super) struct Backlog {
    dismissals: VecDeque<(RangeInclusive<Owner>, Dismissal)>,
    /// Oldest first. A record that has not been swept since one of them may hold tokens that it voided.
    changes: Vec<(Serial, Scope)>,
    /// The sweep under way: the last change that it covers, and the next record.
    sweep: Option<(Serial, RecordId)>,
}

impl Scope {
    fn contains(&self, key: KeyRef) -> bool {
        match self {
            Self::All => true,
            Self::Database(db) => *db == key.db,
            Self::Slots(ranges) => {
                let slot = slot_of(key.name);
                ranges.iter().any(|range| range.contains(&slot))
            }
        }
    }
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.dismissals.is_empty() && self.changes.is_empty()
    }
}

impl Book {
    pub fn dismiss(&mut self, owners: RangeInclusive<Owner>, why: Dismissal) {
        if self.waiting_among(&owners).next().is_some() || self.tied_to(&owners).next().is_some() {
            self.backlog.dismissals.push_back((owners, why));
        }
    }

    /// Voids every token for the keys in `scope`. A key that is visited before the sweep comes catches up then.
    pub fn keys_changed(&mut self, scope: Scope) {
        if self.records.len() > 0 {
            let serial = self.next_serial();
            self.backlog.changes.retain(|(_, earlier)| *earlier != scope);
            self.backlog.changes.push((serial, scope));
        }
    }

    pub(super) fn sweep(&mut self, id: RecordId) {
        let Some(&(last, _)) = self.backlog.changes.last() else { return };
        let record = &mut self.records[id];
        let swept = std::mem::replace(&mut record.swept, last);
        if self.backlog.changes.iter().any(|(serial, scope)| *serial > swept && scope.contains(record.key()))
        {
            self.invalidate(id);
        }
    }

    /// Does one piece of the backlog, and says whether there was any.
    pub(super) fn step_backlog(&mut self, now: Instant) -> bool {
        let touched = if let Some((owners, why)) = self.backlog.dismissals.front().cloned() {
            self.step_dismissal(&owners, why, now)
        } else if let Some(&(last, _)) = self.backlog.changes.last() {
            self.step_sweep(last)
        } else {
            return false;
        };
        touched.into_iter().for_each(|id| self.tidy(id, now));
        true
    }

    fn step_dismissal(
        &mut self,
        owners: &RangeInclusive<Owner>,
        why: Dismissal,
        now: Instant,
    ) -> Option<RecordId> {
        let (waiter, load) = (self.waiting_among(owners).next(), self.tied_to(owners).next());
        match (waiter, load, why) {
            (Some((owner, _)), ..) => self.dequeue(owner, now).map(|(id, _)| id),
            (_, Some(serial), Dismissal::Lost) => self.overrun(serial, now),
            (_, Some(serial), Dismissal::Released) => {
                self.end_load(serial, super::Ending::Abandoned, now).inspect(|&id| self.unsettle(id))
            }
            (None, None, _) => self.backlog.dismissals.pop_front().and(None),
        }
    }

    fn step_sweep(&mut self, last: Serial) -> Option<RecordId> {
        let (covered, from) = self.backlog.sweep.unwrap_or((last, 0));
        let next = self.records.next_from(from);
        self.backlog.sweep = next.map(|id| (covered, id + 1));
        match next {
            Some(id) => self.sweep(id),
            None => self.backlog.changes.retain(|&(serial, _)| serial > covered),
        }
        next
    }
}
