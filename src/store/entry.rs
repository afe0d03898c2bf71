//! The entry type, and reading a key as the core wants it described.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering};

use cacheshield_core::codec;
use cacheshield_core::entry::Stored;
use cacheshield_core::error::{Error, Result};
use cacheshield_core::request::KeyRef;
use cacheshield_core::tags::Print;
use cacheshield_core::time::Instant;

use super::{alarm, lineage};
use crate::ffi::{Blob, Context, Digest, Key, Loader, Lock, Native, Registration, Rewriter, Saver};
use crate::state::with_cache;

/// The command that writes an entry on replicas and in the AOF.
pub const APPLY: &CStr = c"CACHE.APPLY";

/// Values are freed on other threads too.
static NEGATIVE_ENTRIES: AtomicU64 = AtomicU64::new(0);

/// How many negative entries take up memory, expired ones that the server has yet to drop included.
pub fn negative_entries() -> u64 {
    NEGATIVE_ENTRIES.load(Ordering::Relaxed)
}

/// A header and a value in one allocation, in the format of [`codec`].
pub struct Entry;

impl Native for Entry {
    type Owned = Blob;
    const NAME: &'static CStr = c"cshield-e";
    const VERSION: u8 = codec::VERSION;

    #[inline]
    fn registration() -> &'static Registration {
        static REGISTRATION: Registration = Registration::new();
        &REGISTRATION
    }

    fn load(lock: Lock, version: u8, input: &mut Loader) -> Option<Blob> {
        input.bytes(|bytes| {
            let entry = codec::decode_entry(bytes)?;
            if entry.tags.is_none() {
                return Some(Blob::concat(bytes, &[]));
            }
            // `DUMP` never writes tags. Such a payload is refused, or the AOF would replay it as if from a snapshot.
            (version >= codec::TAGGED_VERSION && lineage::is_loading(lock))
                .then(|| Blob::concat(stamped(lock, entry).encode(Instant::NEVER).stored(), entry.value))
        })?
    }

    fn save(lock: Lock, entry: &[u8], out: &mut Saver) {
        match codec::stamp_of(entry) {
            Some(_) => out.bytes(&lineage::outgoing(lock, decode(entry)).to_bytes()),
            None => out.bytes(entry),
        }
    }

    fn rewrite(lock: Lock, entry: &[u8], key: &[u8], out: &mut Rewriter) {
        let entry = lineage::resolved(lock, decode(entry));
        // The server follows this with the key's expiry.
        out.command(APPLY, &[key, entry.version_text(), entry.encode(Instant::NEVER).applied(), entry.value]);
    }

    fn digest(lock: Lock, entry: &[u8], out: &mut Digest) {
        out.bytes(&lineage::resolved(lock, decode(entry)).digested().to_bytes());
    }

    fn copy(entry: &[u8]) -> Option<Blob> {
        Some(Blob::concat(entry, &[]))
    }

    fn unlinked(ctx: &Context, db: u32, name: &[u8], _: &mut [u8]) {
        alarm::report(ctx, |cache, now| {
            if cache.key_changed(KeyRef { db, name }, now) {
                // The server doesn't say why a key goes, but it evicts only while it is over its limit,
                // and only between commands.
                let flags = ctx.flags();
                cache.stats.leases_evicted +=
                    u64::from(flags.evicts() && flags.is_over_memory() && flags.can_block());
            }
        });
    }

    fn adopted(entry: &[u8]) {
        if codec::is_negative(entry) {
            NEGATIVE_ENTRIES.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn freed(entry: &[u8]) {
        if codec::is_negative(entry) {
            NEGATIVE_ENTRIES.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

/// Refuses a key that is not missing, a string or an entry.
#[inline]
pub fn check_type(key: &Key) -> Result<()> {
    if key.is_native::<Entry>() || key.is_string() || key.is_missing() {
        Ok(())
    } else {
        Err(Error::WrongType)
    }
}

/// An entry in memory.
#[inline(always)]
pub fn decode(bytes: &[u8]) -> codec::Entry<'_> {
    codec::decode_entry(bytes).expect("entries are checked on their way in")
}

/// For an entry that is known to be valid now.
pub fn stamped<'a>(lock: Lock, entry: codec::Entry<'a>) -> codec::Entry<'a> {
    if entry.tags.is_some() { entry.stamped(with_cache(lock, |cache| cache.stamp())) } else { entry }
}

/// The tags of the key's entry, if it has any.
pub fn prints(key: &Key) -> Vec<Print> {
    key.native::<Entry>()
        .and_then(|bytes| decode(bytes).tags)
        .map(|tags| tags.prints.to_vec())
        .unwrap_or_default()
}

pub fn inspect(key: &mut Key) -> Result<Stored> {
    describe(key).map(|(stored, _)| stored)
}

/// What the key holds, and its value. That is empty if it has none.
#[inline(always)]
pub fn read<'k>(key: &'k mut Key) -> Result<(Stored, &'k [u8])> {
    if key.is_string() { Ok((inspect(key)?, key.string().unwrap_or_default())) } else { describe(key) }
}

/// The value that a decision has just found in the key.
pub fn value<'k>(key: &'k mut Key) -> &'k [u8] {
    read(key).expect("a key stays as it is during its turn").1
}

#[inline(always)]
fn describe<'k>(key: &'k mut Key) -> Result<(Stored, &'k [u8])> {
    check_type(key)?;
    let (lock, is_string) = (key.lock(), key.is_string());
    let expires = key.expires().map_or(Instant::NEVER, Instant::from_millis);
    Ok(match key.native_mut::<Entry>() {
        Some(bytes) => {
            let cut =
                codec::stamp_of(bytes).and_then(|_| with_cache(lock, |cache| cache.review(bytes)).cut());
            let codec::Entry { header, value, .. } = decode(bytes);
            (Stored::Entry { header, expires, cut }, value)
        }
        None if is_string => (Stored::Plain { expires }, &[]),
        None => (Stored::Nothing, &[]),
    })
}
