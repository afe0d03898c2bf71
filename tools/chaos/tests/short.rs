//! The short form of `make chaos`, and the proof that its checks can fail.

use std::time::Duration;

use chaos::{Broken, Fault, Plan, Sabotage, Topology};
use clap::ValueEnum;

/// Each fault once.
fn plan(topology: Topology) -> Plan {
    let server = rig::server_binary();
    Plan { seed: 1, duration: Duration::ZERO, server, topology, faults: Fault::all(), sabotage: vec![] }
}

fn assert_promises_hold(topology: Topology) {
    let report = chaos::run(&plan(topology));
    assert_eq!(report.broken(), [], "\n{report}");
    for work in [
        "reads: hit",
        "loads",
        "fills refused",
        "passes",
        "pages: fresh",
        "pages: refused",
        "tag invalidations",
        "lone waits",
        "lone tickets",
        "tickets: delivered",
        "tickets: withdrawn",
        "inboxes killed",
        "inboxes refused to another connection",
        "real ids passed",
        "absent ids rejected",
    ] {
        assert!(report.count(work) > 0, "no {work}:\n{report}");
    }
}

#[test]
fn promises_hold_under_sentinel() {
    assert_promises_hold(Topology::Sentinel);
}

#[test]
fn promises_hold_in_a_cluster() {
    assert_promises_hold(Topology::Cluster);
}

#[test]
fn every_sabotage_is_noticed() {
    let sabotage = Sabotage::value_variants().to_vec();
    let expected = [
        Broken::StaleFill,
        Broken::StaleTag,
        Broken::ExtraLoad,
        Broken::LimitExceeded,
        Broken::StrandedWaiter,
        Broken::StrandedTicket,
        Broken::RealIdRejected,
        Broken::ReplicaDiffers,
    ];
    let (duration, faults) = (Duration::from_secs(10), vec![Fault::RewriteAof]);
    let report = chaos::run(&Plan { duration, faults, sabotage, ..plan(Topology::Sentinel) });
    assert_eq!(report.broken(), expected, "\n{report}");
}

#[test]
fn tags_kept_as_sets_of_keys_serve_old_pages() {
    let (duration, faults, sabotage) =
        (Duration::from_secs(8), vec![Fault::RewriteAof], vec![Sabotage::KeySets]);
    let plan = Plan { duration, faults, sabotage, ..plan(Topology::Sentinel) };
    // It takes an invalidation during a load, and then a read, which one run may not meet.
    let mut reports = (1..=8).map(|seed| chaos::run(&Plan { seed, ..plan.clone() }));
    let report = reports.find(|report| !report.broken().is_empty()).expect("a run serves an old page");
    assert_eq!(report.broken(), [Broken::StaleTag], "\n{report}");
}
