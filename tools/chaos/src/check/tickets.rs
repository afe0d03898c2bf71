//! Whether each ticket got its answer, and how long an inbox's leases can be relied on.

use super::report::Report;
use crate::history::{Broken, Ending, Incident, Load, Span, Ticket, Violation};
use crate::plan::{Fault, STRANDED_AFTER};

/// No lease or line of the workload lasts for [`STRANDED_AFTER`], so a ticket that did was forgotten.
pub fn check_stranded(tickets: &[Ticket], report: &mut Report) {
    for &Ticket { key, node, span, ending } in tickets {
        let count = match ending {
            Ending::Delivered => "tickets: delivered",
            Ending::Withdrawn => "tickets: withdrawn",
            Ending::InboxClosed => "tickets: lost with their inbox",
            Ending::Silence => "tickets: never answered",
        };
        *report.counts.entry(count).or_default() += 1;
        if span.end - span.start >= STRANDED_AFTER {
            let detail = format!("{key} on node {node}: {ending:?} after {span:?}");
            report.violations.push(Violation { broken: Broken::StrandedTicket, at: span.end, detail });
        }
    }
}

/// A fault that closes an inbox, or keeps it from being read, may end its leases.
pub fn cut_leases_short(loads: &mut [Load], incidents: &[Incident]) {
    for incident in incidents.iter().filter(|each| matches!(each.fault, Fault::KillClients | Fault::Pause)) {
        for load in loads.iter_mut().filter(|load| load.in_inbox) {
            if incident.span.meets(Span { start: load.grant.start, end: load.held_until }) {
                load.held_until = incident.span.start;
            }
        }
    }
}
