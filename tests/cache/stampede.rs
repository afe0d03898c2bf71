//! A thousand clients want one key, each sends one command, and the origin sees one query.

use std::collections::BTreeMap;
use std::sync::Barrier;
use std::thread;

use rig::{Server, eventually};

use crate::support::*;

const HERD: usize = 1000;

/// Sends `read` from every client at once, and counts their replies by shape. Whoever gets a token
/// loads until the whole herd has asked, and then fills.
fn stampede(server: &Server, read: &str) -> Vec<(String, usize)> {
    let name = read.split(' ').next().expect("a command").to_lowercase();
    let asked = |observer: &mut rig::Conn| {
        let stats = observer.info("everything");
        let calls = stats.iter().find(|(field, _)| field.eq_ignore_ascii_case(&format!("cmdstat_{name}")));
        let answered = calls.and_then(|(_, line)| line.split(['=', ',']).nth(1)?.parse().ok()).unwrap_or(0);
        // Some servers count a blocked command when it blocks, and others when it is answered.
        answered == HERD || answered + stats.field::<usize>("blocked_clients") == HERD
    };
    let starting_line = Barrier::new(HERD);
    let client = || {
        let mut conn = server.connect();
        starting_line.wait();
        let reply = conn.read(read);
        if let Some(token) = &reply.token {
            eventually("the whole herd has asked", || asked(&mut conn));
            conn.fill("k", "new", token);
        }
        shape(&reply)
    };
    let mut counts = BTreeMap::new();
    thread::scope(|scope| {
        for herd_member in (0..HERD).map(|_| scope.spawn(client)).collect::<Vec<_>>() {
            *counts.entry(herd_member.join().expect("no client panics")).or_default() += 1;
        }
    });
    assert_eq!(server.connect().see("CACHE.GET k"), "hit new");
    counts.into_iter().collect()
}

fn one_loader(loader: &str, others: &str) -> Vec<(String, usize)> {
    BTreeMap::from([(loader.to_owned(), 1), (others.to_owned(), HERD - 1)]).into_iter().collect()
}

#[test]
fn on_a_cold_key() {
    let (server, _) = start();
    assert_eq!(stampede(&server, WAIT), one_loader("miss +token", "hit new"));
}

#[test]
fn at_expiry() {
    let (server, mut c) = start();
    c.ok("DEBUG SET-ACTIVE-EXPIRE 0");
    let token = c.grant("k");
    c.int(("CACHE.SETJ k old 1ms JITTER 0 TOKEN", token));
    outlast(1);
    assert_eq!(stampede(&server, "CACHE.XFETCH k WAIT 60s LEASE 10m"), one_loader("miss +token", "hit new"));
}

#[test]
fn in_the_stale_window() {
    let (server, mut c) = start();
    c.make_stale("k", "old");
    assert_eq!(stampede(&server, WAIT), one_loader("stale old +token", "stale old"));
}

#[test]
fn through_early_refresh() {
    let (server, mut c) = start_with("cacheshield.delta 10m");
    c.ok("SETEX k 600 old");
    assert_eq!(
        stampede(&server, "CACHE.XFETCH k WAIT 60s LEASE 10m"),
        one_loader("hit old +token", "hit old")
    );
}
