//! The guard's verdict: only a trusted filter rejects.

use super::{Bloom, Chunk, Filter, TrustEpoch};
use crate::stats::Stats;

/// What stands between reads and the origin. Without a trusted filter it lets everything through.
pub struct Guard<'a, M>(Option<&'a Bloom<M>>);

/// How some items fared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Screened {
    pub rejected: u64,
    /// Let through for want of a trusted filter.
    pub bypassed: u64,
}

impl<'a, M: Chunk> Guard<'a, M> {
    #[inline]
    pub fn new(filter: Option<&'a Filter<M>>, epoch: TrustEpoch) -> Self {
        Self(filter.and_then(|filter| filter.trusted(epoch)))
    }

    /// Tells `answer`, item by item, whether it passes.
    #[inline]
    pub fn screen<'i>(
        &self,
        items: impl ExactSizeIterator<Item = &'i [u8]>,
        mut answer: impl FnMut(bool),
    ) -> Screened {
        let mut screened = Screened::default();
        match self.0 {
            Some(bloom) => bloom.contains_each(items, |found| {
                screened.rejected += u64::from(!found);
                answer(found);
            }),
            None => {
                screened.bypassed = items.len() as u64;
                items.for_each(|_| answer(true));
            }
        }
        screened
    }
}

impl Screened {
    #[inline]
    pub fn count(self, stats: &mut Stats) {
        stats.guard_rejections += self.rejected;
        stats.guard_bypasses += self.bypassed;
    }
}
