//! The module's section of `INFO`.

use std::ffi::c_int;

use redis_module::raw::RedisModuleInfoCtx;

use super::{Lock, OK, Setup, c_string, conjure, guard};

/// The server puts the module's name before each field's.
pub struct Info(*mut RedisModuleInfoCtx);

impl Info {
    /// The server escapes nothing, so `value` must be one line.
    pub fn field(&mut self, name: &str, value: impl ToString) {
        let (name, value) = (c_string(name), c_string(value.to_string()));
        // SAFETY: the section is open for this callback, and the server copies both texts.
        unsafe { api!(RedisModule_InfoAddFieldCString)(self.0, name.as_ptr(), value.as_ptr()) };
    }
}

impl Setup<'_> {
    pub fn info<F: Fn(Lock, &mut Info) + Copy>(&self, _callback: F) {
        // SAFETY: the module is loading.
        unsafe { api!(RedisModule_RegisterInfoFunc)(self.raw(), Some(write::<F>)) };
    }
}

unsafe extern "C" fn write<F: Fn(Lock, &mut Info) + Copy>(
    raw: *mut RedisModuleInfoCtx,
    for_crash_report: c_int,
) {
    // A crash report can come from any thread, with our state half changed.
    // SAFETY: otherwise the lock is held. The context is this call's, and `info` was shown an `F`.
    guard(|| unsafe {
        if for_crash_report == 0 && api!(RedisModule_InfoAddSection)(raw, c"".as_ptr()) == OK {
            conjure::<F>()(Lock::assume(), &mut Info(raw));
        }
    });
}
