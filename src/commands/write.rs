//! Fills, invalidation, and what a holder does with its lease.

use cacheshield_core::error::Result;
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::cache as parse;
use cacheshield_core::request::{Fill, KeyRef};

use crate::ffi::{Arg, Context, Touch};
use crate::store::commit::put_entry;
use crate::store::entry::{check_type, negative_entries};
use crate::store::turn::Turn;
use crate::store::wake;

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
    Turn::open(ctx, name, Touch::Write)?.offering(value).run(
        ctx,
        |cache, visit| cache.fill(visit, fill, negative_entries()),
        |ctx, freshness| ctx.replier().integer(freshness.to_reply()),
    );
    Ok(())
}

pub fn release(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let mut args = Args::new(args);
    let name = *args.next("key")?;
    let (token, backoff) = parse::release(args)?;
    Turn::open(ctx, name, Touch::Write)?.run(
        ctx,
        |cache, visit| cache.release(visit, token, backoff),
        yes_or_no,
    );
    Ok(())
}

pub fn extend(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let mut args = Args::new(args);
    let name = *args.next("key")?;
    let (token, lease) = parse::extend(args)?;
    Turn::open(ctx, name, Touch::Write)?.run(
        ctx,
        |cache, visit| cache.extend(visit, token, lease),
        yes_or_no,
    );
    Ok(())
}

pub fn invalidate(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let mut args = Args::new(args);
    let name = *args.next("key")?;
    let request = parse::invalidate(args)?;
    Turn::open(ctx, name, Touch::Write)?.run(
        ctx,
        |cache, visit| cache.invalidate(visit, &request),
        yes_or_no,
    );
    Ok(())
}

/// Stores an entry as a primary decided it. From anyone else it is an overwrite like any other.
pub fn apply(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let mut args = Args::new(args);
    let name = *args.next("key")?;
    let (header, expires, value) = parse::apply(args)?;
    check_type(&ctx.open(name, Touch::Write))?;
    put_entry(ctx.open_to_write(name, Touch::Peek), &header, expires, value);
    wake::report(ctx, |cache, now| {
        cache.key_changed(KeyRef { db: ctx.db(), name: name.bytes() }, now);
    });
    ctx.replicate_verbatim();
    ctx.replier().ok();
    Ok(())
}

fn yes_or_no(ctx: &mut Context, yes: bool) {
    ctx.replier().integer(yes.into());
}
