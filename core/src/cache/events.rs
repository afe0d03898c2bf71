//! What happens outside the cache commands: keys vanish, connections close and time passes.
//!
//! These events come at moments when the host may not touch keys. They change the book alone, and leave
//! the keys that need more to [`Cache::next_unsettled`].

use super::turn::STEPS_IN_A_TURN;
use super::{Cache, Decision, Scope, Visit};
use crate::book::{Dismissal, Ending};
use crate::change::{Cause, Source};
use crate::entry::Stored;
use crate::error::Error;
use crate::reply::{Delivery, Reply, State};
use crate::request::{ClientId, KeyRef, Owner};
use crate::time::Instant;

impl Cache {
    /// The key's entry was deleted or overwritten. Returns whether that ended a lease.
    pub fn key_changed(&mut self, key: KeyRef, now: Instant) -> bool {
        let lookup = self.book.records.find(key);
        self.book.end_copies(lookup.hash);
        let Some(id) = lookup.id else { return false };
        let leased = self.book.records[id].lease.is_some();
        self.book.invalidate(id);
        self.book.tidy(id, now);
        leased
    }

    /// Every key in `scope` was swapped or moved to another node.
    pub fn keys_changed(&mut self, scope: Scope, now: Instant) {
        self.book.end_all_copies();
        self.book.keys_changed(scope);
        self.book.advance(now, STEPS_IN_A_TURN);
    }

    /// One database, or all of them, was emptied.
    pub fn flushed(&mut self, db: Option<u32>, now: Instant) {
        self.book.holds.clear(db);
        if db.is_none() {
            self.book.tags.clear();
        }
        self.keys_changed(db.map_or(Scope::All, Scope::Database), now);
    }

    /// The server became a replica or a primary, so nothing in its memory speaks for its keys.
    pub fn role_changed(&mut self, now: Instant) {
        self.book.inboxes.ids().into_iter().for_each(|id| self.book.close_inbox(id));
        self.book.holds.clear(None);
        self.keys_changed(Scope::All, now);
    }

    /// A blocked client was unblocked by the server, or is gone.
    pub fn stopped_waiting(&mut self, client: ClientId, now: Instant) {
        if let Some((id, _)) = self.book.dequeue(Owner::Client(client), now) {
            self.book.tidy(id, now);
        }
        self.book.inboxes.stop_listening(client);
        // An answer that is on its way must not reach the client's next command.
        self.post(|_| None);
        if let Some(delivery) = self.post.cancel(client) {
            self.undelivered(&delivery, now);
        }
    }

    pub fn disconnected(&mut self, client: ClientId, now: Instant) {
        self.stopped_waiting(client, now);
        self.post.has_read(client);
        if let Some(inbox) = self.book.inboxes.forget_reader(client) {
            self.book.close_inbox(inbox);
        }
        self.book.dismiss(Owner::Client(client)..=Owner::Client(client), Dismissal::Released);
        self.book.advance(now, STEPS_IN_A_TURN);
    }

    /// The answer to a read never reached its client.
    pub fn undelivered(&mut self, delivery: &Delivery, now: Instant) {
        if let Ok(Reply { token: Some(token), .. }) = delivery.reply
            && let Some(id) = self.book.end_load(token.serial, Ending::Abandoned, now)
        {
            self.book.unsettle(id);
            self.book.tidy(id, now);
        }
    }

    /// Does a little of what is due, and names a key that the host must now pass to [`Cache::settle`] or
    /// [`Cache::turn_away`]. If it names none, [`Cache::is_behind`] says whether to ask again.
    pub fn next_unsettled(&mut self, now: Instant) -> Option<KeyRef<'_>> {
        // Settling is the slower half, so no more is ended while waiters are left to decide.
        if !self.book.has_awaited() {
            self.book.advance(now, STEPS_IN_A_TURN);
        }
        self.book.next_unsettled(now, STEPS_IN_A_TURN).map(|record| record.key())
    }

    pub fn is_behind(&self, now: Instant) -> bool {
        self.book.next_step() <= now
    }

    /// While keys may not be written, waits must still end and inboxes be answered.
    pub fn keep_time(&mut self, now: Instant) {
        self.book.advance(now, STEPS_IN_A_TURN * STEPS_IN_A_TURN);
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
        let Some(id) = self.book.records.find(key).id else { return };
        while let Some((_, first)) = self.book.records[id].waiters.first_key_value() {
            let owner = first.owner;
            let reply = error.clone().map_or_else(|| Ok(self.ask_again(State::Wait)), Err);
            self.answer(owner, reply, Source::Stored, now);
        }
        self.book.records[id].unsettled = false;
        self.book.tidy(id, now);
    }
}
