//! The one timer, which is set for whenever the core next has work.

use std::sync::OnceLock;

use cacheshield_core::cache::Cache;
use cacheshield_core::time::Instant;

use crate::ffi::{Context, Locked, Timer};
use crate::state::{now, with_cache};

static TIMER: Locked<Timer> = Locked::new(Timer::new());
/// It is handed in because it needs the rest of this module, which needs the timer.
static WORK: OnceLock<fn(&mut Context)> = OnceLock::new();

pub fn on_ring(work: fn(&mut Context)) {
    WORK.get_or_init(|| work);
}

/// Tells the core of an event, at a moment when keys may not be touched. The timer does the rest.
pub fn report<R>(ctx: &Context, event: impl FnOnce(&mut Cache, Instant) -> R) -> R {
    with_cache(ctx.lock(), |cache| {
        let result = event(cache, now(ctx));
        set(ctx, cache.next_due());
        result
    })
}

#[inline]
pub fn set(ctx: &Context, due: Option<Instant>) {
    if let Some(due) = due {
        TIMER.with(ctx.lock(), |timer| timer.fire_by(ctx, due.millis(), ring));
    }
}

fn ring(ctx: &mut Context) {
    TIMER.with(ctx.lock(), Timer::fired);
    WORK.get().inspect(|work| work(ctx));
}
