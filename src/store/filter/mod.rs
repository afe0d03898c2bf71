//! Carries the core's decisions out on filters.
//!
//! Imports point down this list: `sweep`; `key` and `allowance`; `native`; `state`.

pub mod allowance;
pub mod key;
pub mod native;
pub mod state;
pub mod sweep;
