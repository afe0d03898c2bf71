//! What a read answers.

use std::sync::Arc;

use crate::error::Result;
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
    Pending,
    NoInbox,
}

impl State {
    pub const ALL: [Self; 9] = [
        Self::Hit,
        Self::Stale,
        Self::Null,
        Self::Miss,
        Self::Wait,
        Self::Busy,
        Self::Failed,
        Self::Pending,
        Self::NoInbox,
    ];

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
            Self::Pending => "pending",
            Self::NoInbox => "noinbox",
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

/// A waiter's answer. All who get one value share a copy, which outlives any change to the key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub reply: Result<Reply>,
    pub value: Option<Arc<[u8]>>,
    /// Whom it is for, in an inbox.
    pub tickets: Vec<u64>,
}

/// What a reply adds for a reader who may keep a copy of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keep {
    pub time: Span,
    /// That of the inbox which will hear of the copy's end. Without one, the reader must first open its inbox.
    pub session: Option<u64>,
}

/// The copies that have ended since an inbox was last read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notices {
    pub session: u64,
    /// How many the session has had in all. If `keys` doesn't account for its growth, every copy has ended.
    pub count: u64,
    pub keys: Vec<Arc<[u8]>>,
}

/// What a blocked client is sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mail {
    /// It was blocked in a read.
    Read(Delivery),
    /// It was blocked on its inbox.
    Inbox(Vec<Delivery>, Option<Notices>),
    InboxClosed,
}
