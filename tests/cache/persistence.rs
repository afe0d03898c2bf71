//! Entries come through every kind of save, copy and replication with the same value and deadlines.

use rig::{Conn, Server};

use crate::support::*;

const KEYS: [&str; 10] =
    ["string", "fenced", "empty", "large", "forever", "stale", "negative", "held", "softened", "refreshing"];

/// Writes one key of each kind, with jitter wide enough to show if anything is drawn again.
fn populate(c: &mut Conn) {
    c.int("CACHE.SETJ string v 1h JITTER 100h");
    let token = c.grant("fenced");
    c.int(("CACHE.SETJ fenced", b"a\0b", "1h", "JITTER", "100h", "STALE", "1h", "TOKEN", token));
    c.int(("CACHE.SETJ empty", "", "1h", "DELTA", "2s"));
    c.int(("CACHE.SETJ large", "0123456789".repeat(100_000), "1h", "STALE", "1h"));
    c.int("CACHE.SETJ forever v FOREVER DELTA 1s");
    c.make_stale("stale", "v");
    c.int("CACHE.SETNULL negative 1h JITTER 100h");
    c.pipeline(["CACHE.INVALIDATE held HOLD 1h", "CACHE.SETJ held v 9h"]);
    c.pipeline(["SET softened v", "CACHE.INVALIDATE softened STALE 1h"]);
    c.pipeline(["SETEX refreshing 3600 v", "CACHE.GETLOCK refreshing REFRESH LEASE 10m"]);
    c.pipeline(["CACHE.SETJ dropped v 1h STALE 1h", "CACHE.INVALIDATE dropped"]);
}

/// All that should be equal wherever and whenever the data is looked at.
fn contents(c: &mut Conn) -> Vec<String> {
    let mut contents = vec![c.text("DEBUG DIGEST")];
    for key in KEYS {
        let read = c.read(("CACHE.GET", key));
        let size = read.value.map(|value| value.len());
        contents.push(format!("{key}: {:?} {size:?} until {}", read.state, c.int(("PEXPIRETIME", key))));
    }
    contents
}

/// Checks that the data survives `save` and a `kill -9`, and that no lease does.
fn survives_a_restart(config: &str, save: impl FnOnce(&mut Conn)) {
    let (mut server, mut c) = start_with(config);
    populate(&mut c);
    let token = c.grant("loading");
    save(&mut c);
    let before = contents(&mut c);
    server.restart();

    let mut c = server.connect();
    assert_eq!(contents(&mut c), before);
    assert_eq!([c.detail("empty", "delta_ms"), c.stat("negative_entries")], [2000, 1]);
    assert_left(c.int("CACHE.SETJ held v 9h"), HOUR);
    assert!(!c.fill("loading", "v", &token));
    assert_eq!(c.see("CACHE.GETLOCK loading"), "miss +token");
}

#[test]
fn through_an_rdb() {
    survives_a_restart("", |c| c.ok("SAVE"));
}

#[test]
fn through_an_aof_replay() {
    survives_a_restart(AOF, |_| {});
}

#[test]
fn through_an_aof_rewrite_with_a_preamble() {
    survives_a_restart(&format!("{AOF}\naof-use-rdb-preamble yes"), rewrite_aof);
}

#[test]
fn through_an_aof_rewrite_without_a_preamble() {
    survives_a_restart(&format!("{AOF}\naof-use-rdb-preamble no"), rewrite_aof);
}

#[test]
fn what_expired_while_the_server_was_down_stays_gone() {
    let (mut server, mut c) = start_with(AOF);
    c.ok("DEBUG SET-ACTIVE-EXPIRE 0");
    c.pipeline([
        "SET a old",
        "CACHE.SETJ a v 50ms JITTER 0",
        "SET b old",
        "CACHE.SETJ b v 25ms JITTER 0 STALE 25ms",
    ]);
    server.kill();
    outlast(50);
    server.restart();
    assert_eq!(shapes(&server.connect().pipeline(["CACHE.GET a", "CACHE.GET b"])), ["miss", "miss"]);
}

#[test]
fn a_replica_agrees_by_stream_and_by_full_sync() {
    let (server, mut c) = start();
    let streamed = server.replica();
    populate(&mut c);
    let synced = server.replica();
    for replica in [&streamed, &synced] {
        replica.await_sync(&server);
        let mut copy = replica.connect();
        assert_eq!(contents(&mut copy), contents(&mut c));
        assert!(copy.error("CACHE.GETLOCK fenced").starts_with("READONLY"));
    }
}

#[test]
fn dump_and_restore_carry_an_entry_to_another_server() {
    let (_server, mut c) = start();
    populate(&mut c);
    let other = Server::start();
    let mut there = other.connect();
    for key in KEYS {
        let payload: Vec<u8> = c.get(("DUMP", key));
        there.ok(("RESTORE", key, c.int(("PEXPIRETIME", key)).max(0), payload, "ABSTTL"));
    }
    assert_eq!(contents(&mut there), contents(&mut c));
}

#[test]
fn a_copy_is_equal_and_independent() {
    let (server, mut c) = start();
    populate(&mut c);
    let digests = c.call(("DEBUG DIGEST-VALUE", &KEYS));
    c.pipeline(KEYS.map(|key| ("COPY", key, key, "DB", 1)));
    c.ok("FLUSHDB");
    let mut copies = server.connect();
    copies.ok("SELECT 1");
    assert_eq!(copies.call(("DEBUG DIGEST-VALUE", &KEYS)), digests);
    assert_eq!(copies.see("CACHE.GET fenced"), "hit a\0b");
}

#[test]
fn the_digest_covers_the_value_and_the_deadlines() {
    let (_server, mut c) = start();
    let mut digests = [
        "CACHE.SETJ k a FOREVER DELTA 1s",
        "CACHE.SETJ k b FOREVER DELTA 1s",
        "CACHE.SETJ k a 1h STALE FOREVER DELTA 1s",
        "CACHE.SETJ k a 2h STALE FOREVER DELTA 1s",
    ]
    .map(|write| {
        c.int(write);
        c.text("DEBUG DIGEST")
    });
    digests.sort();
    assert!(digests.windows(2).all(|pair| pair[0] != pair[1]), "{digests:?}");
}

#[test]
fn memory_usage_counts_the_value_and_little_more() {
    let (_server, mut c) = start();
    for size in [100, 100_000] {
        c.int(("CACHE.SETJ k", "x".repeat(size as usize), "1h", "STALE", "1h"));
        let usage = c.int("MEMORY USAGE k");
        assert!((size..size * 5 / 4 + 160).contains(&usage), "{usage} bytes for {size}");
    }
}
