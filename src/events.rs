//! Tells the core what the server did to many keys at once, and to connections.

use cacheshield_core::cache::Scope;

use crate::ffi::{Context, Event};
use crate::store::filter::sweep;
use crate::store::{alarm, lineage, refusal};

pub fn handle(ctx: &Context, event: Event) {
    lineage::report(ctx.lock(), &event);
    if matches!(event, Event::RoleChange | Event::ConfigChange | Event::ForkEnded | Event::SaveEnded) {
        refusal::forget(ctx.lock());
    }
    if matches!(event, Event::SaveStarted | Event::SaveEnded) {
        // This may be a forked child, which must set no timer.
        return;
    }
    sweep::report(ctx, &event);
    alarm::report(ctx, |cache, now| match event {
        Event::Flush(db) => cache.flushed(db, now),
        Event::Swap(first, second) if first == second => {}
        Event::Swap(first, second) => {
            [first, second].into_iter().for_each(|db| cache.keys_changed(Scope::Database(db), now));
        }
        Event::RoleChange => cache.role_changed(now),
        Event::SlotsLeft(slots) => cache.keys_changed(Scope::Slots(slots.ranges()), now),
        Event::Disconnect(client) => cache.disconnected(client, now),
        Event::ConfigChange
        | Event::Fork
        | Event::ForkEnded
        | Event::SaveStarted
        | Event::SaveEnded
        | Event::LoadStarted { .. }
        | Event::LoadEnded
        | Event::Synced => {}
    });
}
