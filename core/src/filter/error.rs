//! Why a filter refused something.

use super::Spec;

/// The text of each variant is the whole error reply. Programs written for RedisBloom match on that of
/// `Exists`, `NotFound` and `Full`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    #[error("ERR error rate must be at least {:e} and below 1", Spec::MIN_RATE)]
    Rate,
    #[error("ERR capacity must be a whole number from 1 to {}", Spec::MAX_CAPACITY)]
    Capacity,
    #[error("ERR expansion must be a whole number from 0 to {}", Spec::MAX_EXPANSION)]
    Expansion,
    #[error("ERR a NONSCALING filter can't have an EXPANSION")]
    CannotExpand,
    #[error("ERR item exists")]
    Exists,
    #[error("ERR not found")]
    NotFound,
    #[error("ERR non scaling filter is full")]
    Full,
    #[error("ERR the filter would take {bytes} bytes, and cacheshield.max-filter-size is {cap}")]
    TooLarge { bytes: u64, cap: u64 },
    #[error("OOM the filter needs {bytes} more bytes, which don't fit under 'maxmemory'")]
    NoRoom { bytes: u64 },
    #[error("OOM the filter's memory could not be allocated")]
    Allocation,
    #[error("ERR the filter is only partly restored: rebuild or delete it")]
    Incomplete,
    #[error("READONLY a filter is built and trusted on a primary, not on a replica")]
    Replica,
    #[error("ERR bad filter data: {0}")]
    Corrupt(&'static str),
}
