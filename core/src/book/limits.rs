//! The loads that run under each `LIMIT` name, and when a refused caller should come back.
//!
//! Refused callers are given appointments, spaced so that a few of them return for each place that
//! frees up. The rate of retries then follows the origin's pace, however many callers there are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::request::Limit;
use crate::time::{Instant, Span};

/// Retries for each place that frees up. Fewer leave places idle; more only cost requests.
const RETRIES_PER_PLACE: f64 = 4.0;
/// No appointment is further off than this or one load, since callers may not keep theirs.
const HORIZON_MS: f64 = 1000.0;
/// The weight of the latest load in the mean load time.
const SMOOTHING: f64 = 0.125;
/// How long a name that has refused callers is remembered without a load, so that it keeps its pace.
const LINGER: Span = Span::from_secs(1);

pub(crate) type Name = Arc<[u8]>;

struct Gate {
    running: u32,
    refused: u64,
    mean_load_ms: Option<f64>,
    /// When a load last ended, or the first began.
    last_progress: Instant,
    /// The latest appointment, in Unix milliseconds.
    booked_until_ms: f64,
}

/// One name's figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LimitUse<'a> {
    pub name: &'a [u8],
    pub running: u32,
    pub refused: u64,
}

#[derive(Default)]
pub(crate) struct Limits {
    gates: BTreeMap<Name, Gate>,
    /// The names with no load, by when they are forgotten.
    idle: BTreeSet<(Instant, Name)>,
}

impl Limits {
    pub fn is_full(&self, limit: &Limit) -> bool {
        self.gates.get(&*limit.name).is_some_and(|gate| gate.running >= limit.loads)
    }

    pub fn start(&mut self, name: &[u8], now: Instant) -> Name {
        let name = self.gates.get_key_value(name).map_or_else(|| name.into(), |(known, _)| known.clone());
        let new =
            Gate { running: 0, refused: 0, mean_load_ms: None, last_progress: now, booked_until_ms: 0.0 };
        let gate = self.gates.entry(name.clone()).or_insert(new);
        if gate.running == 0 {
            self.idle.remove(&(gate.last_progress + LINGER, name.clone()));
            gate.last_progress = now;
        }
        gate.running += 1;
        name
    }

    pub fn finish(&mut self, name: Name, took: Span, now: Instant) {
        let Some(gate) = self.gates.get_mut(&name) else { return };
        let took = took.millis() as f64;
        gate.mean_load_ms = Some(gate.mean_load_ms.map_or(took, |mean| mean + (took - mean) * SMOOTHING));
        gate.last_progress = now;
        gate.running -= 1;
        match (gate.running, gate.refused) {
            (0, 0) => drop(self.gates.remove(&name)),
            (0, _) => drop(self.idle.insert((now + LINGER, name))),
            _ => {}
        }
    }

    pub fn count_refusal(&mut self, limit: &Limit) {
        if let Some(gate) = self.gates.get_mut(&*limit.name) {
            gate.refused += 1;
        }
    }

    /// Books the next appointment under a full limit, and returns how far off it is.
    pub fn book_retry(&mut self, limit: &Limit, now: Instant) -> Span {
        let Some(gate) = self.gates.get_mut(&*limit.name) else { return Span::ZERO };
        // While no load ends, the silence is the better estimate: callers back off from a hung origin.
        let silence_ms = gate.last_progress.until(now).millis() as f64;
        let load_ms = gate.mean_load_ms.unwrap_or(0.0).max(silence_ms).max(1.0);
        let now_ms = now.millis() as f64;
        let spacing_ms = load_ms / (f64::from(limit.loads) * RETRIES_PER_PLACE * limit.batch as f64);
        let ahead_ms = ((gate.booked_until_ms - now_ms).max(0.0) + spacing_ms).min(HORIZON_MS.max(load_ms));
        gate.booked_until_ms = now_ms + ahead_ms;
        Span::from_millis(ahead_ms as u64 + 2)
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.idle.first().map(|&(at, _)| at)
    }

    pub fn forget_idle(&mut self, now: Instant) {
        while self.next_expiry().is_some_and(|at| at <= now) {
            if let Some((_, name)) = self.idle.pop_first() {
                self.gates.remove(&name);
            }
        }
    }

    pub fn reset_counts(&mut self) {
        self.gates.values_mut().for_each(|gate| gate.refused = 0);
    }

    pub fn uses(&self) -> impl ExactSizeIterator<Item = LimitUse<'_>> {
        self.gates.iter().map(|(name, gate)| LimitUse { name, running: gate.running, refused: gate.refused })
    }
}
