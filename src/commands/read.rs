//! The reads of one key. A hit opens its key once, allocates nothing and doesn't consult the lease book.

use cacheshield_core::cache::{Caller, Outcome};
use cacheshield_core::entry::Stored;
use cacheshield_core::error::Result;
use cacheshield_core::look::Look;
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::cache as parse;
use cacheshield_core::reply::{Reply, State};
use cacheshield_core::request::{KeyRef, Read};
use cacheshield_core::time::{Instant, Span};

use crate::ffi::{Arg, Context, Key, Lock, Replier, Touch};
use crate::state::{now, with_cache};
use crate::store::visit::KeyVisit;
use crate::store::{alarm, entry, mail, refusal, reply};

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
#[inline(always)]
pub fn guarded_read(
    ctx: &mut Context,
    name: Arg,
    read: &Read,
    may_exist: impl FnOnce(&mut Context) -> Result<bool>,
) -> Result<()> {
    refusal::require_primary(ctx)?;
    let now = now(ctx);
    let (lock, out) = (ctx.lock(), ctx.replier());
    let kept = read.keep.then(|| KeyRef { db: ctx.db(), name: name.bytes() });
    let unserved = try_serve(lock, out, &mut ctx.fetch(name, Touch::Count), read, kept, now)?;
    finish_keeping(ctx, read);
    let Some((stored, look)) = unserved else { return Ok(()) };
    if look == Look::Nothing && !may_exist(ctx)? {
        reply::send(lock, out, &Reply::new(State::Null, Span::ZERO), None);
        return Ok(());
    }
    let flags = ctx.flags();
    let refusal = refusal::judge(ctx, flags, name);
    let caller = Caller { client: ctx.client_id(), can_block: flags.can_block() };
    contend(ctx, KeyVisit::new(ctx, name, stored, now, refusal), look, read, caller)
}

pub fn get(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let mut args = Args::new(args);
    let name = *args.next("key")?;
    let fresh_only = parse::get(args)?;
    let (lock, out, now) = (ctx.lock(), ctx.replier(), now(ctx));
    let mut key = ctx.fetch(name, Touch::Count);
    let (stored, value) = entry::read(&mut key)?;
    let served = with_cache(lock, |cache| cache.get(&stored, fresh_only, now));
    reply::send(lock, out, &served.unwrap_or(Reply::new(State::Miss, Span::ZERO)), Some(value));
    Ok(())
}

/// Replies if no lease comes into it. Otherwise returns what it found. `kept` names the key for a read with `KEEP`.
#[inline(always)]
pub(super) fn try_serve(
    lock: Lock,
    out: Replier,
    key: &mut Key,
    read: &Read,
    kept: Option<KeyRef>,
    now: Instant,
) -> Result<Option<(Stored, Look)>> {
    let (stored, value) = entry::read(key)?;
    match with_cache(lock, |cache| cache.look(&stored, read, now)) {
        Look::Served(served) => {
            match kept.filter(|_| matches!(stored, Stored::Entry { .. })) {
                Some(name) => serve_copy(out, key, name, read, &served, now),
                None => reply::serve(lock, out, &served, value, read.brief),
            }
            Ok(None)
        }
        look => Ok(Some((stored, look))),
    }
}

#[inline(never)]
fn serve_copy(out: Replier, key: &Key, name: KeyRef, read: &Read, served: &Reply, now: Instant) {
    let (lock, entry) = (key.lock(), entry::decode(key.native::<entry::Entry>().expect("it holds an entry")));
    match with_cache(lock, |cache| cache.keep(name, &entry, read, served, now)) {
        Some(keep) => reply::send_to_keep(lock, out, served, entry.value, keep),
        None => reply::serve(lock, out, served, entry.value, read.brief),
    }
}

/// A watched key has a time, and may have taken another's room.
#[inline]
pub(super) fn finish_keeping(ctx: &Context, read: &Read) {
    if read.keep {
        alarm::report(ctx, |_, _| ());
    }
}

/// The rest of a read that wants the lease.
#[inline(never)]
pub(super) fn contend(
    ctx: &mut Context,
    visit: KeyVisit,
    look: Look,
    read: &Read,
    caller: Caller,
) -> Result<()> {
    let (lock, out, name) = (ctx.lock(), ctx.replier(), visit.name);
    visit.read(
        ctx,
        |cache, visit| cache.read(visit, look, read, caller),
        |ctx, outcome| {
            match outcome? {
                Outcome::Block => mail::block(ctx),
                Outcome::Reply(decided) if decided.state.has_value() => {
                    reply::send(lock, out, &decided, Some(entry::value(&mut ctx.open(name, Touch::Peek))));
                }
                Outcome::Reply(decided) => reply::send(lock, out, &decided, None),
            }
            Ok(())
        },
    )
}
