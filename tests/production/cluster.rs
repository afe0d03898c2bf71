//! Three shards: routing, resharding and failover, with waiters parked.

use cacheshield_core::slot::slot_of;
use rig::{Cluster, Reply, Server, State, eventually};

use crate::failover::assert_one_reload;
use crate::support::{
    Herd, assert_replica_matches, build_filter, fills, is_trusted, lease, snapshot, store_every_kind,
};

type Move = fn(&Cluster, u16, usize);

/// Failovers happen only when a test asks, however slow the machine is.
fn start(replicas: usize) -> Cluster {
    Cluster::start(
        &Server::builder().config("cluster-replica-no-failover yes\ncluster-node-timeout 60000"),
        replicas,
    )
}

fn ways_to_move(cluster: &Cluster) -> Vec<Move> {
    let atomic = cluster.has_atomic_moves().then_some(Cluster::move_slot_atomically as Move);
    [Cluster::move_slot as Move].into_iter().chain(atomic).collect()
}

/// The key's slot, its primary, and another primary.
fn route(cluster: &Cluster, key: &str) -> (u16, usize, usize) {
    let slot = cluster.slot(key);
    let from = cluster.owner(slot);
    (slot, from, (from + 1) % 3)
}

#[test]
fn keys_work_with_any_braces_and_only_on_their_own_shard() {
    let cluster = start(0);
    for key in ["plain", "{}", "x{}y", "{a}", "{a}b", "}{", "{{a}}", ""] {
        let (slot, home, other) = route(&cluster, key);
        let mut herd = Herd::park(&cluster.nodes[home], key, 2);
        assert_eq!(herd.loader.int(("CLUSTER COUNTKEYSINSLOT", slot)), 1, "{key}");
        herd.loader.int(("CACHE.RELEASE", key, &herd.token));
        herd.assert_taken_over();
        assert_eq!(herd.loader.int(("DEL", key)), 1);
        assert_eq!(herd.loader.int("DBSIZE"), 0, "{key} has a helper key");
        assert!(cluster.nodes[other].connect().error(("CACHE.GETLOCK", key)).starts_with("MOVED"));
    }

    let mut conn = cluster.connect_for("{a}");
    for command in ["CACHE.GETGUARD {a}k {b}ids 1", "CACHE.MGETLOCK 2 {a}k {b}k"] {
        assert!(conn.error(command).starts_with("CROSSSLOT"), "{command}");
    }
    let script = "return redis.call('CACHE.MGETLOCK', 2, KEYS[1], '{b}k')";
    assert!(conn.error(("EVAL", script, "1", "{a}k")).contains("slot"));
    build_filter(&mut conn, "{a}ids");
    assert_eq!(conn.read("CACHE.GETGUARD {a}k {a}ids unknown").state, State::Null);
    assert_eq!(conn.call("CACHE.MGETLOCK 2 {a}k {a}l").items().len(), 2);
}

/// Redis 8 and Valkey look a key up in the running command's slot, whatever its own is.
#[test]
fn a_waiter_that_another_slots_command_lets_in_gets_its_key_in_the_right_slot() {
    let cluster = start(0);
    let (_, home, _) = route(&cluster, "a");
    let neighbour = (0..).map(|n| format!("b{n}")).find(|key| route(&cluster, key).1 == home).expect("a key");
    let node = &cluster.nodes[home];
    let (mut conn, mut waiter) = (node.connect(), node.connect());

    lease(&mut conn, "a");
    let running = conn.read(("CACHE.GETLOCK", &neighbour, "LEASE", "10m", "LIMIT", "db", 1)).token();
    waiter.send("CACHE.GETLOCK a WAIT 60s LIMIT db 1");
    conn.await_blocked(1);
    // The waiter stays for the voided load, until the neighbour's fill frees the one place.
    conn.int("DEL a");
    assert!(fills(&mut conn, &neighbour, &running));

    let token = waiter.recv_read().token();
    assert_eq!(conn.int(("CLUSTER COUNTKEYSINSLOT", cluster.slot("a"))), 1);
    assert!(fills(&mut waiter, "a", &token));
    assert_eq!(conn.int("DBSIZE"), 2);
}

#[test]
fn a_slot_move_keeps_values_and_sends_waiters_away() {
    let cluster = start(1);
    for move_slot in ways_to_move(&cluster) {
        let (slot, from, to) = route(&cluster, "{s}");
        let (source, target) = (&cluster.nodes[from], &cluster.nodes[to]);
        store_every_kind(&mut source.connect());
        let mut herd = Herd::park(source, "{s}k", 4);
        let before = snapshot(&mut herd.loader);

        move_slot(&cluster, slot, to);
        herd.assert_sent_away(source);
        let mut conn = target.connect();
        let after = snapshot(&mut conn);
        assert_eq!(after.len(), before.len());
        for ((key, _, was), (_, _, is)) in before.iter().zip(&after) {
            // `MIGRATE` sends what is left of a TTL, so the key's own expiry slips by the time in transit.
            assert!((is - was).abs() < 30_000, "{key}");
        }
        assert!(conn.read("CACHE.GET {s}stale").ms <= 1_800_000);
        assert_eq!(conn.read("CACHE.GET {s}loaded").text(), "v");
        assert!(!is_trusted(&mut conn, "{s}filter"));
        assert_one_reload(target, "{s}k", &herd.token);
        assert_replica_matches(target, &cluster.nodes[to + 3]);
        eventually("the source is empty", || source.connect().int("DBSIZE") == 0);
        eventually("the source counts no negative entry", || source.connect().stat("negative_entries") == 0);
        conn.ok("FLUSHALL");
    }
}

#[test]
fn a_slot_that_leaves_and_comes_back_has_no_lease_and_no_trust() {
    let cluster = start(0);
    let (slot, home, away) = route(&cluster, "{s}");
    for move_slot in ways_to_move(&cluster) {
        let mut conn = cluster.nodes[home].connect();
        let token = lease(&mut conn, "{s}k");
        build_filter(&mut conn, "{s}ids");
        let build = conn.text("CACHE.BF.BEGIN {s}building 0.01 100");

        move_slot(&cluster, slot, away);
        eventually("the source is empty", || conn.int("DBSIZE") == 0);
        move_slot(&cluster, slot, home);
        assert_one_reload(&cluster.nodes[home], "{s}k", &token);
        assert!(!is_trusted(&mut conn, "{s}ids"));
        assert_eq!(conn.int(("CACHE.BF.COMMIT {s}building", build)), 0);
        conn.ok("FLUSHALL");
    }
}

/// A source that made the key again would have two leases out, and fail the move with `BUSYKEY`.
#[test]
fn a_migrated_key_is_not_made_again_for_its_waiters() {
    let cluster = start(0);
    let (slot, from, to) = route(&cluster, "k");
    let mut herd = Herd::park(&cluster.nodes[from], "k", 3);
    cluster.begin_move(slot, to);
    let migrate = format!("MIGRATE 127.0.0.1 {} k 0 60000", cluster.nodes[to].port());
    herd.loader.multi([herd.end_lease_soon(), migrate]);

    herd.assert_sent_away(&cluster.nodes[from]);
    assert_eq!(herd.loader.int("DBSIZE"), 0);
    cluster.finish_move(slot, from, to);
    assert_one_reload(&cluster.nodes[to], "k", &herd.token);
}

#[test]
fn an_importing_node_serves_a_herd_that_was_sent_to_it() {
    let cluster = start(0);
    let (slot, from, to) = route(&cluster, "k");
    cluster.begin_move(slot, to);
    assert!(cluster.nodes[from].connect().error("CACHE.GETLOCK k").starts_with("ASK"));

    let (mut loader, mut waiter) = (cluster.nodes[to].connect(), cluster.nodes[to].connect());
    loader.ok("ASKING");
    let token = lease(&mut loader, "k");
    waiter.ok("ASKING");
    waiter.send("CACHE.GETLOCK k WAIT 60s");
    loader.await_blocked(1);
    loader.ok("ASKING");
    assert!(fills(&mut loader, "k", &token));
    assert_eq!(waiter.recv_read().text(), "v");
}

#[test]
fn a_slot_that_moves_without_its_waiters_key_sends_them_away() {
    let cluster = start(0);
    for move_slot in ways_to_move(&cluster) {
        let (slot, from, to) = route(&cluster, "k");
        let mut herd = Herd::park(&cluster.nodes[from], "k", 1);
        herd.loader.int("DEL k");
        move_slot(&cluster, slot, to);
        let reply = herd.waiters[0].recv();
        // The waiter may have taken over before the move, and then its marker went with the slot.
        assert!(reply.error().is_some() || matches!(reply.read().state, State::Wait | State::Miss));
        eventually("the source is empty", || herd.loader.int("DBSIZE") == 0);
        cluster.nodes[to].connect().ok("FLUSHALL");
    }
}

#[test]
fn a_shard_fails_over_by_plan_and_by_crash() {
    let mut cluster = start(1);
    let (_, first, _) = route(&cluster, "{s}");
    let second = first + 3;
    store_every_kind(&mut cluster.nodes[first].connect());
    let mut herd = Herd::park(&cluster.nodes[first], "{s}planned", 3);
    cluster.failover(second);
    herd.assert_sent_away(&cluster.nodes[first]);
    assert_one_reload(&cluster.nodes[second], "{s}planned", &herd.token);

    let mut herd = Herd::park(&cluster.nodes[second], "{s}crashed", 3);
    assert_replica_matches(&cluster.nodes[second], &cluster.nodes[first]);
    let before = snapshot(&mut herd.loader);
    cluster.nodes[second].kill();
    cluster.nodes[first].connect().ok("CLUSTER FAILOVER TAKEOVER");
    cluster.await_stable();
    assert_eq!(snapshot(&mut cluster.nodes[first].connect()), before);
    assert_one_reload(&cluster.nodes[first], "{s}crashed", &herd.token);
    assert!(!is_trusted(&mut cluster.nodes[first].connect(), "{s}filter"));
}

/// As `redis-cli --cluster fix` may. The old owner drops the slot's keys when it hears of it.
#[test]
fn a_slot_that_is_taken_by_force_sends_its_waiters_away() {
    let cluster = start(0);
    let (slot, from, to) = route(&cluster, "{s}");
    let mut herd = Herd::park(&cluster.nodes[from], "{s}k", 3);
    build_filter(&mut herd.loader, "{s}ids");

    let mut taker = cluster.nodes[to].connect();
    taker.ok(("CLUSTER SETSLOT", slot, "IMPORTING", cluster.id(from)));
    taker.ok(("CLUSTER SETSLOT", slot, "NODE", cluster.id(to)));
    herd.assert_sent_away(&cluster.nodes[from]);
    cluster.await_stable();
    eventually("the source is empty", || herd.loader.int("DBSIZE") == 0);

    cluster.move_slot(slot, from);
    assert_one_reload(&cluster.nodes[from], "{s}k", &herd.token);
    assert!(!is_trusted(&mut herd.loader, "{s}ids"));
}

#[test]
fn the_module_and_the_server_agree_on_every_keys_slot() {
    let cluster = start(0);
    for key in ["plain", "{}", "x{}y{z}", "{a}", "{a}b", "}{", "{{a}}", "a{b", "", "\u{e9}\0"] {
        assert_eq!(slot_of(key.as_bytes()), cluster.slot(key), "{key:?}");
    }
}

/// The server routes a batch by its first key, so the module must notice that the others are elsewhere.
#[test]
fn a_batch_that_is_split_by_a_slot_move_is_told_to_try_again_on_both_nodes() {
    let cluster = start(0);
    let (slot, from, to) = route(&cluster, "{a}");
    let (mut source, mut target) = (cluster.nodes[from].connect(), cluster.nodes[to].connect());
    for key in ["{a}stays", "{a}moves"] {
        source.ok(("SET", key, "v"));
    }
    cluster.begin_move(slot, to);
    source.ok(("MIGRATE 127.0.0.1", cluster.nodes[to].port(), "{a}moves", 0, 5000));

    assert!(source.error("CACHE.MGETLOCK 2 {a}stays {a}moves").starts_with("TRYAGAIN"));
    assert_eq!(source.call("CACHE.MGETLOCK 2 {a}stays {a}stays").items().len(), 2);
    target.ok("ASKING");
    assert!(target.error("CACHE.MGETLOCK 2 {a}moves {a}stays").starts_with("TRYAGAIN"));
    assert_eq!((source.int("DBSIZE"), target.int("DBSIZE")), (1, 1), "a marker was made");
}

/// A command whose keys are found by a callback crashes Valkey and Redis 8 within a second of this.
#[test]
fn batches_are_safe_on_io_threads() {
    let cluster =
        Cluster::start(&Server::builder().config("io-threads 3\nappendonly yes\nappendfsync no"), 0);
    let commands = ["CACHE.MGETLOCK 2 {a}1 {a}2", "CACHE.MGETLOCK 3 {a}1 {a}2", "SET {a}1 v", "SET {a}2 v"];
    std::thread::scope(|scope| {
        for _ in 0..12 {
            scope.spawn(|| {
                let mut conn = cluster.connect_for("{a}");
                for _ in 0..50 {
                    assert_eq!(conn.pipeline(commands.repeat(100))[4].items()[1].read().text(), "v");
                }
            });
        }
    });
}
