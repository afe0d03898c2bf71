//! The upgrade of docs/operations.md, from a real 0.1.0.

use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use rig::State::{Hit, Miss, Null, Stale};
use rig::{Builder, Conn, Reply, Server, eventually, repo_root};

use crate::failover::hand_over;
use crate::support::{fills, lease, states, store_tagged};

const KEYS: [&str; 4] = ["value", "negative", "stale", "ended"];

/// Servers with 0.1.0, which is built on first use.
fn first_release() -> Builder {
    static PATH: LazyLock<String> = LazyLock::new(|| {
        let make = Command::new("make").args(["-s", "first-release"]).current_dir(repo_root()).output();
        let output = make.expect("make runs");
        assert!(
            output.status.success(),
            "0.1.0 does not build:\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let printed = String::from_utf8_lossy(&output.stdout);
        printed.lines().rfind(|line| line.ends_with(".so")).expect("the module's path").to_owned()
    });
    Server::builder().module(&*PATH)
}

fn stage(conn: &mut Conn) {
    for key in ["value", "stale", "ended"] {
        let token = lease(conn, key);
        assert!(fills(conn, key, &token));
    }
    conn.int("CACHE.SETNULL negative 1h");
    conn.int("CACHE.INVALIDATE stale STALE 1h");
    conn.int("CACHE.INVALIDATE ended");
}

#[test]
fn a_fleet_upgrades_replica_first_stays_warm_and_then_takes_tags() {
    let mut old = first_release().start();
    let mut conn = old.connect();
    assert!(conn.error("CACHE.INVALIDATETAGS 1 lamp").contains("unknown command"));
    assert!(conn.error("CACHE.SETJ k v 1h TAGS 1 lamp").contains("TAGS"));
    conn.int("CACHE.SETJ synced v 1h STALE 1h");
    let new = Server::builder().start_replica_of(&old);
    stage(&mut conn);
    hand_over(&old, &new);

    old.shutdown("NOSAVE");
    old.reconfigure(Server::builder().config(format!("replicaof 127.0.0.1 {}", new.port())));
    old.restart();
    let mut conn = new.connect();
    store_tagged(&mut conn, "page", "lamp");
    store_tagged(&mut conn, "other", "desk");
    conn.call("CACHE.INVALIDATETAGS 1 lamp");
    old.await_sync(&new);
    for server in [&new, &old] {
        assert_eq!(states(&mut server.connect(), KEYS), [Hit, Null, Stale, Miss]);
        assert_eq!(states(&mut server.connect(), ["synced", "page", "other"]), [Hit, Miss, Hit]);
    }
}

/// This is why no slot may move while the fleet is mixed.
#[test]
fn payloads_go_from_the_first_release_to_this_one_and_not_back() {
    let (old, new) = (first_release().start(), Server::start());
    let (mut old, mut new) = (old.connect(), new.connect());
    stage(&mut old);
    new.ok(("RESTORE value 0", old.get::<Vec<u8>>("DUMP value")));
    assert_eq!(states(&mut new, ["value"]), [Hit]);
    old.error(("RESTORE back 0", new.get::<Vec<u8>>("DUMP value")));
    assert_eq!(old.int("EXISTS back"), 0);
}

#[test]
fn an_upgrade_under_traffic_loses_no_entry() {
    let old = first_release().start();
    let new = Server::start();
    let stored = AtomicUsize::new(0);
    let await_traffic = || {
        let before = stored.load(Relaxed);
        eventually("more entries are stored", || stored.load(Relaxed) > before + 200);
    };
    // Only a primary takes the fill, and the failover holds writes back until the replica has them all.
    let store = |conn: &mut Conn, number: usize| {
        let fill = conn.raw(format!("CACHE.SETJ k{number} v{number} 1h STALE 1h"));
        fill.error().inspect(|error| assert!(error.contains("READONLY"), "{error}")).is_none()
    };
    thread::scope(|scope| {
        let upgrade = scope.spawn(|| {
            await_traffic();
            new.connect().ok(("REPLICAOF 127.0.0.1", old.port()));
            eventually("it has synced", || new.connect().info("replication").has("master_link_status", "up"));
            await_traffic();
            let failover = || old.connect().raw(("FAILOVER TO 127.0.0.1", new.port()));
            eventually("the failover starts", || failover().error().is_none());
            eventually("it is promoted", || new.connect().info("replication").has("role", "master"));
            await_traffic();
        });
        let mut conn = old.connect();
        while !upgrade.is_finished() {
            if store(&mut conn, stored.load(Relaxed)) {
                stored.fetch_add(1, Relaxed);
            } else {
                conn = new.connect();
            }
        }
    });
    let mut conn = new.connect();
    for (number, reply) in
        conn.pipeline((0..stored.into_inner()).map(|n| format!("CACHE.GET k{n}"))).iter().enumerate()
    {
        assert_eq!(reply.items()[1].text(), format!("v{number}"));
    }
}
