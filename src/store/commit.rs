//! Makes a decided change: writes the key, replicates the outcome and raises the notification.

use std::ffi::CStr;

use cacheshield_core::change::{Cause, Change, Source, Write};
use cacheshield_core::codec::{self, Encoded};
use cacheshield_core::entry::{Content, Header};
use cacheshield_core::tags::{Print, Tags};
use cacheshield_core::time::Instant;

use super::entry::{self, APPLY, Entry};
use super::lineage;
use crate::ffi::{Arg, Blob, Context, EVICTED_LAST, EventClass, KeyMut, OwnedString, Word, builtin};

/// What the server gives a new key.
const NEW_FREQUENCY: u8 = 5;

/// From this size, a value whose header alone changes is not sent to replicas again.
const KEPT_VALUE: usize = 1024;

static UNTAGGED_VERSION: Word = Word::new(codec::UNTAGGED_VERSION_TEXT);
static TAGGED_VERSION: Word = Word::new(codec::TAGGED_VERSION_TEXT);
static NO_VALUE: Word = Word::new(b"");
static PXAT: Word = Word::new(b"PXAT");

/// What came with a fill.
#[derive(Clone, Copy, Default)]
pub struct Offered<'a> {
    pub value: Option<Arg<'a>>,
    pub prints: &'a [Print],
}

pub fn commit(mut key: KeyMut, Change { write, cause }: Change, offered: Offered) {
    let name = key.name();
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
            let value = offered.value.expect("only a fill with a value writes a string");
            put_string(&mut key, value, expires);
            return announce_string(&mut key.close(), name, value, expires);
        }
        Write::Entry { header, expires, value: Source::Offered } => {
            write_entry(key, header, expires, offered)
        }
        Write::Entry { header, expires, value: Source::Stored } => rewrite_entry(key, header, expires),
    };
    ctx.notify(EventClass::Module, event(cause), name);
}

/// Leaves only the hold of a tagged entry that can't be trusted, and tells replicas that outcome.
pub fn turn_down(key: KeyMut, entry: codec::Entry, expires: Instant) {
    write_entry(key, entry.emptied().header, expires, Offered::default());
}

/// Gives the key a new header, with the value and the tags that it has.
fn rewrite_entry(mut key: KeyMut, header: Header, expires: Instant) -> Context {
    if header.content == Content::Marker {
        return write_entry(key, header, expires, Offered::default());
    }
    let prints = &entry::prints(&key);
    let value = entry::value(&mut key);
    let value = (value.len() < KEPT_VALUE).then(|| OwnedString::new(value));
    match value {
        Some(value) => write_entry(key, header, expires, Offered { value: Some(value.arg()), prints }),
        None => store(key, header, expires, prints, None),
    }
}

#[inline(always)]
fn write_entry<'c>(key: KeyMut<'c>, header: Header, expires: Instant, offered: Offered) -> Context<'c> {
    let nothing = NO_VALUE.arg(key.context().lock());
    let (prints, value) = match header.content {
        Content::Marker => (&[][..], nothing),
        Content::Negative { .. } => (offered.prints, nothing),
        Content::Value { .. } => (offered.prints, offered.value.unwrap_or(nothing)),
    };
    store(key, header, expires, prints, Some(value))
}

/// Without `value`, the key keeps the one that it has, here and on replicas.
fn store<'c>(
    mut key: KeyMut<'c>,
    header: Header,
    expires: Instant,
    prints: &[Print],
    value: Option<Arg>,
) -> Context<'c> {
    let (lock, name) = (key.context().lock(), key.name());
    let tags = (!prints.is_empty()).then_some(Tags { stamp: 0, prints });
    let entry = codec::Entry { header, tags, value: value.map_or(&[], Arg::bytes) };
    let mut encoded = put_entry(&mut key, entry, expires, value.is_none());
    let ctx = key.close();
    let version = if tags.is_some() {
        encoded.restamp(lineage::writer(lock));
        TAGGED_VERSION.arg(lock)
    } else {
        UNTAGGED_VERSION.arg(lock)
    };
    let header = OwnedString::new(encoded.applied());
    match value {
        Some(value) => ctx.replicate(APPLY, [name, version, header.arg(), value]),
        None => ctx.replicate(APPLY, [name, version, header.arg()]),
    }
    ctx
}

/// Stores an entry that is valid now in a key that is missing, a string or an entry. No entry is unlinked.
#[inline(always)]
pub fn put_entry(key: &mut KeyMut, entry: codec::Entry, expires: Instant, keeps_value: bool) -> Encoded {
    // A marker is new and unread, which makes it LFU's first victim, yet evicting it costs a load.
    let frequency =
        if entry.header.content == Content::Marker { Some(EVICTED_LAST) } else { earned_frequency(key) };
    let encoded = entry::stamped(key.lock(), entry).encode(expires);
    let blob = Blob::concat(encoded.stored(), if keeps_value { entry::value(key) } else { entry.value });
    key.set_native::<Entry>(blob);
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
    Some(if entry.is_some_and(|entry| entry.header.content == Content::Marker) {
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
        Cause::Edit => c"cache.edit",
        Cause::Invalidate => c"cache.invalidate",
    }
}
