//! The two commands that reject only through a trusted filter.

use cacheshield_core::error::Result;
use cacheshield_core::filter::Guard;
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::cache;

use super::bytes;
use crate::commands::read::guarded_read;
use crate::ffi::{Arg, Context, Touch};
use crate::state::with_cache;
use crate::store::filter::{key, state};

pub fn check(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let (out, items) = (ctx.replier(), &args[1..]);
    screen(ctx, args[0], items, || out.array(items.len()), |passes| out.integer(passes.into()))
}

pub fn getguard(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let read = cache::read(Args::new(&args[3..]), 0.0)?;
    guarded_read(ctx, args[0], &read, |ctx| {
        let mut may_exist = true;
        screen(ctx, args[1], &args[2..3], || (), |passes| may_exist = passes).map(|()| may_exist)
    })
}

/// Calls `start` unless there is an error, then tells `answer` whether each item passes.
fn screen(
    ctx: &mut Context,
    name: Arg,
    items: &[Arg],
    start: impl FnOnce(),
    answer: impl FnMut(bool),
) -> Result<()> {
    let epoch = state::epoch(ctx);
    // A guard that is in use is a poor victim for eviction, but asking it is no cache hit.
    let screened = key::read(ctx, name, Touch::Write, |filter| {
        start();
        Ok(Guard::new(filter, epoch).screen(bytes(items), answer))
    })?;
    with_cache(ctx.lock(), |cache| screened.count(&mut cache.stats));
    Ok(())
}
