//! Open keys. A handle borrows its context, so it is the only one and its value stays put.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::null_mut;

use redis_module::raw::{self, RedisModuleKey, RedisModuleType};

use super::datatype::{self, Pointer, Value};
use super::{Arg, Context, Native, OK};

/// Whether opening a key counts as a use of it.
#[derive(Clone, Copy)]
pub enum Touch {
    /// It counts for eviction and in `keyspace_hits`.
    Count,
    /// It counts for eviction only.
    Write,
    /// It doesn't count. Redis 7.0 adds to `keyspace_hits` all the same.
    Peek,
}

#[derive(Clone, Copy)]
enum Holds {
    Nothing,
    String,
    Module(*mut RedisModuleType, *mut c_void),
    Other,
}

pub struct Key<'c> {
    /// Null for a missing key that was opened to read.
    raw: *mut RedisModuleKey,
    holds: Holds,
    context: PhantomData<&'c mut ()>,
}

/// Closing it aborts `WATCH` and sends tracking invalidations, whether or not it was changed.
pub struct KeyMut<'c>(Key<'c>);

impl Context<'_> {
    /// In a cluster, `name` must be one of the command's declared keys.
    #[inline]
    pub fn open<'c>(&'c mut self, name: Arg<'c>, touch: Touch) -> Key<'c> {
        self.open_as(name, raw::REDISMODULE_READ, touch)
    }

    pub fn open_to_write<'c>(&'c mut self, name: Arg<'c>, touch: Touch) -> KeyMut<'c> {
        KeyMut(self.open_as(name, raw::REDISMODULE_READ | raw::REDISMODULE_WRITE, touch))
    }

    #[inline]
    fn open_as<'c>(&'c mut self, name: Arg<'c>, mode: u32, touch: Touch) -> Key<'c> {
        let unseen = raw::REDISMODULE_OPEN_KEY_NOSTATS | raw::REDISMODULE_OPEN_KEY_NONOTIFY;
        let mode = match touch {
            Touch::Count => mode,
            Touch::Write => mode | unseen,
            Touch::Peek => mode | unseen | raw::REDISMODULE_OPEN_KEY_NOTOUCH,
        };
        // SAFETY: the context and the name outlive the handle. The other calls accept what `OpenKey` returned.
        unsafe {
            let key: *mut RedisModuleKey =
                api!(RedisModule_OpenKey)(self.raw, name.raw(), mode as c_int).cast();
            let holds = if key.is_null() {
                Holds::Nothing
            } else {
                match api!(RedisModule_KeyType)(key) as isize {
                    raw::REDISMODULE_KEYTYPE_STRING => Holds::String,
                    raw::REDISMODULE_KEYTYPE_MODULE => Holds::Module(
                        api!(RedisModule_ModuleTypeGetType)(key),
                        api!(RedisModule_ModuleTypeGetValue)(key),
                    ),
                    // A server calls a type that its API has no number for empty, but only a write opens nothing.
                    raw::REDISMODULE_KEYTYPE_EMPTY if mode & raw::REDISMODULE_WRITE != 0 => Holds::Nothing,
                    _ => Holds::Other,
                }
            };
            Key { raw: key, holds, context: PhantomData }
        }
    }
}

impl Key<'_> {
    #[inline]
    pub fn is_missing(&self) -> bool {
        matches!(self.holds, Holds::Nothing)
    }

    #[inline]
    pub fn is_string(&self) -> bool {
        matches!(self.holds, Holds::String)
    }

    /// The first call on a short or integer string makes the server re-encode it, which nothing but
    /// `OBJECT ENCODING` and `MEMORY USAGE` can see.
    #[inline]
    pub fn string(&mut self) -> Option<&[u8]> {
        let mut len = 0;
        // SAFETY: the key holds a string, whose buffer stays put while the handle is borrowed.
        self.is_string().then(|| unsafe {
            let start = api!(RedisModule_StringDMA)(self.raw, &mut len, raw::REDISMODULE_READ as c_int);
            std::slice::from_raw_parts(start.cast_const().cast(), len)
        })
    }

    #[inline]
    pub fn native<T: Native>(&self) -> Option<&Value<T>> {
        // SAFETY: a value of this type came from `T::Owned`, and stays put while the handle is borrowed.
        self.pointer::<T>().map(|value| unsafe { &*T::Owned::target(value) })
    }

    /// Changes made through a key that was opened to read are neither replicated nor announced.
    pub fn native_mut<T: Native>(&mut self) -> Option<&mut Value<T>> {
        // SAFETY: as in `native`, and this is the only handle.
        self.pointer::<T>().map(|value| unsafe { &mut *T::Owned::target(value) })
    }

    /// Unix milliseconds.
    #[inline]
    pub fn expires(&self) -> Option<u64> {
        if self.is_missing() {
            return None;
        }
        // SAFETY: the key has a value; Redis 8 would read through a null one.
        unsafe { api!(RedisModule_GetAbsExpire)(self.raw) }.try_into().ok()
    }

    /// The key's counter, under an LFU policy.
    pub fn frequency(&self) -> Option<u8> {
        let mut counter = -1;
        if !self.is_missing() {
            // SAFETY: the handle is open.
            unsafe { api!(RedisModule_GetLFU)(self.raw, &mut counter) };
        }
        counter.try_into().ok()
    }

    #[inline]
    fn pointer<T: Native>(&self) -> Option<*mut c_void> {
        match self.holds {
            Holds::Module(kind, value) if kind == T::registration().raw() => Some(value),
            _ => None,
        }
    }
}

impl Drop for Key<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the handle is closed once, and the server accepts a null one.
        unsafe { api!(RedisModule_CloseKey)(self.raw) }
    }
}

impl KeyMut<'_> {
    /// Replaces whatever is there, as `SET` does: the expiry goes, and a native value is unlinked.
    pub fn set_string(&mut self, value: Arg) {
        // SAFETY: the key is open to write, and the server retains or copies the string.
        unsafe { api!(RedisModule_StringSet)(self.raw, value.raw()) };
        self.holds = Holds::String;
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
        self.holds = Holds::Module(kind, value);
    }

    /// Unix milliseconds. It does nothing to a missing key.
    pub fn set_expires(&mut self, at: Option<u64>) {
        let at = at.map_or(raw::REDISMODULE_NO_EXPIRE.into(), |ms| ms.try_into().unwrap_or(i64::MAX));
        // SAFETY: the key is open to write.
        unsafe { api!(RedisModule_SetAbsExpire)(self.raw, at) };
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
        self.holds = Holds::Nothing;
    }
}

impl<'c> Deref for KeyMut<'c> {
    type Target = Key<'c>;

    fn deref(&self) -> &Key<'c> {
        &self.0
    }
}

impl DerefMut for KeyMut<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
