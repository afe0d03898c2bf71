//! What clients ask for, once parsed. `None` stands for the setting of the same name.

use std::borrow::Cow;

use crate::jitter::Jitter;
use crate::protocol::args::words;
use crate::tags::TagList;
use crate::time::Span;

/// A connection's id. The server never reuses one.
pub type ClientId = u64;

/// An open inbox. No later one has the same id, even under the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InboxId(pub(crate) u64);

/// Whose a wait or a load is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owner {
    Client(ClientId),
    Ticket(InboxId, u64),
}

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
    /// How long to wait rather than answer `wait`.
    pub wait: Option<Span>,
    /// A stale value counts as no value.
    pub fresh_only: bool,
    /// The eagerness of early refresh; 0 is off.
    pub beta: f64,
    /// Take the lease even on a fresh value or a negative entry.
    pub refresh: bool,
    pub limit: Option<Limit<'a>>,
    /// Release the lease when the connection closes.
    pub autorelease: bool,
    /// How soon the caller needs its value.
    pub deadline: Option<Span>,
    pub ticket: Option<Ticket<'a>>,
    /// The caller would keep a copy, and its inbox is to hear when that must end.
    pub keep: bool,
    /// A hit that has nothing to add is answered as its value alone.
    pub brief: bool,
}

impl<'a> Read<'a> {
    /// The read of a batch's key.
    pub fn nth(&self, index: usize) -> Self {
        let ticket = self.ticket.map(|ticket| Ticket { number: ticket.number + index as u64, ..ticket });
        Self { ticket, ..self.clone() }
    }

    /// A ticket holds no connection up, so it waits until its deadline unless it is told otherwise.
    pub(crate) fn patience(&self) -> Span {
        let wait = self.wait.or(self.ticket.and(self.deadline)).unwrap_or_default();
        wait.min(self.deadline.unwrap_or(Span::FOREVER))
    }

    /// For a waiter, which has its owner in the ticket's place.
    pub(crate) fn to_owned(&self) -> Read<'static> {
        let limit = self.limit.as_ref().map(|limit| Limit {
            name: limit.name.to_vec().into(),
            one_load: limit.one_load.as_deref().map(|id| id.to_vec().into()),
            ..*limit
        });
        Read { limit, ticket: None, ..*self }
    }
}

/// The read's answer may come in an inbox, under this number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket<'a> {
    pub inbox: &'a [u8],
    pub number: u64,
}

/// A read of an inbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listen<'a> {
    pub inbox: &'a [u8],
    /// Set if the caller keeps copies: how long it trusts them with no word from the inbox.
    pub copies: Option<Span>,
}

/// Grant only while fewer than `loads` run under `name`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit<'a> {
    pub name: Cow<'a, [u8]>,
    pub loads: u32,
    /// How many keys the caller asks for at once. It comes back once for all of them.
    pub batch: usize,
    /// Wait in line for a place rather than be refused.
    pub queue: bool,
    /// The reads with this id are one query, and take one place.
    pub one_load: Option<Cow<'a, [u8]>>,
}

/// Why a token is given back unfilled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// Somebody else should load.
    Abandoned,
    /// The load failed, so nobody should for this long.
    Backoff(Span),
    /// The result can't be cached, so for this long every caller loads for itself.
    Pass(Span),
}

/// A write of a value or of a negative entry.
#[derive(Clone, Debug, PartialEq)]
pub struct Fill<'a> {
    pub loaded: Loaded,
    pub jitter: Option<Jitter>,
    /// Any text that the client sent as its token.
    pub token: Option<&'a [u8]>,
    pub tags: TagList<'a>,
    /// Store only if the key has no fresh value.
    pub if_missing: bool,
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

words! {
    /// Which loads `LOADS` lists.
    pub enum Loads { Running = "RUNNING", Slow = "SLOW", Failed = "FAILED" }
}
