//! What a filter key holds, and the primary's decisions about it.
//!
//! The first build fills the key's only Bloom filter. A rebuild fills a second one, which replicas keep too, so
//! that a commit is a swap of a few bytes on the wire whatever the size. Every decision that changes the bits is
//! written to a [`Journal`], whose changes make a replica equal.

use super::{Bloom, Build, Change, Era, FilterError, Lapse, Memory, Plan, Room, Side, Standing};
use crate::time::Instant;

#[derive(Debug)]
pub struct Filter<M> {
    pub(super) live: Bloom<M>,
    pub(super) next: Option<Bloom<M>>,
    /// False while chunks are missing. Nothing but more chunks may then touch the layers.
    pub(super) whole: bool,
    pub standing: Standing,
}

/// What one command did to a filter.
#[derive(Debug)]
pub struct Journal<M> {
    /// To be replicated in order, before any items.
    pub changes: Vec<Change>,
    /// How many of the command's items, from the first, are to be replicated with [`Change::Add`].
    pub items: usize,
    /// Whether trust was given or ended, which changes answers without changing bits.
    pub trust_changed: bool,
    /// Bloom filters that are no longer needed, for the caller to free where it won't stall.
    pub retired: Vec<Bloom<M>>,
}

impl<M> Default for Journal<M> {
    fn default() -> Self {
        Self { changes: Vec::new(), items: 0, trust_changed: false, retired: Vec::new() }
    }
}

impl<M> Journal<M> {
    pub fn is_empty(&self) -> bool {
        self.items == 0 && !self.is_more_than_adds()
    }

    /// Whether the filter was made, grew, or gained or lost a build or its trust.
    pub fn is_more_than_adds(&self) -> bool {
        !self.changes.is_empty() || self.trust_changed
    }
}

impl<M: Memory> Filter<M> {
    /// An empty, untrusted filter.
    pub fn create(plan: Plan, room: Room, journal: &mut Journal<M>) -> Result<Self, FilterError> {
        let live = Bloom::new(&plan, room)?;
        journal.changes.push(Change::Create(plan));
        Ok(Self { live, next: None, whole: true, standing: Standing::untrusted(Lapse::NeverBuilt) })
    }

    /// An empty filter that is its own first build.
    pub fn first_build(
        plan: Plan,
        build: Build,
        era: Era,
        room: Room,
        journal: &mut Journal<M>,
    ) -> Result<Self, FilterError> {
        let mut filter = Self::create(plan, room, journal)?;
        filter.standing.settle(era, Instant::PAST);
        filter.standing.begin(build);
        Ok(filter)
    }

    /// The Bloom filter that answers.
    pub fn live(&self) -> Result<&Bloom<M>, FilterError> {
        if self.whole { Ok(&self.live) } else { Err(FilterError::Incomplete) }
    }

    /// The Bloom filter that a commit would put in force.
    pub fn building(&self) -> &Bloom<M> {
        self.next.as_ref().unwrap_or(&self.live)
    }

    /// The Bloom filter, if it may reject.
    pub fn guard(&self, era: Era) -> Option<&Bloom<M>> {
        self.standing.trust(era).ok().and(self.live().ok())
    }

    pub fn memory(&self) -> usize {
        self.blooms().map(Bloom::memory).sum()
    }

    pub(super) fn blooms(&self) -> impl Iterator<Item = &Bloom<M>> {
        [&self.live].into_iter().chain(&self.next)
    }

    /// Readies the filter for a decision at this moment, dropping the bits of a build that has become void.
    pub fn settle(
        &mut self,
        era: Era,
        now: Instant,
        journal: &mut Journal<M>,
    ) -> Result<Settled<'_, M>, FilterError> {
        self.live()?;
        self.standing.settle(era, now);
        self.drop_void_build(journal);
        Ok(Settled(self))
    }

    /// Readies the filter for adds that a primary has made already. Its rebuild is the primary's to end.
    pub fn follow(&mut self) -> Result<Settled<'_, M>, FilterError> {
        self.live()?;
        Ok(Settled(self))
    }

    fn drop_void_build(&mut self, journal: &mut Journal<M>) {
        if let Some(next) = self.next.take_if(|_| !self.standing.has_build()) {
            journal.retired.push(next);
            journal.changes.push(Change::Abort);
        }
    }

    pub(super) fn swap_in(&mut self, journal: &mut Journal<M>) {
        if let Some(next) = self.next.take() {
            journal.retired.push(std::mem::replace(&mut self.live, next));
            journal.changes.push(Change::Commit);
        }
    }

    pub(super) fn set_next(
        &mut self,
        plan: Plan,
        room: Room,
        journal: &mut Journal<M>,
    ) -> Result<(), FilterError> {
        // A builder that starts again must not be refused for the memory that its last attempt is giving back.
        let returned: u64 = journal.retired.iter().chain(&self.next).map(Bloom::bytes).sum();
        let afterwards = Room {
            free: room.free.saturating_add(returned),
            filters: room.filters.saturating_sub(returned),
            ..room
        };
        journal.retired.extend(self.next.replace(Bloom::new(&plan, afterwards)?));
        if plan.bytes() > room.free {
            // Freed any later, it would have the server evict keys or refuse writes to get back under its limit.
            journal.retired.clear();
        }
        journal.changes.push(Change::Begin(plan));
        Ok(())
    }
}

/// A whole filter whose standing is up to date. Only such a one can be changed.
#[derive(Debug)]
pub struct Settled<'a, M>(&'a mut Filter<M>);

impl<M: Memory> Settled<'_, M> {
    pub fn is_building(&self) -> bool {
        self.0.standing.has_build()
    }

    /// Starts a rebuild, in place of any that is under way.
    pub fn begin(
        self,
        plan: Plan,
        build: Build,
        room: Room,
        journal: &mut Journal<M>,
    ) -> Result<(), FilterError> {
        self.0.set_next(plan, room, journal)?;
        self.0.standing.begin(build);
        Ok(())
    }

    pub fn commit(self, token: &[u8], journal: &mut Journal<M>) -> bool {
        let committed = self.0.standing.commit(token);
        if committed {
            self.0.swap_in(journal);
            journal.trust_changed = true;
        }
        committed
    }

    pub fn vouch(self, journal: &mut Journal<M>) {
        self.0.standing.vouch();
        journal.trust_changed = true;
    }

    /// Whether this many adds are sure to be stored.
    pub fn has_room_for(&self, items: usize) -> bool {
        self.0.blooms().all(|bloom| bloom.capacity() - bloom.count() >= items as u64)
    }

    /// Adds items to the filter and its build, and tells `answer` whether each was new to the filter. The first
    /// that can't be stored ends the batch, the trust and the build. `room` is asked only in order to grow.
    pub fn add<'a>(
        self,
        items: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
        room: impl Fn() -> Room,
        journal: &mut Journal<M>,
        mut answer: impl FnMut(bool),
    ) -> Result<(), FilterError> {
        let Self(filter) = self;
        let mut grow = |side, bloom: &mut Bloom<M>| {
            journal.changes.push(Change::Grow(side, bloom.grow(room())?));
            Ok(())
        };
        let (mut built, mut stored, mut changed) = (items.len(), 0, false);
        let mut outcome = Ok(());
        if let Some(next) = &mut filter.next {
            built = 0;
            let count = |new| (built, changed) = (built + 1, changed | new);
            outcome = next.add_each(items.clone(), |bloom| grow(Side::Next, bloom), count);
        }
        let count = |new| {
            (stored, changed) = (stored + 1, changed | new);
            answer(new);
        };
        outcome =
            filter.live.add_each(items.take(built), |bloom| grow(Side::Live, bloom), count).and(outcome);
        journal.items = if changed { stored } else { 0 };
        if outcome.is_err() {
            filter.standing.lapse(Lapse::AddFailed);
            filter.drop_void_build(journal);
            journal.trust_changed = true;
        }
        outcome
    }
}
