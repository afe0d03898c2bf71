//! The core's state machine, of which a server has one, and its clock.

use cacheshield_core::cache::Cache;
use cacheshield_core::time::Instant;
use lazy_static::lazy_static;
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::ffi::{Context, Lock, Locked};

lazy_static! {
    static ref CACHE: Locked<Cache> = Locked::new(Cache::new(&mut StdRng::from_os_rng()));
}

/// `body` must not open or change a key.
#[inline(always)]
pub fn with_cache<R>(lock: Lock, body: impl FnOnce(&mut Cache) -> R) -> R {
    CACHE.with(lock, body)
}

#[inline]
pub fn now(ctx: &Context) -> Instant {
    Instant::from_millis(ctx.now_ms())
}
