//! Making, filling and asking a filter, with RedisBloom's replies; and the internal command.
//!
//! The server has checked each command's arity.

use cacheshield_core::error::Result;
use cacheshield_core::filter::{FilterError, Spec};
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::filter::{self as parse, Insert};

use super::bytes;
use crate::ffi::{Arg, Context, Touch};
use crate::state::now;
use crate::store::filter::Filter;
use crate::store::room;
use crate::store::slot::{self, Work};

pub fn reserve(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let (spec, room) = (parse::reserve(Args::new(&args[1..]))?, room::gauge(ctx, ctx.flags()));
    slot::decide(ctx, args[0], &[], c"cache.bf.reserve", |filter, work| {
        if filter.is_some() {
            return Err(FilterError::Exists);
        }
        work.made = Some(Filter::create(spec.plan(rand::random()), room(), &mut work.journal)?.into());
        Ok(())
    })?;
    ctx.replier().ok();
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Answers {
    One,
    Array,
}

pub fn add(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    store(ctx, args[0], Insert { create: Some(Spec::default()), items: &args[1..] }, Answers::One)
}

pub fn madd(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    store(ctx, args[0], Insert { create: Some(Spec::default()), items: &args[1..] }, Answers::Array)
}

pub fn insert(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    store(ctx, args[0], parse::insert(Args::new(&args[1..]))?, Answers::Array)
}

/// The first item that can't be stored gets an error as its answer, and is the last to get one.
fn store(
    ctx: &mut Context,
    name: Arg,
    Insert { create, items }: Insert<Arg>,
    answers: Answers,
) -> Result<()> {
    let (out, era, now, flags) = (ctx.replier(), slot::era(ctx), now(ctx), ctx.flags());
    let room = room::gauge(ctx, flags);
    slot::decide(ctx, name, items, c"cache.bf.add", |filter, Work { journal, made }| {
        let filter = match filter {
            Some(filter) => filter,
            None => {
                let plan = create.ok_or(FilterError::NotFound)?.plan(rand::random());
                made.insert(Filter::create(plan, room(), journal)?.into())
            }
        };
        let filter = if flags.is_replay() { filter.follow() } else { filter.settle(era, now, journal) }?;
        // A length that is given afterwards costs the server an allocation.
        let may_stop_short = answers == Answers::Array && !filter.has_room_for(items.len());
        match answers {
            Answers::One => {}
            Answers::Array if may_stop_short => out.open_array(),
            Answers::Array => out.array(items.len()),
        }
        let mut answered = 0;
        let outcome = filter.add(bytes(items), room, journal, |new| {
            out.boolean(new);
            answered += 1;
        });
        if let Err(error) = outcome {
            out.error(&error);
            answered += 1;
        }
        if may_stop_short {
            out.close_array(answered);
        }
        Ok(())
    })
}

pub fn exists(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let found = slot::open(ctx, args[0], Touch::Count, |filter| match filter {
        Some(filter) => Ok(filter.live()?.contains(args[1].bytes())),
        None => Ok(false),
    })?;
    ctx.replier().boolean(found);
    Ok(())
}

pub fn mexists(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let (out, items) = (ctx.replier(), &args[1..]);
    slot::open(ctx, args[0], Touch::Count, |filter| {
        let live = filter.as_deref().map(Filter::live).transpose()?;
        out.array(items.len());
        match live {
            Some(live) => live.contains_each(bytes(items), |found| out.boolean(found)),
            None => items.iter().for_each(|_| out.boolean(false)),
        }
        Ok(())
    })
}

/// Changes a filter as a primary decided it. From anyone else it is held to the limits, and ends trust.
pub fn apply(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let ((change, data), room) = (parse::apply(Args::new(&args[1..]))?, room::gauge(ctx, ctx.flags()));
    slot::change(ctx, args[0], &mut Work::default(), |filter, Work { journal, made }| {
        change.apply(filter, bytes(data), room(), journal).map(|filter| *made = filter.map(Box::new))
    })?;
    ctx.replicate_verbatim();
    ctx.replier().ok();
    Ok(())
}
