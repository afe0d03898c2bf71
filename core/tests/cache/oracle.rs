//! The promises, restated from what clients can see. It shares no logic with the core: it lists every
//! token ever granted, which the core may not.

use std::collections::{BTreeMap, BTreeSet};

use cacheshield_core::reply::State;
use cacheshield_core::request::ClientId;
use cacheshield_core::time::{Instant, Span};

use crate::host::Seen;

pub const KEYS: [&str; 3] = ["a", "b", "c"];
const LATE_FILL: Span = Span::from_secs(60);

/// A read, as it was asked.
#[derive(Clone, Debug)]
pub struct Asked {
    pub key: usize,
    pub lease: Span,
    pub limit: Option<usize>,
    pub autorelease: bool,
    pub queue: bool,
    pub one_load: Option<u8>,
    /// The reader of its inbox.
    pub inbox: Option<ClientId>,
    pub wait_ends: Instant,
    pub deadline: Option<Instant>,
    pub step: u64,
    /// The newest version whose invalidation had finished by then.
    pub floor: u64,
}

#[derive(Debug)]
pub struct Grant {
    pub text: String,
    pub client: ClientId,
    pub asked: Asked,
    pub ends: Instant,
    /// The step at which it was voided.
    pub voided: Option<u64>,
    /// It filled or was released.
    pub used: bool,
    /// The origin's version, once its loader has read that.
    pub loaded: Option<u64>,
    in_pass: bool,
    hold_until: Option<Instant>,
}

#[derive(Default)]
pub struct KeyModel {
    pub version: u64,
    pub floor: u64,
    pub backoff_until: Instant,
    pub pass_until: Instant,
    pub hold_until: Instant,
    /// The version behind the value or negative entry that was last stored, and when it must be gone.
    pub stored: (u64, Instant),
}

#[derive(Default)]
pub struct Oracle {
    pub step: u64,
    pub keys: [KeyModel; KEYS.len()],
    pub grants: Vec<Grant>,
    pub blocked: BTreeMap<ClientId, Asked>,
    /// Until then, a refresh may stand in the line.
    pub refresh_until: Instant,
    /// How often each kind of event came about, to show that the histories reach it.
    pub reached: BTreeMap<String, u64>,
}

impl Grant {
    pub fn is_running(&self, now: Instant) -> bool {
        !self.used && now < self.ends
    }

    pub fn is_held(&self, now: Instant) -> bool {
        self.is_running(now) && self.voided.is_none()
    }

    fn is_lease(&self, now: Instant) -> bool {
        self.is_held(now) && !self.in_pass
    }

    pub fn must_land(&self, now: Instant) -> bool {
        !self.used && self.voided.is_none() && now <= self.ends + LATE_FILL
    }
}

impl Oracle {
    pub fn reach(&mut self, event: impl ToString) {
        *self.reached.entry(event.to_string()).or_default() += 1;
    }

    pub fn void(&mut self, key: usize) {
        (self.keys[key].backoff_until, self.keys[key].pass_until) = (Instant::PAST, Instant::PAST);
        for grant in self.grants.iter_mut().filter(|grant| grant.asked.key == key) {
            grant.voided.get_or_insert(self.step);
        }
    }

    /// Follows every move of the clock.
    pub fn end_holds(&mut self, now: Instant) {
        self.step += 1;
        for grant in self.grants.iter_mut().filter(|grant| grant.hold_until.is_some_and(|end| end <= now)) {
            grant.voided.get_or_insert(self.step);
        }
    }

    pub fn running(&self, now: Instant) -> impl Iterator<Item = &Grant> {
        self.grants.iter().filter(move |grant| grant.is_running(now))
    }

    /// The queries that the origin is running under the limit.
    fn places(&self, now: Instant) -> usize {
        let limited = || self.running(now).filter(|grant| grant.asked.limit.is_some());
        let batches: BTreeSet<_> = limited().filter_map(|grant| grant.asked.one_load).collect();
        limited().filter(|grant| grant.asked.one_load.is_none()).count() + batches.len()
    }

    /// Checks a reply to a caller or a waiter, and notes its token.
    pub fn check(&mut self, client: ClientId, asked: &Asked, seen: &Seen, now: Instant) {
        self.reach(format!("{:?}", seen.state));
        let key = &self.keys[asked.key];
        let on_key = || self.running(now).filter(|grant| grant.asked.key == asked.key);
        let has_place =
            asked.one_load.is_some() && self.running(now).any(|grant| grant.asked.one_load == asked.one_load);
        let limit_is_full = !has_place && asked.limit.is_some_and(|n| self.places(now) >= n);
        let has_line = now < self.refresh_until || self.blocked.values().any(|other| other.queue);
        let in_pass = key.pass_until > now;
        let handed_over = seen.ms == 0;
        match seen.state {
            State::Hit => {
                let version: u64 = seen.value.as_ref().unwrap().parse().unwrap();
                assert!(version >= asked.floor, "a fresh read of version {version} after {asked:?}");
            }
            State::Null => assert!(handed_over || key.stored.0 >= asked.floor, "an old negative entry"),
            State::Miss => assert!(seen.token.is_some(), "a miss with no token"),
            State::Busy => {
                let waited = asked.queue && now >= asked.wait_ends;
                assert!(limit_is_full || has_line || waited, "busy without cause");
                assert!(asked.queue || on_key().count() == 0, "busy behind a load of its key");
            }
            State::Pending | State::NoInbox => panic!("{seen:?} is no answer"),
            State::Failed => {
                assert_eq!(seen.ms, now.until(key.backoff_until).to_reply(), "failed without cause")
            }
            State::Stale | State::Wait => assert_ne!(seen.ms, 0),
        }
        if matches!(seen.state, State::Hit | State::Stale | State::Null) && !handed_over {
            assert!(now <= key.stored.1, "served past its end");
        }
        let Some(text) = seen.token.clone() else {
            if asked.queue && matches!(seen.state, State::Hit | State::Stale | State::Null) {
                // It stands in the line as long as the loads ahead of it take.
                self.refresh_until = now + Span::from_secs(10);
            }
            return;
        };
        assert!(in_pass || !on_key().any(|grant| grant.is_lease(now)), "a second lease");
        assert!(now >= key.backoff_until, "a lease in a backoff");
        assert!(!limit_is_full, "a load past the limit");
        let hold_until = Some(key.hold_until).filter(|&end| end > now);
        let kept_until = asked.inbox.and(asked.deadline).unwrap_or_default();
        let (asked, ends) = (asked.clone(), kept_until.max(now + asked.lease));
        for (happened, event) in [(in_pass, "load in a pass"), (has_place, "shared place")] {
            self.reach(if happened { event } else { "load" });
        }
        self.grants.push(Grant {
            text,
            client,
            asked,
            ends,
            voided: None,
            used: false,
            loaded: None,
            in_pass,
            hold_until,
        });
    }

    /// Holds whenever the timer has nothing left to do.
    pub fn check_nobody_is_stranded(&self, now: Instant) {
        for (&client, asked) in &self.blocked {
            assert!(now < asked.wait_ends, "a wait outlasted its time");
            assert!(!self.running(now).any(|grant| grant.client == client), "a loader is blocked");
            let in_pass = self.keys[asked.key].pass_until > now;
            let ahead = |grant: &Grant| {
                grant.asked.key == asked.key
                    && ((grant.is_lease(now) && !in_pass) || (asked.limit.is_some() && !asked.queue))
            };
            let kept = usize::from(now < self.refresh_until);
            let is_full = asked.queue && asked.limit.is_some_and(|n| self.places(now) + kept >= n);
            assert!(is_full || self.running(now).any(ahead), "nobody loads for {asked:?}");
        }
    }
}
