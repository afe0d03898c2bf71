//! Whether a filter may reject, and whether its build may still be committed.
//!
//! A [`Standing`] sits beside the bits in the primary's memory and is never saved, copied or replicated, so
//! every way of making a value anew (restart, `RESTORE`, `COPY`, replication, a slot's arrival) starts
//! untrusted without being told. What can happen to a value that stays in memory is either reported to it
//! ([`Standing::distrust`]) or, when it befalls a whole database or server, noted once in [`TrustEpochs`].

use std::collections::BTreeMap;

use rand::Rng;
use rand::distr::Alphanumeric;

use crate::request::InboxId;
use crate::time::{Instant, Span};

/// How often the sweep looks whether a builder's inbox has closed. Commands see that at once.
const INBOX_POLL: Span = Span::from_secs(1);

/// Why a filter isn't trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distrust {
    /// No build of it was ever committed.
    NeverBuilt,
    /// It came from a file, a payload or another node.
    Restored,
    Copied,
    /// Its key was renamed or moved to another database.
    Moved,
    Swapped,
    RoleChanged,
    AddFailed,
}

impl Distrust {
    pub fn name(self) -> &'static str {
        match self {
            Self::NeverBuilt => "never-built",
            Self::Restored => "restored",
            Self::Copied => "copied",
            Self::Moved => "moved",
            Self::Swapped => "swapdb",
            Self::RoleChanged => "role-change",
            Self::AddFailed => "add-failed",
        }
    }
}

/// The time since a database was last swapped, or its server changed role.
/// Trust and builds hold only in the epoch that gave them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TrustEpoch {
    number: u64,
    cause: Distrust,
}

impl TrustEpoch {
    const FIRST: Self = Self { number: 0, cause: Distrust::Restored };
}

/// Every database's epoch. Starting a new one ends the trust of many filters at once.
#[derive(Debug, Default)]
pub struct TrustEpochs {
    count: u64,
    role: u64,
    /// Swaps since the last role change.
    swaps: BTreeMap<u32, u64>,
}

impl TrustEpochs {
    pub const fn new() -> Self {
        Self { count: 0, role: 0, swaps: BTreeMap::new() }
    }

    pub fn role_changed(&mut self) {
        self.count += 1;
        self.role = self.count;
        self.swaps.clear();
    }

    pub fn swapped(&mut self, first: u32, second: u32) {
        if first != second {
            self.count += 1;
            self.swaps.extend([(first, self.count), (second, self.count)]);
        }
    }

    pub fn of(&self, db: u32) -> TrustEpoch {
        match self.swaps.get(&db) {
            Some(&number) => TrustEpoch { number, cause: Distrust::Swapped },
            None => TrustEpoch { number: self.role, cause: Distrust::RoleChanged },
        }
    }
}

/// Random letters and digits: 95 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BuildToken([u8; 16]);

impl BuildToken {
    pub fn draw(rng: &mut impl Rng) -> Self {
        Self(std::array::from_fn(|_| rng.sample(Alphanumeric)))
    }

    pub fn text(&self) -> &[u8] {
        &self.0
    }
}

/// What trust and builds are judged against.
#[derive(Clone, Copy)]
pub struct Present<'a> {
    pub epoch: TrustEpoch,
    pub now: Instant,
    pub is_open: &'a dyn Fn(InboxId) -> bool,
}

/// A build under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Build {
    pub token: BuildToken,
    pub deadline: Instant,
    /// The builder's inbox, whose closing shows that the builder has died.
    pub inbox: Option<InboxId>,
}

impl Build {
    fn is_abandoned(&self, present: Present) -> bool {
        present.now >= self.deadline || self.inbox.is_some_and(|inbox| !(present.is_open)(inbox))
    }

    /// When to look again whether it is abandoned.
    pub(super) fn next_check(&self, now: Instant) -> Instant {
        self.inbox.map_or(self.deadline, |_| self.deadline.min(now + INBOX_POLL))
    }
}

#[derive(Debug)]
pub struct Standing {
    epoch: TrustEpoch,
    /// Since when it is trusted.
    trust: Result<Instant, Distrust>,
    build: Option<Build>,
    /// The build that made the key, for as long as nobody can have put its bits to another use.
    first_build: Option<Build>,
}

impl Standing {
    pub(super) fn untrusted(why: Distrust) -> Self {
        Self { epoch: TrustEpoch::FIRST, trust: Err(why), build: None, first_build: None }
    }

    pub(super) fn of_first_build(build: Build, epoch: TrustEpoch) -> Self {
        Self { epoch, trust: Err(Distrust::NeverBuilt), build: Some(build), first_build: Some(build) }
    }

    /// Since when the filter is trusted, or why it isn't.
    pub fn trust(&self, epoch: TrustEpoch) -> Result<Instant, Distrust> {
        let since = self.trust?;
        if epoch.number == self.epoch.number { Ok(since) } else { Err(epoch.cause) }
    }

    /// How long the filter has been trusted.
    pub fn age(&self, present: Present) -> Option<Span> {
        self.trust(present.epoch).ok().map(|since| since.until(present.now))
    }

    pub fn build(&self, present: Present) -> Option<Build> {
        self.build.filter(|build| present.epoch.number == self.epoch.number && !build.is_abandoned(present))
    }

    /// As of the last review.
    pub fn is_trusted_or_building(&self) -> bool {
        self.trust.is_ok() || self.build.is_some()
    }

    /// Ends trust and voids the build, because adds may have been missed. The bits stay.
    pub fn distrust(&mut self, why: Distrust) {
        *self = Self { epoch: self.epoch, ..Self::untrusted(why) };
    }

    /// Makes final whatever has ended by now, so that a clock set back can't revive it.
    pub(super) fn review(&mut self, present: Present) {
        let Present { epoch, .. } = present;
        // Replicas don't hear of a first build's commit, so another primary may have put these bits in force.
        let first_build = self.first_build.filter(|_| epoch.number == self.epoch.number);
        *self = Self { epoch, trust: self.trust(epoch), build: self.build(present), first_build };
    }

    /// As of the last review.
    pub(super) fn reviewed_build(&self) -> Option<Build> {
        self.build
    }

    /// As of the last review.
    pub(super) fn reason(&self) -> Option<Distrust> {
        self.trust.err()
    }

    /// It may be void.
    pub(super) fn first_build(&self) -> Option<Build> {
        self.first_build
    }

    pub(super) fn first_build_is_abandoned(&self, present: Present) -> bool {
        self.first_build.is_some_and(|build| build.is_abandoned(present))
    }

    pub(super) fn begin(&mut self, build: Build) {
        self.build = Some(build);
    }

    /// Ends the build if this is its token.
    pub(super) fn end_build(&mut self, token: &[u8]) -> bool {
        self.build.take_if(|build| build.token.text() == token).is_some()
    }

    pub(super) fn void_build(&mut self) {
        self.build = None;
    }

    /// The filter in force lacks an add.
    pub(super) fn miss_add(&mut self) {
        self.trust = Err(Distrust::AddFailed);
    }

    pub(super) fn vouch(&mut self, now: Instant) {
        (self.trust, self.first_build) = (Ok(now), None);
    }
}
