//! One timer that can be brought forward.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use redis_module::raw::{RedisModuleCtx, RedisModuleTimerID};

use super::{Context, conjure, guard};

pub struct Timer {
    armed: Option<Armed>,
}

struct Armed {
    id: RedisModuleTimerID,
    /// In Unix milliseconds.
    due_ms: u64,
    /// When the server will fire it. It sleeps by a clock of its own, which a step of the wall clock leaves behind.
    fires: Instant,
    /// The wall clock when the two were last compared. Once in a millisecond is enough.
    compared_ms: u64,
}

/// A timer is set again if it would fire this much later than the wall clock says that it should.
const SLACK: Duration = Duration::from_millis(5);

impl Timer {
    pub const fn new() -> Self {
        Self { armed: None }
    }

    /// Makes sure that `callback` runs by `due_ms`. It must call [`Timer::fired`] first of all, since the
    /// server would free a running timer twice if it were stopped.
    #[inline]
    pub fn fire_by<F: Fn(&mut Context) + Copy>(&mut self, ctx: &Context, due_ms: u64, _callback: F) {
        let between = |from_ms: u64, to_ms: u64| Duration::from_millis(to_ms.saturating_sub(from_ms));
        let now_ms = ctx.now_ms();
        if let Some(armed) = &mut self.armed
            && armed.due_ms <= due_ms
            && (std::mem::replace(&mut armed.compared_ms, now_ms) == now_ms
                || armed.fires <= Instant::now() + between(now_ms, armed.due_ms) + SLACK)
        {
            return;
        }
        // SAFETY: the context is valid, and an armed timer is not the running one.
        unsafe {
            if let Some(armed) = &self.armed {
                api!(RedisModule_StopTimer)(ctx.raw, armed.id, null_mut());
            }
            let period = between(api!(RedisModule_Milliseconds)().cast_unsigned(), due_ms);
            let id =
                api!(RedisModule_CreateTimer)(ctx.raw, period.as_millis() as _, Some(fire::<F>), null_mut());
            self.armed = Some(Armed { id, due_ms, fires: Instant::now() + period, compared_ms: now_ms });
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
