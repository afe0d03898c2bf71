//! The last few loads that were slow or that failed, for a person who is on call.

use std::collections::VecDeque;

use super::Record;
use super::limits::Name;
use crate::time::{Instant, Span};

/// How many loads each log keeps.
const KEPT: usize = 512;
/// A longer key is cut to this.
const NAME_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Filled,
    /// Its key or one of its tags changed while it ran.
    Refused,
    Failed,
    Passed,
    /// Its caller let it go with no result, and with time left.
    Abandoned,
    /// Its time ran out, or its process was lost.
    Overran,
}

/// One load, as `CACHE.LOADS` shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadReport {
    pub db: u32,
    pub key: Box<[u8]>,
    pub limit: Option<Name>,
    pub began: Instant,
    pub took: Span,
    /// `None` while it runs.
    pub ending: Option<Ending>,
    /// Who was waiting for its key, at its end or now.
    pub waiters: usize,
    hash: u64,
}

/// Each log has its newest load first.
#[derive(Default)]
pub(crate) struct Journal {
    pub slow_from: Span,
    pub slow: VecDeque<LoadReport>,
    pub failed: VecDeque<LoadReport>,
    pub slow_loads: u64,
    pub overruns: u64,
}

impl Ending {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Filled => "filled",
            Self::Refused => "refused",
            Self::Failed => "failed",
            Self::Passed => "passed",
            Self::Abandoned => "abandoned",
            Self::Overran => "overran",
        }
    }
}

impl LoadReport {
    pub(crate) fn new(record: &Record, limit: Option<&Name>, began: Instant, now: Instant) -> Self {
        let key = record.key();
        Self {
            db: key.db,
            key: shortened(key.name).into(),
            limit: limit.cloned(),
            began,
            took: began.until(now),
            ending: None,
            waiters: record.waiters.len(),
            hash: record.hash,
        }
    }
}

impl Journal {
    /// `report` is asked for only if the load was slow. One that overran was too slow for its caller.
    #[inline]
    pub fn note_end(&mut self, ending: Ending, took: Span, report: impl FnOnce() -> LoadReport) {
        self.overruns += u64::from(ending == Ending::Overran);
        if took >= self.slow_from || ending == Ending::Overran {
            self.slow_loads += 1;
            push(&mut self.slow, report(), ending);
        }
    }

    pub fn note_failure(&mut self, report: LoadReport) {
        push(&mut self.failed, report, Ending::Failed);
    }

    /// When each logged failure of the key with this hash came, newest first.
    pub fn failures(&self, hash: u64) -> impl Iterator<Item = Instant> {
        self.failed.iter().filter(move |load| load.hash == hash).map(|load| load.began + load.took)
    }
}

/// It cuts between characters, so that a client which decodes its replies can read the list.
fn shortened(name: &[u8]) -> &[u8] {
    let cut = &name[..name.len().min(NAME_BYTES)];
    match str::from_utf8(cut) {
        Err(error) if cut.len() < name.len() && error.error_len().is_none() => &cut[..error.valid_up_to()],
        _ => cut,
    }
}

fn push(log: &mut VecDeque<LoadReport>, report: LoadReport, ending: Ending) {
    log.truncate(KEPT - 1);
    log.push_front(LoadReport { ending: Some(ending), ..report });
}
