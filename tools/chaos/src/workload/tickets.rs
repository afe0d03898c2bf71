//! Readers that wait through an inbox, as the packages do. Some give up, and some die.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::time::Duration;

use rand::Rng;
use rig::{Reply, State};

use super::rows;
use crate::client::Client;
use crate::history::{Ending, Key, Load, Node, Span, TAGS, Ticket};
use crate::inbox::Closed;
use crate::plan::LONGEST_WAIT;
use crate::router::Answer;
use crate::world::KEYS;

pub const READERS: u32 = 6;
pub const LONERS: u32 = 4;

/// Longer than any stall of the thread that reads the inbox.
const LEASE: Duration = Duration::from_secs(1);

/// A read of one key or a batch, until each of its tickets has ended.
struct Call {
    tickets: Range<u64>,
    node: Node,
    start: Duration,
    pending: BTreeMap<u64, Key>,
    /// Those not loaded yet.
    grants: Vec<Grant>,
    place: Option<u64>,
    /// A ticket may be left on the server, and only a withdrawal would end it.
    untidy: bool,
    killed_at: Duration,
}

struct Grant {
    key: Key,
    token: String,
    span: Span,
    /// The lease lasts at least until then, if the inbox stays open.
    sure_until: Duration,
    early: bool,
}

pub fn read(client: &mut Client) {
    client.pause(30);
    let first = rows::choose(client);
    let count = if client.chance(0.3) { client.rng.random_range(2..=4) } else { 1 };
    let keys: Vec<_> = (0..count).map(|i| Key((first.0 + i * TAGS) % KEYS)).collect();
    let hurried = client.chance(0.3);
    let deadline =
        if hurried { Duration::from_millis(client.rng.random_range(1..500)) } else { LONGEST_WAIT };

    let mut options = rows::freshness(client);
    let place = client.chance(0.7).then(|| client.rng.random());
    if let Some(place) = place {
        options += &(rows::limit(client) + " QUEUE");
        if count > 1 {
            options += &format!(" ONELOAD {place}");
        }
    }
    let Some(mut call) = Call::send(client, &keys, deadline, &options) else { return };
    call.place = place;
    if !call.pending.is_empty() && client.chance(0.2) {
        client.pause(10);
        if client.chance(0.5) {
            call.kill_inbox(client);
        } else {
            call.withdraw(client);
            return;
        }
    }
    while !(call.pending.is_empty() && call.grants.is_empty()) {
        if call.grants.is_empty() { call.receive(client) } else { call.load(client) }
    }
    if call.untidy {
        call.withdraw(client);
    }
    if client.chance(0.02) {
        client.inboxes.read_from_elsewhere(call.node);
    }
}

/// Waits, alone, for the key of a dead loader or for its place in a limit.
pub fn wait_alone(client: &mut Client) {
    client.pause(20);
    let held = rows::choose_lonely(client);
    let (key, options) = match client.index % 2 {
        0 => (held, String::new()),
        _ => (Key(held.0 + TAGS), format!("LIMIT alone:{} 1 QUEUE", client.index)),
    };
    if !rows::leave_dead_loader(client, held, &options) {
        return;
    }
    let Some(mut call) = Call::send(client, &[key], LONGEST_WAIT, &options) else { return };
    while !call.pending.is_empty() {
        call.receive(client);
    }
    client.world.history().count("lone tickets");
    call.withdraw(client);
}

impl Call {
    /// The keys share a hash tag. Opens the inbox and reads again if the primary has none.
    fn send(client: &mut Client, keys: &[Key], deadline: Duration, options: &str) -> Option<Self> {
        let read = match keys {
            [key] => format!("CACHE.{} {key}", if client.chance(0.5) { "GETLOCK" } else { "XFETCH" }),
            _ => keys
                .iter()
                .fold(format!("CACHE.MGETLOCK {}", keys.len()), |read, key| format!("{read} {key}")),
        };
        let times = format!("LEASE {}ms DEADLINE {}ms", LEASE.as_millis(), deadline.as_millis());
        for _ in 0..2 {
            let tickets = client.inboxes.issue(keys.len());
            let command = format!("{read} {times} {options} INBOX {} {}", client.inboxes.id, tickets.start);
            let Ok(Answer { value, node, span }) = client.router.call(keys[0].tag(), command) else {
                client.inboxes.withdraw(&tickets);
                return None;
            };
            let mut call = Self {
                tickets: tickets.clone(),
                node,
                start: span.start,
                pending: BTreeMap::new(),
                grants: Vec::new(),
                place: None,
                untidy: false,
                killed_at: Duration::MAX,
            };
            let values = if keys.len() == 1 { vec![value] } else { value.items().to_vec() };
            let mut has_inbox = true;
            for ((ticket, &key), value) in tickets.zip(keys).zip(values) {
                match call.take(client, key, &Answer { value, node, span }, span.start) {
                    Some(State::Pending) => drop(call.pending.insert(ticket, key)),
                    Some(State::NoInbox) => has_inbox = false,
                    _ => {}
                }
            }
            if has_inbox {
                return Some(call);
            }
            client.inboxes.open(node);
        }
        None
    }

    /// Records an answer that the server gave no sooner than `after`, and keeps its token.
    fn take(&mut self, client: &Client, key: Key, answer: &Answer, after: Duration) -> Option<State> {
        let reply = rows::record(client, key, answer)?;
        let early = rows::is_early(client, &reply);
        if let Some(token) = reply.token {
            self.grants.push(Grant { key, token, span: answer.span, sure_until: after + LEASE, early });
        }
        Some(reply.state)
    }

    /// Takes the inbox's next reply. Deliveries for an earlier call's tickets were overtaken by its withdrawal.
    fn receive(&mut self, client: &mut Client) {
        let time_left = (self.start + LONGEST_WAIT).saturating_sub(client.world.now());
        let deliveries = match client.inboxes.receive(self.node, time_left) {
            Ok(deliveries) if deliveries.is_empty() && time_left.is_zero() => {
                return self.end_waits(client, Ending::Silence);
            }
            Ok(deliveries) => deliveries,
            Err(Closed) => return self.end_waits(client, Ending::InboxClosed),
        };
        for delivery in deliveries {
            let Some(key) = self.pending.remove(&delivery.ticket) else { continue };
            let (node, span) = (self.node, Span { start: self.start, end: delivery.received });
            client.world.history().tickets.push(Ticket { key, node, span, ending: Ending::Delivered });
            self.take(
                client,
                key,
                &Answer { value: delivery.reply, node, span },
                delivery.after.max(self.start),
            );
        }
    }

    /// Loads all that has been granted in one query. A loader that lost its inbox still tries to fill.
    fn load(&mut self, client: &mut Client) {
        let grants = mem::take(&mut self.grants);
        if client.chance(0.04) {
            self.kill_inbox(client);
        }
        // An inbox's leases don't depend on the connection that asked for them.
        if client.chance(0.1) {
            client.router.disconnect();
        }
        let versions = rows::query(client, grants.iter().map(|grant| grant.key));
        for (Grant { key, token, span, sure_until, early }, version) in grants.into_iter().zip(versions) {
            let held_until = client.world.now().min(sure_until).min(self.killed_at);
            let rows::Outcome { fill, pass, node } = rows::finish(client, key, &token, version);
            self.untidy |= node != Some(self.node);
            let (node, place) = (self.node, self.place);
            let load = Load { grant: span, node, held_until, early, place, in_inbox: true, pass, fill };
            client.world.history().key(key).loads.push(load);
        }
    }

    fn kill_inbox(&mut self, client: &mut Client) {
        self.killed_at = self.killed_at.min(client.world.now());
        client.inboxes.kill(self.node);
        client.world.history().count("inboxes killed");
    }

    fn withdraw(&mut self, client: &mut Client) {
        self.end_waits(client, Ending::Withdrawn);
        client.inboxes.withdraw(&self.tickets);
    }

    fn end_waits(&mut self, client: &Client, ending: Ending) {
        let (node, span) = (self.node, client.world.since(self.start));
        let tickets =
            mem::take(&mut self.pending).into_values().map(|key| Ticket { key, node, span, ending });
        client.world.history().tickets.extend(tickets);
        self.untidy = true;
    }
}
