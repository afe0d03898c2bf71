//! Judges a history. Pure: no clock and no server.

mod loads;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use crate::history::{Broken, Effect, History, Incident, Invalidation, Key, KeyHistory, Violation};

const LOST_READS: &str = "stale reads after an invalidation was lost with its primary";
const SHOWN_OF_A_KIND: usize = 5;

pub struct Report {
    pub violations: Vec<Violation>,
    counts: BTreeMap<&'static str, u64>,
    incidents: Vec<Incident>,
}

impl Report {
    pub fn count(&self, what: &str) -> u64 {
        self.counts.get(what).copied().unwrap_or_default()
    }

    /// The kinds of violation found, each once.
    pub fn broken(&self) -> Vec<Broken> {
        self.violations.chunk_by(|a, b| a.broken == b.broken).map(|kind| kind[0].broken).collect()
    }
}

pub fn judge(history: History) -> Report {
    let History { mut keys, incidents, violations, counts } = history;
    let mut report = Report { violations, counts, incidents };
    for (&key, events) in &mut keys {
        events.loads.sort_by_key(|load| load.grant.end);
        check_reads(key, events, &mut report);
        loads::check_extra_loads(key, events, &mut report);
    }
    loads::check_limit(keys.values().flat_map(|events| &events.loads), &mut report);
    report.violations.sort_by_key(|violation| (violation.broken, violation.at));
    report
}

/// No read may return, as fresh, a version older than an invalidation that finished before it began.
/// Asynchronous replication explains it only if each such invalidation went to a primary that was
/// then killed, after the last time that its replica was known to be in step.
fn check_reads(key: Key, events: &KeyHistory, report: &mut Report) {
    let lost = |invalidation: &&Invalidation| {
        let loss = Effect::LossOf(invalidation.node);
        report.incidents.iter().any(|each| each.effect == loss && each.span.meets(invalidation.span))
    };
    let excused = report.counts.entry(LOST_READS).or_default();
    for read in &events.reads {
        let newer =
            &events.invalidations[events.invalidations.partition_point(|i| i.version <= read.version)..];
        let missed = &newer[..newer.partition_point(|invalidation| invalidation.span.end < read.span.start)];
        match missed.iter().find(|each| each.node == read.node || !lost(each)) {
            Some(ignored) => report.violations.push(Violation {
                broken: Broken::StaleFill,
                at: read.span.end,
                detail: format!("{key}: {read:?} came after {ignored:?}"),
            }),
            None => *excused += u64::from(!missed.is_empty()),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut faults = BTreeMap::<_, u64>::new();
        for incident in &self.incidents {
            *faults.entry(incident.fault).or_default() += 1;
        }
        writeln!(f, "  faults: {faults:?}")?;
        for (what, count) in &self.counts {
            writeln!(f, "  {count:>9}  {what}")?;
        }
        for kind in self.violations.chunk_by(|a, b| a.broken == b.broken) {
            writeln!(f, "  {:>9}  VIOLATIONS: {:?}", kind.len(), kind[0].broken)?;
            for violation in kind.iter().take(SHOWN_OF_A_KIND) {
                let fault = self.incidents.iter().rfind(|incident| incident.span.start <= violation.at);
                writeln!(
                    f,
                    "    at {:.3?}: {}\n      last fault: {fault:?}",
                    violation.at, violation.detail
                )?;
            }
        }
        write!(f, "  {}", if self.violations.is_empty() { "every promise held" } else { "FAILED" })
    }
}
