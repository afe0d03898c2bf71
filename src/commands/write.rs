//! Fills, invalidation, and what a holder does with its lease.

use cacheshield_core::cache::{Cache, Decision, Visit};
use cacheshield_core::error::{Error, Result};
use cacheshield_core::look::serves_value;
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::cache::{self as parse, Applied};
use cacheshield_core::request::{Fill, KeyRef};

use super::tags;
use crate::ffi::{Arg, Context, Touch};
use crate::state::now;
use crate::store::commit::{Offered, put_entry, turn_down};
use crate::store::entry::{self, negative_entries};
use crate::store::visit::KeyVisit;
use crate::store::{alarm, lineage, refusal};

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
    let command = if value.is_some() { c"CACHE.SETJ" } else { c"CACHE.SETNULL" };
    tags::authorise(ctx, command, &fill.tags.names)?;
    let offered = Offered { value, prints: &fill.tags.prints };
    let decide = |cache: &mut Cache, visit: &Visit| cache.fill(visit, fill, negative_entries());
    let freshness = KeyVisit::write(ctx, name, Touch::Write, offered, decide)?;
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
    if ctx.denies(c"CACHE.GET", &[name]) {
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
    let Applied { entry, expires, keeps_value } = parse::apply(args)?;
    let is_trusted = entry.tags.is_none_or(|tags| lineage::is_own(ctx.lock(), ctx.flags(), tags.stamp));
    let mut key = ctx.open_to_write(name, Touch::Write);
    let stored = entry::inspect(&mut key)?;
    if is_trusted {
        if !keeps_value || stored.has_value() {
            put_entry(&mut key, entry, expires, keeps_value);
        } else if !key.is_missing() {
            // The value that was to be kept isn't here.
            key.delete();
        }
        key.close().replicate_verbatim();
    } else {
        turn_down(key, entry, expires);
    }
    alarm::report(ctx, |cache, now| {
        cache.key_changed(KeyRef { db: ctx.db(), name: name.bytes() }, now);
    });
    ctx.replier().ok();
    Ok(())
}

fn yes_or_no(
    ctx: &mut Context,
    name: Arg,
    decide: impl FnOnce(&mut Cache, &Visit) -> Decision<bool>,
) -> Result<()> {
    let yes = KeyVisit::write(ctx, name, Touch::Write, Offered::default(), decide)?;
    ctx.replier().integer(yes.into());
    Ok(())
}
