//! A primary that refuses writes still serves what it has, and a replica grants nothing.

use std::fs;

use rig::{Conn, Inbox, Reply, Server, State, eventually};

use crate::support::{fills, lease, snapshot};

/// Makes the server refuse writes with this error code.
fn refuse_writes(server: &Server, conn: &mut Conn, code: &str) {
    if code == "NOREPLICAS" {
        conn.ok("CONFIG SET min-replicas-to-write 1");
    } else {
        // A snapshot can't be renamed over a directory.
        fs::create_dir(server.dir().join("dump.rdb")).expect("a directory");
        conn.ok(("CONFIG SET save", "3600 1000000"));
        conn.call("BGSAVE");
    }
    eventually(code, || conn.raw("DEL nothing").error().is_some_and(|error| error.starts_with(code)));
}

const CODES: [&str; 2] = ["MISCONF", "NOREPLICAS"];

#[test]
fn values_are_served_with_no_token_and_a_miss_gets_the_servers_refusal() {
    for code in CODES {
        let server = Server::start();
        let mut conn = server.connect();
        conn.pipeline([
            "SETEX plain 3600 v",
            "CACHE.SETJ entry v 1h STALE 1h",
            "CACHE.SETJ stale v 1h STALE 1h",
            "CACHE.INVALIDATE stale STALE 1h",
            "CACHE.SETNULL null 1h",
        ]);
        refuse_writes(&server, &mut conn, code);
        let before = snapshot(&mut conn);

        for (read, state) in [
            ("CACHE.GETLOCK plain", State::Hit),
            ("CACHE.GETLOCK entry REFRESH", State::Hit),
            ("CACHE.XFETCH plain BETA 1e300", State::Hit),
            ("CACHE.GETGUARD entry filter id", State::Hit),
            ("CACHE.GET entry", State::Hit),
            ("CACHE.GETLOCK stale", State::Stale),
            ("CACHE.GETLOCK null", State::Null),
        ] {
            let reply = conn.read(read);
            assert_eq!((reply.state, reply.token), (state, None), "{code}: {read}");
        }
        for miss in ["CACHE.GETLOCK cold", "CACHE.GETLOCK stale FRESH", "CACHE.GETGUARD cold filter id"] {
            assert!(conn.error(miss).starts_with(code), "{code}: {miss}");
            assert!(conn.multi([miss])[0].error().is_some_and(|error| error.starts_with(code)));
        }
        assert!(
            conn.error(("EVAL", "return redis.call('CACHE.GETLOCK', KEYS[1])", 1, "cold")).contains(code)
        );
        let batch = conn.call("CACHE.MGETLOCK 2 cold entry");
        assert!(batch.items()[0].error().is_some_and(|error| error.starts_with(code)), "{batch:?}");
        assert_eq!(batch.items()[1].read().text(), "v");
        assert_eq!((snapshot(&mut conn), conn.stat("grants")), (before, 0));
    }
}

#[test]
fn a_lease_can_be_withdrawn_and_its_waiters_get_the_refusal() {
    for code in CODES {
        let server = Server::builder().config("cacheshield.lease 10m").start();
        let (mut conn, mut inbox, mut blocked) = (server.connect(), Inbox::open(&server), server.connect());
        conn.pipeline([1, 2].map(|ticket| inbox.ask("CACHE.GETLOCK k DEADLINE 10m", ticket)));
        blocked.send("CACHE.GETLOCK k WAIT 60s");
        conn.await_blocked(1);
        refuse_writes(&server, &mut conn, code);

        assert_eq!(conn.int(("CACHE.WITHDRAW", &inbox.id, 1)), 1);
        for answer in [inbox.answer(2), blocked.recv()] {
            assert!(answer.error().is_some_and(|error| error.starts_with(code)), "{code}: {answer:?}");
        }
        assert_eq!([conn.stat("leases"), conn.stat("grants")], [0, 1]);
    }
}

#[test]
fn a_read_only_script_cannot_take_a_lease() {
    let server = Server::start();
    let mut conn = server.connect();
    let call = "return redis.call('CACHE.GETLOCK', KEYS[1])";
    conn.error(("EVAL_RO", call, 1, "k"));
    conn.error(("EVAL", format!("#!lua flags=no-writes\n{call}"), 1, "k"));
    assert_eq!([conn.int("DBSIZE"), conn.stat("grants")], [0, 0]);
}

#[test]
fn a_replica_grants_nothing_even_if_it_is_writable() {
    let primary = Server::start();
    primary.connect().int("CACHE.SETJ warm v 1h STALE 1h");
    for read_only in ["yes", "no"] {
        let replica =
            Server::builder().config(format!("replica-read-only {read_only}")).start_replica_of(&primary);
        let mut conn = replica.connect();
        for command in [
            "CACHE.GETLOCK cold",
            "CACHE.GETLOCK warm",
            "CACHE.XFETCH warm REFRESH",
            "CACHE.MGETLOCK 2 warm cold",
            "CACHE.GETGUARD cold filter id",
            "CACHE.INBOX an-id-of-sixteen-bytes",
        ] {
            assert!(conn.error(command).starts_with("READONLY"), "{command}");
        }
        assert_eq!(conn.read("CACHE.GET warm").text(), "v");
        assert_eq!([conn.int("DBSIZE"), conn.stat("grants"), conn.stat("inboxes")], [1, 0, 0]);
    }
}

#[test]
fn demotion_closes_inboxes() {
    let (server, successor) = (Server::builder().config("cacheshield.lease 10m").start(), Server::start());
    let (mut idle, mut reading) = (Inbox::open(&server), Inbox::open(&server));
    let conn = &mut server.connect();
    lease(conn, "k");
    conn.read(idle.ask("CACHE.GETLOCK k DEADLINE 10m", 1));
    let token = conn.read(reading.ask("CACHE.GETLOCK mine DEADLINE 10m", 1)).token();
    reading.conn.send(("CACHE.INBOX", &reading.id));
    conn.ok(("REPLICAOF 127.0.0.1", successor.port()));

    // An inbox that was about to answer anyway hears of it on its next call.
    let error = reading.conn.recv().error().or_else(|| reading.next_reply().error()).expect("an error");
    assert!(
        ["ERR the inbox was closed", "UNBLOCKED", "READONLY"].iter().any(|start| error.starts_with(start))
    );
    assert_eq!([conn.stat("inboxes"), conn.stat("waiters"), conn.stat("leases")], [0, 0, 0]);

    conn.ok("REPLICAOF NO ONE");
    assert_eq!(conn.read(idle.ask("CACHE.GETLOCK k DEADLINE 10m", 2)).state, State::NoInbox);
    assert_eq!(idle.next_reply().error().as_deref(), Some("ERR the inbox was closed"));
    assert_eq!(idle.next_reply().items(), []);
    assert!(!fills(conn, "mine", &token));
    lease(conn, "mine");
}
