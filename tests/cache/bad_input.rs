//! Bad input gets an error that names the cause, and changes nothing.

use rig::{Command, Conn};

use crate::support::*;

/// Each row is a command, a bar, and a word that its error must contain. `$` is the live token of `k`.
const MISTAKES: &str = "
    CACHE.GETLOCK                               | number of arguments
    CACHE.XFETCH                                | number of arguments
    CACHE.GET                                   | number of arguments
    CACHE.MGETLOCK 1                            | number of arguments
    CACHE.SETJ k v                              | number of arguments
    CACHE.SETNULL                               | number of arguments
    CACHE.RELEASE k                             | number of arguments
    CACHE.EXTEND k $                            | number of arguments
    CACHE.EXTEND k $ 1s 1s                      | number of arguments
    CACHE.INVALIDATE                            | number of arguments
    CACHE.INFO                                  | number of arguments
    CACHE.INFO k k                              | number of arguments

    CACHE.GETLOCK cold BOGUS                    | BOGUS
    CACHE.XFETCH cold LEASE 1s BOGUS            | BOGUS
    CACHE.GETLOCK cold STALE 1s                 | STALE
    CACHE.GET k REFRESH                         | REFRESH
    CACHE.MGETLOCK 1 cold WAIT 1s               | WAIT in a batch needs INBOX
    CACHE.MGETLOCK 1 cold surplus               | surplus
    CACHE.SETJ k v 60 TOKEN $ NX                | NX
    CACHE.SETNULL k 60 STALE 1s                 | STALE
    CACHE.RELEASE k $ NOW                       | NOW
    CACHE.INVALIDATE k JITTER 1s                | JITTER

    CACHE.GETLOCK cold FRESH fresh              | FRESH
    CACHE.GETLOCK cold LEASE 1s LEASE 1s        | LEASE
    CACHE.GETLOCK cold LIMIT a 1 LIMIT b 1      | LIMIT
    CACHE.GET k FRESH FRESH                     | FRESH
    CACHE.SETJ k v 60 TOKEN $ TOKEN $           | TOKEN
    CACHE.SETNULL k JITTER 0 JITTER 0           | JITTER
    CACHE.RELEASE k $ BACKOFF 1s BACKOFF 1s     | BACKOFF
    CACHE.INVALIDATE k HOLD 1s HOLD 1s          | HOLD

    CACHE.GETLOCK cold LEASE                    | LEASE
    CACHE.GETLOCK cold BETA                     | BETA
    CACHE.GETLOCK cold LIMIT db                 | LIMIT
    CACHE.SETJ k v 60 TOKEN                     | TOKEN
    CACHE.SETNULL k JITTER                      | JITTER
    CACHE.RELEASE k $ BACKOFF                   | BACKOFF
    CACHE.INVALIDATE k STALE                    | STALE

    CACHE.GETLOCK cold WAIT 50                  | 50ms
    CACHE.GETLOCK cold LEASE 50                 | 50ms
    CACHE.SETJ k v 60 DELTA 50                  | 50ms
    CACHE.RELEASE k $ BACKOFF 50                | 50ms
    CACHE.EXTEND k $ 50                         | 50ms
    CACHE.INVALIDATE k HOLD 50                  | 50ms

    CACHE.GETLOCK cold WAIT 60001ms             | WAIT
    CACHE.GETLOCK cold LEASE 600001ms           | LEASE
    CACHE.GETLOCK cold LEASE 0                  | LEASE
    CACHE.GETLOCK cold LEASE FOREVER            | LEASE
    CACHE.RELEASE k $ BACKOFF 11m               | BACKOFF
    CACHE.EXTEND k $ 11m                        | 10m
    CACHE.EXTEND k $ 0                          | 1ms
    CACHE.SETJ k v 0                            | ttl
    CACHE.SETJ k v 0.1ms                        | ttl
    CACHE.SETJ k v 3700d                        | ttl
    CACHE.SETJ k v 60 STALE 3700d               | STALE
    CACHE.SETJ k v 60 JITTER 3700d              | JITTER
    CACHE.SETJ k v 60 JITTER -1%                | JITTER
    CACHE.SETJ k v 60 JITTER nan%               | JITTER
    CACHE.SETJ k v 60 JITTER %                  | JITTER
    CACHE.SETJ k v 60 JITTER 99999999999999999% | JITTER
    CACHE.SETNULL k 0                           | ttl
    CACHE.SETNULL k FOREVER                     | FOREVER
    CACHE.INVALIDATE k HOLD 3700d               | HOLD
    CACHE.INVALIDATE k HOLD FOREVER             | HOLD

    CACHE.XFETCH cold BETA nan                  | BETA
    CACHE.XFETCH cold BETA inf                  | BETA
    CACHE.XFETCH cold BETA 1e999                | BETA
    CACHE.XFETCH cold BETA -1                   | BETA
    CACHE.XFETCH cold BETA eager                | BETA
    CACHE.GETLOCK cold LIMIT db -1              | LIMIT
    CACHE.GETLOCK cold LIMIT db 1.5             | LIMIT
    CACHE.GETLOCK cold LIMIT db 99999999999999999999 | LIMIT
    CACHE.MGETLOCK 0 cold                       | numkeys
    CACHE.MGETLOCK -1 cold                      | numkeys
    CACHE.MGETLOCK 2 cold                       | numkeys
    CACHE.MGETLOCK one cold                     | numkeys
    CACHE.MGETLOCK 99999999999999999999 cold    | numkeys

    CACHE.GETLOCK cold QUEUE                    | QUEUE needs LIMIT
    CACHE.GETLOCK cold ONELOAD query            | ONELOAD needs LIMIT
    CACHE.GETLOCK cold LIMIT db 1 QUEUE QUEUE   | QUEUE
    CACHE.GETLOCK cold LIMIT db 1 ONELOAD       | ONELOAD
    CACHE.GETLOCK cold DEADLINE 0               | DEADLINE
    CACHE.GETLOCK cold DEADLINE 50              | 50ms
    CACHE.GETLOCK cold DEADLINE 3700d           | DEADLINE
    CACHE.GET k DEADLINE 1s                     | DEADLINE
    CACHE.RELEASE k $ PASS 0                    | PASS
    CACHE.RELEASE k $ PASS 11m                  | PASS
    CACHE.RELEASE k $ PASS 1s BACKOFF 1s        | PASS

    CACHE.INBOX                                 | number of arguments
    CACHE.INBOX sixteen-bytes-id surplus        | unknown option
    CACHE.INBOX fifteen-byte-id                 | 16
    CACHE.GETLOCK cold INBOX fifteen-byte-id 1  | 16
    CACHE.GETLOCK cold INBOX sixteen-bytes-id   | ticket
    CACHE.GETLOCK k INBOX sixteen-bytes-id -1   | ticket
    CACHE.GETLOCK k INBOX sixteen-bytes-id 1.5  | ticket
    CACHE.GETLOCK k INBOX sixteen-bytes-id one  | ticket
    CACHE.GETLOCK k INBOX sixteen-bytes-id 9007199254740993 | ticket
    CACHE.WITHDRAW sixteen-bytes-id             | number of arguments
    CACHE.WITHDRAW fifteen-byte-id 1            | 16
    CACHE.WITHDRAW sixteen-bytes-id -1          | ticket
    CACHE.WITHDRAW sixteen-bytes-id 1 0         | count
    CACHE.WITHDRAW sixteen-bytes-id 1 100001    | count
    CACHE.WITHDRAW sixteen-bytes-id 1 1 surplus | surplus
";

/// Each row ends where a duration goes, and gives the word that names that place.
const DURATIONS: [(&str, &str); 11] = [
    ("CACHE.GETLOCK cold DEADLINE", "DEADLINE"),
    ("CACHE.RELEASE k $ PASS", "PASS"),
    ("CACHE.GETLOCK cold LEASE", "LEASE"),
    ("CACHE.GETLOCK cold WAIT", "WAIT"),
    ("CACHE.SETJ k v", "ttl"),
    ("CACHE.SETJ k v 60 JITTER", "JITTER"),
    ("CACHE.SETJ k v 60 STALE", "STALE"),
    ("CACHE.SETJ k v 60 DELTA", "DELTA"),
    ("CACHE.RELEASE k $ BACKOFF", "BACKOFF"),
    ("CACHE.INVALIDATE k STALE", "STALE"),
    ("CACHE.INVALIDATE k HOLD", "HOLD"),
];

/// Runs `check` on a server where `k` has a value and a lease, which must both come through unharmed.
fn leaves_all_as_it_was(check: impl FnOnce(&mut Conn, &str)) {
    let (_server, mut c) = start();
    c.pipeline(["CACHE.SETJ k v 1h STALE 1h", "LPUSH list a", "HSET hash a b", "XADD stream * a b"]);
    let token = c.grant("k");
    let before = fingerprint(&mut c);
    check(&mut c, &token);
    assert_eq!(fingerprint(&mut c), before);
    assert_left(c.detail("k", "lease_ms"), 10 * MINUTE);
    assert!(c.fill("k", "new", &token));
}

/// The error, unless it is a short `ERR` that contains `cause`.
fn unclear(c: &mut Conn, command: impl Command, cause: &str) -> Option<String> {
    let error = c.error(command);
    let clear = error.starts_with("ERR ")
        && error.len() < 500
        && error.to_lowercase().contains(&cause.to_lowercase());
    (!clear).then(|| format!("no {cause:?} in {:?}", error.chars().take(500).collect::<String>()))
}

#[test]
fn each_mistake_is_named() {
    leaves_all_as_it_was(|c, token| {
        let rows = MISTAKES.lines().filter_map(|row| row.split_once('|'));
        let faults: Vec<_> = rows
            .filter_map(|(command, cause)| unclear(c, command.replace('$', token), cause.trim()))
            .collect();
        assert!(faults.is_empty(), "{faults:#?}");
    });
}

#[test]
fn a_malformed_duration_is_refused_wherever_it_stands() {
    let endless = [[b'9'; 100_000].as_slice(), b"s"].concat();
    let malformed: [&[u8]; 16] = [
        b"",
        b"s",
        b".s",
        b"-1s",
        b"1m30",
        b"1ss",
        b"1w",
        b"1.2.3s",
        b"nan",
        b"nans",
        b"infs",
        b"1e400s",
        b"18446744073709551617ms",
        b"1s\0",
        b"\xff\r\n+OK",
        &endless,
    ];
    leaves_all_as_it_was(|c, token| {
        for (command, place) in DURATIONS {
            for duration in malformed {
                assert_eq!(unclear(c, (command.replace('$', token), duration), place), None);
            }
        }
    });
}

#[test]
fn odd_bytes_in_an_option_stay_inside_the_error() {
    let words: [&[u8]; 6] = [b"", b"FRESH\0", b"\0", b"a\r\n+OK", b"%s%n\xff", &[b'x'; 1 << 20]];
    leaves_all_as_it_was(|c, _| {
        for word in words {
            assert_eq!(unclear(c, ("CACHE.GETLOCK cold", word), "option"), None);
            assert_eq!(c.text("ECHO in-step"), "in-step");
        }
        assert_eq!(unclear(c, ("CACHE.GETLOCK cold LIMIT", "n".repeat(129), 1), "128"), None);
        for id in [String::new(), "i".repeat(65)] {
            assert_eq!(unclear(c, ("CACHE.GETLOCK cold LIMIT db 1 ONELOAD", &id), "64"), None);
            assert_eq!(unclear(c, ("CACHE.GETLOCK cold INBOX", &id, 1), "64"), None);
            assert_eq!(unclear(c, ("CACHE.INBOX", &id), "64"), None);
        }
    });
}

#[test]
fn a_foreign_type_gets_wrongtype_from_every_command() {
    let commands = [
        "CACHE.GETLOCK @",
        "CACHE.XFETCH @ WAIT 1s",
        "CACHE.MGETLOCK 2 cold @",
        "CACHE.GET @",
        "CACHE.SETJ @ v 60",
        "CACHE.SETJ @ v 60 STALE 1s",
        "CACHE.SETJ @ v 60 TOKEN $",
        "CACHE.SETJ @ v 60 TOKEN made-up",
        "CACHE.SETNULL @",
        "CACHE.RELEASE @ $",
        "CACHE.EXTEND @ $ 1s",
        "CACHE.INVALIDATE @",
        "CACHE.INVALIDATE @ HOLD 1s",
        "CACHE.INFO @",
    ];
    leaves_all_as_it_was(|c, token| {
        for command in commands {
            for key in ["list", "hash", "stream"] {
                let error = c.error(command.replace('@', key).replace('$', token));
                assert!(error.starts_with("WRONGTYPE"), "{command}: {error}");
            }
        }
    });
}

#[test]
fn the_replication_command_checks_its_input_too() {
    leaves_all_as_it_was(|c, _| {
        assert_eq!(unclear(c, "CACHE.APPLY k", "number of arguments"), None);
        assert_eq!(unclear(c, "CACHE.APPLY k 999 header value", "version"), None);
        for header in [&[][..], &[0xff], &[0xff; 1000]] {
            assert!(c.error(("CACHE.APPLY k 1", header, "value")).starts_with("ERR "));
            assert!(c.error(("CACHE.APPLY k 1", header)).starts_with("ERR "));
        }
        for command in ["CACHE.APPLY k 1 header value surplus", "CACHE.APPLY k 999 header"] {
            assert!(c.error(command).starts_with("ERR "));
        }
    });
}

#[test]
fn the_bounds_themselves_are_accepted() {
    let (_server, mut c) = start();
    let miss = c.read("CACHE.GETLOCK k WAIT 60s LEASE 10m BETA 1.7e308");
    assert_eq!(c.int(("CACHE.RELEASE k", miss.token(), "BACKOFF", "10m")), 1);
    assert!(c.int("CACHE.SETJ k v 3650d JITTER 3650d STALE 3650d DELTA 3650d") >= 3650 * 24 * HOUR);
    assert_eq!(c.int("CACHE.INVALIDATE k STALE 3650d HOLD 3650d"), 1);
    assert_eq!(c.int("CACHE.SETJ zero v 1ms JITTER 0% STALE 0 DELTA 0"), 1);
    assert_eq!(c.int("CACHE.INVALIDATE k STALE 0 HOLD 0"), 1);
}
