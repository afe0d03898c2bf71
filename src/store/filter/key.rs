//! The steps around every command on a filter's key: open it, let the core decide, then store, replicate
//! and announce what the journal says.

use std::ffi::CStr;

use cacheshield_core::error::{Error, Result};
use cacheshield_core::filter::{FORMAT_VERSION_TEXT, FilterChange, FilterError, Journal};
use cacheshield_core::request::KeyRef;

use super::native::{self, APPLY, NativeFilter};
use super::state::SCHEDULE;
use crate::ffi::{Arg, Context, EVICTED_LAST, EventClass, Key, Lines, OwnedString, Touch, Word, builtin};
use crate::state::now;

/// Lends the key's filter, if it has one.
#[inline]
pub fn read<R>(
    ctx: &mut Context,
    name: Arg,
    touch: Touch,
    body: impl FnOnce(Option<&NativeFilter>) -> Result<R, FilterError>,
) -> Result<R> {
    Ok(body(filter_in(&mut ctx.open(name, touch))?.as_deref())?)
}

#[inline]
fn filter_in<'k>(key: &'k mut Key) -> Result<Option<&'k mut NativeFilter>> {
    let missing = key.is_missing();
    match key.native_mut::<NativeFilter>() {
        None if !missing => Err(Error::WrongType),
        filter => Ok(filter),
    }
}

/// What a command did to a filter's key.
#[derive(Default)]
pub struct FilterEdit {
    pub journal: Journal<Lines>,
    /// A filter to put in the key.
    pub made: Option<Box<NativeFilter>>,
}

/// Lets `body` change, replace or delete the key's filter. If its journal shows a change, watchers and
/// tracking clients are told.
#[inline]
pub fn edit<R>(
    ctx: &mut Context,
    name: Arg,
    edit: &mut FilterEdit,
    body: impl FnOnce(Option<&mut NativeFilter>, &mut FilterEdit) -> Result<R, FilterError>,
) -> Result<R> {
    let mut key = ctx.open_to_write(name, Touch::Write);
    let result = body(filter_in(&mut key)?, edit);
    if let Some(filter) = edit.made.take() {
        key.set_native::<NativeFilter>(filter);
    }
    if edit.journal.delete_key {
        key.delete();
    }
    if !edit.journal.is_empty() {
        key.mark_changed();
    }
    if let Some(filter) = key.native::<NativeFilter>().filter(|_| edit.journal.is_more_than_adds()) {
        plan_sweep(key.context(), name, filter);
        if filter.standing.is_trusted_or_building() {
            // A guard that is new or has grown would be the first victim of the eviction that it brings about.
            key.set_frequency(EVICTED_LAST);
        }
    }
    if !edit.journal.retired.is_empty() {
        native::free(std::mem::take(&mut edit.journal.retired));
    }
    Ok(result?)
}

/// Notes when the sweep should next look at this key, if ever.
fn plan_sweep(ctx: &Context, name: Arg, filter: &NativeFilter) {
    let (key, due) = (KeyRef { db: ctx.db(), name: name.bytes() }, filter.sweep_due(now(ctx)));
    SCHEDULE.with(ctx.lock(), |schedule| schedule.set(key, due));
}

/// Runs a primary's decision and replicates it. `items` are those that it may add, and `event` is raised if it
/// did anything.
#[inline]
pub fn decide<R>(
    ctx: &mut Context,
    name: Arg,
    items: &[Arg],
    event: &CStr,
    body: impl FnOnce(Option<&mut NativeFilter>, &mut FilterEdit) -> Result<R, FilterError>,
) -> Result<R> {
    let mut done = FilterEdit::default();
    let result = edit(ctx, name, &mut done, body);
    let journal = &done.journal;
    for &change in &journal.changes {
        replicate(ctx, name, change, &[]);
    }
    // An add that needed no decision goes on as it came, which costs least. A replica may lack the aliases.
    if journal.items > 0 && journal.is_plain_add_of(items.len()) && ctx.command_name().starts_with(b"cache.")
    {
        ctx.replicate_verbatim();
    } else if journal.items > 0 {
        replicate(ctx, name, FilterChange::Add, &items[..journal.items]);
    }
    if journal.delete_key {
        ctx.replicate(builtin::DEL, [name]);
    }
    if !journal.is_empty() {
        ctx.notify(EventClass::Module, event, name);
    }
    if journal.delete_key {
        ctx.notify(EventClass::Generic, c"del", name);
    }
    result
}

fn replicate(ctx: &Context, name: Arg, change: FilterChange, items: &[Arg]) {
    static VERSION: Word = Word::new(FORMAT_VERSION_TEXT);
    ctx.replicate_with_tail(
        APPLY,
        [name, VERSION.arg(ctx.lock()), OwnedString::new(&change.encode()).arg()],
        items,
    );
}
