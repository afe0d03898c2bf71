//! The commands on an inbox, through which one connection waits for many keys and owns their leases.

use std::ops::RangeInclusive;

use rand::Rng;

use super::turn::STEPS_IN_A_TURN;
use super::{Cache, Caller};
use crate::book::{Dismissal, Keeper};
use crate::error::{Error, Result};
use crate::request::{InboxId, Listen, Owner};
use crate::time::Instant;

/// Whole numbers that every client language holds exactly.
const SESSIONS: RangeInclusive<u64> = 1..=1 << 52;

impl Cache {
    /// The open inbox of that name.
    pub fn inbox(&self, name: &[u8]) -> Option<InboxId> {
        self.book.inboxes.find(name)
    }

    pub fn is_open(&self, inbox: InboxId) -> bool {
        self.book.inboxes.get(inbox).is_some()
    }

    /// Unless this fails, the host blocks the caller until mail comes for it, which may be at once.
    pub fn listen(&mut self, Listen { inbox, copies }: Listen, caller: Caller, now: Instant) -> Result<()> {
        if !caller.can_block {
            return Err(Error::InboxCannotBlock);
        }
        let keeper = copies.map(|patience| Keeper::new(self.rng.random_range(SESSIONS), patience));
        self.book.listen(inbox, caller.client, keeper, self.settings.lease, now)?;
        self.post.has_read(caller.client);
        self.post.check_inbox(caller.client);
        Ok(())
    }

    /// Ends the tickets' waits and loads, and answers how many there were.
    pub fn withdraw(&mut self, name: &[u8], tickets: RangeInclusive<u64>, now: Instant) -> usize {
        let Some(id) = self.inbox(name) else { return 0 };
        self.book.inboxes.get_mut(id).into_iter().for_each(|inbox| inbox.note_withdrawal(&tickets));
        let owners = Owner::Ticket(id, *tickets.start())..=Owner::Ticket(id, *tickets.end());
        let count = self.book.waiting_among(&owners).count() + self.book.tied_to(&owners).count();
        self.book.dismiss(owners, Dismissal::Released);
        self.book.advance(now, STEPS_IN_A_TURN);
        count
    }
}
