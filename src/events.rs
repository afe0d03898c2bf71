//! Tells the core what the server did to many keys at once, and to connections.

use cacheshield_core::slot::slot_of;

use crate::ffi::{Context, Event};
use crate::store::slot::UPHEAVALS;
use crate::store::wake;

pub fn handle(ctx: &Context, event: Event) {
    UPHEAVALS.with(ctx.lock(), |upheavals| match event {
        Event::Swap(first, second) => upheavals.swapped(first, second),
        Event::RoleChange => upheavals.role_changed(),
        // A filter that is flushed, or whose slot leaves, is freed with its trust.
        _ => {}
    });
    wake::report(ctx, |cache, now| match &event {
        Event::Flush(db) => cache.keys_changed(now, |key| db.is_none_or(|db| db == key.db)),
        Event::Swap(first, second) if first == second => {}
        Event::Swap(first, second) => cache.keys_changed(now, |key| [*first, *second].contains(&key.db)),
        Event::RoleChange => cache.keys_changed(now, |_| true),
        Event::SlotsLeft(slots) => cache.keys_changed(now, |key| slots.contain(slot_of(key.name))),
        Event::Disconnect(client) => cache.disconnected(*client, now),
    });
}
