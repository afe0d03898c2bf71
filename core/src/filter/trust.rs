//! Whether a filter may reject, and whether its build may still be committed.
//!
//! A [`Standing`] sits beside the bits in the primary's memory and is never saved, copied or replicated, so
//! every way of making a value anew (restart, `RESTORE`, `COPY`, replication, a slot's arrival) starts
//! untrusted without being told. What can happen to a value that stays in memory is either reported to it
//! ([`Standing::lapse`]) or, when it befalls a whole database or server, noted once in [`Upheavals`].

use std::collections::BTreeMap;

use rand::Rng;
use rand::distr::Alphanumeric;

use crate::time::Instant;

/// Why a filter isn't trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lapse {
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

impl Lapse {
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

/// The time since a database's latest upheaval. Trust and builds hold only in the era that gave them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Era {
    number: u64,
    cause: Lapse,
}

impl Era {
    const FIRST: Self = Self { number: 0, cause: Lapse::Restored };
}

/// The events that end the trust of many filters at once.
#[derive(Debug, Default)]
pub struct Upheavals {
    count: u64,
    role: u64,
    /// Swaps since the last role change.
    swaps: BTreeMap<u32, u64>,
}

impl Upheavals {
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

    pub fn era(&self, db: u32) -> Era {
        match self.swaps.get(&db) {
            Some(&number) => Era { number, cause: Lapse::Swapped },
            None => Era { number: self.role, cause: Lapse::RoleChanged },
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

/// A build under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Build {
    pub token: BuildToken,
    pub deadline: Instant,
}

#[derive(Debug)]
pub struct Standing {
    era: Era,
    trust: Result<(), Lapse>,
    build: Option<Build>,
}

impl Standing {
    pub(super) fn untrusted(why: Lapse) -> Self {
        Self { era: Era::FIRST, trust: Err(why), build: None }
    }

    pub fn trust(&self, era: Era) -> Result<(), Lapse> {
        self.trust?;
        if era.number == self.era.number { Ok(()) } else { Err(era.cause) }
    }

    pub fn build(&self, era: Era, now: Instant) -> Option<Build> {
        self.build.filter(|build| era.number == self.era.number && now < build.deadline)
    }

    /// Whether the filter was trusted or being built when it was last settled.
    pub fn is_guard(&self) -> bool {
        self.trust.is_ok() || self.has_build()
    }

    /// Ends trust and voids the build, because adds may have been missed.
    pub fn lapse(&mut self, why: Lapse) {
        self.trust = Err(why);
        self.build = None;
    }

    /// Makes final whatever has ended by now, so that a clock set back can't revive it.
    pub(super) fn settle(&mut self, era: Era, now: Instant) {
        *self = Self { era, trust: self.trust(era), build: self.build(era, now) };
    }

    pub(super) fn has_build(&self) -> bool {
        self.build.is_some()
    }

    pub(super) fn begin(&mut self, build: Build) {
        self.build = Some(build);
    }

    pub(super) fn commit(&mut self, token: &[u8]) -> bool {
        let committed = self.build.take_if(|build| build.token.text() == token).is_some();
        if committed {
            self.vouch();
        }
        committed
    }

    pub(super) fn vouch(&mut self) {
        self.trust = Ok(());
    }
}
