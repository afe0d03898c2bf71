//! `CACHE.INVALIDATE … HOLD`: nothing loaded from a lagging replica outlives the hold.

use std::time::{Duration, Instant};

use rig::{Conn, Reply};

use crate::support::*;

#[test]
fn whatever_is_filled_during_a_hold_ends_with_it() {
    let (_server, mut c) = start();
    assert_eq!(c.int("CACHE.INVALIDATE k HOLD 10m"), 0, "it works on a missing key");
    assert_eq!(c.see("CACHE.GET k"), "miss");
    let fenced = format!("CACHE.SETJ k v 1h TOKEN {}", c.grant("k"));
    for fill in [&fenced, "CACHE.SETJ k v 1h", "CACHE.SETJ k v FOREVER STALE FOREVER", "CACHE.SETNULL k 1h"] {
        assert_left(c.int(fill), 10 * MINUTE);
        assert_left(c.read("CACHE.GET k").ms, 10 * MINUTE);
    }
    c.make_stale("k", "v");
    assert_left(c.read("CACHE.GET k").ms, 10 * MINUTE);
}

#[test]
fn the_end_of_a_hold_drops_the_value_and_voids_the_tokens() {
    let (_server, mut c) = start();
    let during = [
        "CACHE.INVALIDATE k HOLD 200ms",
        "CACHE.SETJ k lagging 1h STALE 1h",
        "CACHE.GETLOCK k REFRESH LEASE 10m",
    ];
    let token = c.multi(during)[2].read().token();
    outlast(200);
    assert_eq!(c.see("CACHE.GET k"), "miss");
    assert!(!c.fill("k", "lagging", &token));

    let token = c.grant("k");
    assert_eq!(c.int(("CACHE.SETJ k v 1h JITTER 0 TOKEN", token)), HOUR);
}

#[test]
fn the_end_of_a_hold_strands_no_waiter() {
    let (server, mut c) = start();
    c.multi(["CACHE.INVALIDATE k HOLD 300ms", "CACHE.GETLOCK k LEASE 10m"]);
    let mut waiter = server.connect();
    let token = waiter.read(WAIT).token();
    assert_eq!(waiter.int(("CACHE.SETJ k v 1h JITTER 0 TOKEN", token)), HOUR);
}

#[test]
fn no_cache_command_shortens_a_hold() {
    let (_server, mut c) = start();
    c.int("CACHE.INVALIDATE k HOLD 1h");
    for command in [
        "CACHE.RELEASE k $",
        "CACHE.RELEASE k $ BACKOFF 1ms",
        "CACHE.EXTEND k $ 1ms",
        "CACHE.SETJ k v 1ms TOKEN $",
        "CACHE.SETJ k v 1ms",
        "CACHE.SETNULL k 1ms",
        "CACHE.INVALIDATE k",
        "CACHE.INVALIDATE k STALE 1ms",
        "CACHE.INVALIDATE k HOLD 1ms",
    ] {
        let token = c.grant("k");
        c.int(command.replace('$', &token));
        outlast(2);
        assert_left(c.detail("k", "hold_ms"), HOUR);
        assert_left(c.int("PTTL k"), HOUR);
    }
    c.int("CACHE.INVALIDATE k HOLD 2h");
    assert_left(c.detail("k", "hold_ms"), 2 * HOUR);
}

#[test]
fn a_hold_outlasts_its_key() {
    let (_server, mut c) = start();
    for removal in ["DEL k", "UNLINK k", "SET k v", "RENAME k elsewhere", "PEXPIREAT k 1"] {
        for fenced in [false, true] {
            c.ok("FLUSHALL");
            c.pipeline(["CACHE.INVALIDATE k HOLD 10m", "CACHE.SETJ k lagging 1h", removal]);
            let token = if fenced { format!("TOKEN {}", c.grant("k")) } else { String::new() };
            assert_left(c.int(format!("CACHE.SETJ k lagging 1h {token}")), 10 * MINUTE);
            assert_left(c.detail("k", "hold_ms"), 10 * MINUTE);
            assert_eq!(c.stat("holds"), 1, "{removal}");
        }
    }
}

#[test]
fn a_flush_ends_the_holds_of_its_database() {
    let (_server, mut c) = start();
    c.pipeline([
        "CACHE.INVALIDATE k HOLD 10m",
        "DEL k",
        "SELECT 1",
        "CACHE.INVALIDATE k HOLD 10m",
        "FLUSHDB",
    ]);
    assert_eq!(c.int("CACHE.SETJ k v 1h JITTER 0"), HOUR);
    c.ok("SELECT 0");
    assert_left(c.int("CACHE.SETJ k v 1h"), 10 * MINUTE);
    c.ok("FLUSHALL");
    assert_eq!(c.int("CACHE.SETJ k v 1h JITTER 0"), HOUR);
}

#[test]
fn a_remembered_hold_ends_on_time() {
    let (_server, mut c) = start();
    c.multi(["CACHE.INVALIDATE k HOLD 20ms", "DEL k"]);
    outlast(20);
    assert_eq!(c.int("CACHE.SETJ k v 1h JITTER 0"), HOUR);
    c.await_stat("holds", 0);
}

#[test]
fn past_250_000_a_hold_lives_in_its_key_alone() {
    let (_server, mut c) = start();
    c.call(("EVAL", "for key = 1, 250010 do redis.call('CACHE.INVALIDATE', key, 'HOLD', '10m') end", 0));
    assert_eq!(c.stat("holds"), 250_000);
    assert_left(c.int("CACHE.SETJ 250010 v 1h"), 10 * MINUTE);
    c.int("DEL 1 250010");
    assert_left(c.int("CACHE.SETJ 1 v 1h"), 10 * MINUTE);
    assert_eq!(c.int("CACHE.SETJ 250010 v 1h JITTER 0"), HOUR);
}

#[test]
fn a_hold_combines_with_stale() {
    let (_server, mut c) = start();
    c.ok("SET k old");
    assert_eq!(c.int("CACHE.INVALIDATE k HOLD 10m STALE 5m"), 1);
    let stale = c.read("CACHE.GETLOCK k LEASE 10m");
    assert_eq!(shape(&stale), "stale old +token");
    assert_left(stale.ms, 5 * MINUTE);
    assert_left(c.int(("CACHE.SETJ k v 1h TOKEN", stale.token())), 10 * MINUTE);
}

/// Commits a change to 50 rows that the origin's replica shows 300 ms later, invalidates them, and
/// reads through the cache meanwhile. Returns how many are still old once 500 ms have passed.
fn old_rows_left_by(c: &mut Conn, options: &str) -> usize {
    c.pipeline((0..50).map(|row| format!("CACHE.SETJ {row} old 1h")));
    let committed = Instant::now();
    c.pipeline((0..50).map(|row| format!("CACHE.INVALIDATE {row} {options}")));
    let invalidated = Instant::now();

    let mut loading: Vec<(u32, &str, String)> = Vec::new();
    loop {
        let settled = invalidated.elapsed() > Duration::from_millis(502);
        // Even rows load at once. Odd ones are so slow that they fill after the hold.
        for (row, value, token) in loading.extract_if(.., |(row, ..)| settled || *row % 2 == 0) {
            c.int(("CACHE.SETJ", row, value, "1h", "STALE", "1h", "TOKEN", token));
        }
        let replies = c.pipeline((0..50).map(|row| format!("CACHE.GETLOCK {row} LEASE 10m")));
        let reads = replies.iter().map(Reply::read);
        if settled {
            return reads.filter(|read| read.value.as_deref() == Some(b"old")).count();
        }
        let replica_has = if committed.elapsed() < Duration::from_millis(300) { "old" } else { "new" };
        loading.extend(reads.zip(0..).filter_map(|(read, row)| Some((row, replica_has, read.token?))));
        outlast(10);
    }
}

#[test]
fn with_a_replica_300_ms_behind_a_hold_of_500_ms_leaves_nothing_old() {
    let (_server, mut c) = start();
    rig::eventually("the lag shows without a hold", || old_rows_left_by(&mut c, "") == 50);
    assert_eq!(old_rows_left_by(&mut c, "HOLD 500ms"), 0);
}
