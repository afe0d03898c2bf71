//! A build whose builder has died is void, and its memory comes back with no command on its key.

use rig::{Conn, Reply, Server, Value, eventually};

use crate::{Filters, digest, used_memory};

const INBOX: &str = "0123456789abcdef";
/// About 30 MB.
const LARGE: &str = "0.01 20000000";

fn await_memory_back(conn: &mut Conn, before: i64) {
    eventually("the build's memory is freed", || used_memory(conn) < before + 5_000_000);
}

#[test]
fn at_its_timeout_a_rebuild_is_dropped_and_a_first_build_deleted_on_replicas_too() {
    let primary = Server::start();
    let replica = primary.replica();
    let mut conn = primary.connect();
    conn.ok("SELECT 3");
    conn.build("f");
    let before = used_memory(&mut conn);
    conn.text("CACHE.BF.BEGIN later 0.01 100");
    let tokens = ["f", "first"].map(|key| conn.text(format!("CACHE.BF.BEGIN {key} {LARGE} TIMEOUT 300ms")));
    await_memory_back(&mut conn, before);
    replica.await_sync(&primary);
    assert_eq!(digest(&mut replica.connect()), digest(&mut conn));
    assert_eq!((conn.int("EXISTS first"), conn.int("EXISTS later")), (0, 1));
    assert_eq!(conn.int(("CACHE.BF.COMMIT f", &tokens[0])), 0);
    conn.assert_guards("f");

    conn.ok("CONFIG SET cacheshield.build-timeout 1ms");
    conn.text("CACHE.BF.BEGIN f 0.01 100 NX");
    eventually("NX may start another", || conn.call("CACHE.BF.BEGIN f 0.01 100 NX") != Value::Nil);
}

#[test]
fn a_timeout_leaves_alone_whatever_has_taken_the_builds_place() {
    let server = Server::start();
    let mut conn = server.connect();
    let begin = |key: &str| format!("CACHE.BF.BEGIN {key} 0.01 100 TIMEOUT 200ms");
    let kept = [
        ("vouched", "CACHE.BF.TRUST vouched"),
        ("restarted", "CACHE.BF.BEGIN restarted 0.01 100"),
        ("string", "SET string v"),
        ("renamed", "RENAME renamed elsewhere"),
    ];
    for (key, then) in kept {
        conn.multi([begin(key), then.to_owned()]);
    }
    conn.text(begin("last"));
    eventually("the last build is deleted", || conn.int("EXISTS last") == 0);
    assert_eq!(conn.int("EXISTS vouched restarted string elsewhere"), 4);
}

#[test]
fn a_build_is_void_once_its_inbox_closes() {
    let server = Server::start();
    let (mut conn, mut inbox) = (server.connect(), server.connect());
    let begin = |key: &str| format!("CACHE.BF.BEGIN {key} {LARGE} NX INBOX {INBOX}");
    assert_eq!((conn.error(begin("f")), conn.int("EXISTS f")), ("ERR no such inbox".to_owned(), 0));
    conn.build("f");
    let before = used_memory(&mut conn);
    inbox.call(("CACHE.INBOX", INBOX));
    let committed = conn.text(format!("CACHE.BF.BEGIN done 0.01 100 INBOX {INBOX}"));
    assert_eq!(conn.int(("CACHE.BF.COMMIT done", committed)), 1);
    let token = conn.text(begin("f"));
    conn.text(begin("first"));
    assert_eq!(conn.call(begin("f")), Value::Nil);
    drop(inbox);
    eventually("the build is void", || conn.about("f", "build_ms") == Value::Nil);

    // An inbox of the same id is another inbox.
    let mut reopened = server.connect();
    reopened.call(("CACHE.INBOX", INBOX));
    await_memory_back(&mut conn, before);
    assert_eq!((conn.int(("CACHE.BF.COMMIT f", token)), conn.int("EXISTS first")), (0, 0));
    conn.assert_guards("f");
    assert_eq!(conn.about("done", "state").text(), "trusted");
}

#[test]
fn nothing_is_freed_while_writes_are_paused() {
    let primary = Server::start();
    let _replica = primary.replica();
    let mut conn = primary.connect();
    conn.multi(["CACHE.BF.BEGIN f 0.01 100 TIMEOUT 1ms", "CLIENT PAUSE 600000 WRITE"]);
    let mut clock = || conn.info("server").field::<u64>("server_time_usec");
    let paused_at = clock();
    eventually("the timer has had its chance", || clock() > paused_at + 200_000);
    assert_eq!(conn.int("EXISTS f"), 1);
    conn.ok("CLIENT UNPAUSE");
    eventually("the build is deleted", || conn.int("EXISTS f") == 0);
}

#[test]
fn a_swap_frees_the_rebuilds_that_it_voids() {
    let server = Server::start();
    let mut conn = server.connect();
    conn.build("f");
    let before = used_memory(&mut conn);
    conn.text(format!("CACHE.BF.BEGIN f {LARGE}"));
    conn.ok("SWAPDB 0 1");
    await_memory_back(&mut conn, before);
    conn.ok("SELECT 1");
    conn.assert_lapsed("f", "swapdb");
}

#[test]
fn a_promoted_replica_frees_the_rebuild_that_it_was_following() {
    let first = Server::start();
    let second = first.replica();
    let (mut conn, mut promoted) = (first.connect(), second.connect());
    conn.build("f");
    let before = used_memory(&mut promoted);
    conn.text(format!("CACHE.BF.BEGIN f {LARGE}"));
    second.await_sync(&first);
    assert!(used_memory(&mut promoted) > before + 20_000_000);
    conn.ok("FAILOVER");
    await_memory_back(&mut promoted, before);
    eventually("the roles are swapped", || !first.is_primary());
    first.await_sync(&second);
    assert_eq!(digest(&mut conn), digest(&mut promoted));
    promoted.assert_lapsed("f", "restored");
}
