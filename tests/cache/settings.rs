//! The `cacheshield.*` settings that give the commands their defaults.

use rig::{Reply, Server};

use crate::support::*;

#[test]
fn settings_apply_from_the_file_and_at_once_from_config_set() {
    let (_server, mut c) = start_with("cacheshield.lease 3s\ncacheshield.jitter 0\ncacheshield.null-ttl 2m");
    assert_eq!(c.read("CACHE.GETLOCK a").ms, 3000);
    assert_eq!([c.int("CACHE.SETJ a v 1h"), c.int("CACHE.SETNULL a")], [HOUR, 2 * MINUTE]);

    c.ok("CONFIG SET cacheshield.lease 1.5m cacheshield.jitter 1h cacheshield.null-ttl 5m");
    assert_eq!(c.read("CACHE.GETLOCK b").ms, 90_000);
    let longest = c.pipeline(["CACHE.SETNULL b"; 100]).iter().map(Reply::int).max().expect("100 replies");
    assert!((HOUR / 2..=HOUR + 5 * MINUTE).contains(&longest), "{longest}");
    assert_eq!(c.int("CACHE.SETJ b v 1h JITTER 0"), HOUR, "an option wins over a setting");
}

#[test]
fn settings_survive_config_rewrite() {
    let (mut server, mut c) = start();
    c.ok("CONFIG SET cacheshield.lease 1500ms cacheshield.jitter 2.5% cacheshield.max-negative-entries 7");
    let before = c.call("CONFIG GET cacheshield.*").fields();
    c.ok("CONFIG REWRITE");
    server.restart();
    let mut c = server.connect();
    assert_eq!(c.call("CONFIG GET cacheshield.*").fields(), before);
    assert_eq!(c.read("CACHE.GETLOCK k").ms, 1500);
}

#[test]
fn a_bad_setting_is_refused_and_changes_nothing() {
    let (_server, mut c) = start();
    let before = c.call("CONFIG GET cacheshield.*").fields();
    for (name, value) in [
        ("lease", "10"),
        ("lease", "0"),
        ("lease", "11m"),
        ("lease", ""),
        ("jitter", "-5%"),
        ("jitter", "lots"),
        ("null-ttl", "0"),
        ("null-ttl", "FOREVER"),
        ("delta", "nan"),
        ("max-negative-entries", "-1"),
    ] {
        let error = c.error(("CONFIG SET", format!("cacheshield.{name}"), value));
        assert!(error.contains(name), "{error}");
    }
    c.error("CONFIG SET cacheshield.lease 5s cacheshield.delta soon");
    assert_eq!(c.call("CONFIG GET cacheshield.*").fields(), before);
    assert_eq!(c.read("CACHE.GETLOCK k").ms, 10_000);
}

#[test]
fn a_bad_setting_or_argument_stops_the_start_and_is_named() {
    for (recipe, cause) in [
        (Server::builder().config("cacheshield.lease 10"), "lease"),
        (Server::builder().module_args("bf-alias yes"), "bf-alias"),
        (Server::builder().module_args("bf-aliases maybe"), "bf-aliases"),
    ] {
        let log = recipe.try_start().expect_err("the server must not start");
        assert!(log.contains(cause) && !log.contains("BUG REPORT"), "{log}");
    }
}
