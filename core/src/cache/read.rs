//! The one read path. Callers and waiters are decided by the same rules, waiters first.

use super::turn::Turn;
use super::{Cache, Decision, Memory, SHORTEST_RETRY, Visit};
use crate::change::Cause;
use crate::entry::{Content, Stored};
use crate::error::{Error, Result};
use crate::jitter::retry_hint;
use crate::look::{Look, Motive, look, serve};
use crate::reply::{Reply, State};
use crate::request::{ClientId, Limit, Read};
use crate::time::{Instant, Span};
use crate::token::Token;

/// A `wait` asks for a retry after this share of the load's age, so polling adds little to a load's time.
const RETRY_SHARE: u64 = 4;
const LONGEST_RETRY: Span = Span::from_millis(250);

#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub client: ClientId,
    /// False in transactions and scripts.
    pub can_block: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Reply(Reply),
    /// The caller is in the key's queue: block it until an answer names it.
    Block,
}

/// What stands between a reader and the lease.
enum Gate<'a> {
    Open,
    Backoff(Instant),
    Loading,
    Limit(&'a Limit<'a>),
    Memory,
}

impl Cache {
    /// Starts a read. Unless this serves it, [`Cache::read`] finishes it. It allocates nothing.
    #[inline]
    pub fn look(&mut self, stored: &Stored, read: &Read, now: Instant) -> Look {
        look(&stored.at(now).content, read, now, self.settings.delta, &mut self.rng)
    }

    pub fn read(
        &mut self,
        visit: &Visit,
        look: Look,
        read: &Read,
        caller: Caller,
    ) -> Decision<Result<Outcome>> {
        let mut turn = self.turn(visit);
        turn.settle();
        let outcome = turn.decide(look, read, caller.client).map(|reply| match turn.place.id() {
            // A connection with a load may have its fill queued behind this very command.
            Some(id)
                if reply.state == State::Wait
                    && read.wait > Span::ZERO
                    && caller.can_block
                    && !turn.cache.book.is_loading(caller.client) =>
            {
                turn.cache.book.enqueue(id, caller.client, read, turn.now + read.wait);
                Outcome::Block
            }
            _ => Outcome::Reply(reply),
        });
        turn.finish(outcome)
    }

    /// The error that [`Cache::read`] would give, so that a batch can fail before it grants anything.
    pub fn check_read(&mut self, visit: &Visit, read: &Read) -> Decision<Result<()>> {
        let turn = self.turn(visit);
        let servable = serve(&turn.header.content, read.fresh_only, turn.now).is_some();
        let refused = !servable && matches!(turn.gate(read), Gate::Memory);
        turn.finish(if refused { Err(Error::OutOfMemory) } else { Ok(()) })
    }
}

impl Turn<'_> {
    /// Decides the waiters again, longest first, if something has ended since they last were.
    pub fn settle(&mut self) {
        let Some(id) = self.place.id() else { return };
        if !std::mem::take(&mut self.cache.book.records[id].unsettled) {
            return;
        }
        let mut next = 0;
        while let Some((&serial, waiter)) = self.cache.book.records[id].waiters.range(next..).next() {
            next = serial + 1;
            let (client, read) = (waiter.client, waiter.read.clone());
            let look =
                look(&self.header.content, &read, self.now, self.cache.settings.delta, &mut self.cache.rng);
            match self.decide(look, &read, client) {
                Ok(Reply { state: State::Wait, .. }) => {
                    // With a lease out and nothing that any of them would take, the rest stay too.
                    let record = &self.cache.book.records[id];
                    if record.lease.is_some()
                        && (self.header.content == Content::Marker || record.stale_takers == 0)
                    {
                        break;
                    }
                }
                reply => self.cache.answer(client, reply, self.value),
            }
        }
    }

    fn decide(&mut self, look: Look, read: &Read, client: ClientId) -> Result<Reply> {
        let (served, motive) = match look {
            Look::Served(reply) => return Ok(reply),
            Look::Refresh(reply, motive) => (Some(reply), Some(motive)),
            Look::Nothing => (None, None),
        };
        let gate = self.gate(read);
        if let Gate::Limit(limit) = gate {
            self.cache.stats.limit_refused += 1;
            self.cache.book.limits.count_refusal(limit);
        }
        match (gate, served) {
            (Gate::Open, _) => {
                let lease = read.lease.unwrap_or(self.cache.settings.lease);
                self.cache.stats.early_refreshes += u64::from(motive == Some(Motive::Early));
                let token = Some(self.grant(read, client, lease));
                Ok(Reply { token, ..served.unwrap_or(Reply::new(State::Miss, lease)) })
            }
            (_, Some(reply)) => Ok(reply),
            (Gate::Backoff(until), None) => Ok(Reply::new(State::Failed, self.now.until(until))),
            (Gate::Loading, None) => Ok(self.wait()),
            (Gate::Limit(limit), None) => {
                let appointment = self.cache.book.limits.book_retry(limit, self.now);
                Ok(Reply::new(State::Busy, retry_hint(appointment, &mut self.cache.rng)))
            }
            (Gate::Memory, None) => Err(Error::OutOfMemory),
        }
    }

    fn gate<'r>(&self, read: &'r Read<'r>) -> Gate<'r> {
        let full_limit = read.limit.as_ref().filter(|limit| self.cache.book.limits.is_full(limit));
        match (self.record(), full_limit) {
            (Some(record), _) if record.backoff_until > self.now => Gate::Backoff(record.backoff_until),
            (Some(record), _) if record.lease.is_some() => Gate::Loading,
            // A voided load will still answer the waiters that it had, and free a place for the others.
            (Some(record), Some(_)) if record.loads > 0 => Gate::Loading,
            (_, Some(limit)) => Gate::Limit(limit),
            _ if self.visit.memory == Memory::Full => Gate::Memory,
            _ => Gate::Open,
        }
    }

    fn grant(&mut self, read: &Read, client: ClientId, lease: Span) -> Token {
        let Cache { book, stats, signer, .. } = &mut *self.cache;
        let id = book.open(self.visit.key, &mut self.place);
        let serial = book.grant(id, client, read, self.now, self.now + lease);
        let record = &mut book.records[id];
        if self.header.hold_until > self.now {
            record.hold_until = Some(self.header.hold_until);
        }
        stats.grants += 1;
        stats.takeovers += u64::from(record.late_until > self.now || !record.waiters.is_empty());
        self.cause.get_or_insert(Cause::Lease);
        signer.issue(record.born, serial, self.now)
    }

    fn wait(&mut self) -> Reply {
        let lease = self.record().and_then(|record| self.cache.book.lease_of(record));
        let around = lease.map_or(SHORTEST_RETRY, |load| {
            let share = Span::from_millis(load.granted_at.until(self.now).millis() / RETRY_SHARE);
            share.clamp(SHORTEST_RETRY, LONGEST_RETRY).min(self.now.until(load.ends))
        });
        Reply::new(State::Wait, retry_hint(around, &mut self.cache.rng))
    }
}
