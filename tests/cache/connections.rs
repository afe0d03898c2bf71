//! Shared connections, transactions, scripts and connections that die.

use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Instant;

use rig::{Reply, State};

use crate::support::*;

/// A read that blocked would answer `wait` too, but only when its 60 seconds were up.
#[track_caller]
fn unblocked<T>(read: impl FnOnce() -> T) -> T {
    let asked = Instant::now();
    let reply = read();
    assert!(asked.elapsed().as_secs() < 59, "the read blocked");
    reply
}

#[test]
fn two_callers_on_one_connection_finish_in_one_load() {
    let (_server, mut shared) = start();
    let replies = unblocked(|| shared.pipeline([WAIT, WAIT]));
    assert_eq!(shapes(&replies), ["miss +token", "wait"]);
    assert!(shared.fill("k", "v", &replies[0].read().token()));
    assert_eq!((shared.see(WAIT).as_str(), shared.stat("grants")), ("hit v", 1));
}

#[test]
fn loaders_that_need_each_others_keys_never_block() {
    let (server, mut a) = start();
    let mut b = server.connect();
    let (token_a, token_b) = (a.grant("a"), b.grant("b"));
    assert_eq!(unblocked(|| a.see("CACHE.GETLOCK b WAIT 60s")), "wait");
    assert_eq!(unblocked(|| b.see("CACHE.GETLOCK a WAIT 60s")), "wait");
    assert!(a.fill("a", "v", &token_a) && b.fill("b", "v", &token_b));
}

#[test]
fn a_holder_blocks_again_only_once_its_token_is_used_or_its_time_is_up() {
    let (server, mut other) = start();
    for (ending, voided) in [
        ("CACHE.SETJ mine v 1h TOKEN $", false),
        ("CACHE.SETJ mine v 1h TOKEN $", true),
        ("CACHE.SETNULL mine TOKEN $", false),
        ("CACHE.RELEASE mine $", false),
        ("CACHE.RELEASE mine $", true),
        ("CACHE.EXTEND mine $ 1ms", false),
    ] {
        other.ok("FLUSHALL");
        let mut holder = server.connect();
        let (awaited, mine) = (other.grant("k"), holder.grant("mine"));
        if voided {
            other.int("DEL mine");
        }
        assert_eq!(unblocked(|| holder.see(WAIT)), "wait");

        other.int(ending.replace('$', &mine));
        outlast(1);
        holder.send(WAIT);
        other.await_blocked(1);
        other.fill("k", "v", &awaited);
        assert_eq!(holder.hear(), "hit v", "{ending}");
    }
}

#[test]
fn transactions_and_scripts_are_never_blocked() {
    let (server, mut holder) = start();
    holder.grant("k");
    let mut c = server.connect();
    assert_eq!(shapes(&c.multi([WAIT])), ["wait"]);
    assert_eq!(c.see(("EVAL", "return redis.call('CACHE.GETLOCK', KEYS[1], 'WAIT', '60s')", 1, "k")), "wait");
}

#[test]
fn a_script_can_take_a_lease_and_fill() {
    let (_server, mut c) = start();
    let script = "local token = redis.call('CACHE.GETLOCK', KEYS[1])[3]
                  return redis.call('CACHE.SETJ', KEYS[1], 'v', '1h', 'JITTER', 0, 'TOKEN', token)";
    assert_eq!(c.int(("EVAL", script, 1, "k")), HOUR);
    assert_eq!(c.see(("EVAL_RO", "return redis.call('CACHE.GET', KEYS[1])", 1, "k")), "hit v");
}

#[test]
fn autorelease_frees_a_lost_grant_for_the_retry() {
    let (server, mut c) = start();
    let mut lost = server.connect();
    lost.send("CACHE.MGETLOCK 2 k other LEASE 10m AUTORELEASE");
    c.await_stat("leases", 2);
    let mut retry = park(&server, "CACHE.GETLOCK k WAIT 60s LEASE 10m AUTORELEASE");
    let mut next = park(&server, WAIT);

    drop(lost);
    assert_eq!(retry.hear(), "miss +token");
    assert_eq!(c.see("CACHE.GETLOCK other"), "miss +token");
    drop(retry);
    assert_eq!(next.hear(), "miss +token", "a promoted waiter's AUTORELEASE counts too");
}

#[test]
fn a_disconnect_releases_nothing_else() {
    let (server, mut c) = start();
    let mut leaver = server.connect();
    let token = leaver.grant("kept");
    let overrun = leaver.read("CACHE.GETLOCK taken LEASE 1ms AUTORELEASE").token();
    outlast(1);
    assert_ne!(c.grant("taken"), overrun);
    drop(leaver);
    rig::eventually("it has gone", || c.info("clients").has("connected_clients", "1"));

    assert_eq!([c.see("CACHE.GETLOCK kept"), c.see("CACHE.GETLOCK taken")], ["wait", "wait"]);
    assert!(c.fill("kept", "v", &token), "any connection may use the token");
}

#[test]
fn a_pool_of_4_serves_500_callers_on_50_cold_keys() {
    let (server, mut c) = start();
    let (give_back, pool) = mpsc::channel();
    (0..4).for_each(|_| give_back.send(server.connect()).expect("the pool is open"));
    let pool = Mutex::new(pool);
    let call = |command: String| {
        let mut conn = pool.lock().expect("no caller panics").recv().expect("the pool is open");
        let reply = conn.call(command);
        give_back.send(conn).expect("the pool is open");
        reply
    };
    let get = |key: usize| {
        loop {
            let read = call(format!("CACHE.GETLOCK {key} LEASE 10m")).read();
            match read.state {
                State::Hit => return assert_eq!(read.text(), key.to_string()),
                State::Wait => outlast(read.ms as u64),
                _ => {
                    outlast(20);
                    assert!(call(format!("CACHE.SETJ {key} {key} 1h TOKEN {}", read.token())).int() > 0);
                }
            }
        }
    };
    thread::scope(|scope| {
        for caller in 0..500 {
            scope.spawn(move || get(caller % 50));
        }
    });
    assert_eq!(c.stat("grants"), 50);
}
