//! `EXPIRE` and `INCRBY`, for a value that may be an entry.

use cacheshield_core::cache::{Cache, sum};
use cacheshield_core::error::Result;
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::cache as parse;

use crate::ffi::{Arg, Context, OwnedString, Touch};
use crate::state::now;
use crate::store::commit::Offered;
use crate::store::entry;
use crate::store::visit::KeyVisit;

pub fn expire(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let mut args = Args::new(args);
    let name = *args.next("key")?;
    let ttl = parse::expire(args)?;
    let prints = entry::prints(&ctx.open(name, Touch::Peek));
    let found = KeyVisit::write(ctx, name, Touch::Write, Offered::default(), |cache, visit| {
        cache.expire(visit, ttl, &prints)
    })?;
    ctx.replier().integer(found.into());
    Ok(())
}

pub fn incrby(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let mut args = Args::new(args);
    let name = *args.next("key")?;
    let (increment, now, out) = (parse::increment(args)?, now(ctx), ctx.replier());
    let mut key = ctx.open(name, Touch::Peek);
    let prints = &entry::prints(&key);
    let (stored, value) = entry::read(&mut key)?;
    let total = stored.at(now).content.is_fresh(now).then(|| sum(value, increment)).transpose()?;
    drop(key);
    if let Some(total) = total {
        let text = OwnedString::new(total.to_string().as_bytes());
        if KeyVisit::write(
            ctx,
            name,
            Touch::Write,
            Offered { value: Some(text.arg()), prints },
            Cache::replace,
        )? {
            out.integer(total);
            return Ok(());
        }
    }
    out.nil();
    Ok(())
}
