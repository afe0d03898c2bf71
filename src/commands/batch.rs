//! `CACHE.MGETLOCK`: the single read, key by key, once it is sure that all of them hold what it can read.

use cacheshield_core::cache::Caller;
use cacheshield_core::error::{Error, Result};
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::cache as parse;
use cacheshield_core::request::{KeyRef, Read};
use cacheshield_core::slot::slot_of;
use itertools::Itertools;

use super::read::{contend, finish_keeping, try_serve};
use crate::ffi::{Arg, Context, Touch};
use crate::state::now;
use crate::store::visit::KeyVisit;
use crate::store::{entry, refusal};

/// How many keys ahead of the reply their values are fetched.
const AHEAD: usize = 4;

pub fn mgetlock(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let mut args = Args::new(args);
    let names = parse::batch_keys(&mut args)?;
    let read = parse::batch_read(args, names.len())?;
    refusal::require_primary(ctx)?;
    read_all(ctx, names, &read).inspect(|()| finish_keeping(ctx, &read))
}

fn read_all(ctx: &mut Context, names: &[Arg], read: &Read) -> Result<()> {
    let kept_in = read.keep.then(|| ctx.db());
    let kept = |index: usize| kept_in.map(|db| KeyRef { db, name: names[index].bytes() });
    let (lock, out, now, flags) = (ctx.lock(), ctx.replier(), now(ctx), ctx.flags());
    if flags.is_cluster() {
        check_routing(ctx, names)?;
    }
    let mut batch = ctx.open_batch(names, Touch::Count);
    batch.iter().try_for_each(entry::check_type)?;
    out.array(names.len());

    // The handles serve up to the first key that needs the lease book. A grant may move any value.
    batch.iter().take(AHEAD).for_each(|key| key.prefetch());
    let first_unserved = (0..names.len()).find_map(|index| {
        batch.iter().nth(index + AHEAD).inspect(|key| key.prefetch());
        try_serve(lock, out, batch.key(index), read, kept(index), now)
            .transpose()
            .map(|found| (index, found.map(Some)))
    });
    drop(batch);
    let Some((start, first)) = first_unserved else { return Ok(()) };

    let caller = Caller { client: ctx.client_id(), can_block: false };
    let refusal = refusal::judge(ctx, flags, names[0]);
    let mut first = Some(first);
    for (index, &name) in names.iter().enumerate().skip(start) {
        let found = first.take().unwrap_or_else(|| {
            try_serve(lock, out, &mut ctx.fetch(name, Touch::Peek), read, kept(index), now)
        });
        let result = found.and_then(|unserved| {
            let Some((stored, look)) = unserved else { return Ok(()) };
            contend(ctx, KeyVisit::new(ctx, name, stored, now, refusal), look, &read.nth(index), caller)
        });
        // A key that can't be granted its lease fails alone.
        result.unwrap_or_else(|error| out.error(&error));
    }
    Ok(())
}

/// The server may have routed the command by its first key alone. This does what it does for `MGET`.
fn check_routing(ctx: &mut Context, names: &[Arg]) -> Result<()> {
    if !names.iter().map(|name| slot_of(name.bytes())).all_equal() {
        return Err(Error::CrossSlot);
    }
    // While a slot moves, a key that is missing here may be on the other node. One of them settles that.
    let mut others = names.iter().filter(|name| name.bytes() != names[0].bytes());
    match others.find(|&&name| ctx.open(name, Touch::Peek).is_missing()) {
        Some(&missing) if !ctx.serves(&[names[0], missing]) => Err(Error::SlotIsMoving),
        _ => Ok(()),
    }
}
