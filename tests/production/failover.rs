//! When a primary is replaced, values stay, leases go, and a key costs one extra load at most.

use rig::{Sentinel, Server, State, eventually};

use crate::support::{
    Herd, assert_replica_matches, build_filter, fills, is_trusted, lease, snapshot, store_every_kind,
};

/// The old primary's token is worthless here, and exactly one reader loads the key again.
pub fn assert_one_reload(server: &Server, key: &str, old_token: &str) {
    let mut conn = server.connect();
    assert!(!fills(&mut conn, key, old_token), "a token outlived its primary");
    let replies: Vec<_> =
        (0..5).map(|_| server.connect().read(("CACHE.GETLOCK", key, "LEASE", "10m"))).collect();
    let states: Vec<_> = replies.iter().map(|reply| reply.state).collect();
    assert_eq!(states, [State::Miss, State::Wait, State::Wait, State::Wait, State::Wait]);
    assert!(!fills(&mut conn, key, old_token), "an old token passed for a new one");
    assert!(fills(&mut conn, key, &replies[0].token()));
}

pub fn hand_over(old: &Server, new: &Server) {
    let mut conn = old.connect();
    eventually("the failover starts", || conn.raw("FAILOVER") == rig::Value::Okay);
    eventually("the replica is promoted", || new.is_primary());
    old.await_sync(new);
}

#[test]
fn a_planned_failover_keeps_values_and_sends_waiters_away() {
    let old = Server::start();
    let new = old.replica();
    store_every_kind(&mut old.connect());
    let mut herd = Herd::park(&old, "k", 5);
    let before = snapshot(&mut herd.loader);

    hand_over(&old, &new);
    herd.assert_sent_away(&old);
    assert_eq!(snapshot(&mut new.connect()), before);
    assert_one_reload(&new, "k", &herd.token);
    assert_replica_matches(&new, &old);
    assert_eq!(old.connect().stat("leases"), 0);
}

#[test]
fn a_lease_that_ends_while_a_failover_waits_for_its_replica_grants_nothing() {
    let old = Server::start();
    let new = old.replica();
    let mut herd = Herd::park(&old, "k", 3);
    new.freeze();
    let grants = herd.loader.pipeline([&herd.end_lease_soon(), "DEL k", "FAILOVER"]);
    assert_eq!(grants[2], rig::Value::Okay);
    std::thread::sleep(std::time::Duration::from_millis(600));
    new.thaw();
    eventually("the replica is promoted", || new.is_primary());
    herd.assert_sent_away(&old);
    assert_replica_matches(&new, &old);
}

#[test]
fn leases_and_trust_do_not_come_back_with_the_role() {
    let first = Server::start();
    let second = first.replica();
    let mut conn = first.connect();
    let token = conn.read("CACHE.GETLOCK k LEASE 10m LIMIT db 1").token();
    build_filter(&mut conn, "ids");

    hand_over(&first, &second);
    hand_over(&second, &first);
    assert_one_reload(&first, "k", &token);
    let mut conn = first.connect();
    assert!(!is_trusted(&mut conn, "ids"));
}

#[test]
fn demotion_sends_waiters_away_and_no_timer_writes_afterwards() {
    let (server, other) = (Server::start(), Server::start());
    let mut herd = Herd::park(&server, "k", 5);
    let demote = format!("REPLICAOF 127.0.0.1 {}", other.port());
    herd.loader.multi([&herd.end_lease_soon(), "DEL k", &demote]);
    herd.assert_sent_away(&server);
    std::thread::sleep(std::time::Duration::from_millis(400));
    assert_replica_matches(&other, &server);
}

#[test]
fn a_promoted_replica_keeps_holds() {
    let mut old = Server::start();
    let new = old.replica();
    old.connect().int("CACHE.INVALIDATE k HOLD 10m");
    new.await_sync(&old);
    old.kill();

    let mut conn = new.connect();
    conn.ok("REPLICAOF NO ONE");
    let token = lease(&mut conn, "k");
    let freshness = conn.int(("CACHE.SETJ k v 1h TOKEN", token));
    assert!((1..=600_000).contains(&freshness), "{freshness} ms outlasts the hold");
}

#[test]
fn sentinel_replaces_a_dead_primary() {
    let mut old = Server::start();
    let new = old.replica();
    let sentinel = Sentinel::watch(&old);
    store_every_kind(&mut old.connect());
    let mut herd = Herd::park(&old, "k", 3);
    let before = snapshot(&mut herd.loader);
    new.await_sync(&old);

    old.kill();
    assert_eq!(sentinel.await_new_primary(old.port()), new.port());
    assert_eq!(snapshot(&mut new.connect()), before);
    assert!(!is_trusted(&mut new.connect(), "{s}filter"));
    assert_one_reload(&new, "k", &herd.token);
}

#[test]
fn a_failover_that_sentinel_forces_ends_the_old_primarys_waits() {
    let old = Server::start();
    let new = old.replica();
    let sentinel = Sentinel::watch(&old);
    // Sentinel waits four of these periods before it demotes a primary that is still up.
    sentinel.server().connect().ok("SENTINEL DEBUG PUBLISH-PERIOD 200 INFO-PERIOD 200");
    let mut herd = Herd::park(&old, "k", 3);

    assert_eq!(sentinel.failover(), new.port());
    // The demotion also closes every client's connection.
    herd.assert_sent_away(&old);
    old.await_sync(&new);
    assert_one_reload(&new, "k", &herd.token);
    assert_replica_matches(&new, &old);
}
