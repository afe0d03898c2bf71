//! Whether the origin was asked more often, or by more loaders at once, than the promises allow.

use std::collections::BTreeSet;
use std::time::Duration;

use super::report::Report;
use crate::history::{Broken, Effect, Incident, Key, KeyHistory, Load, Span, Violation};
use crate::plan::{LIMIT, LONGEST_FRESHNESS};

pub const EXTRA_LOADS: &str = "extra loads after a failover, restart or slot move";

/// Servers round their clocks to milliseconds, and read them once for a batch of work.
const SLACK: Duration = Duration::from_millis(20);

/// A load is extra if it was granted while an earlier load's lease or value was still in force. A write,
/// a pass or a wipe between the two explains that. A handover explains it once for each key.
pub fn check_extra_loads(key: Key, events: &KeyHistory, report: &mut Report) {
    let loads = &events.loads;
    let mut superseded = BTreeSet::new();
    let mut spent_handovers = BTreeSet::new();
    let extra = report.counts.entry(EXTRA_LOADS).or_default();

    for (index, load) in loads.iter().enumerate() {
        let recent =
            (0..index).rev().take_while(|&i| loads[i].grant.end + 3 * LONGEST_FRESHNESS > load.grant.end);
        let unexplained: Vec<_> = recent
            .filter_map(|earlier| Some((earlier, clash(&loads[earlier], load)?)))
            .filter(|&(earlier, gap)| {
                superseded.insert(earlier) && !is_explained(gap, [earlier, index], events, &report.incidents)
            })
            .collect();
        let Some(&(earlier, gap)) = unexplained.first() else { continue };

        let mut handovers = report.incidents.iter().enumerate().filter(|(_, each)| is_handover_in(each, gap));
        if handovers.any(|(incident, _)| spent_handovers.insert(incident)) {
            *extra += 1;
        } else {
            let detail = format!("{key}: {load:?} was granted despite {:?}", loads[earlier]);
            report.violations.push(Violation { broken: Broken::ExtraLoad, at: load.grant.end, detail });
        }
    }
}

/// If `later` was certainly granted while `earlier` should have prevented it: the time in which
/// something must have ended `earlier`'s lease or value.
fn clash(earlier: &Load, later: &Load) -> Option<Span> {
    let end = later.grant.end;
    if end + SLACK < earlier.held_until && earlier.grant.end + SLACK < later.held_until {
        return Some(Span { start: earlier.grant.start.min(later.grant.start), end });
    }
    let fill = earlier.fill.filter(|_| !later.early)?;
    let fresh = fill.span.end < later.grant.start && end + SLACK < fill.span.start + fill.freshness;
    fresh.then_some(Span { start: fill.span.start, end })
}

fn is_explained(gap: Span, pair: [usize; 2], events: &KeyHistory, incidents: &[Incident]) -> bool {
    let invalidated = events
        .invalidations
        .iter()
        .any(|each| gap.meets(Span { end: each.span.end.saturating_add(each.hold), ..each.span }));
    // A slow loader's fill ends the lease of whoever took over, and any fill replaces the value.
    let mut others = events.loads.iter().enumerate().filter(|(index, _)| !pair.contains(index));
    invalidated
        || events.loads.iter().any(|load| load.pass.is_some_and(|pass| pass.meets(gap)))
        || incidents.iter().any(|each| each.effect == Effect::Wipe && each.span.meets(gap))
        || others.any(|(_, load)| load.fill.is_some_and(|fill| fill.span.meets(gap)))
}

fn is_handover_in(incident: &Incident, span: Span) -> bool {
    matches!(incident.effect, Effect::Handover | Effect::LossOf(_)) && incident.span.meets(span)
}

/// No primary has more than [`LIMIT`] places taken. Only a handover frees one before its lease ends.
pub fn check_limit<'a>(loads: impl Iterator<Item = &'a Load>, report: &mut Report) {
    let undisturbed = |load: &&Load| {
        let life = Span { start: load.grant.start, end: load.held_until };
        !report.incidents.iter().any(|incident| is_handover_in(incident, life))
    };
    let mut limited: Vec<_> = loads.filter(|load| load.place.is_some()).filter(undisturbed).collect();
    limited.sort_by_key(|load| (load.node, load.grant.end));

    let mut running: Vec<&Load> = Vec::new();
    for load in limited {
        running.push(load);
        running.retain(|each| each.node == load.node && load.grant.end + SLACK < each.held_until);
        if running.iter().map(|each| each.place).collect::<BTreeSet<_>>().len() > LIMIT {
            let detail = format!("{running:?}");
            report.violations.push(Violation { broken: Broken::LimitExceeded, at: load.grant.end, detail });
        }
    }
}
