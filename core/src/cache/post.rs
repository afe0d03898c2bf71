//! From decided answers to the mail that blocked clients are sent, at a pace that the server can bear.
//!
//! The server copies each reply into its client's buffer, where it stays until the client reads it. So one large
//! value for many waiters would take long and evict the cache. Mail goes out a few megabytes a millisecond, and
//! large mail only while little of it is unread.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::Cache;
use crate::book::{Inbox, Keeper};
use crate::change::Source;
use crate::error::Result;
use crate::reply::{Delivery, Mail, Reply, State};
use crate::request::{ClientId, Owner};
use crate::time::{Instant, Span};

const BYTES_PER_MS: usize = 4 << 20;
/// Waking a client takes about as long as copying this much.
const LEAST_COST: usize = 2 << 10;
/// A socket takes less than this at once, so it needs no watching.
const LARGE: usize = 64 << 10;
/// The bounds on how much large mail may be unread.
const LEAST_ALLOWANCE: usize = 16 << 20;
const MOST_ALLOWANCE: usize = 128 << 20;
/// How long large mail is held back at most, and how long a client that doesn't read it holds others up.
const PATIENCE: Span = Span::from_secs(5);
/// The values that an inbox keeps. Later tickets are told to ask again.
const INBOX_BYTES: usize = 16 << 20;
/// What one read of an inbox brings, though always one delivery.
const MAIL_BYTES: usize = 1 << 20;
const MAIL_TICKETS: usize = 16_384;

pub(super) struct Answer {
    pub owner: Owner,
    pub reply: Result<Reply>,
    /// Where the value is, if the reply's state has one.
    pub value: Source,
    pub wait_ends: Instant,
}

#[derive(Default)]
pub(super) struct Post {
    /// For clients that are blocked in a read, with when each wait ends.
    replies: BTreeMap<ClientId, (Delivery, Instant)>,
    /// Clients that may have mail.
    ready: VecDeque<ClientId>,
    /// Readers of inboxes in which a batch's leases are still arriving.
    gathering: Vec<ClientId>,
    /// Clients whose large mail is held back, and until when at most.
    held: BTreeMap<ClientId, Instant>,
    /// The same, most urgent first.
    held_order: BTreeSet<(Instant, ClientId)>,
    /// The large mail that has been sent and may be unread: its size, and until when it counts.
    unread: BTreeMap<ClientId, (usize, Instant)>,
    allowance: usize,
    /// The last millisecond in which mail was asked for, and how much went out in it.
    sent: (Instant, usize),
}

impl Post {
    pub fn next_due(&self) -> Option<Instant> {
        (self.ready.len() + self.held.len() > 0).then(|| self.sent.0 + Span::MILLISECOND)
    }

    pub fn check_inbox(&mut self, reader: ClientId) {
        self.ready.push_back(reader);
    }

    /// The client has sent another command, or is gone.
    pub fn has_read(&mut self, client: ClientId) {
        self.unread.remove(&client);
    }

    /// The client is no longer blocked. Returns the reply that it will never get.
    pub fn cancel(&mut self, client: ClientId) -> Option<Delivery> {
        if let Some(until) = self.held.remove(&client) {
            self.held_order.remove(&(until, client));
        }
        self.replies.remove(&client).map(|(delivery, _)| delivery)
    }

    fn has_room(&mut self, bytes: usize, now: Instant) -> bool {
        self.unread.retain(|_, &mut (_, until)| until > now);
        self.unread.is_empty() || self.unread_bytes() + bytes <= self.allowance.max(LEAST_ALLOWANCE)
    }

    fn unread_bytes(&self) -> usize {
        self.unread.values().map(|&(bytes, _)| bytes).sum()
    }
}

impl Cache {
    pub fn has_answers(&self) -> bool {
        !self.answers.is_empty()
    }

    /// Whether an answer that has yet to be posted needs the value from `source`.
    pub fn owes(&self, source: Source) -> bool {
        self.answers.iter().any(|answer| answer.value == source && has_value(&answer.reply))
    }

    /// Takes the answers of the last decision on their way, before its key changes.
    pub fn post(&mut self, value_of: impl Fn(Source) -> Option<Arc<[u8]>>) {
        for waiter in self.book.take_timed_out() {
            let reply = Ok(self.ask_again(if waiter.line.is_some() { State::Busy } else { State::Wait }));
            self.answers.push(Answer {
                owner: waiter.owner,
                reply,
                value: Source::Stored,
                wait_ends: waiter.wait_ends,
            });
        }
        for Answer { owner, reply, value, wait_ends } in std::mem::take(&mut self.answers) {
            let value = if has_value(&reply) { value_of(value) } else { None };
            let mut delivery = Delivery { reply, value, tickets: Vec::new() };
            match owner {
                Owner::Client(client) => {
                    self.post.replies.insert(client, (delivery, wait_ends));
                    self.post.ready.push_back(client);
                }
                Owner::Ticket(id, ticket) => {
                    let Some(inbox) = self.book.inboxes.get_mut(id) else { continue };
                    if inbox.listening && inbox.unread.is_empty() {
                        self.post.ready.push_back(inbox.reader);
                    }
                    if !inbox.unread.back().is_some_and(|last| is_same(last, &delivery)) {
                        if inbox.unread_bytes > 0 && inbox.unread_bytes + size(&delivery) > INBOX_BYTES {
                            drop_value(&mut delivery);
                        }
                        inbox.unread_bytes += size(&delivery);
                        inbox.unread.push_back(delivery);
                    }
                    inbox.unread.back_mut().into_iter().for_each(|last| last.tickets.push(ticket));
                    inbox.unread_tickets += 1;
                }
            }
        }
        self.post.ready.extend(self.book.inboxes.to_answer.drain(..).chain(self.post.gathering.drain(..)));
    }

    /// Mail that may be sent now. A client is blocked until it is named here, or leaves.
    pub fn next_mail(&mut self, now: Instant) -> Option<(ClientId, Mail)> {
        if self.post.ready.is_empty() && self.post.held.is_empty() {
            return None;
        }
        if self.post.sent.0 != now {
            self.post.sent = (now, 0);
        }
        while self.post.sent.1 < BYTES_PER_MS {
            let (client, with_values) = self.next_client(now)?;
            let Some(mail) = self.take_mail(client, with_values, now) else { continue };
            let bytes = match &mail {
                Mail::Read(delivery) => size(delivery),
                Mail::Inbox(deliveries, _) => deliveries.iter().map(size).sum(),
                Mail::InboxClosed => 0,
            };
            self.post.sent.1 += bytes.max(LEAST_COST);
            if bytes > LARGE {
                self.post.unread.insert(client, (bytes, now + PATIENCE));
            }
            return Some((client, mail));
        }
        None
    }

    /// What a client gets when the server ends its block.
    pub fn interruption(&mut self, client: ClientId) -> Mail {
        if self.book.inboxes.is_listening(client) {
            let keeper = self.book.inboxes.read_by(client).and_then(|inbox| inbox.keeper.as_mut());
            return Mail::Inbox(Vec::new(), keeper.map(Keeper::take));
        }
        Mail::Read(Delivery { reply: Ok(self.ask_again(State::Wait)), value: None, tickets: Vec::new() })
    }

    /// The clients that hold large mail up unless they have read theirs. [`Cache::surveyed`] takes the findings.
    pub fn slow_readers(&self) -> Vec<ClientId> {
        if self.post.held.is_empty() { Vec::new() } else { self.post.unread.keys().copied().collect() }
    }

    /// `used_memory` is the server's, the buffers of those who are `still_reading` included.
    pub fn surveyed(&mut self, still_reading: &[ClientId], used_memory: u64) {
        self.post.unread.retain(|client, _| still_reading.contains(client));
        let free = match self.memory_limit {
            0 => usize::MAX,
            limit => limit.saturating_sub(used_memory) as usize + self.post.unread_bytes(),
        };
        self.post.allowance = (free / 2).min(MOST_ALLOWANCE);
    }

    /// The next client whose mail may go, and whether its values may go with it. Small mail goes first.
    fn next_client(&mut self, now: Instant) -> Option<(ClientId, bool)> {
        while let Some(client) = self.post.ready.pop_front() {
            let bytes = self.mail_size(client);
            if bytes <= LARGE || (self.post.held.is_empty() && self.post.has_room(bytes, now)) {
                return Some((client, true));
            }
            let until = match (self.post.replies.get(&client), self.book.inboxes.read_by(client)) {
                (Some(&(_, wait_ends)), _) => wait_ends.min(now + PATIENCE),
                // Its leases depend on its being answered in time.
                (None, Some(inbox)) if inbox.overdue => return Some((client, false)),
                (None, _) => now + PATIENCE,
            };
            self.post.held_order.insert((*self.post.held.entry(client).or_insert(until), client));
        }
        let Some(&(until, client)) = self.post.held_order.first() else {
            // The next burst starts from a new survey.
            self.post.allowance = 0;
            return None;
        };
        let bytes = self.mail_size(client);
        (until <= now || self.post.has_room(bytes, now)).then_some((client, until > now))
    }

    fn mail_size(&mut self, client: ClientId) -> usize {
        match (self.post.replies.get(&client), self.book.inboxes.read_by(client)) {
            (Some((delivery, _)), _) => size(delivery),
            (None, Some(inbox)) if inbox.listening => {
                inbox.unread.iter().take(one_mail(inbox)).map(size).sum()
            }
            (None, _) => 0,
        }
    }

    fn take_mail(&mut self, client: ClientId, with_values: bool, now: Instant) -> Option<Mail> {
        let pack = |mut delivery: Delivery| {
            if !with_values {
                drop_value(&mut delivery);
            }
            delivery
        };
        if let Some(delivery) = self.post.cancel(client) {
            return Some(Mail::Read(pack(delivery)));
        }
        if self.book.inboxes.take_closure(client) {
            return Some(Mail::InboxClosed);
        }
        let inbox = self.book.inboxes.read_by(client).filter(|inbox| inbox.listening)?;
        let is_gathering = inbox.batch.as_ref().is_some_and(|(name, party)| {
            self.book.limits.line(name).is_some_and(|line| line.is_admitting(*party))
        });
        if !inbox.overdue && (inbox.unread.is_empty() || is_gathering) {
            self.post.gathering.extend(is_gathering.then_some(client));
            return None;
        }
        (inbox.listening, inbox.overdue, inbox.answered) = (false, false, now);
        let deliveries: Vec<_> =
            inbox.unread.drain(..if is_gathering { 0 } else { one_mail(inbox) }).collect();
        inbox.unread.shrink_to(inbox.unread.len() * 4);
        inbox.unread_bytes -= deliveries.iter().map(size).sum::<usize>();
        inbox.unread_tickets -= deliveries.iter().map(|delivery| delivery.tickets.len()).sum::<usize>();
        Some(Mail::Inbox(deliveries.into_iter().map(pack).collect(), inbox.keeper.as_mut().map(Keeper::take)))
    }
}

/// How many of the inbox's deliveries its next mail takes.
fn one_mail(inbox: &Inbox) -> usize {
    let (mut bytes, mut tickets) = (0, 0);
    let fits = |delivery: &&Delivery| {
        let fits = bytes < MAIL_BYTES && tickets < MAIL_TICKETS;
        (bytes, tickets) = (bytes + size(delivery), tickets + delivery.tickets.len());
        fits
    };
    inbox.unread.iter().take_while(fits).count()
}

fn has_value(reply: &Result<Reply>) -> bool {
    reply.as_ref().is_ok_and(|reply| reply.state.has_value())
}

fn size(delivery: &Delivery) -> usize {
    delivery.value.as_ref().map_or(0, |value| value.len())
}

/// Whether one delivery can serve the tickets of both. No two tokens are the same.
fn is_same(one: &Delivery, other: &Delivery) -> bool {
    let address = |delivery: &Delivery| delivery.value.as_ref().map(|value| value.as_ptr());
    one.reply == other.reply && address(one) == address(other)
}

/// The caller is to ask again. One with a token keeps its value, since it has a load to run.
fn drop_value(delivery: &mut Delivery) {
    if delivery.reply.as_ref().is_ok_and(|reply| reply.token.is_none()) && delivery.value.take().is_some() {
        delivery.reply = Ok(Reply::new(State::Wait, Span::MILLISECOND));
    }
}
