//! Writers commit and then invalidate while readers run slow loads. No fresh read may be older than an
//! invalidation that finished before the read began. Plain cache-aside shows that the check can fail.
//!
//! The seed fixes each thread's choices; the scheduler still picks how they interleave.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rig::{Conn, Server, State};

use crate::support::*;

const KEYS: usize = 4;
const READERS: u64 = 12;
const WRITERS: u64 = 2;
const WRITES: usize = 150;

#[derive(Default)]
struct Row {
    committed: AtomicU64,
    /// The newest version whose invalidation has been answered.
    invalidated: AtomicU64,
}

impl Row {
    /// Reads the row at once, and takes a while to come back with it.
    fn load(&self, rng: &mut StdRng) -> u64 {
        let version = self.committed.load(SeqCst);
        thread::sleep(Duration::from_micros(rng.random_range(0..12_000)));
        version
    }
}

/// Reads one key through the cache, and returns the version if it was served as fresh.
type Reader = fn(&mut Conn, usize, &Row, &mut StdRng) -> Option<u64>;

fn cache_aside(c: &mut Conn, key: usize, row: &Row, rng: &mut StdRng) -> Option<u64> {
    let cached: Option<u64> = c.get(("GET", key));
    if cached.is_none() {
        c.ok(("SET", key, row.load(rng)));
    }
    cached
}

fn with_leases(c: &mut Conn, key: usize, row: &Row, rng: &mut StdRng) -> Option<u64> {
    let options = ["", "WAIT 5s", "WAIT 5s FRESH", "WAIT 5s LEASE 3ms", "WAIT 5s LIMIT db 3", "REFRESH"];
    let read = c.read(format!("CACHE.XFETCH {key} {}", options.choose(rng)?));
    if let Some(token) = &read.token {
        c.int(("CACHE.SETJ", key, row.load(rng), "1h", "STALE", "1h", "TOKEN", token));
    }
    (read.state == State::Hit).then(|| read.text().parse().expect("a version"))
}

/// Runs one history, and returns how many fresh reads there were and how many of those were outdated.
fn run(server: &Server, seed: u64, reader: Reader, invalidations: &[&str]) -> (u64, u64) {
    server.connect().ok("FLUSHALL");
    let rows: [Row; KEYS] = Default::default();
    let (fresh, outdated, done) = (AtomicU64::new(0), AtomicU64::new(0), AtomicBool::new(false));
    let actor = |id| (server.connect(), StdRng::seed_from_u64(seed * 100 + id));

    let read = |id| {
        let (mut c, mut rng) = actor(id);
        while !done.load(SeqCst) {
            let key = rng.random_range(0..KEYS);
            let oldest_allowed = rows[key].invalidated.load(SeqCst);
            if let Some(version) = reader(&mut c, key, &rows[key], &mut rng) {
                fresh.fetch_add(1, SeqCst);
                outdated.fetch_add(u64::from(version < oldest_allowed), SeqCst);
            }
            thread::sleep(Duration::from_micros(500));
        }
    };
    let write = |id| {
        let (mut c, mut rng) = actor(id);
        for _ in 0..WRITES {
            let key = rng.random_range(0..KEYS);
            let version = rows[key].committed.fetch_add(1, SeqCst) + 1;
            c.int(
                invalidations.choose(&mut rng).expect("a way to invalidate").replace('$', &key.to_string()),
            );
            rows[key].invalidated.fetch_max(version, SeqCst);
            thread::sleep(Duration::from_micros(rng.random_range(0..10_000)));
        }
    };
    thread::scope(|scope| {
        for id in 0..READERS {
            scope.spawn(move || read(id));
        }
        let writers: Vec<_> = (0..WRITERS).map(|id| scope.spawn(move || write(READERS + id))).collect();
        let results: Vec<_> = writers.into_iter().map(|writer| writer.join()).collect();
        done.store(true, SeqCst);
        assert!(results.iter().all(Result::is_ok));
    });
    (fresh.into_inner(), outdated.into_inner())
}

#[test]
fn with_leases_no_fresh_read_is_outdated() {
    let (server, mut c) = start();
    for seed in 0..4 {
        let (fresh, outdated) =
            run(&server, seed, with_leases, &["DEL $", "CACHE.INVALIDATE $", "CACHE.INVALIDATE $ STALE 1h"]);
        println!("seed {seed}: {outdated} of {fresh} fresh reads were outdated");
        assert!(fresh > 0 && outdated == 0, "seed {seed}: {outdated} of {fresh}");
    }
    assert!(c.stat("fills_refused") > 0, "no load raced with a write");
}

#[test]
fn with_plain_get_set_and_del_some_are() {
    let (server, _) = start();
    let (fresh, outdated) = run(&server, 0, cache_aside, &["DEL $"]);
    println!("{outdated} of {fresh} fresh reads were outdated");
    assert!(outdated > 0);
}
