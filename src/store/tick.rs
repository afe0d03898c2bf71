//! The timer's work, for when no command acts: a holder has died, a wait has ended, a place has come free.

use std::time::{Duration, Instant};

use cacheshield_core::cache::Cache;
use cacheshield_core::error::Error;
use cacheshield_core::request::KeyRef;
use cacheshield_core::time::Span;

use super::commit::Offered;
use super::visit::KeyVisit;
use super::{alarm, mail};
use crate::ffi::{Arg, Context, Locked, OwnedString, Touch};
use crate::state::{now, with_cache};

/// What is left after this long waits until the server has served its clients.
const TURN: Duration = Duration::from_millis(1);
/// A timer that is behind takes as long as the clients just did, up to this, or they could outrun it for good.
const LONGEST_TURN: Duration = Duration::from_millis(25);
/// How often to look whether a write pause is over.
const PAUSE_POLL: Span = Span::from_millis(5);

/// When the last turn ended, if it left work.
static INTERRUPTED: Locked<Option<Instant>> = Locked::new(None);

pub fn tick(ctx: &mut Context) {
    let (lock, primary) = (ctx.lock(), ctx.flags().is_primary());
    let paused = primary && ctx.writes_are_paused();
    if paused {
        with_cache(lock, |cache| cache.keep_time(now(ctx)));
    } else {
        work(ctx, primary);
    }
    mail::survey(ctx);
    with_cache(lock, |cache| cache.post(|_| None));
    mail::send(ctx);
    let due = with_cache(lock, |cache| cache.next_due());
    alarm::set(ctx, due.map(|due| if paused { due.max(now(ctx) + PAUSE_POLL) } else { due }));
}

fn work(ctx: &mut Context, primary: bool) {
    let (lock, began) = (ctx.lock(), Instant::now());
    let turn = INTERRUPTED.with(lock, Option::take).map_or(TURN, |at| (began - at).clamp(TURN, LONGEST_TURN));
    while step(ctx, primary) {
        if began.elapsed() >= turn {
            return INTERRUPTED.with(lock, |at| *at = Some(Instant::now()));
        }
    }
}

/// Settles one key, or does a little else. Returns whether more may be due.
fn step(ctx: &mut Context, primary: bool) -> bool {
    let (lock, time) = (ctx.lock(), now(ctx));
    let next =
        with_cache(lock, |cache| cache.next_unsettled(time).map(|key| (key.db, OwnedString::new(key.name))));
    let Some((db, name)) = next else { return with_cache(lock, |cache| cache.is_behind(time)) };
    let settled = if primary { settle(ctx, db, name.arg()) } else { Err(None) };
    if let Err(error) = settled {
        with_cache(lock, |cache| cache.turn_away(KeyRef { db, name: name.arg().bytes() }, error, time));
    }
    true
}

/// Fails with the error for the key's waiters, or with none if they should ask another node.
fn settle(ctx: &mut Context, db: u32, name: Arg) -> Result<(), Option<Error>> {
    // Resharding deletes the keys that it moves. A new marker here would be a second copy of the key.
    if !ctx.select_db(db) || (ctx.flags().is_cluster() && !ctx.serves(&[name])) {
        return Err(None);
    }
    Ok(KeyVisit::write(ctx, name, Touch::Peek, Offered::default(), Cache::settle)?)
}
