//! A large value is not multiplied by its waiters, nor sent again when only its header changes.

use std::fs;

use rig::{Conn, Reply, Server, State};

use crate::support::{Herd, assert_replica_matches, await_answer, snapshot};

#[test]
fn eight_megabytes_to_a_hundred_slow_waiters_evict_nothing() {
    let server = Server::builder().config("maxmemory 256mb\nmaxmemory-policy allkeys-lru").start();
    let mut herd = Herd::park(&server, "k", 100);
    let conn = &mut herd.loader;
    conn.ok("DEBUG POPULATE 50000 other 1000");
    let value = vec![b'x'; 8 << 20];
    assert!(conn.int(("CACHE.SETJ k", &value, "1h", "TOKEN", &herd.token)) > 0);

    // Nobody reads a reply until the server has answered everybody. Each poll is a chance to evict.
    conn.await_blocked(0);
    let mut served = 0;
    for waiter in &mut herd.waiters {
        let reply = waiter.recv_read();
        assert!(reply.state == State::Wait || reply.value.as_ref() == Some(&value), "{reply:?}");
        served += usize::from(reply.state == State::Hit);
    }
    let peak: i64 = conn.info("memory").field("used_memory_peak");
    assert!(served > 0 && peak < 256 << 20, "{served} were served, with {peak} bytes in use");
    assert_eq!((conn.int("DBSIZE"), conn.info("stats").field("evicted_keys")), (50_001, 0));
}

#[test]
fn waiters_that_read_all_get_the_value() {
    let server = Server::builder().config("maxmemory 64mb\nmaxmemory-policy allkeys-lru").start();
    let mut herd = Herd::park(&server, "k", 20);
    let value = vec![b'x'; 4 << 20];
    herd.loader.int(("CACHE.SETJ k", &value, "1h", "TOKEN", &herd.token));
    std::thread::scope(|scope| {
        for waiter in &mut herd.waiters {
            scope.spawn(|| assert!(await_answer(waiter, "k").value.as_ref() == Some(&value)));
        }
    });
}

/// Changes the header of `k` in each way that keeps its value.
fn change_headers(conn: &mut Conn) {
    conn.int("CACHE.INVALIDATE k STALE 30m HOLD 20m");
    let token = conn.read("CACHE.GETLOCK k LEASE 10m").token();
    conn.int(("CACHE.EXTEND k", &token, "5m"));
    conn.int(("CACHE.RELEASE k", &token, "BACKOFF", "1m"));
    conn.int("CACHE.INVALIDATE k STALE 10m HOLD 1h");
}

#[test]
fn a_change_of_header_replicates_and_logs_no_value() {
    let mut primary = Server::builder().config("appendonly yes\nappendfsync always").start();
    let replica = Server::builder().start_replica_of(&primary);
    let chained = replica.replica();
    let mut conn = primary.connect();
    let value = "0123456789".repeat(100_000);
    let log = primary.dir().join("appendonlydir/appendonly.aof.1.incr.aof");
    let written = |conn: &mut Conn| {
        [conn.info("replication").field("master_repl_offset"), fs::metadata(&log).expect("the AOF").len()]
    };

    conn.int(("CACHE.SETJ k", &value, "1h", "STALE", "1h"));
    let before = written(&mut conn);
    change_headers(&mut conn);
    for (before, after) in before.into_iter().zip(written(&mut conn)) {
        assert!((1..4000).contains(&(after - before)), "{} bytes were written", after - before);
    }
    // A plain string has no header to change, so it is sent whole as it becomes an entry.
    conn.ok(("SETEX plain 3600", &value));
    conn.int("CACHE.INVALIDATE plain STALE 30m");

    assert_replica_matches(&primary, &replica);
    assert_replica_matches(&replica, &chained);
    let stale = chained.connect().read("CACHE.GET k");
    assert!(stale.state == State::Stale && stale.text() == value);
    let expected = snapshot(&mut conn);
    primary.restart();
    assert_eq!(snapshot(&mut primary.connect()), expected);
}

#[test]
fn a_header_for_a_value_that_a_replica_lacks_invents_none() {
    let primary = Server::start();
    let replica = Server::builder().config("replica-read-only no").start_replica_of(&primary);
    let mut conn = primary.connect();
    conn.int(("CACHE.SETJ k", "x".repeat(2000), "1h", "STALE", "1h"));
    replica.await_sync(&primary);
    replica.connect().int("DEL k");
    change_headers(&mut conn);
    replica.await_sync(&primary);
    assert_eq!(replica.connect().call("CACHE.GET k").read().state, State::Miss);
}
