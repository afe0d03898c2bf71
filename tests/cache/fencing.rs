//! No stale fill: a change to a key voids its tokens, yet can't starve its waiters.

use rig::{Conn, State, eventually};

use crate::support::*;

/// Checks that the token can do nothing to `key` any more.
#[track_caller]
fn assert_void(c: &mut Conn, key: &str, token: &str, cause: &str) {
    let before = c.text("DEBUG DIGEST");
    assert_eq!(c.int(("CACHE.EXTEND", key, token, "1m")), 0, "{cause}");
    assert!(!c.fill(key, "outdated", token), "{cause}");
    assert_eq!(c.int(("CACHE.SETNULL", key, "TOKEN", token)), 0, "{cause}");
    assert_eq!(c.text("DEBUG DIGEST"), before, "{cause}");
}

#[test]
fn every_change_voids_every_token() {
    let (_server, mut c) = start();
    let overwrites = [
        "SET k new",
        "MSET k new",
        "RENAME string k",
        "COPY entry k REPLACE",
        "SUNIONSTORE k nothing",
        "CACHE.SETJ k new 1h",
        "CACHE.SETJ k new 1h STALE 1h",
        "CACHE.SETNULL k",
        "CACHE.INVALIDATE k STALE 1h",
        "DEBUG RELOAD",
    ];
    for change in REMOVALS.into_iter().chain(overwrites) {
        for earlier in ["DEL k", "SET k old", "CACHE.SETJ k old 1h STALE 1h", "CACHE.SETNULL k"] {
            c.pipeline(["FLUSHALL", "SET string new", "CACHE.SETJ entry new 1h STALE 1h", earlier]);
            let overrun = c.grant("k");
            c.overrun("k", &overrun);
            let live = c.grant("k");
            c.call(change);
            for token in [overrun, live] {
                assert_void(&mut c, "k", &token, &format!("`{earlier}`, then `{change}`"));
            }
        }
    }
}

#[test]
fn a_new_lease_does_not_revive_an_old_token() {
    let (_server, mut c) = start();
    for removal in REMOVALS {
        c.ok("FLUSHALL");
        let old = c.grant("k");
        c.call(removal);
        let new = c.grant("k");
        assert_void(&mut c, "k", &old, removal);
        assert!(c.fill("k", "new", &new), "{removal}");
    }
}

#[test]
fn bringing_the_marker_back_does_not_revive_its_token() {
    let (_server, mut c) = start();
    let round_trips: [&[&str]; 4] = [
        &["RENAME k away", "RENAME away k"],
        &["SWAPDB 0 1", "SWAPDB 1 0"],
        &["MOVE k 1", "SELECT 1", "MOVE k 0", "SELECT 0"],
        &["COPY k away", "DEL k", "COPY away k"],
    ];
    for steps in round_trips {
        c.ok("FLUSHALL");
        let token = c.grant("k");
        c.pipeline(steps.iter().copied());
        assert_void(&mut c, "k", &token, steps[0]);
        assert_eq!(c.see("CACHE.GETLOCK k"), "miss +token", "a marker with no lease means nothing");
    }

    c.ok("FLUSHALL");
    let token = c.grant("k");
    let marker: Vec<u8> = c.get("DUMP k");
    c.ok(("RESTORE k 0", marker, "REPLACE"));
    assert_void(&mut c, "k", &token, "RESTORE");
}

#[test]
fn a_lease_follows_neither_a_rename_nor_a_copy() {
    let (_server, mut c) = start();
    let token = c.grant("k");
    c.int("COPY k copy");
    assert_void(&mut c, "copy", &token, "COPY");
    assert_eq!(c.see("CACHE.GETLOCK copy"), "miss +token");
    c.int("DEL copy");
    assert_eq!(c.int(("CACHE.EXTEND k", &token, "10m")), 1, "the original keeps its lease");

    c.ok("RENAME k renamed");
    assert_void(&mut c, "renamed", &token, "RENAME");
    assert_eq!(c.see("CACHE.GETLOCK renamed"), "miss +token");
}

#[test]
fn eviction_voids_a_token() {
    let (_server, mut c) = start_with("maxmemory-policy allkeys-random");
    let token = c.grant("k");
    c.ok("CONFIG SET maxmemory 1");
    eventually("the marker is evicted", || c.int("DBSIZE") == 0);
    c.ok("CONFIG SET maxmemory 0");
    assert_void(&mut c, "k", &token, "eviction");
    assert_eq!(c.stat("leases_evicted"), 1);
}

#[test]
fn a_refused_fill_reaches_only_those_who_waited_before_the_invalidation() {
    let (server, mut c) = start();
    for (fill, handed) in [("CACHE.SETJ k old 1h TOKEN", "hit old"), ("CACHE.SETNULL k TOKEN", "null")] {
        for removal in REMOVALS {
            c.ok("FLUSHALL");
            let voided = c.grant("k");
            let mut promoted = park(&server, WAIT);
            let mut earlier = park_many(&server, 2, WAIT);
            c.call(removal);
            let current = promoted.recv_read().token();
            let mut later = park(&server, WAIT);

            assert_eq!(c.int((fill, &voided)), 0);
            for waiter in &mut earlier {
                let read = waiter.recv_read();
                assert_eq!((shape(&read).as_str(), read.ms), (handed, 0), "{removal}");
            }
            assert_eq!(c.read("CACHE.GET k").state, State::Miss);
            assert!(c.fill("k", "new", &current));
            assert_eq!(later.hear(), "hit new", "{removal}");
        }
    }
}

#[test]
fn a_made_up_token_hands_nothing_to_waiters() {
    let (server, mut c) = start();
    let of_another_key = c.grant("other");
    c.grant("k");
    let (mut promoted, mut waiter) = (park(&server, WAIT), park(&server, WAIT));
    c.int("DEL k other");
    let current = promoted.recv_read().token();
    assert!(!c.fill("k", "wrong", &of_another_key));
    assert!(!c.fill("k", "wrong", &"0".repeat(current.len())));
    c.fill("k", "right", &current);
    assert_eq!(waiter.hear(), "hit right");
}

/// A hot key is invalidated ten times during each load, so no fill is ever stored.
#[test]
fn under_constant_invalidation_every_waiter_is_answered_within_two_loads() {
    let (server, mut c) = start();
    let mut running = c.grant("k");
    for round in 0..3 {
        let mut waiters = park_many(&server, 30, WAIT);
        for left in (20..30).rev() {
            c.int("DEL k");
            c.await_blocked(left);
        }
        let value = format!("load{round}");
        assert!(!c.fill("k", &value, &running));

        let reads: Vec<_> = waiters.iter_mut().map(Conn::recv_read).collect();
        let (loaders, served): (Vec<_>, Vec<_>) = reads.iter().partition(|read| read.token.is_some());
        assert_eq!(loaders.len(), 10, "one for each invalidation");
        assert!(served.iter().all(|read| read.text() == value), "{served:?}");
        c.int("DEL k");
        running = c.grant("k");
    }
}
