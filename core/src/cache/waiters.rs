//! Deciding a key's waiters again, once something that they waited for has ended.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use super::turn::Turn;
use super::verdict::{Reader, Verdict};
use crate::book::{Inbox, RecordId};
use crate::entry::Content;
use crate::look::look;
use crate::reply::State;
use crate::request::Owner;
use crate::time::Instant;
use crate::token::Serial;

/// A pass grants every waiter a load. After this many the key waits for the timer's next turn.
const MOST_ANSWERS: usize = 1000;

impl Turn<'_> {
    #[inline]
    pub fn settle(&mut self) {
        if let Some(id) = self.lookup.id
            && std::mem::take(&mut self.cache.book.records[id].unsettled)
        {
            self.decide_waiters(id);
        }
    }

    /// The longest waiter who has time for a load goes first. If none has, the one with the most time does.
    #[inline(never)]
    fn decide_waiters(&mut self, id: RecordId) {
        let (is_passing, record) = (self.is_passing(), &mut self.cache.book.records[id]);
        let mut admitted = std::mem::take(&mut record.admitted);
        // In a pass each waiter is admitted by itself, and nothing else has changed for those in the line.
        if is_passing && record.in_line as usize == record.waiters.len() {
            admitted.retain(|arrival| record.waiters.contains_key(arrival));
            return admitted.into_iter().for_each(|arrival| _ = self.decide_waiter(id, arrival));
        }
        let (mut next, mut hurried) = (0, Vec::new());
        while let Some((&arrival, waiter)) = self.cache.book.records[id].waiters.range(next..).next() {
            next = arrival + 1;
            let deadline = waiter.deadline;
            if !is_passing && !self.has_time(id, arrival) {
                hurried.push((Reverse(deadline), arrival));
            } else if self.decide_waiter(id, arrival).is_break() {
                return;
            } else if is_passing && self.cache.answers.len() >= MOST_ANSWERS {
                self.cache.book.records[id].admitted = admitted;
                return self.cache.book.unsettle(id);
            }
        }
        hurried.sort_unstable();
        let _ = hurried.into_iter().try_for_each(|(_, arrival)| self.decide_waiter(id, arrival));
    }

    fn has_time(&mut self, id: RecordId, arrival: Serial) -> bool {
        let record = &self.cache.book.records[id];
        let waiter = &record.waiters[&arrival];
        if waiter.deadline == Instant::NEVER {
            return true;
        }
        // A load that was given up would have taken longer still. Doubling finds out how long in a few tries.
        let (deadline, limit, tried) = (waiter.deadline, waiter.read.limit.clone(), record.longest_try);
        self.now + self.cache.book.slow_load(limit.as_ref()).max(tried + tried) <= deadline
    }

    /// Breaks if the waiters after this one need no decision now.
    fn decide_waiter(&mut self, id: RecordId, arrival: Serial) -> ControlFlow<()> {
        let waiter = &self.cache.book.records[id].waiters[&arrival];
        let (owner, read, deadline) = (waiter.owner, waiter.read.clone(), waiter.deadline);
        let is_in_line = waiter.line.is_some();
        // A frozen process would take one place after another, and sit on each for a lease.
        if let Owner::Ticket(inbox, _) = owner
            && let Some(since) = self.cache.book.inboxes.get(inbox).and_then(Inbox::unread_since)
            && since + read.lease.unwrap_or(self.cache.settings.lease) <= self.now
        {
            let reply = Ok(self.cache.ask_again(State::Wait));
            self.cache.answer(owner, reply, self.value, self.now);
            return ControlFlow::Continue(());
        }
        let reader =
            Reader { owner, read: &read, arrival, deadline, may_wait: true, is_new: false, is_in_line };
        let look =
            look(&self.header.content, &read, self.now, self.cache.settings.delta, &mut self.cache.rng);
        match self.decide(look, &reader) {
            Ok(Verdict::Reply(reply)) => self.cache.answer(owner, Ok(reply), self.value, self.now),
            Err(error) => self.cache.answer(owner, Err(error), self.value, self.now),
            Ok(Verdict::AwaitPlace(limit, need)) => self.cache.book.join_line(id, limit, &need, self.now),
            Ok(Verdict::AwaitLoad) => {
                // With a lease out and nothing that any of them would take, the rest stay too.
                let has_takers = self.cache.book.records[id].stale_takers > 0;
                if self.is_leased() && (self.header.content == Content::Marker || !has_takers) {
                    return ControlFlow::Break(());
                }
            }
        }
        ControlFlow::Continue(())
    }
}
