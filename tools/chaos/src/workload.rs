//! Readers, loaders and writers of the cached rows. Each function is one step of a client's loop.

use std::time::Duration;

use rand::Rng;
use rand::seq::IndexedRandom;
use rig::{Read, Reply, State};

use crate::Sabotage;
use crate::history::{Broken, Fill, FreshRead, Invalidation, Key, Load, Span};
use crate::router::{Answer, Failure, Router};
use crate::world::{Client, KEYS, Origin};

pub const READERS: u32 = 10;
pub const WRITERS: u32 = 2;
pub const LONERS: u32 = 4;
pub const LIMIT: usize = 2;

/// No value is fresh for longer.
pub const LONGEST_FRESHNESS: Duration = Duration::from_secs(5);
const LEASE_MS: u64 = 400;
/// Far beyond any lease and any stall, so that a wait which runs out shows a stranded waiter.
const WAIT: Duration = Duration::from_secs(12);
/// The keys from here up never change, so nothing but a fault excuses a second load of them.
const WRITTEN_KEYS: u32 = 16;

/// How a read asked for its lease.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lease {
    Plain,
    Limited,
    AutoReleased,
}

pub fn read(client: &mut Client) {
    client.pause(30);
    // A few keys are hot, so that herds form.
    let among = if client.chance(0.5) { 4 } else { KEYS };
    let key = Key(client.rng.random_range(0..among));
    let lease = *[Lease::Plain, Lease::Limited, Lease::AutoReleased].choose(&mut client.rng).expect("three");

    let batch = client.chance(0.1);
    let verb = if batch { "MGETLOCK 1" } else { ["GETLOCK", "XFETCH"][client.rng.random_range(0..2)] };
    let mut command = format!("CACHE.{verb} {key} LEASE {LEASE_MS}ms");
    match lease {
        Lease::Plain => {}
        Lease::Limited => command += &format!(" LIMIT origin {LIMIT}"),
        Lease::AutoReleased => command += " AUTORELEASE",
    }
    if client.chance(0.3) {
        command += " FRESH";
    }
    let needless = client.world.sabotaged(Sabotage::NeedlessLoads);
    if needless {
        command += " REFRESH";
    }
    let answer =
        if batch { client.router.call(key.tag(), command).ok() } else { wait(client, key, &command) };
    let Some(answer) = answer else { return };
    let reply = if batch { answer.value.items()[0].read() } else { answer.value.read() };

    record_read(client, key, &answer, &reply);
    if let Some(token) = &reply.token {
        let (gave_up, fill) = load(client, key, token, lease);
        client.world.history().key(key).loads.push(Load {
            grant: answer.span,
            node: answer.node,
            held_until: gave_up.min(answer.span.start + Duration::from_millis(LEASE_MS)),
            early: reply.state == State::Hit && !needless,
            limited: lease == Lease::Limited,
            fill,
        });
    }
}

/// Sends a read that may block, and reports it if nothing wakes it.
fn wait(client: &mut Client, key: Key, command: &str) -> Option<Answer> {
    let start = client.world.now();
    let answer = client.router.call(key.tag(), format!("{command} WAIT {}s", WAIT.as_secs())).ok();
    if client.world.now() - start >= WAIT {
        let reply = answer.as_ref().map(|answer| (answer.node, &answer.value));
        client.world.violate(Broken::StrandedWaiter, format!("`{command}` sent at {start:?} got {reply:?}"));
    }
    answer
}

fn record_read(client: &Client, key: Key, answer: &Answer, reply: &Read) {
    let (count, version) = match reply.state {
        State::Hit => ("reads: hit", Some(reply.text().parse().expect("a value is a version"))),
        State::Null => {
            let deletion = Origin::last_deletion(client.world.origin.version(key));
            if deletion.is_none() {
                client.world.violate(Broken::StaleFill, format!("{key} is null, but was never deleted"));
            }
            ("reads: null", deletion)
        }
        State::Stale => ("reads: stale", None),
        State::Miss => ("reads: miss", None),
        State::Wait => ("reads: wait", None),
        State::Busy => ("reads: busy", None),
        State::Failed => ("reads: failed", None),
    };
    let mut history = client.world.history();
    history.count(count);
    if let Some(version) = version {
        history.key(key).reads.push(FreshRead { span: answer.span, node: answer.node, version });
    }
}

/// Loads well, slowly or not at all. Returns when the loader began to give its lease up, and its fill.
fn load(client: &mut Client, key: Key, token: &str, lease: Lease) -> (Duration, Option<Fill>) {
    client.world.history().count("loads");
    let version = client.world.origin.version(key);
    let overrun = client.chance(0.03);
    client.pause(if overrun { 2 * LEASE_MS } else { 50 });
    let start = client.world.now();

    if client.chance(0.03) {
        client.router.disconnect();
        return (if lease == Lease::AutoReleased { start } else { Duration::MAX }, None);
    }
    if client.chance(0.06) {
        let backoff = if client.chance(0.5) { "BACKOFF 60ms" } else { "" };
        let _ = client.router.call(key.tag(), format!("CACHE.RELEASE {key} {token} {backoff}"));
        return (start, None);
    }

    // With the default jitter of a tenth, this stays under `LONGEST_FRESHNESS`.
    let ttl = client.rng.random_range(1..4000);
    let mut command = if Origin::last_deletion(version) == Some(version) {
        format!("CACHE.SETNULL {key} {ttl}ms")
    } else {
        format!("CACHE.SETJ {key} {version} {ttl}ms STALE {}s", client.rng.random_range(0..2))
    };
    if !client.world.sabotaged(Sabotage::UnfencedFills) {
        command += &format!(" TOKEN {token}");
    }
    let freshness = match client.router.call(key.tag(), command).map(|answer| answer.value.int()) {
        Ok(0) | Err(Failure::Refused) => {
            client.world.history().count("fills refused");
            return (start, None);
        }
        Ok(ms) => Duration::from_millis(ms as u64),
        Err(Failure::Unknown) => Duration::ZERO,
    };
    (start, Some(Fill { span: client.world.since(start), freshness }))
}

/// Commits a change to one of this writer's rows, then invalidates its key in one of the ways there are.
pub fn write(client: &mut Client) {
    client.pause(150);
    let among = if client.chance(0.4) { 4 } else { WRITTEN_KEYS };
    let key = Key(client.rng.random_range(0..among / WRITERS) * WRITERS + client.index);
    let (command, hold_ms) = match client.rng.random_range(0..5) {
        0 => (format!("DEL {key}"), 0),
        1 => (format!("UNLINK {key}"), 0),
        2 => (format!("CACHE.INVALIDATE {key}"), 0),
        3 => (format!("CACHE.INVALIDATE {key} STALE 500ms"), 0),
        _ => (format!("CACHE.INVALIDATE {key} HOLD 150ms"), 150),
    };
    let version = client.world.origin.commit(key);
    let start = client.world.now();
    // An invalidation that the end of the run cuts short may have happened, but no read can rely on it.
    let (node, end) = client
        .router
        .insist(key.tag(), &command)
        .map_or((0, Duration::MAX), |answer| (answer.node, answer.span.end));
    let mut history = client.world.history();
    history.count("invalidations");
    let hold = Duration::from_millis(hold_ms);
    history.key(key).invalidations.push(Invalidation { span: Span { start, end }, node, version, hold });
}

/// Waits behind a dead loader on a key that nobody else touches, where no other reader can come to the rescue.
pub fn wait_alone(client: &mut Client) {
    client.pause(20);
    let key = Key(client.rng.random_range(KEYS..u32::MAX));
    let endless = client.world.sabotaged(Sabotage::EndlessLeases);
    let lease = if endless { WAIT + Duration::from_secs(1) } else { Duration::from_millis(2 * LEASE_MS) };
    let command = format!("CACHE.GETLOCK {key} LEASE {}ms", lease.as_millis());
    if Router::new(client.world).call(key.tag(), &command).is_err() {
        return;
    }
    client.world.history().count("lone waits");
    if let Some(token) = wait(client, key, &command).and_then(|answer| answer.value.read().token) {
        let _ = client.router.call(key.tag(), format!("CACHE.RELEASE {key} {token}"));
    }
}
