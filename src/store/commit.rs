//! Makes a decided change: writes the key, replicates the outcome and raises the notification.

use std::ffi::CStr;

use cacheshield_core::change::{Cause, Change, Source, Write};
use cacheshield_core::codec::{self, Encoded};
use cacheshield_core::entry::{Content, Header};
use cacheshield_core::time::Instant;

use super::entry::{self, APPLY, Entry};
use crate::ffi::{Arg, Blob, Context, EVICTED_LAST, EventClass, KeyMut, OwnedString, Word, builtin};

/// What the server gives a new key.
const NEW_FREQUENCY: u8 = 5;

/// From this size, a value whose header alone changes is not sent to replicas again.
const KEPT_VALUE: usize = 1024;

static VERSION: Word = Word::new(codec::VERSION_TEXT);
static NO_VALUE: Word = Word::new(b"");
static PXAT: Word = Word::new(b"PXAT");

/// `offered` is the value that came with a fill.
pub fn commit(mut key: KeyMut, Change { write, cause }: Change, offered: Option<Arg>) {
    let (lock, name) = (key.context().lock(), key.name());
    let mut ctx = match write {
        Write::Delete => {
            key.delete();
            let mut ctx = key.close();
            ctx.replicate(builtin::DEL, [name]);
            ctx.notify(EventClass::Generic, c"del", name);
            ctx
        }
        Write::Expire(expires) => {
            key.set_expires(deadline(expires));
            let ctx = key.close();
            match deadline(expires) {
                Some(ms) => ctx
                    .replicate(builtin::PEXPIREAT, [name, OwnedString::from_integer(ms.cast_signed()).arg()]),
                None => ctx.replicate(builtin::PERSIST, [name]),
            }
            ctx
        }
        Write::Plain { expires } => {
            let value = offered.expect("only a fill with a value writes a string");
            put_string(&mut key, value, expires);
            return announce_string(&mut key.close(), name, value, expires);
        }
        Write::Entry { header, expires, value } => {
            let made;
            let value = match (header.content, value, offered) {
                (Content::Value { .. }, Source::Offered, Some(offered)) => Some(offered),
                (Content::Value { .. }, ..) if entry::value(&mut key).len() >= KEPT_VALUE => None,
                (Content::Value { .. }, ..) => {
                    made = OwnedString::new(entry::value(&mut key));
                    Some(made.arg())
                }
                _ => Some(NO_VALUE.arg(lock)),
            };
            let encoded = put_entry(&mut key, &header, expires, value.map(Arg::bytes));
            let (ctx, version, header) =
                (key.close(), VERSION.arg(lock), OwnedString::new(encoded.applied()));
            match value {
                Some(value) => ctx.replicate(APPLY, [name, version, header.arg(), value]),
                None => ctx.replicate(APPLY, [name, version, header.arg()]),
            }
            ctx
        }
    };
    ctx.notify(EventClass::Module, event(cause), name);
}

/// Stores an entry in a key that is missing, a string or an entry. No entry is unlinked.
/// Without `value`, the key keeps the one that it has.
pub fn put_entry(key: &mut KeyMut, header: &Header, expires: Instant, value: Option<&[u8]>) -> Encoded {
    // A marker is new and unread, which makes it LFU's first victim, yet evicting it costs a load.
    let frequency =
        if header.content == Content::Marker { Some(EVICTED_LAST) } else { earned_frequency(key) };
    let encoded = Encoded::new(header, expires);
    let entry = Blob::concat(encoded.stored(), value.unwrap_or_else(|| entry::value(key)));
    key.set_native::<Entry>(entry);
    finish(key, expires, frequency);
    encoded
}

fn put_string(key: &mut KeyMut, value: Arg, expires: Instant) {
    let frequency = earned_frequency(key);
    key.set_string(value);
    finish(key, expires, frequency);
}

fn finish(key: &mut KeyMut, expires: Instant, frequency: Option<u8>) {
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

/// Replicas and subscribers see a plain fill as the `SET` that it stands for.
fn announce_string(ctx: &mut Context, name: Arg, value: Arg, expires: Instant) {
    let Some(ms) = deadline(expires) else {
        ctx.replicate(builtin::SET, [name, value]);
        return ctx.notify(EventClass::String, c"set", name);
    };
    ctx.replicate(
        builtin::SET,
        [name, value, PXAT.arg(ctx.lock()), OwnedString::from_integer(ms.cast_signed()).arg()],
    );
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
