//! `CLIENT PAUSE`, `KILL` and `UNBLOCK` with waiters parked.

use std::thread::sleep;
use std::time::Duration;

use rig::{Conn, Reply, Server, State, eventually};

use crate::support::{Herd, assert_replica_matches, fills};

/// Long enough for a module timer to fire. If it is late, a test proves less but still passes.
const TIMERS_FIRE: Duration = Duration::from_millis(600);

/// The ids of the blocked clients, oldest first.
fn blocked_ids(conn: &mut Conn) -> Vec<u64> {
    let list = conn.text("CLIENT LIST");
    let blocked = list.lines().filter(|line| line.contains(" flags=b"));
    blocked.map(|line| line[3..].split(' ').next().and_then(|id| id.parse().ok()).expect("an id")).collect()
}

/// A replicated write from a timer during a pause crashes every server.
#[test]
fn a_lease_that_ends_during_a_pause_is_taken_over_after_it() {
    for (mode, change) in [("WRITE", "PING"), ("ALL", "PING"), ("WRITE", "DEL k"), ("WRITE", "FLUSHALL")] {
        let server = Server::start();
        let replica = server.replica();
        let mut herd = Herd::park(&server, "k", 3);
        herd.loader.multi([&herd.end_lease_soon(), change, &format!("CLIENT PAUSE 800 {mode}")]);
        herd.assert_taken_over();
        assert_replica_matches(&server, &replica);
    }
}

#[test]
fn nothing_is_written_during_a_pause() {
    let server = Server::start();
    let replica = server.replica();
    let mut herd = Herd::park(&server, "k", 2);
    let mut holder = server.connect();
    holder.read("CACHE.GETLOCK auto LEASE 10m AUTORELEASE").token();
    let mut heir = server.connect();
    heir.send("CACHE.GETLOCK auto WAIT 60s");
    herd.loader.await_blocked(3);

    let end_lease = herd.end_lease_soon();
    let conn = &mut herd.loader;
    conn.multi([&end_lease, "CACHE.GETLOCK lonely LEASE 100ms", "CLIENT PAUSE 60000 WRITE"]);
    let before = conn.text("DEBUG DIGEST");
    drop(holder);
    sleep(TIMERS_FIRE);
    assert_eq!(conn.text("DEBUG DIGEST"), before);

    conn.ok("CLIENT UNPAUSE");
    heir.recv_read().token();
    herd.assert_taken_over();
    assert_replica_matches(&server, &replica);
}

#[test]
fn a_wait_that_runs_out_during_a_pause_grants_nothing() {
    let server = Server::start();
    let _replica = server.replica();
    let mut herd = Herd::park(&server, "k", 1);
    let id = blocked_ids(&mut herd.loader)[0];
    herd.loader.multi([&herd.end_lease_soon(), "DEL k", "CLIENT PAUSE 60000 WRITE"]);
    sleep(TIMERS_FIRE);
    herd.loader.call(("CLIENT UNBLOCK", id, "TIMEOUT"));
    assert_eq!(herd.waiters[0].recv_read().state, State::Wait);
    assert_eq!(herd.loader.int("DBSIZE"), 0);
}

#[test]
fn a_write_pause_holds_locking_reads_but_not_cache_get() {
    let server = Server::start();
    let (mut conn, mut locker) = (server.connect(), server.connect());
    conn.int("CACHE.SETJ k v 1h STALE 1h");
    conn.ok("CLIENT PAUSE 60000 WRITE");
    locker.send("CACHE.GETLOCK k");
    conn.await_blocked(1);
    assert_eq!(conn.read("CACHE.GET k").text(), "v");
    conn.ok("CLIENT UNPAUSE");
    assert_eq!(locker.recv_read().text(), "v");
}

#[test]
fn a_killed_waiter_is_forgotten_and_never_promoted() {
    let server = Server::start();
    let mut herd = Herd::park(&server, "k", 3);
    let id = blocked_ids(&mut herd.loader)[0];
    assert_eq!(herd.loader.int(("CLIENT KILL ID", id)), 1);
    herd.waiters.remove(0);
    eventually("two waiters are counted", || herd.loader.stat("waiters") == 2);
    herd.loader.int(("CACHE.RELEASE k", &herd.token));
    herd.assert_taken_over();
}

#[test]
fn a_waiter_killed_in_the_transaction_that_wakes_it_leaves_the_lease_to_the_next() {
    let server = Server::start();
    let mut herd = Herd::park(&server, "k", 3);
    let id = blocked_ids(&mut herd.loader)[0];
    herd.loader.multi([format!("CACHE.RELEASE k {}", herd.token), format!("CLIENT KILL ID {id}")]);
    herd.waiters.remove(0);
    herd.assert_taken_over();
}

#[test]
fn killing_every_client_leaves_no_waiter_and_no_autoreleased_lease() {
    let server = Server::start();
    let mut conn = server.connect();
    let mut clients: Vec<_> = (0..20).map(|_| server.connect()).collect();
    for client in &mut clients {
        client.send("CACHE.GETLOCK k LEASE 10m WAIT 60s AUTORELEASE");
    }
    conn.await_blocked(19);
    conn.call("CLIENT KILL TYPE normal");
    eventually("nothing is left", || conn.stat("waiters") + conn.stat("leases") == 0);
    assert_eq!(conn.read("CACHE.GETLOCK k").state, State::Miss);
}

#[test]
fn client_unblock_answers_one_waiter_and_leaves_the_rest() {
    let server = Server::start();
    let mut herd = Herd::park(&server, "k", 3);
    let ids = blocked_ids(&mut herd.loader);
    assert_eq!(herd.loader.int(("CLIENT UNBLOCK", ids[0], "TIMEOUT")), 1);
    assert_eq!(herd.waiters[0].recv_read().state, State::Wait);
    assert_eq!(herd.loader.int(("CLIENT UNBLOCK", ids[1], "ERROR")), 1);
    assert!(herd.waiters[1].recv().error().is_some_and(|error| error.starts_with("UNBLOCKED")));
    eventually("one waiter is counted", || herd.loader.stat("waiters") == 1);

    assert!(fills(&mut herd.loader, "k", &herd.token));
    assert_eq!(herd.waiters[2].recv_read().text(), "v");
    // A second reply to the same read would show up here.
    for waiter in &mut herd.waiters {
        assert_eq!(waiter.text("PING"), "PONG");
    }
}

#[test]
fn a_shutdown_that_waits_for_its_replica_survives_the_end_of_a_lease() {
    let mut server = Server::builder().config("shutdown-timeout 1").start();
    let replica = server.replica();
    let mut herd = Herd::park(&server, "k", 2);
    replica.freeze();
    herd.loader.multi([&herd.end_lease_soon(), "DEL k"]);
    server.shutdown("NOSAVE");
}
