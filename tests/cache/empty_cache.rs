//! After a flush, `LIMIT db 16` keeps the origin busy but never overloaded, and everybody is served.
//!
//! One thread plays every caller, in rounds: those whose time has come send their next command together.
//! The origin's occupancy is sampled between rounds, so a slow machine doesn't count as an idle origin.
//! To the server a stall looks like a slow origin, and it rightly sends callers away for longer. Places
//! that stay free while such hints run don't count either.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use rig::{Conn, Reply, State};

use crate::support::*;

const PLACES: usize = 16;
/// Rounds this far apart make loads late enough to leave places free afterwards.
const STALL: Duration = Duration::from_millis(100);
/// No hint is longer than this or than one load.
const HORIZON: Duration = Duration::from_secs(1);

/// A caller's next step: to ask for its key, or with a token to finish loading it.
struct Caller {
    key: usize,
    due: Instant,
    token: Option<String>,
}

impl Caller {
    fn command(&self) -> String {
        match &self.token {
            Some(token) => format!("CACHE.SETJ key:{} v 1h TOKEN {token}", self.key),
            None => format!("CACHE.GETLOCK key:{} LIMIT db {PLACES} LEASE 10m", self.key),
        }
    }
}

/// The callers, who each go on to another key while any is left, and the origin's view of them.
struct Crowd {
    callers: Vec<Caller>,
    unasked: Range<usize>,
    query: Duration,
    running: usize,
    refusals: usize,
}

impl Crowd {
    fn add_caller(&mut self, due: Instant) {
        self.callers.extend(self.unasked.next().map(|key| Caller { key, due, token: None }));
    }

    /// Takes every step that is due by `now`. Returns whether there was any.
    fn step(&mut self, c: &mut Conn, now: Instant) -> bool {
        let due: Vec<_> = self.callers.extract_if(.., |caller| caller.due <= now).collect();
        let replies = c.pipeline(due.iter().map(Caller::command));
        for (caller, reply) in due.iter().zip(replies) {
            if caller.token.is_some() {
                assert!(reply.int() > 0);
                self.running -= 1;
                self.add_caller(now);
                continue;
            }
            let read = reply.read();
            let pause = if read.state == State::Busy {
                self.refusals += 1;
                Duration::from_millis(read.ms as u64)
            } else {
                self.running += 1;
                self.query
            };
            assert!(self.running <= PLACES, "{} queries at once", self.running);
            self.callers.push(Caller { key: caller.key, due: Instant::now() + pause, token: read.token });
        }
        !due.is_empty()
    }
}

fn reload(keys: usize, callers: usize, query: Duration) {
    let (_server, mut c) = start();
    c.ok(("DEBUG POPULATE", keys));
    c.ok("FLUSHALL");

    let started = Instant::now();
    let mut crowd = Crowd { callers: Vec::new(), unasked: 0..keys, query, running: 0, refusals: 0 };
    (0..callers).for_each(|_| crowd.add_caller(started));
    let (mut occupied, mut offered) = (0, 0);
    let (mut sampled, mut recovered) = (started, started);
    while !crowd.callers.is_empty() {
        let now = Instant::now();
        while crowd.step(&mut c, now) {}
        let gap = sampled.elapsed();
        sampled += gap;
        if gap > STALL {
            // Once for the hints given now, and once for those given while the mean load time comes down.
            recovered = recovered.max(sampled + 2 * gap.max(HORIZON));
        }
        occupied += crowd.running;
        offered += if sampled < recovered { crowd.running } else { PLACES.min(crowd.callers.len()) };
        thread::sleep(query / 20);
    }

    let busy = occupied as f64 / offered as f64;
    let retries = crowd.refusals as f64 / keys as f64;
    println!("{keys} keys in {:.1?}: origin {busy:.2} busy, {retries:.1} retries a key", started.elapsed());
    assert_eq!([c.int("DBSIZE"), c.stat("grants"), c.stat("fills")], [keys as i64; 3]);
    assert!(busy >= 0.8, "the origin was only {busy:.2} busy");
    assert!(retries < 20.0, "a storm of {retries:.1} retries a key");
}

#[test]
fn a_hundred_callers_reload_100_000_keys() {
    reload(100_000, 100, Duration::from_millis(2));
}

/// No caller comes back for a second key, so only the retry hints can keep the places full.
#[test]
fn a_thousand_callers_reload_a_key_each() {
    reload(1000, 1000, Duration::from_millis(50));
}
