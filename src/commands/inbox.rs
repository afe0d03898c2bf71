//! Reading an inbox, and withdrawing tickets from one.

use cacheshield_core::cache::Caller;
use cacheshield_core::error::Result;
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::cache as parse;

use crate::ffi::{Arg, Context};
use crate::state::{now, with_cache};
use crate::store::{alarm, mail, refusal};

pub fn inbox(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let listen = parse::listen(Args::new(args))?;
    refusal::require_primary(ctx)?;
    refusal::learn_memory_limit(ctx.lock());
    let caller = Caller { client: ctx.client_id(), can_block: ctx.flags().can_block() };
    with_cache(ctx.lock(), |cache| cache.listen(listen, caller, now(ctx)))?;
    mail::block(ctx);
    mail::send(ctx);
    alarm::set(ctx, with_cache(ctx.lock(), |cache| cache.next_due()));
    Ok(())
}

pub fn withdraw(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let (id, tickets) = parse::withdraw(Args::new(args))?;
    let ended = alarm::report(ctx, |cache, now| cache.withdraw(id, tickets, now));
    ctx.replier().integer(ended as i64);
    Ok(())
}
