//! The least that a hit can cost through the module API. For the benchmark only.
//!
//! `FLOOR.REPLY key` gives a hit's four-element reply, with the value last passed to `FLOOR.SET`, and
//! never looks at the key. `FLOOR.OPEN key` gives it with the string that is in the key.
//!
//! The server calls every function here on its main thread, with a live context and `argc` live
//! arguments, and every API function that is used exists on all the supported servers.
#![allow(unsafe_code, reason = "a safe wrapper would be part of what is measured")]

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

use redis_module::raw::{self, RedisModuleCtx as Ctx, RedisModuleString as Str};

type Handler = unsafe extern "C" fn(*mut Ctx, *mut *mut Str, c_int) -> c_int;

/// The bytes that `FLOOR.REPLY` answers with. They are leaked, so they stay valid.
static VALUE: AtomicPtr<c_char> = AtomicPtr::new(null_mut());
static LENGTH: AtomicUsize = AtomicUsize::new(0);

macro_rules! api {
    ($name:ident($($arg:expr),*)) => { raw::$name.unwrap_unchecked()($($arg),*) };
}

unsafe fn hit(ctx: *mut Ctx, value: *const c_char, length: usize) -> c_int {
    // SAFETY: the header's invariant, and callers pass `length` readable bytes.
    unsafe {
        api!(RedisModule_ReplyWithArray(ctx, 4));
        api!(RedisModule_ReplyWithSimpleString(ctx, c"hit".as_ptr()));
        api!(RedisModule_ReplyWithStringBuffer(ctx, value, length));
        api!(RedisModule_ReplyWithNull(ctx));
        api!(RedisModule_ReplyWithLongLong(ctx, 3_599_000))
    }
}

unsafe extern "C" fn set(ctx: *mut Ctx, argv: *mut *mut Str, argc: c_int) -> c_int {
    // SAFETY: the header's invariant, and `argc` is checked.
    unsafe {
        if argc != 2 {
            return api!(RedisModule_WrongArity(ctx));
        }
        let mut length = 0;
        let bytes = api!(RedisModule_StringPtrLen(*argv.add(1), &mut length));
        VALUE.store(std::slice::from_raw_parts(bytes, length).to_vec().leak().as_mut_ptr(), Relaxed);
        LENGTH.store(length, Relaxed);
        api!(RedisModule_ReplyWithSimpleString(ctx, c"OK".as_ptr()))
    }
}

unsafe extern "C" fn reply(ctx: *mut Ctx, _: *mut *mut Str, _: c_int) -> c_int {
    // SAFETY: `set` stores the pointer and its length together.
    unsafe { hit(ctx, VALUE.load(Relaxed), LENGTH.load(Relaxed)) }
}

unsafe extern "C" fn open(ctx: *mut Ctx, argv: *mut *mut Str, argc: c_int) -> c_int {
    const READ: c_int = raw::REDISMODULE_READ as c_int;
    // SAFETY: the header's invariant, `argc` is checked, and the bytes are used before the key is closed.
    unsafe {
        if argc != 2 {
            return api!(RedisModule_WrongArity(ctx));
        }
        let key = api!(RedisModule_OpenKey(ctx, *argv.add(1), READ)).cast::<raw::RedisModuleKey>();
        if key.is_null() {
            return api!(RedisModule_ReplyWithNull(ctx));
        }
        let mut length = 0;
        let status = hit(ctx, api!(RedisModule_StringDMA(key, &mut length, READ)), length);
        api!(RedisModule_CloseKey(key));
        status
    }
}

/// # Safety
/// Only the server calls this, once, as it loads the module.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn RedisModule_OnLoad(ctx: *mut Ctx, _: *mut *mut Str, _: c_int) -> c_int {
    let commands: [(&CStr, Handler, c_int); 3] =
        [(c"floor.set", set, 0), (c"floor.reply", reply, 1), (c"floor.open", open, 1)];
    // SAFETY: the header's invariant; the API's pointers are used only once `Init` has filled them.
    let loaded = unsafe {
        raw::Export_RedisModule_Init(ctx, c"floor".as_ptr(), 1, raw::REDISMODULE_APIVER_1 as c_int) == 0
            && commands.into_iter().all(|(name, handler, key)| {
                let flags = c"write fast".as_ptr();
                api!(RedisModule_CreateCommand(ctx, name.as_ptr(), Some(handler), flags, key, key, key)) == 0
            })
    };
    c_int::from(!loaded)
}
