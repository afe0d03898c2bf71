//! The kinds of client. Each public function is one step of a client's loop.

pub mod guard;
mod key_sets;
pub mod pages;
pub mod products;
pub mod raw;
mod rows;
pub mod tickets;
pub mod writes;
