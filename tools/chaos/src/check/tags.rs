//! No page may show, as fresh, a product older than an invalidation of its tag that had finished.

use super::Report;
use crate::history::{
    Broken, Effect, FreshRead, Incident, Product, ProductHistory, TagInvalidation, Violation,
};

pub const LOST_PAGES: &str = "stale pages after a tag's invalidation was lost with its primary";

pub fn check_pages(product: Product, events: &ProductHistory, report: &mut Report) {
    let excused = report.counts.entry(LOST_PAGES).or_default();
    for read in &events.reads {
        let newer =
            &events.invalidations[events.invalidations.partition_point(|i| i.version <= read.version)..];
        let missed = &newer[..newer.partition_point(|invalidation| invalidation.span.end < read.span.start)];
        match missed.iter().find(|each| !report.incidents.iter().any(|loss| hides(loss, each, read))) {
            Some(ignored) => report.violations.push(Violation {
                broken: Broken::StaleTag,
                at: read.span.end,
                detail: format!("{product}: {read:?} came after {ignored:?}"),
            }),
            None => *excused += u64::from(!missed.is_empty()),
        }
    }
}

/// Whether the incident killed a primary that had acknowledged the invalidation but may not have replicated it.
/// That excuses no node which acknowledged it too, except that primary itself once it has copied its successor.
fn hides(incident: &Incident, invalidation: &TagInvalidation, read: &FreshRead) -> bool {
    let Effect::LossOf(lost) = incident.effect else { return false };
    let has_rejoined = read.node == lost && read.span.start > incident.span.end;
    incident.span.meets(invalidation.span)
        && invalidation.nodes.contains(&lost)
        && (has_rejoined || !invalidation.nodes.contains(&read.node))
}
