//! Negative entries, and the cap on their number.

use rig::Reply;

use crate::support::*;

#[test]
fn a_negative_entry_answers_null_until_it_expires() {
    let (_server, mut c) = start();
    let token = c.grant("k");
    assert_eq!(c.int(("CACHE.SETNULL k 1h JITTER 0 TOKEN", token)), HOUR);
    for read in ["CACHE.GETLOCK k", "CACHE.GETLOCK k FRESH", "CACHE.GET k", "CACHE.XFETCH k BETA 1e300"] {
        let null = c.read(read);
        assert_eq!(shape(&null), "null", "{read}");
        assert_left(null.ms, HOUR);
    }
    assert_eq!(c.int("CACHE.SETNULL k 1ms JITTER 0"), 1);
    outlast(1);
    assert_eq!(c.see("CACHE.GETLOCK k"), "miss +token");
}

#[test]
fn past_the_cap_an_entry_lasts_a_second_and_still_answers_its_waiters() {
    let (server, mut c) = start_with("cacheshield.max-negative-entries 100");
    let given = c.pipeline((0..150).map(|id| format!("CACHE.SETNULL id{id} 1h JITTER 0")));
    assert!(given[..100].iter().all(|ms| ms.int() == HOUR), "{given:?}");
    assert!(given[100..].iter().all(|ms| (1..=1000).contains(&ms.int())), "{given:?}");
    assert_eq!(c.stat("negative_capped"), 50);

    let token = c.grant("k");
    let mut waiter = park(&server, WAIT);
    assert!((1..=1000).contains(&c.int(("CACHE.SETNULL k 1h TOKEN", token))));
    assert_eq!(waiter.hear(), "null");

    c.await_stat("negative_entries", 100);
    c.int("DEL id0");
    c.await_stat("negative_entries", 99);
    assert_eq!(c.int("CACHE.SETNULL k 1h JITTER 0"), HOUR, "a freed place is used again");
}

#[test]
fn the_count_follows_every_way_in_and_out() {
    let (_server, mut c) = start();
    let steps = [
        ("CACHE.SETNULL a 1h", 1),
        ("CACHE.SETNULL a 1h", 1),
        ("CACHE.GETLOCK a REFRESH", 1),
        ("COPY a b", 2),
        ("COPY a c", 3),
        ("RENAME c d", 3),
        ("DEBUG RELOAD", 3),
        ("SET a v", 2),
        ("CACHE.SETJ b v 1h STALE 1h", 1),
        ("CACHE.INVALIDATE d STALE 1h", 0),
        ("CACHE.SETNULL e 1h", 1),
        ("FLUSHALL ASYNC", 0),
    ];
    for (command, count) in steps {
        c.call(command);
        rig::eventually(&format!("`{command}` leaves {count}"), || c.stat("negative_entries") == count);
    }
}
