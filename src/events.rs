//! Tells the core what the server did to many keys at once, and to connections.

use crate::ffi::{Context, Event};
use crate::store::wake;

pub fn handle(ctx: &Context, event: Event) {
    wake::report(ctx, |cache, now| match &event {
        Event::Flush(db) => cache.keys_changed(now, |key| db.is_none_or(|db| db == key.db)),
        Event::Swap(first, second) if first == second => {}
        Event::Swap(first, second) => cache.keys_changed(now, |key| [*first, *second].contains(&key.db)),
        Event::RoleChange => cache.keys_changed(now, |_| true),
        Event::SlotsLeft(slots) => cache.keys_changed(now, |key| slots.contain(key.name)),
        Event::Disconnect(client) => cache.disconnected(*client, now),
    });
}
