//! A limit's line: `QUEUE`, `DEADLINE` and `ONELOAD`.

use std::time::{Duration, Instant};

use rig::{Conn, Inbox, Reply, eventually};

use crate::support::*;

/// A read that joins the line of `LIMIT db 1`.
fn queue(key: &str) -> String {
    format!("CACHE.GETLOCK {key} LIMIT db 1 QUEUE DEADLINE 10m")
}

/// Takes the only place, with a load of `first`.
fn occupy(c: &mut Conn) -> String {
    c.read("CACHE.GETLOCK first LIMIT db 1").token()
}

/// The `running` and `queued` of the one limit in use.
fn occupancy(c: &mut Conn) -> [i64; 2] {
    let line: String = c.info("cacheshield").field("cacheshield_limit_0");
    ["running=", "queued="]
        .map(|name| line.split(',').find_map(|field| field.strip_prefix(name)?.parse().ok()).expect(&line))
}

#[test]
fn a_thousand_callers_are_served_in_order_of_arrival_for_one_read_each() {
    let (server, mut c) = start_patient();
    let mut inbox = Inbox::open(&server);
    let read = |key| inbox.ask(&format!("CACHE.GETLOCK {key} LIMIT db 8 QUEUE DEADLINE 1h"), key);
    let replies = c.pipeline((0..1000).map(read));
    assert_eq!(shapes(&replies[8..]), ["pending"; 992]);
    for (key, reply) in (0..).zip(replies) {
        eventually("every place is taken", || occupancy(&mut c) == [8.min(1000 - key), 0.max(992 - key)]);
        let token = reply.read().token.unwrap_or_else(|| inbox.answer(key).read().token());
        assert!(c.fill(&key.to_string(), "v", &token));
    }
    assert_eq!([c.stat("grants"), c.stat("reads_busy"), c.stat("reads_wait")], [1000, 0, 0]);
}

#[test]
fn blocked_clients_and_tickets_stand_in_one_line() {
    let (server, mut c) = start_patient();
    let mut inbox = Inbox::open(&server);
    let token = occupy(&mut c);
    let mut early = park(&server, "CACHE.GETLOCK a LIMIT db 1 QUEUE WAIT 60s");
    c.read(inbox.ask(&queue("b"), 1));
    let mut late = park(&server, "CACHE.GETLOCK c LIMIT db 1 QUEUE WAIT 60s");
    c.fill("first", "v", &token);
    c.fill("a", "v", &early.recv_read().token());
    c.fill("b", "v", &inbox.answer(1).read().token());
    assert_eq!(late.hear(), "miss +token");
}

#[test]
fn one_keys_callers_share_a_position_and_a_load() {
    let (server, mut c) = start_patient();
    let mut inbox = Inbox::open(&server);
    let token = occupy(&mut c);
    c.pipeline((1..).zip(["a", "b", "a", "first"]).map(|(ticket, key)| inbox.ask(&queue(key), ticket)));
    assert_eq!(occupancy(&mut c), [1, 2]);
    c.fill("first", "v", &token);
    assert_eq!(inbox.hear(4), "hit v");
    c.fill("a", "v", &inbox.answer(1).read().token());
    assert_eq!([inbox.hear(3), inbox.hear(2)], ["hit v", "miss +token"]);
}

#[test]
fn a_takeover_goes_first() {
    let (server, mut c) = start_patient();
    let mut inbox = Inbox::open(&server);
    let token = occupy(&mut c);
    c.pipeline([inbox.ask(&queue("a"), 1), inbox.ask(&queue("first"), 2)]);
    c.int(("CACHE.RELEASE first", token));
    assert_eq!(inbox.hear(2), "miss +token");
    assert_eq!(occupancy(&mut c), [1, 1]);
}

#[test]
fn a_miss_without_queue_never_goes_ahead_of_the_line() {
    let (server, mut c) = start_patient();
    let mut inbox = Inbox::open(&server);
    let token = occupy(&mut c);
    c.read(inbox.ask(&queue("a"), 1));
    let replies = c.multi([&format!("CACHE.SETJ first v 1h TOKEN {token}"), "CACHE.GETLOCK b LIMIT db 1"]);
    assert_eq!(shape(&replies[1].read()), "busy");
    assert_eq!(inbox.hear(1), "miss +token");
}

#[test]
fn callers_leave_the_line_when_they_time_out_withdraw_close_or_are_served() {
    let (server, mut c) = start_patient();
    let (mut inbox, closing) = (Inbox::open(&server), Inbox::open(&server));
    let token = occupy(&mut c);
    assert_eq!(c.see("CACHE.GETLOCK a LIMIT db 1 QUEUE"), "busy", "it has no time to wait");
    assert_eq!(server.connect().see("CACHE.GETLOCK a LIMIT db 1 QUEUE WAIT 20ms"), "busy");
    c.read(inbox.ask("CACHE.GETLOCK a LIMIT db 1 QUEUE DEADLINE 20ms", 1));
    assert_eq!(inbox.hear(1), "busy");

    c.pipeline([inbox.ask(&queue("b"), 2), closing.ask(&queue("c"), 1), inbox.ask(&queue("d"), 3)]);
    let blocked = park(&server, "CACHE.GETLOCK e LIMIT db 1 QUEUE WAIT 60s");
    c.read(inbox.ask(&queue("last"), 4));
    assert_eq!(occupancy(&mut c), [1, 5]);
    c.int(("CACHE.WITHDRAW", &inbox.id, 2));
    drop((closing, blocked));
    c.int("CACHE.SETJ d v 1h");
    assert_eq!(inbox.hear(3), "hit v");
    eventually("one caller is left", || occupancy(&mut c) == [1, 1]);
    c.fill("first", "v", &token);
    assert_eq!(inbox.hear(4), "miss +token");
}

#[test]
fn a_refresh_joins_the_line_once_and_a_place_is_kept_for_its_next_reader() {
    // A key that goes unread for 250 ms loses its place, so after a stall this starts again.
    eventually("the hot key gets its turn before a later miss", || {
        let (server, mut c) = start_patient();
        let mut inbox = Inbox::open(&server);
        c.make_stale("hot", "old");
        let token = occupy(&mut c);
        let reads =
            [inbox.ask(&queue("ahead"), 1), queue("hot"), queue("hot"), inbox.ask(&queue("behind"), 2)];
        assert_eq!(shapes(&c.pipeline(reads)), ["pending", "stale old", "stale old", "pending"]);
        assert_eq!(occupancy(&mut c), [1, 3]);

        c.fill("first", "v", &token);
        let token = inbox.answer(1).read().token();
        eventually("the refresh's turn comes", || occupancy(&mut c) == [1, 1]);
        assert_eq!(shapes(&c.pipeline([queue("hot"), queue("hot")])), ["stale old"; 2]);
        c.fill("ahead", "v", &token);
        outlast(20);
        let kept = c.read(queue("hot")).token.is_some_and(|token| c.fill("hot", "new", &token));
        assert_eq!(inbox.hear(2), "miss +token");
        kept
    });
}

#[test]
fn a_refresh_that_nobody_reads_gives_up_its_turn() {
    let (server, mut c) = start_patient();
    let mut inbox = Inbox::open(&server);
    c.make_stale("once", "old");
    let token = occupy(&mut c);
    c.pipeline([queue("once"), inbox.ask(&queue("cold"), 1)]);
    c.fill("first", "v", &token);
    assert_eq!(inbox.hear(1), "miss +token");
}

#[test]
fn a_line_holds_100_000_positions() {
    let (server, mut c) = start_patient();
    let inboxes = [Inbox::open(&server), Inbox::open(&server)];
    occupy(&mut c);
    let batch = |first| batch_of(first..first + 10_000, "LIMIT db 1 QUEUE DEADLINE 1h");
    c.quietly((0..100_000).step_by(10_000).map(|first| inboxes[0].ask(&batch(first), first)));
    assert_eq!(c.see(inboxes[1].ask(&queue("surplus"), 1)), "busy");
    assert_eq!(c.see(inboxes[1].ask(&queue("7"), 2)), "pending", "its key has a position");
    assert_eq!(occupancy(&mut c), [1, 100_000]);
}

/// Runs three loads of at least 300 ms under `db`, and then takes its only place with one of `first`.
fn occupy_after_slow_loads(c: &mut Conn) -> String {
    let grants = c.call("CACHE.MGETLOCK 4 first x y z LIMIT db 4");
    let tokens: Vec<_> = grants.items().iter().map(|grant| grant.read().token()).collect();
    outlast(300);
    for (key, token) in ["x", "y", "z"].into_iter().zip(&tokens[1..]) {
        assert!(c.fill(key, "v", token));
    }
    tokens[0].clone()
}

#[test]
fn a_caller_whom_the_line_cannot_reach_in_time_hears_so_at_once() {
    let (server, mut c) = start_patient();
    let inbox = Inbox::open(&server);
    occupy_after_slow_loads(&mut c);
    let ahead = c.call(inbox.ask(&batch_of(0..100, "LIMIT db 1 QUEUE DEADLINE 1d"), 0));
    assert_eq!(shapes(ahead.items()), ["pending"; 100]);
    assert_eq!(c.see(inbox.ask("CACHE.GETLOCK late LIMIT db 1 QUEUE DEADLINE 10s", 100)), "busy");
    assert_eq!(c.see(inbox.ask("CACHE.GETLOCK late LIMIT db 1 QUEUE DEADLINE 1d", 101)), "pending");
}

#[test]
fn a_lease_goes_to_the_longest_waiter_with_time_for_a_load_or_else_to_whoever_has_most() {
    for (deadlines, chosen) in [(["200ms", "1h", "2h"], 1), (["200ms", "280ms", "240ms"], 1)] {
        let (server, mut c) = start_patient();
        let mut inbox = Inbox::open(&server);
        let token = occupy_after_slow_loads(&mut c);
        let waits = (0..).zip(deadlines).map(|(ticket, deadline)| {
            inbox.ask(&format!("CACHE.GETLOCK first LIMIT db 1 QUEUE DEADLINE {deadline}"), ticket)
        });
        c.multi(waits.chain([format!("CACHE.RELEASE first {token}")]).collect::<Vec<_>>());
        assert_eq!(inbox.hear(chosen), "miss +token", "{deadlines:?}");
    }
}

#[test]
fn grants_with_one_id_take_one_place_until_the_last_ends() {
    let (_server, mut c) = start_patient();
    let batch = c.call("CACHE.MGETLOCK 2 a b LIMIT db 1 ONELOAD query");
    let third = c.read("CACHE.GETLOCK c LIMIT db 1 ONELOAD query").token();
    assert_eq!(occupancy(&mut c), [1, 0]);
    for (key, grant) in ["a", "b"].into_iter().zip(batch.items()) {
        assert!(c.fill(key, "v", &grant.read().token()));
        assert_eq!(c.see("CACHE.GETLOCK d LIMIT db 1 ONELOAD another"), "busy");
    }
    c.int(("CACHE.RELEASE c", third));
    assert_eq!(c.see("CACHE.GETLOCK d LIMIT db 1 ONELOAD another"), "miss +token");
    assert_eq!(
        c.see("CACHE.GETLOCK e LIMIT db 1 ONELOAD query"),
        "busy",
        "an id that has ended has no place"
    );
}

#[test]
fn a_batch_of_10_000_cold_keys_queues_as_one_and_is_granted_in_one_reply() {
    let (server, mut c) = start_patient();
    let mut inbox = Inbox::open(&server);
    let token = occupy(&mut c);
    for first in [0, 5000] {
        let half = batch_of(first..first + 5000, "LIMIT db 1 QUEUE DEADLINE 10m ONELOAD query");
        assert_eq!(shapes(c.call(inbox.ask(&half, first)).items()), ["pending"; 5000]);
    }
    c.read(inbox.ask(&queue("behind"), 10_000));
    assert_eq!(occupancy(&mut c), [1, 2]);

    c.fill("first", "v", &token);
    // So that a slow machine can't reach the inbox's 2 s, at which it answers with whatever it has.
    c.await_stat("waiters", 1);
    let reply = inbox.next_reply();
    let grants = reply.deliveries();
    assert_eq!((grants.len(), occupancy(&mut c)), (10_000, [1, 1]));
    c.quietly(
        grants.iter().map(|(grant, key)| ("CACHE.SETJ", key, "v", "1h", "TOKEN", grant.read().token())),
    );
    assert_eq!(c.stat("fills"), 10_001);
    assert_eq!(inbox.hear(10_000), "miss +token");
    assert_eq!(c.stat("reads_busy"), 0);
}

#[test]
fn a_blocked_inbox_is_not_woken_until_a_batch_has_all_its_grants() {
    let (server, mut c) = start_patient();
    let mut inbox = Inbox::open(&server);
    let token = occupy(&mut c);
    c.quietly([inbox.ask(&batch_of(0..3000, "LIMIT db 1 QUEUE DEADLINE 10m ONELOAD query"), 0)]);
    let asked = Instant::now();
    inbox.conn.send(("CACHE.INBOX", &inbox.id));
    c.fill("first", "v", &token);
    let grants = inbox.conn.recv().items().len();
    assert!(grants == 3000 || asked.elapsed() >= Duration::from_secs(2), "woken with {grants} grants");
}
