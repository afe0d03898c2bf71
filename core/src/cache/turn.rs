//! The frame around every decision: bring the book up to date, decide, settle the waiters, and work out
//! the one write that leaves the key as the decision needs it.

use super::{Cache, Decision, Visit};
use crate::book::{Place, Record, RecordId};
use crate::change::{Cause, Change, Source, Write};
use crate::entry::{Header, Stored};
use crate::error::Result;
use crate::reply::Reply;
use crate::time::Instant;
use crate::token::{Serial, Token};

pub(super) struct Turn<'a> {
    pub cache: &'a mut Cache,
    pub visit: &'a Visit<'a>,
    pub now: Instant,
    pub place: Place,
    /// What the key is to hold.
    pub header: Header,
    pub value: Source,
    /// Set once the key may need a write. Without it the key is left alone, whatever it holds.
    pub cause: Option<Cause>,
}

impl Cache {
    pub(super) fn turn<'a>(&'a mut self, visit: &'a Visit<'a>) -> Turn<'a> {
        let now = visit.now;
        self.book.advance(now);
        let place = self.book.records.find(visit.key);
        // The host reports every entry that goes. If one slipped by, the tokens go with it all the same.
        if let Some(id) = place.id()
            && !matches!(visit.stored, Stored::Entry { .. })
            && self.book.marker_until(id) > now
        {
            self.book.invalidate(id);
        }
        Turn {
            cache: self,
            visit,
            now,
            place,
            header: visit.stored.at(now),
            value: Source::Stored,
            cause: None,
        }
    }
}

impl Turn<'_> {
    pub fn record(&self) -> Option<&Record> {
        self.place.id().map(|id| &self.cache.book.records[id])
    }

    /// The token that `text` spells, if it was granted for this key. It may be void.
    pub fn recognise(&self, text: &[u8]) -> Option<(RecordId, Token)> {
        Some((self.place.id()?, self.cache.signer.verify(self.record()?.born, text)?))
    }

    pub fn can_fill(&self, token: &Token) -> bool {
        self.record().is_some_and(|record| token.serial >= record.fence)
    }

    pub fn holds_lease(&self, token: &Token) -> bool {
        self.record().is_some_and(|record| record.lease == Some(token.serial))
    }

    /// Gives one reply to every waiter that came before the token `serial` was voided.
    /// Fences only rise, so those are at the head of the queue.
    pub fn answer_waiters(&mut self, serial: Serial, reply: &Result<Reply>, value: Source) {
        while let Some((_, first)) = self.record().and_then(|record| record.waiters.first_key_value())
            && first.fence <= serial
        {
            self.cache.answer(first.client, reply.clone(), value);
        }
    }

    pub fn finish<T>(mut self, reply: T) -> Decision<T> {
        self.settle();
        let change = self.cause.and_then(|cause| Some(Change { write: self.write()?, cause }));
        if let Some(id) = self.place.id() {
            self.cache.book.tidy(id, self.now);
        }
        Decision { reply, change }
    }

    fn write(&self) -> Option<Write> {
        let marker_until = self.place.id().map_or(Instant::PAST, |id| self.cache.book.marker_until(id));
        let expires = self.header.end().max(marker_until);
        match self.visit.stored {
            Stored::Nothing if expires <= self.now => None,
            _ if expires <= self.now => Some(Write::Delete),
            Stored::Entry { header, expires: old }
                if header == self.header && self.value == Source::Stored =>
            {
                (old != expires).then_some(Write::Expire(expires))
            }
            _ => Some(Write::Entry { header: self.header, expires, value: self.value }),
        }
    }
}
