//! Scenes and checks that several topics share.

use std::env;
use std::time::Duration;

use rig::{Conn, Read, Reply, Server, State, Value, eventually};

/// `make soak` runs the full size.
pub fn size<T>(usual: T, full: T) -> T {
    if env::var_os("CACHESHIELD_SOAK").is_some() { full } else { usual }
}

/// Takes a lease that outlasts any test, on a key with nothing to serve.
#[track_caller]
pub fn lease(conn: &mut Conn, key: &str) -> String {
    conn.read(("CACHE.GETLOCK", key, "LEASE", "10m")).token()
}

/// Whether the token could store the value `v`.
#[track_caller]
pub fn fills(conn: &mut Conn, key: &str, token: &str) -> bool {
    conn.int(("CACHE.SETJ", key, "v", "1h", "TOKEN", token)) > 0
}

/// Builds a trusted filter that holds the id `real`.
pub fn build_filter(conn: &mut Conn, key: &str) {
    let token = conn.text(("CACHE.BF.BEGIN", key, 0.0001, 100));
    conn.call(("CACHE.BF.ADD", key, "real"));
    assert_eq!(conn.int(("CACHE.BF.COMMIT", key, token)), 1);
}

/// Whether a filter from [`build_filter`] still turns an unknown id away.
pub fn is_trusted(conn: &mut Conn, key: &str) -> bool {
    let [real, unknown]: [i64; 2] = conn.get(("CACHE.BF.CHECK", key, "real", "unknown"));
    assert_eq!(real, 1, "a real id was rejected");
    unknown == 0
}

/// Stores one key of each kind that there is, all in the slot of `{s}`, and returns their names.
pub fn store_every_kind(conn: &mut Conn) -> Vec<String> {
    conn.int("CACHE.SETJ {s}plain v 1h");
    conn.int("CACHE.SETJ {s}forever v FOREVER STALE FOREVER");
    conn.int(("CACHE.SETJ {s}binary", b"\0\r\n\xff", "1h", "STALE", "1h", "DELTA", "3s"));
    conn.int(("CACHE.SETJ {s}empty", "", "1h", "STALE", "1h"));
    conn.int("CACHE.SETNULL {s}null 1h");
    for key in ["{s}loaded", "{s}stale", "{s}refreshing"] {
        let token = lease(conn, key);
        assert!(fills(conn, key, &token));
    }
    conn.int("CACHE.INVALIDATE {s}stale STALE 30m");
    conn.read("CACHE.GETLOCK {s}refreshing REFRESH LEASE 10m").token();
    conn.int("CACHE.INVALIDATE {s}held HOLD 1h");
    lease(conn, "{s}leased");
    let token = lease(conn, "{s}failed");
    conn.int(("CACHE.RELEASE {s}failed", token, "BACKOFF", "10m"));
    build_filter(conn, "{s}filter");
    conn.call("CACHE.BF.RESERVE {s}grown 0.01 10");
    conn.call(("CACHE.BF.MADD {s}grown", (0..100).collect::<Vec<_>>()));
    conn.get("KEYS {s}*")
}

/// What a replica or a restart must reproduce: each key's digest and absolute expiry.
pub fn snapshot(conn: &mut Conn) -> Vec<(String, Value, i64)> {
    let mut keys: Vec<String> = conn.get("KEYS *");
    keys.sort();
    let describe = |key: String| {
        let (digest, expiry) = (conn.call(("DEBUG DIGEST-VALUE", &key)), conn.int(("PEXPIRETIME", &key)));
        (key, digest, expiry)
    };
    keys.into_iter().map(describe).collect()
}

#[track_caller]
pub fn assert_replica_matches(primary: &Server, replica: &Server) {
    replica.await_sync(primary);
    let mut conn = replica.connect();
    // Only a cluster knows this command, and needs it.
    conn.raw("READONLY");
    assert_eq!(snapshot(&mut conn), snapshot(&mut primary.connect()));
}

/// Loads the value `v` into the key, with one tag.
#[track_caller]
pub fn store_tagged(conn: &mut Conn, key: &str, tag: &str) {
    let token = lease(conn, key);
    assert!(conn.int(("CACHE.SETJ", key, "v", "1h", "TOKEN", token, "TAGS", 1, tag)) > 0);
}

/// What `CACHE.GET` answers for each key.
#[track_caller]
pub fn states<const N: usize>(conn: &mut Conn, keys: [&str; N]) -> [State; N] {
    keys.map(|key| conn.read(("CACHE.GET", key)).state)
}

pub fn used_memory(conn: &mut Conn) -> i64 {
    conn.info("memory").field("used_memory")
}

/// A loader with a long lease, and clients parked behind it.
pub struct Herd {
    pub key: String,
    pub token: String,
    pub loader: Conn,
    pub waiters: Vec<Conn>,
}

impl Herd {
    pub fn park(server: &Server, key: &str, count: usize) -> Self {
        let mut loader = server.connect();
        let token = lease(&mut loader, key);
        let already = loader.info("clients").field::<usize>("blocked_clients");
        let mut park = |index| {
            let mut waiter = server.connect();
            // Half of the wait, so that its timeout can't pass for a wake-up.
            waiter.set_timeout(Duration::from_secs(30));
            waiter.send(("CACHE.GETLOCK", key, "LEASE", "10m", "WAIT", "60s"));
            loader.await_blocked(already + index);
            waiter
        };
        let waiters = (1..=count).map(&mut park).collect();
        Self { key: key.to_owned(), token, loader, waiters }
    }

    /// The command that makes the lease end in a moment.
    pub fn end_lease_soon(&self) -> String {
        format!("CACHE.EXTEND {} {} 200ms", self.key, self.token)
    }

    /// Checks that the longest waiter takes over, and that its fill answers the rest.
    #[track_caller]
    pub fn assert_taken_over(&mut self) {
        let (first, rest) = self.waiters.split_first_mut().expect("a waiter");
        let token = await_answer(first, &self.key).token();
        assert!(fills(first, &self.key, &token));
        for waiter in rest {
            assert_eq!(await_answer(waiter, &self.key).text(), "v");
        }
    }

    /// Checks that every waiter is told to go elsewhere or ask again, and that none is left behind.
    #[track_caller]
    pub fn assert_sent_away(&mut self, server: &Server) {
        for waiter in &mut self.waiters {
            match waiter.try_recv() {
                Err(error) => assert!(!error.is_timeout(), "a waiter is stranded"),
                Ok(reply) => match reply.error() {
                    Some(error) => {
                        let codes = ["MOVED ", "ASK ", "UNBLOCKED ", "READONLY "];
                        assert!(codes.iter().any(|code| error.starts_with(code)), "{error}");
                    }
                    None => assert_eq!(reply.read().state, State::Wait),
                },
            }
        }
        let mut conn = server.connect();
        eventually("no waiter is counted", || conn.stat("waiters") == 0);
    }
}

/// A parked read's reply. `WAIT` may answer `wait` early, and then a client asks again.
#[track_caller]
pub fn await_answer(waiter: &mut Conn, key: &str) -> Read {
    let reply = waiter.recv_read();
    if reply.state == State::Wait { waiter.read(("CACHE.GETLOCK", key, "WAIT", "60s")) } else { reply }
}
