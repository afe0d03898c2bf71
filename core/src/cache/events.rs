//! What happens outside the cache commands: keys vanish, connections close and time passes.
//!
//! These events come at moments when the host may not touch keys. They change the book alone, and leave
//! the keys that need more to [`Cache::next_unsettled`].

use super::{Cache, Decision, Visit};
use crate::book::RecordId;
use crate::change::{Cause, Source};
use crate::entry::Stored;
use crate::error::Error;
use crate::request::{ClientId, KeyRef};
use crate::time::Instant;
use crate::token::{Serial, Token};

impl Cache {
    /// The key's entry was deleted or overwritten. Returns whether that ended a lease.
    pub fn key_changed(&mut self, key: KeyRef, now: Instant) -> bool {
        let Some(id) = self.book.records.find(key).id() else { return false };
        let leased = self.book.records[id].lease.is_some();
        self.void(id, now);
        leased
    }

    /// Every key that `affected` picks was flushed, swapped or moved to another node.
    pub fn keys_changed(&mut self, now: Instant, mut affected: impl FnMut(KeyRef) -> bool) {
        let records = self.book.records.iter().filter(|(_, record)| affected(record.key()));
        for id in records.map(|(id, _)| id).collect::<Vec<_>>() {
            self.void(id, now);
        }
    }

    /// A blocked client was unblocked by the server, or is gone.
    pub fn stopped_waiting(&mut self, client: ClientId, now: Instant) {
        if let Some(id) = self.book.dequeue(client) {
            self.book.tidy(id, now);
        }
    }

    pub fn disconnected(&mut self, client: ClientId, now: Instant) {
        self.stopped_waiting(client, now);
        for serial in self.book.autoreleased_by(client) {
            self.abandon(serial, now);
        }
    }

    /// The answer that carried `token` never reached its waiter.
    pub fn undelivered(&mut self, token: &Token, now: Instant) {
        self.abandon(token.serial, now);
    }

    /// Ends what is due, and names a key that the host must now pass to [`Cache::settle`] or
    /// [`Cache::turn_away`].
    pub fn next_unsettled(&mut self, now: Instant) -> Option<KeyRef<'_>> {
        self.book.advance(now);
        self.book.first_unsettled().map(|record| record.key())
    }

    /// Decides the key's waiters, and drops a marker that nothing needs.
    pub fn settle(&mut self, visit: &Visit) -> Decision<()> {
        let mut turn = self.turn(visit);
        turn.settle();
        if matches!(visit.stored, Stored::Entry { .. }) {
            turn.cause.get_or_insert(Cause::Release);
        }
        turn.finish(())
    }

    /// The key can't be served here. Its waiters get `error`, or else are told to ask again.
    pub fn turn_away(&mut self, key: KeyRef, error: Option<Error>, now: Instant) {
        let Some(id) = self.book.records.find(key).id() else { return };
        while let Some((_, first)) = self.book.records[id].waiters.first_key_value() {
            let client = first.client;
            let reply = error.clone().map_or_else(|| Ok(self.ask_again()), Err);
            self.answer(client, reply, Source::Stored);
        }
        self.book.records[id].unsettled = false;
        self.book.tidy(id, now);
    }

    fn void(&mut self, id: RecordId, now: Instant) {
        self.book.invalidate(id);
        self.book.tidy(id, now);
    }

    fn abandon(&mut self, serial: Serial, now: Instant) {
        if let Some(id) = self.book.end_load(serial, now) {
            self.book.unsettle(id);
            self.book.tidy(id, now);
        }
    }
}
