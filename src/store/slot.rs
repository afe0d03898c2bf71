//! The steps around every command on a filter's key: open it, let the core decide, then store, replicate
//! and announce what the journal says.

use std::ffi::CStr;

use cacheshield_core::error::{Error, Result};
use cacheshield_core::filter::{Change, Era, FORMAT_VERSION_TEXT, FilterError, Journal, Upheavals};

use super::filter::{self, APPLY, Filter};
use crate::ffi::{Arg, Context, EVICTED_LAST, EventClass, Key, Lines, Locked, OwnedString, Touch, Word};

pub static UPHEAVALS: Locked<Upheavals> = Locked::new(Upheavals::new());

#[inline]
pub fn era(ctx: &Context) -> Era {
    UPHEAVALS.with(ctx.lock(), |upheavals| upheavals.era(ctx.db()))
}

/// Lends the key's filter, if it has one.
#[inline]
pub fn open<R>(
    ctx: &mut Context,
    name: Arg,
    touch: Touch,
    body: impl FnOnce(Option<&mut Filter>) -> Result<R, FilterError>,
) -> Result<R> {
    Ok(body(filter_in(&mut ctx.open(name, touch))?)?)
}

#[inline]
fn filter_in<'k>(key: &'k mut Key) -> Result<Option<&'k mut Filter>> {
    let missing = key.is_missing();
    match key.native_mut::<Filter>() {
        None if !missing => Err(Error::WrongType),
        filter => Ok(filter),
    }
}

/// What a command did.
#[derive(Default)]
pub struct Work {
    pub journal: Journal<Lines>,
    /// A filter to put in the key.
    pub made: Option<Box<Filter>>,
}

/// Lets `body` change or replace the key's filter. If its journal shows a change, watchers and
/// tracking clients are told.
#[inline]
pub fn change<R>(
    ctx: &mut Context,
    name: Arg,
    work: &mut Work,
    body: impl FnOnce(Option<&mut Filter>, &mut Work) -> Result<R, FilterError>,
) -> Result<R> {
    let mut key = ctx.open_to_write(name, Touch::Write);
    let result = body(filter_in(&mut key)?, work);
    if let Some(filter) = work.made.take() {
        key.set_native::<Filter>(filter);
    }
    if !work.journal.is_empty() {
        key.mark_changed();
    }
    if work.journal.is_more_than_adds()
        && key.native::<Filter>().is_some_and(|filter| filter.standing.is_guard())
    {
        // A guard that is new or has grown would be the first victim of the eviction that it brings about.
        key.set_frequency(EVICTED_LAST);
    }
    if !work.journal.retired.is_empty() {
        filter::free(std::mem::take(&mut work.journal.retired));
    }
    Ok(result?)
}

/// Runs a primary's decision and replicates it. `items` are those that it may add, and `event` is raised if it
/// did anything.
#[inline]
pub fn decide<R>(
    ctx: &mut Context,
    name: Arg,
    items: &[Arg],
    event: &CStr,
    body: impl FnOnce(Option<&mut Filter>, &mut Work) -> Result<R, FilterError>,
) -> Result<R> {
    let mut work = Work::default();
    let result = change(ctx, name, &mut work, body);
    let Journal { ref changes, items: added, .. } = work.journal;
    for &change in changes {
        replicate(ctx, name, change, &[]);
    }
    // An add that needed no decision goes on as it came, which costs least. A replica may lack the aliases.
    if added > 0 && added == items.len() && changes.is_empty() && ctx.command_name().starts_with(b"cache.") {
        ctx.replicate_verbatim();
    } else if added > 0 {
        replicate(ctx, name, Change::Add, &items[..added]);
    }
    if !work.journal.is_empty() {
        ctx.notify(EventClass::Module, event, name);
    }
    result
}

fn replicate(ctx: &Context, name: Arg, change: Change, items: &[Arg]) {
    static VERSION: Word = Word::new(FORMAT_VERSION_TEXT);
    ctx.replicate_with_tail(
        APPLY,
        [name, VERSION.arg(ctx.lock()), OwnedString::new(&change.encode()).arg()],
        items,
    );
}
