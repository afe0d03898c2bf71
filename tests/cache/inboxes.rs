//! Waiting without blocking: `CACHE.INBOX`, the read option `INBOX`, and `CACHE.WITHDRAW`.

use rig::{Inbox, Reply, Value, eventually};

use crate::support::*;

const READ: &str = "CACHE.GETLOCK k DEADLINE 10m";
const UNKNOWN: &str = "an-id-that-nobody-opened";

#[test]
fn a_waiting_read_answers_pending_and_one_copy_of_the_value_serves_every_ticket() {
    let (server, mut c) = start_patient();
    for resp3 in [false, true] {
        let mut inbox = Inbox::open(&server);
        if resp3 {
            inbox.conn.call("HELLO 3");
        }
        c.int("DEL k");
        let token = c.grant("k");
        for (ticket, read) in [(0, READ), (7, "CACHE.XFETCH k DEADLINE 10m"), (1 << 53, READ)] {
            let pending = c.read(inbox.ask(read, ticket));
            assert_eq!(shape(&pending), "pending");
            assert_left(pending.ms, 10 * MINUTE);
        }
        assert_eq!([c.stat("waiters"), c.detail("k", "waiters")], [3, 3]);
        assert!(c.fill("k", "v", &token), "the connection that asked is free to fill");

        let reply = inbox.next_reply();
        let [(answer, tickets)] = &reply.deliveries()[..] else { panic!("{reply:?}") };
        assert_eq!((shape(&answer.read()), &tickets[..]), ("hit v".to_owned(), &[0, 7, 1 << 53][..]));
        assert_eq!(c.stat("waiters"), 0);
    }
}

#[test]
fn a_blocked_inbox_is_woken_by_each_kind_of_ending() {
    let (server, mut c) = start_patient();
    let mut inbox = Inbox::open(&server);
    for (ticket, (ending, heard)) in (0..).zip([
        ("CACHE.SETJ k v 1h TOKEN $", "hit v"),
        ("CACHE.SETNULL k TOKEN $", "null"),
        ("CACHE.RELEASE k $ BACKOFF 1m", "failed"),
        ("CACHE.RELEASE k $", "miss +token"),
        ("CACHE.EXTEND k $ 1ms", "miss +token"),
        ("DEL k", "miss +token"),
        ("SET k v", "hit v"),
    ]) {
        c.ok("FLUSHALL");
        let token = c.grant("k");
        assert_eq!(c.see(inbox.ask(READ, ticket)), "pending");
        eventually("the inbox blocks, and is woken", || {
            inbox.conn.send(("CACHE.INBOX", &inbox.id));
            c.await_blocked(1);
            c.call(ending.replace('$', &token));
            let reply = inbox.conn.recv();
            reply.deliveries().first().is_some_and(|(answer, tickets)| {
                assert_eq!(
                    (shape(&answer.read()), &tickets[..]),
                    (heard.to_owned(), &[ticket][..]),
                    "{ending}"
                );
                true
            })
        });
    }
}

#[test]
fn one_inbox_waits_for_10_000_keys_with_no_further_read() {
    let (server, mut c) = start_patient();
    let mut inbox = Inbox::open(&server);
    let keys = (0..10_000).map(|key| key.to_string()).collect::<Vec<_>>().join(" ");
    let grants = c.call(format!("CACHE.MGETLOCK 10000 {keys}"));
    let waits = c.call(inbox.ask(&format!("CACHE.MGETLOCK 10000 {keys} WAIT 60s"), 500));
    assert_eq!(shapes(waits.items()), ["pending"; 10_000]);

    let fills = grants.items().iter().enumerate();
    c.pipeline(fills.map(|(key, grant)| ("CACHE.SETJ", key, key, "1h", "TOKEN", grant.read().token())));
    for key in 0..10_000 {
        assert_eq!(inbox.hear(500 + key), format!("hit {key}"));
    }
    assert_eq!([c.stat("reads_pending"), c.stat("reads_hit"), c.stat("reads_wait")], [10_000, 10_000, 0]);
}

#[test]
fn a_wait_ends_at_the_sooner_of_wait_and_deadline() {
    let (server, mut c) = start_patient();
    let mut inbox = Inbox::open(&server);
    c.grant("k");
    assert_eq!(c.see(inbox.ask("CACHE.GETLOCK k", 0)), "wait", "with neither it doesn't wait");
    assert_eq!(c.see(inbox.ask("CACHE.GETLOCK k WAIT 0 DEADLINE 1h", 0)), "wait");
    for (ticket, options) in (1..).zip(["WAIT 20ms DEADLINE 1h", "WAIT 60s DEADLINE 20ms", "DEADLINE 20ms"]) {
        let pending = c.read(inbox.ask(&format!("CACHE.GETLOCK k {options}"), ticket));
        assert_eq!((shape(&pending).as_str(), pending.ms), ("pending", 20), "{options}");
        assert_eq!(inbox.hear(ticket), "wait");
    }
    assert_eq!(server.connect().see("CACHE.GETLOCK k WAIT 60s DEADLINE 20ms"), "wait");
}

#[test]
fn an_idle_inbox_answers_nothing_and_stays_open() {
    let (server, mut c) = start_patient();
    let mut inbox = Inbox::open(&server);
    assert_eq!(inbox.next_reply(), Value::Array(Vec::new()));
    assert_eq!(c.see(inbox.ask(READ, 1)), "miss +token");
}

#[test]
fn no_other_connection_can_read_an_inbox() {
    let (server, mut c) = start_patient();
    let mut inbox = Inbox::open(&server);
    let token = c.grant("k");
    c.read(inbox.ask(READ, 1));
    c.fill("k", "secret", &token);

    assert_eq!(c.error(("CACHE.INBOX", &inbox.id)), "ERR this inbox is open on another connection");
    assert_eq!(inbox.conn.error(("CACHE.INBOX", UNKNOWN)), "ERR this connection already has an inbox");
    assert_eq!(inbox.hear(1), "hit secret");

    let token = c.grant("other");
    c.read(inbox.ask("CACHE.GETLOCK other DEADLINE 10m", 2));
    c.fill("other", "secret", &token);
    let id = inbox.id.clone();
    drop(inbox);
    c.await_stat("inboxes", 0);
    for _ in 0..2 {
        assert_eq!(c.call(("CACHE.INBOX", &id)).items(), [], "a closed inbox leaves nothing under its id");
    }
}

#[test]
fn an_inbox_is_refused_in_transactions_and_scripts() {
    let (_server, mut c) = start();
    let replies = c.pipeline(["MULTI", &format!("CACHE.INBOX {UNKNOWN}"), "EXEC"]);
    assert!(replies[1].error().or_else(|| replies[2].items()[0].error()).is_some(), "{replies:?}");
    c.error(("EVAL", "return redis.call('CACHE.INBOX', ARGV[1])", 0, UNKNOWN));
    assert_eq!(c.stat("inboxes"), 0);
}

#[test]
fn an_unknown_inbox_never_fails_a_hit_and_is_granted_nothing() {
    let (_server, mut c) = start();
    c.make_stale("stale", "old");
    c.pipeline(["SETEX fresh 3600 v", "CACHE.SETNULL negative 1h"]);
    c.grant("loading");
    let before = fingerprint(&mut c);
    for (read, expected) in [
        ("fresh", "hit v"),
        ("fresh BETA 1e300", "hit v"),
        ("negative", "null"),
        ("fresh REFRESH", "noinbox"),
        ("stale", "noinbox"),
        ("cold", "noinbox"),
        ("loading WAIT 60s", "noinbox"),
    ] {
        assert_eq!(c.see(format!("CACHE.GETLOCK {read} INBOX {UNKNOWN} 1")), expected, "{read}");
    }
    let batch = c.call(format!("CACHE.MGETLOCK 2 fresh cold INBOX {UNKNOWN} 1"));
    assert_eq!(shapes(batch.items()), ["hit v", "noinbox"]);
    assert_eq!(c.int(("CACHE.WITHDRAW", UNKNOWN, 1)), 0);
    assert_eq!(fingerprint(&mut c), before);
    assert_eq!([c.stat("reads_noinbox"), c.stat("inboxes")], [5, 0]);
}

#[test]
fn leases_belong_to_the_inbox_and_not_to_the_connection_that_asked() {
    let (server, mut c) = start_patient();
    let inbox = Inbox::open(&server);
    let grant = server.connect().read(inbox.ask("CACHE.GETLOCK k DEADLINE 1h LIMIT db 1 AUTORELEASE", 1));
    eventually("the pooled connection is gone", || c.info("clients").has("connected_clients", "2"));
    assert_left(grant.ms, HOUR);
    assert_left(c.detail("k", "lease_ms"), HOUR);
    assert_eq!(c.see("CACHE.GETLOCK other LIMIT db 1"), "busy");

    c.grant("awaited");
    assert_eq!(c.see(inbox.ask("CACHE.GETLOCK awaited DEADLINE 1h", 2)), "pending");
    let mut waiter = park(&server, "CACHE.GETLOCK k WAIT 60s LIMIT db 1");
    drop(inbox);
    assert_eq!(waiter.hear(), "miss +token");
    assert_eq!([c.stat("waiters"), c.stat("inboxes")], [0, 0]);
    assert!(c.fill("k", "v", &grant.token()), "its token can still fill, as an overrun one can");
}

#[test]
fn a_lease_lasts_at_least_its_length_and_extend_moves_its_end() {
    let (server, mut c) = start_patient();
    let inbox = Inbox::open(&server);
    let token = c.read(inbox.ask("CACHE.GETLOCK k LEASE 5m DEADLINE 1s", 1)).token();
    assert_left(c.detail("k", "lease_ms"), 5 * MINUTE);
    c.overrun("k", &token);
    assert_eq!(c.see("CACHE.GETLOCK k"), "miss +token");
}

#[test]
fn a_frozen_process_loses_each_lease_after_that_leases_length() {
    let (server, mut c) = start_patient();
    let inbox = Inbox::open(&server);
    let token = c.read(inbox.ask("CACHE.GETLOCK k LEASE 100ms DEADLINE 1h", 1)).token();
    c.read(inbox.ask("CACHE.GETLOCK long DEADLINE 1h", 2)).token();
    assert_eq!(server.connect().see(WAIT), "miss +token");
    assert_eq!(c.see("CACHE.GETLOCK long"), "wait");
    assert!(c.fill("k", "v", &token));
}

#[test]
fn reading_the_inbox_keeps_a_lease_past_its_length() {
    let (server, mut c) = start_patient();
    let mut inbox = Inbox::open(&server);
    // A stall of this process is rightly taken for a freeze, and then it tries again.
    let mut tickets = 0..;
    eventually("a lease outlasts five of its lengths", || {
        c.int("DEL k");
        c.read(inbox.ask("CACHE.GETLOCK k LEASE 150ms DEADLINE 1h", tickets.next().expect("a ticket")))
            .token();
        let granted = std::time::Instant::now();
        while granted.elapsed().as_millis() < 750 {
            assert_eq!(inbox.next_reply().items(), []);
        }
        c.see("CACHE.GETLOCK k") == "wait"
    });
}

#[test]
fn an_unread_inbox_is_closed_says_so_once_and_can_be_opened_again() {
    let (server, mut c) = start_with("cacheshield.lease 100ms");
    let mut inbox = Inbox::open(&server);
    c.grant("k");
    c.read(inbox.ask(READ, 1));
    c.await_stat("inboxes", 0);
    assert_eq!(c.stat("waiters"), 0);
    assert_eq!(c.see(inbox.ask(READ, 2)), "noinbox");

    c.ok("CONFIG SET cacheshield.lease 10m");
    assert_eq!(inbox.next_reply().error().as_deref(), Some("ERR the inbox was closed"));
    assert_eq!(inbox.next_reply().items(), []);
    assert_eq!(c.see(inbox.ask(READ, 3)), "pending");
}

#[test]
fn resending_a_ticket_is_harmless() {
    let (server, mut c) = start_patient();
    let mut inbox = Inbox::open(&server);
    let token = c.read(inbox.ask(READ, 1)).token();
    assert_eq!(c.read(inbox.ask(READ, 1)).token(), token);
    assert_eq!(shapes(&c.pipeline(vec![inbox.ask(READ, 2); 3])), ["pending"; 3]);
    assert_eq!([c.stat("grants"), c.stat("waiters")], [1, 1]);

    for ticket in [1, 2] {
        let error = c.error(inbox.ask("CACHE.GETLOCK other DEADLINE 1m", ticket));
        assert_eq!(error, format!("ERR ticket {ticket} is in use for another key"));
    }
    assert_eq!(c.int("EXISTS other"), 0);
    c.int(("CACHE.RELEASE k", token));
    let promoted = inbox.answer(2).read().token();
    assert_eq!(c.read(inbox.ask(READ, 2)).token(), promoted);
}

#[test]
fn withdrawing_ends_waits_and_leases_of_that_inbox_alone() {
    let (server, mut c) = start_patient();
    let (inbox, mut other) = (Inbox::open(&server), Inbox::open(&server));
    let batch = c.call(inbox.ask("CACHE.MGETLOCK 4 k k a b DEADLINE 10m", 10));
    assert_eq!(shapes(batch.items()), ["miss +token", "pending", "miss +token", "miss +token"]);
    assert_eq!(c.see(other.ask(READ, 10)), "pending");

    assert_eq!(c.int(("CACHE.WITHDRAW", &inbox.id, 13)), 1);
    assert_eq!(c.int(("CACHE.WITHDRAW", &inbox.id, 0, 100_000)), 3);
    assert_eq!(c.int(("CACHE.WITHDRAW", &inbox.id, 10, 4)), 0);
    assert_eq!(other.hear(10), "miss +token");
    assert_eq!([c.stat("leases"), c.stat("waiters"), c.stat("backoffs")], [1, 0, 0]);
}

#[test]
fn a_read_that_its_withdrawal_overtook_is_granted_nothing() {
    let (server, mut c) = start_patient();
    let inbox = Inbox::open(&server);
    assert_eq!(c.int(("CACHE.WITHDRAW", &inbox.id, 5, 2)), 0);
    assert_eq!(
        shapes(&c.pipeline([5, 6, 7].map(|ticket| inbox.ask(READ, ticket)))),
        ["wait", "wait", "miss +token"]
    );
}

#[test]
fn a_key_takes_10_000_waiting_tickets() {
    let (server, mut c) = start_patient();
    let inbox = Inbox::open(&server);
    c.grant("k");
    let batch = c.call(inbox.ask(&format!("CACHE.MGETLOCK 10000 {} DEADLINE 10m", "k ".repeat(10_000)), 0));
    assert_eq!(shapes(batch.items()), ["pending"; 10_000]);
    let refused = c.read(inbox.ask(READ, 10_000));
    assert!(shape(&refused) == "wait" && refused.ms > 0, "{refused:?}");
    assert_eq!(c.stat("waiters"), 10_000);
}

#[test]
fn an_inbox_takes_100_000_tickets_and_still_gets_hits() {
    let (server, mut c) = start_patient();
    let inbox = Inbox::open(&server);
    c.quietly(
        (0..100_000).step_by(10_000).map(|first| inbox.ask(&batch_of(first..first + 10_000, ""), first)),
    );
    assert_eq!(c.stat("leases"), 100_000);
    let refused = c.read(inbox.ask(READ, 100_000));
    assert!(["wait", "busy"].contains(&shape(&refused).as_str()) && refused.ms > 0, "{refused:?}");
    c.ok("SET warm v");
    assert_eq!(c.see(inbox.ask("CACHE.GETLOCK warm", 100_001)), "hit v");

    assert_eq!(c.int(("CACHE.WITHDRAW", &inbox.id, 0)), 1);
    assert_eq!(c.see(inbox.ask(READ, 100_002)), "miss +token");
}

#[test]
fn unread_values_past_16_mb_are_replaced_by_wait() {
    let (server, mut c) = start_patient();
    let mut inbox = Inbox::open(&server);
    let value = "x".repeat(1 << 20);
    for key in 0..40 {
        let token = c.grant(&key.to_string());
        assert_eq!(c.see(inbox.ask(&format!("CACHE.GETLOCK {key} DEADLINE 10m"), key)), "pending");
        assert!(c.fill(&key.to_string(), &value, &token));
    }
    let answers: Vec<_> = (0..40).map(|ticket| inbox.answer(ticket).read()).collect();
    let (served, deferred): (Vec<_>, Vec<_>) = answers.iter().partition(|read| read.value.is_some());
    assert!((15..=17).contains(&served.len()), "{} values were kept", served.len());
    assert!(served.iter().all(|read| read.text() == value));
    assert!(deferred.iter().all(|read| shape(read) == "wait"));
}

#[test]
fn an_error_is_delivered_as_its_tickets_answer() {
    let (server, mut c) = start_patient();
    let mut inbox = Inbox::open(&server);
    c.grant("k");
    c.read(inbox.ask(READ, 1));
    c.multi(["DEL k", "LPUSH k item"]);
    assert!(inbox.answer(1).error().is_some_and(|error| error.starts_with("WRONGTYPE")));

    let token = c.grant("full");
    c.read(inbox.ask("CACHE.GETLOCK full DEADLINE 10m", 2));
    c.ok("CONFIG SET maxmemory 1");
    c.int(("CACHE.RELEASE full", token));
    assert!(inbox.answer(2).error().is_some_and(|error| error.starts_with("OOM")));
}
