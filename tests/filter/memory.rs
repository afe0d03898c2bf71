//! The size cap, `maxmemory`, and giving memory back.

use std::path::PathBuf;

use rig::{Conn, Reply, Server, eventually};

use crate::{Filters, ids, used_memory};

fn set_values(conn: &mut Conn, count: u32) {
    for id in ids(0..count) {
        conn.ok(("SET", id, "v".repeat(10_000)));
    }
}

#[test]
fn a_filter_that_cannot_fit_is_refused_before_anything_is_allocated_or_evicted() {
    for policy in ["allkeys-lru", "volatile-lru", "noeviction"] {
        let server = Server::builder().config(format!("maxmemory 30mb\nmaxmemory-policy {policy}")).start();
        let mut conn = server.connect();
        set_values(&mut conn, 1500);
        // Above maxmemory, and below it but above what is left.
        for capacity in [100_000_000, 15_000_000] {
            for command in ["RESERVE f 0.01 #", "BEGIN f 0.01 #", "INSERT f CAPACITY # ITEMS a"] {
                let error = conn.error(format!("CACHE.BF.{}", command.replace('#', &capacity.to_string())));
                assert!(error.starts_with("OOM"), "{error}");
            }
        }
        assert_eq!(conn.int("DBSIZE"), 1500);
        assert!(conn.info("memory").field::<u64>("used_memory_peak") < 25 << 20);
        conn.ok("CACHE.BF.RESERVE f 0.01 5000000");
    }
}

#[test]
fn a_full_cache_that_evicts_can_still_build_and_grow_a_filter() {
    let server = Server::builder().config("maxmemory 10mb\nmaxmemory-policy allkeys-lru").start();
    let mut conn = server.connect();
    set_values(&mut conn, 1500);
    assert!(conn.info("stats").field::<u64>("evicted_keys") > 0);
    let token = "local t = redis.call('CACHE.BF.BEGIN', 'f', 1e-9, 20000) \
                 for i = 0, 30000 do redis.call('CACHE.BF.ADD', 'f', i) end \
                 return redis.call('CACHE.BF.COMMIT', 'f', t)";
    assert_eq!(conn.int(("EVAL", token, 1, "f")), 1);
}

#[test]
fn under_a_volatile_policy_only_keys_with_an_expiry_make_room() {
    let server = Server::builder().config("maxmemory-policy volatile-lru").start();
    let mut conn = server.connect();
    set_values(&mut conn, 1000);
    let limit = used_memory(&mut conn) + 500_000;
    conn.ok(("CONFIG SET maxmemory", limit));
    assert!(conn.error("CACHE.BF.RESERVE f 0.01 1000000").starts_with("OOM"));
    conn.pipeline(ids(0..1000).iter().map(|id| ("EXPIRE", id, 9999)));
    conn.ok("SELECT 9");
    conn.ok("CACHE.BF.RESERVE f 0.01 1000000");
}

#[test]
fn under_a_volatile_policy_many_small_keys_with_an_expiry_promise_little_room() {
    let server = Server::builder().config("maxmemory-policy volatile-lru").start();
    let mut conn = server.connect();
    conn.int("SETRANGE large 20000000 v");
    conn.pipeline(ids(1..5000).iter().map(|id| ("SETEX", id, 9999, "v")));
    let limit = used_memory(&mut conn) + 500_000;
    conn.ok(("CONFIG SET maxmemory", limit));
    assert!(conn.error("CACHE.BF.BEGIN f 0.01 2000000").starts_with("OOM"));
    conn.ok("SET still works");
    assert_eq!(conn.info("stats").field::<u64>("evicted_keys"), 0);
    conn.text("CACHE.BF.BEGIN f 0.01 100000");
}

#[test]
fn filters_together_displace_at_most_half_of_a_cache() {
    let server = Server::builder().config("maxmemory 20mb\nmaxmemory-policy volatile-lru").start();
    let mut conn = server.connect();
    conn.pipeline(ids(0..2000).iter().map(|id| ("SETEX", id, 9999, "v".repeat(10_000))));
    let replies = ["a", "b", "c", "d", "e"].map(|key| conn.raw(("CACHE.BF.RESERVE", key, 0.01, 3_000_000)));
    assert_eq!(replies.map(|reply| reply.error().is_none()), [true, true, false, false, false]);
    conn.ok("SET still works");
}

#[test]
fn a_builder_that_starts_again_reuses_the_room_of_its_last_attempt() {
    let server = Server::builder().config("maxmemory 30mb").start();
    let mut conn = server.connect();
    conn.build("f");
    // Two of these are past the limit, which the very next command would be refused for.
    for _ in 0..10 {
        let replies = conn.pipeline(["CACHE.BF.BEGIN f 0.01 14000000", "SET k v"]);
        assert!(replies.iter().all(|reply| reply.error().is_none()), "{replies:?}");
    }
}

/// A key that is new or seldom read is the first victim of the eviction that its own size brings about.
#[test]
fn lfu_evicts_a_guard_last_but_a_plain_filter_like_any_key() {
    let server = Server::builder().config("maxmemory-policy allkeys-lfu\nlfu-decay-time 0").start();
    let mut conn = server.connect();
    let token = conn.text("CACHE.BF.BEGIN guard 0.01 100");
    assert_eq!(conn.int("OBJECT FREQ guard"), 255);
    assert_eq!(conn.int(("CACHE.BF.COMMIT guard", token)), 1);
    assert_eq!(conn.int("OBJECT FREQ guard"), 255);

    conn.add("plain", 0..1000);
    assert!(conn.int("OBJECT FREQ plain") < 10);
    assert_eq!(conn.int("CACHE.BF.TRUST plain"), 1);
    assert_eq!(conn.int("OBJECT FREQ plain"), 255);
}

#[test]
fn adds_reach_the_filter_when_memory_is_full() {
    let server = Server::start();
    let mut conn = server.connect();
    conn.build("f");
    let token = conn.text("CACHE.BF.BEGIN f 1e-9 1000");
    conn.ok("CONFIG SET maxmemory 1");
    assert!(conn.error("SET k v").starts_with("OOM"));
    assert!(conn.error("CACHE.BF.ADD other a").starts_with("OOM"));

    conn.add("f", 0..998);
    assert_eq!((conn.int("CACHE.BF.ADD f a"), conn.get("CACHE.BF.INSERT f ITEMS b")), (1, vec![1]));
    assert_eq!(conn.int(("CACHE.BF.COMMIT f", token)), 1);
    conn.assert_guards("f");

    assert!(conn.error("CACHE.BF.ADD f needs-a-layer").starts_with("OOM"));
    conn.assert_lapsed("f", "add-failed");
    assert_eq!(conn.int("CACHE.BF.TRUST f"), 1);
}

#[test]
fn the_default_cap_is_512_mb_and_indexes_work_past_2_to_the_32_bits() {
    let server = Server::start();
    let mut conn = server.connect();
    let reserve = "CACHE.BF.RESERVE f 0.01 440000000 NONSCALING";
    assert!(conn.error(reserve).contains("536870912"));
    conn.ok("CONFIG SET cacheshield.max-filter-size 1gb");
    conn.ok(reserve);
    assert!(conn.about("f", "size").int() * 8 > 1 << 32);
    assert_eq!(conn.add("f", 0..20_000), 20_000);
    assert_eq!((conn.found("f", 0..20_000), conn.found("f", 20_000..40_000)), (20_000, 0));
}

#[test]
fn a_failed_allocation_is_an_error() {
    // Each of jemalloc's threads reserves more address space than the limit below leaves.
    let server = Server::builder().config("jemalloc-bg-thread no").start();
    let mut conn = server.connect();
    conn.build("f");
    let status = std::fs::read_to_string(format!("/proc/{}/statm", server.pid())).unwrap();
    let mapped =
        status.split(' ').next().unwrap().parse::<u64>().unwrap() * rustix::param::page_size() as u64;
    let limit = rustix::process::Rlimit { current: Some(mapped + (100 << 20)), maximum: None };
    let pid = rustix::process::Pid::from_raw(server.pid() as i32);
    rustix::process::prlimit(pid, rustix::process::Resource::As, limit).unwrap();
    for command in ["RESERVE g", "BEGIN f"] {
        assert!(conn.error(format!("CACHE.BF.{command} 0.01 350000000")).contains("could not be allocated"));
    }
    assert_eq!(conn.int("EXISTS g"), 0);
    conn.assert_guards("f");
}

#[test]
fn memory_usage_is_what_the_server_spent() {
    let server = Server::start();
    let mut conn = server.connect();
    let before = used_memory(&mut conn);
    conn.ok("CACHE.BF.RESERVE f 0.01 30000000 NONSCALING");
    let (spent, reported) = (used_memory(&mut conn) - before, conn.int("MEMORY USAGE f"));
    assert!((spent - reported).abs() < reported / 50, "{spent} spent, {reported} reported");
    // A classic Bloom filter takes 9.585 bits an item.
    assert!(spent as f64 * 8.0 / 30e6 < 9.585 * 1.1, "{spent}");
}

#[test]
fn large_filters_are_freed_off_the_main_thread() {
    let server = Server::start();
    let mut conn = server.connect();
    let before = used_memory(&mut conn);
    conn.ok("CACHE.BF.RESERVE small 0.01 100");
    conn.ok("CACHE.BF.RESERVE large 0.01 10000000");
    conn.ok("CACHE.BF.RESERVE rebuilt 0.01 10000000");
    conn.build("rebuilt");
    conn.call("UNLINK small large");
    eventually("the memory is back", || used_memory(&mut conn) < before + 1_000_000);
    eventually("one was freed lazily", || conn.info("memory").has("lazyfreed_objects", "1"));
}

/// Valkey keeps a counter for each thread that ever freed memory, and adds them all up for every command.
#[test]
fn rebuilds_share_one_thread_for_freeing() {
    let server = Server::start();
    let mut conn = server.connect();
    let before = used_memory(&mut conn);
    let threads = [(); 3].map(|()| {
        conn.ok("CACHE.BF.RESERVE f 0.01 10000000");
        conn.build("f");
        eventually("the memory is back", || used_memory(&mut conn) < before + 1_000_000);
        conn.int("DEL f");
        let tasks = std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap().flatten();
        let is_ours = |task: &PathBuf| {
            std::fs::read_to_string(task.join("comm")).is_ok_and(|name| name.starts_with("cacheshield"))
        };
        tasks.map(|task| task.path()).filter(is_ours).collect::<Vec<_>>()
    });
    assert!(threads.iter().all(|ours| ours.len() == 1 && *ours == threads[0]), "{threads:?}");
}

#[test]
fn defragmentation_moves_filters_and_keeps_their_bits_and_trust() {
    let server = Server::start();
    let mut conn = server.connect();
    let start = "CONFIG SET active-defrag-ignore-bytes 1 active-defrag-threshold-lower 1 \
                 active-defrag-cycle-min 50 active-defrag-cycle-max 75 hz 100 activedefrag yes";
    for id in 0..4000 {
        conn.build(&format!("f{id}"));
    }
    conn.pipeline((0..4000).filter(|id| id % 7 != 0).map(|id| format!("DEL f{id}")));
    let digest = crate::digest(&mut conn);
    match conn.raw(start).error() {
        None => {
            eventually("filters are moved", || conn.info("stats").field::<u64>("active_defrag_hits") > 300)
        }
        // Only servers built with their own jemalloc can defragment.
        Some(error) => assert!(error.contains("Jemalloc"), "{error}"),
    }
    assert_eq!(crate::digest(&mut conn), digest);
    (0..4000).step_by(7).for_each(|id| conn.assert_guards(&format!("f{id}")));
}
