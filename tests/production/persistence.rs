//! What survives a restart, and the ways in which a lease could come back from the dead.

use std::fs;

use rig::{Conn, Reply, Server, State, eventually};

use crate::support::{fills, is_trusted, lease, snapshot, store_every_kind};

pub fn rewrite_aof(conn: &mut Conn) {
    conn.call("BGREWRITEAOF");
    eventually("the rewrite ends", || {
        let info = conn.info("persistence");
        info.has("aof_rewrite_in_progress", "0") && info.has("aof_rewrite_scheduled", "0")
    });
    assert!(conn.info("persistence").has("aof_last_bgrewrite_status", "ok"));
}

#[test]
fn every_kind_of_key_survives_every_kind_of_restart() {
    let aof = "appendonly yes\nappendfsync always\naof-use-rdb-preamble";
    let save: fn(&mut Conn) = |conn| conn.ok("SAVE");
    for (config, persist) in [
        ("appendonly no".to_owned(), save),
        (format!("{aof} no"), |_| {}),
        (format!("{aof} no"), rewrite_aof),
        (format!("{aof} yes"), rewrite_aof),
    ] {
        let mut server = Server::builder().config(&config).start();
        let mut conn = server.connect();
        store_every_kind(&mut conn);
        let token = lease(&mut conn, "k");
        persist(&mut conn);
        let before = snapshot(&mut conn);

        server.restart();
        let mut conn = server.connect();
        assert_eq!(snapshot(&mut conn), before, "{config}");
        assert_eq!(conn.stat("negative_entries"), 1);
        assert!(!is_trusted(&mut conn, "{s}filter"));
        assert!(!fills(&mut conn, "k", &token));
        assert_eq!(conn.read("CACHE.GETLOCK k").state, State::Miss, "a marker passed for a lease");
    }
}

#[test]
fn an_older_snapshot_revives_no_token() {
    let mut server = Server::start();
    let mut conn = server.connect();
    let token = lease(&mut conn, "k");
    conn.ok("SAVE");
    conn.int("CACHE.INVALIDATE k");
    server.restart();
    assert!(!fills(&mut server.connect(), "k", &token));
}

#[test]
fn a_marker_that_leaves_and_comes_back_revives_no_token() {
    let server = Server::start();
    let mut conn = server.connect();
    for round_trip in [
        &["SWAPDB 0 1", "SWAPDB 0 1"][..],
        &["RENAME k other", "RENAME other k"],
        &["MOVE k 1", "SELECT 1", "MOVE k 0", "SELECT 0"],
        &["COPY k other", "COPY other k REPLACE"],
        &["DEBUG RELOAD"],
    ] {
        let token = lease(&mut conn, "k");
        assert!(conn.pipeline(round_trip.iter().copied()).iter().all(|reply| reply.error().is_none()));
        assert!(!fills(&mut conn, "k", &token), "{round_trip:?}");
        conn.ok("FLUSHALL");
    }

    let token = lease(&mut conn, "k");
    let payload: Vec<u8> = conn.get("DUMP k");
    conn.int("DEL k");
    conn.ok(("RESTORE k 0", payload));
    assert!(!fills(&mut conn, "k", &token));
}

#[test]
fn a_lease_follows_neither_a_copy_nor_a_rename() {
    let server = Server::start();
    let mut conn = server.connect();
    let token = lease(&mut conn, "k");
    assert_eq!(conn.int("COPY k copy"), 1);
    assert!(!fills(&mut conn, "copy", &token));
    assert_eq!(server.connect().read("CACHE.GETLOCK copy").state, State::Miss);
    assert_eq!(server.connect().read("CACHE.GETLOCK k").state, State::Wait);

    conn.ok("RENAME k renamed");
    assert!(!fills(&mut conn, "renamed", &token));
    assert_eq!(server.connect().read("CACHE.GETLOCK renamed").state, State::Miss);
}

/// The types' `free` then runs beside the main thread.
#[test]
fn lazy_freeing_keeps_the_gauges_right() {
    let server = Server::builder().config("lazyfree-lazy-user-del yes\nlazyfree-lazy-server-del yes").start();
    let mut conn = server.connect();
    for round in 0..10 {
        conn.pipeline((0..500).map(|id| format!("CACHE.SETNULL null:{id} 1h")));
        conn.pipeline((0..500).map(|id| format!("CACHE.GETLOCK leased:{round}:{id} LEASE 50ms")));
        conn.ok("FLUSHALL ASYNC");
    }
    conn.int("CACHE.SETNULL kept 1h");
    eventually("only the last entry is counted", || {
        conn.stat("negative_entries") == 1 && conn.stat("leases") == 0
    });
}

#[test]
fn only_keys_of_our_types_tie_a_snapshot_to_the_module() {
    let server = Server::start();
    let mut conn = server.connect();
    let start_without_module = |conn: &mut Conn| {
        conn.ok("SAVE");
        let rdb = fs::read(server.dir().join("dump.rdb")).expect("a snapshot");
        Server::builder().no_module().file("dump.rdb", rdb).try_start()
    };
    conn.int("CACHE.SETJ plain v 1h");
    conn.int("CACHE.SETNULL typed 1h");
    assert!(start_without_module(&mut conn).expect_err("a refusal").contains("cshield-e"));

    conn.int("DEL typed");
    let bare = start_without_module(&mut conn).expect("no auxiliary data in the snapshot");
    assert_eq!(bare.connect().text("GET plain"), "v");
}
