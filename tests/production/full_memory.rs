//! A cache is normally full. What is served, refused and evicted then.

use rig::{Conn, POLICIES, Reply, Server, State, Value, eventually};

use crate::support::{Herd, fills, lease, snapshot, used_memory};

const EVICTING: &[&str] = POLICIES.split_at(1).1;
const VALUE: &[u8] = &[b'x'; 1000];
/// About how many values fit.
const CAPACITY: usize = 2000;

fn small_server(policy: &str) -> (Server, Conn) {
    let server = Server::builder().config(format!("maxmemory-policy {policy}\nlatency-tracking no")).start();
    let mut conn = server.connect();
    let limit = used_memory(&mut conn) + CAPACITY as i64 * 1150;
    conn.ok(("CONFIG SET maxmemory", limit));
    (server, conn)
}

/// Stores that many new values, in batches too small to matter to the server's memory.
fn churn(conn: &mut Conn, name: &str, count: usize) {
    for batch in 0..count / 10 {
        let fills = (0..10).map(|id| (format!("CACHE.SETJ {name}:{batch}:{id}"), VALUE, "1h", "STALE", "1m"));
        assert!(conn.pipeline(fills).iter().all(|reply| reply.int() > 0));
    }
}

#[test]
fn a_full_cache_that_evicts_gives_no_errors() {
    for &policy in EVICTING {
        let (_server, mut conn) = small_server(policy);
        churn(&mut conn, "old", 2 * CAPACITY);
        assert!(conn.info("stats").field::<u64>("evicted_keys") > 0);

        let mut hits = 0;
        for id in 0..300 {
            let key = format!("k{id}");
            // Scripts and transactions see the memory flags of their first moment, which mislead.
            let grant = match id % 3 {
                0 => conn.call(("CACHE.GETLOCK", &key)),
                1 => conn.call(("EVAL", "return redis.call('CACHE.GETLOCK', KEYS[1])", 1, &key)),
                _ => conn.multi([("CACHE.GETLOCK", &key)]).remove(0),
            };
            conn.int(("CACHE.SETJ", &key, VALUE, "2h", "TOKEN", grant.read().token()));
            hits += usize::from(conn.read(("CACHE.GETLOCK", &key)).state == State::Hit);
        }
        assert!(hits >= 270, "{policy}: {hits} of 300 fills were hit");
    }
}

/// Evicting a marker doesn't end its load, and the server can't evict the lease book.
#[test]
fn loads_that_never_end_stop_being_granted_before_they_stop_other_writes() {
    let server = Server::builder().config("maxmemory 20mb\nmaxmemory-policy allkeys-lru").start();
    let mut conn = server.connect();
    let refused = (0..1000).find(|batch| {
        let keys: Vec<_> = (0..100).map(|id| format!("{batch}:{id}")).collect();
        conn.call(("CACHE.MGETLOCK 100", keys, "LEASE", "10m"))
            .items()
            .iter()
            .any(|key| key.error().is_some())
    });
    assert!(refused.is_some_and(|batch| batch > 150), "{refused:?}");
    assert!(conn.error("CACHE.GETLOCK k").starts_with("OOM"));
    // While its table is being resized, Redis 8 refuses the odd write with or without the module.
    let stored = (0..20_000).filter(|id| conn.raw((format!("SET other:{id}"), VALUE)) == Value::Okay).count();
    assert!(stored > 19_000 && conn.int("DBSIZE") > 5000, "{stored}");
}

#[test]
fn a_server_that_cannot_evict_serves_what_it_has_and_grants_nothing() {
    for policy in ["noeviction", "volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"] {
        let server = Server::builder().config(format!("maxmemory-policy {policy}")).start();
        let mut conn = server.connect();
        // Nothing here has a TTL, so no policy may evict it.
        conn.ok("DEBUG POPULATE 4000 ballast 1000");
        conn.int("CACHE.SETJ plain v FOREVER");
        conn.int("CACHE.SETJ fresh v FOREVER STALE 1h");
        conn.int("CACHE.SETJ stale v 1ms STALE FOREVER");
        eventually("the value is stale", || conn.read("CACHE.GET stale").state == State::Stale);
        conn.ok("CONFIG SET maxmemory 2mb");

        for (read, state) in [
            ("CACHE.GETLOCK plain", State::Hit),
            ("CACHE.XFETCH fresh", State::Hit),
            ("CACHE.GETLOCK fresh REFRESH", State::Hit),
            ("CACHE.GETLOCK stale", State::Stale),
            ("CACHE.GET fresh", State::Hit),
        ] {
            let reply = conn.read(read);
            assert_eq!(
                (reply.state, reply.text(), reply.token),
                (state, "v".to_owned(), None),
                "{policy}: {read}"
            );
        }
        assert_eq!(conn.call("CACHE.MGETLOCK 2 plain stale").items()[1].read().text(), "v");
        let batch = conn.call("CACHE.MGETLOCK 2 k fresh");
        assert!(batch.items()[0].error().is_some_and(|error| error.starts_with("OOM")), "{policy}");
        assert_eq!(batch.items()[1].read().text(), "v");
        for refused in ["CACHE.GETLOCK k", "CACHE.SETJ k v 1h", "CACHE.SETNULL k"] {
            assert!(conn.error(refused).starts_with("OOM"), "{policy}: {refused}");
        }
        assert_eq!((conn.int("EXISTS k"), conn.stat("grants")), (0, 0));
    }
}

#[test]
fn leases_can_be_ended_and_keys_invalidated_when_memory_is_full() {
    let server = Server::start();
    let mut conn = server.connect();
    let token = lease(&mut conn, "k");
    conn.int("CACHE.SETJ plain v 1h");
    conn.int("CACHE.SETNULL null 1h");
    conn.ok("CONFIG SET maxmemory 1");

    assert_eq!(conn.read("CACHE.GETLOCK null").state, State::Null);
    assert!(conn.error(("CACHE.SETJ k v 1h TOKEN", &token)).starts_with("OOM"));
    assert_eq!(conn.int(("CACHE.EXTEND k", &token, "1m")), 1);
    assert_eq!(conn.int(("CACHE.RELEASE k", &token, "BACKOFF", "1m")), 1);
    assert_eq!(conn.read("CACHE.GETLOCK k").state, State::Failed);
    assert_eq!(conn.int("CACHE.INVALIDATE plain STALE 1m"), 1);
    assert_eq!(conn.read("CACHE.GET plain").state, State::Stale);
    assert_eq!(conn.int("CACHE.INVALIDATE null HOLD 1m"), 1);
}

#[test]
fn waiters_are_answered_when_memory_fills_while_they_wait() {
    let server = Server::start();
    let mut herd = Herd::park(&server, "k", 3);
    herd.loader.ok("CONFIG SET maxmemory 1");
    herd.loader.int(("CACHE.RELEASE k", &herd.token));
    for waiter in &mut herd.waiters {
        let reply = waiter.recv();
        assert!(reply.error().map_or_else(|| reply.read().state == State::Wait, |e| e.starts_with("OOM")));
    }
}

#[test]
fn markers_are_poor_victims_and_those_evicted_are_counted() {
    for &policy in EVICTING {
        let (_server, mut conn) = small_server(policy);
        churn(&mut conn, "old", 2 * CAPACITY);
        let keys: Vec<_> = (0..200).map(|id| format!("k{id}")).collect();
        let tokens: Vec<_> =
            keys.iter().map(|key| conn.read(("CACHE.GETLOCK", key, "LEASE", "2m")).token()).collect();
        churn(&mut conn, "new", CAPACITY / 6);
        conn.ok("CONFIG SET maxmemory 0");

        let lost = keys.iter().zip(&tokens).filter(|(key, token)| !fills(&mut conn, key, token)).count();
        println!("{policy}: {lost} of 200 leases lost while a sixth of the cache turned over");
        // An eviction passes for a deletion if the server's first steps in it bring it under its limit.
        let uncounted = lost as i64 - conn.stat("leases_evicted");
        assert!((0..=1 + lost as i64 / 10).contains(&uncounted), "{policy}: {uncounted} of {lost}");
        if policy.ends_with("lfu") {
            assert!(lost < 40, "{policy} evicted {lost} of 200 markers");
        }
    }
}

#[test]
fn a_value_that_does_not_fit_is_passed_and_its_waiters_hear_at_once() {
    let server = Server::start();
    let mut herd = Herd::park(&server, "k", 10);
    let limit = used_memory(&mut herd.loader) + (2 << 20);
    herd.loader.ok(("CONFIG SET maxmemory", limit));
    assert!(
        herd.loader
            .error(("CACHE.SETJ k", vec![b'x'; 4 << 20], "1h", "TOKEN", &herd.token))
            .starts_with("OOM")
    );
    assert_eq!(herd.loader.int(("CACHE.RELEASE k", &herd.token, "PASS", "10s")), 1);
    for waiter in &mut herd.waiters {
        let reply = waiter.recv();
        assert!(reply.error().map_or_else(|| reply.read().token.is_some(), |error| error.starts_with("OOM")));
    }
}

#[test]
fn holds_outlast_eviction() {
    for policy in ["allkeys-lfu", "allkeys-lru"] {
        let (_server, mut conn) = small_server(policy);
        let keys: Vec<_> = (0..200).map(|id| format!("k{id}")).collect();
        for key in &keys {
            conn.int(("CACHE.INVALIDATE", key, "HOLD", "10m"));
            conn.int(("CACHE.SETJ", key, "lagging", "1h"));
        }
        let mut rounds = 0..;
        eventually("held keys are evicted", || {
            churn(&mut conn, &format!("{:?}", rounds.next()), CAPACITY);
            conn.int(("EXISTS", &keys)) < 180
        });
        for key in &keys {
            let token = conn.read(("CACHE.GETLOCK", key, "REFRESH")).token();
            let freshness = conn.int(("CACHE.SETJ", key, "lagging", "1h", "TOKEN", token));
            assert!(freshness <= 600_000, "{policy}: {key} lost its hold");
        }
    }
}

#[test]
fn a_deleted_marker_is_not_counted_as_evicted() {
    let (_server, mut conn) = small_server("allkeys-lru");
    churn(&mut conn, "old", 2 * CAPACITY);
    for removal in ["DEL k", "UNLINK k", "SET k v", "CACHE.INVALIDATE k"] {
        // Nothing is evicted inside a transaction, so this one goes over the limit.
        conn.multi(["SETRANGE ballast 20000 x", "CACHE.GETLOCK k", removal, "DEL k ballast"]);
    }
    assert_eq!(conn.stat("leases_evicted"), 0);
}

#[test]
fn a_hot_key_keeps_its_lfu_standing_across_a_refresh() {
    let server =
        Server::builder().config("maxmemory-policy allkeys-lfu\nlfu-log-factor 0\nlfu-decay-time 0").start();
    let mut conn = server.connect();
    for (key, options) in [("typed", "STALE 1h"), ("plain", "")] {
        conn.int(format!("CACHE.SETJ {key} old 1h {options}"));
        conn.pipeline((0..100).map(|_| ("CACHE.GETLOCK", key)));
        let standing = conn.int(("OBJECT FREQ", key));
        assert!(standing >= 100, "hits don't count as use");

        let token = conn.read(("CACHE.GETLOCK", key, "REFRESH")).token();
        assert!(conn.int(("OBJECT FREQ", key)) >= standing, "{key}, at the grant");
        assert!(fills(&mut conn, key, &token));
        assert!(conn.int(("OBJECT FREQ", key)) >= standing, "{key}, at the fill");
        conn.int(("CACHE.INVALIDATE", key, "STALE", "1m"));
        assert!(conn.int(("OBJECT FREQ", key)) >= standing, "{key}, at a soft invalidation");
        conn.int(("CACHE.SETJ", key, "new", "1h"));
        assert!(conn.int(("OBJECT FREQ", key)) >= standing, "{key}, at a plain fill");
    }
}

/// The module API re-encodes a short or integer string when it is read, which must stay harmless.
#[test]
fn reading_a_short_plain_string_changes_only_its_encoding() {
    let server = Server::start();
    let mut conn = server.connect();
    for value in ["short", "12345"] {
        conn.ok(("SETEX k 3600", value));
        let (before, size) = (snapshot(&mut conn), conn.int("MEMORY USAGE k"));
        for read in ["CACHE.GET k", "CACHE.GETLOCK k"] {
            assert_eq!(conn.read(read).text(), value);
        }
        assert_eq!(snapshot(&mut conn), before);
        assert!(conn.int("MEMORY USAGE k") <= size + 32);
    }
    assert_eq!(conn.int("INCR k"), 12346);
}
