//! Making, filling and asking a filter, with RedisBloom's replies; and the internal command.
//!
//! The server has checked each command's arity.

use cacheshield_core::error::Result;
use cacheshield_core::filter::{FilterError, Spec};
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::filter::{self as parse, Insert};

use super::bytes;
use crate::ffi::{Arg, Context, Touch};
use crate::store::filter::allowance;
use crate::store::filter::key::{self, FilterEdit};
use crate::store::filter::native::NativeFilter;
use crate::store::filter::state::at_present;

pub fn reserve(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let (spec, allowance) = (parse::reserve(Args::new(&args[1..]))?, allowance::gauge(ctx, ctx.flags()));
    key::decide(ctx, args[0], &[], c"cache.bf.reserve", |filter, edit| {
        if filter.is_some() {
            return Err(FilterError::Exists);
        }
        edit.made =
            Some(NativeFilter::create(spec.plan(rand::random()), allowance(), &mut edit.journal)?.into());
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
    let (out, flags) = (ctx.replier(), ctx.flags());
    let allowance = allowance::gauge(ctx, flags);
    at_present(ctx, |ctx, present| {
        key::decide(ctx, name, items, c"cache.bf.add", |filter, FilterEdit { journal, made }| {
            let filter = match filter {
                Some(filter) => filter,
                None => {
                    let plan = create.ok_or(FilterError::NotFound)?.plan(rand::random());
                    made.insert(NativeFilter::create(plan, allowance(), journal)?.into())
                }
            };
            let filter =
                if flags.is_replay() { filter.follow(present) } else { filter.review(present, journal) }?;
            // A length that is given afterwards costs the server an allocation.
            let may_stop_short = answers == Answers::Array && !filter.has_room_for(items.len());
            match answers {
                Answers::One => {}
                Answers::Array if may_stop_short => out.open_array(),
                Answers::Array => out.array(items.len()),
            }
            let mut answered = 0;
            let outcome = filter.add(bytes(items), allowance, journal, |new| {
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
    })
}

pub fn exists(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let out = ctx.replier();
    look_up(ctx, args[0], &args[1..], || (), |found| out.boolean(found))
}

pub fn mexists(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let (out, items) = (ctx.replier(), &args[1..]);
    look_up(ctx, args[0], items, || out.array(items.len()), |found| out.boolean(found))
}

/// Calls `start` unless there is an error, then tells `answer` whether each item may have been added.
#[inline]
fn look_up(
    ctx: &mut Context,
    name: Arg,
    items: &[Arg],
    start: impl FnOnce(),
    mut answer: impl FnMut(bool),
) -> Result<()> {
    key::read(ctx, name, Touch::Count, |filter| {
        filter.map(NativeFilter::live).transpose()?;
        start();
        match filter {
            Some(filter) => filter.contains_each(bytes(items), answer)?,
            None => items.iter().for_each(|_| answer(false)),
        }
        Ok(())
    })
}

/// Changes a filter as a primary decided it. From anyone else it is held to the limits, and ends trust.
pub fn apply(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let ((change, data), allowance) =
        (parse::apply(Args::new(&args[1..]))?, allowance::gauge(ctx, ctx.flags()));
    key::edit(ctx, args[0], &mut FilterEdit::default(), |filter, FilterEdit { journal, made }| {
        change.apply(filter, bytes(data), allowance(), journal).map(|filter| *made = filter.map(Box::new))
    })?;
    ctx.replicate_verbatim();
    ctx.replier().ok();
    Ok(())
}
