//! Small histories on each side of each rule. Times are in milliseconds.

use std::time::Duration;

use super::loads::EXTRA_LOADS;
use super::tags::LOST_PAGES;
use super::{LOST_READS, Report, judge};
use crate::history::*;
use crate::plan::Fault;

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
        place: None,
        in_inbox: false,
        pass: None,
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
            history.key(Key(key)).loads.push(Load { node, place: Some(key.into()), ..load(100, 500) });
        }
        judge(history).broken()
    };
    assert_eq!(judge_nodes([OLD, OLD, NEW]), []);
    assert_eq!(judge_nodes([OLD, OLD, OLD]), [Broken::LimitExceeded]);
}

/// Loads of three keys, which were granted to tickets at 100, 200 and 300.
fn judge_places(places: [u64; 3], incidents: Vec<Incident>) -> Vec<Broken> {
    let mut history = History { incidents, ..History::default() };
    for (key, place) in (1..).zip(places) {
        let granted = load(100 * u64::from(key), 900);
        history.key(Key(key)).loads.push(Load { place: Some(place), in_inbox: true, ..granted });
    }
    judge(history).broken()
}

#[test]
fn the_loads_of_one_batch_take_one_place() {
    assert_eq!(judge_places([1, 1, 2], vec![]), []);
    assert_eq!(judge_places([1, 2, 3], vec![]), [Broken::LimitExceeded]);
}

#[test]
fn a_ticket_loses_its_place_with_its_inbox_but_not_in_a_flush() {
    let wipe = |ms, fault| vec![Incident { fault, ..incident(ms, Effect::Wipe) }];
    assert_eq!(judge_places([1, 2, 3], wipe(230, Fault::KillClients)), []);
    assert_eq!(judge_places([1, 2, 3], wipe(500, Fault::KillClients)), [Broken::LimitExceeded]);
    assert_eq!(judge_places([1, 2, 3], wipe(230, Fault::Flush)), [Broken::LimitExceeded]);
}

#[test]
fn a_pass_excuses_only_the_loads_that_it_may_have_granted() {
    let passed = Load { pass: Some(Span { end: at(200).end, ..at(100) }), ..load(50, 100) };
    let then = |ms| judge_loads(vec![passed.clone(), load(ms, 900), load(ms + 10, 900)], vec![]).broken();
    assert_eq!(then(150), []);
    assert_eq!(then(300), [Broken::ExtraLoad]);
}

#[test]
fn a_pass_excuses_no_stale_fill() {
    let events = KeyHistory {
        reads: vec![FreshRead { span: at(200), node: OLD, version: 0 }],
        invalidations: vec![invalidation(100, 1)],
        loads: vec![Load { pass: Some(Span { end: at(300).end, ..at(60) }), ..load(50, 60) }],
    };
    assert_eq!(judge_key(events, vec![]).broken(), [Broken::StaleFill]);
}

#[test]
fn a_ticket_is_stranded_if_nothing_comes_or_only_its_deadline_ends_it() {
    let judge_ticket = |ms, ending| {
        let ticket = Ticket { key: KEY, node: OLD, span: Span { end: at(ms).end, ..at(0) }, ending };
        judge(History { tickets: vec![ticket], ..History::default() }).broken()
    };
    for ending in [Ending::Delivered, Ending::Withdrawn, Ending::InboxClosed] {
        assert_eq!(judge_ticket(3000, ending), []);
    }
    assert_eq!(judge_ticket(12_000, Ending::Delivered), [Broken::StrandedTicket]);
    assert_eq!(judge_ticket(12_000, Ending::Silence), [Broken::StrandedTicket]);
}

const OTHER_SHARD: Node = 3;

/// Both shards acknowledge the invalidation of version 1 at 100, and a page shows version 0 at `ms`.
fn judge_old_page(ms: u64, node: Node, incidents: Vec<Incident>) -> Report {
    let events = ProductHistory {
        reads: vec![FreshRead { span: at(ms), node, version: 0 }],
        invalidations: vec![TagInvalidation { span: at(100), nodes: [OLD, OTHER_SHARD].into(), version: 1 }],
    };
    judge(History { products: [(Product(0), events)].into(), incidents, ..History::default() })
}

#[test]
fn an_old_page_is_stale_on_any_node_once_its_tags_invalidation_has_finished() {
    assert_eq!(judge_old_page(100, OLD, vec![]).broken(), []);
    for node in [OLD, NEW] {
        assert_eq!(judge_old_page(200, node, vec![]).broken(), [Broken::StaleTag]);
    }
}

#[test]
fn a_lost_primary_excuses_old_pages_only_where_the_invalidation_never_arrived() {
    let loss = incident(90, Effect::LossOf(OLD));
    for node in [NEW, OLD] {
        let excused = judge_old_page(200, node, vec![loss.clone()]);
        assert_eq!((excused.broken(), excused.count(LOST_PAGES)), (vec![], 1));
    }
    for (ms, node, incident) in [
        (200, OTHER_SHARD, loss.clone()),
        (120, OLD, loss),
        (200, NEW, incident(120, Effect::LossOf(OLD))),
        (200, NEW, incident(90, Effect::LossOf(4))),
        (200, NEW, incident(90, Effect::Handover)),
    ] {
        assert_eq!(judge_old_page(ms, node, vec![incident]).broken(), [Broken::StaleTag]);
    }
}
