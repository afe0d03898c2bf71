//! The states that a read answers, and the shape of its reply.

use std::collections::HashSet;

use rig::{Reply, State, Value};

use crate::support::*;

#[test]
fn a_key_goes_from_miss_through_wait_to_hit_in_both_protocols() {
    let (server, _) = start();
    for (mut c, read) in [(server.connect(), "CACHE.GETLOCK"), (server.connect3(), "CACHE.XFETCH")] {
        c.ok("FLUSHALL");
        let miss = c.read((read, "k"));
        assert_eq!((shape(&miss).as_str(), miss.ms), ("miss +token", 10_000));

        let wait = server.connect().read((read, "k"));
        assert_eq!(shape(&wait), "wait");
        assert!((1..=10_000).contains(&wait.ms), "{wait:?}");

        assert!(c.fill("k", "v", &miss.token()));
        let hit = c.call((read, "k"));
        let [state, value, token, ms] = hit.items() else { panic!("{hit:?}") };
        assert_eq!(*state, Value::BulkString(b"hit".into()));
        assert_eq!((value, token), (&Value::BulkString(b"v".into()), &Value::Nil));
        assert_left(ms.int(), HOUR);
    }
}

#[test]
fn get_takes_no_lease_and_creates_no_key() {
    let (_server, mut c) = start();
    let miss = c.read("CACHE.GET k");
    assert_eq!((shape(&miss).as_str(), miss.ms), ("miss", 0));
    assert_eq!(c.int("DBSIZE"), 0);

    let token = c.grant("k");
    assert_eq!(c.see("CACHE.GET k"), "miss", "not `wait`");
    c.int(("CACHE.RELEASE k", token, "BACKOFF", "1m"));
    assert_eq!(c.see("CACHE.GET k"), "miss", "not `failed`");

    c.make_stale("k", "old");
    assert_eq!(c.see("CACHE.GET k"), "stale old");
    assert_eq!(c.see("CACHE.GET k FRESH"), "miss");
    assert_eq!(c.stat("leases"), 0);
}

#[test]
fn one_reader_of_a_stale_value_gets_a_token_and_all_get_the_value() {
    let (server, mut c) = start();
    c.make_stale("k", "old");
    let first = c.read("CACHE.GETLOCK k LEASE 10m");
    assert_eq!(shape(&first), "stale old +token");
    assert_left(first.ms, HOUR);
    assert_eq!(server.connect().see(WAIT), "stale old");

    assert!(c.fill("k", "new", &first.token()));
    assert_eq!(c.see("CACHE.GETLOCK k"), "hit new");
}

#[test]
fn fresh_treats_a_stale_value_as_none() {
    let (server, mut c) = start();
    c.make_stale("k", "old");
    let miss = c.read("CACHE.GETLOCK k FRESH LEASE 10m");
    assert_eq!((shape(&miss).as_str(), miss.ms), ("miss +token", 10 * MINUTE));
    assert_eq!(c.see("CACHE.GETLOCK k FRESH"), "wait");
    assert_eq!(c.see("CACHE.GETLOCK k"), "stale old");

    let mut waiter = park(&server, "CACHE.GETLOCK k FRESH WAIT 60s");
    c.fill("k", "new", &miss.token());
    assert_eq!(waiter.hear(), "hit new");
}

#[test]
fn nothing_expired_is_served_unless_the_fill_asked() {
    let (_server, mut c) = start();
    let token = c.grant("fenced");
    c.int(("CACHE.SETJ fenced v 1ms JITTER 0 TOKEN", token));
    c.int("CACHE.SETJ plain v 1ms JITTER 0");
    c.int("CACHE.SETJ windowed v 1ms JITTER 0 STALE 1ms");
    outlast(2);
    for key in ["fenced", "plain", "windowed"] {
        assert_eq!(c.see(("CACHE.GETLOCK", key)), "miss +token", "{key}");
    }
}

#[test]
fn no_value_is_special() {
    let (_server, mut c) = start();
    let large = vec![0xff; 3 << 20];
    let values: [&[u8]; 8] = [b"", b"null", b"__NULL__", b"\0", b"a\0b\r\n\xff", b"12345", b"miss", &large];
    for (index, value) in values.into_iter().enumerate() {
        let (fenced, plain) = (format!("fenced{index}"), format!("plain{index}"));
        let token = c.grant(&fenced);
        c.int(("CACHE.SETJ", &fenced, value, "1h", "TOKEN", token));
        c.int(("CACHE.SETJ", &plain, value, "1h"));
        for key in [fenced, plain] {
            let read = c.read(("CACHE.GETLOCK", &key));
            assert!(read.state == State::Hit && read.value.as_deref() == Some(value), "{key}: {read:?}");
        }
    }
    c.int("CACHE.SETNULL absent");
    assert_eq!(c.see("CACHE.GET absent"), "null");
    assert_eq!(c.see("CACHE.GET unknown"), "miss");
}

#[test]
fn a_key_is_any_bytes() {
    let (_server, mut c) = start();
    let long = vec![b'k'; 100_000];
    let keys: [&[u8]; 8] = [b"", b"\0", b"a\0b", b"a\0c", b"\xff\xfe\r\n", b"FRESH", b"{}", &long];
    let tokens = keys.map(|key| c.read(("CACHE.GETLOCK", key, "LEASE", "10m")).token());
    for (key, token) in keys.into_iter().zip(tokens) {
        assert!(c.int(("CACHE.SETJ", key, key, "1h", "TOKEN", token)) > 0);
        assert_eq!(c.read(("CACHE.GET", key)).value.as_deref(), Some(key));
    }
    assert_eq!(c.int("DBSIZE"), 8);
}

#[test]
fn option_words_come_in_any_case_and_order() {
    let (_server, mut c) = start();
    let miss = c.read("cache.getlock k autorelease Limit db 5 bEtA 0.5 refresh wait 0 fresh lease 90s");
    assert_eq!(miss.ms, 90_000);
    assert_eq!(
        c.int(("cache.setj k v 60 token", miss.token(), "delta", "1s", "Stale", "forever", "jitter", 0)),
        MINUTE
    );
}

#[test]
fn durations_take_every_unit() {
    let (_server, mut c) = start();
    let day = 24 * HOUR;
    let ttls = [
        ("250ms", 250),
        ("30s", 30_000),
        ("30", 30_000),
        ("0.25s", 250),
        ("1.5m", 90_000),
        ("1m30s", 90_000),
        ("10S", 10_000),
        ("10 s", 10_000),
        ("2h", 2 * HOUR),
        ("7d", 7 * day),
        ("3650d", 3650 * day),
    ];
    for (ttl, ms) in ttls {
        assert_eq!(c.int(("CACHE.SETJ k v", ttl, "JITTER", 0)), ms, "{ttl}");
    }
}

#[test]
fn retry_hints_are_randomised() {
    let (_server, mut c) = start();
    c.grant("k");
    let hints: HashSet<_> =
        c.pipeline(["CACHE.GETLOCK k"; 200]).iter().map(|reply| reply.read().ms).collect();
    assert!(hints.len() > 3 && hints.iter().all(|ms| *ms >= 1), "{hints:?}");
}

#[test]
fn databases_are_separate() {
    let (server, mut c) = start();
    let mut other = server.connect();
    other.ok("SELECT 1");
    let (token, other_token) = (c.grant("k"), other.grant("k"));
    let mut waiter = park(&server, WAIT);

    assert!(!other.fill("k", "wrong", &token));
    assert!(other.fill("k", "one", &other_token));
    other.ok("FLUSHDB");
    assert!(c.fill("k", "zero", &token));
    assert_eq!(waiter.hear(), "hit zero");
}

#[test]
fn info_describes_an_entry_and_never_shows_its_token() {
    let (server, mut c) = start();
    assert_eq!(c.call("CACHE.INFO k"), Value::Nil);
    c.int("CACHE.SETJ k value 1h JITTER 0 STALE 1h DELTA 250ms");
    let token = c.grant("k");

    let map = server.connect3().call("CACHE.INFO k");
    assert!(matches!(map, Value::Map(_)), "{map:?}");
    for info in [map, c.call("CACHE.INFO k")] {
        assert!(!format!("{info:?}").contains(&token));
        let fields = info.fields();
        assert_eq!((fields["size"].int(), fields["delta_ms"].int()), (5, 250));
        assert_left(fields["fresh_ms"].int(), HOUR);
        assert_left(fields["gone_ms"].int(), 2 * HOUR);
        assert_left(fields["lease_ms"].int(), 10 * MINUTE);
    }

    c.grant("cold");
    let _waiters = park_many(&server, 3, "CACHE.GETLOCK cold WAIT 60s");
    assert_eq!(c.detail("cold", "waiters"), 3);
}

#[test]
fn a_brief_read_answers_only_a_hit_as_its_value_alone() {
    let (_server, mut c) = start();
    c.ok("SET plain v");
    c.int("CACHE.SETJ entry w 1h STALE 1h");
    c.int("CACHE.SETNULL negative");
    assert_eq!(c.text("CACHE.GETLOCK entry BRIEF"), "w");
    assert_eq!(c.see("CACHE.GETLOCK entry BRIEF REFRESH"), "hit w +token");
    let batch: Vec<rig::Value> = c.get("CACHE.MGETLOCK 3 plain negative missing BRIEF");
    assert_eq!(batch[0], rig::Value::BulkString(b"v".to_vec()));
    assert_eq!(shapes(&batch[1..]), ["null", "miss +token"]);
    assert_eq!(c.stat("reads_hit"), 3);
}
