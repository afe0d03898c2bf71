//! Judges a history. Pure: no clock and no server.

mod loads;
mod report;
mod tags;
#[cfg(test)]
mod tests;
mod tickets;

pub use report::Report;

use crate::history::{Broken, Effect, History, Invalidation, Key, KeyHistory, Violation};

const LOST_READS: &str = "stale reads after an invalidation was lost with its primary";

pub fn judge(history: History) -> Report {
    let History { mut keys, products, tickets, incidents, violations, counts } = history;
    let mut report = Report { violations, counts, incidents };
    for (&key, events) in &mut keys {
        events.loads.sort_by_key(|load| load.grant.end);
        tickets::cut_leases_short(&mut events.loads, &report.incidents);
        check_reads(key, events, &mut report);
        loads::check_extra_loads(key, events, &mut report);
    }
    for (&product, events) in &products {
        tags::check_pages(product, events, &mut report);
    }
    loads::check_limit(keys.values().flat_map(|events| &events.loads), &mut report);
    tickets::check_stranded(&tickets, &mut report);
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
