//! `BEGIN`, `COMMIT`, `ABORT` and `TRUST`.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;

use rig::{Reply, Server, Value, eventually};

use crate::Filters;

#[test]
fn a_first_build_rejects_nothing_until_its_commit() {
    let server = Server::start();
    let mut conn = server.connect();
    assert_eq!(
        (conn.int("CACHE.BF.COMMIT f any"), conn.int("CACHE.BF.TRUST f"), conn.int("EXISTS f")),
        (0, 0, 0)
    );
    let token = conn.text("CACHE.BF.BEGIN f 1e-9 400");
    conn.add("f", 0..100);
    conn.assert_lapsed("f", "never-built");
    assert!((3_000_000..=3_600_000).contains(&conn.about("f", "build_ms").int()));
    assert_eq!(conn.about("f", "build_items").int(), 100);
    assert_eq!(conn.about("f", "fill").text(), "0.25");
    for wrong in ["", "0", &token[1..], &format!("{token}0"), &format!("0{token}")] {
        assert_eq!(conn.int(("CACHE.BF.COMMIT f", wrong)), 0);
    }
    assert_eq!(conn.int(("CACHE.BF.COMMIT f", &token)), 1);
    conn.assert_guards("f");
    assert_eq!((conn.about("f", "reason"), conn.about("f", "build_ms")), (Value::Nil, Value::Nil));
    assert_eq!(conn.int(("CACHE.BF.COMMIT f", &token)), 0);
}

#[test]
fn a_rebuild_drops_deleted_ids_and_keeps_those_added_meanwhile() {
    let server = Server::start();
    let mut conn = server.connect();
    conn.build("f");
    conn.call("EXPIRE f 1000");
    let token = conn.text("CACHE.BF.BEGIN f 1e-9 10");
    assert_eq!(conn.add("f", 50..200), 100);
    conn.assert_guards("f");
    assert_eq!(conn.passed("f", 100..200), 100);
    assert_eq!(conn.int(("CACHE.BF.COMMIT f", token)), 1);
    assert_eq!((conn.passed("f", 0..50), conn.passed("f", 50..200)), (0, 150));
    assert!(conn.int("TTL f") > 0);
}

#[test]
fn a_new_begin_voids_the_last_unless_it_says_nx() {
    let server = Server::start();
    let mut conn = server.connect();
    let first = conn.text("CACHE.BF.BEGIN f 0.01 100 NX");
    assert_eq!(conn.call("CACHE.BF.BEGIN f 0.01 100 NX"), Value::Nil);
    let second = conn.text("CACHE.BF.BEGIN f 0.01 100");
    assert_eq!(conn.int(("CACHE.BF.COMMIT f", first)), 0);
    conn.error("CACHE.BF.BEGIN f 0.01 100000000000");
    assert_eq!(conn.int(("CACHE.BF.COMMIT f", second)), 1);
    assert_ne!(conn.call("CACHE.BF.BEGIN f 0.01 100 NX"), Value::Nil);
}

#[test]
fn older_builds_only_a_filter_that_is_untrusted_or_has_been_trusted_that_long() {
    let server = Server::start();
    let mut conn = server.connect();
    let token = conn.text("CACHE.BF.BEGIN f 0.01 100 NX OLDER FOREVER");
    assert_eq!(conn.about("f", "age_ms"), Value::Nil);
    assert_eq!(conn.call("CACHE.BF.BEGIN f 0.01 100 NX OLDER 0"), Value::Nil);
    assert_eq!(conn.int(("CACHE.BF.COMMIT f", token)), 1);
    for older in ["1h", "forever"] {
        assert_eq!(conn.call(("CACHE.BF.BEGIN f 0.01 100 OLDER", older)), Value::Nil);
    }
    eventually("the filter ages", || conn.about("f", "age_ms").int() >= 50);
    let token = conn.text("CACHE.BF.BEGIN f 0.01 100 OLDER 50ms");
    assert_eq!(conn.call("CACHE.BF.BEGIN f 0.01 100 OLDER 1h"), Value::Nil);
    assert_eq!(conn.int(("CACHE.BF.COMMIT f", token)), 1);
    conn.call("RENAME f g");
    assert_eq!(conn.about("g", "age_ms"), Value::Nil);
    conn.text("CACHE.BF.BEGIN g 0.01 100 OLDER FOREVER");
}

#[test]
fn abort_voids_its_own_build_and_no_other() {
    let server = Server::start();
    let mut conn = server.connect();
    assert_eq!(conn.int("CACHE.BF.ABORT f any"), 0);
    let replaced = conn.text("CACHE.BF.BEGIN f 0.01 100");
    let first = conn.text("CACHE.BF.BEGIN f 0.01 100");
    assert_eq!((conn.int(("CACHE.BF.ABORT f", replaced)), conn.int("EXISTS f")), (0, 1));
    assert_eq!((conn.int(("CACHE.BF.ABORT f", first)), conn.int("EXISTS f")), (1, 0));

    let committed = conn.text("CACHE.BF.BEGIN f 1e-9 1000");
    conn.add("f", 0..100);
    assert_eq!(
        (conn.int(("CACHE.BF.COMMIT f", &committed)), conn.int(("CACHE.BF.ABORT f", &committed))),
        (1, 0)
    );
    let size = conn.about("f", "size");
    let token = conn.text("CACHE.BF.BEGIN f 0.01 100000");
    conn.ok("CONFIG SET maxmemory 1");
    let answers = ["ABORT", "ABORT", "COMMIT"].map(|verb| conn.int(format!("CACHE.BF.{verb} f {token}")));
    assert_eq!((answers, conn.about("f", "size")), ([1, 0, 0], size));
    conn.assert_guards("f");
}

#[test]
fn an_add_before_the_first_build_does_not_void_it() {
    for policy in ["allkeys-lru", "noeviction"] {
        let server = Server::builder().config(format!("maxmemory 12mb\nmaxmemory-policy {policy}")).start();
        let mut conn = server.connect();
        conn.add("f", 0..1);
        let token = conn.text("CACHE.BF.BEGIN f 0.001 1000000");
        let size = conn.about("f", "size");
        conn.add("f", 0..1_000_000);
        assert_eq!((conn.about("f", "size"), conn.found("f", 500..1500)), (size, 1000));
        assert_eq!(conn.int(("CACHE.BF.COMMIT f", token)), 1);
        assert_eq!(conn.passed("f", 0..20_000), 20_000);
        assert!(conn.passed("f", 2_000_000..2_010_000) < 30);
    }
}

#[test]
fn an_old_filter_that_cannot_take_an_add_loses_its_trust_and_the_rebuild_goes_on() {
    let server = Server::start();
    let mut conn = server.connect();
    conn.build("f");
    let token = conn.text("CACHE.BF.BEGIN f 1e-9 5000");
    conn.ok("CONFIG SET maxmemory 1");
    assert_eq!((conn.add("f", 0..5000), conn.found("f", 0..5000)), (4900, 5000));
    conn.assert_lapsed("f", "add-failed");
    assert_eq!(conn.int(("CACHE.BF.COMMIT f", token)), 1);
    conn.assert_guards("f");
    assert_eq!(conn.passed("f", 0..5000), 5000);
}

#[test]
fn trust_vouches_for_a_filter_that_no_build_made() {
    let server = Server::start();
    let mut conn = server.connect();
    conn.ok("CACHE.BF.RESERVE f 1e-9 1000");
    conn.add("f", 0..100);
    conn.assert_lapsed("f", "never-built");
    assert_eq!(conn.int("CACHE.BF.TRUST f"), 1);
    conn.assert_guards("f");
}

/// The writer adds each id before and after its row commits, and the builder scans the rows after its `BEGIN`.
#[test]
fn rebuilds_under_live_adds_and_checks_reject_no_real_id() {
    let server = Server::start();
    let (rows, written, done) = (AtomicU32::new(0), AtomicU32::new(0), AtomicBool::new(false));
    server.connect().build("f");
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut conn = server.connect();
            for id in (0..20_000).take_while(|_| !done.load(SeqCst)) {
                conn.add("f", id..id + 1);
                rows.store(id + 1, SeqCst);
                conn.add("f", id..id + 1);
                written.store(id + 1, SeqCst);
            }
        });
        let builder = scope.spawn(|| {
            let mut conn = server.connect();
            for round in 0..30 {
                let mark = written.load(SeqCst);
                let token = conn.text("CACHE.BF.BEGIN f 1e-9 50");
                conn.add("f", 0..rows.load(SeqCst));
                eventually("the writer moves on", || {
                    written.load(SeqCst) > mark + 20 || writer.is_finished()
                });
                // Every third builder dies.
                if round % 3 != 0 {
                    assert_eq!(conn.int(("CACHE.BF.COMMIT f", token)), 1);
                }
            }
            done.store(true, SeqCst);
            drop(writer);
        });
        let mut conn = server.connect();
        while !builder.is_finished() {
            let real = written.load(SeqCst);
            assert_eq!(conn.passed("f", 0..real), real as usize);
            assert_eq!(conn.passed("f", 50_000..50_010), 0);
        }
    });
    assert!(written.into_inner() > 600);
}
