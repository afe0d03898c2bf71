//! The servers of a run, and the ways to replace a primary.
//!
//! Automatic failover is off except while a fault waits for one. A slow machine therefore can't cause
//! a failover that the history doesn't know about.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rig::{Builder, Cluster, Port, Reply, Sentinel, Server, eventually};

use crate::growth;
use crate::history::Key;
use crate::plan::{Plan, Topology};
use crate::world::Directory;

/// Without `fsync`, the AOF is written before each reply, so `kill -9` and a restart lose nothing.
const CONFIG: &str = "appendonly yes
    appendfsync no
    cluster-node-timeout 2000
    cluster-replica-no-failover yes";

pub enum Fleet {
    Watched { nodes: Vec<Server>, sentinel: Box<Sentinel>, recipe: Builder },
    Sharded { cluster: Cluster, recipe: Builder, spare_buses: [Port; 2], has_grown: bool },
}

/// Indices into [`Fleet::nodes`].
#[derive(Clone, Copy)]
pub struct Shard {
    pub primary: usize,
    pub replica: usize,
}

impl Fleet {
    pub fn start(plan: &Plan) -> Self {
        let recipe = Server::builder().binary(&plan.server).config(CONFIG);
        let fleet = match plan.topology {
            Topology::Cluster => {
                let (cluster, spare_buses) = (Cluster::start(&recipe, 1), [Port::reserve(), Port::reserve()]);
                Self::Sharded { cluster, recipe, spare_buses, has_grown: false }
            }
            Topology::Sentinel => {
                let primary = recipe.start();
                let replica = primary.replica();
                let sentinel = Box::new(Sentinel::watch(&primary));
                sentinel.server().connect().ok("SENTINEL DEBUG INFO-PERIOD 300 PING-PERIOD 200");
                set_down_after(&sentinel, NEVER_MS);
                Self::Watched { nodes: vec![primary, replica], sentinel, recipe }
            }
        };
        fleet.settle();
        fleet
    }

    pub fn nodes(&self) -> &[Server] {
        let (Self::Watched { nodes, .. } | Self::Sharded { cluster: Cluster { nodes, .. }, .. }) = self;
        nodes
    }

    fn node_mut(&mut self, node: usize) -> &mut Server {
        let (Self::Watched { nodes, .. } | Self::Sharded { cluster: Cluster { nodes, .. }, .. }) = self;
        &mut nodes[node]
    }

    pub fn cluster(&self) -> Option<&Cluster> {
        match self {
            Self::Sharded { cluster, .. } => Some(cluster),
            Self::Watched { .. } => None,
        }
    }

    pub fn can_grow(&self) -> bool {
        matches!(self, Self::Sharded { has_grown: false, .. })
    }

    /// Adds a shard with no slots, and returns its primary.
    pub fn grow(&mut self) -> usize {
        let Self::Sharded { cluster, recipe, spare_buses, has_grown } = self else {
            panic!("only a cluster grows")
        };
        *has_grown = true;
        growth::add_shard(cluster, recipe, spare_buses)
    }

    pub fn directory(&self) -> Directory {
        match self {
            Self::Watched { sentinel, .. } => Directory::Sentinel(sentinel.server().port()),
            Self::Sharded { cluster, .. } => {
                Directory::Cluster(cluster.nodes.iter().map(Server::port).collect())
            }
        }
    }

    /// The shards that have both their nodes in place.
    pub fn shards(&self) -> Vec<Shard> {
        let nodes = self.nodes();
        let shard_of = |replica: usize| {
            let port: u16 = nodes[replica].connect().info("replication").get("master_port")?.parse().ok()?;
            let primary = nodes.iter().position(|node| node.port() == port && node.is_primary())?;
            Some(Shard { primary, replica })
        };
        (0..nodes.len()).filter_map(shard_of).collect()
    }

    pub fn shard_of(&self, key: Key) -> Shard {
        let owner = self.cluster().map(|cluster| cluster.owner(cluster.slot(key.to_string())));
        let found = self.shards().into_iter().find(|shard| owner.is_none_or(|node| node == shard.primary));
        found.expect("a settled fleet has a replica for each primary")
    }

    /// Waits until any node could be killed: each primary has a replica in step, and each AOF is whole.
    pub fn settle(&self) {
        let nodes = self.nodes();
        eventually("each primary has a replica", || self.shards().len() == nodes.len() / 2);
        if let Some(cluster) = self.cluster() {
            cluster.await_stable();
        }
        for shard in self.shards() {
            nodes[shard.replica].await_sync(&nodes[shard.primary]);
        }
        for mut conn in nodes.iter().map(Server::connect) {
            eventually("the AOF is rewritten", || {
                let info = conn.info("persistence");
                info.has("aof_rewrite_in_progress", "0") && info.has("aof_rewrite_scheduled", "0")
            });
            assert!(conn.info("persistence").has("aof_last_bgrewrite_status", "ok"), "a rewrite failed");
        }
    }

    /// Waits, once the clients have gone, until no lease, waiter or inbox is left.
    pub fn await_idle(&self) {
        for mut conn in self.nodes().iter().map(Server::connect) {
            conn.await_blocked(0);
            for gauge in ["leases", "waiters", "inboxes"] {
                eventually(&format!("no {gauge} are left"), || conn.stat(gauge) == 0);
            }
        }
    }

    pub fn write_to_a_replica(&self) {
        let mut conn = self.nodes()[self.shards()[0].replica].connect();
        conn.ok("DEBUG POPULATE 1");
    }

    /// `kill -9`, and a restart from the AOF in the same role.
    pub fn restart(&mut self, node: usize, follow: Option<usize>) {
        if let Self::Watched { nodes, recipe, .. } = self {
            let role = follow.map(|primary| format!("replicaof 127.0.0.1 {}", nodes[primary].port()));
            nodes[node].reconfigure(recipe.clone().config(role.unwrap_or_default()));
        }
        self.node_mut(node).restart();
    }

    /// A planned failover, which pauses writes until the replica has them all.
    pub fn hand_over(&self, shard: Shard) {
        let (old, new) = (&self.nodes()[shard.primary], &self.nodes()[shard.replica]);
        match self {
            Self::Watched { sentinel, .. } => {
                // Sentinel would take a failover that it did not lead for a fault.
                let mut conn = sentinel.server().connect();
                conn.ok(("SENTINEL REMOVE", Sentinel::SERVICE));
                let mut primary = old.connect();
                eventually("the failover starts", || primary.raw("FAILOVER").error().is_none());
                eventually("the replica is promoted", || new.is_primary());
                conn.ok(("SENTINEL MONITOR", Sentinel::SERVICE, "127.0.0.1", new.port(), 1));
                set_down_after(sentinel, NEVER_MS);
            }
            Self::Sharded { .. } => {
                // An attempt lapses after five seconds, which it does if the last election was recent.
                let mut asked: Option<Instant> = None;
                eventually("the replica is promoted", || {
                    if asked.is_none_or(|at| at.elapsed() > Duration::from_secs(6)) {
                        new.connect().raw("CLUSTER FAILOVER");
                        asked = Some(Instant::now());
                    }
                    new.is_primary()
                });
            }
        }
    }

    /// Kills a primary after it has taken writes for `lag` that its replica never gets. Sentinel or
    /// the cluster promotes the replica, and the old primary comes back to follow it.
    pub fn lose_primary(&mut self, shard: Shard, lag: Duration) {
        if let Self::Watched { sentinel, .. } = self {
            sentinel.await_replicas(1);
        }
        let (old, new) = (&self.nodes()[shard.primary], &self.nodes()[shard.replica]);
        new.await_sync(old);
        new.freeze();
        old.connect().call("CLIENT KILL TYPE replica");
        sleep(lag);
        let old_port = old.port();
        self.node_mut(shard.primary).kill();

        let new = &self.nodes()[shard.replica];
        new.thaw();
        if let Self::Watched { sentinel, .. } = self {
            set_down_after(sentinel, 1000);
            sentinel.await_new_primary(old_port);
            set_down_after(sentinel, NEVER_MS);
        } else {
            let new = &self.nodes()[shard.replica];
            new.connect().ok("CONFIG SET cluster-replica-no-failover no");
            eventually("the replica is elected", || new.is_primary());
            new.connect().ok("CONFIG SET cluster-replica-no-failover yes");
        }
        self.restart(shard.primary, Some(shard.replica));
    }
}

const NEVER_MS: u32 = 600_000;

fn set_down_after(sentinel: &Sentinel, ms: u32) {
    let options = ("down-after-milliseconds", ms, "failover-timeout", 2000);
    sentinel.server().connect().ok(("SENTINEL SET", Sentinel::SERVICE, options));
}
