//! A failed load is never cached as absence, and doesn't run again for each waiter.

use rig::{Conn, State, eventually_some};

use crate::support::*;

fn fail_a_load(c: &mut Conn, backoff: &str) {
    let token = c.grant("k");
    assert_eq!(c.int(("CACHE.RELEASE k", token, "BACKOFF", backoff)), 1);
}

#[test]
fn a_failure_answers_every_waiter_and_grants_nothing() {
    let (server, mut c) = start();
    let token = c.grant("k");
    let mut waiters = park_many(&server, 50, WAIT);
    assert_eq!(c.int(("CACHE.RELEASE k", token, "BACKOFF", "10m")), 1);
    assert_all_hear(&mut waiters, "failed");

    for read in [WAIT, "CACHE.XFETCH k", "CACHE.GETLOCK k REFRESH"] {
        let failed = server.connect().read(read);
        assert_eq!(shape(&failed), "failed");
        assert_left(failed.ms, 10 * MINUTE);
    }
    assert_left(c.detail("k", "backoff_ms"), 10 * MINUTE);
    assert_eq!([c.stat("grants"), c.stat("backoffs"), c.stat("negative_entries")], [1, 1, 0]);
}

#[test]
fn recovery_takes_one_backoff() {
    let (_server, mut c) = start();
    fail_a_load(&mut c, "100ms");
    outlast(100);
    assert_eq!(c.see("CACHE.GETLOCK k"), "miss +token");
}

#[test]
fn a_servable_value_is_served_through_a_backoff() {
    let (_server, mut c) = start();
    c.make_stale("k", "old");
    fail_a_load(&mut c, "10m");
    assert_eq!(c.see("CACHE.GETLOCK k"), "stale old");
    assert_eq!(c.see("CACHE.GETLOCK k FRESH"), "failed");

    c.int("CACHE.SETJ k v 1h");
    fail_a_load(&mut c, "10m");
    assert_eq!(c.see("CACHE.GETLOCK k REFRESH"), "hit v");
}

#[test]
fn a_backoff_outlasts_the_value_beneath_it() {
    let (_server, mut c) = start();
    c.int("CACHE.SETJ k v 200ms");
    fail_a_load(&mut c, "10m");
    let after = eventually_some("the value is gone", || {
        Some(c.read("CACHE.GETLOCK k")).filter(|read| read.state != State::Hit)
    });
    assert_eq!(shape(&after), "failed");
}

#[test]
fn a_fill_or_an_invalidation_ends_a_backoff() {
    let (_server, mut c) = start();
    for end in
        ["CACHE.SETJ k v 1h", "CACHE.SETNULL k", "CACHE.INVALIDATE k", "CACHE.INVALIDATE k STALE 1h", "DEL k"]
    {
        c.ok("FLUSHALL");
        fail_a_load(&mut c, "10m");
        c.call(end);
        assert!(c.read("CACHE.GETLOCK k REFRESH").token.is_some(), "{end}");
    }
}

#[test]
fn an_overrun_token_can_start_a_backoff_but_takes_no_lease_away() {
    let (_server, mut c) = start();
    let slow = c.grant("k");
    c.overrun("k", &slow);
    assert_eq!(c.int(("CACHE.RELEASE k", &slow, "BACKOFF", "10m")), 0);
    assert_eq!(c.see("CACHE.GETLOCK k"), "failed");

    c.int("DEL k");
    let slow = c.grant("k");
    c.overrun("k", &slow);
    let successor = c.grant("k");
    assert_eq!(c.int(("CACHE.RELEASE k", &slow, "BACKOFF", "10m")), 0);
    assert_left(c.detail("k", "backoff_ms"), 10 * MINUTE);
    assert_eq!(c.int(("CACHE.EXTEND k", &successor, "10m")), 1);
    assert!(c.fill("k", "v", &successor));
}

#[test]
fn a_voided_token_starts_no_backoff() {
    let (_server, mut c) = start();
    let token = c.grant("k");
    c.int("CACHE.INVALIDATE k");
    assert_eq!(c.int(("CACHE.RELEASE k", token, "BACKOFF", "10m")), 0);
    assert_eq!(c.see("CACHE.GETLOCK k"), "miss +token");
}
