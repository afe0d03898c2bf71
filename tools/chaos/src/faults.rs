//! What goes wrong. Faults come one at a time, and the fleet settles after each.

use std::thread::sleep;
use std::time::Duration;

use rand::seq::IndexedRandom;
use rand::{Rng, rngs::StdRng};
use rig::{Cluster, Conn, POLICIES};

use crate::fleet::{Fleet, Shard};
use crate::history::{Broken, Effect, Incident, Key, TAGS};
use crate::plan::Fault;
use crate::world::World;

impl Fault {
    pub(crate) fn applies_to(self, fleet: &Fleet) -> bool {
        match self {
            Self::MoveSlotByKey => fleet.cluster().is_some(),
            Self::MoveSlotAtomically => fleet.cluster().is_some_and(Cluster::has_atomic_moves),
            Self::AddShard => fleet.can_grow(),
            Self::SwapDb => fleet.cluster().is_none(),
            _ => true,
        }
    }

    pub(crate) fn inject(self, fleet: &mut Fleet, world: &World, rng: &mut StdRng) {
        let start = world.now();
        let effect = self.strike(fleet, world, rng);
        let span = world.since(start);
        world.history().incidents.push(Incident { fault: self, span, effect });
        fleet.settle();
    }

    fn strike(self, fleet: &mut Fleet, world: &World, rng: &mut StdRng) -> Effect {
        let target = Key(rng.random_range(0..TAGS));
        let shard = fleet.shard_of(target);
        let mut primary = fleet.nodes()[shard.primary].connect();
        let (spell, coin) = (Duration::from_millis(rng.random_range(0..600)), rng.random_bool(0.5));
        match self {
            Self::KillPrimary => {
                fleet.lose_primary(shard, spell);
                Effect::LossOf(fleet.nodes()[shard.primary].port())
            }
            Self::RestartPrimary => {
                fleet.restart(shard.primary, None);
                Effect::Handover
            }
            Self::RestartReplica => {
                fleet.restart(shard.replica, Some(shard.primary));
                Effect::Nothing
            }
            Self::PlannedFailover => {
                fleet.hand_over(shard);
                Effect::Handover
            }
            Self::MoveSlotByKey | Self::MoveSlotAtomically => {
                let cluster = fleet.cluster().expect("slots move only in a cluster");
                let others: Vec<_> =
                    cluster.primaries().into_iter().filter(|&n| n != shard.primary).collect();
                let (slot, to) =
                    (cluster.slot(target.to_string()), *others.choose(rng).expect("other shards"));
                if self == Self::MoveSlotAtomically {
                    cluster.move_slot_atomically(slot, to);
                } else {
                    move_by_key(cluster, slot, to, spell);
                }
                Effect::Handover
            }
            Self::AddShard => {
                let to = fleet.grow();
                let cluster = fleet.cluster().expect("only a cluster grows");
                // All through its first import, the new primary serves keys but is in no slot map.
                move_by_key(cluster, cluster.slot(target.to_string()), to, spell + Duration::from_secs(2));
                // No later fault moves this slot, so the shard never ends up empty and is never made a replica.
                cluster.move_slot(cluster.slot("unused"), to);
                if cluster.has_atomic_moves() {
                    cluster.move_slot_atomically(cluster.slot(Key(target.0 + 1).to_string()), to);
                }
                Effect::Handover
            }
            Self::Pause => {
                primary.ok((
                    "CLIENT PAUSE",
                    spell.as_millis() as u64 + 1,
                    if coin { "ALL" } else { "WRITE" },
                ));
                sleep(spell);
                compare_replica(fleet, shard, world);
                Effect::Nothing
            }
            Self::KillClients => {
                primary.call("CLIENT KILL TYPE normal");
                Effect::Wipe
            }
            Self::Flush => {
                primary.ok(*["FLUSHALL SYNC", "FLUSHALL ASYNC", "FLUSHDB"].choose(rng).expect("three"));
                Effect::Wipe
            }
            // Old values never come back after they have missed invalidations: no cache could make that safe.
            Self::SwapDb if coin => {
                primary.multi(["SWAPDB 0 1", "SWAPDB 0 1"]);
                Effect::Wipe
            }
            Self::SwapDb => {
                primary.ok("SWAPDB 0 1");
                sleep(spell);
                primary.multi(["SELECT 1", "FLUSHDB"]);
                Effect::Wipe
            }
            Self::RewriteAof => {
                primary.ok(("CONFIG SET aof-use-rdb-preamble", if coin { "yes" } else { "no" }));
                // An automatic rewrite may be under way already, which serves as well.
                primary.raw("BGREWRITEAOF");
                Effect::Nothing
            }
            Self::Evict => {
                let done = world.history().incidents.iter().filter(|each| each.fault == self).count();
                squeeze(&mut primary, target, POLICIES[done % POLICIES.len()]);
                Effect::Wipe
            }
        }
    }
}

/// Stays for half of `spell` on each side of sending the keys.
fn move_by_key(cluster: &Cluster, slot: u16, to: usize, spell: Duration) {
    let from = cluster.begin_move(slot, to);
    sleep(spell / 2);
    cluster.migrate_keys(slot, from, to);
    sleep(spell / 2);
    cluster.finish_move(slot, from, to);
}

/// Leaves the server a little room, and writes several times that much into `beside`'s slot.
fn squeeze(primary: &mut Conn, beside: Key, policy: &str) {
    let memory = primary.info("memory");
    let used = memory.field::<u64>("used_memory") - memory.field::<u64>("mem_not_counted_for_evict");
    primary.ok(("CONFIG SET maxmemory-policy", policy, "maxmemory", used + 300_000));
    let ballast: Vec<_> = (0..400).map(|index| format!("{beside}:ballast:{index}")).collect();
    for batch in ballast.chunks(10) {
        primary.pipeline(batch.iter().map(|key| ("SETEX", key, 60, &[0_u8; 4000][..])));
        sleep(Duration::from_millis(20));
    }
    primary.ok("CONFIG SET maxmemory 0");
    primary.call(("DEL", ballast));
}

/// Holds writes and expiry back for as long as it takes to compare digests.
pub(crate) fn compare_replica(fleet: &Fleet, shard: Shard, world: &World) {
    let (primary, replica) = (&fleet.nodes()[shard.primary], &fleet.nodes()[shard.replica]);
    let mut conn = primary.connect();
    conn.ok("CLIENT PAUSE 60000 WRITE");
    replica.await_sync(primary);
    let digests = [conn.text("DEBUG DIGEST"), replica.connect().text("DEBUG DIGEST")];
    conn.ok("CLIENT UNPAUSE");
    world.history().count("replica comparisons");
    if digests[0] != digests[1] {
        world.violate(Broken::ReplicaDiffers, format!("node {}: {digests:?}", replica.port()));
    }
}
