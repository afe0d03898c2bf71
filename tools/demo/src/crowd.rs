//! Runs many callers at once, each on its own thread and connection, and measures what they cause.

use std::thread;
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::StdRng;
use rig::{Conn, Server};

use crate::origin::{Load, Origin};

pub const CALLERS: usize = 300;
/// Time for every thread to be started before the first request is due.
const LEAD_IN: Duration = Duration::from_millis(300);

/// A server, and the origin behind it.
pub struct Stage {
    pub server: Server,
    pub origin: Origin,
}

/// A request for a product, due this long after the start.
pub type Request = (Duration, u64);

pub struct Outcome {
    pub load: Load,
    /// Every request's latency, in rising order.
    pub latencies: Vec<Duration>,
    pub keys: i64,
}

impl Stage {
    /// Empties the cache, runs `prepare`, and then has each caller make the requests that `plan` gives
    /// it. `meanwhile` starts at the same moment. The plans are seeded, so both sides of a scene get
    /// the same requests. Panics if any caller gets an answer that differs from the origin's.
    pub fn run(
        &self,
        plan: impl Fn(&mut StdRng) -> Vec<Request> + Sync,
        prepare: impl FnOnce(&mut Conn),
        meanwhile: impl FnOnce(&mut Conn),
        read: impl Fn(&mut Conn, u64) -> Option<String> + Sync,
    ) -> Outcome {
        let mut director = self.server.connect();
        director.ok("FLUSHALL");
        let connections: Vec<_> = (0..CALLERS).map(|_| self.server.connect()).collect();
        prepare(&mut director);
        let start = Instant::now() + LEAD_IN;
        let caller = |seed: usize, mut cache: Conn| {
            let requests = plan(&mut StdRng::seed_from_u64(seed as u64));
            let timed = requests.into_iter().map(|(due, id)| {
                thread::sleep((start + due).saturating_duration_since(Instant::now()));
                let asked = Instant::now();
                assert_eq!(read(&mut cache, id), self.origin.truth(id), "product {id}");
                asked.elapsed()
            });
            timed.collect::<Vec<_>>()
        };

        let mut latencies: Vec<_> = thread::scope(|scope| {
            let spawn = |(seed, cache)| scope.spawn(move || caller(seed, cache));
            let callers: Vec<_> = connections.into_iter().enumerate().map(spawn).collect();
            thread::sleep(start.saturating_duration_since(Instant::now()));
            meanwhile(&mut director);
            callers.into_iter().flat_map(|caller| caller.join().expect("every answer is right")).collect()
        });
        latencies.sort();
        Outcome { load: self.origin.take_load(), latencies, keys: director.int("DBSIZE") }
    }
}
