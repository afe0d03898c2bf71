//! Durations in every form, and errors that name their cause.

use cacheshield_core::error::Result;
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::cache as parse;
use cacheshield_core::protocol::values::Duration;

use crate::host::words;

#[test]
fn durations_are_read_in_whole_milliseconds() {
    let cases = [
        ("250ms", 250),
        ("30s", 30_000),
        ("1.5m", 90_000),
        ("2h", 7_200_000),
        ("7d", 604_800_000),
        ("60", 60_000),
        ("0.29", 290),
        ("1.9ms", 1),
        ("3650d", 315_360_000_000),
        ("forever", -1),
        ("10S", 10_000),
        ("10 s", 10_000),
        (" 10s ", 10_000),
        ("250MS", 250),
        ("250Ms", 250),
        ("1m30s", 90_000),
        ("1h0m0.5s", 3_600_500),
        ("1 D 2H 3 m", 93_780_000),
    ];
    for (text, ms) in cases {
        assert_eq!(Duration::TTL.parse("ttl", text.as_bytes()).unwrap().to_reply(), ms, "{text}");
    }
    assert_eq!(Duration::WAIT.parse("WAIT", b"0").unwrap().to_reply(), 0);
}

#[test]
fn malformed_durations_are_refused() {
    let huge = "9".repeat(100);
    for text in [
        "", "s", "-1", "-1s", "nan", "inf", "1e3", " ", "1h30", "1 000ms", "1h 5 5s", "1m-5s", "1.2.3s",
        "1m s", "1,5s", "1E3S", "INF", "1w", "5\0", "٣s", &huge,
    ] {
        let error = Duration::ANY.parse("DELTA", text.as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with("ERR DELTA must be a duration"), "{text:?}: {error}");
    }
}

#[test]
fn a_capital_m_is_ambiguous() {
    for text in ["1M", "1 M", "1H30M", "1M30S"] {
        let error = Duration::TTL.parse("ttl", text.as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with("ERR ttl is ambiguous") && error.contains(text), "{error}");
    }
}

#[test]
fn errors_name_their_cause() {
    type Parser = fn(Args<&str>) -> Result<()>;
    let read: Parser = |args| parse::read(args, 0.0).map(drop);
    let batch: Parser = |mut args| {
        parse::batch_keys(&mut args).and_then(|keys| parse::batch_read(args, keys.len())).map(drop)
    };
    let (setj, setnull): (Parser, Parser) =
        (|args| parse::set_value(args).map(drop), |args| parse::set_null(args).map(drop));
    let long_name = format!("LIMIT {} 1", "n".repeat(129));
    let cases = [
        (read, "WAIT 50", "WAIT needs a unit: write 50ms or 50s"),
        (read, "wait 61s", "WAIT must be at most 1m"),
        (read, "LEASE 0", "LEASE must be at least 1ms"),
        (read, "LEASE 99999999999999999999999999d", "LEASE must be at most 10m"),
        (read, "LEASE", "option LEASE needs a value"),
        (read, "fresh FRESH", "option FRESH is given twice"),
        (read, "FRESH \0\u{7f}", r"unknown option '\x00\x7f'"),
        (read, "BETA nan", "BETA must be a finite number from 0, not 'nan'"),
        (read, "BETA 1e999", "BETA must be a finite number from 0"),
        (read, "LIMIT db", "LIMIT n is missing"),
        (read, "LIMIT db 0", "LIMIT n must be a whole number from 1"),
        (read, &long_name, "LIMIT name must be at most 128 bytes"),
        (batch, "10001 k", "numkeys must be a whole number from 1 to 10000"),
        (batch, "+1 k", "numkeys must be a whole number"),
        (batch, "01 k", "numkeys must be a whole number"),
        (batch, "3 a b", "numkeys is 3, but fewer keys follow"),
        (batch, "1 a WAIT 1s", "WAIT in a batch needs INBOX"),
        (read, "QUEUE", "QUEUE needs LIMIT"),
        (read, "ONELOAD query", "ONELOAD needs LIMIT"),
        (read, "DEADLINE 0", "DEADLINE must be at least 1ms"),
        (read, "INBOX short 1", "the inbox's id must be 16 to 64 bytes"),
        (read, "INBOX 0123456789abcdef -1", "ticket must be a whole number from 0 to 2^53"),
        (setj, "0", "ttl must be at least 1ms"),
        (setj, "3654d", "ttl must be at most 3653d"),
        (setj, "1 JITTER -1%", "JITTER must be a finite percentage from 0"),
        (setj, "1d JITTER 1000000%", "JITTER must be at most 3653d"),
        (setj, "1 DELTA 5", "DELTA needs a unit"),
        (setnull, "FOREVER", "ttl must be a duration"),
        (setnull, "STALE 5", "unknown option 'STALE'"),
    ];
    for (parser, text, expected) in cases {
        let error = parser(Args::new(&words(text))).unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}
