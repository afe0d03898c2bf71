//! Builds and trust.

use std::ffi::CStr;

use cacheshield_core::error::{Error, Result};
use cacheshield_core::filter::{Build, BuildToken, FilterError, Journal, Reviewed};
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::filter as parse;

use crate::ffi::{Arg, Context, Lines};
use crate::state::{now, with_cache};
use crate::store::filter::key::{self, FilterEdit};
use crate::store::filter::native::NativeFilter;
use crate::store::filter::state::at_present;
use crate::store::filter::{allowance, sweep};

pub fn begin(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let request = parse::begin(Args::new(&args[1..]))?;
    require_primary(ctx)?;
    let build = with_cache(ctx.lock(), |cache| -> Result<_> {
        Ok(Build {
            token: BuildToken::draw(&mut rand::rng()),
            deadline: now(ctx) + request.timeout.unwrap_or(cache.settings.build_timeout),
            inbox: request.inbox.map(|id| cache.inbox(id).ok_or(Error::NoInbox)).transpose()?,
        })
    })?;
    // Sizing takes a while, and most calls from a scheduled job build nothing.
    let (plan, allowance) = (|| request.spec.plan(rand::random()), allowance::gauge(ctx, ctx.flags()));
    let begun = at_present(ctx, |ctx, present| {
        key::decide(ctx, args[0], &[], c"cache.bf.begin", |filter, FilterEdit { journal, made }| {
            match filter.and_then(|filter| filter.review(present, journal).ok()) {
                Some(filter) if !filter.wants_build(request.yields, request.older) => return Ok(false),
                Some(filter) => filter.begin(plan(), build, allowance(), journal)?,
                // A filter that is only partly restored has nothing worth keeping.
                None => {
                    let first =
                        NativeFilter::first_build(plan(), build, present.epoch, allowance(), journal)?;
                    *made = Some(first.into());
                }
            }
            Ok(true)
        })
    })?;
    if begun {
        sweep::arm(ctx);
        ctx.replier().bytes(build.token.text());
    } else {
        ctx.replier().nil();
    }
    Ok(())
}

pub fn commit(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    end_build(ctx, args[0], c"cache.bf.commit", |filter, journal| filter.commit(args[1].bytes(), journal))
}

pub fn abort(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    end_build(ctx, args[0], sweep::ABORT_EVENT, |filter, journal| filter.abort(args[1].bytes(), journal))
}

/// Replies whether `end` found its build. A filter that is missing or only partly restored has none.
fn end_build(
    ctx: &mut Context,
    name: Arg,
    event: &CStr,
    end: impl FnOnce(Reviewed<Lines>, &mut Journal<Lines>) -> bool,
) -> Result<()> {
    let ended = at_present(ctx, |ctx, present| {
        key::decide(ctx, name, &[], event, |filter, FilterEdit { journal, .. }| {
            let filter = filter.and_then(|filter| filter.review(present, journal).ok());
            Ok(filter.is_some_and(|filter| end(filter, journal)))
        })
    })?;
    ctx.replier().integer(ended.into());
    Ok(())
}

pub fn trust(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    require_primary(ctx)?;
    let found = at_present(ctx, |ctx, present| {
        key::decide(ctx, args[0], &[], c"cache.bf.trust", |filter, FilterEdit { journal, .. }| {
            let Some(filter) = filter else { return Ok(false) };
            filter.review(present, journal)?.vouch(journal);
            Ok(true)
        })
    })?;
    ctx.replier().integer(found.into());
    Ok(())
}

/// A writable replica lets these in, but it lags, so it must never come to reject.
fn require_primary(ctx: &Context) -> Result<(), FilterError> {
    if ctx.flags().is_primary() { Ok(()) } else { Err(FilterError::Replica) }
}
