//! Files that version 2 of the entry format, which has tags, wrote on Redis 7.0.
//! If one of these tests fails, data that users have stored would no longer load: add a version instead.
//!
//! The deadlines last ten years. To renew them, run on Redis 7.0:
//! `cargo test --test cache -- --ignored golden_tags::write`

use std::fs;
use std::path::PathBuf;

use rig::{Conn, Server, repo_root};

use crate::support::*;

/// Each key, its fill, and what it reads as after [`INVALIDATIONS`].
const SAMPLES: [(&str, &str, &str); 5] = [
    ("untagged", "CACHE.SETJ untagged v FOREVER STALE FOREVER", "hit v"),
    ("value", "CACHE.SETJ value a\0b FOREVER TAGS 2 lamp desk", "hit a\0b"),
    ("negative", "CACHE.SETNULL negative 3600d JITTER 0 TAGS 1 lamp", "null"),
    ("stale", "CACHE.SETJ stale old FOREVER TAGS 2 soft lamp", "stale old"),
    ("ended", "CACHE.SETJ ended old FOREVER TAGS 1 hard", "miss"),
];
const INVALIDATIONS: [&str; 2] =
    ["CACHE.INVALIDATETAGS 1 soft STALE 3600d", "CACHE.INVALIDATETAGS 1 hard HOLD 3600d"];

fn path(name: &str) -> PathBuf {
    repo_root().join("tests/cache/golden/entry-v2").join(name)
}

fn golden(name: &str) -> Vec<u8> {
    fs::read(path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

/// Checks the samples, and that the stored tags still answer to their names.
fn check(c: &mut Conn) {
    for (key, _, read) in SAMPLES {
        assert_eq!(c.see(("CACHE.GET", key)), read, "{key}");
    }
    c.call("CACHE.INVALIDATETAGS 1 lamp");
    check_only_the_untagged_is_left(c);
}

fn check_only_the_untagged_is_left(c: &mut Conn) {
    for (key, _, read) in SAMPLES {
        assert_eq!(c.see(("CACHE.GET", key)), if key == "untagged" { read } else { "miss" }, "{key}");
    }
}

#[test]
fn dump_payloads_restore() {
    let (_server, mut c) = start();
    for (key, ..) in SAMPLES {
        c.ok(("RESTORE", key, 0, golden(&format!("{key}.dump"))));
    }
    check_only_the_untagged_is_left(&mut c);
}

#[test]
fn the_rdb_loads() {
    let server = Server::builder().file("dump.rdb", golden("snapshot.rdb")).start();
    check_only_the_untagged_is_left(&mut server.connect());
}

#[test]
fn the_aofs_replay() {
    for name in ["appended.aof", "rewritten.aof", "preamble.aof"] {
        println!("{name}");
        let server = Server::builder().config("appendonly yes").file("appendonly.aof", golden(name)).start();
        let mut c = server.connect();
        check(&mut c);
        if name == "appended.aof" {
            assert!(c.int("CACHE.SETJ held v FOREVER TAGS 1 hard") > 0, "the hold is lost");
        }
    }
}

#[test]
#[ignore = "replaces the golden files"]
fn write() {
    let (server, mut c) = start_with("appendonly yes\nappendfsync always\naof-use-rdb-preamble no");
    assert_eq!(server.version(), (7, 0));
    fs::create_dir_all(path("")).expect("a directory");
    let save = |name: &str, bytes: Vec<u8>| fs::write(path(name), bytes).expect("a golden file");
    let servers = |name: &str| fs::read(server.dir().join(name)).expect("the server's file");

    for command in SAMPLES.map(|(_, fill, _)| fill).into_iter().chain(INVALIDATIONS) {
        c.call(command);
    }
    for (key, ..) in SAMPLES {
        save(&format!("{key}.dump"), c.get(("DUMP", key)));
    }
    save("appended.aof", servers("appendonlydir/appendonly.aof.1.incr.aof"));
    rewrite_aof(&mut c);
    save("rewritten.aof", servers("appendonlydir/appendonly.aof.2.base.aof"));
    c.ok("CONFIG SET aof-use-rdb-preamble yes");
    rewrite_aof(&mut c);
    save("preamble.aof", servers("appendonlydir/appendonly.aof.3.base.rdb"));
    c.ok("SAVE");
    save("snapshot.rdb", servers("dump.rdb"));
}
