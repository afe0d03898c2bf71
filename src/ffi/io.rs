//! The streams that a value is loaded from, saved to, rewritten to and digested into.
//! Each wraps a pointer that is valid for one callback, and is only ever lent out.

use std::ffi::CStr;

use redis_module::raw::{RedisModuleDigest, RedisModuleIO};

use super::{Arg, OwnedString};

pub struct Loader(*mut RedisModuleIO);
pub struct Saver(*mut RedisModuleIO);
pub struct Rewriter(*mut RedisModuleIO);
pub struct Digest(*mut RedisModuleDigest);

impl Loader {
    /// # Safety
    /// `io` must be open to read for as long as the loader lives.
    pub(super) unsafe fn new(io: *mut RedisModuleIO) -> Self {
        Self(io)
    }

    /// Lends the next string to `read`; `None` if the input has none.
    pub fn bytes<R>(&mut self, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        let mut len = 0;
        // SAFETY: the stream is open. The server returns null after an error, or else `len` bytes for us to free.
        unsafe {
            let start = api!(RedisModule_LoadStringBuffer)(self.0, &mut len);
            if start.is_null() {
                return None;
            }
            let result = read(std::slice::from_raw_parts(start.cast(), len));
            api!(RedisModule_Free)(start.cast());
            Some(result)
        }
    }
}

impl Saver {
    /// # Safety
    /// `io` must be open to write for as long as the saver lives.
    pub(super) unsafe fn new(io: *mut RedisModuleIO) -> Self {
        Self(io)
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        // SAFETY: the stream is open, and the server only reads the bytes.
        unsafe { api!(RedisModule_SaveStringBuffer)(self.0, bytes.as_ptr().cast(), bytes.len()) }
    }
}

impl Rewriter {
    /// # Safety
    /// `io` must be an AOF rewrite's stream for as long as the rewriter lives.
    pub(super) unsafe fn new(io: *mut RedisModuleIO) -> Self {
        Self(io)
    }

    pub fn command(&mut self, name: &CStr, args: &[&[u8]]) {
        let owned: Vec<_> = args.iter().map(|bytes| OwnedString::new(bytes)).collect();
        let args: Vec<Arg> = owned.iter().map(OwnedString::arg).collect();
        // SAFETY: the stream is open, and "v" takes an array of reference-counted strings and its length.
        unsafe { api!(RedisModule_EmitAOF)(self.0, name.as_ptr(), c"v".as_ptr(), args.as_ptr(), args.len()) }
    }
}

impl Digest {
    /// # Safety
    /// `digest` must be valid for as long as this lives.
    pub(super) unsafe fn new(digest: *mut RedisModuleDigest) -> Self {
        Self(digest)
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        // SAFETY: the digest is open, and the server only reads the bytes.
        unsafe { api!(RedisModule_DigestAddStringBuffer)(self.0, bytes.as_ptr().cast(), bytes.len()) }
    }
}
