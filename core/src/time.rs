//! Wall-clock time in whole milliseconds, the unit of a server's key expiry.

use std::fmt;
use std::ops::Add;

/// The largest time that a server can hold. Sums stop here, so "for ever" absorbs whatever is added.
const END: u64 = i64::MAX as u64;

/// A moment, in milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(u64);

impl Instant {
    /// Earlier than any clock reading: a deadline that is not in force.
    pub const PAST: Self = Self(0);
    /// A deadline that doesn't come.
    pub const NEVER: Self = Self(END);

    #[inline]
    pub const fn from_millis(ms: u64) -> Self {
        Self(if ms < END { ms } else { END })
    }

    #[inline]
    pub const fn millis(self) -> u64 {
        self.0
    }

    #[inline]
    pub fn or_sooner(self, other: Option<Self>) -> Self {
        other.map_or(self, |other| self.min(other))
    }

    /// The time left before `deadline`; zero once it has passed.
    #[inline]
    pub fn until(self, deadline: Self) -> Span {
        if deadline == Self::NEVER { Span::FOREVER } else { Span(deadline.0.saturating_sub(self.0)) }
    }
}

impl Add<Span> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, span: Span) -> Self {
        Self::from_millis(self.0 + span.0)
    }
}

/// A length of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(u64);

impl Span {
    pub const ZERO: Self = Self(0);
    pub const MILLISECOND: Self = Self(1);
    pub const FOREVER: Self = Self(END);
    /// The longest span short of for ever that a request may name.
    pub const TEN_YEARS: Self = Self::from_secs(3653 * 86_400);

    #[inline]
    pub const fn from_millis(ms: u64) -> Self {
        Self(if ms < END { ms } else { END })
    }

    pub const fn from_secs(secs: u64) -> Self {
        Self::from_millis(secs.saturating_mul(1000))
    }

    #[inline]
    pub const fn millis(self) -> u64 {
        self.0
    }

    /// As replies carry it: milliseconds, or -1 for ever.
    #[inline]
    pub const fn to_reply(self) -> i64 {
        if self.0 == END { -1 } else { self.0 as i64 }
    }
}

impl Add for Span {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self::from_millis(self.0 + other.0)
    }
}

/// Writes the span as a request would, in the largest unit that divides it.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
        let (size, unit) =
            units.into_iter().find(|(size, _)| self.0.is_multiple_of(*size)).unwrap_or((1, "ms"));
        write!(f, "{}{unit}", self.0 / size)
    }
}
