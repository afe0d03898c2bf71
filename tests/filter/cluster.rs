//! Filters in a cluster.

use rig::{Cluster, Server, State, Value, eventually};

use crate::{Filters, digest};

/// Moves a trusted filter of several chunks, in mid-rebuild, to another shard and back.
fn there_and_back(cluster: &Cluster, key: &str, move_slot: impl Fn(u16, usize)) {
    let slot = cluster.slot(key);
    let home = cluster.owner(slot);
    for to in [(home + 1) % 3, home] {
        let mut conn = cluster.connect_for(key);
        conn.build(key);
        let token = conn.text(("CACHE.BF.BEGIN", key, 0.01, 2_000_000));
        conn.add(key, 0..100);
        // The new owner takes the filter whatever its own cap.
        cluster.nodes[to].connect().ok("CONFIG SET cacheshield.max-filter-size 1kb");
        move_slot(slot, to);
        eventually("the old owner has dropped the key", || conn.int(("CLUSTER COUNTKEYSINSLOT", slot)) == 0);

        let mut conn = cluster.nodes[to].connect();
        conn.assert_lapsed(key, "restored");
        assert_eq!(conn.int(("CACHE.BF.COMMIT", key, token)), 0);
        conn.add(key, 100..200);
        let replica = &cluster.nodes[cluster.replicas_of(to)[0]];
        replica.await_sync(&cluster.nodes[to]);
        assert_eq!(digest(&mut replica.connect()), digest(&mut conn));
        conn.ok("CONFIG SET cacheshield.max-filter-size 512mb");
    }
}

#[test]
fn slot_moves_and_failovers_keep_the_bits_and_end_trust() {
    let cluster = Cluster::start(&Server::builder().config("cluster-node-timeout 15000"), 1);
    let mut conn = cluster.connect_for("{a}ids");
    conn.build("{a}ids");
    assert_eq!(conn.read("CACHE.GETGUARD {a}k {a}ids nobody").state, State::Null);
    assert!(conn.error("CACHE.GETGUARD {b}k {a}ids nobody").starts_with("CROSSSLOT"));

    // This key's slot leaves the same shard, which must not disturb the filter that stays.
    let home = cluster.owner(cluster.slot("{a}ids"));
    let key = (0..).map(|n| format!("f{n}")).find(|key| cluster.owner(cluster.slot(key)) == home).unwrap();
    there_and_back(&cluster, &key, |slot, to| cluster.move_slot(slot, to));
    if cluster.has_atomic_moves() {
        there_and_back(&cluster, &key, |slot, to| cluster.move_slot_atomically(slot, to));
    }
    conn.assert_guards("{a}ids");

    cluster.failover(home + 3);
    cluster.connect_for("{a}ids").assert_lapsed("{a}ids", "restored");
    cluster.nodes[home].await_sync(&cluster.nodes[home + 3]);
    // Nodes refuse a failover to one that they don't yet know as a replica.
    let id = cluster.id(home + 3);
    let knows = |node: &Server| matches!(node.connect().raw(("CLUSTER REPLICAS", &id)), Value::Array(replicas) if replicas.len() == 1);
    eventually("every node knows the new replica", || cluster.nodes.iter().all(knows));
    cluster.failover(home);
    cluster.connect_for("{a}ids").assert_lapsed("{a}ids", "role-change");
}
