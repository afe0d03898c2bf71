//! The book's account of inboxes: who reads each, when it was last read, and what has arrived in it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;

use super::limits::Name;
use super::line::Party;
use super::{Alarm, Book, Keeper};
use crate::error::{Error, Result};
use crate::reply::Delivery;
use crate::request::{ClientId, InboxId, Owner};
use crate::time::{Instant, Span};

/// The most waits, loads and unread answers that one inbox has.
pub const MOST_TICKETS: usize = 100_000;
/// Withdrawals that are remembered, for the reads that they may have overtaken.
const WITHDRAWALS_KEPT: usize = 4096;
/// A read of an inbox blocks for a third of its shortest lease, within these bounds.
const BLOCKS: RangeInclusive<Span> = Span::from_millis(5)..=Span::from_secs(2);
/// However short leases are, an inbox may go unread this long.
const LEAST_PATIENCE: Span = Span::from_secs(1);

pub(crate) struct Inbox {
    name: Box<[u8]>,
    pub reader: ClientId,
    /// When its reader last asked.
    pub heard: Instant,
    /// When its reader was last answered.
    pub answered: Instant,
    /// Whether its reader is blocked on it.
    pub listening: bool,
    /// Whether that reader must be answered even with nothing.
    pub overdue: bool,
    alarm: Instant,
    /// The shortest and the longest lease since it last had no ticket.
    leases: (Span, Span),
    /// Its waits and loads.
    tickets: usize,
    withdrawn: BTreeMap<u64, u64>,
    pub unread: VecDeque<Delivery>,
    pub unread_tickets: usize,
    pub unread_bytes: usize,
    /// The batch that was last granted a lease here.
    pub batch: Option<(Name, Party)>,
    /// Set while it is read with `COPIES`.
    pub keeper: Option<Keeper>,
}

#[derive(Default)]
pub(crate) struct Inboxes {
    open: BTreeMap<InboxId, Inbox>,
    by_name: BTreeMap<Box<[u8]>, InboxId>,
    /// An inbox that was closed stays here until its reader has been told.
    by_reader: BTreeMap<ClientId, InboxId>,
    /// Those of them that are still blocked on it.
    owed_closure: BTreeSet<ClientId>,
    /// Blocked readers that must be answered: their time is up, or their inbox has closed.
    pub to_answer: Vec<ClientId>,
}

impl Inbox {
    /// Whether a read under this ticket may wait or be granted a lease.
    pub fn takes(&self, ticket: u64) -> bool {
        let withdrawn = self.withdrawn.range(..=ticket).next_back().is_some_and(|(_, &last)| ticket <= last);
        !withdrawn && self.tickets + self.unread_tickets < MOST_TICKETS
    }

    /// Since when its reader has had an answer and not asked again.
    pub fn unread_since(&self) -> Option<Instant> {
        (!self.listening).then_some(self.answered.max(self.heard))
    }

    pub fn note_withdrawal(&mut self, tickets: &RangeInclusive<u64>) {
        // The ranges are kept apart, so that a ticket can be in only the last that starts before it.
        let (mut first, mut last) = (*tickets.start(), *tickets.end());
        while let Some((&start, &end)) =
            self.withdrawn.range(..=last).next_back().filter(|&(_, &end)| end >= first)
        {
            self.withdrawn.remove(&start);
            (first, last) = (first.min(start), last.max(end));
        }
        self.withdrawn.insert(first, last);
        if self.withdrawn.len() > WITHDRAWALS_KEPT {
            self.withdrawn.pop_first();
        }
    }

    fn block_time(&self) -> Span {
        let patience = self.keeper.as_ref().map_or(Span::FOREVER, |keeper| keeper.patience);
        Span::from_millis(self.leases.0.min(patience).millis() / 3).clamp(*BLOCKS.start(), *BLOCKS.end())
    }

    fn abandoned_at(&self) -> Instant {
        self.heard + self.leases.1.max(LEAST_PATIENCE)
    }
}

impl Inboxes {
    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn is_empty(&self) -> bool {
        self.open.len() + self.by_name.len() + self.by_reader.len() == 0
    }

    pub fn ids(&self) -> Vec<InboxId> {
        self.open.keys().copied().collect()
    }

    pub fn find(&self, name: &[u8]) -> Option<InboxId> {
        self.by_name.get(name).copied()
    }

    pub fn get(&self, id: InboxId) -> Option<&Inbox> {
        self.open.get(&id)
    }

    pub fn get_mut(&mut self, id: InboxId) -> Option<&mut Inbox> {
        self.open.get_mut(&id)
    }

    pub fn read_by(&mut self, client: ClientId) -> Option<&mut Inbox> {
        self.open.get_mut(self.by_reader.get(&client)?)
    }

    /// Forgets which inbox the client has or had, and returns it.
    pub fn forget_reader(&mut self, client: ClientId) -> Option<InboxId> {
        self.by_reader.remove(&client)
    }

    /// Whether the client is blocked on an inbox that has closed. It says so once.
    pub fn take_closure(&mut self, client: ClientId) -> bool {
        self.owed_closure.remove(&client) && self.forget_reader(client).is_some()
    }

    pub fn is_listening(&mut self, client: ClientId) -> bool {
        self.owed_closure.contains(&client) || self.read_by(client).is_some_and(|inbox| inbox.listening)
    }

    pub fn stop_listening(&mut self, client: ClientId) {
        self.owed_closure.remove(&client);
        self.read_by(client).into_iter().for_each(|inbox| inbox.listening = false);
    }

    pub(super) fn gain_ticket(&mut self, id: InboxId) {
        self.open.entry(id).and_modify(|inbox| inbox.tickets += 1);
    }

    pub(super) fn lose_ticket(&mut self, id: InboxId) {
        self.open.entry(id).and_modify(|inbox| inbox.tickets -= 1);
    }
}

impl Book {
    /// `client` starts to block on the inbox `name`, which is opened if need be. `lease` is the default one.
    /// `keeper` is there if the client keeps copies, and takes effect unless the inbox has one already.
    pub fn listen(
        &mut self,
        name: &[u8],
        client: ClientId,
        keeper: Option<Keeper>,
        lease: Span,
        now: Instant,
    ) -> Result<()> {
        let id = match (self.inboxes.find(name), self.inboxes.by_reader.get(&client).copied()) {
            (Some(named), Some(own)) if named == own => own,
            (_, Some(own)) if self.inboxes.get(own).is_some() => return Err(Error::SecondInbox),
            (_, Some(_)) => {
                self.inboxes.forget_reader(client);
                return Err(Error::InboxClosed);
            }
            (Some(_), None) => return Err(Error::InboxTaken),
            (None, None) => self.open_inbox(name, client),
        };
        // A connection with a load of its own may have the fill queued behind this very command.
        let at_once = self.is_loading(client);
        let inbox = self.inboxes.get_mut(id).expect("the inbox is open");
        if inbox.tickets == 0 {
            inbox.leases = (lease, lease);
        }
        (inbox.heard, inbox.listening) = (now, true);
        inbox.overdue |= at_once;
        match (&mut inbox.keeper, keeper) {
            (Some(known), Some(asked)) => known.patience = asked.patience,
            (slot, asked) => {
                inbox.overdue |= asked.is_some();
                *slot = asked;
            }
        }
        let alarm = now + inbox.block_time();
        self.set_inbox_alarm(id, alarm);
        Ok(())
    }

    /// Its waits and loads end over the next steps of [`Book::advance`].
    pub fn close_inbox(&mut self, id: InboxId) {
        let Some(inbox) = self.inboxes.open.remove(&id) else { return };
        self.inboxes.by_name.remove(&inbox.name);
        self.alarms.remove(&(inbox.alarm, id.0));
        if inbox.listening {
            self.inboxes.owed_closure.insert(inbox.reader);
            self.inboxes.to_answer.push(inbox.reader);
        }
        self.dismiss(Owner::Ticket(id, 0)..=Owner::Ticket(id, u64::MAX), super::Dismissal::Lost);
    }

    pub(super) fn inbox_gains_load(
        &mut self,
        id: InboxId,
        lease: Span,
        batch: Option<(Name, Party)>,
        now: Instant,
    ) {
        let Some(inbox) = self.inboxes.get_mut(id) else { return };
        inbox.tickets += 1;
        inbox.leases = (inbox.leases.0.min(lease), inbox.leases.1.max(lease));
        inbox.batch = batch.or(inbox.batch.take());
        let sooner = now + inbox.block_time();
        if inbox.listening && sooner < inbox.alarm {
            self.set_inbox_alarm(id, sooner);
        }
    }

    pub(super) fn ring_inbox(&mut self, id: InboxId, now: Instant) {
        let Some(inbox) = self.inboxes.open.get_mut(&id) else { return };
        // While this server stalls, the reader can't be heard.
        inbox.heard = inbox.heard + inbox.alarm.until(now);
        if inbox.listening {
            inbox.overdue = true;
            self.inboxes.to_answer.push(inbox.reader);
            let alarm = inbox.abandoned_at().max(now + inbox.block_time());
            self.set_inbox_alarm(id, alarm);
        } else if inbox.abandoned_at() > now {
            let alarm = inbox.abandoned_at();
            self.set_inbox_alarm(id, alarm);
        } else {
            self.close_inbox(id);
        }
    }

    fn open_inbox(&mut self, name: &[u8], reader: ClientId) -> InboxId {
        let id = InboxId(self.next_serial());
        let inbox = Inbox {
            name: name.into(),
            reader,
            heard: Instant::PAST,
            answered: Instant::PAST,
            listening: false,
            overdue: true,
            alarm: Instant::PAST,
            leases: (Span::ZERO, Span::ZERO),
            tickets: 0,
            withdrawn: BTreeMap::new(),
            unread: VecDeque::new(),
            unread_tickets: 0,
            unread_bytes: 0,
            batch: None,
            keeper: None,
        };
        self.inboxes.open.insert(id, inbox);
        self.inboxes.by_name.insert(name.into(), id);
        self.inboxes.by_reader.insert(reader, id);
        id
    }

    fn set_inbox_alarm(&mut self, id: InboxId, at: Instant) {
        if let Some(inbox) = self.inboxes.open.get_mut(&id) {
            self.alarms.remove(&(std::mem::replace(&mut inbox.alarm, at), id.0));
            self.alarms.insert((at, id.0), Alarm::Inbox);
        }
    }
}
