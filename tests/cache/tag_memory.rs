//! The bookkeeping for tags is bounded, and what it forgets costs reloads, never an old value.

use std::ops::Range;

use rig::{Conn, Reply};

use crate::support::*;

const SMALL: &str = "cacheshield.max-tag-memory 1mb";
/// The setting, and a quarter of it again for deadlines.
const BOUND: i64 = 5 << 18;

/// Invalidates tags that no entry has, a thousand for each number.
fn churn(c: &mut Conn, thousands: Range<u32>, options: &str) {
    for thousand in thousands {
        let tags: Vec<_> = (0..1000).map(|tag| format!("{thousand}:{tag}")).collect();
        c.call(format!("CACHE.INVALIDATETAGS 1000 {} {options}", tags.join(" ")));
    }
}

#[test]
fn a_server_that_sees_no_tag_spends_nothing_on_them() {
    let (_server, mut c) = start();
    let token = c.grant("k");
    assert!(c.fill("k", "v", &token));
    c.int("CACHE.INVALIDATE k STALE 1h HOLD 1h");
    c.ok("DEBUG RELOAD");
    assert_eq!(c.stat("tag_memory"), 0);
    c.call("CACHE.INVALIDATETAGS 1 lamp");
    assert!((1..100_000).contains(&c.stat("tag_memory")), "one tag takes little");
}

#[test]
fn an_overflow_drops_what_was_not_read_and_serves_nothing_old() {
    let (_server, mut c) = start_with(SMALL);
    for key in ["read", "idle", "ended"] {
        c.int(("CACHE.SETJ", key, "v", "1h", "TAGS", 1, key));
    }
    let token = c.grant("loading");
    c.call("CACHE.INVALIDATETAGS 2 ended loading");
    for round in 0..40 {
        churn(&mut c, round * 10..round * 10 + 10, "");
        assert_eq!(c.see("CACHE.GETLOCK read"), "hit v", "round {round}");
    }
    assert!(c.stat("tag_memory") <= BOUND);
    assert_eq!(c.call("CACHE.INFO idle").fields()["ended_by"].text(), "forgotten");
    assert_eq!(c.see("CACHE.GETLOCK idle"), "miss +token");
    assert_eq!(c.stat("tag_drops_forgotten"), 1);
    assert_eq!(c.see("CACHE.GET ended"), "miss");
    assert_eq!(c.int(("CACHE.SETJ loading old 1h TOKEN", token, "TAGS", 1, "loading")), 0);
}

#[test]
fn too_many_soft_tags_never_leave_a_value_fresh_and_too_many_holds_still_hold() {
    let (_server, mut c) = start_with(SMALL);
    c.call("CACHE.INVALIDATETAGS 1 first HOLD 1h");
    churn(&mut c, 0..50, "STALE 1h HOLD 1h");
    c.int("CACHE.SETJ k v 1d TAGS 1 last");
    c.call("CACHE.INVALIDATETAGS 1 last STALE 1h HOLD 1h");
    assert_eq!(c.see("CACHE.GET k FRESH"), "miss");
    for tag in ["first", "25:0", "last"] {
        assert_left(c.int(("CACHE.SETJ k v 1d TAGS 1", tag)), HOUR);
    }
    assert!(c.stat("tag_memory") <= BOUND);
}

#[test]
fn lowering_the_setting_brings_no_entry_back() {
    let (_server, mut c) = start();
    c.int("CACHE.SETJ k v 1h TAGS 1 lamp");
    c.call("CACHE.INVALIDATETAGS 1 lamp");
    churn(&mut c, 0..200, "");
    assert!(c.stat("tag_memory") > BOUND);
    c.ok(format!("CONFIG SET {SMALL}"));
    churn(&mut c, 200..400, "");
    assert!(c.stat("tag_memory") <= BOUND);
    assert_eq!(c.see("CACHE.GET k"), "miss");
}

#[test]
fn memory_is_given_back_when_the_setting_is_lowered_and_on_a_flush() {
    let (_server, mut c) = start();
    churn(&mut c, 0..300, "");
    c.ok("CONFIG SET cacheshield.max-tag-memory 64kb");
    c.call("CACHE.INVALIDATETAGS 1 held HOLD 1h");
    assert!(c.stat("tag_memory") <= 80 << 10);
    c.ok("FLUSHALL");
    assert_eq!(c.stat("tag_memory"), 0);
    assert_eq!(c.int("CACHE.SETJ k v FOREVER TAGS 1 held"), -1);
}
