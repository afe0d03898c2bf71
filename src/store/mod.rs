//! Carries the core's decisions out on keys and blocked clients.

pub mod commit;
pub mod entry;
pub mod memory;
pub mod reply;
pub mod turn;
pub mod waiters;
pub mod wake;
