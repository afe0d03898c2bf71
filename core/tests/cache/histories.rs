//! Seeded random histories: readers that block or have tickets, slow, failing and dying loaders, and writers that
//! commit to an origin and then invalidate. The oracle checks the promises after every step.

use std::collections::BTreeMap;

use cacheshield_core::cache::Refusal;
use cacheshield_core::entry::Stored;
use cacheshield_core::error::Error;
use cacheshield_core::reply::State;
use cacheshield_core::request::ClientId;
use cacheshield_core::time::{Instant, Span};
use rand::prelude::*;

use crate::host::{Host, Seen, inbox};
use crate::oracle::{Asked, KEYS, Oracle};

const SEEDS: u64 = 600;
const STEPS: usize = 500;

struct History {
    host: Host,
    oracle: Oracle,
    rng: StdRng,
    clients: Vec<ClientId>,
    /// The readers of inboxes.
    processes: Vec<ClientId>,
    /// The `n` of every limit, if callers queue.
    queue_for: Option<usize>,
    /// The last id of a connection or a ticket.
    last_id: u64,
}

#[test]
fn random_histories_keep_every_promise_and_leave_nothing_behind() {
    let mut reached = BTreeMap::<String, u64>::new();
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let (host, rng) = (Host::new(seed), StdRng::seed_from_u64(seed));
        let (clients, processes) = ((1..=24).collect(), vec![25, 26]);
        let queue_for = [None, Some(1), Some(2)][seed as usize % 3];
        let mut history =
            History { host, oracle: Oracle::default(), rng, clients, processes, queue_for, last_id: 26 };
        history.processes.iter().for_each(|&reader| history.host.listen(reader).unwrap());
        (0..STEPS).for_each(|_| history.step());
        history.processes.clone().into_iter().for_each(|reader| history.close_inbox(reader));
        history.pass(200_000);
        assert!(history.oracle.blocked.is_empty() && history.host.cache.is_idle(), "the book is not empty");
        assert!(KEYS.iter().all(|key| history.host.stored(key) == Stored::Nothing), "a key is left");
        for (event, count) in history.oracle.reached {
            *reached.entry(event).or_default() += count;
        }
    }
    let states = ["Hit", "Stale", "Null", "Miss", "Wait", "Busy", "Failed"];
    let events = ["promoted", "handed over", "late fill", "refused fill", "self wait", "out of memory"];
    let waits = ["admitted", "ticket answered", "withdrawn", "lost inbox", "load in a pass", "shared place"];
    for event in states.into_iter().chain(events).chain(waits).chain(["repeated key"]) {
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
            0..38 => self.read(key),
            38..40 => self.withdraw(),
            40..45 => self.read_batch(),
            45..70 => self.work_on_a_load(),
            70..74 => self.oracle.keys[key].version += 1,
            74..82 => self.invalidate(key),
            82..84 => self.disconnect(),
            84 => self.host.refusal = self.rng.random_bool(0.2).then_some(Refusal::Memory),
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
        self.read_as(client, asked, &options);
    }

    /// A batch is its keys' reads, one after another.
    fn read_batch(&mut self) {
        let Some(client) = self.free_client() else { return };
        let (mut asked, mut options) = self.draw_read(0, 500);
        if asked.inbox.is_none() {
            (asked.wait_ends, options) = (self.host.now, options.replace("WAIT 500ms", ""));
        }
        if asked.limit.is_some() && self.rng.random() {
            let id = self.rng.random_range(0..3);
            (asked.one_load, options) = (Some(id), format!("{options} ONELOAD {id}"));
        }
        let mut granted = Vec::new();
        for _ in 0..self.pick(&[2, 3, 5]) {
            let key = self.rng.random_range(0..KEYS.len());
            let asked = Asked { key, floor: self.oracle.keys[key].floor, ..asked };
            let token = self.read_as(client, asked, &options).and_then(|seen| seen.token);
            if granted.contains(&key) && self.oracle.keys[key].pass_until <= self.host.now {
                assert_eq!(token, None, "a repeated key was granted twice");
                self.oracle.reach("repeated key");
            }
            granted.extend(token.map(|_| key));
        }
    }

    fn free_client(&mut self) -> Option<ClientId> {
        self.clients.choose(&mut self.rng).copied().filter(|client| !self.oracle.blocked.contains_key(client))
    }

    /// A read, and its options but for its ticket.
    fn draw_read(&mut self, key: usize, wait: u64) -> (Asked, String) {
        let inbox = self.processes.choose(&mut self.rng).copied().filter(|_| self.rng.random_bool(0.4));
        // An inbox can't be read often enough to keep the shortest lease alive.
        let lease = self.pick(&[if inbox.is_some() { 30 } else { 1 }, 30, 200, 200]);
        let limit = match self.queue_for {
            Some(n) => self.pick(&[None, Some(n), Some(n), Some(n)]),
            None => self.pick(&[None, None, Some(1), Some(2)]),
        };
        let queue = self.queue_for.and(limit).is_some() && self.rng.random_bool(0.8);
        let (deadline, autorelease) =
            (self.pick(&[None, None, Some(40), Some(700)]), self.rng.random_bool(0.3));
        let options: [&str; 7] = [
            &format!("LEASE {lease}ms WAIT {wait}ms"),
            &limit.map_or(String::new(), |n| format!("LIMIT db {n}")),
            if queue { "QUEUE" } else { "" },
            &deadline.map_or(String::new(), |ms| format!("DEADLINE {ms}ms")),
            if autorelease { "AUTORELEASE" } else { "" },
            self.pick(&["", "", "FRESH"]),
            self.pick(&["", "", "", "", "REFRESH", "BETA 5"]),
        ];
        let after = |ms| self.host.now + Span::from_millis(ms);
        let asked = Asked {
            key,
            lease: Span::from_millis(lease),
            limit,
            autorelease,
            queue,
            one_load: None,
            inbox,
            wait_ends: after(wait.min(deadline.unwrap_or(wait))),
            deadline: deadline.map(after),
            step: self.oracle.step,
            floor: self.oracle.keys[key].floor,
        };
        (asked, options.join(" "))
    }

    /// The reply, unless the read waits or failed. The oracle knows a ticket as a client of its own.
    fn read_as(&mut self, client: ClientId, asked: Asked, options: &str) -> Option<Seen> {
        let (caller, options) = match asked.inbox {
            Some(reader) => (self.new_id(), format!("{options} INBOX {} {}", inbox(reader), self.last_id)),
            None => (client, options.to_owned()),
        };
        let (now, writes) = (self.host.now, self.host.writes);
        let (waits, is_loader) =
            (asked.wait_ends > now, self.oracle.running(now).any(|grant| grant.client == caller));

        let outcome = self.host.try_read(client, KEYS[asked.key], &options);
        let served_waiters = !self.host.answers.is_empty();
        if outcome.is_none() {
            assert!(waits && !is_loader, "blocked without cause");
            self.oracle.blocked.insert(caller, asked.clone());
        }
        self.collect_answers();
        match &outcome {
            None => {}
            Some(Ok(seen)) => {
                assert!(seen.token.is_some() || served_waiters || self.host.writes == writes, "a read wrote");
                assert!(seen.token.is_none() || self.host.refusal.is_none());
                if seen.state == State::Wait && waits && asked.inbox.and(self.host.refusal).is_none() {
                    assert!(is_loader, "not blocked");
                    self.oracle.reach("self wait");
                }
                self.oracle.check(caller, &asked, seen, now);
            }
            Some(Err(error)) => self.check_error(error),
        }
        outcome?.ok()
    }

    fn withdraw(&mut self) {
        let now = self.host.now;
        let waiting = self.oracle.blocked.iter().map(|(&ticket, asked)| (ticket, asked.inbox));
        let tickets = waiting.chain(self.oracle.running(now).map(|grant| (grant.client, grant.asked.inbox)));
        let Some((ticket, Some(reader))) = tickets.choose(&mut self.rng) else { return };
        assert_eq!(self.host.withdraw(reader, ticket), 1);
        self.oracle.blocked.remove(&ticket);
        self.oracle
            .grants
            .iter_mut()
            .filter(|grant| grant.client == ticket)
            .for_each(|grant| grant.used = true);
        self.oracle.reach("withdrawn");
    }

    /// Its leases end, but their tokens can still fill.
    fn close_inbox(&mut self, reader: ClientId) {
        self.host.cache.disconnected(reader, self.host.now);
        self.oracle.blocked.retain(|_, asked| asked.inbox != Some(reader));
        for grant in self.oracle.grants.iter_mut().filter(|grant| grant.asked.inbox == Some(reader)) {
            grant.ends = grant.ends.min(self.host.now);
        }
        self.oracle.reach("lost inbox");
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn work_on_a_load(&mut self) {
        let count = self.oracle.grants.len();
        let Some(index) = count.checked_sub(self.pick(&[1, 1, 1, 2, 2, 3, 4, 9])) else { return };
        let grant = &mut self.oracle.grants[index];
        let (key, text, now) = (grant.asked.key, grant.text.clone(), self.host.now);
        let version = *grant.loaded.get_or_insert(self.oracle.keys[key].version);
        let (is_lease, can_fill) = (grant.is_held(now), grant.must_land(now));
        match self.rng.random_range(0..10) {
            0..5 => self.fill(index, version),
            5 => {
                assert_eq!(self.host.extend(KEYS[key], &text, 150), is_lease);
                if is_lease {
                    grant.ends = now + Span::from_millis(150);
                }
            }
            6..9 => {
                // A token that may or may not fill may or may not start a backoff or a pass, so it doesn't try.
                let is_sure = can_fill || grant.voided.is_some();
                grant.used = true;
                let why = if is_sure {
                    self.pick(&["", "", "BACKOFF 40ms", "BACKOFF 40ms", "PASS 90ms"])
                } else {
                    ""
                };
                assert_eq!(self.host.release(KEYS[key], &text, why), is_lease);
                let model = &mut self.oracle.keys[key];
                if can_fill && why.starts_with("PASS") {
                    (model.pass_until, model.backoff_until) = (now + Span::from_millis(90), Instant::PAST);
                    model.stored.1 = Instant::PAST;
                } else if can_fill && !why.is_empty() && model.pass_until <= now {
                    model.backoff_until = now + Span::from_millis(40);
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
            1..4 => self.host.del(name),
            4 => {
                let expires = now + Span::from_millis(50);
                self.host.set(name, &model.version.to_string(), expires);
                model.stored = (model.version, expires + Span::MILLISECOND);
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
        let next = self.new_id();
        if self.rng.random_bool(0.2) {
            let reader = std::mem::replace(self.processes.choose_mut(&mut self.rng).unwrap(), next);
            self.close_inbox(reader);
            return self.host.listen(next).unwrap();
        }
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
            assert!(seen.state != State::Wait || self.host.now >= asked.wait_ends, "a wait ended early");
            if seen.state == State::Miss {
                let passed_over = |other: &Asked| {
                    other.key == asked.key
                        && other.step < asked.step
                        && other.limit.is_none()
                        && other.deadline.is_none()
                        && other.wait_ends > self.host.now
                };
                let in_pass = self.oracle.keys[asked.key].pass_until > self.host.now;
                assert!(in_pass || !self.oracle.blocked.values().any(passed_over), "not the longest waiter");
                self.oracle.reach(if asked.queue { "admitted" } else { "promoted" });
            }
            self.oracle.reach(if asked.inbox.is_some() { "ticket answered" } else { "client answered" });
            self.oracle.check(client, &asked, &seen, self.host.now);
        }
    }

    fn check_error(&mut self, error: &Error) {
        assert_eq!((error, self.host.refusal), (&Error::OutOfMemory, Some(Refusal::Memory)));
        self.oracle.reach("out of memory");
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }
}
