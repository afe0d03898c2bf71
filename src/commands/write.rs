//! Fills, invalidation, and what a holder does with its lease.

use cacheshield_core::cache::{Cache, Decision, Visit};
use cacheshield_core::error::{Error, Result};
use cacheshield_core::look::serves_value;
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::cache as parse;
use cacheshield_core::request::{Fill, KeyRef};

use crate::ffi::{Arg, Context, Touch};
use crate::state::now;
use crate::store::commit::put_entry;
use crate::store::entry::{self, negative_entries};
use crate::store::visit::KeyVisit;
use crate::store::{alarm, refusal};

pub fn setj(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let mut args = Args::new(args);
    let (name, value) = (*args.next("key")?, *args.next("value")?);
    fill(ctx, name, Some(value), &parse::set_value(args)?)
}

pub fn setnull(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let mut args = Args::new(args);
    let name = *args.next("key")?;
    fill(ctx, name, None, &parse::set_null(args)?)
}

fn fill(ctx: &mut Context, name: Arg, value: Option<Arg>, fill: &Fill) -> Result<()> {
    let decide = |cache: &mut Cache, visit: &Visit| cache.fill(visit, fill, negative_entries());
    let freshness = KeyVisit::write(ctx, name, Touch::Write, value, decide)?;
    ctx.replier().integer(freshness.to_reply());
    Ok(())
}

pub fn release(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let mut args = Args::new(args);
    let name = *args.next("key")?;
    let (token, why) = parse::release(args)?;
    yes_or_no(ctx, name, |cache, visit| cache.release(visit, token, why))
}

pub fn extend(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let mut args = Args::new(args);
    let name = *args.next("key")?;
    let (token, lease) = parse::extend(args)?;
    yes_or_no(ctx, name, |cache, visit| cache.extend(visit, token, lease))
}

pub fn invalidate(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let mut args = Args::new(args);
    let name = *args.next("key")?;
    let (request, expected) = parse::invalidate(args)?;
    if let Some(expected) = expected
        && !serves(ctx, name, expected)?
    {
        ctx.replier().integer(0);
        return Ok(());
    }
    refusal::learn_memory_limit(ctx.lock());
    yes_or_no(ctx, name, |cache, visit| cache.invalidate(visit, &request))
}

/// A key's declared use can't depend on an option, and a user who may only write must be able to invalidate.
/// So the right to read is checked here.
fn serves(ctx: &mut Context, name: Arg, expected: &[u8]) -> Result<bool> {
    if ctx.denies(c"CACHE.GET", name) {
        return Err(Error::MayNotCompare);
    }
    let now = now(ctx);
    let mut key = ctx.open(name, Touch::Peek);
    let (stored, value) = entry::read(&mut key)?;
    Ok(serves_value(&stored, value, expected, now))
}

/// Stores an entry as a primary decided it. From anyone else it is an overwrite like any other.
pub fn apply(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let mut args = Args::new(args);
    let name = *args.next("key")?;
    let (header, expires, value) = parse::apply(args)?;
    let mut key = ctx.open_to_write(name, Touch::Write);
    let stored = entry::inspect(&key)?;
    if value.is_some() || stored.has_value() {
        put_entry(&mut key, &header, expires, value);
    } else if !key.is_missing() {
        // The value that was to be kept isn't here.
        key.delete();
    }
    drop(key);
    alarm::report(ctx, |cache, now| {
        cache.key_changed(KeyRef { db: ctx.db(), name: name.bytes() }, now);
    });
    ctx.replicate_verbatim();
    ctx.replier().ok();
    Ok(())
}

fn yes_or_no(
    ctx: &mut Context,
    name: Arg,
    decide: impl FnOnce(&mut Cache, &Visit) -> Decision<bool>,
) -> Result<()> {
    let yes = KeyVisit::write(ctx, name, Touch::Write, None, decide)?;
    ctx.replier().integer(yes.into());
    Ok(())
}
