//! What a key holds, as far as decisions go: everything but the value's bytes.
//!
//! An entry carries its own absolute deadlines, because its key must outlive them while a token can
//! still fill it. The key's expiry only ever shortens them.

use crate::time::{Instant, Span};

/// A key as the server has it. `expires` is the key's own expiry, or [`Instant::NEVER`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    Nothing,
    /// An ordinary string.
    Plain {
        expires: Instant,
    },
    Entry {
        header: Header,
        expires: Instant,
        /// Set if one of its tags was invalidated: until when its value may be served as stale.
        cut: Option<Instant>,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub content: Content,
    /// The end of a hold, or [`Instant::PAST`].
    pub hold_until: Instant,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Content {
    /// Nothing to serve. The key exists to carry a hold, or so that its deletion is seen.
    #[default]
    Marker,
    /// The origin has no such thing.
    Negative { until: Instant },
    /// Fresh before `fresh_until`, then stale before `gone_at`.
    Value { fresh_until: Instant, gone_at: Instant, pace: Option<Pace> },
}

/// What early refresh knows about one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    /// How long the value took to load.
    pub delta: Span,
    /// Early refresh waits until no more than this much freshness is left.
    pub window: Span,
}

impl Stored {
    /// Whether it has a value's bytes, even if their time is up.
    pub fn has_value(&self) -> bool {
        matches!(
            self,
            Self::Plain { .. } | Self::Entry { header: Header { content: Content::Value { .. }, .. }, .. }
        )
    }

    /// The header that is in force at `now`: shortened to the key's expiry, without what has ended.
    #[inline]
    pub fn at(&self, now: Instant) -> Header {
        match *self {
            Self::Nothing => Header::default(),
            Self::Plain { expires } => {
                // A server serves a string through the millisecond of its expiry, and so must we.
                let end = expires.max(now + Span::MILLISECOND);
                let content = Content::Value { fresh_until: end, gone_at: end, pace: None };
                Header { content, hold_until: Instant::PAST }
            }
            Self::Entry { header, expires, cut } => Header {
                content: cut
                    .map_or(header.content, |end| header.content.invalidated(end))
                    .ending_by(expires)
                    .alive_at(now),
                hold_until: if header.hold_until > now { header.hold_until } else { Instant::PAST },
            },
        }
    }
}

impl Header {
    /// When the header stops meaning anything.
    pub fn end(&self) -> Instant {
        self.content.end().max(self.hold_until)
    }
}

impl Content {
    /// Zero if it is unknown.
    #[inline]
    pub fn load_time(&self) -> Span {
        if let Self::Value { pace: Some(pace), .. } = self { pace.delta } else { Span::ZERO }
    }

    /// Why a value is stale, if it is.
    pub fn stale_by(&self, now: Instant) -> Option<&'static str> {
        match *self {
            Self::Value { fresh_until: Instant::PAST, .. } => Some("invalidation"),
            Self::Value { fresh_until, .. } if fresh_until <= now => Some("expiry"),
            _ => None,
        }
    }

    pub fn is_fresh(&self, now: Instant) -> bool {
        matches!(*self, Self::Value { fresh_until, .. } if now < fresh_until)
    }

    #[inline]
    pub fn end(&self) -> Instant {
        match *self {
            Self::Marker => Instant::PAST,
            Self::Negative { until } => until,
            Self::Value { gone_at, .. } => gone_at,
        }
    }

    #[inline]
    pub fn ending_by(self, limit: Instant) -> Self {
        match self {
            Self::Marker => self,
            Self::Negative { until } => Self::Negative { until: until.min(limit) },
            Self::Value { fresh_until, gone_at, pace } => {
                Self::Value { fresh_until: fresh_until.min(limit), gone_at: gone_at.min(limit), pace }
            }
        }
    }

    /// A value is stale until `end` at most, and anything else is gone.
    #[inline]
    pub fn invalidated(self, end: Instant) -> Self {
        match self {
            // The past, rather than now: it is stale on a replica whose clock is behind, too.
            Self::Value { gone_at, pace, .. } if end != Instant::PAST => {
                Self::Value { fresh_until: Instant::PAST, gone_at: gone_at.min(end), pace }
            }
            _ => Self::Marker,
        }
    }

    #[inline]
    pub fn alive_at(self, now: Instant) -> Self {
        if now < self.end() { self } else { Self::Marker }
    }
}
