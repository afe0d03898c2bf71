//! Inboxes and passes, in stories with exact times.

use cacheshield_core::cache::Caller;
use cacheshield_core::error::Error;
use cacheshield_core::reply::State::{Failed, Hit, Miss, NoInbox, Stale, Wait};
use cacheshield_core::request::Listen;
use cacheshield_core::time::Span;

use crate::host::{Host, inbox};

const READER: u64 = 50;

fn ticket(number: u64, options: &str) -> String {
    format!("INBOX {} {number} {options}", inbox(READER))
}

fn listening() -> Host {
    let mut host = Host::new(1);
    host.listen(READER).unwrap();
    host
}

#[test]
fn an_unknown_inbox_fails_no_hit_and_is_granted_nothing() {
    let mut host = Host::new(1);
    host.setj("k", "v", "100ms JITTER 0 STALE 1s");
    let seen = host.read(1, "k", &ticket(1, "BETA 1000000"));
    assert_eq!((seen.state, seen.token), (Hit, None));
    host.pass(100);
    assert_eq!(["k", "missing"].map(|key| host.read(1, key, &ticket(1, "")).state), [NoInbox; 2]);
    assert!(host.cache.is_idle());
}

#[test]
fn a_lease_lasts_until_its_deadline_while_its_inbox_is_read() {
    let mut host = listening();
    assert_eq!(host.read(1, "k", &ticket(1, "LEASE 300ms DEADLINE 5s")).ms, 5000);
    host.cache.disconnected(1, host.now);
    host.pass(4999);
    assert_eq!(host.peek("k").0, Wait);
    host.pass(1);
    assert_eq!(host.peek("k").0, Miss);
}

#[test]
fn a_frozen_process_loses_its_lease_within_a_lease_and_can_still_fill() {
    let mut host = listening();
    let token = host.token(1, "k", &ticket(1, "DEADLINE 1h"));
    host.pass(30_000);
    host.frozen.insert(READER);
    host.pass(7_999);
    assert_eq!(host.peek("k").0, Wait);
    host.pass(2_001);
    assert_eq!((host.peek("k").0, host.cache.inboxes()), (Miss, 0));
    assert!(host.setj("k", "v", &format!("60 TOKEN {token}")) > 0);
    assert_eq!([host.listen(READER), host.listen(READER)], [Err(Error::InboxClosed), Ok(())]);
}

#[test]
fn a_stall_of_the_server_takes_no_lease_from_a_live_inbox() {
    let mut host = listening();
    host.token(1, "k", &ticket(1, "LEASE 500ms DEADLINE 30s"));
    host.now = host.now + Span::from_millis(600);
    assert_eq!(host.peek("k").0, Wait);
}

#[test]
fn a_frozen_process_holds_a_line_up_for_one_lease() {
    let (mut host, options) = (listening(), "LIMIT db 1 QUEUE LEASE 200ms WAIT 5s");
    let token = host.token(1, "first", options);
    (0..10).for_each(|n| assert_eq!(host.try_read(1, &n.to_string(), &ticket(n, options)), None));
    assert_eq!(host.try_read(60, "last", options), None);
    host.frozen.insert(READER);
    host.release("first", &token, "");
    host.pass(200);
    assert_eq!(host.answered(), [(0, Miss), (60, Miss)]);
}

#[test]
fn tickets_wait_only_in_a_share_of_memory() {
    let mut host = listening();
    host.cache.memory_limit = 1 << 20;
    host.token(1, "k", "");
    let waiting = (0..1000).filter(|&n| host.try_read(2, "k", &ticket(n, "DEADLINE 5s")).is_none());
    assert_eq!(waiting.count(), 205);
}

#[test]
fn only_its_own_connection_reads_an_inbox_and_demotion_closes_it() {
    let mut host = listening();
    let stranger = Caller { client: 1, can_block: true };
    assert_eq!(
        host.cache.listen(Listen { inbox: inbox(READER).as_bytes(), copies: None }, stranger, host.now),
        Err(Error::InboxTaken)
    );
    host.cache.role_changed(host.now);
    host.tick();
    assert_eq!(host.answers, [(READER, Err(Error::InboxClosed))]);
    assert!(host.cache.is_idle());
}

#[test]
fn a_ticket_may_be_resent_and_stays_withdrawn() {
    let mut host = listening();
    let (first, second) = (ticket(1, "DEADLINE 5s"), ticket(2, "DEADLINE 5s"));
    assert_eq!(host.token(1, "k", &first), host.token(2, "k", &first));
    assert_eq!([host.try_read(1, "k", &second), host.try_read(2, "k", &second)], [None, None]);
    assert_eq!(host.try_read(1, "other", &second), Some(Err(Error::TicketInUse(2))));
    assert_eq!([host.withdraw(READER, 1), host.withdraw(READER, 3)], [1, 0]);
    host.tick();
    assert_eq!(host.answered(), [(2, Miss)]);
    host.withdraw(READER, 15);
    host.cache.withdraw(inbox(READER).as_bytes(), 10..=100, host.now);
    assert_eq!([3, 50, 101].map(|n| host.read(1, "overtaken", &ticket(n, "")).state), [Wait, Wait, Miss]);
}

#[test]
fn a_fill_reaches_all_of_an_inboxs_tickets_in_one_read() {
    let mut host = listening();
    let token = host.token(1, "k", "");
    (0..10_000).for_each(|number| assert_eq!(host.try_read(2, "k", &ticket(number, "DEADLINE 5s")), None));
    assert_eq!(host.read(2, "k", &ticket(10_000, "DEADLINE 5s")).state, Wait);
    let reads = host.inbox_reads;
    host.setj("k", &"v".repeat(10_000), &format!("60 TOKEN {token}"));
    assert_eq!((host.answered().len(), host.inbox_reads - reads), (10_000, 1));
}

#[test]
fn an_unread_inbox_keeps_a_bounded_amount() {
    let mut host = listening();
    host.frozen.insert(READER);
    host.pass(2000);
    for number in 0..40 {
        let key = number.to_string();
        let token = host.token(1, &key, "");
        assert_eq!(host.try_read(2, &key, &ticket(number, "DEADLINE 5s")), None);
        host.setj(&key, &"v".repeat(1 << 20), &format!("60 TOKEN {token}"));
    }
    host.frozen.clear();
    host.listen(READER).unwrap();
    host.pass(10);
    let states: Vec<_> = host.answered().into_iter().map(|(_, state)| state).collect();
    assert_eq!(states, [[Hit; 16].as_slice(), &[Wait; 24]].concat());
}

#[test]
fn large_mail_waits_for_slow_readers_but_not_for_ever() {
    let mut host = Host::new(1);
    let token = host.token(100, "k", "");
    (0..10).for_each(|client| assert_eq!(host.try_read(client, "k", "WAIT 60s"), None));
    host.setj("k", &"v".repeat(8 << 20), &format!("60 TOKEN {token}"));
    host.pass(100);
    assert_eq!(host.answered(), [(0, Hit), (1, Hit)]);
    host.cache.memory_limit = 64 << 20;
    host.cache.surveyed(&[1], 64 << 20);
    host.cache.stopped_waiting(2, host.now);
    host.pass(100);
    assert_eq!(host.answered(), [(3, Hit)]);
    host.pass(4810);
    assert_eq!(host.answered(), [(4, Hit), (5, Wait), (6, Wait), (7, Wait), (8, Wait), (9, Wait)]);
}

#[test]
fn small_mail_does_not_wait_behind_large_mail() {
    let mut host = Host::new(1);
    let token = host.token(100, "k", "");
    host.token(100, "other", "");
    (0..10).for_each(|client| assert_eq!(host.try_read(client, "k", "WAIT 60s"), None));
    assert_eq!(host.try_read(20, "other", "WAIT 4ms"), None);
    host.setj("k", &"v".repeat(8 << 20), &format!("60 TOKEN {token}"));
    host.pass(2);
    for _ in 0..2 {
        host.cache.surveyed(&[], 0);
        host.pass(1);
    }
    assert!(host.answered().contains(&(20, Wait)));
}

#[test]
fn in_a_pass_everybody_loads_and_a_failure_is_its_callers_alone() {
    let mut host = Host::new(1);
    host.setj("k", "old", "1ms STALE 1m");
    host.pass(1);
    let holder = host.read(1, "k", "");
    assert_eq!([2, 3].map(|client| host.try_read(client, "k", "FRESH WAIT 5s")), [None, None]);
    assert!(holder.state == Stale && host.release("k", &holder.token.unwrap(), "PASS 1s"));
    assert_eq!(host.answered(), [(2, Miss), (3, Miss)]);
    let failing = host.token(4, "k", "");
    assert!(host.release("k", &failing, "BACKOFF 1m"));
    let voided = host.token(5, "k", "");
    host.del("k");
    assert!(!host.release("k", &voided, "PASS 1s"));
    let holder = host.token(6, "k", "");
    assert_eq!(host.peek("k").0, Wait);
    host.release("k", &holder, "BACKOFF 1s");
    assert_eq!(host.peek("k").0, Failed);
}
