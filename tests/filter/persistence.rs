//! RDB, AOF and `DUMP`: round trips, golden files, and damaged input.

use std::fs;

use rig::{Builder, Conn, Reply, Server, eventually, repo_root};

use crate::replication::exercise;
use crate::{Filters, digest, used_memory};

const GOLDEN_DUMP: &[u8] = include_bytes!("golden/v1.dump");
const GOLDEN_RDB: &[u8] = include_bytes!("golden/v1.rdb");
/// A rewritten file, followed by one change of each other kind.
const GOLDEN_AOF: &[u8] = include_bytes!("golden/v1.aof");

fn with_aof() -> Builder {
    Server::builder().config("appendonly yes\nappendfsync always\naof-use-rdb-preamble no")
}

fn rewrite_aof(conn: &mut Conn) {
    let rewrites = |conn: &mut Conn| conn.info("persistence").field::<u64>("aof_rewrites");
    let before = rewrites(conn);
    conn.call("BGREWRITEAOF");
    eventually("the rewrite ends", || {
        rewrites(conn) > before && conn.info("persistence").has("aof_rewrite_in_progress", "0")
    });
    assert!(conn.info("persistence").has("aof_last_bgrewrite_status", "ok"));
}

/// The server's append-only files as one.
fn aof(server: &Server) -> Vec<u8> {
    let files = fs::read_dir(server.dir().join("appendonlydir")).unwrap().map(|file| file.unwrap().path());
    let files: Vec<_> = files.collect();
    let read = |end: &str| fs::read(files.iter().find(|path| path.to_string_lossy().ends_with(end)).unwrap());
    [read(".base.aof").unwrap(), read(".incr.aof").unwrap()].concat()
}

#[test]
fn snapshots_replay_and_rewrites_give_the_same_bytes_whatever_the_limits_are_now() {
    let mut server = with_aof().start();
    let mut conn = server.connect();
    let token = exercise(&mut conn);
    let before = digest(&mut conn);
    conn.ok("DEBUG RELOAD");
    assert_eq!(digest(&mut conn), before);

    server.reconfigure(with_aof().config("cacheshield.max-filter-size 1kb\nmaxmemory 1"));
    for _replay_then_rewrite in 0..2 {
        server.restart();
        conn = server.connect();
        assert_eq!(digest(&mut conn), before);
        conn.assert_lapsed("f", "restored");
        rewrite_aof(&mut conn);
    }
    assert_eq!(conn.int(("CACHE.BF.COMMIT f", token)), 0);
    assert!(conn.int("TTL chunks") > 0);
}

#[track_caller]
fn assert_golden(conn: &mut Conn) {
    conn.assert_lapsed("f", "restored");
    assert_eq!((conn.found("f", 0..300), conn.found("f", 300..5000)), (300, 0));
    assert_eq!((conn.int("CACHE.BF.CARD f"), conn.about("f", "layers").int()), (300, 3));
}

#[test]
fn golden_files_load() {
    let server = Server::builder().file("dump.rdb", GOLDEN_RDB).start();
    let mut conn = server.connect();
    assert_golden(&mut conn);
    let from_rdb = digest(&mut conn);
    conn.ok(("RESTORE f 0", GOLDEN_DUMP, "REPLACE"));
    assert_eq!(digest(&mut conn), from_rdb);

    let server = with_aof().file("appendonly.aof", GOLDEN_AOF).start();
    let mut conn = server.connect();
    assert_golden(&mut conn);
    assert_eq!((conn.found("g", 0..50), conn.found("g", 50..100)), (0, 50));
    assert_eq!(conn.info("errorstats").get("errorstat_ERR"), None);
}

#[test]
fn a_truncated_rewrite_leaves_a_filter_that_claims_nothing_until_it_is_rebuilt() {
    let source = with_aof().start();
    let mut conn = source.connect();
    conn.ok("CACHE.BF.RESERVE f 0.01 3000000");
    conn.add("f", 0..100);
    rewrite_aof(&mut conn);

    let server = with_aof().file("appendonly.aof", &aof(&source)[..2_500_000]).start();
    let mut conn = server.connect();
    for step in ["DEBUG RELOAD", "COPY f g", "PING"] {
        assert_eq!(conn.about("f", "state").text(), "incomplete");
        assert_eq!(conn.passed("f", 0..200), 200);
        for command in ["EXISTS f id:1", "CARD f", "INFO f", "TRUST f", "ADD f a"] {
            assert!(conn.error(format!("CACHE.BF.{command}")).contains("partly restored"), "{command}");
        }
        conn.call(step);
    }
    conn.build("f");
    conn.assert_guards("f");
}

#[test]
fn damaged_payloads_never_crash_the_server() {
    let server = Server::start();
    let mut conn = server.connect();
    conn.ok("DEBUG SET-SKIP-CHECKSUM-VALIDATION 1");
    let (body, footer) = GOLDEN_DUMP.split_at(GOLDEN_DUMP.len() - 10);
    for length in (1..body.len()).filter(|length| length < &200 || length % 50 == 0) {
        conn.error(("RESTORE f 0", [&body[..length], footer].concat()));
    }
    // The type's id takes bytes 2 to 9, and ends with the encoding version.
    let mut newer = GOLDEN_DUMP.to_vec();
    newer[9] += 1;
    conn.error(("RESTORE f 0", newer));
    for (at, byte) in (10..200).flat_map(|at| [(at, 0), (at, 0x3f), (at, 0xff)]) {
        let mut damaged = GOLDEN_DUMP.to_vec();
        damaged[at] = byte;
        if conn.raw(("RESTORE f 0", damaged, "REPLACE")).error().is_none() {
            conn.raw(("CACHE.BF.MADD f", crate::ids(1000..1200)));
            assert_ne!(conn.about("f", "state").text(), "trusted");
        }
    }
}

/// A plan in the stored format: seed, rate, expansion, capacity, blocks, probes and bits.
fn plan(blocks: u64) -> Vec<u8> {
    let words = |numbers: [u64; 2]| numbers.map(u64::to_le_bytes).concat();
    [words([1, 0.01f64.to_bits()]), vec![2, 0], words([1000, blocks]), vec![1, 7]].concat()
}

#[test]
fn the_internal_command_checks_a_clients_input() {
    let server = Server::start();
    let mut conn = server.connect();
    let before = used_memory(&mut conn);
    let create = |blocks| [b"c".to_vec(), plan(blocks)].concat();
    let header = |blocks| [vec![1], plan(blocks), vec![0], 1000u64.to_le_bytes().to_vec()].concat();
    assert!(conn.error(("CACHE.BF.APPLY f 2", create(1))).contains("version"));
    assert!(conn.error(("CACHE.BF.APPLY f 1", create(0))).contains("out of range"));
    assert!(conn.error(("CACHE.BF.APPLY f 1", create(1 << 40))).contains("max-filter-size"));
    assert!(conn.error(("CACHE.BF.APPLY f 1 l", header(1 << 40))).contains("max-filter-size"));
    assert!(conn.error("CACHE.BF.APPLY f 1 a item").contains("not found"));
    conn.ok("SET string v");
    assert!(conn.error(("CACHE.BF.APPLY string 1", create(1))).starts_with("WRONGTYPE"));

    conn.ok(("CACHE.BF.APPLY f 1 l", header(8_000_000)));
    assert!(conn.error(("CACHE.BF.APPLY f 1", b"k\0\0\0\0\0\0\0\0", "short")).contains("length"));
    assert!(conn.error("CACHE.BF.CARD f").contains("partly restored"));
    assert!(used_memory(&mut conn) < before + 1_000_000);
}

#[test]
#[ignore = "writes the golden files for a new format version; run it on the oldest server"]
fn write_golden_files() {
    let server = with_aof().start();
    let mut conn = server.connect();
    let write =
        |name: &str, bytes| fs::write(repo_root().join("tests/filter/golden").join(name), bytes).unwrap();
    conn.ok("CACHE.BF.RESERVE f 1e-9 50");
    conn.add("f", 0..300);
    conn.call("CACHE.BF.BEGIN f 0.01 10");
    write("v1.dump", conn.call("DUMP f").bytes().unwrap());
    conn.ok("SAVE");
    write("v1.rdb", fs::read(server.dir().join("dump.rdb")).unwrap());
    rewrite_aof(&mut conn);
    conn.call("CACHE.BF.INSERT g ERROR 1e-9 CAPACITY 10 ITEMS a");
    conn.add("g", 0..50);
    conn.call("CACHE.BF.BEGIN g 0.01 10 TIMEOUT 1ms");
    eventually("a build times out", || conn.about("g", "build_ms") == rig::Value::Nil);
    let token = conn.text("CACHE.BF.BEGIN g 1e-9 10");
    conn.add("g", 50..100);
    conn.call(("CACHE.BF.COMMIT g", token));
    write("v1.aof", aof(&server));
}
