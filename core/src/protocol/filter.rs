//! The arguments of the filter commands, from just after their keys.

use std::str::FromStr;

use super::args::{Args, position};
use super::values::{self, Duration};
use crate::error::{Error, Quoted, Result};
use crate::filter::{Change, FORMAT_VERSION_TEXT, FilterError, Spec};
use crate::time::Span;

/// `ADD`, `MADD` or `INSERT`.
pub struct Insert<'a, A> {
    /// What to make if the key is missing.
    pub create: Option<Spec>,
    pub items: &'a [A],
}

pub struct Begin {
    pub spec: Spec,
    /// `NX`: leave a build that is under way alone.
    pub yields: bool,
    pub timeout: Option<Span>,
}

/// A field of `BF.INFO`.
#[derive(Clone, Copy)]
pub enum Field {
    Capacity,
    Size,
    Filters,
    Items,
    Expansion,
}

const FIELDS: &[Field] = &[Field::Capacity, Field::Size, Field::Filters, Field::Items, Field::Expansion];
const FIELD_WORDS: &[&str] = &["CAPACITY", "SIZE", "FILTERS", "ITEMS", "EXPANSION"];

pub fn reserve<A: AsRef<[u8]>>(mut args: Args<A>) -> Result<Spec> {
    let (rate, capacity) = rate_and_capacity(&mut args)?;
    let (mut expansion, mut scaling) = (None, true);
    args.options(&["EXPANSION", "NONSCALING"], |word, args| {
        match word {
            "EXPANSION" => expansion = Some(number(args.value(word)?, FilterError::Expansion)?),
            _ => scaling = false,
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
    args.options(&["ITEMS", "CAPACITY", "ERROR", "EXPANSION", "NOCREATE", "NONSCALING"], |word, args| {
        match word {
            "ITEMS" => items = args.take(args.rest().len()).filter(|items| !items.is_empty()),
            "CAPACITY" => capacity = number(args.value(word)?, FilterError::Capacity)?,
            "ERROR" => rate = number(args.value(word)?, FilterError::Rate)?,
            "EXPANSION" => expansion = number(args.value(word)?, FilterError::Expansion)?,
            "NOCREATE" => create = false,
            _ => scaling = false,
        }
        Ok(())
    })?;
    // Here, unlike in `RESERVE`, RedisBloom lets `NONSCALING` override an `EXPANSION`.
    let spec = Spec::new(rate, capacity, if scaling { expansion } else { 0 })?;
    Ok(Insert { create: create.then_some(spec), items: items.ok_or(Error::Missing("an item after ITEMS"))? })
}

pub fn begin<A: AsRef<[u8]>>(mut args: Args<A>) -> Result<Begin> {
    let (rate, capacity) = rate_and_capacity(&mut args)?;
    let spec = Spec::new(rate, capacity, Spec::default().expansion().into())?;
    let mut begin = Begin { spec, yields: false, timeout: None };
    args.options(&["NX", "TIMEOUT"], |word, args| {
        match word {
            "NX" => begin.yields = true,
            _ => begin.timeout = Some(Duration::POSITIVE.parse(word, args.value(word)?)?),
        }
        Ok(())
    })?;
    Ok(begin)
}

/// The fields that `BF.INFO` was asked for: one, or all.
pub fn info<A: AsRef<[u8]>>(mut args: Args<A>) -> Result<&'static [Field]> {
    let Ok(word) = args.bytes("field") else { return Ok(FIELDS) };
    let index = position(FIELD_WORDS, word).ok_or_else(|| Error::UnknownOption(Quoted::new(word)))?;
    args.finish().map(|()| &FIELDS[index..=index])
}

/// `BF.APPLY`: a change and its data. Any client may have sent them.
pub fn apply<A: AsRef<[u8]>>(mut args: Args<'_, A>) -> Result<(Change, &[A])> {
    args.version(FORMAT_VERSION_TEXT)?;
    Ok((Change::decode(args.bytes("change")?)?, args.rest()))
}

/// The load argument `bf-aliases yes|no`.
pub fn aliases<A: AsRef<[u8]>>(args: Args<A>) -> Result<bool> {
    let mut aliases = false;
    args.options(&["bf-aliases"], |word, args| {
        let given = args.value(word)?;
        aliases =
            position(&["no", "yes"], given).ok_or_else(|| Error::invalid(word, "yes or no", given))? == 1;
        Ok(())
    })?;
    Ok(aliases)
}

fn rate_and_capacity<A: AsRef<[u8]>>(args: &mut Args<A>) -> Result<(f64, u64)> {
    let rate = number(args.bytes("error rate")?, FilterError::Rate)?;
    Ok((rate, number(args.bytes("capacity")?, FilterError::Capacity)?))
}

/// [`Spec::new`] checks the range, and its `error` states it.
fn number<T: FromStr>(given: &[u8], error: FilterError) -> Result<T> {
    values::short_text(given).and_then(|text| text.parse().ok()).ok_or(error.into())
}
