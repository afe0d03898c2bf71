//! What a filter key holds, and the primary's decisions about it.
//!
//! The first build fills the key's only Bloom filter. A rebuild fills a second one, which replicas keep too, so
//! that a commit is a swap of a few bytes on the wire whatever the size. Every decision that changes the bits is
//! written to a [`Journal`], whose changes make a replica equal.

use super::{
    Allowance, Bloom, Build, Chunk, Distrust, FilterChange, FilterError, Plan, Present, Side, Spec, Standing,
    TrustEpoch,
};
use crate::time::{Instant, Span};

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
    pub changes: Vec<FilterChange>,
    /// How many of the command's items, from the first, are to be replicated with [`FilterChange::Add`].
    pub items: usize,
    /// Whether some of those went into the rebuild alone. Given the command as it came, a replica would grow
    /// the filter in force for them.
    pub overflowed: bool,
    /// Whether trust was given or ended, which changes answers without changing bits.
    pub trust_changed: bool,
    /// Whether the key is to be deleted, since it holds nothing but a first build that was given up.
    pub delete_key: bool,
    /// Bloom filters that are no longer needed, for the caller to free where it won't stall.
    pub retired: Vec<Bloom<M>>,
}

impl<M> Default for Journal<M> {
    fn default() -> Self {
        Self {
            changes: Vec::new(),
            items: 0,
            overflowed: false,
            trust_changed: false,
            delete_key: false,
            retired: Vec::new(),
        }
    }
}

impl<M> Journal<M> {
    pub fn is_empty(&self) -> bool {
        self.items == 0 && !self.is_more_than_adds()
    }

    /// Whether the filter was made, grew, or gained or lost a build or its trust.
    pub fn is_more_than_adds(&self) -> bool {
        !self.changes.is_empty() || self.trust_changed || self.delete_key
    }

    /// Whether a replica that is given an add of this many items as it came would do the same.
    pub fn is_plain_add_of(&self, items: usize) -> bool {
        self.items == items && self.changes.is_empty() && !self.overflowed
    }
}

impl<M: Chunk> Filter<M> {
    /// An empty, untrusted filter.
    pub fn create(plan: Plan, allowance: Allowance, journal: &mut Journal<M>) -> Result<Self, FilterError> {
        let live = Bloom::new(&plan, allowance)?;
        journal.changes.push(FilterChange::Create(plan));
        Ok(Self { live, next: None, whole: true, standing: Standing::untrusted(Distrust::NeverBuilt) })
    }

    /// An empty filter that is its own first build.
    pub fn first_build(
        plan: Plan,
        build: Build,
        epoch: TrustEpoch,
        allowance: Allowance,
        journal: &mut Journal<M>,
    ) -> Result<Self, FilterError> {
        Ok(Self {
            standing: Standing::of_first_build(build, epoch),
            ..Self::create(plan, allowance, journal)?
        })
    }

    /// The Bloom filter in force.
    pub fn live(&self) -> Result<&Bloom<M>, FilterError> {
        if self.whole { Ok(&self.live) } else { Err(FilterError::Incomplete) }
    }

    /// The Bloom filter that a commit would put in force.
    pub fn building(&self) -> &Bloom<M> {
        self.next.as_ref().unwrap_or(&self.live)
    }

    /// The Bloom filter, if it may reject.
    pub fn trusted(&self, epoch: TrustEpoch) -> Option<&Bloom<M>> {
        self.standing.trust(epoch).ok().and(self.live().ok())
    }

    /// Tells `answer`, item by item, whether it may have been added, trusted or not.
    #[inline]
    pub fn contains_each<'a>(
        &self,
        items: impl ExactSizeIterator<Item = &'a [u8]>,
        mut answer: impl FnMut(bool),
    ) -> Result<(), FilterError> {
        let live = self.live()?;
        match &self.next {
            // What a full filter couldn't take is in its rebuild alone.
            Some(next) if live.spare() == 0 => {
                items.for_each(|item| answer(next.contains(item) || live.contains(item)));
            }
            _ => live.contains_each(items, answer),
        }
        Ok(())
    }

    pub fn memory(&self) -> usize {
        self.blooms().map(Bloom::memory).sum()
    }

    pub(super) fn blooms(&self) -> impl Iterator<Item = &Bloom<M>> {
        [&self.live].into_iter().chain(&self.next)
    }

    /// Readies the filter for a decision, dropping the bits of a rebuild that has become void.
    pub fn review(
        &mut self,
        present: Present,
        journal: &mut Journal<M>,
    ) -> Result<Reviewed<'_, M>, FilterError> {
        self.live()?;
        self.standing.review(present);
        self.drop_void_rebuild(journal);
        Ok(Reviewed { filter: self, epoch: present.epoch, now: present.now })
    }

    /// Readies the filter for adds that a primary has made already. Its rebuild is the primary's to end.
    pub fn follow(&mut self, present: Present) -> Result<Reviewed<'_, M>, FilterError> {
        self.live()?;
        Ok(Reviewed { filter: self, epoch: present.epoch, now: present.now })
    }

    /// Frees what a dead builder has left.
    pub fn sweep(&mut self, present: Present, journal: &mut Journal<M>) {
        journal.delete_key =
            self.review(present, journal).is_ok() && self.standing.first_build_is_abandoned(present);
    }

    /// When [`Self::sweep`] may next find something, if the filter holds a build's bits.
    pub fn sweep_due(&self, now: Instant) -> Option<Instant> {
        match self.next {
            _ if !self.whole => None,
            Some(_) => Some(self.standing.reviewed_build().map_or(now, |build| build.next_check(now))),
            None => self.standing.first_build().map(|build| build.next_check(now)),
        }
    }

    fn drop_void_rebuild(&mut self, journal: &mut Journal<M>) {
        if let Some(next) = self.next.take_if(|_| self.standing.reviewed_build().is_none()) {
            journal.retired.push(next);
            journal.changes.push(FilterChange::Abort);
        }
    }

    pub(super) fn swap_in(&mut self, journal: &mut Journal<M>) {
        if let Some(next) = self.next.take() {
            journal.retired.push(std::mem::replace(&mut self.live, next));
            journal.changes.push(FilterChange::Commit);
        }
    }

    /// Puts an empty Bloom filter on one side, in place of any that is there.
    pub(super) fn start_side(
        &mut self,
        side: Side,
        plan: Plan,
        allowance: Allowance,
        journal: &mut Journal<M>,
    ) -> Result<(), FilterError> {
        let replaced = match side {
            Side::Live => Some(&self.live),
            Side::Next => self.next.as_ref(),
        };
        // A builder that starts again must not be refused for the memory that its last attempt is giving back.
        let returned = journal.retired.iter().chain(replaced).map(Bloom::bytes).sum();
        let empty = Bloom::new(&plan, allowance.after_freeing(returned))?;
        let (replaced, change) = match side {
            Side::Live => (Some(std::mem::replace(&mut self.live, empty)), FilterChange::Create(plan)),
            Side::Next => (self.next.replace(empty), FilterChange::Begin(plan)),
        };
        journal.retired.extend(replaced);
        journal.changes.push(change);
        if plan.bytes() > allowance.free {
            // Freed any later, it would have the server evict keys or refuse writes to get back under its limit.
            journal.retired.clear();
        }
        Ok(())
    }

    /// Whether the filter in force is worth no more memory while a rebuild takes every add: it lacks one
    /// already, or it is only what an add made of a missing key.
    fn is_left_behind(&self) -> bool {
        match self.standing.reviewed_build().and(self.next.as_ref()).and(self.standing.reason()) {
            Some(Distrust::AddFailed) => true,
            Some(Distrust::NeverBuilt) => self.live.layers() == 1 && self.live.spec() == Spec::default(),
            _ => false,
        }
    }
}

/// A whole filter whose standing is up to date. Only such a one can be changed.
#[derive(Debug)]
pub struct Reviewed<'a, M> {
    filter: &'a mut Filter<M>,
    epoch: TrustEpoch,
    now: Instant,
}

impl<M: Chunk> Reviewed<'_, M> {
    /// Whether a `BEGIN` goes ahead. One that `yields` leaves a build under way alone, and one for an `older`
    /// filter leaves alone a filter whose trust is younger than that.
    pub fn wants_build(&self, yields: bool, older: Option<Span>) -> bool {
        let standing = &self.filter.standing;
        let age = standing.trust(self.epoch).ok().map(|since| since.until(self.now));
        let is_young = age.zip(older).is_some_and(|(age, older)| age < older);
        !(is_young || (yields && standing.reviewed_build().is_some()))
    }

    /// Starts a build, in place of any that is under way.
    pub fn begin(
        self,
        plan: Plan,
        build: Build,
        allowance: Allowance,
        journal: &mut Journal<M>,
    ) -> Result<(), FilterError> {
        let Self { filter, epoch, .. } = self;
        if filter.standing.first_build().is_some() {
            filter.start_side(Side::Live, plan, allowance, journal)?;
            filter.standing = Standing::of_first_build(build, epoch);
        } else {
            filter.start_side(Side::Next, plan, allowance, journal)?;
            filter.standing.begin(build);
        }
        Ok(())
    }

    pub fn commit(self, token: &[u8], journal: &mut Journal<M>) -> bool {
        let committed = self.filter.standing.end_build(token);
        if committed {
            self.filter.swap_in(journal);
            self.vouch(journal);
        }
        committed
    }

    /// Gives up the build that has this token. Answers whether there was anything to void or free.
    pub fn abort(self, token: &[u8], journal: &mut Journal<M>) -> bool {
        let standing = &mut self.filter.standing;
        journal.delete_key = standing.first_build().is_some_and(|build| build.token.text() == token);
        let voided = standing.end_build(token);
        self.filter.drop_void_rebuild(journal);
        voided || journal.delete_key
    }

    pub fn vouch(self, journal: &mut Journal<M>) {
        self.filter.standing.vouch(self.now);
        journal.trust_changed = true;
    }

    /// Whether this many adds are sure to be stored.
    pub fn has_room_for(&self, items: usize) -> bool {
        self.filter.building().spare() >= items as u64
    }

    /// Adds items to the filter and its rebuild, and tells `answer` whether each was new to the filter.
    /// `allowance` is asked only in order to grow.
    ///
    /// An item is stored once the Bloom filter that a commit would put in force has it. The first that can't be
    /// ends the batch, the trust and the build. One that only the rebuild can take ends the trust alone.
    pub fn add<'a>(
        self,
        items: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
        allowance: impl Fn() -> Allowance,
        journal: &mut Journal<M>,
        mut answer: impl FnMut(bool),
    ) -> Result<(), FilterError> {
        let Self { filter, .. } = self;
        let left_behind = filter.is_left_behind();
        let mut grow = |side, bloom: &mut Bloom<M>| {
            if side == Side::Live && left_behind {
                return Err(FilterError::Full);
            }
            journal.changes.push(FilterChange::Grow(side, bloom.grow(allowance())?));
            Ok(())
        };
        let mut new_to_rebuild = Vec::new();
        let rebuilt = filter.next.as_mut().map(|next| {
            new_to_rebuild.reserve_exact(items.len());
            next.add_each(items.clone(), |bloom| grow(Side::Next, bloom), |new| new_to_rebuild.push(new))
        });
        let offered = if rebuilt.is_some() { new_to_rebuild.len() } else { items.len() };
        let (mut stored, mut changed) = (0, new_to_rebuild.contains(&true));
        let count = |new| {
            (stored, changed) = (stored + 1, changed | new);
            answer(new);
        };
        let in_force =
            filter.live.add_each(items.clone().take(offered), |bloom| grow(Side::Live, bloom), count);
        if rebuilt.is_some() && in_force.is_err() {
            let overflow = items.zip(new_to_rebuild).skip(stored);
            overflow.for_each(|(item, new)| answer(new && !filter.live.contains(item)));
            (stored, journal.overflowed) = (offered, true);
        }
        journal.items = if changed { stored } else { 0 };
        let outcome = rebuilt.unwrap_or(in_force);
        if outcome.is_err() {
            filter.standing.void_build();
            filter.drop_void_rebuild(journal);
        }
        if outcome.is_err() || (in_force.is_err() && !left_behind) {
            filter.standing.miss_add();
            journal.trust_changed = true;
        }
        outcome
    }
}
