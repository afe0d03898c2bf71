//! Whatever may have cost a filter an add keeps its bits, ends its trust and voids its build.

use rig::{Conn, Reply, Server, Value};

use crate::Filters;

/// Runs `event` on a trusted filter `f` in mid-rebuild, which must end up under that name again.
#[track_caller]
fn lapses(reason: &str, event: impl FnOnce(&mut Server, &mut Conn)) {
    let mut server = Server::start();
    let mut conn = server.connect();
    conn.build("f");
    let token = conn.text("CACHE.BF.BEGIN f 0.01 100");
    event(&mut server, &mut conn);
    let mut conn = server.connect();
    conn.assert_lapsed("f", reason);
    assert_eq!(conn.about("f", "build_ms"), Value::Nil);
    assert_eq!(conn.int(("CACHE.BF.COMMIT f", token)), 0);
    conn.assert_lapsed("f", reason);
    assert_eq!(conn.int("CACHE.BF.TRUST f"), 1);
    conn.assert_guards("f");
}

#[track_caller]
fn lapses_after(reason: &str, commands: &[&str]) {
    lapses(reason, |_, conn| {
        for command in commands {
            conn.call(*command);
        }
    });
}

#[test]
fn a_rename_and_back() {
    lapses_after("moved", &["RENAME f g", "CACHE.BF.ADD f missed", "RENAME g f"]);
}

#[test]
fn a_move_and_back() {
    lapses_after("moved", &["MOVE f 1", "SELECT 1", "MOVE f 0"]);
}

#[test]
fn two_swaps() {
    lapses_after("swapdb", &["SWAPDB 0 1", "SWAPDB 1 0"]);
}

#[test]
fn a_copy_put_in_its_place() {
    lapses_after("copied", &["COPY f g", "COPY g f REPLACE"]);
}

#[test]
fn a_reload() {
    lapses_after("restored", &["DEBUG RELOAD"]);
}

#[test]
fn a_restore() {
    lapses("restored", |_, conn| {
        let payload = conn.call("DUMP f").bytes();
        conn.ok(("RESTORE f 0", payload, "REPLACE"));
    });
}

#[test]
fn a_restart() {
    lapses("restored", |server, _| {
        server.shutdown("SAVE");
        server.restart();
    });
}

#[test]
fn a_spell_as_a_replica() {
    lapses("role-change", |_, conn| {
        // This primary refuses to be followed, so the data stays.
        let primary = Server::builder().config("requirepass secret").start();
        conn.ok(("REPLICAOF 127.0.0.1", primary.port()));
        assert_eq!(conn.passed("f", 9000..9100), 100);
        conn.ok("REPLICAOF NO ONE");
    });
}

#[test]
fn an_add_past_the_size_cap() {
    lapses("add-failed", |_, conn| {
        conn.ok("CONFIG SET cacheshield.max-filter-size 1kb");
        let reply = conn.call(("CACHE.BF.MADD f", crate::ids(100..3000)));
        assert!(reply.items().last().unwrap().error().unwrap().contains("max-filter-size"));
    });
}

#[test]
fn the_internal_command_from_a_client() {
    lapses_after("restored", &["CACHE.BF.APPLY f 1 a item"]);
}

#[test]
fn a_writable_replica_never_rejects() {
    let primary = Server::builder().config("replica-read-only no").start();
    primary.connect().build("f");
    let replica = primary.replica();
    let mut conn = replica.connect();
    for command in ["TRUST f", "BEGIN f 0.01 100"] {
        assert!(conn.error(format!("CACHE.BF.{command}")).starts_with("READONLY"));
    }
    conn.assert_lapsed("f", "restored");
}

#[test]
fn harmless_events_keep_trust_and_builds() {
    let server = Server::start();
    let mut conn = server.connect();
    conn.build("f");
    let token = conn.text("CACHE.BF.BEGIN f 1e-9 100");
    let harmless = "COPY f g,RENAME g h,RENAMENX f h,RENAME f f,DUMP f,SAVE,SWAPDB 1 2,SWAPDB 0 0,EXPIRE f 999,\
                    PERSIST f,REPLICAOF NO ONE,CACHE.RESETSTAT,SELECT 1,FLUSHDB,SELECT 0";
    for command in harmless.split(',') {
        conn.call(command);
    }
    conn.error("CACHE.BF.INSERT f CAPACITY 0 ITEMS a");
    conn.error("CACHE.BF.APPLY f 1 nonsense");
    conn.assert_guards("f");
    conn.add("f", 0..100);
    assert_eq!(conn.int(("CACHE.BF.COMMIT f", token)), 1);
}

#[test]
fn tracking_clients_hear_when_trust_changes() {
    let server = Server::start();
    let (mut conn, mut tracker) = (server.connect(), server.connect3());
    conn.ok("CACHE.BF.RESERVE f 1e-9 100 NONSCALING");
    conn.add("f", 0..100);
    tracker.ok("CLIENT TRACKING ON");
    for (passed, change) in [(1, "CACHE.BF.TRUST f"), (0, "CACHE.BF.ADD f overflow")] {
        assert_eq!(tracker.passed("f", 500..501), passed);
        conn.raw(change);
        assert_eq!(tracker.recv().items()[0].items()[0].text(), "f");
    }
}
