//! Spreads the expiry of keys that are written together.

use rand::Rng;

use crate::time::Span;

/// The most that is added to a ttl.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Jitter {
    Fixed(Span),
    /// Of the ttl. Finite and not negative.
    Percent(f64),
}

impl Jitter {
    pub fn range(self, ttl: Span) -> Span {
        match self {
            _ if ttl == Span::FOREVER => Span::ZERO,
            Self::Fixed(range) => range,
            Self::Percent(percent) => Span::from_millis((ttl.millis() as f64 * percent / 100.0) as u64),
        }
    }

    /// `ttl` plus a uniform draw.
    pub fn spread(self, ttl: Span, rng: &mut impl Rng) -> Span {
        let range = self.range(ttl).min(Span::TEN_YEARS);
        ttl + Span::from_millis(rng.random_range(0..=range.millis()))
    }
}

/// A time to ask again, from half of `around` to all of it, so that callers don't come back in step.
pub(crate) fn retry_hint(around: Span, rng: &mut impl Rng) -> Span {
    let most = around.millis().max(1);
    Span::from_millis(rng.random_range(most.div_ceil(2)..=most))
}
