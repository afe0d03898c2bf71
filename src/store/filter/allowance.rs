//! Measures what a filter may take now. Asked only when one is made or grows.

use cacheshield_core::filter::{Allowance, Eviction, KeyCounts};

use super::native;
use crate::ffi::{Context, Flags, Lines, Lock, Report, databases};
use crate::state::with_cache;

/// Borrows nothing from the context, so that it can be asked while a key is open.
pub fn gauge<'a>(ctx: &Context<'a>, flags: Flags) -> impl Fn() -> Allowance + use<'a> {
    let lock = ctx.lock();
    move || measure(lock, flags)
}

#[cold]
fn measure(lock: Lock, flags: Flags) -> Allowance {
    if flags.is_replay() {
        return Allowance::UNLIMITED;
    }
    let cap = with_cache(lock, |cache| cache.settings.max_filter_size);
    if !flags.has_memory_limit() {
        return Allowance { cap, ..Allowance::UNLIMITED };
    }
    let memory = Report::new(lock, c"memory");
    let eviction = match memory.text("maxmemory_policy") {
        Some(policy) if policy.starts_with("allkeys") => Eviction::AnyKey,
        Some(policy) if policy.starts_with("volatile") => Eviction::ExpiringKeys(count_keys(lock)),
        _ => Eviction::Never,
    };
    let (maxmemory, filters) = (memory.number("maxmemory"), Lines::total_bytes());
    let used = memory.number("used_memory").saturating_sub(memory.number("mem_not_counted_for_evict"));
    let data = used.saturating_sub(memory.number("used_memory_startup") + filters);
    Allowance {
        cap,
        maxmemory,
        free: maxmemory.saturating_sub(used),
        evictable: eviction.sure_to_free(data),
        filters,
    }
}

/// From each database's `keys=10,expires=5,...` line.
fn count_keys(lock: Lock) -> KeyCounts {
    let keyspace = Report::new(lock, c"keyspace");
    let lines: Vec<_> = (0..databases(lock)).filter_map(|db| keyspace.text(&format!("db{db}"))).collect();
    let fields = lines.iter().flat_map(|line| line.split(','));
    let sum = |name| fields.clone().filter_map(|field| field.strip_prefix(name)?.parse::<u64>().ok()).sum();
    KeyCounts { all: sum("keys="), expiring: sum("expires="), filters: native::filters() }
}
