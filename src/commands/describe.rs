//! The commands for a person who is debugging.

use cacheshield_core::entry::{Content, Stored};
use cacheshield_core::error::Result;
use cacheshield_core::look::serve;
use cacheshield_core::protocol::args::Args;
use cacheshield_core::reply::State;
use cacheshield_core::request::KeyRef;
use cacheshield_core::tags::Standing;
use cacheshield_core::time::Instant;

use super::filter::describe;
use crate::ffi::{Arg, Context, Touch};
use crate::state::{now, with_cache};
use crate::store::entry::{self, Entry};

pub fn info(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let name = *Args::new(args).next("key")?;
    if describe(ctx, name) { Ok(()) } else { describe_entry(ctx, name) }
}

fn describe_entry(ctx: &mut Context, name: Arg) -> Result<()> {
    let (lock, out, db, now) = (ctx.lock(), ctx.replier(), ctx.db(), now(ctx));
    let mut key = ctx.open(name, Touch::Peek);
    let (tags, standing) = key.native_mut::<Entry>().map_or((0, Standing::Valid), |bytes| {
        let standing = with_cache(lock, |cache| cache.review(bytes));
        (entry::decode(bytes).tags.map_or(0, |tags| tags.prints.len()), standing)
    });
    let (stored, value) = entry::read(&mut key)?;
    let kind = match stored {
        Stored::Nothing => {
            out.nil();
            return Ok(());
        }
        Stored::Plain { .. } => "string",
        Stored::Entry { .. } => "entry",
    };
    let header = stored.at(now);
    let state = serve(&header.content, false, now).map_or(State::Miss, |reply| reply.state);
    let (fresh_until, pace) = match header.content {
        Content::Value { fresh_until, pace, .. } => (fresh_until, pace),
        Content::Negative { until } => (until, None),
        Content::Marker => (Instant::PAST, None),
    };
    let (activity, default_delta) = with_cache(lock, |cache| {
        (cache.activity(KeyRef { db, name: name.bytes() }, now), cache.settings.delta)
    });
    let texts = [("type", kind), ("state", state.name())];
    let numbers = [
        ("size", if state.has_value() { value.len() as i64 } else { 0 }),
        ("fresh_ms", now.until(fresh_until).to_reply()),
        ("gone_ms", now.until(header.content.end()).to_reply()),
        ("delta_ms", pace.map_or(default_delta, |pace| pace.delta).to_reply()),
        ("hold_ms", now.until(header.hold_until).max(activity.hold_left).to_reply()),
        ("lease_ms", activity.lease_left.to_reply()),
        ("backoff_ms", activity.backoff_left.to_reply()),
        ("pass_ms", activity.pass_left.to_reply()),
        ("waiters", activity.waiters as i64),
        ("tags", tags as i64),
    ];
    out.map(texts.len() + numbers.len() + 1);
    for (field, text) in texts {
        out.bytes(field.as_bytes());
        out.bytes(text.as_bytes());
    }
    for (field, number) in numbers {
        out.bytes(field.as_bytes());
        out.integer(number);
    }
    out.bytes(b"ended_by");
    match standing {
        Standing::Valid => out.nil(),
        Standing::StaleUntil(_) | Standing::Invalidated => out.bytes(b"tag"),
        Standing::Forgotten => out.bytes(b"forgotten"),
    }
    Ok(())
}

pub fn resetstat(ctx: &mut Context, _: &[Arg]) -> Result<()> {
    with_cache(ctx.lock(), |cache| cache.reset_stats());
    ctx.replier().ok();
    Ok(())
}
