//! The entry type, and reading a key as the core wants it described.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering};

use cacheshield_core::codec;
use cacheshield_core::entry::{Content, Stored};
use cacheshield_core::error::{Error, Result};
use cacheshield_core::request::KeyRef;
use cacheshield_core::time::Instant;

use super::wake;
use crate::ffi::{Arg, Blob, Context, Digest, Key, Loader, Native, Registration, Rewriter, Saver, Touch};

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

    fn load(input: &mut Loader) -> Option<Blob> {
        input.bytes(|entry| codec::decode_entry(entry).map(|_| Blob::concat(entry, &[])))?
    }

    fn save(entry: &[u8], out: &mut Saver) {
        out.bytes(entry);
    }

    fn rewrite(entry: &[u8], key: &[u8], out: &mut Rewriter) {
        let (header, value) = codec::decode_entry(entry).expect("entries are checked on their way in");
        // The server follows this with the key's expiry.
        let header = codec::encode_applied(&header, Instant::NEVER);
        out.command(APPLY, &[key, codec::VERSION_TEXT, &header, value]);
    }

    fn digest(entry: &[u8], out: &mut Digest) {
        out.bytes(entry);
    }

    fn copy(entry: &[u8]) -> Option<Blob> {
        Some(Blob::concat(entry, &[]))
    }

    fn unlinked(ctx: &Context, db: u32, name: &[u8], _: &mut [u8]) {
        wake::report(ctx, |cache, now| {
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

/// An open key that is missing, a string or an entry.
pub struct Opened<'c> {
    pub stored: Stored,
    key: Key<'c>,
    value_len: usize,
}

impl<'c> Opened<'c> {
    #[inline]
    pub fn new(ctx: &'c mut Context, name: Arg<'c>, touch: Touch) -> Result<Self> {
        let key = ctx.open(name, touch);
        let expires = key.expires().map_or(Instant::NEVER, Instant::from_millis);
        let (stored, value_len) = match key.native::<Entry>() {
            Some(entry) => {
                let (header, value) = codec::decode_entry(entry).ok_or(Error::DamagedEntry)?;
                (Stored::Entry { header, expires }, value.len())
            }
            None if key.is_string() => (Stored::Plain { expires }, 0),
            None if key.is_missing() => (Stored::Nothing, 0),
            None => return Err(Error::WrongType),
        };
        Ok(Self { stored, key, value_len })
    }

    #[inline]
    pub fn value(&mut self) -> Option<&[u8]> {
        match self.stored {
            Stored::Entry { header, .. } if matches!(header.content, Content::Value { .. }) => {
                self.key.native::<Entry>().map(|entry| &entry[entry.len() - self.value_len..])
            }
            _ => self.key.string(),
        }
    }
}
