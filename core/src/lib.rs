//! Cacheshield's decisions and formats. Nothing here reads a clock, a global or a server:
//! time and randomness arrive as arguments.
//!
//! [`cache::Cache`] is the way in. It is shown what a key holds ([`entry::Stored`]) and a parsed
//! [`request`], and returns a [`reply::Reply`] and the [`change::Change`] to make to the key.
#![forbid(unsafe_code)]

mod book;
pub mod cache;
pub mod change;
pub mod codec;
pub mod entry;
pub mod error;
pub mod filter;
pub mod jitter;
pub mod look;
pub mod protocol;
pub mod reply;
pub mod request;
pub mod server;
pub mod settings;
pub mod slot;
pub mod stats;
pub mod tags;
pub mod time;
pub mod token;
