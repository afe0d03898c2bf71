//! Whether there is memory for a lease. Reads are served when memory is full, so they must judge that themselves.

use cacheshield_core::cache::Memory;

use crate::ffi::{Arg, Context, Flags, Locked, Report};
use crate::state::with_cache;

/// No server runs in less, so a book that would fit there needs no look at the setting.
const LEAST_MAXMEMORY: u64 = 1 << 20;

/// An answer of the server's that is too dear to ask for in every command.
struct Recent<T>(Locked<Option<(u64, T)>>);

impl<T: Copy> Recent<T> {
    /// The last answer, if it came within the same `period_ms`; otherwise a new one from `ask`.
    fn get(&self, ctx: &mut Context, period_ms: u64, ask: impl FnOnce(&mut Context) -> T) -> T {
        let (lock, period) = (ctx.lock(), ctx.now_ms() / period_ms);
        let known = self.0.with(lock, |last| last.filter(|&(asked, _)| asked == period));
        let answer = known.map_or_else(|| ask(ctx), |(_, answer)| answer);
        self.0.with(lock, |last| *last = Some((period, answer)));
        answer
    }
}

pub fn judge(ctx: &mut Context, flags: Flags, key: Arg) -> Memory {
    let full = (flags.is_over_memory() && (!flags.evicts() || cannot_evict(ctx, key)))
        || (flags.evicts() && book_is_too_large(ctx));
    if full { Memory::Full } else { Memory::Room }
}

/// A healthy cache is over its limit much of the time. Only the server knows whether its last attempt
/// to evict failed, as it does under a `volatile-*` policy when no key has an expiry.
#[cold]
fn cannot_evict(ctx: &mut Context, key: Arg) -> bool {
    static REFUSED: Recent<bool> = Recent(Locked::new(None));
    // A refusal is asked for again, since Redis 8 fails to evict for one command now and then.
    REFUSED.get(ctx, 1, |ctx| ctx.refuses_writes(key)) && ctx.refuses_writes(key)
}

fn book_is_too_large(ctx: &mut Context) -> bool {
    static MAXMEMORY: Recent<u64> = Recent(Locked::new(None));
    let lock = ctx.lock();
    let outgrows = |maxmemory| with_cache(lock, |cache| cache.outgrows(maxmemory));
    outgrows(LEAST_MAXMEMORY)
        && outgrows(MAXMEMORY.get(ctx, 100, |_| Report::new(lock, c"memory").number("maxmemory")))
}
