//! Once leases and connections have gone, so has their memory.

use rig::{Conn, Reply, Server, eventually};

use crate::support::{size, used_memory};

const BATCH: usize = 1000;
/// Room for the spare capacity that tables keep, and for client buffers.
const NOISE: i64 = 256 << 10;

/// Takes a lease on each of a batch of new keys, and returns the keys with their tokens.
fn take_leases(conn: &mut Conn, batch: usize, options: &str) -> Vec<(String, String)> {
    let keys: Vec<_> = (0..BATCH).map(|id| format!("key:{batch}:{id}")).collect();
    let grants = conn.pipeline(keys.iter().map(|key| format!("CACHE.GETLOCK {key} {options} LIMIT {key} 1")));
    keys.into_iter().zip(grants.iter().map(|grant| grant.read().token())).collect()
}

/// Runs the work, and waits until the server is back where it was.
fn assert_returns_to_baseline(work: impl Fn(&Server)) {
    let server = Server::builder().config("latency-tracking no\nslowlog-max-len 0\nhz 100").start();
    let mut conn = server.connect();
    conn.stat("leases");
    let baseline = used_memory(&mut conn);
    work(&server);

    let mut excess = i64::MAX;
    eventually("memory is back at its baseline", || {
        let now = used_memory(&mut conn) - baseline;
        if std::mem::replace(&mut excess, now) / NOISE != now / NOISE {
            println!("{now} bytes over the baseline");
        }
        now < NOISE
            && ["leases", "waiters", "tracked_keys", "limits"].iter().all(|gauge| conn.stat(gauge) == 0)
    });
    let peak = conn.info("memory").field::<i64>("used_memory_peak") - baseline;
    println!(
        "{} leases: a peak of {peak} bytes over the baseline, and {excess} at the end",
        conn.stat("grants")
    );
    eventually("the server has dropped the last expired key", || conn.int("DBSIZE") == 0);
}

#[test]
fn leases_that_end_in_every_way_leave_nothing() {
    assert_returns_to_baseline(|server| {
        for batch in 0..size(24, 10_000) {
            let mut conn = server.connect();
            let mut end = |options: &str, commands: &[&str]| {
                let leases = take_leases(&mut conn, batch, options);
                for command in commands {
                    conn.pipeline(
                        leases.iter().map(|(key, token)| command.replace("<k>", key).replace("<t>", token)),
                    );
                }
            };
            // A token that nobody uses is kept for a minute, which only the full size waits for.
            match batch % size(6, 8) {
                0 => end("", &["CACHE.SETJ <k> v 1ms TOKEN <t>"]),
                1 => end("", &["CACHE.SETNULL <k> 1h TOKEN <t>", "UNLINK <k>"]),
                2 => end("", &["CACHE.RELEASE <k> <t>"]),
                3 => end("", &["CACHE.RELEASE <k> <t> BACKOFF 1ms"]),
                4 => end("", &["CACHE.INVALIDATE <k>", "CACHE.SETJ <k> v 1h TOKEN <t>"]),
                5 => end("LEASE 10m AUTORELEASE", &[]),
                6 => end("LEASE 1ms", &[]),
                _ => end("LEASE 1s", &["DEL <k>"]),
            }
        }
    });
}

#[test]
fn the_tables_shrink_after_a_burst() {
    assert_returns_to_baseline(|server| {
        let mut conn = server.connect();
        let batches: Vec<_> =
            (0..size(20, 300)).map(|batch| take_leases(&mut conn, batch, "LEASE 10m")).collect();
        for leases in batches {
            conn.pipeline(leases.iter().map(|(key, token)| ("CACHE.RELEASE", key, token)));
        }
    });
}

#[test]
fn waiters_that_hang_up_leave_nothing() {
    assert_returns_to_baseline(|server| {
        let mut conn = server.connect();
        for round in 0..size(10, 500) {
            let mut herd: Vec<_> = (0..100).map(|_| server.connect()).collect();
            for (index, client) in herd.iter_mut().enumerate() {
                client
                    .send(format!("CACHE.GETLOCK key:{round}:{} LEASE 10m WAIT 60s AUTORELEASE", index % 10));
            }
            conn.await_blocked(90);
            drop(herd);
            conn.await_blocked(0);
        }
    });
}

#[test]
fn a_keys_bookkeeping_does_not_grow_with_its_grants() {
    let server = Server::builder().config("latency-tracking no\nslowlog-max-len 0").start();
    let mut conn = server.connect();
    let baseline = used_memory(&mut conn);
    // Each lease is abandoned, and every other one voided as well.
    let script = "for _ = 1, 100 do redis.call('DEL', KEYS[1]) redis.call('CACHE.GETLOCK', KEYS[1], 'LEASE', '1ms') end";
    for _ in 0..size(200, 2000) {
        conn.call(("EVAL", script, 1, "voided"));
        conn.read("CACHE.GETLOCK overrun LEASE 1ms");
    }
    drop(conn);
    let mut conn = server.connect();
    eventually("the leases have ended", || conn.stat("leases") == 0);
    let grown = used_memory(&mut conn) - baseline;
    assert!(grown < NOISE, "{grown} bytes for two keys");
}
