//! The reads. A hit opens its key once, allocates nothing and doesn't consult the lease book.

use std::ops::Range;

use cacheshield_core::cache::{Caller, Memory, Outcome};
use cacheshield_core::entry::Stored;
use cacheshield_core::error::Result;
use cacheshield_core::look::{self, Look};
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::cache as parse;
use cacheshield_core::reply::{Reply, State};
use cacheshield_core::request::Read;
use cacheshield_core::time::{Instant, Span};

use crate::ffi::{Arg, Context, Touch};
use crate::state::{now, with_cache};
use crate::store::entry::Opened;
use crate::store::turn::Turn;
use crate::store::{memory, reply, waiters};

pub fn getlock(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    read_one(ctx, args, 0.0)
}

pub fn xfetch(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    read_one(ctx, args, 1.0)
}

#[inline]
fn read_one(ctx: &mut Context, args: &[Arg], beta: f64) -> Result<()> {
    let mut args = Args::new(args);
    let name = *args.next("key")?;
    guarded_read(ctx, name, &parse::read(args, beta)?, |_| Ok(true))
}

/// `may_exist` is asked only when the key has nothing to serve. If it says no, the reply is `null`.
#[inline]
pub fn guarded_read(
    ctx: &mut Context,
    name: Arg,
    read: &Read,
    may_exist: impl FnOnce(&mut Context) -> Result<bool>,
) -> Result<()> {
    let now = now(ctx);
    let Some((stored, look)) = try_serve(ctx, name, read, now)? else { return Ok(()) };
    if look == Look::Nothing && !may_exist(ctx)? {
        reply::send(ctx.lock(), ctx.replier(), &Reply::new(State::Null, Span::ZERO), None);
        return Ok(());
    }
    let flags = ctx.flags();
    let memory = memory::judge(ctx, flags, name);
    let caller = Caller { client: ctx.client_id(), can_block: flags.can_block() };
    contend(ctx, Turn::new(ctx, name, stored, now, memory), look, read, caller)
}

pub fn get(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let mut args = Args::new(args);
    let name = *args.next("key")?;
    let fresh_only = parse::get(args)?;
    let (lock, out, now) = (ctx.lock(), ctx.replier(), now(ctx));
    let mut key = Opened::new(ctx, name, Touch::Count)?;
    let served = look::serve(&key.stored.at(now).content, fresh_only, now);
    reply::send(lock, out, &served.unwrap_or(Reply::new(State::Miss, Span::ZERO)), key.value());
    Ok(())
}

pub fn mgetlock(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let mut args = Args::new(args);
    let names = parse::batch_keys(&mut args)?;
    let read = parse::batch_read(args, names.len())?;
    let (out, now, flags) = (ctx.replier(), now(ctx), ctx.flags());
    let memory = memory::judge(ctx, flags, names[0]);
    // Every error is found before the first grant.
    for &name in names {
        let stored = Opened::new(ctx, name, Touch::Peek)?.stored;
        if memory == Memory::Full {
            Turn::new(ctx, name, stored, now, memory).run(
                ctx,
                |cache, visit| cache.check_read(visit, &read),
                |_, ok| ok,
            )?;
        }
    }
    let caller = Caller { client: ctx.client_id(), can_block: false };
    out.array(names.len());
    for &name in names {
        let result = try_serve(ctx, name, &read, now).and_then(|unserved| match unserved {
            Some((stored, look)) => {
                contend(ctx, Turn::new(ctx, name, stored, now, memory), look, &read, caller)
            }
            None => Ok(()),
        });
        // Another module's notification handler may have changed the key since. The array must stay whole.
        result.unwrap_or_else(|error| out.error(&error));
    }
    Ok(())
}

pub fn mgetlock_keys(args: &[Arg]) -> Range<usize> {
    1..1 + parse::batch_keys(&mut Args::new(args)).map_or(0, <[Arg]>::len)
}

/// Replies if no lease comes into it. Otherwise returns what it found.
#[inline]
fn try_serve(ctx: &mut Context, name: Arg, read: &Read, now: Instant) -> Result<Option<(Stored, Look)>> {
    let (lock, out) = (ctx.lock(), ctx.replier());
    let mut key = Opened::new(ctx, name, Touch::Count)?;
    match with_cache(lock, |cache| cache.look(&key.stored, read, now)) {
        Look::Served(served) => {
            reply::send(lock, out, &served, key.value());
            Ok(None)
        }
        look => Ok(Some((key.stored, look))),
    }
}

/// The rest of a read that wants the lease.
#[inline(never)]
fn contend(ctx: &mut Context, turn: Turn, look: Look, read: &Read, caller: Caller) -> Result<()> {
    let (lock, out, name) = (ctx.lock(), ctx.replier(), turn.name);
    turn.run(
        ctx,
        |cache, visit| cache.read(visit, look, read, caller),
        |ctx, outcome| {
            match outcome? {
                Outcome::Block => waiters::block(ctx),
                Outcome::Reply(decided) if decided.state.has_value() => {
                    reply::send(lock, out, &decided, Opened::new(ctx, name, Touch::Peek)?.value());
                }
                Outcome::Reply(decided) => reply::send(lock, out, &decided, None),
            }
            Ok(())
        },
    )
}
