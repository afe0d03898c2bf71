//! Refreshing a value before it expires: by chance with `BETA`, or on demand with `REFRESH`.

use std::time::Instant;

use rig::{Conn, Reply, State};

use crate::support::*;

/// The reads in one sample.
const KEYS: usize = 1500;

/// Early refreshes seen, against the number that `exp(-r / (Δ·β))` predicts for the same reads.
#[derive(Debug, Default)]
struct Tally {
    reads: usize,
    seen: f64,
    predicted: f64,
    variance: f64,
}

impl Tally {
    /// Reads the keys from `{prefix}0` on. The reply tells `r`, so a late read is as good as any.
    fn sample(&mut self, c: &mut Conn, prefix: &str, delta: f64, beta: f64) {
        let replies = c.pipeline((0..KEYS).map(|n| format!("CACHE.XFETCH {prefix}{n} BETA {beta}")));
        for read in replies.iter().map(Reply::read).filter(|read| read.state == State::Hit) {
            let chance = (-read.ms as f64 / (delta * beta)).exp();
            self.reads += 1;
            self.seen += f64::from(read.token.is_some());
            self.predicted += chance;
            self.variance += chance * (1.0 - chance);
        }
    }

    #[track_caller]
    fn check(&self) {
        assert!((self.seen - self.predicted).abs() <= 6.0 * self.variance.sqrt() + 1.0, "{self:?}");
    }
}

#[test]
fn a_plain_string_is_refreshed_at_the_formulas_rate() {
    let (_server, mut c) = start();
    for (multiple, rate) in [(1.0, 0.368), (2.0, 0.135), (3.0, 0.050)] {
        let mut tally = Tally::default();
        for _ in 0..5 {
            c.pipeline((0..KEYS).map(|n| format!("SETEX k{n} 36000 v")));
            tally.sample(&mut c, "k", 100.0, (10 * HOUR) as f64 / 100.0 / multiple);
        }
        assert!((tally.predicted / (5 * KEYS) as f64 - rate).abs() < 0.002, "{tally:?}");
        tally.check();
    }
}

#[test]
fn a_stored_load_time_sets_the_rate() {
    let (_server, mut c) = start();
    for delta in [5.0, 100.0, 2000.0] {
        let mut tallies = [1.0, 2.0, 3.0].map(|multiple| (multiple, Tally::default()));
        while tallies.iter().any(|(_, tally)| tally.reads < KEYS) {
            for (multiple, _) in &tallies {
                c.pipeline(
                    (0..KEYS).map(|n| format!("CACHE.SETJ {multiple}:{n} v 2s JITTER 0 DELTA {delta}ms")),
                );
            }
            outlast(1000);
            for (multiple, tally) in &mut tallies {
                tally.sample(&mut c, &format!("{multiple}:"), delta, 900.0 / delta / *multiple);
            }
        }
        tallies.iter().for_each(|(_, tally)| tally.check());
    }
}

#[test]
fn beta_is_off_for_getlock_and_on_for_xfetch() {
    let (_server, mut c) = start_with("cacheshield.delta 10m");
    c.ok("SETEX k 120 v");
    let tokens =
        |c: &mut Conn, read| c.pipeline([read; 100]).iter().filter_map(|reply| reply.read().token).count();
    assert_eq!(tokens(&mut c, "CACHE.GETLOCK k"), 0);
    assert_eq!(tokens(&mut c, "CACHE.XFETCH k BETA 0"), 0);
    assert_eq!(tokens(&mut c, "CACHE.XFETCH k LEASE 10m"), 1);
    c.ok("SETEX k 120 v");
    assert_eq!(tokens(&mut c, "CACHE.GETLOCK k BETA 1 LEASE 10m"), 1);
    assert_eq!(c.stat("early_refreshes"), 2);
}

#[test]
fn a_value_with_a_stored_load_time_is_left_alone_for_half_its_freshness() {
    let (_server, mut c) = start();
    c.int("CACHE.SETJ given v 10m DELTA 1h");
    let token = c.grant("measured");
    c.fill("measured", "v", &token);
    for key in ["given", "measured"] {
        assert_eq!(shapes(&c.pipeline([("CACHE.XFETCH", key, "BETA", "1e300"); 50])), ["hit v"; 50]);
    }
}

#[test]
fn the_load_time_is_measured_from_grant_to_fill_unless_given() {
    let (_server, mut c) = start();
    let asked = Instant::now();
    let token = c.grant("k");
    outlast(150);
    c.fill("k", "v", &token);
    let at_most = asked.elapsed().as_millis() as i64 + 1;
    assert!((150..=at_most).contains(&c.detail("k", "delta_ms")));

    let token = c.grant("k");
    c.int(("CACHE.SETJ k v 1h DELTA 7s TOKEN", token));
    assert_eq!(c.detail("k", "delta_ms"), 7000);
}

#[test]
fn refresh_takes_the_lease_on_anything_if_none_is_out() {
    let (server, mut c) = start();
    for (write, served) in
        [("CACHE.SETJ k v 1h STALE 1h", "hit v"), ("SET k v", "hit v"), ("CACHE.SETNULL k 1h", "null")]
    {
        c.call(write);
        let first = c.read("CACHE.GETLOCK k REFRESH LEASE 10m");
        assert_eq!(shape(&first), format!("{served} +token"));
        assert_eq!(server.connect().see("CACHE.GETLOCK k REFRESH WAIT 60s"), served);
        assert!(c.fill("k", "new", &first.token()));
    }
}
