//! What a decision asks of the key that it was made for.

use crate::entry::Header;
use crate::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    pub write: Write,
    pub cause: Cause,
}

/// A final state with absolute times, so that a replica can copy it without deciding anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    Delete,
    /// Only the key's expiry moves.
    Expire(Instant),
    /// The offered value, as an ordinary string.
    Plain {
        expires: Instant,
    },
    /// `value` counts only if the header has one. The tags come from the same source, and a marker has none.
    Entry {
        header: Header,
        expires: Instant,
        value: Source,
    },
}

/// Which value is meant. The core never sees the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The one that the key held before the change.
    Stored,
    /// The one that came with the fill.
    Offered,
}

/// Why the key changes, for keyspace notifications.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Fill,
    Null,
    Lease,
    Release,
    Invalidate,
    Edit,
}
