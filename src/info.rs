//! `INFO cacheshield`.

use std::cmp::Reverse;

use cacheshield_core::cache::LimitUse;
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::ffi::{self, Info, Lock};
use crate::state::with_cache;
use crate::store::entry;

/// Clients choose the names of limits, so neither their number nor their bytes can be trusted.
const LIMITS_SHOWN: usize = 64;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub fn write(lock: Lock, info: &mut Info) {
    with_cache(lock, |cache| {
        for (name, count) in cache.stats.fields() {
            info.field(&name, count);
        }
        info.field("slow_loads", cache.slow_loads());
        info.field("overruns", cache.overruns());
        info.field("panics", ffi::panics());
        info.field("leases", cache.leases());
        info.field("waiters", cache.waiters());
        info.field("inboxes", cache.inboxes());
        info.field("holds", cache.holds());
        info.field("tracked_keys", cache.tracked_keys());
        info.field("negative_entries", entry::negative_entries());
        info.field("tag_memory", cache.tag_memory());
        info.field("copied_keys", cache.copied_keys());
        info.field("copy_memory", cache.copy_memory());
        info.field("limits", cache.limits().len());
        let busiest =
            cache.limits().k_smallest_by_key(LIMITS_SHOWN, |limit| Reverse((limit.refused, limit.running)));
        for (index, limit) in busiest.enumerate() {
            let name = percent_encode(limit.name, ESCAPED);
            let LimitUse { running, refused, queued, waits, wait_ms, .. } = limit;
            let figures = format!(
                "name={name},running={running},refused={refused},queued={queued},waits={waits},wait_ms={wait_ms}"
            );
            info.field(&format!("limit_{index}"), figures);
        }
    });
}
