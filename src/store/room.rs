//! How much memory a filter may take now. Asked only when one is made or grows.

use cacheshield_core::filter::Room;

use crate::ffi::{Context, Flags, Lines, Lock, Report, databases};
use crate::state::with_cache;

/// Borrows nothing from the context, so that it can be asked while a key is open.
pub fn gauge<'a>(ctx: &Context<'a>, flags: Flags) -> impl Fn() -> Room + use<'a> {
    let lock = ctx.lock();
    move || measure(lock, flags)
}

#[cold]
fn measure(lock: Lock, flags: Flags) -> Room {
    if flags.is_replay() {
        return Room::UNLIMITED;
    }
    let mut room = Room { cap: with_cache(lock, |cache| cache.settings.max_filter_size), ..Room::UNLIMITED };
    if flags.has_memory_limit() {
        let memory = Report::new(lock, c"memory");
        let limit = memory.number("maxmemory");
        room.free =
            (limit + memory.number("mem_not_counted_for_evict")).saturating_sub(memory.number("used_memory"));
        room.filters = Lines::total_bytes();
        room.evictable = match memory.text("maxmemory_policy") {
            Some(policy) if policy.starts_with("allkeys") => limit,
            Some(policy) if policy.starts_with("volatile") => (limit as f64 * expiring_share(lock)) as u64,
            _ => 0,
        };
    }
    room
}

/// The share of all keys that have an expiry, from each database's `keys=10,expires=5,...` line. It stands in
/// for their share of the memory, which the server doesn't know.
fn expiring_share(lock: Lock) -> f64 {
    let keyspace = Report::new(lock, c"keyspace");
    let lines: Vec<_> = (0..databases(lock)).filter_map(|db| keyspace.text(&format!("db{db}"))).collect();
    let fields = lines.iter().flat_map(|line| line.split(','));
    let sum =
        |name| fields.clone().filter_map(|field| field.strip_prefix(name)?.parse::<f64>().ok()).sum::<f64>();
    sum("expires=") / sum("keys=").max(1.0)
}
