//! `CACHE.MGETLOCK`.

use rig::{Conn, Reply};

use crate::support::*;

const KEYS: &str = "string entry stale negative cold loading failed cold stale another";

/// One key in each state.
fn arrange(c: &mut Conn) {
    c.pipeline([
        "FLUSHALL",
        "SETEX string 3600 s",
        "CACHE.SETJ entry e 1h STALE 1h",
        "CACHE.SETNULL negative 1h",
    ]);
    c.make_stale("stale", "old");
    c.grant("loading");
    let token = c.grant("failed");
    c.int(("CACHE.RELEASE failed", token, "BACKOFF", "10m"));
}

#[test]
fn a_batch_answers_each_key_in_order() {
    let (server, _) = start();
    for mut c in [server.connect(), server.connect3()] {
        arrange(&mut c);
        assert_eq!(
            shapes(c.call(format!("CACHE.MGETLOCK 10 {KEYS} LEASE 10m")).items()).join(", "),
            "hit s, hit e, stale old +token, null, miss +token, wait, failed, wait, stale old, miss +token"
        );
    }
}

#[test]
fn each_key_is_decided_as_getlock_would() {
    for options in ["FRESH", "REFRESH", "BETA 1e300", "LIMIT db 1", "LIMIT db 3 REFRESH", "FRESH AUTORELEASE"]
    {
        let [(_one, mut singly), (_other, mut together)] = [start(), start()];
        arrange(&mut singly);
        arrange(&mut together);
        let expected =
            singly.pipeline(KEYS.split(' ').map(|key| format!("CACHE.GETLOCK {key} LEASE 10m {options}")));
        let batch = together.call(format!("CACHE.MGETLOCK 10 {KEYS} LEASE 10m {options}"));
        assert_eq!(shapes(batch.items()), shapes(&expected), "{options}");
    }
}

#[test]
fn keys_may_be_spelled_like_options() {
    let (_server, mut c) = start();
    assert_eq!(shapes(c.call("CACHE.MGETLOCK 2 LEASE FRESH FRESH").items()), ["miss +token"; 2]);
    assert_eq!(c.int("EXISTS LEASE FRESH"), 2);
}

#[test]
fn an_error_anywhere_grants_nothing() {
    let (_server, mut c) = start();
    c.int("LPUSH list item");
    let before = fingerprint(&mut c);
    assert!(c.error("CACHE.MGETLOCK 3 a b list").starts_with("WRONGTYPE"));
    assert_eq!(fingerprint(&mut c), before);
    assert_eq!(c.stat("grants"), 0);
}

#[test]
fn a_batch_holds_at_most_10_000_keys() {
    let (_server, mut c) = start();
    let keys: Vec<u32> = (0..=10_000).collect();
    let error = c.error(("CACHE.MGETLOCK 10001", &keys));
    assert!(error.replace(',', "").contains("10000"), "{error}");
    assert_eq!(c.int("DBSIZE"), 0);
    assert_eq!(shapes(c.call(("CACHE.MGETLOCK 10000", &keys[1..])).items()), ["miss +token"; 10_000]);
}

#[test]
fn overlapping_batches_in_opposite_orders_load_each_key_once() {
    let (server, mut a) = start();
    let mut b = server.connect();
    let (up, down): (Vec<u32>, Vec<u32>) = ((0..60).collect(), (40..100).rev().collect());
    a.send(("CACHE.MGETLOCK 60", &up, "LEASE", "10m"));
    b.send(("CACHE.MGETLOCK 60", &down, "LEASE", "10m"));
    let (reply_a, reply_b) = (a.recv(), b.recv());
    let replies = up.iter().zip(reply_a.items()).chain(down.iter().zip(reply_b.items()));
    let mut grants: Vec<_> = replies.filter_map(|(key, reply)| Some((*key, reply.read().token?))).collect();
    grants.sort();
    assert!(grants.iter().map(|(key, _)| *key).eq(0..100));

    a.int("CACHE.INVALIDATE 50");
    let stored = a.pipeline(grants.iter().map(|(key, token)| ("CACHE.SETJ", key, "v", "1h", "TOKEN", token)));
    let refused: Vec<_> = (0..100).filter(|key| stored[*key].int() == 0).collect();
    assert_eq!(refused, [50], "one refused token drops no other fill");
}
