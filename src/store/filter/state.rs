//! What is known of filters outside their keys.

use cacheshield_core::filter::{Present, SweepSchedule, TrustEpoch, TrustEpochs};
use cacheshield_core::request::InboxId;

use crate::ffi::{Context, Locked};
use crate::state::{now, with_cache};

pub(super) static EPOCHS: Locked<TrustEpochs> = Locked::new(TrustEpochs::new());
pub(super) static SCHEDULE: Locked<SweepSchedule> = Locked::new(SweepSchedule::new());

/// Of the selected database.
#[inline]
pub fn epoch(ctx: &Context) -> TrustEpoch {
    EPOCHS.with(ctx.lock(), |epochs| epochs.of(ctx.db()))
}

/// Lends the context back, with what its filters are judged against.
#[inline]
pub fn at_present<R>(ctx: &mut Context, body: impl FnOnce(&mut Context, Present) -> R) -> R {
    let (lock, epoch, now) = (ctx.lock(), epoch(ctx), now(ctx));
    let is_open = |inbox: InboxId| with_cache(lock, |cache| cache.is_open(inbox));
    body(ctx, Present { epoch, now, is_open: &is_open })
}
