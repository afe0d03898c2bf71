//! The module's entry point.

use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicU32, Ordering};

use redis_module::raw::{self, RedisModuleCtx, RedisModuleString};

use super::context::warn;
use super::{Arg, Context, ERR, OK, Report, builtin, guard, required};

/// Without it Valkey refuses `CLUSTER MIGRATESLOTS`. Redis has no such option.
const VALKEY_HANDLES_ATOMIC_SLOT_MIGRATION: u32 = 1 << 5;

/// The options that the module set as it loaded.
pub(super) static OPTIONS: AtomicU32 = AtomicU32::new(0);

pub trait Module {
    const NAME: &'static CStr;
    const VERSION: c_int;

    /// Judges the server's version, which is `0x00MMmmpp` if the server tells it.
    fn accepts(version: Option<u32>) -> Result<(), String>;

    /// Registers everything. An error is logged, and the module isn't loaded.
    fn load(setup: &Setup, args: &[Arg]) -> Result<(), String>;
}

/// The context in which the module loads, the only one that can register things.
pub struct Setup<'a> {
    ctx: Context<'a>,
    valkey: bool,
}

impl Setup<'_> {
    pub(super) fn raw(&self) -> *mut RedisModuleCtx {
        self.ctx.raw
    }

    pub(super) fn is_valkey(&self) -> bool {
        self.valkey
    }
}

/// # Safety
/// Only the server may call this, as `RedisModule_OnLoad`.
pub unsafe fn on_load<M: Module>(
    ctx: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: the context is this call's. Nothing may allocate before this finds the server's allocator.
    if unsafe {
        raw::Export_RedisModule_Init(ctx, M::NAME.as_ptr(), M::VERSION, raw::REDISMODULE_APIVER_1 as c_int)
    } != OK
    {
        return ERR;
    }
    std::panic::set_hook(Box::new(|panic| warn(&panic.to_string())));
    // SAFETY: the context and the arguments are this call's.
    let loaded =
        guard(|| unsafe { prepare::<M>(ctx).and_then(|setup| M::load(&setup, Arg::slice(argv, argc))) });
    match loaded {
        Some(Ok(())) => OK,
        Some(Err(reason)) => {
            warn(&reason);
            ERR
        }
        None => ERR,
    }
}

/// # Safety
/// `ctx` must be the context in which the module loads, for `'a`.
unsafe fn prepare<'a, M: Module>(ctx: *mut RedisModuleCtx) -> Result<Setup<'a>, String> {
    // SAFETY: the caller vouches for the context.
    unsafe {
        M::accepts(optional_api!(RedisModule_GetServerVersion).map(|version| version().cast_unsigned()))?;
        let missing = required::missing();
        if !missing.is_empty() {
            return Err(format!("this server's module API lacks {}", missing.join(", ")));
        }
        let mut ctx = Context::new(ctx);
        builtin::check(&mut ctx)?;
        let valkey = Report::new(ctx.lock(), c"server").text("valkey_version").is_some();

        // Without the first, a truncated `RESTORE` payload stops the server.
        let options = raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS
            | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD
            | if valkey { VALKEY_HANDLES_ATOMIC_SLOT_MIGRATION } else { 0 };
        OPTIONS.store(options, Ordering::Relaxed);
        api!(RedisModule_SetModuleOptions)(ctx.raw, options.cast_signed());
        ctx.detach();
        Ok(Setup { ctx, valkey })
    }
}
