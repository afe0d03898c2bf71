//! Server events.
//!
//! Keyspace events are left alone: subscribing slows every write in the server, and leaves Valkey clients
//! in the wrong database after `MOVE`.

use std::ffi::c_void;
use std::ops::RangeInclusive;

use redis_module::raw::{
    self, RedisModuleCtx, RedisModuleEvent, RedisModuleSlotRange, RedisModuleSlotRangeArray,
};

use super::{Context, OK, Setup, conjure, guard};

pub enum Event<'a> {
    /// One database, or all of them, is about to be emptied.
    Flush(Option<u32>),
    Swap(u32, u32),
    RoleChange,
    ConfigChange,
    Disconnect(u64),
    /// Redis moved slots away at one stroke, and drops their keys without unlinking them.
    /// Valkey unlinks each key, so it needs no event.
    SlotsLeft(Slots<'a>),
    /// The server has forked. Only the parent hears of it.
    Fork,
    /// The forked child is gone, and the server has recorded how its save went.
    ForkEnded,
    /// This process, which may be a forked child, is about to write all of its keys out.
    SaveStarted,
    SaveEnded,
    LoadStarted {
        from_rdb_file: bool,
    },
    LoadEnded,
    /// The link to the primary is up, after a full or a partial resync.
    Synced,
}

pub struct Slots<'a>(&'a [RedisModuleSlotRange]);

impl Slots<'_> {
    pub fn ranges(&self) -> Vec<RangeInclusive<u16>> {
        self.0.iter().map(|range| range.start..=range.end).collect()
    }
}

impl Setup<'_> {
    pub fn events<F: Fn(&Context, Event) + Copy>(&self, _callback: F) -> Result<(), String> {
        // SAFETY: the module is loading. The server checks the event's number and version.
        let subscribe = |id| unsafe {
            let event = RedisModuleEvent { id, dataver: 1 };
            api!(RedisModule_SubscribeToServerEvent)(self.raw(), event, Some(fire::<F>)) == OK
        };
        // Valkey has other events under these numbers, and an older Redis refuses them.
        if !self.is_valkey() {
            subscribe(raw::REDISMODULE_EVENT_CLUSTER_SLOT_MIGRATION);
            subscribe(raw::REDISMODULE_EVENT_CLUSTER_SLOT_MIGRATION_TRIM);
        }
        let needed = [
            raw::REDISMODULE_EVENT_FLUSHDB,
            raw::REDISMODULE_EVENT_SWAPDB,
            raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
            raw::REDISMODULE_EVENT_CLIENT_CHANGE,
            raw::REDISMODULE_EVENT_CONFIG,
            raw::REDISMODULE_EVENT_FORK_CHILD,
            raw::REDISMODULE_EVENT_PERSISTENCE,
            raw::REDISMODULE_EVENT_LOADING,
            raw::REDISMODULE_EVENT_MASTER_LINK_CHANGE,
        ];
        needed
            .into_iter()
            .all(subscribe)
            .then_some(())
            .ok_or_else(|| "the server refused an event".to_owned())
    }
}

unsafe extern "C" fn fire<F: Fn(&Context, Event) + Copy>(
    ctx: *mut RedisModuleCtx,
    event: RedisModuleEvent,
    subevent: u64,
    data: *mut c_void,
) {
    // SAFETY: the context and the data are this call's, and `events` was shown an `F`.
    guard(|| unsafe {
        decode(event.id, subevent, data).map(|event| conjure::<F>()(&Context::new(ctx), event))
    });
}

/// # Safety
/// `data` must be what the server passed with this event, and must live for `'a`.
unsafe fn decode<'a>(event: u64, subevent: u64, data: *mut c_void) -> Option<Event<'a>> {
    // SAFETY: each event's data has the type that it is cast to, in the version that we subscribed to.
    unsafe {
        let slots = |array: *const RedisModuleSlotRangeArray| {
            let ranges = (&raw const (*array).ranges).cast();
            Event::SlotsLeft(Slots(std::slice::from_raw_parts(
                ranges,
                (*array).num_ranges.try_into().unwrap_or(0),
            )))
        };
        Some(match (event, subevent) {
            (raw::REDISMODULE_EVENT_FLUSHDB, raw::REDISMODULE_SUBEVENT_FLUSHDB_START) => {
                Event::Flush((*data.cast::<raw::RedisModuleFlushInfo>()).dbnum.try_into().ok())
            }
            (raw::REDISMODULE_EVENT_SWAPDB, _) => {
                let swap = *data.cast::<raw::RedisModuleSwapDbInfo>();
                Event::Swap(swap.dbnum_first.cast_unsigned(), swap.dbnum_second.cast_unsigned())
            }
            (raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, _) => Event::RoleChange,
            (raw::REDISMODULE_EVENT_CONFIG, _) => Event::ConfigChange,
            (raw::REDISMODULE_EVENT_FORK_CHILD, raw::REDISMODULE_SUBEVENT_FORK_CHILD_BORN) => Event::Fork,
            (raw::REDISMODULE_EVENT_FORK_CHILD, _) => Event::ForkEnded,
            (
                raw::REDISMODULE_EVENT_PERSISTENCE,
                raw::REDISMODULE_SUBEVENT_PERSISTENCE_ENDED | raw::REDISMODULE_SUBEVENT_PERSISTENCE_FAILED,
            ) => Event::SaveEnded,
            (raw::REDISMODULE_EVENT_PERSISTENCE, _) => Event::SaveStarted,
            (
                raw::REDISMODULE_EVENT_LOADING,
                raw::REDISMODULE_SUBEVENT_LOADING_ENDED | raw::REDISMODULE_SUBEVENT_LOADING_FAILED,
            ) => Event::LoadEnded,
            (raw::REDISMODULE_EVENT_LOADING, kind) => {
                Event::LoadStarted { from_rdb_file: kind == raw::REDISMODULE_SUBEVENT_LOADING_RDB_START }
            }
            (raw::REDISMODULE_EVENT_MASTER_LINK_CHANGE, raw::REDISMODULE_SUBEVENT_MASTER_LINK_UP) => {
                Event::Synced
            }
            (raw::REDISMODULE_EVENT_CLIENT_CHANGE, raw::REDISMODULE_SUBEVENT_CLIENT_CHANGE_DISCONNECTED) => {
                Event::Disconnect((*data.cast::<raw::RedisModuleClientInfo>()).id)
            }
            (
                raw::REDISMODULE_EVENT_CLUSTER_SLOT_MIGRATION,
                raw::REDISMODULE_SUBEVENT_CLUSTER_SLOT_MIGRATION_MIGRATE_COMPLETED,
            ) => slots((*data.cast::<raw::RedisModuleClusterSlotMigrationInfo>()).slots),
            (
                raw::REDISMODULE_EVENT_CLUSTER_SLOT_MIGRATION_TRIM,
                raw::REDISMODULE_SUBEVENT_CLUSTER_SLOT_MIGRATION_TRIM_BACKGROUND,
            ) => slots((*data.cast::<raw::RedisModuleClusterSlotMigrationTrimInfo>()).slots),
            _ => return None,
        })
    }
}
