//! Invalidating tags, and judging the entries that carry them.

use super::Cache;
use crate::codec::{self, Entry};
use crate::entry::{Content, Header};
use crate::request::Invalidate;
use crate::tags::{Invalidation, Print, Stamp, Standing};
use crate::time::{Instant, Span};

/// The log takes at most one part in this many of `maxmemory`.
const LOG_SHARE: u64 = 4;

impl Invalidate {
    /// Of tags.
    pub fn at(&self, prints: Vec<Print>, now: Instant) -> Invalidation {
        let end = |span| if span == Span::ZERO { Instant::PAST } else { now + span };
        Invalidation { prints, stale_until: end(self.stale), hold_until: end(self.hold) }
    }
}

impl Cache {
    /// On a primary and on its replicas alike.
    pub fn invalidate_tags(&mut self, invalidation: &Invalidation, now: Instant) {
        let budget = self.share_of_memory(LOG_SHARE).min(self.settings.max_tag_memory);
        self.book.tags.invalidate(invalidation, budget, now);
        self.book.end_tagged_copies(&invalidation.prints);
        self.stats.tag_invalidations += invalidation.prints.len() as u64;
    }

    /// The stamp for an entry that is known to be valid now.
    pub fn stamp(&self) -> Stamp {
        self.book.tags.clock()
    }

    pub fn tag_memory(&self) -> u64 {
        self.book.tags.bytes()
    }

    /// Judges an entry in memory, and renews its stamp. That changes nothing that is saved or replicated.
    #[inline]
    pub fn review(&mut self, entry: &mut [u8]) -> Standing {
        match codec::stamp_of(entry) {
            Some(stamp) if stamp != self.stamp() => self.review_anew(entry),
            _ => Standing::Valid,
        }
    }

    /// The entry with its tags' verdict written into its header, so that it needs no stamp.
    pub fn resolve<'a>(&self, entry: Entry<'a>) -> Entry<'a> {
        let Some(cut) = entry.tags.and_then(|tags| self.book.tags.standing(tags).cut()) else { return entry };
        match entry.header.content.invalidated(cut) {
            Content::Marker => entry.emptied(),
            content => Entry { header: Header { content, ..entry.header }, ..entry },
        }
    }

    /// The keys have just been read from a file. Nothing says that no tag was invalidated after it was written.
    pub fn doubt_stamps(&mut self) {
        self.book.tags.doubt();
    }

    /// This node has every invalidation that its primary has, since the file or with a new copy of the keys.
    pub fn synced(&mut self) {
        self.book.tags.lift_doubt();
    }

    fn review_anew(&mut self, entry: &mut [u8]) -> Standing {
        let Some(tags) = codec::decode_entry(entry).and_then(|entry| entry.tags) else {
            return Standing::Valid;
        };
        let (stamp, standing) = (tags.stamp, self.book.tags.standing(tags));
        let renewed = self.book.tags.renewal(stamp, standing);
        if renewed != stamp {
            self.stats.tag_drops_forgotten += u64::from(standing == Standing::Forgotten);
            codec::restamp(entry, renewed);
        }
        standing
    }
}
