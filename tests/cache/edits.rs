//! `NX`, `CACHE.EXPIRE` and `CACHE.INCRBY` act alike on a string and on an entry.

use rig::{Reply, Value};

use crate::support::*;

const STORES: [&str; 2] = ["SET k 7 EX 3600", "CACHE.SETJ k 7 1h JITTER 0 STALE 1h TAGS 1 lamp"];

#[test]
fn a_fresh_value_is_edited_where_it_stands_and_a_replica_agrees() {
    let (server, mut c) = start();
    let replica = server.replica();
    for store in STORES {
        c.call(store);
        let kind = c.text("TYPE k");
        assert_eq!(c.int("CACHE.SETJ k 0 1h NX"), 0);
        assert_eq!([c.int("CACHE.INCRBY k 5"), c.int("CACHE.INCRBY k -20")], [12, -8]);
        assert_left(c.read("CACHE.GET k").ms, HOUR);
        assert_eq!(c.int("CACHE.EXPIRE k 5h"), 1);
        assert_left(c.read("CACHE.GET k").ms, 5 * HOUR);
        assert_eq!(c.int("CACHE.EXPIRE k FOREVER"), 1);
        assert_eq!((c.see("CACHE.GET k"), c.int("TTL k"), c.text("TYPE k")), ("hit -8".to_owned(), -1, kind));
        replica.await_sync(&server);
        assert_eq!(replica.connect().text("DEBUG DIGEST"), c.text("DEBUG DIGEST"));
    }
    c.call("CACHE.INVALIDATETAGS 1 lamp");
    assert_eq!(c.see("CACHE.GET k"), "miss");
}

#[test]
fn anything_else_counts_as_missing() {
    let (_server, mut c) = start();
    for ending in ["DEL k", "CACHE.SETNULL k", "CACHE.INVALIDATE k STALE 1h", "CACHE.INVALIDATETAGS 1 lamp"] {
        c.call(STORES[1]);
        c.call(ending);
        assert_eq!((c.call("CACHE.INCRBY k 1"), c.int("CACHE.EXPIRE k 1h")), (Value::Nil, 0), "{ending}");
        let token = c.read("CACHE.GETLOCK k REFRESH").token.expect("a lease");
        assert!(c.int("CACHE.SETJ k added 1h NX") > 0);
        assert!(!c.fill("k", "loaded", &token));
        assert_eq!(c.call("GET k").text(), "added");
    }
}

#[test]
fn an_increment_voids_a_refresh_and_no_ttl_outlasts_a_hold() {
    let (_server, mut c) = start();
    c.call(STORES[1]);
    let token = c.read("CACHE.GETLOCK k REFRESH").token.expect("a lease");
    c.int("CACHE.INCRBY k 1");
    assert!(!c.fill("k", "7", &token));
    for hold in ["CACHE.INVALIDATETAGS 1 lamp HOLD 10m", "CACHE.INVALIDATE k HOLD 10m"] {
        c.ok("FLUSHALL");
        c.call(hold);
        c.call(STORES[1]);
        c.int("CACHE.EXPIRE k FOREVER");
        assert_left(c.read("CACHE.GET k").ms, 10 * MINUTE);
    }
}

#[test]
fn bad_input_is_named_and_changes_nothing() {
    let (_server, mut c) = start();
    c.ok("MSET text abc padded 07 most 9223372036854775807");
    let before = fingerprint(&mut c);
    for (command, cause) in [
        ("CACHE.INCRBY text 1", "not an integer"),
        ("CACHE.INCRBY padded 1", "not an integer"),
        ("CACHE.INCRBY most 1", "overflow"),
        ("CACHE.INCRBY most 1.5", "increment"),
        ("CACHE.EXPIRE most 0", "ttl"),
        ("CACHE.SETJ most v 1h NX TOKEN t", "NX and TOKEN"),
    ] {
        assert!(c.error(command).contains(cause), "{command}");
    }
    assert_eq!(fingerprint(&mut c), before);
}
