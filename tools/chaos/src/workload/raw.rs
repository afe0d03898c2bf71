//! Readers that wait by blocking their connection.

use std::time::Duration;

use rand::Rng;
use rand::seq::IndexedRandom;
use rig::Reply;

use super::rows::{self, LEASE, Outcome};
use crate::client::Client;
use crate::history::{Broken, Key, Load};
use crate::plan::{LONGEST_WAIT, STRANDED_AFTER};
use crate::router::Answer;

pub const READERS: u32 = 8;
pub const LONERS: u32 = 4;

/// How a read asked for its lease.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lease {
    Plain,
    Limited,
    Queued,
    AutoReleased,
}

pub fn read(client: &mut Client) {
    client.pause(30);
    let key = rows::choose(client);
    let leases = [Lease::Plain, Lease::Limited, Lease::Queued, Lease::AutoReleased];
    let lease = *leases.choose(&mut client.rng).expect("four");
    let Some(answer) = ask(client, key, lease) else { return };
    let Some(reply) = rows::record(client, key, &answer) else { return };
    let Some(token) = &reply.token else { return };

    let version = rows::query(client, [key].into_iter())[0];
    let now = client.world.now();
    let (gave_up, Outcome { fill, pass, .. }) = if client.chance(0.03) {
        client.router.disconnect();
        (if lease == Lease::AutoReleased { now } else { Duration::MAX }, Outcome::default())
    } else {
        (now, rows::finish(client, key, token, version))
    };
    let load = Load {
        grant: answer.span,
        node: answer.node,
        held_until: gave_up.min(answer.span.start + LEASE),
        early: rows::is_early(client, &reply),
        place: matches!(lease, Lease::Limited | Lease::Queued).then(|| client.rng.random()),
        in_inbox: false,
        pass,
        fill,
    };
    client.world.history().key(key).loads.push(load);
}

fn ask(client: &mut Client, key: Key, lease: Lease) -> Option<Answer> {
    let mut options = format!("LEASE {}ms{}", LEASE.as_millis(), rows::freshness(client));
    match lease {
        Lease::Plain => {}
        Lease::Limited => options += &rows::limit(client),
        Lease::Queued => options += &(rows::limit(client) + " QUEUE"),
        Lease::AutoReleased => options += " AUTORELEASE",
    }
    if client.chance(0.1) {
        let batch = client.router.call(key.tag(), format!("CACHE.MGETLOCK 1 {key} {options}")).ok()?;
        return Some(Answer { value: batch.value.items()[0].clone(), ..batch });
    }
    if client.chance(0.2) {
        options += &format!(" DEADLINE {}ms", client.rng.random_range(1..500));
    }
    let verb = if client.chance(0.5) { "GETLOCK" } else { "XFETCH" };
    wait(client, key, &format!("CACHE.{verb} {key} {options}"))
}

/// Sends a read that may block, and reports it if nothing wakes it.
fn wait(client: &mut Client, key: Key, command: &str) -> Option<Answer> {
    let start = client.world.now();
    let answer = client.router.call(key.tag(), format!("{command} WAIT {}s", LONGEST_WAIT.as_secs())).ok();
    if client.world.now() - start >= STRANDED_AFTER {
        let reply = answer.as_ref().map(|answer| (answer.node, &answer.value));
        client.world.violate(Broken::StrandedWaiter, format!("`{command}` sent at {start:?} got {reply:?}"));
    }
    answer
}

/// Waits, alone, behind a dead loader.
pub fn wait_alone(client: &mut Client) {
    client.pause(20);
    let key = rows::choose_lonely(client);
    if !rows::leave_dead_loader(client, key, "") {
        return;
    }
    client.world.history().count("lone waits");
    let command = format!("CACHE.GETLOCK {key} LEASE {}ms", LEASE.as_millis());
    if let Some(token) = wait(client, key, &command).and_then(|answer| answer.value.read().token) {
        let _ = client.router.call(key.tag(), format!("CACHE.RELEASE {key} {token}"));
    }
}
