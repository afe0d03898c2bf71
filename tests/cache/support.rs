//! Shorthand that lets a test read as the story it tells.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use rig::{Command, Conn, Inbox, Read, Reply, Server, Value, eventually};

pub const MINUTE: i64 = 60_000;
pub const HOUR: i64 = 60 * MINUTE;

/// A read of `k` that blocks for as long as the module allows, and whose lease outlasts any test.
pub const WAIT: &str = "CACHE.GETLOCK k WAIT 60s LEASE 10m";

/// Turns the AOF on, so that it holds each write before its reply is sent. Under the default,
/// `everysec`, the server puts writes off for up to two seconds while an `fsync` runs.
pub const AOF: &str = "appendonly yes\nappendfsync no";

/// Each way to delete or overwrite `k` in database 0, by commands of the server and of the module.
pub const REMOVALS: [&str; 10] = [
    "DEL k",
    "UNLINK k",
    "RENAME k elsewhere",
    "MOVE k 1",
    "SWAPDB 0 1",
    "FLUSHDB",
    "FLUSHALL ASYNC",
    "PEXPIREAT k 1",
    "CACHE.INVALIDATE k",
    "CACHE.INVALIDATE k HOLD 1h",
];

pub fn start() -> (Server, Conn) {
    start_with("")
}

/// A server whose leases, and so whose unread inboxes, outlast any test.
pub fn start_patient() -> (Server, Conn) {
    start_with("cacheshield.lease 10m")
}

pub fn start_with(config: &str) -> (Server, Conn) {
    let server = Server::builder().config(config).start();
    let conn = server.connect();
    (server, conn)
}

/// Lets at least this much time pass on the server's clock too, which counts whole milliseconds.
pub fn outlast(ms: u64) {
    thread::sleep(Duration::from_millis(ms + 2));
}

/// Checks a time left that began as `full`, a moment ago.
#[track_caller]
pub fn assert_left(ms: i64, full: i64) {
    assert!(ms <= full && ms > full - full.min(MINUTE), "{ms} ms left of {full}");
}

/// A read without its parts that vary: `"miss +token"`, `"stale old"`, `"wait"`.
pub fn shape(read: &Read) -> String {
    let state = format!("{:?}", read.state).to_lowercase();
    let value = read.value.as_ref().map(|_| read.text());
    let token = read.token.as_ref().map(|_| "+token".to_owned());
    [Some(state), value, token].into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// The [`shape`] of each reply.
pub fn shapes(replies: &[Value]) -> Vec<String> {
    replies.iter().map(|reply| shape(&reply.read())).collect()
}

/// A `CACHE.MGETLOCK` of keys that are named by these numbers.
pub fn batch_of(keys: Range<i64>, options: &str) -> String {
    let keys: Vec<_> = keys.map(|key| key.to_string()).collect();
    format!("CACHE.MGETLOCK {} {} {options}", keys.len(), keys.join(" "))
}

pub trait Hear {
    /// The [`shape`] of a ticket's answer.
    fn hear(&mut self, ticket: i64) -> String;
}

impl Hear for Inbox {
    #[track_caller]
    fn hear(&mut self, ticket: i64) -> String {
        shape(&self.answer(ticket).read())
    }
}

/// Sends a read on a new connection, and returns that once it is blocked.
#[track_caller]
pub fn park(server: &Server, read: &str) -> Conn {
    park_many(server, 1, read).remove(0)
}

#[track_caller]
pub fn park_many(server: &Server, count: usize, read: &str) -> Vec<Conn> {
    let mut observer = server.connect();
    let before: usize = observer.info("clients").field("blocked_clients");
    let mut waiters: Vec<_> = (0..count).map(|_| server.connect()).collect();
    waiters.iter_mut().for_each(|waiter| waiter.send(read));
    observer.await_blocked(before + count);
    waiters
}

/// Checks that every waiter is answered alike.
#[track_caller]
pub fn assert_all_hear(waiters: &mut [Conn], expected: &str) {
    for waiter in waiters {
        assert_eq!(waiter.hear(), expected);
    }
}

/// What any write to the keyspace or to the leases would change.
pub fn fingerprint(conn: &mut Conn) -> [String; 3] {
    let writes = conn.info("persistence").field("rdb_changes_since_last_save");
    [conn.text("DEBUG DIGEST"), writes, conn.stat("leases").to_string()]
}

pub fn rewrite_aof(c: &mut Conn) {
    c.call("BGREWRITEAOF");
    eventually("the rewrite ends", || {
        let info = c.info("persistence");
        info.has("aof_rewrite_in_progress", "0") && info.has("aof_rewrite_scheduled", "0")
    });
    assert!(c.info("persistence").has("aof_last_bgrewrite_status", "ok"));
}

/// Steps that most tests take. Leases are long, and fills are fresh for an hour.
pub trait Steps {
    /// The [`shape`] of a read's reply.
    fn see(&mut self, read: impl Command) -> String;
    /// The [`shape`] of the next reply.
    fn hear(&mut self) -> String;
    /// Takes the key's lease, whatever the key holds.
    fn grant(&mut self, key: &str) -> String;
    /// Whether a fill with this token stored its value.
    fn fill(&mut self, key: &str, value: &str, token: &str) -> bool;
    /// Leaves a value that is stale, and stays servable for an hour.
    fn make_stale(&mut self, key: &str, value: &str);
    /// Makes a lease run out, as if its load were slow.
    fn overrun(&mut self, key: &str, token: &str);
    /// A number from `CACHE.INFO`.
    fn detail(&mut self, key: &str, field: &str) -> i64;
    /// Waits until a figure of `INFO cacheshield` has this value.
    fn await_stat(&mut self, name: &str, value: i64);
}

impl Steps for Conn {
    #[track_caller]
    fn see(&mut self, read: impl Command) -> String {
        shape(&self.read(read))
    }

    #[track_caller]
    fn hear(&mut self) -> String {
        shape(&self.recv_read())
    }

    #[track_caller]
    fn grant(&mut self, key: &str) -> String {
        self.read(("CACHE.GETLOCK", key, "REFRESH", "LEASE", "10m")).token()
    }

    #[track_caller]
    fn fill(&mut self, key: &str, value: &str, token: &str) -> bool {
        self.int(("CACHE.SETJ", key, value, "1h", "JITTER", 0, "TOKEN", token)) > 0
    }

    #[track_caller]
    fn make_stale(&mut self, key: &str, value: &str) {
        assert_eq!(self.int(("CACHE.SETJ", key, value, "1ms", "JITTER", 0, "STALE", "1h")), 1);
        outlast(1);
    }

    #[track_caller]
    fn overrun(&mut self, key: &str, token: &str) {
        assert_eq!(self.int(("CACHE.EXTEND", key, token, "1ms")), 1);
        outlast(1);
    }

    #[track_caller]
    fn detail(&mut self, key: &str, field: &str) -> i64 {
        self.call(("CACHE.INFO", key)).fields()[field].int()
    }

    #[track_caller]
    fn await_stat(&mut self, name: &str, value: i64) {
        eventually(&format!("{name} is {value}"), || self.stat(name) == value);
    }
}
