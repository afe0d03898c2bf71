//! Keyspace events.

use rig::{Conn, Reply, Server};

use crate::support::{Herd, build_filter, lease};

struct Listener(Conn);

impl Listener {
    fn on(server: &Server) -> Self {
        let mut conn = server.connect();
        conn.call("SUBSCRIBE __keyspace@0__:k");
        Self(conn)
    }

    /// The events since the last call.
    fn events(&mut self) -> Vec<String> {
        self.0.send("PING");
        let messages =
            std::iter::repeat_with(|| self.0.recv()).take_while(|push| push.items()[0].text() != "pong");
        messages.map(|message| message.items()[2].text()).collect()
    }
}

fn start(classes: &str) -> Server {
    Server::builder().config(format!("notify-keyspace-events {classes}")).start()
}

#[test]
fn each_write_raises_its_events() {
    let server = start("KA");
    let (mut conn, mut listener) = (server.connect(), Listener::on(&server));
    let mut token = String::new();
    for (command, events) in [
        ("CACHE.GETLOCK k", &["cache.lease"][..]),
        ("CACHE.GETLOCK k", &[]),
        ("CACHE.SETJ k v 5m TOKEN <token>", &["cache.fill"]),
        ("CACHE.SETJ k v 5m TOKEN <token>", &[]),
        ("CACHE.GETLOCK k", &[]),
        // The key outlives this lease as it is, so nothing is written.
        ("CACHE.GETLOCK k REFRESH LEASE 1m", &[]),
        ("CACHE.EXTEND k <token> 10m", &["cache.lease"]),
        ("CACHE.RELEASE k <token>", &["cache.release"]),
        ("CACHE.INVALIDATE k STALE 1m", &["cache.invalidate"]),
        ("CACHE.SETNULL k", &["cache.null"]),
        ("CACHE.INVALIDATE k", &["del", "cache.invalidate"]),
        ("CACHE.INVALIDATE k", &[]),
        ("CACHE.SETJ k v 1h", &["set", "expire"]),
        ("CACHE.SETJ k v FOREVER", &["set"]),
    ] {
        let reply = conn.call(command.replace("<token>", &token));
        if command.contains("GETLOCK") {
            token = reply.read().token.unwrap_or(token);
        }
        assert_eq!(listener.events(), events, "{command}");
    }
}

#[test]
fn the_modules_own_events_are_of_the_module_class() {
    for (classes, events) in [("Kd", &["cache.lease", "cache.null"][..]), ("Kg$", &["set", "expire"])] {
        let server = start(classes);
        let (mut conn, mut listener) = (server.connect(), Listener::on(&server));
        lease(&mut conn, "k");
        conn.pipeline(["CACHE.SETNULL k", "CACHE.SETJ k v 1h"]);
        assert_eq!(listener.events(), events);
    }
}

#[test]
fn a_takeover_raises_a_lease_event() {
    let server = start("Kd");
    let mut herd = Herd::park(&server, "k", 2);
    let mut listener = Listener::on(&server);
    herd.loader.int(herd.end_lease_soon());
    herd.assert_taken_over();
    assert!(listener.events().ends_with(&["cache.lease".to_owned(), "cache.fill".to_owned()]));
}

#[test]
fn each_change_of_a_filter_raises_its_event() {
    let server = start("Kd");
    let (mut conn, mut listener) = (server.connect(), Listener::on(&server));
    conn.pipeline([
        "CACHE.BF.RESERVE k 0.001 100",
        "CACHE.BF.ADD k id",
        "CACHE.BF.ADD k id",
        "CACHE.BF.CHECK k id",
    ]);
    assert_eq!(listener.events(), ["cache.bf.reserve", "cache.bf.add"]);
    conn.int("CACHE.BF.TRUST k");
    build_filter(&mut conn, "k");
    assert_eq!(listener.events(), ["cache.bf.trust", "cache.bf.begin", "cache.bf.add", "cache.bf.commit"]);
}
