//! Open keys. A handle, or a batch of them, borrows its context, so nothing else can move its value.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::ptr::null_mut;

use redis_module::raw::{self, RedisModuleKey, RedisModuleType};

use super::datatype::{Pointer, Value};
use super::prefetch::{LINE, prefetch};
use super::{Arg, Context, Lock, Native, OK};

/// Enough for a typical value. The processor finds the rest of a long one by itself.
const PREFETCHED_LINES: usize = 6;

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
pub(super) enum Holds {
    Nothing,
    /// With its bytes, once they have been asked for.
    String(Option<*const [u8]>),
    Module(*mut RedisModuleType, *mut c_void),
    Other,
}

pub struct Key<'c> {
    /// Null for a missing key that was opened to read, and for a native value after [`Context::fetch`].
    pub(super) raw: *mut RedisModuleKey,
    pub(super) holds: Holds,
    /// What [`Context::fetch`] read before it closed the handle.
    expires: Option<u64>,
    context: PhantomData<&'c mut ()>,
}

pub struct Batch<'c>(Vec<Key<'c>>);

impl Context<'_> {
    /// In a cluster, `name` must be one of the command's declared keys.
    #[inline(always)]
    pub fn open<'c>(&'c mut self, name: Arg<'c>, touch: Touch) -> Key<'c> {
        self.open_as(name, raw::REDISMODULE_READ, touch)
    }

    /// Opens a key whose value is about to be read. A native value is seldom in the processor's cache, so the
    /// server's handle is closed while it is on its way.
    #[inline(always)]
    pub fn fetch<'c>(&'c mut self, name: Arg<'c>, touch: Touch) -> Key<'c> {
        let mut key = self.open(name, touch);
        key.prefetch();
        if matches!(key.holds, Holds::Module(..)) {
            key.expires = key.expires();
            // Closing a read handle leaves the value where it is, and the borrow keeps it there.
            key.close_handle();
        }
        key
    }

    /// Opens keys to read, all before any is looked into, so that their cache misses overlap.
    pub fn open_batch<'c>(&'c mut self, names: &[Arg<'c>], touch: Touch) -> Batch<'c> {
        let open = |&name| {
            // SAFETY: the batch holds the borrow. Opening a key again leaves its value in place, since the
            // clock stands still in a command, and a string is re-encoded before it can have a second handle.
            // Like any holder of two keys, it relies on other modules not writing from a `keymiss` or
            // `expired` notification, which the API tells them not to do.
            let mut key = unsafe { self.handle(name, raw::REDISMODULE_READ, touch) };
            key.string();
            key
        };
        let mut keys: Vec<_> = names.iter().map(open).collect();
        keys.iter_mut().for_each(Key::find_native);
        Batch(keys)
    }

    #[inline(always)]
    pub(super) fn open_as<'c>(&'c mut self, name: Arg<'c>, mode: u32, touch: Touch) -> Key<'c> {
        // SAFETY: the handle holds the borrow, so it is the only one.
        let mut key = unsafe { self.handle(name, mode, touch) };
        key.find_native();
        key
    }

    /// # Safety
    /// Nothing else may free or move the key's value while the handle lives.
    #[inline(always)]
    unsafe fn handle<'c>(&'c self, name: Arg<'c>, mode: u32, touch: Touch) -> Key<'c> {
        let unseen = raw::REDISMODULE_OPEN_KEY_NOSTATS | raw::REDISMODULE_OPEN_KEY_NONOTIFY;
        let mode = match touch {
            Touch::Count => mode,
            Touch::Write => mode | unseen,
            Touch::Peek => mode | unseen | raw::REDISMODULE_OPEN_KEY_NOTOUCH,
        };
        // SAFETY: the context and the name outlive the handle, and `KeyType` accepts a null one.
        let (key, kind) = unsafe {
            let key = api!(RedisModule_OpenKey)(self.raw, name.raw(), mode as c_int).cast::<RedisModuleKey>();
            (key, api!(RedisModule_KeyType)(key))
        };
        // SAFETY: the handle is open. `GetLFU` fails if it has no value, and under every policy only then.
        let lacks_value = || unsafe { api!(RedisModule_GetLFU)(key, &mut 0) } != OK;
        let holds = match kind as isize {
            raw::REDISMODULE_KEYTYPE_STRING => Holds::String(None),
            raw::REDISMODULE_KEYTYPE_MODULE => Holds::Module(null_mut(), null_mut()),
            // A server also calls a type empty if its API has no number for it.
            raw::REDISMODULE_KEYTYPE_EMPTY if key.is_null() || lacks_value() => Holds::Nothing,
            _ => Holds::Other,
        };
        Key { raw: key, holds, expires: None, context: PhantomData }
    }
}

impl<'c> Batch<'c> {
    /// One at a time, since two of them may be the same key.
    #[inline]
    pub fn key(&mut self, index: usize) -> &mut Key<'c> {
        &mut self.0[index]
    }

    pub fn iter(&self) -> impl Iterator<Item = &Key<'c>> {
        self.0.iter()
    }
}

impl<'c> Key<'c> {
    #[inline(always)]
    pub fn lock(&self) -> Lock<'c> {
        // SAFETY: the key borrows a context, which exists only under the lock.
        unsafe { Lock::assume() }
    }

    /// Only what has been read from the handle already may be used afterwards.
    #[inline(always)]
    pub(super) fn close_handle(&mut self) {
        if !self.raw.is_null() {
            // SAFETY: the handle is closed once, since null takes its place.
            unsafe { api!(RedisModule_CloseKey)(std::mem::replace(&mut self.raw, null_mut())) }
        }
    }

    /// Completes the opening.
    #[inline]
    fn find_native(&mut self) {
        if let Holds::Module(kind, value) = &mut self.holds {
            // SAFETY: the key is open, and holds a module's value.
            (*kind, *value) = unsafe {
                (
                    api!(RedisModule_ModuleTypeGetType)(self.raw),
                    api!(RedisModule_ModuleTypeGetValue)(self.raw),
                )
            };
        }
    }

    /// Starts to fetch the first lines of the value, if it is known where that is.
    #[inline]
    pub fn prefetch(&self) {
        let start: *const u8 = match self.holds {
            Holds::Module(_, value) => value.cast(),
            Holds::String(Some(bytes)) => bytes.cast(),
            _ => return,
        };
        (0..PREFETCHED_LINES).for_each(|line| prefetch(start.wrapping_add(line * LINE)));
    }

    /// Unlike [`Key::native`], it doesn't wait for the value's memory.
    #[inline]
    pub fn is_native<T: Native>(&self) -> bool {
        self.pointer::<T>().is_some()
    }

    #[inline]
    pub fn is_missing(&self) -> bool {
        matches!(self.holds, Holds::Nothing)
    }

    #[inline]
    pub fn is_string(&self) -> bool {
        matches!(self.holds, Holds::String(_))
    }

    /// The first call on a short or integer string makes the server re-encode it, which nothing but
    /// `OBJECT ENCODING` and `MEMORY USAGE` can see.
    #[inline]
    pub fn string(&mut self) -> Option<&[u8]> {
        let Holds::String(bytes) = &mut self.holds else { return None };
        // SAFETY: the key holds a string, whose buffer stays put while the handle is borrowed.
        unsafe {
            let bytes = *bytes.get_or_insert_with(|| {
                let mut len = 0;
                let start = api!(RedisModule_StringDMA)(self.raw, &mut len, raw::REDISMODULE_READ as c_int);
                std::ptr::slice_from_raw_parts(start.cast_const().cast(), len)
            });
            Some(&*bytes)
        }
    }

    #[inline]
    pub fn native<T: Native>(&self) -> Option<&Value<T>> {
        // SAFETY: a value of this type came from `T::Owned`, and stays put while the handle is borrowed.
        self.pointer::<T>().map(|value| unsafe { &*T::Owned::target(value) })
    }

    /// Watchers and tracking clients hear of a change made through this only by [`super::KeyMut::mark_changed`].
    #[inline]
    pub fn native_mut<T: Native>(&mut self) -> Option<&mut Value<T>> {
        // SAFETY: as in `native`, and no other handle is lent out meanwhile.
        self.pointer::<T>().map(|value| unsafe { &mut *T::Owned::target(value) })
    }

    /// Unix milliseconds.
    #[inline]
    pub fn expires(&self) -> Option<u64> {
        if self.is_missing() || self.raw.is_null() {
            return self.expires;
        }
        // SAFETY: the key has a value; Redis 8 would read through a null one.
        unsafe { api!(RedisModule_GetAbsExpire)(self.raw) }.try_into().ok()
    }

    #[inline]
    pub(super) fn pointer<T: Native>(&self) -> Option<*mut c_void> {
        match self.holds {
            Holds::Module(kind, value) if kind == T::registration().raw() => Some(value),
            _ => None,
        }
    }
}

impl Drop for Key<'_> {
    #[inline]
    fn drop(&mut self) {
        self.close_handle();
    }
}
