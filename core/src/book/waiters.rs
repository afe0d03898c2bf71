//! The book's account of waiting callers. A connection or a ticket waits for one key at a time.

use std::ops::RangeInclusive;

use super::limits::Name;
use super::line::Need;
use super::records::Waiter;
use super::{Alarm, Book, RecordId};
use crate::request::{Limit, Owner};
use crate::time::Instant;
use crate::token::Serial;

impl Book {
    pub fn waiters(&self) -> usize {
        self.waiting.len()
    }

    /// Those of `owners` that wait, each with its key.
    pub fn waiting_among(&self, owners: &RangeInclusive<Owner>) -> impl Iterator<Item = (Owner, RecordId)> {
        self.waiting.range(owners.clone()).map(|(&owner, &(id, _))| (owner, id))
    }

    pub fn enqueue(&mut self, id: RecordId, arrival: Serial, waiter: Waiter) {
        if let Owner::Ticket(inbox, _) = waiter.owner {
            self.inboxes.gain_ticket(inbox);
        }
        self.waiting.insert(waiter.owner, (id, arrival));
        self.alarms.insert((waiter.wait_ends, arrival), Alarm::WaitEnd(waiter.owner));
        let record = &mut self.records[id];
        record.stale_takers += u32::from(!waiter.read.fresh_only);
        record.waiters.insert(arrival, Box::new(waiter));
    }

    /// Ends a wait. Returns its record and the waiter, if there was one.
    pub fn dequeue(&mut self, owner: Owner, now: Instant) -> Option<(RecordId, Waiter)> {
        let (id, arrival) = self.waiting.remove(&owner)?;
        if let Owner::Ticket(inbox, _) = owner {
            self.inboxes.lose_ticket(inbox);
        }
        let record = &mut self.records[id];
        let waiter = *record.waiters.remove(&arrival)?;
        record.stale_takers -= u32::from(!waiter.read.fresh_only);
        self.alarms.remove(&(waiter.wait_ends, arrival));
        if let Some((name, party)) = &waiter.line {
            record.in_line -= 1;
            self.limits
                .change(name, now, |line| line.leave(*party, (id, arrival), waiter.in_line_since, now));
        }
        Some((id, waiter))
    }

    /// Puts one of the record's waiters in its limit's line, unless it is there already.
    pub fn join_line(&mut self, id: RecordId, limit: &Limit, need: &Need, now: Instant) {
        let waiter = &self.records[id].waiters[&need.arrival];
        if waiter.line.as_ref().is_some_and(|&(_, party)| party == need.party) {
            return;
        }
        self.leave_line(id, need.arrival, now);
        let name: Name = self.limits.open(limit, now);
        self.limits.change(&name, now, |line| line.join(need, id, now));
        let record = &mut self.records[id];
        record.in_line += 1;
        record
            .waiters
            .entry(need.arrival)
            .and_modify(|waiter| (waiter.line, waiter.in_line_since) = (Some((name, need.party)), now));
    }

    pub fn leave_line(&mut self, id: RecordId, arrival: Serial, now: Instant) {
        let record = &mut self.records[id];
        let Some(waiter) = record.waiters.get_mut(&arrival) else { return };
        if let Some((name, party)) = waiter.line.take() {
            record.in_line -= 1;
            self.limits
                .change(&name, now, |line| line.leave(party, (id, arrival), waiter.in_line_since, now));
        }
    }

    /// The record's waiters now wait for its lease, and need no place.
    pub fn leave_lines(&mut self, id: RecordId, now: Instant) {
        if self.records[id].in_line > 0 {
            let arrivals: Vec<_> = self.records[id].waiters.keys().copied().collect();
            arrivals.into_iter().for_each(|arrival| self.leave_line(id, arrival, now));
        }
    }

    /// The waiters whose time [`Book::advance`] has found to be up.
    pub fn take_timed_out(&mut self) -> Vec<Waiter> {
        std::mem::take(&mut self.timed_out)
    }
}
