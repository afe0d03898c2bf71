//! The arguments of the filter commands, from just after their keys.

use std::str::FromStr;

use super::args::{Args, position, words};
use super::cache::inbox_id;
use super::values::{self, Duration};
use crate::error::{Error, Quoted, Result};
use crate::filter::{FORMAT_VERSION_TEXT, FilterChange, FilterError, Spec};
use crate::time::Span;

/// `ADD`, `MADD` or `INSERT`.
pub struct Insert<'a, A> {
    /// What to make if the key is missing.
    pub create: Option<Spec>,
    pub items: &'a [A],
}

pub struct Begin<'a> {
    pub spec: Spec,
    /// `NX`: leave a build that is under way alone.
    pub yields: bool,
    pub timeout: Option<Span>,
    /// Leave alone a filter whose trust is younger than this.
    pub older: Option<Span>,
    /// The id of the builder's inbox.
    pub inbox: Option<&'a [u8]>,
}

words! {
    /// A field of `BF.INFO`.
    pub enum InfoField {
        Capacity = "CAPACITY",
        Size = "SIZE",
        Filters = "FILTERS",
        Items = "ITEMS",
        Expansion = "EXPANSION",
    }
}

words! {
    pub enum ReserveOption { Expansion = "EXPANSION", NonScaling = "NONSCALING" }
}

words! {
    pub enum InsertOption {
        Items = "ITEMS",
        Capacity = "CAPACITY",
        Rate = "ERROR",
        Expansion = "EXPANSION",
        NoCreate = "NOCREATE",
        NonScaling = "NONSCALING",
    }
}

words! {
    pub enum BeginOption { Yield = "NX", Timeout = "TIMEOUT", Older = "OLDER", Inbox = "INBOX" }
}

words! {
    enum LoadOption { Aliases = "bf-aliases" }
}

words! {
    enum Switch { No = "no", Yes = "yes" }
}

pub fn reserve<A: AsRef<[u8]>>(mut args: Args<A>) -> Result<Spec> {
    let (rate, capacity) = rate_and_capacity(&mut args)?;
    let (mut expansion, mut scaling) = (None, true);
    args.options(ReserveOption::ALL, |option, args| {
        let word = option.word();
        match option {
            ReserveOption::Expansion => expansion = Some(number(args.value(word)?, FilterError::Expansion)?),
            ReserveOption::NonScaling => scaling = false,
        }
        Ok(())
    })?;
    let expansion = match (expansion, scaling) {
        (Some(1..), false) => return Err(FilterError::CannotExpand.into()),
        (None, true) => Spec::default().expansion().into(),
        _ => expansion.unwrap_or(0),
    };
    Ok(Spec::new(rate, capacity, expansion)?)
}

pub fn insert<A: AsRef<[u8]>>(args: Args<'_, A>) -> Result<Insert<'_, A>> {
    let default = Spec::default();
    let (mut rate, mut capacity, mut expansion) =
        (default.rate(), default.capacity(), default.expansion().into());
    let (mut scaling, mut create, mut items) = (true, true, None);
    args.options(InsertOption::ALL, |option, args| {
        let word = option.word();
        match option {
            InsertOption::Items => items = args.take(args.rest().len()).filter(|items| !items.is_empty()),
            InsertOption::Capacity => capacity = number(args.value(word)?, FilterError::Capacity)?,
            InsertOption::Rate => rate = number(args.value(word)?, FilterError::Rate)?,
            InsertOption::Expansion => expansion = number(args.value(word)?, FilterError::Expansion)?,
            InsertOption::NoCreate => create = false,
            InsertOption::NonScaling => scaling = false,
        }
        Ok(())
    })?;
    // Here, unlike in `RESERVE`, RedisBloom lets `NONSCALING` override an `EXPANSION`.
    let spec = Spec::new(rate, capacity, if scaling { expansion } else { 0 })?;
    Ok(Insert { create: create.then_some(spec), items: items.ok_or(Error::Missing("an item after ITEMS"))? })
}

pub fn begin<A: AsRef<[u8]>>(mut args: Args<'_, A>) -> Result<Begin<'_>> {
    let (rate, capacity) = rate_and_capacity(&mut args)?;
    let spec = Spec::new(rate, capacity, Spec::default().expansion().into())?;
    let mut begin = Begin { spec, yields: false, timeout: None, older: None, inbox: None };
    args.options(BeginOption::ALL, |option, args| {
        let word = option.word();
        match option {
            BeginOption::Yield => begin.yields = true,
            BeginOption::Timeout => begin.timeout = Some(Duration::POSITIVE.parse(word, args.value(word)?)?),
            BeginOption::Older => begin.older = Some(age(word, args.value(word)?)?),
            BeginOption::Inbox => begin.inbox = Some(inbox_id(args)?),
        }
        Ok(())
    })?;
    Ok(begin)
}

/// The fields that `BF.INFO` was asked for: one, or all.
pub fn info<A: AsRef<[u8]>>(mut args: Args<A>) -> Result<&'static [InfoField]> {
    let Ok(word) = args.bytes("field") else { return Ok(InfoField::ALL) };
    let index = position(InfoField::ALL, word).ok_or_else(|| Error::UnknownOption(Quoted::new(word)))?;
    args.finish().map(|()| &InfoField::ALL[index..=index])
}

/// `BF.APPLY`: a change and its data. Any client may have sent them.
pub fn apply<A: AsRef<[u8]>>(mut args: Args<'_, A>) -> Result<(FilterChange, &[A])> {
    args.version(&[FORMAT_VERSION_TEXT])?;
    Ok((FilterChange::decode(args.bytes("change")?)?, args.rest()))
}

/// The load argument `bf-aliases yes|no`.
pub fn aliases<A: AsRef<[u8]>>(args: Args<A>) -> Result<bool> {
    let mut aliases = false;
    args.options(LoadOption::ALL, |option, args| {
        let word = option.word();
        match option {
            LoadOption::Aliases => {
                let given = args.value(word)?;
                let index =
                    position(Switch::ALL, given).ok_or_else(|| Error::invalid(word, "yes or no", given))?;
                aliases = Switch::ALL[index] == Switch::Yes;
            }
        }
        Ok(())
    })?;
    Ok(aliases)
}

/// A duration with its unit, or `FOREVER`.
fn age(name: &'static str, given: &[u8]) -> Result<Span> {
    if given.eq_ignore_ascii_case(b"FOREVER") { Ok(Span::FOREVER) } else { Duration::ANY.parse(name, given) }
}

fn rate_and_capacity<A: AsRef<[u8]>>(args: &mut Args<A>) -> Result<(f64, u64)> {
    let rate = number(args.bytes("error rate")?, FilterError::Rate)?;
    Ok((rate, number(args.bytes("capacity")?, FilterError::Capacity)?))
}

/// [`Spec::new`] checks the range, and its `error` states it.
fn number<T: FromStr>(given: &[u8], error: FilterError) -> Result<T> {
    values::short_text(given).and_then(|text| text.parse().ok()).ok_or(error.into())
}
