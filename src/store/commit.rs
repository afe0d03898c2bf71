//! Makes a decided change: writes the key, replicates the outcome and raises the notification.

use std::ffi::CStr;

use cacheshield_core::change::{Cause, Change, Source, Write};
use cacheshield_core::codec;
use cacheshield_core::entry::{Content, Header};
use cacheshield_core::time::Instant;

use super::entry::{APPLY, Entry};
use crate::ffi::{Arg, Blob, Context, EventClass, KeyMut, OwnedString, Touch};

/// A marker is new and unread, which makes it LFU's first victim, yet evicting it costs a load.
const MARKER_FREQUENCY: u8 = u8::MAX;
/// What the server gives a new key.
const NEW_FREQUENCY: u8 = 5;

/// `offered` is the value that came with a fill.
pub fn commit(ctx: &mut Context, name: Arg, Change { write, cause }: Change, offered: Option<Arg>) {
    let mut key = ctx.open_to_write(name, Touch::Peek);
    match write {
        Write::Delete => {
            key.delete();
            drop(key);
            ctx.replicate(c"DEL", &[name]);
            ctx.notify(EventClass::Generic, c"del", name);
        }
        Write::Expire(expires) => {
            key.set_expires(deadline(expires));
            drop(key);
            match deadline(expires) {
                Some(ms) => {
                    ctx.replicate(c"PEXPIREAT", &[name, OwnedString::from_integer(ms.cast_signed()).arg()])
                }
                None => ctx.replicate(c"PERSIST", &[name]),
            }
        }
        Write::Plain { expires } => {
            let value = offered.expect("only a fill with a value writes a string");
            put_string(key, value, expires);
            return announce_string(ctx, name, value, expires);
        }
        Write::Entry { header, expires, value } => {
            let made;
            let value = match (header.content, value, offered) {
                (Content::Value { .. }, Source::Offered, Some(offered)) => offered,
                (Content::Value { .. }, ..) => {
                    // Outside a command, Redis 7.0 can expire the key between two looks at it.
                    let Some(stored) = copy_value(&mut key) else { return };
                    made = stored;
                    made.arg()
                }
                _ => {
                    made = OwnedString::new(&[]);
                    made.arg()
                }
            };
            put_entry(key, &header, expires, value.bytes());
            let version = OwnedString::new(codec::VERSION_TEXT);
            let header = OwnedString::new(&codec::encode_applied(&header, expires));
            ctx.replicate(APPLY, &[name, version.arg(), header.arg(), value]);
        }
    }
    ctx.notify(EventClass::Module, event(cause), name);
}

/// Stores an entry in a key that is missing, a string or an entry. No entry is unlinked.
pub fn put_entry(mut key: KeyMut, header: &Header, expires: Instant, value: &[u8]) {
    let frequency =
        if header.content == Content::Marker { Some(MARKER_FREQUENCY) } else { earned_frequency(&key) };
    key.set_native::<Entry>(Blob::concat(&codec::encode_header(header), value));
    finish(key, expires, frequency);
}

fn put_string(mut key: KeyMut, value: Arg, expires: Instant) {
    let frequency = earned_frequency(&key);
    key.set_string(value);
    finish(key, expires, frequency);
}

fn finish(mut key: KeyMut, expires: Instant, frequency: Option<u8>) {
    key.set_expires(deadline(expires));
    if let Some(frequency) = frequency {
        key.set_frequency(frequency);
    }
}

/// The LFU standing that the key keeps, so that a refresh doesn't make a hot key look cold.
fn earned_frequency(key: &KeyMut) -> Option<u8> {
    let frequency = key.frequency()?;
    let entry = key.native::<Entry>().and_then(codec::decode_entry);
    Some(if entry.is_some_and(|(header, _)| header.content == Content::Marker) {
        NEW_FREQUENCY
    } else {
        frequency
    })
}

fn copy_value(key: &mut KeyMut) -> Option<OwnedString> {
    match key.native::<Entry>() {
        Some(entry) => codec::decode_entry(entry).map(|(_, value)| OwnedString::new(value)),
        None => key.string().map(OwnedString::new),
    }
}

/// Replicas and subscribers see a plain fill as the `SET` that it stands for.
fn announce_string(ctx: &mut Context, name: Arg, value: Arg, expires: Instant) {
    let Some(ms) = deadline(expires) else {
        ctx.replicate(c"SET", &[name, value]);
        return ctx.notify(EventClass::String, c"set", name);
    };
    let (word, at) = (OwnedString::new(b"PXAT"), OwnedString::from_integer(ms.cast_signed()));
    ctx.replicate(c"SET", &[name, value, word.arg(), at.arg()]);
    ctx.notify(EventClass::String, c"set", name);
    ctx.notify(EventClass::Generic, c"expire", name);
}

fn deadline(expires: Instant) -> Option<u64> {
    (expires != Instant::NEVER).then_some(expires.millis())
}

fn event(cause: Cause) -> &'static CStr {
    match cause {
        Cause::Fill => c"cache.fill",
        Cause::Null => c"cache.null",
        Cause::Lease => c"cache.lease",
        Cause::Release => c"cache.release",
        Cause::Invalidate => c"cache.invalidate",
    }
}
