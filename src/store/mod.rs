//! Carries the core's decisions out on keys and blocked clients.

pub mod commit;
pub mod entry;
pub mod filter;
pub mod memory;
pub mod reply;
pub mod room;
pub mod slot;
pub mod turn;
pub mod waiters;
pub mod wake;
