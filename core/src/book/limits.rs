//! The `LIMIT` names in use: each one's line, and when a caller that doesn't queue should come back.
//!
//! Refused callers are given appointments, spaced so that a few of them return for each place that
//! frees up. The rate of retries then follows the origin's pace, however many callers there are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::line::Line;
use super::records::WaiterId;
use crate::request::Limit;
use crate::time::{Instant, Span};

/// Retries for each place that frees up. Fewer leave places idle; more only cost requests.
const RETRIES_PER_PLACE: f64 = 4.0;
/// No appointment is further off than this or one load, since callers may not keep theirs.
const HORIZON_MS: f64 = 1000.0;
/// How long an idle name is remembered if it has refused callers, so that it keeps its pace.
const LINGER: Span = Span::from_secs(1);
/// Likewise if its callers queue, since their deadlines are judged by its load times.
const LINGER_QUEUED: Span = Span::from_secs(60);
/// Clients choose the names. Past this many, none is remembered for long.
const MANY_NAMES: usize = 1024;

pub(crate) type Name = Arc<[u8]>;

#[derive(Default)]
struct Account {
    line: Line,
    refused: u64,
    /// Whether any read under the name has said `QUEUE`.
    queues: bool,
    /// When a load last ended, or the first began.
    last_progress: Instant,
    /// The latest appointment, in Unix milliseconds.
    booked_until_ms: f64,
    alarm: Option<Instant>,
}

/// One name's figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LimitUse<'a> {
    pub name: &'a [u8],
    pub running: u32,
    pub queued: usize,
    pub refused: u64,
    pub waits: u64,
    pub wait_ms: u64,
}

#[derive(Default)]
pub(crate) struct Limits {
    accounts: BTreeMap<Name, Account>,
    alarms: BTreeSet<(Instant, Name)>,
}

impl Limits {
    pub fn line(&self, name: &[u8]) -> Option<&Line> {
        self.accounts.get(name).map(|account| &account.line)
    }

    /// For questions only. A change must go through [`Limits::change`].
    pub fn line_mut(&mut self, name: &[u8]) -> Option<&mut Line> {
        self.accounts.get_mut(name).map(|account| &mut account.line)
    }

    /// Starts the name's account if it has none. [`Limits::change`] must follow.
    pub fn open(&mut self, limit: &Limit, now: Instant) -> Name {
        let known = self.accounts.get_key_value(&*limit.name).map(|(name, _)| name.clone());
        let name = known.unwrap_or_else(|| Name::from(&*limit.name));
        let account = self.accounts.entry(name.clone()).or_default();
        account.queues |= limit.queue;
        if account.line.running == 0 {
            account.last_progress = now;
        }
        name
    }

    /// Changes a name's line, and then sets its alarm or forgets it.
    pub fn change(&mut self, name: &Name, now: Instant, change: impl FnOnce(&mut Line)) {
        let few_names = self.accounts.len() <= MANY_NAMES;
        let Some(account) = self.accounts.get_mut(name) else { return };
        let running = account.line.running;
        change(&mut account.line);
        if account.line.running < running {
            account.last_progress = now;
        }
        let linger = match account.refused {
            _ if account.queues && few_names => LINGER_QUEUED,
            0 => Span::ZERO,
            _ => LINGER,
        };
        let is_idle = account.line.is_idle();
        let alarm = match is_idle {
            true => Some(account.last_progress + linger).filter(|&end| end > now),
            // Lines that can move go in the order in which they came to.
            false => account.line.next_due(now).map(|due| match account.alarm {
                Some(filed) if due <= now && filed <= now => filed,
                _ => due.max(now),
            }),
        };
        if alarm != account.alarm {
            if let Some(old) = std::mem::replace(&mut account.alarm, alarm) {
                self.alarms.remove(&(old, name.clone()));
            }
            self.alarms.extend(alarm.map(|new| (new, name.clone())));
        }
        if is_idle && alarm.is_none() {
            self.accounts.remove(name);
        }
    }

    pub fn count_refusal(&mut self, limit: &Limit) {
        if let Some(account) = self.accounts.get_mut(&*limit.name) {
            account.refused += 1;
        }
    }

    /// Books the next appointment under a full limit, and returns how far off it is.
    pub fn book_retry(&mut self, limit: &Limit, now: Instant) -> Span {
        let Some(account) = self.accounts.get_mut(&*limit.name) else { return Span::ZERO };
        // While no load ends, the silence is the better estimate: callers back off from a hung origin.
        let silence_ms = account.last_progress.until(now).millis() as f64;
        let load_ms = account.line.times.mean_ms().max(silence_ms).max(1.0);
        let now_ms = now.millis() as f64;
        let spacing_ms = load_ms / (f64::from(limit.loads) * RETRIES_PER_PLACE * limit.batch as f64);
        let ahead_ms =
            ((account.booked_until_ms - now_ms).max(0.0) + spacing_ms).min(HORIZON_MS.max(load_ms));
        account.booked_until_ms = now_ms + ahead_ms;
        Span::from_millis(ahead_ms as u64 + 2)
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.alarms.first().map(|&(at, _)| at)
    }

    /// Takes one step in a line that has work, and says whether there was one. `woken` gets the waiters who were admitted.
    pub fn step(&mut self, now: Instant, woken: &mut Vec<WaiterId>) -> bool {
        let is_due = self.next_due().is_some_and(|due| due <= now);
        let Some((_, name)) = is_due.then(|| self.alarms.pop_first()).flatten() else { return false };
        self.accounts.get_mut(&name).into_iter().for_each(|account| account.alarm = None);
        self.change(&name, now, |line| line.step(now, woken));
        true
    }

    pub fn reset_counts(&mut self) {
        for Account { refused, line, .. } in self.accounts.values_mut() {
            (*refused, line.waits, line.wait_ms) = (0, 0, 0);
        }
    }

    pub fn uses(&self) -> impl ExactSizeIterator<Item = LimitUse<'_>> {
        self.accounts.iter().map(|(name, Account { line, refused, .. })| LimitUse {
            name,
            running: line.running,
            queued: line.queued(),
            refused: *refused,
            waits: line.waits,
            wait_ms: line.wait_ms,
        })
    }
}
