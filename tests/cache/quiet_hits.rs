//! A hit without a token writes nothing, so it is served even when memory is full.

use rig::{Conn, Reply, Value};

use crate::support::*;

const KEYS: [&str; 5] = ["string", "entry", "negative", "stale", "loading"];

/// Leaves keys whose readers all get something other than a token. Returns the token of `loading`.
fn arrange(c: &mut Conn) -> String {
    c.pipeline(["SETEX string 3600 v", "CACHE.SETJ entry v 1h STALE 1h", "CACHE.SETNULL negative 1h"]);
    c.make_stale("stale", "v");
    c.grant("stale");
    c.grant("loading")
}

fn read_all(c: &mut Conn) {
    for read in ["CACHE.GETLOCK", "CACHE.XFETCH", "CACHE.GET", "CACHE.MGETLOCK 1", "CACHE.INFO"] {
        for key in KEYS {
            c.call((read, key));
        }
    }
    assert_eq!(c.stat("grants"), 2);
}

#[test]
fn nothing_reaches_the_replica_or_the_aof() {
    let (server, mut c) = start_with(&format!("{AOF}\nrepl-ping-replica-period 3600"));
    let _replica = server.replica();
    arrange(&mut c);
    let written = |c: &mut Conn| {
        let (offset, aof) = (c.info("replication"), c.info("persistence"));
        (offset["master_repl_offset"].clone(), aof["aof_current_size"].clone(), fingerprint(c))
    };
    let before = written(&mut c);
    read_all(&mut c);
    assert_eq!(written(&mut c), before);
}

#[test]
fn watch_is_aborted_by_a_fill_but_not_by_a_hit() {
    let (server, mut c) = start();
    let token = arrange(&mut c);
    let mut watcher = server.connect();
    watcher.ok(("WATCH", &KEYS));
    read_all(&mut c);
    assert_eq!(watcher.multi(["PING"]).len(), 1);

    watcher.ok("WATCH loading");
    c.fill("loading", "v", &token);
    assert_eq!(watcher.pipeline(["MULTI", "PING", "EXEC"])[2], Value::Nil);
}

#[test]
fn client_side_caches_are_invalidated_by_writes_but_not_by_hits() {
    let (server, mut c) = start();
    let token = arrange(&mut c);
    let mut tracker = server.connect3();
    tracker.ok("CLIENT TRACKING on");
    tracker.pipeline(KEYS.map(|key| ("CACHE.GET", key)));
    read_all(&mut c);
    assert_eq!(tracker.text("PING"), "PONG", "no push came first");

    for (write, key) in [
        (format!("CACHE.SETJ loading v 1h TOKEN {token}").as_str(), "loading"),
        ("CACHE.SETJ string new 1h", "string"),
        ("CACHE.INVALIDATE entry STALE 1m", "entry"),
        ("CACHE.INVALIDATE negative", "negative"),
        ("CACHE.SETNULL stale", "stale"),
    ] {
        c.int(write);
        assert_eq!(tracker.recv().items()[0].items()[0].text(), key);
    }
}

#[test]
fn over_maxmemory_values_are_served_and_invalidations_work() {
    let (_server, mut c) = start_with("maxmemory-policy noeviction");
    let token = arrange(&mut c);
    c.make_stale("unclaimed", "v");
    c.ok("CONFIG SET maxmemory 1");

    read_all(&mut c);
    assert_eq!(c.see("CACHE.GETLOCK unclaimed"), "stale v");
    assert_eq!(c.see("CACHE.GETLOCK entry REFRESH"), "hit v");
    let fill = format!("CACHE.SETJ loading v 1h TOKEN {token}");
    for refused in ["CACHE.GETLOCK cold", "CACHE.SETJ cold v 1h", "CACHE.SETNULL cold", &fill] {
        assert!(c.error(refused).starts_with("OOM"), "{refused}");
    }
    let batch = c.call("CACHE.MGETLOCK 2 entry cold");
    assert_eq!(shape(&batch.items()[0].read()), "hit v");
    assert!(batch.items()[1].error().is_some_and(|error| error.starts_with("OOM")));
    assert_eq!(c.int(("CACHE.EXTEND loading", &token, "10m")), 1);
    assert_eq!(c.int(("CACHE.RELEASE loading", &token, "BACKOFF", "1m")), 1);
    for invalidation in ["entry", "string STALE 1m", "stale HOLD 1m"] {
        assert_eq!(c.int(format!("CACHE.INVALIDATE {invalidation}")), 1);
    }
}
