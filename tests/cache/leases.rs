//! One loader at a time, and a slow load still lands.

use std::collections::HashSet;

use rig::Reply;

use crate::support::*;

#[test]
fn tokens_are_printable_long_and_never_repeat() {
    let (mut server, _) = start();
    let mut seen = HashSet::new();
    for _ in 0..2 {
        for reply in server.connect().pipeline((0..1000).map(|key| format!("CACHE.GETLOCK {key}"))) {
            let token = reply.read().token();
            // Ten printable characters are the fewest that can hold 64 bits.
            assert!(token.len() >= 10 && token.bytes().all(|byte| byte.is_ascii_graphic()), "{token}");
            assert!(seen.insert(token));
        }
        server.restart();
    }
}

#[test]
fn any_other_string_in_a_tokens_place_is_just_refused() {
    let (_server, mut c) = start();
    let (token, of_another_key) = (c.grant("k"), c.grant("other"));
    let (longer, huge) = (format!("{token}0"), "f".repeat(100_000));
    let before = fingerprint(&mut c);
    for wrong in ["", "0", "\0", "é", &token[1..], &longer, &huge, &"0".repeat(token.len()), &of_another_key]
    {
        assert!(!c.fill("k", "v", wrong));
        assert!(!c.fill("missing", "v", wrong));
        assert_eq!(c.int(("CACHE.SETNULL k TOKEN", wrong)), 0);
        assert_eq!(c.int(("CACHE.RELEASE k", wrong)), 0);
        assert_eq!(c.int(("CACHE.RELEASE k", wrong, "BACKOFF", "1m")), 0);
        assert_eq!(c.int(("CACHE.EXTEND k", wrong, "1ms")), 0);
    }
    assert_eq!(fingerprint(&mut c), before);
    assert!(c.fill("k", "v", &token));
    assert!(c.fill("other", "v", &of_another_key));
}

#[test]
fn when_a_lease_ends_one_reader_takes_over() {
    let (_server, mut c) = start();
    assert_eq!(c.read("CACHE.GETLOCK k LEASE 1ms").ms, 1);
    outlast(1);
    assert_eq!(shapes(&c.pipeline(["CACHE.GETLOCK k LEASE 10m"; 3])), ["miss +token", "wait", "wait"]);
    assert_eq!(c.stat("takeovers"), 1);
}

#[test]
fn release_frees_the_key_once() {
    let (_server, mut c) = start();
    let token = c.grant("k");
    assert_eq!(c.int(("CACHE.RELEASE k", &token)), 1);
    assert_eq!(c.int(("CACHE.RELEASE k", &token)), 0);
    assert_eq!(c.int(("CACHE.EXTEND k", &token, "1m")), 0);
    assert_eq!(c.see("CACHE.GETLOCK k"), "miss +token");
}

#[test]
fn an_overrun_holder_leaves_its_successor_alone() {
    let (_server, mut c) = start();
    let slow = c.grant("k");
    c.overrun("k", &slow);
    let successor = c.grant("k");

    assert_eq!(c.int(("CACHE.EXTEND k", &slow, "1ms")), 0);
    assert_eq!(c.int(("CACHE.RELEASE k", &slow)), 0);
    outlast(1);
    assert_eq!(c.see("CACHE.GETLOCK k"), "wait");
    assert!(c.fill("k", "v", &successor));
}

#[test]
fn with_extension_a_load_of_three_leases_runs_once() {
    let (server, mut c) = start();
    let token = c.grant("k");
    let mut waiter = park(&server, WAIT);
    let extend = |lease| format!("CACHE.EXTEND k {token} {lease}");
    // Sent together, so that the short lease can't end between the two.
    assert!(c.multi([extend("100ms"), extend("5m")]).iter().all(|reply| reply.int() == 1));
    outlast(300);
    assert_left(c.detail("k", "lease_ms"), 5 * MINUTE);
    assert!(c.fill("k", "v", &token));
    assert_eq!((waiter.hear().as_str(), c.stat("grants")), ("hit v", 1));
}

#[test]
fn of_several_slow_loads_the_first_to_finish_lands() {
    let (_server, mut c) = start();
    for first in 0..4 {
        c.int("DEL k");
        let mut tokens = Vec::new();
        for _ in 0..3 {
            tokens.push(c.read("CACHE.GETLOCK k LEASE 1ms").token());
            outlast(1);
        }
        tokens.push(c.grant("k"));
        assert!(c.fill("k", "first", &tokens.remove(first)), "load {first}");
        assert!(tokens.iter().all(|token| !c.fill("k", "late", token)));
        assert_eq!((c.see("CACHE.GET k").as_str(), c.stat("leases")), ("hit first", 0));
    }
}

#[test]
fn a_slow_load_lands_although_its_successor_gave_up() {
    let (_server, mut c) = start();
    let slow = c.grant("k");
    c.overrun("k", &slow);
    let successor = c.grant("k");
    assert_eq!(c.int(("CACHE.RELEASE k", successor)), 1);
    assert!(c.fill("k", "v", &slow));
}

#[test]
fn the_old_values_expiry_voids_no_token_and_ends_its_service() {
    let (_server, mut c) = start();
    for old in
        ["CACHE.SETJ k old 30ms STALE 10ms JITTER 0", "SET k old PX 40", "CACHE.SETNULL k 40ms JITTER 0"]
    {
        let token = c.multi([old, "CACHE.GETLOCK k REFRESH LEASE 10m"])[1].read().token();
        outlast(40);
        assert_eq!(c.see("CACHE.GET k"), "miss", "{old}");
        assert_eq!(c.see("CACHE.GETLOCK k"), "wait", "{old}");
        assert!(c.fill("k", "new", &token), "{old}");
    }
}

/// The core's timelines run that minute out on a virtual clock.
#[test]
fn an_abandoned_leases_marker_expires_about_a_minute_after_it() {
    let (_server, mut c) = start();
    let late = c.read("CACHE.GETLOCK k LEASE 1ms").token();
    outlast(1);
    assert_left(c.int("PTTL k"), MINUTE + 2000);
    assert!(c.fill("k", "v", &late));
}

#[test]
fn bookkeeping_does_not_grow_with_a_keys_grants() {
    let (_server, mut c) = start();
    let first = c.read("CACHE.GETLOCK k LEASE 1ms").token();
    let marker = c.int("MEMORY USAGE k");
    while c.stat("grants") < 300 {
        outlast(0);
        c.read("CACHE.GETLOCK k LEASE 1ms");
    }
    assert_eq!((c.int("MEMORY USAGE k"), c.stat("tracked_keys")), (marker, 1));
    assert!(c.fill("k", "v", &first), "even the first token is still good");
}
