//! Carries the core's decisions out on keys and blocked clients.
//!
//! Imports point down this list: `tick`; `visit`; `commit` and `mail`; `entry`; `alarm`, `lineage`, `refusal` and `reply`.

pub mod alarm;
pub mod commit;
pub mod entry;
pub mod filter;
pub mod lineage;
pub mod mail;
pub mod refusal;
pub mod reply;
pub mod tick;
pub mod visit;
