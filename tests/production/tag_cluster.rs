//! Tags in a cluster: finding every primary, and slots that move.

use std::collections::BTreeSet;

use rig::State::{Hit, Miss};
use rig::{Cluster, Port, Reply, Server, eventually};

use crate::support::{lease, states, store_tagged};

const KEYS: [&str; 3] = ["{s}tagged", "{s}loading", "{s}untagged"];

/// The id that a node gives for itself, and the id, host and port of each other primary.
fn invalidate(node: &Server) -> (String, BTreeSet<(String, String, i64)>) {
    let reply = node.connect().call("CACHE.INVALIDATETAGS 1 lamp");
    let others = reply.items()[1].items().iter().map(Reply::items);
    (reply.items()[0].text(), others.map(|node| (node[0].text(), node[1].text(), node[2].int())).collect())
}

fn address(node: &Server) -> (String, String, i64) {
    (node.connect().text("CLUSTER MYID"), "127.0.0.1".to_owned(), node.port().into())
}

#[test]
fn the_reply_lists_every_other_primary_even_one_with_no_slots() {
    let cluster = Cluster::start(&Server::builder(), 1);
    let bus = Port::reserve();
    let empty =
        Server::builder().config(format!("cluster-enabled yes\ncluster-port {}", bus.number())).start();
    let first = &cluster.nodes[0];
    first.connect().ok(("CLUSTER MEET 127.0.0.1", empty.port(), bus.number()));
    let others = BTreeSet::from([&cluster.nodes[1], &cluster.nodes[2], &empty].map(address));
    eventually("the new primary is listed", || invalidate(first) == (cluster.id(0), others.clone()));
    eventually("it lists the rest", || invalidate(&empty).1.len() == 3);
}

/// An invalidation reaches the target before the slot does, and the source after the slot has left.
/// Neither the entry nor a load from the source may then count on the target, its replica or its AOF.
fn check_move(mut cluster: Cluster, move_slot: fn(&Cluster, u16, usize)) {
    let slot = cluster.slot("{s}");
    let from = cluster.owner(slot);
    let to = (from + 1) % 3;
    let mut source = cluster.nodes[from].connect();
    store_tagged(&mut source, "{s}tagged", "lamp");
    let token = lease(&mut source, "{s}loading");
    source.int("CACHE.SETJ {s}untagged v 1h STALE 1h");

    invalidate(&cluster.nodes[to]);
    move_slot(&cluster, slot, to);
    let mut target = cluster.nodes[to].connect();
    assert_eq!(target.int(("CACHE.SETJ {s}loading old 1h TOKEN", token, "TAGS", 1, "lamp")), 0);
    assert_eq!(states(&mut target, KEYS), [Miss, Miss, Hit], "on the target");
    store_tagged(&mut target, "{s}new", "lamp");

    let replica = cluster.replicas_of(to)[0];
    cluster.nodes[replica].await_sync(&cluster.nodes[to]);
    // Frozen, the replica can neither take over nor sync again while its primary restarts.
    cluster.nodes[replica].freeze();
    cluster.nodes[to].restart();
    let mut target = cluster.nodes[to].connect();
    eventually("the target serves", || target.raw("CACHE.GET {s}untagged").error().is_none());
    assert_eq!(states(&mut target, KEYS), [Miss, Miss, Hit], "from the target's AOF");
    assert_eq!(states(&mut target, ["{s}new"]), [Hit]);

    cluster.nodes[to].kill();
    cluster.nodes[replica].thaw();
    let mut promoted = cluster.nodes[replica].connect();
    promoted.ok("CLUSTER FAILOVER TAKEOVER");
    eventually("the replica serves", || promoted.raw("CACHE.GET {s}untagged").error().is_none());
    assert_eq!(states(&mut promoted, KEYS), [Miss, Miss, Hit], "on the target's replica");
    assert_eq!(states(&mut promoted, ["{s}new"]), [Hit]);
}

fn start() -> Cluster {
    Cluster::start(&Server::builder().config("appendonly yes\nappendfsync no"), 1)
}

#[test]
fn a_tagged_entry_does_not_survive_a_move_key_by_key() {
    check_move(start(), Cluster::move_slot);
}

#[test]
fn a_tagged_entry_does_not_survive_an_atomic_move() {
    let cluster = start();
    if cluster.has_atomic_moves() {
        check_move(cluster, Cluster::move_slot_atomically);
    } else {
        let error = cluster.nodes[0].connect().error("CLUSTER MIGRATION STATUS ALL");
        assert!(error.contains("subcommand"), "this server has atomic moves after all: {error}");
    }
}

#[test]
fn a_failed_primary_is_listed_for_as_long_as_it_has_slots() {
    let mut cluster = Cluster::start(&Server::builder(), 0);
    let failed = address(&cluster.nodes[2]);
    let mut conn = cluster.nodes[2].connect();
    let slots = conn.call("CLUSTER SLOTS");
    let range = slots.items().iter().map(Reply::items).find(|range| range[2].items()[2].text() == failed.0);
    let range = range.expect("it has slots");
    cluster.nodes[2].kill();
    let mut conn = cluster.nodes[0].connect();
    eventually("it is marked as failed", || conn.text("CLUSTER NODES").contains("master,fail "));
    assert!(invalidate(&cluster.nodes[0]).1.contains(&failed));
    conn.ok(("CLUSTER DELSLOTSRANGE", range[0].int(), range[1].int()));
    assert_eq!(invalidate(&cluster.nodes[0]).1.len(), 1);
}
