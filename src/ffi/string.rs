//! The server's strings.

use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};

use redis_module::raw::RedisModuleString;

use super::Lock;

/// A string that somebody else keeps alive, such as a command's argument.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Arg<'a>(NonNull<RedisModuleString>, PhantomData<&'a [u8]>);

impl<'a> Arg<'a> {
    /// # Safety
    /// `raw` must be a string that lives and stays unchanged for `'a`.
    pub(super) unsafe fn from_raw(raw: *const RedisModuleString) -> Self {
        Self(NonNull::new(raw.cast_mut()).expect("the server passes a string"), PhantomData)
    }

    /// # Safety
    /// `argv` must hold `argc` strings that live and stay unchanged for `'a`.
    #[inline]
    pub(super) unsafe fn slice(argv: *mut *mut RedisModuleString, argc: std::ffi::c_int) -> &'a [Self] {
        match usize::try_from(argc) {
            // SAFETY: `Arg` is laid out as the pointer, and the caller vouches for the rest.
            Ok(len @ 1..) => unsafe { std::slice::from_raw_parts(argv.cast(), len) },
            _ => &[],
        }
    }

    #[inline]
    pub(super) fn raw(self) -> *mut RedisModuleString {
        self.0.as_ptr()
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        let mut len = 0;
        // SAFETY: the string lives for `'a`, and the server returns its buffer, which is never null.
        unsafe {
            let start = api!(RedisModule_StringPtrLen)(self.raw(), &mut len);
            std::slice::from_raw_parts(start.cast(), len)
        }
    }
}

impl AsRef<[u8]> for Arg<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

pub struct OwnedString(NonNull<RedisModuleString>);

impl OwnedString {
    pub fn new(bytes: &[u8]) -> Self {
        // SAFETY: the server copies the bytes. With no context, the string is ours to free.
        Self::own(unsafe { api!(RedisModule_CreateString)(null_mut(), bytes.as_ptr().cast(), bytes.len()) })
    }

    pub fn from_integer(number: i64) -> Self {
        // SAFETY: with no context, the string is ours to free.
        Self::own(unsafe { api!(RedisModule_CreateStringFromLongLong)(null_mut(), number) })
    }

    fn own(raw: *mut RedisModuleString) -> Self {
        Self(NonNull::new(raw).expect("the server aborts rather than return no string"))
    }

    pub fn arg(&self) -> Arg<'_> {
        Arg(self.0, PhantomData)
    }

    /// Leaves the freeing to whoever gets the pointer.
    pub(super) fn into_raw(self) -> *mut RedisModuleString {
        std::mem::ManuallyDrop::new(self).0.as_ptr()
    }
}

impl Drop for OwnedString {
    fn drop(&mut self) {
        // SAFETY: this gives up the one reference that we hold.
        unsafe { api!(RedisModule_FreeString)(null_mut(), self.0.as_ptr()) }
    }
}

/// A word that is replicated often, so its string is made once and never freed.
pub struct Word {
    text: &'static [u8],
    string: AtomicPtr<RedisModuleString>,
}

impl Word {
    pub const fn new(text: &'static [u8]) -> Self {
        Self { text, string: AtomicPtr::new(null_mut()) }
    }

    /// The lock guards the string's reference count.
    #[inline]
    pub fn arg<'a>(&self, _: Lock<'a>) -> Arg<'a> {
        if self.string.load(Ordering::Relaxed).is_null() {
            self.string.store(OwnedString::new(self.text).into_raw(), Ordering::Relaxed);
        }
        // SAFETY: our reference is never given up, and the server doesn't change a string that is shared.
        unsafe { Arg::from_raw(self.string.load(Ordering::Relaxed)) }
    }
}
