//! Cacheshield's decisions and formats. Nothing here reads a clock, a global or a server:
//! time and random draws arrive as arguments.
#![forbid(unsafe_code)]
pub mod filter;
