//! What a fill stores, and for how long.

use rig::{Conn, Reply};

use crate::support::*;

/// Checks that 4,000 fills answer evenly over `low..=high`.
#[track_caller]
fn assert_uniform(c: &mut Conn, fill: &str, low: i64, high: i64) {
    let mut tenths = [0; 10];
    for reply in c.pipeline([fill; 4000]) {
        let ms = reply.int();
        assert!((low..=high).contains(&ms), "`{fill}` gave {ms}");
        tenths[((ms - low) * 10 / (high - low + 1)) as usize] += 1;
    }
    // Each tenth expects 400, with a standard deviation of 19.
    assert!(tenths.iter().all(|count| (290..510).contains(count)), "`{fill}` gave {tenths:?}");
}

#[test]
fn jitter_is_uniform_and_in_range() {
    let (_server, mut c) = start();
    assert_uniform(&mut c, "CACHE.SETJ k v 100", 100_000, 110_000);
    assert_uniform(&mut c, "CACHE.SETJ k v 100 JITTER 50%", 100_000, 150_000);
    assert_uniform(&mut c, "CACHE.SETJ k v 100 JITTER 2.5% STALE 1h", 100_000, 102_500);
    assert_uniform(&mut c, "CACHE.SETJ k v 100 JITTER 20", 100_000, 120_000);
    assert_uniform(&mut c, "CACHE.SETJ k v 100 JITTER 9ms", 100_000, 100_009);
    assert_uniform(&mut c, "CACHE.SETNULL k", 30_000, 33_000);
    assert_uniform(&mut c, "CACHE.SETNULL k 1m JITTER 1m", MINUTE, 2 * MINUTE);
}

#[test]
fn a_fill_answers_the_freshness_that_it_gave() {
    let (_server, mut c) = start();
    for fill in [
        "CACHE.SETJ k v 1h JITTER 100h",
        "CACHE.SETJ k v 1h JITTER 100h STALE 1h",
        "CACHE.SETNULL k 1h JITTER 100h",
    ] {
        let given = c.int(fill);
        assert_left(c.read("CACHE.GET k").ms, given);
    }
}

#[test]
fn a_refill_gets_its_whole_ttl_whatever_the_old_entry_had() {
    let (_server, mut c) = start();
    for old in [
        "CACHE.SETJ k old 5m",
        "CACHE.SETJ k old 9h STALE 9h",
        "CACHE.SETJ k old FOREVER",
        "CACHE.SETNULL k 5m",
    ] {
        c.int(old);
        let token = c.grant("k");
        assert!(c.fill("k", "new", &token));
        assert_left(c.read("CACHE.GET k").ms, HOUR);
        assert_left(c.int("PTTL k"), HOUR);
    }
}

#[test]
fn forever_is_minus_one() {
    let (_server, mut c) = start();
    for fill in ["CACHE.SETJ k v FOREVER", "CACHE.SETJ k v FOREVER DELTA 1s"] {
        c.int("CACHE.SETJ k old 1h STALE 1h");
        assert_eq!(c.int(fill), -1);
        let hit = c.read("CACHE.XFETCH k BETA 1e300");
        assert_eq!((shape(&hit).as_str(), hit.ms, c.int("PTTL k")), ("hit v", -1, -1), "{fill}");
    }
    c.int("CACHE.SETJ k v 1ms JITTER 0 STALE FOREVER");
    outlast(1);
    let stale = c.read("CACHE.GET k");
    assert_eq!((shape(&stale).as_str(), stale.ms, c.int("PTTL k")), ("stale v", -1, -1));
}

#[test]
fn an_expired_entry_leaves_the_keyspace_unread() {
    let (_server, mut c) = start();
    let token = c.grant("fenced");
    c.int(("CACHE.SETJ fenced v 1ms TOKEN", token));
    c.int("CACHE.SETJ windowed v 1ms STALE 1ms");
    c.int("CACHE.SETNULL negative 1ms");
    rig::eventually("no key is left", || c.int("DBSIZE") == 0);
    c.await_stat("tracked_keys", 0);
}

#[test]
fn a_fill_sent_twice_is_harmless() {
    let (_server, mut c) = start();
    let token = c.grant("k");
    assert!(c.fill("k", "first", &token));
    assert!(!c.fill("k", "again", &token));
    assert_eq!(c.see("CACHE.GET k"), "hit first");

    let next = c.grant("k");
    assert!(!c.fill("k", "again", &token));
    assert!(c.fill("k", "second", &next), "the resent fill cost the next loader nothing");
}

#[test]
fn expire_shortens_an_entry_and_nothing_lengthens_it() {
    let (_server, mut c) = start();
    c.int("CACHE.SETJ k v 1h STALE 1h");
    c.int("EXPIRE k 600");
    assert_left(c.read("CACHE.GET k").ms, 10 * MINUTE);
    c.grant("k");
    assert_left(c.read("CACHE.GET k").ms, 10 * MINUTE);
    c.int("PEXPIRE k 1");
    outlast(1);
    assert_eq!(c.see("CACHE.GET k"), "miss");

    for lengthen in ["PERSIST k", "EXPIRE k 3600"] {
        c.multi(["CACHE.SETJ k v 20ms JITTER 0 STALE 20ms", lengthen]);
        outlast(40);
        assert_eq!(c.see("CACHE.GET k"), "miss", "{lengthen}");
    }
}

#[test]
fn a_lease_does_not_undo_expire() {
    let (_server, mut c) = start();
    c.int("CACHE.SETJ k v 1h STALE 1h");
    c.multi(["PEXPIRE k 50", "CACHE.GETLOCK k REFRESH LEASE 10m"]);
    outlast(50);
    assert_eq!(c.see("CACHE.GET k"), "miss");
}
