//! Every error that a client can see. Losing a race is a reply, so it isn't here.

use std::fmt;

use crate::filter::FilterError;
use crate::time::Span;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The text of each variant is the whole error reply, its code included.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("WRONGTYPE Operation against a key holding the wrong kind of value")]
    WrongType,
    #[error("OOM command not allowed when used memory > 'maxmemory'.")]
    OutOfMemory,
    #[error("MISCONF the server can't write to its disk, so it refuses writes and grants no lease")]
    DiskFailing,
    #[error("NOREPLICAS Not enough good replicas to write.")]
    TooFewReplicas,
    #[error("READONLY You can't write against a read only replica.")]
    Replica,
    #[error("CROSSSLOT Keys in request don't hash to the same slot")]
    CrossSlot,
    #[error("TRYAGAIN Multiple keys request during rehashing of slot")]
    SlotIsMoving,
    #[error("NOPERM IFEQ reveals the key's value, so it needs the permission to run CACHE.GET on that key")]
    MayNotCompare,
    #[error("NOPERM CACHE.LOADS shows every user's keys, so it needs the permission to run SLOWLOG GET")]
    MayNotSeeKeys,
    #[error("NOPERM this user has no permissions to access the tag {0}")]
    ForbiddenTag(Quoted),
    #[error("ERR wrong number of arguments: {0} is missing")]
    Missing(&'static str),
    #[error("ERR option {0} needs a value")]
    MissingValue(&'static str),
    #[error("ERR unknown option {0}")]
    UnknownOption(Quoted),
    #[error("ERR option {0} is given twice")]
    RepeatedOption(&'static str),
    #[error("ERR {0} needs {1}")]
    Needs(&'static str, &'static str),
    #[error("ERR {0} and {1} can't be given together")]
    Conflict(&'static str, &'static str),
    #[error("ERR {name} must be {expected}, not {given}")]
    Invalid { name: &'static str, expected: &'static str, given: Quoted },
    #[error("ERR {name} needs a unit: write {number}ms or {number}s")]
    MissingUnit { name: &'static str, number: String },
    #[error("ERR {name} is ambiguous: the M in {given} could mean months, so write m for minutes")]
    AmbiguousUnit { name: &'static str, given: Quoted },
    #[error("ERR {name} must be at least {min}")]
    TooShort { name: &'static str, min: Span },
    #[error("ERR {name} must be at most {max}")]
    TooLong { name: &'static str, max: Span },
    #[error("ERR numkeys is {0}, but fewer keys follow")]
    TooFewKeys(usize),
    #[error("ERR count is {0}, but fewer tags follow")]
    TooFewTags(usize),
    #[error("ERR value is not an integer or out of range")]
    NotAnInteger,
    #[error("ERR increment or decrement would overflow")]
    Overflow,
    #[error("ERR no such inbox")]
    NoInbox,
    #[error("ERR this inbox is open on another connection")]
    InboxTaken,
    #[error("ERR this connection already has an inbox")]
    SecondInbox,
    #[error("ERR the inbox was closed")]
    InboxClosed,
    #[error("ERR an inbox can't be read in a transaction or a script")]
    InboxCannotBlock,
    #[error("ERR ticket {0} is in use for another key")]
    TicketInUse(u64),
    #[error("ERR format version {0} is not one that this release of the module can read")]
    UnknownVersion(Quoted),
    #[error("ERR the entry is damaged")]
    DamagedEntry,
    #[error("ERR the record is damaged")]
    DamagedRecord,
    #[error("ERR this command is only for replication and the AOF")]
    Internal,
    #[error(transparent)]
    Filter(#[from] FilterError),
}

impl Error {
    pub fn invalid(name: &'static str, expected: &'static str, given: &[u8]) -> Self {
        Self::Invalid { name, expected, given: Quoted::new(given) }
    }
}

/// A client's bytes, made fit for one line of a reply or a log: shortened, escaped and quoted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quoted(Box<str>);

impl Quoted {
    const SHOWN: usize = 64;

    pub fn new(text: &[u8]) -> Self {
        let (shown, rest) = text.split_at(text.len().min(Self::SHOWN));
        Self(format!("'{}{}'", shown.escape_ascii(), if rest.is_empty() { "" } else { "..." }).into())
    }
}

impl fmt::Display for Quoted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
