//! The state machine behind every cache command.
//!
//! The host reads a key, describes it in a [`Visit`], and calls one method. It then sends the reply,
//! sends [`Cache::take_answers`] to the blocked clients, makes the [`Change`], and has a timer call
//! [`Cache::next_unsettled`] by [`Cache::next_due`]. It reports whatever else happens to keys and
//! connections through the methods in `events`.
//!
//! One invariant ties the book to the keyspace: while a token can fill a key or a backoff runs, the key
//! holds an entry. The host is told when an entry goes, so no change to such a key passes unseen.

mod events;
mod fill;
mod lease;
mod read;
mod turn;

use rand::rngs::SmallRng;
use rand::{CryptoRng, Rng, SeedableRng};

pub use self::read::{Caller, Outcome};
use crate::book::Book;
pub use crate::book::LimitUse;
use crate::change::{Change, Source};
use crate::entry::Stored;
use crate::error::Result;
use crate::jitter::retry_hint;
use crate::reply::{Answer, Reply, State};
use crate::request::{ClientId, KeyRef};
use crate::settings::Settings;
use crate::stats::Stats;
use crate::time::{Instant, Span};
use crate::token::Signer;

/// A `wait` never asks for a retry sooner than about this, unless the lease ends first.
const SHORTEST_RETRY: Span = Span::from_millis(10);

pub struct Cache {
    pub settings: Settings,
    pub stats: Stats,
    book: Book,
    answers: Vec<Answer>,
    signer: Signer,
    rng: SmallRng,
}

/// One key at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Visit<'a> {
    pub key: KeyRef<'a>,
    pub stored: Stored,
    pub now: Instant,
    pub memory: Memory,
}

/// Whether a fill would be let in. A lease is no use while it wouldn't.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Room,
    /// Over `maxmemory` with nothing to evict, or see [`Cache::outgrows`].
    Full,
}

/// What a method answers, and what must then happen to the key.
#[must_use]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision<T> {
    pub reply: T,
    pub change: Option<Change>,
}

/// What the book has on one key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    pub lease_left: Span,
    pub backoff_left: Span,
    pub waiters: usize,
}

impl Cache {
    /// `entropy` gives the secret that signs tokens, and the seed of every later draw.
    pub fn new(entropy: &mut impl CryptoRng) -> Self {
        Self {
            settings: Settings::default(),
            stats: Stats::default(),
            book: Book::default(),
            answers: Vec::new(),
            signer: Signer::new(&entropy.random()),
            rng: SmallRng::from_rng(entropy),
        }
    }

    /// The replies for blocked clients that the last call decided.
    pub fn take_answers(&mut self) -> Vec<Answer> {
        for client in self.book.take_timed_out() {
            let reply = self.ask_again();
            self.answer(client, Ok(reply), Source::Stored);
        }
        std::mem::take(&mut self.answers)
    }

    /// The `wait` for a caller whose blocking is cut short.
    pub fn ask_again(&mut self) -> Reply {
        Reply::new(State::Wait, retry_hint(SHORTEST_RETRY, &mut self.rng))
    }

    /// When the host's timer must next run.
    pub fn next_due(&self) -> Option<Instant> {
        self.book.next_due()
    }

    pub fn leases(&self) -> usize {
        self.book.leases()
    }

    pub fn waiters(&self) -> usize {
        self.book.waiters()
    }

    pub fn tracked_keys(&self) -> usize {
        self.book.records.len()
    }

    pub fn limits(&self) -> impl ExactSizeIterator<Item = LimitUse<'_>> {
        self.book.limits.uses()
    }

    /// Whether the book takes more than its share of `maxmemory`. A server can't evict it, so without a
    /// bound, loads that never end would push out every key and then stop all writes.
    pub fn outgrows(&self, maxmemory: u64) -> bool {
        self.book.bytes() as u64 > maxmemory / 2
    }

    /// Whether the book holds nothing at all.
    pub fn is_idle(&self) -> bool {
        self.book.is_empty()
    }

    pub fn activity(&self, key: KeyRef, now: Instant) -> Activity {
        let Some(id) = self.book.records.find(key).id() else { return Activity::default() };
        let record = &self.book.records[id];
        Activity {
            lease_left: self.book.lease_of(record).map_or(Span::ZERO, |load| now.until(load.ends)),
            backoff_left: now.until(record.backoff_until),
            waiters: record.waiters.len(),
        }
    }

    pub fn reset_stats(&mut self) {
        self.stats = Stats::default();
        self.book.limits.reset_counts();
    }

    fn answer(&mut self, client: ClientId, reply: Result<Reply>, value: Source) {
        self.book.dequeue(client);
        self.answers.push(Answer { client, reply, value });
    }
}
