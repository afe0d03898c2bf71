//! Short stories with exact times, for the edges that random histories rarely hit.

use cacheshield_core::entry::Stored;
use cacheshield_core::look::Look;
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::cache as parse;
use cacheshield_core::reply::State::{Busy, Failed, Hit, Miss, Null, Stale, Wait};
use cacheshield_core::time::{Instant, Span};

use crate::host::{Host, words};

#[test]
fn a_value_is_fresh_then_stale_then_gone_to_the_millisecond() {
    let mut host = Host::new(1);
    assert_eq!(host.setj("k", "v", "100ms JITTER 0 STALE 50ms"), 100);
    for (pass, expected) in [(99, (Hit, 1)), (1, (Stale, 50)), (49, (Stale, 1)), (1, (Wait, -1))] {
        host.pass(pass);
        let (state, ms) = host.peek("k");
        assert_eq!((state, if state == Wait { -1 } else { ms }), expected);
    }
}

#[test]
fn a_token_fills_a_minute_after_its_lease_and_the_marker_then_goes() {
    let mut host = Host::new(1);
    let (slow, dead) = (host.token(1, "slow", "LEASE 1s"), host.token(1, "dead", "LEASE 1s"));
    host.pass(61_000);
    assert_eq!(host.setj("slow", "v", &format!("5 JITTER 0 TOKEN {slow}")), 5000);
    host.pass(1001);
    assert_eq!(host.stored("dead"), Stored::Nothing);
    assert_eq!(host.setj("dead", "v", &format!("5 TOKEN {dead}")), 0);
    assert!(host.cache.is_idle());
}

#[test]
fn a_token_is_worthless_on_another_key_or_with_any_character_changed() {
    let mut host = Host::new(1);
    let (token, _) = (host.token(1, "k", ""), host.token(1, "other", ""));
    assert_eq!(host.setj("other", "v", &format!("5 TOKEN {token}")), 0);
    for place in 0..token.len() {
        let mut forged = token.clone();
        forged.replace_range(place..=place, if &token[place..=place] == "A" { "B" } else { "A" });
        assert_eq!(host.setj("k", "v", &format!("5 TOKEN {forged}")), 0, "{forged}");
    }
    assert!(host.release("k", &token, ""));
}

#[test]
fn a_keys_bookkeeping_does_not_grow_with_its_grants() {
    let mut host = Host::new(1);
    let overrun = |host: &mut Host, grants| {
        for _ in 0..grants {
            host.token(1, "k", "LEASE 1ms");
            host.pass(1);
        }
    };
    let first = host.token(1, "k", "LEASE 1ms");
    host.pass(1);
    // Enough to fill the log of slow loads.
    overrun(&mut host, 600);
    assert_eq!(allocation_counter::measure(|| overrun(&mut host, 10_000)).bytes_current, 0);
    assert!(host.setj("k", "v", &format!("5 TOKEN {first}")) > 0);
}

#[test]
fn the_book_gives_its_memory_back_after_a_peak() {
    let mut host = Host::new(1);
    let kept = allocation_counter::measure(|| {
        for client in 0..50_000 {
            host.token(client, &client.to_string(), &format!("LIMIT {client} 1 AUTORELEASE"));
        }
        host.flush();
        host.pass(10_000);
    });
    assert!(kept.bytes_current < 256 * 1024, "{kept:?}");
}

#[test]
fn a_hit_allocates_nothing() {
    let mut host = Host::new(1);
    host.setj("k", "v", "60 STALE 5 DELTA 1s");
    let (stored, options) =
        (host.stored("k"), words("LEASE 1.5s WAIT 2s BETA 1 LIMIT db 16 FRESH AUTORELEASE"));
    let allocations = allocation_counter::measure(|| {
        let read = parse::read(Args::new(&options), 0.0).unwrap();
        assert!(matches!(host.cache.look(&stored, &read, host.now), Look::Served(_)));
    });
    assert_eq!(allocations.count_total, 0);
}

#[test]
fn expire_shortens_a_value_for_good_and_persist_does_not_lengthen_it() {
    let mut host = Host::new(1);
    host.setj("k", "v", "10 JITTER 0 STALE 10");
    host.expire("k", Instant::NEVER);
    assert_eq!(host.peek("k"), (Hit, 10_000));
    host.expire("k", host.now + Span::from_secs(1));
    let token = host.token(1, "k", "REFRESH");
    assert_eq!(host.peek("k"), (Hit, 1000));
    host.pass(1000);
    assert_eq!(host.peek("k").0, Wait);
    assert!(host.setnull("k", &format!("TOKEN {token}")) >= 30_000);
}

#[test]
fn an_overrun_failure_starts_a_backoff_and_leaves_the_new_holder_alone() {
    let mut host = Host::new(1);
    let overrun = host.token(1, "k", "LEASE 10ms");
    host.pass(10);
    let holder = host.token(2, "k", "");
    assert_eq!(host.try_read(3, "k", "WAIT 1s"), None);
    assert!(!host.release("k", &overrun, "BACKOFF 500ms"));
    assert_eq!((host.answered(), host.peek("k")), (vec![(3, Failed)], (Failed, 500)));
    assert!(host.extend("k", &holder, 100));
    host.setj("k", "v", &format!("1 JITTER 0 TOKEN {holder}"));
    assert_eq!(host.peek("k"), (Hit, 1000));
}

#[test]
fn a_hold_cuts_fills_short_and_its_end_promotes_a_waiter() {
    let mut host = Host::new(1);
    assert!(!host.invalidate("k", "HOLD 500ms"));
    assert!(host.invalidate("k", "HOLD 1ms"));
    assert_eq!(host.setj("k", "lagging", "FOREVER"), 500);
    host.invalidate("k", "");
    let token = host.token(1, "k", "");
    assert_eq!(host.try_read(2, "k", "WAIT 5s"), None);
    host.pass(499);
    assert_eq!(host.answered(), []);
    host.pass(1);
    assert_eq!(host.answered(), [(2, Miss)]);
    assert_eq!(host.setj("k", "lagging", &format!("60 TOKEN {token}")), 0);
}

#[test]
fn under_a_full_limit_waiters_stay_for_a_voided_load() {
    let mut host = Host::new(1);
    let token = host.token(1, "k", "LIMIT db 1");
    assert_eq!(host.try_read(2, "k", "WAIT 5s LIMIT db 1"), None);
    host.del("k");
    host.pass(300);
    assert_eq!(host.try_read(3, "k", "WAIT 5s LIMIT db 1"), None);
    assert_eq!(host.read(4, "other", "WAIT 5s LIMIT db 1").state, Busy);
    assert_eq!(host.setj("k", "old", &format!("60 TOKEN {token}")), 0);
    assert_eq!(host.answered(), [(2, Hit), (3, Miss)]);
}

#[test]
fn past_the_cap_a_negative_entry_answers_its_waiters_and_lasts_a_second() {
    let mut host = Host::new(1);
    host.negative_entries = host.cache.settings.max_negative_entries;
    let token = host.token(1, "k", "");
    assert_eq!(host.try_read(2, "k", "WAIT 1s"), None);
    assert_eq!(host.setnull("k", &format!("60 TOKEN {token}")), 1000);
    assert_eq!((host.answered(), host.cache.stats.negative_capped), (vec![(2, Null)], 1));
    assert_eq!(host.setnull("k", "60 JITTER 0"), 60_000, "replacing an entry adds none");
}

/// Callers that keep their appointments, against an origin whose loads take `load_ms`.
#[test]
fn busy_hints_keep_the_origin_full_with_few_retries() {
    for (callers, places, load_ms) in [(100, 16, 5), (2000, 16, 50), (300, 2, 20), (5000, 64, 200)] {
        let mut host = Host::new(1);
        let (start, options) = (host.now, format!("LIMIT db {places}"));
        let mut due: std::collections::BTreeSet<_> =
            (0..callers).map(|caller| (start, caller, None::<String>)).collect();
        let mut reads = 0;
        while let Some((at, caller, token)) = due.pop_first() {
            host.pass(host.now.until(at).millis());
            if let Some(token) = token {
                host.setj(&caller.to_string(), "v", &format!("60 TOKEN {token}"));
                continue;
            }
            reads += 1;
            let seen = host.read(caller, &caller.to_string(), &options);
            let pause = if seen.token.is_some() { load_ms } else { seen.ms as u64 };
            due.insert((at + Span::from_millis(pause), caller, seen.token));
        }
        let busy = (callers.div_ceil(places) * load_ms) as f64 / start.until(host.now).millis() as f64;
        println!("{callers} callers, {places} places, {load_ms} ms: {busy:.2} busy, {reads} reads");
        // A few retries for each load, and two a second from those who are far back in a long queue.
        assert!(busy >= 0.8 && reads <= callers * (8 + start.until(host.now).millis() / 1000));
    }
}
