//! The rules that decide a reader who wants the lease. New callers and waiters go by the same ones.

use super::SHORTEST_RETRY;
use super::turn::Turn;
use crate::book::{Grant, Need, Party};
use crate::change::Cause;
use crate::error::Result;
use crate::jitter::retry_hint;
use crate::look::{Look, Motive};
use crate::reply::{Reply, State};
use crate::request::{Limit, Owner, Read};
use crate::time::{Instant, Span};
use crate::token::{Serial, Token};

/// A `wait` asks for a retry after this share of the load's age, so polling adds little to a load's time.
const RETRY_SHARE: u64 = 4;
const LONGEST_RETRY: Span = Span::from_millis(250);

pub(super) struct Reader<'r> {
    pub owner: Owner,
    pub read: &'r Read<'r>,
    pub arrival: Serial,
    /// When it needs its value, or [`Instant::NEVER`].
    pub deadline: Instant,
    pub may_wait: bool,
    /// False for a waiter.
    pub is_new: bool,
    pub is_in_line: bool,
}

pub(super) enum Verdict<'r> {
    Reply(Reply),
    AwaitLoad,
    AwaitPlace(&'r Limit<'r>, Need),
}

/// What stands between a reader and a load of its own.
enum Obstacle<'r> {
    Backoff(Instant),
    Loading,
    Limit(&'r Limit<'r>, Need),
    Refused(super::Refusal),
}

impl Turn<'_> {
    pub fn decide<'r>(&mut self, look: Look, reader: &Reader<'r>) -> Result<Verdict<'r>> {
        if let Look::Served(reply) = look {
            return Ok(Verdict::Reply(reply));
        }
        let (now, served) = (self.now, look.served());
        let limit = reader.read.limit.as_ref().map(|limit| (limit, self.need(reader, limit)));
        let obstacle = self.obstacle(limit);
        if let Some(Obstacle::Limit(limit, _)) = obstacle.as_ref().filter(|_| !reader.is_in_line) {
            self.cache.stats.limit_refused += 1;
            self.cache.book.limits.count_refusal(limit);
        }
        Ok(Verdict::Reply(match (obstacle, served) {
            (None, _) => {
                self.cache.stats.early_refreshes +=
                    u64::from(matches!(look, Look::Refresh(_, Motive::Early)));
                let (token, until) = self.grant(reader, limit);
                Reply { token: Some(token), ..served.unwrap_or(Reply::new(State::Miss, now.until(until))) }
            }
            (Some(Obstacle::Limit(limit, need)), Some(reply)) if limit.queue => {
                let name = self.cache.book.limits.open(limit, now);
                self.cache.book.limits.change(&name, now, |line| line.want_refresh(&need, now));
                reply
            }
            (_, Some(reply)) => reply,
            (Some(Obstacle::Backoff(until)), None) => Reply::new(State::Failed, now.until(until)),
            (Some(Obstacle::Loading), None) if reader.may_wait => return Ok(Verdict::AwaitLoad),
            (Some(Obstacle::Loading), None) => self.wait(),
            (Some(Obstacle::Limit(limit, need)), None) => {
                let limits = &mut self.cache.book.limits;
                let mut reaches =
                    || limits.line_mut(&limit.name).is_some_and(|line| line.reaches(&need, now));
                if limit.queue && reader.may_wait && (!reader.is_new || reaches()) {
                    return Ok(Verdict::AwaitPlace(limit, need));
                }
                Reply::new(State::Busy, retry_hint(limits.book_retry(limit, now), &mut self.cache.rng))
            }
            (Some(Obstacle::Refused(refusal)), None) => return Err(refusal.into()),
        }))
    }

    fn need(&self, reader: &Reader, limit: &Limit) -> Need {
        // Callers with another `n` stand apart, since each call applies its own.
        let key = Party::Key(self.lookup.hash.wrapping_add(u64::from(limit.loads) << 32));
        let party = match &limit.one_load {
            Some(id) => Party::Batch(self.cache.book.records.hash(id)),
            None if self.is_passing() => Party::Caller(reader.arrival),
            None => key,
        };
        let takes_over = !(reader.is_new || reader.is_in_line || self.is_passing())
            && self.record().is_some_and(|record| record.loads == 0 && record.has_second_try);
        Need {
            party,
            key,
            places: limit.loads,
            arrival: reader.arrival,
            deadline: reader.deadline,
            takes_over,
        }
    }

    fn obstacle<'r>(&self, limit: Option<(&'r Limit<'r>, Need)>) -> Option<Obstacle<'r>> {
        let full_limit = limit.filter(|(limit, need)| {
            self.cache.book.limits.line(&limit.name).is_some_and(|line| !line.may_start(need, self.now))
        });
        Some(match (self.record(), full_limit) {
            (Some(record), _) if record.backoff_until > self.now => Obstacle::Backoff(record.backoff_until),
            _ if self.is_leased() => Obstacle::Loading,
            // A voided load will still answer the waiters that it had, and free a place for the others.
            (Some(record), Some((limit, _))) if record.loads > 0 && !limit.queue => Obstacle::Loading,
            (_, Some((limit, need))) => Obstacle::Limit(limit, need),
            _ => Obstacle::Refused(self.visit.refusal?),
        })
    }

    /// Returns the token, and when its load ends at the latest.
    fn grant(&mut self, reader: &Reader, limit: Option<(&Limit, Need)>) -> (Token, Instant) {
        let (exclusive, cache) = (!self.is_passing(), &mut *self.cache);
        let grant = Grant {
            owner: reader.owner,
            lease: reader.read.lease.unwrap_or(cache.settings.lease),
            deadline: reader.deadline,
            tied: reader.read.autorelease || matches!(reader.owner, Owner::Ticket(..)),
            exclusive,
            limit,
        };
        let id = cache.book.open(self.visit.key, &mut self.lookup);
        let record = &mut cache.book.records[id];
        if self.header.hold_until > self.now {
            record.hold_until = Some(self.header.hold_until);
        }
        let (born, has_waited) = (record.born, !reader.is_new && !reader.is_in_line);
        cache.stats.grants += 1;
        cache.stats.takeovers += u64::from(exclusive && (has_waited || record.late_until > self.now));
        self.cause.get_or_insert(Cause::Lease);
        let (serial, until) = cache.book.grant(id, &grant, self.now);
        (cache.signer.issue(born, serial, self.now, cache.stamp()), until)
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
