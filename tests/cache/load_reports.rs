//! `CACHE.LOADS`, and what `CACHE.INFO` and `INFO` say of loads.

use rig::{Conn, Inbox, Reply, Value, eventually};

use crate::support::*;

/// Each load's key and state.
fn loads(c: &mut Conn, arguments: &str) -> Vec<String> {
    let reply = c.call(format!("CACHE.LOADS {arguments}"));
    let describe =
        |load: &Value| format!("{} {}", load.fields()["key"].text(), load.fields()["state"].text());
    reply.items().iter().map(describe).collect()
}

#[test]
fn running_loads_come_oldest_first_with_their_limit_and_waiters() {
    let (server, mut c) = start_patient();
    let key = b"a\r\n\0\xff";
    c.read(("CACHE.GETLOCK", key, "LIMIT", "db", 5));
    let token = c.grant("second");
    c.grant("third");
    let _waiter = park(&server, "CACHE.GETLOCK third WAIT 60s");
    assert!(c.fill("second", "v", &token));
    let reply = c.call("CACHE.LOADS running count 5");
    let [first, third] = reply.items() else { panic!("{reply:?}") };
    assert_eq!(first.fields()["key"], Value::BulkString(key.to_vec()));
    assert_eq!((first.fields()["limit"].text(), third.fields()["waiters"].int()), ("db".to_owned(), 1));
    assert_eq!(c.call("CACHE.LOADS RUNNING COUNT 1").items().len(), 1);
}

#[test]
fn slow_loads_are_logged_with_their_endings() {
    let (_server, mut c) = start_with("cacheshield.slow-load 5ms");
    c.read("CACHE.GETLOCK overran LEASE 10ms");
    let [filled, refused, failed, passed, abandoned] = ["a", "b", "c", "d", "e"].map(|key| c.grant(key));
    eventually("a load overruns", || c.stat("overruns") == 1);
    outlast(5);
    c.fill("a", "v", &filled);
    c.int("CACHE.INVALIDATE b");
    c.fill("b", "v", &refused);
    c.int(format!("CACHE.RELEASE c {failed} BACKOFF 1m"));
    c.int(format!("CACHE.RELEASE d {passed} PASS 1m"));
    c.int(format!("CACHE.RELEASE e {abandoned}"));
    let endings = ["e overran", "d passed", "c failed", "b refused", "a filled", "overran overran"];
    assert_eq!(loads(&mut c, "SLOW"), endings);
    assert_eq!(loads(&mut c, "FAILED"), ["c failed"]);
    assert_eq!([c.stat("slow_loads"), c.stat("overruns"), c.detail("c", "failures")], [6, 2, 1]);
    assert_eq!(c.call("CACHE.INFO a").fields()["last_failure_ms"], Value::Nil);
    c.ok("CACHE.RESETSTAT");
    assert_eq!((loads(&mut c, "SLOW"), c.stat("overruns")), (vec![], 0));
}

#[test]
fn a_load_that_is_let_go_overran_only_if_its_deadline_had_come() {
    let (_server, mut c) = start_with("cacheshield.slow-load 1h");
    let timed_out = c.read("CACHE.GETLOCK timed-out LEASE 10m DEADLINE 30ms").token.expect("a lease");
    let cancelled = c.read("CACHE.GETLOCK cancelled LEASE 10m DEADLINE 1h").token.expect("a lease");
    outlast(30);
    c.int(format!("CACHE.RELEASE timed-out {timed_out}"));
    c.ok("CONFIG SET cacheshield.slow-load 5ms");
    c.int(format!("CACHE.RELEASE cancelled {cancelled}"));
    assert_eq!(loads(&mut c, "SLOW"), ["cancelled abandoned", "timed-out overran"]);
    assert_eq!(c.stat("overruns"), 1);
}

#[test]
fn a_failure_counts_even_if_its_token_is_void_and_its_key_is_cut_between_characters() {
    let (_server, mut c) = start_patient();
    let key = format!("a{}", "é".repeat(300));
    let token = c.grant(&key);
    c.int(("CACHE.INVALIDATE", &key));
    c.int(format!("CACHE.RELEASE {key} {token} BACKOFF 1m"));
    assert_eq!(loads(&mut c, "FAILED"), [format!("{} failed", &key[..511])]);
    assert_eq!(c.stat("backoffs"), 1);
}

#[test]
fn the_time_saved_counts_every_value_that_has_a_load_time() {
    let (_server, mut c) = start_patient();
    c.pipeline([
        "CACHE.SETJ lasting v FOREVER DELTA 1ms",
        "CACHE.SETJ stale v 1h DELTA 10ms",
        "CACHE.INVALIDATE stale STALE 1h",
        "CACHE.XFETCH lasting BETA 1e300",
        "CACHE.GET stale",
        "CACHE.GET stale FRESH",
    ]);
    assert_eq!([c.stat("origin_ms_saved"), c.stat("grants")], [11, 0]);
    c.int("EXPIRE lasting 3600");
    assert_eq!(c.see("CACHE.XFETCH lasting BETA 1e300"), "hit v +token");
}

#[test]
fn the_logs_are_bounded_and_bad_input_is_named() {
    let (_server, mut c) = start_with("cacheshield.slow-load 1h");
    for number in 0..600 {
        let key = format!("{number:-<2000}");
        let token = c.grant(&key);
        c.int(format!("CACHE.RELEASE {key} {token} BACKOFF 0"));
    }
    let failed = loads(&mut c, "FAILED COUNT 1000");
    assert_eq!((failed.len(), &failed[0]), (512, &format!("{:-<512} failed", 599)));
    assert_eq!((loads(&mut c, "FAILED").len(), loads(&mut c, "SLOW").len()), (10, 0));
    for (arguments, cause) in
        [("HUNG", "RUNNING, SLOW or FAILED"), ("SLOW COUNT 0", "COUNT"), ("SLOW 5", "'5'")]
    {
        assert!(c.error(format!("CACHE.LOADS {arguments}")).contains(cause), "{arguments}");
    }
}

#[test]
fn a_stale_value_says_why() {
    let (_server, mut c) = start();
    for (key, ttl) in [("fresh", "1h"), ("old", "1ms"), ("dropped", "1h"), ("tagged", "1h")] {
        c.int(format!("CACHE.SETJ {key} v {ttl} JITTER 0 STALE 1h TAGS 1 {key}"));
    }
    c.int("CACHE.INVALIDATE dropped STALE 1h");
    c.call("CACHE.INVALIDATETAGS 1 tagged STALE 1h");
    outlast(1);
    let mut why = |key| c.call(("CACHE.INFO", key)).fields()["stale_by"].clone();
    assert_eq!(why("fresh"), Value::Nil);
    assert_eq!(
        ["old", "dropped", "tagged"].map(|key| why(key).text()),
        ["expiry", "invalidation", "invalidation"]
    );
}

#[test]
fn the_time_saved_counts_readers_who_did_not_load_and_a_limit_counts_its_waits() {
    let (server, mut c) = start_patient();
    c.int("CACHE.SETJ k v 1h DELTA 250ms");
    c.pipeline([
        "CACHE.GETLOCK k",
        "CACHE.MGETLOCK 2 k k",
        "CACHE.GETLOCK k REFRESH",
        "CACHE.GETLOCK k REFRESH",
    ]);
    assert_eq!(c.stat("origin_ms_saved"), 1000);

    let (inbox, first) = (Inbox::open(&server), c.read("CACHE.GETLOCK a LIMIT db 1"));
    c.read(inbox.ask("CACHE.GETLOCK b LIMIT db 1 QUEUE DEADLINE 1h", 1));
    c.read(inbox.ask("CACHE.GETLOCK a DEADLINE 1h", 2));
    outlast(20);
    c.fill("a", "v", &first.token.expect("a lease"));
    assert!(c.stat("origin_ms_saved") >= 1020);
    let mut line =
        || c.text("INFO cacheshield").lines().find_map(|line| Some(line.split_once("waits=")?.1.to_owned()));
    eventually("the wait is counted", || {
        line()
            .and_then(|rest| rest.strip_prefix("1,wait_ms=")?.parse::<u64>().ok())
            .is_some_and(|ms| ms >= 20)
    });
}

#[test]
fn only_an_admin_sees_the_keys() {
    let rules = ["+@all -@admin", "+@all -@dangerous", "+@read +@write"];
    for (config, rules) in
        rules.into_iter().flat_map(|rules| [("", rules), ("rename-command SLOWLOG \"\"", rules)])
    {
        let (server, mut c) = start_with(config);
        assert_eq!(loads(&mut c, "RUNNING"), [""; 0]);
        c.ok(format!("ACL SETUSER app reset on nopass ~mine:* {rules}"));
        let mut user = server.connect();
        user.ok("AUTH app any");
        assert!(user.error("CACHE.LOADS RUNNING").contains("NOPERM"), "{rules}");
    }
}
