//! Why a filter refused something.

use std::fmt;

use super::Spec;

/// A refusal. Its `Display` form is the error reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterError {
    /// The error rate is not a number in range.
    Rate,
    /// The capacity is not a whole number in range.
    Capacity,
    /// The expansion is not a whole number in range.
    Expansion,
    /// `NONSCALING` came with an `EXPANSION`.
    CannotExpand,
    /// The key already holds a filter.
    Exists,
    /// The key holds no filter.
    NotFound,
    /// A filter that may not grow holds its capacity.
    Full,
    /// The filter would pass the size cap.
    TooLarge { bytes: u64, cap: u64 },
    /// The filter would not fit under `maxmemory`.
    NoRoom { bytes: u64 },
    /// The allocator said no.
    Allocation,
    /// Some chunks of a filter that is being restored have not arrived.
    Incomplete,
    /// Stored or replicated bytes are of another format version.
    Version,
    /// Stored or replicated bytes make no sense, for the reason given.
    Corrupt(&'static str),
}

impl fmt::Display for FilterError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rate => write!(f, "ERR error rate must be at least {:e} and below 1", Spec::MIN_RATE),
            Self::Capacity => {
                write!(f, "ERR capacity must be a whole number from 1 to {}", Spec::MAX_CAPACITY)
            }
            Self::Expansion => {
                write!(f, "ERR expansion must be a whole number from 0 to {}", Spec::MAX_EXPANSION)
            }
            Self::CannotExpand => f.write_str("ERR a NONSCALING filter can't have an EXPANSION"),
            // Programs written for RedisBloom match on the text of these three.
            Self::Exists => f.write_str("ERR item exists"),
            Self::NotFound => f.write_str("ERR not found"),
            Self::Full => f.write_str("ERR non scaling filter is full"),
            Self::TooLarge { bytes, cap } => {
                write!(f, "ERR the filter would take {bytes} bytes, and cacheshield.max-filter-size is {cap}")
            }
            Self::NoRoom { bytes } => {
                write!(f, "OOM the filter needs {bytes} more bytes, which don't fit under 'maxmemory'")
            }
            Self::Allocation => f.write_str("OOM the filter's memory could not be allocated"),
            Self::Incomplete => f.write_str("ERR the filter is only partly restored: rebuild or delete it"),
            Self::Version => f.write_str("ERR unknown filter format version"),
            Self::Corrupt(why) => write!(f, "ERR bad filter data: {why}"),
        }
    }
}

impl std::error::Error for FilterError {}
