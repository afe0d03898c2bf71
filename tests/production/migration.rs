//! The procedures of docs/operations.md: moving from `GET`/`SETEX`, moving back, and removing the module.

use std::cell::Cell;

use rig::{Conn, Reply, Server, State, eventually};

use crate::persistence::rewrite_aof;
use crate::support::store_every_kind;

/// What the old application stores for a row that doesn't exist.
const SENTINEL: &str = "__NULL__";
const ROWS: u32 = 20;

/// The releases of an application. Neighbours run side by side during a rolling deploy.
#[derive(Clone, Copy, Debug)]
enum Release {
    Original,
    Bridge,
    Leased,
    Final,
}

#[derive(Default)]
struct Origin {
    version: Cell<u32>,
    queries: Cell<u32>,
}

impl Origin {
    /// Every fourth row is missing.
    fn row(&self, id: u32) -> Option<String> {
        (!id.is_multiple_of(4)).then(|| format!("row {id}, version {}", self.version.get()))
    }

    fn query(&self, id: u32) -> Option<String> {
        self.queries.set(self.queries.get() + 1);
        self.row(id)
    }
}

impl Release {
    fn fetch(self, conn: &mut Conn, origin: &Origin, id: u32) -> Option<String> {
        let decode = |value: String| (matches!(self, Self::Final) || value != SENTINEL).then_some(value);
        let reply = match self {
            Self::Original => {
                return decode(conn.get::<Option<String>>(("GET", id)).unwrap_or_else(|| {
                    let value = origin.query(id).unwrap_or(SENTINEL.to_owned());
                    conn.ok(("SETEX", id, 3600, &value));
                    value
                }));
            }
            Self::Bridge => conn.read(("CACHE.GET", id, "FRESH")),
            Self::Leased | Self::Final => conn.read(("CACHE.GETLOCK", id)),
        };
        match reply.state {
            State::Hit => return decode(reply.text()),
            State::Null => return None,
            state => assert_eq!(state, State::Miss),
        }
        let row = origin.query(id);
        match (&reply.token, &row) {
            (None, row) => conn.int(("CACHE.SETJ", id, row.as_deref().unwrap_or(SENTINEL), 3600)),
            (Some(token), Some(row)) => conn.int(("CACHE.SETJ", id, row, 3600, "TOKEN", token)),
            (Some(token), None) => conn.int(("CACHE.SETNULL", id, 3600, "TOKEN", token)),
        };
        row
    }
}

/// Runs two releases side by side: over the cache as it is, then with each loading for the other.
fn roll(conn: &mut Conn, origin: &Origin, from: Release, to: Release) {
    let read_all = |conn: &mut Conn, releases: [Release; 2]| {
        origin.queries.set(0);
        for (release, id) in releases.into_iter().flat_map(|release| (0..ROWS).map(move |id| (release, id))) {
            assert_eq!(release.fetch(conn, origin, id), origin.row(id), "{release:?} in {releases:?}");
        }
        origin.queries.get()
    };
    read_all(conn, [from, from]);
    assert_eq!(read_all(conn, [to, to]), 0, "going from {from:?} to {to:?} emptied the cache");
    for order in [[to, from], [from, to]] {
        origin.version.set(origin.version.get() + 1);
        conn.int(("DEL", (0..ROWS).collect::<Vec<_>>()));
        assert_eq!(read_all(conn, order), ROWS);
    }
}

/// Deletes each key of the type that `doomed` picks.
fn sweep(conn: &mut Conn, kind: &str, doomed: impl Fn(&mut Conn, &[u8]) -> bool) {
    let mut cursor = 0;
    loop {
        let (next, keys): (u64, Vec<Vec<u8>>) = conn.get(("SCAN", cursor, "TYPE", kind));
        for key in keys {
            if doomed(conn, &key) {
                conn.int(("UNLINK", key));
            }
        }
        if next == 0 {
            return;
        }
        cursor = next;
    }
}

#[test]
fn an_application_rolls_forward_and_back_without_an_error_or_a_cold_cache() {
    let server = Server::start();
    let (conn, origin) = (&mut server.connect(), &Origin::default());
    roll(conn, origin, Release::Original, Release::Bridge);
    roll(conn, origin, Release::Bridge, Release::Leased);
    assert_eq!(conn.text("GET 0"), SENTINEL);
    sweep(conn, "string", |conn, key| conn.text(("GET", key)) == SENTINEL);
    roll(conn, origin, Release::Leased, Release::Final);

    roll(conn, origin, Release::Final, Release::Leased);
    roll(conn, origin, Release::Leased, Release::Bridge);
    // This is why the way back has a sweep, and the way forward a bridge.
    assert!(conn.error("GET 1").starts_with("WRONGTYPE"));
    sweep(conn, "cshield-e", |_, _| true);
    roll(conn, origin, Release::Bridge, Release::Original);
}

#[test]
fn the_module_can_be_removed_without_losing_plain_keys() {
    let with = Server::builder().config("appendonly yes\nappendfsync always\nenable-module-command local");
    let without = with.clone().no_module();
    let mut primary = with.start();
    let mut replica = primary.replica();
    let mut conn = primary.connect();
    for database in [1, 0] {
        conn.ok(("SELECT", database));
        store_every_kind(&mut conn);
    }
    assert!(conn.error("MODULE UNLOAD cacheshield").contains("data types"));

    for database in [1, 0] {
        conn.ok(("SELECT", database));
        for kind in ["cshield-e", "cshield-f"] {
            sweep(&mut conn, kind, |_, _| true);
        }
    }
    replica.await_sync(&primary);
    for server in [&primary, &replica] {
        let mut conn = server.connect();
        eventually("no rewrite runs", || conn.info("persistence").has("aof_rewrite_in_progress", "0"));
        rewrite_aof(&mut conn);
    }

    replica.reconfigure(without.clone().config(format!("replicaof 127.0.0.1 {}", primary.port())));
    replica.restart();
    replica.await_sync(&primary);
    primary.reconfigure(without);
    primary.restart();
    replica.await_sync(&primary);
    for server in [&primary, &replica] {
        let mut conn = server.connect();
        assert_eq!(conn.get::<Vec<String>>("KEYS *"), ["{s}plain"]);
        assert!(conn.int("TTL {s}plain") > 3000);
    }
}

#[test]
fn settings_and_acl_rules_left_behind_stop_a_server_without_the_module() {
    for leftover in ["cacheshield.lease 5s", "user app on nopass ~* +cache.get"] {
        Server::builder().config(leftover).start();
        assert!(Server::builder().no_module().config(leftover).try_start().is_err(), "{leftover}");
    }
}

#[test]
fn the_module_loads_into_running_servers_replica_first() {
    let bare = Server::builder().no_module().config("enable-module-command local");
    let primary = bare.start();
    let replica = primary.replica();
    primary.connect().ok("SETEX old 3600 v");
    for server in [&replica, &primary] {
        server.connect().ok(("MODULE LOAD", rig::module_path().to_str()));
    }
    assert_eq!(primary.connect().call("CACHE.GETLOCK old").read().text(), "v");
    store_every_kind(&mut primary.connect());
    crate::support::assert_replica_matches(&primary, &replica);
}
