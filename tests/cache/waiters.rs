//! Waiters are woken, not polled, and nothing strands them.

use std::time::{Duration, Instant};

use rig::{Conn, Reply, State};

use crate::support::*;

#[test]
fn a_fill_answers_every_waiter_however_short_its_ttl() {
    let (server, mut c) = start();
    for (fill, expected) in
        [("CACHE.SETJ k v 1ms JITTER 0", "hit v"), ("CACHE.SETNULL k 1ms JITTER 0", "null")]
    {
        let token = c.grant("k");
        let mut waiters = park_many(&server, 100, WAIT);
        assert_eq!(c.stat("waiters"), 100);
        // The entry is gone before any waiter can look at it.
        c.multi([format!("{fill} TOKEN {token}"), "DEBUG SLEEP 0.005".into()]);
        assert_all_hear(&mut waiters, expected);
    }
    assert_eq!([c.stat("grants"), c.stat("waiters")], [2, 0]);
}

#[test]
fn a_waiter_is_answered_in_its_own_protocol_and_then_its_pipeline_goes_on() {
    let (server, mut c) = start();
    let token = c.grant("k");
    let mut waiter = server.connect3();
    waiter.send(WAIT);
    waiter.send("ECHO next");
    c.await_blocked(1);
    c.fill("k", "v", &token);
    let hit = waiter.recv_read();
    assert_eq!(shape(&hit), "hit v");
    assert_left(hit.ms, HOUR);
    assert_eq!(waiter.recv().text(), "next");
}

#[test]
fn a_release_promotes_the_longest_waiter_with_its_own_lease() {
    let (server, mut c) = start();
    let mut token = c.grant("k");
    let mut waiters: Vec<_> =
        (1..=5).map(|n| park(&server, &format!("CACHE.GETLOCK k WAIT 60s LEASE {n}m"))).collect();
    for (waiter, minutes) in waiters.iter_mut().zip(1..) {
        assert_eq!(c.int(("CACHE.RELEASE k", &token)), 1);
        let promotion = waiter.recv_read();
        assert_eq!((promotion.state, promotion.ms), (State::Miss, minutes * MINUTE));
        assert_eq!(c.stat("waiters"), 5 - minutes);
        token = promotion.token();
    }
}

#[test]
fn when_the_holder_dies_one_of_200_waiters_takes_over_with_no_other_traffic() {
    let (server, mut holder) = start();
    let token = holder.grant("k");
    let mut longest = park(&server, WAIT);
    let mut rest = park_many(&server, 199, WAIT);
    let extended = Instant::now();
    holder.int(("CACHE.EXTEND k", token, "200ms"));
    drop(holder);

    let takeover = longest.recv_read().token();
    assert!(extended.elapsed() >= Duration::from_millis(199), "not before the lease's end");
    assert!(longest.fill("k", "v", &takeover));
    assert_all_hear(&mut rest, "hit v");
    assert_eq!([longest.stat("grants"), longest.stat("takeovers")], [2, 1]);
}

#[test]
fn holders_that_hang_cost_one_load_per_lease_and_a_timeout_is_never_a_miss() {
    let (server, mut c) = start();
    let started = Instant::now();
    let mut clients: Vec<_> = (0..1000).map(|_| server.connect()).collect();
    for (at, client) in clients.iter_mut().enumerate() {
        // A stall can use up a wait of one second, so two callers stay until they have had a lease.
        client.send(("CACHE.GETLOCK k LEASE 200ms WAIT", if at < 2 { "60s" } else { "1s" }));
    }
    let heard: Vec<_> = clients.iter_mut().map(Conn::hear).collect();
    let leases_passed = started.elapsed().as_millis() as usize / 200;

    let loads = heard.iter().filter(|heard| *heard == "miss +token").count();
    assert!((2..=leases_passed + 1).contains(&loads), "{loads} loads in {leases_passed} leases");
    assert_eq!(heard.iter().filter(|heard| *heard == "wait").count(), 1000 - loads);
    assert_eq!(c.stat("waiters"), 0);
}

#[test]
fn a_wait_that_runs_out_answers_wait() {
    let (server, mut c) = start();
    c.grant("k");
    let asked = Instant::now();
    let read = server.connect().read("CACHE.GETLOCK k WAIT 50ms");
    assert!(asked.elapsed() >= Duration::from_millis(49));
    assert!(read.state == State::Wait && read.token.is_none() && read.ms >= 1, "{read:?}");
}

#[test]
fn a_slow_loads_fill_answers_its_successors_waiters() {
    let (server, mut c) = start();
    let slow = c.grant("k");
    c.overrun("k", &slow);
    c.grant("k");
    let mut waiters = park_many(&server, 3, WAIT);
    assert!(c.fill("k", "v", &slow));
    assert_all_hear(&mut waiters, "hit v");
}

#[test]
fn removing_the_key_promotes_a_waiter() {
    let (server, mut c) = start();
    for removal in REMOVALS.into_iter().chain(["PEXPIRE k 1", "CACHE.INVALIDATE k STALE 1h", "DEBUG RELOAD"])
    {
        c.ok("FLUSHALL");
        c.grant("k");
        let (mut first, mut second) = (park(&server, WAIT), park(&server, WAIT));
        c.call(removal);
        let promotion = first.recv_read();
        assert_eq!(shape(&promotion), "miss +token", "{removal}");
        assert!(first.fill("k", "v", &promotion.token()), "{removal}");
        assert_eq!(second.hear(), "hit v", "{removal}");
    }
}

#[test]
fn overwriting_the_key_answers_its_waiters() {
    let (server, mut c) = start();
    for (write, expected) in [
        ("SET k v", "hit v"),
        ("RENAME string k", "hit v"),
        ("COPY entry k REPLACE", "hit v"),
        ("CACHE.SETJ k v 1h", "hit v"),
        ("CACHE.SETJ k v 1h STALE 1h", "hit v"),
        ("CACHE.SETNULL k", "null"),
    ] {
        c.pipeline(["FLUSHALL", "SET string v", "CACHE.SETJ entry v 1h STALE 1h"]);
        c.grant("k");
        let mut waiters = park_many(&server, 3, WAIT);
        c.call(write);
        assert!(waiters.iter_mut().all(|waiter| waiter.hear() == expected), "{write}");
    }
}

#[test]
fn a_key_that_turns_foreign_gives_its_waiters_an_error() {
    let (server, mut c) = start();
    c.grant("k");
    let mut waiter = park(&server, WAIT);
    c.multi(["DEL k", "LPUSH k item"]);
    let reply = waiter.recv();
    assert!(reply.error().is_some_and(|error| error.starts_with("WRONGTYPE")), "{reply:?}");
}

#[test]
fn a_fill_and_a_delete_in_one_transaction_still_answer_the_waiters() {
    let (server, mut c) = start();
    let token = c.grant("k");
    let mut waiters = park_many(&server, 3, WAIT);
    c.multi([format!("CACHE.SETJ k v 1h TOKEN {token}"), "DEL k".into()]);
    assert_all_hear(&mut waiters, "hit v");
}

#[test]
fn waiters_that_leave_are_forgotten_and_never_promoted() {
    let (server, mut c) = start();
    let token = c.grant("k");
    let mut leavers = [(); 4].map(|()| server.connect());
    let ids = leavers.each_mut().map(|leaver| leaver.int("CLIENT ID"));
    leavers.iter_mut().for_each(|leaver| leaver.send(WAIT));
    c.await_blocked(4);
    let mut stayer = park(&server, WAIT);

    let [closed, mut killed, mut timed_out, mut errored] = leavers;
    drop(closed);
    assert_eq!(c.int(("CLIENT KILL ID", ids[1])), 1);
    assert!(killed.try_recv().is_err());
    assert_eq!(c.int(("CLIENT UNBLOCK", ids[2])), 1);
    assert_eq!(timed_out.hear(), "wait");
    assert_eq!(c.int(("CLIENT UNBLOCK", ids[3], "ERROR")), 1);
    let reply = errored.recv();
    assert!(reply.error().is_some() || reply.read().state == State::Wait, "{reply:?}");

    c.await_stat("waiters", 1);
    c.int(("CACHE.RELEASE k", token));
    assert_eq!(stayer.hear(), "miss +token");
}

#[test]
fn a_lease_that_ends_during_a_write_pause_is_taken_over_after_it() {
    let (server, mut c) = start_with("appendonly yes");
    let token = c.grant("k");
    let mut waiter = park(&server, WAIT);
    c.multi([format!("CACHE.EXTEND k {token} 20ms"), "CLIENT PAUSE 200 WRITE".into()]);
    // `WAIT` may answer early, so a client asks again.
    let mut read = waiter.recv_read();
    while read.state == State::Wait {
        read = waiter.read(WAIT);
    }
    assert!(waiter.fill("k", "v", &read.token()));
}
