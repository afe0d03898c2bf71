//! Sends `[state, value, token, ms]`. Every read's reply goes through here, and is counted.

use cacheshield_core::reply::{Keep, Reply, State};

use crate::ffi::{Lock, Replier};
use crate::state::with_cache;

/// `value` is ignored unless the state has one.
#[inline(always)]
pub fn send(lock: Lock, out: Replier, reply: &Reply, value: Option<&[u8]>) {
    out.array(4);
    send_items(lock, out, reply, value);
}

/// For a read that is served with no lease coming into it.
#[inline(always)]
pub fn serve(lock: Lock, out: Replier, reply: &Reply, value: &[u8], brief: bool) {
    if brief && reply.state == State::Hit {
        with_cache(lock, |cache| cache.stats.count_read(State::Hit));
        out.bytes(value);
    } else {
        send(lock, out, reply, Some(value));
    }
}

/// For a reader who may keep a copy.
pub fn send_to_keep(lock: Lock, out: Replier, reply: &Reply, value: &[u8], keep: Keep) {
    out.array(6);
    send_items(lock, out, reply, Some(value));
    out.integer(keep.time.to_reply());
    keep.session.map_or_else(|| out.nil(), |session| out.integer(session.cast_signed()));
}

#[inline(always)]
fn send_items(lock: Lock, out: Replier, reply: &Reply, value: Option<&[u8]>) {
    with_cache(lock, |cache| cache.stats.count_read(reply.state));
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
