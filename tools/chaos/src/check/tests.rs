//! Small histories on each side of each rule. Times are in milliseconds.

use std::time::Duration;

use super::loads::EXTRA_LOADS;
use super::{LOST_READS, Report, judge};
use crate::faults::Fault;
use crate::history::*;

const KEY: Key = Key(0);
const OLD: Node = 1;
const NEW: Node = 2;

fn at(ms: u64) -> Span {
    Span { start: Duration::from_millis(ms), end: Duration::from_millis(ms + 1) }
}

fn incident(ms: u64, effect: Effect) -> Incident {
    Incident { fault: Fault::KillPrimary, span: Span { end: at(ms + 50).end, ..at(ms) }, effect }
}

fn invalidation(ms: u64, version: u64) -> Invalidation {
    Invalidation { span: at(ms), node: OLD, version, hold: Duration::ZERO }
}

fn load(granted: u64, until: u64) -> Load {
    Load {
        grant: at(granted),
        node: OLD,
        held_until: at(until).start,
        early: false,
        limited: false,
        fill: None,
    }
}

fn judge_key(events: KeyHistory, incidents: Vec<Incident>) -> Report {
    judge(History { keys: [(KEY, events)].into(), incidents, ..History::default() })
}

/// Version 1 is invalidated at 100, and version 0 is read at `ms`.
fn judge_old_read(ms: u64, node: Node, incidents: Vec<Incident>) -> Report {
    let reads = vec![FreshRead { span: at(ms), node, version: 0 }];
    judge_key(KeyHistory { reads, invalidations: vec![invalidation(100, 1)], loads: vec![] }, incidents)
}

fn judge_loads(loads: Vec<Load>, incidents: Vec<Incident>) -> Report {
    judge_key(KeyHistory { loads, ..KeyHistory::default() }, incidents)
}

#[test]
fn an_old_version_is_stale_only_after_its_invalidation_has_finished() {
    assert_eq!(judge_old_read(100, OLD, vec![]).broken(), []);
    assert_eq!(judge_old_read(200, OLD, vec![]).broken(), [Broken::StaleFill]);
}

#[test]
fn only_an_invalidation_that_died_with_its_primary_excuses_a_stale_read() {
    let excused = judge_old_read(200, NEW, vec![incident(90, Effect::LossOf(OLD))]);
    assert_eq!((excused.broken(), excused.count(LOST_READS)), (vec![], 1));

    for (reader, incident) in [
        (NEW, incident(120, Effect::LossOf(OLD))),
        (NEW, incident(90, Effect::LossOf(3))),
        (NEW, incident(90, Effect::Handover)),
        (OLD, incident(90, Effect::LossOf(OLD))),
    ] {
        assert_eq!(judge_old_read(200, reader, vec![incident]).broken(), [Broken::StaleFill]);
    }
}

#[test]
fn two_leases_at_once_need_a_cause_between_their_grants() {
    let overlapping = || vec![load(100, 500), load(300, 700)];
    assert_eq!(judge_loads(vec![load(100, 300), load(300, 700)], vec![]).broken(), []);
    assert_eq!(judge_loads(overlapping(), vec![]).broken(), [Broken::ExtraLoad]);
    assert_eq!(judge_loads(overlapping(), vec![incident(200, Effect::Wipe)]).broken(), []);
    assert_eq!(judge_loads(overlapping(), vec![incident(400, Effect::Wipe)]).broken(), [Broken::ExtraLoad]);

    let events =
        KeyHistory { loads: overlapping(), invalidations: vec![invalidation(200, 1)], reads: vec![] };
    assert_eq!(judge_key(events, vec![]).broken(), []);
}

#[test]
fn only_an_early_refresh_may_load_a_fresh_value() {
    let filled =
        Load { fill: Some(Fill { span: at(200), freshness: Duration::from_secs(1) }), ..load(100, 200) };
    let then = |second| judge_loads(vec![filled.clone(), second], vec![]).broken();
    assert_eq!(then(load(600, 700)), [Broken::ExtraLoad]);
    assert_eq!(then(Load { early: true, ..load(600, 700) }), []);
    assert_eq!(then(load(1200, 1300)), []);
}

#[test]
fn a_handover_pays_for_one_extra_load() {
    let handover = || vec![incident(190, Effect::Handover)];
    let once = judge_loads(vec![load(100, 900), load(200, 300), load(400, 500)], handover());
    assert_eq!((once.broken(), once.count(EXTRA_LOADS)), (vec![], 1));

    let twice = judge_loads(vec![load(100, 900), load(200, 900), load(230, 900)], handover());
    assert_eq!(twice.broken(), [Broken::ExtraLoad]);
}

#[test]
fn a_limit_counts_the_loads_of_one_primary() {
    let judge_nodes = |nodes: [Node; 3]| {
        let mut history = History::default();
        for (key, node) in (0..).zip(nodes) {
            history.key(Key(key)).loads.push(Load { node, limited: true, ..load(100, 500) });
        }
        judge(history).broken()
    };
    assert_eq!(judge_nodes([OLD, OLD, NEW]), []);
    assert_eq!(judge_nodes([OLD, OLD, OLD]), [Broken::LimitExceeded]);
}
