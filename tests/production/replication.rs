//! Replicas agree, because the outcome is replicated, never the request.

use rig::{Reply, Server, State};

use crate::support::{Herd, assert_replica_matches, is_trusted, store_every_kind};

#[test]
fn replicas_match_by_stream_by_full_sync_and_down_a_chain() {
    let primary = Server::start();
    // Its own settings must play no part in what a replica stores.
    let odd = Server::builder()
        .config("cacheshield.jitter 90%\ncacheshield.null-ttl 1s\ncacheshield.delta 9s\nmaxmemory 1");
    let streamed = odd.start_replica_of(&primary);
    let chained = odd.start_replica_of(&streamed);
    store_every_kind(&mut primary.connect());
    primary.connect().int("CACHE.SETNULL defaults");

    assert_replica_matches(&primary, &streamed);
    assert_replica_matches(&streamed, &chained);
    for load in ["disabled", "swapdb"] {
        let synced = odd.clone().config(format!("repl-diskless-load {load}")).start_replica_of(&primary);
        assert_replica_matches(&primary, &synced);
        assert_eq!(synced.connect().stat("negative_entries"), 2);
    }
    assert_eq!(streamed.connect().stat("negative_entries"), 2);
}

/// Without this, equal digests would prove nothing.
#[test]
fn the_digest_tells_values_and_deadlines_apart() {
    let server = Server::start();
    let mut conn = server.connect();
    let mut digests =
        ["a FOREVER STALE 1h", "b FOREVER STALE 1h", "a 1h STALE FOREVER", "a 2h STALE FOREVER"]
            .map(|fill| {
                conn.int(format!("CACHE.SETJ k {fill}"));
                conn.text("DEBUG DIGEST")
            })
            .to_vec();
    digests.sort();
    digests.dedup();
    assert_eq!(digests.len(), 4);
}

#[test]
fn a_lagging_replica_gets_the_primarys_deadlines() {
    let primary = Server::start();
    let replica = primary.replica();
    replica.freeze();
    store_every_kind(&mut primary.connect());
    std::thread::sleep(std::time::Duration::from_millis(100));
    replica.thaw();
    assert_replica_matches(&primary, &replica);
}

#[test]
fn what_a_promoted_waiter_writes_is_replicated() {
    let primary = Server::start();
    let replica = primary.replica();
    for change in ["PING", "DEL k"] {
        let mut herd = Herd::park(&primary, "k", 1);
        herd.loader.multi([&herd.end_lease_soon(), change]);
        herd.waiters[0].recv_read().token();
        assert_replica_matches(&primary, &replica);
        herd.loader.int("DEL k");
    }
}

#[test]
fn a_replica_serves_cache_get_and_grants_nothing() {
    let primary = Server::start();
    let replica = primary.replica();
    store_every_kind(&mut primary.connect());
    replica.await_sync(&primary);

    let mut conn = replica.connect();
    for (key, state) in [
        ("plain", State::Hit),
        ("loaded", State::Hit),
        ("stale", State::Stale),
        ("null", State::Null),
        ("leased", State::Miss),
        ("held", State::Miss),
    ] {
        let reply = conn.read(format!("CACHE.GET {{s}}{key}"));
        assert_eq!((reply.state, reply.token), (state, None), "{key}");
    }
    for write in ["CACHE.GETLOCK {s}loaded", "CACHE.SETJ k v 1h", "CACHE.INVALIDATE {s}loaded"] {
        assert!(conn.error(write).starts_with("READONLY"), "{write}");
    }
    assert!(!is_trusted(&mut conn, "{s}filter"));
    assert_eq!(conn.stat("leases"), 0);
}

#[test]
fn scripts_replicate_outcomes_too() {
    let primary = Server::start();
    let replica = primary.replica();
    let script = "local token = redis.call('CACHE.GETLOCK', KEYS[1])[3]
        return redis.call('CACHE.SETJ', KEYS[1], 'v', '1h', 'JITTER', '100%', 'TOKEN', token)";
    assert!(primary.connect().call(("EVAL", script, 1, "k")).int() > 0);
    assert_replica_matches(&primary, &replica);
}
