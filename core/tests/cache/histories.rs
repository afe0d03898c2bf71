//! Seeded random histories: readers of keys and of batches, slow, failing and dying loaders, and writers that
//! commit to an origin and then invalidate. The oracle checks the promises after every step.

use std::collections::BTreeMap;

use cacheshield_core::cache::Memory;
use cacheshield_core::entry::Stored;
use cacheshield_core::error::Error;
use cacheshield_core::reply::State;
use cacheshield_core::request::ClientId;
use cacheshield_core::time::{Instant, Span};
use rand::prelude::*;

use crate::host::{Host, Seen};
use crate::oracle::{Asked, KEYS, Oracle};

const SEEDS: u64 = 400;
const STEPS: usize = 500;

struct History {
    host: Host,
    oracle: Oracle,
    rng: StdRng,
    clients: Vec<ClientId>,
}

#[test]
fn random_histories_keep_every_promise_and_leave_nothing_behind() {
    let mut reached = BTreeMap::<String, u64>::new();
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let (host, rng) = (Host::new(seed), StdRng::seed_from_u64(seed));
        let mut history = History { host, oracle: Oracle::default(), rng, clients: (1..=24).collect() };
        (0..STEPS).for_each(|_| history.step());
        history.pass(200_000);
        assert!(history.oracle.blocked.is_empty() && history.host.cache.is_idle(), "the book is not empty");
        assert!(KEYS.iter().all(|key| history.host.stored(key) == Stored::Nothing), "a key is left");
        for (event, count) in history.oracle.reached {
            *reached.entry(event).or_default() += count;
        }
    }
    let states = State::ALL.map(|state| format!("{state:?}"));
    let events = ["promoted", "handed over", "late fill", "refused fill", "self wait", "out of memory"];
    let batches = ["refused batch", "batch on a full server", "batch with two grants", "repeated key"];
    for event in states.iter().map(String::as_str).chain(events).chain(batches) {
        assert!(
            reached.get(event).is_some_and(|&count| count >= 50),
            "{event} is hardly reached: {reached:?}"
        );
    }
}

impl History {
    fn step(&mut self) {
        self.oracle.step += 1;
        let key = self.rng.random_range(0..KEYS.len());
        match self.rng.random_range(0..100) {
            0..40 => self.read(key),
            40..45 => self.read_batch(),
            45..70 => self.work_on_a_load(),
            70..74 => self.oracle.keys[key].version += 1,
            74..82 => self.invalidate(key),
            82..84 => self.disconnect(),
            84 => self.host.memory = if self.rng.random_bool(0.2) { Memory::Full } else { Memory::Room },
            _ => {
                let ms = self.pick(&[1, 1, 5, 5, 5, 20, 20, 20, 60, 60, 300, 30_000]);
                self.pass(ms);
            }
        }
        self.collect_answers();
        // A busy server runs several commands before its timer.
        if self.rng.random_bool(0.7) {
            self.pass(0);
        }
    }

    fn pass(&mut self, ms: u64) {
        let end = self.host.now + Span::from_millis(ms);
        self.host.tick();
        loop {
            self.collect_answers();
            self.oracle.check_nobody_is_stranded(self.host.now);
            if self.host.now == end {
                break;
            }
            self.host.step_towards(end);
            self.oracle.end_holds(self.host.now);
        }
    }

    fn read(&mut self, key: usize) {
        let Some(client) = self.free_client() else { return };
        let wait = self.pick(&[0, 25, 500, 500]);
        let (asked, options) = self.draw_read(key, wait);
        self.read_as(client, asked, &format!("{options} WAIT {wait}ms"));
    }

    fn read_batch(&mut self) {
        let Some(client) = self.free_client() else { return };
        let keys: Vec<_> = (0..self.pick(&[2, 3, 5])).map(|_| self.rng.random_range(0..KEYS.len())).collect();
        let (asked, options) = self.draw_read(keys[0], 0);
        let checked = self.host.check_batch(&keys.iter().map(|&key| KEYS[key]).collect::<Vec<_>>(), &options);
        self.collect_answers();
        if let Err(error) = checked {
            self.check_error(&error);
            return self.oracle.reach("refused batch");
        }
        let mut granted = Vec::new();
        for key in keys {
            let asked = Asked { key, floor: self.oracle.keys[key].floor, ..asked };
            let seen = self.read_as(client, asked, &options).expect("a batch failed half way");
            if granted.contains(&key) {
                assert_eq!(seen.token, None, "a repeated key was granted twice");
                self.oracle.reach("repeated key");
            }
            granted.extend(seen.token.map(|_| key));
        }
        match self.host.memory {
            Memory::Full => self.oracle.reach("batch on a full server"),
            Memory::Room if granted.len() > 1 => self.oracle.reach("batch with two grants"),
            Memory::Room => {}
        }
    }

    fn free_client(&mut self) -> Option<ClientId> {
        self.clients.choose(&mut self.rng).copied().filter(|client| !self.oracle.blocked.contains_key(client))
    }

    /// A read, and its options but for `WAIT`.
    fn draw_read(&mut self, key: usize, wait: u64) -> (Asked, String) {
        let lease = self.pick(&[1, 30, 200, 200]);
        let (limit, autorelease) = (self.pick(&[None, None, Some(1), Some(2)]), self.rng.random_bool(0.3));
        let options: [&str; 5] = [
            &format!("LEASE {lease}ms"),
            &limit.map_or(String::new(), |n| format!("LIMIT db {n}")),
            if autorelease { "AUTORELEASE" } else { "" },
            self.pick(&["", "", "FRESH"]),
            self.pick(&["", "", "", "", "REFRESH", "BETA 5"]),
        ];
        let (lease, deadline) = (Span::from_millis(lease), self.host.now + Span::from_millis(wait));
        let (step, floor) = (self.oracle.step, self.oracle.keys[key].floor);
        (Asked { key, lease, limit, autorelease, deadline, step, floor }, options.join(" "))
    }

    /// The reply, unless the read was blocked or failed.
    fn read_as(&mut self, client: ClientId, asked: Asked, options: &str) -> Option<Seen> {
        let (now, writes) = (self.host.now, self.host.writes);
        let (waits, is_loader) =
            (asked.deadline > now, self.oracle.running(now).any(|grant| grant.client == client));

        let outcome = self.host.try_read(client, KEYS[asked.key], options);
        let served_waiters = !self.host.answers.is_empty();
        self.collect_answers();
        match &outcome {
            None => {
                assert!(waits && !is_loader, "blocked without cause");
                self.oracle.blocked.insert(client, asked);
            }
            Some(Ok(seen)) => {
                assert!(seen.token.is_some() || served_waiters || self.host.writes == writes, "a read wrote");
                assert!(seen.token.is_none() || self.host.memory == Memory::Room);
                if seen.state == State::Wait && waits {
                    assert!(is_loader, "not blocked");
                    self.oracle.reach("self wait");
                }
                self.oracle.check(client, &asked, seen, now);
            }
            Some(Err(error)) => self.check_error(error),
        }
        outcome?.ok()
    }

    fn work_on_a_load(&mut self) {
        let count = self.oracle.grants.len();
        let Some(index) = count.checked_sub(self.pick(&[1, 1, 1, 2, 2, 3, 4, 9])) else { return };
        let grant = &mut self.oracle.grants[index];
        let (key, text, now) = (grant.asked.key, grant.text.clone(), self.host.now);
        let version = *grant.loaded.get_or_insert(self.oracle.keys[key].version);
        let (is_lease, can_fill) = (grant.is_lease(now), grant.must_land(now));
        match self.rng.random_range(0..10) {
            0..5 => self.fill(index, version),
            5 => {
                assert_eq!(self.host.extend(KEYS[key], &text, 150), is_lease);
                if is_lease {
                    grant.ends = now + Span::from_millis(150);
                }
            }
            6 | 7 => {
                // A token that may or may not fill may or may not start a backoff, so it doesn't try.
                let backoff = Some(40).filter(|_| (can_fill || grant.voided.is_some()) && self.rng.random());
                assert_eq!(self.host.release(KEYS[key], &text, backoff), is_lease);
                grant.used = true;
                if let Some(ms) = backoff.filter(|_| can_fill) {
                    self.oracle.keys[key].backoff_until = now + Span::from_millis(ms);
                    self.collect_answers();
                    assert!(
                        self.oracle.blocked.values().all(|asked| asked.key != key),
                        "a waiter outlived a failure"
                    );
                }
            }
            _ => {}
        }
    }

    fn fill(&mut self, index: usize, version: u64) {
        let (ttl, stale) = (self.pick(&[1, 20, 100, 1000]), self.pick(&[0, 0, 100]));
        let (now, grant) = (self.host.now, &mut self.oracle.grants[index]);
        let (key, must_land, voided, used) =
            (grant.asked.key, grant.must_land(now), grant.voided, grant.used);
        let options = format!("{ttl}ms TOKEN {}", grant.text);
        let freshness = match self.rng.random_bool(0.2) {
            true => self.host.setnull(KEYS[key], &options),
            false => self.host.setj(KEYS[key], &version.to_string(), &format!("{options} STALE {stale}ms")),
        };
        let late = now >= grant.ends;
        grant.used = true;
        assert!(freshness > 0 || !must_land, "a slow load was refused");
        assert!(freshness == 0 || voided.is_none(), "a void token filled");

        let on_key = self.oracle.blocked.iter().filter(|(_, asked)| asked.key == key);
        let owed: Vec<_> =
            on_key.filter(|(_, asked)| asked.step < voided.unwrap_or(u64::MAX)).map(|(&id, _)| id).collect();
        let given = self.host.answers.iter().filter(|(_, seen)| {
            seen.as_ref()
                .is_ok_and(|seen| matches!(seen.state, State::Hit | State::Null) && seen.ms == freshness)
        });
        let mut given: Vec<_> = given.map(|&(client, _)| client).collect();
        given.sort_unstable();
        assert!(
            given.iter().all(|client| owed.contains(client)),
            "a fill reached a waiter that came too late"
        );
        // A void token from a load that has ended may have been forgotten, with the key's record.
        assert!(given == owed || (freshness == 0 && (used || late)), "a fill passed a waiter by");

        if freshness > 0 {
            let model = &mut self.oracle.keys[key];
            let hold = if model.hold_until > now { model.hold_until } else { Instant::NEVER };
            model.stored = (version, (now + Span::from_millis(freshness as u64 + stale)).min(hold));
            self.oracle.void(key);
        }
        self.oracle.reach(match (freshness, late) {
            (0, _) if !given.is_empty() => "handed over",
            (0, _) => "refused fill",
            (_, true) => "late fill",
            _ => "fill",
        });
    }

    fn invalidate(&mut self, key: usize) {
        let (name, now, kind) = (KEYS[key], self.host.now, self.rng.random_range(0..12));
        let model = &mut self.oracle.keys[key];
        model.floor = model.version;
        match kind {
            0 => {
                self.host.flush();
                for other in 0..KEYS.len() {
                    self.oracle.keys[other].hold_until = Instant::PAST;
                    self.oracle.void(other);
                }
            }
            1..4 => {
                self.host.del(name);
                model.hold_until = Instant::PAST;
            }
            4 => {
                let expires = now + Span::from_millis(50);
                self.host.set(name, &model.version.to_string(), expires);
                (model.hold_until, model.stored) =
                    (Instant::PAST, (model.version, expires + Span::MILLISECOND));
            }
            5..8 => drop(self.host.invalidate(name, "")),
            8..10 => {
                self.host.invalidate(name, "STALE 80ms");
                model.stored.1 = model.stored.1.min(now + Span::from_millis(80));
            }
            _ => {
                self.host.invalidate(name, "HOLD 70ms");
                model.hold_until = now + Span::from_millis(70);
            }
        }
        self.oracle.void(key);
    }

    fn disconnect(&mut self) {
        let next = self.clients.iter().max().unwrap() + 1;
        let client = std::mem::replace(self.clients.choose_mut(&mut self.rng).unwrap(), next);
        self.host.cache.disconnected(client, self.host.now);
        self.oracle.blocked.remove(&client);
        for grant in
            self.oracle.grants.iter_mut().filter(|grant| grant.client == client && grant.asked.autorelease)
        {
            grant.used |= self.host.now < grant.ends;
        }
    }

    fn collect_answers(&mut self) {
        for (client, answer) in std::mem::take(&mut self.host.answers) {
            let asked = self.oracle.blocked.remove(&client).expect("only a blocked client is answered");
            let seen = match answer {
                Ok(seen) => seen,
                Err(error) => {
                    self.check_error(&error);
                    continue;
                }
            };
            assert!(seen.state != State::Wait || self.host.now >= asked.deadline, "a wait ended early");
            if seen.state == State::Miss {
                let passed_over = |other: &Asked| {
                    other.key == asked.key
                        && other.step < asked.step
                        && other.limit.is_none()
                        && other.deadline > self.host.now
                };
                assert!(!self.oracle.blocked.values().any(passed_over), "not the longest waiter");
                self.oracle.reach("promoted");
            }
            self.oracle.check(client, &asked, &seen, self.host.now);
        }
    }

    fn check_error(&mut self, error: &Error) {
        assert_eq!((error, self.host.memory), (&Error::OutOfMemory, Memory::Full));
        self.oracle.reach("out of memory");
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }
}
