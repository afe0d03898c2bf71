//! A read that has just arrived: whose it is, and whether it may wait.

use super::turn::Turn;
use super::verdict::{Reader, Verdict};
use super::{Cache, Decision, Refusal, Visit};
use crate::book::Waiter;
use crate::entry::Stored;
use crate::error::{Error, Result};
use crate::look::{Look, Motive, look, serve};
use crate::reply::{Reply, State};
use crate::request::{ClientId, InboxId, Owner, Read};
use crate::time::{Instant, Span};

/// Past this many waiters a key takes no more tickets, so that one fill has a bounded number to answer.
const MOST_WAITERS: usize = 10_000;

#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub client: ClientId,
    /// False in transactions and scripts.
    pub can_block: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Reply(Reply),
    /// The caller waits for the key: block it until mail comes for it.
    Block,
}

impl Cache {
    /// Starts a read. Unless this serves it, [`Cache::read`] finishes it. It allocates nothing.
    #[inline]
    pub fn look(&mut self, stored: &Stored, read: &Read, now: Instant) -> Look {
        let content = stored.at(now).content;
        let look = look(&content, read, now, self.settings.delta, &mut self.rng);
        if matches!(look, Look::Served(_)) {
            self.stats.count_saving(content.load_time(), 1);
        }
        look
    }

    /// A read that takes no lease.
    #[inline]
    pub fn get(&mut self, stored: &Stored, fresh_only: bool, now: Instant) -> Option<Reply> {
        let content = stored.at(now).content;
        serve(&content, fresh_only, now).inspect(|_| self.stats.count_saving(content.load_time(), 1))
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
        let outcome = match read.ticket {
            None => {
                // A connection with a load may have its fill queued behind this very command.
                let may_wait = caller.can_block && !turn.cache.book.is_loading(caller.client);
                turn.arrive(look, read, Owner::Client(caller.client), may_wait)
            }
            Some(ticket) => match turn.cache.inbox(ticket.inbox) {
                Some(inbox) => turn.arrive_with_ticket(look, read, inbox, ticket.number),
                None => Ok(Outcome::Reply(match look {
                    Look::Served(hit) | Look::Refresh(hit, Motive::Early) => hit,
                    Look::Refresh(..) | Look::Nothing => Reply::new(State::NoInbox, Span::ZERO),
                })),
            },
        };
        if matches!(outcome, Ok(Outcome::Reply(Reply { state, token: None, .. })) if state.has_value()) {
            turn.cache.stats.count_saving(turn.header.content.load_time(), 1);
        }
        turn.finish(outcome)
    }
}

impl Turn<'_> {
    fn arrive_with_ticket(
        &mut self,
        look: Look,
        read: &Read,
        inbox: InboxId,
        number: u64,
    ) -> Result<Outcome> {
        let (owner, book) = (Owner::Ticket(inbox, number), &self.cache.book);
        let waits_for = book.waiting_among(&(owner..=owner)).next().map(|(_, id)| id);
        let load =
            book.tied_to(&(owner..=owner)).next().and_then(|serial| Some((serial, book.load(serial)?)));
        if waits_for.or(load.map(|(_, load)| load.record)).is_some_and(|id| Some(id) != self.lookup.id) {
            return Err(Error::TicketInUse(number));
        }
        let served = look.served();
        let reply = match (load, waits_for) {
            (Some((serial, load)), _) => {
                let token = self.cache.signer.issue(
                    book.records[load.record].born,
                    serial,
                    load.granted_at,
                    load.stamp,
                );
                let miss = Reply::new(State::Miss, self.now.until(load.until));
                Reply { token: Some(token), ..served.unwrap_or(miss) }
            }
            (None, Some(_)) => Reply::new(State::Pending, read.patience()),
            (None, None) if book.inboxes.get(inbox).is_some_and(|inbox| inbox.takes(number)) => {
                let may_wait = self.visit.refusal != Some(Refusal::Memory)
                    && self.cache.has_room_to_wait()
                    && self.record().is_none_or(|record| record.waiters.len() < MOST_WAITERS);
                return self.arrive(look, read, owner, may_wait);
            }
            (None, None) => served.unwrap_or_else(|| self.cache.ask_again(State::Wait)),
        };
        Ok(Outcome::Reply(reply))
    }

    fn arrive(&mut self, look: Look, read: &Read, owner: Owner, may_wait: bool) -> Result<Outcome> {
        let (now, patience) = (self.now, read.patience());
        let reader = Reader {
            owner,
            read,
            arrival: self.cache.book.next_serial(),
            deadline: read.deadline.map_or(Instant::NEVER, |span| now + span),
            may_wait: may_wait && patience > Span::ZERO,
            is_new: true,
            is_in_line: false,
        };
        let line = match self.decide(look, &reader)? {
            Verdict::Reply(reply) => return Ok(Outcome::Reply(reply)),
            Verdict::AwaitLoad => None,
            Verdict::AwaitPlace(limit, need) => Some((limit, need)),
        };
        let book = &mut self.cache.book;
        let id = book.open(self.visit.key, &mut self.lookup);
        let (wait_ends, deadline, fence) = (now + patience, reader.deadline, book.records[id].fence);
        let waiter = Waiter {
            owner,
            read: read.to_owned(),
            wait_ends,
            deadline,
            fence,
            line: None,
            in_line_since: now,
        };
        book.enqueue(id, reader.arrival, waiter);
        line.into_iter().for_each(|(limit, need)| book.join_line(id, limit, &need, now));
        Ok(match owner {
            Owner::Client(client) => {
                self.cache.post.has_read(client);
                Outcome::Block
            }
            Owner::Ticket(..) => Outcome::Reply(Reply::new(State::Pending, patience)),
        })
    }
}
