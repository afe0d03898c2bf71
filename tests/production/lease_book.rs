//! Work that grows with the number of leases is spread over turns of the event loop.

use std::time::{Duration, Instant};

use rig::{Conn, Inbox, Server, eventually};

use crate::support::size;

/// Takes leases a thousand at a time, each thousand with the options given for its first key.
fn take_leases(conn: &mut Conn, count: i64, mut options: impl FnMut(i64) -> String) {
    for first in (0..count).step_by(1000) {
        let keys: Vec<_> = (first..first + 1000).collect();
        conn.quietly([("CACHE.MGETLOCK 1000", keys, options(first).split(' ').collect::<Vec<_>>())]);
    }
}

/// Waits until no lease is left. Returns whether the server answered while only some had ended.
fn answers_as_they_end(conn: &mut Conn, count: i64) -> bool {
    let (mut midway, mut longest) = (false, Duration::ZERO);
    eventually("the leases end", || {
        (0..200).any(|_| {
            let asked = Instant::now();
            let left = conn.stat("leases");
            longest = longest.max(asked.elapsed());
            midway |= left > 0 && left < count;
            left == 0
        })
    });
    println!("the slowest answer while {count} leases ended took {longest:.1?}");
    midway
}

#[test]
fn other_clients_are_served_while_a_closed_connections_leases_end() {
    let server = Server::start();
    let (mut conn, count) = (server.connect(), size(100_000, 1_000_000));
    eventually("an answer comes midway", || {
        take_leases(&mut server.connect(), count, |_| "LEASE 10m AUTORELEASE".to_owned());
        answers_as_they_end(&mut conn, count)
    });
}

#[test]
fn other_clients_are_served_while_a_closed_inboxs_leases_end() {
    let server = Server::builder().config("cacheshield.lease 10m").start();
    let mut conn = server.connect();
    eventually("an answer comes midway", || {
        let inbox = Inbox::open(&server);
        take_leases(&mut conn, 100_000, |first| inbox.ask("LEASE 10m", first));
        drop(inbox);
        answers_as_they_end(&mut conn, 100_000)
    });
}

#[test]
fn other_clients_are_served_while_leases_run_out_together() {
    let server = Server::start();
    let (mut conn, count) = (server.connect(), size(100_000, 1_000_000));
    let mut length = size(Duration::from_secs(1), Duration::from_secs(15));
    eventually("an answer comes midway", || {
        let end = Instant::now() + length;
        let lease =
            |_| format!("LEASE {}ms", end.saturating_duration_since(Instant::now()).as_millis().max(1));
        take_leases(&mut conn, count, lease);
        length *= 2;
        let all_taken = conn.stat("leases") == count;
        // Frozen across the end, the server finds them all due at once.
        server.freeze();
        std::thread::sleep(end.saturating_duration_since(Instant::now()) + Duration::from_millis(200));
        server.thaw();
        answers_as_they_end(&mut conn, count) && all_taken
    });
}
