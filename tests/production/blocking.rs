//! The servers wake nobody when a key goes away, so the module has to.

use rig::{Reply, Server, State, eventually};

use crate::support::{Herd, assert_replica_matches, await_answer, fills, lease};

#[test]
fn no_way_of_removing_a_key_strands_its_waiters() {
    for removal in [
        &["DEL k"][..],
        &["UNLINK k"],
        &["PEXPIRE k 1"],
        &["RENAME k elsewhere"],
        &["MOVE k 1"],
        &["FLUSHDB"],
        &["FLUSHALL ASYNC"],
        &["SWAPDB 0 1"],
        &["DEBUG RELOAD"],
        &["SET k v", "DEL k"],
    ] {
        println!("{removal:?}");
        let server = Server::start();
        let mut herd = Herd::park(&server, "k", 3);
        let end_lease = herd.end_lease_soon();
        herd.loader.multi([end_lease.as_str()].iter().chain(removal).copied());
        herd.assert_taken_over();
    }
}

#[test]
fn eviction_of_the_marker_strands_no_waiter() {
    let server = Server::builder().config("maxmemory-policy allkeys-random").start();
    let mut herd = Herd::park(&server, "k", 3);
    let mut conn = server.connect();
    conn.pipeline(["CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"]);
    assert_eq!(conn.stat("leases_evicted"), 1);

    // The refused fill still reaches those who were waiting for it.
    assert!(!fills(&mut herd.loader, "k", &herd.token));
    for waiter in &mut herd.waiters {
        let reply = waiter.recv_read();
        assert!(reply.state == State::Hit || reply.state == State::Miss, "{reply:?}");
    }
}

#[test]
fn a_value_from_another_command_reaches_the_waiters() {
    for write in
        [&["SET k v"][..], &["SET other v", "RENAME other k"], &["SET other v", "COPY other k REPLACE"]]
    {
        let server = Server::start();
        let mut herd = Herd::park(&server, "k", 2);
        herd.loader.multi(write.iter().copied());
        for waiter in &mut herd.waiters {
            assert_eq!(await_answer(waiter, "k").text(), "v", "{write:?}");
        }
    }
}

#[test]
fn a_foreign_type_in_the_key_ends_the_wait() {
    let server = Server::start();
    let mut herd = Herd::park(&server, "k", 2);
    let end_lease = herd.end_lease_soon();
    herd.loader.multi([&end_lease, "DEL k", "RPUSH k item"]);
    for waiter in &mut herd.waiters {
        let reply = waiter.recv();
        assert!(
            reply.error().map_or_else(|| reply.read().state == State::Wait, |e| e.starts_with("WRONGTYPE"))
        );
    }
    assert_eq!(herd.loader.int("LLEN k"), 1);
}

#[test]
fn a_fill_and_a_delete_in_one_transaction_answer_the_waiters() {
    let server = Server::start();
    let mut herd = Herd::park(&server, "k", 3);
    herd.loader.multi([&format!("CACHE.SETJ k v 1h TOKEN {}", herd.token), "DEL k"]);
    for waiter in &mut herd.waiters {
        assert_eq!(waiter.recv_read().text(), "v");
    }
    assert_eq!(herd.loader.int("EXISTS k"), 0);
}

/// A signal runs every waiter's callback, and one that stays blocked must not write.
#[test]
fn waiters_that_stay_blocked_write_nothing() {
    let server = Server::start();
    let _replica = server.replica();
    let mut herd = Herd::park(&server, "k", 20);
    let mut conn = server.connect();
    let changes = |conn: &mut rig::Conn| conn.info("persistence").field::<i64>("rdb_changes_since_last_save");

    let before = changes(&mut conn);
    assert_eq!(conn.int(("CACHE.RELEASE k", &herd.token)), 1);
    conn.await_blocked(19);
    assert!(changes(&mut conn) - before < 10, "the writes grow with the number of waiters");
    assert_eq!(conn.stat("grants"), 2);
    herd.assert_taken_over();
}

#[test]
fn transactions_and_scripts_are_never_blocked() {
    let server = Server::start();
    lease(&mut server.connect(), "k");
    let mut conn = server.connect();
    conn.set_timeout(std::time::Duration::from_secs(30));
    assert_eq!(conn.multi(["CACHE.GETLOCK k WAIT 60s"])[0].read().state, State::Wait);
    let script = "return redis.call('CACHE.GETLOCK', KEYS[1], 'WAIT', '60s')";
    assert_eq!(conn.read(("EVAL", script, 1, "k")).state, State::Wait);
}

/// On Valkey 9.1, a module that subscribes to keyspace events leaves the client in the target database.
#[test]
fn a_client_stays_in_its_database_after_move_and_copy() {
    let server = Server::start();
    let mut conn = server.connect();
    conn.ok("SET home 0");
    conn.int("CACHE.SETJ k v 1h STALE 1h");
    for command in ["COPY k k DB 1", "MOVE k 2"] {
        assert_eq!(conn.int(command), 1);
        assert_eq!(conn.int("EXISTS home"), 1, "after {command}");
    }
}

#[test]
fn a_takeover_happens_in_the_waiters_database() {
    let server = Server::start();
    let replica = server.replica();
    let (mut loader, mut waiter) = (server.connect(), server.connect());
    loader.ok("SELECT 3");
    waiter.ok("SELECT 3");
    let token = lease(&mut loader, "k");
    waiter.send("CACHE.GETLOCK k WAIT 60s");
    loader.await_blocked(1);
    loader.multi([&format!("CACHE.EXTEND k {token} 50ms"), "DEL k"]);
    waiter.recv_read().token();

    replica.await_sync(&server);
    for node in [&server, &replica] {
        let databases: Vec<_> = node.connect().info("keyspace").keys().cloned().collect();
        assert_eq!(databases, ["db3"]);
    }
}

/// A server that is busy with a script still closes connections, and tells the module so in mid-script.
#[test]
fn a_holder_that_disconnects_during_a_slow_script_is_replaced_after_it() {
    let server = Server::builder().config("busy-reply-threshold 10").start();
    let replica = server.replica();
    let (mut holder, mut waiter, mut admin) = (server.connect(), server.connect(), server.connect());
    holder.read("CACHE.GETLOCK k LEASE 10m AUTORELEASE").token();
    waiter.send("CACHE.GETLOCK k WAIT 60s");
    admin.await_blocked(1);

    let mut scripter = server.connect();
    scripter.send(("EVAL", "while true do end", 0));
    eventually("the server is busy", || admin.raw("PING").error().is_some());
    drop(holder);
    admin.error("PING");
    admin.ok("SCRIPT KILL");
    assert!(fills(&mut admin, "k", &waiter.recv_read().token()));
    assert_replica_matches(&server, &replica);
}

#[test]
fn waiters_are_served_with_io_threads() {
    let server = Server::builder().config("io-threads 2").start();
    let mut herd = Herd::park(&server, "k", 40);
    herd.waiters.drain(..10);
    herd.loader.await_blocked(30);
    herd.loader.int(herd.end_lease_soon());
    herd.assert_taken_over();
}
