//! The timer that frees a dead builder's bits when no command does, and the events that void many builds.
//!
//! It writes nothing while clients are paused, on a replica, or for a key whose slot has left.

use std::ffi::CStr;

use cacheshield_core::request::KeyRef;
use cacheshield_core::slot::slot_of;
use cacheshield_core::time::{Instant, Span};

use super::key;
use super::state::{EPOCHS, SCHEDULE, at_present};
use crate::ffi::{Arg, Context, Event, Locked, OwnedString, Timer};
use crate::state::now;

/// Raised when a build's bits are freed, by `ABORT` or by the timer.
pub const ABORT_EVENT: &CStr = c"cache.bf.abort";

/// So that many builds that end together don't hold up other clients.
const KEYS_PER_TICK: usize = 64;
/// How often to look whether a write pause is over.
const PAUSE_POLL: Span = Span::from_millis(50);

static TIMER: Locked<Timer> = Locked::new(Timer::new());

/// Keys may not be touched during an event, so the timer does the rest.
pub fn report(ctx: &Context, event: &Event) {
    let lock = ctx.lock();
    match *event {
        Event::Swap(first, second) => {
            EPOCHS.with(lock, |epochs| epochs.swapped(first, second));
            SCHEDULE.with(lock, |schedule| schedule.swapped(first, second));
            arm(ctx);
        }
        Event::RoleChange => {
            EPOCHS.with(lock, |epochs| epochs.role_changed());
            SCHEDULE.with(lock, |schedule| schedule.role_changed());
            arm(ctx);
        }
        // A filter that is flushed, or whose slot leaves, is freed with its trust.
        Event::Flush(db) => {
            SCHEDULE.with(lock, |schedule| schedule.forget(|key| db.is_none_or(|db| db == key.db)));
        }
        Event::SlotsLeft(ref slots) => {
            let ranges = slots.ranges();
            let has_left = |key: KeyRef| ranges.iter().any(|range| range.contains(&slot_of(key.name)));
            SCHEDULE.with(lock, |schedule| schedule.forget(has_left));
        }
        _ => {}
    }
}

/// Sets the timer for the next key that is due.
pub fn arm(ctx: &Context) {
    arm_not_before(ctx, Instant::PAST);
}

fn arm_not_before(ctx: &Context, earliest: Instant) {
    if let Some(due) = SCHEDULE.with(ctx.lock(), |schedule| schedule.next_due()) {
        TIMER.with(ctx.lock(), |timer| timer.fire_by(ctx, due.max(earliest).millis(), tick));
    }
}

fn tick(ctx: &mut Context) {
    let lock = ctx.lock();
    TIMER.with(lock, Timer::fired);
    // A replica keeps its schedule for the day that it is promoted.
    if !ctx.flags().is_primary() {
        return;
    }
    if ctx.writes_are_paused() {
        return arm_not_before(ctx, now(ctx) + PAUSE_POLL);
    }
    for _ in 0..KEYS_PER_TICK {
        let Some((db, name)) = SCHEDULE.with(lock, |schedule| schedule.take_due(now(ctx))) else { break };
        let name = OwnedString::new(&name);
        if ctx.select_db(db) && (!ctx.flags().is_cluster() || ctx.serves(&[name.arg()])) {
            sweep(ctx, name.arg());
        }
    }
    arm(ctx);
}

fn sweep(ctx: &mut Context, name: Arg) {
    let (lock, key) = (ctx.lock(), KeyRef { db: ctx.db(), name: name.bytes() });
    let swept = at_present(ctx, |ctx, present| {
        key::decide(ctx, name, &[], ABORT_EVENT, |filter, edit| {
            if let Some(filter) = filter {
                filter.sweep(present, &mut edit.journal);
                SCHEDULE.with(lock, |schedule| schedule.set(key, filter.sweep_due(present.now)));
            }
            Ok(())
        })
    });
    // It fails only if the key now holds another type, which leaves nothing to free.
    swept.ok();
}
