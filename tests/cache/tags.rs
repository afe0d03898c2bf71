//! `TAGS` on the fills, and `CACHE.INVALIDATETAGS`.

use rig::{Conn, Reply, Value, eventually};

use crate::support::*;

fn ended_by(c: &mut Conn, key: &str) -> Option<String> {
    let cause = &c.call(("CACHE.INFO", key)).fields()["ended_by"];
    (*cause != Value::Nil).then(|| cause.text())
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("t{number}")).collect()
}

#[test]
fn a_tag_ends_every_entry_that_has_it_and_no_other() {
    let (_server, mut c) = start();
    c.int("CACHE.SETJ page v 1h STALE 1h TAGS 1 lamp");
    c.int("CACHE.SETJ listing v FOREVER TAGS 3 desk lamp lamp");
    c.int("CACHE.SETNULL search 1h TAGS 1 lamp");
    c.int("CACHE.SETJ other v 1h TAGS 1 desk");
    c.int("CACHE.SETJ lamp v 1h TAGS 0");
    assert_eq!([c.see("CACHE.GET listing"), c.see("CACHE.GET search")], ["hit v", "null"]);
    assert_eq!(c.text("TYPE other"), "cshield-e");

    assert_eq!(c.call("CACHE.INVALIDATETAGS 2 unknown lamp").items(), [Value::Nil, Value::Array(Vec::new())]);
    for key in ["page", "listing", "search"] {
        assert_eq!(c.see(("CACHE.GET", key)), "miss");
        assert_eq!(c.see(("CACHE.GETLOCK", key)), "miss +token");
    }
    assert_eq!(shapes(c.call("CACHE.MGETLOCK 2 other lamp").items()), ["hit v", "hit v"]);
    c.int("CACHE.SETJ page new 1h TAGS 1 lamp");
    assert_eq!(c.see("CACHE.GETLOCK page"), "hit new");
    assert_eq!([c.stat("tag_invalidations"), c.stat("tag_drops_forgotten")], [2, 0]);
}

#[test]
fn a_tag_is_any_bytes_and_a_fill_replaces_the_keys_tags() {
    let (_server, mut c) = start();
    for tag in [&b""[..], b"\0\r\n\xff", b"STALE", &[b'x'; 100_000]] {
        c.int(("CACHE.SETJ k v 1h TAGS 1", tag));
        c.call(("CACHE.INVALIDATETAGS 1", [tag, b"\0"].concat()));
        assert_eq!(c.see("CACHE.GET k"), "hit v");
        c.call(("CACHE.INVALIDATETAGS 1", tag));
        assert_eq!(c.see("CACHE.GET k"), "miss");
    }
    c.int("CACHE.SETJ k v 1h TAGS 1 old");
    c.int("CACHE.SETJ k v 1h TAGS 1 new");
    c.call("CACHE.INVALIDATETAGS 1 old");
    assert_eq!(c.see("CACHE.GET k"), "hit v");
}

#[test]
fn a_load_under_way_cannot_store_though_its_fill_first_names_the_tag() {
    let (_server, mut c) = start();
    let [value, negative, other] = ["value", "negative", "other"].map(|key| c.grant(key));
    assert_eq!(value.len(), 43);
    c.call("CACHE.INVALIDATETAGS 1 lamp");
    assert_eq!(c.see("CACHE.GETLOCK value"), "wait", "the load keeps its lease");

    assert_eq!(c.int(("CACHE.SETJ value old 1h TOKEN", value, "TAGS", 2, "desk", "lamp")), 0);
    assert_eq!(c.int(("CACHE.SETNULL negative TOKEN", negative, "TAGS", 1, "lamp")), 0);
    assert!(c.int(("CACHE.SETJ other v 1h TOKEN", other, "TAGS", 1, "desk")) > 0);
    assert_eq!([c.see("CACHE.GET value"), c.see("CACHE.GET negative")], ["miss", "miss"]);
    let token = c.grant("value");
    assert!(c.int(("CACHE.SETJ value new 1h TOKEN", token, "TAGS", 1, "lamp")) > 0);
    assert_eq!(c.see("CACHE.GET value"), "hit new");
}

#[test]
fn a_refused_value_goes_only_to_waiters_from_before_its_grant() {
    let (server, mut c) = start();
    let first = c.grant("k");
    let [mut loader, mut early] = [(); 2].map(|()| park(&server, WAIT));
    c.int(("CACHE.RELEASE k", first));
    let token = loader.recv_read().token();
    c.call("CACHE.INVALIDATETAGS 1 lamp");
    let mut late = park(&server, WAIT);

    assert_eq!(loader.int(("CACHE.SETJ k old 1h TOKEN", token, "TAGS", 1, "lamp")), 0);
    let handed = early.recv_read();
    assert_eq!((shape(&handed).as_str(), handed.ms), ("hit old", 0));
    assert_eq!(late.hear(), "miss +token");
}

#[test]
fn a_soft_invalidation_serves_the_old_value_as_stale_and_drops_a_negative_entry() {
    let (_server, mut c) = start();
    c.int("CACHE.SETJ k old 1d TAGS 1 lamp");
    c.int("CACHE.SETNULL negative 1d TAGS 1 lamp");
    c.call("CACHE.INVALIDATETAGS 1 lamp STALE 1h");
    assert_eq!(ended_by(&mut c, "k").as_deref(), Some("tag"));
    assert_left(c.read("CACHE.GET k").ms, HOUR);
    assert_eq!([c.see("CACHE.GET k FRESH"), c.see("CACHE.GET negative")], ["miss", "miss"]);
    assert_eq!(c.see("CACHE.GETLOCK k LEASE 10m"), "stale old +token");
    assert_eq!(c.see("CACHE.GETLOCK k"), "stale old");
    c.call("CACHE.INVALIDATETAGS 1 lamp");
    assert_eq!(c.see("CACHE.GET k"), "miss");
}

#[test]
fn a_later_soft_invalidation_brings_nothing_back() {
    let (_server, mut c) = start();
    for first in ["", "STALE 1ms"] {
        c.int("CACHE.SETJ k old 1d TAGS 1 lamp");
        c.call(format!("CACHE.INVALIDATETAGS 1 lamp {first}"));
        outlast(1);
        c.call("CACHE.INVALIDATETAGS 1 lamp STALE 1h");
        assert_eq!(c.see("CACHE.GET k"), "miss", "after {first:?}");
    }
}

#[test]
fn what_is_filled_during_a_hold_ends_with_it() {
    let (_server, mut c) = start();
    c.call("CACHE.INVALIDATETAGS 1 lamp HOLD 1h");
    c.call("CACHE.INVALIDATETAGS 1 lamp HOLD 1ms");
    assert_left(c.int("CACHE.SETJ k v 1d STALE 1d TAGS 2 desk lamp"), HOUR);
    assert_left(c.detail("k", "gone_ms"), HOUR);
    assert_eq!(c.int("CACHE.SETJ other v 1d JITTER 0 TAGS 1 desk"), 24 * HOUR);

    c.call("CACHE.INVALIDATETAGS 1 desk HOLD 200ms");
    eventually("the hold ends", || c.int("CACHE.SETJ other v 1d JITTER 0 TAGS 1 desk") == 24 * HOUR);
}

#[test]
fn a_tag_does_not_end_a_backoff() {
    let (_server, mut c) = start();
    c.int("CACHE.SETJ k v 1h TAGS 1 lamp");
    let token = c.grant("k");
    c.int(("CACHE.RELEASE k", token, "BACKOFF", "10m"));
    c.call("CACHE.INVALIDATETAGS 1 lamp");
    assert_eq!(c.see("CACHE.GETLOCK k"), "failed");
}

#[test]
fn tags_follow_a_key_to_any_name_and_database() {
    let (_server, mut c) = start();
    for (command, database, key) in
        [("COPY k copy", 0, "copy"), ("RENAME k new", 0, "new"), ("MOVE k 1", 1, "k"), ("SWAPDB 0 2", 2, "k")]
    {
        c.int("CACHE.SETJ k v 1h TAGS 1 lamp");
        c.call(command);
        let read = |c: &mut Conn| {
            c.ok(("SELECT", database));
            let seen = c.see(("CACHE.GET", key));
            c.ok("SELECT 0");
            seen
        };
        assert_eq!(read(&mut c), "hit v", "{command}");
        c.call("CACHE.INVALIDATETAGS 1 lamp");
        assert_eq!(read(&mut c), "miss", "{command}");
    }
}

#[test]
fn changing_an_entrys_deadlines_keeps_its_tags() {
    let (_server, mut c) = start();
    for change in ["CACHE.INVALIDATE k STALE 1h", "CACHE.GETLOCK k REFRESH LEASE 10m"] {
        c.int(("CACHE.SETJ k", "v".repeat(2000), "5m", "TAGS", 1, "lamp"));
        c.call(change);
        c.call("CACHE.INVALIDATETAGS 1 lamp");
        assert_eq!(c.see("CACHE.GET k"), "miss", "{change}");
    }
}

#[test]
fn cache_info_counts_the_tags_and_says_when_one_ended_the_entry() {
    let (_server, mut c) = start();
    c.int("CACHE.SETJ plain v 1h");
    c.int("CACHE.SETJ k v 1h TAGS 2 lamp desk");
    assert_eq!([c.detail("plain", "tags"), c.detail("k", "tags")], [0, 2]);
    assert_eq!([ended_by(&mut c, "plain"), ended_by(&mut c, "k")], [None, None]);
    c.call("CACHE.INVALIDATETAGS 1 desk");
    assert_eq!(ended_by(&mut c, "k").as_deref(), Some("tag"));
}

#[test]
fn a_hit_that_renews_its_stamp_writes_nothing() {
    let (server, mut c) = start();
    c.int("CACHE.SETJ k v 1h TAGS 1 lamp");
    c.call("CACHE.INVALIDATETAGS 1 desk");
    let mut watcher = server.connect();
    watcher.ok("WATCH k");
    let before = fingerprint(&mut c);
    assert_eq!([c.see("CACHE.GETLOCK k"), c.see("CACHE.GET k")], ["hit v", "hit v"]);
    assert_eq!(fingerprint(&mut c), before);
    assert_eq!(watcher.multi(["PING"]).len(), 1);
}

#[test]
fn the_largest_counts_work() {
    let (_server, mut c) = start();
    c.int(("CACHE.SETJ k v 1h TAGS 1024", names(1024)));
    c.int("CACHE.SETJ last v 1h TAGS 1 t9999");
    assert_eq!(c.detail("k", "tags"), 1024);
    c.call("CACHE.INVALIDATETAGS 1 t1023");
    assert_eq!([c.see("CACHE.GET k"), c.see("CACHE.GET last")], ["miss", "hit v"]);
    c.call(("CACHE.INVALIDATETAGS 10000", names(10_000)));
    assert_eq!(c.see("CACHE.GET last"), "miss");
}

#[test]
fn bad_input_is_named_and_changes_nothing() {
    let (_server, mut c) = start();
    c.int("CACHE.SETJ k v 1h TAGS 1 t0");
    let before = fingerprint(&mut c);
    let mut refused = |command: String, cause: &str| {
        let error = c.error(&command);
        assert!(error.starts_with("ERR ") && error.contains(cause), "{command:.60}: {error}");
    };
    for (start, range, most) in [
        ("CACHE.SETJ k new 1h TAGS", "from 0 to 1024", 1024),
        ("CACHE.SETNULL k TAGS", "from 0 to 1024", 1024),
        ("CACHE.INVALIDATETAGS", "from 1 to 10000", 10_000),
    ] {
        for count in ["-1", "1.5", "many", "99999999999999999999"] {
            refused(format!("{start} {count} t0"), range);
        }
        refused(format!("{start} {} {}", most + 1, names(most + 1).join(" ")), range);
        refused(format!("{start} 3 t0 t1"), "count is 3, but fewer tags follow");
        refused(format!("{start} 1 t0 surplus"), "surplus");
    }
    refused("CACHE.INVALIDATETAGS 0 t0".into(), "from 1 to 10000");
    refused("CACHE.INVALIDATETAGS 1 t0 STALE soon".into(), "STALE");
    refused("CACHE.INVALIDATETAGS 1 t0 HOLD 5".into(), "HOLD");
    refused("CACHE.SETJ k new 1h TAGS 1 a TAGS 1 b".into(), "TAGS");
    refused("CACHE.APPLYTAGS 2 record".into(), "");
    assert_eq!(fingerprint(&mut c), before);
    assert_eq!((c.see("CACHE.GET k").as_str(), c.stat("tag_invalidations")), ("hit v", 0));
}

#[test]
fn tags_are_invalidated_when_memory_is_full() {
    let (_server, mut c) = start();
    c.int("CACHE.SETJ k v 1h TAGS 1 lamp");
    c.ok("CONFIG SET maxmemory 1");
    assert!(c.error("CACHE.SETJ other v 1h").starts_with("OOM"));
    c.call("CACHE.INVALIDATETAGS 1 lamp");
    assert_eq!(c.see("CACHE.GET k"), "miss");
}
