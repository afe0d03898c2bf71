//! Durations and numbers, with their bounds.

use std::ops::RangeBounds;
use std::str::FromStr;

use fundu::{DurationParser, TimeUnit};

use crate::error::{Error, Result};
use crate::jitter::Jitter;
use crate::time::Span;

/// No number or duration is written longer, so a huge argument is refused unread.
const LONGEST: usize = 64;

static PARSER: DurationParser = DurationParser::builder()
    .time_units(&[TimeUnit::MilliSecond, TimeUnit::Second, TimeUnit::Minute, TimeUnit::Hour, TimeUnit::Day])
    .disable_exponent()
    .disable_infinity()
    .build();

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
        if self.forever && given.eq_ignore_ascii_case(b"FOREVER") {
            return Ok(Span::FOREVER);
        }
        let invalid = || Error::invalid(name, "a duration such as 250ms, 30s, 1.5m, 2h or 7d", given);
        let text = short_text(given).ok_or_else(invalid)?;
        let duration: std::time::Duration =
            PARSER.parse(text).ok().and_then(|parsed| parsed.try_into().ok()).ok_or_else(invalid)?;
        if !self.bare_seconds && !duration.is_zero() && !text.ends_with(char::is_alphabetic) {
            return Err(Error::MissingUnit { name, number: text.to_owned() });
        }
        let span = Span::from_secs(duration.as_secs()) + Span::from_millis(duration.subsec_millis().into());
        match span {
            _ if span < self.min => Err(Error::TooShort { name, min: self.min }),
            _ if span > self.max => Err(Error::TooLong { name, max: self.max }),
            _ => Ok(span),
        }
    }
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
