//! The line under a limit: its order in short stories, and its waits in simulated traffic.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::f64::consts::TAU;

use cacheshield_core::reply::State::{Busy, Hit, Miss, Stale};
use cacheshield_core::time::Span;
use rand::prelude::*;

use crate::host::{Host, inbox};

const QUEUE: &str = "LIMIT db 1 QUEUE WAIT 60s";

impl Host {
    fn queue(&mut self, client: u64, key: &str, options: &str) {
        assert_eq!(self.try_read(client, key, &format!("{QUEUE} {options}")), None);
    }

    /// Runs the timer, and returns the one grant that it makes.
    fn admitted(&mut self) -> (u64, String) {
        self.tick();
        let granted = |(client, seen): (u64, Result<crate::host::Seen, _>)| Some((client, seen.ok()?.token?));
        let [grant] = self.answers.drain(..).filter_map(granted).collect::<Vec<_>>().try_into().unwrap();
        grant
    }

    fn finish(&mut self, key: &str, token: &str) {
        assert!(self.setj(key, "v", &format!("1h TOKEN {token}")) > 0);
    }
}

#[test]
fn keys_go_in_order_after_a_takeover_and_nobody_jumps_the_line() {
    let mut host = Host::new(1);
    let token = host.token(1, "a", QUEUE);
    for (client, key) in [(2, "b"), (3, "c"), (4, "b"), (5, "a")] {
        host.queue(client, key, "");
    }
    host.release("a", &token, "");
    let (client, token) = host.admitted();
    assert_eq!(client, 5);
    host.finish("a", &token);
    assert_eq!(host.read(6, "d", "LIMIT db 1").state, Busy);
    host.cache.stopped_waiting(2, host.now);
    let (client, token) = host.admitted();
    assert_eq!(client, 4, "a key keeps its position when its first caller leaves");
    host.finish("b", &token);
    assert_eq!(host.admitted().0, 3);
}

#[test]
fn a_place_goes_to_the_first_with_time_or_else_to_the_one_with_most() {
    let mut host = Host::new(1);
    for key in ["x", "y", "z"] {
        let token = host.token(1, key, QUEUE);
        host.pass(100);
        host.finish(key, &token);
    }
    let token = host.token(1, "a", QUEUE);
    assert_eq!(host.read(2, "b", &format!("{QUEUE} DEADLINE 199ms")).state, Busy);
    for (client, key, ms) in [(2, "b", 420), (3, "c", 450), (4, "d", 2000)] {
        host.queue(client, key, &format!("DEADLINE {ms}ms"));
    }
    host.pass(380);
    host.finish("a", &token);
    let (client, token) = host.admitted();
    assert_eq!(client, 4);
    host.finish("d", &token);
    assert_eq!(host.admitted().0, 3);
    host.pass(40);
    assert_eq!(host.answered(), [(2, Busy)]);
}

#[test]
fn a_lease_is_not_passed_down_a_chain_of_waiters_with_no_time() {
    let mut host = Host::new(1);
    let token = host.token(1, "k", "");
    for client in 2..12 {
        host.pass(100);
        assert_eq!(host.try_read(client, "k", "WAIT 60s DEADLINE 1s"), None);
    }
    host.release("k", &token, "");
    assert_eq!(host.admitted().0, 11);
}

#[test]
fn a_hot_stale_key_is_refreshed_in_its_turn_and_a_cold_one_keeps_no_place() {
    let mut host = Host::new(1);
    for key in ["hot", "cold"] {
        host.setj(key, "old", "1ms STALE 1h");
    }
    host.pass(1);
    let token = host.token(1, "a", QUEUE);
    host.queue(2, "b", "");
    let read = |host: &mut Host, key| {
        let seen = host.read(9, key, QUEUE);
        (seen.state, seen.token)
    };
    assert_eq!([read(&mut host, "cold"), read(&mut host, "hot")], [(Stale, None), (Stale, None)]);
    host.queue(3, "c", "");
    host.finish("a", &token);
    let (_, token) = host.admitted();
    host.pass(10);
    assert_eq!(read(&mut host, "hot"), (Stale, None));
    host.finish("b", &token);
    host.pass(10);
    let (_, token) = read(&mut host, "hot");
    host.finish("hot", &token.unwrap());
    assert_eq!(host.admitted().0, 3);
}

#[test]
fn a_batch_queues_as_one_and_its_leases_arrive_together() {
    let mut host = Host::new(1);
    host.listen(50).unwrap();
    let token = host.token(1, "first", QUEUE);
    for number in 1000..3000 {
        host.queue(1, &number.to_string(), &format!("ONELOAD query INBOX {} {number}", inbox(50)));
    }
    host.queue(2, "last", "");
    let reads = host.inbox_reads;
    host.finish("first", &token);
    host.tick();
    let grants = std::mem::take(&mut host.answers);
    assert_eq!((grants.len(), host.inbox_reads - reads), (2000, 1));
    for (number, seen) in grants {
        host.tick();
        assert_eq!(host.answered(), []);
        host.finish(&number.to_string(), &seen.unwrap().token.unwrap());
    }
    assert_eq!(host.admitted().0, 2);
}

#[test]
fn a_plain_set_reaches_a_caller_in_the_line() {
    let mut host = Host::new(1);
    host.token(1, "a", QUEUE);
    host.queue(2, "b", "");
    host.set("b", "v", host.now + Span::from_secs(5));
    host.pass(100);
    assert_eq!(host.answered(), [(2, Hit)]);
}

/// One caller of a key of its own. Times are milliseconds from the start.
struct Call {
    arrives: u64,
    load: u64,
    granted: Option<u64>,
    refused: Option<u64>,
}

const PLACES: usize = 8;

/// Poisson arrivals at `share` of the origin's capacity. `sigma` spreads log-normal loads around a mean of 50 ms.
fn simulate(seed: u64, share: f64, sigma: f64, deadline: u64) -> Vec<Call> {
    let (mut rng, mut time, mut host) = (StdRng::seed_from_u64(seed), 0.0, Host::new(seed));
    let draw = |_| {
        time -= (1.0 - rng.random::<f64>()).ln() * 50.0 / PLACES as f64 / share;
        let normal = (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt() * (TAU * rng.random::<f64>()).cos();
        let load = (50.0 * (sigma * normal - sigma * sigma / 2.0).exp()).ceil() as u64;
        Call { arrives: time as u64, load, granted: None, refused: None }
    };
    let mut calls: Vec<_> = (0..12_000).map(draw).collect();
    let options = format!("LIMIT db {PLACES} QUEUE WAIT 60s DEADLINE {deadline}ms");
    let (mut next, mut fills) = (0, BTreeMap::<(u64, u64), String>::new());
    for now in 0..calls[calls.len() - 1].arrives + 2 * deadline {
        while let Some(fill) = fills.first_entry().filter(|fill| fill.key().0 <= now) {
            let ((_, client), token) = fill.remove_entry();
            host.finish(&client.to_string(), &token);
        }
        while calls.get(next).is_some_and(|call| call.arrives == now) {
            let reply = host.try_read(next as u64, &next.to_string(), &options);
            host.answers.extend(reply.map(|reply| (next as u64, reply)));
            next += 1;
        }
        host.tick();
        for (client, seen) in std::mem::take(&mut host.answers) {
            let (call, seen) = (&mut calls[client as usize], seen.unwrap());
            assert!(matches!(seen.state, Miss | Busy), "{seen:?}");
            *(if seen.state == Miss { &mut call.granted } else { &mut call.refused }) = Some(now);
            fills.extend(seen.token.map(|token| ((now + call.load, client), token)));
        }
        host.now = host.now + Span::MILLISECOND;
    }
    calls
}

#[test]
fn below_capacity_every_wait_is_that_of_an_ideal_queue() {
    for (seed, sigma) in [(1, 0.0), (2, 0.5)] {
        let mut places = BinaryHeap::from([Reverse(0); PLACES]);
        for call in simulate(seed, 0.88, sigma, 30_000) {
            let start = call.arrives.max(places.pop().unwrap().0);
            places.push(Reverse(start + call.load));
            assert_eq!(call.granted, Some(start));
        }
    }
}

#[test]
fn under_overload_the_origin_works_for_callers_who_are_still_there_and_the_rest_hear_at_once() {
    for (seed, sigma, deadline) in
        [(1, 0.5, 1000), (2, 0.5, 300), (3, 0.8, 500), (4, 0.25, 150), (5, 1.0, 1000)]
    {
        let calls = simulate(seed, 3.0, sigma, deadline);
        let served = || calls.iter().filter_map(|call| Some((call, call.granted? + call.load)));
        let in_time =
            served().filter(|(call, end)| *end <= call.arrives + deadline).map(|(call, _)| call.load);
        let capacity = PLACES as u64 * served().map(|(call, _)| call.granted.unwrap()).max().unwrap();
        let useful = in_time.sum::<u64>() as f64 / capacity as f64;
        let refused = || calls.iter().filter(|call| call.refused.is_some());
        let at_once = refused().filter(|call| call.refused == Some(call.arrives)).count() as f64
            / refused().count() as f64;
        println!("sigma {sigma}, deadline {deadline} ms: {useful:.3} useful, {at_once:.3} refused at once");
        assert!(useful >= 0.9 && at_once >= 0.9);
    }
}

#[test]
fn a_line_moves_on_a_server_too_busy_to_keep_up_with_its_rechecks() {
    let mut host = Host::new(1);
    let token = host.token(1, "first", &format!("{QUEUE} LEASE 10m"));
    for client in 2..500 {
        host.queue(client, &client.to_string(), "");
    }
    for _ in 0..1000 {
        host.now = host.now + Span::MILLISECOND;
        host.step();
    }
    host.finish("first", &token);
    host.step();
    assert_eq!(host.answered(), [(2, Miss)]);
}

#[test]
fn a_key_whose_loads_keep_ending_unfilled_gets_one_takeover_a_turn() {
    let mut host = Host::new(1);
    let mut token = host.token(1, "hung", QUEUE);
    host.queue(2, "healthy", "");
    let mut order = Vec::new();
    for client in 3..5 {
        host.queue(client, "hung", "");
        host.release("hung", &token, "");
        let (admitted, granted) = host.admitted();
        order.push(admitted);
        token = granted;
    }
    assert_eq!(order, [3, 2]);
}

#[test]
fn a_line_moves_before_the_markers_of_abandoned_loads_are_dropped() {
    let mut host = Host::new(1);
    let token = host.token(1, "first", QUEUE);
    host.queue(2, "second", "");
    for key in 0..500 {
        host.token(3, &key.to_string(), "AUTORELEASE");
    }
    host.cache.disconnected(3, host.now);
    host.finish("first", &token);
    host.step();
    assert_eq!(host.answered(), [(2, Miss)]);
}

#[test]
fn limits_take_turns_while_the_timer_is_behind() {
    let mut host = Host::new(1);
    for (limit, first) in [("a", 100), ("z", 200)] {
        let token = host.token(1, limit, &format!("LIMIT {limit} 1 QUEUE"));
        for client in first..first + 3 {
            let read = format!("LIMIT {limit} 1 QUEUE WAIT 60s");
            assert_eq!(host.try_read(client, &client.to_string(), &read), None);
        }
        host.finish(limit, &token);
    }
    let mut order = Vec::new();
    for _ in 0..4 {
        host.now = host.now + Span::MILLISECOND;
        host.step();
        let (client, seen) = host.answers.pop().unwrap();
        host.finish(&client.to_string(), &seen.unwrap().token.unwrap());
        order.push(client);
    }
    assert_eq!(order, [100, 200, 101, 201]);
}
