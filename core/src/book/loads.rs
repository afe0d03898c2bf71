//! The book's account of running loads.

use super::limits::Name;
use super::{Alarm, Book, GRACE, Record, RecordId, take};
use crate::request::{ClientId, Read};
use crate::time::Instant;
use crate::token::Serial;

pub(crate) struct Load {
    record: RecordId,
    client: ClientId,
    pub granted_at: Instant,
    pub ends: Instant,
    limit: Option<Name>,
    autorelease: bool,
}

impl Book {
    pub fn lease_of(&self, record: &Record) -> Option<&Load> {
        self.loads.get(&record.lease?)
    }

    pub fn is_loading(&self, client: ClientId) -> bool {
        self.holders.contains_key(&client)
    }

    /// Starts a load that holds the lease of a record which has none.
    pub fn grant(
        &mut self,
        id: RecordId,
        client: ClientId,
        read: &Read,
        now: Instant,
        ends: Instant,
    ) -> Serial {
        let serial = self.next_serial();
        let limit = read.limit.as_ref().map(|limit| self.limits.start(&limit.name, now));
        let load = Load { record: id, client, granted_at: now, ends, limit, autorelease: read.autorelease };
        self.loads.insert(serial, load);
        self.alarms.insert((ends, serial), Alarm::LeaseEnd);
        *self.holders.entry(client).or_default() += 1;
        if read.autorelease {
            self.autoreleased.insert((client, serial));
        }
        let record = &mut self.records[id];
        record.lease = Some(serial);
        record.loads += 1;
        self.leases += 1;
        serial
    }

    pub fn extend(&mut self, serial: Serial, ends: Instant) {
        if let Some(load) = self.loads.get_mut(&serial) {
            self.alarms.remove(&(std::mem::replace(&mut load.ends, ends), serial));
            self.alarms.insert((ends, serial), Alarm::LeaseEnd);
        }
    }

    /// Ends a load, and with it the lease if it held that. Returns its record if it was still running.
    pub fn end_load(&mut self, serial: Serial, now: Instant) -> Option<RecordId> {
        let load = take(&mut self.loads, &serial)?;
        self.alarms.remove(&(load.ends, serial));
        match self.holders.get_mut(&load.client) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(take(&mut self.holders, &load.client)),
        }
        if load.autorelease {
            self.autoreleased.remove(&(load.client, serial));
        }
        if let Some(name) = load.limit {
            self.limits.finish(name, load.granted_at.until(now), now);
        }
        let record = &mut self.records[load.record];
        record.loads -= 1;
        self.leases -= usize::from(record.lease.take_if(|lease| *lease == serial).is_some());
        self.wake(load.record);
        Some(load.record)
    }

    /// The loads that end with this connection.
    pub fn autoreleased_by(&self, client: ClientId) -> Vec<Serial> {
        self.autoreleased.range((client, 0)..=(client, Serial::MAX)).map(|&(_, serial)| serial).collect()
    }

    /// A load's time is up. Unless it is void, its token can fill for a while yet.
    pub(super) fn overrun(&mut self, serial: Serial, at: Instant) -> Option<RecordId> {
        let record = &mut self.records[self.loads.get(&serial)?.record];
        if record.lease == Some(serial) {
            record.late_until = record.late_until.max(at + GRACE);
        }
        self.end_load(serial, at)
    }
}
