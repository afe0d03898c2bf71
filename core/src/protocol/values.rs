//! Durations and numbers, with their bounds.

use std::cell::Cell;
use std::ops::RangeBounds;
use std::str::FromStr;

use fundu::{DurationParser, DurationParserBuilder, TimeUnit};

use crate::error::{Error, Quoted, Result};
use crate::jitter::Jitter;
use crate::time::Span;

/// No number or duration is written longer, so a huge argument is refused unread.
const LONGEST: usize = 64;

const SYNTAX: DurationParserBuilder = DurationParser::builder()
    .time_units(&[TimeUnit::MilliSecond, TimeUnit::Second, TimeUnit::Minute, TimeUnit::Hour, TimeUnit::Day])
    .disable_exponent()
    .disable_infinity();

/// One number and its unit, as programs write them. It is the quicker parser.
static SIMPLE: DurationParser = SYNTAX.build();
static COMPOUND: DurationParser = SYNTAX.allow_time_unit_delimiter().parse_multiple(None).build();

thread_local! {
    /// The short durations that were read last, each under its packed text. A program sends the same few over
    /// and over, and parsing one costs as much as deciding a fill.
    static RECENT: [Cell<(u64, Written)>; 61] = const { [const { Cell::new((0, Written::NOTHING)) }; 61] };
}

/// What a text says, whichever kind of duration it is meant as.
#[derive(Clone, Copy)]
struct Written {
    span: Span,
    needs_unit: bool,
}

/// The ways in which one kind of duration may be written.
#[derive(Clone, Copy, Debug)]
pub struct Duration {
    min: Span,
    max: Span,
    /// Whether a number with no unit means seconds. Elsewhere it would be taken for milliseconds.
    bare_seconds: bool,
    forever: bool,
}

impl Duration {
    pub const ANY: Self = Self { min: Span::ZERO, max: Span::TEN_YEARS, bare_seconds: false, forever: false };
    pub const POSITIVE: Self = Self { min: Span::MILLISECOND, ..Self::ANY };
    pub const WAIT: Self = Self { max: Span::from_secs(60), ..Self::ANY };
    pub const BACKOFF: Self = Self { max: Span::from_secs(600), ..Self::ANY };
    pub const LEASE: Self = Self { min: Span::MILLISECOND, ..Self::BACKOFF };
    pub const JITTER: Self = Self { bare_seconds: true, ..Self::ANY };
    pub const STALE: Self = Self { forever: true, ..Self::JITTER };
    pub const NULL_TTL: Self = Self { bare_seconds: true, ..Self::POSITIVE };
    pub const TTL: Self = Self { forever: true, ..Self::NULL_TTL };

    /// Parts of a millisecond are dropped. Errors call the duration `name`.
    pub fn parse(self, name: &'static str, given: &[u8]) -> Result<Span> {
        let trimmed = given.trim_ascii();
        if self.forever && trimmed.eq_ignore_ascii_case(b"FOREVER") {
            return Ok(Span::FOREVER);
        }
        let Written { span, needs_unit } = Written::recall(name, trimmed)?;
        if needs_unit && !self.bare_seconds {
            return Err(Error::MissingUnit { name, number: String::from_utf8_lossy(trimmed).into_owned() });
        }
        match span {
            _ if span < self.min => Err(Error::TooShort { name, min: self.min }),
            _ if span > self.max => Err(Error::TooLong { name, max: self.max }),
            _ => Ok(span),
        }
    }
}

impl Written {
    const NOTHING: Self = Self { span: Span::ZERO, needs_unit: false };

    #[inline]
    fn recall(name: &'static str, given: &[u8]) -> Result<Self> {
        if given.len() >= size_of::<u64>() {
            return Self::parse(name, given);
        }
        // The leading 1 tells texts of different lengths apart, and every text from an empty place.
        let packed = given.iter().fold(1, |packed, &byte| packed << 8 | u64::from(byte));
        RECENT.with(|recent| {
            let place = &recent[packed as usize % recent.len()];
            if place.get().0 != packed {
                place.set((packed, Self::parse(name, given)?));
            }
            Ok(place.get().1)
        })
    }

    #[inline(never)]
    fn parse(name: &'static str, given: &[u8]) -> Result<Self> {
        let text = short_text(given).ok_or_else(|| malformed(name, given))?;
        let parsed = SIMPLE.parse(text).or_else(|_| typed(name, text))?;
        let duration = std::time::Duration::try_from(parsed).map_err(|_| malformed(name, given))?;
        Ok(Self {
            span: Span::from_secs(duration.as_secs()) + Span::from_millis(duration.subsec_millis().into()),
            needs_unit: !duration.is_zero() && !text.ends_with(char::is_alphabetic),
        })
    }
}

/// A duration as people and Go write it: `10S`, `10 s`, `1m30s`.
#[cold]
fn typed(name: &'static str, text: &str) -> Result<fundu::Duration> {
    let lower = text.to_ascii_lowercase();
    // The parser takes a number with no unit for seconds, which would make `1h30` or `1 000ms` a surprise.
    let is_one_number = |part: &str| part.is_empty() || part.trim_ascii().parse::<f64>().is_ok();
    let has_units =
        lower.ends_with(char::is_alphabetic) && lower.split(char::is_alphabetic).all(is_one_number);
    let parsed = COMPOUND.parse(&lower).ok().filter(|_| has_units);
    let parsed = parsed.ok_or_else(|| malformed(name, text.as_bytes()))?;
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(Error::AmbiguousUnit { name, given: Quoted::new(text.as_bytes()) });
    }
    Ok(parsed)
}

fn malformed(name: &'static str, given: &[u8]) -> Error {
    Error::invalid(name, "a duration such as 250ms, 30s, 1m30s, 1.5h or 7d", given)
}

/// A number inside `range`. `expected` says the same in words, for the error.
pub fn number<T: FromStr + PartialOrd>(
    name: &'static str,
    given: &[u8],
    range: impl RangeBounds<T>,
    expected: &'static str,
) -> Result<T> {
    short_text(given)
        .and_then(|text| text.parse().ok())
        .filter(|number| range.contains(number))
        .ok_or_else(|| Error::invalid(name, expected, given))
}

pub fn jitter(name: &'static str, given: &[u8]) -> Result<Jitter> {
    match given.strip_suffix(b"%") {
        Some(percent) => {
            number(name, percent, 0.0..f64::INFINITY, "a finite percentage from 0").map(Jitter::Percent)
        }
        None => Duration::JITTER.parse(name, given).map(Jitter::Fixed),
    }
}

pub(super) fn short_text(given: &[u8]) -> Option<&str> {
    str::from_utf8(Some(given).filter(|given| given.len() <= LONGEST)?).ok()
}
