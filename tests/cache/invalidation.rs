//! `CACHE.INVALIDATE`, plain, with `STALE` and with `IFEQ`.

use crate::support::*;

#[test]
fn it_drops_whatever_the_key_held() {
    let (_server, mut c) = start();
    assert_eq!(c.int("CACHE.INVALIDATE k"), 0);
    for write in ["SET k v", "CACHE.SETJ k v 1h STALE 1h", "CACHE.SETNULL k", "CACHE.GETLOCK k"] {
        c.call(write);
        assert_eq!([c.int("CACHE.INVALIDATE k"), c.int("DBSIZE")], [1, 0], "{write}");
    }
}

#[test]
fn stale_keeps_the_value_servable_while_one_reader_reloads() {
    let (_server, mut c) = start();
    for write in [
        "SET k old",
        "SETEX k 7200 old",
        "CACHE.SETJ k old 2h DELTA 1s",
        "CACHE.SETJ k old FOREVER STALE FOREVER",
    ] {
        c.call(write);
        assert_eq!(c.int("CACHE.INVALIDATE k STALE 1h"), 1);
        assert_eq!(c.see("CACHE.GET k FRESH"), "miss", "{write}");
        let first = c.read("CACHE.GETLOCK k LEASE 10m");
        assert_eq!([shape(&first), c.see("CACHE.GETLOCK k")], ["stale old +token", "stale old"], "{write}");
        assert_left(first.ms, HOUR);
        assert!(c.fill("k", "new", &first.token()));
    }
}

#[test]
fn stale_never_lengthens_a_values_life() {
    let (_server, mut c) = start();
    for write in ["SETEX k 600 v", "CACHE.SETJ k v 5m JITTER 0 STALE 5m"] {
        c.call(write);
        c.int("CACHE.INVALIDATE k STALE 3600");
        assert_left(c.read("CACHE.GET k").ms, 10 * MINUTE);
    }
    c.int("CACHE.INVALIDATE k STALE 2m");
    c.int("CACHE.INVALIDATE k STALE 1h");
    assert_left(c.read("CACHE.GET k").ms, 2 * MINUTE);
    c.int("CACHE.INVALIDATE k STALE 1ms");
    outlast(1);
    assert_eq!(c.see("CACHE.GET k"), "miss");
}

#[test]
fn stale_drops_a_negative_entry_and_creates_nothing() {
    let (_server, mut c) = start();
    c.int("CACHE.SETNULL k 1h");
    assert_eq!(c.int("CACHE.INVALIDATE k STALE 1h"), 1);
    assert_eq!(c.int("CACHE.INVALIDATE k STALE 1h"), 0);
    assert_eq!(c.int("DBSIZE"), 0);
}

#[test]
fn ifeq_drops_exactly_the_value_that_it_names() {
    let (_server, mut c) = start();
    let values: [&[u8]; 4] = [b"old", b"", b"12", b"\xff\0STALE"];
    for value in values {
        for (command, options) in [
            ("SET k", vec![]),
            ("CACHE.SETJ k", vec!["1h", "STALE", "1h"]),
            ("CACHE.SETJ k", vec!["1ms", "STALE", "1h"]),
        ] {
            c.call((command, value, &options[..]));
            outlast(1);
            assert_eq!(c.int(("CACHE.INVALIDATE k IFEQ", &[value, b"0"].concat()[..])), 0);
            assert_eq!([c.int(("CACHE.INVALIDATE k IFEQ", value)), c.int("DBSIZE")], [1, 0], "{options:?}");
        }
    }
}

#[test]
fn ifeq_that_matches_is_an_ordinary_invalidation() {
    let (_server, mut c) = start();
    c.ok("SET k old");
    let token = c.grant("k");
    assert_eq!(c.int("CACHE.INVALIDATE k ifeq old HOLD 1h STALE 1h"), 1);
    assert!(!c.fill("k", "late", &token));
    assert_eq!(c.see("CACHE.GET k"), "stale old");
    assert_left(c.detail("k", "hold_ms"), HOUR);
}

#[test]
fn ifeq_that_differs_changes_and_replicates_nothing() {
    let (server, mut c) = start_with(AOF);
    c.pipeline(["SET string v", "CACHE.SETJ entry v 1h STALE 1h", "CACHE.SETNULL negative 1h"]);
    // Its lease keeps the key, and so the bytes, after the value has gone.
    c.make_stale("gone", "old");
    c.int("CACHE.INVALIDATE gone STALE 2s");
    let tokens = ["entry", "loading", "gone"].map(|key| (key, c.grant(key)));
    rig::eventually("the value is gone", || c.see("CACHE.GET gone") == "miss");
    let mut waiter = park(&server, "CACHE.GETLOCK loading WAIT 60s");

    let keys = ["string", "entry", "negative", "loading", "gone", "missing"];
    let mut watcher = server.connect();
    watcher.ok(("WATCH", &keys));
    let written = |c: &mut rig::Conn| (c.info("persistence")["aof_current_size"].clone(), fingerprint(c));
    let before = written(&mut c);
    for key in keys {
        for value in ["old", ""] {
            assert_eq!(c.int(("CACHE.INVALIDATE", key, "HOLD", "1h", "IFEQ", value)), 0, "{key}");
        }
    }
    assert_eq!(written(&mut c), before);
    assert_eq!(watcher.multi(["PING"]).len(), 1);
    assert!(tokens.iter().all(|(key, token)| c.fill(key, "new", token)));
    assert_eq!(waiter.hear(), "hit new");
}

#[test]
fn of_all_who_met_one_bad_value_only_the_first_drops_it() {
    let (server, mut c) = start();
    let replica = server.replica();
    c.ok("SET k bad");
    assert_eq!(c.int("CACHE.INVALIDATE k IFEQ bad"), 1);
    replica.await_sync(&server);
    assert_eq!(replica.connect().int("DBSIZE"), 0);
    let token = c.grant("k");
    assert_eq!(c.int("CACHE.INVALIDATE k IFEQ bad"), 0);
    assert!(c.fill("k", "good", &token));
    assert_eq!(c.int("CACHE.INVALIDATE k IFEQ bad"), 0);
    assert_eq!(c.see("CACHE.GET k"), "hit good");
}

#[test]
fn ifeq_needs_a_value_and_a_key_of_the_right_type() {
    let (_server, mut c) = start();
    c.int("RPUSH k v");
    assert!(c.error("CACHE.INVALIDATE k IFEQ v").starts_with("WRONGTYPE"));
    assert_eq!(c.error("CACHE.INVALIDATE k IFEQ"), "ERR option IFEQ needs a value");
}
