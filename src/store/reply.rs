//! Sends `[state, value, token, ms]`. Every read's reply goes through here, and is counted.

use cacheshield_core::reply::Reply;

use crate::ffi::{Lock, Replier};
use crate::state::with_cache;

/// `value` is ignored unless the state has one.
#[inline(always)]
pub fn send(lock: Lock, out: Replier, reply: &Reply, value: Option<&[u8]>) {
    with_cache(lock, |cache| cache.stats.count_read(reply.state));
    out.array(4);
    // A bulk string: phpredis turns every simple string into `true`.
    out.bytes(reply.state.name().as_bytes());
    match value {
        Some(value) if reply.state.has_value() => out.bytes(value),
        _ => out.nil(),
    }
    match &reply.token {
        Some(token) => out.bytes(&token.to_text()),
        None => out.nil(),
    }
    out.integer(reply.time.to_reply());
}
