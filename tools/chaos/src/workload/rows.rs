//! What raw readers and those with tickets share: choosing a row, recording its read, and loading it.

use std::time::Duration;

use rand::Rng;
use rig::{Read, Reply, State};

use crate::client::Client;
use crate::history::{Broken, Fill, FreshRead, Key, Node, Span};
use crate::plan::{LIMIT, LONGEST_WAIT, Sabotage};
use crate::router::{Answer, Failure, Router};
use crate::world::{KEYS, Origin};

/// A raw reader's lease.
pub const LEASE: Duration = Duration::from_millis(400);
const PASS: Duration = Duration::from_millis(100);

/// A few keys are hot, so that herds form.
pub fn choose(client: &mut Client) -> Key {
    let among = if client.chance(0.5) { 4 } else { KEYS };
    Key(client.rng.random_range(0..among))
}

/// A key that nobody else touches, where no other reader can come to a waiter's rescue.
pub fn choose_lonely(client: &mut Client) -> Key {
    Key(client.rng.random_range(KEYS..u32::MAX / 2))
}

/// Takes a lease and hangs up. Returns whether the server answered.
pub fn leave_dead_loader(client: &Client, key: Key, options: &str) -> bool {
    let endless = client.world.sabotaged(Sabotage::EndlessLeases);
    let lease = if endless { LONGEST_WAIT + Duration::from_secs(1) } else { 2 * LEASE };
    let command = format!("CACHE.GETLOCK {key} LEASE {}ms {options}", lease.as_millis());
    Router::new(client.world).call(key.tag(), command).is_ok()
}

/// The option that asks for a place in the shared limit.
pub fn limit(client: &Client) -> String {
    format!(" LIMIT origin {}", if client.world.sabotaged(Sabotage::LooseLimit) { 100 } else { LIMIT })
}

/// Options that any read may have.
pub fn freshness(client: &mut Client) -> String {
    let fresh = if client.chance(0.3) { " FRESH" } else { "" };
    let refresh = if client.world.sabotaged(Sabotage::NeedlessLoads) { " REFRESH" } else { "" };
    format!("{fresh}{refresh}")
}

/// Whether the server chose to refresh a fresh value.
pub fn is_early(client: &Client, reply: &Read) -> bool {
    reply.state == State::Hit && !client.world.sabotaged(Sabotage::NeedlessLoads)
}

/// Records one key's answer, and returns it unless it is an error.
pub fn record(client: &Client, key: Key, answer: &Answer) -> Option<Read> {
    if let Some(error) = answer.value.error() {
        client.world.judge_error(&error, key);
        return None;
    }
    let reply = answer.value.read();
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
        State::Pending => ("reads: pending", None),
        State::NoInbox => ("reads: noinbox", None),
    };
    let mut history = client.world.history();
    history.count(count);
    if let Some(version) = version {
        history.key(key).reads.push(FreshRead { span: answer.span, node: answer.node, version });
    }
    Some(reply)
}

/// Reads the rows' versions in one query, which now and then outlasts a raw reader's lease.
pub fn query(client: &mut Client, keys: impl Iterator<Item = Key>) -> Vec<u64> {
    client.world.history().count("loads");
    let versions = keys.map(|key| client.world.origin.version(key)).collect();
    let overrun = client.chance(0.03);
    client.pause(if overrun { 2 * LEASE.as_millis() as u64 } else { 50 });
    versions
}

/// What a loader did with its token.
#[derive(Default)]
pub struct Outcome {
    pub fill: Option<Fill>,
    pub pass: Option<Span>,
    /// The node that acknowledged it.
    pub node: Option<Node>,
}

/// Fills, or now and then releases in one of the ways there are.
pub fn finish(client: &mut Client, key: Key, token: &str, version: u64) -> Outcome {
    if client.chance(0.1) { release(client, key, token) } else { fill(client, key, token, version) }
}

fn release(client: &mut Client, key: Key, token: &str) -> Outcome {
    let (option, passes) = match client.rng.random_range(0..4) {
        0 => (String::new(), false),
        1 => ("BACKOFF 60ms".into(), false),
        _ => (format!("PASS {}ms", PASS.as_millis()), true),
    };
    let start = client.world.now();
    let answer = client.router.call(key.tag(), format!("CACHE.RELEASE {key} {token} {option}")).ok();
    if passes {
        client.world.history().count("passes");
    }
    let pass = passes.then(|| Span { start, end: client.world.now() + PASS });
    Outcome { fill: None, pass, node: answer.map(|answer| answer.node) }
}

fn fill(client: &mut Client, key: Key, token: &str, version: u64) -> Outcome {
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
    let start = client.world.now();
    let answer = client.router.call(key.tag(), command);
    let node = answer.as_ref().ok().map(|answer| answer.node);
    let freshness = match answer.map(|answer| answer.value.int()) {
        Ok(0) | Err(Failure::Refused) => {
            client.world.history().count("fills refused");
            return Outcome { node, ..Outcome::default() };
        }
        Ok(ms) => Duration::from_millis(ms as u64),
        Err(Failure::Unknown) => Duration::ZERO,
    };
    Outcome { fill: Some(Fill { span: client.world.since(start), freshness }), pass: None, node }
}
