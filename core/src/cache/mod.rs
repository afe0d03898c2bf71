//! The state machine behind every cache command.
//!
//! The host reads a key, describes it in a [`Visit`], and calls one method. It then sends the reply, gives
//! [`Cache::post`] the values that waiters are owed, makes the [`Change`], sends [`Cache::next_mail`] to the
//! blocked clients, and has a timer call [`Cache::next_unsettled`] by [`Cache::next_due`]. It reports whatever
//! else happens to keys and connections through the methods in `events`.
//!
//! One invariant ties the book to the keyspace: while a token can fill a key or a backoff runs, the key
//! holds an entry. The host is told when an entry goes, so no change to such a key passes unseen.

mod copies;
mod edit;
mod events;
mod fill;
mod inbox;
mod lease;
mod memory;
mod post;
mod read;
mod tags;
mod turn;
mod verdict;
mod waiters;

use rand::rngs::SmallRng;
use rand::{CryptoRng, Rng, SeedableRng};

pub use self::edit::sum;
pub use self::memory::{Pressure, Refusal};
use self::post::{Answer, Post};
pub use self::read::{Caller, Outcome};
use crate::book::Book;
pub use crate::book::{Ending, LimitUse, LoadReport, Scope};
use crate::change::{Change, Source};
use crate::entry::Stored;
use crate::error::Result;
use crate::jitter::retry_hint;
use crate::reply::{Reply, State};
use crate::request::{KeyRef, Loads, Owner};
use crate::settings::Settings;
use crate::stats::Stats;
use crate::time::{Instant, Span};
use crate::token::Signer;

/// A `wait` never asks for a retry sooner than about this, unless the lease ends first.
const SHORTEST_RETRY: Span = Span::from_millis(10);

/// For how long a failure counts as recent.
const RECENT: Span = Span::from_secs(600);

pub struct Cache {
    pub settings: Settings,
    pub stats: Stats,
    /// The server's `maxmemory`, or 0 if it has none.
    pub memory_limit: u64,
    book: Book,
    /// Decided, and waiting for [`Cache::post`].
    answers: Vec<Answer>,
    post: Post,
    signer: Signer,
    rng: SmallRng,
}

/// One key at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Visit<'a> {
    pub key: KeyRef<'a>,
    pub stored: Stored,
    pub now: Instant,
    /// Why a fill would not be let in. A lease is no use meanwhile.
    pub refusal: Option<Refusal>,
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
    pub pass_left: Span,
    pub hold_left: Span,
    pub waiters: usize,
}

impl Cache {
    /// `entropy` gives the secrets that sign tokens and hash names, and the seed of every later draw.
    pub fn new(entropy: &mut impl CryptoRng) -> Self {
        Self {
            settings: Settings::default(),
            stats: Stats::default(),
            memory_limit: 0,
            answers: Vec::new(),
            post: Post::default(),
            signer: Signer::new(&entropy.random()),
            rng: SmallRng::from_rng(entropy),
            book: Book::new(&entropy.random()),
        }
    }

    /// When the host's timer must next run.
    pub fn next_due(&self) -> Option<Instant> {
        let due = if self.has_answers() { Instant::PAST } else { self.book.next_due() };
        Some(due.or_sooner(self.post.next_due())).filter(|&due| due != Instant::NEVER)
    }

    pub fn inboxes(&self) -> usize {
        self.book.inboxes.len()
    }

    pub fn holds(&self) -> usize {
        self.book.holds.len()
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

    /// Whether the book holds nothing at all.
    pub fn is_idle(&self) -> bool {
        self.book.is_empty()
    }

    pub fn activity(&self, key: KeyRef, now: Instant) -> Activity {
        let lookup = self.book.records.find(key);
        let hold_left = now.until(self.book.holds.end_of(key.db, lookup.hash, now));
        let Some(record) = lookup.id.map(|id| &self.book.records[id]) else {
            return Activity { hold_left, ..Activity::default() };
        };
        Activity {
            lease_left: record.lease.map_or(Span::ZERO, |_| now.until(record.lease_until)),
            backoff_left: now.until(record.backoff_until),
            pass_left: now.until(record.pass_until),
            hold_left,
            waiters: record.waiters.len(),
        }
    }

    /// How many recent loads of the key failed, and how long ago the last did.
    pub fn recent_failures(&self, key: KeyRef, now: Instant) -> (usize, Option<Span>) {
        let failures = || self.book.journal.failures(self.book.records.hash_key(key));
        let ages = || failures().map(|at| at.until(now)).filter(|&age| age <= RECENT);
        (ages().count(), ages().next())
    }

    /// Running loads come oldest first, and logged ones newest first.
    pub fn loads(&self, which: Loads, count: usize, now: Instant) -> Vec<LoadReport> {
        match which {
            Loads::Running => self.book.running(now).take(count).collect(),
            Loads::Slow => self.book.journal.slow.iter().take(count).cloned().collect(),
            Loads::Failed => self.book.journal.failed.iter().take(count).cloned().collect(),
        }
    }

    pub fn slow_loads(&self) -> u64 {
        self.book.journal.slow_loads
    }

    pub fn overruns(&self) -> u64 {
        self.book.journal.overruns
    }

    pub fn reset_stats(&mut self) {
        let journal = &mut self.book.journal;
        (journal.slow, journal.failed, journal.slow_loads, journal.overruns) = Default::default();
        self.stats = Stats::default();
        self.book.limits.reset_counts();
    }

    /// The `wait` or `busy` for a caller who is to come back soon.
    fn ask_again(&mut self, state: State) -> Reply {
        Reply::new(state, retry_hint(SHORTEST_RETRY, &mut self.rng))
    }

    fn answer(&mut self, owner: Owner, reply: Result<Reply>, value: Source, now: Instant) {
        if let Some((_, waiter)) = self.book.dequeue(owner, now) {
            self.answers.push(Answer { owner, reply, value, wait_ends: waiter.wait_ends });
        }
    }
}
