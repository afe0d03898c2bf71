//! `CACHE.GETGUARD`.

use rig::{Server, State};

use crate::Filters;

#[test]
fn a_rejection_is_null_and_creates_nothing() {
    let server = Server::start();
    let mut conn = server.connect();
    conn.build("f");
    let changes = conn.info("persistence").field::<u64>("rdb_changes_since_last_save");
    for options in ["", "WAIT 10s", "REFRESH", "LIMIT db 1 FRESH AUTORELEASE"] {
        let read = conn.read(format!("CACHE.GETGUARD k f nobody {options}"));
        assert_eq!((read.state, read.value, read.token, read.ms), (State::Null, None, None, 0));
    }
    assert_eq!(conn.int("EXISTS k"), 0);
    assert_eq!(conn.info("persistence").field::<u64>("rdb_changes_since_last_save"), changes);
    assert_eq!((conn.stat("guard_rejections"), conn.stat("guard_bypasses"), conn.stat("grants")), (4, 0, 0));
}

#[test]
fn a_known_id_is_read_as_by_getlock() {
    let server = Server::start();
    let (mut conn, mut waiter) = (server.connect(), server.connect());
    conn.build("f");
    let read = conn.read("CACHE.GETGUARD k f id:1 LEASE 77s");
    assert_eq!((read.state, read.ms), (State::Miss, 77_000));
    waiter.send("CACHE.GETGUARD k f id:1 WAIT 60s");
    conn.await_blocked(1);
    conn.call(("CACHE.SETJ k v 60 TOKEN", read.token()));
    assert_eq!(waiter.recv_read().text(), "v");
}

#[test]
fn the_filter_is_asked_only_when_there_is_nothing_to_serve() {
    let server = Server::start();
    let mut conn = server.connect();
    conn.build("f");
    conn.call("CACHE.SETJ k v 600 STALE 600");
    assert_eq!(conn.read("CACHE.GETGUARD k f nobody").state, State::Hit);
    conn.call("CACHE.INVALIDATE k STALE 600");
    assert_eq!(conn.read("CACHE.GETGUARD k f nobody FRESH").state, State::Null);
    assert_eq!(conn.read("CACHE.GETGUARD k f nobody").state, State::Stale);
    conn.call("CACHE.SETNULL k 600");
    assert!(conn.read("CACHE.GETGUARD k f nobody").ms > 0);
    assert_eq!(conn.stat("guard_rejections"), 1);
}

#[test]
fn a_deleted_filter_that_is_added_to_lets_everything_through() {
    let server = Server::start();
    let mut conn = server.connect();
    let losses = ["DEL f", "UNLINK f", "FLUSHDB", "FLUSHALL ASYNC", "PEXPIREAT f 1"];
    for (round, loss) in losses.into_iter().enumerate() {
        conn.build("f");
        let token = conn.text("CACHE.BF.BEGIN f 0.01 100");
        conn.call(loss);
        assert_eq!(conn.read(format!("CACHE.GETGUARD missing:{round} f id:1")).state, State::Miss);
        conn.call("CACHE.BF.ADD f stray");
        assert_eq!(conn.int(("CACHE.BF.COMMIT f", token)), 0);
        assert_eq!(conn.read(format!("CACHE.GETGUARD stray:{round} f id:1")).state, State::Miss);
        assert_eq!(conn.passed("f", 0..100), 100);
    }
    assert_eq!((conn.stat("guard_rejections"), conn.stat("guard_bypasses")), (0, 5 * 102));
}

#[test]
fn an_evicted_filter_that_is_added_to_lets_everything_through() {
    let server = Server::builder().config("maxmemory-policy allkeys-lru").start();
    let mut conn = server.connect();
    conn.build("f");
    conn.ok("CONFIG SET maxmemory 1");
    rig::eventually("the filter is evicted", || conn.int("DBSIZE") == 0);
    conn.ok("CONFIG SET maxmemory 0");
    conn.call("CACHE.BF.ADD f stray");
    assert_eq!(conn.passed("f", 0..100), 100);
    assert_eq!(conn.read("CACHE.GETGUARD k f id:1").state, State::Miss);
}

#[test]
fn the_guard_works_in_scripts_and_transactions() {
    let server = Server::start();
    let mut conn = server.connect();
    conn.build("f");
    let script = "return redis.call('CACHE.GETGUARD', KEYS[1], KEYS[2], ARGV[1])[1]";
    assert_eq!(conn.text(("EVAL", script, 2, "k", "f", "late")), "null");
    let replies = conn.multi(["CACHE.BF.ADD f late", "CACHE.GETGUARD k f late"]);
    assert_eq!(rig::Reply::read(&replies[1]).state, State::Miss);
}
