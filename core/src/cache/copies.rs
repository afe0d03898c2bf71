//! Whether a reader may keep a copy of what it was served, and for how long.

use super::Cache;
use crate::codec::Entry;
use crate::look::early_refresh_zone;
use crate::reply::{Keep, Reply, State};
use crate::request::{KeyRef, Read};
use crate::time::{Instant, Span};

/// The record of copies takes at most one part in this many of `maxmemory`.
const COPIES_SHARE: u64 = 8;

impl Cache {
    /// For a read with `KEEP` that `entry` has served. `None` if nothing may be kept.
    pub fn keep(
        &mut self,
        key: KeyRef,
        entry: &Entry,
        read: &Read,
        served: &Reply,
        now: Instant,
    ) -> Option<Keep> {
        let time = match served.time {
            Span::FOREVER => Span::FOREVER,
            left => {
                let zone = early_refresh_zone(&entry.header.content, read.beta, self.settings.delta);
                Span::from_millis(left.millis().saturating_sub(zone.millis()))
            }
        };
        if time == Span::ZERO || !matches!(served.state, State::Hit | State::Null) {
            return None;
        }
        let name = read.ticket?.inbox;
        let Some((inbox, (session, _))) = self.inbox(name).zip(self.notices_so_far(name)) else {
            return Some(Keep { time, session: None });
        };
        let budget = self.share_of_memory(COPIES_SHARE).min(self.settings.max_copy_memory) as usize;
        let prints = entry.tags.map_or(&[][..], |tags| tags.prints);
        self.book.watch(key, prints, inbox, budget, now).then_some(Keep { time, session: Some(session) })
    }

    /// The inbox's session and how many notices it has had, if it is open with `COPIES`.
    pub fn notices_so_far(&self, inbox: &[u8]) -> Option<(u64, u64)> {
        Some(self.book.inboxes.get(self.inbox(inbox)?)?.keeper.as_ref()?.position())
    }

    pub fn copied_keys(&self) -> usize {
        self.book.copies.len()
    }

    pub fn copy_memory(&self) -> usize {
        self.book.copies.bytes()
    }
}
