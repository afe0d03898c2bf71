//! Whether a tagged entry that arrives here can be trusted: only if every later invalidation will arrive too.
//!
//! That holds for this node's own files and for its primary's snapshot and stream. It doesn't for `DUMP` payloads
//! and slot moves, since no server forwards a command with no key to a slot's new owner.

use cacheshield_core::codec::{self, Entry};
use cacheshield_core::tags::Stamp;

use crate::ffi::{Event, Flags, Lock, Locked, Report};
use crate::state::with_cache;

static STATE: Locked<State> =
    Locked::new(State { writers: None, is_saving: false, loading: None, saved_at: None });

struct State {
    /// From the server's replication id, and the one before it.
    writers: Option<[u64; 2]>,
    /// Whether this process is writing all of its keys out.
    is_saving: bool,
    /// While keys are being read in, whether invalidations may have come after their file was written.
    loading: Option<bool>,
    /// The clock when this process last wrote all of its keys out.
    saved_at: Option<Stamp>,
}

pub fn report(lock: Lock, event: &Event) {
    let is_vouched_for = matches!(event, Event::Synced) && has_one_history(lock);
    STATE.with(lock, |state| {
        with_cache(lock, |cache| match *event {
            // A primary takes a new id as it gets its first replica, whose snapshot needs a fork.
            Event::RoleChange | Event::Fork => state.writers = None,
            Event::SaveStarted => (state.is_saving, state.saved_at) = (true, Some(cache.stamp())),
            Event::SaveEnded => state.is_saving = false,
            Event::LoadStarted { from_rdb_file } => {
                state.loading = Some(from_rdb_file && state.saved_at != Some(cache.stamp()));
            }
            Event::LoadEnded if state.loading.take() == Some(true) => cache.doubt_stamps(),
            Event::Synced if is_vouched_for => cache.synced(),
            _ => {}
        });
    });
}

/// What this primary puts in a stamp's place in its stream.
pub fn writer(lock: Lock) -> u64 {
    writers(lock)[0]
}

/// The entry as a snapshot or a payload holds it.
pub fn outgoing<'a>(lock: Lock, entry: Entry<'a>) -> Entry<'a> {
    if STATE.with(lock, |state| state.is_saving) { resolved(lock, entry) } else { entry.emptied() }
}

/// The entry as every node that has it sees it.
pub fn resolved<'a>(lock: Lock, entry: Entry<'a>) -> Entry<'a> {
    with_cache(lock, |cache| cache.resolve(entry)).stamped(0)
}

pub fn is_loading(lock: Lock) -> bool {
    STATE.with(lock, |state| state.loading.is_some())
}

/// Whether a `CACHE.APPLY` from `writer` comes from this node's AOF, or was decided by its own primary. A
/// primary that imports a slot may pass the old owner's commands on as they came.
pub fn is_own(lock: Lock, flags: Flags, writer: u64) -> bool {
    let is_ours = || writers(lock).contains(&writer);
    let is_ours_now = || {
        STATE.with(lock, |state| state.writers = None);
        is_ours()
    };
    flags.is_replay() && (is_loading(lock) || (!flags.is_primary() && (is_ours() || is_ours_now())))
}

/// Whether the primary is the one that wrote this node's keys. After a partial resync with any other, it may
/// itself have started from a file, and lost the invalidations that would follow ours.
fn has_one_history(lock: Lock) -> bool {
    Report::new(lock, c"replication")
        .text("master_replid2")
        .is_some_and(|id| id.bytes().all(|digit| digit == b'0'))
}

fn writers(lock: Lock) -> [u64; 2] {
    let read = || {
        let report = Report::new(lock, c"replication");
        ["master_replid", "master_replid2"]
            .map(|id| codec::writer_of(report.text(id).unwrap_or_default().as_bytes()))
    };
    let writers = STATE.with(lock, |state| state.writers).unwrap_or_else(read);
    STATE.with(lock, |state| *state.writers.insert(writers))
}
