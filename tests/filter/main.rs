//! The Bloom filter and the guard, on a real server.

mod aliases;
mod builds;
mod cluster;
mod commands;
mod dead_builders;
mod guard;
mod memory;
mod persistence;
mod replication;
mod trust;

use std::ops::Range;

use rig::{Conn, Reply, Value};

fn ids(range: Range<u32>) -> Vec<String> {
    range.map(|id| format!("id:{id}")).collect()
}

/// What the tests do with filters. Items are the [`ids`] of a range.
trait Filters {
    /// Runs `command key ids...` in batches, and counts the answers that are 1.
    fn ones(&mut self, command: &str, key: &str, range: Range<u32>) -> usize;
    /// A field of `CACHE.INFO`.
    fn about(&mut self, key: &str, field: &str) -> Value;
    /// Builds and commits a filter of the ids 0 to 99, at a rate that makes a false positive unthinkable.
    fn build(&mut self, key: &str);
    /// Checks that a filter of [`Self::build`] passes its ids and rejects others.
    fn assert_guards(&mut self, key: &str);
    /// Checks that a filter of [`Self::build`] has kept its bits, but lets everything through for this reason.
    fn assert_lapsed(&mut self, key: &str, reason: &str);

    #[track_caller]
    fn add(&mut self, key: &str, range: Range<u32>) -> usize {
        self.ones("CACHE.BF.MADD", key, range)
    }

    #[track_caller]
    fn found(&mut self, key: &str, range: Range<u32>) -> usize {
        self.ones("CACHE.BF.MEXISTS", key, range)
    }

    #[track_caller]
    fn passed(&mut self, key: &str, range: Range<u32>) -> usize {
        self.ones("CACHE.BF.CHECK", key, range)
    }
}

impl Filters for Conn {
    #[track_caller]
    fn ones(&mut self, command: &str, key: &str, range: Range<u32>) -> usize {
        let mut ones = 0;
        for batch in ids(range).chunks(1000) {
            let reply = self.call((command, key, batch));
            assert_eq!(reply.items().len(), batch.len(), "{:?}", reply.items().last());
            ones += reply.items().iter().filter(|answer| answer.int() == 1).count();
        }
        ones
    }

    #[track_caller]
    fn about(&mut self, key: &str, field: &str) -> Value {
        self.call(("CACHE.INFO", key)).fields()[field].clone()
    }

    #[track_caller]
    fn build(&mut self, key: &str) {
        let token = self.text(("CACHE.BF.BEGIN", key, 1e-9, 1000));
        self.add(key, 0..100);
        assert_eq!(self.int(("CACHE.BF.COMMIT", key, token)), 1);
    }

    #[track_caller]
    fn assert_guards(&mut self, key: &str) {
        assert_eq!((self.passed(key, 0..100), self.passed(key, 9000..9100)), (100, 0));
        assert_eq!(self.about(key, "state").text(), "trusted");
    }

    #[track_caller]
    fn assert_lapsed(&mut self, key: &str, reason: &str) {
        assert_eq!((self.found(key, 0..100), self.passed(key, 9000..9100)), (100, 100));
        assert_eq!(self.about(key, "state").text(), "untrusted");
        assert_eq!(self.about(key, "reason").text(), reason);
    }
}

#[track_caller]
fn digest(conn: &mut Conn) -> String {
    conn.text("DEBUG DIGEST")
}

fn used_memory(conn: &mut Conn) -> i64 {
    conn.info("memory").field("used_memory")
}
