//! What clients ask for, once parsed. `None` stands for the setting of the same name.

use std::borrow::Cow;

use crate::jitter::Jitter;
use crate::time::Span;

/// A connection's id. The server never reuses one.
pub type ClientId = u64;

/// A key's name in one database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyRef<'a> {
    pub db: u32,
    pub name: &'a [u8],
}

/// The options of a read that may be granted a lease.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Read<'a> {
    pub lease: Option<Span>,
    /// How long to block rather than answer `wait`.
    pub wait: Span,
    /// A stale value counts as no value.
    pub fresh_only: bool,
    /// The eagerness of early refresh; 0 is off.
    pub beta: f64,
    /// Take the lease even on a fresh value or a negative entry.
    pub refresh: bool,
    pub limit: Option<Limit<'a>>,
    /// Release the lease when the connection closes.
    pub autorelease: bool,
}

impl Read<'_> {
    pub(crate) fn to_owned(&self) -> Read<'static> {
        let limit = self.limit.as_ref().map(|limit| Limit { name: limit.name.to_vec().into(), ..*limit });
        Read { limit, ..*self }
    }
}

/// Grant only while fewer than `loads` run under `name`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit<'a> {
    pub name: Cow<'a, [u8]>,
    pub loads: u32,
    /// How many keys the caller asks for at once. It comes back once for all of them.
    pub batch: usize,
}

/// A write of a value or of a negative entry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fill<'a> {
    pub loaded: Loaded,
    pub jitter: Option<Jitter>,
    /// Any text that the client sent as its token.
    pub token: Option<&'a [u8]>,
}

/// What the origin answered. The bytes of a value stay with the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loaded {
    Value { ttl: Span, stale: Option<Span>, delta: Option<Span> },
    Absent { ttl: Option<Span> },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Invalidate {
    /// How long a value stays servable as stale.
    pub stale: Span,
    /// How long whatever is filled stays provisional.
    pub hold: Span,
}
