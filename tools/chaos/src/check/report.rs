//! The verdict on a run, and its printed form.

use std::collections::BTreeMap;
use std::fmt;

use crate::history::{Broken, Incident, Violation};

const SHOWN_OF_A_KIND: usize = 5;

pub struct Report {
    pub violations: Vec<Violation>,
    pub(super) counts: BTreeMap<&'static str, u64>,
    pub(super) incidents: Vec<Incident>,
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
