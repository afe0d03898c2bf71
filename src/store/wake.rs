//! The timer that acts when no command does: a holder has died, a wait has ended, a key has vanished.

use cacheshield_core::cache::Cache;
use cacheshield_core::error::Error;
use cacheshield_core::request::KeyRef;
use cacheshield_core::time::{Instant, Span};

use super::turn::Turn;
use super::waiters;
use crate::ffi::{Arg, Context, Locked, OwnedString, Timer, Touch};
use crate::state::{now, with_cache};

/// So that a flush with many waiters doesn't hold up other clients.
const KEYS_PER_TICK: usize = 500;
/// How often to look whether a write pause is over.
const PAUSE_POLL: Span = Span::from_millis(5);

static TIMER: Locked<Timer> = Locked::new(Timer::new());

/// Tells the core of an event, at a moment when keys may not be touched. The timer does the rest.
pub fn report(ctx: &Context, event: impl FnOnce(&mut Cache, Instant)) {
    with_cache(ctx.lock(), |cache| {
        event(cache, now(ctx));
        schedule(ctx, cache.next_due());
    });
}

#[inline]
pub fn schedule(ctx: &Context, due: Option<Instant>) {
    if let Some(due) = due {
        TIMER.with(ctx.lock(), |timer| timer.fire_by(ctx, due.millis(), tick));
    }
}

fn tick(ctx: &mut Context) {
    let lock = ctx.lock();
    TIMER.with(lock, Timer::fired);
    let primary = ctx.flags().is_primary();
    let paused = primary && ctx.writes_are_paused();
    for _ in 0..KEYS_PER_TICK {
        let next = with_cache(lock, |cache| {
            cache.next_unsettled(now(ctx)).map(|key| (key.db, OwnedString::new(key.name)))
        });
        let Some((db, name)) = next.filter(|_| !paused) else { break };
        let settled = if primary { settle(ctx, db, name.arg()) } else { Err(None) };
        if let Err(error) = settled {
            with_cache(lock, |cache| {
                cache.turn_away(KeyRef { db, name: name.arg().bytes() }, error, now(ctx))
            });
        }
    }
    let (answers, due) = with_cache(lock, |cache| (cache.take_answers(), cache.next_due()));
    waiters::answer(lock, answers, |_| None);
    schedule(ctx, due.map(|due| if paused { due.max(now(ctx) + PAUSE_POLL) } else { due }));
}

/// Fails with the error for the key's waiters, or with none if they should ask another node.
fn settle(ctx: &mut Context, db: u32, name: Arg) -> Result<(), Option<Error>> {
    // Resharding deletes the keys that it moves. A new marker here would be a second copy of the key.
    if !ctx.select_db(db) || (ctx.flags().is_cluster() && !ctx.serves(&[name])) {
        return Err(None);
    }
    Ok(Turn::write(ctx, name, Touch::Peek, None, Cache::settle)?)
}
