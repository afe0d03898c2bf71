//! Living beside `GET` and `SETEX`.

use rig::Value;

use crate::support::*;

#[test]
fn any_string_is_a_hit() {
    let (_server, mut c) = start();
    c.ok("SETEX expiring 3600 v");
    c.ok("SET lasting 12345");
    let (expiring, lasting) = (c.read("CACHE.GETLOCK expiring"), c.read("CACHE.XFETCH lasting"));
    assert_eq!([shape(&expiring), shape(&lasting)], ["hit v", "hit 12345"]);
    assert_left(expiring.ms, HOUR);
    assert_eq!(lasting.ms, -1);
    assert_eq!(c.int("INCR lasting"), 12346, "a hit leaves a string a string");
}

#[test]
fn a_bare_setj_replaces_setex() {
    let (_server, mut c) = start();
    c.int("CACHE.SETJ k old 1h STALE 1h");
    let given = c.int("CACHE.SETJ k v 3600 JITTER 20%");
    assert_eq!(c.text("GET k"), "v");
    assert_left(c.int("PTTL k"), given);
}

#[test]
fn everything_else_is_one_module_typed_key() {
    let (_server, mut c) = start();
    for write in [
        "CACHE.SETJ k v 1h STALE 1s",
        "CACHE.SETJ k v 1h DELTA 1s",
        "CACHE.SETNULL k",
        "CACHE.GETLOCK k LIMIT db 1",
        "CACHE.INVALIDATE k HOLD 1h",
    ] {
        c.ok("FLUSHALL");
        c.call(write);
        assert_eq!((c.text("TYPE k").as_str(), c.int("DBSIZE")), ("cshield-e", 1), "{write}");
        assert!(c.error("GET k").starts_with("WRONGTYPE"));
        assert_eq!(c.call("MGET k"), Value::Array(vec![Value::Nil]));
    }
}

#[test]
fn a_string_under_a_lease_keeps_its_value_and_deadline() {
    let (_server, mut c) = start();
    c.ok("SETEX k 3600 old");
    let token = c.grant("k");
    let during = c.read("CACHE.GETLOCK k");
    assert_eq!(shape(&during), "hit old");
    assert_left(during.ms, HOUR);
    assert!(c.fill("k", "new", &token));
}
