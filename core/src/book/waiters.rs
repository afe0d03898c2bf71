//! The book's account of blocked connections. A connection waits for one key at a time.

use super::records::Waiter;
use super::{Alarm, Book, RecordId, take};
use crate::request::{ClientId, Read};
use crate::time::Instant;

impl Book {
    pub fn waiters(&self) -> usize {
        self.waiting.len()
    }

    pub fn enqueue(&mut self, id: RecordId, client: ClientId, read: &Read, deadline: Instant) {
        let serial = self.next_serial();
        let record = &mut self.records[id];
        record
            .waiters
            .insert(serial, Waiter { client, read: read.to_owned(), deadline, fence: record.fence });
        record.stale_takers += u32::from(!read.fresh_only);
        self.waiting.insert(client, (id, serial));
        self.alarms.insert((deadline, serial), Alarm::WaitEnd(client));
    }

    /// Takes a connection out of its queue. Returns the record, if it was waiting.
    pub fn dequeue(&mut self, client: ClientId) -> Option<RecordId> {
        let (id, serial) = take(&mut self.waiting, &client)?;
        let waiter = self.records[id].waiters.remove(&serial)?;
        self.records[id].stale_takers -= u32::from(!waiter.read.fresh_only);
        self.alarms.remove(&(waiter.deadline, serial));
        Some(id)
    }

    /// The connections that [`Book::advance`] has taken out of their queues.
    pub fn take_timed_out(&mut self) -> Vec<ClientId> {
        std::mem::take(&mut self.timed_out)
    }
}
