//! From a client's bytes to typed requests. An error here has changed nothing.

pub mod args;
pub mod cache;
pub mod filter;
pub mod values;
