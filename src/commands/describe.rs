//! The commands for a person who is debugging.

use cacheshield_core::cache::Ending;
use cacheshield_core::entry::{Content, Stored};
use cacheshield_core::error::{Error, Result};
use cacheshield_core::look::serve;
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::cache as parse;
use cacheshield_core::reply::State;
use cacheshield_core::request::KeyRef;
use cacheshield_core::tags::Standing;
use cacheshield_core::time::{Instant, Span};

use super::filter::describe;
use crate::ffi::{Arg, Context, Replier, Touch};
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
    let (activity, (failures, last_failure), default_delta) = with_cache(lock, |cache| {
        let key = KeyRef { db, name: name.bytes() };
        (cache.activity(key, now), cache.recent_failures(key, now), cache.settings.delta)
    });
    let ended_by = match standing {
        Standing::Valid => None,
        Standing::StaleUntil(_) | Standing::Invalidated => Some("tag"),
        Standing::Forgotten => Some("forgotten"),
    };
    let fields = [
        ("type", text(Some(kind))),
        ("state", text(Some(state.name()))),
        ("size", Field::Number(if state.has_value() { value.len() as i64 } else { 0 })),
        ("fresh_ms", ms(now.until(fresh_until))),
        ("gone_ms", ms(now.until(header.content.end()))),
        ("delta_ms", ms(pace.map_or(default_delta, |pace| pace.delta))),
        ("hold_ms", ms(now.until(header.hold_until).max(activity.hold_left))),
        ("lease_ms", ms(activity.lease_left)),
        ("backoff_ms", ms(activity.backoff_left)),
        ("pass_ms", ms(activity.pass_left)),
        ("waiters", Field::Number(activity.waiters as i64)),
        ("tags", Field::Number(tags as i64)),
        ("ended_by", text(ended_by)),
        ("stale_by", text(header.content.stale_by(now))),
        ("failures", Field::Number(failures as i64)),
        ("last_failure_ms", last_failure.map_or(Field::Bytes(None), ms)),
    ];
    send_map(out, &fields);
    Ok(())
}

pub fn loads(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let (which, count) = parse::loads(Args::new(args))?;
    // Redis 7.0 puts a module's commands in no ACL category, so `-@admin` alone would leave this one open.
    if !ctx.is_admin() {
        return Err(Error::MayNotSeeKeys);
    }
    let (out, now) = (ctx.replier(), now(ctx));
    let loads = with_cache(ctx.lock(), |cache| cache.loads(which, count, now));
    out.array(loads.len());
    for load in loads {
        let fields = [
            ("key", Field::Bytes(Some(&load.key))),
            ("db", Field::Number(load.db.into())),
            ("ms", ms(load.took)),
            ("state", text(Some(load.ending.map_or("running", Ending::name)))),
            ("ago_ms", ms((load.began + load.took).until(now))),
            ("limit", Field::Bytes(load.limit.as_deref())),
            ("waiters", Field::Number(load.waiters as i64)),
        ];
        send_map(out, &fields);
    }
    Ok(())
}

pub fn resetstat(ctx: &mut Context, _: &[Arg]) -> Result<()> {
    with_cache(ctx.lock(), |cache| cache.reset_stats());
    ctx.replier().ok();
    Ok(())
}

enum Field<'a> {
    Number(i64),
    Bytes(Option<&'a [u8]>),
}

fn ms(span: Span) -> Field<'static> {
    Field::Number(span.to_reply())
}

fn text(text: Option<&str>) -> Field<'_> {
    Field::Bytes(text.map(str::as_bytes))
}

fn send_map(out: Replier, fields: &[(&str, Field)]) {
    out.map(fields.len());
    for (name, field) in fields {
        out.bytes(name.as_bytes());
        match *field {
            Field::Number(number) => out.integer(number),
            Field::Bytes(Some(bytes)) => out.bytes(bytes),
            Field::Bytes(None) => out.nil(),
        }
    }
}
