//! The tags that were invalidated with `STALE` or `HOLD`, for as long as that matters.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::{Print, Stamp};
use crate::time::{Instant, Span};

/// How many stale windows of one tag are told apart.
const WINDOWS_KEPT: usize = 4;
/// A hold that has ended refuses the loads that began in it. After this long, it refuses them whatever their tags.
const HOLD_REMEMBERED: Span = Span::from_secs(660);
const NAMELESS_KEPT: usize = 1024;

/// A tag's soft invalidations since its last hard one.
struct Run {
    /// An entry with an earlier stamp has no window.
    from: Stamp,
    /// Each one's clock and the end of its window, both rising. An entry has that of the first after its stamp.
    windows: SmallVec<[(Stamp, Instant); WINDOWS_KEPT]>,
}

#[derive(Default)]
pub(super) struct Windows {
    runs: BTreeMap<Print, Run>,
    by_end: BTreeSet<(Instant, Print)>,
}

#[derive(Default)]
pub(super) struct Holds {
    ends: BTreeMap<Print, Instant>,
    by_end: BTreeSet<(Instant, Print)>,
    /// The ends of holds whose tags have been forgotten. They count for every tag.
    nameless: BTreeSet<Instant>,
    /// Any moment up to this may have been the end of a hold, on any tag.
    unknown_through: Instant,
}

impl Windows {
    pub fn len(&self) -> usize {
        self.runs.len()
    }

    /// Once there are `most`, another tag gets no window. `previous` finds the tag's invalidation before this one.
    pub fn open(
        &mut self,
        print: Print,
        clock: Stamp,
        end: Instant,
        most: usize,
        previous: impl FnOnce() -> Stamp,
    ) {
        let known = self.take(print);
        let new = || (self.runs.len() < most).then(|| Run { from: previous(), windows: SmallVec::new() });
        let Some(mut run) = known.or_else(new) else { return };
        run.windows.retain(|&mut (_, earlier)| earlier < end);
        if run.windows.len() == WINDOWS_KEPT {
            // The two oldest become one, which ends with the first.
            run.windows[0].0 = run.windows.remove(1).0;
        }
        run.windows.push((clock, end));
        self.runs.insert(print, run);
        self.by_end.insert((end, print));
    }

    fn take(&mut self, print: Print) -> Option<Run> {
        let run = self.runs.remove(&print)?;
        self.by_end.remove(&(run.windows.last()?.1, print));
        Some(run)
    }

    pub fn close(&mut self, print: Print) {
        self.take(print);
    }

    /// The end of the window of an entry with that stamp, if it has one.
    pub fn end_for(&self, print: Print, stamp: Stamp) -> Option<Instant> {
        let run = self.runs.get(&print).filter(|run| stamp >= run.from)?;
        run.windows.iter().find(|&&(clock, _)| clock > stamp).map(|&(_, end)| end)
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.by_end.first().map(|&(end, _)| end).filter(|&end| end != Instant::NEVER)
    }

    pub fn step(&mut self, now: Instant) -> bool {
        let ended = self.by_end.first().filter(|&&(end, _)| end <= now).copied();
        ended.is_some_and(|(_, print)| self.take(print).is_some())
    }
}

impl Holds {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn start(&mut self, print: Print, end: Instant, most: usize) {
        let known = self.ends.entry(print).or_default();
        self.by_end.remove(&(*known, print));
        *known = end.max(*known);
        self.by_end.insert((*known, print));
        if self.ends.len() > most {
            self.forget_first();
        }
    }

    /// The first moment after `since` at which a hold on one of the tags may end, or a past one if that is unknown.
    pub fn first_end(&self, prints: &[Print], since: Instant) -> Option<Instant> {
        if since < self.unknown_through {
            return Some(Instant::PAST);
        }
        let named = prints.iter().filter_map(|print| self.ends.get(print)).filter(|&&end| end > since);
        named.chain(self.nameless.range(since + Span::MILLISECOND..).next()).min().copied()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.by_end.first().map(|&(end, _)| end + HOLD_REMEMBERED)
    }

    pub fn step(&mut self, now: Instant) -> bool {
        let is_due = self.next_due().is_some_and(|due| due <= now);
        if is_due {
            self.forget_first();
        }
        is_due
    }

    fn forget_first(&mut self) {
        if let Some((end, print)) = self.by_end.pop_first() {
            self.ends.remove(&print);
            self.nameless.insert(end);
        }
        if self.nameless.len() > NAMELESS_KEPT {
            self.unknown_through = self.unknown_through.max(self.nameless.pop_first().unwrap_or_default());
        }
    }
}
