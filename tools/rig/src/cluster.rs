//! A three-shard cluster. Nodes are named by their index in [`Cluster::nodes`].

use crate::builder::Builder;
use crate::conn::Conn;
use crate::poll::eventually;
use crate::port::Port;
use crate::reply::{Info, Reply};
use crate::server::{Flavor, Server};

const SHARDS: usize = 3;
const SLOTS: usize = 16_384;

/// A run of slots, with the ports of its primary and then its replicas.
type SlotRange = (i64, i64, Vec<u16>);

#[derive(Debug)]
pub struct Cluster {
    /// At first nodes 0 to 2 are the primaries, and each later node `i` is a replica of node `i % 3`.
    pub nodes: Vec<Server>,
    _bus_ports: Vec<Port>,
}

impl Cluster {
    /// Starts three primaries with `replicas` replicas each, and waits until all agree on the slots.
    /// A node counts as down after three seconds of silence, unless the recipe says otherwise.
    pub fn start(recipe: &Builder, replicas: usize) -> Self {
        let bus_ports: Vec<_> = (0..SHARDS * (1 + replicas)).map(|_| Port::reserve()).collect();
        let start_node = |bus: &Port| {
            let recipe = recipe.clone().default_config(
                "cluster-enabled yes
                 cluster-node-timeout 3000
                 cluster-replica-validity-factor 0
                 cluster-allow-replica-migration no
                 repl-ping-replica-period 1",
            );
            recipe.config(format!("cluster-port {}", bus.number())).start()
        };
        let nodes: Vec<_> = bus_ports.iter().map(start_node).collect();
        for (index, node) in nodes.iter().enumerate() {
            let mut conn = node.connect();
            conn.ok(("CLUSTER SET-CONFIG-EPOCH", index + 1));
            if index < SHARDS {
                conn.ok(("CLUSTER ADDSLOTSRANGE", index * SLOTS / SHARDS, (index + 1) * SLOTS / SHARDS - 1));
            }
            for (earlier, bus) in nodes.iter().zip(&bus_ports).take(index) {
                conn.ok(("CLUSTER MEET 127.0.0.1", earlier.port(), bus.number()));
            }
        }
        let cluster = Self { nodes, _bus_ports: bus_ports };
        for (index, replica) in cluster.nodes.iter().enumerate().skip(SHARDS) {
            let (mut conn, primary) = (replica.connect(), cluster.id(index % SHARDS));
            eventually("a replica knows its primary", || {
                conn.raw(("CLUSTER REPLICATE", &primary)).error().is_none()
            });
        }
        for (index, replica) in cluster.nodes.iter().enumerate().skip(SHARDS) {
            replica.await_sync(&cluster.nodes[index % SHARDS]);
        }
        eventually("every node knows every replica", || {
            let complete = |(_, _, ports): &SlotRange| ports.len() == 1 + replicas;
            cluster.running().all(|node| slot_map(node).iter().all(complete))
        });
        cluster.await_stable();
        cluster
    }

    /// The node's cluster id.
    pub fn id(&self, node: usize) -> String {
        self.nodes[node].connect().text("CLUSTER MYID")
    }

    pub fn slot(&self, key: impl AsRef<[u8]>) -> u16 {
        self.any_node().connect().get(("CLUSTER KEYSLOT", key.as_ref()))
    }

    /// The primary that serves `slot`, as the first running node sees it.
    pub fn owner(&self, slot: u16) -> usize {
        let map = slot_map(self.any_node());
        let range = map.iter().find(|(first, last, _)| (*first..=*last).contains(&i64::from(slot)));
        self.node_at(range.expect("every slot is served").2[0])
    }

    /// The node that listens on `port`.
    pub fn node_at(&self, port: u16) -> usize {
        self.nodes.iter().position(|node| node.port() == port).expect("a port of this cluster")
    }

    /// A new connection to the primary that serves `key`.
    pub fn connect_for(&self, key: impl AsRef<[u8]>) -> Conn {
        self.nodes[self.owner(self.slot(key))].connect()
    }

    /// The running nodes that are primaries.
    pub fn primaries(&self) -> Vec<usize> {
        self.running().filter(|node| node.is_primary()).map(|node| self.node_at(node.port())).collect()
    }

    /// The running nodes that replicate `primary`.
    pub fn replicas_of(&self, primary: usize) -> Vec<usize> {
        let port = self.nodes[primary].port().to_string();
        let follows = |node: &&Server| node.connect().info("replication").has("master_port", &port);
        self.running().filter(follows).map(|node| self.node_at(node.port())).collect()
    }

    /// Waits until the running nodes are all healthy, and agree on a running primary for every slot.
    /// They must agree on the epoch too: a node that takes a slot without knowing it can lose the slot to
    /// old gossip, and two nodes then redirect to each other for good.
    pub fn await_stable(&self) {
        eventually("the cluster is stable", || {
            let owners = |node: &Server| -> Vec<_> {
                slot_map(node).into_iter().map(|(first, last, ports)| (first, last, ports[0])).collect()
            };
            let info = |node: &Server| Info::parse(&node.connect().text("CLUSTER INFO"));
            let agreed = owners(self.any_node());
            let epoch: u64 = info(self.any_node()).field("cluster_current_epoch");
            agreed.iter().all(|(_, _, port)| self.nodes[self.node_at(*port)].is_running())
                && self.running().all(|node| {
                    let info = info(node);
                    info.has("cluster_state", "ok")
                        && info.field::<u64>("cluster_current_epoch") == epoch
                        && owners(node) == agreed
                        && !sees_a_replica_with_slots(node)
                })
        });
    }

    /// Promotes `replica` by a planned failover, and waits until the cluster is stable.
    pub fn failover(&self, replica: usize) {
        let node = &self.nodes[replica];
        node.connect().ok("CLUSTER FAILOVER");
        eventually("the replica is promoted", || node.is_primary());
        self.await_stable();
    }

    /// Moves a slot key by key, as `redis-cli --cluster reshard` does. Its three steps follow.
    pub fn move_slot(&self, slot: u16, to: usize) {
        let from = self.begin_move(slot, to);
        self.migrate_keys(slot, from, to);
        self.finish_move(slot, from, to);
    }

    /// Marks the slot as importing and migrating, and returns the node that it is leaving.
    pub fn begin_move(&self, slot: u16, to: usize) -> usize {
        let from = self.owner(slot);
        self.nodes[to].connect().ok(("CLUSTER SETSLOT", slot, "IMPORTING", self.id(from)));
        self.nodes[from].connect().ok(("CLUSTER SETSLOT", slot, "MIGRATING", self.id(to)));
        from
    }

    /// Sends keys over until the slot is empty. It never passes `REPLACE`, so a `BUSYKEY` panics.
    pub fn migrate_keys(&self, slot: u16, from: usize, to: usize) {
        let mut source = self.nodes[from].connect();
        eventually("the slot is empty", || {
            let keys: Vec<Vec<u8>> = source.get(("CLUSTER GETKEYSINSLOT", slot, 1000));
            if !keys.is_empty() {
                source.call(("MIGRATE 127.0.0.1", self.nodes[to].port(), "", 0, 60_000, "KEYS", &keys));
            }
            keys.is_empty()
        });
    }

    /// Gives the slot to `to`, and waits until the cluster is stable.
    pub fn finish_move(&self, slot: u16, from: usize, to: usize) {
        let id = self.id(to);
        let others = self.primaries().into_iter().filter(|node| ![to, from].contains(node));
        for node in [to, from].into_iter().chain(others) {
            self.nodes[node].connect().ok(("CLUSTER SETSLOT", slot, "NODE", &id));
        }
        self.await_stable();
    }

    /// Whether this server has [`Self::move_slot_atomically`]: Redis from 8.4, and Valkey from 9.0.
    pub fn has_atomic_moves(&self) -> bool {
        let node = self.any_node();
        node.version() >= if node.flavor() == Flavor::Valkey { (9, 0) } else { (8, 4) }
    }

    /// Moves a slot by the server's own atomic migration, and waits until the cluster is stable.
    pub fn move_slot_atomically(&self, slot: u16, to: usize) {
        let (node, command) = match self.any_node().flavor() {
            Flavor::Redis => (to, format!("CLUSTER MIGRATION IMPORT {slot} {slot}")),
            Flavor::Valkey => (
                self.owner(slot),
                format!("CLUSTER MIGRATESLOTS SLOTSRANGE {slot} {slot} NODE {}", self.id(to)),
            ),
        };
        self.nodes[node].connect().call(command);
        eventually("the slot has moved", || self.owner(slot) == to);
        self.await_stable();
    }

    fn running(&self) -> impl Iterator<Item = &Server> {
        self.nodes.iter().filter(|node| node.is_running())
    }

    fn any_node(&self) -> &Server {
        self.running().next().expect("a running node")
    }
}

/// A demoted primary can read its successor's last message as a replica after its first as a primary. It then
/// takes each of them for the other's replica until the next ping, and meanwhile `KEYS`, `SCAN` or `DBSIZE`
/// hangs Redis 8.8 for good, with or without a module.
fn sees_a_replica_with_slots(node: &Server) -> bool {
    node.connect().text("CLUSTER NODES").lines().any(|line| {
        let fields: Vec<_> = line.split(' ').collect();
        matches!(fields[..], [_, _, flags, _, _, _, _, _, _slots, ..] if flags.contains("slave"))
    })
}

fn slot_map(node: &Server) -> Vec<SlotRange> {
    let reply = node.connect().call("CLUSTER SLOTS");
    let ranges = reply.items().iter().map(Reply::items).map(|range| {
        let ports = range[2..].iter().map(|node| node.items()[1].int() as u16);
        (range[0].int(), range[1].int(), ports.collect())
    });
    let mut ranges: Vec<SlotRange> = ranges.collect();
    ranges.sort();
    ranges
}
