//! Files that version 1 of the entry format wrote on Redis 7.0, whose RDB every later server reads.
//! If one of these tests fails, data that users have stored would no longer load: add a version instead.
//!
//! The entries live ten years, the longest that a fill allows. To renew them, run on Redis 7.0:
//! `cargo test --test cache -- --ignored golden::write`

use std::fs;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use rig::{Conn, Server, repo_root};

use crate::support::*;

const DAY: i64 = 24 * HOUR;
/// In a time left: one that doesn't count down.
const OVER: i64 = 0;
const FOREVER: i64 = -1;

struct Sample {
    key: &'static str,
    writes: &'static [&'static str],
    read: &'static str,
    /// `fresh_ms`, `gone_ms` and `hold_ms` when it was written.
    left: [i64; 3],
}

/// Between them, these set and clear each bit of the header's tag.
const SAMPLES: [Sample; 7] = [
    Sample {
        key: "value",
        writes: &["CACHE.SETJ value a\0b 3600d JITTER 0 STALE 0"],
        read: "hit a\0b",
        left: [3600 * DAY, 3600 * DAY, OVER],
    },
    Sample {
        key: "paced",
        writes: &["CACHE.SETJ paced v 3600d JITTER 0 STALE 7d DELTA 250ms"],
        read: "hit v",
        left: [3600 * DAY, 3607 * DAY, OVER],
    },
    Sample {
        key: "forever",
        writes: &["CACHE.SETJ forever v FOREVER STALE FOREVER"],
        read: "hit v",
        left: [FOREVER, FOREVER, OVER],
    },
    Sample {
        key: "stale",
        writes: &["SET stale old", "CACHE.INVALIDATE stale STALE 3600d"],
        read: "stale old",
        left: [OVER, 3600 * DAY, OVER],
    },
    Sample {
        key: "negative",
        writes: &["CACHE.SETNULL negative 3600d JITTER 0"],
        read: "null",
        left: [3600 * DAY, 3600 * DAY, OVER],
    },
    Sample {
        key: "marker",
        writes: &["CACHE.INVALIDATE marker HOLD 3650d"],
        read: "miss",
        left: [OVER, OVER, 3650 * DAY],
    },
    Sample {
        key: "held",
        writes: &["CACHE.INVALIDATE held HOLD 3650d", "CACHE.SETJ held v 3600d JITTER 0 STALE 7d DELTA 2s"],
        read: "hit v",
        left: [3600 * DAY, 3607 * DAY, 3650 * DAY],
    },
];

fn path(name: &str) -> PathBuf {
    repo_root().join("tests/cache/golden/entry-v1").join(name)
}

fn golden(name: &str) -> Vec<u8> {
    fs::read(path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).expect("a clock past 1970").as_millis() as i64
}

/// Checks that the server reads each sample as it was meant, and would write the same bytes again.
fn check(c: &mut Conn) {
    let written_at: i64 = String::from_utf8_lossy(&golden("written-at")).trim().parse().expect("a time");
    for Sample { key, read, left, .. } in SAMPLES {
        assert_eq!(c.see(("CACHE.GET", key)), read);
        for (field, full) in ["fresh_ms", "gone_ms", "hold_ms"].into_iter().zip(left) {
            let ms = c.detail(key, field);
            match full {
                OVER | FOREVER => assert_eq!(ms, full, "{field} of {key}"),
                _ => assert!((now_ms() + ms - written_at - full).abs() < MINUTE, "{field} of {key} is {ms}"),
            }
        }
        // A payload starts with the type and its version, and ends with the server's RDB version and a checksum.
        let [now, then] = [c.get(("DUMP", key)), golden(&format!("{key}.dump"))];
        assert_eq!(now[10..now.len() - 10], then[10..then.len() - 10], "{key}");
    }
    assert_eq!([c.detail("paced", "delta_ms"), c.detail("held", "delta_ms")], [250, 2000]);
}

#[test]
fn dump_payloads_restore() {
    let (_server, mut c) = start();
    for Sample { key, .. } in SAMPLES {
        c.ok(("RESTORE", key, 0, golden(&format!("{key}.dump"))));
    }
    check(&mut c);
}

#[test]
fn the_rdb_loads() {
    let server = Server::builder().file("dump.rdb", golden("snapshot.rdb")).start();
    check(&mut server.connect());
}

#[test]
fn the_aofs_replay() {
    for name in ["appended.aof", "rewritten.aof"] {
        let server = Server::builder().config("appendonly yes").file("appendonly.aof", golden(name)).start();
        check(&mut server.connect());
    }
}

/// A fill of this value, and then a `CACHE.APPLY` with a header alone, make up `header-only.aof`.
fn large_value() -> String {
    "v".repeat(1024)
}

#[test]
fn a_record_with_only_a_header_replays() {
    let aof = golden("header-only.aof");
    assert!(aof.len() < 2 * large_value().len(), "the value is there twice");
    let server = Server::builder().config("appendonly yes").file("appendonly.aof", aof).start();
    let mut c = server.connect();
    assert_eq!(c.see("CACHE.GET large"), format!("stale {}", large_value()));
    let [gone, hold] = ["gone_ms", "hold_ms"].map(|field| c.detail("large", field));
    assert!((hold - gone - 50 * DAY).abs() < MINUTE, "{gone} ms and {hold} ms are left");
}

#[test]
#[ignore = "replaces a golden file"]
fn write_header_only() {
    let (server, mut c) = start_with("appendonly yes\nappendfsync always");
    c.int(("CACHE.SETJ large", large_value(), "FOREVER", "STALE", "FOREVER"));
    c.int("CACHE.INVALIDATE large STALE 3600d HOLD 3650d");
    let log = server.dir().join("appendonlydir/appendonly.aof.1.incr.aof");
    fs::copy(log, path("header-only.aof")).expect("a golden file");
}

#[test]
#[ignore = "replaces the golden files"]
fn write() {
    let (server, mut c) = start_with("appendonly yes\nappendfsync always\naof-use-rdb-preamble no");
    assert_eq!(server.version(), (7, 0));
    let save = |name: &str, bytes: Vec<u8>| fs::write(path(name), bytes).expect("a golden file");
    let servers = |name: &str| fs::read(server.dir().join(name)).expect("the server's file");

    save("written-at", format!("{}\n", now_ms()).into());
    for Sample { key, writes, .. } in SAMPLES {
        writes.iter().for_each(|write| _ = c.call(*write));
        save(&format!("{key}.dump"), c.get(("DUMP", key)));
    }
    save("appended.aof", servers("appendonlydir/appendonly.aof.1.incr.aof"));
    rewrite_aof(&mut c);
    save("rewritten.aof", servers("appendonlydir/appendonly.aof.2.base.aof"));
    c.ok("SAVE");
    save("snapshot.rdb", servers("dump.rdb"));
}
