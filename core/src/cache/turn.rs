//! The frame around every decision: bring the book up to date, decide, settle the waiters, and work out
//! the one write that leaves the key as the decision needs it.

use super::{Cache, Decision, Visit};
use crate::book::{Lookup, Record, RecordId};
use crate::change::{Cause, Change, Source, Write};
use crate::entry::{Header, Stored};
use crate::error::Result;
use crate::reply::Reply;
use crate::time::Instant;
use crate::token::{Serial, Token};

/// How much of what is due a command does on its way. The timer does the rest.
pub(super) const STEPS_IN_A_TURN: usize = 64;

pub(super) struct Turn<'a> {
    pub cache: &'a mut Cache,
    pub visit: &'a Visit<'a>,
    pub now: Instant,
    pub lookup: Lookup,
    /// What the key is to hold.
    pub header: Header,
    pub value: Source,
    /// Set once the key may need a write. Without it the key is left alone, whatever it holds.
    pub cause: Option<Cause>,
}

impl Cache {
    pub(super) fn turn<'a>(&'a mut self, visit: &'a Visit<'a>) -> Turn<'a> {
        let now = visit.now;
        self.book.journal.slow_from = self.settings.slow_load;
        let is_up_to_date = self.book.advance(now, STEPS_IN_A_TURN);
        let lookup = self.book.records.find(visit.key);
        if let Some(id) = lookup.id {
            if !is_up_to_date {
                self.book.catch_up(id, now);
            }
            // The host reports every entry that goes. If one slipped by, the tokens go with it all the same.
            if !matches!(visit.stored, Stored::Entry { .. }) && self.book.marker_until(id) > now {
                self.book.invalidate(id);
            }
        }
        let mut header = visit.stored.at(now);
        header.hold_until = header.hold_until.max(self.book.holds.end_of(visit.key.db, lookup.hash, now));
        Turn { cache: self, visit, now, lookup, header, value: Source::Stored, cause: None }
    }
}

impl Turn<'_> {
    pub fn record(&self) -> Option<&Record> {
        self.lookup.id.map(|id| &self.cache.book.records[id])
    }

    /// The token that `text` spells, if it was granted for this key. It may be void.
    pub fn recognise(&self, text: &[u8]) -> Option<(RecordId, Token)> {
        Some((self.lookup.id?, self.cache.signer.verify(self.record()?.born, text)?))
    }

    pub fn can_fill(&self, token: &Token) -> bool {
        self.record().is_some_and(|record| token.serial >= record.fence)
    }

    /// Whether the token's load is running and not void: it has the lease, or needs none in a pass.
    pub fn is_held(&self, token: &Token) -> bool {
        self.can_fill(token) && self.cache.book.load(token.serial).is_some()
    }

    pub fn is_passing(&self) -> bool {
        self.record().is_some_and(|record| record.pass_until > self.now)
    }

    /// Whether a load keeps every other caller from starting one.
    pub fn is_leased(&self) -> bool {
        self.record().is_some_and(|record| record.lease.is_some()) && !self.is_passing()
    }

    /// Gives one reply to the waiters at the head of the queue whose arrival and fence `is_owed` takes.
    pub fn answer_waiters(
        &mut self,
        is_owed: impl Fn(Serial, Serial) -> bool,
        reply: &Result<Reply>,
        value: Source,
    ) {
        while let Some((&arrival, first)) = self.record().and_then(|record| record.waiters.first_key_value())
            && is_owed(arrival, first.fence)
        {
            self.cache.answer(first.owner, reply.clone(), value, self.now);
        }
    }

    pub fn finish<T>(mut self, reply: T) -> Decision<T> {
        self.settle();
        let change = self.cause.and_then(|cause| Some(Change { write: self.write()?, cause }));
        if change.is_some_and(|change| !matches!(change.write, Write::Expire(_))) {
            self.cache.book.end_copies(self.lookup.hash);
        }
        if let Some(id) = self.lookup.id {
            if self.is_leased() {
                self.cache.book.leave_lines(id, self.now);
            }
            self.cache.book.tidy(id, self.now);
        }
        Decision { reply, change }
    }

    fn write(&self) -> Option<Write> {
        let marker_until = self.lookup.id.map_or(Instant::PAST, |id| self.cache.book.marker_until(id));
        let expires = self.header.end().max(marker_until);
        match self.visit.stored {
            Stored::Nothing if expires <= self.now => None,
            _ if expires <= self.now => Some(Write::Delete),
            Stored::Entry { header, expires: old, .. }
                if header == self.header && self.value == Source::Stored =>
            {
                (old != expires).then_some(Write::Expire(expires))
            }
            _ => Some(Write::Entry { header: self.header, expires, value: self.value }),
        }
    }
}
