//! Writes replies straight into the client's buffer.

use std::ffi::CStr;
use std::fmt::Display;
use std::marker::PhantomData;

use redis_module::raw::{self, RedisModuleCtx};

use super::{Context, c_string};

/// It doesn't borrow its context, so that it can send the value of an open key.
#[derive(Clone, Copy)]
pub struct Replier<'a>(*mut RedisModuleCtx, PhantomData<&'a ()>);

impl<'a> Context<'a> {
    #[inline]
    pub fn replier(&self) -> Replier<'a> {
        Replier(self.raw, PhantomData)
    }
}

impl Replier<'_> {
    /// `len` replies must follow.
    #[inline]
    pub fn array(self, len: usize) {
        // SAFETY: the context lives as long as the replier.
        unsafe { api!(RedisModule_ReplyWithArray)(self.0, len as _) };
    }

    /// Any number of replies may follow, and then [`Replier::close_array`] must.
    pub fn open_array(self) {
        // SAFETY: the context lives as long as the replier.
        unsafe { api!(RedisModule_ReplyWithArray)(self.0, raw::REDISMODULE_POSTPONED_LEN.into()) };
    }

    pub fn close_array(self, len: usize) {
        // SAFETY: the context lives as long as the replier, and the server checks that an array is open.
        unsafe { api!(RedisModule_ReplySetArrayLength)(self.0, len as _) };
    }

    /// `len` pairs of replies must follow. RESP2 gets them as one flat array.
    pub fn map(self, len: usize) {
        // SAFETY: the context lives as long as the replier.
        unsafe { api!(RedisModule_ReplyWithMap)(self.0, len as _) };
    }

    #[inline]
    pub fn bytes(self, bytes: &[u8]) {
        // SAFETY: the context lives as long as the replier, and the server copies the bytes.
        unsafe { api!(RedisModule_ReplyWithStringBuffer)(self.0, bytes.as_ptr().cast(), bytes.len()) };
    }

    #[inline]
    pub fn nil(self) {
        // SAFETY: the context lives as long as the replier.
        unsafe { api!(RedisModule_ReplyWithNull)(self.0) };
    }

    #[inline]
    pub fn integer(self, number: i64) {
        // SAFETY: the context lives as long as the replier.
        unsafe { api!(RedisModule_ReplyWithLongLong)(self.0, number) };
    }

    /// RESP2 gets 1 or 0.
    #[inline]
    pub fn boolean(self, yes: bool) {
        // SAFETY: the context lives as long as the replier.
        unsafe { api!(RedisModule_ReplyWithBool)(self.0, yes.into()) };
    }

    /// RESP2 gets a string.
    pub fn double(self, number: f64) {
        // SAFETY: the context lives as long as the replier.
        unsafe { api!(RedisModule_ReplyWithDouble)(self.0, number) };
    }

    pub fn ok(self) {
        self.simple(c"OK");
    }

    /// `text` is one line.
    pub fn simple(self, text: &CStr) {
        // SAFETY: the context lives as long as the replier, and the server copies the text.
        unsafe { api!(RedisModule_ReplyWithSimpleString)(self.0, text.as_ptr()) };
    }

    /// `error` starts with its code and is one line.
    #[cold]
    pub fn error(self, error: &dyn Display) {
        let text = c_string(error.to_string());
        // SAFETY: the context lives as long as the replier, and the server copies the text.
        unsafe { api!(RedisModule_ReplyWithError)(self.0, text.as_ptr()) };
    }
}
