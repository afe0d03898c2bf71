//! Whether a fill would be let in. Reads are served when memory is full, so they must judge that themselves.

use cacheshield_core::cache::Memory;

use crate::ffi::{Arg, Context, Flags, Locked};

/// The millisecond in which the server was last asked, and its answer.
static LAST_ASKED: Locked<(u64, bool)> = Locked::new((0, false));

pub fn judge(ctx: &mut Context, flags: Flags, key: Arg) -> Memory {
    let full = flags.is_over_memory() && (!flags.evicts() || cannot_evict(ctx, key));
    if full { Memory::Full } else { Memory::Room }
}

/// A healthy cache is over its limit much of the time. Only the server knows whether its last attempt
/// to evict failed, as it does under a `volatile-*` policy when no key has an expiry.
#[cold]
fn cannot_evict(ctx: &mut Context, key: Arg) -> bool {
    let (lock, now) = (ctx.lock(), ctx.now_ms());
    match LAST_ASKED.with(lock, |last| *last) {
        (asked, refused) if asked == now => refused,
        _ => {
            let refused = ctx.refuses_writes(key);
            LAST_ASKED.with(lock, |last| *last = (now, refused));
            refused
        }
    }
}
