//! A hit without a token writes nothing. And client-side caching follows `CACHE.GET`.

use rig::{Conn, Reply, Server, Value};

use crate::support::{fills, lease, store_every_kind};

/// Reads that get no token, with the keys that they touch.
const QUIET_READS: [&str; 10] = [
    "CACHE.GETLOCK {s}plain",
    "CACHE.XFETCH {s}plain",
    "CACHE.GETLOCK {s}loaded LIMIT db 1 AUTORELEASE",
    "CACHE.XFETCH {s}forever",
    "CACHE.GETLOCK {s}refreshing REFRESH",
    "CACHE.GETLOCK {s}null",
    "CACHE.MGETLOCK 3 {s}plain {s}loaded {s}null",
    "CACHE.GETGUARD {s}loaded {s}filter real",
    "CACHE.GETGUARD {s}absent {s}filter unknown",
    "CACHE.GET {s}stale",
];

/// The keys of the invalidations that arrived before now.
fn invalidations(conn: &mut Conn) -> Vec<String> {
    conn.send("PING");
    let mut keys = Vec::new();
    while let Value::Push { data, .. } = conn.recv() {
        keys.extend(data[0].items().iter().map(Reply::text));
    }
    keys
}

#[test]
fn a_read_without_a_token_writes_nothing() {
    // During a background fsync the server holds writes back, and the file would grow later.
    let server =
        Server::builder().config("appendonly yes\nappendfsync no\nrepl-ping-replica-period 3600").start();
    let _replica = server.replica();
    let mut conn = server.connect();
    let keys = store_every_kind(&mut conn);
    let (mut watcher, mut tracker) = (server.connect(), server.connect3());
    watcher.ok(("WATCH {s}absent", &keys));
    tracker.ok("CLIENT TRACKING ON BCAST");
    let written = |conn: &mut Conn| {
        let info = conn.info("all");
        ["master_repl_offset", "aof_current_size", "rdb_changes_since_last_save"]
            .map(|name| info.field::<u64>(name))
    };

    let before = written(&mut conn);
    for read in QUIET_READS {
        conn.call(read);
        assert_eq!(written(&mut conn), before, "{read}");
        assert_eq!(invalidations(&mut tracker), [""; 0], "{read}");
    }
    watcher.ok("MULTI");
    assert_eq!(watcher.call("EXEC"), Value::Array(vec![]), "WATCH was aborted");
}

#[test]
fn each_change_of_a_value_aborts_watch_and_invalidates_local_copies() {
    let server = Server::start();
    let (mut writer, mut client) = (server.connect(), server.connect3());
    client.ok("CLIENT TRACKING ON");
    for change in [
        "CACHE.SETJ k new 1h",
        "CACHE.SETJ k new 1h STALE 1h",
        "CACHE.SETJ k new 1h TOKEN <token>",
        "CACHE.SETNULL k",
        "CACHE.INVALIDATE k",
        "CACHE.INVALIDATE k STALE 1m",
        "CACHE.INVALIDATE k HOLD 1m",
    ] {
        writer.int("CACHE.SETJ k old 1h STALE 1h");
        let token = writer.read("CACHE.GETLOCK k REFRESH").token();
        invalidations(&mut client);
        assert_eq!(client.read("CACHE.GET k").text(), "old");
        client.ok("WATCH k");

        assert!(writer.int(change.replace("<token>", &token)) > 0);
        assert_eq!(invalidations(&mut client), ["k"], "{change}");
        client.ok("MULTI");
        assert_eq!(client.call("EXEC"), Value::Nil, "{change}");
    }
}

#[test]
fn a_refused_fill_disturbs_nobody() {
    let server = Server::start();
    let (mut writer, mut client) = (server.connect(), server.connect3());
    let token = lease(&mut writer, "k");
    writer.int("CACHE.SETJ k newer 1h STALE 1h");
    client.ok("CLIENT TRACKING ON");
    client.read("CACHE.GET k");
    assert!(!fills(&mut writer, "k", &token));
    assert_eq!(writer.int(("CACHE.RELEASE k", &token)), 0);
    assert_eq!(invalidations(&mut client), [""; 0]);
}

#[test]
fn a_write_that_changes_nothing_leaves_watchers_alone() {
    let server = Server::start();
    let (mut writer, mut watcher) = (server.connect(), server.connect());
    writer.int("RPUSH list a");
    watcher.ok("WATCH list absent");
    assert!(writer.error("CACHE.SETJ list v 1h").starts_with("WRONGTYPE"));
    assert!(!fills(&mut writer, "absent", "made-up"));
    assert_eq!((writer.int("CACHE.INVALIDATE absent"), writer.int("CACHE.EXTEND absent made-up 1s")), (0, 0));
    watcher.ok("MULTI");
    assert_eq!(watcher.call("EXEC"), Value::Array(vec![]), "WATCH was aborted");
}

#[test]
fn a_replica_invalidates_its_own_clients_copies() {
    let primary = Server::start();
    let replica = primary.replica();
    let (mut writer, mut client) = (primary.connect(), replica.connect3());
    writer.int("CACHE.SETJ k old 1h STALE 1h");
    replica.await_sync(&primary);
    client.ok("CLIENT TRACKING ON");
    assert_eq!(client.read("CACHE.GET k").text(), "old");
    writer.int("CACHE.INVALIDATE k STALE 1m");
    replica.await_sync(&primary);
    assert_eq!(invalidations(&mut client), ["k"]);
}
