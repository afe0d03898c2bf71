//! What a read answers.

use crate::change::Source;
use crate::error::Result;
use crate::request::ClientId;
use crate::time::Span;
use crate::token::Token;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Hit,
    Stale,
    Null,
    Miss,
    Wait,
    Busy,
    Failed,
}

impl State {
    pub const ALL: [Self; 7] =
        [Self::Hit, Self::Stale, Self::Null, Self::Miss, Self::Wait, Self::Busy, Self::Failed];

    #[inline]
    pub const fn name(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Stale => "stale",
            Self::Null => "null",
            Self::Miss => "miss",
            Self::Wait => "wait",
            Self::Busy => "busy",
            Self::Failed => "failed",
        }
    }

    #[inline]
    pub const fn has_value(self) -> bool {
        matches!(self, Self::Hit | Self::Stale)
    }
}

/// `[state, value, token, ms]`, less the value, which the caller has at hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    pub state: State,
    pub token: Option<Token>,
    pub time: Span,
}

impl Reply {
    #[inline]
    pub const fn new(state: State, time: Span) -> Self {
        Self { state, token: None, time }
    }
}

/// The reply for a blocked client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub client: ClientId,
    pub reply: Result<Reply>,
    /// Where the value is, if the reply's state has one.
    pub value: Source,
}
