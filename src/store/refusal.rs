//! Whether the server would refuse a write. It lets the locking reads in regardless, so that hits are served,
//! and they must find that out for themselves before they grant a lease.

use cacheshield_core::cache::{Pressure, Refusal};
use cacheshield_core::error::{Error, Result};

use crate::ffi::{Arg, Context, Flags, Lock, Locked, Report};
use crate::state::with_cache;

/// How long the server's last word on its disk and its replicas is believed.
const HEALTH_MS: u64 = 5;

static KNOWN: Locked<Known> = Locked::new(Known::NOTHING);

/// Answers of the server's that are too dear to ask for in every command.
struct Known {
    is_primary: bool,
    has_memory_limit: bool,
    /// The millisecond in which it last could evict.
    evicted_at: u64,
    /// The period in which its health was last read.
    health_at: u64,
    /// The symptoms with which it last let a write in.
    harmless: Symptoms,
}

/// What `INFO` shows of the two things that stop writes. Settings decide whether they do.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Symptoms {
    disk_failing: bool,
    /// Shown only if some are required.
    good_replicas: Option<u64>,
}

impl Known {
    const NOTHING: Self = Self {
        is_primary: false,
        has_memory_limit: false,
        evicted_at: 0,
        health_at: 0,
        harmless: Symptoms::NONE,
    };
}

impl Symptoms {
    const NONE: Self = Self { disk_failing: false, good_replicas: None };

    fn read(lock: Lock) -> Self {
        let (disk, replicas) = (Report::new(lock, c"persistence"), Report::new(lock, c"replication"));
        let statuses = ["rdb_last_bgsave_status", "aof_last_write_status"];
        Self {
            disk_failing: statuses.into_iter().any(|status| disk.text(status) == Some("err")),
            good_replicas: replicas.text("min_slaves_good_slaves").and_then(|count| count.parse().ok()),
        }
    }
}

/// The server's role or settings have changed.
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
    if is_full { Some(Refusal::Memory) } else { ailment(ctx, key) }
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

/// A trial write shows in `MONITOR` and the statistics, so it is made only when there are new symptoms.
fn ailment(ctx: &mut Context, key: Arg) -> Option<Refusal> {
    let (lock, period) = (ctx.lock(), ctx.now_ms() / HEALTH_MS);
    let (health_at, harmless) = KNOWN.with(lock, |known| (known.health_at, known.harmless));
    if health_at == period {
        return None;
    }
    let symptoms = Symptoms::read(lock);
    if symptoms != Symptoms::NONE && symptoms != harmless && ctx.is_unfit_to_write(key) {
        return Some(if symptoms.disk_failing { Refusal::DiskFailing } else { Refusal::TooFewReplicas });
    }
    KNOWN.with(lock, |known| (known.health_at, known.harmless) = (period, symptoms));
    None
}
