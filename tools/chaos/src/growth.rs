//! Adds a shard to a running cluster.

use rig::{Builder, Cluster, Port, eventually};

/// What the rig gives a cluster's first nodes.
const CONFIG: &str = "cluster-enabled yes
    cluster-replica-validity-factor 0
    cluster-allow-replica-migration no
    repl-ping-replica-period 1";

/// Starts a primary with no slots and its replica, and waits until every node knows both. Returns the primary.
pub fn add_shard(cluster: &mut Cluster, recipe: &Builder, buses: &[Port; 2]) -> usize {
    let primary = cluster.nodes.len();
    for bus in buses {
        let node = recipe.clone().config(CONFIG).config(format!("cluster-port {}", bus.number())).start();
        for old in &cluster.nodes {
            old.connect().ok(("CLUSTER MEET 127.0.0.1", node.port(), bus.number()));
        }
        cluster.nodes.push(node);
    }
    let (primary_id, replica_id) = (cluster.id(primary), cluster.id(primary + 1));
    let mut replica = cluster.nodes[primary + 1].connect();
    eventually("the new replica knows its primary", || {
        replica.raw(("CLUSTER REPLICATE", &primary_id)) == rig::Value::Okay
    });
    for node in &cluster.nodes {
        let mut conn = node.connect();
        eventually("every node knows the new shard", || {
            let known = conn.text("CLUSTER NODES");
            known.lines().filter(|line| !line.contains("handshake")).count() == cluster.nodes.len()
                && known.lines().any(|line| line.starts_with(&replica_id) && line.contains(&primary_id))
        });
    }
    cluster.await_stable();
    primary
}
