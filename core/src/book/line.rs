//! The places under one `LIMIT` name, and the line for them.
//!
//! A **party** needs one place: a key's callers, a `ONELOAD` batch, or one caller during a pass. Its **claim**
//! stands in the line until it is admitted, and from then on it has the place.
//!
//! A refresh has no caller who waits, since its readers take the old value. When its turn comes it is **due**:
//! the key's next reader may take any free place. If that reader finds none and the key is hot, the next place
//! to come free is kept for a moment.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::load_times::LoadTimes;
use super::records::{RecordId, WaiterId};
use crate::time::{Instant, Span};
use crate::token::Serial;

/// The most claims under one name.
const LONGEST_LINE: usize = 100_000;
/// A key is hot if it is read this often, and a place is kept for it this long.
const HOT: Span = Span::from_millis(250);
/// How long a refresh stays due without a reader.
const DUE_FOR: Span = Span::from_secs(2);

/// Keys and ids are known by their keyed hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Party {
    Key(u64),
    Batch(u64),
    Caller(Serial),
}

/// One read's need of a place.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    pub party: Party,
    /// The party of the read's key, which holds its refresh. It is `party` too, for most reads.
    pub key: Party,
    /// The read's own `n`.
    pub places: u32,
    pub arrival: Serial,
    pub deadline: Instant,
    /// It has waited for a load that ended unfilled.
    pub takes_over: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Takeover,
    InTurn,
    /// Too little time was left at its turn, so it gets only a place that nobody else wants.
    Late(Reverse<Instant>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    InLine(Rank),
    Due { until: Instant },
    Admitted { since: Instant },
}

struct Claim {
    stage: Stage,
    arrival: Serial,
    places: u32,
    /// The latest of its callers' deadlines.
    deadline: Instant,
    /// When its turn was thought to come, as it joined.
    expected_at: Instant,
    waiters: BTreeSet<WaiterId>,
    /// When a reader last wanted to refresh the key.
    refresh_at: Option<Instant>,
    /// A batch's loads that are running.
    loads: u32,
}

#[derive(Default)]
pub(crate) struct Line {
    /// Places that are taken.
    pub running: u32,
    pub times: LoadTimes,
    /// The callers who have left the line, with a place or without, and their time in it.
    pub waits: u64,
    pub wait_ms: u64,
    claims: BTreeMap<Party, Claim>,
    order: BTreeSet<(Rank, Serial, Party)>,
    /// The claims in the line whose callers a newcomer would wait behind.
    ahead: usize,
    /// By when they stop being due. It may also name claims that have moved on.
    due: VecDeque<(Instant, Party)>,
    kept_until: Instant,
}

impl Line {
    pub fn queued(&self) -> usize {
        self.order.len()
    }

    pub fn is_idle(&self) -> bool {
        self.running == 0 && self.claims.is_empty()
    }

    pub fn may_start(&self, need: &Need, now: Instant) -> bool {
        match (self.stage(need.party), self.stage(need.key)) {
            (Some(Stage::Admitted { .. }), _) => true,
            (_, Some(Stage::Due { .. })) => self.running < need.places,
            _ => self.has_free(need.places, now) && (need.takes_over || self.order.is_empty()),
        }
    }

    /// Gives a load its place. `woken` gets the waiters who share it.
    pub fn start(&mut self, need: &Need, now: Instant, woken: &mut Vec<WaiterId>) {
        if let Some(Stage::Due { .. }) = self.stage(need.key) {
            self.kept_until = Instant::PAST;
        }
        self.update(need.key, now, |claim| claim.refresh_at = None);
        let admitted = matches!(self.stage(need.party), Some(Stage::Admitted { .. }));
        match need.party {
            Party::Batch(_) => {
                self.open(need, now);
                self.update(need.party, now, |claim| {
                    claim.loads += 1;
                    if !admitted {
                        claim.admit(now, woken);
                    }
                });
            }
            // The place passes from the claim to the load.
            _ if admitted => drop(self.claims.remove(&need.party)),
            _ => self.running += 1,
        }
    }

    /// A load has ended.
    pub fn finish(&mut self, party: Party, took: Span, now: Instant) {
        if let Party::Batch(_) = party {
            return self.update(party, now, |claim| claim.loads -= 1);
        }
        self.running -= 1;
        self.times.add(took);
    }

    /// Whether the line has room for a new caller, and would leave it time for its load.
    pub fn reaches(&mut self, need: &Need, now: Instant) -> bool {
        let turn = match self.claims.get(&need.party) {
            // A batch that is in the line must be there whole.
            Some(_) if matches!(need.party, Party::Batch(_)) => return true,
            Some(claim) => claim.expected_at.max(now),
            None if self.claims.len() >= LONGEST_LINE => return false,
            None => self.next_turn(need, now),
        };
        // Once the line is long enough to keep the origin busy, a load that may end too late is only waste.
        let load = if self.ahead < need.places as usize { self.times.slow() } else { self.times.slowest() };
        turn + load <= need.deadline
    }

    pub fn join(&mut self, need: &Need, record: RecordId, now: Instant) {
        self.open(need, now);
        self.update(need.party, now, |claim| {
            claim.waiters.insert((record, need.arrival));
            claim.arrival = claim.arrival.min(need.arrival);
            claim.deadline = claim.deadline.max(need.deadline);
            claim.stage = match claim.stage {
                Stage::Admitted { .. } | Stage::InLine(Rank::Takeover) => claim.stage,
                _ if need.takes_over => Stage::InLine(Rank::Takeover),
                _ => Stage::InLine(Rank::InTurn),
            };
        });
    }

    pub fn leave(&mut self, party: Party, waiter: WaiterId, since: Instant, now: Instant) {
        self.waits += 1;
        self.wait_ms += since.until(now).millis();
        self.update(party, now, |claim| {
            claim.waiters.remove(&waiter);
            if claim.waiters.is_empty() && claim.refresh_at.is_some() {
                (claim.stage, claim.deadline) = (Stage::InLine(Rank::InTurn), Instant::PAST);
            }
        });
    }

    /// A reader took an old value because it found no place to refresh it.
    pub fn want_refresh(&mut self, need: &Need, now: Instant) {
        match self.claims.get(&need.key) {
            Some(&Claim { stage: Stage::Due { .. }, refresh_at: Some(last), .. }) if now < last + HOT => {
                self.kept_until = now + HOT;
            }
            Some(_) => {}
            None if self.claims.len() >= LONGEST_LINE => return,
            None => self.open(&Need { party: need.key, ..*need }, now),
        }
        self.update(need.key, now, |claim| claim.refresh_at = Some(now));
    }

    /// Whether some of an admitted party's waiters have yet to get their leases.
    pub fn is_admitting(&self, party: Party) -> bool {
        self.claims
            .get(&party)
            .is_some_and(|claim| matches!(claim.stage, Stage::Admitted { .. }) && !claim.waiters.is_empty())
    }

    /// When [`Line::step`] next has work.
    pub fn next_due(&self, now: Instant) -> Option<Instant> {
        let head = self.order.first().map(|(.., party)| &self.claims[party]);
        if head.is_some_and(|claim| claim.waiters.is_empty() || self.has_free(claim.places, now)) {
            return Some(Instant::PAST);
        }
        let kept = head.map(|_| self.kept_until).filter(|&until| until > now);
        kept.into_iter().chain(self.due.front().map(|&(until, _)| until)).min()
    }

    /// Moves one claim on. `woken` gets the waiters who were admitted.
    pub fn step(&mut self, now: Instant, woken: &mut Vec<WaiterId>) {
        if let Some(&(until, party)) = self.due.front().filter(|&&(until, _)| until <= now) {
            self.due.pop_front();
            return self.update(party, now, |claim| {
                claim.refresh_at.take_if(|_| claim.stage == Stage::Due { until });
            });
        }
        let Some(&(rank, _, party)) = self.order.first() else { return };
        let Claim { ref waiters, places, deadline, .. } = self.claims[&party];
        if waiters.is_empty() {
            let until = now + DUE_FOR;
            self.due.push_back((until, party));
            self.update(party, now, |claim| claim.stage = Stage::Due { until });
        } else if self.has_free(places, now) {
            let is_late = !matches!(rank, Rank::Late(_)) && now + self.times.slow() > deadline;
            self.update(party, now, |claim| match is_late {
                true => claim.stage = Stage::InLine(Rank::Late(Reverse(deadline))),
                false => claim.admit(now, woken),
            });
        }
    }

    fn stage(&self, party: Party) -> Option<Stage> {
        self.claims.get(&party).map(|claim| claim.stage)
    }

    fn has_free(&self, places: u32, now: Instant) -> bool {
        self.running + u32::from(self.kept_until > now) < places
    }

    fn next_turn(&mut self, need: &Need, now: Instant) -> Instant {
        now + self.times.time_for(self.ahead + 1, need.places)
    }

    /// Puts a claim at the end of the line, if the party has none. [`Line::update`] must follow.
    fn open(&mut self, need: &Need, now: Instant) {
        if !self.claims.contains_key(&need.party) {
            let claim = Claim {
                stage: Stage::InLine(Rank::InTurn),
                arrival: need.arrival,
                places: need.places,
                deadline: Instant::PAST,
                expected_at: self.next_turn(need, now),
                waiters: BTreeSet::new(),
                refresh_at: None,
                loads: 0,
            };
            self.claims.insert(need.party, claim);
        }
    }

    /// Every change to a claim goes through here, which keeps the order and the counts, and drops a spent claim.
    fn update(&mut self, party: Party, now: Instant, change: impl FnOnce(&mut Claim)) {
        let Some(claim) = self.claims.get_mut(&party) else { return };
        self.ahead -= usize::from(claim.is_ahead());
        match claim.stage {
            Stage::InLine(rank) => drop(self.order.remove(&(rank, claim.arrival, party))),
            Stage::Admitted { .. } => self.running -= 1,
            Stage::Due { .. } => {}
        }
        let was_loading = claim.loads > 0;
        change(claim);
        if claim.waiters.is_empty() && claim.refresh_at.is_none() && claim.loads == 0 {
            if let (Stage::Admitted { since }, true) = (claim.stage, was_loading) {
                self.times.add(since.until(now));
            }
            self.claims.remove(&party);
            return;
        }
        self.ahead += usize::from(claim.is_ahead());
        match claim.stage {
            Stage::InLine(rank) => drop(self.order.insert((rank, claim.arrival, party))),
            Stage::Admitted { .. } => self.running += 1,
            Stage::Due { .. } => {}
        }
    }
}

impl Claim {
    fn is_ahead(&self) -> bool {
        matches!(self.stage, Stage::InLine(Rank::Takeover | Rank::InTurn)) && !self.waiters.is_empty()
    }

    fn admit(&mut self, now: Instant, woken: &mut Vec<WaiterId>) {
        (self.stage, self.refresh_at) = (Stage::Admitted { since: now }, None);
        woken.extend(&self.waiters);
    }
}
