//! Tagged entries stay right through replication and restarts, and warm wherever that is safe.

use std::{fs, iter};

use rig::State::{Hit, Miss, Null, Stale};
use rig::redis::Parser;
use rig::{Conn, Reply, Server, eventually};

use crate::failover::hand_over;
use crate::persistence::rewrite_aof;
use crate::support::{assert_replica_matches, states, store_tagged};

const AOF: &str = "appendonly yes\nappendfsync always";
const KEYS: [&str; 5] = ["live", "negative", "ended", "soft", "refilled"];

/// Leaves each of [`KEYS`] as its name says, with nothing read since.
fn stage(conn: &mut Conn) {
    for key in ["live", "ended", "soft", "refilled"] {
        store_tagged(conn, key, key);
    }
    conn.int("CACHE.SETNULL negative 1h TAGS 1 live");
    conn.call("CACHE.INVALIDATETAGS 2 ended refilled");
    conn.call("CACHE.INVALIDATETAGS 1 soft STALE 1h");
    store_tagged(conn, "refilled", "refilled");
}

#[track_caller]
fn assert_warm_and_right(server: &Server) {
    assert_eq!(states(&mut server.connect(), KEYS), [Hit, Null, Miss, Stale, Hit]);
}

/// Checks that a primary has all that [`stage`] left, and that the tags still work.
#[track_caller]
fn assert_carries_on(server: &Server) {
    assert_warm_and_right(server);
    let mut conn = server.connect();
    conn.call("CACHE.INVALIDATETAGS 2 live soft");
    assert_eq!(states(&mut conn, KEYS), [Miss, Miss, Miss, Miss, Hit]);
}

#[test]
fn a_replica_follows_the_stream_and_stays_warm_through_failovers() {
    let first = Server::start();
    let second = first.replica();
    stage(&mut first.connect());
    assert_replica_matches(&first, &second);
    assert_warm_and_right(&second);
    assert!(second.connect().error("CACHE.INVALIDATETAGS 1 live").starts_with("READONLY"));

    hand_over(&first, &second);
    assert_warm_and_right(&second);
    hand_over(&second, &first);
    assert_carries_on(&first);
    assert_replica_matches(&first, &second);
    assert_eq!(states(&mut second.connect(), KEYS), [Miss, Miss, Miss, Miss, Hit]);
}

#[test]
fn digests_agree_after_a_stale_window_that_a_snapshot_carried_has_ended() {
    let primary = Server::start();
    let mut conn = primary.connect();
    store_tagged(&mut conn, "k", "t");
    conn.call("CACHE.INVALIDATETAGS 1 t STALE 3s");
    let replica = primary.replica();
    eventually("the window ends", || states(&mut conn, ["k"]) == [Miss]);
    assert_replica_matches(&primary, &replica);
}

#[test]
fn a_full_resync_is_warm_and_so_is_the_promotion_after_it() {
    for load in ["disabled", "swapdb"] {
        let mut primary = Server::start();
        stage(&mut primary.connect());
        let replica = Server::builder().config(format!("repl-diskless-load {load}")).start();
        // What it knew as a primary must not count against its new data.
        replica.connect().call("CACHE.INVALIDATETAGS 1 live");
        replica.connect().ok(("REPLICAOF 127.0.0.1", primary.port()));
        assert_replica_matches(&primary, &replica);
        assert_warm_and_right(&replica);
        primary.kill();
        replica.connect().ok("REPLICAOF NO ONE");
        assert_carries_on(&replica);
    }
}

#[test]
fn digests_agree_whichever_node_has_read_an_entry() {
    let primary = Server::start();
    let replica = primary.replica();
    stage(&mut primary.connect());
    for reader in [&primary, &replica] {
        primary.connect().call("CACHE.INVALIDATETAGS 1 unrelated");
        replica.await_sync(&primary);
        assert_warm_and_right(reader);
        assert_replica_matches(&primary, &replica);
    }
}

#[test]
fn a_replica_that_restarts_from_its_rdb_catches_up_on_invalidations() {
    let primary = Server::start();
    let mut replica = primary.replica();
    let mut conn = primary.connect();
    stage(&mut conn);
    store_tagged(&mut conn, "later", "later");
    replica.await_sync(&primary);
    replica.shutdown("SAVE");
    conn.call("CACHE.INVALIDATETAGS 1 later");
    replica.restart();
    replica.await_sync(&primary);
    assert!(conn.info("stats").has("sync_partial_ok", "1"));
    assert_warm_and_right(&replica);
    assert_eq!(states(&mut replica.connect(), ["later"]), [Miss]);
}

#[test]
fn a_restart_from_the_aof_is_warm_with_or_without_a_rewrite() {
    for preamble in [None, Some("yes"), Some("no")] {
        println!("rewritten with a preamble: {preamble:?}");
        let mut server = Server::builder().config(AOF).start();
        let mut conn = server.connect();
        stage(&mut conn);
        store_tagged(&mut conn, "later", "later");
        if let Some(preamble) = preamble {
            conn.ok(("CONFIG SET aof-use-rdb-preamble", preamble));
            rewrite_aof(&mut conn);
        }
        conn.call("CACHE.INVALIDATETAGS 1 later");
        server.restart();
        assert_eq!(states(&mut server.connect(), ["later"]), [Miss]);
        assert_carries_on(&server);
        server.restart();
        assert_eq!(states(&mut server.connect(), KEYS), [Miss, Miss, Miss, Miss, Hit]);
    }
}

#[test]
fn debug_reload_is_warm() {
    let server = Server::start();
    stage(&mut server.connect());
    server.connect().ok("DEBUG RELOAD");
    assert_carries_on(&server);
}

#[test]
fn a_primary_that_starts_from_an_rdb_reloads_tagged_entries_and_so_do_its_replicas() {
    let mut primary = Server::start();
    let mut conn = primary.connect();
    stage(&mut conn);
    conn.int("CACHE.SETJ untagged v 1h STALE 1h");
    conn.ok("SAVE");
    conn.call("CACHE.INVALIDATETAGS 1 live");
    primary.restart();
    for server in [&primary.replica(), &primary] {
        assert_eq!(states(&mut server.connect(), KEYS), [Miss; 5]);
        assert_eq!(states(&mut server.connect(), ["untagged"]), [Hit]);
    }
    store_tagged(&mut primary.connect(), "live", "live");
    assert_eq!(states(&mut primary.connect(), ["live"]), [Hit]);
}

#[test]
fn a_doubted_entry_stays_gone_after_failovers() {
    let mut first = Server::start();
    let mut conn = first.connect();
    store_tagged(&mut conn, "k", "lamp");
    conn.ok("SAVE");
    conn.call("CACHE.INVALIDATETAGS 1 lamp");
    first.restart();
    let second = first.replica();
    for (old, new) in [(&first, &second), (&second, &first)] {
        hand_over(old, new);
        assert_eq!([old, new].map(|server| states(&mut server.connect(), ["k"])), [[Miss]; 2]);
    }
}

#[test]
fn a_hold_reaches_a_replica_and_the_aof() {
    let mut primary = Server::builder().config(AOF).start();
    let replica = Server::builder().start_replica_of(&primary);
    primary.connect().call("CACHE.INVALIDATETAGS 1 lamp HOLD 1h");
    replica.await_sync(&primary);
    replica.connect().ok("REPLICAOF NO ONE");
    primary.restart();
    for server in [&primary, &replica] {
        assert!((1..=3_600_000).contains(&server.connect().int("CACHE.SETJ k v 1d TAGS 1 lamp")));
    }
}

#[test]
fn a_tagged_entry_that_a_client_applies_has_no_value() {
    let server = Server::builder().config(AOF).start();
    let mut conn = server.connect();
    conn.int("CACHE.SETJ k v 1h TAGS 1 lamp");
    let log = fs::read(server.dir().join("appendonlydir/appendonly.aof.1.incr.aof")).expect("the AOF");
    let (mut parser, mut rest) = (Parser::new(), &log[..]);
    let mut records = iter::from_fn(|| parser.parse_value(&mut rest).ok());
    let record = records.find(|record| record.items()[0].text() == "CACHE.APPLY").expect("the fill");
    assert_eq!(record.items()[2].text(), "2");
    conn.call("CACHE.INVALIDATETAGS 1 lamp");
    conn.call(("CACHE.APPLY", record.items()[1..].iter().filter_map(Reply::bytes).collect::<Vec<_>>()));
    assert_eq!(states(&mut conn, ["k"]), [Miss]);
}

#[test]
fn a_restored_entry_has_no_value_on_a_replica_or_after_a_restart_either() {
    let mut primary = Server::builder().config(AOF).start();
    let replica = Server::builder().start_replica_of(&primary);
    let mut conn = primary.connect();
    store_tagged(&mut conn, "k", "lamp");
    let payload: Vec<u8> = conn.get("DUMP k");
    conn.call("CACHE.INVALIDATETAGS 1 lamp");
    conn.ok(("RESTORE k 0", payload, "REPLACE"));
    assert_eq!(states(&mut conn, ["k"]), [Miss]);
    assert_replica_matches(&primary, &replica);
    replica.connect().ok("REPLICAOF NO ONE");
    primary.restart();
    for server in [&primary, &replica] {
        assert_eq!(states(&mut server.connect(), ["k"]), [Miss]);
    }
}

#[test]
fn an_overflow_brings_no_entry_back_on_a_promoted_replica() {
    let primary = Server::builder().config("cacheshield.max-tag-memory 1mb").start();
    let replica = primary.replica();
    let mut conn = primary.connect();
    store_tagged(&mut conn, "read", "read");
    store_tagged(&mut conn, "ended", "ended");
    conn.call("CACHE.INVALIDATETAGS 1 ended");
    for round in 0..40 {
        conn.call(("CACHE.INVALIDATETAGS 10000", (round * 10_000..(round + 1) * 10_000).collect::<Vec<_>>()));
        assert_eq!(conn.call("CACHE.GETLOCK read").read().state, Hit);
    }
    replica.await_sync(&primary);
    replica.connect().ok("REPLICAOF NO ONE");
    assert_eq!(states(&mut replica.connect(), ["ended"]), [Miss]);
}

#[test]
fn a_pair_that_restarts_from_its_rdb_files_brings_no_entry_back() {
    let mut primary = Server::start();
    let mut replica = primary.replica();
    store_tagged(&mut primary.connect(), "k", "lamp");
    replica.await_sync(&primary);
    for server in [&primary, &replica] {
        rig::eventually("it has saved", || server.connect().raw("SAVE").error().is_none());
    }
    primary.connect().call("CACHE.INVALIDATETAGS 1 lamp");
    replica.kill();
    primary.restart();
    replica.restart();
    replica.await_sync(&primary);
    hand_over(&primary, &replica);
    assert_eq!([&primary, &replica].map(|server| states(&mut server.connect(), ["k"])), [[Miss]; 2]);
}
