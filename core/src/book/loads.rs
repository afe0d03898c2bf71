//! The book's account of running loads.

use std::ops::RangeInclusive;

use super::limits::Name;
use super::line::{Need, Party};
use super::{Alarm, Book, Ending, GRACE, LoadReport, Record, RecordId};
use crate::request::{ClientId, Limit, Owner};
use crate::tags::Stamp;
use crate::time::{Instant, Span};
use crate::token::Serial;

/// How much sooner than the server a caller may find that its deadline has come.
const CLOCK_LEAD: Span = Span::from_millis(20);
/// So many young loads get their alarms in one go.
const MOST_YOUNG: usize = 256;

/// The newest loads, which have no alarm yet. Most end so soon that they never need one.
#[derive(Default)]
pub(super) struct Young {
    from: Serial,
    count: usize,
    /// No later than the first of them ends.
    pub due: Option<Instant>,
}

pub(crate) struct Load {
    pub record: RecordId,
    owner: Owner,
    pub granted_at: Instant,
    pub stamp: Stamp,
    /// How long it lasts without a sign of life from its owner.
    lease: Span,
    /// When it ends, unless its inbox is read by then.
    pub ends: Instant,
    /// When it ends in any case.
    pub until: Instant,
    /// When its caller needs the value, or [`Instant::NEVER`].
    deadline: Instant,
    place: Option<(Name, Party)>,
}

/// The terms of a load.
pub(crate) struct Grant<'a> {
    pub owner: Owner,
    pub lease: Span,
    pub deadline: Instant,
    /// Whether it ends when its owner leaves.
    pub tied: bool,
    /// False during a pass.
    pub exclusive: bool,
    pub limit: Option<(&'a Limit<'a>, Need)>,
}

impl Load {
    pub fn report(&self, record: &Record, now: Instant) -> LoadReport {
        LoadReport::new(record, self.place.as_ref().map(|(name, _)| name), self.granted_at, now)
    }

    /// Whether a caller who lets it go now has most likely timed out. The caller's clock started before ours.
    fn is_out_of_time(&self, now: Instant, slow_from: Span) -> bool {
        if self.deadline == Instant::NEVER {
            return self.granted_at.until(now) >= slow_from;
        }
        let tenth = Span::from_millis(self.granted_at.until(self.deadline).millis() / 10);
        now + tenth.max(CLOCK_LEAD) >= self.deadline
    }
}

impl Book {
    /// Oldest first.
    pub fn running(&self, now: Instant) -> impl Iterator<Item = LoadReport> {
        self.loads.values().map(move |load| load.report(&self.records[load.record], now))
    }

    pub fn load(&self, serial: Serial) -> Option<&Load> {
        self.loads.get(&serial)
    }

    pub fn lease_of(&self, record: &Record) -> Option<&Load> {
        self.load(record.lease?)
    }

    pub fn is_loading(&self, client: ClientId) -> bool {
        self.holders.contains_key(&client)
    }

    /// The loads that are tied to any of `owners`.
    pub fn tied_to(&self, owners: &RangeInclusive<Owner>) -> impl Iterator<Item = Serial> {
        self.tied.range((*owners.start(), 0)..=(*owners.end(), Serial::MAX)).map(|&(_, serial)| serial)
    }

    /// Returns the load, and when it ends at the latest.
    pub fn grant(&mut self, id: RecordId, grant: &Grant, now: Instant) -> (Serial, Instant) {
        let (serial, &Grant { owner, lease, .. }) = (self.next_serial(), grant);
        let place = grant.limit.as_ref().map(|(limit, need)| {
            let (name, mut woken) = (self.limits.open(limit, now), Vec::new());
            self.limits.change(&name, now, |line| line.start(need, now, &mut woken));
            self.wake_admitted(&woken);
            (name, need.party)
        });
        let (ends, mut until) = (now + lease, now + lease);
        match owner {
            Owner::Client(client) => *self.holders.entry(client).or_default() += 1,
            Owner::Ticket(inbox, _) => {
                until = if grant.deadline == Instant::NEVER { ends } else { ends.max(grant.deadline) };
                let batch = place.clone().filter(|(_, party)| matches!(party, Party::Batch(_)));
                self.inbox_gains_load(inbox, lease, batch, now);
            }
        }
        let (stamp, deadline) = (self.tags.clock(), grant.deadline);
        let load = Load { record: id, owner, granted_at: now, stamp, lease, ends, until, deadline, place };
        self.loads.insert(serial, load);
        (self.young.count, self.young.due) = (self.young.count + 1, Some(ends.or_sooner(self.young.due)));
        if self.young.count == MOST_YOUNG {
            self.arm_young();
        }
        if grant.tied {
            self.tied.insert((owner, serial));
        }
        let record = &mut self.records[id];
        record.loads += 1;
        record.has_second_try = !record.has_second_try;
        if grant.exclusive {
            (record.lease, record.lease_until) = (Some(serial), until);
            self.leases += 1;
        } else {
            record.late_until = record.late_until.max(until + GRACE);
        }
        (serial, until)
    }

    /// The load ends at `ends`, whatever its inbox does.
    pub fn extend(&mut self, serial: Serial, ends: Instant) {
        let Some(load) = self.loads.get_mut(&serial) else { return };
        load.until = ends;
        let record = &mut self.records[load.record];
        if record.lease == Some(serial) {
            record.lease_until = ends;
        } else {
            record.late_until = record.late_until.max(ends + GRACE);
        }
        self.move_end(serial, ends);
    }

    /// Ends a load, and with it the lease if it held that. Returns its record if it was still running.
    pub fn end_load(&mut self, serial: Serial, ending: Ending, now: Instant) -> Option<RecordId> {
        let load = self.loads.remove(&serial)?;
        self.alarms.remove(&(load.ends, serial));
        self.young.count -= usize::from(serial >= self.young.from);
        self.tied.remove(&(load.owner, serial));
        match load.owner {
            Owner::Client(client) => match self.holders.get_mut(&client) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.holders.remove(&client)),
            },
            Owner::Ticket(inbox, _) => self.inboxes.lose_ticket(inbox),
        }
        let took = load.granted_at.until(now);
        match &load.place {
            Some((name, party)) => self.limits.change(name, now, |line| line.finish(*party, took, now)),
            None => self.unlimited_times.add(took),
        }
        let record = &mut self.records[load.record];
        let timed_out = ending == Ending::Abandoned && load.is_out_of_time(now, self.journal.slow_from);
        let ending = if timed_out { Ending::Overran } else { ending };
        self.journal.note_end(ending, took, || load.report(record, now));
        record.loads -= 1;
        if record.lease.take_if(|lease| *lease == serial).is_some() {
            record.longest_try = record.longest_try.max(took);
            self.leases -= 1;
        }
        self.wake(load.record);
        Some(load.record)
    }

    #[cold]
    pub(super) fn arm_young(&mut self) {
        for (&serial, load) in self.loads.range(self.young.from..) {
            self.alarms.insert((load.ends, serial), Alarm::LeaseEnd);
        }
        self.young = Young { from: self.last_serial + 1, count: 0, due: None };
    }

    /// A load's time is up, unless its inbox has been read since. Returns its record if it ended.
    pub(super) fn expire(&mut self, serial: Serial, now: Instant) -> Option<RecordId> {
        let load = self.loads.get(&serial)?;
        let heard = match load.owner {
            Owner::Ticket(inbox, _) => self.inboxes.get(inbox).map(|inbox| inbox.heard),
            Owner::Client(_) => None,
        };
        let ends = heard.map_or(load.ends, |heard| (heard + load.lease).clamp(load.ends, load.until));
        if ends > now {
            self.move_end(serial, ends);
            return None;
        }
        self.overrun(serial, ends)
    }

    /// Ends a load whose token, unless it is void, can fill for a while yet.
    pub(super) fn overrun(&mut self, serial: Serial, at: Instant) -> Option<RecordId> {
        let &Load { record: id, until, .. } = self.loads.get(&serial)?;
        let record = &mut self.records[id];
        if record.lease == Some(serial) {
            record.late_until = record.late_until.max(at + GRACE);
            // Its marker was to last until a deadline that may be far off.
            if until > at + GRACE {
                self.unsettle(id);
            }
        }
        self.end_load(serial, Ending::Overran, at)
    }

    fn move_end(&mut self, serial: Serial, ends: Instant) {
        if let Some(load) = self.loads.get_mut(&serial) {
            self.alarms.remove(&(std::mem::replace(&mut load.ends, ends), serial));
            self.alarms.insert((ends, serial), Alarm::LeaseEnd);
        }
    }
}
