//! `CACHE.RELEASE … PASS`: loads whose result can't be cached don't run one after another.

use rig::{Conn, Inbox, Reply};

use crate::support::*;

/// Starts a pass on `k` that outlasts any test.
fn pass(c: &mut Conn) {
    let token = c.grant("k");
    assert_eq!(c.int(("CACHE.RELEASE k", token, "PASS", "10m")), 1);
}

fn two_reads(c: &mut Conn) -> Vec<String> {
    shapes(&c.pipeline(["CACHE.GETLOCK k"; 2]))
}

#[test]
fn every_waiter_and_every_later_reader_gets_a_token_of_its_own() {
    let (server, mut c) = start_patient();
    let mut inbox = Inbox::open(&server);
    c.make_stale("k", "old");
    let token = c.grant("k");
    let mut blocked = park_many(&server, 10, "CACHE.GETLOCK k FRESH WAIT 60s");
    c.pipeline([1, 2].map(|ticket| inbox.ask("CACHE.GETLOCK k FRESH DEADLINE 10m", ticket)));
    assert_eq!(c.int(("CACHE.RELEASE k", token, "PASS", "10m")), 1);

    assert_all_hear(&mut blocked, "miss +token");
    assert_ne!(inbox.answer(1), inbox.answer(2));
    assert_eq!(two_reads(&mut c), ["miss +token"; 2]);
    assert_eq!(c.see("CACHE.GET k"), "miss", "the old value is dropped");
    assert_left(c.detail("k", "pass_ms"), 10 * MINUTE);
    assert_eq!([c.stat("grants"), c.stat("passes"), c.stat("backoffs")], [15, 1, 0]);
}

#[test]
fn a_limit_still_bounds_the_loads() {
    let (server, mut c) = start_patient();
    let mut inbox = Inbox::open(&server);
    let read = "CACHE.GETLOCK k LIMIT db 2 QUEUE DEADLINE 10m";
    let token = c.read(read).token();
    c.pipeline([1, 2, 3].map(|ticket| inbox.ask(read, ticket)));
    c.int(("CACHE.RELEASE k", token, "PASS", "10m"));
    let tokens = [1, 2].map(|ticket| inbox.answer(ticket).read().token());
    assert_eq!(c.stat("waiters"), 1);
    c.int(("CACHE.RELEASE k", &tokens[0], "PASS", "10m"));
    assert_eq!(inbox.hear(3), "miss +token");
}

#[test]
fn a_fill_an_invalidation_or_time_ends_a_pass() {
    let (_server, mut c) = start_patient();
    for ending in ["CACHE.SETJ k v 1ms JITTER 0 TOKEN $", "CACHE.INVALIDATE k", "DEL k"] {
        pass(&mut c);
        let (token, other) = (c.grant("k"), c.grant("k"));
        assert_eq!(c.int(ending.replace('$', &token)), 1, "{ending}");
        outlast(1);
        assert!(!c.fill("k", "v", &other), "fencing applies after {ending}");
        assert_eq!(two_reads(&mut c), ["miss +token", "wait"], "{ending}");
        c.int("DEL k");
    }
    let token = c.grant("k");
    c.int(("CACHE.RELEASE k", token, "PASS", "1ms"));
    outlast(1);
    assert_eq!(two_reads(&mut c), ["miss +token", "wait"]);
}

#[test]
fn a_token_of_the_pass_renews_it() {
    let (_server, mut c) = start_patient();
    let token = c.grant("k");
    c.int(("CACHE.RELEASE k", token, "PASS", "5m"));
    pass(&mut c);
    assert_left(c.detail("k", "pass_ms"), 10 * MINUTE);
}

#[test]
fn a_failure_during_a_pass_is_its_callers_alone() {
    let (_server, mut c) = start_patient();
    pass(&mut c);
    let token = c.grant("k");
    c.int(("CACHE.RELEASE k", token, "BACKOFF", "10m"));
    assert_eq!(two_reads(&mut c), ["miss +token"; 2]);
}

#[test]
fn a_void_token_starts_no_pass_and_drops_no_value() {
    let (_server, mut c) = start_patient();
    let token = c.grant("k");
    c.int("CACHE.SETJ k new 1h STALE 1h");
    assert_eq!(c.int(("CACHE.RELEASE k", token, "PASS", "10m")), 0);
    assert_eq!((c.see("CACHE.GETLOCK k").as_str(), c.detail("k", "pass_ms")), ("hit new", 0));
}
