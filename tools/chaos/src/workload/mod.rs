//! The kinds of client. Each public function is one step of a client's loop.

pub mod guard;
pub mod raw;
mod rows;
pub mod tickets;
pub mod writes;
