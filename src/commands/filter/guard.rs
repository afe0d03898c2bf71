//! Builds, trust, and the two commands that reject only through a trusted filter.

use cacheshield_core::error::Result;
use cacheshield_core::filter::{Build, BuildToken, FilterError};
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::{cache, filter as parse};

use super::bytes;
use crate::commands::read::guarded_read;
use crate::ffi::{Arg, Context, Touch};
use crate::state::{now, with_cache};
use crate::store::filter::Filter;
use crate::store::room;
use crate::store::slot::{self, Work};

pub fn begin(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let request = parse::begin(Args::new(&args[1..]))?;
    require_primary(ctx)?;
    let (era, now, room) = (slot::era(ctx), now(ctx), room::gauge(ctx, ctx.flags()));
    let timeout =
        request.timeout.unwrap_or_else(|| with_cache(ctx.lock(), |cache| cache.settings.build_timeout));
    let build = Build { token: BuildToken::draw(&mut rand::rng()), deadline: now + timeout };
    let plan = request.spec.plan(rand::random());
    let begun = slot::decide(ctx, args[0], &[], c"cache.bf.begin", |filter, Work { journal, made }| {
        match filter.and_then(|filter| filter.settle(era, now, journal).ok()) {
            Some(filter) if request.yields && filter.is_building() => return Ok(false),
            Some(filter) => filter.begin(plan, build, room(), journal)?,
            // A filter that is only partly restored has nothing worth keeping.
            None => *made = Some(Filter::first_build(plan, build, era, room(), journal)?.into()),
        }
        Ok(true)
    })?;
    if begun {
        ctx.replier().bytes(build.token.text());
    } else {
        ctx.replier().nil();
    }
    Ok(())
}

pub fn commit(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let (era, now) = (slot::era(ctx), now(ctx));
    let committed = slot::decide(ctx, args[0], &[], c"cache.bf.commit", |filter, Work { journal, .. }| {
        let filter = filter.and_then(|filter| filter.settle(era, now, journal).ok());
        Ok(filter.is_some_and(|filter| filter.commit(args[1].bytes(), journal)))
    })?;
    ctx.replier().integer(committed.into());
    Ok(())
}

pub fn trust(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    require_primary(ctx)?;
    let (era, now) = (slot::era(ctx), now(ctx));
    let found = slot::decide(ctx, args[0], &[], c"cache.bf.trust", |filter, Work { journal, .. }| {
        let Some(filter) = filter else { return Ok(false) };
        filter.settle(era, now, journal)?.vouch(journal);
        Ok(true)
    })?;
    ctx.replier().integer(found.into());
    Ok(())
}

/// A writable replica lets these in, but it lags, so it must never come to reject.
fn require_primary(ctx: &Context) -> Result<(), FilterError> {
    if ctx.flags().is_primary() { Ok(()) } else { Err(FilterError::Replica) }
}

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

/// Calls `start` unless there is an error, then tells `answer` whether each item passes, and counts the others.
fn screen(
    ctx: &mut Context,
    name: Arg,
    items: &[Arg],
    start: impl FnOnce(),
    mut answer: impl FnMut(bool),
) -> Result<()> {
    let (era, mut rejections, mut bypasses) = (slot::era(ctx), 0, 0);
    // A guard that is in use is a poor victim for eviction, but asking it is no cache hit.
    slot::open(ctx, name, Touch::Write, |filter| {
        start();
        match filter.and_then(|filter| filter.guard(era)) {
            Some(guard) => guard.contains_each(bytes(items), |found| {
                rejections += u64::from(!found);
                answer(found);
            }),
            None => {
                bypasses = items.len() as u64;
                items.iter().for_each(|_| answer(true));
            }
        }
        Ok(())
    })?;
    with_cache(ctx.lock(), |cache| {
        cache.stats.guard_rejections += rejections;
        cache.stats.guard_bypasses += bypasses;
    });
    Ok(())
}
