//! Tells the core what the server did to many keys at once, and to connections.

use cacheshield_core::cache::Scope;

use crate::ffi::{Context, Event};
use crate::store::slot::UPHEAVALS;
use crate::store::{alarm, refusal};

pub fn handle(ctx: &Context, event: Event) {
    UPHEAVALS.with(ctx.lock(), |upheavals| match event {
        Event::Swap(first, second) => upheavals.swapped(first, second),
        Event::RoleChange => upheavals.role_changed(),
        // A filter that is flushed, or whose slot leaves, is freed with its trust.
        _ => {}
    });
    if matches!(event, Event::RoleChange | Event::ConfigChange) {
        refusal::forget(ctx.lock());
    }
    alarm::report(ctx, |cache, now| match event {
        Event::Flush(db) => cache.flushed(db, now),
        Event::Swap(first, second) if first == second => {}
        Event::Swap(first, second) => {
            [first, second].into_iter().for_each(|db| cache.keys_changed(Scope::Database(db), now));
        }
        Event::RoleChange => cache.role_changed(now),
        Event::ConfigChange => {}
        Event::SlotsLeft(slots) => cache.keys_changed(Scope::Slots(slots.ranges()), now),
        Event::Disconnect(client) => cache.disconnected(client, now),
    });
}
