//! Native types: what the server needs to save, copy, move and free our values.
//!
//! The server passes each callback a value that [`adopt`] gave it for the same `T`, and nothing else
//! uses that value meanwhile. That is the safety argument of every callback below.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use redis_module::raw::{
    self, RedisModuleDefragCtx, RedisModuleDigest, RedisModuleIO, RedisModuleKeyOptCtx, RedisModuleString,
    RedisModuleType, RedisModuleTypeMethods,
};

use super::{Arg, Context, Defrag, Digest, Loader, Lock, Rewriter, Saver, Setup, guard};

/// An owner that fits in one pointer.
///
/// # Safety
/// The raw pointer must be the start of an allocation of the server's, which may be moved by copying it.
pub unsafe trait Pointer {
    type Target: ?Sized;

    fn into_raw(self) -> *mut c_void;

    /// # Safety
    /// `raw` must come from `into_raw`, and must not be used again.
    unsafe fn from_raw(raw: *mut c_void) -> Self;

    /// # Safety
    /// `raw` must come from `into_raw`.
    unsafe fn target(raw: *mut c_void) -> *mut Self::Target;
}

// SAFETY: the global allocator is the server's, a value with bytes is a whole allocation, and Rust values
// may be moved by copying.
unsafe impl<T: Send> Pointer for Box<T> {
    type Target = T;

    fn into_raw(self) -> *mut c_void {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= 8) };
        Box::into_raw(self).cast()
    }

    unsafe fn from_raw(raw: *mut c_void) -> Self {
        // SAFETY: it came from `into_raw`.
        unsafe { Box::from_raw(raw.cast()) }
    }

    #[inline]
    unsafe fn target(raw: *mut c_void) -> *mut T {
        raw.cast()
    }
}

pub type Value<T> = <<T as Native>::Owned as Pointer>::Target;

/// A type of value. `load`, `save`, `rewrite` and `digest` may run in a forked child, whose one thread has the lock, and `freed` on any thread.
pub trait Native: 'static {
    /// [`super::Blob`] or a `Box`.
    type Owned: Pointer;
    /// Nine characters, which RDB files carry.
    const NAME: &'static CStr;
    /// Of the format that `save` writes. `load` reads every earlier one too.
    const VERSION: u8;

    fn registration() -> &'static Registration;

    /// `None` if the input is damaged or cut short. It can come from any client, through `RESTORE`.
    fn load(lock: Lock, version: u8, input: &mut Loader) -> Option<Self::Owned>;
    fn save(lock: Lock, value: &Value<Self>, out: &mut Saver);
    fn rewrite(lock: Lock, value: &Value<Self>, key: &[u8], out: &mut Rewriter);
    fn digest(lock: Lock, value: &Value<Self>, out: &mut Digest);
    fn copy(value: &Value<Self>) -> Option<Self::Owned>;

    /// The value is leaving `key`: deleted, expired, evicted, overwritten, renamed or moved. Not for flushes.
    fn unlinked(ctx: &Context, db: u32, key: &[u8], value: &mut Value<Self>);

    /// The bytes that the value owns beyond its own allocation.
    fn extra_size(_value: &Value<Self>) -> usize {
        0
    }

    /// Above 64, the server frees the value on a background thread when it may.
    fn free_effort(_value: &Value<Self>) -> usize {
        1
    }

    /// Moves the allocations that the value owns beyond its own.
    fn defragment(_value: &mut Value<Self>, _defrag: &Defrag) {}

    /// The value now belongs to the server.
    fn adopted(_value: &Value<Self>) {}

    /// An adopted value is about to be freed.
    fn freed(_value: &Value<Self>) {}
}

/// Where a type keeps the server's handle for it.
pub struct Registration(AtomicPtr<RedisModuleType>);

impl Registration {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    #[inline]
    pub(super) fn raw(&self) -> *mut RedisModuleType {
        self.0.load(Ordering::Relaxed)
    }
}

impl Setup<'_> {
    pub fn data_type<T: Native>(&self) -> Result<(), String> {
        let mut methods = RedisModuleTypeMethods {
            version: raw::REDISMODULE_TYPE_METHOD_VERSION.into(),
            rdb_load: Some(load::<T>),
            rdb_save: Some(save::<T>),
            aof_rewrite: Some(rewrite::<T>),
            mem_usage: Some(size::<T>),
            digest: Some(digest::<T>),
            free: Some(free::<T>),
            free_effort: Some(free_effort::<T>),
            unlink2: Some(unlink::<T>),
            copy: Some(copy::<T>),
            defrag: Some(defrag::<T>),
            // SAFETY: the rest are integers and optional functions. Aux data would tie every RDB to the module.
            ..unsafe { std::mem::zeroed() }
        };
        // SAFETY: the module is loading, and the server copies the name and the methods.
        let kind = unsafe {
            api!(RedisModule_CreateDataType)(self.raw(), T::NAME.as_ptr(), T::VERSION.into(), &mut methods)
        };
        T::registration().0.store(kind, Ordering::Relaxed);
        if kind.is_null() { Err(format!("the type name {:?} is taken", T::NAME)) } else { Ok(()) }
    }
}

/// Gives a value up to the server, which passes it to [`release`] in the end.
pub(super) fn adopt<T: Native>(value: T::Owned) -> *mut c_void {
    let raw = value.into_raw();
    // SAFETY: it has just come from `into_raw`.
    T::adopted(unsafe { &*T::Owned::target(raw) });
    raw
}

/// # Safety
/// `raw` must come from [`adopt`], and must not be used again.
pub(super) unsafe fn release<T: Native>(raw: *mut c_void) {
    // SAFETY: the caller vouches for it.
    unsafe {
        T::freed(&*T::Owned::target(raw));
        drop(T::Owned::from_raw(raw));
    }
}

/// # Safety
/// `raw` must come from [`adopt`], and must not change during `body`.
unsafe fn read<T: Native, R>(raw: *const c_void, body: impl FnOnce(&Value<T>) -> R) -> Option<R> {
    // SAFETY: the caller vouches for it.
    guard(|| body(unsafe { &*T::Owned::target(raw.cast_mut()) }))
}

unsafe extern "C" fn load<T: Native>(io: *mut RedisModuleIO, version: c_int) -> *mut c_void {
    // The server passes on whatever version the payload claims.
    let Some(version) = u8::try_from(version).ok().filter(|version| (1..=T::VERSION).contains(version))
    else {
        return null_mut();
    };
    // SAFETY: the stream is open for this call, which the server makes under its lock.
    guard(|| unsafe { T::load(Lock::assume(), version, &mut Loader::new(io)) }.map(adopt::<T>))
        .flatten()
        .unwrap_or(null_mut())
}

unsafe extern "C" fn save<T: Native>(io: *mut RedisModuleIO, value: *mut c_void) {
    // SAFETY: see the top of the file. The stream is open for this call.
    unsafe { read::<T, _>(value, |value| T::save(Lock::assume(), value, &mut Saver::new(io))) };
}

unsafe extern "C" fn rewrite<T: Native>(
    io: *mut RedisModuleIO,
    key: *mut RedisModuleString,
    value: *mut c_void,
) {
    // SAFETY: see the top of the file. The key may be on the server's stack, so only its bytes go on.
    unsafe {
        read::<T, _>(value, |value| {
            T::rewrite(Lock::assume(), value, Arg::from_raw(key).bytes(), &mut Rewriter::new(io))
        })
    };
}

unsafe extern "C" fn digest<T: Native>(out: *mut RedisModuleDigest, value: *mut c_void) {
    // SAFETY: see the top of the file. The digest is open for this call.
    unsafe {
        read::<T, _>(value, |value| T::digest(Lock::assume(), value, &mut Digest::new(out)));
        api!(RedisModule_DigestEndSequence)(out);
    }
}

unsafe extern "C" fn size<T: Native>(value: *const c_void) -> usize {
    // SAFETY: see the top of the file. A `Pointer` is an allocation of the server's.
    unsafe {
        api!(RedisModule_MallocSize)(value.cast_mut()) + read::<T, _>(value, T::extra_size).unwrap_or(0)
    }
}

unsafe extern "C" fn free_effort<T: Native>(_: *mut RedisModuleString, value: *const c_void) -> usize {
    // SAFETY: see the top of the file.
    unsafe { read::<T, _>(value, T::free_effort) }.unwrap_or(1)
}

unsafe extern "C" fn copy<T: Native>(
    _: *mut RedisModuleString,
    _: *mut RedisModuleString,
    value: *const c_void,
) -> *mut c_void {
    // SAFETY: see the top of the file.
    unsafe { read::<T, _>(value, |value| T::copy(value).map(adopt::<T>)) }.flatten().unwrap_or(null_mut())
}

unsafe extern "C" fn free<T: Native>(value: *mut c_void) {
    // SAFETY: see the top of the file. The server frees a value once.
    guard(|| unsafe { release::<T>(value) });
}

unsafe extern "C" fn unlink<T: Native>(key: *mut RedisModuleKeyOptCtx, value: *const c_void) {
    // SAFETY: see the top of the file. Keys are unlinked under the lock, and the name lives for this call.
    guard(|| unsafe {
        let db = api!(RedisModule_GetDbIdFromOptCtx)(key).cast_unsigned();
        let name = Arg::from_raw(api!(RedisModule_GetKeyNameFromOptCtx)(key)).bytes();
        T::unlinked(&Context::detached(), db, name, &mut *T::Owned::target(value.cast_mut()));
    });
}

unsafe extern "C" fn defrag<T: Native>(
    ctx: *mut RedisModuleDefragCtx,
    _: *mut RedisModuleString,
    value: *mut *mut c_void,
) -> c_int {
    // SAFETY: `value` is where the server keeps the only pointer, and a `Pointer` may be moved.
    guard(|| unsafe {
        let defrag = Defrag::new(ctx);
        if let Some(moved) = defrag.relocate(*value) {
            *value = moved.as_ptr();
        }
        T::defragment(&mut *T::Owned::target(*value), &defrag);
    });
    0
}
