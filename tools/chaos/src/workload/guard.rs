//! A table of ids behind a Bloom filter, with its writer, its builder and a reader.

use std::sync::atomic::Ordering::SeqCst;

use rand::Rng;
use rig::{Reply, State};

use crate::client::Client;
use crate::history::Broken;
use crate::plan::Sabotage;

const TAG: u32 = 0;
const FILTER: &str = "{t0}:ids";
const BATCH: usize = 500;

/// Adds an id before its row commits and again afterwards, the order that leaves no gap.
pub fn insert(client: &mut Client) {
    client.pause(150);
    let origin = &client.world.origin;
    let id = origin.ids_committed.load(SeqCst);
    for stage in [&origin.ids_committed, &origin.ids_announced] {
        if client.router.insist(TAG, &format!("CACHE.BF.ADD {FILTER} {id}")).is_some() {
            stage.store(id + 1, SeqCst);
        }
    }
}

/// Builds the filter afresh, slowly enough for inserts and faults to fall inside the build.
pub fn rebuild(client: &mut Client) {
    if try_rebuild(client) == Some(true) {
        client.world.history().count("filter builds");
        // Most faults should find a trusted filter and no build that soon replaces it.
        client.pause(2000);
    }
}

fn try_rebuild(client: &mut Client) -> Option<bool> {
    let capacity = client.rng.random_range(10..5000);
    let token =
        client.router.call(TAG, format!("CACHE.BF.BEGIN {FILTER} 0.001 {capacity}")).ok()?.value.text();
    let step = if client.world.sabotaged(Sabotage::PartialBuilds) { 2 } else { 1 };
    let ids: Vec<_> = (0..client.world.origin.ids_committed.load(SeqCst)).step_by(step).collect();
    for batch in ids.chunks(BATCH) {
        client.router.call(TAG, ("CACHE.BF.MADD", FILTER, batch)).ok()?;
    }
    client.pause(400);
    Some(client.router.call(TAG, ("CACHE.BF.COMMIT", FILTER, token)).ok()?.value.int() == 1)
}

pub fn look_up(client: &mut Client) {
    client.pause(30);
    let announced = client.world.origin.ids_announced.load(SeqCst);
    let real = announced > 0 && client.chance(0.8);
    // The newest ids are those that a failover or a build is likeliest to lose.
    let among = if client.chance(0.5) { announced.min(8) } else { announced };
    let id = if real {
        announced - client.rng.random_range(1..=among)
    } else {
        client.rng.random_range(1 << 32..1 << 33)
    };
    let Some(rejected) = ask(client, id) else { return };
    match (real, rejected) {
        (true, true) => client.world.violate(Broken::RealIdRejected, format!("id {id} of {announced}")),
        (true, false) => client.world.history().count("real ids passed"),
        (false, true) => client.world.history().count("absent ids rejected"),
        (false, false) => client.world.history().count("absent ids passed"),
    }
}

/// Whether the guard rejects the id. Nothing ever fills these keys, so only the filter can say `null`.
fn ask(client: &mut Client, id: u64) -> Option<bool> {
    if client.chance(0.5) {
        let answer = client.router.call(TAG, ("CACHE.BF.CHECK", FILTER, id)).ok()?;
        return Some(answer.value.items()[0].int() == 0);
    }
    let key = format!("{FILTER}:{id}");
    let reply =
        client.router.call(TAG, ("CACHE.GETGUARD", &key, FILTER, id, "LEASE", "1s")).ok()?.value.read();
    if let Some(token) = &reply.token {
        let _ = client.router.call(TAG, ("CACHE.RELEASE", &key, token));
    }
    Some(reply.state == State::Null)
}
