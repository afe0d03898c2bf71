//! Whether the server would refuse a write. It lets the locking reads in regardless, so that hits are served,
//! and they must find that out for themselves before they grant a lease.

use cacheshield_core::cache::{Pressure, Refusal};
use cacheshield_core::error::{Error, Result};

use crate::ffi::{Arg, Context, Flags, Lock, Locked, Report};
use crate::state::with_cache;

/// How long the server's word on its disk and its replicas is believed, since asking costs as much as dozens of
/// misses. A lease that is granted meanwhile is no worse off than one from just before the trouble.
const WELL_MS: u64 = 250;
const AILING_MS: u64 = 5;

static KNOWN: Locked<Known> = Locked::new(Known::NOTHING);

/// Answers of the server's that are too dear to ask for in every command.
struct Known {
    is_primary: bool,
    has_memory_limit: bool,
    /// The millisecond in which it last could evict.
    evicted_at: u64,
    /// What its disk and its replicas were last found to refuse, and when.
    ailment: Option<(u64, Option<Refusal>)>,
}

impl Known {
    const NOTHING: Self = Self { is_primary: false, has_memory_limit: false, evicted_at: 0, ailment: None };
}

/// The server's role or settings have changed, or a save may have ended.
pub fn forget(lock: Lock) {
    KNOWN.with(lock, |known| *known = Known::NOTHING);
}

/// A replica lags, and its own writes are never invalidated, so it serves no locking read.
#[inline(always)]
pub fn require_primary(ctx: &Context) -> Result<()> {
    KNOWN.with(ctx.lock(), |known| {
        known.is_primary = known.is_primary || ctx.flags().is_primary();
        if known.is_primary { Ok(()) } else { Err(Error::Replica) }
    })
}

pub fn learn_memory_limit(lock: Lock) {
    if !KNOWN.with(lock, |known| std::mem::replace(&mut known.has_memory_limit, true)) {
        let limit = Report::new(lock, c"memory").number("maxmemory");
        with_cache(lock, |cache| cache.memory_limit = limit);
    }
}

pub fn judge(ctx: &mut Context, flags: Flags, key: Arg) -> Option<Refusal> {
    learn_memory_limit(ctx.lock());
    let is_full = match with_cache(ctx.lock(), |cache| cache.pressure(flags.is_over_memory(), flags.evicts()))
    {
        Pressure::Room => false,
        Pressure::Full => true,
        Pressure::FullUnlessEvicting => cannot_evict(ctx, key),
    };
    if is_full { Some(Refusal::Memory) } else { ailment(ctx) }
}

#[cold]
fn cannot_evict(ctx: &mut Context, key: Arg) -> bool {
    let (lock, now) = (ctx.lock(), ctx.now_ms());
    // A refusal is asked for again, since Redis 8 fails to evict for one command now and then.
    let refused = KNOWN.with(lock, |known| known.evicted_at != now)
        && ctx.lacks_memory_to_write(key)
        && ctx.lacks_memory_to_write(key);
    KNOWN.with(lock, |known| known.evicted_at = if refused { 0 } else { now });
    refused
}

fn ailment(ctx: &mut Context) -> Option<Refusal> {
    let (lock, now) = (ctx.lock(), ctx.now_ms());
    let is_recent = |&(at, ailment): &(u64, Option<Refusal>)| {
        now.abs_diff(at) < if ailment.is_some() { AILING_MS } else { WELL_MS }
    };
    if let Some((_, ailment)) = KNOWN.with(lock, |known| known.ailment.filter(is_recent)) {
        return ailment;
    }
    let ailment = examine(ctx);
    KNOWN.with(lock, |known| known.ailment = Some((now, ailment)));
    ailment
}

/// It goes by the server's own rules. A trial write under them crashes Valkey 9.1 while the disk is failing.
#[cold]
fn examine(ctx: &mut Context) -> Option<Refusal> {
    let (disk, replicas) = (Report::new(ctx.lock(), c"persistence"), Report::new(ctx.lock(), c"replication"));
    let mut is_on = |name| ctx.setting(name).is_none_or(|value| !matches!(&*value, "" | "no"));
    let has_failed = |status| disk.text(status) == Some("err");
    if (has_failed("rdb_last_bgsave_status") && is_on("save") && is_on("stop-writes-on-bgsave-error"))
        || (has_failed("aof_last_write_status") && disk.number("aof_enabled") == 1)
    {
        return Some(Refusal::DiskFailing);
    }
    // The count is shown only while some are required.
    let good: u64 = replicas.text("min_slaves_good_slaves")?.parse().ok()?;
    let required = ctx.setting("min-replicas-to-write").and_then(|count| count.parse().ok()).unwrap_or(1);
    (good < required).then_some(Refusal::TooFewReplicas)
}
