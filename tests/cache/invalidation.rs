//! `CACHE.INVALIDATE`, plain and with `STALE`.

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
