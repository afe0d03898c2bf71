//! The rig itself, on stock servers: a rig that hid a crash would make every other test worthless.

use rig::{Builder, Cluster, Sentinel, Server, eventually};

fn stock() -> Builder {
    Server::builder().no_module()
}

#[test]
fn a_restart_keeps_the_port_and_the_files() {
    let mut server = stock().start();
    let mut conn = server.connect();
    conn.ok(("SET k", b"a \0 b"));
    conn.ok("SAVE");
    server.restart();
    assert_eq!(server.connect3().text("GET k"), "a \0 b");
}

#[test]
fn a_server_that_refuses_to_start_gives_its_log() {
    let log = stock().config("no-such-setting 1").try_start().unwrap_err();
    assert!(log.contains("no-such-setting"), "{log}");
}

#[test]
#[should_panic(expected = "the server on port")]
fn a_crash_fails_the_test() {
    let server = stock().config("crash-memcheck-enabled no").start();
    assert!(server.connect().try_call("DEBUG PANIC").is_err());
}

#[test]
fn sentinel_promotes_the_replica_of_a_killed_primary() {
    let mut primary = stock().start();
    let replica = primary.replica();
    let sentinel = Sentinel::watch(&primary);
    primary.connect().ok("SET k v");
    replica.await_sync(&primary);
    primary.kill();
    assert_eq!(sentinel.await_new_primary(primary.port()), replica.port());
    assert_eq!(replica.connect().text("GET k"), "v");
}

#[test]
fn a_key_follows_its_slot_through_moves_and_a_failover() {
    let cluster = Cluster::start(&stock(), 1);
    let slot = cluster.slot("k");
    cluster.connect_for("k").ok("SET k v");

    let mut owner = (cluster.owner(slot) + 1) % 3;
    cluster.move_slot(slot, owner);
    if cluster.has_atomic_moves() {
        owner = (owner + 1) % 3;
        cluster.move_slot_atomically(slot, owner);
    }
    assert_eq!(cluster.nodes[owner].connect().text("GET k"), "v");

    let replica = cluster.replicas_of(owner)[0];
    cluster.failover(replica);
    eventually("the replica owns the slot", || cluster.owner(slot) == replica);
    assert_eq!(cluster.connect_for("k").text("GET k"), "v");
}
