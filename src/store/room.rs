//! How much memory a filter may take now. Asked only when one is made or grows.

use cacheshield_core::filter::Room;

use crate::ffi::{Context, Flags, Lock, Report};
use crate::state::with_cache;

/// Borrows nothing from the context, so that it can be asked while a key is open.
pub fn gauge<'a>(ctx: &Context<'a>, flags: Flags) -> impl Fn() -> Room + use<'a> {
    let (lock, db) = (ctx.lock(), ctx.db());
    move || measure(lock, db, flags)
}

#[cold]
fn measure(lock: Lock, db: u32, flags: Flags) -> Room {
    if flags.is_replay() {
        return Room::UNLIMITED;
    }
    let mut room = Room { cap: with_cache(lock, |cache| cache.settings.max_filter_size), ..Room::UNLIMITED };
    if flags.has_memory_limit() {
        let memory = Report::new(lock, c"memory");
        let limit = memory.number("maxmemory");
        room.free =
            (limit + memory.number("mem_not_counted_for_evict")).saturating_sub(memory.number("used_memory"));
        room.evictable = match memory.text("maxmemory_policy") {
            Some(policy) if policy.starts_with("allkeys") => limit,
            Some(policy) if policy.starts_with("volatile") => {
                (limit as f64 * expiring_share(lock, db)) as u64
            }
            _ => 0,
        };
    }
    room
}

/// The share of the database's keys that have an expiry, from its `keys=10,expires=5,...` line.
fn expiring_share(lock: Lock, db: u32) -> f64 {
    let keyspace = Report::new(lock, c"keyspace");
    let line = keyspace.text(&format!("db{db}")).unwrap_or_default();
    let count = |name| line.split(',').find_map(|field| field.strip_prefix(name)?.parse::<f64>().ok());
    count("expires=").unwrap_or(0.0) / count("keys=").unwrap_or(0.0).max(1.0)
}
