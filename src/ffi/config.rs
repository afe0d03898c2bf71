//! `CONFIG` parameters. Each keeps its state in a leaked box, since a module with types is never unloaded.

use std::ffi::{c_char, c_int, c_void};

use redis_module::raw::{self, RedisModuleString};

use super::{Arg, ERR, Lock, OK, OwnedString, Setup, c_string, guard};

/// How the server reads and shows a number.
#[derive(Clone, Copy)]
pub enum Unit {
    Count,
    Bytes,
}

/// The server reads a parameter back through a getter, so the value is kept as it was given.
struct Parameter<V, F> {
    value: V,
    set: F,
}

impl Setup<'_> {
    /// `set` is called with the default too. Its error is shown to whoever set the parameter.
    pub fn text_setting<F>(&self, name: &str, default: &str, set: F) -> Result<(), String>
    where
        F: Fn(Lock, &[u8]) -> Result<(), String> + Send + 'static,
    {
        let state = Box::into_raw(Box::new(Parameter { value: OwnedString::new(default.as_bytes()), set }));
        // SAFETY: the module is loading, the server copies both texts, and the state is never freed.
        let status = unsafe {
            api!(RedisModule_RegisterStringConfig)(
                self.raw(),
                c_string(name).as_ptr(),
                c_string(default).as_ptr(),
                raw::REDISMODULE_CONFIG_DEFAULT,
                Some(get_text::<F>),
                Some(set_text::<F>),
                None,
                state.cast(),
            )
        };
        registered(name, status)
    }

    /// A whole number from 0.
    pub fn number_setting<F>(&self, name: &str, default: u64, unit: Unit, set: F) -> Result<(), String>
    where
        F: Fn(Lock, u64) + Send + 'static,
    {
        let default = default.cast_signed();
        let state = Box::into_raw(Box::new(Parameter { value: default, set }));
        let flags = match unit {
            Unit::Count => raw::REDISMODULE_CONFIG_DEFAULT,
            Unit::Bytes => raw::REDISMODULE_CONFIG_MEMORY,
        };
        // SAFETY: the module is loading, the server copies the name, and the state is never freed.
        let status = unsafe {
            api!(RedisModule_RegisterNumericConfig)(
                self.raw(),
                c_string(name).as_ptr(),
                default,
                flags,
                0,
                i64::MAX,
                Some(get_number::<F>),
                Some(set_number::<F>),
                None,
                state.cast(),
            )
        };
        registered(name, status)
    }

    /// Applies the configuration file's values. It follows the last setting.
    pub fn load_settings(&self) -> Result<(), String> {
        // SAFETY: the module is loading.
        let status = unsafe { api!(RedisModule_LoadConfigs)(self.raw()) };
        if status == OK { Ok(()) } else { Err("a setting has a bad value".to_owned()) }
    }
}

fn registered(name: &str, status: c_int) -> Result<(), String> {
    if status == OK { Ok(()) } else { Err(format!("the server refused the setting {name}")) }
}

unsafe extern "C" fn get_text<F>(_: *const c_char, state: *mut c_void) -> *mut RedisModuleString {
    // SAFETY: the state is this parameter's. The server copies the string, and doesn't free it.
    unsafe { (*state.cast::<Parameter<OwnedString, F>>()).value.arg().raw() }
}

unsafe extern "C" fn set_text<F: Fn(Lock, &[u8]) -> Result<(), String>>(
    _: *const c_char,
    text: *mut RedisModuleString,
    state: *mut c_void,
    error: *mut *mut RedisModuleString,
) -> c_int {
    // SAFETY: the lock is held, the state is this parameter's, and the server frees the error.
    guard(|| unsafe {
        let (state, text) = (&mut *state.cast::<Parameter<OwnedString, F>>(), Arg::from_raw(text).bytes());
        match (state.set)(Lock::assume(), text) {
            Ok(()) => {
                state.value = OwnedString::new(text);
                OK
            }
            Err(reason) => {
                *error = OwnedString::new(reason.as_bytes()).into_raw();
                ERR
            }
        }
    })
    .unwrap_or(ERR)
}

unsafe extern "C" fn get_number<F>(_: *const c_char, state: *mut c_void) -> i64 {
    // SAFETY: the state is this parameter's.
    unsafe { (*state.cast::<Parameter<i64, F>>()).value }
}

unsafe extern "C" fn set_number<F: Fn(Lock, u64)>(
    _: *const c_char,
    number: i64,
    state: *mut c_void,
    _: *mut *mut RedisModuleString,
) -> c_int {
    // SAFETY: the lock is held, and the state is this parameter's. The server has checked the bounds.
    guard(|| unsafe {
        let state = &mut *state.cast::<Parameter<i64, F>>();
        (state.set)(Lock::assume(), number.cast_unsigned());
        state.value = number;
    })
    .map_or(ERR, |()| OK)
}
