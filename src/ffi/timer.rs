//! One timer that can be brought forward.

use std::ffi::c_void;
use std::ptr::null_mut;

use redis_module::raw::{RedisModuleCtx, RedisModuleTimerID};

use super::{Context, conjure, guard};

pub struct Timer {
    /// When it fires, in Unix milliseconds, and the server's id for it.
    armed: Option<(u64, RedisModuleTimerID)>,
}

impl Timer {
    pub const fn new() -> Self {
        Self { armed: None }
    }

    /// Makes sure that `callback` runs by `due_ms`. It must call [`Timer::fired`] first of all, since the
    /// server would free a running timer twice if it were stopped.
    #[inline]
    pub fn fire_by<F: Fn(&mut Context) + Copy>(&mut self, ctx: &Context, due_ms: u64, _callback: F) {
        if self.armed.is_some_and(|(armed_ms, _)| armed_ms <= due_ms) {
            return;
        }
        // SAFETY: the context is valid, and an armed timer is not the running one.
        unsafe {
            if let Some((_, id)) = self.armed {
                api!(RedisModule_StopTimer)(ctx.raw, id, null_mut());
            }
            let period = (due_ms.cast_signed() - api!(RedisModule_Milliseconds)()).max(0);
            self.armed =
                Some((due_ms, api!(RedisModule_CreateTimer)(ctx.raw, period, Some(fire::<F>), null_mut())));
        }
    }

    pub fn fired(&mut self) {
        self.armed = None;
    }
}

unsafe extern "C" fn fire<F: Fn(&mut Context) + Copy>(raw: *mut RedisModuleCtx, _: *mut c_void) {
    // SAFETY: the context is this call's, and `fire_by` was shown an `F`.
    guard(|| unsafe { conjure::<F>()(&mut Context::new(raw)) });
}
