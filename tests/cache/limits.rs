//! `LIMIT` bounds the loads that run at once.

use rig::{Conn, Reply};

use crate::support::*;

const OTHER: &str = "CACHE.GETLOCK other LIMIT db 1 LEASE 10m";

/// Fills `LIMIT db 1` with a load of `k`.
fn occupy(c: &mut Conn) -> String {
    c.read("CACHE.GETLOCK k LIMIT db 1 LEASE 10m").token()
}

#[test]
fn a_full_limit_answers_busy_at_once_and_creates_no_key() {
    let (server, mut c) = start();
    occupy(&mut c);
    for read in ["CACHE.GETLOCK other LIMIT db 1 WAIT 60s", "CACHE.XFETCH other LIMIT db 1 REFRESH"] {
        let busy = server.connect().read(read);
        assert!(shape(&busy) == "busy" && busy.ms >= 1, "{busy:?}");
    }
    assert_eq!(c.see("CACHE.GETLOCK k LIMIT db 1"), "wait", "a load of this key is running");
    assert_eq!([c.int("DBSIZE"), c.stat("tracked_keys"), c.stat("limit_refused")], [1, 1, 2]);
}

#[test]
fn a_full_limit_serves_what_it_can_with_no_token() {
    let (_server, mut c) = start();
    occupy(&mut c);
    c.make_stale("stale", "v");
    c.pipeline(["SETEX fresh 3600 v", "CACHE.SETNULL negative 1h"]);
    assert_eq!(c.see("CACHE.GETLOCK stale LIMIT db 1"), "stale v");
    assert_eq!(c.see("CACHE.GETLOCK stale LIMIT db 1 FRESH"), "busy");
    assert_eq!(c.see("CACHE.XFETCH fresh LIMIT db 1 BETA 1e300"), "hit v");
    assert_eq!(c.see("CACHE.GETLOCK negative LIMIT db 1 REFRESH"), "null");
}

#[test]
fn a_load_counts_until_it_ends_even_if_its_key_is_gone() {
    let (_server, mut c) = start();
    let endings = [
        "CACHE.SETJ k v 1h TOKEN $",
        "CACHE.SETNULL k TOKEN $",
        "CACHE.RELEASE k $",
        "CACHE.RELEASE k $ BACKOFF 1m",
    ];
    for ending in endings {
        for meanwhile in REMOVALS.into_iter().chain(["PING", "SET k v", "CACHE.SETJ k v 1h"]) {
            c.ok("FLUSHALL");
            let token = occupy(&mut c);
            c.call(meanwhile);
            assert_eq!(c.see(OTHER), "busy", "{meanwhile}");
            c.int(ending.replace('$', &token));
            let next = c.read(OTHER);
            assert_eq!(shape(&next), "miss +token", "{meanwhile}, then {ending}");
            c.int(("CACHE.RELEASE other", next.token()));
        }
    }
}

#[test]
fn a_leases_end_frees_its_place_once() {
    let (_server, mut c) = start();
    let slow = occupy(&mut c);
    c.overrun("k", &slow);
    assert_eq!(c.see(OTHER), "miss +token");
    assert!(c.fill("k", "v", &slow));
    assert_eq!(c.see("CACHE.GETLOCK third LIMIT db 1"), "busy");
}

#[test]
fn an_autorelease_disconnect_frees_its_place() {
    let (server, mut c) = start();
    server.connect().read("CACHE.GETLOCK k LIMIT db 1 LEASE 10m AUTORELEASE").token();
    rig::eventually("the place is free", || c.read(OTHER).token.is_some());
}

#[test]
fn names_are_separate_span_databases_and_are_forgotten_when_idle() {
    let (_server, mut c) = start();
    let first = occupy(&mut c);
    c.ok("SELECT 1");
    assert_eq!(c.see(OTHER), "busy");
    let second = c.read("CACHE.GETLOCK other LIMIT db 2 LEASE 10m").token();
    let odd_name = [b"db\0\r\n\xff".as_slice(), &[b'x'; 122]].concat();
    let third = c.read(("CACHE.GETLOCK third LEASE 10m LIMIT", odd_name, 1)).token();
    assert_eq!(c.see("CACHE.GETLOCK unlimited"), "miss +token");
    assert_eq!(c.stat("limits"), 2);

    assert!(c.fill("other", "v", &second) && c.fill("third", "v", &third));
    c.ok("SELECT 0");
    assert!(c.fill("k", "v", &first));
    c.await_stat("limits", 0);
}

#[test]
fn a_waiter_is_promoted_only_into_a_free_place() {
    let (server, mut c) = start();
    let unlimited = c.grant("k");
    let mut waiter = park(&server, "CACHE.GETLOCK k WAIT 60s LIMIT db 1");
    let other = c.read(OTHER).token();
    c.int(("CACHE.RELEASE k", unlimited));
    assert_eq!(waiter.hear(), "busy");

    c.fill("other", "v", &other);
    let token = occupy(&mut c);
    let mut waiter = park(&server, "CACHE.GETLOCK k WAIT 60s LEASE 10m LIMIT db 1");
    c.int(("CACHE.RELEASE k", token));
    assert_eq!(waiter.hear(), "miss +token");
    assert_eq!(c.see("CACHE.GETLOCK third LIMIT db 1"), "busy");
}

#[test]
fn under_a_full_limit_waiters_stay_for_a_voided_load() {
    let (server, mut c) = start();
    let wait = "CACHE.GETLOCK k WAIT 60s LEASE 10m LIMIT db 1";
    let voided = occupy(&mut c);
    let mut earlier = park_many(&server, 3, wait);
    c.int("DEL k");
    assert_eq!(c.see("CACHE.GETLOCK k LIMIT db 1"), "wait");
    let mut later = park(&server, wait);

    assert!(!c.fill("k", "old", &voided));
    assert_all_hear(&mut earlier, "hit old");
    assert_eq!(later.hear(), "miss +token");
}

#[test]
fn the_retry_hint_follows_the_names_load_times() {
    let (_server, mut c) = start();
    let mut mean_hint = |name: &str, load_ms| {
        let read = |key: &str| format!("CACHE.GETLOCK {name}:{key} LEASE 10m LIMIT {name} 9");
        c.read(read("keeps-the-name-in-use"));
        let keys: Vec<_> = (0..8).map(|key| key.to_string()).collect();
        let grants = c.pipeline(keys.iter().map(|key| read(key)));
        outlast(load_ms);
        c.pipeline(
            keys.iter()
                .zip(grants)
                .map(|(key, grant)| format!("CACHE.SETJ {name}:{key} v 1h TOKEN {}", grant.read().token())),
        );
        let refusals = c.pipeline([("CACHE.GETLOCK cold LIMIT", name, 1); 20]);
        refusals.iter().map(|busy| busy.read().ms).sum::<i64>() / 20
    };
    let quick = mean_hint("quick", 0);
    // A stall makes the quick loads slow, and then the slow ones have to be slower still.
    let slow = mean_hint("slow", (5 * quick as u64).max(1500));
    assert!(slow > 2 * quick, "{quick} ms after quick loads, {slow} ms after slow ones");
}
