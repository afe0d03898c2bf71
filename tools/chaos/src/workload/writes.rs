//! Writers of the cached rows.

use std::time::Duration;

use rand::Rng;

use crate::client::Client;
use crate::history::{Invalidation, Key, Span};

pub const WRITERS: u32 = 2;
/// The keys from here up never change, so nothing but a fault or a pass excuses a second load of them.
const WRITTEN_KEYS: u32 = 16;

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
