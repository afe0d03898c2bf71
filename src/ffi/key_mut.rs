//! A key that is open to write.

use std::ops::{Deref, DerefMut};
use std::ptr::null_mut;
use std::sync::atomic::Ordering;

use redis_module::raw;

use super::key::Holds;
use super::{Arg, Context, Key, Native, OK, Touch, datatype};

/// The highest LFU counter. It decays like any other.
pub const EVICTED_LAST: u8 = u8::MAX;

/// Closing it aborts `WATCH` and sends tracking invalidations only if it was changed.
pub struct KeyMut<'c> {
    key: Key<'c>,
    name: Arg<'c>,
    /// Stands in for the context that the handle has borrowed.
    context: Context<'c>,
    changed: bool,
}

impl Context<'_> {
    #[inline]
    pub fn open_to_write<'c>(&'c mut self, name: Arg<'c>, touch: Touch) -> KeyMut<'c> {
        // SAFETY: `self` stays borrowed for as long as its stand-in lives.
        let context = unsafe { Context::new(self.raw) };
        let key = self.open_as(name, raw::REDISMODULE_READ | raw::REDISMODULE_WRITE, touch);
        KeyMut { key, name, context, changed: false }
    }
}

impl<'c> KeyMut<'c> {
    #[inline]
    pub fn name(&self) -> Arg<'c> {
        self.name
    }

    /// For all that leaves the keyspace alone.
    #[inline]
    pub fn context(&self) -> &Context<'c> {
        &self.context
    }

    /// Gives the context back.
    #[inline]
    pub fn close(self) -> Context<'c> {
        let raw = self.context.raw;
        drop(self);
        // SAFETY: it takes the place of the stand-in that has just gone.
        unsafe { Context::new(raw) }
    }

    pub fn mark_changed(&mut self) {
        self.changed = true;
    }

    /// Replaces whatever is there, as `SET` does: the expiry goes, and a native value is unlinked.
    pub fn set_string(&mut self, value: Arg) {
        // SAFETY: the key is open to write, and the server retains or copies the string.
        unsafe { api!(RedisModule_StringSet)(self.raw, value.raw()) };
        self.now_holds(Holds::String(None));
    }

    /// Stores `value`. One of the same type is swapped out quietly, so the key keeps its expiry and its
    /// standing for eviction, and nothing is unlinked. Anything else is replaced as by `SET`.
    pub fn set_native<T: Native>(&mut self, value: T::Owned) {
        let (kind, value) = (T::registration().raw(), datatype::adopt::<T>(value));
        // SAFETY: the key is open to write and the server takes over `value`. After a swap, the old
        // value is ours alone.
        unsafe {
            if self.pointer::<T>().is_some() {
                let mut old = null_mut();
                let status = api!(RedisModule_ModuleTypeReplaceValue)(self.raw, kind, value, &mut old);
                assert_eq!(status, OK, "a value of the same type can be swapped");
                datatype::release::<T>(old);
            } else {
                api!(RedisModule_ModuleTypeSetValue)(self.raw, kind, value);
            }
        }
        self.now_holds(Holds::Module(kind, value));
    }

    /// Unix milliseconds. It does nothing to a missing key.
    pub fn set_expires(&mut self, at: Option<u64>) {
        let at = at.map_or(raw::REDISMODULE_NO_EXPIRE.into(), |ms| ms.try_into().unwrap_or(i64::MAX));
        // SAFETY: the key is open to write.
        unsafe { api!(RedisModule_SetAbsExpire)(self.raw, at) };
        // Making room for an expiry can move a string.
        self.now_holds(if self.is_string() { Holds::String(None) } else { self.holds });
    }

    /// The key's counter, under an LFU policy.
    pub fn frequency(&self) -> Option<u8> {
        let mut counter = -1;
        // SAFETY: the handle is open.
        unsafe { api!(RedisModule_GetLFU)(self.raw, &mut counter) };
        counter.try_into().ok()
    }

    /// It does nothing unless the policy is LFU.
    pub fn set_frequency(&mut self, counter: u8) {
        // SAFETY: the handle is open, and the server asserts only that the counter fits a byte.
        unsafe { api!(RedisModule_SetLFU)(self.raw, counter.into()) };
    }

    /// A value with much to free is freed on a background thread.
    pub fn delete(&mut self) {
        // SAFETY: the key is open to write.
        unsafe { api!(RedisModule_UnlinkKey)(self.raw) };
        self.now_holds(Holds::Nothing);
    }

    fn now_holds(&mut self, holds: Holds) {
        (self.key.holds, self.changed) = (holds, true);
    }
}

impl Drop for KeyMut<'_> {
    /// The server signals a change whenever it closes such a key, unless the module has opted out. Opting out
    /// for good would cost every change a second look-up, for its signal.
    #[inline]
    fn drop(&mut self) {
        if self.changed {
            return;
        }
        let options = super::load::OPTIONS.load(Ordering::Relaxed);
        // SAFETY: the context is valid.
        unsafe {
            let (ctx, set_options) = (self.context.raw, api!(RedisModule_SetModuleOptions));
            set_options(ctx, (options | raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED).cast_signed());
            self.key.close_handle();
            set_options(ctx, options.cast_signed());
        }
    }
}

impl<'c> Deref for KeyMut<'c> {
    type Target = Key<'c>;

    fn deref(&self) -> &Key<'c> {
        &self.key
    }
}

impl DerefMut for KeyMut<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.key
    }
}
